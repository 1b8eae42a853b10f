//! Calls on one descriptor. Those that do not block leave nothing, unless they may wake a reader.

use longpole_spool::waits::{Call, Entry, Step};

use super::descriptors::{self, Kind};
use super::original::{EAGAIN, Invocation, errno};
use super::record::{self, SHORTEST_BLOCK_NS, Timed};
use crate::clock;

/// Smaller reads seldom make room in a pipe, which is freed by the page.
const LARGE_READ: isize = 512;

/// A call that was refused for want of data or room has not waited, but was interrupted.
fn has_blocked(timed: &Timed) -> bool {
    const LONGER_THAN_PREEMPTION_NS: u64 = 50_000_000;
    timed.lasted(SHORTEST_BLOCK_NS)
        && record::wants_waits()
        // A socket's timeout ends with that error too.
        && (timed.int() != -1 || errno() != EAGAIN || timed.lasted(LONGER_THAN_PREEMPTION_NS))
}

fn write_wait(timed: &Timed, kind: Kind, object: u64) {
    match kind {
        Kind::File => timed.write_wait(Step::None, 0),
        _ if timed.int() == -1 && errno() == EAGAIN => timed.write_wait(Step::Timeout, object),
        _ => timed.write_wait(Step::Poll, object),
    }
}

fn entry_for(call: Call) -> Entry {
    Entry { has_span: record::wants_waits(), ..record::waiting(call) }
}

pub fn read<const N: usize>(invocation: Invocation<N>) -> isize {
    read_from(invocation.int(0), invocation)
}

pub fn read_from<const N: usize>(descriptor: i32, invocation: Invocation<N>) -> isize {
    if !record::wants_steps() {
        return invocation.forward();
    }
    let timed = record::time(entry_for(invocation.call()), || invocation.forward());
    let (blocked, is_large) = (has_blocked(&timed), timed.int() as isize >= LARGE_READ);
    if blocked || is_large {
        let target = descriptors::target(descriptor, timed.call, timed.end);
        if blocked {
            // The end of a pipe comes with no write to it, but with a close or an exit.
            write_wait(&timed, target.kind, if timed.int() == 0 { 0 } else { target.data() });
        }
        if is_large && target.kind == Kind::Pipe && descriptors::is_step_due(descriptor, timed.end)
        {
            timed.write_step(Step::Write, target.room());
        }
    }
    timed.result
}

pub fn write<const N: usize>(invocation: Invocation<N>) -> isize {
    write_to(invocation.int(0), invocation)
}

pub fn write_to<const N: usize>(descriptor: i32, invocation: Invocation<N>) -> isize {
    if !record::wants_steps() {
        return invocation.forward();
    }
    let mut entry = entry_for(invocation.call());
    let target = descriptors::target(descriptor, entry.call, entry.start);
    let may_wake = target.may_wake_others();
    if may_wake {
        (entry.step, entry.object) = (Step::Write, target.data());
    }
    let timed = record::time(entry, || invocation.forward());
    let blocked = has_blocked(&timed);
    if blocked {
        write_wait(&timed, target.kind, target.room());
    }
    let is_wanted = may_wake && (timed.int() != -1 || invocation.call() == Call::connect);
    if is_wanted && (descriptors::is_step_due(descriptor, timed.start) || blocked) {
        timed.write_step(Step::Write, target.data());
    }
    timed.result
}

/// `close` and `shutdown`, which end the wait of a reader.
pub fn close<const N: usize>(invocation: Invocation<N>) -> isize {
    /// Some programs close every number that there could be.
    const WATCHED: std::ops::Range<i32> = 0..1024;
    let (call, descriptor) = (invocation.call(), invocation.int(0));
    if record::wants_steps()
        && WATCHED.contains(&descriptor)
        && descriptors::before_closing(descriptor, call).may_wake_others()
    {
        record::instant(call, Step::Write, 0, clock::now());
    }
    invocation.forward()
}

/// Calls that wait for another process, whatever they are called on.
pub fn wait_for_peer<const N: usize>(invocation: Invocation<N>) -> isize {
    span_if_blocked(invocation, Kind::Channel)
}

/// Calls that only files take.
pub fn use_file<const N: usize>(invocation: Invocation<N>) -> isize {
    span_if_blocked(invocation, Kind::File)
}

fn span_if_blocked<const N: usize>(invocation: Invocation<N>, kind: Kind) -> isize {
    if !record::wants_waits() {
        return invocation.forward();
    }
    let timed = record::time_wait(invocation);
    if has_blocked(&timed) {
        write_wait(&timed, kind, 0);
    }
    timed.result
}
