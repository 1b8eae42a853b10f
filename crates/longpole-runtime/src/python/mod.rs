//! Python's functions, the lines that lead to the GPU, and PyTorch's operators.

mod api;
mod hooks;
mod stacks;
mod torch;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::feature;

pub use stacks::ThreadState;

use crate::loader::{Module, Moment};
use crate::session;

static IS_HOOKED: AtomicBool = AtomicBool::new(false);

pub fn adopt_library(module: &Module, moment: Moment) {
    if session::records(feature::PYTHON) {
        hooks::adopt_interpreter(module, moment);
        torch::notice(module);
    }
}

/// A call of a GPU's API begins, which is to be shown under the line that Python is at.
#[inline]
pub fn enter_line(time: u64) {
    if IS_HOOKED.load(Relaxed) {
        stacks::with(|stacks| stacks.enter_line(time));
    }
}

#[inline]
pub fn leave_line() {
    if IS_HOOKED.load(Relaxed) {
        stacks::with(stacks::Stacks::leave_line);
    }
}
