//! Which recording `trace` writes to, alone or with the other ranks of its launch.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use longpole_record::{Company, Launch, Place};
use longpole_trace::{Error, Process};
use regex::Regex;

use super::EXTENSION;
use crate::export::PathKeys;

/// The user's choice. A template may hold `%keys%`.
pub enum Name<'a> {
    Exact(&'a Path),
    Template(&'a Path),
    /// The template of a folder, and the program's name.
    Default(&'a Path, String),
    /// The template of exports, after which the recording is removed. It lies beside them, unless
    /// another folder is given.
    Temporary(&'a Path, Option<&'a Path>),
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
        let (path, stem) = match &self.name {
            Name::Default(_, program) => (path, program.clone()),
            Name::Temporary(_, chosen) => {
                let shared = self.shared_folder();
                let rest = path.strip_prefix(&shared).unwrap_or(&path).to_string_lossy();
                // Ranks that export to one place must meet, and other hosts may not see that folder.
                let chosen = chosen.filter(|_| self.launch.is_none());
                (chosen.map_or(shared.clone(), PathBuf::from), rest.replace('/', "_"))
            }
            _ => return Place::take(&path, self.replace, &self.company(self.launch.clone())),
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
            let path = folder.join(format!("{stem}-{}.{EXTENSION}", id(earlier)));
            match Place::take(&path, false, &company) {
                Err(Error::Exists { .. }) => earlier += 1,
                outcome => return outcome,
            }
        }
    }

    /// Whether to refuse, and not run untraced. A run that succeeded beside an earlier recording
    /// would have that taken for its own.
    pub fn refuses(&self, error: &Error, must_run: bool) -> bool {
        (self.launch.is_none() && !must_run)
            || matches!(error, Error::Exists { .. } | Error::InTheWay { .. })
    }

    fn path_of(&self, process: &Process) -> PathBuf {
        match self.name {
            Name::Exact(path) => path.into(),
            Name::Template(name) => {
                self.keys.expand(name, process, None).with_added_extension(EXTENSION)
            }
            Name::Default(template, _) | Name::Temporary(template, _) => {
                self.keys.expand(template, process, None)
            }
        }
    }

    /// The part of the exports' folder that is the same for the program as for us.
    fn shared_folder(&self) -> PathBuf {
        let Process { pid, parent_pid, .. } = &self.process;
        let (pid, parent_pid) = (pid + 1, parent_pid.map(|pid| pid + 1));
        let child = Process { pid, parent_pid, command: "other".into(), ..self.process.clone() };
        let [ours, its] = [&self.process, &child].map(|process| self.path_of(process));
        let pairs = ours.parent().unwrap_or(&ours).components().zip(its.components());
        pairs.take_while(|(ours, its)| ours == its).map(|(ours, _)| ours).collect()
    }

    /// Those that a temporary recording will make, innermost first. Other ranks may need them.
    pub fn missing_folders(&self) -> Vec<PathBuf> {
        if !matches!(self.name, Name::Temporary(..)) || self.launch.is_some() {
            return Vec::new();
        }
        self.shared_folder().ancestors().take_while(|it| !it.exists()).map(PathBuf::from).collect()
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
            || matches!(self.name, Name::Template(path) | Name::Default(path, _) | Name::Temporary(path, _) if has_rank_key(path))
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
