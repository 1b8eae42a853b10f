//! What each call of CUDA or HIP means to us, going by its name.

/// How a call takes part in synchronisation, which also says what its parameters begin with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    /// An event and a stream.
    RecordEvent,
    /// A stream and an event.
    StreamWait,
    /// An event.
    EventSync,
    EventQuery,
    DestroyEvent,
    /// A stream.
    StreamSync,
    StreamQuery,
    HostFunction,
    BeginCapture,
    EndCapture,
    DestroyStream,
    /// Nothing.
    CurrentContextSync,
    /// A context.
    ContextSync,
    /// A context and an event.
    RecordInContext,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Role {
    /// It launches, moves, allocates or waits. The rest are most of a framework's calls, and
    /// recording them is most of what other profilers cost.
    pub is_key: bool,
    pub is_span: bool,
    pub ordering: Option<Ordering>,
    /// The null stream means the calling thread's own default stream.
    pub per_thread: bool,
}

impl Role {
    /// `name` is a callback's, with its suffixes: `cudaEventRecord_ptsz_v7000`.
    pub fn of(name: &str, record_everything: bool) -> Self {
        let is_key = is_key_call(name);
        Self {
            is_key,
            is_span: is_key || record_everything,
            ordering: ordering(name),
            per_thread: name.contains("_ptsz") || name.ends_with("_spt"),
        }
    }
}

fn ordering(name: &str) -> Option<Ordering> {
    let (function, suffixes) = name.split_once('_').unwrap_or((name, ""));
    Some(match ["cuda", "cu", "hip"].iter().find_map(|prefix| function.strip_prefix(prefix))? {
        "EventRecord" | "EventRecordWithFlags" => Ordering::RecordEvent,
        "StreamWaitEvent" => Ordering::StreamWait,
        "EventSynchronize" => Ordering::EventSync,
        "EventQuery" => Ordering::EventQuery,
        "EventDestroy" => Ordering::DestroyEvent,
        "StreamSynchronize" => Ordering::StreamSync,
        "StreamQuery" => Ordering::StreamQuery,
        "StreamBeginCapture" | "StreamBeginCaptureToGraph" => Ordering::BeginCapture,
        "LaunchHostFunc" | "StreamAddCallback" => Ordering::HostFunction,
        "StreamEndCapture" => Ordering::EndCapture,
        "StreamDestroy" => Ordering::DestroyStream,
        "CtxSynchronize" if suffixes == "v2" => Ordering::ContextSync,
        "CtxSynchronize" | "DeviceSynchronize" | "ThreadSynchronize" => {
            Ordering::CurrentContextSync
        }
        "CtxRecordEvent" | "GreenCtxRecordEvent" => Ordering::RecordInContext,
        _ => return None,
    })
}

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
    const DESCRIPTIONS: [&str; 4] = ["Node", "Get", "Occupancy", "__hip"];
    ACTIONS.iter().any(|word| name.contains(word))
        && !DESCRIPTIONS.iter().any(|word| name.contains(word))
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
