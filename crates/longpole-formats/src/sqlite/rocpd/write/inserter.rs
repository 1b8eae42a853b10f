//! SQLite has one writer, which sets the pace. So it gets a thread that does nothing else.

use std::io;
use std::mem::replace;
use std::panic::resume_unwind;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{Builder, JoinHandle};

use rusqlite::Connection;
use rusqlite::types::ValueRef;

use super::failed;
use crate::Error;

/// Enough that preparing a statement for each page costs little.
const PAGE_BYTES: usize = 1 << 19;
const WAITING_PAGES: usize = 16;
/// They share the cost of starting it and of opening the table.
const ROWS_IN_A_STATEMENT: usize = 16;

enum Stored {
    Null,
    Integer(i64),
    Real(f64),
    Text { length: usize },
}

/// Whole rows of one table.
pub struct Page {
    table: String,
    columns: Vec<&'static str>,
    cells: Vec<Stored>,
    texts: Vec<u8>,
}

impl Page {
    pub fn new(table: String, columns: Vec<&'static str>) -> Self {
        Self { table, columns, cells: Vec::new(), texts: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, value: ValueRef) {
        self.cells.push(match value {
            ValueRef::Null => Stored::Null,
            ValueRef::Integer(number) => Stored::Integer(number),
            ValueRef::Real(number) => Stored::Real(number),
            ValueRef::Text(text) | ValueRef::Blob(text) => {
                self.texts.extend_from_slice(text);
                Stored::Text { length: text.len() }
            }
        });
    }

    pub fn is_full(&self) -> bool {
        size_of_val(&*self.cells) + self.texts.len() >= PAGE_BYTES
    }

    /// Leaves an empty page of the same table.
    pub fn take(&mut self) -> Self {
        let mut empty = Self::new(self.table.clone(), self.columns.clone());
        empty.cells.reserve(self.cells.len());
        replace(self, empty)
    }

    fn insert_into(&self, connection: &Connection) -> rusqlite::Result<()> {
        let (width, mut texts) = (self.columns.len(), &*self.texts);
        let whole = self.cells.len() - self.cells.len() % (ROWS_IN_A_STATEMENT * width);
        let (most, rest) = self.cells.split_at(whole);
        for (cells, rows) in [(most, ROWS_IN_A_STATEMENT), (rest, rest.len() / width)] {
            if cells.is_empty() {
                continue;
            }
            let mut statement = connection.prepare(&self.statement(rows))?;
            for cells in cells.chunks(rows * width) {
                for (index, cell) in (1..).zip(cells) {
                    let value = match *cell {
                        Stored::Null => ValueRef::Null,
                        Stored::Integer(number) => ValueRef::Integer(number),
                        Stored::Real(number) => ValueRef::Real(number),
                        Stored::Text { length } => {
                            ValueRef::Text(texts.split_off(..length).unwrap_or_default())
                        }
                    };
                    statement.raw_bind_parameter(index, value)?;
                }
                statement.raw_execute()?;
            }
        }
        Ok(())
    }

    fn statement(&self, rows: usize) -> String {
        let (table, names) = (&self.table, self.columns.join("\", \""));
        let row = format!("({})", vec!["?"; self.columns.len()].join(","));
        // To abort instead, SQLite would have to be ready to undo each statement.
        format!("INSERT OR FAIL INTO {table} (\"{names}\") VALUES {}", vec![row; rows].join(","))
    }
}

pub struct Inserter {
    pages: SyncSender<Page>,
    thread: JoinHandle<rusqlite::Result<()>>,
}

impl Inserter {
    /// The connection is in a transaction, which [`Self::finish`] commits.
    pub fn start(connection: Connection) -> Result<Self, Error> {
        let (pages, sent) = sync_channel::<Page>(WAITING_PAGES);
        let thread = Builder::new().spawn(move || {
            sent.into_iter().try_for_each(|page| page.insert_into(&connection))?;
            connection.execute_batch("COMMIT")?;
            connection.close().map_err(|(_, cause)| cause)
        })?;
        Ok(Self { pages, thread })
    }

    /// After a failure, which [`Self::finish`] reports, pages are dropped.
    pub fn send(&self, page: Page) {
        self.pages.send(page).ok();
    }

    /// Lets the sender stop early. [`Self::finish`] has the cause.
    pub fn check(&self) -> Result<(), Error> {
        if self.thread.is_finished() {
            Err(io::Error::from(io::ErrorKind::BrokenPipe).into())
        } else {
            Ok(())
        }
    }

    pub fn finish(self) -> Result<(), Error> {
        drop(self.pages);
        self.thread.join().unwrap_or_else(|panic| resume_unwind(panic)).map_err(failed)
    }
}
