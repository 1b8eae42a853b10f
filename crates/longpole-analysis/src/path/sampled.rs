//! Names the time that no span names, from one thread's samples.
//!
//! Pieces are often shorter than the time between samples. The nearest sample would then mix what
//! a thread does inside a lock with what it does outside. So a piece with no sample of its own
//! borrows from the nearest piece that is like it.

use foldhash::HashMap;

use super::attribution::Context;
use super::labels::{Class, Label};
use super::pieces::Share;
use super::stacks::{Site, Tick};

/// A sample is trusted to speak for this many times its own weight, and no more.
const REACH: i64 = 4;

/// Both lists run backwards in time.
#[derive(Default)]
pub struct Sampled {
    ticks: Vec<(u32, Tick)>,
    shares: Vec<Share>,
}

/// The characters of an edge's two ends, and perhaps the magnitude of its length.
type Likeness = (u32, u32, Option<u32>);

fn likenesses(context: &Context, piece: u32) -> [Likeness; 2] {
    let (graph, node) = (context.graph, context.pieces[piece as usize].node as usize);
    let ends = (graph.nodes[graph.parent(node)].character, graph.nodes[node].character);
    [graph.binding(node).weight_ns.checked_ilog2(), None].map(|length| (ends.0, ends.1, length))
}

impl Sampled {
    pub fn add_tick(&mut self, piece: u32, tick: Tick) {
        self.ticks.push((piece, tick));
    }

    pub fn add_share(&mut self, share: Share) {
        self.shares.push(share);
    }

    pub fn last_label(&self, piece: u32) -> Option<Label> {
        self.ticks.last().filter(|(of, _)| *of == piece).map(|(_, tick)| tick.site.label)
    }

    pub fn share_out(mut self, context: &Context, out: &mut Vec<Share>) {
        self.ticks.reverse();
        let mut alike = HashMap::<_, Vec<_>>::default();
        for &(piece, tick) in &self.ticks {
            likenesses(context, piece)
                .into_iter()
                .for_each(|likeness| alike.entry(likeness).or_default().push(tick));
        }
        for shares in self.shares.chunk_by(|a, b| a.piece == b.piece).rev() {
            let index = shares[0].piece;
            let own = &self.ticks[self.ticks.partition_point(|&(piece, _)| piece < index)..];
            let mut ticks: Vec<_> = own
                .iter()
                .take_while(|&&(piece, _)| piece == index)
                .map(|&(_, tick)| tick)
                .collect();
            if ticks.is_empty() {
                let lenders = likenesses(context, index)
                    .into_iter()
                    .find_map(|likeness| alike.get(&likeness));
                ticks.extend(
                    lenders
                        .and_then(|ticks| nearest(ticks, context.pieces[index as usize].start_ns)),
                );
            }
            divide(shares, ticks, out);
        }
    }
}

fn nearest(ticks: &[Tick], time_ns: i64) -> Option<Tick> {
    let next = ticks.partition_point(|tick| tick.time_ns < time_ns);
    let neighbours = &ticks[next.saturating_sub(1)..ticks.len().min(next + 1)];
    neighbours.iter().min_by_key(|tick| tick.time_ns.abs_diff(time_ns)).copied()
}

/// Divides each share among the samples' sites, to the nanosecond.
fn divide(shares: &[Share], mut ticks: Vec<Tick>, out: &mut Vec<Share>) {
    ticks.sort_unstable_by_key(|tick| tick.site);
    let weight = |ticks: &[Tick]| ticks.iter().map(|tick| tick.weight_ns as f64).sum::<f64>();
    let sites: Vec<(Site, f64)> =
        ticks.chunk_by(|a, b| a.site == b.site).map(|same| (same[0].site, weight(same))).collect();
    let running_ns: i64 =
        shares.iter().filter(|share| share.class == Class::Cpu).map(|share| share.time_ns).sum();
    let whole = weight(&ticks).max(running_ns as f64 / REACH as f64);
    for share in shares {
        let mut part = |label, speed, time_ns: i64| {
            out.extend((time_ns > 0).then_some(Share { label, speed, time_ns, ..*share }));
        };
        let (mut passed, mut given_ns) = (0.0, 0);
        for (site, weight) in &sites {
            passed += weight;
            let due_ns = ((share.time_ns as f64 * (passed / whole)).round() as i64)
                .clamp(given_ns, share.time_ns);
            part(
                site.label,
                if site.speed == 0 { share.speed } else { site.speed },
                due_ns - given_ns,
            );
            given_ns = due_ns;
        }
        part(share.label, share.speed, share.time_ns - given_ns);
    }
}
