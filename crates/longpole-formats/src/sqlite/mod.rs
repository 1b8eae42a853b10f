//! The formats that are SQLite databases, told apart by their tables.

mod database;
mod file;
mod nsight;
mod rocpd;
mod roctracer;
mod row;
mod rpd;
mod v1;

use longpole_trace::Builder;

use crate::input::Input;
use crate::{Error, Format};
use database::Database;

pub use rocpd::write as write_rocpd;

type Read = fn(&Database, &mut Builder);
type Recognise = fn(&Database) -> bool;

const READERS: [(Format, Recognise, Read); 4] = [
    (Format::Rpd, rpd::recognise, rpd::read),
    (Format::Rocpd, rocpd::recognise, rocpd::read),
    (Format::Nsight, nsight::recognise, nsight::read),
    (Format::V1Database, v1::recognise, v1::read),
];

/// One that the user named counts, and so does a damaged one: reading them says what is wrong.
pub fn recognise(input: &Input) -> bool {
    let is_foreign =
        |database: &Database| Ok(reader_for(database).is_none() && database.is_sound());
    input.head.starts_with(b"SQLite format 3\0")
        && (input.depth == 0 || !matches!(Database::with(input, is_foreign), Ok(true)))
}

fn reader_for(database: &Database) -> Option<(Format, Read)> {
    let reader = READERS.iter().find(|(_, recognise, _)| recognise(database));
    reader.map(|&(format, _, read)| (format, read))
}

pub fn read(input: &Input, builder: &mut Builder) -> Result<Format, Error> {
    Database::with(input, |database| {
        let (format, read) = reader_for(database).ok_or_else(|| match database.is_sound() {
            true => Error::input(
                &input.path,
                "it is an SQLite database with none of a profiler's tables",
                "Give one from rocprofv3, rocprof-sys, rocprof, rpd or Nsight Systems",
            ),
            false => {
                Error::damaged(&input.path, "the database is damaged, and its tables are lost")
            }
        })?;
        read(database, builder);
        database.account(input, &mut builder.health).map(|()| format)
    })
}
