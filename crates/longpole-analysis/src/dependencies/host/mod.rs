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
use idling::Idling;

/// `steps` are in the order of their starts.
pub fn find(trace: &Trace, steps: &[SyncStep], found: &mut Dependencies) -> Result<(), Error> {
    let catalog = &trace.catalog;
    let scopes = Scopes::new(catalog);
    wakes::find(catalog, &scopes, steps, found);
    barriers::find(&scopes, steps, found);
    let idling = Idling::new(steps);
    let extents = threads::find(trace, steps, &idling, found)?;
    children::find(catalog, steps, &extents, &idling, found);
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
