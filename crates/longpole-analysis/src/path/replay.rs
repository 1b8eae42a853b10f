//! Replays the graph with other weights. It is flattened once, and then run for many scenarios.

use super::attribution::Context;
use super::graph::Graph;
use super::labels::{Label, Speed};
use super::pieces::Share;

/// A pass waits for memory, so that this many scenarios cost hardly more than one.
pub const SCENARIOS: usize = 8;
/// The slot that holds the start of a window.
const START: u32 = 0;
/// Stands for all that no scenario changes.
const UNCHANGED: Label = Label(u32::MAX);

/// An edge, or one share of a binding edge.
#[derive(Clone, Copy)]
struct Term {
    weight_ns: f64,
    label: Label,
    speed: Speed,
    /// The slots of its source and its target.
    from: u32,
    to: u32,
    /// Else it adds to the term before it.
    begins_edge: bool,
    begins_node: bool,
}

/// A node's time is kept only until its last successor has read it, so few slots do for all.
struct Slots {
    /// For each node, its last successor until it has a slot, and then both.
    nodes: Vec<(u32, u32)>,
    free: Vec<u32>,
    count: u32,
}

impl Slots {
    fn new(graph: &Graph) -> Self {
        let mut nodes: Vec<_> = (0..graph.nodes.len() as u32).map(|node| (node, START)).collect();
        for node in 0..graph.nodes.len() {
            graph.edges[graph.edges_to(node)]
                .iter()
                .for_each(|edge| nodes[edge.from as usize].0 = node as u32);
        }
        Self { nodes, free: Vec::new(), count: START + 1 }
    }

    fn take(&mut self, node: usize) -> u32 {
        self.nodes[node].1 = self.free.pop().unwrap_or_else(|| {
            self.count += 1;
            self.count - 1
        });
        self.nodes[node].1
    }

    fn release(&mut self, node: usize, reader: usize) {
        let (last_reader, slot) = &mut self.nodes[node];
        if *last_reader as usize == reader && *slot != START {
            self.free.push(std::mem::replace(slot, START));
        }
    }
}

pub struct Replay {
    terms: Vec<Term>,
    slots: usize,
    /// Each window's finish keeps its slot.
    finishes: Vec<u32>,
}

impl Replay {
    /// `shares` are in the order of their pieces. Scenarios may scale what has a speed, and the
    /// labels that are `variable`.
    pub fn new(context: &Context, shares: &[Share], variable: &[bool]) -> Self {
        let Context { graph, labels, pieces, .. } = *context;
        let (mut terms, mut finishes, mut slots) = (Vec::new(), Vec::new(), Slots::new(graph));
        let piece = |share: &Share| &pieces[share.piece as usize];
        let mut shares = shares.iter().filter(|share| piece(share).is_replayed).peekable();
        for window in &graph.windows {
            for node in window.nodes.clone() {
                let (to, edges) = (slots.take(node), &graph.edges[graph.edges_to(node)]);
                for (edge, place) in edges.iter().zip(0..) {
                    let source = edge.from as usize;
                    let from =
                        if window.nodes.contains(&source) { slots.nodes[source].1 } else { START };
                    let mut term = Term {
                        weight_ns: 0.0,
                        label: UNCHANGED,
                        speed: 0,
                        from,
                        to,
                        begins_edge: true,
                        begins_node: place == 0,
                    };
                    if place > 0 {
                        let before_ns = (window.start_ns - graph.time_ns(source)).max(0);
                        term.label = labels.of_edge(graph, node, edge).0;
                        (term.weight_ns, term.speed) =
                            ((edge.weight_ns - before_ns).max(0) as f64, labels.speed(term.label));
                    }
                    let first = terms.len();
                    while let Some(share) =
                        shares.next_if(|share| piece(share).node as usize == node)
                    {
                        let Share { label, speed, .. } = *share;
                        let weight_ns = if graph.gives_way(node) { 0.0 } else { share.net_ns() };
                        if speed == 0 && !variable[label.0 as usize] {
                            term.weight_ns += weight_ns;
                        } else {
                            terms.push(Term { weight_ns, label, speed, ..term });
                            (term.begins_edge, term.begins_node) = (false, false);
                        }
                    }
                    if term.weight_ns != 0.0 || terms.len() == first {
                        terms.push(term);
                    }
                }
                edges.iter().for_each(|edge| slots.release(edge.from as usize, node));
                if node + 1 == window.nodes.end {
                    finishes.push(to);
                } else {
                    slots.release(node, node);
                }
            }
        }
        Self { terms, slots: slots.count as usize, finishes }
    }

    /// The length of the windows in each scenario, if every weight were multiplied by its `scales`.
    pub fn run(&self, scales: impl Fn(Label, Speed) -> [f64; SCENARIOS]) -> [i64; SCENARIOS] {
        let mut times = vec![[0.0; SCENARIOS]; self.slots];
        let (mut reached, mut latest) = ([0.0; SCENARIOS], [0.0; SCENARIOS]);
        for term in &self.terms {
            if term.begins_edge {
                reached = times[term.from as usize];
            }
            if term.begins_node {
                latest = reached;
            }
            let scales = scales(term.label, term.speed);
            reached = std::array::from_fn(|i| reached[i] + term.weight_ns * scales[i]);
            latest =
                std::array::from_fn(
                    |i| if reached[i] > latest[i] { reached[i] } else { latest[i] },
                );
            times[term.to as usize] = latest;
        }
        let length =
            |i: usize| self.finishes.iter().map(|&finish| times[finish as usize][i]).sum::<f64>();
        std::array::from_fn(|i: usize| length(i).round() as i64)
    }
}
