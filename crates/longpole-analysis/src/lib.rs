//! Analyses of a [`longpole_trace::Trace`]. Each streams what spans it can, and does no I/O of its own.

mod busy;
pub mod call_tree;
pub mod clocks;
mod counters;
pub mod dependencies;
pub mod diff;
mod gpu;
pub mod kernel_names;
mod memory;
mod origins;
pub mod path;
mod pc_samples;
mod sampled;
mod scan;
mod summary;
mod tape;
pub mod window;
mod work_class;

pub use counters::CounterStatistics;
pub use gpu::{GpuTime, StreamTime};
pub use memory::{Change, Memory, MemoryUse, memory_curves};
pub use origins::{Origin, origins};
pub use pc_samples::{PcProfile, Place, SampleCounts, pc_profiles};
pub use sampled::{SampledFunction, SampledProfile, SampledTime};
pub use summary::{Summary, summarise};
pub use work_class::WorkClass;
