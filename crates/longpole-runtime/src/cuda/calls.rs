//! CUDA runtime and driver calls.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use longpole_spool::feature;
use longpole_spool::message::Message;

use super::cupti::{Cupti, SUCCESS};
use super::records::{CallbackData, DOMAIN_DRIVER, DOMAIN_RUNTIME, SITE_ENTER};
use crate::{clock, session, sys, thread};

/// Above the highest callback id of any release.
const CALLBACK_IDS: u32 = 2048;

pub fn subscribe(cupti: &Cupti) -> Result<(), String> {
    let mut subscriber = 0;
    cupti.check("subscribing to CUPTI", (cupti.subscribe)(&mut subscriber, on_call, 0))?;
    for (domain, everything) in
        [(DOMAIN_RUNTIME, feature::ALL_RUNTIME_CALLS), (DOMAIN_DRIVER, feature::ALL_DRIVER_CALLS)]
    {
        for id in 1..CALLBACK_IDS {
            let mut name = std::ptr::null();
            if (cupti.callback_name)(domain, id, &mut name) != SUCCESS {
                continue;
            }
            // SAFETY: the name is a static C string.
            let name = String::from_utf8_lossy(unsafe { sys::c_bytes(name) });
            if session::records(everything) || is_key_call(&name) {
                // Retired ids are refused, and are never called either.
                (cupti.enable_callback)(1, subscriber, domain, id);
            }
        }
    }
    Ok(())
}

/// Whether a call launches, moves, allocates or waits. The rest are most of a framework's calls,
/// and recording them is most of what other profilers cost.
fn is_key_call(name: &str) -> bool {
    const ACTIONS: [&str; 19] = [
        "Launch",
        "Memcpy",
        "Memset",
        "Prefetch",
        "Malloc",
        "MemAlloc",
        "HostAlloc",
        "Free",
        "MemCreate",
        "MemRelease",
        "MemMap",
        "MemUnmap",
        "HostRegister",
        "HostUnregister",
        "ArrayCreate",
        "Array3DCreate",
        "ArrayDestroy",
        "Synchronize",
        "Wait",
    ];
    // Building a graph only describes work.
    const DESCRIPTIONS: [&str; 3] = ["Node", "Get", "Occupancy"];
    ACTIONS.iter().any(|word| name.contains(word))
        && !DESCRIPTIONS.iter().any(|word| name.contains(word))
}

extern "C" fn on_call(_: usize, domain: u32, _: u32, data: &CallbackData) {
    let open = &thread::current().open_cuda_calls;
    let entering = data.site == SITE_ENTER;
    let outer_calls = if entering { open.get() } else { open.get().saturating_sub(1) };
    open.set(outer_calls + u32::from(entering));
    // A runtime call does its work through a driver call, which would count the same time twice.
    if outer_calls > 0 && domain == DOMAIN_DRIVER && !session::records(feature::ALL_DRIVER_CALLS) {
        return;
    }
    let (time, correlation) = (clock::now(), data.correlation);
    if outer_calls == 0 {
        remember(correlation, entering, time);
    }
    if !session::records(feature::ANY_CALLS) {
        return;
    }
    if entering {
        // SAFETY: CUPTI passes a static C string.
        let name = unsafe { sys::c_bytes(data.function_name) };
        thread::write(&Message::CudaCallEnter { time, correlation, name });
    } else {
        // SAFETY: on exit this points to the call's result, which has at least 32 bits.
        let result = unsafe { data.result.as_ref() }.copied().unwrap_or(0);
        thread::write(&Message::CudaCallExit { time, correlation, result });
    }
}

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

fn remember(correlation: u32, entering: bool, time: u64) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_calls_that_launch_move_allocate_or_wait_are_key() {
        for name in [
            "cudaLaunchKernel_v7000",
            "cuLaunchKernelEx",
            "cudaGraphLaunch_v10000",
            "cudaMemcpyAsync_ptsz_v7000",
            "cuMemsetD8Async",
            "cudaMallocAsync_v11020",
            "cuMemFree_v2",
            "cudaHostAlloc_v3020",
            "cudaStreamWaitEvent_v3020",
            "cuCtxSynchronize",
        ] {
            assert!(is_key_call(name), "{name}");
        }
        for name in [
            "cudaGetDevice_v3020",
            "cudaGetLastError_v3020",
            "cudaStreamIsCapturing_v10000",
            "cudaGraphAddMemcpyNode_v10000",
            "cuMemGetAllocationGranularity",
            "cudaEventQuery_v3020",
        ] {
            assert!(!is_key_call(name), "{name}");
        }
    }
}
