//! Lets processes that cannot reach our spool add parts of their own to the recording.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use longpole_spool::SPOOL_VARIABLE;
use longpole_spool::launcher::{
    FORWARDED_VARIABLE, INVITATION_VARIABLE, RECORDER_VARIABLE, USERS_FORWARDED_VARIABLE,
};

use super::is_launcher;
use crate::{Cache, Options};

/// A file in the recording with our arguments, from which other recorders learn what to record.
/// It is withdrawn when this is dropped.
pub struct Invitation {
    file: PathBuf,
    recorder: PathBuf,
    /// A copy of the runtime in the recording: the one folder that other hosts must see anyway.
    copy: Option<Cache>,
}

impl Invitation {
    pub fn write(recording: &Path, options: &Options) -> Option<Self> {
        let file = recording.join(format!(".invitation-{:x}", crate::clock::now_ns()));
        let recorder = env::current_exe().ok()?;
        let arguments: Vec<_> = options.arguments.iter().map(|word| word.as_bytes()).collect();
        fs::write(&file, arguments.join(&0)).ok()?;
        let folder = recording.join(".runtime");
        let copy = is_launcher(&options.program.name()).then(|| {
            Cache::open_in(&folder, options.runtime).inspect_err(|_| drop(fs::remove_dir(&folder)))
        });
        Some(Self { file, recorder, copy: copy.and_then(Result::ok) })
    }

    pub fn runtime(&self) -> Option<&Path> {
        self.copy.as_ref().map(|copy| &*copy.runtime)
    }

    pub fn pass_to(&self, command: &mut Command) {
        command.env(INVITATION_VARIABLE, &self.file).env(RECORDER_VARIABLE, &self.recorder);
        let is_users = env::var_os(USERS_FORWARDED_VARIABLE).is_some();
        let variable = if is_users { USERS_FORWARDED_VARIABLE } else { FORWARDED_VARIABLE };
        let delimiter = env::var("OMPI_MCA_mca_base_env_list_delimiter").unwrap_or(";".into());
        let mut list = env::var_os(variable).unwrap_or_default();
        for name in ["LD_PRELOAD", SPOOL_VARIABLE, INVITATION_VARIABLE, RECORDER_VARIABLE] {
            list.push(if list.is_empty() { "" } else { &delimiter });
            list.push(name);
        }
        command.env(variable, list);
    }
}

impl Drop for Invitation {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.file);
        let _ = self.copy.as_ref().map(|copy| fs::remove_dir_all(&copy.folder));
    }
}

/// The recording, and the [`Options::arguments`] of its first recorder.
pub fn invited_to(file: &Path) -> io::Result<(PathBuf, Vec<OsString>)> {
    let text = fs::read(file)?;
    let arguments =
        text.split(|&byte| byte == 0).map(|word| std::ffi::OsStr::from_bytes(word).into());
    Ok((file.parent().unwrap_or(file).into(), arguments.collect()))
}
