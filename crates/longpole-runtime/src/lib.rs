//! The library that `longpole trace` preloads into the program.
//!
//! It is a guest, and keeps to a guest's rules:
//! - It leaves `errno`, file descriptors, the program's `malloc` and its standard streams alone.
//! - Writing a record takes no lock and allocates nothing, so it works in signal handlers.
//! - Every wait has a deadline.
//! - It uses only `std`, because the `longpole` crate's build script compiles it with bare `rustc`.
//!
//! Only that build sets `longpole_injected`, which adds the constructor and the exported symbols.

#![cfg_attr(not(longpole_injected), allow(dead_code))]

mod clock;
mod cuda;
mod dynamic;
mod elsewhere;
mod environment;
mod exec;
#[cfg(longpole_injected)]
mod exports;
mod forwarding;
mod functions;
mod gpu;
mod heap;
mod joining;
mod loader;
mod markers;
mod mpi;
mod next;
mod openmp;
mod process;
mod python;
mod redirection;
mod rocm;
mod sampling;
mod seccomp;
mod session;
mod stream;
mod sys;
mod thread;
mod thunks;
mod waits;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic aborts the program, so poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
