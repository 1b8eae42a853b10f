//! Spreads a lane's spans over tracks. Viewers need the slices of a track to nest, and would
//! otherwise cut or swap those that overlap.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// Perfetto drops slices that are nested deeper than 255.
const DEEPEST: usize = 250;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Nesting {
    /// Inside the slices that enclose it, as a call is.
    Nested,
    /// Never inside another, as a kernel is not.
    Alone,
    /// On a track of its own, so that it cannot get in the way of those that nest.
    Aside,
}

/// Track 0 is the lane's own; the others are made as needed.
pub struct Layout {
    /// The ends of each track's open slices, outermost first.
    open: Vec<Vec<i64>>,
    /// The further tracks, by when they are empty again.
    free_at: BinaryHeap<Reverse<(i64, usize)>>,
    /// Where the last nested span went that did not fit track 0.
    overflow: usize,
}

impl Default for Layout {
    fn default() -> Self {
        Self { open: vec![Vec::new()], free_at: BinaryHeap::new(), overflow: 0 }
    }
}

impl Layout {
    /// Spans must come by start, enclosing ones first. `close` gets the track and the time of each
    /// slice that must be ended first. Returns the span's track.
    #[inline]
    pub fn place(
        &mut self,
        start_ns: i64,
        end_ns: i64,
        nesting: Nesting,
        mut close: impl FnMut(usize, i64),
    ) -> usize {
        let mut fits = |open: &mut Vec<Vec<i64>>, track: usize, may_be_first: bool| {
            let open = &mut open[track];
            while let Some(ended_ns) = open.pop_if(|open_end_ns| *open_end_ns <= start_ns) {
                close(track, ended_ns);
            }
            open.last().map_or(may_be_first, |&outer_end_ns| {
                nesting == Nesting::Nested && end_ns <= outer_end_ns && open.len() < DEEPEST
            })
        };
        let track = if self.overflow != 0 && fits(&mut self.open, self.overflow, false) {
            self.overflow
        } else if nesting != Nesting::Aside && fits(&mut self.open, 0, true) {
            0
        } else {
            let free =
                self.free_at.peek().is_some_and(|Reverse((free_ns, _))| *free_ns <= start_ns);
            let track = free
                .then(|| self.free_at.pop())
                .flatten()
                .map_or(self.open.len(), |Reverse((_, track))| track);
            self.open.resize(self.open.len().max(track + 1), Vec::new());
            fits(&mut self.open, track, true);
            self.free_at.push(Reverse((end_ns, track)));
            self.overflow = if nesting == Nesting::Nested { track } else { 0 };
            track
        };
        if end_ns > start_ns {
            self.open[track].push(end_ns);
        }
        track
    }

    pub fn finish(self, mut close: impl FnMut(usize, i64)) {
        for (track, open) in self.open.into_iter().enumerate() {
            open.into_iter().rev().for_each(|end_ns| close(track, end_ns));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Pairs begins and ends as Perfetto does: by time, then by their order in the file.
    fn slices_as_perfetto_sees_them(spans: &[(i64, i64, Nesting)]) -> Vec<(i64, i64)> {
        let (mut layout, mut events) = (Layout::default(), Vec::new());
        for &(start, end, nesting) in spans {
            let track =
                layout.place(start, end, nesting, |track, time| events.push((time, track, false)));
            events.push((start, track, true));
        }
        layout.finish(|track, time| events.push((time, track, false)));
        events.sort_by_key(|&(time, ..)| time);
        let (mut stacks, mut slices) = (HashMap::<usize, Vec<i64>>::new(), Vec::new());
        for (time, track, begins) in events {
            let stack = stacks.entry(track).or_default();
            if begins {
                stack.push(time)
            } else {
                slices.push((stack.pop().unwrap(), time))
            }
            assert!(stack.len() <= 255);
        }
        slices.sort_by_key(|&(start, end)| (start, -end));
        slices
    }

    #[test]
    fn deep_recursion_survives() {
        let spans: Vec<_> = (0..1000).map(|depth| (depth, 5000 - depth, Nesting::Nested)).collect();
        assert_eq!(
            slices_as_perfetto_sees_them(&spans),
            spans.iter().map(|&(start, end, _)| (start, end)).collect::<Vec<_>>()
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_span_survives_uncut(raw in prop::collection::vec((0i64..60, 1i64..30, 0usize..3), 0..60)) {
            let kinds = [Nesting::Nested, Nesting::Alone, Nesting::Aside];
            let mut spans: Vec<_> = raw.into_iter().map(|(start, length, kind)| (start, start + length, kinds[kind])).collect();
            spans.sort_by_key(|&(start, end, _)| (start, -end));
            let expected: Vec<_> = spans.iter().map(|&(start, end, _)| (start, end)).collect();
            prop_assert_eq!(slices_as_perfetto_sees_them(&spans), expected);
        }
    }
}
