//! Divides a full shelf into stretches of time, and unpacks one.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use longpole_trace::{LaneId, NameId};

use super::records::{Cursor, Record, Split};
use super::{Contents, Parcel, Shelf};
use crate::dependencies::{HubId, Link, Point, Start, Wait, Work, WorkId};
use crate::tape::Reader;

/// Whether something begins before a stretch or ends after it. Both stretches know it by the number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Within,
    Arrives(u64),
    Leaves(u64),
}

/// Consecutive bins, from which no link leads to an earlier one.
pub struct Compartment {
    pub times: RangeInclusive<i64>,
    pub records: usize,
    bins: Range<usize>,
    parcels: Vec<Parcel>,
    inferences: Arc<[&'static str]>,
}

/// A compartment's work and links. Its work and hubs are numbered anew, but not the far ends of links.
#[derive(Default)]
pub struct Portion {
    pub work: Vec<Work>,
    /// That which is not all within.
    pub split_work: Vec<(WorkId, Reach)>,
    pub hubs: u32,
    pub links: Vec<(Link, Reach)>,
}

impl Shelf {
    /// Each once, in the order of their first links.
    pub fn inferences(&self) -> Vec<&'static str> {
        self.inferences.iter().fold(Vec::new(), |mut known, &how| {
            known.extend((!known.contains(&how)).then_some(how));
            known
        })
    }

    /// Each but the last has at least `size` records.
    pub fn divide(mut self, size: usize) -> Vec<Compartment> {
        self.close_parcels();
        let count = self.bins.count();
        let (mut records, mut earliest) = (vec![0; count], Vec::from_iter(0..=count));
        for parcel in &self.parcels {
            records[usize::from(parcel.bin)] += parcel.records as usize;
        }
        self.reaches_back.iter().for_each(|(&from, &to)| earliest[usize::from(from)] = to.into());
        (0..count).rev().for_each(|bin| earliest[bin] = earliest[bin].min(earliest[bin + 1]));

        self.parcels.sort_by_key(|parcel| parcel.bin);
        let mut parcels = self.parcels.into_iter().peekable();
        let inferences = Arc::<[_]>::from(self.inferences);
        let (mut all, mut first, mut gathered) = (Vec::new(), 0, 0);
        for (end, records) in (1..).zip(records) {
            gathered += records;
            if end == count || (gathered >= size && earliest[end] == end) {
                let next = || parcels.next_if(|parcel| usize::from(parcel.bin) < end);
                let last_ns =
                    if end == count { i64::MAX } else { self.bins.start_ns(end).saturating_sub(1) };
                all.push(Compartment {
                    times: self.bins.start_ns(first)..=last_ns,
                    records: std::mem::take(&mut gathered),
                    bins: std::mem::replace(&mut first, end)..end,
                    parcels: std::iter::from_fn(next).collect(),
                    inferences: inferences.clone(),
                });
            }
        }
        all
    }
}

/// A portion, and the numbers that its work and hubs had.
struct Unpacking {
    portion: Portion,
    work: HashMap<u32, u32>,
    hubs: HashMap<u32, u32>,
}

impl Unpacking {
    /// A link may come before the work that it names.
    #[inline]
    fn work(&mut self, id: WorkId) -> WorkId {
        const BLANK: Work =
            Work { lane: LaneId(0), name: NameId(0), start_ns: 0, end_ns: 0, slow_call: None };
        let all = &mut self.portion.work;
        WorkId(*self.work.entry(id.0).or_insert_with(|| {
            all.push(BLANK);
            all.len() as u32 - 1
        }))
    }

    #[inline]
    fn point(&mut self, point: Point) -> Point {
        match point {
            Point::Moment(..) => point,
            Point::Start(work) => Point::Start(self.work(work)),
            Point::End(work) => Point::End(self.work(work)),
            Point::Hub(hub) => {
                let next = self.hubs.len() as u32;
                Point::Hub(HubId(*self.hubs.entry(hub.0).or_insert(next)))
            }
        }
    }
}

impl Compartment {
    pub fn unpack(&self) -> Portion {
        let mut all = Unpacking {
            portion: Portion { links: Vec::with_capacity(self.records), ..Portion::default() },
            work: HashMap::with_capacity(self.records / 3),
            hubs: HashMap::new(),
        };
        self.parcels_of(Contents::WorkAndLinks)
            .for_each(|parcel| self.unpack_parcel(parcel, &mut all));
        Portion { hubs: all.hubs.len() as u32, ..all.portion }
    }

    /// Those that begin in it.
    pub fn waits(&self) -> Vec<Wait> {
        let mut waits = Vec::new();
        for parcel in self.parcels_of(Contents::Waits) {
            let (mut cursor, mut tape) = (Cursor::default(), Reader(&parcel.bytes));
            waits.extend((0..parcel.records).map(|_| cursor.read_wait(&mut tape)));
        }
        waits
    }

    fn parcels_of(&self, contents: Contents) -> impl Iterator<Item = &Parcel> {
        self.parcels.iter().filter(move |parcel| parcel.contents == contents)
    }

    fn unpack_parcel(&self, parcel: &Parcel, all: &mut Unpacking) {
        let (offsets, mut cursor, mut tape) =
            (parcel.offsets, Cursor::default(), Reader(&parcel.bytes));
        // Of a record's two copies in one compartment, only that in the bin of `kept` counts.
        let reach = |split: Split, number: u64, kept: usize| {
            let Some(bins) = split else { return Some(Reach::Within) };
            match bins.map(|bin| self.bins.contains(&bin.into())) {
                [true, true] => (bins[kept] == parcel.bin).then_some(Reach::Within),
                [true, false] => Some(Reach::Leaves(number)),
                [false, _] => Some(Reach::Arrives(number)),
            }
        };
        while !tape.is_empty() {
            match cursor.read(&mut tape) {
                Record::Work(id, work, split) => {
                    let id = WorkId(offsets.work + id.0);
                    let Some(reach) = reach(split, id.0.into(), 0) else { continue };
                    let id = all.work(id);
                    all.portion.work[id.0 as usize] = work;
                    all.portion.split_work.extend((reach != Reach::Within).then_some((id, reach)));
                }
                Record::Start(Start { work, at_ns, slow_call }) => {
                    let id = all.work(WorkId(offsets.work + work.0));
                    let work = &mut all.portion.work[id.0 as usize];
                    (work.start_ns, work.slow_call) = (at_ns, slow_call);
                }
                Record::Link { kind, mut from, mut to, inference, split, number } => {
                    let Some(reach) = reach(split, offsets.split_links + number, 1) else {
                        continue;
                    };
                    if !matches!(reach, Reach::Arrives(_)) {
                        from = all.point(offsets.point(from));
                    }
                    if !matches!(reach, Reach::Leaves(_)) {
                        to = all.point(offsets.point(to));
                    }
                    let inferred =
                        inference.map(|at| self.inferences[(offsets.inferences + at) as usize]);
                    all.portion.links.push((Link { kind, from, to, inferred }, reach));
                }
            }
        }
    }
}
