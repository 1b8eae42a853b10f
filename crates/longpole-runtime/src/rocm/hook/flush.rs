//! Gets HIP to report the work that has finished.
//!
//! By itself it does so only when the program waits for a whole stream, and not for all streams at exit.
//! So we wait for those that are idle, which takes no time.

use std::collections::BTreeSet;
use std::sync::{Mutex, Once};
use std::time::Duration;

use crate::gpu::roles::Ordering;
use crate::gpu::syncs::{Call as _, NOT_READY, PER_THREAD_STREAM};
use crate::gpu::{captures, flush};
use crate::rocm::hip::{self, Call};
use crate::rocm::sdk;
use crate::{lock, sys, thread};

/// For HIP's own thread to report what has finished.
const REPORTING: Duration = Duration::from_millis(10);

/// The streams that have had work since they were last found idle: a handle, and HIP's number of a device.
static BUSY: Mutex<BTreeSet<(usize, u32)>> = Mutex::new(BTreeSet::new());
/// Counts the calls under way that begin a capture, which a query would spoil. It is held over our
/// queries, so that no stream is destroyed meanwhile. Launches never wait for it.
static BEGINNING: Mutex<u32> = Mutex::new(0);

pub fn enter(call: &Call) {
    let forget = |is_gone: &dyn Fn(usize) -> bool| {
        let _no_queries = lock(&BEGINNING);
        lock(&BUSY).retain(|&(handle, _)| !is_gone(handle));
    };
    match call.function.role.ordering {
        Some(Ordering::DestroyStream) => forget(&|handle| handle == call.handle(0)),
        Some(Ordering::BeginCapture) => *lock(&BEGINNING) += 1,
        _ if call.function.name() == b"hipDeviceReset" => forget(&|_| true),
        _ => {}
    }
}

/// To be called after the call's own exit.
pub fn exit(call: &Call) {
    static STARTED: Once = Once::new();
    if call.function.role.ordering == Some(Ordering::BeginCapture) {
        let mut beginning = lock(&BEGINNING);
        *beginning = beginning.saturating_sub(1);
    }
    // No other thread can name a thread's own default stream.
    if let Some(handle) = call.target().filter(|&handle| handle != PER_THREAD_STREAM) {
        STARTED.call_once(|| flush::start(flush::Source { round, last }));
        lock(&BUSY).insert((handle, hip::ordinal()));
    }
}

fn round() -> bool {
    let (beginning, hip) = (lock(&BEGINNING), super::HIP.get());
    let may_ask = *beginning == 0 && !captures::is_any_under_way() && !sdk::is_attached();
    let Some(hip) = hip.filter(|_| may_ask && !lock(&BUSY).is_empty()) else { return true };
    // The hook passes over calls inside another.
    let open_calls = &thread::current().gpu.open_calls;
    open_calls.set(open_calls.get() + 1);
    let mut busy = std::mem::take(&mut *lock(&BUSY));
    busy.retain(|&(handle, device)| {
        (hip.set_device)(device);
        let state = (hip.stream_query)(handle);
        if state == 0 {
            (hip.stream_synchronize)(handle);
        }
        state == NOT_READY
    });
    (hip.set_device)(hip::ordinal());
    open_calls.set(open_calls.get() - 1);
    let is_idle = busy.is_empty();
    lock(&BUSY).append(&mut busy);
    drop(beginning);
    sys::sleep(REPORTING);
    is_idle
}

/// HIP itself waits for the default streams as it ends.
fn last() {
    if lock(&BUSY).iter().any(|&(handle, _)| handle != 0) {
        thread::warn(
            "a process ended while its GPU work still ran, and that work is missing. Call hipDeviceSynchronize before the end",
        );
    }
}
