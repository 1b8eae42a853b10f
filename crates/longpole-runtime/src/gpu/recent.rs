//! The latest calls that launch, move or allocate, by their correlation ids.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::thread;

/// A recent call, kept until the records of its work arrive.
struct Recent {
    correlation: AtomicU32,
    tid: AtomicU32,
    start: AtomicU64,
    end: AtomicU64,
}

/// More calls than a stream can queue and a buffer can hold.
const RECENT_CALLS: usize = 1 << 15;

static RECENT: [Recent; RECENT_CALLS] = [const {
    Recent {
        correlation: AtomicU32::new(0),
        tid: AtomicU32::new(0),
        start: AtomicU64::new(0),
        end: AtomicU64::new(0),
    }
}; RECENT_CALLS];

pub fn remember(correlation: u32, entering: bool, time: u64) {
    let call = &RECENT[correlation as usize % RECENT_CALLS];
    if entering {
        call.correlation.store(0, Release);
        call.tid.store(thread::current().tid.get(), Release);
        call.start.store(time, Release);
        call.end.store(0, Release);
        call.correlation.store(correlation, Release);
    } else if call.correlation.load(Relaxed) == correlation {
        call.end.store(time, Release);
    }
}

pub struct Call {
    pub tid: u32,
    pub start: u64,
    /// Zero while the call lasts.
    pub end: u64,
}

pub fn find(correlation: u32) -> Option<Call> {
    let recent = &RECENT[correlation as usize % RECENT_CALLS];
    let is_ours = || correlation != 0 && recent.correlation.load(Acquire) == correlation;
    let call = is_ours().then(|| Call {
        tid: recent.tid.load(Acquire),
        start: recent.start.load(Acquire),
        end: recent.end.load(Acquire),
    });
    // A newer call may have taken the place meanwhile.
    call.filter(|_| is_ours())
}
