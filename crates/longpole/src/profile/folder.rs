//! A workload's folder. Until it is whole, it holds the recordings of the passes that have ended.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{BufWriter, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use longpole_metrics::collection::{self, Joined};
use longpole_metrics::workload::{CONFIG_FILE, SPECS_FILE, UNFINISHED_FILE};
use serde_json::{Map, Value, json};

use super::{Gpu, Plan};
use crate::print;

const COUNTERS_FILE: &str = "pmc_perf.csv";
const PASSES: &str = "passes";

/// What the user asked for, under the keys of `profiling_config.yaml`.
pub struct Settings(pub Map<String, Value>);

pub struct Folder {
    pub path: PathBuf,
    /// It is locked, against a second profile into this folder.
    identity: File,
}

impl Folder {
    /// Nothing that is there is ever removed.
    pub fn take(path: PathBuf, settings: &Settings, plan: &Plan, gpu: &Gpu) -> Result<Self> {
        const ELSEWHERE: &str = "Give another --name or --path, or move it away";
        // Another profile resumes this one only if it would write the same.
        let identity =
            json!({"settings": settings.0, "passes": plan.passes, "gpu": gpu.specs}).to_string();
        let (identity_file, shown) = (path.join(UNFINISHED_FILE), path.display());
        let is_empty = match fs::read_dir(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => true,
            entries => entries
                .with_context(|| format!("cannot use {shown} for the workload"))?
                .next()
                .is_none(),
        };
        match fs::read_to_string(&identity_file) {
            _ if is_empty => {
                let made = fs::create_dir_all(path.join(PASSES))
                    .and_then(|()| fs::write(&identity_file, identity));
                made.with_context(|| format!("cannot write to {shown}. Choose another --path"))?;
            }
            _ if path.join(COUNTERS_FILE).exists() => {
                bail!("{shown} holds a workload already. {ELSEWHERE}")
            }
            Ok(earlier) if earlier == identity => {}
            Ok(_) => bail!(
                "{shown} holds an unfinished profile with other settings, which are in {}. {ELSEWHERE}",
                identity_file.display()
            ),
            Err(_) => bail!("{shown} is not empty. {ELSEWHERE}"),
        }
        let identity = (File::options().append(true).open(&identity_file))
            .with_context(|| format!("cannot write to {shown}. Choose another --path"))?;
        // Some shared file systems have no locks.
        if matches!(identity.try_lock(), Err(TryLockError::WouldBlock)) {
            bail!("another profile is writing to {shown}. Give another --name or --path");
        } else if !is_empty {
            print::note(&format!("resuming the profile in {shown}"));
        }
        Ok(Self { path, identity })
    }

    /// Of the programs and scripts in a command, since the first pass began.
    pub fn warn_of_changes(&self, command: &[OsString]) {
        let began = self.identity.metadata().and_then(|it| it.modified()).ok();
        let has_changed = |path: &&Path| {
            let Ok(file) = path.metadata() else { return false };
            let is_script = path.extension().is_some_and(|it| it == "py" || it == "sh");
            let is_program = file.is_file() && (is_script || file.mode() & 0o111 != 0);
            is_program
                && file.modified().ok().zip(began).is_some_and(|(changed, began)| changed > began)
        };
        let has_passes = ["trace", "pass-1"].iter().any(|name| self.recording(name).0.exists());
        for path in command.iter().map(Path::new).filter(|_| has_passes).filter(has_changed) {
            print::warn(&format!(
                "{} has changed since the earlier passes. If its kernels have too, begin afresh with another --name or --path",
                path.display()
            ));
        }
    }

    /// Where a recording is once its run has ended well, and where it is made.
    pub fn recording(&self, name: &str) -> (PathBuf, PathBuf) {
        let passes = self.path.join(PASSES);
        (
            passes.join(format!("{name}.longpole")),
            passes.join(format!("{name}-unfinished.longpole")),
        )
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        print::to_file(&self.path.join(name), text)
    }

    /// `description` opens `sysinfo.csv`. The counters come last, since they make the folder a workload.
    pub fn finish(
        &self,
        joined: &Joined,
        plan: &Plan,
        settings: &Settings,
        gpu: &Gpu,
        description: &[(&str, String)],
    ) -> Result<()> {
        // JSON's values are YAML's too.
        self.write(
            CONFIG_FILE,
            &String::from_iter(settings.0.iter().map(|(key, value)| format!("{key}: {value}\n"))),
        )?;
        let fields = description
            .iter()
            .map(|(name, value)| (*name, value))
            .chain(gpu.specs.iter().map(|(name, value)| (&**name, value)));
        let (names, values): (Vec<_>, Vec<_>) =
            fields.map(|(name, value)| (name, print::inert(value))).unzip();
        self.write(SPECS_FILE, &print::csv_text(&names, [values])?)?;
        for level in plan.levels() {
            self.write_table(&format!("{level}.csv"), |file| {
                collection::write_level(joined, level, file)
            })?;
        }
        self.write_table(COUNTERS_FILE, |file| collection::write_counters(joined, file))
    }

    fn write_table(
        &self,
        name: &str,
        write: impl FnOnce(BufWriter<File>) -> csv::Result<()>,
    ) -> Result<()> {
        let (unfinished, path) =
            (self.path.join(PASSES).join(format!("{name}.unfinished")), self.path.join(name));
        let all = || -> Result<()> {
            write(BufWriter::new(File::create(&unfinished)?))?;
            Ok(fs::rename(&unfinished, &path)?)
        };
        all().with_context(|| {
            format!(
                "cannot write {}. Free some space, and give the same command again",
                path.display()
            )
        })
    }

    /// Moves a recording out of the passes, to stay with the workload.
    pub fn keep(&self, recording: &Path) -> Result<PathBuf> {
        let kept = self.path.join(recording.file_name().unwrap_or_default());
        fs::rename(recording, &kept)
            .with_context(|| format!("cannot move {}", recording.display()))?;
        Ok(kept)
    }

    /// All that they held is in the workload, or was of no use. An empty folder goes too.
    pub fn remove_passes(&self) {
        _ = fs::remove_dir_all(self.path.join(PASSES));
        _ = fs::remove_dir(&self.path);
    }
}
