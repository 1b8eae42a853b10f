//! Merges the command line, a job file and the environment into the flags of each pass.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use super::job_file::{self, Job};
use super::variables;
use super::words::{boolean, flag_named, most_values};
use crate::flags::{is_switch, misuse};

#[derive(Clone)]
pub struct Setting {
    pub values: Vec<OsString>,
    /// For messages: the flag, the variable, or the key with its file and line.
    pub origin: String,
}

/// By the flag's long name.
#[derive(Clone, Default)]
pub struct Settings(BTreeMap<String, Setting>);

impl Setting {
    pub fn is_off(&self) -> bool {
        matches!(&self.values[..], [value] if boolean(value) == Some(false))
    }

    fn text(&self) -> String {
        self.values.join(" ".as_ref()).to_string_lossy().into()
    }

    fn agrees_with(&self, other: &Self, flag: &Arg) -> bool {
        let meaning = |setting: &Self| match setting.text() {
            _ if is_switch(flag) => vec![setting.is_off().to_string()],
            text if most_values(flag) <= 1 && !flag.is_ignore_case_set() => vec![text],
            text => {
                let text = if flag.is_ignore_case_set() { text.to_lowercase() } else { text };
                text.split([' ', ',']).filter(|word| !word.is_empty()).map(String::from).collect()
            }
        };
        meaning(self) == meaning(other)
    }

    fn words(&self, name: &str) -> Vec<OsString> {
        let flag = OsString::from(format!("--{name}"));
        let with = |value: &OsString| [&*flag, value].join(OsStr::new("="));
        match self.values.is_empty() {
            true => vec![flag],
            false => self.values.iter().map(with).collect(),
        }
    }
}

impl Settings {
    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.0.get(name)
    }

    /// Adds what is not from the command line, and so has not been checked.
    pub fn insert(&mut self, command: &mut Command, name: &str, mut new: Setting) -> Result<()> {
        let origin = new.origin.clone();
        let Some(flag) = flag_named(command, name).cloned() else {
            bail!("{origin} is no flag of rocprofv3. Check its spelling against --help");
        };
        let is_list = matches!(flag.get_action(), clap::ArgAction::Append);
        if new.values.len() > 1 && !is_list {
            bail!("{origin} takes one value, and not a list");
        } else if new.values.is_empty() {
            return Ok(());
        } else if most_values(&flag) == 0 {
            match boolean(&new.values[0]) {
                Some(true) => new.values.clear(),
                Some(false) => return Ok(()),
                None => bail!("{origin} takes true or false, and not '{}'", new.text()),
            }
        }
        let name = flag.get_long().unwrap_or(name);
        let words = [OsString::new()].into_iter().chain(new.words(name));
        if let Err(error) = command.try_get_matches_from_mut(words) {
            let text = error.to_string();
            let cause = text.split("\n\nFor more").next().unwrap_or_default();
            let words: Vec<_> = cause.trim_start_matches("error: ").split_whitespace().collect();
            bail!("{origin}: {}", words.join(" "));
        }
        self.0.insert(name.into(), new);
        Ok(())
    }

    /// The arguments of a `longpole trace` that needs no job file and no variables.
    pub fn words(&self, matches: &ArgMatches) -> Vec<OsString> {
        let flags = self.0.iter().flat_map(|(name, setting)| setting.words(name));
        let manner = matches.get_flag("as_rocprofv3").then_some("--as-rocprofv3");
        let ours = manner.into_iter().chain(["--resolved", "--"]).map(OsString::from);
        let program = matches.get_raw("command").into_iter().flatten().map(OsString::from);
        flags.chain(ours).chain(program).collect()
    }

    fn given(command: &Command, matches: &ArgMatches) -> Self {
        let setting = |flag: &Arg| {
            let (id, name) = (flag.get_id().as_str(), flag.get_long()?);
            let is_given = !matches!(id, "input" | "help")
                && matches.value_source(id) == Some(ValueSource::CommandLine);
            let values = matches.get_raw(id).filter(|_| is_given)?.map(OsString::from);
            let values = values.filter(|_| most_values(flag) > 0).collect();
            Some((name.into(), Setting { values, origin: format!("--{name}") }))
        };
        Self(command.get_arguments().filter_map(setting).collect())
    }

    fn add_job(&mut self, command: &Command, job: Self) -> Result<()> {
        for (name, setting) in job.0 {
            match self.get(&name).zip(flag_named(command, &name)) {
                Some((given, flag)) if !given.agrees_with(&setting, flag) => {
                    return Err(misuse(&format!(
                        "{} is '{}', but the command line has '{}'. Give only one of them",
                        setting.origin,
                        setting.text(),
                        given.text()
                    )));
                }
                _ => _ = self.0.insert(name, setting),
            }
        }
        Ok(())
    }

    fn add_variables(&mut self, variables: &Self) {
        for (name, setting) in &variables.0 {
            let rivals: &[&str] = match name.as_str() {
                "pmc" | "pmc-groups" => &["pmc", "pmc-groups"],
                "extra-counters-contents" => &["extra-counters"],
                "collection-period-ns" => &["collection-period"],
                _ => &[],
            };
            let has_rival = rivals.iter().any(|rival| self.get(rival).is_some());
            match self.0.get_mut(name) {
                Some(given) if name == "output-format" => {
                    given.values.extend(setting.values.clone())
                }
                Some(_) => {}
                None if has_rival => {}
                None => _ = self.0.insert(name.clone(), setting.clone()),
            }
        }
    }

    fn edit_paths(&mut self, name: &str, edit: impl Fn(&Path) -> PathBuf) {
        for value in self.0.get_mut(name).into_iter().flat_map(|setting| &mut setting.values) {
            *value = edit(Path::new(value)).into();
        }
    }

    fn move_into(&mut self, subfolder: &str) {
        let here = Setting { values: vec!["".into()], origin: "--output-directory".into() };
        self.0.entry("output-directory".into()).or_insert(here);
        self.edit_paths("output-directory", |folder| folder.join(subfolder));
        self.edit_paths("recording", |path| {
            path.with_file_name(subfolder).join(path.file_name().unwrap_or_default())
        });
    }

    /// The program, and ranks on other hosts, may work in another folder.
    fn anchor_libraries(&mut self) {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or(path.into());
        self.edit_paths("rocm-root", absolute);
        self.edit_paths("preload", |path| match path.as_os_str().as_encoded_bytes() {
            bytes if bytes.contains(&b'/') && !bytes.contains(&b'$') => absolute(path),
            _ => path.into(),
        });
    }
}

/// Those of `trace`'s flags that were given to another command, which has them too.
pub fn given_flags(command: &Command, matches: &ArgMatches) -> Vec<OsString> {
    let (ours, given) = (super::command(), Settings::given(command, matches).0);
    let given = given.iter().filter(|(name, _)| flag_named(&ours, name).is_some());
    given.flat_map(|(name, setting)| setting.words(name)).collect()
}

pub fn resolve(matches: &ArgMatches) -> Result<Vec<Settings>> {
    let mut command = super::command();
    let mut given = Settings::given(&command, matches);
    if matches.get_flag("resolved") {
        return Ok(vec![given]);
    }
    let mut jobs = match matches.get_one::<PathBuf>("input") {
        Some(path) => job_file::read(path, &mut command)?,
        None => vec![Job { settings: Settings::default(), subfolder: None }],
    };
    let groups = matches.get_raw_occurrences("pmc").into_iter().flatten();
    let groups: Vec<Vec<_>> = groups.map(|group| group.map(OsString::from).collect()).collect();
    if groups.len() > 1 {
        let [job] = &jobs[..] else {
            return Err(misuse(
                "both the job file and --pmc ask for several passes. Put the counters into the jobs",
            ));
        };
        if let Some(own) = job.settings.get("pmc") {
            return Err(misuse(&format!("{} and --pmc both give counters. Keep one", own.origin)));
        }
        let pass = |values| {
            let mut settings = job.settings.clone();
            settings.0.insert("pmc".into(), Setting { values, origin: "--pmc".into() });
            Job { settings, subfolder: Some("pass") }
        };
        jobs = groups.into_iter().map(pass).collect();
        given.0.remove("pmc");
    }

    let (variables, are_several) = (variables::read(&mut command)?, jobs.len() > 1);
    let pass = |(job, number): (Job, u32)| {
        let mut settings = given.clone();
        settings.add_job(&command, job.settings)?;
        let is_pass = are_several || settings.get("pmc").is_some_and(|it| !it.values.is_empty());
        settings.add_variables(&variables);
        if let Some(subfolder) = job.subfolder.filter(|_| is_pass) {
            settings.move_into(&format!("{subfolder}_{number}"));
        }
        settings.anchor_libraries();
        Ok(settings)
    };
    jobs.into_iter().zip(1..).map(pass).collect()
}
