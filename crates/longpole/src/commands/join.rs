//! Records a process on another host into the recording of the `trace` that started its launcher.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use longpole_record::{Company, Options, Place, Program};

use super::trace;
use crate::print;

#[derive(Args)]
pub struct Arguments {
    invitation: PathBuf,
    /// The library that the process had loaded
    runtime: PathBuf,
    /// The program's path, then its name and its arguments
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

pub fn run(Arguments { invitation, runtime, command }: &Arguments) -> Result<()> {
    let program = Program::find(&command[0], command.get(2..).unwrap_or_default())?
        .called(command.get(1).unwrap_or(&command[0]));
    let (options, place) = accept(invitation, runtime, program.clone())
        .map_err(|error| trace::run_untraced(&program, &error))?;
    let (status, sealed) = trace::record(options, &place)?;
    if let Err(error) = sealed {
        print::note(&format!("error: {error}"));
    }
    longpole_record::exit_like(status)
}

fn accept(invitation: &Path, runtime: &Path, program: Program) -> Result<(Options, Place)> {
    let (recording, words) = longpole_record::invited_to(invitation)?;
    let arguments = trace::Arguments::parse(words)?;
    let company = Company::Invited { invitation: invitation.into(), runtime: runtime.into() };
    let place = Place::take(&recording, false, &company)?;
    Ok((arguments.options(program)?, place))
}
