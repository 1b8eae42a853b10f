//! A HIP program whose work is known, for `doctor` to trace. It needs no compiler but HIP's own.

use std::ffi::{CStr, c_int};
use std::path::Path;

use anyhow::Result;

use crate::vendor::{Device, call, hiprtc};

pub const KERNEL: &CStr = c"longpole_test";
pub const LAUNCHES: u64 = 3;
/// Of its one allocation, and of the copy to it and the copy back. Small copies are done by kernels.
pub const BYTES: usize = 4 << 20;
const SOURCE: &str = "extern \"C\" __global__ void longpole_test(char* out) { out[0] = 1; }";

/// If it cannot launch its kernel, it prints why, and still succeeds.
pub fn run(library: &Path) -> Result<()> {
    const TO_DEVICE: c_int = 1;
    const TO_HOST: c_int = 2;
    let (gpu, mut count, mut host) = (Device::of_hip(library, 0)?, 0, vec![0u8; BYTES]);
    call!(gpu.api, "hipGetDeviceCount", (&mut count => &mut c_int));
    let (memory, host) = (gpu.allocate(BYTES)?, host.as_mut_ptr() as usize);
    call!(gpu.api, "hipMemcpy", (host => usize, memory => usize, BYTES => usize, TO_HOST => c_int));
    call!(gpu.api, "hipMemcpy", (memory => usize, host => usize, BYTES => usize, TO_DEVICE => c_int));
    let kernel =
        hiprtc::compile(library, SOURCE, &[]).and_then(|code| gpu.load(code.leak(), KERNEL));
    let launched = kernel
        .and_then(|kernel| (0..LAUNCHES).try_for_each(|_| gpu.launch(kernel, 1, 1, &[memory])));
    call!(gpu.api, "hipDeviceSynchronize", ());
    call!(gpu.api, "hipFree", (memory => usize));
    launched.or_else(|error| crate::print::to_stdout(format!("{error:#}")))
}
