//! What the collectors of all vendors have in common.

pub mod api;
pub mod captures;
pub mod choice;
pub mod flush;
pub mod gate;
pub mod headers;
mod polls;
pub mod recent;
pub mod roles;
pub mod signatures;
pub mod syncs;
pub mod work;

use std::cell::Cell;
use std::sync::OnceLock;

use longpole_spool::gpu_options::{GPU_OPTIONS_FILE, GpuOptions};
use longpole_spool::wire::Wire;

use crate::session::Session;
use crate::{sys, thread};

pub const NO_PC_SAMPLES: &str = "a process that opened the GPU gave no PC samples. If it ran kernels, lower --pc-sampling-interval";

/// A thread's calls. All zeroes is a new thread's.
pub struct Caller {
    pub open_calls: Cell<u32>,
    /// Of the outermost call: when it began, and whether it was then time to collect.
    pub start: Cell<u64>,
    pub is_collected: Cell<bool>,
    /// The threads that this one starts now work for us, and get no lane.
    pub starts_helpers: Cell<bool>,
    /// We are calling the vendor's API ourselves.
    pub is_ours: Cell<bool>,
    /// In a call of a library that we have hooked, such as NCCL.
    pub is_in_library: Cell<bool>,
    /// In a launch that has its turn among those that may be counted.
    pub has_turn: Cell<bool>,
    polls: polls::Polls,
    announced: api::Announced,
}

static OPTIONS: OnceLock<GpuOptions> = OnceLock::new();

pub fn prepare(session: &Session) {
    let file =
        session.open(GPU_OPTIONS_FILE).and_then(|file| file.map(sys::READ, sys::MAP_PRIVATE));
    let read = file.ok().and_then(|file| GpuOptions::decode(&mut file.bytes()));
    gate::prepare(OPTIONS.get_or_init(|| read.unwrap_or_default()));
}

pub fn options() -> &'static GpuOptions {
    OPTIONS.get_or_init(GpuOptions::default)
}

/// What a vendor's library waits for on our behalf is not the program's waiting.
pub fn with_waits_hidden<T>(work: impl FnOnce() -> T) -> T {
    let enclosing = &thread::current().enclosing_waits;
    enclosing.set(enclosing.get() + 1);
    let result = work();
    enclosing.set(enclosing.get().saturating_sub(1));
    result
}
