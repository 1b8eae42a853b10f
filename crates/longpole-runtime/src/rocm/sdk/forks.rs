//! A child that is forked while a GPU is open inherits the SDK's records and queues, but not the
//! GPU. The SDK's exit handlers would repeat the records there, and crash on the queues.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::dynamic::Dynamic;
use crate::loader::Module;
use crate::sys;

/// The process in which HSA has started.
static OPENER: AtomicU32 = AtomicU32::new(0);

/// Returns false if HSA had started before.
pub fn note_device() -> bool {
    OPENER.compare_exchange(0, sys::pid(), Relaxed, Relaxed).is_ok()
}

pub fn owns_device() -> bool {
    OPENER.load(Relaxed) == sys::pid()
}

pub fn has_inherited_device() -> bool {
    OPENER.load(Relaxed) != 0 && !owns_device()
}

type Handler = unsafe extern "C" fn(usize);

unsafe extern "C" {
    fn __cxa_atexit(handler: Handler, argument: usize, module: usize) -> c_int;
}

/// The handlers that the SDK registers from now on do not run in such a child.
pub fn guard_exit_handlers(sdk: &Module) {
    let [libcs, ours] = [__cxa_atexit as *const (), add_guarded as *const ()].map(|it| it as usize);
    for place in Dynamic::of(sdk).iter().flat_map(Dynamic::bindings) {
        // SAFETY: a relocation names a word of its module, and our function has the type of libc's.
        // The SDK's constructors have called that one, so its word is bound.
        unsafe {
            if (place as *const usize).read_unaligned() == libcs {
                sdk.overwrite_relocated(place, &ours.to_le_bytes());
            }
        }
    }
}

unsafe extern "C" fn add_guarded(handler: Handler, argument: usize, module: usize) -> c_int {
    unsafe extern "C" fn run(entry: usize) {
        if !has_inherited_device() {
            // SAFETY: this is the box from below, with a handler and its argument.
            unsafe {
                let (handler, argument) = *(entry as *const (Handler, usize));
                handler(argument);
            }
        }
    }
    // SAFETY: `run` takes such a box, which is kept for good.
    unsafe { __cxa_atexit(run, Box::into_raw(Box::new((handler, argument))) as usize, module) }
}
