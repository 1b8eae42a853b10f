//! Turns CUPTI's activity records into messages.

use longpole_spool::feature;
use longpole_spool::gpu::{Geometry, GpuWork, Interval, Launch, MemoryChange, Place, StreamFlag};
use longpole_spool::message::Message;

use super::cupti::{self, Cupti};
use super::records::{
    self, Context, CudaStream, Device, Kernel, Memory, NestedContext, PeerCopy, Transfer,
};
use super::{counters, libraries, memory, pc_sampling};
use crate::gpu::work::WorkStream;
use crate::gpu::{gate, recent};
use crate::{clock, session, sys, thread};

pub fn wanted_kinds(cupti: &Cupti) -> impl Iterator<Item = u32> {
    let is_serial = pc_sampling::wanted().is_some() && !cupti.samples_concurrent_kernels();
    if is_serial && session::records(feature::KERNELS) {
        thread::warn(
            "kernels were run one at a time, and those of graphs have no times: CUPTI can trace \
             them in no other way while it takes PC samples. Use CUPTI 12.9 or later",
        );
    }
    let kernels =
        if is_serial { records::KIND_SERIAL_KERNEL } else { records::KIND_CONCURRENT_KERNEL };
    let kinds = [
        (feature::ANY_GPU, records::KIND_DEVICE),
        (feature::ANY_GPU, records::KIND_CONTEXT),
        (feature::ANY_GPU, records::KIND_STREAM),
        (feature::KERNELS, kernels),
        (feature::COPIES, records::KIND_MEMCPY),
        (feature::COPIES, records::KIND_PEER_MEMCPY),
        (feature::COPIES, records::KIND_MEMSET),
        (feature::ALLOCATIONS, records::KIND_MEMORY),
    ];
    // CUPTI cannot time the kernels that it replays for counters.
    let is_wanted = |feature| {
        session::records(feature) && !(feature == feature::KERNELS && counters::are_wanted())
    };
    kinds.into_iter().filter_map(move |(feature, kind)| is_wanted(feature).then_some(kind))
}

pub struct Translator {
    pub stream: WorkStream,
    /// Of the latest new kernel. They count up.
    newest_name: Option<u32>,
    /// Each thread has its own buffer, and they come back in any order. Work waits here until the
    /// buffer that describes the devices has been read.
    waiting: Vec<Message<'static>>,
    knows_devices: bool,
}

/// The record has no usable times, or none yet.
pub struct Unfinished;

fn work(
    start: u64,
    end: u64,
    correlation: u32,
    device: u32,
    stream: u32,
) -> Result<GpuWork, Unfinished> {
    // Until CUPTI has converted them, times are zero or on the GPU's clock, which counts from 1970.
    const FAR_FUTURE: u64 = 1 << 36;
    if start == 0 || end < start || end > clock::now() + FAR_FUTURE {
        return Err(Unfinished);
    }
    let launched = recent::find(correlation).map_or(0, |call| call.start);
    Ok(GpuWork {
        interval: Interval::of_ticks(start, end),
        launched,
        correlation,
        device,
        stream,
        queue: None,
    })
}

impl Transfer {
    fn work(&self, correlation: u32) -> Result<GpuWork, Unfinished> {
        work(self.start, self.end, correlation, self.device, self.stream)
    }

    fn places(&self) -> (Place, Place) {
        let device = Place::Device { device: self.device };
        // `CUpti_ActivityMemcpyKind`; arrays are on the device.
        match self.direction {
            1 | 3 => (Place::Host, device),
            2 | 4 => (device, Place::Host),
            9 => (Place::Host, Place::Host),
            _ => (device, device),
        }
    }
}

impl Translator {
    pub fn new() -> Self {
        Self {
            stream: WorkStream::new(),
            newest_name: None,
            waiting: Vec::new(),
            knows_devices: false,
        }
    }

    /// To be called when every buffer that CUPTI had has been read.
    pub fn end_round(&mut self) {
        self.waiting.extend(memory::take_changes().into_iter().filter(is_collected));
        for message in std::mem::take(&mut self.waiting) {
            self.stream.write(&message);
        }
    }

    /// # Safety
    /// `record` must be an address from `cuptiActivityGetNextRecord`.
    pub unsafe fn write(&mut self, record: usize) -> Result<(), Unfinished> {
        // SAFETY: a record begins with its kind, which tells its type. Its strings are CUPTI's,
        // and last as long as CUPTI does.
        let message = unsafe {
            let read = || record as *const u32;
            match read().read_volatile() {
                records::KIND_CONCURRENT_KERNEL | records::KIND_SERIAL_KERNEL => {
                    let kernel = read().cast::<Kernel>().read_volatile();
                    self.kernel(&kernel, sys::c_bytes(kernel.name))?
                }
                records::KIND_MEMCPY => Some(copy(&read().cast::<Transfer>().read_volatile())?),
                records::KIND_PEER_MEMCPY => {
                    Some(peer_copy(&read().cast::<PeerCopy>().read_volatile())?)
                }
                records::KIND_MEMSET => {
                    let set = read().cast::<Transfer>().read_volatile();
                    Some(Message::Memset { work: set.work(set.correlation)?, bytes: set.bytes })
                }
                records::KIND_MEMORY => allocation(&read().cast::<Memory>().read_volatile())?,
                records::KIND_CONTEXT => {
                    let nested = cupti::get().is_some_and(Cupti::is_at_least_12_4);
                    let nested = nested.then(|| read().cast::<NestedContext>().read_volatile());
                    Some(context(&read().cast::<Context>().read_volatile(), nested))
                }
                records::KIND_STREAM => Some(stream(&read().cast::<CudaStream>().read_volatile())),
                records::KIND_DEVICE => {
                    let device = &*read().cast::<Device>();
                    self.stream.write(&Message::Gpu {
                        device: device.id,
                        uuid: &device.uuid,
                        name: sys::c_bytes(device.name),
                    });
                    self.knows_devices = true;
                    None
                }
                _ => None,
            }
        };
        if let Some(message) = message.filter(is_collected) {
            if self.knows_devices {
                self.stream.write(&message);
            } else {
                self.waiting.push(message);
            }
        }
        Ok(())
    }

    fn kernel(
        &mut self,
        kernel: &Kernel,
        symbol: &[u8],
    ) -> Result<Option<Message<'static>>, Unfinished> {
        let work =
            work(kernel.start, kernel.end, kernel.correlation, kernel.device, kernel.stream)?;
        let launch = Launch {
            geometry: Some(Geometry::of_workgroups(kernel.blocks, kernel.threads_per_block)),
            registers: Some(kernel.registers.into()),
            shared_bytes: Some(
                kernel.static_shared_bytes.wrapping_add(kernel.dynamic_shared_bytes),
            ),
            scratch_bytes: Some(kernel.local_bytes),
            ..Launch::default()
        };
        let name = self.stream.name_id(symbol);
        if name > self.newest_name {
            self.newest_name = name;
            if let Some(text) = libraries::hidden_behind(symbol) {
                self.stream.warn(text);
            }
        }
        Ok(name.map(|name| Message::Kernel { work, name, launch }))
    }
}

fn is_collected(message: &Message) -> bool {
    match message {
        Message::Kernel { work, .. }
        | Message::Copy { work, .. }
        | Message::Memset { work, .. } => {
            gate::was_open(if work.launched == 0 { work.interval.start } else { work.launched })
        }
        Message::Allocation { interval, .. } => gate::was_open(interval.start),
        _ => true,
    }
}

fn context(context: &Context, nested: Option<NestedContext>) -> Message<'static> {
    let green = nested.filter(|nested| nested.is_green != 0);
    Message::GpuContext {
        id: context.id,
        root: green.map_or(context.id, |green| green.parent),
        device: context.device,
        default_stream: context.default_stream.into(),
    }
}

fn stream(stream: &CudaStream) -> Message<'static> {
    let flag = match stream.flag {
        records::STREAM_BLOCKING => StreamFlag::Blocking,
        records::STREAM_NON_BLOCKING => StreamFlag::NonBlocking,
        records::STREAM_NULL => StreamFlag::Default,
        _ => StreamFlag::Unknown,
    };
    Message::GpuStream { id: stream.id, context: stream.context, flag }
}

fn copy(copy: &Transfer) -> Result<Message<'static>, Unfinished> {
    let (source, destination) = copy.places();
    Ok(Message::Copy {
        work: copy.work(copy.correlation)?,
        bytes: copy.bytes,
        source,
        destination,
        addresses: None,
    })
}

fn peer_copy(copy: &PeerCopy) -> Result<Message<'static>, Unfinished> {
    Ok(Message::Copy {
        work: copy.transfer.work(copy.correlation)?,
        bytes: copy.transfer.bytes,
        source: Place::Device { device: copy.transfer.correlation },
        destination: Place::Device { device: copy.destination_device },
        addresses: None,
    })
}

/// CUPTI gives a moment; the span is that of the call, where we know it.
fn allocation(memory: &Memory) -> Result<Option<Message<'static>>, Unfinished> {
    let place = match memory.memory_kind {
        // A module's variables are no allocation of the program's.
        records::MEMORY_DEVICE_STATIC | records::MEMORY_MANAGED_STATIC => return Ok(None),
        records::MEMORY_PAGEABLE | records::MEMORY_PINNED => Place::Host,
        _ => Place::Device { device: memory.device },
    };
    if memory.time == 0 {
        return Err(Unfinished);
    }
    if memory::is_accounted_for(memory.correlation, memory.address) {
        return Ok(None);
    }
    let call = recent::find(memory.correlation);
    let whole_call = call.as_ref().filter(|call| (call.start..=call.end).contains(&memory.time));
    let (start, end) = whole_call.map_or((memory.time, memory.time), |call| (call.start, call.end));
    Ok(Some(Message::Allocation {
        interval: Interval::of_ticks(start, end),
        tid: call.map_or(0, |call| call.tid),
        correlation: memory.correlation,
        change: match memory.operation {
            records::OPERATION_RELEASE => MemoryChange::Free,
            _ => MemoryChange::Allocate,
        },
        place,
        address: memory.address,
        bytes: memory.bytes,
    }))
}
