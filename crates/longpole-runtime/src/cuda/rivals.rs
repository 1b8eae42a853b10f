//! Other users of CUPTI in the process, such as `torch.profiler`.
//!
//! CUPTI refuses a second subscriber, but lets it take over the buffers and the clock, or shut CUPTI
//! down. That would spoil both profiles without a word. So once we record, those calls are refused too.

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::feature;

use super::cupti::{MULTIPLE_SUBSCRIBERS, Status};
use crate::dynamic::Dynamic;
use crate::loader::Module;
use crate::redirection::{self, Change};
use crate::thunks::{self, Wrapped};
use crate::{session, thread};

const GUARDED: [&CStr; 15] = [
    c"cuptiSubscribe",
    c"cuptiSubscribe_v2",
    c"cuptiFinalize",
    c"cuptiActivityRegisterCallbacks",
    c"cuptiActivityRegisterTimestampCallback",
    c"cuptiActivitySetAttribute",
    c"cuptiActivityEnable",
    c"cuptiActivityEnableAndDump",
    c"cuptiActivityEnableContext",
    c"cuptiActivityEnableHWTrace",
    c"cuptiActivityDisable",
    c"cuptiActivityDisableContext",
    c"cuptiActivityFlush",
    c"cuptiActivityFlushAll",
    c"cuptiActivityFlushPeriod",
];

static IS_OURS: AtomicBool = AtomicBool::new(false);
static HAS_WARNED: AtomicBool = AtomicBool::new(false);

pub fn keep_out() {
    IS_OURS.store(true, Relaxed);
}

/// Takes each module as it is loaded.
pub fn guard(module: &Module) -> Option<()> {
    if !session::records(feature::ANY_GPU) || !module.file_name().starts_with(b"libcupti") {
        return Some(());
    }
    let symbols = Dynamic::of(module)?;
    let changes = GUARDED.iter().flat_map(|name| symbols.functions(name)).map(|function| {
        Some(Change { function, thunk: thunks::thunk(function.address, refuse as *const (), 0)? })
    });
    // SAFETY: each thunk stands for its function, and the loader's lock keeps other threads out.
    unsafe { redirection::apply(module, changes.collect::<Option<_>>()?) }
}

extern "C" fn refuse(a: usize, b: usize, c: usize, d: usize, wrapped: Wrapped) -> Status {
    if !IS_OURS.load(Relaxed) {
        // SAFETY: these are the caller's own arguments, and none of the functions takes more.
        return unsafe { wrapped.original().call([a, b, c, d]) } as Status;
    }
    if !HAS_WARNED.swap(true, Relaxed) {
        thread::warn(
            "another profiler in the process, such as torch.profiler, asked for CUPTI, which serves \
             only one, and so got no GPU work. Turn it off, or give longpole only flags for the \
             host, such as --marker-trace",
        );
    }
    MULTIPLE_SUBSCRIBERS
}
