use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use longpole_spool::feature;
use longpole_spool::gpu_options::GpuOptions;
use longpole_spool::wire::Wire;
use longpole_trace::{Domain, Name};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{Program, Sampling, Selection};

pub struct Options {
    pub program: Program,
    pub start: Start,
    /// By `longpole instrument`.
    pub is_instrumented: bool,
    /// From which a recorder on another host makes these options again.
    pub arguments: Vec<OsString>,
    pub features: Features,
    pub selection: Selection,
    pub limits: Limits,
    /// The share of its time that tracing calls may add to a thread.
    pub overhead: Option<f64>,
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
    /// Called once the code of an attached process is patched.
    pub on_attached: fn(),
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
    pub python: bool,
}

/// Which kernels get counters, by their demangled names.
#[derive(Clone, Debug, Default)]
pub struct KernelFilter {
    pub include: Option<Regex>,
    pub exclude: Option<Regex>,
}

/// How the program comes to be recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Launch,
    /// Until the time is up, or a signal tells us to stop.
    Attach {
        pid: u32,
        duration: Option<Duration>,
    },
    /// It is loading an instrumented library, and waits for an answer on our standard output.
    Answer {
        pid: u32,
    },
}

/// Which of the traced calls are kept. The time of the others counts as their callers'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub shortest_ns: i64,
    /// How many levels.
    pub depth: Option<u16>,
    /// Of each thread's calls.
    pub one_in: Option<u32>,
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

impl Limits {
    /// For whoever reads the recording.
    pub(crate) fn remarks(self) -> impl Iterator<Item = String> {
        let missing = [
            (self.shortest_ns > 0).then(|| {
                format!("calls shorter than {:?}", Duration::from_nanos(self.shortest_ns as u64))
            }),
            self.depth.map(|depth| format!("calls deeper than {depth} levels")),
            self.one_in.map(|count| format!("all but one call in {count}")),
        ];
        missing.into_iter().flatten().map(|calls| {
            format!("{calls} were left out, as was asked. Their time counts as their callers'")
        })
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
            (self.selection.has_libraries(), feature::LATE_MODULES),
            (self.overhead.is_some(), feature::MUTING),
            (features.python, feature::PYTHON),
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
