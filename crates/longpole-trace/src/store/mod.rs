//! A recording on disk. `docs/recording-format.md` describes it for other readers.
//!
//! Each recorder writes one *part*, with ids of its own, and shares no file with another. A part
//! grows by numbered commits: whole files are added, and then its state file names the commit.

mod arguments;
mod calls;
mod delta;
mod files;
mod keyed;
mod merge;
mod parquet_io;
mod reader;
mod roll;
mod rows;
pub(crate) mod schema;
mod seat;
mod shared;
mod snapshot;
mod spans;
mod writer;

pub use arguments::{ArgumentLabel, WrittenArguments};
pub use calls::{Call, Calls};
pub use files::{Created, PartState, create, is_recording, part_states};
pub(crate) use parquet_io::TableFile;
pub(crate) use reader::{Part, open};
pub use roll::OneOfRanks;
pub(crate) use roll::missing_ranks;
pub use schema::Row;
pub use seat::{Attendance, Seat};
pub use shared::{Member, Worker, wait_until_sealed};
pub(crate) use spans::{LATEST_NS, read_details, read_spans};
pub use writer::PartWriter;
