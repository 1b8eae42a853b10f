//! Orders work by its times, where some of it may run side by side.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::marks::Mark;

/// Timestamps make consecutive kernels overlap by up to about this.
const SLIGHT_OVERLAP_NS: i64 = 10_000;

/// Work is added in the order of its starts.
#[derive(Default)]
pub struct Chain {
    /// What nothing follows yet, each with its start.
    open: BinaryHeap<Reverse<(Mark, i64)>>,
    /// The latest that something follows.
    closed: Option<Mark>,
}

impl Chain {
    /// Fills `before` with what the work follows. Returns its start, less any overlap with that.
    /// If `is_serial`, work that outlasts its predecessor follows it however early it began.
    pub fn follow(
        &mut self,
        (mut start_ns, end_ns): (i64, i64),
        is_serial: bool,
        before: &mut Vec<Mark>,
    ) -> i64 {
        before.clear();
        while let Some(&Reverse((mark, begun_ns))) = self.open.peek() {
            if mark.time_ns > start_ns {
                let is_slight = is_slight(mark.time_ns - start_ns, end_ns - start_ns)
                    && is_slight(mark.time_ns - start_ns, mark.time_ns - begun_ns);
                if !(is_serial && mark.time_ns <= end_ns || is_slight && before.is_empty()) {
                    break;
                }
                start_ns = mark.time_ns;
            }
            self.open.pop();
            before.push(mark);
        }
        match before.last() {
            Some(&last) => self.closed = Some(last),
            None => {
                // It runs beside other work, and follows what that followed.
                before.extend(self.closed.filter(|closed| closed.time_ns <= end_ns));
                start_ns = before.iter().fold(start_ns, |at, closed| at.max(closed.time_ns));
            }
        }
        start_ns
    }

    pub fn add(&mut self, start_ns: i64, end: Mark) {
        self.open.push(Reverse((end, start_ns)));
    }

    pub fn loose_ends(&self) -> impl ExactSizeIterator<Item = Mark> {
        self.open.iter().map(|open| open.0.0)
    }
}

pub fn is_slight(overlap_ns: i64, duration_ns: i64) -> bool {
    overlap_ns <= SLIGHT_OVERLAP_NS.min(duration_ns / 2)
}
