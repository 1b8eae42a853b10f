//! Links each wait for a lock, a condition or a descriptor to the last thing that could end it.

use foldhash::HashMap;
use longpole_trace::{Action, Catalog, LaneId, SyncStep};

use super::{Object, Scopes};
use crate::dependencies::{Dependencies, LinkKind, Point, Wait};

/// A wake is stamped before it is made, so it can seem to come just before its wait.
const RACE_NS: i64 = 20_000;
/// A write that was longer ago than this is not what woke a thread.
const LONGEST_WAKE_UP_NS: i64 = 10_000_000;
/// A large process takes long from its exit to the closing of its descriptors.
const LONGEST_TEARDOWN_NS: i64 = 1_000_000_000;

/// Moments in time order.
#[derive(Default)]
struct Wakes(HashMap<Object, Vec<(i64, LaneId)>>);

impl Wakes {
    fn add(&mut self, object: Object, step: &SyncStep) {
        self.0.entry(object).or_default().push((step.start_ns, step.lane));
    }

    fn latest(&self, object: Object, wait: &SyncStep, longest_ns: i64) -> Option<Point> {
        let wakes = self.0.get(&object)?;
        let since_ns =
            wait.start_ns.saturating_sub(RACE_NS).max(wait.end_ns.saturating_sub(longest_ns));
        let earlier =
            wakes[..wakes.partition_point(|&(time_ns, _)| time_ns <= wait.end_ns)].iter().rev();
        let mut during = earlier.take_while(|&&(time_ns, _)| time_ns >= since_ns);
        during
            .find(|&&(_, lane)| lane != wait.lane)
            .map(|&(time_ns, lane)| Point::Moment(lane, time_ns))
    }
}

/// Waits that ran out and were made again at once, which are one wait.
struct Retries {
    object: u64,
    start_ns: i64,
    last: Wait,
}

impl Retries {
    fn go_on_with(&self, step: &SyncStep) -> bool {
        step.start_ns - self.last.end_ns <= (self.last.end_ns - self.last.start_ns) / 10
    }

    /// A single wait that ran out is as good as a sleep.
    fn give_up(self, found: &mut Dependencies) {
        if self.start_ns < self.last.start_ns {
            found.add_wait(Wait { start_ns: self.start_ns, ..self.last });
        }
    }
}

pub fn find(catalog: &Catalog, scopes: &Scopes, steps: &[SyncStep], found: &mut Dependencies) {
    let (mut wakes, mut writes, mut exits) = (Wakes::default(), Wakes::default(), Wakes::default());
    for step in steps {
        let anywhere = (scopes.host(step.lane), 0);
        match step.action {
            Action::Unlock | Action::Signal => wakes.add(scopes.object(step), step),
            Action::Write => {
                writes.add(anywhere, step);
                if step.object != 0 {
                    writes.add(scopes.object(step), step);
                }
            }
            Action::Exit => exits.add(anywhere, step),
            _ => {}
        }
    }

    let mut retries: Vec<Option<Retries>> = catalog.lanes.iter().map(|_| None).collect();
    for step in steps {
        let retries = &mut retries[step.lane.0 as usize];
        let is_retry =
            |earlier: &Retries| earlier.object == step.object && earlier.go_on_with(step);
        let mut wait = Wait::of(step);
        match step.action {
            Action::Timeout | Action::Lock | Action::Wait | Action::Poll => {
                match retries.take_if(|earlier| is_retry(earlier)) {
                    Some(earlier) => wait.start_ns = earlier.start_ns,
                    // A wait for a condition also takes a lock, which is no reason to give up.
                    None if step.action == Action::Lock => {}
                    None => retries.take().into_iter().for_each(|earlier| earlier.give_up(found)),
                }
            }
            _ => continue,
        }
        if step.action == Action::Timeout {
            *retries = Some(Retries {
                object: step.object,
                start_ns: wait.start_ns,
                last: Wait::of(step),
            });
            continue;
        }
        let to = found.add_wait(wait);
        let anywhere = (scopes.host(step.lane), 0);
        let stated = match step.action {
            Action::Poll => {
                writes.latest(scopes.object(step), step, i64::MAX).filter(|_| step.object != 0)
            }
            _ => wakes.latest(scopes.object(step), step, i64::MAX),
        };
        if let Some(from) = stated {
            found.link(
                if step.action == Action::Lock { LinkKind::Lock } else { LinkKind::Signal },
                from,
                to,
            );
        } else if step.action == Action::Poll {
            let write =
                writes.latest(anywhere, step, LONGEST_WAKE_UP_NS).filter(|_| step.object == 0);
            if let Some(from) = write.or_else(|| exits.latest(anywhere, step, LONGEST_TEARDOWN_NS))
            {
                found.infer(
                    LinkKind::Signal,
                    from,
                    to,
                    "waits for descriptors, from the write or the exit just before their end",
                );
            }
        }
    }
    retries.into_iter().flatten().for_each(|retries| retries.give_up(found));
}
