//! Reads what `nsys export --type sqlite` writes.

mod gpu;
mod host;
mod session;
mod streams;

use longpole_trace::Builder;

use super::database::Database;
use session::Session;

pub fn recognise(database: &Database) -> bool {
    let is_telling = |table: &String| {
        table.starts_with("CUPTI_ACTIVITY_KIND_") || table.starts_with("TARGET_INFO_")
    };
    database.has("NVTX_EVENTS")
        || database.has("StringIds") && database.tables().iter().any(is_telling)
}

pub fn read(database: &Database, builder: &mut Builder) {
    let strings = database.strings("StringIds", "value");
    let mut session = Session::new(database, &strings, builder);
    for table in database.tables() {
        match table.strip_prefix("CUPTI_ACTIVITY_KIND_").unwrap_or(table) {
            "KERNEL" | "CONCURRENT_KERNEL" => gpu::read_kernels(database, table, &mut session),
            "MEMCPY" => database.records(table, |row| gpu::copy(row, &mut session)),
            "MEMSET" => database.records(table, |row| gpu::memset(row, &mut session)),
            "SYNCHRONIZATION" => streams::read_waits(database, table, &mut session),
            "RUNTIME" | "DRIVER" => {
                database.records(table, |row| host::cuda_call(row, &mut session))
            }
            "OSRT_API" => database.records(table, |row| host::system_call(row, &mut session)),
            host::MARKERS | gpu::ALLOCATIONS => {}
            _ if !database.has_columns(table, &["start", "end"]) => {}
            _ if table.starts_with("MPI_") => host::read_mpi_calls(database, table, &mut session),
            _ if database.has_columns(table, &["globalTid"]) => {
                database.records(table, |row| host::other(row, table, &mut session));
            }
            _ if database.has_columns(table, &["globalPid", "deviceId"]) => {
                database.records(table, |row| gpu::other(row, table, &mut session));
            }
            _ => {}
        }
    }
    gpu::read_allocations(database, &mut session);
    // Last, since ranges that never ended last until the end of all else.
    host::read_markers(database, &mut session);
    streams::describe(database, &mut session);
    session.describe(database);
}
