//! Starts the program so that it cannot tell, by its arguments, streams, signals or exit status,
//! that it is our child.

mod program;
mod signals;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use longpole_spool::launcher::INVITATION_VARIABLE;
use longpole_spool::rocprofiler::PC_SAMPLING_VARIABLE;
use longpole_spool::{INJECTION_VARIABLES, SPOOL_VARIABLE, feature};

pub use program::Program;
pub use signals::{Signals, exit_like, leave_signals_to_others, outlive_file_size_limit};

use crate::ranks::Invitation;
use crate::{Cache, Company, Error, Options, Place};

/// Before 3.7, Kokkos reads only the second. Later it warns of that one, and stops if they differ.
const KOKKOS_VARIABLES: [&str; 2] = ["KOKKOS_TOOLS_LIBS", "KOKKOS_PROFILE_LIBRARY"];

/// The variable in which the user has named a tool for Kokkos.
pub fn other_kokkos_tool() -> Option<&'static str> {
    KOKKOS_VARIABLES.into_iter().find(|name| env::var_os(name).is_some_and(|it| !it.is_empty()))
}

/// Runs a command in our place, with our signals. Also tells whether we were asked to end.
pub fn supervise(mut command: Command) -> Result<(ExitStatus, bool), Error> {
    let signals = Signals::take_over().map_err(Error::system("take over signals"))?;
    signals::restore_in(&mut command);
    let mut child = command.spawn().map_err(Error::system("start a pass"))?;
    let status = signals.forward_until_exit(&mut child).map_err(Error::Wait)?;
    Ok((status, signals.were_asked_to_end()))
}

pub fn start(
    options: &Options,
    cache: &Cache,
    spool_folder: &Path,
    place: &Place,
    invitation: Option<&Invitation>,
) -> Result<Child, Error> {
    let mut command = options.program.command();
    match (invitation, &place.company) {
        (Some(invitation), _) => invitation.pass_to(&mut command),
        (None, Company::Invited { .. }) => {}
        // One that we inherited is to another recording.
        (None, _) => {
            command.env(INVITATION_VARIABLE, "");
        }
    }
    command.env(SPOOL_VARIABLE, spool_folder);
    let libraries = [&options.preload[..], &[cache.runtime.clone().into()]].concat();
    command.env("LD_PRELOAD", prepended(libraries.join(":".as_ref()), "LD_PRELOAD"));
    command.envs(options.variables.iter().cloned());
    if options.features.kokkos {
        let [current, older] = KOKKOS_VARIABLES;
        command.env(current, &cache.runtime);
        command.envs(env::var_os(older).map(|_| (older, &cache.runtime)));
    }
    let (variable, setting) = longpole_spool::ASAN_SETTING;
    command.env(variable, prepended(setting.into(), variable));
    for (variable, wanted) in
        INJECTION_VARIABLES.into_iter().zip([feature::ANY_GPU, feature::MARKERS])
    {
        if options.feature_bits() & wanted != 0 {
            command.env(variable, &cache.runtime);
        }
    }
    if options.gpu.pc_sampling.is_some() {
        command.env(PC_SAMPLING_VARIABLE, "1");
    }
    if matches!(place.company, Company::Invited { .. }) || options.program.is_instrumented() {
        signals::share_our_fate(&mut command);
    }
    command.spawn().map_err(|cause| options.program.failed_to_start(&cause))
}

fn prepended(mut ours: OsString, variable: &str) -> OsString {
    if let Some(theirs) = env::var_os(variable).filter(|theirs| !theirs.is_empty()) {
        ours.push(":");
        ours.push(theirs);
    }
    ours
}

/// Its standard input ends when the result is dropped, or when we die. It has its own process
/// group, so that it outlives a kill of ours.
pub fn start_watchdog(mut command: Command, spool_folder: &Path) -> Option<Watchdog> {
    command
        .arg(spool_folder)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command.spawn().ok().map(Watchdog)
}

pub struct Watchdog(Child);

impl Drop for Watchdog {
    fn drop(&mut self) {
        // After a panic its work has only begun.
        if !std::thread::panicking() {
            let _ = (self.0.kill(), self.0.wait());
        }
    }
}
