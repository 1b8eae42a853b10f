//! Samples by a timer on each thread's CPU time.
//!
//! Such a timer stands still while its thread sleeps, and since Linux 5.10 it fires only on the
//! way out of the kernel, so no system call is interrupted. Its signal is one that glibc keeps for
//! itself, which a program can neither handle, block nor wait for. Timers end at `exec` with their
//! pending signals, and a forked child has none.

use std::arch::naked_asm;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use longpole_spool::message::Message;
use longpole_spool::sampling::{Mode, PROGRAM_COUNTER, StackCopy};

use super::stack;
use crate::{clock, seccomp, session, sys, thread};

/// glibc's `SIGSETXID`, with which it has all threads change their user or group.
const SIGNAL: usize = 33;
const STACK_BYTES: usize = 16 << 10;

/// glibc's own handler, or a small number if it has none yet.
static GLIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// The pid and id of the latest timers, by id. A forked child finds its parent's here.
static TIMERS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

/// The start of `ucontext_t`.
#[repr(C)]
struct Context {
    _head: [u64; 5],
    /// r8 to r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip and the flags.
    registers: [u64; 18],
}

type Handler = extern "C" fn(c_int, &[c_int; 3], &Context);

/// For the calling thread, which must be new or the only one of a forked child.
pub fn start_timer() {
    let Some(session) =
        session::current().filter(|_| super::mode().has_timer() && !seccomp::is_confined())
    else {
        return;
    };
    let state = &thread::current().sampling;
    state.timer.set(0);
    state.tid.set(sys::tid());
    state.samples.forget();
    state.samples.shared.set(true);
    state.sampled_ns.set(sys::thread_cpu_ns());
    let period_ns = session.spool.header().sampling.period_ns.load(Relaxed);
    match take_signal().and_then(|()| create(period_ns.into())) {
        Ok(id) => {
            state.timer.set(id + 1);
            TIMERS[id as usize % TIMERS.len()]
                .store(u64::from(sys::pid()) << 32 | u64::from(id), Relaxed);
        }
        Err(_) => thread::warn(
            "some threads were not sampled: they could not make a timer. Raise `ulimit -i`",
        ),
    }
}

pub fn stop_timer() {
    let state = &thread::current().sampling;
    // A child that was forked with no handlers has its parent's state, and no timer.
    if let Some(id) = state.timer.take().checked_sub(1).filter(|_| state.tid.get() == sys::tid()) {
        delete(id);
        if super::mode() == Mode::Timer {
            write_sample(StackCopy::default());
        }
        let _signals = sys::SignalsBlocked::new();
        state.samples.finish();
    }
}

pub fn stop_all_timers() {
    stop_timer();
    let pid = u64::from(sys::pid());
    // The kernel counts ids upwards, so that of a deleted timer is not the program's by now.
    let timers = TIMERS.iter().map(|timer| timer.load(Relaxed));
    timers.filter(|timer| timer >> 32 == pid).for_each(|timer| delete(timer as u32));
}

fn delete(id: u32) {
    // SAFETY: `timer_delete` touches no memory.
    let _ = unsafe { sys::syscall(226, [id as usize]) };
}

/// Done for each thread, since glibc installs its handler when it makes its first.
fn take_signal() -> sys::Outcome<()> {
    // SA_SIGINFO, SA_RESTORER, SA_ONSTACK and SA_RESTART.
    const FLAGS: u64 = 4 | 0x400_0000 | 0x800_0000 | 0x1000_0000;
    const SIG_UNBLOCK: usize = 1;
    let ours = Action {
        handler: on_signal as Handler as usize,
        flags: FLAGS,
        restorer: return_from_signal as *const () as usize + 1,
        mask: !sys::FAULT_SIGNALS,
    };
    let (mut old, mask) = (Action::default(), 1u64 << (SIGNAL - 1));
    // SAFETY: `rt_sigaction` and `rt_sigprocmask` get valid structures, and the handler is sound.
    unsafe {
        sys::syscall(13, [SIGNAL, 0, &raw mut old as usize, 8])?;
        if old.handler != ours.handler {
            GLIBC_HANDLER.store(old.handler, Release);
            sys::syscall(13, [SIGNAL, &raw const ours as usize, 0, 8])?;
        }
        sys::syscall(14, [SIG_UNBLOCK, &raw const mask as usize, 0, 8]).map(drop)
    }
}

fn create(period_ns: u64) -> sys::Outcome<u32> {
    const TO_ONE_THREAD: u32 = 4;
    let mut event = [0u32; 16];
    event[2..5].copy_from_slice(&[SIGNAL as u32, TO_ONE_THREAD, sys::tid()]);
    // The first period is cut at random, or threads that are shorter than one would never be seen.
    let first_ns = 1 + (clock::now().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % period_ns.max(1);
    let times = [period_ns, first_ns].map(|ns| [ns / 1_000_000_000, ns % 1_000_000_000]);
    let mut id = 0u32;
    // SAFETY: `timer_create` and `timer_settime` get valid structures.
    unsafe {
        sys::syscall(222, [sys::THREAD_CPU_CLOCK, event.as_ptr() as usize, &raw mut id as usize])?;
        sys::syscall(223, [id as usize, 0, times.as_ptr() as usize, 0])?;
    }
    Ok(id)
}

/// Unwinders know a signal's frame by these very bytes, if the byte before has no unwind entry.
#[unsafe(naked)]
unsafe extern "C" fn return_from_signal() {
    naked_asm!("nop", ".byte 0x48, 0xc7, 0xc0, 15, 0, 0, 0", "syscall")
}

extern "C" fn on_signal(signal: c_int, information: &[c_int; 3], context: &Context) {
    const FROM_TIMER: c_int = -2;
    const SIG_IGN: usize = 1;
    if information[2] != FROM_TIMER {
        let theirs = GLIBC_HANDLER.load(Acquire);
        if theirs > SIG_IGN {
            // SAFETY: glibc installed it as a handler that takes these arguments.
            unsafe { std::mem::transmute::<usize, Handler>(theirs)(signal, information, context) };
        }
    } else if thread::current().sampling.timer.get() != 0 && !seccomp::is_confined() {
        sample(&context.registers);
    }
}

fn sample(context: &[u64; 18]) {
    const BY_DWARF_NUMBER: [usize; 17] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
    const RCX: usize = 2;
    const RESUMES_AFTER_FAULT: u64 = 1 << 16;
    if session::current().is_some_and(session::Session::has_stopped) {
        return stop_timer();
    }
    let registers = BY_DWARF_NUMBER.map(|index| context[index]);
    // `syscall` leaves its return address in rcx.
    let was_in_kernel =
        registers[RCX] == registers[PROGRAM_COUNTER] || context[17] & RESUMES_AFTER_FAULT != 0;
    if was_in_kernel || super::mode() == Mode::Timer {
        // SAFETY: the interrupted frame waits for this handler.
        write_sample(unsafe { stack::copy(&registers, STACK_BYTES) });
    }
}

fn write_sample(stack: StackCopy) {
    let now_ns = sys::thread_cpu_ns();
    let state = &thread::current().sampling;
    let cpu_ns = now_ns.saturating_sub(state.sampled_ns.replace(now_ns));
    let (time, tid) = (clock::now(), state.tid.get());
    state.samples.write(&Message::TimerSample { time, tid, cpu_ns, stack });
}
