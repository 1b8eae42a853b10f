//! Tells when two sources hold the same process of the same run, so that it counts once.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use longpole_trace::{
    Batch, Columns, DispatchCounter, Domain, Event, Id, PcSample, Process, ProcessId, Spans, Trace,
};

use crate::export::FIRST_SPARE_PID;
use crate::{Error, Format, Source, csv};

const SAMPLES: usize = 9;

/// A record's start and end. No other process has records at the very same nanoseconds.
type Times = (i64, i64);

/// What one source holds of one process.
struct Part<'a> {
    source: &'a Source,
    position: usize,
    id: ProcessId,
    batches: Vec<&'a Batch>,
    /// Of its counters and PC samples, sorted.
    events: Vec<Times>,
}

/// Keeps each process from the source that has the most records of it. A source that is left with
/// none gets its `repeats`.
pub fn remove_duplicates(sources: &mut [Source]) -> Result<(), Error> {
    if sources.len() < 2 {
        return Ok(());
    }
    let mut parts = Vec::new();
    for (position, source) in sources.iter().enumerate() {
        parts.extend(parts_of(source, position)?);
    }
    parts.sort_by_cached_key(Part::preference);
    let mut outcomes = vec![Outcome::default(); sources.len()];
    let mut kept = Vec::<&Part>::new();
    for part in &parts {
        let outcome = &mut outcomes[part.position];
        match part.find_in(&kept)? {
            Some((original, holds_all)) if part.may_be_left_out_for(original) => {
                outcome.left_out.push(part.id);
                outcome.original = Some(original.path().into());
                outcome.warning = outcome.warning.take().or((!holds_all).then(|| {
                    let (mine, theirs) = (part.path().display(), original.path().display());
                    format!("{mine} was left out for {theirs}, which is of the same run but lacks some of its records. Give it alone to see them")
                }));
            }
            found => {
                outcome.warning = outcome.warning.take().or(found.map(|(original, _)| {
                    let (mine, theirs) = (part.path().display(), original.path().display());
                    format!("{mine} has the same times as {theirs}, and both were counted. If one is a copy, give only the other")
                }));
                outcome.keeps_records = true;
                kept.push(part);
            }
        }
    }
    for (source, Outcome { left_out, keeps_records, original, warning }) in
        sources.iter_mut().zip(outcomes)
    {
        if !left_out.is_empty() && keeps_records {
            source.trace = source.trace.of_processes(|id| !left_out.contains(&id));
        } else if !left_out.is_empty() {
            (source.trace, source.repeats) = (Trace::default(), original);
        }
        warning.into_iter().for_each(|warning| source.trace.health.warn(warning));
    }
    Ok(())
}

#[derive(Clone, Default)]
struct Outcome {
    left_out: Vec<ProcessId>,
    keeps_records: bool,
    original: Option<PathBuf>,
    warning: Option<String>,
}

/// Those that have records.
fn parts_of(source: &Source, position: usize) -> Result<Vec<Part<'_>>, Error> {
    fn add_events<T: Event>(trace: &Trace, parts: &mut [Part]) -> Result<(), Error> {
        trace.visit_events(|event: T| {
            parts[event.process().index()].events.extend(event.times());
            Ok(())
        })
    }
    let empty = |(id, _)| Part { source, position, id, batches: Vec::new(), events: Vec::new() };
    let mut parts: Vec<_> = source.trace.catalog.processes.iter().map(empty).collect();
    source
        .trace
        .batches()
        .iter()
        .for_each(|batch| parts[batch.process.index()].batches.push(batch));
    add_events::<DispatchCounter>(&source.trace, &mut parts)?;
    add_events::<PcSample>(&source.trace, &mut parts)?;
    parts.iter_mut().for_each(|part| part.events.sort_unstable());
    parts.retain(|part| part.records() > 0);
    Ok(parts)
}

impl Part<'_> {
    fn process(&self) -> &Process {
        &self.source.trace.catalog.processes[self.id]
    }

    fn path(&self) -> &Path {
        self.source.paths.last().map_or(Path::new(""), |path| path)
    }

    fn records(&self) -> usize {
        self.batches.iter().map(|batch| batch.rows).sum::<usize>() + self.events.len()
    }

    /// Least first. A recording has all that its exports have, and exports tend to lie in a folder
    /// below their originals.
    fn preference(&self) -> impl Ord + use<> {
        let format = self.source.format;
        let v1_format = is_v1(format).then_some(format);
        let depth = self.path().components().count();
        (
            format != Format::Recording,
            v1_format,
            Reverse(self.records()),
            self.is_loose_csv(),
            depth,
            format,
        )
    }

    fn is_loose_csv(&self) -> bool {
        self.source.format == Format::Csv && csv::prefix_of(self.path()).is_none()
    }

    /// Two sets of CSV files under the profiler's own names may be two processes that say too
    /// little of themselves. A recording always counts.
    fn may_be_left_out_for(&self, other: &Self) -> bool {
        let formats = [self.source.format, other.source.format];
        self.source.format != Format::Recording
            && (formats != [Format::Csv; 2] || self.is_loose_csv() || other.is_loose_csv())
    }

    /// The path without what the tool puts after the user's prefix.
    fn stem(&self) -> PathBuf {
        let path = self.path();
        let bare = if path.extension().is_some_and(|end| end == "gz") {
            path.with_extension("")
        } else {
            path.into()
        };
        let name = bare.file_stem().unwrap_or_default().to_string_lossy();
        let of_set = csv::prefix_of(path).filter(|_| self.source.format == Format::Csv);
        path.with_file_name(of_set.as_deref().or(name.strip_suffix("_results")).unwrap_or(&name))
    }

    fn may_be(&self, other: &Self) -> bool {
        let (mine, theirs) = (self.process(), other.process());
        let has_real_pid = |process: &Process| (1..FIRST_SPARE_PID).contains(&process.pid);
        let are_recordings = [self.source.format, other.source.format] == [Format::Recording; 2];
        // A pid that was taken from a file's name may be something else.
        let pids_agree = || {
            mine.pid == theirs.pid
                || !has_real_pid(mine)
                || !has_real_pid(theirs)
                || self.stem() == other.stem()
        };
        let number = |part: &Self| csv::prefix_of(part.path())?.parse::<u64>().ok();
        let are_numbered_apart =
            || number(self).zip(number(other)).is_some_and(|(mine, theirs)| mine != theirs);
        self.position != other.position
            && (!are_recordings || (mine.pid, mine.start_ns) == (theirs.pid, theirs.start_ns))
            && mine.rank.zip(theirs.rank).is_none_or(|(mine, theirs)| mine == theirs)
            && (self.source.format != other.source.format
                || mine.host == theirs.host
                || mine.host.is_empty()
                || theirs.host.is_empty())
            && pids_agree()
            && !are_numbered_apart()
    }

    /// The first that holds most of a sample of its records, and whether that holds all of them.
    fn find_in<'a>(&self, others: &[&'a Self]) -> Result<Option<(&'a Self, bool)>, Error> {
        let mut sample = None;
        for &other in others.iter().filter(|other| self.may_be(other)) {
            // rocprof v1 rounds the times in its JSON, so its files go by their names.
            if is_v1(self.source.format)
                && is_v1(other.source.format)
                && self.stem() == other.stem()
            {
                return Ok(Some((other, true)));
            }
            let sample: &Vec<Times> = match &sample {
                Some(sample) => sample,
                None => sample.insert(self.sample()?),
            };
            let mut misses = 0;
            for &times in sample {
                misses += usize::from(misses * 2 <= sample.len() && !other.holds(times)?);
            }
            if misses * 2 <= sample.len() {
                return Ok(Some((other, misses == 0)));
            }
        }
        Ok(None)
    }

    /// Spread over its time. It leaves out allocations, which not every format carries, if it can.
    fn sample(&self) -> Result<Vec<Times>, Error> {
        let (mut others, mut allocations, mut spans) = (Vec::new(), Vec::new(), Spans::default());
        for batch in spread(&self.batches) {
            batch.load(Columns::Common, &mut spans)?;
            for span in spans.spans() {
                let domain = self.source.trace.catalog.names[span.name].domain;
                let is_memory = matches!(domain, Domain::MemoryAllocation | Domain::ScratchMemory);
                if is_memory { &mut allocations } else { &mut others }
                    .push((span.start_ns, span.end_ns));
            }
        }
        let best =
            [&others, &self.events, &allocations].into_iter().find(|times| !times.is_empty());
        Ok(spread(best.unwrap_or(&others)).copied().collect())
    }

    fn holds(&self, times: Times) -> Result<bool, Error> {
        let mut spans = Spans::default();
        for batch in
            self.batches.iter().filter(|batch| batch.start_ns <= times.0 && times.1 <= batch.end_ns)
        {
            batch.load(Columns::Common, &mut spans)?;
            if spans.spans().iter().any(|span| (span.start_ns, span.end_ns) == times) {
                return Ok(true);
            }
        }
        Ok(self.events.binary_search(&times).is_ok())
    }
}

fn is_v1(format: Format) -> bool {
    matches!(format, Format::V1Database | Format::V1Json | Format::V1Csv)
}

fn spread<T>(items: &[T]) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(SAMPLES).max(1))
}
