//! What `profile` does: it finds the GPU, plans the passes, runs them, and writes the workload.

pub mod ceilings;
pub mod critical;
mod folder;
mod gpu;
mod offers;
mod passes;
mod plan;
pub mod probe;

pub use folder::{Folder, Settings};
pub use gpu::Gpu;
pub use passes::{Launches, collect, warn_of_piped_input};
pub use plan::Plan;
