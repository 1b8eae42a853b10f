//! Tells what a descriptor leads to, without asking the kernel before every call.

use std::cell::Cell;

use longpole_spool::waits::SHARED;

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

    fn ask_kernel(descriptor: i32) -> Self {
        /// /dev/null, /dev/zero and /dev/urandom.
        const MEMORY_DEVICES: u64 = 1;
        let Ok(status) = sys::descriptor_status(descriptor) else {
            return Self { kind: Kind::File, inode: 0 };
        };
        let kind = match status.mode >> 12 & 0o17 {
            0o1 => Kind::Pipe,
            0o0 | 0o14 => Kind::Channel,
            0o2 if status.device >> 8 != MEMORY_DEVICES => Kind::Device,
            _ => Kind::File,
        };
        Self { kind, inode: status.inode }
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
pub struct Recent([Cell<Known>; 4]);

fn place_of(descriptor: i32) -> &'static Cell<Known> {
    let Recent(places) = &thread::current().waits.descriptors;
    &places[descriptor as usize % places.len()]
}

#[inline]
pub fn target(descriptor: i32, now: u64) -> Target {
    let (place, lifetime) = (place_of(descriptor), clock::rough_ticks(LIFETIME_NS));
    let known = place.get();
    let age = if known.descriptor == descriptor { now.wrapping_sub(known.asked_at) } else { !0 };
    if age < lifetime && known.confirmations == CONFIRMATIONS {
        return known.target;
    }
    let target = Target::ask_kernel(descriptor);
    place.set(if age < 2 * lifetime && target == known.target {
        Known { confirmations: CONFIRMATIONS.min(known.confirmations + 1), asked_at: now, ..known }
    } else {
        Known { descriptor, confirmations: 0, target, asked_at: now, last_step_at: 0 }
    });
    target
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
