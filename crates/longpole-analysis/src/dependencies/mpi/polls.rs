//! Finds the loops in which a thread did nothing but poll.

use longpole_trace::{Action, SyncStep};

/// More than this between two polls is work.
const IDLE_NS: i64 = 2_000;
/// A thread that has slept runs slowly at first. Beside a long sleep, a tenth of it is no work either.
const IDLE_BESIDE_SLEEP_NS: i64 = 20_000;
/// Fewer polls, with sleeps between them, may as well be a program that takes its time.
const FEWEST_POLLS_WITH_SLEEPS: u32 = 3;

/// One thread's latest polls in vain, and the sleeps between them.
#[derive(Clone, Copy, Default)]
pub struct Polling {
    start_ns: i64,
    end_ns: i64,
    polls: u32,
    has_slept: bool,
    /// The length of the last step, if that was a sleep.
    last_sleep_ns: Option<i64>,
}

fn sleep_ns(step: &SyncStep) -> Option<i64> {
    (step.action == Action::Sleep).then_some(step.end_ns - step.start_ns)
}

impl Polling {
    /// Takes a [`Action::Test`] or a [`Action::Sleep`].
    pub fn add(&mut self, step: &SyncStep) {
        let is_sleep = step.action == Action::Sleep;
        if !self.leads_to(step) {
            *self = Self { start_ns: step.start_ns, ..Self::default() };
        }
        self.end_ns = step.end_ns;
        self.polls = self.polls.saturating_add((!is_sleep).into());
        self.has_slept |= is_sleep;
        self.last_sleep_ns = sleep_ns(step);
    }

    /// When the waiting began that this step ends.
    pub fn end(&mut self, step: &SyncStep) -> i64 {
        let polling = std::mem::take(self);
        let is_loop = !polling.has_slept || polling.polls >= FEWEST_POLLS_WITH_SLEEPS;
        if is_loop && polling.leads_to(step) { polling.start_ns } else { step.start_ns }
    }

    fn leads_to(&self, step: &SyncStep) -> bool {
        let sleep_ns = self.last_sleep_ns.max(sleep_ns(step));
        let idle_ns = sleep_ns.map_or(IDLE_NS, |sleep_ns| IDLE_BESIDE_SLEEP_NS.max(sleep_ns / 10));
        self.polls > 0 && step.start_ns.saturating_sub(self.end_ns) <= idle_ns
    }
}

#[cfg(test)]
mod tests {
    use longpole_trace::LaneId;

    use super::*;

    #[test]
    fn a_little_work_beside_long_sleeps_does_not_end_the_loop() {
        let waiting_since = |work_ns: i64| {
            let step = |action, times| SyncStep::new(action, LaneId(0), times, 0);
            let (mut polling, mut now_ns) = (Polling::default(), 0);
            for _ in 0..5 {
                polling.add(&step(Action::Test, (now_ns, now_ns)));
                polling.add(&step(Action::Sleep, (now_ns, now_ns + 2_000_000)));
                now_ns += 2_000_000 + work_ns;
            }
            polling.end(&step(Action::Probe, (now_ns, now_ns)))
        };
        assert_eq!(waiting_since(100_000), 0);
        assert_eq!(waiting_since(1_000_000), 15_000_000);
    }
}
