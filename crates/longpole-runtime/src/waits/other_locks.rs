//! Read-write locks and spin locks.

use longpole_spool::waits::{Call, Step};

use super::identity;
use super::mutexes::{has_expired, may_try, record_unlock};
use super::original::{Invocation, Object};
use super::record::{self, SHORTEST_BLOCK_NS, SHORTEST_SLEEP_NS};
use crate::clock;

/// `pthread_rwlock_t` as it has been since glibc 2.25.
#[derive(Clone, Copy)]
struct ReadWriteLock(Object);

impl ReadWriteLock {
    #[inline(always)]
    fn has_sleepers(self) -> bool {
        const FUTEX_USED: u32 = 2;
        const READERS_WAITING: u32 = 4;
        let futexes = self.0.peek::<u32>(8) | self.0.peek::<u32>(12);
        futexes & FUTEX_USED != 0 || self.0.peek::<u32>(0) & READERS_WAITING != 0
    }

    /// Readers can pass a sleeping writer for ever. Two may be leaving at once.
    fn may_become_free(self) -> bool {
        const WRITE_PHASE: u32 = 1;
        let readers = self.0.peek::<u32>(0);
        readers & WRITE_PHASE != 0 || readers >> 3 <= 2
    }

    fn identity(self) -> u64 {
        identity::of(self.0.address(), self.0.peek::<u32>(28) != 0)
    }
}

#[inline(always)]
pub fn lock_to_read<const N: usize>(invocation: Invocation<N>) -> isize {
    lock(invocation, Call::pthread_rwlock_tryrdlock)
}

#[inline(always)]
pub fn lock_to_write<const N: usize>(invocation: Invocation<N>) -> isize {
    lock(invocation, Call::pthread_rwlock_trywrlock)
}

#[inline(always)]
fn lock<const N: usize>(invocation: Invocation<N>, attempt: Call) -> isize {
    if !super::is_on() {
        return invocation.forward();
    }
    let tries = may_try() && invocation.has_valid_deadline();
    // SAFETY: it is a read-write lock.
    if tries && unsafe { invocation.object(0).pass_to(attempt) } == 0 {
        return 0;
    }
    wait_for_lock(invocation, if tries { SHORTEST_SLEEP_NS } else { SHORTEST_BLOCK_NS })
}

#[cold]
#[inline(never)]
fn wait_for_lock<const N: usize>(invocation: Invocation<N>, shortest_ns: u64) -> isize {
    if !record::wants_waits() {
        return invocation.forward();
    }
    let timed = record::time_wait(invocation);
    if timed.lasted(shortest_ns) && (timed.int() == 0 || has_expired(&timed)) {
        let step = if timed.int() == 0 { Step::Lock } else { Step::Timeout };
        timed.write_wait(step, ReadWriteLock(invocation.object(0)).identity());
    }
    timed.result
}

#[inline(always)]
pub fn unlock(invocation: Invocation<1>) -> isize {
    #[cold]
    #[inline(never)]
    fn unlock_for_others(invocation: Invocation<1>) -> isize {
        let lock = ReadWriteLock(invocation.object(0));
        if lock.may_become_free() && record::wants_steps() {
            record_unlock(invocation.call(), lock.identity(), clock::now());
        }
        invocation.forward()
    }
    if ReadWriteLock(invocation.object(0)).has_sleepers() {
        return unlock_for_others(invocation);
    }
    invocation.forward()
}

/// A spin lock's word is 1 if it is free, and each thread that comes to lock it takes one off.
#[inline(always)]
fn spin_word(invocation: Invocation<1>) -> i32 {
    invocation.object(0).peek(0)
}

#[inline(always)]
fn try_spin_lock(invocation: Invocation<1>) -> bool {
    // SAFETY: it is a spin lock.
    unsafe { invocation.object(0).pass_to(Call::pthread_spin_trylock) == 0 }
}

#[inline(always)]
pub fn spin_lock(invocation: Invocation<1>) -> isize {
    if !may_try() {
        return invocation.forward();
    }
    if try_spin_lock(invocation) { 0 } else { spin(invocation) }
}

#[cold]
#[inline(never)]
fn spin(invocation: Invocation<1>) -> isize {
    if !record::wants_waits() {
        return invocation.forward();
    }
    let entry = record::waiting(invocation.call());
    // Tries leave no mark, so the holder records nothing for a short wait either.
    while clock::now().wrapping_sub(entry.start) < clock::rough_ticks(SHORTEST_BLOCK_NS) {
        if spin_word(invocation) > 0 && try_spin_lock(invocation) {
            return 0;
        }
        std::hint::spin_loop();
    }
    let timed = record::time(entry, || invocation.forward());
    timed.write_wait(Step::Lock, invocation.argument(0) as u64);
    timed.result
}

#[inline(always)]
pub fn spin_unlock(invocation: Invocation<1>) -> isize {
    #[cold]
    #[inline(never)]
    fn unlock_for_others(invocation: Invocation<1>) -> isize {
        if may_try() && record::wants_steps() {
            record_unlock(invocation.call(), invocation.argument(0) as u64, clock::now());
        }
        invocation.forward()
    }
    if spin_word(invocation) < 0 { unlock_for_others(invocation) } else { invocation.forward() }
}
