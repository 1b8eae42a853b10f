//! The pieces that are a thread's own time, as its sweep needs to know them.

use bytes::Bytes;

use super::graph::Graph;
use super::pieces::Piece;
use crate::tape::{Reader, Writer};

/// The characters of an edge's two ends, and perhaps the magnitude of its length.
pub type Likeness = (u32, u32, Option<u32>);

#[derive(Clone, Copy, Default)]
pub struct Stint {
    /// Its place among its slab's pieces.
    pub piece: u32,
    pub start_ns: i64,
    pub end_ns: i64,
    pub is_on_path: bool,
    pub likeness: Likeness,
}

impl Stint {
    pub fn of(graph: &Graph, piece: &Piece, place: u32) -> Self {
        let node = piece.node as usize;
        let [from, to] = [graph.parent(node), node].map(|node| graph.nodes[node].character);
        Self {
            piece: place,
            start_ns: piece.start_ns,
            end_ns: piece.end_ns,
            is_on_path: piece.is_on_path(graph),
            likeness: (from, to, graph.binding(node).weight_ns.checked_ilog2()),
        }
    }
}

/// `stints` are one thread's in one slab, in time order.
pub fn pack(slab: usize, stints: &[Stint], out: &mut Writer) {
    let (mut piece, mut time_ns, mut character) = (0, 0, 0);
    out.count(slab);
    for stint in stints.iter().rev() {
        let (from, to, magnitude) = stint.likeness;
        out.step(&mut piece, stint.piece);
        out.step(&mut time_ns, stint.end_ns);
        out.step(&mut time_ns, stint.start_ns);
        out.number(to ^ std::mem::replace(&mut character, from));
        out.number(from ^ to);
        out.number(
            magnitude.map_or(0, |magnitude| magnitude + 1) << 1 | u32::from(stint.is_on_path),
        );
    }
}

/// Goes back through a thread's stints.
pub struct Stints<'a> {
    earlier: &'a [Bytes],
    tape: Reader<'a>,
    pub slab: usize,
    /// `None` once they are all past.
    pub present: Option<Stint>,
}

impl<'a> Stints<'a> {
    /// `packed` has the latest slab first.
    pub fn new(packed: &'a [Bytes]) -> Self {
        let mut stints = Self { earlier: packed, tape: Reader(&[]), slab: 0, present: None };
        stints.go_back();
        stints
    }

    pub fn go_back(&mut self) {
        let mut later = self.present.take().unwrap_or_default();
        if self.tape.is_empty() {
            let Some(next) = self.earlier.split_off_first() else { return };
            (self.tape, later) = (Reader(next), Stint::default());
            self.slab = self.tape.count();
        }
        let (tape, mut time_ns) = (&mut self.tape, later.start_ns);
        let piece = tape.step(&mut later.piece.into()) as u32;
        let (end_ns, start_ns) = (tape.step(&mut time_ns), tape.step(&mut time_ns));
        let to = later.likeness.0 ^ tape.id();
        let (from, rest) = (to ^ tape.id(), tape.id());
        let likeness = (from, to, (rest >> 1).checked_sub(1));
        self.present = Some(Stint { piece, start_ns, end_ns, is_on_path: rest & 1 == 1, likeness });
    }
}
