//! What kind of work a GPU did.

use longpole_trace::{Domain, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkClass {
    Compute = 1,
    Copy = 2,
    Communication = 4,
}

/// Whether its spans are something that a thread is in. The others tell of a GPU's work or memory.
pub(crate) fn is_of_threads(domain: Domain) -> bool {
    !matches!(
        domain,
        Domain::Kernel
            | Domain::MemoryCopy
            | Domain::MemorySet
            | Domain::MemoryAllocation
            | Domain::ScratchMemory
            | Domain::Synchronization
            | Domain::GpuMarker
            | Domain::Counter
    )
}

impl WorkClass {
    /// A kernel with one of these in its name, in any case, talks to other GPUs.
    pub const COMMUNICATING: [&str; 5] = ["nccl", "rccl", "msccl", "nvshmem", "rocshmem"];

    /// `None` for what is no work of a GPU's.
    pub fn of(name: &Name) -> Option<Self> {
        let has = |words: &[&str]| {
            let name = name.name.to_ascii_lowercase();
            words.iter().any(|word| name.contains(word))
        };
        match name.domain {
            Domain::MemoryCopy | Domain::MemorySet => Some(Self::Copy),
            // HIP does small copies and fills with kernels of its own.
            Domain::Kernel if has(&["__amd_rocclr_copy", "__amd_rocclr_fill"]) => Some(Self::Copy),
            Domain::Kernel if has(&Self::COMMUNICATING) => Some(Self::Communication),
            Domain::Kernel => Some(Self::Compute),
            _ => None,
        }
    }
}
