//! A slab's nodes and edges as about ten bytes a node, without weights or windows.

use longpole_trace::{LaneId, NameId};

use super::graph::{Crossing, Edge, Graph, Node, ORIGIN, Role, Tie};
use crate::dependencies::LinkKind;
use crate::tape::{Reader, Writer};

const TIES: usize = LinkKind::ALL.len() + 2;

pub fn pack(graph: &Graph, out: &mut Writer) {
    [graph.nodes.len(), graph.first_own].into_iter().for_each(|count| out.count(count));
    let mut last_ns = 0;
    for (at, node) in graph.nodes.iter().enumerate() {
        let edges = if at < graph.first_own { &[] } else { graph.edges_to(at) };
        pack_node(node, edges.len(), &mut last_ns, out);
        for edge in edges {
            let tie = match edge.tie {
                Tie::Own => 0,
                Tie::Frame => 1,
                Tie::Link(kind) => 2 + kind as usize,
            };
            out.count(at - edge.from as usize);
            out.count(usize::from(edge.inference) * TIES + tie);
        }
    }
    for crossings in [&graph.entries, &graph.exits] {
        pack_crossings(crossings.iter().copied(), out);
    }
}

/// Replaces the graph's contents.
pub fn unpack(tape: &mut Reader, graph: &mut Graph) {
    let (count, mut last_ns) = (tape.count(), 0);
    graph.first_own = tape.count();
    let Graph { nodes, edges, first_edges, .. } = graph;
    nodes.clear();
    edges.clear();
    first_edges.clear();
    for at in 0..count {
        let (node, causes) = unpack_node(&mut last_ns, tape);
        nodes.push(node);
        first_edges.push(edges.len() as u32);
        if causes == 0 && at != ORIGIN {
            edges.push(Edge::FROM_ORIGIN);
        }
        for _ in 0..causes {
            let (from, code) = ((at - tape.count()) as u32, tape.count());
            let tie = match code % TIES {
                0 => Tie::Own,
                1 => Tie::Frame,
                kind => Tie::Link(LinkKind::ALL[kind - 2]),
            };
            edges.push(Edge { from, tie, inference: (code / TIES) as u8, weight_ns: 0 });
        }
    }
    first_edges.push(edges.len() as u32);
    (graph.entries, graph.exits) = (unpack_crossings(tape), unpack_crossings(tape));
}

pub fn pack_crossings(all: impl ExactSizeIterator<Item = (Crossing, u32)>, out: &mut Writer) {
    let mut last = 0;
    out.count(all.len());
    for (crossing, place) in all {
        out.step(&mut last, crossing.0 as i64);
        out.number(place);
    }
}

pub fn unpack_crossings(tape: &mut Reader) -> Vec<(Crossing, u32)> {
    let mut last = 0;
    (0..tape.count()).map(|_| (Crossing(tape.step(&mut last) as u64), tape.id())).collect()
}

#[inline(always)]
fn pack_node(node: &Node, edges: usize, last_ns: &mut i64, out: &mut Writer) {
    let id = |name: Option<NameId>| name.map(|name| name.0);
    let mut head = |sort: usize| out.count(edges << 3 | sort);
    match node.role {
        Role::Origin => head(0),
        Role::Ghost => head(1),
        Role::Moment => head(2),
        Role::Return(call) => {
            head(3);
            out.optional(id(call));
        }
        Role::Start(name, slow_call) => {
            head(4);
            out.number(name.0);
            out.optional(id(slow_call));
        }
        Role::End(name) => {
            head(5);
            out.number(name.0);
        }
        Role::Hub => head(6),
        Role::Finish => head(7),
    }
    out.step(last_ns, node.time_ns);
    out.optional(node.lane.map(|lane| lane.0));
    if has_character(node.role) {
        out.number(node.character);
    }
}

#[inline(always)]
fn unpack_node(last_ns: &mut i64, tape: &mut Reader) -> (Node, usize) {
    let head = tape.count();
    let role = match head & 7 {
        0 => Role::Origin,
        1 => Role::Ghost,
        2 => Role::Moment,
        3 => Role::Return(tape.optional().map(NameId)),
        4 => Role::Start(NameId(tape.id()), tape.optional().map(NameId)),
        5 => Role::End(NameId(tape.id())),
        6 => Role::Hub,
        _ => Role::Finish,
    };
    let (time_ns, lane) = (tape.step(last_ns), tape.optional().map(LaneId));
    let character = if has_character(role) { tape.id() } else { 0 };
    (Node { time_ns, lane, role, character }, head >> 3)
}

/// Once the edges are there, only those of threads matter.
fn has_character(role: Role) -> bool {
    role == Role::Ghost || role.is_of_thread()
}
