//! When each thread had nothing to do.

use foldhash::{HashMap, HashSet};
use longpole_trace::{Action, LaneId, SyncStep};

use crate::dependencies::gpu::Role;
use crate::dependencies::mpi::is_mpi;
use crate::dependencies::steps::StepTape;

/// A helper that wakes by a timer sleeps at least so often, and for so much of its life.
pub const FEWEST_SLEEPS: usize = 5;
pub const SLEEPERS_SHARE: f64 = 0.7;

#[derive(Clone, Copy)]
pub struct Pause {
    pub start_ns: i64,
    pub end_ns: i64,
    pub action: Action,
    /// Since its last pause the thread has met a team, a rank or a GPU, which one that only watches does not.
    pub follows_exchange: bool,
}

impl Pause {
    pub fn length_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }

    /// The thread chose how long it would last.
    pub fn is_timed(&self) -> bool {
        matches!(self.action, Action::Sleep | Action::Timeout)
    }
}

/// Each thread's pauses are in order, and apart.
pub struct Idling(HashMap<LaneId, Vec<Pause>>);

impl Idling {
    pub fn new(steps: &StepTape) -> Self {
        use Action::{Arrive, Barrier, Join, Lock, Poll, Reap, Sleep, Timeout, Wait};
        let (mut threads, mut exchanging) =
            (HashMap::<_, Vec<Pause>>::default(), HashSet::default());
        for SyncStep { lane, start_ns, end_ns, action, .. } in steps.iter() {
            if is_mpi(action)
                || matches!(action, Arrive | Barrier)
                || Role::of_action(action).is_some_and(Role::is_sync)
            {
                exchanging.insert(lane);
            } else if matches!(action, Sleep | Timeout | Poll | Wait | Lock | Join | Reap)
                && start_ns < end_ns
            {
                let pauses = threads.entry(lane).or_default();
                if pauses.last().is_none_or(|last| last.end_ns <= start_ns) {
                    let follows_exchange = exchanging.remove(&lane);
                    pauses.push(Pause { start_ns, end_ns, action, follows_exchange });
                }
            }
        }
        Self(threads)
    }

    /// Those that reach into the stretch.
    pub fn within(&self, lane: LaneId, start_ns: i64, end_ns: i64) -> &[Pause] {
        let pauses = self.0.get(&lane).map_or(&[][..], Vec::as_slice);
        let pauses = &pauses[pauses.partition_point(|pause| pause.end_ns <= start_ns)..];
        &pauses[..pauses.partition_point(|pause| pause.start_ns < end_ns)]
    }
}

/// The last of the pauses that have no exchange between them.
pub fn since_last_exchange(pauses: &[Pause]) -> &[Pause] {
    &pauses[pauses.iter().rposition(|pause| pause.follows_exchange).unwrap_or(0)..]
}

/// The part of a stretch that the pauses fill.
pub fn share<'a>(pauses: impl IntoIterator<Item = &'a Pause>, start_ns: i64, end_ns: i64) -> f64 {
    total_ns(pauses) / (end_ns - start_ns).max(1) as f64
}

pub fn total_ns<'a>(pauses: impl IntoIterator<Item = &'a Pause>) -> f64 {
    pauses.into_iter().map(|pause| pause.length_ns() as f64).sum()
}
