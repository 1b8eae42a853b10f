//! Puts a draft's causes before their effects, whatever its clocks said.

use std::cmp::Reverse;
use std::ops::Range;

use rayon::prelude::*;

use super::draft::{Cause, Draft, Stretch};
use super::graph::{Edge, Graph, Node, ORIGIN, Role, Tie, Window};
use crate::parallel;

/// An effect that is further before its cause than this is more likely a wrong match than a wrong
/// clock, and moving it would wipe out all that its lane did meanwhile.
const FURTHEST_MOVE_NS: i64 = 10_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Repairs {
    /// Effects that were moved forward to their causes.
    pub moved: u64,
    pub furthest_ns: i64,
    /// Links that were left out, since they run far backwards or in a circle.
    pub dropped: u64,
}

/// Values that are grouped by a dense key.
struct Groups<T> {
    values: Vec<T>,
    starts: Vec<u32>,
}

impl<T: Copy> Groups<T> {
    fn new(keys: usize, pairs: impl ExactSizeIterator<Item = (u32, T)> + Clone) -> Self {
        let mut starts = vec![0; keys + 2];
        pairs.clone().for_each(|(key, _)| starts[key as usize + 2] += 1);
        (1..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
        let mut values = pairs.clone().next().map_or(Vec::new(), |any| vec![any.1; pairs.len()]);
        for (key, value) in pairs {
            let next = &mut starts[key as usize + 1];
            values[*next as usize] = value;
            *next += 1;
        }
        Self { values, starts }
    }

    fn range(&self, key: usize) -> Range<usize> {
        self.starts[key] as usize..self.starts[key + 1] as usize
    }
}

struct Ordering {
    nodes: Vec<Node>,
    incoming: Groups<Cause>,
    is_kept: Vec<bool>,
    is_placed: Vec<bool>,
    /// A hub that nothing leads to says nothing.
    is_void: Vec<bool>,
    repairs: Repairs,
}

/// Returns a graph with no weights, whose binding edges are first.
pub fn put_in_order(draft: Draft, stretches: &[Stretch]) -> (Graph, Repairs) {
    let Draft { nodes, edges, inferences } = draft;
    let count = nodes.len();
    let (incoming, outgoing) = rayon::join(
        || Groups::new(count, edges.iter().copied()),
        || Groups::new(count, edges.iter().map(|&(to, edge)| (edge.from, to))),
    );
    let mut ordering = Ordering {
        incoming,
        is_kept: vec![false; edges.len()],
        is_placed: vec![false; count],
        is_void: vec![false; count],
        repairs: Repairs::default(),
        nodes,
    };
    drop(edges);
    let causal_order = ordering.place_all(&outgoing);
    drop(outgoing);
    let (order, repairs) = (by_time(causal_order, &ordering.nodes), ordering.repairs);
    let mut graph = ordering.renumber(&order, inferences);
    graph.windows = windows(&graph.nodes, stretches);
    (graph, repairs)
}

/// A finish comes last among its moment's nodes, so that they are in its window. Others keep their order.
fn by_time(order: Vec<u32>, nodes: &[Node]) -> Vec<u32> {
    parallel::sorted_by_key(&order, |&node| {
        let node = &nodes[node as usize];
        // No time is before the origin's, and two words sort faster than three.
        node.time_ns.abs_diff(nodes[ORIGIN].time_ns) << 1 | u64::from(node.role == Role::Finish)
    })
}

impl Ordering {
    fn place_all(&mut self, outgoing: &Groups<u32>) -> Vec<u32> {
        let count = self.nodes.len();
        let mut missing: Vec<_> =
            (0..count).map(|node| self.incoming.range(node).len() as u32).collect();
        let mut ready: Vec<_> =
            (0..count as u32).rev().filter(|&node| missing[node as usize] == 0).collect();
        let (mut order, mut stuck) = (Vec::with_capacity(count), None);
        while order.len() < count {
            let next =
                ready.pop().or_else(|| stuck.get_or_insert_with(|| self.latest_first()).pop());
            let Some(node) = next else { break };
            if self.is_placed[node as usize] {
                continue;
            }
            self.place(node as usize);
            order.push(node);
            for &target in &outgoing.values[outgoing.range(node as usize)] {
                missing[target as usize] -= 1;
                if missing[target as usize] == 0 {
                    ready.push(target);
                }
            }
        }
        order
    }

    /// The earliest node of a circle loses the link that closes it, and never its own edge.
    fn latest_first(&self) -> Vec<u32> {
        let mut nodes: Vec<_> =
            (0..self.nodes.len() as u32).filter(|&node| !self.is_placed[node as usize]).collect();
        nodes.sort_unstable_by_key(|&index| {
            let node = &self.nodes[index as usize];
            Reverse((node.role == Role::Finish, node.role == Role::Hub, node.time_ns, index))
        });
        nodes
    }

    fn place(&mut self, node: usize) {
        let Node { time_ns: recorded_ns, role, .. } = self.nodes[node];
        let (mut own_ns, mut linked_ns) = (recorded_ns, recorded_ns);
        for index in self.incoming.range(node) {
            let Cause { from, tie, .. } = self.incoming.values[index];
            if self.is_void[from as usize] {
                continue;
            }
            let cause_ns = self.nodes[from as usize].time_ns;
            let is_link = matches!(tie, Tie::Link(_)) && role != Role::Hub;
            if !self.is_placed[from as usize]
                || (is_link && cause_ns - recorded_ns > FURTHEST_MOVE_NS)
            {
                self.repairs.dropped += 1;
                continue;
            }
            self.is_kept[index] = true;
            let time_ns = if is_link { &mut linked_ns } else { &mut own_ns };
            *time_ns = cause_ns.max(*time_ns);
        }
        if linked_ns > own_ns {
            self.repairs.moved += 1;
            self.repairs.furthest_ns = self.repairs.furthest_ns.max(linked_ns - recorded_ns);
        }
        self.nodes[node].time_ns = own_ns.max(linked_ns);
        self.is_placed[node] = true;
        self.is_void[node] =
            role == Role::Hub && !self.is_kept[self.incoming.range(node)].contains(&true);
    }

    fn kept_edges_to(&self, node: u32) -> impl Iterator<Item = Cause> {
        let kept = self.incoming.range(node as usize).filter(|&index| self.is_kept[index]);
        kept.map(|index| self.incoming.values[index])
    }

    fn renumber(mut self, order: &[u32], inferences: Vec<&'static str>) -> Graph {
        const FROM_ORIGIN: Edge =
            Edge { from: ORIGIN as u32, tie: Tie::Frame, inference: 0, weight_ns: 0 };
        let mut numbers = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&node, number)| numbers[node as usize] = number);
        let nodes: Vec<_> = order.par_iter().map(|&node| self.nodes[node as usize]).collect();
        self.nodes = Vec::new();

        let mut first_edges = vec![0; order.len() + 1];
        first_edges[1..].par_iter_mut().enumerate().for_each(|(number, count)| {
            *count =
                self.kept_edges_to(order[number]).count().max(usize::from(number != ORIGIN)) as u32
        });
        (1..first_edges.len()).for_each(|number| first_edges[number] += first_edges[number - 1]);
        // A node with no edge of its own keeps this one.
        let edges = rayon::iter::repeat_n(FROM_ORIGIN, first_edges[order.len()] as usize).collect();
        let mut graph = Graph {
            nodes,
            edges,
            first_edges,
            windows: Vec::new(),
            on_path: Vec::new(),
            inferences,
        };
        graph.edit_edges(|nodes, number, own| {
            for (place, Cause { from, tie, inference }) in
                own.iter_mut().zip(self.kept_edges_to(order[number]))
            {
                *place = Edge { from: numbers[from as usize], tie, inference, weight_ns: 0 };
            }
            let strength = |&index: &usize| strength(nodes, &nodes[number], &own[index]);
            if let Some(binding) = (0..own.len()).rev().max_by_key(strength) {
                own.swap(0, binding);
            }
        });
        graph
    }
}

/// The latest source binds; of equals, the one on the same lane, and then that on the lowest.
fn strength(nodes: &[Node], target: &Node, edge: &Edge) -> impl Ord + use<> {
    let source = &nodes[edge.from as usize];
    // A thread that was not waiting was working, however late its other causes came.
    let was_working = edge.tie == Tie::Own && target.role == Role::Moment;
    let lane = source.lane.map_or(u32::MAX, |lane| lane.0);
    (was_working, source.time_ns, edge.tie == Tie::Own, source.lane == target.lane, Reverse(lane))
}

fn windows(nodes: &[Node], stretches: &[Stretch]) -> Vec<Window> {
    let finishes = (0..nodes.len()).filter(|&node| nodes[node].role == Role::Finish);
    let mut windows = Vec::<Window>::new();
    for (finish, stretch) in finishes.zip(stretches) {
        // The previous finish may have been moved.
        let start_ns = stretch.start_ns.max(windows.last().map_or(i64::MIN, |last| last.end_ns));
        let first = nodes.partition_point(|node| node.time_ns <= start_ns);
        if first <= finish {
            windows.push(Window {
                start_ns,
                end_ns: nodes[finish].time_ns,
                nodes: first..finish + 1,
            });
        }
    }
    windows
}
