//! Decides when the default sampling pauses, because it costs something at each context switch.

/// For each busy CPU. At a microsecond or so each, these take 2 to 3% of it.
pub const MOST_SWITCHES_A_SECOND: i64 = 20_000;
const WINDOW_NS: i64 = 250_000_000;
/// Storms are let pass until they have lasted this long in all, as those of a job's start-up never do.
const TOLERATED_NS: i64 = 1_000_000_000;
/// Only the events can tell whether it is over, so they come on for this long after each pause.
const TRIAL_NS: i64 = 8_000_000;
const PAUSE_NS: i64 = 400_000_000;

/// What all threads have done.
#[derive(Clone, Copy, Default)]
pub struct Activity {
    pub switches: i64,
    pub running_ns: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Sampling,
    Paused,
    OnTrial,
}

pub struct Brake {
    phase: Phase,
    since_ns: i64,
    due_ns: i64,
    /// As it was at `since_ns`.
    activity: Activity,
    stormy_ns: i64,
    paused_ns: i64,
}

impl Brake {
    pub fn new(time_ns: i64) -> Self {
        let (due_ns, activity) = (time_ns + WINDOW_NS, Activity::default());
        Self {
            phase: Phase::Sampling,
            since_ns: time_ns,
            due_ns,
            activity,
            stormy_ns: 0,
            paused_ns: 0,
        }
    }

    /// When [`Self::check`] is needed, if that is worth waking up for.
    pub fn alarm_ns(&self) -> Option<i64> {
        (self.phase == Phase::OnTrial).then_some(self.due_ns)
    }

    pub fn paused_ns(&self, time_ns: i64) -> i64 {
        self.paused_ns + if self.phase == Phase::Paused { time_ns - self.since_ns } else { 0 }
    }

    /// `turn` turns the events on or off, and returns how long that took.
    pub fn check(&mut self, time_ns: i64, activity: Activity, turn: impl FnOnce(bool) -> i64) {
        if time_ns < self.due_ns {
            return;
        }
        let busy_ns = (activity.running_ns - self.activity.running_ns).max(time_ns - self.since_ns);
        let allowed = busy_ns / (1_000_000_000 / MOST_SWITCHES_A_SECOND);
        let is_stormy = activity.switches - self.activity.switches > allowed;
        let stormy_ns = self.stormy_ns + if is_stormy { time_ns - self.since_ns } else { 0 };
        let (phase, length_ns) = if self.phase == Phase::Paused {
            (Phase::OnTrial, turn(true) + TRIAL_NS)
        } else if is_stormy && stormy_ns >= TOLERATED_NS {
            // The kernel visits an event for each thread and CPU, which may be very many.
            (Phase::Paused, PAUSE_NS.max(100 * turn(false)))
        } else {
            (Phase::Sampling, WINDOW_NS)
        };
        let (due_ns, paused_ns) = (time_ns + length_ns, self.paused_ns(time_ns));
        *self = Self { phase, since_ns: time_ns, due_ns, activity, stormy_ns, paused_ns };
    }
}
