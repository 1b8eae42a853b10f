//! SQL over a trace. The database is a temporary one, and a query can only read it.

mod columns;
mod functions;
pub mod output;
mod spans;
mod tables;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, bail};
use longpole_trace::Trace;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Connection, Error, ErrorCode, Statement};

use tables::TABLES;

const WHERE: &str = "pid, host, rank";
const WHEN: &str = "start_ns, end_ns, duration_ns";

fn views() -> [(&'static str, String); 5] {
    let geometry = "grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z, registers, shared_bytes, scratch_bytes";
    [
        ("spans", "domain, name, start_ns, end_ns, pid, tid, id, duration_ns, self_ns, depth, unfinished, host, rank, gpu, stream, correlation, result, scope FROM all_spans".into()),
        ("kernels", format!("id, name, {WHEN}, {WHERE}, gpu, stream, queue, correlation, dispatch, {geometry} FROM all_spans WHERE domain = 'KERNEL_DISPATCH'")),
        ("copies", format!("id, name, {WHEN}, {WHERE}, gpu, stream, correlation, bytes, source_agent AS source, agent AS destination FROM all_spans WHERE domain = 'MEMORY_COPY'")),
        ("allocations", format!("id, name, {WHEN}, {WHERE}, tid, correlation, is_free, bytes, address, agent FROM all_spans WHERE domain = 'MEMORY_ALLOCATION'")),
        ("arguments", "id AS span, argument AS name, type, value FROM all_arguments".into()),
    ]
}

/// Each view with its columns.
pub fn schema() -> String {
    let last_word = |column: &str| column.rsplit(' ').next().unwrap_or_default().to_owned();
    let of_views = views().map(|(name, select)| {
        let columns = select.split(" FROM ").next().unwrap_or_default().split(", ");
        (name, Vec::from_iter(columns.map(last_word)).join(", "))
    });
    let all = of_views.into_iter().chain(TABLES.map(|(name, columns, _)| (name, columns.into())));
    all.map(|(name, columns)| format!("  {name}({columns})\n")).collect()
}

/// Hands the prepared query to `read`.
pub fn run(trace: Trace, sql: &str, read: impl FnOnce(&mut Statement) -> Result<()>) -> Result<()> {
    let (trace, mut connection) = (Arc::new(trace), Connection::open("")?);
    functions::register(&connection)?;
    spans::register(&connection, &trace)?;
    for (name, select) in views() {
        connection.execute_batch(&format!(
            "CREATE VIEW {name} AS SELECT {select}; SELECT 1 FROM {name} WHERE 0"
        ))?;
    }
    for (name, columns, _) in TABLES {
        connection.execute_batch(&format!("CREATE TABLE {name}({columns})"))?;
    }

    let named = Arc::new(Mutex::new(HashSet::new()));
    let guard = || {
        let named = named.clone();
        move |request: AuthContext| match request.action {
            AuthAction::Read { table_name, .. } => {
                let _ = named.lock().map(|mut named| named.insert(table_name.to_lowercase()));
                Authorization::Allow
            }
            AuthAction::Select | AuthAction::Function { .. } | AuthAction::Recursive => {
                Authorization::Allow
            }
            _ => Authorization::Deny,
        }
    };
    connection.authorizer(Some(guard()))?;
    prepare(&connection, sql)?;
    connection.authorizer(None::<fn(AuthContext) -> Authorization>)?;

    let filling = connection.transaction()?;
    for (name, columns, fill) in
        TABLES.into_iter().filter(|it| named.lock().is_ok_and(|named| named.contains(it.0)))
    {
        let values = Vec::from_iter(columns.split(',').map(|_| "?")).join(",");
        fill(&trace, &mut filling.prepare(&format!("INSERT INTO {name} VALUES({values})"))?)?;
    }
    filling.commit()?;
    connection.authorizer(Some(guard()))?;
    read(&mut prepare(&connection, sql)?)
}

fn prepare<'a>(connection: &'a Connection, sql: &str) -> Result<Statement<'a>> {
    const ONLY_READS: &str =
        "a query can only read. Begin it with SELECT or WITH, and redirect the output to keep it";
    let statement = connection.prepare(sql).map_err(|error| match error {
        Error::MultipleStatement => anyhow!("that is more than one statement. Give one SELECT"),
        Error::SqlInputError { error, .. } | Error::SqliteFailure(error, _)
            if error.code == ErrorCode::AuthorizationForStatementDenied =>
        {
            anyhow!(ONLY_READS)
        }
        Error::SqlInputError { msg, .. } | Error::SqliteFailure(_, Some(msg))
            if msg.contains("modif") =>
        {
            anyhow!(ONLY_READS)
        }
        Error::SqlInputError { msg, .. } | Error::SqliteFailure(_, Some(msg)) => {
            anyhow!("{msg}. `longpole query --help` lists the views and their columns")
        }
        other => other.into(),
    })?;
    if statement.column_count() == 0 || !statement.readonly() {
        bail!(ONLY_READS);
    }
    Ok(statement)
}
