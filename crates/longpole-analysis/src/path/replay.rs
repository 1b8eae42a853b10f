//! Replays the graph with other weights. It is flattened once, and then run for many scenarios.

use std::ops::Range;

use rayon::prelude::*;

use super::attribution::Context;
use super::graph::{Graph, Window};
use super::labels::{Label, Speed};
use super::pieces::Share;
use crate::parallel;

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

/// For each node in a window, where its time is kept. That is only until its last successor has
/// read it, so few slots do for all.
fn assign_slots(graph: &Graph) -> Vec<u32> {
    const NOBODY: u32 = u32::MAX;
    let sources = |node| graph.edges[graph.edges_to(node)].iter().map(|edge| edge.from as usize);
    let mut last_readers = Vec::from_iter(0..graph.nodes.len() as u32);
    for node in 0..graph.nodes.len() {
        sources(node).for_each(|source| last_readers[source] = node as u32);
    }
    let (mut slots, mut free, mut last) = (vec![START; graph.nodes.len()], Vec::new(), START);
    for window in &graph.windows {
        // The finish keeps its slot.
        last_readers[window.nodes.end - 1] = NOBODY;
        for node in window.nodes.clone() {
            last += u32::from(free.is_empty());
            slots[node] = free.pop().unwrap_or(last);
            for read in sources(node).chain([node]) {
                if last_readers[read] == node as u32 && slots[read] != START {
                    last_readers[read] = NOBODY;
                    free.push(slots[read]);
                }
            }
        }
    }
    slots
}

/// Turns nodes into terms.
struct Flattening<'a> {
    context: &'a Context<'a>,
    shares: &'a [Share],
    variable: &'a [bool],
    slots: &'a [u32],
}

impl Flattening<'_> {
    fn add_terms(&self, window: &Window, nodes: Range<usize>, terms: &mut Vec<Term>) {
        let Context { graph, labels, pieces, .. } = *self.context;
        let piece = |share: &Share| &pieces[share.piece as usize];
        let passed =
            self.shares.partition_point(|share| (piece(share).node as usize) < nodes.start);
        let shares = self.shares[passed..].iter();
        let shares = shares.take_while(|share| (piece(share).node as usize) < nodes.end);
        let mut shares = shares.filter(|share| piece(share).is_replayed).peekable();
        for node in nodes.clone() {
            for (edge, place) in graph.edges[graph.edges_to(node)].iter().zip(0..) {
                let source = edge.from as usize;
                let mut term = Term {
                    weight_ns: 0.0,
                    label: UNCHANGED,
                    speed: 0,
                    from: if window.nodes.contains(&source) { self.slots[source] } else { START },
                    to: self.slots[node],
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
                while let Some(share) = shares.next_if(|share| piece(share).node as usize == node) {
                    let Share { label, speed, .. } = *share;
                    let weight_ns = if graph.gives_way(node) { 0.0 } else { share.net_ns() };
                    if speed == 0 && !self.variable[label.0 as usize] {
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
        }
    }
}

pub struct Replay {
    /// In blocks, as the cores made them.
    terms: Vec<Vec<Term>>,
    slots: usize,
    /// The slot of each window's finish.
    finishes: Vec<u32>,
}

impl Replay {
    /// `shares` are in the order of their pieces. Scenarios may scale what has a speed, and the
    /// labels that are `variable`.
    pub fn new(context: &Context, shares: &[Share], variable: &[bool]) -> Self {
        let (windows, slots) = (&context.graph.windows, assign_slots(context.graph));
        let flattening = Flattening { context, shares, variable, slots: &slots };
        let blocks = windows.iter().flat_map(|window| {
            parallel::blocks(window.nodes.clone()).into_iter().map(move |block| (window, block))
        });
        let flatten = |buffer: &mut Vec<Term>, (window, block)| {
            buffer.clear();
            flattening.add_terms(window, block, buffer);
            buffer.clone()
        };
        Self {
            terms: Vec::from_iter(blocks).into_par_iter().map_init(Vec::new, flatten).collect(),
            slots: *slots.iter().max().unwrap_or(&START) as usize + 1,
            finishes: windows.iter().map(|window| slots[window.nodes.end - 1]).collect(),
        }
    }

    /// The length of the windows in each scenario, if every weight were multiplied by its `scales`.
    pub fn run(&self, scales: impl Fn(Label, Speed) -> [f64; SCENARIOS]) -> [i64; SCENARIOS] {
        let mut times = vec![[0.0; SCENARIOS]; self.slots];
        let (mut reached, mut latest) = ([0.0; SCENARIOS], [0.0; SCENARIOS]);
        for term in self.terms.iter().flatten() {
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
