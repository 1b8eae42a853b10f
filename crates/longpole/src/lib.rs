//! The `longpole` command: arguments and printing. It is a library only so that fuzzers can call it, and
//! offers no stable API.

mod analyze;
mod call_tree;
mod commands;
mod export;
mod flags;
#[doc(hidden)]
pub mod fuzzing;
mod inputs;
mod overflow;
mod path;
mod print;
mod profile;
mod query;
mod ranges;
mod report;
mod vendor;
mod view;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Mutex, PoisonError};

use clap::{Args, FromArgMatches, Parser, Subcommand};

use commands::{install, instrument, rocprof_compute, trace};
#[doc(hidden)]
pub use overflow::Allocator;

/// The library that `trace` preloads; see `build.rs`.
const RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/liblongpole_runtime.so"));

/// A profiler for programs that run on CPUs and GPUs.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  longpole trace -o run -- ./app    record it
  longpole path run.longpole        what to speed up, and what that would win
  longpole view run.longpole        look at it in the browser"
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

// All but `trace` and `instrument`, some of whose flags come from tables.
#[derive(Subcommand)]
enum Command {
    /// Print the statistics of recordings and of other tools' traces
    Report(commands::report::Arguments),
    /// Find the critical path, and what speeding up each part would win
    Path(commands::path::Arguments),
    /// Look at recordings, traces and counters in a browser
    View(commands::view::Arguments),
    /// Compare two runs: what changed beyond the noise, and what that did to the elapsed time
    Diff(commands::diff::Arguments),
    /// Ask about recordings and traces in SQL
    Query(commands::query::Arguments),
    /// Convert recordings and traces to rocprofv3's formats, or Chrome's
    Export(commands::export::Arguments),
    /// Collect the hardware counters that some metrics or the critical kernels need
    Profile(Box<commands::profile::Arguments>),
    /// Explain hardware counters: what bounds each kernel, metrics, the memory chart and the roofline
    Analyze(Box<commands::analyze::Arguments>),
    /// Show what can be recorded on this machine, and how to get the rest
    Doctor(commands::doctor::Arguments),
    /// Make the links named rocprofv3, rocprof-compute and hosttrace
    Links(install::Links),
    /// Print a shell's completions
    Completions(install::Completions),
    /// Write the manual pages
    Man(install::Man),
    /// Started by `trace`, to finish the recording if `trace` is killed
    #[command(hide = true)]
    Watchdog { spool: PathBuf },
    /// Traced by `doctor`
    #[command(hide = true)]
    HipTest { library: PathBuf },
    /// Started by a traced process on another host, to record it there
    #[command(hide = true)]
    Join(commands::join::Arguments),
    /// Started by an instrumented copy
    #[command(hide = true)]
    Instrumented(instrument::Instrumented),
    /// Started by `trace --list-avail`
    #[command(hide = true)]
    ListAvail,
    /// rocprof-compute's, which is refused
    #[command(hide = true, disable_help_flag = true)]
    Database {
        #[arg(allow_hyphen_values = true)]
        flags: Vec<OsString>,
    },
    /// Started by `profile`
    #[command(hide = true)]
    Probe { question: String },
}

fn command() -> clap::Command {
    let from_tables = [trace::command(), instrument::command()];
    Arguments::augment_args(clap::Command::new("longpole").subcommands(from_tables))
}

fn run(mut words: Vec<OsString>) -> anyhow::Result<()> {
    let name = words.first().and_then(|path| Path::new(path).file_name()).unwrap_or_default();
    let first = words.get(1).and_then(|word| word.to_str());
    // A copy under that name is also what a process on another host starts.
    if name == "rocprofv3" && first != Some("join") {
        let command = trace::rocprofv3_command();
        let words = trace::words::normalise(&command, &words[1..], true)?;
        return trace::run(&command.no_binary_name(true).get_matches_from(words));
    }
    if name == "hosttrace" && first != Some("join") {
        let command = instrument::hosttrace_command().no_binary_name(true);
        return instrument::run(
            &command.get_matches_from(instrument::normalise(&words[1..])?),
            true,
        );
    }
    let command =
        if name == "rocprof-compute" { rocprof_compute::command(command()) } else { command() };
    let flags = match first {
        Some("trace") => Some(trace::words::normalise(&trace::command(), &words[2..], false)?),
        Some("instrument") => Some(instrument::normalise(&words[2..])?),
        _ => None,
    };
    flags.into_iter().for_each(|flags| drop(words.splice(2.., flags)));
    let matches = command.get_matches_from(words);
    match matches.subcommand() {
        _ if rocprof_compute::wants_specs(&matches) => return rocprof_compute::print_specs(),
        Some(("trace", matches)) => return trace::run(matches),
        Some(("instrument", matches)) => return instrument::run(matches, false),
        Some(("report" | "path" | "view" | "diff" | "query" | "export" | "analyze", _)) => {
            longpole_record::outlive_file_size_limit();
            overflow::allow()
        }
        _ => {}
    }
    match Arguments::from_arg_matches(&matches)?.command {
        Command::Report(arguments) => commands::report::run(&arguments),
        Command::Path(arguments) => commands::path::run(&arguments),
        Command::View(arguments) => commands::view::run(&arguments),
        Command::Diff(arguments) => commands::diff::run(&arguments),
        Command::Query(arguments) => commands::query::run(&arguments),
        Command::Export(arguments) => commands::export::run(arguments),
        Command::Analyze(arguments) => commands::analyze::run(&arguments),
        Command::Profile(arguments) => commands::profile::run(&arguments),
        Command::Probe { question } => profile::probe::answer(&question),
        Command::Database { .. } => Err(flags::misuse(
            "there is no import into MongoDB or Grafana. `longpole analyze --gui` shows a workload in the browser, and `--format json` gives its figures to other tools",
        )),
        Command::Doctor(arguments) => commands::doctor::run(&arguments),
        Command::Links(arguments) => install::link(&arguments),
        Command::Completions(arguments) => install::complete(&arguments),
        Command::Man(arguments) => install::write_manual(&arguments),
        Command::HipTest { library } => commands::hip_test::run(&library),
        Command::Join(arguments) => commands::join::run(&arguments),
        Command::Instrumented(arguments) => instrument::run_instrumented(&arguments),
        Command::ListAvail => commands::list_avail::run(),
        Command::Watchdog { spool } => Ok(longpole_record::watch_over(&spool)?),
    }
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    // The Parquet library panics on some damage, which the reader turns into an error. So a panic
    // is reported only if it gets as far as here.
    static LAST_PANIC: Mutex<String> = Mutex::new(String::new());
    let last_panic = || LAST_PANIC.lock().unwrap_or_else(PoisonError::into_inner);
    std::panic::set_hook(Box::new(move |panic| *last_panic() = panic.to_string()));

    match std::panic::catch_unwind(|| run(std::env::args_os().collect())) {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        // The reader, such as `head`, has seen enough.
        Ok(Err(error))
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe) =>
        {
            return ExitCode::SUCCESS;
        }
        Ok(Err(error)) => {
            print::note(&format!("error: {error:#}"));
            if error.is::<flags::Misuse>() {
                return ExitCode::from(2);
            }
        }
        Err(_) if last_panic().contains("ThreadPoolBuildError") => print::note(
            "error: cannot start a thread for each core. Raise `ulimit -u` and `ulimit -v`, or set RAYON_NUM_THREADS to fewer",
        ),
        Err(_) => print::note(&format!("internal error, please report it: {}", last_panic())),
    }
    ExitCode::FAILURE
}
