//! Says why a recording that was meant to hold a GPU's work has none.

use anyhow::Result;
use longpole_trace::{Domain, Mapping, Trace};

use super::Arguments;

const RUNTIMES: [&str; 3] = ["libamdhip64", "libhsa-runtime64", "libcuda.so"];

/// With no flag about GPUs, a program that uses none is nothing to warn of.
pub fn explain(trace: &mut Trace, arguments: &Arguments) -> Result<()> {
    use Domain::{CudaApi, HipApi, HsaApi, Kernel, MemoryAllocation, MemoryCopy, MemorySet};
    let has = |domains: &[Domain]| {
        trace.catalog.names.rows().iter().any(|name| domains.contains(&name.domain))
    };
    let (features, gpu) = (arguments.features(), arguments.gpu_options()?);
    let is_gated = gpu.selected_regions || !gpu.periods.is_empty();
    let is_asked = arguments.domains.names_gpu_work()
        || arguments.counters.collects()
        || arguments.counters.samples();
    if !(is_asked || is_gated && features.kernels)
        || has(&[Kernel, MemoryCopy, MemorySet, MemoryAllocation, CudaApi, HipApi, HsaApi])
    {
        return Ok(());
    }
    let mut loaded = None;
    trace.visit_rows(|Mapping { path, .. }| {
        let is_runtime = |path: &String| {
            RUNTIMES
                .iter()
                .any(|name| path.rsplit('/').next().is_some_and(|file| file.starts_with(name)))
        };
        loaded = loaded.take().or(path.filter(is_runtime));
        anyhow::Ok(())
    })?;
    let cause = match loaded {
        None if !is_asked || arguments.as_instrument => return Ok(()),
        None => "no process loaded HIP, HSA or CUDA's driver. If one should have, check that it is started by this command, and not by a daemon or in a container".into(),
        Some(_) if gpu.selected_regions => "none was launched in a selected region. Begin one with roctxProfilerResume(0) or cudaProfilerStart(), or leave out --selected-regions".into(),
        Some(_) if is_gated => "none was launched in a collection period. Periods count from the start of each process: choose others".into(),
        Some(path) => format!("the program loaded {path}, but no records came of the kinds that were asked for. If some should have, `longpole doctor` shows whether the GPU can be used and traced"),
    };
    trace.health.warn(format!("no GPU work was recorded: {cause}"));
    Ok(())
}
