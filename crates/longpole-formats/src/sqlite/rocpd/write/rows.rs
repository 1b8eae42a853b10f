//! Gives rows their ids, and gathers them for the thread that [inserts](super::inserter) them.

use std::borrow::Cow;

use foldhash::HashMap;
use rusqlite::types::ValueRef;

use super::inserter::{Inserter, Page};

/// For a row whose own id another has taken. Above every id that is in use.
const FIRST_SPARE_ID: u64 = 1 << 40;

pub type Columns<'a> = [(&'static str, &'a dyn Cell)];

pub trait Cell {
    fn value(&self) -> ValueRef<'_>;
}

macro_rules! cells {
    ($($type:ty: |$own:ident| $value:expr,)*) => {$(
        impl Cell for $type {
            fn value(&self) -> ValueRef<'_> {
                let $own = self;
                $value
            }
        }
    )*};
}

cells! {
    i64: |number| ValueRef::Integer(*number),
    u32: |number| ValueRef::Integer((*number).into()),
    // SQLite's integers are signed, so a large one wraps around and keeps its bits.
    u64: |number| ValueRef::Integer(*number as i64),
    f64: |number| ValueRef::Real(*number),
    &str: |text| ValueRef::Text(text.as_bytes()),
    String: |text| ValueRef::Text(text.as_bytes()),
    Cow<'_, str>: |text| ValueRef::Text(text.as_bytes()),
}

impl<T: Cell> Cell for Option<T> {
    fn value(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, Cell::value)
    }
}

struct Table {
    page: Page,
    rows: u64,
    /// A bit for each id that was asked for, by the id's upper part.
    taken: HashMap<u64, u64>,
    last_spare_id: u64,
}

impl Table {
    fn take_id(&mut self, mut id: u64) -> u64 {
        loop {
            let (word, bit) = (self.taken.entry(id / 64).or_default(), 1 << (id % 64));
            if *word & bit == 0 {
                *word |= bit;
                return id;
            }
            self.last_spare_id += 1;
            id = self.last_spare_id;
        }
    }
}

/// Of one set of tables.
pub struct Rows<'a> {
    inserter: &'a Inserter,
    suffix: String,
    /// In the order of their first rows, so that the file is the same each time.
    tables: Vec<Table>,
    positions: HashMap<&'static str, usize>,
}

impl<'a> Rows<'a> {
    pub fn new(inserter: &'a Inserter, suffix: String) -> Self {
        Self { inserter, suffix, tables: Vec::new(), positions: HashMap::default() }
    }

    /// Returns the row's id. A table must be given the same columns each time.
    pub fn add(&mut self, table: &'static str, columns: &Columns) -> i64 {
        self.push(table, columns, |table| table.rows)
    }

    /// For a table whose rows all want an id. Each gets it, unless an earlier one has it.
    pub fn add_as(&mut self, wanted: u64, table: &'static str, columns: &Columns) -> i64 {
        self.push(table, columns, |table| table.take_id(wanted))
    }

    fn push(
        &mut self,
        name: &'static str,
        columns: &Columns,
        choose_id: impl FnOnce(&mut Table) -> u64,
    ) -> i64 {
        let position = *self.positions.entry(name).or_insert_with(|| {
            let names = ["id"].into_iter().chain(columns.iter().map(|column| column.0));
            let page = Page::new(format!("rocpd_{name}{}", self.suffix), names.collect());
            let taken = HashMap::default();
            self.tables.push(Table { page, rows: 0, taken, last_spare_id: FIRST_SPARE_ID });
            self.tables.len() - 1
        });
        let table = &mut self.tables[position];
        table.rows += 1;
        let id = choose_id(table);
        table.page.push(id.value());
        columns.iter().for_each(|(_, cell)| table.page.push(cell.value()));
        if table.page.is_full() {
            self.inserter.send(table.page.take());
        }
        id as i64
    }

    pub fn finish(self) {
        self.tables.into_iter().for_each(|table| self.inserter.send(table.page));
    }
}
