//! What the runtime in the traced program and the recorder outside it agree on.
//!
//! Both sides ship in one binary, so nothing here is a stable format. The crate uses only `std`,
//! because the injected library is built without Cargo.
//!
//! Either side can be killed at any instruction. So there are no locks, and each record becomes
//! visible through one final store.

pub mod cupti;
pub mod cupti_metrics;
pub mod event;
pub mod gpu;
pub mod gpu_options;
pub mod handle;
pub mod kfd;
pub mod launcher;
pub mod layout;
pub mod message;
pub mod mpi;
pub mod openmp;
pub mod plan;
pub mod python;
pub mod rocprofiler;
pub mod sampling;
pub mod waits;
pub mod wire;

/// The environment variable that names the spool's folder.
pub const SPOOL_VARIABLE: &str = "LONGPOLE_SPOOL";
/// The variables through which vendor libraries are told to load the runtime.
pub const INJECTION_VARIABLES: [&str; 2] = ["CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH"];
/// A variable and a setting in it, without which AddressSanitizer refuses to run behind another
/// preloaded library.
pub const ASAN_SETTING: (&str, &str) = ("ASAN_OPTIONS", "verify_asan_link_order=0");
/// The mapped file in the spool's folder. A living recorder holds an exclusive `flock` on it.
pub const SPOOL_FILE: &str = "spool";

/// Beside it: the numbers of the muted functions, four bytes each.
pub const MUTED_FILE: &str = "muted";

/// The file in the spool's folder that answers a thread's request.
pub fn reply_file(image: u32, request: u32) -> String {
    format!("reply-{image}-{request}")
}

/// Bits of [`layout::Settings::features`]: what the runtime should record.
pub mod feature {
    pub const FUNCTIONS: u32 = 1 << 0;
    /// Ask for patch plans after every `dlopen` too.
    pub const LATE_MODULES: u32 = 1 << 1;
    pub const MARKERS: u32 = 1 << 2;
    pub const KERNELS: u32 = 1 << 3;
    pub const COPIES: u32 = 1 << 4;
    pub const ALLOCATIONS: u32 = 1 << 5;
    /// GPU API calls that launch, move, allocate or wait.
    pub const KEY_CALLS: u32 = 1 << 6;
    /// Of CUDA's or HIP's runtime, with their arguments.
    pub const ALL_RUNTIME_CALLS: u32 = 1 << 7;
    /// Of CUDA's driver, or the core of HSA.
    pub const ALL_DRIVER_CALLS: u32 = 1 << 8;
    /// What threads and processes wait for.
    pub const WAITS: u32 = 1 << 9;
    pub const MPI: u32 = 1 << 10;
    pub const HIP_COMPILER_CALLS: u32 = 1 << 11;
    pub const HSA_AMD_CALLS: u32 = 1 << 12;
    pub const HSA_IMAGE_CALLS: u32 = 1 << 13;
    pub const HSA_FINALIZER_CALLS: u32 = 1 << 14;
    pub const SCRATCH: u32 = 1 << 15;
    /// Of RCCL or NCCL.
    pub const COLLECTIVE_CALLS: u32 = 1 << 16;
    pub const DECODE_CALLS: u32 = 1 << 17;
    /// Of rocJPEG or nvJPEG.
    pub const JPEG_CALLS: u32 = 1 << 18;
    pub const COUNTERS: u32 = 1 << 19;
    pub const PC_SAMPLES: u32 = 1 << 20;
    pub const KOKKOS: u32 = 1 << 21;
    pub const PYTHON: u32 = 1 << 22;
    /// Functions may be muted.
    pub const MUTING: u32 = 1 << 23;

    pub const ANY_CALLS: u32 = KEY_CALLS | ALL_RUNTIME_CALLS | ALL_DRIVER_CALLS;
    pub const ANY_GPU: u32 =
        !(FUNCTIONS | LATE_MODULES | MARKERS | WAITS | MPI | KOKKOS | PYTHON | MUTING);
}
