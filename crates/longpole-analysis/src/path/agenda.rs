//! The moments that need a node though no link names them, and the waits that go on, by slab.

use std::convert::Infallible;
use std::ops::Range;

use longpole_trace::{LaneId, in_waves};

use super::waits;
use crate::dependencies::shelf::Compartment;
use crate::dependencies::{Life, Wait};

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

/// A moment that a stretch cannot end before.
pub struct End {
    pub moment: Moment,
    pub stretch: usize,
}

/// One slab's part.
#[derive(Default)]
pub struct Page {
    /// The outer waits that began before it and have not ended.
    pub open_waits: Vec<Wait>,
    /// The first and last moments of threads.
    pub lives: Vec<Moment>,
    /// Places in [`Agenda::ends`].
    pub ends: Vec<usize>,
    /// The stretches that end in it.
    pub finishes: Range<usize>,
}

pub struct Agenda<'a> {
    /// No node lies outside.
    pub bounds: (i64, i64),
    pub stretches: &'a [Stretch],
    /// By stretch.
    pub ends: Vec<End>,
    pub pages: Vec<Page>,
}

impl<'a> Agenda<'a> {
    pub fn new(
        slabs: &[Compartment],
        lives: &[Life],
        stretches: &'a [Stretch],
        bounds: (i64, i64),
    ) -> Self {
        let slab = |time_ns| slabs.partition_point(|slab| *slab.times.end() < time_ns);
        let (mut pages, mut ends) = (pages_with_waits(slabs), Vec::new());
        for &Life { lane, start_ns, end_ns } in lives {
            [start_ns, end_ns].into_iter().for_each(|ns| pages[slab(ns)].lives.push((lane, ns)));
        }
        for (stretch, Stretch { ends: moments, end_ns, .. }) in stretches.iter().enumerate() {
            for &moment in moments {
                pages[slab(moment.1)].ends.push(ends.len());
                ends.push(End { moment, stretch });
            }
            let finishes = &mut pages[slab(*end_ns)].finishes;
            *finishes = stretch - finishes.len()..stretch + 1;
        }
        Self { bounds, stretches, ends, pages }
    }

    pub fn ends_of(&self, stretch: usize) -> Range<usize> {
        let first = |stretch| self.ends.partition_point(|end| end.stretch < stretch);
        first(stretch)..first(stretch + 1)
    }
}

fn pages_with_waits(slabs: &[Compartment]) -> Vec<Page> {
    let (mut pages, mut open_waits) = (Vec::new(), Vec::new());
    // Sorted on the other cores, so that `outer` only has to merge.
    let unpack = |slab: &Compartment, waits: &mut Vec<Wait>| *waits = waits::sorted(slab.waits());
    let Ok(()) = in_waves(slabs, rayon::current_num_threads(), unpack, |wave| {
        for own in wave {
            let outer = waits::outer(&open_waits, std::mem::take(own));
            let last_ns = *slabs[pages.len()].times.end();
            let next = outer.iter().filter(|wait| wait.end_ns > last_ns).copied().collect();
            pages.push(Page {
                open_waits: std::mem::replace(&mut open_waits, next),
                ..Page::default()
            });
        }
        Ok::<(), Infallible>(())
    });
    pages
}
