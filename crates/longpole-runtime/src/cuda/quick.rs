//! Writes the calls that need nothing else done and have at most a word of arguments, such as `cudaGetDevice`.
//!
//! Nine in ten of a framework's calls are such, and they find the caches and the branch predictor cold. So this reads
//! one word about the function, calls nothing, and does not branch on whether the call begins or ends.

use std::hint::select_unpredictable;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::event::{CALL_ENTER, CALL_EXIT, Tag};
use longpole_spool::feature;

use super::calls::CALLBACK_IDS;
use super::records::{CallbackData, DOMAIN_DRIVER, SITE_ENTER};
use crate::gpu::api::{self, Function};
use crate::gpu::gate;
use crate::{clock, session, thread};

/// By domain and callback id. From the lowest byte: the bytes to record on entry, and on exit, and one more than the function's id.
static KNOWN: [[AtomicU32; CALLBACK_IDS as usize]; 2] =
    [const { [const { AtomicU32::new(0) }; _] }; 2];

fn entry(domain: u32, id: u32) -> Option<&'static AtomicU32> {
    KNOWN[usize::from(domain == DOMAIN_DRIVER)].get(id as usize)
}

/// For a function whose calls are only written.
pub fn admit(domain: u32, id: u32, function: &Function, has_status: bool) {
    if let (Some(entry), bytes @ (0 | 4 | 8), Ok(number)) =
        (entry(domain, id), function.value_bytes, u16::try_from(function.id + 1))
        && clock::USE_TSC.load(Relaxed)
        && !session::records(feature::PYTHON)
    {
        entry.store(
            u32::from(number) << 16 | (4 * u32::from(has_status)) << 8 | bytes as u32,
            Relaxed,
        );
    }
}

/// Does nothing where it returns `None`.
#[inline(always)]
pub fn on_call(domain: u32, id: u32, data: &CallbackData) -> Option<()> {
    static NOTHING: u32 = 0;
    let (known, thread) = (entry(domain, id)?.load(Relaxed), thread::current());
    let (function, caller, entering) =
        ((known >> 16).checked_sub(1)?, &thread.gpu, data.site == SITE_ENTER);
    let bytes = select_unpredictable(entering, known, known >> 8) as u8;
    let values = select_unpredictable(entering, data.parameters.cast(), data.result.cast::<u32>());
    let is_usual = !caller.is_ours.get()
        & caller.is_collected.get()
        & !gate::may_close()
        & ((bytes == 0) | !values.is_null());
    (is_usual && api::has_announced(function)).then_some(())?;
    // SAFETY: CUPTI passes as many bytes of parameters or of a result. Every x86-64 processor has the instruction.
    let ([low, high], time) = unsafe {
        let half = |at: u8| {
            select_unpredictable(bytes > 4 * at, values.wrapping_add(at.into()), &NOTHING).read()
        };
        ([half(0), half(1)], std::arch::x86_64::_rdtsc())
    };
    let tag = Tag::of_call(
        select_unpredictable(entering, CALL_ENTER, CALL_EXIT),
        function,
        data.correlation,
    );
    thread.stream.try_write_call(
        tag,
        time,
        u64::from(high) << 32 | u64::from(low),
        bytes.into(),
    )?;

    let (was_open, step) = (caller.open_calls.get(), select_unpredictable(entering, 1, -1));
    let (is_outermost, waits) = (was_open == u32::from(!entering), &thread.enclosing_waits);
    caller.open_calls.set(was_open.saturating_add_signed(step));
    caller.start.set(select_unpredictable(is_outermost & entering, time, caller.start.get()));
    waits.set(waits.get().saturating_add_signed(step * i32::from(is_outermost)));
    Some(())
}
