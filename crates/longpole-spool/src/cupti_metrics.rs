//! The part of CUPTI that needs no GPU: from metrics' names to a configuration, and from raw counts to
//! values. The runtime's collector and the planning of passes share it. It came with CUDA 12.6.

use std::ffi::{CStr, CString};

pub const DURATION: &str = "gpu__time_duration.sum";

/// Finds a function of CUPTI. Zero if there is none.
#[derive(Clone, Copy)]
pub struct Profiler(pub fn(&CStr) -> usize);

/// A function, and its status. That is `None` if CUPTI lacks the function.
#[derive(Clone, Copy, Debug)]
pub struct Failure(pub &'static CStr, pub Option<u32>);

impl Profiler {
    /// Each function takes a struct that begins with its size and a null, and whose other members
    /// fill whole words. Returns those words as the function left them.
    ///
    /// # Safety
    /// The words must be as the function needs them.
    pub unsafe fn call<const N: usize>(
        self,
        name: &'static CStr,
        words: [usize; N],
    ) -> Result<[usize; N], Failure> {
        // SAFETY: passed on to the caller.
        unsafe { self.call_short(name, words, 8) }
    }

    /// For a struct whose last member has only that many bytes.
    ///
    /// # Safety
    /// As for [`Self::call`].
    pub unsafe fn call_short<const N: usize>(
        self,
        name: &'static CStr,
        words: [usize; N],
        last_bytes: usize,
    ) -> Result<[usize; N], Failure> {
        #[repr(C)]
        struct Parameters<const N: usize>(usize, usize, [usize; N]);
        type Function<const N: usize> = unsafe extern "C" fn(&mut Parameters<N>) -> u32;
        let mut parameters = Parameters(8 + 8 * N + last_bytes, 0, words);
        // SAFETY: the address is null or that of such a function. The rest is passed on to the caller.
        let status = unsafe {
            let function = std::mem::transmute::<usize, Option<Function<N>>>(self.0(name));
            function.map(|function| function(&mut parameters))
        };
        if status == Some(0) { Ok(parameters.2) } else { Err(Failure(name, status)) }
    }
}

/// Metrics that are collected together.
pub struct Metrics {
    profiler: Profiler,
    host: usize,
    pub names: Vec<CString>,
    /// Of the names.
    pub addresses: Vec<usize>,
    pub configuration: Vec<u8>,
}

impl Metrics {
    /// `availability` tells which counters the GPU lets us have, and may be empty.
    pub fn new(
        profiler: Profiler,
        chip: &CStr,
        availability: &[u8],
        names: &[String],
    ) -> Result<Self, Failure> {
        const RANGE_PROFILER: usize = 0;
        let names: Vec<_> =
            names.iter().map(|name| CString::new(&**name).unwrap_or_default()).collect();
        let addresses: Vec<_> = names.iter().map(|name| name.as_ptr() as usize).collect();
        let availability = if availability.is_empty() { 0 } else { availability.as_ptr() as usize };
        // SAFETY: the words are the members in cupti_profiler_host.h, and point to what is as long as they say.
        unsafe {
            let start = [RANGE_PROFILER, chip.as_ptr() as usize, availability, 0];
            let [.., host] = profiler.call(c"cuptiProfilerHostInitialize", start)?;
            let mut metrics = Self { profiler, host, names, addresses, configuration: Vec::new() };
            let list = [host, metrics.addresses.as_ptr() as usize, metrics.names.len()];
            profiler.call(c"cuptiProfilerHostConfigAddMetrics", list)?;
            let [_, bytes] = profiler.call(c"cuptiProfilerHostGetConfigImageSize", [host, 0])?;
            metrics.configuration.resize(bytes, 0);
            let image = [host, bytes, metrics.configuration.as_mut_ptr() as usize];
            profiler.call(c"cuptiProfilerHostGetConfigImage", image)?;
            Ok(metrics)
        }
    }

    /// How often a kernel must run for them.
    pub fn replays(&self) -> Result<usize, Failure> {
        let image = [self.configuration.len(), self.configuration.as_ptr() as usize, 0];
        // SAFETY: as in `new`.
        Ok(unsafe { self.profiler.call(c"cuptiProfilerHostGetNumOfPasses", image) }?[2])
    }

    /// Those of the first range in the raw counts.
    pub fn values(&self, counts: &[u8]) -> Result<Vec<f64>, Failure> {
        let mut values = vec![0.0; self.names.len()];
        let (names, out) = (self.addresses.as_ptr() as usize, values.as_mut_ptr() as usize);
        let words =
            [self.host, counts.as_ptr() as usize, counts.len(), 0, names, values.len(), out];
        // SAFETY: as in `new`.
        unsafe { self.profiler.call(c"cuptiProfilerHostEvaluateToGpuValues", words) }?;
        Ok(values)
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and is not used again.
        _ = unsafe { self.profiler.call(c"cuptiProfilerHostDeinitialize", [self.host]) };
    }
}
