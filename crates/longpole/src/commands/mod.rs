pub mod analyze;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod hip_test;
pub mod install;
pub mod instrument;
pub mod join;
pub mod list_avail;
pub mod path;
pub mod profile;
pub mod query;
pub mod report;
pub mod rocprof_compute;
pub mod trace;
pub mod view;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

fn own_binary() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find longpole")
}

/// Runs as longpole, whatever our binary is called.
pub fn own_command(subcommand: &str) -> Result<Command> {
    let mut command = Command::new(own_binary()?);
    command.arg0("longpole").arg(subcommand);
    Ok(command)
}
