//! rocprofv3's `_results.json`: for each process, tables of names and then arrays of records.

pub mod agents;
mod arguments;
mod read;
mod write;

pub use read::{read, recognise};
pub use write::write;

const ROOT_KEY: &str = "rocprofiler-sdk-tool";
const HOST_TRAP_KEY: &str = "pc_sample_host_trap";
const STOCHASTIC_KEY: &str = "pc_sample_stochastic";
