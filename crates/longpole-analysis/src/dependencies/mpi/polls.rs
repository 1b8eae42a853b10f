//! Finds the loops in which a thread did nothing but poll.

use longpole_trace::{Action, SyncStep};

/// More than this between two polls is work.
const IDLE_NS: i64 = 2_000;
/// A thread that has slept runs slowly at first.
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
    ends_in_sleep: bool,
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
        self.ends_in_sleep = is_sleep;
    }

    /// When the waiting began that this step ends.
    pub fn end(&mut self, step: &SyncStep) -> i64 {
        let polling = std::mem::take(self);
        let is_loop = !polling.has_slept || polling.polls >= FEWEST_POLLS_WITH_SLEEPS;
        if is_loop && polling.leads_to(step) { polling.start_ns } else { step.start_ns }
    }

    fn leads_to(&self, step: &SyncStep) -> bool {
        let beside_sleep = self.ends_in_sleep || step.action == Action::Sleep;
        let idle_ns = if beside_sleep { IDLE_BESIDE_SLEEP_NS } else { IDLE_NS };
        self.polls > 0 && step.start_ns.saturating_sub(self.end_ns) <= idle_ns
    }
}
