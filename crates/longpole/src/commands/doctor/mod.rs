mod amd;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use anyhow::{Context, Result, bail};
use clap::Args;
use longpole_record::{Cache, DEFAULT_SAMPLE_RATE, PerfAccess};
use longpole_spool::cupti;
use longpole_trace::Trace;
use serde::Serialize;

use crate::print::{self, Format, Screen};
use crate::vendor::library_path;

#[derive(Args)]
#[command(after_help = "Example:\n  longpole doctor > doctor.txt    to paste into a bug report")]
pub struct Arguments {
    /// How to print the findings
    #[arg(long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// It works, but slower or only in some programs.
    Limited,
    /// The machine lacks it, which may well be as it should.
    Absent,
    Broken,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    detail: String,
}

type Finding = (Status, String);

pub fn run(arguments: &Arguments) -> Result<()> {
    let driver = nvidia_driver();
    let findings = [
        ("clock", clock()),
        ("runtime library", runtime_library()),
        ("spool", spool()),
        (
            "host functions",
            host_functions().unwrap_or_else(|error| (Status::Broken, format!("{error:#}"))),
        ),
        ("call stacks", call_stacks()),
        (
            "markers",
            (Status::Ok, "ROCTx and NVTX ranges and marks need no GPU and no set-up".into()),
        ),
        ("NVIDIA driver", describe_driver(driver.as_deref())),
        ("NVIDIA CUPTI", find_cupti(driver.is_some())),
    ];
    let findings = findings.into_iter().chain(amd::findings());
    let checks: Vec<_> =
        findings.map(|(name, (status, detail))| Check { name, status, detail }).collect();
    match arguments.format {
        Format::Json => print::json(&serde_json::json!({ "checks": checks }))?,
        Format::Csv => print::csv(
            &["name", "status", "detail"],
            checks.iter().map(|check| (check.name, check.status, print::inert(&check.detail))),
        )?,
        Format::Text => {
            let line = |check: &Check| {
                let status = serde_json::to_value(check.status).unwrap_or_default();
                Screen::of_stdout().hanging(
                    &format!("{:<16} {:<8} ", check.name, status.as_str().unwrap_or_default()),
                    &check.detail,
                )
            };
            print::to_stdout(checks.iter().map(line).collect())?;
        }
    }
    if checks.iter().any(|check| check.status == Status::Broken) {
        bail!("recording does not work here; see the line marked `broken`");
    }
    Ok(())
}

fn clock() -> Finding {
    match longpole_record::tsc_problem() {
        None => (Status::Ok, "the TSC is steady, and is used for timestamps".into()),
        Some(problem) => (
            Status::Limited,
            format!(
                "{problem}, so timestamps come from the system's clock, at about twice the cost"
            ),
        ),
    }
}

fn runtime_library() -> Finding {
    match Cache::open(crate::RUNTIME) {
        Ok(cache) => (Status::Ok, format!("unpacked in {}", cache.folder.display())),
        Err(error) => (Status::Broken, error.to_string()),
    }
}

fn spool() -> Finding {
    const COMFORTABLE: u64 = 40 << 20;
    let free_bytes = |folder: &Path| {
        rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).ok()?;
        rustix::fs::statvfs(folder)
            .ok()
            .map(|space| space.f_bavail.saturating_mul(space.f_frsize))
            .filter(|&free| free >= 2 << 20)
    };
    match longpole_record::spool_folders()
        .iter()
        .find_map(|folder| Some((folder.display().to_string(), free_bytes(folder)?)))
    {
        Some((folder, free @ COMFORTABLE..)) => {
            (Status::Ok, format!("{folder} has {} free", print::bytes(free)))
        }
        Some((folder, free)) => (
            Status::Limited,
            format!(
                "{folder} has only {} free, so busy programs may wait for the recorder. Give it 64 MiB (Docker: --shm-size)",
                print::bytes(free)
            ),
        ),
        None => (
            Status::Broken,
            "no space in /dev/shm or the temporary folder. Free some, or set TMPDIR".into(),
        ),
    }
}

/// Traces a program into a recording that is gone once `judge` has seen it.
fn test_trace(
    flags: &[&str],
    program: &[&OsStr],
    judge: impl FnOnce(&Trace, &Output) -> Result<Finding>,
) -> Result<Finding> {
    let recording =
        Cache::open(crate::RUNTIME)?.folder.join(format!("doctor-{}.longpole", std::process::id()));
    let mut command = super::own_command("trace")?;
    command.args(["--quiet", "--force"]).args(flags).arg("--recording").arg(&recording);
    let output = command.arg("--").args(program).stdin(Stdio::null()).output();
    let output = output.context("cannot run longpole itself")?;
    let said = || {
        format!(
            "a test trace failed ({}): {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        )
    };
    let finding =
        Trace::open(&[&recording]).with_context(said).and_then(|trace| judge(&trace, &output));
    let _ = fs::remove_dir_all(&recording);
    finding
}

/// Really traces a shell, since only trying shows whether the system allows patching.
fn host_functions() -> Result<Finding> {
    test_trace(&["--function-trace"], &["/bin/sh", "-c", ":"].map(OsStr::new), |trace, output| {
        let calls = trace.span_count();
        if !output.status.success() || calls == 0 {
            bail!(
                "a test trace of /bin/sh failed ({}): {}",
                output.status,
                String::from_utf8_lossy(&output.stderr).trim()
            );
        }
        Ok((Status::Ok, format!("a test trace of /bin/sh recorded {calls} calls")))
    })
}

fn call_stacks() -> Finding {
    let allowed =
        format!("perf events are allowed, so `trace` samples at {DEFAULT_SAMPLE_RATE} Hz");
    match longpole_record::perf_access() {
        PerfAccess::Whole => (Status::Ok, allowed),
        PerfAccess::UserOnly => (
            Status::Ok,
            format!(
                "{allowed}. To see which functions cause the time in the kernel, give --sample a rate, or set the sysctl kernel.perf_event_paranoid to 1"
            ),
        ),
        PerfAccess::Denied(cause) => (
            Status::Limited,
            format!(
                "perf events are denied ({cause}), so only `trace --sample HZ` samples, by a timer. To allow them, set the sysctl kernel.perf_event_paranoid to 2 or less, and in Docker add --cap-add PERFMON"
            ),
        ),
    }
}

fn nvidia_driver() -> Option<String> {
    let text = fs::read_to_string("/proc/driver/nvidia/version").ok();
    let version = text.as_deref().and_then(|text| {
        text.split_whitespace()
            .find(|word| word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit()))
    });
    let has_device =
        || ["/dev/nvidiactl", "/dev/dxg"].iter().any(|device| Path::new(device).exists());
    version.map(String::from).or_else(|| has_device().then(|| "of unknown version".into()))
}

fn describe_driver(version: Option<&str>) -> Finding {
    match version {
        Some(version) => (Status::Ok, format!("driver {version}")),
        None => (
            Status::Absent,
            "no NVIDIA driver is loaded, so there is no CUDA work to record".into(),
        ),
    }
}

fn find_cupti(has_driver: bool) -> Finding {
    if let Some(chosen) = std::env::var_os(cupti::LIBRARY_VARIABLE).map(PathBuf::from) {
        let (status, verdict) = if chosen.is_file() {
            (Status::Ok, "")
        } else {
            (Status::Broken, ", which does not exist")
        };
        return (status, format!("{} is {}{verdict}", cupti::LIBRARY_VARIABLE, chosen.display()));
    }
    let folders = library_path(cupti::toolkit_folders());
    let of_major = |major| {
        folders
            .iter()
            .map(|folder| folder.join(cupti::file_name(major)))
            .find(|path| path.is_file())
    };
    let found: Vec<_> = cupti::SUPPORTED_MAJORS
        .into_iter()
        .filter_map(of_major)
        .map(|path| path.display().to_string())
        .collect();
    if !found.is_empty() {
        return (
            Status::Ok,
            format!("{}; a program that brings its own copy uses that", found.join(", ")),
        );
    }
    let status = if has_driver { Status::Limited } else { Status::Absent };
    (
        status,
        format!(
            "not installed, so only programs that bring their own, as PyTorch does, get their GPU work recorded. {}",
            cupti::REMEDY
        ),
    )
}
