//! Finds what had to wait for what. Order within a thread needs no finding.

mod gpu;
mod host;
mod mpi;
pub(crate) mod shelf;

use std::collections::BTreeMap;

use longpole_trace::{Error, LaneId, NameId, Span, SyncStep, Trace};
use rayon::prelude::*;

use shelf::{Bins, Shelf};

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

/// A stable sort that moves each step, which is large, only once.
fn steps_in_order(trace: &Trace) -> Result<Vec<SyncStep>, Error> {
    let steps = trace.rows::<SyncStep>()?;
    let mut keys: Vec<_> = steps.par_iter().map(|step| step.start_ns).zip(0..steps.len()).collect();
    keys.par_sort_unstable();
    Ok(keys.par_iter().map(|&(_, at)| steps[at].clone()).collect())
}

impl Dependencies {
    /// Holds them all. The critical path does not need that.
    pub fn find(trace: &Trace) -> Result<Self, Error> {
        let mut shelf = Shelf::new(Bins::default());
        let mut found = Self::find_onto(trace, USUAL_STRIDE, &mut shelf)?;
        for compartment in shelf.divide(usize::MAX, std::iter::empty()) {
            let portion = compartment.unpack();
            found.links = portion.links.into_iter().map(|(link, _)| link).collect();
            (found.work, found.hubs) = (portion.work, portion.hubs);
        }
        Ok(found)
    }

    /// Puts the work, hubs and links on an empty shelf, and returns the rest.
    pub(crate) fn find_onto(
        trace: &Trace,
        stride: usize,
        shelf: &mut Shelf,
    ) -> Result<Self, Error> {
        let (steps, mut of_mpi) = (steps_in_order(trace)?, Self::default());
        let (found, outcome) = rayon::join(
            || gpu::find(trace, &steps, stride, shelf),
            || mpi::find(trace, &steps, &mut of_mpi),
        );
        let mut found = found.and_then(|found| outcome.map(|()| found))?;
        let first_hub = found.hubs;
        found.hubs += of_mpi.hubs;
        found.append(of_mpi, |point| match point {
            Point::Hub(hub) => Point::Hub(HubId(first_hub + hub.0)),
            point => point,
        });
        host::find(trace, &steps, &mut found)?;
        drop(steps);
        found.move_onto(shelf);
        Ok(found)
    }

    /// Leaves no work and no links. If there is work, the shelf must have none.
    pub(crate) fn move_onto(&mut self, shelf: &mut Shelf) {
        std::mem::take(&mut self.work).into_iter().for_each(|work| _ = shelf.add_work(work));
        shelf.add_hubs(self.hubs, &self.links);
        std::mem::take(&mut self.links).iter().for_each(|link| shelf.add_link(link));
    }

    /// Only messages and collectives, which take far less memory than all GPU work does.
    pub(crate) fn between_ranks(trace: &Trace) -> Result<Self, Error> {
        let mut found = Self::default();
        gpu::find_collectives(trace, &mut found)?;
        mpi::find(trace, &steps_in_order(trace)?, &mut found)?;
        Ok(found)
    }

    /// Takes the links, waits and problems that another core found.
    fn append(&mut self, mut other: Self, renumber: impl Fn(Point) -> Point) {
        let link = |link: Link| Link { from: renumber(link.from), to: renumber(link.to), ..link };
        self.links.extend(other.links.into_iter().map(link));
        self.waits.append(&mut other.waits);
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
