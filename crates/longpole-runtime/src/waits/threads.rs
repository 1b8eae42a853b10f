//! The making, beginning, ending and joining of threads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::waits::{Call, Step};

use super::original::{self, ETIMEDOUT, Invocation};
use super::record::{self, SHORTEST_BLOCK_NS};
use crate::{clock, sys, thread};

/// What C11's timed calls return when their time is up.
pub const THRD_TIMEDOUT: i32 = 4;

static NEXT_TOKEN: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
pub fn were_made() -> bool {
    NEXT_TOKEN.load(Relaxed) != 0
}

/// Names one making of a thread. The clock keeps those after an `exec` apart from earlier ones.
pub fn new_token() -> u64 {
    let _ = NEXT_TOKEN.compare_exchange(0, clock::now(), Relaxed, Relaxed);
    NEXT_TOKEN.fetch_add(1, Relaxed)
}

/// `create` returns zero if it has made the thread.
pub fn spawn(call: Call, token: u64, create: impl FnOnce() -> i32) -> i32 {
    if !record::wants_steps() {
        return create();
    }
    let timed = record::time(record::causing(call, Step::Spawn, token), || create() as isize);
    if timed.int() == 0 {
        timed.write_step(Step::Spawn, token);
    }
    timed.int()
}

pub(super) fn create_c11(invocation: Invocation<3>) -> isize {
    // Other libraries have their own numbers for success.
    if original::is_replaced(Call::thrd_create) {
        return invocation.forward();
    }
    let [handle, routine, argument] = [0, 1, 2].map(|index| invocation.argument(index));
    let create = |routine, argument| {
        // SAFETY: the program's own place for the handle, with a routine and its argument.
        unsafe { Invocation::new(Call::thrd_create, [handle, routine, argument]) }.forward() as i32
    };
    // SAFETY: there are no attributes.
    unsafe {
        thread::create_with(Call::thrd_create, std::ptr::null(), routine, argument, create) as isize
    }
}

pub fn begin(call: Call, token: u64) {
    if record::wants_steps() {
        record::instant(call, Step::Begin, token, clock::now());
    }
}

pub fn end() {
    record::abandon_open_call();
    if record::wants_steps() && !thread::current().is_drivers_helper.get() {
        record::instant(Call::pthread_exit, Step::End, sys::pthread_self() as u64, clock::now());
    }
}

pub(super) fn join<const N: usize>(invocation: Invocation<N>) -> isize {
    if !record::wants_steps() {
        return invocation.forward();
    }
    let (handle, shows_wait) = (invocation.argument(0) as u64, record::wants_waits());
    let mut if_cut_off = record::waiting(invocation.call());
    if_cut_off.has_span = shows_wait;
    let timed = record::time(if_cut_off, || invocation.forward());
    let waited = shows_wait && timed.lasted(SHORTEST_BLOCK_NS);
    match timed.int() {
        0 => timed.write(Step::Join, handle, waited),
        ETIMEDOUT if waited => timed.write_wait(Step::Timeout, handle),
        _ => {}
    }
    timed.result
}
