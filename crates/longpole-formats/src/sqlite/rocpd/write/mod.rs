mod agents;
mod counters;
mod inserter;
mod records;
mod rows;
mod run;
mod schema;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use longpole_trace::ProcessId;
use rusqlite::{Connection, OpenFlags};

use crate::sqlite::file;
use crate::{Error, Export, Output};
use counters::Measurements;
use inserter::Inserter;
use run::Run;

fn failed(cause: rusqlite::Error) -> Error {
    match cause.sqlite_error_code() {
        // SQLite says no more than that.
        Some(rusqlite::ErrorCode::SystemIoFailure) => {
            io::Error::other(format!("{cause}, which may come from a quota or `ulimit -f`")).into()
        }
        _ => io::Error::other(cause).into(),
    }
}

pub fn write(export: &Export, output: &Output) -> Result<(), Error> {
    let measurements = Measurements::by_process(export.trace)?;
    let mut groups = group_processes(export, measurements.keys().copied());
    if groups.is_empty() {
        groups.push(Vec::new());
    }
    let guids: Vec<_> = groups.iter().map(|group| guid(export, group)).collect();

    // This also empties the file, should the format be asked for twice.
    output.create("_results.db")?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
        | OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(file::uri(&output.path("_results.db")), flags)
        .map_err(failed)?;
    let begin =
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA foreign_keys = OFF; BEGIN";
    connection
        .execute_batch(begin)
        .and_then(|()| schema::create(&connection, &guids))
        .map_err(failed)?;

    let inserter = Inserter::start(connection)?;
    let sent = send_rows(export, groups.iter().zip(&guids), measurements, &inserter);
    inserter.finish().and(sent)
}

fn send_rows<'a>(
    export: &Export,
    groups: impl Iterator<Item = (&'a Vec<ProcessId>, &'a String)>,
    mut measurements: BTreeMap<ProcessId, Measurements>,
    inserter: &Inserter,
) -> Result<(), Error> {
    let batches = export.batches_by_process();
    for (group, guid) in groups {
        let mut run = Run::new(inserter, export, guid);
        for &process in group {
            let mut measurements = measurements.remove(&process).unwrap_or_default();
            run.begin_process(process);
            export.visit_in_waves(&batches[&process], |records| {
                records.iter().for_each(|record| run.record(record, &mut measurements));
                inserter.check()
            })?;
            run.remaining_measurements(measurements);
        }
        run.rows.finish();
    }
    Ok(())
}

/// The ids of queues, streams and kernels are keys, so a process that has them needs tables of its
/// own. The others share a set, since a build may have thousands.
fn group_processes(
    export: &Export,
    measured: impl Iterator<Item = ProcessId>,
) -> Vec<Vec<ProcessId>> {
    let catalog = &export.trace.catalog;
    let on_gpu = catalog.lanes.rows().iter().filter(|lane| lane.kind.on_gpu());
    let apart: BTreeSet<_> = on_gpu.map(|lane| lane.process).chain(measured).collect();
    let others: Vec<_> =
        catalog.processes.iter().map(|(id, _)| id).filter(|id| !apart.contains(id)).collect();
    let groups = apart.into_iter().map(|process| vec![process]);
    groups.chain((!others.is_empty()).then_some(others)).collect()
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The same for the same trace, and different between traces, so that their files can be merged.
fn guid(export: &Export, group: &[ProcessId]) -> String {
    let process = group.first().map(|&id| &export.trace.catalog.processes[id]);
    let identity =
        process.map(|process| (&process.host, process.pid, process.rank, process.start_ns));
    let high = hash((group.first(), identity));
    let digits = format!("{high:016x}{:016x}", hash((high, export.trace.span_count())));
    // Version 8 is for UUIDs that are made in a way of one's own.
    format!(
        "{}-{}-8{}-8{}-{}",
        &digits[..8],
        &digits[8..12],
        &digits[13..16],
        &digits[17..20],
        &digits[20..]
    )
}
