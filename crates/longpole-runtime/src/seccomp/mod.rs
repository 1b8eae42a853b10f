//! Stops recording in a process that is about to forbid itself our system calls.
//!
//! Only the call that installs a filter is seen. One that a program inherits, as from a container,
//! changes nothing.

mod filter;

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::next::Next;
use crate::{process, sampling, session, thread, waits};

pub const SYS_PRCTL: usize = 157;
pub const SYS_SECCOMP: usize = 317;

pub static PRCTL: Next = Next::new(c"prctl");
static IS_CONFINED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_confined() -> bool {
    IS_CONFINED.load(Relaxed)
}

/// Whether the runtime may make this system call. It cannot do without `mmap`, `munmap`, `futex`
/// and `exit_group`, but once confined it needs the first three only for markers and GPUs.
#[inline]
pub fn permits(number: usize) -> bool {
    matches!(number, 9 | 11 | 202 | 231) || !is_confined()
}

/// To be called before the program makes that system call.
pub fn notice(number: usize, [operation, mode, program]: [usize; 3]) {
    const PR_SET_SECCOMP: c_int = 22;
    // Libraries find out what the kernel offers by calls that must fail, and those are passed over.
    let may_kill = match (number, operation as c_int, mode as u32) {
        (SYS_PRCTL, PR_SET_SECCOMP, 1) | (SYS_SECCOMP, 0, 0) => true,
        (SYS_PRCTL, PR_SET_SECCOMP, 2) | (SYS_SECCOMP, 1, _) => filter::may_kill_us(program),
        _ => false,
    };
    // The child of a `vfork` would stop its parent's recording.
    if may_kill && session::current().is_some() && !is_confined() && process::is_own_image() {
        thread::warn(
            "a process confined itself with seccomp, and its waits, timer samples and calls were \
             not recorded from then on. Turn its sandbox off to see them",
        );
        thread::write_name();
        waits::stop();
        sampling::stop_all_timers();
        IS_CONFINED.store(true, Relaxed);
    }
}

/// # Safety
/// As for `prctl`.
pub unsafe fn prctl([option, a, b, c, d]: [usize; 5]) -> c_int {
    notice(SYS_PRCTL, [option, a, b]);
    // SAFETY: that is the function's type, and the arguments are the program's.
    unsafe { PRCTL.function::<unsafe extern "C" fn(usize, ...) -> c_int>()(option, a, b, c, d) }
}
