//! The parts of messages about GPUs, whoever made them.

use crate::wire::{wire_enum, wire_struct};

/// With a device's number, the id of an AMD GPU's default stream. All of those are shown as stream 0.
pub const DEFAULT_STREAM_OF: u32 = 1 << 31;
/// For work that is known only by its hardware queue.
pub const NO_STREAM: u32 = u32::MAX;

wire_enum! {
    #[derive(Copy, Default)]
    pub enum Api {
        #[default]
        0 => Cuda,
        1 => Hip,
        2 => Hsa,
        3 => Nccl,
        4 => Rccl,
        5 => Rocdecode,
        /// rocJPEG or nvJPEG.
        6 => Jpeg,
    }
}

wire_struct! {
    /// Where a call's values have one of its arguments.
    pub struct Parameter {
        pub name: String,
        pub declared_type: String,
        pub kind: ValueKind,
        pub offset: u32,
    }
}

wire_enum! {
    #[derive(Copy, Default)]
    pub enum ValueKind {
        #[default]
        0 => Pointer,
        1 => Signed { bytes: u8 },
        2 => Unsigned { bytes: u8 },
        3 => Float { bytes: u8 },
        /// Three numbers of 32 bits.
        4 => Dim3,
        /// Any other struct that is passed by value.
        5 => Bytes { bytes: u32, alignment: u8 },
    }
}

impl ValueKind {
    pub fn size_and_alignment(self) -> (usize, usize) {
        match self {
            Self::Pointer => (8, 8),
            Self::Signed { bytes } | Self::Unsigned { bytes } | Self::Float { bytes } => {
                (bytes.into(), bytes.into())
            }
            Self::Dim3 => (12, 4),
            Self::Bytes { bytes, alignment } => (bytes as usize, alignment.into()),
        }
    }
}

wire_struct! {
    #[derive(Copy)]
    pub struct Interval {
        pub start: u64,
        pub end: u64,
        /// AMD's libraries give nanoseconds of `CLOCK_BOOTTIME` in place of our ticks.
        pub in_boot_ns: bool,
    }
}

impl Interval {
    pub fn of_ticks(start: u64, end: u64) -> Self {
        Self { start, end, in_boot_ns: false }
    }

    pub fn of_boot_ns(start: u64, end: u64) -> Self {
        Self { start, end, in_boot_ns: true }
    }
}

wire_struct! {
    #[derive(Copy)]
    pub struct GpuWork {
        pub interval: Interval,
        /// The tick at which the call that caused it began, or zero if that is unknown.
        pub launched: u64,
        pub correlation: u32,
        pub device: u32,
        pub stream: u32,
        pub queue: Option<u64>,
    }
}

wire_struct! {
    #[derive(Copy)]
    pub struct Geometry {
        /// In work-items.
        pub grid: [u64; 3],
        pub workgroup: [u32; 3],
    }
}

impl Geometry {
    pub fn of_workgroups(counts: [u32; 3], workgroup: [u32; 3]) -> Self {
        let grid = [0, 1, 2].map(|axis| u64::from(counts[axis]) * u64::from(workgroup[axis]));
        Self { grid, workgroup }
    }
}

wire_struct! {
    /// What is known of a kernel's launch.
    #[derive(Copy)]
    pub struct Launch {
        pub geometry: Option<Geometry>,
        pub shared_bytes: Option<u32>,
        pub scratch_bytes: Option<u32>,
        pub registers: Option<u32>,
        pub accum_registers: Option<u32>,
        pub scalar_registers: Option<u32>,
        pub dispatch: Option<u64>,
        pub kernel_id: Option<u64>,
    }
}

wire_struct! {
    /// A launch that has counters.
    #[derive(Copy)]
    pub struct CountedLaunch {
        pub interval: Option<Interval>,
        pub correlation: u32,
        pub tid: u32,
        pub device: u32,
        pub queue: u64,
        pub name: u32,
        pub launch: Launch,
    }
}

wire_struct! {
    pub struct CounterValues<'a> {
        pub name: &'a [u8],
        /// The name and size of each, such as the L2 cache's channels.
        pub dimensions: Vec<(&'a [u8], u32)>,
        /// The bits of an `f64` for each instance in the hardware. The last dimension runs fastest.
        pub values: Vec<u64>,
    }
}

wire_enum! {
    #[derive(Copy)]
    pub enum MemoryChange {
        0 => Allocate,
        1 => Free,
        /// Physical memory that the program maps by itself. Its address is its handle.
        2 => VirtualAllocate,
        3 => VirtualFree,
    }
}

wire_enum! {
    /// The ids of streams and contexts are never reused. CUPTI's are 0 if they are unknown.
    #[derive(Copy)]
    pub enum GpuSync {
        0 => RecordEvent { event: u64, stream: u32 },
        1 => StreamWait { event: u64, stream: u32 },
        2 => Event { event: u64 },
        3 => Stream { stream: u32 },
        4 => Context { context: u32 },
        5 => HostFunction { stream: u32 },
    }
}

wire_enum! {
    #[derive(Copy)]
    pub enum StreamFlag {
        0 => Unknown,
        1 => Default,
        2 => Blocking,
        3 => NonBlocking,
    }
}

wire_enum! {
    #[derive(Copy)]
    pub enum Place {
        0 => Host,
        1 => Device { device: u32 },
    }
}
