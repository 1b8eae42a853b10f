//! The making, ending and reaping of processes.

use std::cell::Cell;

use longpole_spool::waits::{Call, Step};

use super::original::{self, EINTR, Invocation, errno};
use super::record::{self, SHORTEST_BLOCK_NS, Timed};
use crate::{clock, thread};

/// In place of a pid that libc keeps to itself.
const SOME_CHILD: u64 = 0;

/// `make` returns the child's pid in the parent, and nothing above zero otherwise.
pub fn make_child(call: Call, make: impl FnOnce() -> i32) {
    if !record::wants_steps() {
        make();
        return;
    }
    let start = clock::now();
    if let pid @ 1.. = make() {
        Timed::since(call, start).write_step(Step::Fork, pid as u64);
    }
}

pub(super) fn fork(invocation: Invocation<0>) -> isize {
    let mut pid = 0;
    make_child(Call::fork, || {
        pid = invocation.forward() as i32;
        pid
    });
    pid as isize
}

/// Returned in `rax` and `rdx`.
#[repr(C)]
pub(super) struct VforkPlan {
    original: usize,
    is_recorded: usize,
}

/// The child overwrites the stack, so what the parent needs afterwards is kept beside it.
pub(super) struct Vfork {
    /// Zero outside `vfork`. The child runs on its parent's state, and records nothing.
    pub caller: Cell<usize>,
    start: Cell<u64>,
}

pub(super) extern "C" fn before_vfork(caller: usize) -> VforkPlan {
    let (vfork, is_recorded) = (&thread::current().waits.vfork, record::wants_steps());
    if is_recorded {
        vfork.caller.set(caller);
        vfork.start.set(clock::now());
    }
    VforkPlan { original: original::address(Call::vfork), is_recorded: is_recorded.into() }
}

/// Runs in the child and then in the parent. Returns where to go on.
pub(super) extern "C" fn after_vfork(pid: i32) -> usize {
    let vfork = &thread::current().waits.vfork;
    let (caller, start) = (vfork.caller.get(), vfork.start.get());
    if pid != 0 {
        vfork.caller.set(0);
    }
    if pid > 0 {
        Timed::since(Call::vfork, start).write_step(Step::Fork, pid as u64);
    }
    caller
}

pub(super) fn popen(invocation: Invocation<2>) -> isize {
    let start = clock::now();
    let stream = invocation.forward();
    if stream != 0 && record::wants_steps() {
        Timed::since(Call::popen, start).write_step(Step::Fork, SOME_CHILD);
    }
    stream
}

pub fn exit(time: u64) {
    if record::wants_steps() {
        record::instant(Call::exit, Step::Exit, 0, time);
    }
}

/// `reaped` tells from the call's result which child it found ended, if any.
fn wait_with<const N: usize>(
    invocation: Invocation<N>,
    may_block: bool,
    reaped: impl FnOnce(i32) -> Option<u64>,
) -> isize {
    if !record::wants_steps() {
        return invocation.forward();
    }
    let mut if_cut_off = record::waiting(invocation.call());
    if_cut_off.has_span = may_block && record::wants_waits();
    if invocation.call() == Call::system {
        record::instant(Call::system, Step::Fork, SOME_CHILD, if_cut_off.start);
    }
    let timed = record::time(if_cut_off, || invocation.forward());
    let waited = if_cut_off.has_span && timed.lasted(SHORTEST_BLOCK_NS);
    match reaped(timed.int()) {
        Some(pid) => timed.write(Step::Reap, pid, waited),
        // A signal came, or the child has only stopped.
        None if waited && (timed.int() >= 0 || errno() == EINTR) => timed.write_wait(Step::Poll, 0),
        None => {}
    }
    timed.result
}

/// `system` and `pclose`.
pub(super) fn wait_for_shell(invocation: Invocation<1>) -> isize {
    wait_with(invocation, true, |status| (status != -1).then_some(SOME_CHILD))
}

const WNOHANG: i32 = 1;

/// The calls that return a pid. Their options, if they have any, follow the place for the status.
pub(super) fn wait<const N: usize>(mut invocation: Invocation<N>) -> isize {
    const STOPPED_OR_CONTINUED: i32 = 0x7f;
    let at = usize::from(matches!(invocation.call(), Call::waitpid | Call::wait4));
    let mut own_status = 0i32;
    if invocation.argument(at) == 0 {
        // SAFETY: that is the place for the status, and the call is made below.
        invocation = unsafe { invocation.with_output(at, &raw mut own_status) };
    }
    let status = || invocation.object(at).peek::<i32>(0);
    wait_with(invocation, invocation.int(at + 1) & WNOHANG == 0, |pid| {
        (pid > 0 && status() & STOPPED_OR_CONTINUED != STOPPED_OR_CONTINUED).then_some(pid as u64)
    })
}

pub(super) fn waitid(mut invocation: Invocation<4>) -> isize {
    // In `siginfo_t`.
    const CODE: usize = 8;
    const PID: usize = 16;
    const EXITED_KILLED_OR_DUMPED: std::ops::RangeInclusive<i32> = 1..=3;
    let mut own_information = [0u64; 16];
    if invocation.argument(2) == 0 {
        // SAFETY: that is the place for a `siginfo_t`, and the call is made below.
        invocation = unsafe { invocation.with_output(2, &raw mut own_information) };
    }
    let field = |offset| invocation.object(2).peek::<i32>(offset);
    wait_with(invocation, invocation.int(3) & WNOHANG == 0, |error| {
        (error == 0 && field(PID) > 0 && EXITED_KILLED_OR_DUMPED.contains(&field(CODE)))
            .then(|| field(PID) as u64)
    })
}
