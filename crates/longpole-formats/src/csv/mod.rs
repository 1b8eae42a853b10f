//! rocprofv3's CSV files: one for each kind of record, and a set of them for each process.

mod agent_list;
mod agents;
pub(crate) mod columns;
pub mod numbers;
mod processes;
mod reader;
pub(crate) mod row;
mod sets;
mod sheet;
pub mod split;
pub(crate) mod table;
mod writer;

pub use reader::{launch, read, recognise};
pub use sets::{prefix_of, sets};
pub use writer::write;
