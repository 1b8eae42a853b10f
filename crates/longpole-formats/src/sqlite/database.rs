//! Scans the tables of a database that may be damaged. Readers join rows themselves, so that none
//! of the file's own SQL runs, and a lost page costs only the records that need it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use foldhash::HashMap;
use longpole_trace::Health;
use rusqlite::Statement;

use super::file::{self, Opened};
use super::row::Row;
use crate::Error;
use crate::input::Input;

const ROWID: &str = "_rowid_";

pub struct Database {
    file: Opened,
    /// The ordinary tables: no views and no virtual ones.
    tables: Vec<String>,
    is_damaged: Cell<bool>,
    records: Cell<u64>,
    /// By table.
    invalid: RefCell<BTreeMap<String, u64>>,
}

/// A table of strings, by id.
#[derive(Default)]
pub struct Strings(HashMap<i64, Box<[u8]>>);

impl Strings {
    pub fn add(&mut self, row: &Row, column: &str) -> Option<()> {
        self.0.insert(row.int("id")?, row.bytes(column)?.into());
        Some(())
    }

    pub fn get(&self, id: i64) -> Option<&[u8]> {
        self.0.get(&id).map(|text| &**text)
    }

    /// The string whose id is in that column.
    pub fn of(&self, row: &Row, column: &str) -> Option<&[u8]> {
        self.get(row.int(column)?)
    }
}

impl Database {
    pub fn with<T>(
        input: &Input,
        read: impl FnOnce(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        input.with_plain_file(|plain| {
            let mut database = Self {
                file: file::open(input, plain)?,
                tables: Vec::new(),
                is_damaged: false.into(),
                records: 0.into(),
                invalid: RefCell::default(),
            };
            let mut tables = Vec::new();
            database.scan("sqlite_master", |row| {
                if row.bytes("type") == Some(b"table") && row.int("rootpage") > Some(0) {
                    tables.extend(row.text("name"));
                }
            });
            tables.sort_by_cached_key(|name| name.to_ascii_lowercase());
            tables.dedup_by(|a, b| a.eq_ignore_ascii_case(b));
            database.tables = tables;
            read(&database)
        })
    }

    pub fn tables(&self) -> &[String] {
        &self.tables
    }

    pub fn has(&self, table: &str) -> bool {
        fn lower(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().map(|byte| byte.to_ascii_lowercase())
        }
        self.tables.binary_search_by(|name| lower(name).cmp(lower(table))).is_ok()
    }

    pub fn has_columns(&self, table: &str, wanted: &[&str]) -> bool {
        let columns = if self.has(table) { self.columns(table) } else { Vec::new() };
        wanted.iter().all(|wanted| columns.iter().any(|name| name.eq_ignore_ascii_case(wanted)))
    }

    /// Without the generated ones, which are SQL.
    pub fn columns(&self, table: &str) -> Vec<String> {
        let mut columns = Vec::new();
        let listed = self.file.connection.pragma(None, "table_info", table, |column| {
            columns.extend(column.get::<_, String>("name").ok());
            Ok(())
        });
        self.note_damage(listed.is_err() || columns.is_empty());
        columns
    }

    /// As far as it has been read.
    pub fn is_sound(&self) -> bool {
        !self.is_damaged.get() && !self.file.is_truncated
    }

    fn note_damage(&self, is_damaged: bool) {
        self.is_damaged.set(self.is_damaged.get() || is_damaged);
    }

    /// For a table that describes records. A row that `visit` has no use for is no loss.
    pub fn rows(&self, table: &str, mut visit: impl FnMut(&Row) -> Option<()>) {
        if self.has(table) {
            self.scan(table, |row| _ = visit(row));
        }
    }

    /// For a table of records. One for which `visit` returns `None` is counted as invalid.
    pub fn records(&self, table: &str, mut visit: impl FnMut(&Row) -> Option<()>) {
        let mut invalid = 0;
        self.rows(table, |row| {
            let visited = visit(row);
            self.records.set(self.records.get() + u64::from(visited.is_some()));
            invalid += u64::from(visited.is_none());
            visited
        });
        if invalid > 0 {
            *self.invalid.borrow_mut().entry(table.into()).or_default() += invalid;
        }
    }

    pub fn strings(&self, table: &str, column: &str) -> Strings {
        let mut strings = Strings::default();
        self.rows(table, |row| strings.add(row, column));
        strings
    }

    fn scan(&self, table: &str, mut visit: impl FnMut(&Row)) {
        let names = self.columns(table);
        let list = names.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(", ");
        let prepare = |rowid: &str, condition: &str| {
            let table = quoted(table);
            let query = format!("SELECT {rowid}, {list} FROM {table} NOT INDEXED {condition}");
            self.file.connection.prepare(&query)
        };
        let columns: Vec<_> = [ROWID.into()].into_iter().chain(names.iter().cloned()).collect();
        let mut scan =
            Scan { columns, last_id: None, rows_left: self.file.bytes, is_in_order: true };
        // A table may have no rowids.
        let whole = prepare(ROWID, "").or_else(|_| prepare("NULL", ""));
        let is_whole = whole.is_ok_and(|mut all| scan.run(&mut all, &mut visit).is_ok());
        self.note_damage(!is_whole || !scan.is_in_order);
        if !is_whole && let Ok(mut rest) = prepare(ROWID, &format!("WHERE {ROWID} > ?")) {
            scan.resume(&mut rest, &mut visit);
        }
    }

    /// Says what was lost. A damaged file of which nothing is left is an error.
    pub fn account(&self, input: &Input, health: &mut Health) -> Result<(), Error> {
        let (path, invalid) = (input.path.display(), self.invalid.borrow());
        let count: u64 = invalid.values().sum();
        let tables = invalid.keys().cloned().collect::<Vec<_>>().join(", ");
        if self.records.get() == 0 && !self.is_sound() {
            let state = if self.file.is_truncated { "truncated" } else { "damaged" };
            let cause = format!("the database is {state}, and has no whole record");
            return Err(Error::damaged(&input.path, cause));
        }
        if self.records.get() == 0 && count > 0 {
            let cause = format!("no record in {tables} has the values that are needed");
            let remedy =
                "If the profiler is newer than longpole, export its trace in another format";
            return Err(Error::input(&input.path, cause, remedy));
        }
        if self.file.is_truncated {
            input.warn_of_truncation(health);
        } else if self.is_damaged.get() {
            health.warn(format!("{path} is damaged: the records that could be read were kept"));
        }
        if self.file.was_rolled_back {
            health.warn(format!("{path} was still being written: its last records are missing"));
        }
        health.count_invalid(path, format!("incomplete records in {tables}"), count);
        Ok(())
    }
}

fn quoted(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

struct Scan {
    columns: Vec<String>,
    last_id: Option<i64>,
    /// Damaged pages can refer to each other without end, but no row is smaller than a byte.
    rows_left: u64,
    is_in_order: bool,
}

impl Scan {
    fn run(&mut self, query: &mut Statement, visit: &mut impl FnMut(&Row)) -> rusqlite::Result<()> {
        let mut rows = query.raw_query();
        while self.rows_left > 0
            && let Some(values) = rows.next()?
        {
            self.rows_left -= 1;
            let id = values.get_ref(0)?.as_i64().ok();
            match id.is_none() || id > self.last_id {
                true => visit(&Row { columns: &self.columns, values }),
                false => self.is_in_order = false,
            }
            self.last_id = id;
        }
        Ok(())
    }

    /// Looks for rows past a bad page, in growing steps.
    fn resume(&mut self, rest: &mut Statement, visit: &mut impl FnMut(&Row)) {
        let (mut after, mut step) = (self.last_id.unwrap_or(0), 1);
        while let Some(next) = after.checked_add(step) {
            let rows_left = self.rows_left;
            if rest.raw_bind_parameter(1, next).and_then(|()| self.run(rest, visit)).is_ok() {
                return;
            }
            after = self.last_id.map_or(next, |last_id| last_id.max(next));
            step = if self.rows_left < rows_left { 1 } else { step + step / 8 + 1 };
        }
    }
}
