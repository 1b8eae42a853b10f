//! Puts a draft's causes before their effects, whatever its clocks said.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;

use super::draft::{Cause, Draft};
use super::graph::{Crossing, Edge, Graph, Node, ORIGIN, Role, Tie};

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

impl<T> Default for Groups<T> {
    fn default() -> Self {
        Self { values: Vec::new(), starts: Vec::new() }
    }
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

/// The nodes that earlier slabs have handed on, as they were placed.
pub type HandedOn = HashMap<Crossing, Node>;

#[derive(Default)]
pub struct Ordering {
    nodes: Vec<Node>,
    entries: Vec<(Crossing, u32)>,
    exits: Vec<(Crossing, u32)>,
    incoming: Groups<Cause>,
    /// Every node comes after its causes, unless they are in a circle.
    order: Vec<u32>,
    is_placed: Vec<bool>,
    is_kept: Vec<bool>,
    /// A hub that nothing leads to says nothing, nor does the ghost of none.
    is_void: Vec<bool>,
}

impl Ordering {
    pub fn new(Draft { nodes, edges, entries, exits, .. }: Draft) -> Self {
        let count = nodes.len();
        let mut ordering = Self {
            incoming: Groups::new(count, edges.iter().copied()),
            is_kept: vec![false; edges.len()],
            is_placed: vec![false; count],
            is_void: vec![false; count],
            order: Vec::new(),
            nodes,
            entries,
            exits,
        };
        let outgoing = Groups::new(count, edges.iter().map(|&(to, edge)| (edge.from, to)));
        ordering.order = ordering.causal_order(&outgoing);
        ordering
    }

    fn causal_order(&self, outgoing: &Groups<u32>) -> Vec<u32> {
        let count = self.nodes.len();
        let mut missing: Vec<_> =
            (0..count).map(|node| self.incoming.range(node).len() as u32).collect();
        let mut ready: Vec<_> =
            (0..count as u32).rev().filter(|&node| missing[node as usize] == 0).collect();
        let (mut order, mut stuck) = (Vec::with_capacity(count), None);
        let mut is_taken = vec![false; count];
        while order.len() < count {
            let forced = || stuck.get_or_insert_with(|| self.latest_first(&is_taken)).pop();
            let Some(node) = ready.pop().or_else(forced) else { break };
            if std::mem::replace(&mut is_taken[node as usize], true) {
                continue;
            }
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
    fn latest_first(&self, is_taken: &[bool]) -> Vec<u32> {
        let mut nodes: Vec<_> =
            (0..self.nodes.len() as u32).filter(|&node| !is_taken[node as usize]).collect();
        nodes.sort_unstable_by_key(|&index| {
            let node = &self.nodes[index as usize];
            Reverse((node.role == Role::Finish, node.role == Role::Hub, node.time_ns, index))
        });
        nodes
    }

    /// Gives each node its final time. The slabs must do this in their order.
    pub fn place_all(&mut self, handed_on: &mut HandedOn, repairs: &mut Repairs) {
        for &(crossing, ghost) in &self.entries {
            let node = &mut self.nodes[ghost as usize];
            match handed_on.remove(&crossing) {
                Some(Node { time_ns, lane, character, .. }) => {
                    *node = Node { time_ns, lane, character: character | node.character, ..*node }
                }
                None => self.is_void[ghost as usize] = true,
            }
        }
        (0..self.order.len()).for_each(|at| self.place(self.order[at] as usize, repairs));
        let exits = self.exits.iter().filter(|&&(_, node)| !self.is_void[node as usize]);
        handed_on.extend(exits.map(|&(crossing, node)| (crossing, self.nodes[node as usize])));
    }

    #[inline]
    fn place(&mut self, node: usize, repairs: &mut Repairs) {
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
                repairs.dropped += 1;
                continue;
            }
            self.is_kept[index] = true;
            let time_ns = if is_link { &mut linked_ns } else { &mut own_ns };
            *time_ns = cause_ns.max(*time_ns);
        }
        if linked_ns > own_ns {
            repairs.moved += 1;
            repairs.furthest_ns = repairs.furthest_ns.max(linked_ns - recorded_ns);
        }
        self.nodes[node].time_ns = own_ns.max(linked_ns);
        self.is_placed[node] = true;
        if role == Role::Hub {
            self.is_void[node] = !self.is_kept[self.incoming.range(node)].contains(&true);
            // If the run ends after all of its work, it does so on the lane of the last.
            let ends = self.kept_causes(node).filter(|cause| cause.tie == Tie::Frame);
            let ends = ends.map(|cause| self.nodes[cause.from as usize]);
            let last = ends.max_by_key(|end| (end.time_ns, Reverse(end.lane)));
            self.nodes[node].lane = last.and_then(|last| last.lane);
        }
    }

    fn kept_causes(&self, node: usize) -> impl Iterator<Item = Cause> {
        let kept = self.incoming.range(node).filter(|&index| self.is_kept[index]);
        kept.map(|index| self.incoming.values[index])
    }

    /// It has no weights, and its binding edges are first.
    pub fn into_graph(mut self) -> Graph {
        let (order, first_own) = self.by_time();
        let mut numbers = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&node, number)| numbers[node as usize] = number);
        let nodes: Vec<_> = order.iter().map(|&node| self.nodes[node as usize]).collect();
        let mut edges = Vec::with_capacity(self.is_kept.len() + first_own);
        let mut first_edges = vec![0; 2];
        for (number, &node) in order.iter().enumerate().skip(ORIGIN + 1) {
            let first = edges.len();
            for Cause { from, tie, inference } in self.kept_causes(node as usize) {
                edges.push(Edge { from: numbers[from as usize], tie, inference, weight_ns: 0 });
            }
            match &mut edges[first..] {
                [] => edges.push(Edge::FROM_ORIGIN),
                [_] => {}
                own => {
                    let strength = |&index: &usize| strength(&nodes, &nodes[number], &own[index]);
                    own.swap(0, (0..own.len()).rev().max_by_key(strength).unwrap_or(0));
                }
            }
            first_edges.push(edges.len() as u32);
        }
        for (_, node) in self.entries.iter_mut().chain(&mut self.exits) {
            *node = numbers[*node as usize];
        }
        let Self { entries, exits, .. } = self;
        Graph { nodes, first_own, edges, first_edges, entries, exits, ..Graph::default() }
    }

    /// And how many come before the slab's own. Nodes of one time keep their order.
    fn by_time(&self) -> (Vec<u32>, usize) {
        let node = |&at: &u32| &self.nodes[at as usize];
        let is_own = |at: &u32| !matches!(node(at).role, Role::Origin | Role::Ghost);
        let own = self.order.iter().filter(|at| is_own(at));
        let mut own = Vec::from_iter(own.map(|at| (node(at).time_ns, *at)));
        own.sort_by_key(|&(time_ns, _)| time_ns);
        let mut order = Vec::from_iter(self.order.iter().copied().filter(|at| !is_own(at)));
        let first_own = order.len();
        order.extend(own.into_iter().map(|(_, at)| at));
        (order, first_own)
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
