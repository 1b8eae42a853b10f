use std::process::Command;

use longpole_spool::feature;
use regex::Regex;

use crate::{Program, Sampling};

pub struct Options {
    pub program: Program,
    pub features: Features,
    pub selection: Selection,
    pub sampling: Sampling,
    pub clock: ClockChoice,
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

impl Selection {
    pub fn is_empty(&self) -> bool {
        !self.executables && self.libraries.is_empty()
    }
}

impl Options {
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
        ];
        bits.into_iter().filter_map(|(wanted, bit)| wanted.then_some(bit)).sum()
    }
}
