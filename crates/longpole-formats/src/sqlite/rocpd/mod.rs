//! rocprofv3's `_results.db`. Each process has a set of tables whose names end in its UUID, and
//! views with the plain names join the sets.

mod notes;
mod read;
mod write;

use longpole_trace::{ALLOCATE, Domain, FREE, VIRTUAL_ALLOCATE, VIRTUAL_FREE};

pub use read::{read, recognise};
pub use write::write;

/// The `level` and `type` of each name in `rocpd_memory_allocate`.
const MEMORY_OPERATIONS: [(&str, &str, Domain, &str); 7] = [
    ("REAL", "ALLOC", Domain::MemoryAllocation, ALLOCATE),
    ("REAL", "FREE", Domain::MemoryAllocation, FREE),
    ("VIRTUAL", "ALLOC", Domain::MemoryAllocation, VIRTUAL_ALLOCATE),
    ("VIRTUAL", "FREE", Domain::MemoryAllocation, VIRTUAL_FREE),
    ("SCRATCH", "ALLOC", Domain::ScratchMemory, "SCRATCH_MEMORY_ALLOC"),
    ("SCRATCH", "FREE", Domain::ScratchMemory, "SCRATCH_MEMORY_FREE"),
    ("SCRATCH", "RECLAIM", Domain::ScratchMemory, "SCRATCH_MEMORY_ASYNC_RECLAIM"),
];

/// The `name` of a start/stop range. Its text is in its event.
const PROCESS_RANGE: &str = "roctxProcessRangeA";
/// The last of a call's arguments, under the name that rocprofv3's JSON gives it.
const RESULT: &str = "retval";
/// A row of `rocpd_metadata` that says that zero is a time like any other.
const RELATIVE_CLOCK: (&str, &str) = ("clock", "relative");
/// In an agent's `extdata`, the keys whose values only stand in for ones that are not known.
const UNMEASURED: &str = "unmeasured";
