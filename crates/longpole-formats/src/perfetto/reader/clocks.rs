//! Converts timestamps to the trace's primary clock.

use std::collections::BTreeMap;

use crate::perfetto::proto::clock;
use crate::perfetto::wire::{all_bytes_in, number_in};

#[derive(Clone, Copy)]
struct Reading {
    id: u64,
    ns: i64,
    unit_ns: i64,
    is_incremental: bool,
}

fn readings(snapshot: &[u8]) -> impl Iterator<Item = Reading> {
    all_bytes_in(snapshot, clock::CLOCKS).filter_map(|clock| {
        let unit_ns = number_in(clock, clock::UNIT_NS).unwrap_or(1).max(1).try_into().ok()?;
        Some(Reading {
            id: number_in(clock, clock::ID)?,
            ns: scale(number_in(clock, clock::TIMESTAMP).unwrap_or(0), unit_ns)?,
            unit_ns,
            is_incremental: number_in(clock, clock::IS_INCREMENTAL).is_some_and(|flag| flag != 0),
        })
    })
}

fn scale(ticks: u64, unit_ns: i64) -> Option<i64> {
    ticks.cast_signed().checked_mul(unit_ns)
}

fn is_shared(reading: &Reading) -> bool {
    !clock::OF_ONE_SEQUENCE.contains(&reading.id)
}

/// The clocks that all sequences share.
#[derive(Default)]
pub struct Clocks {
    primary: Option<u64>,
    snapshots: Vec<Vec<Reading>>,
    units_ns: BTreeMap<u64, i64>,
    /// For each other clock, what to add from each of its readings on.
    offsets: BTreeMap<u64, BTreeMap<i64, i64>>,
}

impl Clocks {
    pub fn add_snapshot(&mut self, snapshot: &[u8]) {
        self.primary = self.primary.or(number_in(snapshot, clock::PRIMARY));
        let shared: Vec<_> = readings(snapshot).filter(is_shared).collect();
        self.units_ns.extend(shared.iter().map(|reading| (reading.id, reading.unit_ns)));
        self.snapshots.push(shared);
    }

    pub fn has_snapshots(&self) -> bool {
        !self.snapshots.is_empty()
    }

    fn primary(&self) -> u64 {
        self.primary.unwrap_or(clock::BOOTTIME)
    }

    /// Relates each clock to the primary one by the shortest chain of snapshots.
    pub fn relate(&mut self) {
        const LONGEST_CHAIN: usize = 4;
        for _ in 0..LONGEST_CHAIN {
            let mut found = BTreeMap::<_, BTreeMap<_, _>>::new();
            let is_related = |id| id == self.primary() || self.offsets.contains_key(&id);
            for snapshot in &self.snapshots {
                let known = snapshot.iter().find(|reading| is_related(reading.id));
                let Some(now_ns) = known.and_then(|known| self.convert(known.id, known.ns)) else {
                    continue;
                };
                for reading in snapshot.iter().filter(|reading| !is_related(reading.id)) {
                    let offset = now_ns.checked_sub(reading.ns).map(|offset| (reading.ns, offset));
                    found.entry(reading.id).or_default().extend(offset);
                }
            }
            self.offsets.extend(found);
        }
    }

    /// A clock that no snapshot relates to the primary one is taken as it is.
    fn convert(&self, id: u64, ns: i64) -> Option<i64> {
        let Some(offsets) = self.offsets.get(&id) else { return Some(ns) };
        let (_, offset) = offsets.range(..=ns).next_back().or(offsets.first_key_value())?;
        ns.checked_add(*offset)
    }
}

/// The clocks of one sequence, each with the reading of a shared clock that it last met.
#[derive(Default)]
pub struct SequenceClocks(BTreeMap<u64, OwnClock>);

struct OwnClock {
    met: Reading,
    shared: Option<Reading>,
    now_ns: i64,
}

impl SequenceClocks {
    pub fn add_snapshot(&mut self, snapshot: &[u8], clocks: &Clocks) {
        let shared = readings(snapshot).filter(is_shared);
        let shared = shared.min_by_key(|reading| reading.id != clocks.primary());
        for met in readings(snapshot).filter(|reading| !is_shared(reading)) {
            self.0.insert(met.id, OwnClock { met, shared, now_ns: met.ns });
        }
    }

    /// Every timestamp must pass through here in order, since a clock may count in steps.
    #[inline]
    pub fn time_ns(&mut self, id: Option<u64>, ticks: u64, clocks: &Clocks) -> Option<i64> {
        let Some(id) = id else { return ticks.try_into().ok() };
        if !clock::OF_ONE_SEQUENCE.contains(&id) {
            return clocks.convert(id, scale(ticks, *clocks.units_ns.get(&id).unwrap_or(&1))?);
        }
        let own = self.0.get_mut(&id)?;
        let from_ns = if own.met.is_incremental { own.now_ns } else { 0 };
        own.now_ns = from_ns.checked_add(scale(ticks, own.met.unit_ns)?)?;
        let Some(shared) = own.shared else { return Some(own.now_ns) };
        clocks.convert(shared.id, own.now_ns.checked_sub(own.met.ns)?.checked_add(shared.ns)?)
    }
}
