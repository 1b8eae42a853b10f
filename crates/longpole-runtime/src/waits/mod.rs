//! What threads and processes wait for, as seen in their calls of libc.
//!
//! Cancellation and exceptions unwind through these functions. So nothing that lives across the
//! original call has a destructor, and the originals are called as `extern "C"`, which leaves no
//! landing pad that would abort.

mod conditions;
mod descriptors;
#[cfg(longpole_injected)]
mod exports;
mod futexes;
mod identity;
mod io;
mod mappings;
mod mutexes;
mod original;
mod other_locks;
mod polls;
pub mod processes;
mod record;
mod semaphores;
mod stdio;
pub mod threads;

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::feature;

pub use original::find_originals;
pub use record::abandon_open_call;

use crate::session;

static IS_ON: AtomicBool = AtomicBool::new(false);

/// One thread's. All zeroes is a new thread's state.
pub struct State {
    vfork: processes::Vfork,
    finding_original: Cell<bool>,
    last_unlock: mutexes::LastUnlock,
    signals: conditions::Signals,
    descriptors: descriptors::Recent,
}

#[inline(always)]
fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub fn stop() {
    IS_ON.store(false, Relaxed);
}

pub fn start() {
    if session::records(feature::WAITS) {
        mutexes::prepare();
        conditions::prepare();
        stdio::redirect();
        IS_ON.store(true, Relaxed);
    }
}
