//! Which domains are recorded.

use longpole_record::{Features, Sampling};

use crate::flags::with_switches;

with_switches! {
    #[command(next_help_heading = "Domains (with no domain flag: the first seven; --FLAG=no takes one away)")]
    struct Domains {
        /// Kernels
        switch kernel_trace,
        /// Copies and memsets
        switch memory_copy_trace,
        /// Allocations and frees
        switch memory_allocation_trace,
        /// ROCTx and NVTX ranges and marks
        #[arg(alias = "roctx-trace")]
        switch marker_trace,
        /// CUDA and HIP calls that launch, move, allocate or wait
        switch cuda_trace,
        /// What threads and processes wait for: locks, joins, OpenMP, sleeps and I/O
        switch wait_trace,
        /// MPI calls, with their ranks and bytes
        switch mpi_trace,
        /// Scratch memory's allocations and frees
        switch scratch_memory_trace,
        /// Every call of HIP's or CUDA's runtime, with its arguments
        switch hip_runtime_trace,
        /// RCCL and NCCL calls
        #[arg(visible_alias = "nccl-trace")]
        switch rccl_trace,
        /// rocDecode calls
        switch rocdecode_trace,
        /// rocJPEG and nvJPEG calls
        #[arg(visible_alias = "nvjpeg-trace")]
        switch rocjpeg_trace,
        /// All of the above
        #[arg(short = 'r')]
        switch runtime_trace,
        /// The __hip* calls that the compiler makes
        switch hip_compiler_trace,
        /// Every call of HSA's core or of CUDA's driver
        switch hsa_core_trace,
        /// hsa_amd_* calls
        switch hsa_amd_trace,
        /// hsa_ext_image_* calls
        switch hsa_image_trace,
        /// hsa_ext_program_* calls
        switch hsa_finalizer_trace,
        /// All of the above
        #[arg(short = 's')]
        switch sys_trace,
        /// Both --hip-*-trace flags
        switch hip_trace,
        /// All four --hsa-*-trace flags
        switch hsa_trace,
        /// Also Kokkos's kernels and regions, as markers that the GPU's kernels are named after
        switch kokkos_trace,
        /// Also Python's functions, PyTorch's operators, and the lines that launch GPU work
        switch python,
        ;
        /// Sample call stacks this often, by a timer if need be; 0 for never [default: 99, with the default domains and where perf events are allowed]
        #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(..=10_000))]
        sample: Option<u32>,
        /// Read each process's CPU use, memory, page faults, context switches and I/O, and its GPUs' gauges, this often
        #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(10..=3_600_000))]
        resource_interval: Option<u64>,
    }
}

impl Domains {
    fn names_any(&self) -> bool {
        [
            self.kernel_trace,
            self.memory_copy_trace,
            self.memory_allocation_trace,
            self.marker_trace,
            self.cuda_trace,
            self.wait_trace,
            self.mpi_trace,
            self.scratch_memory_trace,
            self.hip_runtime_trace,
            self.rccl_trace,
            self.rocdecode_trace,
            self.rocjpeg_trace,
            self.hip_compiler_trace,
            self.hsa_core_trace,
            self.hsa_amd_trace,
            self.hsa_image_trace,
            self.hsa_finalizer_trace,
            self.hip_trace,
            self.hsa_trace,
        ]
        .contains(&Some(true))
    }

    pub fn names_gpu_work(&self) -> bool {
        let Self {
            kernel_trace,
            memory_copy_trace,
            memory_allocation_trace,
            cuda_trace,
            hip_trace,
            ..
        } = *self;
        let wide = [
            self.hip_runtime_trace,
            self.hsa_trace,
            self.hsa_core_trace,
            self.runtime_trace,
            self.sys_trace,
        ];
        [kernel_trace, memory_copy_trace, memory_allocation_trace, cuda_trace, hip_trace]
            .iter()
            .chain(&wide)
            .any(|&flag| flag == Some(true))
    }

    /// Whether those of the first seven that no flag mentions are recorded.
    fn has_defaults(&self) -> bool {
        [self.sys_trace, self.runtime_trace].contains(&Some(true)) || !self.names_any()
    }

    pub fn sampling(&self, as_rocprofv3: bool) -> Sampling {
        match self.sample {
            Some(rate) => Sampling::Rate(rate),
            None if self.has_defaults() && !as_rocprofv3 => Sampling::IfAllowed,
            None => Sampling::Off,
        }
    }

    pub fn resource_interval(&self) -> Option<std::time::Duration> {
        self.resource_interval.map(std::time::Duration::from_millis)
    }

    pub fn has_kokkos(&self) -> bool {
        self.kokkos_trace == Some(true)
    }

    /// The narrowest flag that mentions a domain decides.
    pub fn features(&self, as_rocprofv3: bool) -> Features {
        let system = self.sys_trace == Some(true);
        let runtime = match as_rocprofv3 {
            true => system || self.runtime_trace == Some(true),
            false => self.runtime_trace.unwrap_or(system),
        };
        let own_default = self.has_defaults() && !as_rocprofv3;
        let default = own_default || runtime;
        let calls = self.cuda_trace != Some(false);
        // In rocprofv3, -r asks for the runtime's calls by their own flag, which --hip-trace=no cannot undo.
        let asked_by_r = (as_rocprofv3 && self.runtime_trace == Some(true)).then_some(true);
        let hip_runtime = self.hip_runtime_trace.or(asked_by_r).or(self.hip_trace);
        let all_runtime_calls = hip_runtime.unwrap_or(runtime && calls);
        let hsa = |part: Option<bool>| part.or(self.hsa_trace).unwrap_or(system && calls);
        Features {
            markers: self.marker_trace.unwrap_or(default || self.has_kokkos()),
            kernels: self.kernel_trace.unwrap_or(default),
            copies: self.memory_copy_trace.unwrap_or(default),
            allocations: self.memory_allocation_trace.unwrap_or(default),
            key_calls: all_runtime_calls || self.cuda_trace.or(hip_runtime).unwrap_or(default),
            all_runtime_calls,
            all_driver_calls: hsa(self.hsa_core_trace),
            waits: self.wait_trace.unwrap_or(own_default),
            mpi: self.mpi_trace.unwrap_or(own_default),
            hip_compiler_calls: (self.hip_compiler_trace.or(self.hip_trace))
                .unwrap_or(system && calls),
            hsa_amd_calls: hsa(self.hsa_amd_trace),
            hsa_image_calls: hsa(self.hsa_image_trace),
            hsa_finalizer_calls: hsa(self.hsa_finalizer_trace),
            scratch: self.scratch_memory_trace.unwrap_or(runtime),
            collective_calls: self.rccl_trace.unwrap_or(runtime),
            decode_calls: self.rocdecode_trace.unwrap_or(runtime),
            jpeg_calls: self.rocjpeg_trace.unwrap_or(runtime),
            kokkos: self.has_kokkos(),
            python: self.python == Some(true),
        }
    }
}
