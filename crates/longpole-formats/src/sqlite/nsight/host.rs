//! Nsight's records of what threads did.

use foldhash::{HashMap, HashSet};
use longpole_trace::{Detail, Domain, Name, NameId, Span, Value, text};

use super::session::{GlobalId, Session, correlation};
use crate::sqlite::database::Database;
use crate::sqlite::row::Row;

pub const MARKERS: &str = "NVTX_EVENTS";

fn add(row: &Row, session: &mut Session, name: NameId, detail: &Detail) -> Option<()> {
    // Where the end may be null, that is an instant.
    let start_ns = session.time(row, "start")?;
    let times = (start_ns, session.time(row, "end").unwrap_or(start_ns));
    let lane = session.thread(GlobalId::of(row, "globalTid"));
    session.span(lane, name, times, 0, detail);
    Some(())
}

pub fn cuda_call(row: &Row, session: &mut Session) -> Option<()> {
    /// Such a row repeats a call, to give it a call stack.
    const BACKTRACE: i64 = 67;
    if row.int("eventClass") == Some(BACKTRACE) {
        return Some(());
    }
    session.times(row)?;
    let function = without_version(session.strings.of(row, "nameId")?);
    let name = session.builder.name(Domain::CudaApi, function);
    let detail = Detail {
        correlation: correlation(row),
        result: row.int("returnValue"),
        ..Detail::default()
    };
    add(row, session, name, &detail)
}

/// CUPTI adds the release, as in `cudaMalloc_v3020`. The `_v2` of `cuMemAlloc_v2` is the API's own.
fn without_version(function: &[u8]) -> &[u8] {
    let digits = function.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let bare = function[..function.len() - digits].strip_suffix(b"_v");
    bare.filter(|_| digits >= 4).unwrap_or(function)
}

pub fn system_call(row: &Row, session: &mut Session) -> Option<()> {
    const PROFILING_STARTED: i64 = 31;
    const PROFILING_FINISHED: i64 = 32;
    if matches!(row.int("eventClass"), Some(PROFILING_STARTED | PROFILING_FINISHED)) {
        return Some(());
    }
    let name = session.builder.name(Domain::OsRuntime, session.strings.of(row, "nameId")?);
    add(row, session, name, &Detail { result: row.int("returnValue"), ..Detail::default() })
}

pub fn read_mpi_calls(database: &Database, table: &str, session: &mut Session) {
    const ARGUMENTS: [&str; 5] = ["size", "recvSize", "remoteRank", "rootRank", "tag"];
    // A call such as `MPI_Waitall` has a row for each of its requests.
    let mut seen = HashSet::default();
    database.records(table, |row| {
        let name = session.builder.name(Domain::MpiApi, session.strings.of(row, "textId")?);
        if !seen.insert((GlobalId::of(row, "globalTid"), name, row.int("start"), row.int("end"))) {
            return Some(());
        }
        let given = ARGUMENTS.iter().filter_map(|&name| Some((name, Value::Int(row.int(name)?))));
        let detail = Detail { arguments: session.arguments(given), ..Detail::default() };
        add(row, session, name, &detail)
    });
}

/// Such as a call of cuBLAS or cuDNN, or the profiler's own overhead.
pub fn other(row: &Row, table: &str, session: &mut Session) -> Option<()> {
    let name = session.other_name(row, table);
    add(row, session, name, &Detail::default())
}

#[derive(PartialEq)]
enum Event {
    Mark,
    PushedRange,
    StartedRange,
    ThreadName,
    DomainName,
}

impl Event {
    /// By `ENUM_NSYS_EVENT_TYPE`. The second numbers are those of NVTXT files.
    fn of(row: &Row) -> Option<Self> {
        Some(match row.int("eventType") {
            Some(34 | 65) => Self::Mark,
            Some(35 | 59 | 66 | 70) => Self::PushedRange,
            Some(37 | 60 | 68 | 71) => Self::StartedRange,
            Some(39) => Self::ThreadName,
            Some(75) => Self::DomainName,
            None if row.int("end").is_some() => Self::PushedRange,
            None => Self::Mark,
            Some(_) => return None,
        })
    }
}

pub fn read_markers(database: &Database, session: &mut Session) {
    let strings = session.strings;
    let domain_of = |row: &Row| (GlobalId::of(row, "globalTid").process(), row.int("domainId"));
    let mut domains = HashMap::default();
    database.rows(MARKERS, |row| {
        let latest_ns = session.time(row, "start").max(session.time(row, "end"));
        session.last_ns = session.last_ns.max(latest_ns.unwrap_or(0));
        let name = || strings.of(row, "textId").or(row.bytes("text")).map(text::from_bytes);
        match Event::of(row)? {
            Event::DomainName => domains.insert(domain_of(row), name()?),
            Event::ThreadName => {
                session.thread_names.insert(GlobalId::of(row, "globalTid"), name()?)
            }
            _ => None,
        };
        Some(())
    });
    database.records(MARKERS, |row| {
        let (start_ns, end_ns) = (session.time(row, "start")?, session.time(row, "end"));
        let (end_ns, flags) = match Event::of(row) {
            Some(Event::Mark) => (Some(start_ns), 0),
            Some(Event::PushedRange) => (end_ns, 0),
            Some(Event::StartedRange) => (end_ns, Span::UNNESTED),
            _ => return Some(()),
        };
        let message = match (strings.of(row, "textId").or(row.bytes("text")), row.int("textId")) {
            (None, Some(_)) => return None,
            (message, _) => message.unwrap_or_default(),
        };
        let name = match domains.get(&domain_of(row)) {
            Some(domain) => session.builder.full_name(Name {
                scope: Some(domain.clone()),
                ..Name::plain(Domain::Marker, message)
            }),
            None => session.builder.name(Domain::Marker, message),
        };
        let payload = payload(row).map(|value| ("payload", value));
        let detail = Detail { arguments: session.arguments(payload), ..Detail::default() };
        let lane = session.thread(GlobalId::of(row, "globalTid"));
        let flags = if end_ns.is_none() { flags | Span::UNFINISHED } else { flags };
        session.span(lane, name, (start_ns, end_ns.unwrap_or(session.last_ns)), flags, &detail);
        Some(())
    });
}

fn payload(row: &Row) -> Option<Value> {
    (row.bits("uint64Value").or(row.number("uint32Value")).map(Value::Uint))
        .or_else(|| row.int("int64Value").or(row.int("int32Value")).map(Value::Int))
        .or_else(|| row.float("doubleValue").or(row.float("floatValue")).map(Value::float))
        .or_else(|| row.text("jsonText").map(Value::Text))
}
