//! Follows which streams are being captured into graphs, since calls on those do no work.
//!
//! A callback may not ask CUDA. The lock is taken only while a capture is under way.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::lock;

/// For each stream and event in a capture, the stream on which that capture began.
type Origins = BTreeMap<usize, usize>;

static ORIGINS: Mutex<Origins> = Mutex::new(Origins::new());
static UNDER_WAY: AtomicBool = AtomicBool::new(false);

fn edit<T>(change: impl FnOnce(&mut Origins) -> T) -> T {
    let mut origins = lock(&ORIGINS);
    let result = change(&mut origins);
    UNDER_WAY.store(!origins.is_empty(), Release);
    result
}

fn edit_if_under_way<T: Default>(change: impl FnOnce(&mut Origins) -> T) -> T {
    if UNDER_WAY.load(Acquire) { edit(change) } else { T::default() }
}

pub fn is_any_under_way() -> bool {
    UNDER_WAY.load(Acquire)
}

pub fn begin(stream: usize) {
    edit(|origins| origins.insert(stream, stream));
}

pub fn end(stream: usize) {
    edit_if_under_way(|origins| origins.retain(|_, origin| *origin != stream));
}

/// A stream or an event is about to be destroyed.
pub fn forget(handle: usize) {
    if edit_if_under_way(|origins| origins.remove(&handle)) == Some(handle) {
        end(handle);
    }
}

/// Whether what is put into the stream only adds to a graph.
pub fn takes(stream: usize) -> bool {
    edit_if_under_way(|origins| origins.contains_key(&stream))
}

/// Whether recording the event only adds to a graph.
pub fn takes_record(event: usize, stream: usize) -> bool {
    edit_if_under_way(|origins| {
        origins.remove(&event);
        let origin = origins.get(&stream).copied();
        origins.extend(origin.map(|origin| (event, origin)));
        origin.is_some()
    })
}

/// Whether the wait only adds to a graph. A stream joins the capture whose event it waits for.
pub fn takes_wait(event: usize, stream: usize) -> bool {
    edit_if_under_way(|origins| {
        let origin = origins.get(&stream).or(origins.get(&event)).copied();
        origins.extend(origin.map(|origin| (stream, origin)));
        origin.is_some()
    })
}
