use std::fmt;
use std::path::Path;
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Format(#[from] longpole_formats::Error),
    #[error(transparent)]
    Trace(#[from] longpole_trace::Error),
    #[error("{place}: {cause}. {remedy}")]
    Input { place: Place, cause: String, remedy: String },
}

/// A file or folder, and perhaps a line in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub path: Arc<Path>,
    pub line: Option<usize>,
}

impl Place {
    pub fn of(path: &Path) -> Self {
        Self { path: path.into(), line: None }
    }

    pub fn at(&self, line: usize) -> Self {
        Self { path: self.path.clone(), line: Some(line) }
    }

    /// `cause` is a clause and `remedy` a sentence, both with no full stop.
    pub(crate) fn error(&self, cause: impl ToString, remedy: impl ToString) -> Error {
        Error::Input { place: self.clone(), cause: cause.to_string(), remedy: remedy.to_string() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.path.display())?;
        self.line.map_or(Ok(()), |line| write!(out, ", line {line}"))
    }
}

/// The first few of some names, for a message.
pub fn some_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    const MOST: usize = 8;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(MOST).map(|name| name.to_string()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
