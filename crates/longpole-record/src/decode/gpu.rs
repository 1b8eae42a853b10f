//! Turns a process's GPU messages into spans.

use foldhash::HashMap;
use longpole_spool::gpu::{GpuWork, Interval, Launch, MemoryChange, NO_STREAM, Place};
use longpole_spool::kfd::Node;
use longpole_spool::message::Message;
use longpole_trace::{
    ALLOCATE, AgentId, AgentKind, Detail, Domain, FREE, Lane, LaneKind, MEMORY_SET, NameId,
    ProcessId, Span, VIRTUAL_ALLOCATE, VIRTUAL_FREE, copy_name, text,
};
use serde::{Deserialize, Serialize};

use super::gpu_measurements::{Sites, add_counts};
use super::gpu_streams::Streams;
use super::{Output, kfd};

#[derive(Default, Serialize, Deserialize)]
pub struct Gpus {
    agents: HashMap<u32, AgentId>,
    kernel_names: HashMap<u32, NameId>,
    sites: Sites,
    pub streams: Streams,
    /// How much work the GPU's clock put before its launch, and the most that it was off by.
    pub moved: (u64, i64),
}

impl Gpus {
    /// Returns false for a message that makes no sense.
    pub fn apply(&mut self, message: Message, process: ProcessId, out: &mut Output) -> bool {
        match message {
            Message::Gpu { device, uuid, name } => {
                let uuid = uuid.iter().any(|&byte| byte != 0).then(|| text::hex(uuid));
                self.agents.insert(
                    device,
                    out.index.agent(AgentKind::Gpu, device, uuid, Some(text::from_bytes(name))),
                );
            }
            Message::KfdNode { node: number, product, properties } => {
                let node = Node { number, properties: text::from_bytes(properties) };
                self.agents.insert(number, kfd::agent(&node, product, &mut out.index));
            }
            Message::GpuContext { id, root, device, default_stream } => {
                let agent = self.agent(Place::Device { device }, out);
                self.streams.add_context(id, root, agent, default_stream, process, out);
            }
            Message::GpuStream { id, context, flag } => {
                self.streams.add_stream(id, context, flag, process, out)
            }
            Message::KernelName { id, symbol } => {
                self.kernel_names.insert(id, out.index.name(Domain::Kernel, b"", symbol));
            }
            Message::Kernel { work, name, launch } => {
                let Some(&name) = self.kernel_names.get(&name) else { return false };
                self.add_work(work, name, launch_detail(launch), process, out);
            }
            Message::Copy { work, bytes, source, destination, addresses } => {
                let side =
                    |place| if place == Place::Host { AgentKind::Cpu } else { AgentKind::Gpu };
                let name = copy_name(side(source), side(destination));
                let name = out.index.name(Domain::MemoryCopy, b"", name.as_bytes());
                let (source_address, address) = addresses.unzip();
                let (source_agent, agent) =
                    (Some(self.agent(source, out)), Some(self.agent(destination, out)));
                self.add_work(
                    work,
                    name,
                    Detail {
                        // HIP does not always know them.
                        bytes: (bytes > 0).then_some(bytes),
                        source_agent,
                        agent,
                        source_address,
                        address,
                        ..Detail::default()
                    },
                    process,
                    out,
                );
            }
            Message::Memset { work, bytes } => {
                let name = out.index.name(Domain::MemorySet, b"", MEMORY_SET.as_bytes());
                self.add_work(
                    work,
                    name,
                    Detail { bytes: Some(bytes), ..Detail::default() },
                    process,
                    out,
                );
            }
            Message::Allocation { interval, tid, correlation, change, place, address, bytes } => {
                let name = match change {
                    MemoryChange::Allocate => ALLOCATE,
                    MemoryChange::Free => FREE,
                    MemoryChange::VirtualAllocate => VIRTUAL_ALLOCATE,
                    MemoryChange::VirtualFree => VIRTUAL_FREE,
                };
                let detail = Detail {
                    bytes: Some(bytes),
                    address: Some(address),
                    agent: Some(self.agent(place, out)),
                    ..Detail::default()
                };
                let name = out.index.name(Domain::MemoryAllocation, b"", name.as_bytes());
                add_to_thread(name, (interval, tid, correlation), detail, process, out);
            }
            Message::Free { interval, tid, correlation, is_virtual, address } => {
                let name = if is_virtual { VIRTUAL_FREE } else { FREE };
                let name = out.index.name(Domain::MemoryAllocation, b"", name.as_bytes());
                let detail = Detail { address: Some(address), ..Detail::default() };
                add_to_thread(name, (interval, tid, correlation), detail, process, out);
            }
            Message::Scratch {
                interval,
                tid,
                correlation,
                operation,
                device,
                queue,
                flags,
                bytes,
            } => {
                let detail = Detail {
                    agent: Some(self.agent(Place::Device { device }, out)),
                    queue: Some(queue),
                    scratch_flags: Some(flags),
                    bytes,
                    ..Detail::default()
                };
                let name = out.index.name(Domain::ScratchMemory, b"", operation);
                add_to_thread(name, (interval, tid, correlation), detail, process, out);
            }
            Message::Counts { counted, counters } => {
                let Some(&kernel) = self.kernel_names.get(&counted.name) else { return false };
                let agent = self.agent(Place::Device { device: counted.device }, out);
                add_counts(counted, &counters, (process, agent, kernel), out);
            }
            Message::CodeObject { .. } | Message::PcSite { .. } | Message::PcSample { .. } => {
                return self.sites.apply(message, process, out);
            }
            Message::PcCounts { .. } | Message::PcSamplesDropped { .. } => {
                super::pc_counts::apply(message, process, out)
            }
            _ => return false,
        }
        true
    }

    fn agent(&mut self, place: Place, out: &mut Output) -> AgentId {
        match place {
            Place::Host => out.index.cpu(),
            Place::Device { device } => *self
                .agents
                .entry(device)
                .or_insert_with(|| out.index.agent(AgentKind::Gpu, device, None, None)),
        }
    }

    fn add_work(
        &mut self,
        work: GpuWork,
        name: NameId,
        detail: Detail,
        process: ProcessId,
        out: &mut Output,
    ) {
        let agent = self.agent(Place::Device { device: work.device }, out);
        let lane = match work.stream {
            NO_STREAM => {
                let queue = Lane::stream(process, agent, work.queue.unwrap_or(0));
                out.index.lane(Lane { kind: LaneKind::Queue, ..queue })
            }
            stream => self.streams.lane_of_work(stream, agent, process, out),
        };
        let (start_ns, end_ns) = times(work.interval, out);
        // The library maps the GPU's clock to ours by interpolation, which can be off.
        let early_ns = (out.clock.ns(work.launched) - start_ns).max(0);
        if early_ns > 0 {
            self.moved = (self.moved.0 + 1, self.moved.1.max(early_ns));
        }
        let correlation = (work.correlation != 0).then_some(work.correlation.into());
        let span = Span::new(lane, name, start_ns + early_ns, end_ns + early_ns);
        out.writer
            .spans(process)
            .push_with(span, Some(Detail { correlation, queue: work.queue, ..detail }));
    }
}

/// With a `tid` of zero, to the main thread.
fn add_to_thread(
    name: NameId,
    (interval, tid, correlation): (Interval, u32, u32),
    detail: Detail,
    process: ProcessId,
    out: &mut Output,
) {
    let tid = if tid == 0 { out.index.catalog.processes[process].pid } else { tid };
    let lane = out.index.lane(Lane::thread(process, tid));
    let (start_ns, end_ns) = times(interval, out);
    let detail = Detail { correlation: (correlation != 0).then_some(correlation.into()), ..detail };
    out.writer.spans(process).push_with(Span::new(lane, name, start_ns, end_ns), Some(detail));
}

pub fn times(Interval { start, end, in_boot_ns }: Interval, out: &Output) -> (i64, i64) {
    let ns = |time: u64| {
        if in_boot_ns { crate::clock::bounded(time) } else { out.clock.ns(time) }
    };
    (ns(start), ns(end.max(start)))
}

pub fn launch_detail(launch: Launch) -> Detail {
    let [grid_x, grid_y, grid_z] = [0, 1, 2].map(|axis| Some(launch.geometry?.grid[axis]));
    let [workgroup_x, workgroup_y, workgroup_z] =
        [0, 1, 2].map(|axis| Some(launch.geometry?.workgroup[axis]));
    Detail {
        grid_x,
        grid_y,
        grid_z,
        workgroup_x,
        workgroup_y,
        workgroup_z,
        registers: launch.registers,
        accum_registers: launch.accum_registers,
        scalar_registers: launch.scalar_registers,
        shared_bytes: launch.shared_bytes,
        scratch_bytes: launch.scratch_bytes,
        dispatch: launch.dispatch,
        kernel_id: launch.kernel_id,
        ..Detail::default()
    }
}
