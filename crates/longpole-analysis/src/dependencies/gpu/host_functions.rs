//! Functions that CUDA runs on the host in a stream's order, which is how JAX learns that work is done.
//!
//! The GPU ends a poll in one of the driver's threads. That posts a semaphore to another, which
//! runs the function, writes to a descriptor once it has let the stream go on, and waits again.

use foldhash::HashMap;
use longpole_trace::{Action, Catalog, Id, LaneId, SyncStep};

use super::Source;
use super::activity::Call;
use super::marks::Mark;
use crate::dependencies::steps::Steps;
use crate::dependencies::{Dependencies, LinkKind, Point};

const BY_HANDOVER: &str = "when a host function ran, from the waits of CUDA's threads";
/// The driver has noticed a function's turn by then.
const LONGEST_DELAY_NS: i64 = 2_000_000;

/// A poll that ended with a function being passed on.
pub struct Handover {
    poller: LaneId,
    time_ns: i64,
    /// When the function had returned.
    end: Option<(LaneId, i64)>,
}

/// Fills in the handovers of the processes that have host functions.
pub fn find_handovers(catalog: &Catalog, steps: &Steps, processes: &mut [Source]) {
    let process_of = |step: &SyncStep| catalog.lanes[step.lane].process.index();
    let mut is_wanted = vec![false; processes.len()];
    for step in steps.held.iter().filter(|step| step.action == Action::HostFunction) {
        is_wanted[process_of(step)] = true;
    }
    if !is_wanted.contains(&true) {
        return;
    }
    let mut latest: HashMap<LaneId, SyncStep> = HashMap::default();
    // For each semaphore, the handover whose function is running.
    let mut running = HashMap::default();
    for step in steps.of_threads.iter().filter(|step| is_wanted[process_of(step)]) {
        let (step, before) = (&step, latest.insert(step.lane, step.clone()));
        let after = |action| before.as_ref().filter(|before| before.action == action);
        let handovers = &mut processes[process_of(step)].handovers;
        let semaphore = (process_of(step), step.object);
        let is_post = || step.name.is_some_and(|name| catalog.names[name].name == "sem_post");
        if step.action == Action::Signal
            && let Some(poll) = after(Action::Poll).filter(|_| is_post())
        {
            running.insert(semaphore, handovers.len());
            handovers.push(Handover { poller: poll.lane, time_ns: poll.end_ns, end: None });
        } else if step.action == Action::Wait
            && let Some(at) = running.remove(&semaphore)
        {
            handovers[at].end = Some((step.lane, after(Action::Write).unwrap_or(step).start_ns));
        }
    }
    processes.iter_mut().for_each(|it| it.handovers.sort_by_key(|handover| handover.time_ns));
}

/// Links the function to `turn`, which is all that was in its stream. Returns the function's end.
pub fn run(
    handovers: &[Handover],
    call: &Call,
    turn: Option<Mark>,
    found: &mut Dependencies,
) -> Option<Mark> {
    let turn_ns = turn.map_or(call.start_ns, |turn| turn.time_ns.max(call.start_ns));
    let next = handovers.get(handovers.partition_point(|it| it.time_ns < turn_ns))?;
    let next = Some(next).filter(|next| next.time_ns - turn_ns <= LONGEST_DELAY_NS)?;
    let woken = Point::Moment(next.poller, next.time_ns);
    found.infer(LinkKind::Signal, Point::Moment(call.lane, call.start_ns), woken, BY_HANDOVER);
    turn.inspect(|turn| turn.inferred(BY_HANDOVER).link(LinkKind::DeviceSync, woken, found));
    let (lane, time_ns) = next.end?;
    Some(Mark { time_ns, point: Point::Moment(lane, time_ns), inferred: Some(BY_HANDOVER) })
}
