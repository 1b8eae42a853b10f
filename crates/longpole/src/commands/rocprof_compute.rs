//! What the `rocprof-compute` link takes before its mode.

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::print;
use crate::profile::Gpu;

const SPECS: &str = "specs";

/// The other commands are only hidden, since a copy under this name is also started for `join`.
pub fn command(longpole: Command) -> Command {
    let specs = Arg::new(SPECS).short('s').long(SPECS).action(ArgAction::SetTrue);
    let version = Arg::new("version").short('v').long("version").action(ArgAction::Version);
    longpole
        .name("rocprof-compute")
        .about(
            "Collect and explain hardware counters. This is longpole, with rocprof-compute's flags",
        )
        .after_help(
            "Examples:
  rocprof-compute profile -n app -- ./app
  rocprof-compute analyze -p workloads/app/MI300X_A1",
        )
        .subcommand_required(false)
        .disable_version_flag(true)
        .args([specs.help("Print the first GPU's specs"), version.help("Print version")])
        .mut_subcommands(|mode| {
            let is_own = matches!(mode.get_name(), "profile" | "analyze");
            mode.hide(!is_own)
        })
}

pub fn wants_specs(matches: &ArgMatches) -> bool {
    matches!(matches.try_get_one(SPECS), Ok(Some(true)))
}

pub fn print_specs() -> Result<()> {
    let specs = Gpu::find(0, None)?.specs;
    let width = specs.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    print::to_stdout(
        specs.iter().map(|(name, value)| format!("{name:width$}  {value}\n")).collect(),
    )
}
