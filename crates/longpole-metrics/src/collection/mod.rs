//! From metrics to a workload: the counters that they need, the passes that collect those, and the
//! files that the passes' recordings make.

mod files;
mod needs;
mod passes;
mod slots;

pub use files::{write_counters, write_level};
pub use needs::Needs;
pub use passes::{Joined, Spread};
pub use slots::pack;
