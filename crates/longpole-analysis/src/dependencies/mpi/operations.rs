//! Joins the call that began each operation to the one that ended it.

use std::cell::Cell;

use foldhash::HashMap;
use longpole_trace::{Action, Catalog, Id, SyncStep};

use super::jobs::Rank;
use super::polls::Polling;
use super::{is_collective, is_mpi};
use crate::dependencies::{Dependencies, Point, Wait};

/// A call that ended operations, with the polls that led up to it.
pub struct Call {
    pub wait: Wait,
    pub operations: u32,
    /// Unset for one that needed no other rank, such as an eager send.
    pub waited: Cell<bool>,
}

impl Call {
    /// Makes it a wait, and returns the point that its causes are to be linked to.
    pub fn waits(&self) -> Point {
        self.waited.set(true);
        Point::Moment(self.wait.lane, self.wait.end_ns)
    }

    pub fn holds(&self, time_ns: i64) -> bool {
        self.wait.start_ns < time_ns && time_ns < self.wait.end_ns
    }
}

/// A send, a receive, a probe, or one rank's part in a collective.
pub struct Operation<'a> {
    pub rank: &'a Rank,
    pub post: &'a SyncStep,
    /// With wildcards resolved.
    pub peer: Option<u32>,
    pub tag: Option<i64>,
    ending: Option<u32>,
    cancelled: bool,
}

impl Operation<'_> {
    pub fn entry(&self) -> Point {
        Point::Moment(self.post.lane, self.post.start_ns)
    }

    pub fn ending<'a>(&self, calls: &'a [Call]) -> Option<&'a Call> {
        calls.get(self.ending? as usize)
    }
}

/// The operations are in the order in which they were begun.
pub fn gather<'a>(
    catalog: &Catalog,
    steps: &'a [SyncStep],
    ranks: &'a [Option<Rank>],
    found: &mut Dependencies,
) -> (Vec<Operation<'a>>, Vec<Call>) {
    let mut calls = Calls::new(catalog);
    let (mut operations, mut endings) = (Vec::<Operation>::new(), Vec::new());
    let (mut requests, mut unplaced) = (HashMap::default(), 0);
    for step in steps.iter().filter(|step| is_mpi(step.action) || step.action == Action::Sleep) {
        let process = catalog.lanes[step.lane].process;
        match (step.action, step.request) {
            (Action::Test | Action::Sleep, _) => calls.polling[step.lane.index()].add(step),
            (Action::Complete | Action::Cancel, Some(request)) => {
                endings.push(((process, request), step, calls.ending(step)))
            }
            (Action::Complete | Action::Cancel, None) => calls.wait_unexplained(step),
            (action, request) => {
                let is_blocking = request.is_none() && action != Action::CollectFrom;
                let (Some(rank), 1..) = (&ranks[process.index()], step.object) else {
                    unplaced += 1;
                    if is_blocking {
                        calls.wait_unexplained(step);
                    }
                    continue;
                };
                if let Some(request) = request.filter(|_| action != Action::CollectFrom) {
                    requests.insert((process, request), operations.len());
                }
                let ending = is_blocking.then(|| calls.ending(step));
                let (peer, tag) = (step.peer, step.tag);
                operations.push(Operation {
                    rank,
                    post: step,
                    peer,
                    tag,
                    ending,
                    cancelled: false,
                });
            }
        }
    }
    // One thread may have been polling since before another began the operation.
    for (request, step, call) in endings {
        let Some(index) = requests.remove(&request) else {
            calls.all[call as usize].waits();
            continue;
        };
        let operation = &mut operations[index];
        (operation.ending, operation.cancelled) = (Some(call), step.action == Action::Cancel);
        if !is_collective(operation.post.action) {
            operation.peer = operation.peer.or(step.peer);
            operation.tag = operation.tag.or(step.tag);
        }
    }
    operations.retain(|operation| !operation.cancelled);
    found.count_problem("MPI calls whose rank or communicator is not known", unplaced);
    (operations, calls.all)
}

struct Calls {
    all: Vec<Call>,
    /// For each lane: the times of its latest call, and which one that is.
    latest: Vec<Option<((i64, i64), u32)>>,
    polling: Vec<Polling>,
}

impl Calls {
    fn new(catalog: &Catalog) -> Self {
        let lanes = catalog.lanes.rows().len();
        Self {
            all: Vec::new(),
            latest: vec![None; lanes],
            polling: vec![Polling::default(); lanes],
        }
    }

    /// The call that the step is part of, which thereby ends one more operation.
    fn ending(&mut self, step: &SyncStep) -> u32 {
        let (lane, times) = (step.lane.index(), (step.start_ns, step.end_ns));
        if let Some((_, call)) = self.latest[lane].filter(|latest| latest.0 == times) {
            self.all[call as usize].operations += 1;
            return call;
        }
        let mut wait = Wait::of(step);
        let polling_since_ns = self.polling[lane].end(step);
        if matches!(step.action, Action::Complete | Action::Probe | Action::Receive) {
            wait.start_ns = polling_since_ns;
        }
        let call = self.all.len() as u32;
        self.all.push(Call { wait, operations: 1, waited: Cell::new(false) });
        self.latest[lane] = Some((times, call));
        call
    }

    fn wait_unexplained(&mut self, step: &SyncStep) {
        let call = self.ending(step);
        self.all[call as usize].waits();
    }
}
