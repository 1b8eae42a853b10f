//! Links everybody's arrival at a barrier to everybody's leaving it.

use longpole_trace::{Action, SyncStep};

use super::Scopes;
use crate::dependencies::{Dependencies, LinkKind, Point, Wait};

pub fn find(scopes: &Scopes, steps: &[SyncStep], found: &mut Dependencies) {
    let is_arrival = |step: &&SyncStep| matches!(step.action, Action::Barrier | Action::Arrive);
    let key = |step: &&SyncStep| (scopes.object(step), step.request);
    let mut arrivals: Vec<_> = steps.iter().filter(is_arrival).collect();
    arrivals.sort_by_key(key);
    for mut unmatched in arrivals.chunk_by(|a, b| key(a) == key(b)) {
        while let [first, others @ ..] = unmatched {
            // All of a round arrive before any leaves.
            let mut first_exit_ns = first.end_ns;
            let is_in_round = |step: &&&SyncStep| {
                let is_in_time = step.start_ns < first_exit_ns;
                first_exit_ns = first_exit_ns.min(step.end_ns);
                is_in_time || step.request.is_some()
            };
            let (round, later) =
                unmatched.split_at(1 + others.iter().take_while(is_in_round).count());
            link_round(round, found);
            unmatched = later;
        }
    }
}

fn link_round(round: &[&SyncStep], found: &mut Dependencies) {
    let [_, .., last] = round else { return };
    let hub = found.add_hub();
    for step in round {
        found.link(LinkKind::Barrier, Point::Moment(step.lane, step.start_ns), hub);
        if step.action == Action::Barrier {
            let to = found.add_wait(Wait::of(step));
            // A thread may break off its wait to run a task.
            if step.end_ns >= last.start_ns && step.end_ns > step.start_ns {
                found.link(LinkKind::Barrier, hub, to);
            }
        }
    }
}
