//! `strings.buffer_records`, in which a record's `kind` and `operation` are looked up.

use foldhash::HashMap;
use longpole_trace::{Domain, NameId, Span};
use serde_json::{Value as Json, json};

use super::own_domains;
use crate::export::Record;
use crate::rocprofv3;

const MARKER_RANGE: &str = "MARKER_CORE_RANGE_API";

/// In the order of ROCm 7's numbers, which scripts may have built in.
const BUFFER_KINDS: &str = "NONE HSA_CORE_API HSA_AMD_EXT_API HSA_IMAGE_EXT_API \
    HSA_FINALIZE_EXT_API HIP_RUNTIME_API HIP_COMPILER_API MARKER_CORE_API MARKER_CONTROL_API \
    MARKER_NAME_API MEMORY_COPY KERNEL_DISPATCH SCRATCH_MEMORY CORRELATION_ID_RETIREMENT RCCL_API \
    OMPT MEMORY_ALLOCATION RUNTIME_INITIALIZATION ROCDECODE_API ROCJPEG_API HIP_STREAM \
    HIP_RUNTIME_API_EXT HIP_COMPILER_API_EXT ROCDECODE_API_EXT KFD_EVENT_PAGE_MIGRATE \
    KFD_EVENT_PAGE_FAULT KFD_EVENT_QUEUE KFD_EVENT_UNMAP_FROM_GPU KFD_EVENT_DROPPED_EVENTS \
    KFD_PAGE_MIGRATE KFD_PAGE_FAULT KFD_QUEUE MARKER_CORE_RANGE_API";
const CALLBACK_KINDS: &str = "NONE HSA_CORE_API HSA_AMD_EXT_API HSA_IMAGE_EXT_API \
    HSA_FINALIZE_EXT_API HIP_RUNTIME_API HIP_COMPILER_API MARKER_CORE_API MARKER_CONTROL_API \
    MARKER_NAME_API CODE_OBJECT SCRATCH_MEMORY KERNEL_DISPATCH MEMORY_COPY RCCL_API OMPT \
    MEMORY_ALLOCATION RUNTIME_INITIALIZATION ROCDECODE_API ROCJPEG_API HIP_STREAM \
    MARKER_CORE_RANGE_API";

/// The operations whose numbers are rocprofv3's. Others are numbered as they come.
fn fixed_operations(kind: &str) -> Vec<String> {
    let own_prefix = format!("{kind}_");
    let (prefix, names) = match kind {
        "MARKER_CORE_API" => {
            ("roctx", "MarkA RangePushA RangePop RangeStartA RangeStop GetThreadId")
        }
        "MARKER_CONTROL_API" => ("roctxProfiler", "Pause Resume"),
        "MARKER_NAME_API" => ("roctxName", "OsThread HsaAgent HipDevice HipStream"),
        MARKER_RANGE => ("roctx", "MarkA ThreadRangeA ProcessRangeA GetThreadId"),
        "MEMORY_COPY" => {
            (&*own_prefix, "NONE HOST_TO_HOST HOST_TO_DEVICE DEVICE_TO_HOST DEVICE_TO_DEVICE")
        }
        "KERNEL_DISPATCH" => (&*own_prefix, "NONE ENQUEUE COMPLETE"),
        "SCRATCH_MEMORY" => (&*own_prefix, "NONE ALLOC FREE ASYNC_RECLAIM"),
        "MEMORY_ALLOCATION" => (&*own_prefix, "NONE ALLOCATE VMEM_ALLOCATE FREE VMEM_FREE"),
        _ => ("", ""),
    };
    names.split_whitespace().map(|name| format!("{prefix}{name}")).collect()
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub kind: usize,
    pub number: usize,
    /// The record's name is not the operation's, and goes in `strings.marker_api`.
    pub has_message: bool,
}

pub struct Kinds {
    kinds: Vec<(&'static str, Vec<String>)>,
    numbers: HashMap<(usize, String), usize>,
    /// By name, and by how a marker is set.
    known: HashMap<(NameId, Option<Marking>), Operation>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Marking {
    Mark,
    ThreadRange,
    ProcessRange,
}

impl Marking {
    fn of(span: &Span) -> Self {
        match (span.flags & Span::UNNESTED, span.duration_ns()) {
            (_, 0) => Self::Mark,
            (0, _) => Self::ThreadRange,
            _ => Self::ProcessRange,
        }
    }

    fn operation(self) -> &'static str {
        match self {
            Self::Mark => "roctxMarkA",
            Self::ThreadRange => "roctxThreadRangeA",
            Self::ProcessRange => "roctxProcessRangeA",
        }
    }
}

impl Kinds {
    pub fn new() -> Self {
        let names = BUFFER_KINDS.split(' ').chain(own_domains().map(|domain| domain.as_str()));
        let kinds: Vec<_> = names.map(|kind| (kind, fixed_operations(kind))).collect();
        let mut numbers = HashMap::default();
        for (kind, (_, operations)) in kinds.iter().enumerate() {
            numbers.extend(operations.iter().map(|name| (kind, name.clone())).zip(0..));
        }
        Self { kinds, numbers, known: HashMap::default() }
    }

    #[inline]
    pub fn operation(&mut self, record: &Record) -> Operation {
        let marking = (record.name.domain == Domain::Marker).then(|| Marking::of(record.span));
        let key = (record.span.name, marking);
        self.known.get(&key).copied().unwrap_or_else(|| {
            let operation = self.find(record, marking);
            self.known.insert(key, operation);
            operation
        })
    }

    fn find(&mut self, record: &Record, marking: Option<Marking>) -> Operation {
        let (kind, name) = (rocprofv3::kind(record.name, record.span), &*record.name.name);
        let is_roctx_call = || {
            ["MARKER_CONTROL_API", "MARKER_NAME_API"].contains(&kind)
                && fixed_operations(kind).iter().any(|known| known == name)
        };
        let (kind, name, has_message) = match marking {
            Some(_) if name == "roctxGetThreadId" => (MARKER_RANGE, name, false),
            Some(marking) if !is_roctx_call() => (MARKER_RANGE, marking.operation(), true),
            None if record.name.domain == Domain::Kernel => {
                (kind, "KERNEL_DISPATCH_COMPLETE", false)
            }
            _ => (kind, name, false),
        };
        let kind = self.kinds.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            self.kinds.push((kind, Vec::new()));
            self.kinds.len() - 1
        });
        let operations = &mut self.kinds[kind].1;
        let number = *self.numbers.entry((kind, name.into())).or_insert_with(|| {
            operations.push(name.into());
            operations.len() - 1
        });
        Operation { kind, number, has_message }
    }

    pub fn buffer_table(&self) -> Json {
        self.kinds.iter().map(|(kind, _)| self.entry(kind)).collect()
    }

    pub fn callback_table(&self) -> Json {
        CALLBACK_KINDS.split(' ').map(|kind| self.entry(kind)).collect()
    }

    /// A kind has the same operations as its extended form.
    fn entry(&self, kind: &str) -> Json {
        let find = |name: &str| self.kinds.iter().find(|(known, _)| *known == name);
        let found = find(&format!("{kind}_EXT")).or(find(kind));
        json!({"kind": kind, "operations": found.map_or(&[][..], |(_, operations)| operations)})
    }
}
