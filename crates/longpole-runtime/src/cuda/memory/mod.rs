//! The memory that we account for from calls: virtual memory, and the allocations in graphs.
//!
//! CUPTI does not say whether its records cover these. Any that it makes for them are left out, so
//! nothing counts twice.

mod graphs;
mod mapped;

use std::collections::BTreeSet;
use std::sync::Mutex;

use longpole_spool::gpu::{Interval, MemoryChange, Place};
use longpole_spool::message::Message;

use super::as_our_own;
use super::calls::Call;
use super::driver::{self, Location};
use crate::gpu::captures;
use crate::gpu::syncs::Call as _;
use crate::{clock, lock, thread};
use graphs::Graphs;
use mapped::Mapped;

/// What a call does to memory, with the parameters that it begins with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// A place for the handle, the size and the properties.
    Create,
    /// A handle.
    Release,
    /// A place for the handle, and an address.
    Retain,
    /// An address, a size, an offset and a handle.
    Map,
    /// An address and a size.
    Unmap,
    /// It handles addresses, or memory that is counted elsewhere.
    Nothing,
    /// It has a stream at that position.
    AllocateAsync(usize),
    /// An address and a stream.
    FreeAsync,
    /// An address.
    Free,
    /// A place for the executable graph, and a graph.
    Instantiate,
    /// An executable graph and a graph.
    Update,
    /// An executable graph.
    Launch,
}

impl Effect {
    pub fn of(callback: &str) -> Option<Self> {
        let function = callback.split('_').next()?;
        Some(match function.strip_prefix("cuda").or(function.strip_prefix("cu"))? {
            "MemCreate" => Self::Create,
            "MemRelease" => Self::Release,
            "MemRetainAllocationHandle" => Self::Retain,
            "MemMap" => Self::Map,
            "MemUnmap" => Self::Unmap,
            "MemAddressReserve" | "MemAddressFree" | "MemSetAccess" | "GraphUpload" => {
                Self::Nothing
            }
            "MemImportFromShareableHandle" | "GraphAddMemAllocNode" | "GraphAddMemFreeNode" => {
                Self::Nothing
            }
            "MallocAsync" | "MemAllocAsync" => Self::AllocateAsync(2),
            "MallocFromPoolAsync" | "MemAllocFromPoolAsync" => Self::AllocateAsync(3),
            "FreeAsync" | "MemFreeAsync" => Self::FreeAsync,
            // The driver's first one had addresses of 32 bits.
            "Free" | "MemFree" if callback != "cuMemFree" => Self::Free,
            name if name.starts_with("GraphInstantiate") => Self::Instantiate,
            "GraphExecUpdate" => Self::Update,
            "GraphLaunch" => Self::Launch,
            _ => return None,
        })
    }

    /// These count inside a runtime call too, since the runtime has no such calls of its own.
    pub fn is_drivers_alone(self) -> bool {
        matches!(self, Self::Create | Self::Release | Self::Retain | Self::Map | Self::Unmap)
    }
}

#[derive(Clone, Copy)]
struct Block {
    address: u64,
    bytes: u64,
    place: Place,
}

type Changes = Vec<(MemoryChange, Block)>;

struct Books {
    mapped: Mapped,
    graphs: Graphs,
    /// The correlation ids of the latest calls that we account for.
    claimed: BTreeSet<u32>,
    /// They go out with CUPTI's records, behind the descriptions of their GPUs.
    unwritten: Vec<Message<'static>>,
}

static BOOKS: Mutex<Books> = Mutex::new(Books {
    mapped: Mapped::new(),
    graphs: Graphs::new(),
    claimed: BTreeSet::new(),
    unwritten: Vec::new(),
});

/// Whether a record of CUPTI's tells of what we account for ourselves.
pub fn is_accounted_for(correlation: u32, address: u64) -> bool {
    let books = lock(&BOOKS);
    books.claimed.contains(&correlation) || correlation == 0 && books.graphs.has_used(address)
}

pub fn take_changes() -> Vec<Message<'static>> {
    std::mem::take(&mut lock(&BOOKS).unwritten)
}

/// Claims the call before CUPTI can have made a record of it.
pub fn enter(effect: Effect, call: &Call) {
    const MOST_CLAIMS: usize = 1 << 16;
    let is_captured = |position| captures::takes(call.stream_key(position));
    let mut books = lock(&BOOKS);
    let is_ours = match effect {
        Effect::AllocateAsync(stream) => is_captured(stream),
        Effect::FreeAsync if is_captured(1) => true,
        Effect::Free | Effect::FreeAsync => books.graphs.holds(call.handle(0) as u64),
        Effect::Launch => books.graphs.changes_memory(call.handle(0)),
        _ => true,
    };
    if is_ours && books.claimed.insert(call.correlation()) && books.claimed.len() > MOST_CLAIMS {
        books.claimed.pop_first();
    }
}

/// `CUmemAllocationProp` begins so.
#[repr(C)]
struct Properties {
    _types: [u32; 2],
    location: Location,
}

/// The call must have succeeded.
pub fn exit(effect: Effect, call: &Call, start: u64) {
    let number = |position| call.handle(position) as u64;
    // SAFETY: for the effects that use this, CUDA has just put a handle there.
    let made = || unsafe { (call.handle(0) as *const usize).as_ref() }.copied().unwrap_or(0);
    let books = || lock(&BOOKS);
    let changes = match effect {
        Effect::Create => {
            // SAFETY: CUDA has just read them.
            let Some(properties) = (unsafe { (call.handle(2) as *const Properties).as_ref() })
            else {
                return;
            };
            books().mapped.create(made() as u64, number(1), properties.location.place())
        }
        Effect::Release => books().mapped.release(number(0)),
        Effect::Retain => return books().mapped.retain(number(1)),
        Effect::Map => return books().mapped.map(number(0), number(1), number(3)),
        Effect::Unmap => books().mapped.unmap(number(0), number(1)),
        Effect::Nothing | Effect::AllocateAsync(_) => return,
        Effect::FreeAsync if captures::takes(call.stream_key(1)) => return,
        Effect::Free | Effect::FreeAsync => books().graphs.free(number(0)).into_iter().collect(),
        Effect::Instantiate => return read_graph(made(), call.handle(1)),
        Effect::Update => return read_graph(call.handle(0), call.handle(1)),
        Effect::Launch => books().graphs.launch(call.handle(0)),
    };
    if !changes.is_empty() {
        let in_turn = effect == Effect::Launch;
        let messages = messages(changes, call.correlation(), (start, clock::now()), in_turn);
        books().unwritten.extend(messages);
    }
}

fn read_graph(executable: usize, graph: usize) {
    // SAFETY: CUDA has just accepted the handle.
    let nodes = as_our_own(|| unsafe { driver::memory_nodes(graph) });
    if nodes.is_none() {
        thread::warn(
            "CUDA's driver did not list the nodes of a graph, so any memory that the graph \
             allocates is missing from the peak",
        );
    }
    lock(&BOOKS).graphs.describe(executable, nodes.unwrap_or_default());
}

/// With `in_turn` each change is a moment of the call, so that their order, and the peak, is kept.
fn messages(
    changes: Changes,
    correlation: u32,
    (start, end): (u64, u64),
    in_turn: bool,
) -> impl Iterator<Item = Message<'static>> {
    let step = (end.saturating_sub(start) / changes.len() as u64).max(clock::rough_ticks(4));
    let tid = thread::current().tid.get();
    (0..).zip(changes).map(move |(turn, (change, Block { address, bytes, place }))| {
        let moment = start + turn * step;
        let (start, end) = if in_turn { (moment, moment) } else { (start, end) };
        let interval = Interval::of_ticks(start, end);
        Message::Allocation { interval, tid, correlation, change, place, address, bytes }
    })
}
