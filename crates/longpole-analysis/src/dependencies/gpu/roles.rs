//! What a call of CUDA, HIP or HSA does, by its name.

use longpole_trace::{Action, Domain, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It may launch work, and only its times can tell whether it waited.
    Other,
    /// Of a library such as RCCL. It is a launch only if the calls inside it were not traced.
    Library,
    KernelLaunch,
    GraphLaunch,
    /// A copy or a memset.
    BlockingCopy,
    AsyncCopy,
    Record,
    StreamWait,
    HostFunction,
    EventSync,
    StreamSync,
    DeviceSync,
    EventQuery,
    StreamQuery,
    /// It waits for the whole GPU, unless it has nothing to do.
    Free,
    SignalWait,
    BeginCapture,
    EndCapture,
    /// Another call stands for it.
    Superseded,
}

impl Role {
    /// `None` for what neither launches nor waits.
    pub fn of(name: &Name) -> Option<Self> {
        match name.domain {
            Domain::CudaApi | Domain::HipApi => Self::of_runtime_call(&name.name),
            Domain::HsaApi if name.name.contains("signal_wait") => Some(Self::SignalWait),
            Domain::HsaApi if name.name.contains("_get_info") => None,
            Domain::HsaApi => Some(Self::Other),
            Domain::NcclApi | Domain::RcclApi | Domain::RocdecodeApi | Domain::RocjpegApi => {
                Some(Self::Library)
            }
            _ => None,
        }
    }

    fn of_runtime_call(function: &str) -> Option<Self> {
        let bare = ["cuda", "cu", "hip"].iter().find_map(|prefix| function.strip_prefix(prefix));
        // Endings such as `_v2` and `_ptsz` change nothing here.
        let verb = bare.unwrap_or(function).trim_start_matches('_').split('_').next()?;
        let starts = |words: &[&str]| words.iter().any(|word| verb.starts_with(word));
        let is_copy = starts(&["Memcpy", "Memset", "DrvMemcpy"]);
        Some(match verb {
            "GraphLaunch" => Self::GraphLaunch,
            "EventRecord" | "EventRecordWithFlags" => Self::Record,
            "StreamWaitEvent" => Self::StreamWait,
            "EventSynchronize" => Self::EventSync,
            "StreamSynchronize" => Self::StreamSync,
            "DeviceSynchronize" | "CtxSynchronize" | "ThreadSynchronize" => Self::DeviceSync,
            "EventQuery" => Self::EventQuery,
            "StreamQuery" => Self::StreamQuery,
            "Free" | "FreeHost" | "FreeArray" | "FreeMipmappedArray" | "HostFree" | "MemFree"
            | "MemFreeHost" | "ArrayDestroy" | "HostUnregister" | "MemHostUnregister"
            | "DeviceReset" | "CtxDestroy" | "ThreadExit" => Self::Free,
            "StreamBeginCapture" | "StreamBeginCaptureToGraph" => Self::BeginCapture,
            "StreamEndCapture" => Self::EndCapture,
            "SetDevice" | "StreamIsCapturing" | "PeekAtLastError" => return None,
            _ if is_copy && verb.contains("Async") => Self::AsyncCopy,
            _ if is_copy => Self::BlockingCopy,
            _ if starts(&["Get", "DeviceGet", "StreamGet", "CtxGet", "Occupancy"]) => return None,
            _ if verb.contains("Launch") && verb.contains("Kernel") => Self::KernelLaunch,
            _ if verb.ends_with("CallConfiguration") => return None,
            _ => Self::Other,
        })
    }

    pub fn of_action(action: Action) -> Option<Self> {
        Some(match action {
            Action::RecordEvent => Self::Record,
            Action::StreamWait => Self::StreamWait,
            Action::HostFunction => Self::HostFunction,
            Action::EventSync => Self::EventSync,
            Action::StreamSync => Self::StreamSync,
            Action::DeviceSync => Self::DeviceSync,
            _ => return None,
        })
    }

    /// Whether it usually launches work, and returns without waiting.
    pub fn is_launch(self) -> bool {
        matches!(self, Self::KernelLaunch | Self::GraphLaunch | Self::AsyncCopy)
    }

    pub fn is_sync(self) -> bool {
        matches!(self, Self::EventSync | Self::StreamSync | Self::DeviceSync)
    }

    pub fn is_query(self) -> bool {
        matches!(self, Self::EventQuery | Self::StreamQuery)
    }

    /// Whether it orders streams, with no wait on the host.
    pub fn is_ordering(self) -> bool {
        matches!(self, Self::Record | Self::StreamWait)
    }
}
