//! What GPU work waited for, and what waited for it.
//!
//! `activity` reads the work and the calls. `calls` and `streams` bring every source to one form,
//! `replay` follows that form as a driver would, and `collectives` links the ranks.

mod activity;
mod arguments;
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
use rayon::prelude::*;

use super::Dependencies;
use activity::Activity;
pub use collectives::find as find_collectives;
use replay::Start;

/// `steps` are in the order of their starts.
pub fn find(trace: &Trace, steps: &[SyncStep], found: &mut Dependencies) -> Result<(), Error> {
    let (mut processes, kernels) = activity::read(trace, steps, found)?;
    host_functions::find_handovers(&trace.catalog, steps, &mut processes);
    let link = |activity: &mut Activity| {
        let mut activity = std::mem::take(activity);
        calls::normalise(&mut activity);
        let mut plan = streams::plan(&trace.catalog, &mut activity);
        default_stream::infer_kinds(&mut plan, &activity.calls);
        replay::run(&plan, &activity)
    };
    // A few at a time, and each is freed when done, so that the links can take its memory.
    for some in processes.chunks_mut(rayon::current_num_threads()) {
        for (links, starts) in some.par_iter_mut().map(link).collect::<Vec<_>>() {
            found.append(links);
            for Start { work, at_ns, slow_call } in starts {
                let work = &mut found.work[work.0 as usize];
                (work.start_ns, work.slow_call) = (at_ns, slow_call);
            }
        }
    }
    collectives::link(&trace.catalog, kernels, found);
    Ok(())
}
