use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {program}: {problem}")]
    Program { program: PathBuf, problem: String },
    #[error("cannot trace {program}: {problem}")]
    Untraceable { program: PathBuf, problem: &'static str },
    #[error("cannot instrument {path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("cannot attach to process {pid}: {problem}")]
    Attach { pid: u32, problem: String },
    #[error(
        "no folder can hold the spool ({tried}). Free some space in /dev/shm, or point TMPDIR at a local folder"
    )]
    NoSpool { tried: String },
    #[error(
        "no folder can hold the runtime library ({tried}). Point XDG_CACHE_HOME at a folder of your own that \
         allows execution and has no space or colon in its path"
    )]
    NoCache { tried: String },
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
    #[error("cannot wait for the program: {0}")]
    Wait(io::Error),
    #[error(transparent)]
    Store(#[from] longpole_trace::Error),
}

impl Error {
    pub(crate) fn system(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { action, cause }
    }
}

/// Tries each folder in turn. The error lists what was wrong with each.
pub(crate) fn first_usable<T>(
    folders: &[PathBuf],
    mut attempt: impl FnMut(&Path) -> io::Result<T>,
) -> Result<T, String> {
    let mut problems = Vec::new();
    for folder in folders {
        match attempt(folder) {
            Ok(result) => return Ok(result),
            Err(cause) => problems.push(format!("{}: {cause}", folder.display())),
        }
    }
    Err(problems.join("; "))
}
