//! Other tools do not record what threads wait for, so it is inferred from when they were busy.

use std::collections::BTreeMap;

use longpole_trace::{
    Batch, Catalog, Columns, Domain, Error, LaneId, Span, Spans, Trace, join_overlapping,
};

use super::threads::BY_MAIN_THREAD;
use super::wakes::last_wake;
use crate::dependencies::{Dependencies, Life, LinkKind, Point, Wait};

/// A shorter gap is the thread's own doing.
const SHORTEST_HAND_OVER_NS: i64 = 50_000;

struct Thread {
    life: Life,
    /// It does more than run Python or call the system, as idle helpers do.
    is_in_front: bool,
    /// Its operators and calls, joined.
    busy: Vec<(i64, i64)>,
    waits: Vec<Wait>,
    wakes: Vec<i64>,
}

pub fn find(trace: &Trace, found: &mut Dependencies) -> Result<(), Error> {
    let catalog = &trace.catalog;
    let mut imported = BTreeMap::<_, Vec<_>>::new();
    for batch in trace
        .batches()
        .iter()
        .filter(|batch| catalog.processes[batch.process].last_event_ns.is_some())
    {
        imported.entry(batch.process).or_default().push(batch);
    }
    for batches in imported.into_values() {
        let mut threads = survey(catalog, &batches)?;
        found.lives.extend(threads.iter().map(|thread| thread.life));
        if threads.iter().any(|thread| thread.is_in_front) {
            threads.retain(|thread| thread.is_in_front);
        }
        found.ends.extend(threads.iter().map(|thread| (thread.life.lane, thread.life.end_ns)));
        threads.sort_by_key(|thread| thread.life.start_ns);
        if threads.len() > 1 {
            link_hand_overs(&threads, found);
            link_wakes(&threads, found);
        }
    }
    Ok(())
}

fn survey(catalog: &Catalog, batches: &[&Batch]) -> Result<Vec<Thread>, Error> {
    let (mut threads, mut spans) = (BTreeMap::<LaneId, Thread>::new(), Spans::default());
    for batch in batches {
        batch.load(Columns::Common, &mut spans)?;
        for span in spans
            .spans()
            .iter()
            .filter(|span| span.depth == 0 && !catalog.lanes[span.lane].kind.on_gpu())
        {
            let Span { lane, start_ns, end_ns, .. } = *span;
            let thread = threads.entry(lane).or_insert_with(|| {
                let (busy, waits, wakes) = Default::default();
                Thread {
                    life: Life { lane, start_ns, end_ns },
                    is_in_front: false,
                    busy,
                    waits,
                    wakes,
                }
            });
            thread.life.start_ns = thread.life.start_ns.min(start_ns);
            thread.life.end_ns = thread.life.end_ns.max(end_ns);
            let name = &catalog.names[span.name];
            match name.domain {
                Domain::OsRuntime => match &*name.name {
                    "pthread_cond_signal" | "pthread_cond_broadcast" | "sem_post" => {
                        thread.wakes.push(start_ns)
                    }
                    "pthread_cond_wait"
                    | "pthread_cond_timedwait"
                    | "sem_wait"
                    | "sem_timedwait"
                    | "pthread_join" => {
                        thread.waits.push(Wait { lane, start_ns, end_ns, call: Some(span.name) })
                    }
                    _ => {}
                },
                Domain::Python
                | Domain::Other
                | Domain::MemoryAllocation
                | Domain::ScratchMemory => {}
                Domain::Marker => thread.is_in_front = true,
                _ => {
                    thread.is_in_front = true;
                    thread.busy.push((start_ns, end_ns));
                }
            }
        }
    }
    threads.values_mut().for_each(|thread| join_overlapping(&mut thread.busy));
    Ok(threads.into_values().collect())
}

/// One thread stops, another works through most of the gap and stops, and the first goes on: as
/// PyTorch's main thread and its autograd thread do. The first of `threads` began first.
fn link_hand_overs(threads: &[Thread], found: &mut Dependencies) {
    let mut stops: Vec<_> = (threads.iter().enumerate())
        .flat_map(|(index, thread)| thread.busy.iter().map(move |&(_, end_ns)| (end_ns, index)))
        .collect();
    stops.sort_unstable();
    let giver = |start_ns: i64, end_ns: i64| {
        let &(stop_ns, other) =
            stops[..stops.partition_point(|&(stop_ns, _)| stop_ns <= end_ns)].last()?;
        let busy = &threads[other].busy;
        let resumed_ns = busy.get(busy.partition_point(|&(_, end_ns)| end_ns <= start_ns))?.0;
        let is_busy_again = busy
            .get(busy.partition_point(|&(_, end_ns)| end_ns <= stop_ns))
            .is_some_and(|next| next.0 < end_ns);
        let fills_gap = resumed_ns >= start_ns && stop_ns - resumed_ns >= (end_ns - start_ns) / 2;
        (end_ns - start_ns >= SHORTEST_HAND_OVER_NS && fills_gap && !is_busy_again)
            .then_some(Point::Moment(threads[other].life.lane, stop_ns))
    };
    const HOW: &str = "hand-overs between threads, from one working while the other paused";
    let first = threads[0].life;
    for Thread { life, busy, .. } in threads {
        let begin = Point::Moment(life.lane, life.start_ns);
        match giver(first.start_ns, life.start_ns) {
            Some(from) => found.infer(LinkKind::Signal, from, begin, HOW),
            None if life.start_ns > first.start_ns => {
                let from = Point::Moment(first.lane, life.start_ns.min(first.end_ns));
                found.infer(LinkKind::Spawn, from, begin, BY_MAIN_THREAD);
            }
            None => {}
        }
        for (&(_, start_ns), &(end_ns, _)) in busy.iter().zip(busy.iter().skip(1)) {
            if let Some(from) = giver(start_ns, end_ns) {
                let to = found.add_wait(Wait { lane: life.lane, start_ns, end_ns, call: None });
                found.infer(LinkKind::Signal, from, to, HOW);
            }
        }
    }
}

/// Links the system's waits to the last signal, or end of a thread, that came during them.
fn link_wakes(threads: &[Thread], found: &mut Dependencies) {
    let of_thread = |thread: &Thread| {
        let times = thread.wakes.iter().copied().chain([thread.life.end_ns]);
        times.map(|time_ns| (time_ns, thread.life.lane)).collect::<Vec<_>>()
    };
    let mut wakes: Vec<_> = threads.iter().flat_map(of_thread).collect();
    wakes.sort_unstable();
    const HOW: &str = "threads' waits, from the last signal or end of a thread during them";
    for wait in threads.iter().flat_map(|thread| &thread.waits) {
        if let Some(from) = last_wake(&wakes, wait.lane, wait.start_ns..=wait.end_ns) {
            let to = found.add_wait(*wait);
            found.infer(LinkKind::Signal, from, to, HOW);
        }
    }
}
