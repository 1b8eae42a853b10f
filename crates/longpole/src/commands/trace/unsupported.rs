//! The flags that are refused, and those that have no effect and say so.

use anyhow::Result;
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Command, value_parser};

use super::Arguments;
use super::settings::Settings;
use super::words::flag_named;
use crate::export::{OutputFormat, PathKeys};
use crate::flags::{is_switch, misuse};

struct Refusal {
    reason: &'static str,
    /// These may be turned off, as job files do.
    switches: &'static [&'static str],
    others: &'static [&'static str],
}

const REFUSALS: [Refusal; 5] = [
    Refusal {
        reason: "longpole has no thread trace. Use AMD's rocprofv3 for it, or PC sampling to find the hot instructions",
        switches: &["advanced-thread-trace", "att-serialize-all"],
        others: &[
            "att-library-path",
            "att-target-cu",
            "att-simd-select",
            "att-buffer-size",
            "att-shader-engine-mask",
            "att-gpu-index",
            "att-perfcounters",
            "att-perfcounter-ctrl",
            "att-activity",
            "att-consecutive-kernels",
        ],
    },
    Refusal {
        reason: "longpole cannot attach to a running process to trace its GPU work. Start the program after --, or for its functions alone use `longpole instrument -p`. For a collection period, write -P",
        switches: &["attach-sync-output"],
        others: &["pid"],
    },
    Refusal {
        reason: "longpole does not stream counters. Use --pmc for the counters of each kernel",
        switches: &["spm-beta-enabled"],
        others: &["spm", "spm-sample-interval", "spm-sample-interval-unit"],
    },
    Refusal {
        reason: "longpole does not have this domain of later ROCm releases. Leave it out",
        switches: &[
            "kfd-trace",
            "kfd-page-migration-trace",
            "kfd-page-mapping-trace",
            "kfd-queue-trace",
            "kfd-dropped-events-trace",
            "hip-graph-trace",
            "hip-event-trace",
            "rocshmem-trace",
            "hipfile-trace",
        ],
        others: &[],
    },
    Refusal {
        reason: "longpole does not have this domain. --wait-trace records what OpenMP waits for",
        switches: &[],
        others: &["ompt-trace"],
    },
];

const BENCHMARK_MODES: [&str; 5] = [
    "disabled-sdk-contexts",
    "sdk-buffer-overhead",
    "sdk-callback-overhead",
    "tool-runtime-overhead",
    "execution-profile",
];

/// Adds them all, hidden.
pub fn declare(command: Command) -> Command {
    let flag = |name: &'static str| Arg::new(name).long(name).hide(true);
    let switch = |name| {
        let flag = flag(name).value_name("BOOL").num_args(0..=1).require_equals(true);
        flag.default_missing_value("yes").value_parser(BoolishValueParser::new())
    };
    let refused = REFUSALS.iter().flat_map(|Refusal { switches, others, .. }| {
        let other = |name| flag(name).num_args(0..).action(ArgAction::Append);
        switches.iter().copied().map(switch).chain(others.iter().copied().map(other))
    });
    let refused = refused.map(|flag| match flag.get_long() {
        Some("advanced-thread-trace") => flag.alias("att"),
        Some("pid") => flag.short('p').alias("attach"),
        _ => flag,
    });
    command.args(refused).args([
        flag("perfetto-backend").value_parser(["inprocess", "system"]),
        flag("perfetto-buffer-size").value_parser(value_parser!(u64)),
        flag("perfetto-buffer-fill-policy").value_parser(["discard", "ring_buffer"]),
        flag("perfetto-shmem-size-hint").value_parser(value_parser!(u64)),
        flag("benchmark-mode").value_parser(BENCHMARK_MODES).ignore_case(true),
        switch("suppress-marker-preload"),
    ])
}

pub fn refuse(settings: &Settings) -> Result<()> {
    for Refusal { reason, switches, others } in &REFUSALS {
        let switches = switches.iter().filter_map(|name| settings.get(name));
        let others = others.iter().filter_map(|name| settings.get(name));
        if let Some(setting) = switches.filter(|switch| !switch.is_off()).chain(others).next() {
            return Err(misuse(&format!("{} is not supported: {reason}", setting.origin)));
        }
    }
    match settings.get("perfetto-backend").filter(|setting| setting.values == ["system"]) {
        Some(setting) => Err(misuse(&format!(
            "{} system is not supported: longpole does not talk to Perfetto's daemon. Leave it out, and -f pftrace writes a file",
            setting.origin
        ))),
        None => Ok(()),
    }
}

/// A line for each setting that changes nothing.
pub fn remarks(settings: &Settings, arguments: &Arguments) -> Vec<String> {
    let Arguments { counters, flags, libraries, .. } = arguments;
    let writes = |format| arguments.formats().contains(&format);
    let names_agents = [OutputFormat::Csv, OutputFormat::Pftrace, OutputFormat::Otf2];
    let exports = !arguments.formats().is_empty() || flags.wants_statistics();
    let idle: [(bool, &str, &str); 15] = [
        (
            true,
            "perfetto-backend perfetto-buffer-size perfetto-buffer-fill-policy perfetto-shmem-size-hint",
            "longpole writes Perfetto's file itself after the run, with no buffer that could fill",
        ),
        (true, "benchmark-mode", "it measures parts of rocprofv3 that longpole does not have"),
        (true, "suppress-marker-preload", "longpole preloads no ROCTx library anyway"),
        (
            !libraries.chooses_sdk(),
            "readlink realpath",
            "no library is chosen with --rocm-root, --sdk-version or --sdk-soversion",
        ),
        (
            !counters.collects(),
            "kernel-include-regex kernel-exclude-regex kernel-iteration-range",
            "it chooses the kernels that get counters, and there is no --pmc. The trace has them all",
        ),
        (!counters.collects(), "extra-counters extra-counters-contents pmc", "no counter is named"),
        (
            settings.get("pmc-groups").is_none(),
            "pmc-group-interval pmc-groups-per-kernel",
            "there are no pmc_groups",
        ),
        (!counters.samples(), "pc-sampling-beta-enabled", "there is no --pc-sampling-method"),
        (
            settings.get("collection-period").is_none(),
            "collection-period-unit",
            "there is no --collection-period",
        ),
        (!flags.wants_tables(), "summary-units summary-output-file", "there is no --summary"),
        (!writes(OutputFormat::Pftrace), "group-by-queue", "it is for -f pftrace"),
        (!names_agents.into_iter().any(writes), "agent-index", "it is for csv, pftrace and otf2"),
        (
            arguments.command.is_empty() && !arguments.echoes(),
            "output-directory output-file output-format",
            "the list goes to standard output",
        ),
        (!exports, "minimum-output-data", "nothing is exported"),
        (
            longpole_record::own_rank().is_none(),
            "profile-mpi-ranks",
            "this process is no rank, so all are traced. Put the launcher first",
        ),
    ];
    let (command, mut remarks) = (super::command(), Vec::new());
    for (_, names, reason) in idle.into_iter().filter(|(applies, ..)| *applies) {
        let given = names.split(' ').filter_map(|name| {
            let is_switch = flag_named(&command, name).is_some_and(is_switch);
            settings.get(name).filter(|setting| !(is_switch && setting.is_off()))
        });
        remarks.extend(given.map(|it| format!("{} has no effect: {reason}", it.origin)));
    }
    for name in [&arguments.output_directory].into_iter().chain(&arguments.output_file) {
        remarks.extend(PathKeys::unknown(name).map(|key| {
            format!("{key} in {} is no key. docs/export.md lists them", name.display())
        }));
    }
    let size = longpole_record::Launch::find().and_then(|launch| launch.size);
    if let Some((ranks, size)) = arguments.rare.ranks().zip(size)
        && !(0..size).any(|rank| ranks.hold(rank))
    {
        remarks.push(format!("--profile-mpi-ranks names none of the {size} ranks, so nothing is traced. Ranks count from 0"));
    }
    let unused = super::variables::unused().into_iter();
    remarks.extend(unused.map(|name| format!("{name} has no effect: longpole does not read it")));
    if arguments.records_nothing() && !arguments.command.is_empty() {
        remarks.push("nothing is traced. Add a domain, such as --kernel-trace or -r".into());
    }
    remarks
}
