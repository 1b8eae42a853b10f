//! Replays the graph with other weights. It is flattened once, and then run for many scenarios.

use super::graph::Graph;
use super::labels::{Label, Labels, Speed};
use super::pieces::{Piece, Share};

/// A pass waits for memory, so that this many scenarios cost hardly more than one.
pub const SCENARIOS: usize = 4;

/// An edge, or one share of a binding edge.
#[derive(Clone, Copy)]
struct Term {
    weight_ns: f64,
    /// One more than the place of its source among the nodes in windows; zero for a window's start.
    from: u32,
    label: Label,
    speed: Speed,
    /// Else it adds to the term before it.
    begins_edge: bool,
    ends_node: bool,
}

pub struct Replay {
    terms: Vec<Term>,
    /// As in [`Term::from`].
    finishes: Vec<usize>,
}

impl Replay {
    /// `shares` are in the order of their pieces.
    pub fn new(graph: &Graph, labels: &Labels, pieces: &[Piece], shares: &[Share]) -> Self {
        let mut replay = Self {
            terms: Vec::with_capacity(graph.edges.len() + shares.len()),
            finishes: Vec::new(),
        };
        let piece = |share: &Share| &pieces[share.piece as usize];
        let mut shares = shares.iter().filter(|share| piece(share).is_replayed).peekable();
        for window in &graph.windows {
            let first_place = replay.finishes.last().map_or(1, |finish| finish + 1);
            for node in window.nodes.clone() {
                for (edge, place) in graph.edges[graph.edges_to(node)].iter().zip(0..) {
                    let source = (edge.from as usize).checked_sub(window.nodes.start);
                    let before_ns = (window.start_ns - graph.time_ns(edge.from as usize)).max(0);
                    let label =
                        if place == 0 { Label(0) } else { labels.of_edge(graph, node, edge).0 };
                    let mut term = Term {
                        weight_ns: if place == 0 {
                            0.0
                        } else {
                            (edge.weight_ns - before_ns).max(0) as f64
                        },
                        from: source.map_or(0, |source| (first_place + source) as u32),
                        label,
                        speed: labels.speed(label),
                        begins_edge: true,
                        ends_node: false,
                    };
                    while let Some(share) =
                        shares.next_if(|share| piece(share).node as usize == node)
                    {
                        if !graph.gives_way(node) {
                            let Share { net_ns: weight_ns, label, speed, .. } = *share;
                            replay.terms.push(Term { weight_ns, label, speed, ..term });
                            term.begins_edge = false;
                        }
                    }
                    replay.terms.extend(term.begins_edge.then_some(term));
                }
                replay.terms.last_mut().into_iter().for_each(|term| term.ends_node = true);
            }
            replay.finishes.push(first_place + window.nodes.len() - 1);
        }
        replay
    }

    /// The length of the windows in each scenario, if every weight were multiplied by its `scales`.
    pub fn run(&self, scales: impl Fn(Label, Speed) -> [f64; SCENARIOS]) -> [i64; SCENARIOS] {
        const START: [f64; SCENARIOS] = [0.0; SCENARIOS];
        let later = |a: [f64; SCENARIOS], b: [f64; SCENARIOS]| {
            std::array::from_fn(|i| if a[i] > b[i] { a[i] } else { b[i] })
        };
        let mut times = Vec::with_capacity(self.finishes.last().map_or(1, |last| last + 1));
        times.push(START);
        let (mut reached, mut latest) = (START, START);
        for term in &self.terms {
            let from = if term.begins_edge { times[term.from as usize] } else { reached };
            let scales = scales(term.label, term.speed);
            reached = std::array::from_fn(|i| from[i] + term.weight_ns * scales[i]);
            latest = later(latest, reached);
            if term.ends_node {
                times.push(std::mem::replace(&mut latest, START));
            }
        }
        std::array::from_fn(|i| {
            self.finishes.iter().map(|&finish| times[finish][i]).sum::<f64>().round() as i64
        })
    }
}
