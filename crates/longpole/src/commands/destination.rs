//! Which recording `trace` writes to, alone or with the other ranks of its launch.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use longpole_record::{Company, Launch, Place};
use longpole_trace::{Error, Process};
use regex::Regex;

use super::trace::EXTENSION;
use crate::export::PathKeys;

/// The user's choice. A template may hold `%keys%`.
pub enum Name<'a> {
    Exact(&'a Path),
    Template(&'a Path),
    /// The template of a folder, and the program's name.
    Default(&'a Path, String),
}

pub struct Destination<'a> {
    pub name: Name<'a>,
    pub keys: &'a PathKeys,
    pub process: Process,
    pub replace: bool,
    pub launch: Option<Launch>,
}

impl Destination<'_> {
    pub fn take_place(&self) -> Result<Place, Error> {
        let path = self.path_of(&self.process);
        let Name::Default(_, program) = &self.name else {
            return Place::take(&path, self.replace, &self.company(self.launch.clone()));
        };
        let launch = self.launch.clone().and_then(|mut launch| {
            launch.member.launch = launch.strict_id.take()?;
            Some(launch)
        });
        let company = self.company(launch.clone());
        let folder = if path == Path::new(".") { Path::new("") } else { &path };
        // Alone, the launch id is our pid. In a container that is the same each time.
        let id = |earlier: u32| match (&launch, earlier) {
            (None, _) => (std::process::id() + earlier).to_string(),
            (Some(launch), 0) => launch.member.launch.clone(),
            (Some(launch), _) => format!("{}-{}", launch.member.launch, earlier + 1),
        };
        let mut earlier = 0;
        loop {
            let path = folder.join(format!("{program}-{}.{EXTENSION}", id(earlier)));
            match Place::take(&path, false, &company) {
                Err(Error::Exists { .. }) => earlier += 1,
                outcome => return outcome,
            }
        }
    }

    /// Whether to refuse, and not run untraced. A run that succeeded beside an earlier recording
    /// would have that taken for its own.
    pub fn refuses(&self, error: &Error) -> bool {
        self.launch.is_none() || matches!(error, Error::Exists { .. } | Error::InTheWay { .. })
    }

    fn path_of(&self, process: &Process) -> PathBuf {
        match self.name {
            Name::Exact(path) => path.into(),
            Name::Template(name) => {
                self.keys.expand(name, process, None).with_added_extension(EXTENSION)
            }
            Name::Default(folder, _) => self.keys.expand(folder, process, None),
        }
    }

    fn varies_with(&self, change: impl FnOnce(&mut Process)) -> bool {
        let mut other = self.process.clone();
        change(&mut other);
        self.path_of(&other) != self.path_of(&self.process)
    }

    fn varies_with_process(&self) -> bool {
        static RANK_KEY: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"\{\w*(RANK|PROCID|LOCALID)\w*\}").ok());
        let has_rank_key = |template: &Path| {
            let text = template.to_string_lossy();
            text.contains('{') && RANK_KEY.as_ref().is_some_and(|key| key.is_match(&text))
        };
        self.varies_with(|other| other.pid += 1)
            || matches!(self.name, Name::Template(path) | Name::Default(path, _) if has_rank_key(path))
    }

    fn varies_with_host(&self) -> bool {
        self.varies_with(|other| {
            other.host.push('x');
            other.parent_pid = other.parent_pid.map(|pid| pid + 1);
        })
    }

    fn company(&self, launch: Option<Launch>) -> Company {
        let Some(Launch { member, size, .. }) = launch else { return Company::Alone };
        let other_rank = Some(member.rank ^ 1);
        let is_own =
            self.varies_with_process() || self.varies_with(|other| other.rank = other_rank);
        let expected = if is_own { Some(1) } else { size.filter(|_| !self.varies_with_host()) };
        Company::Ranks { member, expected }
    }
}
