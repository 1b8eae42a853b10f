//! Joins the call that began each operation to the one that ended it.

use std::cell::Cell;
use std::rc::Rc;

use foldhash::HashMap;
use longpole_trace::{Action, Catalog, Id, LaneId, ProcessId, SyncStep};

use super::is_collective;
use super::jobs::Rank;
use super::polls::Polling;
use crate::dependencies::{Dependencies, LinkKind, Point, Wait};

/// A call that ended operations, with the polls that led up to it.
pub struct Call {
    pub wait: Wait,
    pub operations: Cell<u32>,
    /// Unset for one that needed no other rank, such as an eager send.
    waited: Cell<bool>,
}

impl Call {
    /// Makes it a wait, and returns the point that its causes are to be linked to.
    pub fn waits(&self, found: &mut Dependencies) -> Point {
        found.waits.extend((!self.waited.replace(true)).then_some(self.wait));
        Point::Moment(self.wait.lane, self.wait.end_ns)
    }

    pub fn link(&self, kind: LinkKind, from: Point, found: &mut Dependencies) {
        let to = self.waits(found);
        found.link(kind, from, to);
    }

    pub fn infer(&self, kind: LinkKind, from: Point, how: &'static str, found: &mut Dependencies) {
        let to = self.waits(found);
        found.infer(kind, from, to, how);
    }

    pub fn holds(&self, time_ns: i64) -> bool {
        self.wait.start_ns < time_ns && time_ns < self.wait.end_ns
    }
}

/// A send, a receive, a probe, or one rank's part in a collective.
pub struct Operation<'a> {
    pub rank: &'a Rank,
    /// These are of the step that began it.
    pub action: Action,
    pub lane: LaneId,
    pub start_ns: i64,
    pub communicator: u64,
    pub bytes: Option<u64>,
    pub members: Option<u32>,
    /// With wildcards resolved.
    pub peer: Option<u32>,
    pub tag: Option<i64>,
    pub ending: Option<Rc<Call>>,
    /// Until the call that ends it has come.
    request: Option<u64>,
    /// It has been linked, or was cancelled.
    pub is_done: Cell<bool>,
}

impl Operation<'_> {
    pub fn entry(&self) -> Point {
        Point::Moment(self.lane, self.start_ns)
    }

    pub fn is_open(&self) -> bool {
        self.request.is_some()
    }
}

/// A step that ended the operation with its request.
struct Ending {
    request: (ProcessId, u64),
    peer: Option<u32>,
    tag: Option<i64>,
    is_cancelled: bool,
    call: Rc<Call>,
}

pub struct Operations<'a> {
    catalog: &'a Catalog,
    ranks: &'a [Option<Rank>],
    /// In the order in which they were begun.
    pub held: Vec<Operation<'a>>,
    endings: Vec<Ending>,
    /// For each lane: the start of its latest call, and that call.
    latest: Vec<Option<(i64, Rc<Call>)>>,
    polling: Vec<Polling>,
    now_ns: i64,
}

impl<'a> Operations<'a> {
    /// `ranks` are by process.
    pub fn new(catalog: &'a Catalog, ranks: &'a [Option<Rank>]) -> Self {
        let lanes = catalog.lanes.rows().len();
        let (latest, polling) = (vec![None; lanes], vec![Polling::default(); lanes]);
        Self { catalog, ranks, held: Vec::new(), endings: Vec::new(), latest, polling, now_ns: 0 }
    }

    pub fn count(&self) -> usize {
        self.held.len() + self.endings.len()
    }

    /// Takes MPI's steps and the sleeps, in the order of their starts.
    pub fn add(&mut self, step: &SyncStep, found: &mut Dependencies) {
        let &SyncStep { action, lane, start_ns, peer, tag, bytes, members, .. } = step;
        let process = self.catalog.lanes[lane].process;
        self.now_ns = start_ns;
        match (action, step.request) {
            (Action::Test | Action::Sleep, _) => self.polling[lane.index()].add(step),
            (Action::Complete | Action::Cancel, Some(request)) => {
                let (call, is_cancelled) = (self.ending(step), action == Action::Cancel);
                self.endings.push(Ending {
                    request: (process, request),
                    peer,
                    tag,
                    is_cancelled,
                    call,
                })
            }
            (Action::Complete | Action::Cancel, None) => _ = self.ending(step).waits(found),
            (_, request) => {
                let is_blocking = request.is_none() && action != Action::CollectFrom;
                let ending = is_blocking.then(|| self.ending(step));
                let (Some(rank), communicator @ 1..) = (&self.ranks[process.index()], step.object)
                else {
                    ending.inspect(|call| _ = call.waits(found));
                    return found
                        .count_problem("MPI calls whose rank or communicator is not known", 1);
                };
                self.held.push(Operation {
                    rank,
                    action,
                    lane,
                    start_ns,
                    communicator,
                    bytes,
                    members,
                    peer,
                    tag,
                    ending,
                    request: request.filter(|_| action != Action::CollectFrom),
                    is_done: Cell::new(false),
                });
            }
        }
    }

    /// Gives the operations the endings that have come, and drops those that were cancelled.
    pub fn settle(&mut self, is_last: bool, found: &mut Dependencies) {
        let lanes = &self.catalog.lanes;
        let request =
            |(at, it): (usize, &Operation)| Some(((lanes[it.lane].process, it.request?), at));
        let mut requests: HashMap<_, _> =
            self.held.iter().enumerate().filter_map(request).collect();
        self.endings.retain(|Ending { request, peer, tag, is_cancelled, call }| {
            let Some(at) = requests.remove(request) else {
                // One thread may have been polling since before another began the operation.
                let may_come = !is_last && call.wait.end_ns >= self.now_ns;
                if !may_come {
                    call.waits(found);
                }
                return may_come;
            };
            let operation = &mut self.held[at];
            (operation.ending, operation.request) = (Some(call.clone()), None);
            operation.is_done.set(*is_cancelled);
            if !is_collective(operation.action) {
                (operation.peer, operation.tag) =
                    (operation.peer.or(*peer), operation.tag.or(*tag));
            }
            false
        });
        self.held.retain(|operation| !operation.is_done.get());
    }

    /// The call that the step is part of, which thereby ends one more operation.
    fn ending(&mut self, step: &SyncStep) -> Rc<Call> {
        let latest = &mut self.latest[step.lane.index()];
        if let Some((start_ns, call)) = latest
            && (*start_ns, call.wait.end_ns) == (step.start_ns, step.end_ns)
        {
            call.operations.update(|count| count + 1);
            return call.clone();
        }
        let mut wait = Wait::of(step);
        let polling_since_ns = self.polling[step.lane.index()].end(step);
        if matches!(step.action, Action::Complete | Action::Probe | Action::Receive) {
            wait.start_ns = polling_since_ns;
        }
        let call = Rc::new(Call { wait, operations: Cell::new(1), waited: Cell::new(false) });
        latest.insert((step.start_ns, call)).1.clone()
    }
}
