//! Turns the INPUT arguments into one trace.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use longpole_analysis::clocks;
use longpole_formats::{Format, Source};
use longpole_trace::{SyncStep, Trace, store};
use rayon::prelude::*;
use serde::Serialize;

use crate::print;

pub const HELP: &str =
    "Recordings, other tools' traces, or folders of them. Several make one trace";

pub struct Inputs {
    pub trace: Trace,
    pub sources: Vec<SourceNote>,
}

/// Part of the JSON report.
#[derive(Serialize)]
pub struct SourceNote {
    pub format: &'static str,
    #[serde(serialize_with = "as_texts")]
    pub paths: Vec<PathBuf>,
    /// It was left out, since the source that this file belongs to holds the same run.
    pub repeats: Option<String>,
}

impl SourceNote {
    pub fn remark(&self) -> Option<String> {
        let (path, original) = (self.paths.last()?.display(), self.repeats.as_ref()?);
        let others = if self.paths.len() > 1 { " and its set" } else { "" };
        Some(format!("left out {path}{others}: {original} is of the same run"))
    }
}

fn as_texts<S: serde::Serializer>(paths: &[PathBuf], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(paths.iter().map(|path| path.display().to_string()))
}

pub fn open(inputs: &[PathBuf]) -> Result<Inputs> {
    let mut inputs = open_unaligned(inputs)?;
    clocks::align(&mut inputs.trace)?;
    Ok(inputs)
}

/// In memory that does not follow the run's length. Statistics hardly depend on the hosts' clocks.
pub fn open_for_statistics(inputs: &[PathBuf]) -> Result<Inputs> {
    /// Matching them takes about 400 bytes each.
    const MOST_STEPS: u64 = 3_000_000;
    let mut inputs = open_unaligned(inputs)?;
    let trace = &mut inputs.trace;
    if trace.stored_row_count::<SyncStep>()? <= MOST_STEPS {
        clocks::align(trace)?;
    } else if clocks::align_roughly(trace) {
        trace.health.warn(
            "the recording is large, so its hosts are set by their wall clocks alone, which bears on the elapsed and busy times. `longpole path` corrects them".into(),
        );
    }
    Ok(inputs)
}

/// Inputs are never written to. No trace has the endings of our own files.
pub fn refuse_as_output(inputs: &[PathBuf], file: &Path) -> Result<()> {
    let Ok(real) = file.canonicalize() else { return Ok(()) };
    let is_ours = real.extension().is_some_and(|it| it == "svg" || it == "folded" || it == "html");
    let is_input =
        inputs.iter().filter_map(|it| it.canonicalize().ok()).any(|it| real.starts_with(it));
    ensure!(is_ours || !is_input, "{} is an input. Choose another name", file.display());
    Ok(())
}

fn open_unaligned(inputs: &[PathBuf]) -> Result<Inputs> {
    let found = longpole_formats::find(inputs)?;
    found.iter().filter_map(|found| found.recording()).for_each(recover);
    let sources: Vec<_> = print::with_spinner("reading", || match &found[..] {
        [only] => vec![only.read()],
        all => all.par_iter().map(|found| found.read()).collect(),
    });
    let mut sources = sources.into_iter().collect::<Result<Vec<_>, _>>()?;
    remove_duplicates(&mut sources)?;
    let parts = sources.into_iter().map(|Source { format, paths, trace, repeats }| {
        (
            trace,
            SourceNote {
                format: format.name(),
                paths,
                repeats: repeats.map(|path| path.display().to_string()),
            },
        )
    });
    let (traces, sources) = parts.unzip();
    let mut trace = Trace::merge(traces);
    trace.warn_of_missing_ranks();
    Ok(Inputs { trace, sources })
}

/// A recording's exports have its times on one clock, so that is how it is compared with them.
fn remove_duplicates(sources: &mut [Source]) -> Result<()> {
    let is_recording = |source: &Source| source.format == Format::Recording;
    let mut as_stored = Vec::new();
    if !sources.iter().all(is_recording) {
        for source in sources.iter_mut().filter(|source| is_recording(source)) {
            let mut aligned = source.trace.of_processes(|_| true);
            clocks::align(&mut aligned)?;
            as_stored.push(std::mem::replace(&mut source.trace, aligned));
        }
    }
    longpole_formats::remove_duplicates(sources)?;
    // A recording is never the one that is left out.
    for (source, trace) in sources.iter_mut().filter(|source| is_recording(source)).zip(as_stored) {
        source.trace = trace;
    }
    Ok(())
}

fn recover(recording: &Path) {
    // An error in the recording itself comes up again when it is opened.
    if let Err(error) = longpole_record::recover_recording(recording)
        && store::part_states(recording).is_ok()
    {
        print::warn(&format!(
            "the end of {} could not be recovered from its spool: {error}",
            recording.display()
        ));
    }
}
