//! ROCTx. Its libraries do nothing but call a tool, so our functions take their place.

use std::ffi::{CStr, c_char, c_int};

use longpole_spool::feature;
use longpole_spool::message::{Marker, Message};

use super::ROCTX_DOMAIN;
use crate::gpu::gate;
use crate::loader::Module;
use crate::{session, sys};

/// # Safety
/// `text` must be null or a C string, here and in the functions below.
unsafe fn marker<'a>(text: *const c_char) -> Marker<'a> {
    // SAFETY: passed on to the caller.
    Marker { domain: ROCTX_DOMAIN, text: unsafe { sys::c_bytes(text) }, ..Marker::default() }
}

pub unsafe extern "C" fn mark(text: *const c_char) {
    // SAFETY: passed on to the caller.
    super::mark(unsafe { marker(text) });
}

pub unsafe extern "C" fn push(text: *const c_char) -> c_int {
    // SAFETY: passed on to the caller.
    super::push(unsafe { marker(text) })
}

pub extern "C" fn pop() -> c_int {
    super::pop(ROCTX_DOMAIN)
}

pub unsafe extern "C" fn start(text: *const c_char) -> u64 {
    // SAFETY: passed on to the caller.
    super::start(unsafe { marker(text) })
}

pub extern "C" fn stop(id: u64) {
    super::stop(id);
}

pub unsafe extern "C" fn name_thread(name: *const c_char) -> c_int {
    // SAFETY: passed on to the caller.
    let name = unsafe { sys::c_bytes(name) };
    super::record(|_| Message::ThreadName { tid: sys::tid(), name, chosen_by_marker: true });
    0
}

/// Any thread pauses the whole process, whichever it names, as under rocprofv3.
pub extern "C" fn pause(_thread: u64) -> c_int {
    note_call(b"roctxProfilerPause");
    gate::pause(true);
    0
}

pub extern "C" fn resume(_thread: u64) -> c_int {
    gate::pause(false);
    note_call(b"roctxProfilerResume");
    0
}

fn note_call(text: &[u8]) {
    let marker = Marker { domain: ROCTX_DOMAIN, text, ..Marker::default() };
    super::record(|time| Message::Mark { time, marker });
}

pub extern "C" fn thread_id(id: Option<&mut u64>) -> c_int {
    id.map_or(-1, |id| {
        *id = sys::tid().into();
        0
    })
}

/// Points a ROCTx library's symbols at our functions.
///
/// Exporting functions of the same names catches linked calls, but not `dlsym` on the library's
/// handle, which is how Python's `ctypes` calls it.
pub fn redirect(module: &Module) {
    let names: [&[u8]; 2] = [b"libroctx64", b"librocprofiler-sdk-roctx"];
    if !session::records(feature::MARKERS | feature::ANY_GPU)
        || !names.iter().any(|name| module.file_name().starts_with(name))
    {
        return;
    }
    let replacements: [(&CStr, *const ()); 9] = [
        (c"roctxMarkA", mark as *const ()),
        (c"roctxRangePushA", push as *const ()),
        (c"roctxRangePop", pop as *const ()),
        (c"roctxRangeStartA", start as *const ()),
        (c"roctxRangeStop", stop as *const ()),
        (c"roctxNameOsThread", name_thread as *const ()),
        (c"roctxProfilerPause", pause as *const ()),
        (c"roctxProfilerResume", resume as *const ()),
        (c"roctxGetThreadId", thread_id as *const ()),
    ];
    for (name, ours) in replacements {
        if let Some(value) = module.symbol(name).map(|theirs| theirs.value_address) {
            // SAFETY: our function has the same type, and the loader's lock keeps readers out.
            unsafe {
                module.overwrite(value, &(ours as usize).wrapping_sub(module.base).to_le_bytes())
            };
        }
    }
}
