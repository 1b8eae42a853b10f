//! The locations that one site's spans are spread over, so that those of each nest.

use super::enters::Enter;
use super::memory::Gauges;
use super::{EVENT_CHUNK_BYTES, ticks};
use crate::layout::Layout;
use crate::otf2::chunks::ChunkWriter;
use crate::otf2::codes::event;
use crate::otf2::fields::Encoder;

pub struct Track {
    /// The place of its first span among the process's. No two have the same, and ids follow it.
    pub origin: usize,
    pub file: ChunkWriter,
    open_regions: Vec<u32>,
    encoded: Encoder,
}

impl Track {
    pub fn new(origin: usize) -> Self {
        let file = ChunkWriter::new(EVENT_CHUNK_BYTES);
        Self { origin, file, open_regions: Vec::new(), encoded: Encoder::default() }
    }

    #[inline]
    fn leave(&mut self, time_ns: i64, gauges: &mut Option<&mut Gauges>) {
        if let Some(region) = self.open_regions.pop() {
            self.file
                .event(ticks(time_ns), self.encoded.clear().byte(event::LEAVE).id(region).bytes());
            self.write_changes(time_ns, gauges);
        }
    }

    #[inline]
    fn write_changes(&mut self, time_ns: i64, gauges: &mut Option<&mut Gauges>) {
        if let Some(gauges) = gauges {
            gauges.write_changes(time_ns, self.origin, &mut self.file);
        }
    }
}

/// Only a site of memory operations is given `gauges`.
#[derive(Default)]
pub struct Spread {
    layout: Layout,
    tracks: Vec<Option<Track>>,
    /// Of the tracks that are new, until they are taken from here.
    pub new_origins: Vec<usize>,
}

impl Spread {
    pub fn of_idle_thread(origin: usize) -> Self {
        Self { tracks: vec![Some(Track::new(origin))], ..Self::default() }
    }

    /// `earlier` counts the process's spans before the wave.
    #[inline]
    pub fn add(
        &mut self,
        enter: &Enter,
        bytes: &[u8],
        earlier: usize,
        mut gauges: Option<&mut Gauges>,
    ) {
        let &Enter { start_ns, end_ns, nesting, region, record, .. } = enter;
        let track =
            self.layout.place(start_ns, end_ns, nesting, closer(&mut self.tracks, &mut gauges));
        if track >= self.tracks.len() {
            self.tracks.resize_with(track + 1, || None);
        }
        let track = self.tracks[track].get_or_insert_with(|| {
            self.new_origins.push(earlier + record);
            Track::new(earlier + record)
        });
        track.open_regions.push(region);
        track.file.event(ticks(start_ns), bytes);
        track.write_changes(start_ns, &mut gauges);
        if end_ns <= start_ns {
            track.leave(start_ns, &mut gauges);
        }
    }

    pub fn tracks(&mut self) -> impl Iterator<Item = &mut Track> {
        self.tracks.iter_mut().flatten()
    }

    pub fn finish(
        mut self,
        mut gauges: Option<&mut Gauges>,
    ) -> impl Iterator<Item = Track> + use<> {
        self.layout.finish(closer(&mut self.tracks, &mut gauges));
        self.tracks.into_iter().flatten()
    }
}

/// For [`Layout`], which ends only what it has placed.
#[inline]
fn closer(
    tracks: &mut [Option<Track>],
    gauges: &mut Option<&mut Gauges>,
) -> impl FnMut(usize, i64) {
    |track, time_ns| {
        if let Some(Some(track)) = tracks.get_mut(track) {
            track.leave(time_ns, gauges);
        }
    }
}
