//! The things that spans refer to.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ops::Index;

use serde::{Deserialize, Serialize};

use super::{Argument, Value};
use crate::store::schema::{ids, named_enum, table};
use crate::text;

ids! {
    ProcessId => processes,
    AgentId => agents,
    LaneId => lanes,
    NameId => names,
    StackId => stacks,
}

named_enum! {
    /// What kind of thing a name names. The spellings are rocprofv3's, whoever made the GPU.
    pub enum Domain {
        Function = "FUNCTION",
        Marker = "MARKER_API",
        /// A framework's operator, such as PyTorch's `aten::mm`.
        Operator = "OPERATOR",
        Python = "PYTHON",
        /// A call into the operating system.
        OsRuntime = "OS_RUNTIME",
        /// A wait inside an OpenMP runtime.
        OpenMp = "OPENMP",
        CudaApi = "CUDA_API",
        HipApi = "HIP_API",
        HsaApi = "HSA_API",
        MpiApi = "MPI_API",
        NcclApi = "NCCL_API",
        RcclApi = "RCCL_API",
        RocdecodeApi = "ROCDECODE_API",
        RocjpegApi = "ROCJPEG_API",
        Kernel = "KERNEL_DISPATCH",
        MemoryCopy = "MEMORY_COPY",
        MemorySet = "MEMORY_SET",
        MemoryAllocation = "MEMORY_ALLOCATION",
        ScratchMemory = "SCRATCH_MEMORY",
        /// What a stream or a context waited for, as the GPU's runtime tells it.
        Synchronization = "SYNCHRONIZATION",
        /// A marker laid over the GPU work that was launched inside it. It is no work itself.
        GpuMarker = "GPU_MARKER",
        /// A span of another tool's that fits no other domain. Its name's scope is its category.
        Other = "OTHER",
        /// Names gauges and hardware counters, and no spans.
        Counter = "COUNTER",
    }
}

impl Domain {
    /// Whether its calls may launch GPU work, which then has their correlation.
    #[inline]
    pub fn may_launch(self) -> bool {
        matches!(self, Self::CudaApi | Self::HipApi | Self::HsaApi)
    }
}

named_enum! {
    pub enum AgentKind {
        Cpu = "CPU",
        Gpu = "GPU",
    }
}

named_enum! {
    pub enum LaneKind {
        Thread = "thread",
        Stream = "stream",
        /// A hardware queue, for work whose stream is not known.
        Queue = "queue",
        /// A whole GPU, for work whose queue is not known either. Its number is 0.
        Device = "device",
    }
}

named_enum! {
    /// How a stream is ordered with its GPU's default stream.
    pub enum StreamKind {
        /// The legacy default stream, which takes turns with all blocking streams.
        Default = "default",
        Blocking = "blocking",
        NonBlocking = "non_blocking",
    }
}

impl LaneKind {
    pub fn on_gpu(self) -> bool {
        self != Self::Thread
    }
}

/// Names in [`Domain::MemoryAllocation`].
pub const ALLOCATE: &str = "MEMORY_ALLOCATION_ALLOCATE";
pub const FREE: &str = "MEMORY_ALLOCATION_FREE";
pub const VIRTUAL_ALLOCATE: &str = "MEMORY_ALLOCATION_VMEM_ALLOCATE";
pub const VIRTUAL_FREE: &str = "MEMORY_ALLOCATION_VMEM_FREE";
/// In [`Domain::Counter`], the gauge of an agent's memory, from a file that has no allocations.
pub const BYTES_HELD: &str = "bytes held";
/// The name in [`Domain::MemorySet`].
pub const MEMORY_SET: &str = "MEMORY_SET";

/// The name in [`Domain::MemoryCopy`].
pub fn copy_name(source: AgentKind, destination: AgentKind) -> &'static str {
    match (source, destination) {
        (AgentKind::Cpu, AgentKind::Cpu) => "MEMORY_COPY_HOST_TO_HOST",
        (AgentKind::Cpu, AgentKind::Gpu) => "MEMORY_COPY_HOST_TO_DEVICE",
        (AgentKind::Gpu, AgentKind::Cpu) => "MEMORY_COPY_DEVICE_TO_HOST",
        (AgentKind::Gpu, AgentKind::Gpu) => "MEMORY_COPY_DEVICE_TO_DEVICE",
    }
}

/// Undoes [`copy_name`].
#[inline]
pub fn copy_ends(name: &str) -> Option<(AgentKind, AgentKind)> {
    use AgentKind::{Cpu, Gpu};
    let all = [(Cpu, Cpu), (Cpu, Gpu), (Gpu, Cpu), (Gpu, Gpu)];
    all.into_iter().find(|&(source, destination)| copy_name(source, destination) == name)
}

table! {
    "processes":
    /// One process of the operating system, through all of its `exec` calls.
    #[derive(Default)]
    pub struct Process {
        /// These are empty and 0 if an imported file does not say.
        pub host: String,
        pub pid: u32,
        pub parent_pid: Option<u32>,
        pub rank: Option<u32>,
        /// Of the last program that it ran.
        pub command: String,
        pub start_ns: i64,
        pub end_ns: Option<i64>,
        /// These two are known only for the process that longpole started.
        pub exit_code: Option<u32>,
        pub signal: Option<u32>,
        /// It was killed, or was still running when the recording ended.
        pub cut_short: bool,
        /// Of an imported process, whose end is often not known.
        pub last_event_ns: Option<i64>,
    }
}

table! {
    "agents":
    /// A GPU, or the CPUs and memory of a host.
    pub struct Agent {
        pub host: String,
        pub kind: AgentKind,
        /// Among the host's agents of this kind.
        pub index: u32,
        pub name: Option<String>,
        pub uuid: Option<String>,
        /// rocprofv3's `Node_Id` and `Logical_Node_Id`, which count CPUs and GPUs together.
        pub node: Option<u32>,
        pub logical_node: Option<u32>,
        /// Such as `gfx942`.
        pub architecture: Option<String>,
        /// What else is known, under rocprofv3's column names in lower case, such as `cu_count`.
        pub properties: Option<Vec<Argument>>,
    }
}

impl Agent {
    pub fn new(host: &str, kind: AgentKind, index: u32) -> Self {
        Self {
            host: host.into(),
            kind,
            index,
            name: None,
            uuid: None,
            node: None,
            logical_node: None,
            architecture: None,
            properties: None,
        }
    }

    pub fn property(&self, name: &str) -> Option<&Value> {
        let mut properties = self.properties.iter().flatten();
        properties.find(|property| *property.name == *name).map(|property| &property.value)
    }

    /// Such as `GPU 0`.
    pub fn label(&self) -> String {
        format!("{} {}", self.kind.as_str(), self.index)
    }
}

table! {
    "lanes":
    /// A thread, or where work runs on a GPU.
    pub struct Lane {
        pub process: ProcessId,
        pub kind: LaneKind,
        /// The id of the thread, stream or queue. A thread's is 0 if it is not known.
        pub number: u64,
        pub agent: Option<AgentId>,
        pub name: Option<String>,
        pub start_ns: Option<i64>,
        pub end_ns: Option<i64>,
        pub stream_kind: Option<StreamKind>,
        /// A stream's CUDA context. Each has its own default stream, and is synchronised alone.
        pub context: Option<u32>,
    }
}

impl Lane {
    pub fn thread(process: ProcessId, tid: u32) -> Self {
        Self {
            process,
            kind: LaneKind::Thread,
            number: tid.into(),
            agent: None,
            name: None,
            start_ns: None,
            end_ns: None,
            stream_kind: None,
            context: None,
        }
    }

    pub fn stream(process: ProcessId, agent: AgentId, number: u64) -> Self {
        Self { kind: LaneKind::Stream, number, agent: Some(agent), ..Self::thread(process, 0) }
    }
}

table! {
    "names":
    #[derive(Eq, Hash)]
    pub struct Name {
        pub domain: Domain,
        pub name: String,
        /// The symbol or the bytes that the name was made from, where they differ from it.
        pub raw: Option<Vec<u8>>,
        /// The file that holds a function, or the NVTX domain of a marker.
        pub scope: Option<String>,
    }
}

impl Name {
    pub fn plain(domain: Domain, bytes: &[u8]) -> Self {
        Self::made_from(domain, text::from_bytes(bytes), bytes)
    }

    pub fn symbol(domain: Domain, symbol: &[u8]) -> Self {
        // AMD's kernel descriptors have this ending.
        let bare = symbol.strip_suffix(b".kd").filter(|_| domain == Domain::Kernel);
        Self::made_from(domain, text::demangle(bare.unwrap_or(symbol)), symbol)
    }

    /// As another tool shows a symbol, which is empty if it is not known.
    pub fn shown(domain: Domain, bytes: &[u8], symbol: &[u8]) -> Self {
        let plain = Self::plain(domain, bytes);
        if symbol.is_empty() || symbol == bytes {
            return plain;
        }
        Self { raw: Some(symbol.into()), ..plain }
    }

    pub fn is_free(&self) -> bool {
        self.domain == Domain::MemoryAllocation && [FREE, VIRTUAL_FREE].contains(&&*self.name)
    }

    fn made_from(domain: Domain, name: String, raw: &[u8]) -> Self {
        Self { domain, raw: (name.as_bytes() != raw).then(|| raw.to_vec()), name, scope: None }
    }
}

table! {
    "stacks":
    /// One frame of a sampled call stack. Stacks that begin alike share their outer frames.
    pub struct Stack {
        pub caller: Option<StackId>,
        pub name: Option<NameId>,
        pub address: Option<u64>,
        pub file: Option<String>,
        pub line: Option<u32>,
    }
}

pub trait Id: Copy {
    fn from_index(index: usize) -> Self;
    fn index(self) -> usize;
}

/// Rows that are found by an id, and that remember which of them are not stored yet.
#[derive(Clone, Debug)]
pub struct Keyed<I, T> {
    pub(crate) rows: Vec<T>,
    pub(crate) unsaved: BTreeSet<usize>,
    id: PhantomData<I>,
}

impl<I, T> Default for Keyed<I, T> {
    fn default() -> Self {
        Self { rows: Vec::new(), unsaved: BTreeSet::new(), id: PhantomData }
    }
}

impl<I: Id, T> Keyed<I, T> {
    pub fn push(&mut self, row: T) -> I {
        self.unsaved.insert(self.rows.len());
        self.rows.push(row);
        I::from_index(self.rows.len() - 1)
    }

    pub fn edit(&mut self, id: I) -> &mut T {
        self.unsaved.insert(id.index());
        &mut self.rows[id.index()]
    }

    pub fn edit_all(&mut self) -> impl Iterator<Item = &mut T> {
        self.unsaved.extend(0..self.rows.len());
        self.rows.iter_mut()
    }

    pub fn rows(&self) -> &[T] {
        &self.rows
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.rows.iter().enumerate().map(|(index, row)| (I::from_index(index), row))
    }
}

/// Ids are checked when a trace is read, so those from a trace are always in range.
impl<I: Id, T> Index<I> for Keyed<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.rows[id.index()]
    }
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub processes: Keyed<ProcessId, Process>,
    pub agents: Keyed<AgentId, Agent>,
    pub lanes: Keyed<LaneId, Lane>,
    pub names: Keyed<NameId, Name>,
    pub stacks: Keyed<StackId, Stack>,
}

impl Catalog {
    /// Such as `thread 12 (worker)` or `GPU 0 stream 7`.
    pub fn lane_label(&self, id: LaneId) -> String {
        let lane = &self.lanes[id];
        let agent = lane.agent.map(|agent| self.agents[agent].label() + " ").unwrap_or_default();
        let label = format!("{agent}{} {}", lane.kind.as_str(), lane.number);
        match &lane.name {
            Some(name) if name.starts_with(&label) => name.clone(),
            Some(name) => format!("{label} ({name})"),
            None => label,
        }
    }

    /// For each process. One that recorded nothing still had its main thread.
    pub fn thread_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.processes.rows.len()];
        for lane in self.lanes.rows.iter().filter(|lane| lane.kind == LaneKind::Thread) {
            counts[lane.process.index()] += 1;
        }
        counts.into_iter().map(|count: usize| count.max(1)).collect()
    }
}
