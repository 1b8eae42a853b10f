mod descriptions;
mod events;
mod records;

use std::collections::BTreeSet;

use longpole_trace::Builder;

use super::RELATIVE_CLOCK;
use crate::sqlite::database::{Database, Strings};
use crate::sqlite::row::Row;

/// One set of tables.
struct Run<'a> {
    database: &'a Database,
    suffix: &'a str,
    /// Where several runs were poured into one set, whose ids then repeat.
    guid: Option<Vec<u8>>,
}

fn suffixes(database: &Database) -> impl Iterator<Item = &str> {
    database.tables().iter().filter_map(|table| table.strip_prefix("rocpd_info_process"))
}

pub fn recognise(database: &Database) -> bool {
    suffixes(database).next().is_some()
}

pub fn read(database: &Database, builder: &mut Builder) {
    for suffix in suffixes(database) {
        let whole = Run { database, suffix, guid: None };
        whole.rows("metadata", |row| {
            builder.clock_is_relative |=
                (&*row.text("tag")?, &*row.text("value")?) == RELATIVE_CLOCK;
            Some(())
        });
        match whole.guids_if_ids_repeat() {
            Some(guids) => guids
                .into_iter()
                .for_each(|guid| records::read(&Run { guid: Some(guid), ..whole }, builder)),
            None => records::read(&whole, builder),
        }
    }
}

impl Run<'_> {
    fn guids_if_ids_repeat(&self) -> Option<BTreeSet<Vec<u8>>> {
        let (mut guids, mut ids, mut do_repeat) = (BTreeSet::new(), BTreeSet::new(), false);
        self.rows("string", |row| {
            do_repeat |= !ids.insert(row.int("id")?);
            guids.insert(row.bytes("guid")?.to_vec());
            Some(())
        });
        (do_repeat && guids.len() > 1).then_some(guids)
    }

    fn table(&self, kind: &str) -> String {
        format!("rocpd_{kind}{}", self.suffix)
    }

    fn owns(&self, row: &Row) -> bool {
        self.guid.is_none() || self.guid.as_deref() == row.bytes("guid")
    }

    fn rows(&self, kind: &str, mut visit: impl FnMut(&Row) -> Option<()>) {
        self.database.rows(&self.table(kind), |row| if self.owns(row) { visit(row) } else { None });
    }

    fn records(&self, kind: &str, mut visit: impl FnMut(&Row) -> Option<()>) {
        self.database
            .records(&self.table(kind), |row| if self.owns(row) { visit(row) } else { Some(()) });
    }

    fn strings(&self, kind: &str, column: &str) -> Strings {
        let mut strings = Strings::default();
        self.rows(kind, |row| strings.add(row, column));
        strings
    }
}
