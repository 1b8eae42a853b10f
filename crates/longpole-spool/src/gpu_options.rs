//! What the runtime is told about GPUs, beyond the bits of [`crate::feature`].

use crate::wire::{wire_enum, wire_struct};

/// In the spool's folder, unless all options are at their defaults.
pub const GPU_OPTIONS_FILE: &str = "gpu-options";
/// After a counter's name, asks for each of its instances in the hardware, beside their sum.
pub const EACH_INSTANCE: &str = "[all]";
/// Begins the warning of a process whose counters may have been denied.
pub const ALL_ZERO: &str = "every counter read 0";

wire_struct! {
    pub struct GpuOptions {
        /// One after another, from the start of each process. With none, it is always time to collect.
        pub periods: Vec<Period>,
        /// Collecting begins paused, until the program resumes it.
        pub selected_regions: bool,
        /// With several groups, each takes `group_interval` launches in turn.
        pub counter_groups: Vec<Vec<String>>,
        pub group_interval: u32,
        /// The launches that take turns are those of one kernel and geometry, and not all of a GPU's.
        pub turns_per_kernel: bool,
        /// More counters' definitions, in rocprofiler-sdk's YAML.
        pub extra_counters: String,
        /// The recorder is to be asked which kernels get counters.
        pub has_kernel_filter: bool,
        /// The launches of each kernel that get counters, from 1. With none, all do.
        pub iterations: Vec<Iterations>,
        pub pc_sampling: Option<PcSampling>,
        pub leaves_signals_alone: bool,
    }
}

wire_struct! {
    #[derive(Copy)]
    pub struct Period {
        pub delay_ns: u64,
        pub duration_ns: u64,
        /// Zero is for ever.
        pub repeats: u64,
    }
}

wire_struct! {
    #[derive(Copy)]
    pub struct Iterations {
        pub first: u64,
        pub last: u64,
    }
}

wire_struct! {
    #[derive(Copy)]
    pub struct PcSampling {
        pub is_stochastic: bool,
        pub unit: SamplingUnit,
        pub interval: u64,
    }
}

wire_enum! {
    #[derive(Copy, Default)]
    pub enum SamplingUnit {
        0 => Instructions,
        #[default]
        1 => Cycles,
        2 => Microseconds,
    }
}
