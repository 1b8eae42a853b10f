use std::io;
use std::path::{Path, PathBuf};

use crate::limits::Bomb;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] longpole_trace::Error),
    #[error("cannot read {path}: {cause}. {remedy}")]
    Input { path: PathBuf, cause: String, remedy: String },
    /// The caller knows where it was writing.
    #[error(transparent)]
    Write(#[from] io::Error),
    #[error(
        "{path} {obstacle}, and would be replaced. Choose another name with -o, or another folder with -d"
    )]
    InTheWay { path: PathBuf, obstacle: &'static str },
}

impl Error {
    /// `cause` is a clause and `remedy` a sentence, both with no full stop.
    pub(crate) fn input(path: &Path, cause: impl ToString, remedy: impl ToString) -> Self {
        Self::Input { path: path.into(), cause: cause.to_string(), remedy: remedy.to_string() }
    }

    pub(crate) fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::input(path, cause, "Restore it from a copy, or record it again")
    }

    pub(crate) fn no_copy(path: &Path, cause: io::Error) -> Self {
        let cause = format!("no temporary copy could be made: {cause}");
        Self::input(path, cause, "Set TMPDIR to a folder with room for it")
    }

    /// For a failure to read an input. A bare `?` on an I/O error would call it one to write.
    pub fn reading(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| match cause.kind() {
            _ if Bomb::is_behind(&cause) => {
                Self::input(path, cause, "If you trust it, unpack it with gunzip")
            }
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => Self::damaged(path, cause),
            _ => Self::input(path, cause, "Check its path and its permissions"),
        }
    }
}
