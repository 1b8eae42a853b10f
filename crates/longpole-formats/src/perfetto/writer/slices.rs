//! The beginnings and ends of slices, which are most of a file. One core lays them out, and all encode them.

use std::io;
use std::ops::Range;

use longpole_trace::{Domain, NameId, Value};

use super::annotations::Annotations;
use super::packets::{self, AnnotationIds, Packets};
use crate::Export;
use crate::blocks::Blocks;
use crate::export::Record;
use crate::perfetto::proto::event;
use crate::perfetto::wire::Encoder;

/// For one wave of records.
#[derive(Default)]
pub struct Slices {
    placings: Vec<Placing>,
    /// Tracks and times.
    ends: Vec<(u64, i64)>,
    counters: Vec<(NameId, f64)>,
    blocks: Blocks<Block>,
}

struct Placing {
    track: u64,
    /// How many ends come before it, and how many counters there are up to its own last.
    ends: u32,
    counters: u32,
}

#[derive(Default)]
struct Block {
    places: Range<usize>,
    out: Encoder,
    /// The annotations that have no id yet, and for which it must be encoded again.
    unknown: Vec<String>,
}

impl Slices {
    /// Before the next slice begins.
    pub fn end(&mut self, track: u64, time_ns: i64) {
        self.ends.push((track, time_ns));
    }

    /// Of the next slice.
    pub fn add_counter(&mut self, name: NameId, value: f64) {
        self.counters.push((name, value));
    }

    pub fn begin(&mut self, track: u64) {
        let (ends, counters) = (self.ends.len() as u32, self.counters.len() as u32);
        self.placings.push(Placing { track, ends, counters });
    }

    /// `records` are those that have begun since the last time.
    pub fn write(
        &mut self,
        export: &Export,
        records: &[Record],
        packets: &mut Packets,
    ) -> io::Result<()> {
        let mut blocks = std::mem::take(&mut self.blocks);
        let ids = packets.annotation_ids();
        let make = |places, block: &mut Block| {
            block.places = places;
            self.encode(export, records, ids, block);
        };
        for block in blocks.fill(records.len(), make) {
            if !block.unknown.is_empty() {
                block.unknown.drain(..).for_each(|name| _ = packets.annotation_id(&name));
                self.encode(export, records, packets.annotation_ids(), block);
            }
            packets.append(&block.out)?;
        }
        self.blocks = blocks;
        self.placings.clear();
        self.ends.clear();
        self.counters.clear();
        Ok(())
    }

    fn encode(&self, export: &Export, records: &[Record], ids: &AnnotationIds, block: &mut Block) {
        let Block { places, out, unknown } = block;
        out.bytes.clear();
        for place in places.clone() {
            let (record @ &Record { span, name, .. }, own) =
                (&records[place], &self.placings[place]);
            let before = self.placings[..place].last().map_or((0, 0), |it| (it.ends, it.counters));
            for &(track, time_ns) in &self.ends[before.0 as usize..own.ends as usize] {
                packets::put_event(out, event::END, track, time_ns, |_| {});
            }
            let kind = if span.duration_ns() == 0 { event::INSTANT } else { event::BEGIN };
            packets::put_event(out, kind, own.track, span.start_ns, |out| {
                out.uint(event::CATEGORY_ID, packets::category_id(name.domain));
                out.uint(event::NAME_ID, packets::name_id(span.name));
                // There can be many millions of plain calls, and annotations would treble their size.
                if name.domain != Domain::Function || span.flags != 0 || record.has_detail() {
                    let counters = &self.counters[before.1 as usize..own.counters as usize];
                    put_extras(Annotations { export, ids, unknown, out }, record, counters);
                }
            });
        }
    }
}

fn put_extras(mut annotations: Annotations, record: &Record, counters: &[(NameId, f64)]) {
    annotations.add_all(record);
    match (record.name.domain, record.detail.correlation) {
        // These have the same place as their call, so they need no arrow.
        (Domain::MemoryAllocation | Domain::ScratchMemory, _) | (_, None) => {}
        // Slices that share a flow id are joined by arrows, in time order.
        (_, Some(id)) => {
            annotations.out.fixed(event::FLOW, (u64::from(record.lane.process.0) + 1) << 40 ^ id)
        }
    }
    let names = &annotations.export.trace.catalog.names;
    for &(counter, value) in counters {
        annotations.add(&names[counter].name, &Value::float(value));
    }
}
