//! Allocations and frees, from the arguments of their calls, since HIP's tracer hook has no records of them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use longpole_spool::feature;
use longpole_spool::gpu::{Interval, MemoryChange, Place};
use longpole_spool::message::Message;

use crate::gpu::captures;
use crate::rocm::hip::{self, Call};
use crate::rocm::{topology, with_work_stream};
use crate::{clock, lock, session, thread};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    OnDevice,
    OnHost,
    Pitched,
    Pitched3d,
    Create,
    Free,
    Release,
}

#[derive(Clone, Copy)]
pub struct Block {
    place: Place,
    bytes: u64,
}

/// By their addresses, or for virtual memory their handles.
fn blocks() -> MutexGuard<'static, BTreeMap<u64, Block>> {
    static BLOCKS: Mutex<BTreeMap<u64, Block>> = Mutex::new(BTreeMap::new());
    lock(&BLOCKS)
}

pub fn place_of(address: u64) -> Option<Place> {
    let (&start, &block) = blocks().range(..=address).next_back()?;
    (address - start < block.bytes).then_some(block.place)
}

impl Effect {
    pub fn of(function: &str) -> Option<Self> {
        Some(match function.strip_prefix("hip")? {
            "Malloc"
            | "ExtMallocWithFlags"
            | "MallocManaged"
            | "MallocAsync"
            | "MallocFromPoolAsync" => Self::OnDevice,
            "HostMalloc" | "HostAlloc" | "MallocHost" | "MemAllocHost" => Self::OnHost,
            "MallocPitch" | "MemAllocPitch" => Self::Pitched,
            "Malloc3D" => Self::Pitched3d,
            "MemCreate" => Self::Create,
            "Free" | "FreeHost" | "HostFree" | "FreeAsync" => Self::Free,
            "MemRelease" => Self::Release,
            _ => return None,
        })
    }

    /// Returns the block that a call is about to free. By its end, another thread may have been given the address.
    pub fn enter(self, call: &Call) -> Option<Block> {
        (matches!(self, Self::Free | Self::Release) && !is_captured(call))
            .then(|| blocks().remove(&call.argument(0)))?
    }

    /// An allocation that fails leaves a null pointer.
    pub fn exit(self, call: &Call, freed: Option<Block>) {
        match (self, freed) {
            (Self::Free, Some(block)) => write(call, MemoryChange::Free, call.argument(0), block),
            (Self::Release, Some(block)) => {
                write(call, MemoryChange::VirtualFree, call.argument(0), block)
            }
            (Self::Free | Self::Release, None) => {}
            _ if is_captured(call) => {}
            _ => self.allocate(call),
        }
    }

    fn allocate(self, call: &Call) {
        let device =
            call.target().and_then(hip::stream).map(|stream| stream.device).or_else(hip::device);
        // SAFETY: these functions return their results through their first arguments.
        let (address, bytes, device) = unsafe {
            let (bytes, device) = match self {
                Self::Pitched => (call.pointee::<u64>(1).saturating_mul(call.argument(3)), device),
                Self::Pitched3d => {
                    let ([_, pitch], [_, height, depth]) =
                        (call.pointee::<[u64; 2]>(0), call.argument::<[u64; 3]>(1));
                    (pitch.saturating_mul(height).saturating_mul(depth), device)
                }
                Self::Create => {
                    (call.argument(1), topology::node_of(call.pointee::<[u32; 4]>(2)[3]))
                }
                _ => (call.argument(1), device),
            };
            (call.pointee::<u64>(0), bytes, device)
        };
        let Some(device) = device.filter(|_| address != 0 && bytes > 0) else { return };
        let block = Block {
            place: if self == Self::OnHost { Place::Host } else { Place::Device { device } },
            bytes,
        };
        blocks().insert(address, block);
        let change = if self == Self::Create {
            MemoryChange::VirtualAllocate
        } else {
            MemoryChange::Allocate
        };
        write(call, change, address, block);
    }
}

/// Then the call only adds a node to a graph.
fn is_captured(call: &Call) -> bool {
    call.target().is_some_and(captures::takes)
}

fn write(call: &Call, change: MemoryChange, address: u64, Block { place, bytes }: Block) {
    let thread = thread::current();
    if session::records(feature::ALLOCATIONS) && thread.gpu.is_collected.get() {
        let interval = Interval::of_ticks(thread.gpu.start.get(), clock::now());
        let (tid, correlation) = (thread.tid.get(), call.correlation);
        let message =
            Message::Allocation { interval, tid, correlation, change, place, address, bytes };
        with_work_stream(|out| out.write(&message));
    }
}
