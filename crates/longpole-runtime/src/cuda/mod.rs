//! NVIDIA GPUs, through CUPTI. The driver starts us through `CUDA_INJECTION64_PATH`.
//!
//! API calls come from CUPTI's callbacks, straight into the calling thread's stream. GPU work
//! comes from its activity buffers. Both are stamped with the runtime's own clock.

mod activity;
mod buffers;
mod calls;
mod cupti;
mod discovery;
mod records;

use longpole_spool::feature;

pub use cupti::is_in_cupti;

use crate::gpu::{flush, with_waits_hidden};
use crate::{clock, session, thread};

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
    // First, since it is the step that fails if another profiler is present.
    calls::subscribe(cupti)?;
    cupti.check("setting the clock", (cupti.set_timestamp_callback)(clock::now))?;
    buffers::register(cupti)?;
    for kind in activity::wanted_kinds() {
        cupti.check("enabling activity records", (cupti.enable_activity)(kind))?;
    }
    flush::start(flush::Source { round: buffers::flush, last: buffers::force_out });
    Ok(())
}
