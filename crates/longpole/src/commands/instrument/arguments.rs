//! hosttrace's flags. Those that `trace` has too are its own, under hosttrace's letters.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, ValueEnum};

use crate::commands::trace;
use crate::flags::nanoseconds;

const EXAMPLES: &str = "\
Examples:
  longpole instrument -- ./app                        trace it now
  longpole instrument -MI libblas -E '^log_' -- ./app
  longpole instrument -o app.inst -- ./app            a copy that records whenever it runs
  longpole instrument -p 1234 --duration 5s           a process that is running
  longpole instrument --print-instrumented functions -r 256 -- ./app

-MI, -MR and -ME stand for --module-include and --module-exclude. The domain flags of
`longpole trace` work here too, and so do the HOSTTRACE_* variables.";

const HOSTTRACE_DEFAULTS: &str = "\
This is `longpole instrument` with hosttrace's defaults: the program's libraries too, no function
under 512 bytes or of std::, and Perfetto files in hosttrace-NAME-output.";

/// Of `trace`'s flags that are in none of its groups.
const GENERAL: [&str; 6] =
    ["command", "recording", "force", "quiet", "output_directory", "output_format"];
/// They also work on a process that is running.
const DOMAINS_OF_ANY_PROCESS: [&str; 1] = ["resource_interval"];

const DYNINST: &str = "only tunes Dyninst, which is not used here";
const OWN_PROBES: &str = "is for probe libraries of your own, which are not supported";
/// Each with its letter, the most values that it takes, and why it has no effect.
const IDLE: [(&str, Option<char>, usize, &str); 18] = [
    ("batch-size", Some('b'), 1, DYNINST),
    ("dyninst-options", None, usize::MAX, DYNINST),
    ("traps", None, 1, DYNINST),
    ("loop-traps", None, 1, DYNINST),
    ("allow-overlapping", None, 0, DYNINST),
    ("driver", None, 0, DYNINST),
    ("library", Some('L'), usize::MAX, OWN_PROBES),
    ("load", None, usize::MAX, OWN_PROBES),
    ("init-functions", None, usize::MAX, OWN_PROBES),
    ("fini-functions", None, usize::MAX, OWN_PROBES),
    ("prefer", None, 1, OWN_PROBES),
    ("stubs", Some('s'), 0, OWN_PROBES),
    ("jump", Some('j'), 0, OWN_PROBES),
    ("mode", Some('M'), 1, OWN_PROBES),
    (
        "default-components",
        Some('d'),
        usize::MAX,
        "chooses timemory's components, and here only wall time is measured",
    ),
    ("mpi", None, 0, "is not needed, since MPI is found as the program runs"),
    ("error", Some('e'), 0, "is about Dyninst's warnings"),
    ("debug", None, 0, "is about Dyninst's messages"),
];

#[derive(Args)]
#[command(next_help_heading = "Instead of running the program")]
pub struct Own {
    /// Write a copy of the program or library that records whenever it is run or loaded
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Attach to this process, record, then restore its code and detach
    #[arg(short, long, conflicts_with = "output", value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    pub pid: Option<u32>,
    /// With --pid: for this long, such as 5s or 200ms [default: until Ctrl-C]
    #[arg(long, value_name = "TIME", requires = "pid", value_parser = seconds)]
    pub duration: Option<Duration>,
    /// List what could be traced in the chosen files
    #[arg(long, value_name = "WHAT")]
    pub print_available: Option<Listing>,
    /// List what would be traced
    #[arg(long, value_name = "WHAT")]
    pub print_instrumented: Option<Listing>,
    /// List the functions that cannot be traced because other code jumps into their first bytes
    #[arg(long, value_name = "WHAT")]
    pub print_overlapping: Option<Listing>,

    /// Write those three lists into this folder, and go on
    #[arg(long, value_name = "DIR", help_heading = "Options")]
    pub print_dir: Option<PathBuf>,
    /// Set variables that are not set, also whenever a copy runs
    #[arg(long, value_name = "NAME=VALUE", num_args = 1.., value_parser = variable, help_heading = "Options")]
    pub env: Vec<(String, String)>,
    /// Print the flags of `longpole trace` that all of this comes to
    #[arg(short, long, value_name = "LEVEL", num_args = 0..=1, default_missing_value = "1", allow_negative_numbers = true, help_heading = "Options")]
    pub verbose: Option<i32>,
    /// Under the name hosttrace: the functions of std:: too
    #[arg(short = 'S', long, help_heading = "Options")]
    pub stdlib: bool,
    /// The program, if none follows --
    #[arg(short, long = "command", value_name = "PROGRAM", hide = true)]
    pub command_by_flag: Option<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Listing {
    Modules,
    Functions,
    /// With their labels
    #[value(name = "functions+")]
    LabelledFunctions,
    /// With their modules and sizes
    Pair,
    #[value(name = "pair+")]
    LabelledPair,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time_ns =
        nanoseconds(text).or_else(|| nanoseconds(&format!("{text}s"))).filter(|&it| it > 0);
    time_ns
        .map(|it| Duration::from_nanos(it as u64))
        .ok_or("give a time above 0, such as 5s or 200ms")
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|it| !it.0.is_empty()).ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn is_domain(flag: &Arg) -> bool {
    flag.get_help_heading().is_some_and(|heading| heading.starts_with("Domains"))
}

fn adopt(flag: &Arg) -> Option<Arg> {
    let (id, own) = (flag.get_id().as_str(), flag.clone().short(None));
    let is_of_functions =
        flag.get_help_heading().is_some_and(|it| it.starts_with("Host functions"));
    let own = own.help_heading(is_of_functions.then_some("Functions"));
    Some(match id {
        "function_include" => own.short('I').visible_short_alias('R').num_args(1..),
        "function_exclude" => own.short('E').num_args(1..),
        "module_include" | "module_exclude" | "label" => own.num_args(1..),
        "min_address_range" => own.short('r'),
        "instrument_loops" => own.short('l'),
        "main_function" => own
            .short('m')
            .value_name("NAME")
            .hide(false)
            .help("Trace this function whatever the other flags say"),
        "cstdlib" => own.hide(false).help("Also the functions of libc, libm and their like"),
        "function_trace" => own.help("With =no, leave out the executable's functions"),
        "output_directory" => own.help("The folder for the recording and for exports"),
        "quiet" => own.short('q'),
        "output_format" => own.short('f'),
        "python" | "sample" | "resource_interval" => own,
        _ if is_domain(flag) => own.hide(true),
        _ if is_of_functions || GENERAL.contains(&id) => own,
        _ => return None,
    })
}

pub fn command() -> Command {
    let idle = IDLE.map(|(name, letter, most, _)| {
        match Arg::new(name).long(name).short(letter).hide(true) {
            flag if most == 0 => flag.action(ArgAction::SetTrue),
            flag if name.ends_with("traps") => flag.num_args(0..=1),
            flag => flag.num_args(1..=most),
        }
    });
    let shared = Vec::from_iter(trace::command().get_arguments().filter_map(adopt));
    Own::augment_args(Command::new("instrument").args(shared).args(idle))
        .about("Trace a program's functions: now, in a copy that records by itself, or in a running process")
        .long_about(None)
        .override_usage("longpole instrument [OPTIONS] -- PROGRAM [ARGUMENTS...]\n       longpole instrument [OPTIONS] -p PID")
        .after_help(EXAMPLES)
        .args_override_self(true)
}

pub fn hosttrace_command() -> Command {
    let command =
        command().name("hosttrace").override_usage("hosttrace [OPTIONS] -- PROGRAM [ARGUMENTS...]");
    command.version(env!("CARGO_PKG_VERSION")).after_help(HOSTTRACE_DEFAULTS)
}

/// Spells out the flags that have two letters, and joins booleans to their switches.
pub fn normalise(words: &[OsString]) -> Result<Vec<OsString>> {
    let long = |flag: OsString| match flag.to_str().and_then(|text| text.split_at_checked(3)) {
        Some(("-MI" | "-MR", rest)) => format!("--module-include{rest}").into(),
        Some(("-ME", rest)) => format!("--module-exclude{rest}").into(),
        _ => flag,
    };
    trace::words::normalise_with(&command(), words, false, long)
}

fn is_given(matches: &ArgMatches, id: &str) -> bool {
    matches.value_source(id) == Some(ValueSource::CommandLine)
}

/// A line for each flag that has no effect.
pub fn remarks(matches: &ArgMatches) -> impl Iterator<Item = String> {
    IDLE.iter()
        .filter(|flag| is_given(matches, flag.0))
        .map(|(name, .., why)| format!("--{name} has no effect: it {why}"))
}

/// A flag that asks for what only a preloaded runtime can record.
pub fn needs_launch(matches: &ArgMatches) -> Option<String> {
    let is_it = |flag: &&Arg| {
        let id = flag.get_id().as_str();
        is_domain(flag) && !DOMAINS_OF_ANY_PROCESS.contains(&id) && is_given(matches, id)
    };
    trace::command().get_arguments().find(is_it)?.get_long().map(String::from)
}
