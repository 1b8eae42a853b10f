//! Condition variables, of POSIX and C11.

use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use longpole_spool::waits::{Call, Step};

use super::identity;
use super::mutexes::{Mutex, has_expired, record_unlock};
use super::original::{Invocation, Object};
use super::record::{self, SHORTEST_SLEEP_NS};
use crate::{clock, thread};

/// Where a `pthread_cond_t` counts its waiters, which has moved between releases. Zero if unknown.
static WAITERS_OFFSET: AtomicUsize = AtomicUsize::new(0);

/// How many waits have begun on the conditions whose addresses lead to each counter.
static WAITS_BEGUN: [AtomicU32; 1021] = [const { AtomicU32::new(0) }; 1021];

unsafe extern "C" {
    safe fn pthread_condattr_init(attributes: &mut u32) -> c_int;
    safe fn pthread_condattr_setpshared(attributes: &mut u32, shared: c_int) -> c_int;
    safe fn pthread_condattr_setclock(attributes: &mut u32, clock: c_int) -> c_int;
}

/// The count's lowest bits say that the condition is shared, and that its clock is monotonic.
pub fn prepare() {
    let (mut attributes, mut condition) = (0, [0u64; 6]);
    pthread_condattr_init(&mut attributes);
    pthread_condattr_setpshared(&mut attributes, 1);
    pthread_condattr_setclock(&mut attributes, 1);
    let arguments = [&raw mut condition as usize, &raw const attributes as usize];
    // SAFETY: these are a condition's 48 bytes and its attributes. It holds no resources.
    let initialise = unsafe { Invocation::new(Call::pthread_cond_init, arguments) };
    initialise.forward();
    let offset = (0..48).step_by(4).find(|&offset| initialise.object(0).peek::<u32>(offset) == 3);
    WAITERS_OFFSET.store(offset.unwrap_or(0), Relaxed);
}

#[derive(Clone, Copy)]
struct Condition(Object);

impl Condition {
    const WAITER: u32 = 8;

    #[inline(always)]
    fn waiters_and_flags(self) -> u32 {
        match WAITERS_OFFSET.load(Relaxed) {
            0 => Self::WAITER,
            offset => self.0.peek(offset),
        }
    }

    /// With those that are woken, and have not run yet.
    #[inline(always)]
    fn waiters(self) -> u32 {
        self.waiters_and_flags() / Self::WAITER
    }

    fn is_shared(self) -> bool {
        self.waiters_and_flags() & 1 != 0
    }

    fn identity(self) -> u64 {
        identity::of(self.0.address(), self.is_shared())
    }

    fn waits_begun(self) -> &'static AtomicU32 {
        &WAITS_BEGUN[self.0.address() / 8 % WAITS_BEGUN.len()]
    }

    /// Changes with each new waiter. glibc's own count begins anew with each condition that is
    /// made at an address, and ours moves a little before the waiter is there.
    fn generation(self) -> Generation {
        (self.0.address(), self.0.peek::<u64>(0) >> 1, self.waits_begun().load(Relaxed))
    }
}

type Generation = (usize, u64, u32);

/// What a thread has signalled.
pub struct Signals {
    /// Since it last released a mutex.
    has_signalled: Cell<bool>,
    latest: Cell<Generation>,
    /// How many of that generation's waiters it has not woken.
    still_asleep: Cell<u32>,
}

impl Signals {
    /// A producer can signal thousands of times while the one consumer is waking up.
    fn wakes_anybody(&self, condition: Condition, wakes_all: bool) -> bool {
        let generation = condition.generation();
        if self.latest.replace(generation) != generation || condition.is_shared() {
            self.still_asleep.set(condition.waiters());
        }
        let asleep = self.still_asleep.get();
        self.still_asleep.set(if wakes_all { 0 } else { asleep.saturating_sub(1) });
        asleep > 0
    }
}

#[inline(always)]
pub fn has_signalled() -> bool {
    thread::current().waits.signals.has_signalled.get()
}

pub fn take_has_signalled() -> bool {
    thread::current().waits.signals.has_signalled.replace(false)
}

#[inline(always)]
pub fn signal(invocation: Invocation<1>) -> isize {
    if Condition(invocation.object(0)).waiters() > 0 {
        return signal_waiters(invocation);
    }
    invocation.forward()
}

#[inline(never)]
fn signal_waiters(invocation: Invocation<1>) -> isize {
    let (call, condition) = (invocation.call(), Condition(invocation.object(0)));
    let signals = &thread::current().waits.signals;
    let wakes_all = matches!(call, Call::pthread_cond_broadcast | Call::cnd_broadcast);
    if record::wants_steps() && signals.wakes_anybody(condition, wakes_all) {
        record::instant(call, Step::Signal, condition.identity(), clock::now());
        signals.has_signalled.set(true);
    }
    invocation.forward()
}

pub fn wait<const N: usize>(invocation: Invocation<N>) -> isize {
    let (condition, mutex) = (Condition(invocation.object(0)), Mutex(invocation.object(1)));
    condition.waits_begun().fetch_add(1, Relaxed);
    if !record::wants_steps() {
        return invocation.forward();
    }
    // The condition may be destroyed as soon as it is signalled.
    let (condition, lock) = (condition.identity(), mutex.identity());
    let entry = record::waiting(invocation.call());
    if mutex.wants_unlock_step() {
        record_unlock(entry.call, lock, entry.start);
    }
    if !record::wants_waits() {
        return invocation.forward();
    }
    let timed = record::time(entry, || invocation.forward());
    if timed.int() == 0 {
        timed.write_wait(Step::Wait, condition);
        timed.write_step(Step::Lock, lock);
    } else if timed.lasted(SHORTEST_SLEEP_NS) && has_expired(&timed) {
        timed.write_wait(Step::Timeout, condition);
    }
    timed.result
}
