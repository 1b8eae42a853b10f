//! Blames each wait on what held it up: the chain of binding edges that led to its end.

use foldhash::HashMap;
use longpole_trace::{Catalog, Id, Lane, LaneId};

use super::backwards::{CallSums, LaneSums};
use super::graph::{Graph, ORIGIN, Tie};
use super::labels::{Class, Label, Labels};
use super::pieces::Piece;
use super::shares::Charged;
use super::tables::add;

/// Each waiting call takes a pass of its own, so the rarer ones share one.
const MOST_CALLS: usize = 16;
const LEAST_IDLE_NS: i64 = 1_000_000;

/// What a call waited for, as far as it lies in one slab.
#[derive(Clone, Copy)]
pub struct Chain {
    pub lane: Option<LaneId>,
    pub call: Label,
    /// It runs from `since_ns`, on the edge that leads to `first`, up to `last`. If `first` is a
    /// ghost, it begins in an earlier slab.
    pub since_ns: i64,
    pub first: u32,
    pub last: u32,
}

pub struct Waiting {
    pub chain: Chain,
    pub is_for_ranks: bool,
    pub time_ns: i64,
}

/// Jumps that find a node's ancestors among binding edges in logarithmic time.
#[derive(Default)]
pub struct Ancestors(Vec<u32>);

impl Ancestors {
    pub fn new(graph: &Graph) -> Self {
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
        Self(jumps)
    }

    /// The earliest that is later than `time_ns`, as `node` must be.
    pub fn first_after(&self, graph: &Graph, node: u32, time_ns: i64) -> u32 {
        let (mut node, is_later) = (node as usize, |node: &usize| graph.time_ns(*node) > time_ns);
        while let Some(next) =
            [self.0[node] as usize, graph.parent(node)].into_iter().find(is_later)
        {
            node = next;
        }
        node as u32
    }
}

/// The waits that end in a window, as far as they lie in it.
pub fn waits(graph: &Graph, ancestors: &Ancestors, labels: &Labels) -> Vec<Waiting> {
    let mut all = Vec::new();
    graph.nodes_in_windows().for_each(|(node, window)| {
        let Some(since_ns) = graph.waiting_since(node) else { return };
        let (since_ns, edge) = (since_ns.max(window.start_ns), graph.binding(node));
        let time_ns = graph.time_ns(edge.from as usize) - since_ns;
        if time_ns > 0 {
            let (lane, (call, class)) = (graph.nodes[node].lane, labels.of_edge(graph, node, edge));
            let first = ancestors.first_after(graph, edge.from, since_ns);
            all.push(Waiting {
                chain: Chain { lane, call, since_ns, first, last: edge.from },
                is_for_ranks: class == Class::Communication && edge.tie != Tie::Own,
                time_ns,
            });
        }
    });
    all
}

/// Where the chains begin, by node and time.
pub fn cuts<'a>(chains: impl IntoIterator<Item = &'a Chain>) -> Vec<(u32, i64)> {
    let mut cuts: Vec<_> = chains.into_iter().map(|chain| (chain.first, chain.since_ns)).collect();
    cuts.sort_unstable();
    cuts
}

/// A waiting call, or `None` for all the rarer ones, and what it waited for.
pub type Blame = (Option<Label>, Label, Class);

/// Which waits are blamed, and under which call.
pub struct Blamer {
    /// For each lane, whether it is a thread that hardly ever has work. Its waits would head every list.
    are_idle: Vec<bool>,
    common_calls: Vec<Label>,
}

impl Blamer {
    pub fn new(catalog: &Catalog, lanes: &[LaneSums], calls: &CallSums) -> Self {
        let is_idle = |(lane, sums): (&Lane, &LaneSums)| {
            !lane.kind.on_gpu()
                && lane.number != u64::from(catalog.processes[lane.process].pid)
                && sums.waiting_ns >= LEAST_IDLE_NS
                && sums.working_ns < sums.waiting_ns / 50
                && sums.on_path_ns < LEAST_IDLE_NS
        };
        let are_idle = catalog.lanes.rows().iter().zip(lanes).map(is_idle).collect();
        let (blamer, mut totals) =
            (Self { are_idle, common_calls: Vec::new() }, HashMap::default());
        for (&(_, call), &time_ns) in calls.iter().filter(|((lane, _), _)| blamer.counts(*lane)) {
            add(totals.entry(call).or_default(), time_ns);
        }
        let mut totals = Vec::from_iter(totals);
        totals.sort_unstable_by_key(|&(call, time_ns)| (-time_ns, call));
        Self { common_calls: totals.iter().take(MOST_CALLS).map(|it| it.0).collect(), ..blamer }
    }

    fn counts(&self, lane: Option<LaneId>) -> bool {
        lane.is_none_or(|lane| !self.are_idle[lane.index()])
    }

    pub fn blame(&self, slab: &Charged, chains: &[Chain], blamed: &mut HashMap<Blame, i64>) {
        let mut groups = HashMap::<_, Vec<_>>::default();
        for chain in chains.iter().filter(|chain| self.counts(chain.lane)) {
            let call = Some(chain.call).filter(|call| self.common_calls.contains(call));
            groups.entry(call).or_default().push(chain);
        }
        for (call, chains) in groups {
            let waiters = count_waiters(slab, chains);
            for share in slab.shares.iter().filter(|share| waiters[share.piece as usize] > 0) {
                let time_ns = share.time_ns.saturating_mul(waiters[share.piece as usize].into());
                add(blamed.entry((call, share.label, share.class)).or_default(), time_ns);
            }
        }
    }
}

/// For each piece, how many of the chains it is part of.
fn count_waiters(Charged { graph, pieces, .. }: &Charged, chains: Vec<&Chain>) -> Vec<i32> {
    let mut through = vec![0; graph.nodes.len()];
    for chain in &chains {
        through[chain.last as usize] += 1;
        through[graph.parent(chain.first as usize)] -= 1;
    }
    graph.own_nodes().rev().for_each(|node| through[graph.parent(node)] += through[node]);
    let cuts = cuts(chains);
    let (mut begun, mut all) = (0, 0);
    let count = |piece: &Piece| {
        begun +=
            cuts[begun..].iter().take_while(|&&cut| cut <= (piece.node, piece.start_ns)).count();
        all += cuts[all..].iter().take_while(|&&(node, _)| node <= piece.node).count();
        through[piece.node as usize] - (all - begun) as i32
    };
    pieces.iter().map(count).collect()
}
