use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use longpole_spool::feature;
use longpole_spool::gpu_options::GpuOptions;
use longpole_spool::wire::Wire;
use longpole_trace::{Domain, Name};
use regex::Regex;

use crate::{Program, Sampling};

pub struct Options {
    pub program: Program,
    /// From which a recorder on another host makes these options again.
    pub arguments: Vec<OsString>,
    pub features: Features,
    pub selection: Selection,
    pub gpu: GpuOptions,
    pub kernel_filter: KernelFilter,
    pub sampling: Sampling,
    /// How often to read what each process uses.
    pub resource_interval: Option<Duration>,
    pub clock: ClockChoice,
    /// The user's libraries, which go before ours.
    pub preload: Vec<OsString>,
    /// More of the program's environment.
    pub variables: Vec<(&'static str, OsString)>,
    /// The library to preload.
    pub runtime: &'static [u8],
    /// A command that calls [`crate::watch_over`] with its last argument.
    pub watchdog: Option<Command>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    pub markers: bool,
    pub kernels: bool,
    pub copies: bool,
    pub allocations: bool,
    /// GPU API calls that launch, move, allocate or wait.
    pub key_calls: bool,
    pub all_runtime_calls: bool,
    pub all_driver_calls: bool,
    pub waits: bool,
    pub mpi: bool,
    pub hip_compiler_calls: bool,
    pub hsa_amd_calls: bool,
    pub hsa_image_calls: bool,
    pub hsa_finalizer_calls: bool,
    pub scratch: bool,
    pub collective_calls: bool,
    pub decode_calls: bool,
    pub jpeg_calls: bool,
    pub kokkos: bool,
}

/// Which kernels get counters, by their demangled names.
#[derive(Clone, Debug, Default)]
pub struct KernelFilter {
    pub include: Option<Regex>,
    pub exclude: Option<Regex>,
}

/// Which functions to trace.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub executables: bool,
    pub libraries: Vec<Regex>,
    /// If there are any, a function must match one.
    pub include: Vec<Regex>,
    pub exclude: Vec<Regex>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockChoice {
    /// The TSC if it is fit.
    Auto,
    Tsc,
    System,
}

impl KernelFilter {
    pub(crate) fn chooses(&self, symbol: &[u8]) -> bool {
        let name = Name::symbol(Domain::Kernel, symbol).name;
        self.include.as_ref().is_none_or(|pattern| pattern.is_match(&name))
            && !self.exclude.as_ref().is_some_and(|pattern| pattern.is_match(&name))
    }
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        !self.executables && self.libraries.is_empty()
    }
}

impl Options {
    /// For the runtime. `None` if there is nothing to say.
    pub(crate) fn gpu_file(&self) -> Option<Vec<u8>> {
        let KernelFilter { include, exclude } = &self.kernel_filter;
        let has_kernel_filter = include.is_some() || exclude.is_some();
        let options = GpuOptions { has_kernel_filter, ..self.gpu.clone() };
        (options != GpuOptions::default()).then(|| options.to_bytes())
    }

    pub(crate) fn feature_bits(&self) -> u32 {
        let features = self.features;
        let bits = [
            (!self.selection.is_empty(), feature::FUNCTIONS),
            (!self.selection.libraries.is_empty(), feature::LATE_MODULES),
            (features.markers, feature::MARKERS),
            (features.kernels, feature::KERNELS),
            (features.copies, feature::COPIES),
            (features.allocations, feature::ALLOCATIONS),
            (features.key_calls, feature::KEY_CALLS),
            (features.all_runtime_calls, feature::ALL_RUNTIME_CALLS),
            (features.all_driver_calls, feature::ALL_DRIVER_CALLS),
            (features.waits, feature::WAITS),
            (features.mpi, feature::MPI),
            (features.hip_compiler_calls, feature::HIP_COMPILER_CALLS),
            (features.hsa_amd_calls, feature::HSA_AMD_CALLS),
            (features.hsa_image_calls, feature::HSA_IMAGE_CALLS),
            (features.hsa_finalizer_calls, feature::HSA_FINALIZER_CALLS),
            (features.scratch, feature::SCRATCH),
            (features.collective_calls, feature::COLLECTIVE_CALLS),
            (features.decode_calls, feature::DECODE_CALLS),
            (features.jpeg_calls, feature::JPEG_CALLS),
            (features.kokkos, feature::KOKKOS),
            (!self.gpu.counter_groups.is_empty(), feature::COUNTERS),
            (self.gpu.pc_sampling.is_some(), feature::PC_SAMPLES),
        ];
        bits.into_iter().filter_map(|(wanted, bit)| wanted.then_some(bit)).sum()
    }
}
