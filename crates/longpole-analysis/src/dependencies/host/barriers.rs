//! Links everybody's arrival at a barrier to everybody's leaving it.

use foldhash::HashMap;
use longpole_trace::{Action, SyncStep};
use rayon::prelude::*;

use super::{Drain, Scopes};
use crate::dependencies::steps::StepTape;
use crate::dependencies::{Dependencies, LinkKind, Point, Wait};

struct Arrival {
    /// Counts the barriers, of which one with numbered and other rounds is two.
    barrier: u32,
    round: u64,
    is_numbered: bool,
    /// Else it went on at once.
    has_waited: bool,
    wait: Wait,
}

pub fn find(scopes: &Scopes, steps: &StepTape, found: &mut Dependencies, drain: Drain) {
    let mut barriers = HashMap::default();
    let arrival = |step: SyncStep| {
        let (is_numbered, next) = (step.request.is_some(), barriers.len() as u32);
        Arrival {
            barrier: *barriers.entry((scopes.object(&step), is_numbered)).or_insert(next),
            round: step.request.unwrap_or(0),
            is_numbered,
            has_waited: step.action == Action::Barrier,
            wait: Wait::of(&step),
        }
    };
    let is_arrival = |step: &SyncStep| matches!(step.action, Action::Barrier | Action::Arrive);
    let mut arrivals: Vec<_> = steps.iter().filter(is_arrival).map(arrival).collect();
    let key = |arrival: &Arrival| (arrival.barrier, arrival.round);
    arrivals.par_sort_by_key(key);
    for mut unmatched in arrivals.chunk_by(|a, b| key(a) == key(b)) {
        while let [first, others @ ..] = unmatched {
            // All of a round arrive before any leaves.
            let mut first_exit_ns = first.wait.end_ns;
            let is_in_round = |arrival: &&Arrival| {
                let is_in_time = arrival.wait.start_ns < first_exit_ns;
                first_exit_ns = first_exit_ns.min(arrival.wait.end_ns);
                is_in_time || arrival.is_numbered
            };
            let (round, later) =
                unmatched.split_at(1 + others.iter().take_while(is_in_round).count());
            link_round(round, found);
            drain(found);
            unmatched = later;
        }
    }
}

fn link_round(round: &[Arrival], found: &mut Dependencies) {
    let [_, .., last] = round else { return };
    let hub = found.add_hub();
    for &Arrival { wait, has_waited, .. } in round {
        found.link(LinkKind::Barrier, Point::Moment(wait.lane, wait.start_ns), hub);
        if has_waited {
            let to = found.add_wait(wait);
            // A thread may break off its wait to run a task.
            if wait.end_ns >= last.wait.start_ns && wait.end_ns > wait.start_ns {
                found.link(LinkKind::Barrier, hub, to);
            }
        }
    }
}
