mod counters;
mod domains;
mod periods;

use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use anyhow::Result;
use clap::{Args, ValueEnum};
use longpole_record::{ClockChoice, Company, Error, Launch, Options, Place, Program, Turn};
use longpole_spool::gpu_options::GpuOptions;

use super::destination::{Destination, Name};
use crate::export::{ExportFlags, Job, OutputFormat, PathKeys};
use crate::print;
use counters::Counters;
use domains::{Domains, Functions};
use periods::Periods;

const EXAMPLES: &str = "\
Examples:
  longpole trace -- python train.py                  GPU work and markers
  longpole trace --function-trace -o run -- ./app    and every function of ./app
  longpole trace --module-include libblas -- ./app   and those of a library too";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,

    /// The folder for the recording and for exports. It and NAME may hold %keys%
    #[arg(short = 'd', long, value_name = "DIR", default_value = ".")]
    output_directory: PathBuf,
    /// Write DIR/NAME.longpole [default: the program's name and a launch id]
    #[arg(short = 'o', long, value_name = "NAME")]
    output_file: Option<PathBuf>,
    /// Write the recording to exactly this path
    #[arg(long, value_name = "PATH")]
    recording: Option<PathBuf>,
    /// Replace a recording of the same name
    #[arg(long)]
    force: bool,
    /// Also export the recording, as `export` does
    #[arg(short = 'f', long, value_name = "FORMAT", num_args = 1.., value_delimiter = ',', ignore_case = true)]
    output_format: Vec<OutputFormat>,
    /// Print no summary, only warnings
    #[arg(short, long)]
    quiet: bool,
    /// Where timestamps come from
    #[arg(long, env = "LONGPOLE_CLOCK", default_value = "auto")]
    clock: Clock,

    #[command(flatten)]
    functions: Functions,
    #[command(flatten)]
    domains: Domains,
    #[command(flatten)]
    counters: Counters,
    #[command(flatten)]
    periods: Periods,
    #[command(flatten)]
    flags: ExportFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Clock {
    /// The TSC if it is fit, else the system's clock
    Auto,
    /// The processor's time-stamp counter
    Tsc,
    /// CLOCK_BOOTTIME, which is slower to read
    System,
}

impl Arguments {
    /// What to record of `program`.
    pub fn options(&self, program: Program) -> Result<Options> {
        let mut features = self.domains.features();
        if self.flags.renames_kernels() {
            (features.markers, features.key_calls) = (true, true);
        }
        let gpu = GpuOptions {
            periods: self.periods.periods(),
            selected_regions: self.periods.begins_paused(),
            ..self.counters.options()?
        };
        // Counters and samples belong to a kernel.
        features.kernels |= !gpu.counter_groups.is_empty() || gpu.pc_sampling.is_some();
        Ok(Options {
            program,
            features,
            selection: self.functions.selection(),
            gpu,
            kernel_filter: self.counters.kernel_filter(),
            sampling: self.domains.sampling(),
            clock: match self.clock {
                Clock::Auto => ClockChoice::Auto,
                Clock::Tsc => ClockChoice::Tsc,
                Clock::System => ClockChoice::System,
            },
            runtime: crate::RUNTIME,
            watchdog: std::env::current_exe().ok().map(|longpole| {
                let mut command = Command::new(longpole);
                command.arg("watchdog");
                command
            }),
        })
    }
}

/// Records the program. If it is one of several ranks and cannot be recorded, it runs untraced.
pub fn record(options: Options, place: &Place) -> Result<(ExitStatus, Result<(), Error>)> {
    let program = options.program.clone();
    longpole_record::record(options, place).map_err(|error| {
        place.give_up();
        match (&place.company, &error) {
            (Company::Alone, _) | (_, Error::Program { .. } | Error::Wait(_)) => error.into(),
            _ => run_untraced(&program, &error),
        }
    })
}

/// The other ranks would wait for ever for one that gave up. Returns only if this fails too.
pub fn run_untraced(program: &Program, cause: &dyn Display) -> anyhow::Error {
    let rank = longpole_record::own_rank().map_or(program.name(), |rank| format!("rank {rank}"));
    print::warn(&format!("{rank} runs untraced: {cause}"));
    program.run_instead().into()
}

pub fn run(arguments: Arguments) -> Result<()> {
    let command = &arguments.command;
    let program = Program::find(&command[0], &command[1..])?;
    let options = arguments.options(program)?;
    let Options { program, selection, .. } = &options;
    program.check(!selection.is_empty())?;
    if let Some(interpreter) = program.interpreter().filter(|_| selection.executables) {
        print::note(&format!(
            "{} is a script, not an ELF program: the functions traced are those of its interpreter ({interpreter}) and of the programs that it starts",
            program.name()
        ));
    }

    let keys = PathKeys::now();
    let words = command.iter().map(|word| word.as_encoded_bytes());
    let process = PathKeys::for_launch(longpole_trace::text::command_line(words));
    let Arguments {
        output_directory,
        output_file,
        recording,
        force,
        output_format,
        quiet,
        flags,
        ..
    } = arguments;
    let name = output_file.map(without_extension);
    let template =
        name.as_ref().map_or(output_directory.clone(), |name| output_directory.join(name));
    let destination = Destination {
        name: match (&recording, &name) {
            (Some(path), _) => Name::Exact(path),
            (None, Some(_)) => Name::Template(&template),
            (None, None) => Name::Default(&template, program.name()),
        },
        keys: &keys,
        process,
        replace: force,
        launch: Launch::find(),
    };
    let place = destination.take_place().map_err(|error| match destination.refuses(&error) {
        true => error.into(),
        false => run_untraced(program, &error),
    })?;
    let (status, sealed) = record(options, &place)?;
    let (turn, recording) = (place.leave(), &place.recording);

    // The program has run, so its exit status stands whatever goes wrong from here on.
    let finish = || -> Result<()> {
        sealed?;
        match turn {
            Turn::Nothing => return Ok(()),
            Turn::Last => {}
            Turn::LastSoFar { .. } if quiet => {}
            Turn::LastSoFar { ranks, expected } => print::note(&format!(
                "{} holds {ranks} of the launch's {expected} ranks so far",
                recording.display()
            )),
        }
        let job = Job {
            formats: &output_format,
            flags: &flags,
            template: &template,
            default_name: name.is_none().then(|| super::export::name_of(recording)),
            keys: &keys,
            selection: None,
            inputs: &[],
            owns_stdout: false,
            quiet,
        };
        super::epilogue::run(recording, &job)
    };
    if let Err(error) = finish() {
        print::note(&format!("error: {error:#}"));
    }
    longpole_record::exit_like(status)
}

pub const EXTENSION: &str = "longpole";

pub fn without_extension(name: PathBuf) -> PathBuf {
    if name.extension().is_some_and(|extension| extension == EXTENSION) {
        name.with_extension("")
    } else {
        name
    }
}
