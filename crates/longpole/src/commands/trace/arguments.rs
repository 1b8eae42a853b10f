//! All of `trace`'s flags, and what they ask the recorder for.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Command, FromArgMatches, ValueEnum};
use longpole_record::{ClockChoice, Features, Options, Program, Sampling, Start};
use longpole_spool::gpu_options::GpuOptions;

use super::counters::Counters;
use super::domains::Domains;
use super::functions::Functions;
use super::libraries::Libraries;
use super::periods::Periods;
use crate::commands::own_command;
use crate::export::{ExportFlags, OutputFormat};
use crate::flags::{misuse, with_switches};

/// How rocprofv3's files begin, if it is not told.
pub const ROCPROFV3_NAME: &str = "%hostname%/%pid%";

const EXAMPLES: &str = "\
Examples:
  longpole trace -- python train.py                  GPU work and markers
  longpole trace --python -- python train.py         and its functions and operators
  longpole trace --function-trace -o run -- ./app    and every function of ./app
  longpole trace --module-include libblas -- ./app   and those of a library too
  longpole trace -i jobs.yaml -- ./app               a run for each of rocprofv3's jobs

A switch takes an optional boolean, as in --marker-trace=no.";

const ROCPROFV3_EXAMPLES: &str = "\
Examples:
  rocprofv3 --hip-trace --kernel-trace --stats -f csv -- ./app
  mpirun -n 4 rocprofv3 --runtime-trace -- ./app

This is `longpole trace` with rocprofv3's defaults: no domain and no call stacks unless asked, rocpd
as the format, %hostname%/%pid% as the name, and no recording left behind without --recording.";

pub fn command() -> Command {
    let command = Arguments::augment_args(Command::new("trace"));
    super::unsupported::declare(command)
        .about("Run a program and record its GPU work, markers and functions")
        .long_about(None)
        .override_usage("longpole trace [OPTIONS] -- PROGRAM [ARGUMENTS...]")
        .after_help(EXAMPLES)
        .args_override_self(true)
}

pub fn rocprofv3_command() -> Command {
    command()
        .name("rocprofv3")
        .override_usage("rocprofv3 [OPTIONS] -- PROGRAM [ARGUMENTS...]")
        .after_help(ROCPROFV3_EXAMPLES)
        .mut_arg("as_rocprofv3", |flag| flag.default_value("true"))
        .mut_arg("output_file", |flag| {
            flag.help(format!("How the files' names begin [default: {ROCPROFV3_NAME}]"))
        })
        .mut_arg("output_format", |flag| flag.help("The formats to write [default: rocpd]"))
        .mut_args(|flag| match flag.get_help_heading() {
            Some(heading) if heading.starts_with("Domains") => {
                flag.help_heading("Domains (--FLAG=no takes one away)")
            }
            _ => flag,
        })
}

#[derive(Args)]
pub struct Arguments {
    /// The program and its arguments
    #[arg(trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,

    /// The folder for the recording and for exports. It and NAME may hold %keys%
    #[arg(short = 'd', long, value_name = "DIR", default_value = ".")]
    pub output_directory: PathBuf,
    /// Write DIR/NAME.longpole [default: the program's name and a launch id]
    #[arg(short = 'o', long, value_name = "NAME")]
    pub output_file: Option<PathBuf>,
    /// Write the recording to exactly this path
    #[arg(long, value_name = "PATH")]
    pub recording: Option<PathBuf>,
    /// Replace a recording of the same name
    #[arg(long)]
    pub force: bool,
    /// Also export, as any of csv, json, pftrace, otf2, rocpd and chrome
    #[arg(short = 'f', long, value_name = "FORMAT", num_args = 1.., value_delimiter = ',', ignore_case = true, hide_possible_values = true)]
    output_format: Vec<OutputFormat>,
    /// Take more flags from a job file (.yaml, .json or .txt), and run once for each job
    #[arg(short, long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Print no summary, only warnings
    #[arg(short, long)]
    quiet: bool,
    /// Where timestamps come from: the TSC, CLOCK_BOOTTIME, or the TSC if it is fit
    #[arg(long, env = "LONGPOLE_CLOCK", default_value = "auto")]
    clock: Clock,
    /// Print the version
    #[arg(short, long)]
    version: bool,
    #[arg(long, hide = true)]
    pub as_rocprofv3: bool,
    #[arg(long, hide = true)]
    pub as_instrument: bool,
    /// The job file and the variables have been read already
    #[arg(long, hide = true)]
    resolved: bool,
    /// Where a recording that is not kept lies meanwhile
    #[arg(long, hide = true)]
    pub tmpdir: Option<PathBuf>,

    #[command(flatten)]
    pub(super) domains: Domains,
    #[command(flatten)]
    pub functions: Functions,
    #[command(flatten)]
    pub counters: Counters,
    #[command(flatten)]
    periods: Periods,
    #[command(flatten)]
    pub flags: ExportFlags,
    #[command(flatten)]
    pub libraries: Libraries,
    #[command(flatten)]
    pub rare: Rare,

    /// What these were parsed from.
    #[arg(skip)]
    pub words: Vec<OsString>,
}

with_switches! {
    #[command(next_help_heading = "Rarely needed")]
    struct Rare {
        /// Write the settings to DIR/NAME_config.json
        switch output_config,
        /// Do not catch SIGINT and SIGTERM in the program to save its last GPU records
        switch disable_signal_handlers,
        #[arg(hide = true)]
        switch echo,
        ;
        /// Export nothing for a process with less data than this
        #[arg(long, value_name = "KB")]
        minimum_output_data: Option<u64>,
        /// Trace only these ranks, such as 0-3,8
        #[arg(long, value_name = "RANKS", value_parser = ranks)]
        profile_mpi_ranks: Option<Ranks>,
        /// Up to error: no warnings. From info on: print the settings, the variables or both
        #[arg(long, value_name = "LEVEL", ignore_case = true)]
        log_level: Option<LogLevel>,
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Clock {
    Auto,
    Tsc,
    System,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogLevel {
    Fatal,
    Error,
    Warning,
    Info,
    Trace,
    Env,
    Config,
}

#[derive(Clone)]
pub struct Ranks(Vec<RangeInclusive<u32>>);

fn ranks(text: &str) -> Result<Ranks, &'static str> {
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|it| !it.is_empty())
    };
    text.split(',').map(range).collect::<Option<_>>().map(Ranks).ok_or("write ranks as in 0-3,8")
}

impl Ranks {
    pub fn hold(&self, rank: u32) -> bool {
        self.0.iter().any(|range| range.contains(&rank))
    }
}

impl Rare {
    pub fn writes_config(&self) -> bool {
        self.output_config == Some(true)
    }

    pub fn minimum_bytes(&self) -> u64 {
        self.minimum_output_data.unwrap_or(0).saturating_mul(1024)
    }

    pub fn ranks(&self) -> Option<&Ranks> {
        self.profile_mpi_ranks.as_ref()
    }

    pub fn log_level(&self) -> LogLevel {
        self.log_level.unwrap_or(LogLevel::Warning)
    }
}

impl Arguments {
    pub fn parse(words: Vec<OsString>) -> Result<Self> {
        let matches = command().no_binary_name(true).try_get_matches_from(&words)?;
        let mut arguments = Self { words, ..Self::from_arg_matches(&matches)? };
        if arguments.domains.has_kokkos() {
            arguments.flags.rename_kernels_unless_told();
        }
        Ok(arguments)
    }

    pub fn echoes(&self) -> bool {
        self.rare.echo == Some(true)
    }

    pub fn lists_counters(&self) -> bool {
        self.counters.lists()
    }

    pub fn needs_no_program(&self) -> bool {
        self.echoes() || self.lists_counters()
    }

    pub fn shows_warnings(&self) -> bool {
        !matches!(self.rare.log_level(), LogLevel::Fatal | LogLevel::Error)
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet || !self.shows_warnings()
    }

    pub fn formats(&self) -> &[OutputFormat] {
        match self.as_rocprofv3 && self.output_format.is_empty() {
            true => &[OutputFormat::Rocpd],
            false => &self.output_format,
        }
    }

    /// The domains that were asked for. Others may be recorded for their sake.
    pub fn features(&self) -> Features {
        self.domains.features(self.as_rocprofv3)
    }

    pub fn gpu_options(&self) -> Result<GpuOptions> {
        Ok(GpuOptions {
            periods: self.periods.periods(),
            selected_regions: self.periods.begins_paused(),
            leaves_signals_alone: self.rare.disable_signal_handlers == Some(true),
            ..self.counters.options()?
        })
    }

    pub fn records_nothing(&self) -> bool {
        self.features() == Features::default()
            && self.functions.selection().is_empty()
            && matches!(self.domains.sampling(self.as_rocprofv3), Sampling::Off | Sampling::Rate(0))
            && !self.counters.collects()
            && !self.counters.samples()
    }

    /// Finds the mistakes that take more than one flag to make.
    pub fn check(&self) -> Result<()> {
        self.gpu_options()?;
        self.libraries.variables()?;
        self.libraries.preloaded()?;
        if let Some(flag) =
            self.functions.idle_flag(self.features().python).filter(|_| !self.as_instrument)
        {
            return Err(misuse(&format!(
                "{flag} is about traced functions, and none are. Add --function-trace or --module-include"
            )));
        }
        if self.records_nothing() && self.flags.wants_statistics() && !self.command.is_empty() {
            return Err(misuse(
                "statistics were asked for, but nothing is traced. Add a domain, such as --kernel-trace",
            ));
        }
        Ok(())
    }

    /// What to record of `program`.
    pub fn options(&self, program: Program) -> Result<Options> {
        let (mut features, gpu) = (self.features(), self.gpu_options()?);
        if self.flags.renames_kernels() {
            (features.markers, features.key_calls) = (true, true);
        }
        // Counters and samples belong to a kernel.
        features.kernels |= self.counters.collects() || self.counters.samples();
        // Other hosts may not see the file.
        let definitions = (!gpu.extra_counters.is_empty())
            .then(|| format!("--extra-counters-contents={}", gpu.extra_counters).into());
        let mut arguments = self.words.clone();
        let end = arguments.len().saturating_sub(self.command.len() + 1);
        arguments.splice(end..end, definitions);
        Ok(Options {
            program,
            start: Start::Launch,
            is_instrumented: self.as_instrument,
            arguments,
            features,
            selection: self.functions.selection(),
            limits: self.functions.limits(),
            overhead: self.functions.overhead(),
            gpu,
            kernel_filter: self.counters.kernel_filter(),
            sampling: self.domains.sampling(self.as_rocprofv3),
            resource_interval: self.domains.resource_interval(),
            clock: match self.clock {
                Clock::Auto => ClockChoice::Auto,
                Clock::Tsc => ClockChoice::Tsc,
                Clock::System => ClockChoice::System,
            },
            preload: self.libraries.preloaded()?,
            variables: self.libraries.variables()?,
            on_attached: match self.is_quiet() {
                true => || {},
                false => || {
                    crate::print::note(
                        "attached. Ctrl-C ends the recording, and the process runs on",
                    )
                },
            },
            runtime: crate::RUNTIME,
            watchdog: own_command("watchdog").ok(),
        })
    }
}
