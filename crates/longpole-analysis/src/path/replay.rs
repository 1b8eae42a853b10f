//! Replays the graph with other weights. It is flattened once, and then run for many scenarios.
//!
//! A slab becomes a tape of terms. Each is an edge, or one share of a binding edge.

use bytes::Bytes;
use foldhash::HashMap;

use super::graph::Graph;
use super::labels::{Label, Labels, Speed};
use super::packing::{pack_crossings, unpack_crossings};
use super::shares::Charged;
use crate::tape::{Reader, Writer};

/// A pass mostly decodes, so that this many scenarios cost hardly more than one.
pub const SCENARIOS: usize = 8;
/// The slot that holds the start of a window.
const START: u32 = 0;

/// In a term's first number, below its label. Each of the first two brings a slot.
const BEGINS_NODE: u64 = 1;
/// Else it adds to the term before it.
const BEGINS_EDGE: u64 = 2;
const HAS_SPEED_OR_PROBES: u64 = 4;
const FLAG_BITS: u32 = 3;

/// For each ghost and each node in a window, where its time is kept. That is only until its last
/// successor has read it, so few slots do for all.
fn assign_slots(graph: &Graph) -> Vec<u32> {
    const NOBODY: u32 = u32::MAX;
    let sources = |node| graph.edges_to(node).iter().map(|edge| edge.from as usize);
    let mut last_readers = Vec::from_iter(0..graph.nodes.len() as u32);
    for node in graph.own_nodes() {
        sources(node).for_each(|source| last_readers[source] = node as u32);
    }
    let kept = graph.exits.iter().map(|&(_, node)| node as usize).chain(graph.finishes.clone());
    kept.for_each(|node| last_readers[node] = NOBODY);
    let mut slots = Vec::from_iter(START..graph.first_own as u32);
    let (mut free, mut last) = (Vec::new(), graph.first_own as u32 - 1);
    slots.resize(graph.nodes.len(), START);
    graph.nodes_in_windows().for_each(|(node, _)| {
        last += u32::from(free.is_empty());
        slots[node] = free.pop().unwrap_or(last);
        for read in sources(node).chain([node]) {
            if last_readers[read] == node as u32 && slots[read] != START {
                last_readers[read] = NOBODY;
                free.push(slots[read]);
            }
        }
    });
    slots
}

pub fn flatten(slab: &Charged, labels: &Labels, out: &mut Writer) {
    let (graph, slots) = (&slab.graph, assign_slots(&slab.graph));
    out.number(slots.iter().max().map_or(0, |last| last + 1));
    for crossings in [&graph.entries, &graph.exits] {
        pack_crossings(crossings.iter().map(|&(name, node)| (name, slots[node as usize])), out);
    }
    out.count(graph.finishes.len());
    graph.finishes.iter().for_each(|&finish| out.number(slots[finish]));

    let mut shares = slab.shares.iter().filter(|share| slab.piece(share).is_replayed).peekable();
    graph.nodes_in_windows().for_each(|(node, window)| {
        for (edge, place) in graph.edges_to(node).iter().zip(0..) {
            let before_ns = window.start_ns - graph.time_ns(edge.from as usize);
            let from = if before_ns < 0 { slots[edge.from as usize] } else { START };
            let mut begins = BEGINS_EDGE | if place == 0 { BEGINS_NODE } else { 0 };
            let mut term = |label: Label, speed: Speed, time_ns: i64, probes: f32| {
                let is_plain = speed == 0 && probes == 0.0;
                let flags =
                    std::mem::take(&mut begins) | if is_plain { 0 } else { HAS_SPEED_OR_PROBES };
                out.number(u64::from(label.0) << FLAG_BITS | flags);
                if flags & BEGINS_NODE != 0 {
                    out.number(slots[node]);
                }
                if flags & BEGINS_EDGE != 0 {
                    out.number(from);
                }
                out.number(time_ns.max(0) as u64);
                if !is_plain {
                    out.number(speed);
                    out.number(probes.to_bits());
                }
            };
            if place > 0 {
                let label = labels.of_edge(graph, node, edge).0;
                term(label, labels.speed(label), edge.weight_ns - before_ns.max(0), 0.0);
                continue;
            }
            let (gives_way, mut has_term) = (graph.gives_way(node), false);
            while let Some(share) = shares.next_if(|it| slab.piece(it).node as usize == node) {
                if !gives_way {
                    term(share.label, share.speed, share.time_ns, share.probes);
                    has_term = true;
                }
            }
            if !has_term {
                term(Label(0), 0, 0, 0.0);
            }
        }
    });
}

type Times = [f64; SCENARIOS];

/// Each slab, flattened.
pub struct Replay(pub Vec<Bytes>);

impl Replay {
    /// The length of the windows in each scenario, if every weight were multiplied by its `scales`.
    pub fn run(&self, scales: impl Fn(Label, Speed) -> Times) -> [i64; SCENARIOS] {
        let (mut handed_on, mut times) = (HashMap::default(), Vec::new());
        let mut lengths = Times::default();
        for slab in &self.0 {
            let mut tape = Reader(slab);
            times.clear();
            times.resize(tape.count(), Times::default());
            for (crossing, slot) in unpack_crossings(&mut tape) {
                times[slot as usize] = handed_on.remove(&crossing).unwrap_or_default();
            }
            let exits = unpack_crossings(&mut tape);
            let finishes = Vec::from_iter((0..tape.count()).map(|_| tape.count()));
            run_terms(tape, &mut times, &scales);
            handed_on.extend(exits.into_iter().map(|(name, slot)| (name, times[slot as usize])));
            for finish in finishes {
                lengths = std::array::from_fn(|i| lengths[i] + times[finish][i]);
            }
        }
        lengths.map(|length| length.round() as i64)
    }
}

fn run_terms(mut tape: Reader, times: &mut [Times], scales: &impl Fn(Label, Speed) -> Times) {
    let (mut reached, mut latest, mut to) = (Times::default(), Times::default(), 0);
    while !tape.is_empty() {
        let head = tape.number();
        if head & BEGINS_NODE != 0 {
            (to, latest) = (tape.count(), Times::default());
        }
        if head & BEGINS_EDGE != 0 {
            reached = times[tape.count()];
        }
        let (mut weight_ns, mut speed) = (tape.number() as i64 as f64, 0);
        if head & HAS_SPEED_OR_PROBES != 0 {
            speed = tape.id() as Speed;
            weight_ns *= 1.0 - f64::from(f32::from_bits(tape.id()));
        }
        let scales = scales(Label((head >> FLAG_BITS) as u32), speed);
        reached = std::array::from_fn(|i| reached[i] + weight_ns * scales[i]);
        latest =
            std::array::from_fn(|i| if reached[i] > latest[i] { reached[i] } else { latest[i] });
        times[to] = latest;
    }
}
