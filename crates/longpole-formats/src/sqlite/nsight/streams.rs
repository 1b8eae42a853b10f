//! Nsight's records of streams, events and waits for them.

use foldhash::HashMap;
use longpole_trace::{Detail, Domain, LaneKind, StreamKind, Value};

use super::gpu::{add, own_gpu};
use super::session::{GlobalId, Session, correlation};
use crate::sqlite::database::Database;
use crate::sqlite::row::Row;

/// By `syncType`, as Nsight shows them.
const WAITS: [&str; 5] =
    ["Unknown", "Event sync", "Stream wait sync", "Stream sync", "Context sync"];

struct Record {
    correlation: u64,
    stream: u32,
    /// Newer releases give it to a record and to the waits for that record.
    sync_id: Option<i64>,
}

fn event(row: &Row) -> Option<(GlobalId, i64)> {
    Some((GlobalId::of(row, "globalPid").process(), row.int("eventId")?))
}

/// A wait for an event says where that was recorded, in PyTorch's words.
pub fn read_waits(database: &Database, table: &str, session: &mut Session) {
    let mut records: HashMap<_, Vec<Record>> = HashMap::default();
    database.rows("CUPTI_ACTIVITY_KIND_CUDA_EVENT", |row| {
        let (correlation, stream) = (correlation(row)?, row.number("streamId")?);
        let record = Record { correlation, stream, sync_id: row.int("eventSyncId") };
        records.entry(event(row)?).or_default().push(record);
        Some(())
    });
    records.values_mut().for_each(|all| all.sort_unstable_by_key(|record| record.correlation));
    let record_of = |row: &Row| {
        let (all, own) = (records.get(&event(row)?)?, correlation(row)?);
        let earlier = &all[..all.partition_point(|record| record.correlation < own)];
        let is_it =
            |it: &&Record| it.sync_id.zip(row.int("eventSyncId")).is_none_or(|(a, b)| a == b);
        earlier.last().filter(is_it)
    };
    database.records(table, |row| {
        let gpu = own_gpu(row, session)?;
        let wait = row.number("syncType").and_then(|kind: usize| WAITS.get(kind));
        let name =
            session.builder.name(Domain::Synchronization, wait.unwrap_or(&WAITS[0]).as_bytes());
        let given = record_of(row).into_iter().flat_map(|record| {
            [
                ("wait_on_stream", Value::Int(record.stream.into())),
                ("wait_on_cuda_event_record_corr_id", Value::Uint(record.correlation)),
            ]
        });
        let detail = Detail { arguments: session.arguments(given), ..Detail::default() };
        add(row, session, gpu, name, detail)
    });
}

/// Says of each stream how it is ordered with the default stream.
pub fn describe(database: &Database, session: &mut Session) {
    let mut kinds = HashMap::default();
    let mut note = |row: &Row, column, kind| {
        kinds.insert((row.number::<u32>("processId")?, row.number::<u64>(column)?), kind);
        Some(())
    };
    database.rows("TARGET_INFO_CUDA_STREAM", |row| {
        // By `ENUM_CUPTI_STREAM_TYPE`, whose "default" is a stream made with no flags.
        let all = [StreamKind::Blocking, StreamKind::NonBlocking, StreamKind::Default];
        note(row, "streamId", *all.get(row.number::<usize>("flag")?.checked_sub(1)?)?)
    });
    for (table, column) in [
        ("TARGET_INFO_CUDA_NULL_STREAM", "streamId"),
        ("TARGET_INFO_CUDA_CONTEXT_INFO", "nullStreamId"),
    ] {
        database.rows(table, |row| note(row, column, StreamKind::Default));
    }
    let catalog = &mut session.builder.catalog;
    for lane in catalog.lanes.edit_all().filter(|lane| lane.kind == LaneKind::Stream) {
        lane.stream_kind = kinds.get(&(catalog.processes[lane.process].pid, lane.number)).copied();
    }
}
