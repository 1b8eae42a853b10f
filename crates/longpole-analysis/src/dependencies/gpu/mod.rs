//! What GPU work waited for, and what waited for it.
//!
//! `activity` reads the work and the calls. `calls` and `streams` bring every source to one form,
//! `replay` follows that form as a driver would, and `collectives` links the ranks.

mod activity;
mod backlog;
mod calls;
mod chain;
mod collectives;
mod default_stream;
mod host_functions;
mod host_waits;
mod marks;
mod replay;
mod roles;
mod streams;
mod timeline;

use longpole_trace::{Error, SyncStep, Trace};

use super::Dependencies;
pub use collectives::find as find_collectives;

/// `steps` are in the order of their starts.
pub fn find(trace: &Trace, steps: &[SyncStep], found: &mut Dependencies) -> Result<(), Error> {
    let (mut processes, kernels) = activity::read(trace, steps, found)?;
    host_functions::find_handovers(&trace.catalog, steps, &mut processes);
    for mut activity in processes {
        calls::normalise(&mut activity);
        let mut plan = streams::plan(&trace.catalog, &mut activity);
        default_stream::infer_kinds(&mut plan, &activity.calls);
        replay::run(&plan, &activity, found);
    }
    collectives::link(&trace.catalog, kernels, found);
    Ok(())
}
