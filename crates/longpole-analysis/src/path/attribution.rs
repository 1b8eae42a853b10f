//! Says what the time of each piece went to.
//!
//! Threads' spans are swept backwards in time: recordings store them as they end, so that order
//! needs next to no sorting.

use std::cmp::Reverse;

use foldhash::HashMap;
use longpole_trace::{Batch, Columns, Error, Id, LaneId, ProbeCost, ProcessId, Span, Spans, Trace};
use rayon::prelude::*;

use super::graph::Graph;
use super::labels::{Labels, Nature};
use super::pieces::{Piece, Share};
use super::stacks::Samples;
use super::thread_sweep::ThreadSweep;
use super::timeline::Slice;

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
    let Context { trace, graph, labels, pieces, .. } = *context;
    let mut all = Attribution::default();
    let mut of_threads = HashMap::<ProcessId, HashMap<LaneId, Vec<u32>>>::default();
    for (piece, index) in pieces.iter().zip(0..) {
        if let Some(lane) = piece.lane(graph).filter(|_| piece.is_of_thread(graph)) {
            let process = trace.catalog.lanes[lane].process;
            of_threads.entry(process).or_default().entry(lane).or_default().push(index);
            continue;
        }
        let node = piece.node as usize;
        let (label, class) = labels.of_edge(graph, node, graph.binding(node));
        let (time_ns, speed) = (piece.length_ns(), labels.speed(label));
        all.shares.push(Share { piece: index, label, class, speed, time_ns, probes: 0.0 });
        if context.grain_ns.is_some() && piece.is_on_path(graph) {
            all.slices.push(Slice {
                piece: index,
                start_ns: piece.start_ns,
                end_ns: piece.end_ns,
                label,
                class,
            });
        }
    }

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
    let mut jobs: Vec<_> = of_threads
        .into_iter()
        .map(|(process, lanes)| (process, lanes, batches.remove(&process)))
        .collect();
    jobs.sort_unstable_by_key(|(process, ..)| *process);
    let sweep =
        |(process, lanes, batches): (ProcessId, HashMap<LaneId, Vec<u32>>, Option<Vec<&Batch>>)| {
            let begin = |(lane, pieces)| {
                (
                    lane,
                    ThreadSweep::new(
                        context,
                        process,
                        pieces,
                        samples.of(lane),
                        costs.get(&process),
                    ),
                )
            };
            sweep_process(
                context,
                lanes.into_iter().map(begin).collect(),
                batches.unwrap_or_default(),
            )
        };
    for part in jobs.into_par_iter().map(sweep).collect::<Result<Vec<_>, _>>()? {
        all.shares.extend(part.shares);
        all.slices.extend(part.slices);
    }
    all.shares.par_sort_by_key(|share| share.piece);
    Ok(all)
}

/// The last span in this order is the next to be swept: the latest end, and the outermost.
fn key(span: &Span) -> (i64, Reverse<i64>, Reverse<u16>) {
    (span.end_ns, Reverse(span.start_ns), Reverse(span.depth))
}

struct Thread<'a> {
    sweep: ThreadSweep<'a>,
    /// Loaded, and not yet swept.
    spans: Vec<Span>,
    is_sorted: bool,
}

fn sweep_process(
    context: &Context,
    mut sweeps: Vec<(LaneId, ThreadSweep)>,
    mut batches: Vec<&Batch>,
) -> Result<Attribution, Error> {
    sweeps.sort_unstable_by_key(|(lane, _)| *lane);
    let first_lane = sweeps.first().map_or(0, |(lane, _)| lane.index());
    let mut places =
        vec![u32::MAX; sweeps.last().map_or(0, |(lane, _)| lane.index() + 1 - first_lane)];
    sweeps.iter().zip(0..).for_each(|((lane, _), place)| places[lane.index() - first_lane] = place);
    let mut threads: Vec<_> = sweeps
        .into_iter()
        .map(|(_, sweep)| Thread { sweep, spans: Vec::new(), is_sorted: true })
        .collect();

    batches.sort_by_key(|batch| batch.end_ns);
    batches.reverse();
    let mut busy = Vec::new();
    // Spans that stay behind are sorted again, which must not happen for every batch.
    let (mut left_behind, mut fresh) = (0, 0);
    let place_of = |span: &Span| {
        let place = *places.get(span.lane.index().checked_sub(first_lane)?)?;
        (place != u32::MAX).then_some(place)
    };
    let load = |batch: &Batch, loaded: &mut Spans| {
        batch.load(Columns::Common, loaded)?;
        loaded.retain(|span| {
            span.start_ns < span.end_ns && context.labels.nature(span.name) != Nature::Absent
        });
        Ok(())
    };
    // Buffers that are kept spare the page faults, but thousands of threads cannot each keep one.
    let kept_spans = ((1 << 20) / threads.len().max(1)).max(1 << 10);
    Batch::load_ahead(&batches, load, |at, loaded| {
        for run in loaded.spans().chunk_by(|a, b| a.lane == b.lane) {
            let Some(place) = place_of(&run[0]) else { continue };
            let thread = &mut threads[place as usize];
            busy.extend(thread.spans.is_empty().then_some(place));
            thread.spans.extend_from_slice(run);
            (thread.is_sorted, fresh) = (false, fresh + run.len());
        }
        (context.progress)(batches[at].rows as u64);
        let next = batches.get(at + 1);
        if fresh < left_behind && next.is_some() {
            return Ok(());
        }
        let limit_ns = next.map_or(i64::MIN, |next| next.end_ns);
        (left_behind, fresh) = (0, 0);
        busy.retain(|&place| {
            let Thread { sweep, spans, is_sorted } = &mut threads[place as usize];
            if !std::mem::replace(is_sorted, true) {
                spans.sort_by_key(key);
            }
            while let Some(span) = spans.pop_if(|span| span.end_ns > limit_ns) {
                sweep.enter(&span);
            }
            if spans.is_empty() {
                spans.shrink_to(kept_spans);
            }
            left_behind += spans.len();
            !spans.is_empty()
        });
        Ok::<(), Error>(())
    })?;
    let mut all = Attribution::default();
    threads.into_iter().for_each(|thread| thread.sweep.finish(&mut all));
    Ok(all)
}
