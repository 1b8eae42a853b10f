//! Links each wait for a lock, a condition or a descriptor to the last thing that could end it.

use std::ops::RangeInclusive;

use foldhash::HashMap;
use longpole_trace::{Action, Catalog, Id, LaneId, SyncStep};
use rayon::prelude::*;

use super::background::Background;
use super::{Drain, Object, Scopes};
use crate::dependencies::steps::StepTape;
use crate::dependencies::{Dependencies, Link, LinkKind, Point, Wait};

/// A wake is stamped before it is made, so it can seem to come just before a wait that it cut short.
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
        let race_ns = if wait.end_ns - wait.start_ns < LONGEST_WAKE_UP_NS { RACE_NS } else { 0 };
        let since_ns =
            wait.start_ns.saturating_sub(race_ns).max(wait.end_ns.saturating_sub(longest_ns));
        last_wake(wakes, wait.lane, since_ns..=wait.end_ns)
    }
}

/// The last in that time that is another thread's. `wakes` are in order.
pub fn last_wake(
    wakes: &[(i64, LaneId)],
    waiter: LaneId,
    times: RangeInclusive<i64>,
) -> Option<Point> {
    let earlier =
        wakes[..wakes.partition_point(|(time_ns, _)| time_ns <= times.end())].iter().rev();
    let mut during = earlier.take_while(|(time_ns, _)| time_ns >= times.start());
    during.find(|&&(_, lane)| lane != waiter).map(|&(time_ns, lane)| Point::Moment(lane, time_ns))
}

/// Everything that can end a wait.
#[derive(Default)]
struct Causes {
    wakes: Wakes,
    writes: Wakes,
    exits: Wakes,
}

impl Causes {
    fn new(scopes: &Scopes, steps: &StepTape) -> Self {
        let mut causes = Self::default();
        for step in steps.iter() {
            let step = &step;
            let anywhere = (scopes.host(step.lane), 0);
            match step.action {
                Action::Unlock | Action::Signal => causes.wakes.add(scopes.object(step), step),
                Action::Write => {
                    causes.writes.add(anywhere, step);
                    if step.object != 0 {
                        causes.writes.add(scopes.object(step), step);
                    }
                }
                Action::Exit => causes.exits.add(anywhere, step),
                _ => {}
            }
        }
        causes
    }

    fn link_to(&self, scopes: &Scopes, wait: &SyncStep) -> Option<Link> {
        const HOW: &str = "waits for descriptors, from the write or the exit just before their end";
        let (object, anywhere) = (scopes.object(wait), (scopes.host(wait.lane), 0));
        let stated = |from| (from, None);
        let inferred = |from| (from, Some(HOW));
        let exit = || self.exits.latest(anywhere, wait, LONGEST_TEARDOWN_NS).map(inferred);
        let (from, inferred) = match (wait.action, wait.object) {
            (Action::Poll, 0) => {
                self.writes.latest(anywhere, wait, LONGEST_WAKE_UP_NS).map(inferred).or_else(exit)
            }
            (Action::Poll, _) => {
                self.writes.latest(object, wait, i64::MAX).map(stated).or_else(exit)
            }
            _ => self.wakes.latest(object, wait, i64::MAX).map(stated),
        }?;
        let kind = if wait.action == Action::Lock { LinkKind::Lock } else { LinkKind::Signal };
        Some(Link { kind, from, to: Point::Moment(wait.lane, wait.end_ns), inferred })
    }
}

/// The wait that last ran out on a thread. One that is never made again is as good as a sleep.
#[derive(Clone, Copy)]
struct Expired {
    object: u64,
    /// With those that it followed at once.
    wait: Wait,
    length_ns: i64,
    was_retry: bool,
}

/// The ends of the waits for conditions and descriptors whose cause is known, in order.
pub struct Signalled(Vec<(LaneId, i64)>);

impl Signalled {
    fn add(&mut self, link: &Link) {
        if let (LinkKind::Signal, Point::Moment(lane, time_ns)) = (link.kind, link.to) {
            self.0.push((lane, time_ns));
        }
    }

    pub fn has(&self, lane: LaneId, time_ns: i64) -> bool {
        self.0.binary_search(&(lane, time_ns)).is_ok()
    }
}

pub fn find(
    catalog: &Catalog,
    scopes: &Scopes,
    steps: &StepTape,
    found: &mut Dependencies,
    drain: Drain,
) -> Signalled {
    let (causes, mut signalled) = (Causes::new(scopes, steps), Signalled(Vec::new()));
    found.links.iter().for_each(|link| signalled.add(link));
    let background = find_waits(catalog, (scopes, &causes), steps, found, drain);
    let waits =
        steps.iter().filter(|it| matches!(it.action, Action::Lock | Action::Wait | Action::Poll));
    let links = waits.filter_map(|wait| causes.link_to(scopes, &wait));
    for link in links.filter(|link| background.matters(link)) {
        signalled.add(&link);
        found.links.push(link);
        drain(found);
    }
    signalled.0.par_sort_unstable();
    signalled
}

/// Returns what they say of which threads are helpers.
fn find_waits(
    catalog: &Catalog,
    (scopes, causes): (&Scopes, &Causes),
    steps: &StepTape,
    found: &mut Dependencies,
    drain: Drain,
) -> Background {
    let mut background = Background::default();
    let mut expired: Vec<Option<Expired>> = vec![None; catalog.lanes.rows().len()];
    for step in steps.iter() {
        let step = &step;
        let (mut wait, length_ns) = (Wait::of(step), step.end_ns - step.start_ns);
        match step.action {
            Action::Sleep | Action::Timeout => background.add_idling(step.lane, length_ns),
            Action::Barrier | Action::Arrive => background.add_team_member(step.lane),
            _ => {}
        }
        if !matches!(step.action, Action::Timeout | Action::Lock | Action::Wait | Action::Poll) {
            continue;
        }
        let expired = &mut expired[step.lane.index()];
        let retried = expired.take_if(|earlier| earlier.object == step.object);
        match retried {
            Some(earlier) if step.start_ns - earlier.wait.end_ns <= earlier.length_ns / 10 => {
                wait.start_ns = earlier.wait.start_ns
            }
            earlier => found.waits.extend(earlier.map(|earlier| earlier.wait)),
        }
        if step.action == Action::Timeout {
            let earlier = expired.replace(Expired {
                object: step.object,
                wait,
                length_ns,
                was_retry: retried.is_some(),
            });
            found
                .waits
                .extend(earlier.filter(|earlier| earlier.was_retry).map(|earlier| earlier.wait));
            continue;
        }
        found.add_wait(wait);
        drain(found);
        match causes.link_to(scopes, step) {
            Some(link) => background.add_link(link, wait.start_ns),
            // A wait for a condition ends by taking its lock, which is mostly free.
            None if step.action == Action::Lock => {}
            None => background.add_idling(step.lane, length_ns),
        }
    }
    found
        .waits
        .extend(expired.into_iter().flatten().filter(|last| last.was_retry).map(|last| last.wait));
    background
}
