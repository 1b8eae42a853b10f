//! Runs a program with the runtime preloaded, and turns what it writes into a recording.
//!
//! Data flows one way: `spool_file` → `drain` (chunks, in each thread's order) → `decode` (spans)
//! → the store. `recorder` drives that, and frees a chunk only after its spans are on disk and a
//! checkpoint says so. `recovery` is the same loop, started from that checkpoint.

mod attach;
mod cache;
mod clock;
mod decode;
mod drain;
mod error;
mod functions;
pub mod fuzzing;
mod launch;
mod options;
mod procfs;
mod ranks;
mod recorder;
mod recovery;
mod resources;
mod run;
mod sampling;
mod session;
mod spool_file;

pub use attach::{close_inherited_files, is_being_recorded, loaded_files};
pub use cache::Cache;
pub use clock::tsc_problem;
pub use error::Error;
pub use functions::{Labels, Listed, Pattern, Selection, list_functions};
pub use launch::{
    Program, exit_like, leave_signals_to_others, other_kokkos_tool, outlive_file_size_limit,
    supervise,
};
pub use options::{ClockChoice, Features, KernelFilter, Limits, Options, Start};
pub use ranks::{Company, Launch, Place, Turn, invited_to, own_rank};
pub use recovery::{recover_recording, watch_over};
pub use sampling::{DEFAULT_SAMPLE_RATE, PerfAccess, Sampling, perf_access};
pub use session::record;
pub use spool_file::spool_folders;
