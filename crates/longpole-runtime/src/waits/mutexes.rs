//! Mutexes, of POSIX and C11. One that is free costs a try, and records nothing.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::feature;
use longpole_spool::waits::{Call, Step};

use super::original::{self, ETIMEDOUT, Invocation, Object};
use super::record::{self, SHORTEST_SLEEP_NS, Timed};
use super::threads::THRD_TIMEDOUT;
use super::{conditions, identity, threads};
use crate::{clock, session, thread};

static MAY_TRY: AtomicBool = AtomicBool::new(false);

pub fn prepare() {
    use Call::{mtx_lock, pthread_mutex_lock, pthread_rwlock_wrlock, pthread_spin_lock, sem_wait};
    let locks = [pthread_mutex_lock, mtx_lock, pthread_rwlock_wrlock, pthread_spin_lock, sem_wait];
    let is_watched =
        locks.into_iter().any(original::is_replaced) || session::records(feature::LATE_MODULES);
    MAY_TRY.store(!is_watched, Relaxed);
}

/// Whether a try may stand in for a lock. A sanitizer or a traced libc would see the difference.
#[inline(always)]
pub fn may_try() -> bool {
    MAY_TRY.load(Relaxed)
}

/// glibc's `pthread_mutex_t`, whose layout is part of its ABI.
#[derive(Clone, Copy)]
pub struct Mutex(pub Object);

impl Mutex {
    const ROBUST: u32 = 16;
    const INHERITS_PRIORITY: u32 = 32;
    const HAS_CEILING: u32 = 64;
    const SHARED: u32 = 128;

    #[inline(always)]
    fn word(self) -> u32 {
        self.0.peek(0)
    }

    #[inline(always)]
    fn kind(self) -> u32 {
        self.0.peek(16)
    }

    /// A failed try can leave its mark on the others.
    #[inline(always)]
    fn is_plain(self) -> bool {
        self.kind() & (Self::ROBUST | Self::INHERITS_PRIORITY | Self::HAS_CEILING) == 0
    }

    /// The word without a priority ceiling.
    fn state(self) -> u32 {
        if self.kind() & Self::HAS_CEILING == 0 { self.word() } else { self.word() & 0x7_ffff }
    }

    fn may_have_waiters(self) -> bool {
        const FUTEX_WAITERS: u32 = 1 << 31;
        let holds_owner = self.kind() & (Self::ROBUST | Self::INHERITS_PRIORITY) != 0;
        if holds_owner { self.word() & FUTEX_WAITERS != 0 } else { self.state() > 1 }
    }

    fn is_held_twice(self) -> bool {
        const RECURSIVE: u32 = 1;
        self.kind() & 3 == RECURSIVE && self.0.peek::<u32>(4) > 1
    }

    pub fn identity(self) -> u64 {
        identity::of(self.0.address(), self.kind() & Self::SHARED != 0)
    }

    /// Nobody can take it before we do, and glibc then locks it more quickly than it tries.
    #[inline(always)]
    fn is_free_for_sure(self) -> bool {
        !threads::were_made() && self.word() == 0 && self.kind() & Self::SHARED == 0
    }

    /// Whether releasing it now may wake somebody.
    pub fn wants_unlock_step(self) -> bool {
        // The threads that this one has signalled are on their way to the mutex.
        !self.is_held_twice()
            && (conditions::take_has_signalled() || self.may_have_waiters())
            && record::wants_steps()
    }
}

/// The lock whose release a thread has last recorded, and when.
pub struct LastUnlock(Cell<(u64, u64)>);

/// A thread that takes a lock again and again would flood the recording. The step that stands for
/// those left out is so recent that it serves as their waiters' cause.
pub fn record_unlock(call: Call, lock: u64, time: u64) {
    const SPACING_NS: u64 = 10_000;
    let LastUnlock(last) = &thread::current().waits.last_unlock;
    let (last_lock, last_time) = last.get();
    if lock != last_lock || time.wrapping_sub(last_time) >= clock::rough_ticks(SPACING_NS) {
        last.set((lock, time));
        record::instant(call, Step::Unlock, lock, time);
    }
}

#[inline(always)]
pub fn lock<const N: usize>(invocation: Invocation<N>) -> isize {
    let mutex = Mutex(invocation.object(0));
    if !super::is_on() || mutex.is_free_for_sure() {
        return invocation.forward();
    }
    let tries = may_try() && mutex.is_plain() && invocation.has_valid_deadline();
    // SAFETY: it is a mutex. C11's success is zero too.
    if tries && unsafe { mutex.0.pass_to(Call::pthread_mutex_trylock) } == 0 {
        return 0;
    }
    wait_for_lock(invocation, tries)
}

#[cold]
#[inline(never)]
fn wait_for_lock<const N: usize>(invocation: Invocation<N>, was_refused: bool) -> isize {
    const EOWNERDEAD: i32 = 130;
    if !record::wants_waits() {
        return invocation.forward();
    }
    let mutex = Mutex(invocation.object(0));
    let was_held = was_refused || mutex.state() != 0;
    let timed = record::time_wait(invocation);
    if timed.lasted(SHORTEST_SLEEP_NS) {
        match timed.int() {
            // A thread that has slept on a mutex marks it as it takes it.
            0 | EOWNERDEAD if was_held || mutex.may_have_waiters() => {
                timed.write_wait(Step::Lock, mutex.identity())
            }
            _ if has_expired(&timed) => timed.write_wait(Step::Timeout, mutex.identity()),
            _ => {}
        }
    }
    timed.result
}

/// For the calls that return their error.
pub fn has_expired(timed: &Timed) -> bool {
    let is_c11 = matches!(timed.call, Call::mtx_timedlock | Call::cnd_timedwait);
    timed.int() == if is_c11 { THRD_TIMEDOUT } else { ETIMEDOUT }
}

#[inline(always)]
pub fn unlock(invocation: Invocation<1>) -> isize {
    if Mutex(invocation.object(0)).word() > 1 || conditions::has_signalled() {
        return unlock_for_others(invocation);
    }
    invocation.forward()
}

#[cold]
#[inline(never)]
fn unlock_for_others(invocation: Invocation<1>) -> isize {
    let mutex = Mutex(invocation.object(0));
    if mutex.wants_unlock_step() {
        record_unlock(invocation.call(), mutex.identity(), clock::now());
    }
    invocation.forward()
}
