//! Dependencies between the threads and processes of a host.

mod background;
mod barriers;
mod children;
mod idling;
mod imported;
mod joins;
mod monitors;
mod threads;
mod wakes;

use foldhash::HashMap;
use longpole_trace::{Catalog, Error, Id, LaneId, ProcessId, SyncStep, Trace};

use super::Dependencies;
use super::steps::StepTape;
use idling::Idling;

/// Is called now and then when no hub lacks a cause, and may take the links and waits out.
type Drain<'a> = &'a mut dyn FnMut(&mut Dependencies);

/// Takes [`super::steps::Steps::held`] and the steps of threads.
pub fn find(
    trace: &Trace,
    (held, all): (&[SyncStep], &StepTape),
    found: &mut Dependencies,
    drain: Drain,
) -> Result<(), Error> {
    let catalog = &trace.catalog;
    let scopes = Scopes::new(catalog);
    let (signalled, idling) = (wakes::find(catalog, &scopes, all, found, drain), Idling::new(all));
    barriers::find(&scopes, all, found, drain);
    let extents = threads::find(trace, held, (&idling, &signalled), found)?;
    children::find(catalog, held, &extents, (&idling, &signalled), found);
    imported::find(trace, found)
}

/// Where an object's number means the same thing: in its process, or on its host.
struct Scopes<'a> {
    catalog: &'a Catalog,
    /// For each process, the first of its host.
    hosts: Vec<ProcessId>,
}

type Object = (ProcessId, u64);

impl<'a> Scopes<'a> {
    fn new(catalog: &'a Catalog) -> Self {
        let mut firsts = HashMap::default();
        let hosts = catalog
            .processes
            .iter()
            .map(|(id, process)| *firsts.entry(&process.host).or_insert(id));
        Self { catalog, hosts: hosts.collect() }
    }

    fn host(&self, lane: LaneId) -> ProcessId {
        self.hosts[self.catalog.lanes[lane].process.index()]
    }

    fn object(&self, step: &SyncStep) -> Object {
        match step.object & SyncStep::SHARED {
            0 => (self.catalog.lanes[step.lane].process, step.object),
            _ => (self.host(step.lane), step.object),
        }
    }
}
