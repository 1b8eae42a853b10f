//! Tells the settings: `--output-config`, `--log-level`, `--echo` and `--version`.

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;
use longpole_spool::gpu_options::SamplingUnit;
use serde_json::{Map, Value, json};

use super::Arguments;
use super::arguments::LogLevel;
use crate::export::OutputFormat;

/// Scripts read the line `version`, to learn which flags there are.
pub fn version() -> String {
    let lines = [("version", "1.0.0"), ("longpole", env!("CARGO_PKG_VERSION"))];
    lines.map(|(key, value)| format!("{key:>20}: {value}\n")).concat()
}

/// As Python prints a list.
pub fn echo(command: &[OsString]) -> String {
    let quoted = |word: &OsString| {
        let text = word.to_string_lossy().replace('\\', "\\\\").replace('\n', "\\n");
        match text.contains('\'') && !text.contains('"') {
            true => format!("\"{text}\""),
            false => format!("'{}'", text.replace('\'', "\\'")),
        }
    };
    format!("command: [{}]\n", command.iter().map(quoted).collect::<Vec<_>>().join(", "))
}

/// Under the names that rocprofv3's `_config.json` has.
pub fn resolved(arguments: &Arguments) -> Result<Map<String, Value>> {
    let (features, gpu) = (arguments.features(), arguments.gpu_options()?);
    let writes = |format| arguments.formats().contains(&format);
    let switches = [
        ("kernel_trace", features.kernels),
        ("memory_copy_trace", features.copies),
        ("memory_allocation_trace", features.allocations),
        ("scratch_memory_trace", features.scratch),
        ("marker_api_trace", features.markers),
        ("hip_runtime_api_trace", features.all_runtime_calls),
        ("hip_compiler_api_trace", features.hip_compiler_calls),
        ("hsa_core_api_trace", features.all_driver_calls),
        ("hsa_amd_ext_api_trace", features.hsa_amd_calls),
        ("hsa_image_ext_api_trace", features.hsa_image_calls),
        ("hsa_finalizer_ext_api_trace", features.hsa_finalizer_calls),
        ("rccl_api_trace", features.collective_calls),
        ("rocdecode_api_trace", features.decode_calls),
        ("rocjpeg_api_trace", features.jpeg_calls),
        ("kokkos_trace", features.kokkos),
        ("cuda_trace", features.key_calls),
        ("wait_trace", features.waits),
        ("mpi_trace", features.mpi),
        ("counter_collection", arguments.counters.collects()),
        ("selected_regions", gpu.selected_regions),
        ("enable_signal_handlers", !gpu.leaves_signals_alone),
        ("output_config_file", arguments.rare.writes_config()),
        ("csv_output", writes(OutputFormat::Csv)),
        ("json_output", writes(OutputFormat::Json)),
        ("pftrace_output", writes(OutputFormat::Pftrace)),
        ("otf2_output", writes(OutputFormat::Otf2)),
        ("rocpd_output", writes(OutputFormat::Rocpd)),
    ];
    let filter = arguments.counters.kernel_filter();
    let periods = (gpu.periods.iter())
        .map(|it| json!({"delay": it.delay_ns, "duration": it.duration_ns, "repeat": it.repeats}));
    let ranges = gpu.iterations.iter().map(|range| format!("{}-{}", range.first, range.last));
    let method =
        gpu.pc_sampling.map(|it| if it.is_stochastic { "stochastic" } else { "host_trap" });
    let unit = gpu.pc_sampling.map(|sampling| match sampling.unit {
        SamplingUnit::Instructions => "instructions",
        SamplingUnit::Cycles => "cycles",
        SamplingUnit::Microseconds => "time",
    });
    let others = [
        ("counters", json!(gpu.counter_groups)),
        ("counter_groups_interval", json!(gpu.group_interval.max(1))),
        ("extra_counters_contents", json!(gpu.extra_counters)),
        ("kernel_filter_include", json!(filter.include.as_ref().map_or(".*", |it| it.as_str()))),
        ("kernel_filter_exclude", json!(filter.exclude.as_ref().map_or("", |it| it.as_str()))),
        ("kernel_filter_range", ranges.collect()),
        ("pc_sampling_method", json!(method.unwrap_or("none"))),
        ("pc_sampling_unit", json!(unit.unwrap_or("none"))),
        ("pc_sampling_interval", json!(gpu.pc_sampling.map(|sampling| sampling.interval))),
        ("collection_periods", periods.collect()),
        ("minimum_output_bytes", json!(arguments.rare.minimum_bytes())),
        ("raw_output_path", json!(arguments.output_directory.to_string_lossy())),
        ("raw_output_file", json!(arguments.output_file.as_ref().map(|it| it.to_string_lossy()))),
    ];
    let switches = switches.into_iter().map(|(key, is_on)| (key, is_on.into()));
    let all = switches.chain(others).chain(arguments.flags.config());
    Ok(all.map(|(key, value)| (key.into(), value)).collect())
}

pub fn log(arguments: &Arguments) -> Result<()> {
    let (level, mut text) = (arguments.rare.log_level(), String::new());
    if matches!(level, LogLevel::Info | LogLevel::Trace | LogLevel::Config) {
        text += "longpole: the settings:\n";
        text.extend(resolved(arguments)?.iter().map(|(key, value)| format!("  {key} = {value}\n")));
    }
    if matches!(level, LogLevel::Info | LogLevel::Trace | LogLevel::Env) {
        let preloaded = arguments.libraries.preloaded()?;
        let preload = (!preloaded.is_empty()).then(|| ("LD_PRELOAD", preloaded.join(":".as_ref())));
        let variables = arguments.libraries.variables()?.into_iter().chain(preload);
        text.extend(variables.map(|(name, value)| {
            format!("longpole: the program gets {name}={}\n", value.display())
        }));
    }
    let _ = io::stderr().write_all(text.as_bytes());
    Ok(())
}
