//! What OpenMP's threads wait for.
//!
//! We export none of OpenMP's symbols. When a runtime is loaded, its own symbols are pointed at our
//! wrappers instead. So the loader still chooses each caller's runtime and symbol version, and a
//! program that probes for OpenMP finds what it would have found.

mod gomp;
mod locks;
mod ompt;
mod redirect;
mod state;

pub use redirect::redirect;
pub use state::State;
