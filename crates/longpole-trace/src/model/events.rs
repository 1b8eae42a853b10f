//! The tables beside the spans. Each is read only when asked for, with [`crate::Trace::rows`]
//! or [`crate::Trace::visit_events`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{AgentId, Detail, LaneId, NameId, ProcessId, StackId};
use crate::store::schema::{Row, named_enum, table};

/// A row that tells of a moment or a stretch in one process.
pub trait Event: Row {
    fn process(&self) -> ProcessId;
    /// Its start and end, if they are known.
    fn times(&self) -> Option<(i64, i64)>;
}

macro_rules! events {
    ($($type:ty: |$event:ident| $times:expr;)*) => {$(
        impl Event for $type {
            fn process(&self) -> ProcessId {
                self.process
            }

            fn times(&self) -> Option<(i64, i64)> {
                let $event = self;
                $times
            }
        }
    )*};
}

events! {
    Counter: |reading| Some((reading.time_ns, reading.time_ns));
    DispatchCounter: |counter| counter.start_ns.zip(counter.end_ns);
    PcSample: |sample| Some((sample.time_ns, sample.time_ns));
}

table! {
    "counters":
    /// A reading of a gauge, such as a GPU's power.
    pub struct Counter {
        pub name: NameId,
        pub process: ProcessId,
        pub agent: Option<AgentId>,
        pub time_ns: i64,
        pub value: f64,
    }
}

table! {
    "dispatch_counters":
    /// A hardware counter's value for one kernel launch, summed over the hardware's instances. It
    /// describes the launch too, since counters are often collected with no kernel trace.
    #[derive(Default)]
    pub struct DispatchCounter {
        pub name: NameId,
        pub value: f64,
        pub kernel: NameId,
        pub process: ProcessId,
        pub agent: Option<AgentId>,
        pub start_ns: Option<i64>,
        pub end_ns: Option<i64>,
        /// In work-items, over all three dimensions.
        pub grid_size: Option<u64>,
        pub workgroup_size: Option<u64>,
        /// The rest are as in [`crate::Detail`].
        pub correlation: Option<u64>,
        pub dispatch: Option<u64>,
        pub kernel_id: Option<u64>,
        pub queue: Option<u64>,
        pub thread: Option<u64>,
        pub shared_bytes: Option<u32>,
        pub scratch_bytes: Option<u32>,
        pub registers: Option<u32>,
        pub accum_registers: Option<u32>,
        pub scalar_registers: Option<u32>,
    }
}

impl DispatchCounter {
    /// With the fields that a kernel's detail gives.
    pub fn of_launch(detail: &Detail) -> Self {
        let product = |sizes: [u64; 3]| sizes.into_iter().try_fold(1, u64::checked_mul);
        Self {
            grid_size: detail.grid().and_then(product),
            workgroup_size: detail.workgroup().and_then(product),
            correlation: detail.correlation,
            dispatch: detail.dispatch,
            kernel_id: detail.kernel_id,
            queue: detail.queue,
            thread: detail.thread,
            shared_bytes: detail.shared_bytes,
            scratch_bytes: detail.scratch_bytes,
            registers: detail.registers,
            accum_registers: detail.accum_registers,
            scalar_registers: detail.scalar_registers,
            ..Self::default()
        }
    }

    /// For a span of its launch. Only the product of a size's three dimensions is known.
    pub fn launch_detail(&self) -> Detail {
        let workgroup = self.workgroup_size.and_then(|size| size.try_into().ok());
        Detail {
            correlation: self.correlation.filter(|&correlation| correlation != 0),
            grid_x: self.grid_size,
            grid_y: self.grid_size.and(Some(1)),
            grid_z: self.grid_size.and(Some(1)),
            workgroup_x: workgroup,
            workgroup_y: workgroup.and(Some(1)),
            workgroup_z: workgroup.and(Some(1)),
            thread: self.thread,
            dispatch: self.dispatch,
            shared_bytes: self.shared_bytes,
            scratch_bytes: self.scratch_bytes,
            registers: self.registers,
            accum_registers: self.accum_registers,
            scalar_registers: self.scalar_registers,
            ..Detail::default()
        }
    }
}

named_enum! {
    pub enum SamplingMethod {
        HostTrap = "host_trap",
        Stochastic = "stochastic",
    }
}

table! {
    "pc_samples":
    /// The instruction that a wave of a kernel was at.
    pub struct PcSample {
        pub process: ProcessId,
        pub method: SamplingMethod,
        pub time_ns: i64,
        pub dispatch: Option<u64>,
        pub correlation: Option<u64>,
        pub exec_mask: Option<u64>,
        pub instruction: Option<Arc<str>>,
        /// `FILE:LINE`.
        pub source: Option<Arc<str>>,
        /// The rest come with stochastic sampling only. Texts are spelled as in rocprofv3's CSV.
        pub issued: Option<bool>,
        pub instruction_type: Option<Arc<str>>,
        /// Means nothing if the instruction was issued.
        pub stall_reason: Option<Arc<str>>,
        pub wave_count: Option<u32>,
        /// NVIDIA's samples name their function in place of a dispatch, and their `instruction` is
        /// an offset into it.
        pub kernel: Option<NameId>,
        /// The row stands for this many samples that were read at `time_ns`, and otherwise for one.
        pub count: Option<u32>,
    }
}

named_enum! {
    /// Why a thread was not running.
    pub enum Stall {
        Blocked = "blocked",
        /// It could have run, but had no CPU.
        Preempted = "preempted",
    }
}

table! {
    "samples":
    /// Where a thread was at one moment, or with `stall` from that moment for `weight_ns`.
    pub struct Sample {
        pub lane: LaneId,
        pub time_ns: i64,
        /// The time that the sample stands for.
        pub weight_ns: Option<i64>,
        pub stack: Option<StackId>,
        pub stall: Option<Stall>,
        /// What taking it cost the thread.
        pub cost_ns: Option<i64>,
    }
}

table! {
    "mappings":
    /// A file was loaded into a process, or with no `path` the one at `base` was unloaded.
    pub struct Mapping {
        pub process: ProcessId,
        pub time_ns: i64,
        pub base: u64,
        pub path: Option<String>,
    }
}

table! {
    "modules":
    /// A file whose functions were traced.
    pub struct Module {
        pub path: String,
        pub build_id: Option<String>,
        /// How many the user's filters chose.
        pub functions: u32,
        pub patched: u32,
    }
}

table! {
    "skipped_functions":
    pub struct SkippedFunction {
        pub module: String,
        pub name: String,
        /// In the file.
        pub address: u64,
        pub reason: String,
    }
}

table! {
    "muted_functions":
    /// Its calls were too costly to record from about `time_ns` on.
    pub struct MutedFunction {
        pub module: String,
        pub name: String,
        /// On the host where it was muted.
        pub time_ns: i64,
    }
}
