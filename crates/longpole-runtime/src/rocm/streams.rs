//! Gives HIP's streams ids that are never reused, as their addresses are.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLock};

use longpole_spool::gpu::{DEFAULT_STREAM_OF, StreamFlag};
use longpole_spool::message::Message;

use super::topology;
use crate::gpu::syncs::{LEGACY_STREAM, PER_THREAD_STREAM};
use crate::thread;

#[derive(Clone, Copy)]
pub struct Stream {
    pub id: u32,
    pub device: u32,
}

static STREAMS: RwLock<BTreeMap<usize, Stream>> = RwLock::new(BTreeMap::new());

/// `device` is the calling thread's current one.
pub fn create(handle: usize, device: u32, flag: StreamFlag) -> Stream {
    static IDS: AtomicU32 = AtomicU32::new(1);
    let stream = Stream { id: IDS.fetch_add(1, Relaxed), device };
    STREAMS.write().unwrap_or_else(PoisonError::into_inner).insert(handle, stream);
    let context = topology::context_of(device);
    super::with_work_stream(|out| out.write(&Message::GpuStream { id: stream.id, context, flag }));
    stream
}

pub fn destroy(handle: usize) {
    STREAMS.write().unwrap_or_else(PoisonError::into_inner).remove(&handle);
}

pub fn find(handle: usize, device: u32) -> Stream {
    let (key, flag) = match handle {
        0 | LEGACY_STREAM => return Stream { id: DEFAULT_STREAM_OF | device, device },
        // No stream has an address inside the thread's own state.
        PER_THREAD_STREAM => {
            (std::ptr::from_ref(thread::current()) as usize + device as usize, StreamFlag::Blocking)
        }
        _ => (handle, StreamFlag::Unknown),
    };
    let known = STREAMS.read().unwrap_or_else(PoisonError::into_inner).get(&key).copied();
    known.unwrap_or_else(|| create(key, device, flag))
}

/// `None` for a default stream, and for one that has been destroyed.
pub fn device_of(id: u32) -> Option<u32> {
    let streams = STREAMS.read().unwrap_or_else(PoisonError::into_inner);
    streams.values().find(|stream| stream.id == id).map(|stream| stream.device)
}
