//! The files that hosttrace would leave, made from the recording.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use longpole_analysis::clocks;
use longpole_trace::Trace;

use super::settings::Settings;
use crate::commands::own_command;
use crate::commands::trace::Arguments;
use crate::export::{Job, Manner, OutputFormat, PathKeys, Sets};
use crate::print;

pub struct Outputs {
    /// hosttrace's, which holds a folder for each minute unless that is turned off.
    pub folder: PathBuf,
    subfolder: String,
    perfetto: bool,
    file: Option<String>,
    has_ids: bool,
    has_ranks: bool,
    critical_trace: Option<bool>,
    /// The shape of timemory's tree.
    tree: Option<&'static str>,
    /// Both kinds of output were turned off.
    pub is_off: bool,
}

impl Outputs {
    pub fn new(settings: &Settings, as_hosttrace: bool, program: &str) -> Result<Self> {
        let (perfetto, timemory) =
            (settings.switch("USE_PERFETTO")?, settings.switch("USE_TIMEMORY")?);
        let critical_trace = settings.switch("CRITICAL_TRACE")?.or(as_hosttrace.then_some(false));
        // hosttrace's documentation spells that key in both ways.
        let file = settings
            .text("OUTPUT_FILE")
            .map(|name| name.replace("%pid%", "%pid").replace("%pid", "%pid%"));
        let is_implied = as_hosttrace || file.is_some() || critical_trace == Some(true);
        let shape =
            if settings.switch("FLAT_PROFILE")? == Some(true) { "flat" } else { "top-down" };
        let minute = jiff::Zoned::now().strftime("%Y-%m-%d_%I.%M_%p").to_string();
        Ok(Self {
            folder: settings
                .text("OUTPUT_PATH")
                .map_or(format!("hosttrace-{program}-output").into(), PathBuf::from),
            subfolder: if settings.switch("TIME_OUTPUT")?.unwrap_or(true) {
                minute
            } else {
                String::new()
            },
            perfetto: perfetto.or(timemory.map(|is_on| !is_on)).unwrap_or(is_implied),
            file,
            has_ids: settings.switch("USE_PID")?.unwrap_or(true),
            has_ranks: settings.switch("USE_MPI")?.unwrap_or(true),
            critical_trace,
            tree: timemory.or(perfetto.map(|is_on| !is_on)).unwrap_or(false).then_some(shape),
            is_off: (perfetto, timemory) == (Some(false), Some(false)),
        })
    }

    pub fn write(&self, recording: &Path, arguments: &Arguments) -> Result<()> {
        let folder = self.folder.join(&self.subfolder);
        if self.perfetto {
            self.write_perfetto(recording, &folder, arguments)?;
        }
        let tree = |file, format| {
            Some((file, vec!["report", "--tree", self.tree?, "--min-share=0", format]))
        };
        let path = (self.critical_trace == Some(true))
            .then(|| ("critical-trace.json", vec!["path", "--format=json"]));
        for (name, words) in [
            tree("wall_clock.txt", "--format=text"),
            tree("wall_clock.json", "--format=json"),
            path,
        ]
        .into_iter()
        .flatten()
        {
            let path = folder.join(name);
            let file = fs::create_dir_all(&folder).and_then(|()| File::create(&path));
            let file = file.with_context(|| {
                format!(
                    "cannot write {}. Choose another folder with HOSTTRACE_OUTPUT_PATH",
                    path.display()
                )
            })?;
            let run = own_command(words[0])?
                .args(&words[1..])
                .arg("--")
                .arg(recording)
                .env("COLUMNS", "200")
                .stdout(file)
                .output()?;
            ensure!(
                run.status.success(),
                "cannot write {}: {}",
                path.display(),
                String::from_utf8_lossy(&run.stderr)
            );
            if !arguments.is_quiet() {
                print::note_written(&path);
            }
        }
        Ok(())
    }

    fn write_perfetto(&self, recording: &Path, folder: &Path, arguments: &Arguments) -> Result<()> {
        let mut trace = Trace::open(&[recording])?;
        clocks::align(&mut trace)?;
        let has_ranks =
            self.has_ranks && trace.catalog.processes.rows().iter().any(|it| it.rank.is_some());
        let id = match (self.has_ids, has_ranks) {
            (false, _) => "",
            (true, true) => ".%rank%",
            (true, false) => ".%pid%",
        };
        let usual = || folder.join(format!("perfetto-trace{id}.proto"));
        let job = Job {
            formats: &[OutputFormat::Pftrace],
            flags: &arguments.flags,
            template: &self.file.as_ref().map_or_else(usual, PathBuf::from),
            default_name: None,
            keys: &PathKeys::now(),
            selection: None,
            inputs: &[],
            owns_stdout: false,
            quiet: arguments.is_quiet(),
            sets: Sets::default(),
            manner: Manner::Hosttrace { with_path: self.critical_trace != Some(false) },
        };
        job.run(trace)
    }
}
