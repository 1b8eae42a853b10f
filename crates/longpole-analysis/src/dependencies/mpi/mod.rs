//! Links MPI's sends to their receives, and the ranks of each collective to each other.
//!
//! What belongs together follows from the order within each rank. Only links that are marked as
//! inferred depend on comparing two ranks' clocks.

mod collectives;
mod jobs;
mod messages;
mod operations;
mod polls;
#[cfg(test)]
mod tests;

use longpole_trace::{Action, Error, SyncStep, Trace};

use super::Dependencies;

/// `steps` are in the order of their starts.
pub fn find(trace: &Trace, steps: &[SyncStep], found: &mut Dependencies) -> Result<(), Error> {
    if !steps.iter().any(|step| is_mpi(step.action)) {
        return Ok(());
    }
    let ranks = jobs::ranks(&trace.catalog, steps);
    let (operations, calls) = operations::gather(&trace.catalog, steps, &ranks, found);
    messages::link(&operations, &calls, found);
    collectives::link(&operations, &calls, found);
    found.waits.extend(calls.iter().filter(|call| call.waited.get()).map(|call| call.wait));
    Ok(())
}

pub fn is_mpi(action: Action) -> bool {
    use Action::{Cancel, CollectFrom, Complete, Probe, Receive, Test};
    is_send(action)
        || is_collective(action)
        || matches!(action, Receive | Probe | Complete | Cancel | Test | CollectFrom)
}

fn is_send(action: Action) -> bool {
    matches!(action, Action::Send | Action::SynchronousSend | Action::BufferedSend)
}

fn is_collective(action: Action) -> bool {
    use Action::{Attend, Collect, Collective, Contribute, Meet, Scan};
    matches!(action, Collective | Contribute | Collect | Attend | Meet | Scan)
}
