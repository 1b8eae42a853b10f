//! Semaphores and barriers.

use longpole_spool::waits::{Call, Step};

use super::identity;
use super::mutexes::may_try;
use super::original::{EINTR, ETIMEDOUT, Invocation, Object, errno, set_errno};
use super::record::{self, SHORTEST_SLEEP_NS};
use crate::clock;

unsafe extern "C" {
    safe fn pthread_testcancel();
}

/// `sem_t` as it has been since glibc 2.21.
#[derive(Clone, Copy)]
struct Semaphore(Object);

impl Semaphore {
    #[inline(always)]
    fn value_and_waiters(self) -> (u32, u32) {
        let word = self.0.peek::<u64>(0);
        (word as u32, (word >> 32) as u32)
    }

    fn identity(self) -> u64 {
        identity::of(self.0.address(), self.0.peek::<u32>(8) != 0)
    }
}

pub fn wait<const N: usize>(invocation: Invocation<N>) -> isize {
    if !record::wants_waits() {
        return invocation.forward();
    }
    let semaphore = Semaphore(invocation.object(0));
    if semaphore.value_and_waiters().0 > 0 {
        if !may_try() || !invocation.has_valid_deadline() {
            return invocation.forward();
        }
        if invocation.call() != Call::sem_clockwait {
            pthread_testcancel();
        }
        let before = errno();
        // SAFETY: it is a semaphore.
        if unsafe { semaphore.0.pass_to(Call::sem_trywait) } == 0 {
            return 0;
        }
        set_errno(before);
    }
    let object = semaphore.identity();
    let timed = record::time_wait(invocation);
    if timed.lasted(SHORTEST_SLEEP_NS) {
        match (timed.int(), errno()) {
            (0, _) => timed.write_wait(Step::Wait, object),
            (_, ETIMEDOUT | EINTR) => timed.write_wait(Step::Timeout, object),
            _ => {}
        }
    }
    timed.result
}

#[inline(always)]
pub fn post(invocation: Invocation<1>) -> isize {
    let semaphore = Semaphore(invocation.object(0));
    let (value, waiters) = semaphore.value_and_waiters();
    if waiters > value && record::wants_steps() {
        record::instant(Call::sem_post, Step::Signal, semaphore.identity(), clock::now());
    }
    invocation.forward()
}

/// The next semaphore that is opened is likely to get this one's address.
pub fn close(invocation: Invocation<1>) -> isize {
    let result = invocation.forward();
    identity::forget_all();
    result
}

pub fn wait_at_barrier(invocation: Invocation<1>) -> isize {
    const SHARED: usize = 12;
    if !record::wants_waits() {
        return invocation.forward();
    }
    let barrier = invocation.object(0);
    let object = identity::of(barrier.address(), barrier.peek::<u32>(SHARED) != 0);
    let timed = record::time_wait(invocation);
    timed.write_wait(Step::Barrier, object);
    timed.result
}
