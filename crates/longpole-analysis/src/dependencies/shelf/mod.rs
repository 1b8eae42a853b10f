//! Takes work, links and waits as they are found, and gives them back a stretch of time at once.

mod portion;
mod records;

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use longpole_trace::Trace;

use super::bins::{Bin, Bins};
use super::{HubId, Link, Point, Start, Wait, Work, WorkId};
use crate::tape::{Scratch, Writer};
pub use portion::{Compartment, Portion, Reach};
use records::{Cursor, Record, Split};

/// What is added to the numbers of a shelf that has become part of another.
#[derive(Clone, Copy, Default)]
pub struct Offsets {
    pub work: u32,
    hubs: u32,
    inferences: u32,
    split_links: u64,
}

impl Offsets {
    pub fn point(self, point: Point) -> Point {
        match point {
            Point::Moment(..) => point,
            Point::Start(work) => Point::Start(WorkId(self.work + work.0)),
            Point::End(work) => Point::End(WorkId(self.work + work.0)),
            Point::Hub(hub) => Point::Hub(HubId(self.hubs + hub.0)),
        }
    }
}

/// Waits are read twice, so they are kept apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Contents {
    WorkAndLinks,
    /// Those that begin in the bin.
    Waits,
}

/// Records of one bin.
struct Parcel {
    bin: Bin,
    contents: Contents,
    records: u32,
    bytes: Bytes,
    offsets: Offsets,
}

#[derive(Default)]
struct OpenParcel {
    records: u32,
    cursor: Cursor,
    out: Writer,
}

#[derive(Default)]
pub struct Shelf {
    bins: Arc<Bins>,
    scratch: Arc<Scratch>,
    last_bin: Bin,
    /// Of each work's start and end, and of each hub's latest cause.
    work_bins: Vec<[Bin; 2]>,
    hub_bins: Vec<Bin>,
    /// With those of its branches, and the places of its own.
    inferences: Vec<&'static str>,
    own_inferences: Vec<u32>,
    split_links: u64,
    /// For each bin from which links run backwards, the earliest that they reach.
    reaches_back: HashMap<Bin, Bin>,
    open: HashMap<(Bin, Contents), OpenParcel>,
    parcels: Vec<Parcel>,
}

impl Shelf {
    pub fn new(trace: &Trace, stride: usize) -> Self {
        Self { bins: Arc::new(Bins::new(trace, stride)), ..Self::default() }
    }

    /// An empty one for another core, to [`Self::append`] later.
    pub fn branch(&self) -> Self {
        Self { bins: self.bins.clone(), scratch: self.scratch.clone(), ..Self::default() }
    }

    pub fn append(&mut self, mut branch: Self) -> Offsets {
        let offsets = Offsets {
            work: self.work_bins.len() as u32,
            hubs: self.hub_count(),
            inferences: self.inferences.len() as u32,
            split_links: self.split_links,
        };
        self.close_parcels();
        branch.close_parcels();
        self.parcels.extend(branch.parcels.into_iter().map(|parcel| Parcel { offsets, ..parcel }));
        self.work_bins.append(&mut branch.work_bins);
        self.hub_bins.append(&mut branch.hub_bins);
        self.inferences.append(&mut branch.inferences);
        self.split_links += branch.split_links;
        branch.reaches_back.into_iter().for_each(|(from, to)| _ = self.split([from, to]));
        offsets
    }

    pub fn bins(&self) -> &Bins {
        &self.bins
    }

    pub fn hub_count(&self) -> u32 {
        self.hub_bins.len() as u32
    }

    #[inline]
    pub fn add_work(&mut self, work: Work) -> WorkId {
        let id = WorkId(self.work_bins.len() as u32);
        let times = [work.start_ns, work.end_ns.max(work.start_ns)];
        let bins = times.map(|time_ns| self.bins.of(time_ns, &mut self.last_bin));
        self.work_bins.push(bins);
        let split = self.split(bins);
        self.write(&Record::Work(id, work, split), bins);
        id
    }

    /// The start stays in its bin.
    pub fn correct(&mut self, start: Start) {
        let [bin, _] = self.work_bins[start.work.0 as usize];
        self.write(&Record::Start(start), [bin; 2]);
    }

    /// Makes the hubs as many as `count`. `links` have all the causes of the new ones.
    pub fn add_hubs(&mut self, count: u32, links: &[Link]) {
        let first = self.hub_count();
        self.hub_bins.resize(count.max(first) as usize, 0);
        let cause = |link: &Link| match link.to {
            Point::Hub(hub) if hub.0 >= first => Some((hub.0 as usize, link.from)),
            _ => None,
        };
        let mut of_hubs = Vec::new();
        for (hub, from) in links.iter().filter_map(cause) {
            match from {
                Point::Hub(_) => of_hubs.push((hub, from)),
                _ => self.hub_bins[hub] = self.bin(from).max(self.hub_bins[hub]),
            }
        }
        of_hubs.sort_unstable();
        for (hub, from) in of_hubs {
            self.hub_bins[hub] = self.bin(from).max(self.hub_bins[hub]);
        }
    }

    #[inline]
    pub fn add_link(&mut self, &Link { kind, from, to, inferred }: &Link) {
        let bins = [self.bin(from), self.bin(to)];
        let (split, number) = (self.split(bins), self.split_links);
        self.split_links += u64::from(split.is_some());
        let inference = inferred.map(|how| self.inference(how));
        self.write(&Record::Link { kind, from, to, inference, split, number }, bins);
    }

    pub fn add_wait(&mut self, wait: &Wait) {
        let bin = self.bins.of(wait.start_ns, &mut self.last_bin);
        let parcel = self.open.entry((bin, Contents::Waits)).or_default();
        parcel.cursor.write_wait(wait, &mut parcel.out);
        parcel.records += 1;
    }

    /// Frees what it takes to write more to the bins that have been used so far.
    pub fn close_parcels(&mut self) {
        for ((bin, contents), OpenParcel { records, mut out, .. }) in self.open.drain() {
            let (bytes, offsets) = (out.put_aside(&self.scratch), Offsets::default());
            self.parcels.push(Parcel { bin, contents, records, bytes, offsets });
        }
    }

    fn inference(&mut self, how: &'static str) -> u32 {
        let known = self.own_inferences.iter().find(|&&at| self.inferences[at as usize] == how);
        known.copied().unwrap_or_else(|| {
            self.inferences.push(how);
            self.own_inferences.push(self.inferences.len() as u32 - 1);
            self.inferences.len() as u32 - 1
        })
    }

    #[inline]
    fn bin(&mut self, point: Point) -> Bin {
        match point {
            Point::Moment(_, time_ns) => self.bins.of(time_ns, &mut self.last_bin),
            Point::Start(work) => self.work_bins[work.0 as usize][0],
            Point::End(work) => self.work_bins[work.0 as usize][1],
            Point::Hub(hub) => self.hub_bins[hub.0 as usize],
        }
    }

    #[inline]
    fn split(&mut self, [from, to]: [Bin; 2]) -> Split {
        if to < from {
            self.reaches_back.entry(from).and_modify(|bin| *bin = to.min(*bin)).or_insert(to);
        }
        (from != to).then_some([from, to])
    }

    #[inline(always)]
    fn write(&mut self, record: &Record, bins: [Bin; 2]) {
        for &bin in &bins[..1 + usize::from(bins[0] != bins[1])] {
            let parcel = self.open.entry((bin, Contents::WorkAndLinks)).or_default();
            parcel.cursor.write(record, &mut parcel.out);
            parcel.records += 1;
        }
    }
}
