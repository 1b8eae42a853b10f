//! AMD's driver, its runtimes, and a trace of a known HIP program.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use longpole_spool::kfd;
use longpole_trace::{Batch, Detail, Domain, Span, Trace};

use super::{Finding, Status, test_trace};
use crate::commands::hip_test::{BYTES, KERNEL, LAUNCHES};
use crate::commands::own_binary;
use crate::vendor::rocm_libraries;

pub fn findings() -> [(&'static str, Finding); 4] {
    let gpus = gpus();
    let runtimes = rocm_libraries("libamdhip64.so");
    let test = match runtimes.first() {
        None => (Status::Absent, "not run, as there is no HIP runtime".into()),
        Some(hip) => self_test(hip, gpus.0 == Status::Ok)
            .unwrap_or_else(|error| (Status::Broken, format!("{error:#}"))),
    };
    let lacking = if gpus.0 == Status::Absent { Status::Absent } else { Status::Limited };
    let describe = |found: &[PathBuf], otherwise: &str| match found {
        [] => (lacking, otherwise.to_string()),
        _ => {
            let real = found
                .iter()
                .map(|path| path.canonicalize().unwrap_or(path.clone()).display().to_string());
            (
                Status::Ok,
                format!(
                    "{}; a program that brings its own copy uses that",
                    Vec::from_iter(real).join(", ")
                ),
            )
        }
    };
    let hip = describe(&runtimes, "not found. If ROCm is installed, set ROCM_PATH to its folder");
    let sdk = describe(
        &rocm_libraries("librocprofiler-sdk.so"),
        "not found, so HIP is recorded through its tracer hook: with no counters, PC samples, HSA or RCCL calls. AMD's packages of ROCm 6.4 and later have it",
    );
    [("AMD GPU", gpus), ("HIP runtime", hip), ("rocprofiler-sdk", sdk), ("AMD self-test", test)]
}

fn gpus() -> Finding {
    let describe = |node: &kfd::Node| {
        let units =
            node.compute_units().map(|count| format!(" with {count} CUs")).unwrap_or_default();
        format!("node {} is a {}{units}", node.number, node.architecture().unwrap_or("GPU".into()))
    };
    let gpus: Vec<_> = kfd::nodes().iter().filter(|node| node.is_gpu()).map(describe).collect();
    if gpus.is_empty() {
        return (
            Status::Absent,
            "AMD's driver is not loaded, or lists no GPU that you may use".into(),
        );
    }
    match std::fs::OpenOptions::new().read(true).write(true).open("/dev/kfd") {
        Ok(_) => (Status::Ok, gpus.join(", ")),
        Err(cause) => (
            Status::Limited,
            format!(
                "{}, but /dev/kfd does not open: {cause}. Join the group render; in Docker, add --device /dev/kfd --device /dev/dri",
                gpus.join(", ")
            ),
        ),
    }
}

fn self_test(hip: &Path, has_gpu: bool) -> Result<Finding> {
    let flags = [
        "--hip-runtime-trace",
        "--kernel-trace",
        "--memory-copy-trace",
        "--memory-allocation-trace",
    ];
    let longpole = own_binary()?;
    let program = [longpole.as_os_str(), "hip-test".as_ref(), hip.as_os_str()];
    test_trace(&flags, &program, |trace, output| {
        let spans = all_spans(trace)?;
        let of = |domain| {
            spans.iter().filter(move |(span, _)| trace.catalog.names[span.name].domain == domain)
        };
        let said =
            [String::from_utf8_lossy(&output.stderr).trim(), &trace.health.warnings.join(". ")]
                .join(" ");
        let collector = match of(Domain::HipApi).next() {
            Some((_, Detail { result: Some(_), .. })) => "rocprofiler-sdk",
            Some(_) => "HIP's tracer hook",
            None if has_gpu => bail!("no call of {} was recorded. {said}", hip.display()),
            None => return Ok((Status::Absent, "there is no GPU to run it on".into())),
        };
        let opening = format!("the collector is {collector}");
        match output.status.success() {
            false if has_gpu => {
                bail!("{opening}, but the test program failed ({}): {said}", output.status)
            }
            false => {
                return Ok((Status::Absent, format!("{opening}, but there is no GPU to run on")));
            }
            true => {}
        }
        let is_whole = |(_, detail): &&(Span, Detail)| detail.bytes == Some(BYTES as u64);
        let name = |span: &Span| &trace.catalog.names[span.name];
        let kernels: Vec<_> = of(Domain::Kernel)
            .filter(|(span, _)| name(span).name.as_bytes() == KERNEL.to_bytes())
            .collect();
        let copies = of(Domain::MemoryCopy).filter(is_whole).count();
        let allocations = of(Domain::MemoryAllocation)
            .filter(is_whole)
            .filter(|(span, _)| !name(span).is_free())
            .count();
        // A kernel lies between its launch and the end of the last call, if the clocks agree.
        let last_ns = of(Domain::HipApi).map(|(call, _)| call.end_ns).max().unwrap_or(0);
        let is_timely = |(kernel, detail): &&&(Span, Detail)| {
            let launch =
                of(Domain::HipApi).find(|(_, call)| call.correlation == detail.correlation);
            launch.is_some_and(|(launch, _)| {
                launch.start_ns <= kernel.start_ns && kernel.end_ns <= last_ns
            })
        };
        let timely = kernels.iter().filter(is_timely).count() as u64;
        let no_kernel = String::from_utf8_lossy(&output.stdout);
        let launches = if no_kernel.is_empty() { LAUNCHES } else { 0 };
        let figures = format!(
            "{opening}. It recorded {} calls, {} of {launches} kernels ({timely} in their place in time), {copies} of 2 copies and {allocations} allocation of {BYTES} bytes",
            of(Domain::HipApi).count(),
            kernels.len(),
        );
        Ok(match timely == launches && kernels.len() as u64 == launches && allocations > 0 {
            false => (Status::Broken, format!("{figures}. Please report this. {said}")),
            true if launches == 0 => {
                (Status::Limited, format!("{figures}. No kernel was tried, since {no_kernel}"))
            }
            true if copies < 2 => {
                (Status::Limited, format!("{figures}. HIP may have copied with kernels"))
            }
            true => (Status::Ok, figures),
        })
    })
}

fn all_spans(trace: &Trace) -> Result<Vec<(Span, Detail)>> {
    let mut spans = Vec::new();
    Batch::visit_in_order(trace.batches(), |span, detail| {
        spans.push((*span, detail.cloned().unwrap_or_default()));
        anyhow::Ok(())
    })?;
    Ok(spans)
}
