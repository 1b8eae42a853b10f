//! Futexes that are used through libc's `syscall`, as by Rust's locks and C++'s atomics.

use longpole_spool::waits::{Call, Step};

use super::identity;
use super::original::{EINTR, ETIMEDOUT, Invocation, errno};
use super::record::{self, SHORTEST_SLEEP_NS};

const WAIT: i32 = 0;
const WAKE: i32 = 1;
const REQUEUE: i32 = 3;
const CMP_REQUEUE: i32 = 4;
const WAKE_OP: i32 = 5;
const LOCK_PI: i32 = 6;
const UNLOCK_PI: i32 = 7;
const WAIT_BITSET: i32 = 9;
const WAKE_BITSET: i32 = 10;
const LOCK_PI2: i32 = 13;
const PRIVATE: i32 = 128;

/// The arguments are the system call's number, the futex, the operation and four more.
pub fn futex(invocation: Invocation<7>) -> isize {
    match invocation.int(2) & (PRIVATE - 1) {
        WAIT | WAIT_BITSET if record::wants_waits() => wait(invocation, Step::Wait),
        LOCK_PI | LOCK_PI2 if record::wants_waits() => wait(invocation, Step::Lock),
        WAKE | WAKE_BITSET | REQUEUE | CMP_REQUEUE | WAKE_OP if record::wants_steps() => {
            wake(invocation, Step::Signal)
        }
        UNLOCK_PI if record::wants_steps() => wake(invocation, Step::Unlock),
        _ => invocation.forward(),
    }
}

fn identity_at(invocation: Invocation<7>, index: usize) -> u64 {
    identity::of(invocation.argument(index), invocation.int(2) & PRIVATE == 0)
}

fn wait(invocation: Invocation<7>, step: Step) -> isize {
    let timed = record::time_wait(invocation);
    match (timed.result, errno()) {
        (0, _) => timed.write_wait(step, identity_at(invocation, 1)),
        (_, ETIMEDOUT | EINTR) if timed.lasted(SHORTEST_SLEEP_NS) => {
            timed.write_wait(Step::Timeout, identity_at(invocation, 1))
        }
        _ => {}
    }
    timed.result
}

fn wake(invocation: Invocation<7>, step: Step) -> isize {
    let object = identity_at(invocation, 1);
    let timed = record::time(record::causing(Call::syscall, step, object), || invocation.forward());
    // The result of a wake is the number of threads that it woke.
    if timed.result > 0 || (step == Step::Unlock && timed.result == 0) {
        timed.write_step(step, object);
        if invocation.int(2) & (PRIVATE - 1) == WAKE_OP {
            timed.write_step(step, identity_at(invocation, 5));
        }
    }
    timed.result
}
