//! Sleeps, and waiting for several descriptors or for signals.

use longpole_spool::waits::{Call, Step};

use super::original::{EAGAIN, EINTR, Invocation, errno};
use super::record::{self, SHORTEST_BLOCK_NS, SHORTEST_SLEEP_NS, Timed};

fn wait<const N: usize>(invocation: Invocation<N>, step_of: impl FnOnce(&Timed) -> Step) -> isize {
    if !record::wants_waits() {
        return invocation.forward();
    }
    let timed = record::time_wait(invocation);
    let step = step_of(&timed);
    if timed.lasted(if step == Step::Sleep { SHORTEST_SLEEP_NS } else { SHORTEST_BLOCK_NS }) {
        timed.write_wait(step, 0);
    }
    timed.result
}

pub fn sleep<const N: usize>(invocation: Invocation<N>) -> isize {
    wait(invocation, |_| Step::Sleep)
}

pub fn wait_for_signal<const N: usize>(invocation: Invocation<N>) -> isize {
    wait(invocation, |timed| {
        let has_expired = timed.call == Call::sigtimedwait && timed.int() < 0 && errno() == EAGAIN;
        if has_expired { Step::Timeout } else { Step::Poll }
    })
}

/// The calls that return how many descriptors are ready.
fn wait_for_any<const N: usize>(invocation: Invocation<N>, has_descriptors: bool) -> isize {
    wait(invocation, |timed| match timed.int() {
        -1 if errno() == EINTR => Step::Poll,
        _ if !has_descriptors => Step::Sleep,
        0 => Step::Timeout,
        _ => Step::Poll,
    })
}

pub fn poll<const N: usize>(invocation: Invocation<N>) -> isize {
    let only_looks = invocation.int(2) == 0;
    if only_looks { invocation.forward() } else { ppoll(invocation) }
}

pub fn ppoll<const N: usize>(invocation: Invocation<N>) -> isize {
    wait_for_any(invocation, invocation.argument(1) != 0)
}

pub fn select<const N: usize>(invocation: Invocation<N>) -> isize {
    let has_sets = (1..=3).any(|index| invocation.argument(index) != 0);
    wait_for_any(invocation, invocation.int(0) > 0 && has_sets)
}

pub fn epoll<const N: usize>(invocation: Invocation<N>) -> isize {
    let only_looks = invocation.call() != Call::epoll_pwait2 && invocation.int(3) == 0;
    if only_looks { invocation.forward() } else { wait_for_any(invocation, true) }
}
