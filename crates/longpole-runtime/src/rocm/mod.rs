//! AMD GPUs. Two collectors share the handling of HIP's calls: one is a tool of rocprofiler-sdk, and
//! the other uses HIP's own tracer hook wherever no SDK attaches.

mod declarations;
pub mod helpers;
pub mod hip;
mod hook;
mod sdk;
mod streams;
pub mod topology;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex};

use longpole_spool::feature;

use crate::gpu::work::WorkStream;
use crate::loader::{Module, Moment};
use crate::process::FORK_LOCAL;
use crate::{lock, session};

/// To be called for each module as it is loaded.
pub fn adopt_library(module: &Module, moment: Moment) {
    helpers::note_library(module);
    if session::records(feature::ANY_GPU) {
        hook::adopt(module, moment);
        sdk::adopt(module);
    }
}

/// Lends the stream for everything but calls. A forked child cannot use its parent's GPUs, and
/// would only repeat its records, so it gets nothing.
pub fn with_work_stream(write: impl FnOnce(&mut WorkStream)) {
    static OWNER: AtomicU32 = AtomicU32::new(0);
    static STREAM: LazyLock<Mutex<WorkStream>> = LazyLock::new(|| Mutex::new(WorkStream::new()));
    let image = FORK_LOCAL.image.load(Relaxed);
    if OWNER.compare_exchange(0, image, Relaxed, Relaxed).is_ok() || OWNER.load(Relaxed) == image {
        write(&mut lock(&STREAM));
    }
}
