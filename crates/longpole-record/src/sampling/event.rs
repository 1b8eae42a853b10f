//! What the watcher and the spool tell the resolver.

use std::path::PathBuf;

use longpole_trace::Stall;
use longpole_unwind::Snapshot;

use crate::procfs::Mapped;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Debug)]
pub struct Event {
    pub time_ns: i64,
    pub thread: ThreadId,
    pub kind: Kind,
}

#[derive(Debug)]
pub enum Kind {
    Forked {
        parent_pid: u32,
    },
    /// `name` is the program's, if the runtime may not get to tell it.
    Executed {
        name: Option<String>,
    },
    Mapped(Box<Mapped>),
    Loaded {
        base: u64,
        path: PathBuf,
    },
    Unloaded {
        base: u64,
    },
    ReturnSlot {
        slot: u64,
        return_address: u64,
    },
    ThreadEnded,
    ProcessEnded,

    /// With no snapshot, this is CPU time that no sample stands for.
    Ran {
        weight_ns: i64,
        snapshot: Option<Box<Snapshot>>,
    },
    /// A sample was due, but the thread was in the kernel, where we may not look.
    RanInKernel {
        weight_ns: i64,
    },
    /// The thread has just come back from the kernel.
    LeftKernel(Box<Snapshot>),
    /// It has been off the CPU since then.
    Stalled {
        since_ns: i64,
        stall: Stall,
    },
    /// A call that the runtime wraps has returned. Those of one `site` probably share a stack.
    Waited {
        since_ns: i64,
        site: u64,
        snapshot: Option<Box<Snapshot>>,
    },
    /// It was found blocked. Without perf events, that stands for the time since the look before.
    Peeked {
        since_ns: Option<i64>,
        snapshot: Box<Snapshot>,
    },
}

pub struct Batch {
    pub events: Vec<Event>,
    /// Its source has sent all that happened before then, as far as it can know.
    pub complete_to_ns: i64,
}

impl Kind {
    pub fn stack_bytes(&self) -> usize {
        match self {
            Self::Ran { snapshot: Some(snapshot), .. }
            | Self::Waited { snapshot: Some(snapshot), .. }
            | Self::LeftKernel(snapshot)
            | Self::Peeked { snapshot, .. } => snapshot.stack.len(),
            _ => 0,
        }
    }
}
