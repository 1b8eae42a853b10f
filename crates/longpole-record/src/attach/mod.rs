//! Records a process that we did not start.
//!
//! We trace it with ptrace only for moments: one thread loads the runtime, and all are stopped
//! while the code is patched, and again while it is restored. The runtime stays loaded.

mod edits;
mod injection;
mod process;
mod ptrace;

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use longpole_spool::SPOOL_VARIABLE;
use longpole_spool::plan::Joined;
use longpole_spool::wire::Wire;

use crate::Error;
use crate::procfs::{is_running, path_of, text_of};
use injection::Addresses;
use process::Process;

fn refusal(pid: u32, cause: &io::Error) -> Error {
    let problem = match cause.kind() {
        _ if !is_running(pid) => "there is no such process. Check its id with ps".into(),
        ErrorKind::PermissionDenied => "ptrace is not permitted. It must be your own process, with no debugger on it; /proc/sys/kernel/yama/ptrace_scope must be 0, and a container needs CAP_SYS_PTRACE".into(),
        ErrorKind::TimedOut => "one of its threads does not respond. Try again when it is not waiting for a disk or a child".into(),
        _ => cause.to_string(),
    };
    Error::Attach { pid, problem }
}

/// The files of a process's code, each with whether it is the executable.
pub fn loaded_files(pid: u32) -> Result<Vec<(PathBuf, bool)>, Error> {
    let read = || {
        let (process, program) = (Process::read(pid)?, fs::read_link(path_of(pid, "exe"))?);
        let files = process.code_files().into_iter().filter(|path| !crate::Cache::is_runtime(path));
        Ok(files.map(|path| (path.into(), path == program)).collect())
    };
    read().map_err(|cause| refusal(pid, &cause))
}

pub fn is_being_recorded(pid: u32) -> bool {
    Process::read(pid).is_ok_and(|process| process.is_being_recorded())
}

/// For a recorder that an instrumented library has started, which must not keep its pipes open.
pub fn close_inherited_files() {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers =
        Vec::from_iter(entries.filter_map(|it| it.file_name().to_str()?.parse::<i32>().ok()));
    for number in numbers.into_iter().filter(|&number| number > 2) {
        // SAFETY: this is called before we have opened any file of our own.
        unsafe { libc::close(number) };
    }
}

/// A process that the runtime can be loaded into.
pub struct Target {
    process: Process,
    addresses: Addresses,
}

impl Target {
    pub fn check(pid: u32, runtime: &[u8]) -> Result<Self, Error> {
        let refuse = |problem: &str| Error::Attach { pid, problem: problem.into() };
        let facts = || {
            let owner = fs::metadata(path_of(pid, "status"))?.uid();
            io::Result::Ok((Process::read(pid)?, fs::read(path_of(pid, "environ"))?, owner))
        };
        let (process, variables, owner) = facts().map_err(|cause| refusal(pid, &cause))?;
        if !text_of(path_of(pid, "status")).contains(&format!("\nTgid:\t{pid}\n")) {
            return Err(refuse("that is the id of a thread. Give that of its process"));
        }
        if owner != rustix::process::geteuid().as_raw() {
            return Err(refuse(&format!(
                "it belongs to user {owner}, who could not read our files. Run longpole as that user"
            )));
        }
        let namespace = |pid| fs::read_link(path_of(pid, "ns/pid")).ok();
        if namespace(pid) != namespace(std::process::id()) {
            return Err(refuse("it is in another container. Run longpole in there"));
        }
        let setting = format!("{SPOOL_VARIABLE}=/");
        if variables.split(|&byte| byte == 0).any(|entry| entry.starts_with(setting.as_bytes())) {
            return Err(refuse(
                "it was started under longpole, which is the only way to record it",
            ));
        }
        if process.is_being_recorded() {
            return Err(refuse("it is being recorded already. End that recording first"));
        }
        let addresses = Addresses::find(&process, runtime).map_err(|problem| refuse(&problem))?;
        Ok(Self { process, addresses })
    }

    /// As `boot.s` in `longpole-patch` reads it.
    pub fn answer(&self, runtime: &Path, spool_folder: &Path) -> Result<(), Error> {
        let [runtime, folder] =
            [runtime, spool_folder].map(|path| [path.as_os_str().as_bytes(), &[0]].concat());
        let Addresses { dlopen, flags, join, .. } = self.addresses;
        let words = [dlopen, flags, join, 32 + runtime.len() as u64].map(u64::to_le_bytes);
        let answer = [words.as_flattened(), &runtime, &folder].concat();
        // In one write, which a buffered stream would cut at a byte that looks like a line's end.
        let written = rustix::io::write(io::stdout(), &answer);
        written.map(drop).map_err(|cause| Error::system("answer the program")(cause.into()))
    }

    /// Loads the runtime and patches the code. The recorder must be running meanwhile.
    pub fn attach(
        &self,
        runtime: &Path,
        spool_folder: &Path,
        warnings: &mut Vec<String>,
    ) -> Result<Attachment, Error> {
        let pid = self.process.pid;
        let mut attach = || {
            self.undo_leftovers(runtime)?;
            let attachment = Attachment {
                pid,
                joined: self.addresses.join(&self.process, runtime, spool_folder)?,
            };
            let joined = Joined::decode(&mut &attachment.joined[..])
                .ok_or(io::Error::other("the runtime gave no answer"))?;
            if !joined.failure.is_empty() {
                return Err(io::Error::other(String::from_utf8_lossy(joined.failure)));
            }
            if let left @ 1.. =
                edits::make(pid, &joined).inspect_err(|_| drop(edits::undo(pid, &joined)))?
            {
                warnings.push(format!("some functions were not traced, because a thread stayed in their first bytes: {left}"));
            }
            Ok(attachment)
        };
        attach().map_err(|cause| refusal(pid, &cause))
    }

    /// Those of a recorder that was killed.
    fn undo_leftovers(&self, runtime: &Path) -> io::Result<()> {
        let Some(base) = self.process.base_of(&fs::canonicalize(runtime)?) else { return Ok(()) };
        let memory = self.process.memory()?;
        let joined = self.addresses.read_joined(&memory, base)?;
        let joined = Joined::decode(&mut &joined[..]).unwrap_or_default();
        let is_there = |edit: &longpole_spool::plan::LiveEdit| {
            memory.read(edit.address, edit.new.len()).is_ok_and(|now| now == edit.new)
        };
        if joined.edits.iter().any(is_there) {
            edits::undo(self.process.pid, &joined).map(drop)
        } else {
            Ok(())
        }
    }
}

pub struct Attachment {
    pid: u32,
    joined: Vec<u8>,
}

impl Attachment {
    /// Restores the code. Returns a warning if that fails.
    pub fn detach(self) -> Option<String> {
        let joined = Joined::decode(&mut &self.joined[..])?;
        let cause = edits::undo(self.pid, &joined).err().filter(|_| is_running(self.pid))?;
        Some(format!(
            "the code of process {} could not be restored, so its calls cost a few nanoseconds more: {cause}. Attaching again restores it",
            self.pid
        ))
    }
}
