//! The first pass over a file, for what may be described after the events that refer to it.

use std::collections::BTreeSet;

use foldhash::HashMap;
use longpole_trace::text;

use super::clocks::Clocks;
use super::packets::Packet;
use crate::perfetto::notes::{AgentNote, FileNote, TrackNote};
use crate::perfetto::proto::{counter, interned, private, stats, track};
use crate::perfetto::wire::Field::{Bytes, Number};
use crate::perfetto::wire::{all_bytes_in, bytes_in, fields, number_in};

/// Who wrote a file.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialect {
    #[default]
    Unknown,
    /// rocprofv3, rocpd, rocprof-sys or one of its forerunners.
    Rocm,
    Ours,
}

#[derive(Default)]
pub struct Survey {
    pub dialect: Dialect,
    pub clocks: Clocks,
    pub tracks: Tracks,
    pub agents: Vec<AgentNote>,
    /// It is one of ours, and its last packet has not come.
    pub lacks_end: bool,
    /// It is several of ours, whose tracks have the same uuids.
    pub is_joined: bool,
    pub buffer_overflowed: bool,
    pub unread: BTreeSet<&'static str>,
}

#[derive(Default)]
pub struct Tracks {
    pub all: Vec<Track>,
    by_uuid: HashMap<u64, usize>,
}

#[derive(Default)]
pub struct Track {
    pub uuid: u64,
    pub name: String,
    pub parent: Option<u64>,
    /// The pid and the command.
    pub process: Option<(u32, String)>,
    pub thread: Option<Thread>,
    pub multiplier: Option<i64>,
    pub is_incremental: bool,
    pub note: Option<TrackNote>,
}

pub struct Thread {
    pub pid: u32,
    pub tid: u64,
    pub name: Option<String>,
}

impl Tracks {
    /// Adds a track if there is none with that uuid.
    #[inline]
    pub fn index(&mut self, uuid: u64) -> usize {
        *self.by_uuid.entry(uuid).or_insert_with(|| {
            self.all.push(Track { uuid, ..Track::default() });
            self.all.len() - 1
        })
    }

    /// The track, its parent, and so on.
    pub fn lineage(&self, index: usize) -> impl Iterator<Item = (usize, &Track)> {
        // Parents can form a ring.
        const DEEPEST: usize = 64;
        let parent = |&index: &usize| self.by_uuid.get(&self.all[index].parent?).copied();
        let lineage = std::iter::successors(Some(index), parent).take(DEEPEST);
        lineage.map(|index| (index, &self.all[index]))
    }

    /// A track may be described again, with some of its fields left out.
    fn describe(&mut self, descriptor: &[u8]) {
        let index = self.index(number_in(descriptor, track::UUID).unwrap_or(0));
        let track = &mut self.all[index];
        let pid = |message| number_in(message, track::PID).unwrap_or(0) as u32;
        for field in fields(descriptor).flatten() {
            match field {
                (track::NAME | track::STATIC_NAME | track::ATRACE_NAME, Bytes(name)) => {
                    track.name = text::from_bytes(name)
                }
                (track::PARENT, Number(parent)) => track.parent = Some(parent),
                (track::PROCESS, Bytes(process)) => {
                    let known = track.process.take().map(|(_, command)| command);
                    track.process =
                        Some((pid(process), command(process).or(known).unwrap_or_default()));
                }
                (track::THREAD, Bytes(thread)) => {
                    let known = track.thread.take().and_then(|thread| thread.name);
                    track.thread = Some(Thread {
                        pid: pid(thread),
                        tid: number_in(thread, track::TID).unwrap_or(0),
                        name: bytes_in(thread, track::THREAD_NAME).map(text::from_bytes).or(known),
                    });
                }
                (track::COUNTER, Bytes(counter)) => {
                    let set = |field| number_in(counter, field).filter(|&number| number != 0);
                    track.multiplier = set(counter::MULTIPLIER).map(u64::cast_signed);
                    track.is_incremental = set(counter::IS_INCREMENTAL).is_some();
                }
                (private::NOTE, Bytes(note)) => track.note = serde_json::from_slice(note).ok(),
                _ => {}
            }
        }
    }
}

fn command(process: &[u8]) -> Option<String> {
    Some(text::command_line(all_bytes_in(process, track::COMMAND_LINE)))
        .filter(|command| !command.is_empty())
        .or_else(|| bytes_in(process, track::PROCESS_NAME).map(text::from_bytes))
}

impl Survey {
    #[inline]
    pub fn add(&mut self, packet: &Packet) {
        if let Some(descriptor) = packet.descriptor {
            self.tracks.describe(descriptor);
        }
        if let Some(snapshot) = packet.snapshot {
            self.clocks.add_snapshot(snapshot);
        }
        if let Some(data) = packet.interned {
            let has = |table, wanted: &[u8]| {
                all_bytes_in(data, table).any(|row| bytes_in(row, interned::TEXT) == Some(wanted))
            };
            if has(interned::ANNOTATION_NAMES, b"begin_ns") || has(interned::CATEGORIES, b"host") {
                self.dialect = self.dialect.max(Dialect::Rocm);
            }
        }
        if let Some(all) = packet.stats {
            self.buffer_overflowed |= all_bytes_in(all, stats::BUFFER)
                .any(|buffer| stats::LOSSES.iter().any(|&loss| number_in(buffer, loss) > Some(0)));
        }
        match packet.note.and_then(|note| serde_json::from_slice(note).ok()) {
            Some(FileNote::Start(_)) if self.dialect == Dialect::Ours => self.is_joined = true,
            Some(FileNote::Start(agents)) => {
                (self.dialect, self.agents, self.lacks_end) = (Dialect::Ours, agents, true)
            }
            Some(FileNote::End) => self.lacks_end = false,
            None => {}
        }
        self.unread.extend(packet.unread);
    }
}
