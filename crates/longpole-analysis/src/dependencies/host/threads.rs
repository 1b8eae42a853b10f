//! How the threads of recorded processes begin and end.

use foldhash::{HashMap, HashSet};
use longpole_trace::{
    Action, Columns, Domain, Error, Id, LaneId, ProcessId, Span, Spans, SyncStep, Trace,
};

use super::idling::Idling;
use super::joins;
use super::wakes::Signalled;
use crate::dependencies::{Dependencies, Life, LinkKind, Point};

pub const BY_MAIN_THREAD: &str = "the starts of threads, from where the main thread was then";

/// A recorded process's place in the graph.
pub struct Extent {
    /// Its first thread.
    pub main: Life,
    /// The threads that held its end back.
    pub last_threads: Vec<LaneId>,
    pub end_ns: i64,
    pub has_steps: bool,
}

pub type Extents = HashMap<ProcessId, Extent>;

pub fn find(
    trace: &Trace,
    steps: &[SyncStep],
    waiting: (&Idling, &Signalled),
    found: &mut Dependencies,
) -> Result<Extents, Error> {
    let catalog = &trace.catalog;
    let run_end_ns = trace.bounds().unwrap_or_default().1;
    let mut lives = vec![None; catalog.lanes.rows().len()];
    let mut extents = Extents::default();
    for (id, lane) in catalog.lanes.iter().filter(|(_, lane)| !lane.kind.on_gpu()) {
        let process = &catalog.processes[lane.process];
        let Some(start_ns) = lane.start_ns.filter(|_| process.last_event_ns.is_none()) else {
            continue;
        };
        let end_ns = process.end_ns.unwrap_or(run_end_ns);
        let life = Life { lane: id, start_ns, end_ns: lane.end_ns.unwrap_or(end_ns).max(start_ns) };
        lives[id.index()] = Some(life);
        let extent = extents.entry(lane.process).or_insert(Extent {
            main: life,
            last_threads: Vec::new(),
            end_ns,
            has_steps: false,
        });
        if start_ns < extent.main.start_ns {
            extent.main = life;
        }
        extent.last_threads.extend(lane.end_ns.is_none().then_some(id));
    }

    let mut exited = HashSet::default();
    for step in steps {
        let process = catalog.lanes[step.lane].process;
        let Some(extent) = extents.get_mut(&process) else { continue };
        extent.has_steps = true;
        if step.action == Action::Exit {
            extent.last_threads = vec![step.lane];
            exited.insert(process);
        }
    }
    for (process, extent) in &mut extents {
        if !exited.contains(process) && extent.last_threads.len() > 1 {
            prefer_working_threads(trace, *process, extent)?;
        }
    }
    link_spawns(trace, steps, &lives, &extents, found);
    joins::link(trace, steps, &lives, waiting, found);

    for life in lives.iter().flatten() {
        let process = catalog.lanes[life.lane].process;
        if let Some(extent) = extents
            .get_mut(&process)
            .filter(|extent| extent.last_threads.is_empty() && life.end_ns >= extent.end_ns)
        {
            extent.last_threads.push(life.lane);
        }
        found.lives.push(*life);
    }
    for (process, _) in catalog.processes.iter() {
        let Some(extent) = extents.get_mut(&process) else { continue };
        if extent.last_threads.is_empty() {
            extent.last_threads.push(extent.main.lane);
        }
        found.ends.extend(extent.last_threads.iter().map(|&lane| (lane, extent.end_ns)));
    }
    Ok(extents)
}

/// Of a process that was killed, the threads that were waiting then held nothing back. If all were,
/// the last to begin has the most to tell.
fn prefer_working_threads(
    trace: &Trace,
    process: ProcessId,
    extent: &mut Extent,
) -> Result<(), Error> {
    if !trace.catalog.processes[process].cut_short {
        extent.last_threads.retain(|&lane| lane == extent.main.lane);
        return Ok(());
    }
    let (mut waiting, mut spans) = (HashMap::default(), Spans::default());
    for batch in trace
        .batches()
        .iter()
        .filter(|batch| batch.process == process && batch.end_ns >= extent.end_ns)
    {
        batch.load(Columns::Common, &mut spans)?;
        let is_wait = |span: &&Span| {
            let domain = trace.catalog.names[span.name].domain;
            span.flags & Span::UNFINISHED != 0
                && !matches!(domain, Domain::Function | Domain::Marker | Domain::CudaApi)
        };
        waiting.extend(spans.spans().iter().filter(is_wait).map(|span| (span.lane, span.start_ns)));
    }
    let busy_until_ns = |lane: &LaneId| waiting.get(lane).copied().unwrap_or(i64::MAX);
    let latest_ns = extent.last_threads.iter().map(busy_until_ns).max();
    extent.last_threads.retain(|lane| Some(busy_until_ns(lane)) == latest_ns);
    Ok(())
}

fn link_spawns(
    trace: &Trace,
    steps: &[SyncStep],
    lives: &[Option<Life>],
    extents: &Extents,
    found: &mut Dependencies,
) {
    let lanes = &trace.catalog.lanes;
    let (mut spawns, mut makers) = (HashMap::default(), HashMap::default());
    for step in steps {
        let token = (lanes[step.lane].process, step.object);
        match step.action {
            Action::Spawn => _ = spawns.insert(token, Point::Moment(step.lane, step.start_ns)),
            Action::Begin => makers.extend(spawns.remove(&token).map(|spawn| (step.lane, spawn))),
            _ => {}
        }
    }
    for life in lives.iter().flatten() {
        let Some(extent) =
            extents.get(&lanes[life.lane].process).filter(|extent| extent.main.lane != life.lane)
        else {
            continue;
        };
        let first = Point::Moment(life.lane, life.start_ns);
        match makers.get(&life.lane) {
            Some(&spawn) => found.link(LinkKind::Spawn, spawn, first),
            None => {
                let main = Point::Moment(extent.main.lane, life.start_ns.min(extent.main.end_ns));
                found.infer(LinkKind::Spawn, main, first, BY_MAIN_THREAD);
                let what =
                    "threads whose waits were not recorded, so that the path cannot follow them";
                found.count_problem(what, u64::from(!extent.has_steps));
            }
        }
    }
}
