//! Kernels, copies and memsets, as HIP's tracer hook reports them. What a record lacks comes from its call.

use std::ffi::c_char;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, Mutex, MutexGuard};

use longpole_spool::feature;
use longpole_spool::gpu::{Geometry, Interval, Launch, Place};
use longpole_spool::message::Message;

use super::memory;
use crate::rocm::hip::{Call, Function, Origin};
use crate::rocm::with_work_stream;
use crate::{clock, lock, session, sys, thread};

const DISPATCH: u32 = 0;
const COPY: u32 = 1;
/// HIP numbers its commands as OpenCL does. These are for buffers, their rectangles and images.
const READS: [u32; 3] = [0x11f3, 0x1201, 0x11f6];
const WRITES: [u32; 3] = [0x11f4, 0x1202, 0x11f7];
const FILLS: [u32; 2] = [0x1207, 0x1208];
/// More calls than HIP lets be outstanding.
const TICKETS: usize = 1 << 15;

#[repr(C)]
struct Record {
    _domain: u32,
    command: u32,
    _operation: u64,
    /// The two halves of the id that we gave its call.
    correlation: u32,
    ticket: u32,
    start_ns: u64,
    end_ns: u64,
    node: u32,
    queue: u64,
    bytes_or_name: usize,
}

/// What a function's arguments say of its work, with the positions where they do.
#[derive(Clone, Copy)]
pub enum Shape {
    Nothing,
    /// A grid and a workgroup, one after the other.
    InWorkgroups(usize),
    InWorkItems(usize),
    Configured,
    /// Its bytes are the argument at `size`, times the next if it has rows.
    Copy {
        ends: Option<[usize; 2]>,
        size: usize,
        has_rows: bool,
    },
}

#[derive(Clone, Copy, Default)]
struct Note {
    origin: u64,
    geometry: Option<Geometry>,
    /// The records of copies between host and device have none.
    bytes: u64,
    /// The source and the destination, with their places if we saw them allocated.
    ends: Option<[(u64, Option<Place>); 2]>,
    /// When the latest of its kernels was reported.
    reported_at: Option<u64>,
}

/// Leads to a call's note.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub correlation: u32,
    pub number: u32,
}

impl Ticket {
    /// Whether HIP has surely finished reporting the call's kernels.
    pub fn was_reported_a_while_ago(self) -> bool {
        let (note, while_ago) = (*note(self.number), clock::rough_ticks(500_000_000));
        note.origin as u32 != self.correlation
            || note.reported_at.is_some_and(|time| clock::now().saturating_sub(time) > while_ago)
    }
}

fn note(ticket: u32) -> MutexGuard<'static, Note> {
    static NOTES: LazyLock<Box<[Mutex<Note>]>> =
        LazyLock::new(|| (0..TICKETS).map(|_| Mutex::default()).collect());
    lock(&NOTES[ticket as usize % TICKETS])
}

fn foretell_loss() {
    let text = b"HIP's tracer hook is asked for finished work every 200 ms, so the last of it may be missing from a process that was cut short";
    thread::write(&Message::WarningIfCutShort { text });
}

/// Only calls that can cause work get one, so that a loop of polls pushes no note out.
pub fn new_ticket() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let ticket = NEXT.fetch_add(1, Relaxed);
    if ticket == 0 {
        foretell_loss();
    }
    ticket
}

impl Shape {
    pub fn of(function: &Function) -> Self {
        let position = |names: &[&str]| {
            function.parameters.iter().flatten().position(|it| names.contains(&&*it.name))
        };
        let ends = position(&["src", "srcHost"]).zip(position(&["dst", "dstHost"]));
        let has_rows = position(&["height"]).is_some();
        let size = position(&["sizeBytes", "width", "count", "ByteCount"])
            .filter(|_| function.name().starts_with(b"hipMemcpy"));
        let copy = || Some(Self::Copy { ends: ends.map(Into::into), size: size?, has_rows });
        (position(&["numBlocks", "gridDim", "gridDimX"]).map(Self::InWorkgroups))
            .or(position(&["globalWorkSizeX"]).map(Self::InWorkItems))
            .or(position(&["config"]).map(|_| Self::Configured))
            .or_else(copy)
            .unwrap_or(Self::Nothing)
    }

    /// To be called once the call has been entered.
    pub fn remember(self, call: &Call, ticket: u32) {
        let in_workgroups =
            |[counts, workgroup]: [[u32; 3]; 2]| Geometry::of_workgroups(counts, workgroup);
        let mut new = Note { origin: Origin::current().0, ..Note::default() };
        match self {
            Self::Nothing => {}
            Self::InWorkgroups(first) => new.geometry = Some(in_workgroups(call.argument(first))),
            Self::InWorkItems(first) => {
                let [grid, workgroup]: [[u32; 3]; 2] = call.argument(first);
                new.geometry = Some(Geometry { grid: grid.map(u64::from), workgroup });
            }
            // SAFETY: both kinds of configuration begin with these numbers.
            Self::Configured => new.geometry = Some(in_workgroups(unsafe { call.pointee(0) })),
            Self::Copy { ends, size, has_rows } => {
                let end =
                    |position| (call.argument(position), memory::place_of(call.argument(position)));
                new.ends = ends.map(|ends| ends.map(end));
                new.bytes = call.argument::<u64>(size).saturating_mul(if has_rows {
                    call.argument(size + 1)
                } else {
                    1
                });
            }
        }
        *note(ticket) = new;
    }
}

/// Returns whether such work is wanted.
///
/// # Safety
/// `data` must be a record, or null to only ask, or 1 as HIP 7 passes to say that a record will come.
pub unsafe fn offer(operation: u32, data: usize) -> bool {
    let is_wanted = match operation {
        DISPATCH => session::records(feature::KERNELS),
        COPY => session::records(feature::COPIES),
        _ => false,
    };
    if is_wanted && data > 1 {
        // SAFETY: passed on to the caller. A kernel's record has its name.
        unsafe {
            let record = &*(data as *const Record);
            write(
                record,
                (operation == DISPATCH)
                    .then(|| sys::c_bytes(record.bytes_or_name as *const c_char)),
            );
        }
    }
    // HIP times no command at all unless kernels are wanted.
    is_wanted || operation == DISPATCH && session::records(feature::COPIES)
}

fn write(record: &Record, kernel: Option<&[u8]>) {
    let unknown = Note { origin: record.correlation.into(), ..Note::default() };
    let is_its_own =
        |note: &Note| record.correlation != 0 && note.origin as u32 == record.correlation;
    let note =
        Some(note(record.ticket)).filter(|note| is_its_own(note)).map_or(unknown, |mut note| {
            note.reported_at = kernel.map(|_| clock::now()).or(note.reported_at);
            *note
        });
    let interval = Interval::of_boot_ns(record.start_ns, record.end_ns);
    let Some(work) = Origin(note.origin).work(interval, record.node, record.queue) else { return };
    let (bytes, device) = (record.bytes_or_name as u64, Place::Device { device: record.node });
    with_work_stream(|out| {
        if record.end_ns < record.start_ns {
            out.warn(
                "HIP gave some work an end before its start, so it is shown as taking no time",
            );
        }
        let message = match kernel {
            _ if record.start_ns == 0 => Message::Dropped { count: 1 },
            Some(symbol) => {
                let Some(name) = out.name_id(symbol) else { return };
                Message::Kernel {
                    work,
                    name,
                    launch: Launch { geometry: note.geometry, ..Launch::default() },
                }
            }
            None if FILLS.contains(&record.command) => Message::Memset { work, bytes },
            None => {
                let usual = [WRITES, READS]
                    .map(|ours| if ours.contains(&record.command) { Place::Host } else { device });
                let [source, destination] = [0, 1]
                    .map(|side| note.ends.and_then(|ends| ends[side].1).unwrap_or(usual[side]));
                let addresses = note.ends.map(|[from, to]| (from.0, to.0));
                let bytes = if bytes == 0 { note.bytes } else { bytes };
                Message::Copy { work, bytes, source, destination, addresses }
            }
        };
        out.write(&message);
    });
}
