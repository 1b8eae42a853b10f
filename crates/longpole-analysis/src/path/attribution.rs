//! Says what the time of each piece went to.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use longpole_trace::{Batch, Error, Id, LaneId, ProbeCost, ProcessId, Trace};
use rayon::prelude::*;

use super::graph::Graph;
use super::labels::Labels;
use super::pieces::{Piece, Share};
use super::process_sweep::sweep_process;
use super::stacks::Samples;
use super::thread_sweep::ThreadSweep;
use super::timeline::Slice;
use crate::parallel;

pub struct Context<'a> {
    pub trace: &'a Trace,
    pub graph: &'a Graph,
    pub labels: &'a Labels,
    pub pieces: &'a [Piece],
    /// If the path's slices are wanted, the shortest that is worth telling apart.
    pub grain_ns: Option<i64>,
    pub progress: &'a (dyn Fn(u64) + Sync),
}

#[derive(Default)]
pub struct Attribution {
    /// Those of a piece add up to it. [`attribute`] returns them in the order of their pieces.
    pub shares: Vec<Share>,
    pub slices: Vec<Slice>,
}

pub fn attribute(context: &Context) -> Result<Attribution, Error> {
    let Context { trace, graph, labels, .. } = *context;
    let mut batches = HashMap::<_, Vec<_>>::default();
    let from_ns = graph.windows.first().map_or(i64::MAX, |window| window.start_ns);
    let to_ns = graph.windows.last().map_or(i64::MIN, |window| window.end_ns);
    for batch in
        trace.batches().iter().filter(|batch| batch.start_ns < to_ns && batch.end_ns > from_ns)
    {
        batches.entry(batch.process).or_default().push(batch);
    }
    let samples = Samples::load(trace, labels)?;
    let costs: HashMap<_, _> =
        trace.rows::<ProbeCost>()?.into_iter().map(|cost| (cost.process, cost)).collect();
    let threads = pieces_of_threads(context).into_iter();
    let jobs =
        Vec::from_iter(threads.map(|(process, lanes)| (process, lanes, batches.remove(&process))));
    let sweep = |(process, lanes, batches): (ProcessId, Vec<PiecesOf>, Option<Vec<&Batch>>)| {
        let cost = costs.get(&process);
        let begin = |(lane, pieces)| {
            (lane, ThreadSweep::new(context, process, pieces, samples.of(lane), cost))
        };
        sweep_process(context, lanes.into_iter().map(begin).collect(), batches.unwrap_or_default())
    };
    let parts = jobs.into_par_iter().map(sweep).collect::<Result<Vec<_>, _>>()?;
    let mut of_threads = Vec::with_capacity(parts.iter().map(|part| part.shares.len()).sum());
    let mut slices = slices_of_edges(context);
    for part in parts {
        of_threads.par_extend(part.shares.into_par_iter().with_min_len(parallel::BLOCK));
        slices.extend(part.slices);
    }
    of_threads.par_sort_by_key(|share| share.piece);
    Ok(Attribution { shares: all_shares(context, &of_threads), slices })
}

/// A piece that is no thread's own time goes whole to its edge.
fn share_of_edge(&Context { graph, labels, pieces, .. }: &Context, index: usize) -> Option<Share> {
    let piece = Some(&pieces[index]).filter(|piece| !piece.is_of_thread(graph))?;
    let (node, time_ns) = (piece.node as usize, piece.length_ns());
    let (label, class) = labels.of_edge(graph, node, graph.binding(node));
    Some(Share {
        piece: index as u32,
        label,
        class,
        speed: labels.speed(label),
        time_ns,
        probes: 0.0,
    })
}

fn all_shares(context: &Context, of_threads: &[Share]) -> Vec<Share> {
    let mut all = Vec::with_capacity(context.pieces.len() + of_threads.len());
    parallel::extend(&mut all, 0..context.pieces.len(), |block, shares| {
        let passed = of_threads.partition_point(|share| (share.piece as usize) < block.start);
        let mut of_threads = of_threads[passed..].iter().peekable();
        for index in block {
            shares.extend(share_of_edge(context, index));
            shares
                .extend(std::iter::from_fn(|| of_threads.next_if(|it| it.piece as usize == index)));
        }
    });
    all
}

fn slices_of_edges(context: &Context) -> Vec<Slice> {
    let slice = |index: usize| {
        let Piece { start_ns, end_ns, .. } =
            Some(context.pieces[index]).filter(|piece| piece.is_on_path(context.graph))?;
        let Share { piece, label, class, .. } = share_of_edge(context, index)?;
        Some(Slice { piece, start_ns, end_ns, label, class })
    };
    let (mut all, count) = (Vec::new(), context.grain_ns.map_or(0, |_| context.pieces.len()));
    parallel::extend(&mut all, 0..count, |block, slices| slices.extend(block.filter_map(slice)));
    all
}

type PiecesOf = (LaneId, Vec<u32>);

/// Each process's threads come in order.
fn pieces_of_threads(context: &Context) -> BTreeMap<ProcessId, Vec<PiecesOf>> {
    let Context { trace, graph, pieces, .. } = *context;
    let mut of_lanes = vec![Vec::new(); trace.catalog.lanes.rows().len()];
    let find = |block: Range<usize>, found: &mut Vec<_>| {
        let own = block.filter(|&index| pieces[index].is_of_thread(graph));
        found.extend(own.filter_map(|index| Some((pieces[index].lane(graph)?, index as u32))))
    };
    parallel::in_order(0..pieces.len(), find, |found| {
        found.iter().for_each(|&(lane, piece)| of_lanes[lane.index()].push(piece))
    });
    let mut of_processes = BTreeMap::<_, Vec<_>>::new();
    for ((id, lane), pieces) in trace.catalog.lanes.iter().zip(of_lanes) {
        if !pieces.is_empty() {
            of_processes.entry(lane.process).or_default().push((id, pieces));
        }
    }
    of_processes
}
