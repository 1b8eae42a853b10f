//! Host function tracing.

mod calibration;
mod jumps;
mod patching;
mod slots;
mod stub;

pub use calibration::{calibrate, write_probe_cost};
pub use jumps::find_jumps;
#[cfg(longpole_injected)]
pub use jumps::{JUMPS, before_jump};
pub use patching::patch;
pub use stub::{loader_stub, prepare};
