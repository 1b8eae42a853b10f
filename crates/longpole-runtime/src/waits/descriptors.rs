//! Tells what a descriptor leads to, without asking the kernel before every call.

use std::cell::Cell;

use longpole_spool::waits::{Call, SHARED};

use crate::{clock, sys, thread};

/// libc closes and reopens descriptors where we cannot see it. So an answer is reused only in a
/// burst of calls that has got it this many times, and only for this long.
const CONFIRMATIONS: u8 = 8;
const LIFETIME_NS: u64 = 100_000;
/// Of a thread's calls on one descriptor, at most one in this time is recorded as waking others.
const STEP_SPACING_NS: u64 = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    /// Its calls take their time, but wait for nobody. Also one that is not open.
    File = 0,
    Pipe,
    /// A socket or an eventfd.
    Channel,
    /// A terminal, for one.
    Device,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub kind: Kind,
    inode: u64,
}

impl Target {
    /// What the reader of an empty pipe waits for.
    pub fn data(self) -> u64 {
        if self.kind == Kind::Pipe { SHARED | self.inode } else { 0 }
    }

    /// What the writer of a full pipe waits for.
    pub fn room(self) -> u64 {
        if self.kind == Kind::Pipe { self.data() | SHARED >> 1 } else { 0 }
    }

    pub fn may_wake_others(self) -> bool {
        matches!(self.kind, Kind::Pipe | Kind::Channel)
    }

    fn find(descriptor: i32, call: Call) -> Self {
        use Call::{connect, eventfd_write, send, sendmmsg, sendmsg, sendto, shutdown};
        const ESPIPE: i32 = 29;
        /// /dev/null, /dev/zero and /dev/urandom.
        const MEMORY_DEVICES: u32 = 1;
        let of_kind = |kind| Self { kind, inode: 0 };
        if matches!(call, send | sendto | sendmsg | sendmmsg | connect | shutdown | eventfd_write) {
            return of_kind(Kind::Channel);
        }
        // This spares most files the question, which some parallel file systems answer slowly.
        let may_be_other = matches!(sys::position_of(descriptor), Ok(0) | Err(ESPIPE));
        let Some(Ok(node)) = may_be_other.then(|| sys::node_of(descriptor)) else {
            return of_kind(Kind::File);
        };
        match node.mode >> 12 {
            0o1 => Self { kind: Kind::Pipe, inode: node.inode },
            0o0 | 0o14 => of_kind(Kind::Channel),
            0o2 if node.major != MEMORY_DEVICES => of_kind(Kind::Device),
            _ => of_kind(Kind::File),
        }
    }
}

#[derive(Clone, Copy)]
struct Known {
    descriptor: i32,
    confirmations: u8,
    target: Target,
    asked_at: u64,
    last_step_at: u64,
}

/// The descriptors that a thread has used lately.
pub struct Recent([Cell<Known>; 7]);

fn place_of(descriptor: i32) -> &'static Cell<Known> {
    let Recent(places) = &thread::current().waits.descriptors;
    &places[descriptor as usize % places.len()]
}

#[inline]
pub fn target(descriptor: i32, call: Call, now: u64) -> Target {
    let (place, lifetime) = (place_of(descriptor), clock::rough_ticks(LIFETIME_NS));
    let known = place.get();
    let age = if known.descriptor == descriptor { now.wrapping_sub(known.asked_at) } else { !0 };
    if age < lifetime && known.confirmations == CONFIRMATIONS {
        return known.target;
    }
    let target = Target::find(descriptor, call);
    place.set(if age < 2 * lifetime && target == known.target {
        Known { confirmations: CONFIRMATIONS.min(known.confirmations + 1), asked_at: now, ..known }
    } else {
        Known { descriptor, confirmations: 0, target, asked_at: now, last_step_at: 0 }
    });
    target
}

/// Returns what it leads to until then.
pub fn before_closing(descriptor: i32, call: Call) -> Target {
    let place = place_of(descriptor);
    place.set(Known { confirmations: 0, ..place.get() });
    Target::find(descriptor, call)
}

/// To be called after [`target`]. Whoever a left-out call wakes had not been waiting for long.
pub fn is_step_due(descriptor: i32, now: u64) -> bool {
    let place = place_of(descriptor);
    let known = place.get();
    let is_due = known.confirmations < CONFIRMATIONS
        || now.wrapping_sub(known.last_step_at) >= clock::rough_ticks(STEP_SPACING_NS);
    if is_due {
        place.set(Known { last_step_at: now, ..known });
    }
    is_due
}
