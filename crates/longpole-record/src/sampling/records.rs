//! The records in a perf buffer, for the fields that `perf` asks for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use longpole_spool::wire::Wire;
use longpole_unwind::{Registers, Snapshot};

use super::event::ThreadId;
use crate::procfs::Mapped;

#[derive(Debug)]
pub struct Record {
    pub time_ns: i64,
    pub thread: ThreadId,
    pub body: Body,
}

#[derive(Debug)]
pub enum Body {
    /// The stack is missing for a thread that has no 64-bit user state.
    Sample(Option<Box<Snapshot>>),
    SwitchedIn {
        cpu: usize,
    },
    SwitchedOut {
        preempted: bool,
    },
    Began {
        parent_pid: u32,
    },
    Ended,
    Named {
        name: Box<[u8]>,
        by_exec: bool,
    },
    Mapped(Box<Mapped>),
    Lost(u64),
    /// Our own marks, around a time from which records may be missing. Gaps may overlap.
    GapBegan,
    GapEnded,
}

impl Record {
    pub fn mark(time_ns: i64, body: Body) -> Self {
        Self { time_ns, thread: ThreadId::default(), body }
    }
}

const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const FORK: u32 = 7;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const SWITCH: u32 = 14;
/// Of `COMM`, that it was an `exec`. Of `SWITCH`, that the thread left.
const EXEC_OR_OUT: u32 = 1 << 13;
const PREEMPTED: u32 = 1 << 14;

fn take<'a, T: Wire<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    T::decode(bytes)
}

fn take_thread(bytes: &mut &[u8]) -> Option<ThreadId> {
    Some(ThreadId { pid: take(bytes)?, tid: take(bytes)? })
}

fn text(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// `None` for a record of no interest.
pub fn parse(mut bytes: &[u8], cpu: usize) -> Option<Record> {
    let rest = &mut bytes;
    let (kind, marks): (u32, u32) = (take(rest)?, take(rest)?);
    // The thread and the time come first in a sample, and last in all else.
    let identity = &mut if kind == SAMPLE {
        rest.split_off(..16)?
    } else {
        rest.split_off(rest.len().checked_sub(16)?..)?
    };
    let (mut thread, time_ns) = (take_thread(identity)?, take::<u64>(identity)?.cast_signed());
    let body = match kind {
        SAMPLE => Body::Sample(snapshot(rest)),
        SWITCH if marks & EXEC_OR_OUT == 0 => Body::SwitchedIn { cpu },
        SWITCH => Body::SwitchedOut { preempted: marks & PREEMPTED != 0 },
        FORK | EXIT => {
            let (pid, parent_pid, tid) = (take(rest)?, take(rest)?, take(rest)?);
            thread = ThreadId { pid, tid };
            if kind == FORK { Body::Began { parent_pid } } else { Body::Ended }
        }
        COMM => {
            thread = take_thread(rest)?;
            Body::Named { name: text(rest).into(), by_exec: marks & EXEC_OR_OUT != 0 }
        }
        MMAP2 => {
            thread = take_thread(rest)?;
            let (start, length, offset): (u64, u64, u64) = (take(rest)?, take(rest)?, take(rest)?);
            let (_device, inode): (u64, u64) = (take(rest)?, take(rest)?);
            let path = OsStr::from_bytes(text(rest.get(16..)?)).into();
            let range = start..start.checked_add(length)?;
            Body::Mapped(Box::new(Mapped { range, is_code: true, offset, inode, path }))
        }
        LOST => Body::Lost(take(&mut rest.get(8..)?)?),
        _ => return None,
    };
    Some(Record { time_ns, thread, body })
}

fn snapshot(rest: &mut &[u8]) -> Option<Box<Snapshot>> {
    const ABI_64: u64 = 2;
    const DWARF_NUMBERS: [u16; Registers::COUNT] =
        [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];
    take::<u64>(rest).filter(|&abi| abi == ABI_64)?;
    let mut registers = Registers::default();
    for number in DWARF_NUMBERS {
        registers.set(number, take(rest));
    }
    let room = take::<u64>(rest)? as usize;
    let stack = rest.split_off(..room)?;
    let filled = take::<u64>(rest).unwrap_or(0) as usize;
    Some(Box::new(Snapshot { registers, stack: stack.get(..filled)?.to_vec() }))
}
