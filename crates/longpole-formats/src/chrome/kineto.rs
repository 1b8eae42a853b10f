//! The dialect of PyTorch's profiler, on CUDA and on ROCm.

use std::collections::BTreeSet;

use foldhash::HashMap;
use longpole_trace::{
    ALLOCATE, Agent, AgentKind, Argument, Detail, Domain, FREE, LaneId, MEMORY_SET, ProcessId,
    Span, Value,
};
use serde_json::Value as Json;

use super::event::{Arg, Event, Key};
use super::sink::{Sink, Slice};
use super::text::whole_number;
use crate::json_reader::{Fault, JsonReader};

const USUAL_GPUS_IN_A_HOST: u64 = 8;
const MEMORY_EVENT: &[u8] = b"[memory]";
/// PyTorch's `DeviceType`s for CUDA, HIP, XPU and MPS.
const GPU_TYPES: [u32; 4] = [1, 6, 12, 13];
/// rocprofv3's names for `deviceProperties`.
const PROPERTIES: [(&str, &str); 3] = [
    ("numSms", "cu_count"),
    ("warpSize", "wave_front_size"),
    ("maxThreadsPerBlock", "workgroup_max_size"),
];

#[derive(Default)]
pub struct Kineto {
    pub is_seen: bool,
    host: String,
    rank: Option<u32>,
    world_size: Option<u64>,
    devices: Vec<Json>,
    uses_hip: bool,
    /// By correlation, the grids of the launches that count work-items, not blocks.
    grids_of_items: HashMap<u64, [u64; 3]>,
    /// By correlation, since on ROCm it may be only the call that says a copy's size.
    requested_bytes: HashMap<u64, u64>,
    /// Held back until the GPUs' numbers are settled.
    memory: Vec<MemoryChange>,
}

struct MemoryChange {
    lane: LaneId,
    time_ns: i64,
    gpu: Option<u32>,
    /// Negative for a free.
    bytes: i64,
    address: Option<u64>,
    allocated: Option<i64>,
    reserved: Option<i64>,
}

impl Kineto {
    pub fn header(&mut self, json: &mut JsonReader, key: &[u8]) -> Result<(), Fault> {
        self.is_seen |= matches!(key, b"deviceProperties" | b"distributedInfo");
        match key {
            b"host_name" => self.host = json.text()?,
            b"deviceProperties" => json.array(|json| {
                self.devices.push(json.value()?);
                Ok(())
            })?,
            b"distributedInfo" => json.object(|json, key| {
                match key {
                    b"rank" => self.rank = whole_number(json.scalar()?),
                    b"world_size" => self.world_size = json.u64()?,
                    _ => json.skip()?,
                }
                Ok(())
            })?,
            _ => json.skip()?,
        }
        Ok(())
    }

    /// Once one event is PyTorch's, all are.
    #[inline]
    pub fn claims(&mut self, event: &Event) -> bool {
        let has_its_ids = || {
            let mut keys = event.args.iter().map(|arg| arg.key);
            keys.any(|key| matches!(key, b"correlation" | b"External id" | b"external id"))
        };
        self.is_seen = self.is_seen
            || match &event.category[..] {
                // Other tools use these words too.
                b"Kernel" | b"Runtime" | b"Operator" | b"Memcpy" | b"Memset" => has_its_ids(),
                b"Trace" => event.name.starts_with(b"PyTorch Profiler"),
                _ => event.name == MEMORY_EVENT || domain_of(event) != Domain::Other,
            };
        self.is_seen
    }

    pub fn slice(&mut self, sink: &mut Sink, slice: Slice) {
        let event = slice.event;
        match domain_of(event) {
            Domain::Other if event.name == MEMORY_EVENT => match memory_change(sink, slice) {
                Some(change) => self.memory.push(change),
                None => sink.invalid += 1,
            },
            Domain::Other if is_bookkeeping(event) => {}
            Domain::Other if event.args.get("device").and(event.args.get("stream")).is_some() => {
                self.on_gpu(sink, slice, Domain::Other)
            }
            domain @ (Domain::Kernel
            | Domain::MemoryCopy
            | Domain::MemorySet
            | Domain::Synchronization
            | Domain::GpuMarker) => self.on_gpu(sink, slice, domain),
            domain => self.on_thread(sink, slice, domain),
        }
    }

    fn on_thread(&mut self, sink: &mut Sink, mut slice: Slice, domain: Domain) {
        let (event, mut detail) = (slice.event, Detail::default());
        for arg in event.args.iter() {
            match arg.key {
                b"correlation" => detail.correlation = correlation(arg),
                b"finished" if arg.text == b"false" => slice.flags |= Span::UNFINISHED,
                b"finished" => {}
                _ if domain == Domain::HipApi => sink.keep(arg.unquoted()),
                _ => sink.keep(arg),
            }
        }
        if domain == Domain::HipApi {
            self.uses_hip = true;
            if matches!(&event.name[..], b"hipExtModuleLaunchKernel" | b"hipHccModuleLaunchKernel")
            {
                let grid = event.args.get("grid").and_then(sizes);
                self.grids_of_items.extend(detail.correlation.zip(grid));
            } else if event.name.starts_with(b"hipMemcpy") {
                self.requested_bytes.extend(detail.correlation.zip(event.args.number("size")));
            }
        }
        let lane = thread(sink, event);
        let name = sink.name(domain, &event.name, scope(event, domain));
        sink.add(lane, name, slice, &mut detail);
    }

    fn on_gpu(&mut self, sink: &mut Sink, slice: Slice, domain: Domain) {
        let (event, mut detail) = (slice.event, Detail::default());
        let mut device = sink.labels.number(event.pid).and_then(|pid| pid.try_into().ok());
        let mut stream = sink.labels.number(event.tid);
        let (mut grid, mut block, mut peers) = (None, None, [None; 2]);
        for arg in event.args.iter() {
            match arg.key {
                b"device" => device = arg.number().or(device),
                b"stream" => stream = arg.number::<i64>().map_or(stream, |id| id.try_into().ok()),
                b"correlation" => detail.correlation = correlation(arg),
                b"bytes" => detail.bytes = arg.number(),
                b"grid" => grid = sizes(arg),
                b"block" => block = sizes(arg),
                b"registers per thread" => detail.registers = arg.number(),
                b"shared memory" => detail.shared_bytes = arg.number(),
                b"fromDevice" => peers[0] = arg.number(),
                b"toDevice" => peers[1] = arg.number(),
                _ => sink.keep(arg),
            }
        }
        if let Some((grid, block)) = grid.zip(block) {
            let launched = detail.correlation.and_then(|id| self.grids_of_items.remove(&id));
            let scale = if launched == Some(grid) { [1; 3] } else { block };
            [detail.grid_x, detail.grid_y, detail.grid_z] =
                [0, 1, 2].map(|axis| grid[axis].checked_mul(scale[axis]));
            [detail.workgroup_x, detail.workgroup_y, detail.workgroup_z] =
                block.map(|size| size.try_into().ok());
        }
        let (process, device) = (sink.current_process(), device.unwrap_or(0));
        let name = match domain {
            Domain::MemoryCopy => {
                keep_memory_kinds(sink, &event.name);
                let requested = detail.correlation.and_then(|id| self.requested_bytes.remove(&id));
                detail.bytes = detail.bytes.or(requested);
                let gpus = peers.map(|peer| peer.unwrap_or(device));
                sink.copy_name(process, &event.name, gpus, &mut detail)
            }
            Domain::MemorySet => {
                keep_memory_kinds(sink, &event.name);
                sink.name(domain, MEMORY_SET.as_bytes(), b"")
            }
            _ => sink.name(domain, &event.name, scope(event, domain)),
        };
        // A wait for a whole context has stream -1, unsigned in some versions.
        let stream = stream.filter(|&stream| stream != u64::from(u32::MAX));
        let lane = sink.gpu_lane(process, device, stream, None);
        sink.add(lane, name, slice, &mut detail);
    }

    pub fn finish(&self, sink: &mut Sink) {
        self.renumber_only_gpu(sink);
        self.memory.iter().for_each(|change| add_memory_change(sink, change));
        let (catalog, host) = (&mut sink.builder.catalog, self.host());
        for process in catalog.processes.edit_all() {
            process.rank = process.rank.or(self.rank);
            if process.host.is_empty() {
                process.host.clone_from(&host);
            }
        }
        for agent in catalog.agents.edit_all() {
            if agent.host.is_empty() {
                agent.host.clone_from(&host);
            }
            self.describe(agent);
        }
    }

    /// Ranks that cannot all be on one host must not seem to share their GPUs.
    fn host(&self) -> String {
        let gpus = Some(self.devices.len() as u64).filter(|&gpus| gpus > 0);
        let has_many_hosts = self.world_size > gpus.or(Some(USUAL_GPUS_IN_A_HOST));
        match self.rank {
            Some(rank) if self.host.is_empty() && has_many_hosts => format!("host of rank {rank}"),
            _ => self.host.clone(),
        }
    }

    /// On ROCm, GPU work has the number of a node, which counts CPUs too, while memory events and
    /// `deviceProperties` count GPUs. The two can be matched only where there is one of each.
    fn renumber_only_gpu(&self, sink: &mut Sink) {
        let agents = &mut sink.builder.catalog.agents;
        let busy: Vec<_> = agents.iter().filter(|(_, one)| one.kind == AgentKind::Gpu).collect();
        let holding: BTreeSet<_> = self.memory.iter().filter_map(|change| change.gpu).collect();
        let index = match self.devices.len() {
            1 => Some(0),
            _ => holding.first().copied().filter(|_| holding.len() == 1),
        };
        if let (true, &[(id, _)], Some(index)) = (self.uses_hip, &busy[..], index) {
            agents.edit(id).index = index;
        }
    }

    fn describe(&self, agent: &mut Agent) {
        let listed = self.devices.iter().find(|device| device["id"] == agent.index);
        let is_typical =
            |first: &&Json| self.devices.iter().all(|device| device["name"] == first["name"]);
        let device = listed.or_else(|| self.devices.first().filter(is_typical));
        let Some(device) = device.filter(|_| agent.kind == AgentKind::Gpu) else { return };
        let property = |&(theirs, ours): &(&str, &str)| {
            Some(Argument::untyped(ours, Value::Int(device[theirs].as_i64()?)))
        };
        agent.name = device["name"].as_str().map(Into::into);
        agent.properties = Some(PROPERTIES.iter().filter_map(property).collect());
    }
}

/// The capitalised categories are those of PyTorch 1.x.
fn domain_of(event: &Event) -> Domain {
    let name = &event.name;
    match &event.category[..] {
        b"cpu_op" | b"Operator" if name.starts_with(b"ProfilerStep#") => Domain::Marker,
        b"cpu_op" | b"Operator" => Domain::Operator,
        b"python_function" => Domain::Python,
        b"user_annotation" => Domain::Marker,
        b"gpu_user_annotation" => Domain::GpuMarker,
        b"cuda_runtime" | b"cuda_driver" | b"Runtime" => {
            let is_hip = name.starts_with(b"hip") || name.starts_with(b"__hip");
            if is_hip { Domain::HipApi } else { Domain::CudaApi }
        }
        b"kernel" | b"Kernel" => Domain::Kernel,
        b"gpu_memcpy" | b"Memcpy" => Domain::MemoryCopy,
        b"gpu_memset" | b"Memset" => Domain::MemorySet,
        b"cuda_sync" => Domain::Synchronization,
        _ => Domain::Other,
    }
}

fn scope(event: &Event, domain: Domain) -> &[u8] {
    if domain == Domain::Other { &event.category } else { &[] }
}

/// These tell when the profiler ran, and nothing of the program.
fn is_bookkeeping(event: &Event) -> bool {
    event.category == b"Trace"
        || event.name.starts_with(b"Iteration Start: ")
        || event.name == b"Record Window End"
}

/// Python's background threads have pid 0, and CUPTI's overheads -1.
fn host_process(sink: &mut Sink, event: &Event) -> ProcessId {
    match event.pid {
        Key::Number(..=0) => sink.current_process(),
        pid => sink.process(pid),
    }
}

fn thread(sink: &mut Sink, event: &Event) -> LaneId {
    let process = host_process(sink, event);
    sink.thread(process, event.tid)
}

fn correlation(arg: Arg) -> Option<u64> {
    arg.number().filter(|&id| id != 0)
}

/// Of `[8,16,5]`.
fn sizes(arg: Arg) -> Option<[u64; 3]> {
    let list = arg.text.strip_prefix(b"[")?.strip_suffix(b"]")?;
    let mut sizes = list.split(|&byte| byte == b',').map(whole_number);
    Some([sizes.next()??, sizes.next()??, sizes.next()??])
}

/// From `Memcpy HtoD (Pageable -> Device)` or `Memset (Device)`.
fn keep_memory_kinds(sink: &mut Sink, name: &[u8]) {
    let inside = || str::from_utf8(name).ok()?.split_once('(')?.1.strip_suffix(')');
    let Some(kinds) = inside() else { return };
    let (source, destination) = kinds.split_once(" -> ").unwrap_or(("", kinds));
    for (key, kind) in [("source memory", source), ("destination memory", destination)] {
        if !kind.is_empty() {
            sink.keep_value(key.as_bytes(), Value::Text(kind.into()));
        }
    }
}

fn memory_change(sink: &mut Sink, slice: Slice) -> Option<MemoryChange> {
    let args = &slice.event.args;
    let is_on_gpu = GPU_TYPES.contains(&args.number("Device Type")?);
    Some(MemoryChange {
        bytes: args.number("Bytes")?,
        lane: thread(sink, slice.event),
        time_ns: slice.times.0,
        gpu: is_on_gpu.then(|| args.number("Device Id").unwrap_or(0)),
        address: args.number::<i128>("Addr").map(|address| address as u64),
        allocated: args.number("Total Allocated"),
        reserved: args.number("Total Reserved"),
    })
}

fn add_memory_change(sink: &mut Sink, change: &MemoryChange) {
    let kind = if change.gpu.is_some() { AgentKind::Gpu } else { AgentKind::Cpu };
    for (key, total) in [("Total Allocated", change.allocated), ("Total Reserved", change.reserved)]
    {
        total.into_iter().for_each(|total| sink.keep_value(key.as_bytes(), Value::Int(total)));
    }
    let detail = Detail {
        bytes: Some(change.bytes.unsigned_abs()),
        address: change.address,
        agent: Some(sink.builder.agent("", kind, change.gpu.unwrap_or(0))),
        arguments: sink.take_arguments(),
        ..Detail::default()
    };
    let name = if change.bytes < 0 { FREE } else { ALLOCATE };
    let name = sink.name(Domain::MemoryAllocation, name.as_bytes(), b"");
    sink.builder.span(change.lane, name, change.time_ns, change.time_ns, Some(&detail));
}
