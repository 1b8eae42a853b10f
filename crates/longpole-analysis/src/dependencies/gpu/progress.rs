//! Follows a process's GPU calls and work while they are being read, and forgets what is done.
//!
//! What a call means depends on its neighbours. So each window is planned with a margin on both
//! sides, and only what has its turn in between is replayed.

use std::iter::Peekable;

use foldhash::HashMap;
use longpole_trace::{Catalog, SyncStep};

use super::activity::{Activity, Call};
use super::host_functions::Handover;
use super::replay::{self, Driver, Turns};
use super::roles::Role;
use super::streams::{Plan, Submission};
use super::{Source, calls, default_stream};
use crate::dependencies::shelf::Shelf;
use crate::dependencies::{Dependencies, Link, LinkKind};

/// Nothing that is still to be read begins before the time, and none of its work has a lower correlation.
#[derive(Clone, Copy)]
pub struct Horizon {
    pub time_ns: i64,
    pub correlation: u64,
}

pub struct Progress<'a> {
    catalog: &'a Catalog,
    /// Those that are not held yet.
    steps: Peekable<Box<dyn Iterator<Item = SyncStep> + 'a>>,
    handovers: &'a [Handover],
    stride: usize,
    /// All that has been read and is still needed, as it was read.
    pub held: Activity,
    /// So much must be held for another window to be worth its planning.
    due: usize,
    /// Every turn before this has been taken.
    done_ns: i64,
    plan: Plan,
    driver: Driver,
    pub shelf: Shelf,
    /// The problems, and the signals, which the host's dependencies go by.
    found: Dependencies,
}

impl<'a> Progress<'a> {
    pub fn new(catalog: &'a Catalog, source: &'a Source, stride: usize, shelf: Shelf) -> Self {
        let steps: Box<dyn Iterator<Item = _>> = Box::new(source.steps.iter());
        Self {
            catalog,
            steps: steps.peekable(),
            handovers: &source.handovers,
            stride,
            held: Activity { has_steps: !source.steps.is_empty(), ..Activity::default() },
            due: stride.saturating_mul(2),
            done_ns: i64::MIN,
            plan: Plan::new(),
            driver: Driver::default(),
            shelf,
            found: Dependencies::default(),
        }
    }

    pub fn go_towards(&mut self, Horizon { time_ns: horizon_ns, correlation }: Horizon) {
        if self.held.count() < self.due {
            return;
        }
        let later = self.held.split_off(horizon_ns);
        let mut window = self.window(horizon_ns);
        let settled_ns = self.margin_before(&window, horizon_ns);
        // Kernels with no correlation are paired with their launches by the count of all.
        if settled_ns > self.done_ns && !calls::needs_counting(&window) {
            self.make_plan(&mut window, settled_ns);
            let to_come =
                later.jobs.iter().filter_map(|job| job.correlation).fold(correlation, u64::min);
            let until_ns =
                self.first_unsettled_turn(&window, settled_ns, to_come).max(self.done_ns);
            self.replay(&mut window, until_ns, settled_ns);
            self.forget(&mut window);
        }
        self.held.jobs = window.jobs;
        self.held.append(later);
        self.due = self.held.count().saturating_add(self.stride).saturating_mul(2);
    }

    pub fn finish(mut self) -> (Shelf, Dependencies) {
        let mut window = self.window(i64::MAX);
        self.held = Activity::default();
        calls::count_launches(&mut window);
        self.make_plan(&mut window, i64::MAX);
        self.replay(&mut window, i64::MAX, i64::MAX);
        (self.shelf, self.found)
    }

    /// It takes the jobs along. Its first calls are the held ones, in their order.
    fn window(&mut self, horizon_ns: i64) -> Activity {
        let begun = || self.steps.next_if(|step| step.start_ns < horizon_ns);
        self.held.steps.extend(std::iter::from_fn(begun));
        calls::sort(&mut self.held.calls);
        let jobs = std::mem::take(&mut self.held.jobs);
        let mut window = Activity { jobs, ..self.held.clone() };
        calls::normalise(&mut window);
        window
    }

    fn make_plan(&mut self, window: &mut Activity, settled_ns: i64) {
        self.plan.renew(self.catalog, window, settled_ns);
        default_stream::infer_kinds(&mut self.plan, &window.calls);
    }

    /// The time that has a margin of jobs and calls between itself and `time_ns`, or long ago.
    fn margin_before(&self, window: &Activity, time_ns: i64) -> i64 {
        let of_jobs = window.jobs.iter().map(|job| job.start_ns);
        let starts = of_jobs.chain(window.calls.iter().map(|call| call.start_ns));
        let mut starts = Vec::from_iter(starts.filter(|&start_ns| start_ns < time_ns));
        let at = starts.len().checked_sub(self.stride / 8 + 1);
        at.map_or(i64::MIN, |at| *starts.select_nth_unstable(at).1)
    }

    /// The first that work after `settled_ns` may bear on. None that is not in the window has a
    /// correlation below `to_come`.
    fn first_unsettled_turn(&self, window: &Activity, settled_ns: i64, to_come: u64) -> i64 {
        let Activity { calls, outermost, .. } = window;
        let is_late = |work: &&Submission| work.call.is_some() && work.start_ns >= settled_ns;
        let of_work = self.plan.submissions.iter().filter(is_late).map(|work| work.turn.0);
        // Work with no launch may be what any call waits for that has not returned.
        let is_open = |(call, _): &(&Call, _)| {
            call.correlation >= Some(to_come)
                || (!self.plan.has_all_launches && call.end_ns >= settled_ns)
        };
        let of_calls = calls.iter().zip(outermost).filter(is_open);
        let of_calls = of_calls.map(|(_, &outer)| calls[outer as usize].start_ns);
        of_work
            .chain(of_calls)
            .filter(|&time_ns| time_ns >= self.done_ns)
            .fold(settled_ns, i64::min)
    }

    fn replay(&mut self, window: &mut Activity, until_ns: i64, settled_ns: i64) {
        let from_ns = std::mem::replace(&mut self.done_ns, until_ns);
        let turns = Turns { from_ns, until_ns, settled_ns };
        let first = self.found.links.len();
        let Self { plan, driver, handovers, found, shelf, .. } = self;
        let starts = replay::run(plan, window, handovers, turns, driver, found);
        starts.into_iter().for_each(|start| shelf.correct(start));
        shelf.add_hubs(found.hubs, &found.links[first..]);
        let is_shelved = |link: &mut Link| link.kind != LinkKind::Signal;
        found.links.extract_if(first.., is_shelved).for_each(|link| shelf.add_link(&link));
        found.waits.drain(..).for_each(|wait| shelf.add_wait(&wait));
        shelf.close_parcels();
    }

    fn forget(&mut self, window: &mut Activity) {
        let needed_ns = self.margin_before(window, self.done_ns);
        window.jobs.retain(|job| !job.is_done || job.end_ns >= needed_ns);
        let mut has_work = vec![false; window.calls.len()];
        window.jobs.iter().filter_map(|job| job.call).for_each(|at| has_work[at as usize] = true);
        let is_capture = |call: &Call| matches!(call.role, Role::BeginCapture | Role::EndCapture);
        let old_captures =
            self.held.calls.iter().filter(|it| is_capture(it) && it.end_ns < needed_ns);
        let last_captures: HashMap<_, _> = old_captures.map(|it| (it.lane, it.start_ns)).collect();
        let (mut normalised, mut launch) = (window.calls.iter().zip(has_work), None);
        self.held.calls.retain_mut(|call| {
            let Some((normalised, has_work)) = normalised.next() else { return true };
            // A loop of queries may outlast any margin, and so may a capture.
            call.since_ns = normalised.since_ns;
            launch = has_work.then_some((call.lane, call.end_ns)).or(launch);
            // A call inside the launch may be the one with the work's correlation.
            launch.is_some_and(|(lane, end_ns)| lane == call.lane && call.start_ns <= end_ns)
                || call.end_ns >= needed_ns
                || (is_capture(call) && last_captures.get(&call.lane) == Some(&call.start_ns))
        });
        self.held.notes.retain(|note| note.time_ns >= needed_ns);
        self.held.steps.retain(|step| step.end_ns >= needed_ns);
        self.driver.forget_before(needed_ns);
    }
}
