//! Turns the records of kernels, copies, allocations and scratch memory into messages.

use std::sync::OnceLock;

use longpole_spool::feature;
use longpole_spool::gpu::{GpuWork, Interval, MemoryChange, Place};
use longpole_spool::message::Message;
use longpole_spool::rocprofiler::abi::{
    self, AddressedTransfer, Allocation, Ancestor, Dispatch, Header, Scratch, SizedScratch,
    Transfer,
};
use longpole_spool::rocprofiler::{Refusal, Release};

use super::buffers::{self, Flaw};
use super::{Collector, code_objects};
use crate::gpu::work::WorkStream;
use crate::rocm::hip::Origin;
use crate::rocm::streams;
use crate::{session, thread};

#[derive(Clone, Copy)]
enum Domain {
    Kernels,
    Copies,
    Allocations,
    Scratch,
}

const DOMAINS: [(Domain, &str, u32); 4] = [
    (Domain::Kernels, "KERNEL_DISPATCH", feature::KERNELS),
    (Domain::Copies, "MEMORY_COPY", feature::COPIES),
    (Domain::Allocations, "MEMORY_ALLOCATION", feature::ALLOCATIONS),
    (Domain::Scratch, "SCRATCH_MEMORY", feature::SCRATCH),
];

struct Kind {
    number: u32,
    domain: Domain,
    operations: Vec<(i32, String)>,
}

static KINDS: OnceLock<Vec<Kind>> = OnceLock::new();

/// `None` if there is nothing to record.
type Outcome = Result<Option<Message<'static>>, Flaw>;

pub fn subscribe(collector: &Collector, context: u64) -> Result<(), Refusal> {
    let sdk = &collector.sdk;
    let kind = |(domain, name, _)| {
        let found =
            sdk.buffer_kind(name).map(|(number, operations)| Kind { number, domain, operations });
        if found.is_none() {
            thread::warn(&format!("this rocprofiler-sdk does not trace {name}"));
        }
        found
    };
    let kinds = KINDS.get_or_init(|| {
        DOMAINS.into_iter().filter(|it| session::records(it.2)).filter_map(kind).collect()
    });
    if kinds.is_empty() {
        return Ok(());
    }
    let buffer = buffers::create(collector, context)?;
    kinds.iter().try_for_each(|kind| {
        sdk.check((sdk.trace_into_buffer)(context, kind.number, None, 0, buffer))
    })
}

/// # Safety
/// `header` must be that of a tracing record.
pub unsafe fn write(
    collector: &Collector,
    header: &Header,
    out: &mut WorkStream,
) -> Result<(), Flaw> {
    let mut kinds = KINDS.get().into_iter().flatten();
    let kind = kinds.find(|kind| kind.number == header.kind).ok_or(Flaw::Unreadable)?;
    let payload = header.payload;
    // SAFETY: the kind and the release tell the record's type.
    let outcome = unsafe {
        match (kind.domain, collector.sdk.release) {
            (Domain::Kernels, _) => abi::read(payload).map(|it| kernel(collector, it, out)),
            (Domain::Copies, _) => {
                abi::read(payload).map(|it| copy(collector, it, abi::read(payload)))
            }
            (Domain::Allocations, Release::One) => {
                abi::read(payload).map(|it| allocation::<Ancestor>(collector, kind, it))
            }
            (Domain::Allocations, Release::Zero6) => {
                abi::read(payload).map(|it| allocation::<()>(collector, kind, it))
            }
            (Domain::Scratch, Release::One) => {
                let bytes = abi::read(payload).map(|it: SizedScratch| it.bytes);
                abi::read(payload).map(|it| scratch::<Ancestor>(collector, kind, it, bytes))
            }
            (Domain::Scratch, Release::Zero6) => {
                abi::read(payload).map(|it| scratch::<()>(collector, kind, it, None))
            }
        }
    };
    outcome.ok_or(Flaw::Unreadable)??.inspect(|message| out.write(message));
    Ok(())
}

impl Kind {
    fn operation(&self, number: i32) -> Result<&str, Flaw> {
        let found = self.operations.iter().find(|operation| operation.0 == number);
        found.map(|operation| &*operation.1).ok_or(Flaw::Unreadable)
    }
}

impl Collector {
    fn node(&self, agent: u64) -> Result<u32, Flaw> {
        self.agent(agent).map(|agent| agent.node).ok_or(Flaw::Unreadable)
    }

    fn place(&self, agent: u64) -> Result<Place, Flaw> {
        let agent = self.agent(agent).ok_or(Flaw::Unreadable)?;
        Ok(if agent.is_gpu { Place::Device { device: agent.node } } else { Place::Host })
    }
}

pub fn interval(start: u64, end: u64) -> Result<Interval, Flaw> {
    (start != 0 && end >= start).then(|| Interval::of_boot_ns(start, end)).ok_or(Flaw::Untimed)
}

fn kernel(collector: &Collector, record: Dispatch, out: &mut WorkStream) -> Outcome {
    let Dispatch { correlation, start, end, launch, .. } = record;
    let work = Origin(correlation.external).work(
        interval(start, end)?,
        collector.node(launch.agent)?,
        launch.queue,
    );
    Ok(work.and_then(|work| {
        let (name, launch) = code_objects::describe(&launch, out)?;
        Some(Message::Kernel { work, name, launch })
    }))
}

fn copy(collector: &Collector, record: Transfer, addressed: Option<AddressedTransfer>) -> Outcome {
    let (source, destination) =
        (collector.place(record.source)?, collector.place(record.destination)?);
    let device = match (source, destination) {
        (Place::Device { device }, _) | (_, Place::Device { device }) => device,
        _ => collector.agents.iter().find(|agent| agent.is_gpu).ok_or(Flaw::Unreadable)?.node,
    };
    let work =
        Origin(record.correlation.external).work(interval(record.start, record.end)?, device, 0);
    let is_between_gpus = source != Place::Host && destination != Place::Host;
    Ok(work.map(|work| Message::Copy {
        work: GpuWork {
            // A copy between GPUs may be in a stream of either.
            device: is_between_gpus
                .then(|| streams::device_of(work.stream))
                .flatten()
                .unwrap_or(device),
            queue: None,
            ..work
        },
        bytes: record.bytes,
        source,
        destination,
        addresses: addressed.map(|it| (it.source, it.destination)),
    }))
}

fn allocation<A>(collector: &Collector, kind: &Kind, record: Allocation<A>) -> Outcome {
    let Allocation { start, end, address, bytes, .. } = record;
    let Some(correlation) = Origin(record.correlation.external).correlation() else {
        return Ok(None);
    };
    let (interval, tid) = (interval(start, end)?, record.thread as u32);
    let free =
        |is_virtual| Ok(Some(Message::Free { interval, tid, correlation, is_virtual, address }));
    let change = match kind.operation(record.operation)? {
        "MEMORY_ALLOCATION_FREE" => return free(false),
        "MEMORY_ALLOCATION_VMEM_FREE" => return free(true),
        // The SDK has a record for an allocation that failed, too.
        _ if address == 0 => return Ok(None),
        "MEMORY_ALLOCATION_ALLOCATE" => MemoryChange::Allocate,
        "MEMORY_ALLOCATION_VMEM_ALLOCATE" => MemoryChange::VirtualAllocate,
        _ => return Err(Flaw::Unreadable),
    };
    let place = collector.place(record.agent)?;
    Ok(Some(Message::Allocation { interval, tid, correlation, change, place, address, bytes }))
}

fn scratch<A>(
    collector: &Collector,
    kind: &'static Kind,
    record: Scratch<A>,
    bytes: Option<u64>,
) -> Outcome {
    let Some(correlation) = Origin(record.correlation.external).correlation() else {
        return Ok(None);
    };
    Ok(Some(Message::Scratch {
        interval: interval(record.start, record.end)?,
        tid: record.thread as u32,
        correlation,
        operation: kind.operation(record.operation)?.as_bytes(),
        device: collector.node(record.agent)?,
        queue: record.queue,
        flags: record.flags,
        bytes,
    }))
}
