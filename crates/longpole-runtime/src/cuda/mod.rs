//! NVIDIA GPUs, through CUPTI. The driver starts us through `CUDA_INJECTION64_PATH`.
//!
//! API calls come from CUPTI's callbacks, straight into the calling thread's stream. GPU work
//! comes from its activity buffers. Both are stamped with the runtime's own clock.

mod activity;
mod arguments;
mod buffers;
mod calls;
mod counters;
mod cupti;
mod discovery;
mod driver;
mod libraries;
mod memory;
mod pc_sampling;
mod records;
mod resources;
mod rivals;

use std::ffi::c_void;

use longpole_spool::feature;

pub use cupti::is_in_cupti;
pub use libraries::nccl_as_struct;

use crate::gpu::{flush, with_waits_hidden};
use crate::loader::Module;
use crate::{clock, session, thread};

/// Takes each module as it is loaded, which may be before it is relocated.
pub fn adopt_library(module: &Module) {
    libraries::adopt(module);
    if rivals::guard(module).is_none() {
        thread::warn("CUPTI cannot be hooked, so another profiler that uses it would go unnoticed");
    }
}

pub fn start() {
    if !session::records(feature::ANY_GPU) {
        return;
    }
    if let Err(problem) = with_waits_hidden(try_start) {
        thread::warn(&format!("CUDA work was not recorded: {problem}"));
    }
}

fn try_start() -> Result<(), String> {
    let cupti = cupti::initialise(discovery::open()?)?;
    let mut subscriber = 0;
    // First, since it is the step that fails if another profiler is present.
    cupti.check("subscribing to CUPTI", (cupti.subscribe)(&mut subscriber, on_callback, 0))?;
    rivals::keep_out();
    if session::records(feature::ALL_RUNTIME_CALLS | feature::ALL_DRIVER_CALLS) {
        arguments::read_headers(&cupti::path());
    }
    if session::records(feature::PC_SAMPLES | feature::COUNTERS) {
        discovery::open_own_nvperf(&cupti::path());
    }
    calls::enable(cupti, subscriber);
    resources::enable(cupti, subscriber);
    cupti.check("setting the clock", (cupti.set_timestamp_callback)(clock::now))?;
    buffers::register(cupti)?;
    for kind in activity::wanted_kinds(cupti) {
        cupti.check("enabling activity records", (cupti.enable_activity)(kind))?;
    }
    flush::start(flush::Source { round, last });
    Ok(())
}

extern "C" fn on_callback(_: usize, domain: u32, id: u32, data: *const c_void) {
    // SAFETY: the domain tells the type of the data.
    unsafe {
        match domain {
            records::DOMAIN_RUNTIME | records::DOMAIN_DRIVER => {
                calls::on_call(domain, id, &*data.cast())
            }
            records::DOMAIN_RESOURCE => resources::on_resource(id, &*data.cast()),
            records::DOMAIN_STATE => resources::on_failure(&*data.cast()),
            _ => {}
        }
    }
}

fn round() -> bool {
    let is_idle = buffers::flush();
    cupti::get().inspect(|cupti| pc_sampling::flush(cupti));
    is_idle
}

fn last() {
    // Ending the sampling could wait for a kernel that hangs.
    if let Some(cupti) = cupti::get().filter(|_| pc_sampling::wanted().is_some() && round()) {
        pc_sampling::finish_all(cupti);
    }
    counters::finish();
    buffers::force_out();
}

/// The calls of CUDA that `work` makes are not the program's, and nor are its waits.
fn as_our_own<T>(work: impl FnOnce() -> T) -> T {
    let is_ours = &thread::current().gpu.is_ours;
    let before = is_ours.replace(true);
    let result = with_waits_hidden(work);
    is_ours.set(before);
    result
}
