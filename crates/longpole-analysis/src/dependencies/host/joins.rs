//! Links each thread's end to the thread that joined it, unless it only idled until it was told to end.

use foldhash::HashMap;
use longpole_trace::{Action, Id, SyncStep, Trace};

use super::idling::{self, Idling, Pause};
use super::wakes::Signalled;
use crate::dependencies::{Dependencies, Life, LinkKind, Point, Wait};

pub fn link(
    trace: &Trace,
    steps: &[SyncStep],
    lives: &[Option<Life>],
    (idling, signalled): (&Idling, &Signalled),
    found: &mut Dependencies,
) {
    let handle = |step: &SyncStep| (trace.catalog.lanes[step.lane].process, step.object);
    let mut ends = HashMap::<_, Vec<_>>::default();
    for step in steps.iter().filter(|step| step.action == Action::End) {
        ends.entry(handle(step)).or_default().push(step);
    }
    let mut last_sleeper_joins = HashMap::default();
    for join in steps.iter().filter(|step| step.action == Action::Join) {
        let to = found.add_wait(Wait::of(join));
        let ends = ends.get(&handle(join)).map_or(&[][..], Vec::as_slice);
        let Some(end) = ends[..ends.partition_point(|end| end.start_ns <= join.end_ns)].last()
        else {
            continue;
        };
        let life = lives[end.lane.index()].unwrap_or(Life {
            lane: end.lane,
            start_ns: end.start_ns,
            end_ns: end.start_ns,
        });

        let end = Point::Moment(life.lane, life.end_ns.min(join.end_ns));
        if let Some(wait) = polling_until(&life, join, idling) {
            const HOW: &str =
                "waits for threads, from one that slept by turns until it joined them";
            let to = found.add_wait(wait);
            found.infer(LinkKind::Join, end, to, HOW);
            continue;
        }

        // A helper that idles until it is told to stop would else take the whole path with it.
        let pauses = idling.within(life.lane, life.start_ns, life.end_ns);
        let sleeps = Vec::from_iter(pauses.iter().filter(|pause| pause.is_timed()));
        let is_sleeper = sleeps.len() >= idling::FEWEST_SLEEPS
            && idling::share(sleeps.iter().copied(), life.start_ns, life.end_ns)
                >= idling::SLEEPERS_SHARE;
        let earlier_ns =
            if is_sleeper { last_sleeper_joins.insert(join.lane, join.end_ns) } else { None };
        let is_joined_since = |time_ns| (time_ns..=life.end_ns).contains(&join.start_ns);
        let ends_with = |last: &Pause, part| life.end_ns - last.end_ns <= last.length_ns() / part;
        let was_in_last_round = is_sleeper
            && sleeps.last_chunk().is_some_and(|[previous, last]| {
                // Threads that sleep alike and end together are workers.
                is_joined_since(previous.end_ns)
                    && ends_with(last, 2)
                    && earlier_ns.is_none_or(|time_ns| time_ns < last.start_ns)
            });
        let was_in_blind_poll = pauses.last().is_some_and(|last| {
            last.action == Action::Poll
                && is_joined_since(last.start_ns)
                && ends_with(last, 10)
                && !signalled.has(life.lane, last.end_ns)
        });
        if !(was_in_last_round || was_in_blind_poll) {
            found.link(LinkKind::Join, end, to);
        }
    }
}

/// A thread that looks at a flag between short sleeps, and joins as soon as it is set, has waited all along.
fn polling_until(life: &Life, join: &SyncStep, idling: &Idling) -> Option<Wait> {
    const FEWEST_POLLS: i64 = 10;
    let pauses = idling.within(join.lane, life.start_ns, join.start_ns);
    let pauses = &pauses[..=pauses.iter().rposition(Pause::is_timed)?];
    let last = pauses.last()?;
    // A thread takes a moment from the flag to its end. But one that wakes after the last sleep was told to end.
    let was_woken =
        life.end_ns > last.end_ns && !idling.within(life.lane, last.end_ns, life.end_ns).is_empty();
    if was_woken || life.end_ns < last.start_ns || life.end_ns - last.end_ns > last.length_ns() {
        return None;
    }
    // It may show the progress in between, for which it blocks briefly.
    let is_in_loop = |pause: &&Pause| {
        pause.start_ns >= life.start_ns
            && (pause.is_timed() || pause.length_ns() < last.length_ns() / 2)
    };
    let pauses = idling::since_last_exchange(pauses).iter().rev().take_while(is_in_loop);
    let polls = pauses.filter(|pause| pause.is_timed());
    let start_ns = polls.clone().last()?.start_ns;
    let is_polling = polls.clone().count() as i64 >= FEWEST_POLLS
        && last.length_ns() <= (join.start_ns - start_ns) / FEWEST_POLLS
        && join.start_ns - last.end_ns <= last.length_ns()
        && idling::share(polls, start_ns, join.start_ns) >= 0.9;
    is_polling.then_some(Wait { start_ns, ..Wait::of(join) })
}
