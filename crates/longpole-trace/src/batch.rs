//! Spans that are loaded together, from a recording's file or from memory.

use std::ops::Range;
use std::sync::Arc;

use crate::merge::IdMap;
use crate::pack::{Pack, Packed, Packer};
use crate::store::{self, Part, Row, TableFile};
use crate::{Detail, Error, Id, ProcessId, Shift, Span, Spans};

#[derive(Clone)]
pub struct Batch {
    pub process: ProcessId,
    /// The earliest start and the latest end.
    pub start_ns: i64,
    pub end_ns: i64,
    pub rows: usize,
    pub(crate) source: Source,
    /// From the source's ids to the trace's, in order.
    pub(crate) maps: Vec<Arc<IdMap>>,
    /// From the source's times to the trace's, in order.
    pub(crate) shifts: Vec<Shift>,
}

#[derive(Clone)]
pub(crate) enum Source {
    /// Each span's `detail` is what [`pack_detail`] returned.
    Memory {
        spans: Arc<Vec<Span>>,
        range: Range<usize>,
        details: Arc<Packed>,
    },
    Stored {
        part: Arc<Part>,
        file: Arc<TableFile>,
        group: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Columns {
    /// Details are left out.
    Common,
    WithDetails,
}

/// Lets 32 bits address 16 GB of packed details.
const ALIGNMENT: usize = 4;

/// Returns the detail's place, which is never zero. `None` if there is no room.
#[inline]
pub(crate) fn pack_detail(detail: &Detail, out: &mut Packer) -> Option<u32> {
    let offset = out.packed.bytes.len().next_multiple_of(ALIGNMENT);
    let place = u32::try_from(offset / ALIGNMENT + 1).ok()?;
    out.packed.bytes.resize(offset, 0);
    detail.pack(out);
    Some(place)
}

impl Batch {
    pub(crate) fn in_memory(
        process: ProcessId,
        spans: Arc<Vec<Span>>,
        range: Range<usize>,
        details: Arc<Packed>,
    ) -> Self {
        let (start_ns, end_ns) = crate::model::bounds(&spans[range.clone()]);
        let (rows, source) = (range.len(), Source::Memory { spans, range, details });
        Self { process, start_ns, end_ns, rows, source, maps: Vec::new(), shifts: Vec::new() }
    }

    pub(crate) fn of(process: ProcessId, batch: &Spans) -> Self {
        let mut details = Packer::default();
        let pack = |span: &Span| {
            let place = batch.detail(span).and_then(|detail| pack_detail(detail, &mut details));
            Span { detail: place.unwrap_or(0), ..*span }
        };
        let spans = Arc::new(batch.spans.iter().map(pack).collect());
        Self::in_memory(process, spans, 0..batch.spans.len(), Arc::new(details.packed))
    }

    /// Replaces the contents of `spans`.
    pub fn load(&self, columns: Columns, spans: &mut Spans) -> Result<(), Error> {
        match &self.source {
            Source::Memory { spans: held, range, .. } => {
                spans.clear();
                let held = held[range.clone()].iter();
                spans.spans.extend(held.map(|span| Span { detail: 0, ..*span }));
                if columns == Columns::WithDetails {
                    self.load_details(spans, |_| true)?;
                }
            }
            Source::Stored { part, file, group } => {
                store::read_spans(&file.group(*group)?, &part.ids, columns, spans)?;
                self.map_details(spans);
            }
        }
        for shift in &self.shifts {
            spans.spans.iter_mut().for_each(|span| shift.apply(span));
        }
        for map in &self.maps {
            for span in &mut spans.spans {
                // Only a damaged recording has spans on another process's lanes.
                span.lane = map.lanes[span.lane.index()].ok_or(Error::StraySpan)?;
                span.name = map.names[span.name.index()].ok_or(Error::StraySpan)?;
            }
        }
        Ok(())
    }

    /// Completes spans that were loaded from this batch with [`Columns::Common`]: those that
    /// `is_wanted`, and perhaps others.
    pub fn load_details(
        &self,
        spans: &mut Spans,
        is_wanted: impl Fn(&Span) -> bool,
    ) -> Result<(), Error> {
        self.load_some_details(spans, is_wanted, |_| true)
    }

    /// The same, but the fields of [`Detail`] whose names are not needed may stay empty.
    pub fn load_some_details(
        &self,
        spans: &mut Spans,
        is_wanted: impl Fn(&Span) -> bool,
        is_needed: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        match &self.source {
            Source::Memory { spans: held, range, details } => {
                let all = spans.spans.iter_mut().zip(&held[range.clone()]);
                for (span, held) in all.filter(|(span, _)| is_wanted(span)) {
                    let offset = (held.detail as usize).checked_sub(1).map(|at| at * ALIGNMENT);
                    if let Some(detail) =
                        offset.and_then(|at| Pack::unpack(&mut details.unpacker_at(at)))
                    {
                        spans.details.push(detail);
                        span.detail = spans.details.len() as u32;
                    }
                }
            }
            Source::Stored { part, file, group } => {
                store::read_details(&file.group(*group)?, &part.ids, is_needed, spans)?
            }
        }
        self.map_details(spans);
        Ok(())
    }

    fn map_details(&self, spans: &mut Spans) {
        for map in &self.maps {
            for detail in &mut spans.details {
                if detail.map_ids(map).is_none() {
                    (detail.agent, detail.source_agent) = (None, None);
                }
            }
        }
    }
}
