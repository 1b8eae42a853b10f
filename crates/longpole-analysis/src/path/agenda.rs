//! The waits, and the other moments that need a node though no link names them, by slab.

use std::cmp::Reverse;
use std::ops::Range;

use longpole_trace::LaneId;
use rayon::prelude::*;

use super::near::Bookmarks;
use crate::dependencies::{Life, Link, Point, Wait};

pub type Moment = (LaneId, i64);

/// A window as it is asked for.
pub struct Stretch {
    pub start_ns: i64,
    pub end_ns: i64,
    /// The moments that it cannot end before.
    pub ends: Vec<Moment>,
    /// Nor before any GPU work has.
    pub outlasts_work: bool,
}

/// Those that no other encloses, by lane and time.
pub fn outer_waits(mut waits: Vec<Wait>) -> Vec<Wait> {
    waits.retain(|wait| wait.start_ns < wait.end_ns);
    waits.par_sort_by_key(|wait| (wait.lane, wait.start_ns, Reverse(wait.end_ns)));
    waits.dedup_by(|inner, outer| inner.lane == outer.lane && inner.start_ns < outer.end_ns);
    waits
}

/// One core's way through the outer waits.
pub struct Waits<'a>(&'a [Wait], Bookmarks);

impl<'a> Waits<'a> {
    pub fn new(outer: &'a [Wait]) -> Self {
        Self(outer, Bookmarks::new())
    }

    fn around(&self, lane: LaneId, time_ns: i64) -> Option<&Wait> {
        let is_over = |wait: &Wait| (wait.lane, wait.end_ns) <= (lane, time_ns);
        let next = self.1.partition_point(lane, self.0, is_over);
        self.0.get(next).filter(|wait| wait.lane == lane && wait.start_ns < time_ns)
    }

    /// What a thread does while it waits, it could have done as the wait began.
    fn as_cause(&self, (lane, time_ns): Moment) -> Moment {
        (lane, self.around(lane, time_ns).map_or(time_ns, |wait| wait.start_ns))
    }

    /// Takes the link's source out of any wait. Returns false if its target is in one.
    pub fn place(&self, link: &mut Link) -> bool {
        if let Point::Moment(lane, time_ns) = &mut link.from {
            *time_ns = self.as_cause((*lane, *time_ns)).1;
        }
        !matches!(link.to, Point::Moment(lane, time_ns) if self.around(lane, time_ns).is_some())
    }
}

/// A moment that a stretch cannot end before.
pub struct End {
    pub moment: Moment,
    pub stretch: usize,
}

/// One slab's part. All but `lives` are indexes.
#[derive(Default)]
pub struct Page {
    pub wait_starts: Vec<u32>,
    pub wait_ends: Vec<u32>,
    /// The first and last moments of threads.
    pub lives: Vec<Moment>,
    pub ends: Vec<usize>,
    /// The stretches that end in it.
    pub finishes: Range<usize>,
}

pub struct Agenda<'a> {
    /// No node lies outside.
    pub bounds: (i64, i64),
    pub stretches: &'a [Stretch],
    pub waits: Vec<Wait>,
    /// By stretch.
    pub ends: Vec<End>,
    pub pages: Vec<Page>,
}

impl<'a> Agenda<'a> {
    /// `starts` are those of the slabs, and `waits` the outer ones.
    pub fn new(
        starts: &[i64],
        waits: Vec<Wait>,
        lives: &[Life],
        stretches: &'a [Stretch],
        bounds: (i64, i64),
    ) -> Self {
        let slab = |time_ns| starts.partition_point(|&start_ns| start_ns <= time_ns) - 1;
        let mut pages = Vec::from_iter(starts.iter().map(|_| Page::default()));
        for (wait, at) in waits.iter().zip(0..) {
            pages[slab(wait.start_ns)].wait_starts.push(at);
            pages[slab(wait.end_ns)].wait_ends.push(at);
        }
        let (outer, mut ends) = (Waits::new(&waits), Vec::new());
        for life in lives {
            for moment in [life.start_ns, life.end_ns].map(|ns| outer.as_cause((life.lane, ns))) {
                pages[slab(moment.1)].lives.push(moment);
            }
        }
        for (stretch, Stretch { ends: moments, end_ns, .. }) in stretches.iter().enumerate() {
            for moment in moments.iter().map(|&end| outer.as_cause(end)) {
                pages[slab(moment.1)].ends.push(ends.len());
                ends.push(End { moment, stretch });
            }
            let finishes = &mut pages[slab(*end_ns)].finishes;
            *finishes = stretch - finishes.len()..stretch + 1;
        }
        Self { bounds, stretches, waits, ends, pages }
    }

    pub fn ends_of(&self, stretch: usize) -> Range<usize> {
        let first = |stretch| self.ends.partition_point(|end| end.stretch < stretch);
        first(stretch)..first(stretch + 1)
    }
}
