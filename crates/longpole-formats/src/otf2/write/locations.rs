//! The event files of one process. Its sites take a core each.

use std::io;
use std::mem::take;

use foldhash::HashMap;
use longpole_trace::LaneId;
use rayon::prelude::*;

use super::enters::Enters;
use super::memory::Gauges;
use super::site::{Purpose, Site};
use super::spread::{Spread, Track};
use super::system::Files;
use crate::export::Record;

#[derive(Clone, Copy)]
pub struct Location {
    pub id: u64,
    pub site: Site,
    /// Counts the locations that the site's spans are spread over.
    pub track: usize,
    /// See [`Track::origin`].
    pub origin: usize,
    pub events: u64,
}

#[derive(Default)]
struct Work {
    spread: Spread,
    /// The blocks and the places in them of the wave's Enters.
    due: Vec<(u32, u32)>,
    pending_bytes: usize,
}

#[derive(Default)]
pub struct Locations {
    /// In the order of their first spans.
    sites: Vec<(Site, Work)>,
    positions: HashMap<Site, usize>,
    /// Of all tracks, in order.
    origins: Vec<usize>,
    spans: usize,
    pub pending_bytes: usize,
}

impl Locations {
    #[inline]
    pub fn position(&self, site: &Site) -> Option<usize> {
        self.positions.get(site).copied()
    }

    pub fn add(&mut self, wave: &[Record], blocks: &[Enters], gauges: &mut Gauges) {
        let (earlier, positions) = (self.spans, self.hand_out(wave, blocks, gauges));
        let mut busy = Vec::from_iter(positions.iter().map(|&at| take(&mut self.sites[at].1)));
        let before: usize = busy.iter().map(|work| work.pending_bytes).sum();
        busy.par_iter_mut().for_each(|Work { spread, due, pending_bytes }| {
            for (block, at) in take(due) {
                let block = &blocks[block as usize];
                let enter = &block.list[at as usize];
                spread.add(enter, block.bytes_of(enter), earlier, None);
            }
            *pending_bytes = spread.tracks().map(|track| track.file.pending_bytes()).sum();
        });
        let known = self.origins.len();
        for (position, mut work) in positions.into_iter().zip(busy) {
            self.origins.append(&mut work.spread.new_origins);
            self.pending_bytes += work.pending_bytes;
            self.sites[position].1 = work;
        }
        self.origins[known..].sort_unstable();
        self.pending_bytes -= before;
        self.spans += wave.len();
    }

    /// Returns the positions of the sites that got any. Those of memory operations share the
    /// gauges, so they are written at once.
    fn hand_out(&mut self, wave: &[Record], blocks: &[Enters], gauges: &mut Gauges) -> Vec<usize> {
        let mut positions = Vec::new();
        for (block, enters) in (0..).zip(blocks) {
            for (at, enter) in (0..).zip(&enters.list) {
                let position = enter.spread.unwrap_or_else(|| {
                    let site = Site::of(&wave[enter.record]);
                    *self.positions.entry(site).or_insert_with(|| {
                        self.sites.push((site, Work::default()));
                        self.sites.len() - 1
                    })
                });
                let (site, work) = &mut self.sites[position];
                if work.due.is_empty() {
                    positions.push(position);
                }
                match site.purpose {
                    Purpose::Memory => {
                        work.spread.add(enter, enters.bytes_of(enter), self.spans, Some(gauges))
                    }
                    _ => work.due.push((block, at)),
                }
            }
        }
        positions.sort_unstable();
        positions.dedup();
        positions
    }

    /// Gives a thread its location, if it made no call.
    pub fn add_thread(&mut self, lane: LaneId, thread: u64) {
        let site = Site { lane, thread, purpose: Purpose::Calls, agent: None };
        if !self.positions.contains_key(&site) {
            let spread = Spread::of_idle_thread(self.spans);
            self.sites.push((site, Work { spread, ..Work::default() }));
            self.origins.push(self.spans);
            self.spans += 1;
        }
    }

    pub fn flush(&mut self, files: &Files) -> io::Result<()> {
        self.pending_bytes = 0;
        self.sites.par_iter_mut().try_for_each(|(_, work)| {
            work.pending_bytes = 0;
            work.spread.tracks().try_for_each(|track| {
                track.file.flush(&files.events(id_of(track, &self.origins, files)))
            })
        })
    }

    /// Returns them in the order of their ids.
    pub fn finish(self, files: &mut Files, gauges: &mut Gauges) -> io::Result<Vec<Location>> {
        let mut tracks = Vec::new();
        for (site, Work { spread, .. }) in self.sites {
            let gauges = (site.purpose == Purpose::Memory).then_some(&mut *gauges);
            tracks.extend(spread.finish(gauges).enumerate().map(|track| (site, track)));
        }
        tracks.sort_unstable_by_key(|(_, (_, track))| track.origin);
        let locations = tracks.into_par_iter().map(|(site, (track, own))| {
            let (id, origin) = (id_of(&own, &self.origins, files), own.origin);
            Ok(Location { id, site, track, origin, events: own.file.finish(&files.events(id))? })
        });
        let locations = locations.collect();
        files.locations += self.origins.len() as u64;
        locations
    }
}

fn id_of(track: &Track, origins: &[usize], files: &Files) -> u64 {
    files.locations + origins.partition_point(|&origin| origin < track.origin) as u64
}
