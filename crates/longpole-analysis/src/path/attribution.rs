//! Says what each thread's own time went to.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;
use longpole_trace::{Batch, Error, LaneId, ProbeCost, ProcessId, Trace};
use rayon::prelude::*;

use super::graph::Window;
use super::labels::Labels;
use super::process_sweep::sweep_process;
use super::sampled::Sampled;
use super::stacks::Samples;
use super::stints::Stints;
use super::thread_sweep::ThreadSweep;
use super::timeline::Slice;
use crate::tape::Scratch;

pub struct Context<'a> {
    pub trace: &'a Trace,
    pub labels: &'a Labels,
    /// If the path's slices are wanted, the shortest that is worth telling apart.
    pub grain_ns: Option<i64>,
    pub progress: &'a (dyn Fn(u64) + Sync),
    pub scratch: Scratch,
}

/// Of one thread.
pub struct Attribution {
    pub lane: LaneId,
    /// Packed, with their slabs. Those of a piece add up to it.
    pub shares: Vec<(usize, Bytes)>,
    pub working_ns: i64,
    pub sampled: Sampled,
    pub slices: Vec<Slice>,
}

/// `stints` are by lane.
pub fn attribute(
    context: &Context,
    windows: &[Window],
    stints: &[Vec<Bytes>],
) -> Result<Vec<Attribution>, Error> {
    let Context { trace, labels, .. } = *context;
    let mut processes = BTreeMap::<_, (Vec<_>, Vec<&Batch>)>::new();
    for ((id, lane), stints) in trace.catalog.lanes.iter().zip(stints) {
        if !stints.is_empty() {
            processes.entry(lane.process).or_default().0.push((id, Stints::new(stints)));
        }
    }
    let from_ns = windows.first().map_or(i64::MAX, |window| window.start_ns);
    let to_ns = windows.last().map_or(i64::MIN, |window| window.end_ns);
    for batch in trace.batches().iter().filter(|it| it.start_ns < to_ns && it.end_ns > from_ns) {
        processes.entry(batch.process).and_modify(|(_, batches)| batches.push(batch));
    }
    let samples = Samples::load(trace, labels)?;
    let costs: HashMap<_, _> =
        trace.rows::<ProbeCost>()?.into_iter().map(|cost| (cost.process, cost)).collect();
    let sweep = |(process, (threads, batches)): (ProcessId, (Vec<_>, _))| {
        let cost = costs.get(&process);
        let begin =
            |(lane, stints)| ThreadSweep::new(context, lane, stints, samples.of(lane), cost);
        sweep_process(context, threads.into_iter().map(begin).collect(), batches)
    };
    let parts = Vec::from_iter(processes).into_par_iter().map(sweep);
    Ok(parts.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}
