//! `longpole trace`, which is also what runs under the name `rocprofv3`.
//!
//! The command line, a job file and the environment are merged into the `settings` of each pass.
//! Those are spelled out as flags again, so that another process can take over a pass or a rank
//! with no more than its arguments.

mod arguments;
mod config;
mod counters;
mod destination;
mod domains;
mod empty_capture;
mod epilogue;
mod functions;
mod job_file;
mod libraries;
mod pass;
mod periods;
mod settings;
mod unsupported;
mod variables;
pub mod words;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ArgMatches;

pub use arguments::{Arguments, command, rocprofv3_command};
pub use pass::{Subject, record, run_on, run_untraced};
pub use settings::given_flags;

use super::own_command;
use crate::flags::no_program;
use crate::print;

const EXTENSION: &str = "longpole";

pub fn without_extension(name: PathBuf) -> PathBuf {
    if name.extension().is_some_and(|extension| extension == EXTENSION) {
        name.with_extension("")
    } else {
        name
    }
}

/// All are checked, since a mistake in the last job must not wait until the others have run.
pub fn passes(matches: &ArgMatches) -> Result<Vec<Arguments>> {
    let passes = settings::resolve(matches)?;
    let is_resolved = matches.get_flag("resolved");
    let mut all = Vec::new();
    let mut remarks = Vec::new();
    for settings in &passes {
        unsupported::refuse(settings)?;
        let arguments = Arguments::parse(settings.words(matches))?;
        arguments.check()?;
        for remark in unsupported::remarks(settings, &arguments) {
            if !is_resolved && arguments.shows_warnings() && !remarks.contains(&remark) {
                remarks.push(remark);
            }
        }
        all.push(arguments);
    }
    if all.iter().any(|pass| pass.command.is_empty() && !pass.needs_no_program()) {
        return Err(no_program());
    }
    remarks.iter().for_each(|remark| print::warn(remark));
    Ok(all)
}

pub fn run(matches: &ArgMatches) -> Result<()> {
    if matches.get_flag("version") {
        return print::to_stdout(config::version());
    }
    let mut all = passes(matches)?;
    if all.len() == 1 {
        return run_pass(all.remove(0));
    }
    // Recording needs a process that has had no threads, so each pass gets its own.
    for (pass, number) in all.iter().zip(1..) {
        let mut command = own_command("trace")?;
        command.args(&pass.words);
        let (status, was_interrupted) = longpole_record::supervise(command)?;
        if number < all.len() && (was_interrupted || !status.success()) {
            print::warn(&format!("stopped after pass {number} of {}", all.len()));
        }
        if was_interrupted || !status.success() {
            longpole_record::exit_like(status);
        }
    }
    Ok(())
}

fn run_pass(arguments: Arguments) -> Result<()> {
    if !arguments.shows_warnings() {
        print::silence_warnings();
    }
    config::log(&arguments)?;
    if arguments.lists_counters() {
        list_counters(&arguments)?;
    }
    match (arguments.echoes(), arguments.command.is_empty()) {
        (true, _) => print::to_stdout(config::echo(&arguments.command)),
        (false, true) => Ok(()),
        (false, false) => pass::run(arguments),
    }
}

/// In another process, since the vendor's library starts threads, and reads its variables once.
fn list_counters(arguments: &Arguments) -> Result<()> {
    let mut command = own_command("list-avail")?;
    let status = command.envs(arguments.libraries.variables()?).status();
    match status.context("cannot start longpole")? {
        status if status.success() => Ok(()),
        status => longpole_record::exit_like(status),
    }
}
