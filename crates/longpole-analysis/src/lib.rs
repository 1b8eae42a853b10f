//! Analyses of a [`longpole_trace::Trace`]. Each streams the spans, and does no I/O of its own.

mod busy;
mod memory;
mod summary;

pub use memory::{Memory, MemoryUse};
pub use summary::{Summary, summarise};
