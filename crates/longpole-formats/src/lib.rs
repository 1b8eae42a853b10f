//! Other tools' trace formats, one module each with its reader beside its writer.

mod blocks;
mod chrome;
mod csv;
mod discovery;
mod duplicates;
mod error;
mod export;
mod format;
mod gzip;
mod input;
mod json;
mod json_reader;
mod layout;
pub mod limits;
mod otf2;
mod output;
mod perfetto;
mod read_ahead;
pub mod rocprofv3;
pub mod spreadsheet;
mod sqlite;
mod v1_text;
mod write_behind;

pub use csv::{numbers as csv_numbers, split as csv_split};
pub use discovery::{Found, Source, find};
pub use duplicates::remove_duplicates;
pub use error::Error;
pub use export::{AgentNumbering, Export, Style};
pub use format::{Format, OutputFormat};
pub use input::Input;
pub use output::Output;
