//! The spans as virtual tables, which hold one batch at a time.
//!
//! Conditions on time pass over whole batches, and only the details that a column needs are decoded.
//! SQLite checks every condition again, so a scan may return too much.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use longpole_trace::{Columns, Span, Spans, Trace};
use rusqlite::types::ValueRef;
use rusqlite::vtab::{
    Context, Filters, IndexConstraintOp as Op, IndexInfo, Module, VTab, VTabConfig, VTabConnection,
    VTabCursor,
};
use rusqlite::{Connection, Error, Result, ffi};

use super::columns::{
    self, ARGUMENT, COLUMNS, CORRELATION, DOMAIN, END, FIRST_OF_DETAILS, ID, Row, START,
};

const SPANS: &CStr = c"all_spans";
const ARGUMENTS: &CStr = c"all_arguments";
/// An id is a batch's place, and below these bits a span's in it.
const ROW_BITS: u32 = 32;

pub fn register(connection: &Connection, trace: &Arc<Trace>) -> Result<()> {
    const MODULE: Module<Table> = Module::eponymous_only_module();
    [SPANS, ARGUMENTS].iter().try_for_each(|&name| {
        connection.create_module(name, &MODULE, Some(AssertUnwindSafe(trace.clone())))
    })
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::ModuleError(cause.to_string())
}

#[repr(C)]
struct Table {
    base: ffi::sqlite3_vtab,
    trace: Arc<Trace>,
    labels: Vec<String>,
    has_arguments: bool,
    /// The ids of each correlation's spans, once a join has asked for them.
    by_correlation: OnceCell<HashMap<i64, Vec<i64>>>,
}

// SAFETY: the pointers in `base` are SQLite's, which uses a connection on one thread at a time.
unsafe impl Send for Table {}

// SAFETY: the struct is `repr(C)`, and begins with `sqlite3_vtab`.
unsafe impl VTab for Table {
    type Aux = AssertUnwindSafe<Arc<Trace>>;
    type Cursor<'a> = Cursor<'a>;

    fn connect(
        connection: &mut VTabConnection,
        trace: Option<&Self::Aux>,
        module: &str,
        _: &str,
        _: &str,
        _: &[&str],
    ) -> Result<(Cow<'static, CStr>, Self)> {
        connection.config(VTabConfig::Innocuous)?;
        let trace = trace.ok_or_else(|| failure("there is no trace"))?.0.clone();
        let labels = trace.catalog.agents.rows().iter().map(|agent| agent.label()).collect();
        let schema = CString::new(format!("CREATE TABLE x({})", COLUMNS.map(|it| it.0).join(",")))?;
        let has_arguments = module.as_bytes() == ARGUMENTS.to_bytes();
        Ok((
            schema.into(),
            Self {
                base: Default::default(),
                trace,
                labels,
                has_arguments,
                by_correlation: OnceCell::new(),
            },
        ))
    }

    /// The plan has a letter for each value that `filter` will get.
    fn best_index(&self, info: &mut IndexInfo) -> Result<bool> {
        let (mut plan, mut rows) = (String::new(), self.trace.span_count() as f64 + 100.0);
        let is_plain = Vec::from_iter(
            (0..info.constraints().count()).map(|at| info.collation(at) == Ok("BINARY")),
        );
        for ((constraint, mut usage), is_plain) in info.constraints_and_usages().zip(is_plain) {
            let (column, operator) = (constraint.column() as usize, constraint.operator());
            let (letter, share) = match (column, operator) {
                _ if !constraint.is_usable() || !is_plain => continue,
                (ID, Op::SQLITE_INDEX_CONSTRAINT_EQ) => ('i', 0.0),
                (CORRELATION, Op::SQLITE_INDEX_CONSTRAINT_EQ) => ('c', 0.0),
                (DOMAIN, Op::SQLITE_INDEX_CONSTRAINT_EQ) => ('d', 0.5),
                (START | END, Op::SQLITE_INDEX_CONSTRAINT_GT | Op::SQLITE_INDEX_CONSTRAINT_GE) => {
                    ('>', 0.2)
                }
                (START | END, Op::SQLITE_INDEX_CONSTRAINT_LT | Op::SQLITE_INDEX_CONSTRAINT_LE) => {
                    ('<', 0.2)
                }
                _ => continue,
            };
            plan.push(letter);
            usage.set_argv_index(plan.len() as c_int);
            rows = (rows * share).max(2.0);
        }
        let used = info.col_used() | u64::from(self.has_arguments) << ARGUMENT;
        info.set_idx_num((used >> FIRST_OF_DETAILS) as c_int);
        info.set_idx_str(&plan)?;
        info.set_estimated_cost(rows);
        info.set_estimated_rows(rows as i64);
        Ok(true)
    }

    fn open(&self) -> Result<Cursor<'_>> {
        Ok(Cursor {
            base: Default::default(),
            table: self,
            scan: Scan::default(),
            loaded: Vec::new(),
        })
    }
}

impl Table {
    fn correlated(&self, correlation: i64) -> Result<&[i64]> {
        if self.by_correlation.get().is_none() {
            let (mut all, mut spans) = (HashMap::<_, Vec<_>>::new(), Spans::default());
            for (batch, place) in self.trace.batches().iter().zip(0i64..) {
                batch.load(Columns::Common, &mut spans).map_err(failure)?;
                batch
                    .load_some_details(&mut spans, |_| true, |field| field == "correlation")
                    .map_err(failure)?;
                for (span, id) in spans.spans().iter().zip(place << ROW_BITS..) {
                    let correlation = spans.detail(span).and_then(|detail| detail.correlation);
                    correlation
                        .into_iter()
                        .for_each(|it| all.entry(it.cast_signed()).or_default().push(id));
                }
            }
            self.by_correlation.get_or_init(|| all);
        }
        Ok(self
            .by_correlation
            .get()
            .and_then(|all| all.get(&correlation))
            .map_or(&[], Vec::as_slice))
    }
}

#[derive(Default)]
struct Scan {
    /// Runs of ids within a batch that are still to come, the next last. The current row is its first.
    runs: Vec<std::ops::Range<i64>>,
    argument: usize,
    /// As [`columns::needs_field`] takes them.
    details: c_int,
    domain: Option<String>,
}

#[repr(C)]
struct Cursor<'a> {
    base: ffi::sqlite3_vtab_cursor,
    table: &'a Table,
    scan: Scan,
    /// With their places, the current one last. A join goes back and forth between a few.
    loaded: Vec<(usize, Spans)>,
}

impl Cursor<'_> {
    fn is_of_domain(&self, span: &Span) -> bool {
        self.scan
            .domain
            .as_ref()
            .is_none_or(|it| it == self.table.trace.catalog.names[span.name].domain.as_str())
    }

    fn load(&mut self, place: usize, is_look_up: bool) -> Result<()> {
        const KEPT: usize = 8;
        if let Some(known) = self.loaded.iter().position(|it| it.0 == place) {
            self.loaded[known..].rotate_left(1);
            return Ok(());
        }
        let mut spans =
            if self.loaded.len() == KEPT { self.loaded.remove(0).1 } else { Spans::default() };
        let batch = &self.table.trace.batches()[place];
        batch.load(Columns::Common, &mut spans).map_err(failure)?;
        if self.scan.details != 0
            && (is_look_up || spans.spans().iter().any(|span| self.is_of_domain(span)))
        {
            let is_needed = |field: &str| columns::needs_field(self.scan.details, field);
            batch.load_some_details(&mut spans, |_| true, is_needed).map_err(failure)?;
        } else if self.scan.details != 0 {
            // No row of it is wanted now, and a later scan must not take it for whole.
            self.loaded.push((usize::MAX, Spans::default()));
            return Ok(());
        }
        self.loaded.push((place, spans));
        Ok(())
    }

    fn row(&self) -> Option<Row<'_>> {
        let (id, spans) = (self.scan.runs.last()?.start, &self.loaded.last()?.1);
        let span = spans.spans().get(id as u32 as usize)?;
        let detail = spans.detail(span);
        let argument = detail.and_then(|it| it.arguments.as_ref()?.get(self.scan.argument));
        Some(Row {
            catalog: &self.table.trace.catalog,
            labels: &self.table.labels,
            id,
            span,
            detail,
            argument,
        })
    }

    /// Moves on to the first row that there is, from the current place on.
    fn settle(&mut self) -> Result<()> {
        let mut current = None;
        while let Some(run) = self.scan.runs.last().cloned() {
            let place = (run.start >> ROW_BITS) as usize;
            if run.is_empty() {
                self.scan.runs.pop();
                continue;
            }
            if current.replace(place) != Some(place)
                && self.loaded.last().is_none_or(|it| it.0 != place)
            {
                self.load(place, run.end - run.start == 1)?;
            }
            let is_wanted = |row: Row| {
                self.is_of_domain(row.span) && (!self.table.has_arguments || row.argument.is_some())
            };
            if self.row().is_some_and(is_wanted) {
                break;
            }
            self.skip_span();
        }
        Ok(())
    }

    fn skip_span(&mut self) {
        self.scan.argument = 0;
        self.scan.runs.last_mut().into_iter().for_each(|run| run.start += 1);
    }
}

// SAFETY: the struct is `repr(C)`, and begins with `sqlite3_vtab_cursor`.
unsafe impl VTabCursor for Cursor<'_> {
    fn filter(&mut self, details: c_int, plan: Option<&CStr>, values: &Filters) -> Result<()> {
        let (mut from_ns, mut to_ns, mut ids, mut domain) = (i64::MIN, i64::MAX, None, None);
        for (letter, value) in plan.unwrap_or_default().to_bytes().iter().zip(values.iter()) {
            match (letter, value) {
                (_, ValueRef::Null) => ids = Some(Vec::new()),
                (b'i', ValueRef::Integer(id)) => ids = Some(vec![id]),
                (b'c', ValueRef::Integer(id)) => ids = Some(self.table.correlated(id)?.into()),
                (b'd', ValueRef::Text(name)) => domain = Some(String::from_utf8_lossy(name).into()),
                (b'>', ValueRef::Integer(time_ns)) => from_ns = from_ns.max(time_ns),
                (b'<', ValueRef::Integer(time_ns)) => to_ns = to_ns.min(time_ns),
                _ => {}
            }
        }
        let batches = self.table.trace.batches();
        let mut runs: Vec<_> = match ids {
            Some(ids) => ids
                .into_iter()
                .filter(|id| ((id >> ROW_BITS) as usize) < batches.len())
                .map(|id| id..id + 1)
                .collect(),
            None => (batches.iter().zip(0i64..))
                .filter(|(batch, _)| batch.end_ns >= from_ns && batch.start_ns <= to_ns)
                .map(|(batch, place)| place << ROW_BITS..(place << ROW_BITS) + batch.rows as i64)
                .collect(),
        };
        runs.reverse();
        if self.scan.details != details {
            self.loaded.clear();
        }
        self.scan = Scan { runs, argument: 0, details, domain };
        self.settle()
    }

    fn next(&mut self) -> Result<()> {
        if self.table.has_arguments {
            self.scan.argument += 1
        } else {
            self.skip_span()
        }
        self.settle()
    }

    fn eof(&self) -> bool {
        self.scan.runs.is_empty()
    }

    fn column(&self, context: &mut Context, column: c_int) -> Result<()> {
        let row = self.row().ok_or_else(|| failure("there is no row"))?;
        context.set_result(columns::value(&row, column as usize))
    }

    fn rowid(&self) -> Result<i64> {
        let id = self.scan.runs.last().map_or(0, |run| run.start);
        Ok(id ^ (self.scan.argument as i64).reverse_bits())
    }
}
