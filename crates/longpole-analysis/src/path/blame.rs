//! Blames each wait on what held it up: the chain of binding edges that led to its end.

use foldhash::HashMap;
use longpole_trace::LaneId;
use rayon::prelude::*;

use super::graph::{Graph, ORIGIN, Tie};
use super::labels::{Class, Label, Labels};
use super::pieces::{Piece, Share};
use crate::parallel;

/// Each waiting call takes a pass of its own, so the rarer ones share one.
const MOST_CALLS: usize = 16;

pub struct Waiting {
    pub lane: Option<LaneId>,
    pub call: Label,
    pub is_for_ranks: bool,
    pub time_ns: i64,
    /// The chain runs from `since_ns`, on the edge that leads to `first`, up to `last`.
    first: u32,
    since_ns: i64,
    last: u32,
}

/// Finds a node's ancestors among binding edges in logarithmic time.
struct Ancestors<'a> {
    graph: &'a Graph,
    jumps: Vec<u32>,
}

impl<'a> Ancestors<'a> {
    fn new(graph: &'a Graph) -> Self {
        let count = graph.nodes.len();
        let (mut jumps, mut depths) = (vec![ORIGIN as u32; count], vec![0u32; count]);
        for node in 1..count {
            let parent = graph.parent(node);
            let near = jumps[parent] as usize;
            let far = jumps[near] as usize;
            let are_even = depths[parent] - depths[near] == depths[near] - depths[far];
            (jumps[node], depths[node]) =
                (if are_even { far } else { parent } as u32, depths[parent] + 1);
        }
        Self { graph, jumps }
    }

    /// The earliest that is later than `time_ns`, as `node` must be.
    fn first_after(&self, mut node: usize, time_ns: i64) -> usize {
        let is_later = |node: &usize| self.graph.time_ns(*node) > time_ns;
        while let Some(next) =
            [self.jumps[node] as usize, self.graph.parent(node)].into_iter().find(is_later)
        {
            node = next;
        }
        node
    }
}

/// The waits that end in a window, as far as they lie in it.
pub fn waits(graph: &Graph, labels: &Labels) -> Vec<Waiting> {
    let ancestors = Ancestors::new(graph);
    let nodes = graph.windows.par_iter().flat_map(|window| {
        window.nodes.clone().into_par_iter().map(|node| (node, window.start_ns))
    });
    let waiting = |(node, window_start_ns): (usize, i64)| {
        let (since_ns, last) =
            (graph.waiting_since(node)?.max(window_start_ns), graph.parent(node));
        let time_ns = graph.time_ns(last) - since_ns;
        (time_ns > 0).then(|| {
            let edge = graph.binding(node);
            let (call, class) = labels.of_edge(graph, node, edge);
            Waiting {
                lane: graph.nodes[node].lane,
                call,
                is_for_ranks: class == Class::Communication && edge.tie != Tie::Own,
                time_ns,
                first: ancestors.first_after(last, since_ns) as u32,
                since_ns,
                last: last as u32,
            }
        })
    };
    nodes.filter_map(waiting).collect()
}

/// Where the waits begin, by node and time.
pub fn cuts<'a>(waits: impl IntoIterator<Item = &'a Waiting>) -> Vec<(u32, i64)> {
    let mut cuts: Vec<_> = waits.into_iter().map(|wait| (wait.first, wait.since_ns)).collect();
    cuts.par_sort_unstable();
    cuts
}

/// A waiting call, or `None` for all the rarer ones, and what it waited for.
pub type Blame = (Option<Label>, Label, Class);

pub fn blame(
    graph: &Graph,
    waits: &[&Waiting],
    pieces: &[Piece],
    shares: &[Share],
) -> HashMap<Blame, i64> {
    let totals = parallel::sum_by(waits, |wait| Some((wait.call, wait.time_ns)));
    let mut calls: Vec<_> = totals.into_iter().collect();
    calls.sort_unstable_by_key(|&(call, time_ns)| (-time_ns, call));
    let common: Vec<_> = calls.iter().take(MOST_CALLS).map(|&(call, _)| call).collect();
    let rest = (calls.len() > MOST_CALLS).then_some(None);

    let mut blamed = HashMap::<_, i64>::default();
    for group in common.iter().copied().map(Some).chain(rest) {
        let is_member = |wait: &&Waiting| {
            group.map_or_else(|| !common.contains(&wait.call), |call| wait.call == call)
        };
        let waiters =
            count_waiters(graph, waits.iter().copied().filter(is_member).collect(), pieces);
        blamed.extend(parallel::sum_by(shares, |share| {
            let waiters = i64::from(waiters[share.piece as usize]);
            let time_ns = share.time_ns.saturating_mul(waiters);
            (waiters > 0).then_some(((group, share.label, share.class), time_ns))
        }));
    }
    blamed
}

/// For each piece, how many of the waits it held up.
fn count_waiters(graph: &Graph, waits: Vec<&Waiting>, pieces: &[Piece]) -> Vec<i32> {
    let mut through = vec![0; graph.nodes.len()];
    for wait in &waits {
        through[wait.last as usize] += 1;
        through[graph.parent(wait.first as usize)] -= 1;
    }
    (1..through.len()).rev().for_each(|node| through[graph.parent(node)] += through[node]);
    let cuts = cuts(waits);
    let (mut begun, mut all) = (0, 0);
    let count = |piece: &Piece| {
        begun +=
            cuts[begun..].iter().take_while(|&&cut| cut <= (piece.node, piece.start_ns)).count();
        all += cuts[all..].iter().take_while(|&&(node, _)| node <= piece.node).count();
        through[piece.node as usize] - (all - begun) as i32
    };
    pieces.iter().map(count).collect()
}
