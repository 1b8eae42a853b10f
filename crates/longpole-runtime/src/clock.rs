//! The clock of all records: the TSC, or `CLOCK_BOOTTIME` where the recorder finds the TSC unfit.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use longpole_spool::layout::Settings;

use crate::sys;

pub const BOOTTIME: usize = 7;

pub static USE_TSC: AtomicBool = AtomicBool::new(false);
/// The vDSO's `clock_gettime`, or 0. Unlike libc's, it is never traced and uses no vector register.
pub static VDSO_CLOCK: AtomicUsize = AtomicUsize::new(0);

pub fn vdso_address() -> usize {
    const AT_SYSINFO_EHDR: usize = 33;
    sys::getauxval(AT_SYSINFO_EHDR)
}

pub fn configure(settings: &Settings) {
    USE_TSC.store(settings.use_tsc != 0, Relaxed);
    if settings.vdso_clock_offset != 0 && vdso_address() != 0 {
        VDSO_CLOCK.store(vdso_address() + settings.vdso_clock_offset as usize, Relaxed);
    }
}

/// For thresholds, which can do with the guess that the TSC runs at 2.5 GHz.
#[inline]
pub fn rough_ticks(nanoseconds: u64) -> u64 {
    if USE_TSC.load(Relaxed) { nanoseconds * 5 / 2 } else { nanoseconds }
}

#[inline(always)]
pub extern "C" fn now() -> u64 {
    if USE_TSC.load(Relaxed) {
        // SAFETY: every x86-64 processor has the instruction.
        return unsafe { std::arch::x86_64::_rdtsc() };
    }
    system_time()
}

#[inline(never)]
fn system_time() -> u64 {
    type ClockGetTime = Option<extern "C" fn(usize, &mut [u64; 2]) -> i32>;
    // SAFETY: the address is null or that of `clock_gettime`.
    let vdso = unsafe { std::mem::transmute::<usize, ClockGetTime>(VDSO_CLOCK.load(Relaxed)) };
    let Some(clock_gettime) = vdso else { return sys::boot_time_ns() };
    let mut time = [0; 2];
    clock_gettime(BOOTTIME, &mut time);
    time[0] * 1_000_000_000 + time[1]
}
