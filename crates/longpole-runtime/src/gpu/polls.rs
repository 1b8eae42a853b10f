//! Tells a loop that waits by polling from a program that only looks now and then, as PyTorch's
//! allocators do between their other work.

use std::cell::Cell;

use crate::clock;

/// The longest pause after a loop's first poll. It leaves room for a sleep of 100 µs.
const PAUSE_NS: u64 = 250_000;
/// Each further poll allows as much again, up to this, so that a loop may be preempted.
const LONGEST_PAUSE_NS: u64 = 20_000_000;

/// A thread's failed polls with nothing but other polls between them. All zeroes is none.
#[derive(Default)]
pub struct Polls {
    /// How many there have been.
    failures: Cell<u64>,
    /// The first few events and streams that they were of, and zeroes.
    objects: [Cell<usize>; 8],
    start: Cell<u64>,
    latest_end: Cell<u64>,
}

impl Polls {
    /// The thread has done something else.
    pub fn interrupt(&self) {
        self.failures.set(0);
    }

    fn slot(&self, object: usize) -> Option<&Cell<usize>> {
        self.objects.iter().find(|slot| slot.get() == object)
    }

    fn goes_on(&self, end: u64) -> bool {
        let allowed_ns = self.failures.get().saturating_mul(PAUSE_NS).min(LONGEST_PAUSE_NS);
        end.saturating_sub(self.latest_end.get()) < clock::rough_ticks(allowed_ns)
    }

    pub fn fail(&self, object: usize, start: u64, end: u64) {
        if !self.goes_on(end) {
            self.interrupt();
            self.objects.iter().for_each(|slot| slot.set(0));
            self.start.set(start);
        }
        if let Some(slot) = self.slot(object).or_else(|| self.slot(0)) {
            slot.set(object);
        }
        self.failures.set(self.failures.get() + 1);
        self.latest_end.set(end);
    }

    /// Returns when the wait for `object` began, if this ends one.
    pub fn succeed(&self, object: usize, end: u64) -> Option<u64> {
        self.slot(object).filter(|_| self.failures.get() > 0)?.set(0);
        let start = self.goes_on(end).then(|| self.start.replace(end));
        if self.objects.iter().all(|slot| slot.get() == 0) {
            self.interrupt();
        }
        start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    /// Polls each microsecond of `times`, on a clock whose ticks are nanoseconds.
    fn spin(polls: &Polls, object: usize, times: std::ops::Range<u64>) {
        times.step_by(1000).for_each(|time| polls.fail(object, time, time));
    }

    #[test]
    fn a_loop_is_one_wait_even_if_it_is_preempted() {
        let polls = Polls::default();
        spin(&polls, 16, MILLISECOND..2 * MILLISECOND);
        spin(&polls, 16, 9 * MILLISECOND..10 * MILLISECOND);
        assert_eq!(polls.succeed(16, 10 * MILLISECOND), Some(MILLISECOND));
        assert_eq!(polls.succeed(16, 10 * MILLISECOND), None);
    }

    #[test]
    fn looks_between_other_work_are_no_wait() {
        let polls = Polls::default();
        (1..50).for_each(|turn| polls.fail(16, turn * MILLISECOND, turn * MILLISECOND));
        assert_eq!(polls.succeed(16, 50 * MILLISECOND), None);
        spin(&polls, 16, 60 * MILLISECOND..61 * MILLISECOND);
        polls.interrupt();
        assert_eq!(polls.succeed(16, 61 * MILLISECOND), None);
        spin(&polls, 16, 70 * MILLISECOND..80 * MILLISECOND);
        assert_eq!(polls.succeed(16, 200 * MILLISECOND), None);
    }

    #[test]
    fn a_loop_over_several_objects_waits_for_each_in_turn() {
        let polls = Polls::default();
        polls.fail(16, 1000, 1000);
        polls.fail(32, 2000, 2000);
        assert_eq!(polls.succeed(16, 3000), Some(1000));
        polls.fail(32, 4000, 4000);
        assert_eq!(polls.succeed(16, 5000), None);
        assert_eq!(polls.succeed(32, 6000), Some(3000));
    }
}
