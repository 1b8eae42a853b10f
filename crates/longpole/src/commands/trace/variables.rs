//! The `ROCPROF_*` variables, which stand in for flags that are not given.

use std::env;
use std::ffi::OsString;

use anyhow::Result;
use clap::Command;

use super::settings::{Setting, Settings};
use super::words::boolean;

/// How a variable's value becomes a flag's.
#[derive(Clone, Copy)]
enum Form {
    Same,
    Opposite,
    /// Split at any of these characters.
    List(&'static str),
    /// Lines that begin with `pmc:`.
    Counters,
    Patterns,
    Bytes,
}
use Form::*;

/// Each without `ROCPROF_`.
const VARIABLES: &[(&str, &str, Form)] = &[
    ("OUTPUT_PATH", "output-directory", Same),
    ("OUTPUT_FILE_NAME", "output-file", Same),
    ("OUTPUT_FORMAT", "output-format", List(" \t,;:")),
    ("OUTPUT_CONFIG_FILE", "output-config", Same),
    ("TMPDIR", "tmpdir", Same),
    ("LOG_LEVEL", "log-level", Same),
    ("PRELOAD", "preload", List(":")),
    ("KERNEL_TRACE", "kernel-trace", Same),
    ("MEMORY_COPY_TRACE", "memory-copy-trace", Same),
    ("MEMORY_ALLOCATION_TRACE", "memory-allocation-trace", Same),
    ("SCRATCH_MEMORY_TRACE", "scratch-memory-trace", Same),
    ("MARKER_API_TRACE", "marker-trace", Same),
    ("HIP_RUNTIME_API_TRACE", "hip-runtime-trace", Same),
    ("HIP_COMPILER_API_TRACE", "hip-compiler-trace", Same),
    ("HSA_CORE_API_TRACE", "hsa-core-trace", Same),
    ("HSA_AMD_EXT_API_TRACE", "hsa-amd-trace", Same),
    ("HSA_IMAGE_EXT_API_TRACE", "hsa-image-trace", Same),
    ("HSA_FINALIZER_EXT_API_TRACE", "hsa-finalizer-trace", Same),
    ("RCCL_API_TRACE", "rccl-trace", Same),
    ("ROCDECODE_API_TRACE", "rocdecode-trace", Same),
    ("ROCJPEG_API_TRACE", "rocjpeg-trace", Same),
    ("COUNTERS", "pmc", Counters),
    ("COUNTER_GROUPS", "pmc-groups", Counters),
    ("COUNTER_GROUPS_INTERVAL", "pmc-group-interval", Same),
    ("EXTRA_COUNTERS_CONTENTS", "extra-counters-contents", Same),
    ("KERNEL_FILTER_INCLUDE_REGEX", "kernel-include-regex", Same),
    ("KERNEL_FILTER_EXCLUDE_REGEX", "kernel-exclude-regex", Same),
    ("KERNEL_FILTER_RANGE", "kernel-iteration-range", Same),
    ("PC_SAMPLING_METHOD", "pc-sampling-method", Same),
    ("PC_SAMPLING_UNIT", "pc-sampling-unit", Same),
    ("PC_SAMPLING_INTERVAL", "pc-sampling-interval", Same),
    ("COLLECTION_PERIOD", "collection-period-ns", List(";")),
    ("SELECTED_REGIONS", "selected-regions", Same),
    ("STATS", "stats", Same),
    ("STATS_SUMMARY", "summary", Same),
    ("STATS_SUMMARY_PER_DOMAIN", "summary-per-domain", Same),
    ("STATS_SUMMARY_GROUPS", "summary-groups", Patterns),
    ("STATS_SUMMARY_UNITS", "summary-units", Same),
    ("STATS_SUMMARY_OUTPUT", "summary-output-file", Same),
    ("DEMANGLE_KERNELS", "mangled-kernels", Opposite),
    ("TRUNCATE_KERNELS", "truncate-kernels", Same),
    ("KERNEL_RENAME", "kernel-rename", Same),
    ("AGENT_INDEX", "agent-index", Same),
    ("GROUP_BY_QUEUE", "group-by-queue", Same),
    ("SIGNAL_HANDLERS", "disable-signal-handlers", Opposite),
    ("MINIMUM_OUTPUT_BYTES", "minimum-output-data", Bytes),
    ("PERFETTO_BACKEND", "perfetto-backend", Same),
    ("PERFETTO_BUFFER_SIZE_KB", "perfetto-buffer-size", Same),
    ("PERFETTO_BUFFER_FILL_POLICY", "perfetto-buffer-fill-policy", Same),
    ("PERFETTO_SHMEM_SIZE_HINT_KB", "perfetto-shmem-size-hint", Same),
    ("BENCHMARK_MODE", "benchmark-mode", Same),
    ("ADVANCED_THREAD_TRACE", "advanced-thread-trace", Same),
];

pub fn read(command: &mut Command) -> Result<Settings> {
    let mut settings = Settings::default();
    for &(name, flag, form) in VARIABLES {
        let origin = format!("ROCPROF_{name}");
        if let Some(value) = env::var_os(&origin).filter(|value| !value.is_empty()) {
            settings.insert(command, flag, Setting { values: form.values(value), origin })?;
        }
    }
    Ok(settings)
}

/// Those that are set and that nothing reads.
pub fn unused() -> Vec<String> {
    let is_read = |name: &str| {
        ["DATE_FORMAT", "TIME_FORMAT"].contains(&name)
            || VARIABLES.iter().any(|(known, ..)| *known == name)
    };
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(|name| name.strip_prefix("ROCPROF_").is_some_and(|it| !is_read(it))).collect()
}

impl Form {
    /// What does not fit stays as it is, for the flag's parser to refuse.
    fn values(self, value: OsString) -> Vec<OsString> {
        let text = value.to_string_lossy();
        let parts: Vec<String> = match (self, boolean(&value), text.parse::<u64>()) {
            (Opposite, Some(is_on), _) => vec![(!is_on).to_string()],
            (Bytes, _, Ok(bytes)) => vec![bytes.div_ceil(1024).to_string()],
            (List(separators), ..) => {
                text.split(|c| separators.contains(c)).map(From::from).collect()
            }
            (Patterns, ..) => text.split("##@@##").map(From::from).collect(),
            (Counters, ..) => text.lines().map(|line| line.replacen("pmc:", "", 1)).collect(),
            _ => return vec![value],
        };
        parts.into_iter().filter(|part| !part.trim().is_empty()).map(OsString::from).collect()
    }
}
