//! Host function tracing.

mod calibration;
mod jumps;
mod muting;
mod patching;
mod slots;
mod stub;

pub use calibration::write_probe_cost;
pub use jumps::find_jumps;
#[cfg(longpole_injected)]
pub use jumps::{JUMPS, before_jump};
pub use muting::{forget_module, forget_muted};
pub use patching::{patch, plan_edits};
pub use stub::{are_traced, loader_stub, prepare};
