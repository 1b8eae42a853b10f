//! rocprofv3's CSV files: one for each kind of record, and a set of them for each process.
//! rocprof v1's one file shares their columns and their splitter.

mod agent_list;
mod agents;
mod columns;
pub mod numbers;
mod processes;
mod reader;
mod row;
mod sets;
mod sheet;
pub mod split;
mod table;
pub mod v1;
mod writer;

pub use reader::{read, recognise};
pub use sets::{prefix_of, sets};
pub use writer::write;
