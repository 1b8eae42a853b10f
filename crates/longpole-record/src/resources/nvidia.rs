//! A GPU's gauges from NVML, which comes with NVIDIA's driver.

use std::ffi::{CString, c_char, c_int, c_uint};

use libloading::Library;

use super::gpus::Gauges;

type Device = usize;

/// `uuid` is 32 hexadecimal digits.
pub fn open(uuid: &str) -> Result<impl Fn() -> Gauges + use<>, String> {
    const SM_CLOCK: c_uint = 1;
    const MEMORY_CLOCK: c_uint = 2;
    const DIE: c_uint = 0;
    let groups =
        [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| uuid.get(digits).unwrap_or_default());
    let name = CString::new(format!("GPU-{}", groups.join("-"))).unwrap_or_default();
    // SAFETY: it is the driver's library. It stays loaded, since it may have threads.
    let library = unsafe { Library::new("libnvidia-ml.so.1") };
    let library: &Library = Box::leak(Box::new(library.map_err(|cause| cause.to_string())?));

    /// Whether the function is there, and succeeds.
    macro_rules! call {
        ($name:literal $(, $argument:expr => $type:ty)*) => {
            // SAFETY: the types are those of nvml.h.
            unsafe { library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name).is_ok_and(|function| function($($argument),*) == 0) }
        };
    }
    let mut device = 0;
    if !call!(b"nvmlInit_v2")
        || !call!(b"nvmlDeviceGetHandleByUUID", name.as_ptr() => *const c_char, &mut device => &mut Device)
    {
        return Err("NVML does not know it. It may be a MIG instance".into());
    }
    Ok(move || {
        let (mut busy, mut memory, mut value) = ([0; 2], [0; 3], 0);
        let clock = |kind| {
            let mut rate = 0;
            call!(b"nvmlDeviceGetClockInfo", device => Device, kind => c_uint, &mut rate => &mut c_uint).then(|| f64::from(rate))
        };
        [
            call!(b"nvmlDeviceGetUtilizationRates", device => Device, &mut busy => &mut [c_uint; 2]).then(|| busy[0].into()),
            call!(b"nvmlDeviceGetMemoryInfo", device => Device, &mut memory => &mut [u64; 3]).then(|| memory[2] as f64),
            call!(b"nvmlDeviceGetPowerUsage", device => Device, &mut value => &mut c_uint).then(|| f64::from(value) / 1e3),
            clock(SM_CLOCK),
            clock(MEMORY_CLOCK),
            call!(b"nvmlDeviceGetTemperature", device => Device, DIE => c_uint, &mut value => &mut c_uint).then(|| value.into()),
        ]
    })
}
