//! Tells when two sources hold the same run, so that it counts once.

use std::cmp::Reverse;
use std::path::PathBuf;

use longpole_trace::{
    Columns, DispatchCounter, Domain, Event, PcSample, Process, ProcessId, Spans, Trace,
};

use crate::{Error, Format, Source};

const SAMPLES: usize = 32;

/// A record's process and times. No other run has records at the very same nanoseconds.
type Mark = (ProcessId, i64, i64);

/// Keeps the source with the most records of each run. Returns those in their order, and then the
/// others, each with the path of the one that stands for it.
pub fn without_duplicates(
    sources: Vec<Source>,
) -> Result<(Vec<Source>, Vec<(Source, PathBuf)>), Error> {
    if sources.len() < 2 {
        return Ok((sources, Vec::new()));
    }
    let mut ranked = Vec::new();
    for (position, source) in sources.into_iter().enumerate() {
        let events = event_marks(&source.trace)?;
        ranked.push((position, source, events));
    }
    // A recording has all that its exports have, whatever else they add up to.
    ranked.sort_by_key(|(_, source, events)| {
        let records = source.trace.span_count() + events.len() as u64;
        (
            source.format != Format::Recording,
            v1_order(source.format),
            Reverse(records),
            source.format,
        )
    });
    let (mut kept, mut left_out) = (Vec::<(usize, Source, Vec<Mark>)>::new(), Vec::new());
    for (position, source, events) in ranked {
        let (mut sample, mut original) = (None, None);
        for (_, other, other_events) in
            kept.iter().filter(|(_, other, _)| may_repeat(&source, other))
        {
            let sample = match &sample {
                Some(sample) => sample,
                None => sample.insert(sample_of(&source.trace, &events)?),
            };
            if is_same_v1_run(&source, other)
                || holds_most(other, other_events, &source.trace, sample)?
            {
                original = other.paths.last().cloned();
                break;
            }
        }
        match original {
            Some(original) => left_out.push((source, original)),
            None => kept.push((position, source, events)),
        }
    }
    kept.sort_by_key(|(position, ..)| *position);
    Ok((kept.into_iter().map(|(_, source, _)| source).collect(), left_out))
}

/// Two recordings are two runs, and the sets of CSV files are told apart by their names.
fn may_repeat(source: &Source, other: &Source) -> bool {
    source.format != other.format || !matches!(source.format, Format::Recording | Format::Csv)
}

fn v1_order(format: Format) -> Option<Format> {
    matches!(format, Format::V1Database | Format::V1Json | Format::V1Csv).then_some(format)
}

/// rocprof v1 rounds the times in its JSON, so its files go by their names.
fn is_same_v1_run(source: &Source, other: &Source) -> bool {
    let stem = |source: &Source| {
        let path = source.paths.first().filter(|_| v1_order(source.format).is_some())?;
        let path = if path.extension().is_some_and(|end| end == "gz") {
            path.with_extension("")
        } else {
            path.clone()
        };
        Some(path.with_extension(""))
    };
    stem(source).is_some() && stem(source) == stem(other)
}

/// Sorted by time.
fn event_marks(trace: &Trace) -> Result<Vec<Mark>, Error> {
    fn add<T: Event>(trace: &Trace, marks: &mut Vec<Mark>) -> Result<(), Error> {
        trace.visit_events(|event: T| {
            marks.extend(
                event.times().map(|(start_ns, end_ns)| (event.process(), start_ns, end_ns)),
            );
            Ok(())
        })
    }
    let mut marks = Vec::new();
    add::<DispatchCounter>(trace, &mut marks)?;
    add::<PcSample>(trace, &mut marks)?;
    marks.sort_unstable_by_key(|&(_, start_ns, _)| start_ns);
    Ok(marks)
}

/// Spread over the trace. It leaves out allocations, which not every format carries, if it can.
fn sample_of(trace: &Trace, events: &[Mark]) -> Result<Vec<Mark>, Error> {
    let (mut marks, mut allocations, mut spans) = (Vec::new(), Vec::new(), Spans::default());
    for batch in spread(trace.batches(), 4) {
        batch.load(Columns::Common, &mut spans)?;
        for span in spans.spans() {
            let domain = trace.catalog.names[span.name].domain;
            let is_memory = matches!(domain, Domain::MemoryAllocation | Domain::ScratchMemory);
            if is_memory { &mut allocations } else { &mut marks }.push((
                batch.process,
                span.start_ns,
                span.end_ns,
            ));
        }
    }
    let best = [&marks[..], events, &allocations].into_iter().find(|marks| !marks.is_empty());
    Ok(spread(best.unwrap_or_default(), SAMPLES).copied().collect())
}

fn spread<T>(items: &[T], count: usize) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(count).max(1))
}

fn holds_most(
    holder: &Source,
    events: &[Mark],
    trace: &Trace,
    sample: &[Mark],
) -> Result<bool, Error> {
    let could_be = |mine: ProcessId, theirs: ProcessId| {
        may_be_one(&trace.catalog.processes[mine], &holder.trace.catalog.processes[theirs])
    };
    let mut missing = sample.to_vec();
    missing.retain(|&(process, start_ns, end_ns)| {
        let from = events.partition_point(|event| event.1 < start_ns);
        let mut at_that_time = events[from..].iter().take_while(|event| event.1 == start_ns);
        !at_that_time.any(|event| event.2 == end_ns && could_be(process, event.0))
    });
    let mut spans = Spans::default();
    for batch in holder.trace.batches() {
        let may_hold = |&(process, start_ns, end_ns): &Mark| {
            batch.start_ns <= start_ns && end_ns <= batch.end_ns && could_be(process, batch.process)
        };
        if missing.iter().any(may_hold) {
            batch.load(Columns::Common, &mut spans)?;
            let holds = |mark: &Mark| {
                spans.spans().iter().any(|span| (span.start_ns, span.end_ns) == (mark.1, mark.2))
            };
            missing.retain(|mark| !(may_hold(mark) && holds(mark)));
        }
    }
    Ok(!sample.is_empty() && missing.len() * 2 <= sample.len())
}

fn may_be_one(a: &Process, b: &Process) -> bool {
    let has_real_pid =
        |process: &Process| (1..crate::export::FIRST_SPARE_PID).contains(&process.pid);
    match a.rank.zip(b.rank) {
        Some((a, b)) if a != b => false,
        _ => a.pid == b.pid || !has_real_pid(a) || !has_real_pid(b),
    }
}
