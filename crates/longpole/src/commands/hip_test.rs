//! A HIP program whose work is known, for `doctor` to trace. It needs no compiler but HIP's own.

use std::ffi::{CStr, c_char, c_int};
use std::path::Path;
use std::ptr::null;

use anyhow::{Context, Result, ensure};
use libloading::Library;

pub const KERNEL: &CStr = c"longpole_test";
pub const LAUNCHES: u64 = 3;
/// Of its one allocation, and of the copy to it and the copy back. Small copies are done by kernels.
pub const BYTES: usize = 4 << 20;
const SOURCE: &CStr = c"extern \"C\" __global__ void longpole_test(char* out) { out[0] = 1; }";

struct Api(Library);

/// Calls a function that returns 0 on success. Each argument is given with its type in C.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        // SAFETY: the types are those of HIP's headers, and the pointers are to live values.
        let status = unsafe {
            $api.0.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes())?($($argument),*)
        };
        ensure!(status == 0, "{} failed with status {status}", stringify!($name));
    }};
}

impl Api {
    fn open(path: &Path) -> Result<Self> {
        // SAFETY: it is a library of ROCm's, as any HIP program would load it.
        Ok(Self(
            unsafe { Library::new(path) }
                .with_context(|| format!("cannot load {}", path.display()))?,
        ))
    }
}

/// If it cannot launch its kernel, it prints why, and still succeeds.
pub fn run(library: &Path) -> Result<()> {
    const TO_DEVICE: c_int = 1;
    const TO_HOST: c_int = 2;
    // HIP's threads outlive this function.
    let hip = Box::leak(Box::new(Api::open(library)?));
    let (mut count, mut memory, mut host) = (0, 0, vec![0u8; BYTES]);
    call!(hip, hipGetDeviceCount(&mut count => &mut c_int));
    call!(hip, hipMalloc(&mut memory => &mut usize, BYTES => usize));
    let host = host.as_mut_ptr() as usize;
    call!(hip, hipMemcpy(host => usize, memory => usize, BYTES => usize, TO_HOST => c_int));
    call!(hip, hipMemcpy(memory => usize, host => usize, BYTES => usize, TO_DEVICE => c_int));
    let launched = compile(library).and_then(|code| launch(hip, &code, memory));
    call!(hip, hipDeviceSynchronize());
    call!(hip, hipFree(memory => usize));
    match launched {
        Ok(()) => Ok(()),
        Err(error) => crate::print::to_stdout(format!("{error:#}")),
    }
}

fn compile(library: &Path) -> Result<Vec<u8>> {
    let name =
        library.file_name().unwrap_or_default().to_string_lossy().replace("amdhip64", "hiprtc");
    let rtc = Box::leak(Box::new(Api::open(&library.with_file_name(name))?));
    let (mut program, mut bytes) = (0, 0);
    call!(rtc, hiprtcCreateProgram(
        &mut program => &mut usize, SOURCE.as_ptr() => *const c_char, KERNEL.as_ptr() => *const c_char,
        0 => c_int, 0 => usize, 0 => usize
    ));
    call!(rtc, hiprtcCompileProgram(program => usize, 0 => c_int, 0 => usize));
    call!(rtc, hiprtcGetCodeSize(program => usize, &mut bytes => &mut usize));
    let mut code = vec![0; bytes];
    call!(rtc, hiprtcGetCode(program => usize, code.as_mut_ptr() => *mut u8));
    Ok(code)
}

fn launch(hip: &Api, code: &[u8], memory: usize) -> Result<()> {
    let (mut module, mut kernel) = (0, 0);
    call!(hip, hipModuleLoadData(&mut module => &mut usize, code.as_ptr() => *const u8));
    call!(hip, hipModuleGetFunction(&mut kernel => &mut usize, module => usize, KERNEL.as_ptr() => *const c_char));
    for _ in 0..LAUNCHES {
        call!(hip, hipModuleLaunchKernel(
            kernel => usize, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 0 => u32, 0 => usize,
            &&memory => &&usize, null() => *const usize
        ));
    }
    Ok(())
}
