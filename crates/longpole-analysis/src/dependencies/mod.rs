//! Finds what had to wait for what. Order within a thread needs no finding.

mod bins;
mod gpu;
mod host;
mod mpi;
pub(crate) mod shelf;
mod steps;

use std::collections::BTreeMap;

use longpole_trace::{Error, LaneId, NameId, Span, SyncStep, Trace};

use bins::Bins;
use shelf::{Offsets, Shelf};
use steps::Steps;

/// About so many records are worked on at once, unless a caller says otherwise.
pub(crate) const USUAL_STRIDE: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HubId(pub u32);

/// A kernel, copy or memset. Even its order within its stream takes a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work {
    pub lane: LaneId,
    pub name: NameId,
    pub start_ns: i64,
    pub end_ns: i64,
    /// The call that launched it, if that took most of a long time until its start.
    pub slow_call: Option<NameId>,
}

impl Work {
    fn of(&Span { lane, name, start_ns, end_ns, .. }: &Span) -> Self {
        Self { lane, name, start_ns, end_ns, slow_call: None }
    }
}

/// Corrects a [`Work`], if it overlapped what it followed or its launch was slow.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    work: WorkId,
    at_ns: i64,
    slow_call: Option<NameId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Point {
    /// On a thread.
    Moment(LaneId, i64),
    Start(WorkId),
    End(WorkId),
    /// Is reached with the last of its causes. It spares linking many to many. Hubs may be
    /// linked to later hubs.
    Hub(HubId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LinkKind {
    Spawn,
    Join,
    Lock,
    Signal,
    Barrier,
    Message,
    /// Of MPI, NCCL or RCCL.
    Collective,
    /// From the start of a call to the start of its work.
    Launch,
    /// From the end of work to the start of the next in its stream.
    StreamOrder,
    /// Between other work: events, the default stream, graphs.
    DeviceDependency,
    /// From the end of work to the return of a call.
    DeviceSync,
}

impl LinkKind {
    pub(crate) const ALL: [Self; 11] = [
        Self::Spawn,
        Self::Join,
        Self::Lock,
        Self::Signal,
        Self::Barrier,
        Self::Message,
        Self::Collective,
        Self::Launch,
        Self::StreamOrder,
        Self::DeviceDependency,
        Self::DeviceSync,
    ];
}

/// `to` could not come before `from`. The times may say otherwise, and the path then counts that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub kind: LinkKind,
    pub from: Point,
    pub to: Point,
    /// How it was deduced, if the trace does not state it: "from the order of calls".
    pub inferred: Option<&'static str>,
}

/// A stretch in which a thread did nothing but wait. Links lead to its end. Whatever lies strictly
/// inside it, other waits too, is part of the waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait {
    pub lane: LaneId,
    pub start_ns: i64,
    pub end_ns: i64,
    pub call: Option<NameId>,
}

impl Wait {
    fn of(step: &SyncStep) -> Self {
        Self { lane: step.lane, start_ns: step.start_ns, end_ns: step.end_ns, call: step.name }
    }
}

/// From a thread's first moment to its last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    pub lane: LaneId,
    pub start_ns: i64,
    pub end_ns: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Dependencies {
    pub lives: Vec<Life>,
    pub work: Vec<Work>,
    pub links: Vec<Link>,
    /// One that no link leads to waited for something that the trace does not show.
    pub waits: Vec<Wait>,
    pub hubs: u32,
    /// The moments that the run could not end before, apart from the ends of GPU work.
    pub ends: Vec<(LaneId, i64)>,
    /// Counts by what was counted: "messages that nobody received".
    pub problems: BTreeMap<&'static str, u64>,
}

impl Dependencies {
    /// Holds them all. The critical path does not need that.
    pub fn find(trace: &Trace) -> Result<Self, Error> {
        let mut shelf = Shelf::default();
        let mut found = Self::find_onto(trace, USUAL_STRIDE, &mut shelf)?;
        for compartment in shelf.divide(usize::MAX) {
            let portion = compartment.unpack();
            found.links = portion.links.into_iter().map(|(link, _)| link).collect();
            (found.work, found.hubs, found.waits) =
                (portion.work, portion.hubs, compartment.waits());
        }
        Ok(found)
    }

    /// Puts the work, hubs, links and waits on an empty shelf, and returns the rest.
    pub(crate) fn find_onto(
        trace: &Trace,
        stride: usize,
        shelf: &mut Shelf,
    ) -> Result<Self, Error> {
        let (steps, mut branch) = (Steps::read(trace, shelf.bins())?, shelf.branch());
        let (found, of_mpi) = rayon::join(
            || gpu::find(trace, &steps, stride, shelf),
            || {
                mpi::find(&trace.catalog, &steps, stride, |some| {
                    some.move_onto(&mut branch);
                    branch.close_parcels();
                })
            },
        );
        let (mut found, offsets) = (found?, shelf.append(branch));
        found.append(of_mpi, offsets);
        found.hubs = shelf.hub_count();
        let Steps { held, of_threads, .. } = steps;
        host::find(trace, (&held, &of_threads), &mut found, &mut |some| {
            if some.links.len() + some.waits.len() >= stride {
                some.move_onto(shelf);
            }
        })?;
        found.move_onto(shelf);
        Ok(found)
    }

    /// Leaves no work, links or waits. If there is work, the shelf must have none.
    pub(crate) fn move_onto(&mut self, shelf: &mut Shelf) {
        self.work.drain(..).for_each(|work| _ = shelf.add_work(work));
        shelf.add_hubs(self.hubs, &self.links);
        self.links.drain(..).for_each(|link| shelf.add_link(&link));
        self.waits.drain(..).for_each(|wait| shelf.add_wait(&wait));
    }

    /// Shows only the messages and collectives, some at a time. The links of each hub come together.
    pub(crate) fn between_ranks(trace: &Trace, mut take: impl FnMut(&Self)) -> Result<(), Error> {
        let mut of_gpus = Self::default();
        gpu::find_collectives(trace, &mut of_gpus)?;
        take(&std::mem::take(&mut of_gpus));
        let steps = Steps::read(trace, &Bins::new(trace, USUAL_STRIDE))?;
        mpi::find(&trace.catalog, &steps, USUAL_STRIDE, |some| {
            take(some);
            some.links.clear();
            some.waits.clear();
        });
        Ok(())
    }

    /// Takes the links and problems that go with a branch of a shelf.
    fn append(&mut self, other: Self, offsets: Offsets) {
        let link = |it: Link| Link { from: offsets.point(it.from), to: offsets.point(it.to), ..it };
        self.links.extend(other.links.into_iter().map(link));
        other.problems.into_iter().for_each(|(what, count)| self.count_problem(what, count));
    }

    pub fn add_work(&mut self, work: Work) -> WorkId {
        self.work.push(work);
        WorkId(self.work.len() as u32 - 1)
    }

    pub fn add_hub(&mut self) -> Point {
        self.hubs += 1;
        Point::Hub(HubId(self.hubs - 1))
    }

    /// Returns the point that the wait's causes are to be linked to.
    pub fn add_wait(&mut self, wait: Wait) -> Point {
        if self.waits.last() != Some(&wait) {
            self.waits.push(wait);
        }
        Point::Moment(wait.lane, wait.end_ns)
    }

    pub fn link(&mut self, kind: LinkKind, from: Point, to: Point) {
        self.links.push(Link { kind, from, to, inferred: None });
    }

    pub fn infer(&mut self, kind: LinkKind, from: Point, to: Point, how: &'static str) {
        self.links.push(Link { kind, from, to, inferred: Some(how) });
    }

    fn count_problem(&mut self, what: &'static str, count: u64) {
        if count > 0 {
            *self.problems.entry(what).or_default() += count;
        }
    }
}
