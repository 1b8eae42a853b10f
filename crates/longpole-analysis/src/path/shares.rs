//! What the time of each piece went to.

use bytes::Bytes;
use foldhash::HashMap;
use longpole_trace::LaneId;

use super::graph::Graph;
use super::labels::{Class, Label, Labels, Speed};
use super::pieces::Piece;
use super::sampled::Sampled;
use super::stints::Stint;
use crate::tape::{Reader, Writer};

/// The part of a piece that went to one thing.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    pub piece: u32,
    pub label: Label,
    pub class: Class,
    pub speed: Speed,
    /// Samples may still name it better.
    pub is_open: bool,
    pub time_ns: i64,
    /// The part of it that our probes took.
    pub probes: f32,
}

impl Share {
    /// `last_piece` is that of the share before it on the tape, or zero.
    pub fn pack(&self, last_piece: &mut i64, out: &mut Writer) {
        let is_plain = self.speed == 0 && self.probes == 0.0;
        out.step(last_piece, self.piece);
        out.number(self.label.0);
        out.number((self.class as u8) << 2 | u8::from(self.is_open) << 1 | u8::from(is_plain));
        out.signed(self.time_ns);
        if !is_plain {
            out.number(self.speed);
            out.number(self.probes.to_bits());
        }
    }

    fn unpack(last_piece: &mut i64, tape: &mut Reader) -> Self {
        let (piece, label) = (tape.step(last_piece) as u32, Label(tape.id()));
        let (flags, time_ns) = (tape.count(), tape.signed());
        let (speed, probes) =
            if flags & 1 == 1 { (0, 0.0) } else { (tape.id() as Speed, f32::from_bits(tape.id())) };
        let (class, is_open) = (Class::ALL[flags >> 2], flags & 2 != 0);
        Self { piece, label, class, speed, is_open, time_ns, probes }
    }
}

/// A slab with all its time accounted for.
#[derive(Default)]
pub struct Charged {
    pub graph: Graph,
    pub pieces: Vec<Piece>,
    /// In the order of their pieces. Those of a piece add up to it.
    pub shares: Vec<Share>,
}

impl Charged {
    /// Replaces the shares. `of_threads` are what the sweeps packed for this slab.
    pub fn share_out(
        &mut self,
        of_threads: &[Bytes],
        labels: &Labels,
        sampled: &HashMap<LaneId, Sampled>,
    ) {
        let Self { graph, pieces, shares, .. } = self;
        let (mut swept, mut of_pieces) = (Vec::new(), vec![0..0; pieces.len()]);
        for packed in of_threads {
            let (mut tape, mut last_piece) = (Reader(packed), 0);
            while !tape.is_empty() {
                let share = Share::unpack(&mut last_piece, &mut tape);
                let (own, next) = (&mut of_pieces[share.piece as usize], swept.len() as u32 + 1);
                *own = next - 1 - own.len() as u32..next;
                swept.push(share);
            }
        }
        shares.clear();
        for ((piece, own), place) in pieces.iter().zip(of_pieces).zip(0..) {
            if !piece.is_of_thread(graph) {
                let (node, time_ns) = (piece.node as usize, piece.length_ns());
                let (label, class) = labels.of_edge(graph, node, graph.binding(node));
                let (speed, is_open) = (labels.speed(label), false);
                shares.push(Share {
                    piece: place,
                    label,
                    class,
                    speed,
                    is_open,
                    time_ns,
                    probes: 0.0,
                });
                continue;
            }
            let own = &swept[own.start as usize..own.end as usize];
            shares.extend(own.iter().filter(|share| !share.is_open));
            if own.iter().any(|share| share.is_open)
                && let Some(sampled) = piece.lane(graph).and_then(|lane| sampled.get(&lane))
            {
                let open = own.iter().filter(|share| share.is_open);
                sampled.share_out(&Stint::of(graph, piece, place), open, shares);
            }
        }
    }

    pub fn piece(&self, share: &Share) -> &Piece {
        &self.pieces[share.piece as usize]
    }
}
