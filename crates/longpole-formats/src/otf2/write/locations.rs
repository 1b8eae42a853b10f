//! The event files of one process.

use std::io;

use foldhash::HashMap;
use longpole_trace::{AgentId, Domain, LaneId, Span};

use super::memory::Gauges;
use super::system::System;
use super::ticks;
use crate::export::Record;
use crate::layout::{Layout, Nesting};
use crate::otf2::chunks::ChunkWriter;
use crate::otf2::codes::event;
use crate::otf2::fields::Encoder;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Calls,
    Kernels { queue: u64 },
    Copies,
    Memory,
    OtherGpuWork(Domain),
}

/// What rocprofv3 has one location for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub lane: LaneId,
    pub thread: u64,
    pub purpose: Purpose,
    pub agent: Option<AgentId>,
}

impl Site {
    #[inline]
    fn of(record: &Record) -> Self {
        let (lane, detail) = (record.lane, record.detail);
        let (purpose, agent) = match record.name.domain {
            Domain::MemoryAllocation if record.name.is_free() => (Purpose::Memory, None),
            Domain::MemoryAllocation => (Purpose::Memory, detail.agent),
            _ if !lane.kind.on_gpu() => (Purpose::Calls, None),
            Domain::Kernel => (Purpose::Kernels { queue: record.queue }, lane.agent),
            Domain::MemoryCopy => (Purpose::Copies, detail.agent.or(lane.agent)),
            other => (Purpose::OtherGpuWork(other), lane.agent),
        };
        Self { lane: record.span.lane, thread: record.thread, purpose, agent }
    }
}

#[derive(Clone, Copy)]
pub struct Location {
    pub id: u64,
    pub site: Site,
    /// Counts the locations that the site's spans are spread over.
    pub track: usize,
    pub events: u64,
}

struct Track {
    id: u64,
    file: ChunkWriter,
    open_regions: Vec<u32>,
}

impl Track {
    fn new(system: &mut System) -> Self {
        let (id, file) = system.new_location();
        Self { id, file, open_regions: Vec::new() }
    }
}

struct Spread {
    layout: Layout,
    tracks: Vec<Option<Track>>,
}

struct Events<'a, 'b> {
    gauges: &'b mut Gauges<'a>,
    encoded: Encoder,
    pending_bytes: usize,
}

impl Events<'_, '_> {
    #[inline]
    fn enter(
        &mut self,
        site: &Site,
        track: &mut Track,
        time_ns: i64,
        region: u32,
        attributes: &[u8],
    ) {
        track.open_regions.push(region);
        self.encoded.clear().raw(attributes).byte(event::ENTER).id(region);
        self.write(site, track, time_ns);
    }

    #[inline]
    fn leave(&mut self, site: &Site, track: &mut Track, time_ns: i64) {
        if let Some(region) = track.open_regions.pop() {
            self.encoded.clear().byte(event::LEAVE).id(region);
            self.write(site, track, time_ns);
        }
    }

    #[inline]
    fn write(&mut self, site: &Site, track: &mut Track, time_ns: i64) {
        let before = track.file.pending_bytes();
        track.file.event(ticks(time_ns), self.encoded.bytes());
        if site.purpose == Purpose::Memory {
            self.gauges.write_changes(time_ns, track.id, &mut track.file);
        }
        self.pending_bytes += track.file.pending_bytes() - before;
    }

    /// For [`Layout`], which ends only what it has placed.
    #[inline]
    fn closer(&mut self, site: &Site, tracks: &mut [Option<Track>]) -> impl FnMut(usize, i64) {
        |track, time_ns| {
            if let Some(Some(track)) = tracks.get_mut(track) {
                self.leave(site, track, time_ns);
            }
        }
    }
}

pub struct Locations<'a, 'b> {
    system: &'b mut System<'a>,
    /// In the order of their first spans.
    spreads: Vec<(Site, Spread)>,
    positions: HashMap<Site, usize>,
    events: Events<'a, 'b>,
}

impl<'a, 'b> Locations<'a, 'b> {
    pub fn new(system: &'b mut System<'a>, gauges: &'b mut Gauges<'a>) -> Self {
        let events = Events { gauges, encoded: Encoder::default(), pending_bytes: 0 };
        Self { system, spreads: Vec::new(), positions: HashMap::default(), events }
    }

    #[inline]
    pub fn add(&mut self, record: &Record, region: u32, attributes: &[u8]) {
        let (site, &Span { start_ns, end_ns, flags, .. }) = (Site::of(record), record.span);
        let position = *self.positions.entry(site).or_insert_with(|| {
            self.spreads.push((site, Spread { layout: Layout::default(), tracks: Vec::new() }));
            self.spreads.len() - 1
        });
        let (_, Spread { layout, tracks }) = &mut self.spreads[position];
        let nesting = match site.purpose {
            Purpose::Calls if flags & Span::UNNESTED != 0 => Nesting::Aside,
            Purpose::Calls | Purpose::OtherGpuWork(Domain::GpuMarker) => Nesting::Nested,
            _ => Nesting::Alone,
        };
        let track = layout.place(start_ns, end_ns, nesting, self.events.closer(&site, tracks));
        if track >= tracks.len() {
            tracks.resize_with(track + 1, || None);
        }
        let track = tracks[track].get_or_insert_with(|| Track::new(self.system));
        self.events.enter(&site, track, start_ns, region, attributes);
        if end_ns <= start_ns {
            self.events.leave(&site, track, start_ns);
        }
    }

    /// Gives a thread its location, if it made no call.
    pub fn add_thread(&mut self, lane: LaneId, thread: u64) {
        let site = Site { lane, thread, purpose: Purpose::Calls, agent: None };
        if !self.positions.contains_key(&site) {
            let tracks = vec![Some(Track::new(self.system))];
            self.spreads.push((site, Spread { layout: Layout::default(), tracks }));
        }
    }

    pub fn pending_bytes(&self) -> usize {
        self.events.pending_bytes
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.events.pending_bytes = 0;
        let tracks = self.spreads.iter_mut().flat_map(|(_, spread)| &mut spread.tracks);
        tracks.flatten().try_for_each(|track| track.file.flush())
    }

    /// Returns them in the order of their ids.
    pub fn finish(mut self) -> io::Result<Vec<Location>> {
        let mut locations = Vec::new();
        for (site, Spread { layout, mut tracks }) in self.spreads {
            layout.finish(self.events.closer(&site, &mut tracks));
            for (track, Track { id, file, .. }) in tracks.into_iter().flatten().enumerate() {
                locations.push(Location { id, site, track, events: file.finish()? });
            }
        }
        locations.sort_unstable_by_key(|location| location.id);
        Ok(locations)
    }
}
