//! The Enter events of a block of records.

use std::ops::Range;

use longpole_trace::{Domain, Span};

use super::attributes::{Attributes, Ids};
use super::site::{Purpose, Site};
use super::terms::Term;
use crate::export::Record;
use crate::layout::Nesting;
use crate::otf2::codes::event;
use crate::otf2::fields::Encoder;
use crate::{Export, rocprofv3};

pub struct Enter {
    /// In the wave.
    pub record: usize,
    /// The position of its site, if that was known before the wave.
    pub spread: Option<usize>,
    pub start_ns: i64,
    pub end_ns: i64,
    pub nesting: Nesting,
    pub region: u32,
    /// Empty until all its ids are known.
    bytes: Range<usize>,
}

#[derive(Default)]
pub struct Enters {
    pub list: Vec<Enter>,
    bytes: Encoder,
    attributes: Attributes,
}

impl Enters {
    /// Begins anew with `block` of the wave.
    pub fn gather(
        &mut self,
        wave: &[Record],
        block: Range<usize>,
        spread_of: impl Fn(&Site) -> Option<usize>,
    ) {
        self.bytes.clear();
        self.list.clear();
        for (at, record) in block.clone().zip(&wave[block]) {
            let &Record { name, span: span @ &Span { start_ns, end_ns, flags, .. }, .. } = record;
            if name.domain == Domain::Marker && rocprofv3::kind(name, span) == "MARKER_CORE_API" {
                continue;
            }
            let site = Site::of(record);
            let nesting = match site.purpose {
                Purpose::Calls if flags & Span::UNNESTED != 0 => Nesting::Aside,
                Purpose::Calls | Purpose::OtherGpuWork(Domain::GpuMarker) => Nesting::Nested,
                _ => Nesting::Alone,
            };
            let spread = spread_of(&site);
            self.list.push(Enter {
                record: at,
                spread,
                start_ns,
                end_ns,
                nesting,
                region: 0,
                bytes: 0..0,
            });
        }
    }

    /// Encodes those that are not yet, and for which `ids` has all that they refer to.
    pub fn encode(&mut self, export: &Export, wave: &[Record], mut ids: impl Ids) {
        for enter in self.list.iter_mut().filter(|enter| enter.bytes.is_empty()) {
            let (record, start) = (&wave[enter.record], self.bytes.bytes().len());
            if let Some(region) = ids(Term::Region(record.span.name))
                && self.attributes.gather(export, record, &mut ids).is_some()
            {
                self.attributes.encode(&mut self.bytes).byte(event::ENTER).id(region);
                (enter.region, enter.bytes) = (region, start..self.bytes.bytes().len());
            }
        }
    }

    /// Its attributes and the event itself.
    #[inline]
    pub fn bytes_of(&self, enter: &Enter) -> &[u8] {
        &self.bytes.bytes()[enter.bytes.clone()]
    }
}
