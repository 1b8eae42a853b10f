//! Marks and ranges, whichever library the program uses for them.

pub mod kokkos;
pub mod nvtx;
pub mod roctx;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::feature;
use longpole_spool::message::{Marker, Message};

use crate::gpu::gate;
use crate::{clock, session, thread};

const ROCTX_DOMAIN: u32 = 0;
const NVTX_DEFAULT_DOMAIN: u32 = 1;
pub const PYTORCH_DOMAIN: u32 = u32::MAX;
/// Push and pop return the nesting level in this many domains. In further ones they return NVTX's
/// "not tracked", and are recorded all the same.
pub const COUNTED_DOMAINS: usize = 16;
const NOT_TRACKED: i32 = -2;
/// In the id of a range that began outside the time to collect.
const SKIPPED: u64 = 1 << 62;

#[inline]
fn record<'a>(message: impl FnOnce(u64) -> Message<'a>) {
    if session::records(feature::MARKERS) {
        thread::write(&message(clock::now()));
    }
}

/// Returns false if it is not the time to collect.
#[inline]
fn begin<'a>(message: impl FnOnce(u64) -> Message<'a>) -> bool {
    let time = clock::now();
    let is_open = gate::is_open(time);
    if is_open && session::records(feature::MARKERS) {
        thread::write(&message(time));
    }
    is_open
}

fn mark(marker: Marker) {
    begin(|time| Message::Mark { time, marker });
}

/// Returns the new range's level, from 0.
pub fn push(marker: Marker) -> i32 {
    let (thread, domain) = (thread::current(), marker.domain as usize);
    let Some((open, skipped)) =
        thread.open_ranges.get(domain).zip(thread.skipped_ranges.get(domain))
    else {
        record(|time| Message::RangePush { time, marker });
        return NOT_TRACKED;
    };
    let is_recorded = begin(|time| Message::RangePush { time, marker });
    skipped.set(skipped.get() << 1 | u64::from(!is_recorded));
    open.replace(open.get().wrapping_add(1))
}

/// Returns the ended range's level, or -1 if none was open.
pub fn pop(domain: u32) -> i32 {
    let skipped = thread::current().skipped_ranges.get(domain as usize);
    if skipped.is_none_or(|skipped| skipped.replace(skipped.get() >> 1) & 1 == 0) {
        record(|time| Message::RangePop { time, domain });
    }
    thread::current().open_ranges.get(domain as usize).map_or(NOT_TRACKED, |open| {
        let level = open.get() - 1;
        open.set(level.max(0));
        level
    })
}

fn start(marker: Marker) -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let id = NEXT_ID.fetch_add(1, Relaxed);
    if begin(|time| Message::RangeStart { time, id, marker }) { id } else { id | SKIPPED }
}

/// With an id that the caller has chosen.
pub fn start_known(id: u64, marker: Marker) {
    record(|time| Message::RangeStart { time, id, marker });
}

pub extern "C" fn stop(id: u64) {
    if id & SKIPPED == 0 {
        record(|time| Message::RangeStop { time, id });
    }
}
