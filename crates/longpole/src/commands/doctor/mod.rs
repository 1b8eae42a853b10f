mod amd;
mod nvidia;

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Output, Stdio};

use anyhow::{Context, Result, bail};
use clap::Args;
use longpole_record::{Cache, DEFAULT_SAMPLE_RATE, PerfAccess};
use longpole_trace::Trace;
use serde::Serialize;

use crate::print::{self, Format, Screen};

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
    ];
    let findings = findings.into_iter().chain(nvidia::findings()).chain(amd::findings());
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
