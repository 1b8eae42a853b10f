//! Links MPI's sends to their receives, and the ranks of each collective to each other.
//!
//! What belongs together follows from the order within each rank. Only links that are marked as
//! inferred depend on comparing two ranks' clocks. An operation is held until all that it belongs
//! with has come.

mod collectives;
mod jobs;
mod messages;
mod operations;
mod polls;
mod senders;
#[cfg(test)]
mod tests;

use longpole_trace::{Action, Catalog};

use super::Dependencies;
use super::steps::Steps;
use collectives::Collectives;
use messages::Messages;
use operations::Operations;

/// Lets `drain` take out what it wants after about every `stride` operations, and returns the rest.
pub fn find(
    catalog: &Catalog,
    steps: &Steps,
    stride: usize,
    mut drain: impl FnMut(&mut Dependencies),
) -> Dependencies {
    let mut found = Dependencies::default();
    if !steps.held.iter().any(|step| is_mpi(step.action)) {
        return found;
    }
    let ranks = jobs::ranks(catalog, &steps.held);
    let mut operations = Operations::new(catalog, &ranks);
    let (mut messages, mut collectives) = (Messages::new(&ranks), Collectives::new(&ranks));
    let (mut parts, mut due) = (steps.of_mpi.parts().peekable(), stride);
    while let Some(part) = parts.next() {
        part.for_each(|step| operations.add(&step, &mut found));
        let is_last = parts.peek().is_none();
        if operations.count() >= due || is_last {
            operations.settle(is_last, &mut found);
            messages.link(&operations.held, is_last, &mut found);
            collectives.link(&mut operations.held, is_last, &mut found);
            operations.held.retain(|operation| !operation.is_done.get());
            due = operations.count().saturating_mul(2).saturating_add(stride);
            drain(&mut found);
        }
    }
    messages.senders.link(stride, &mut found, drain);
    found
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
