//! Names the time that no span names, from one thread's samples.
//!
//! Pieces are often shorter than the time between samples. The nearest sample would then mix what
//! a thread does inside a lock with what it does outside. So a piece with no sample of its own
//! borrows from the nearest piece that is like it.

use foldhash::HashMap;

use super::labels::{Class, Label};
use super::shares::Share;
use super::stacks::{Site, Tick};
use super::stints::{Likeness, Stint};

/// A sample is trusted to speak for this many times its own weight, and no more.
const REACH: i64 = 4;

/// The samples that fell into time which no span names. All lists run backwards in time.
#[derive(Default)]
pub struct Sampled {
    ticks: Vec<Tick>,
    alike: HashMap<Likeness, Vec<Tick>>,
}

/// The closer one first.
fn likenesses(&Stint { likeness, .. }: &Stint) -> [Likeness; 2] {
    [likeness, (likeness.0, likeness.1, None)]
}

impl Sampled {
    pub fn add_tick(&mut self, stint: &Stint, tick: Tick) {
        self.ticks.push(tick);
        likenesses(stint).into_iter().for_each(|it| self.alike.entry(it).or_default().push(tick));
    }

    pub fn last_label(&self, stint: &Stint) -> Option<Label> {
        self.ticks.last().filter(|tick| tick.time_ns < stint.end_ns).map(|tick| tick.site.label)
    }

    fn borrow(&self, stint: &Stint) -> Option<&Tick> {
        nearest(likenesses(stint).into_iter().find_map(|it| self.alike.get(&it))?, stint.start_ns)
    }

    /// That of a sample which would speak for most of so much of the stint's time.
    pub fn borrowed_label(&self, stint: &Stint, time_ns: i64) -> Option<Label> {
        let tick = self.borrow(stint).filter(|tick| tick.weight_ns > time_ns / (2 * REACH))?;
        Some(tick.site.label)
    }

    /// Divides each of the stint's open shares among the samples' sites, to the nanosecond.
    pub fn share_out<'a>(
        &self,
        stint: &Stint,
        shares: impl Iterator<Item = &'a Share> + Clone,
        out: &mut Vec<Share>,
    ) {
        let since = |time_ns| self.ticks.partition_point(|tick| tick.time_ns >= time_ns);
        let own = &self.ticks[since(stint.end_ns)..since(stint.start_ns)];
        if own.is_empty() {
            let lent = self.borrow(stint);
            return divide(
                shares,
                lent.map(|tick| (tick.site, tick.weight_ns as f64)).as_slice(),
                out,
            );
        }
        let mut ticks = own.to_vec();
        ticks.sort_unstable_by_key(|tick| tick.site);
        let site = |same: &[Tick]| (same[0].site, same.iter().map(|it| it.weight_ns as f64).sum());
        divide(shares, &Vec::from_iter(ticks.chunk_by(|a, b| a.site == b.site).map(site)), out);
    }
}

fn nearest(ticks: &[Tick], time_ns: i64) -> Option<&Tick> {
    let earlier = ticks.partition_point(|tick| tick.time_ns >= time_ns);
    let neighbours = &ticks[earlier.saturating_sub(1)..ticks.len().min(earlier + 1)];
    neighbours.iter().rev().min_by_key(|tick| tick.time_ns.abs_diff(time_ns))
}

/// `sites` come with their weights.
fn divide<'a>(
    shares: impl Iterator<Item = &'a Share> + Clone,
    sites: &[(Site, f64)],
    out: &mut Vec<Share>,
) {
    let running = shares.clone().filter(|share| share.class == Class::Cpu);
    let running_ns: i64 = running.map(|share| share.time_ns).sum();
    let sampled: f64 = sites.iter().map(|(_, weight)| weight).sum();
    let whole = sampled.max(running_ns as f64 / REACH as f64);
    for share in shares {
        let mut part = |label, speed, time_ns: i64| {
            out.extend((time_ns > 0).then_some(Share { label, speed, time_ns, ..*share }));
        };
        let (mut passed, mut given_ns) = (0.0, 0);
        for (site, weight) in sites {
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
