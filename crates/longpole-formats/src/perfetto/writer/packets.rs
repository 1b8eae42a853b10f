//! The packets of a file, all in one sequence.

use std::fs::File;
use std::io;

use foldhash::HashMap;
use longpole_trace::{Domain, Name, NameId};
use serde::Serialize;

use crate::perfetto::notes::{FileNote, TrackNote};
use crate::perfetto::proto::{counter, event, interned, packet, private, trace, track};
use crate::perfetto::wire::Encoder;
use crate::rocprofv3;
use crate::write_behind::WriteBehind;

pub struct Packets {
    file: WriteBehind,
    out: Encoder,
    next_uuid: u64,
    annotation_ids: AnnotationIds,
}

pub type AnnotationIds = HashMap<String, u64>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Unknown,
}

fn add_note(out: &mut Encoder, note: &impl Serialize) {
    serde_json::to_vec(note).iter().for_each(|json| out.raw(private::NOTE, json));
}

pub fn category_id(domain: Domain) -> u64 {
    domain as u64 + 1
}

fn hosttrace_category(domain: Domain) -> &'static str {
    use Domain::*;
    match domain {
        Kernel | MemoryCopy | MemorySet | MemoryAllocation | ScratchMemory | Synchronization
        | GpuMarker | CudaApi | HipApi | HsaApi => "device",
        _ => "host",
    }
}

pub fn name_id(name: NameId) -> u64 {
    u64::from(name.0) + 1
}

#[inline]
fn put_packet(out: &mut Encoder, contents: impl FnOnce(&mut Encoder)) {
    out.message(trace::PACKET, |out| {
        out.uint(packet::SEQUENCE_ID, 1);
        contents(out);
    });
}

#[inline]
pub fn put_event(
    out: &mut Encoder,
    kind: u64,
    track: u64,
    time_ns: i64,
    more: impl FnOnce(&mut Encoder),
) {
    put_packet(out, |out| {
        out.uint(packet::TIMESTAMP, time_ns.cast_unsigned());
        out.message(packet::TRACK_EVENT, |out| {
            out.uint(event::TYPE, kind);
            out.uint(event::TRACK, track);
            more(out);
        });
    });
}

impl Packets {
    pub fn new(file: File, start: &FileNote, as_hosttrace: bool) -> Self {
        let mut packets = Self {
            file: WriteBehind::new(file),
            out: Encoder::default(),
            next_uuid: 1,
            annotation_ids: HashMap::default(),
        };
        packets.add(|out| out.uint(packet::SEQUENCE_FLAGS, packet::INCREMENTAL_STATE_CLEARED));
        packets.add(|out| add_note(out, start));
        for domain in rocprofv3::span_domains() {
            let category = rocprofv3::category(domain);
            let shown = if as_hosttrace { hosttrace_category(domain) } else { &category };
            packets.intern(interned::CATEGORIES, category_id(domain), shown, |out| {
                if shown != category {
                    out.text(private::EXACT_NAME, &category);
                }
            });
        }
        packets
    }

    #[inline]
    pub fn flush_if_full(&mut self) -> io::Result<()> {
        self.file.take_if_full(&mut self.out.bytes)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.add(|out| add_note(out, &FileNote::End));
        self.file.finish(&self.out.bytes)
    }

    /// For packets that [`put_event`] has made.
    pub fn append(&mut self, packets: &Encoder) -> io::Result<()> {
        self.out.bytes.extend_from_slice(&packets.bytes);
        self.flush_if_full()
    }

    fn add(&mut self, contents: impl FnOnce(&mut Encoder)) {
        put_packet(&mut self.out, contents);
    }

    fn intern(&mut self, table: u32, id: u64, text: &str, more: impl FnOnce(&mut Encoder)) {
        self.add(|out| {
            out.message(packet::INTERNED_DATA, |out| {
                out.message(table, |out| {
                    out.uint(interned::ID, id);
                    out.text(interned::TEXT, text);
                    more(out);
                });
            });
        });
    }

    pub fn intern_name(&mut self, id: NameId, name: &Name) {
        self.intern(interned::NAMES, name_id(id), &name.name, |out| {
            if name.name.contains('\0') {
                out.raw(private::EXACT_NAME, name.name.as_bytes());
            }
            name.raw.iter().for_each(|raw| out.raw(private::RAW_NAME, raw));
            name.scope.iter().for_each(|scope| out.raw(private::SCOPE, scope.as_bytes()));
        });
    }

    pub fn annotation_ids(&self) -> &AnnotationIds {
        &self.annotation_ids
    }

    pub fn annotation_id(&mut self, name: &str) -> u64 {
        if let Some(&id) = self.annotation_ids.get(name) {
            return id;
        }
        let id = self.annotation_ids.len() as u64 + 1;
        self.intern(interned::ANNOTATION_NAMES, id, name, |_| {});
        self.annotation_ids.insert(name.into(), id);
        id
    }

    /// Returns its uuid.
    pub fn track(
        &mut self,
        parent: Option<u64>,
        note: Option<&TrackNote>,
        description: impl FnOnce(&mut Encoder),
    ) -> u64 {
        let uuid = self.next_uuid;
        self.next_uuid += 1;
        self.add(|out| {
            out.message(packet::TRACK_DESCRIPTOR, |out| {
                out.uint(track::UUID, uuid);
                parent.iter().for_each(|&parent| out.uint(track::PARENT, parent));
                description(out);
                note.iter().for_each(|note| add_note(out, note));
            });
        });
        uuid
    }

    pub fn counter_track(
        &mut self,
        parent: Option<u64>,
        note: Option<&TrackNote>,
        name: &str,
        unit: Unit,
    ) -> u64 {
        self.track(parent, note, |out| {
            out.text(track::NAME, name);
            out.message(track::COUNTER, |out| {
                if unit == Unit::Bytes {
                    out.uint(counter::UNIT, counter::BYTES);
                }
            });
        })
    }

    #[inline]
    pub fn event(&mut self, kind: u64, track: u64, time_ns: i64, more: impl FnOnce(&mut Encoder)) {
        put_event(&mut self.out, kind, track, time_ns, more);
    }

    #[inline]
    pub fn end_slice(&mut self, track: u64, time_ns: i64) {
        self.event(event::END, track, time_ns, |_| {});
    }

    pub fn bytes_point(&mut self, track: u64, time_ns: i64, bytes: u128) {
        let bytes = i64::try_from(bytes).unwrap_or(i64::MAX).cast_unsigned();
        self.event(event::COUNTER, track, time_ns, |out| out.uint(event::VALUE, bytes));
    }

    pub fn point(&mut self, track: u64, time_ns: i64, value: f64) {
        let bits = value.to_bits();
        self.event(event::COUNTER, track, time_ns, |out| out.fixed(event::DOUBLE_VALUE, bits));
    }
}
