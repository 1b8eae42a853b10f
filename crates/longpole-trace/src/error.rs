use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}{}", advice(action, cause))]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "{path} is not a longpole recording: {cause}. Give a folder that `longpole trace` wrote"
    )]
    NotARecording { path: PathBuf, cause: &'static str },
    #[error(
        "{path} has format version {found}, and this longpole reads up to {known}. Use a newer longpole"
    )]
    TooNew { path: PathBuf, found: u64, known: u64 },
    #[error("{path} is damaged: {cause}. {}", remedy(path))]
    Damaged { path: PathBuf, cause: String },
    #[error("{path} exists already. Choose another name, or pass --force to replace it")]
    Exists { path: PathBuf },
    #[error(
        "{path} exists and is not a recording, so --force will not replace it. Choose another name"
    )]
    InTheWay { path: PathBuf },
    #[error("a recording is damaged: a span is on another process's lane. Restore it from a copy")]
    StraySpan,
}

fn advice(action: &str, cause: &io::Error) -> &'static str {
    let is_refused =
        matches!(cause.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem);
    if action == "create" && is_refused { ". Choose a folder that you may write to" } else { "" }
}

fn remedy(path: &Path) -> &'static str {
    let holds_spans = path.ancestors().nth(2).is_some_and(|table| table.ends_with("spans"));
    if holds_spans {
        "Restore it from a copy, or move it away to read the rest"
    } else {
        "Restore it from a copy"
    }
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }

    pub(crate) fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.into(), cause: cause.to_string() }
    }
}
