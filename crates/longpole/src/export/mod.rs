//! Writes a trace as rocprofv3 would have. `export` and `trace` share it.

mod critical_path;
mod flags;
mod path_keys;
mod sets;
mod statistics_files;
mod summary_tables;
mod window;

use std::collections::BTreeMap;
use std::io::Write;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use longpole_analysis::Summary;
use longpole_formats::{Error, Export, Output, rocprofv3};
use longpole_trace::{Id, MemoryCurve, PathSegment, Process, ProcessId, Trace};

pub use flags::ExportFlags;
pub use path_keys::PathKeys;
pub use sets::Sets;
pub use window::{Selection, WindowFlags};

use crate::print;
use critical_path::PendingPath;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    /// rocprofv3's CSV files, one for each domain
    Csv,
    /// rocprofv3's JSON
    Json,
    /// Perfetto, for ui.perfetto.dev
    #[value(alias = "perfetto")]
    Pftrace,
    /// OTF2, for Vampir
    Otf2,
    /// rocprofv3's SQLite database
    Rocpd,
    /// Chrome's trace event JSON
    Chrome,
}

impl OutputFormat {
    fn writer(self) -> longpole_formats::OutputFormat {
        use longpole_formats::OutputFormat as Writer;
        match self {
            Self::Csv => Writer::Csv,
            Self::Json => Writer::Json,
            Self::Pftrace => Writer::Perfetto,
            Self::Otf2 => Writer::Otf2,
            Self::Rocpd => Writer::Rocpd,
            Self::Chrome => Writer::Chrome,
        }
    }
}

/// Gives the critical path's segments in a part of the trace.
type PathIn<'a> = &'a (dyn Fn(&Trace) -> Vec<PathSegment> + Sync);

pub struct Job<'a> {
    pub formats: &'a [OutputFormat],
    pub flags: &'a ExportFlags,
    /// `DIR/NAME` with its `%keys%`, or `DIR` alone if there is a `default_name`, which has none.
    pub template: &'a Path,
    pub default_name: Option<PathBuf>,
    pub keys: &'a PathKeys,
    pub selection: Option<Selection>,
    /// Never replaced.
    pub inputs: &'a [PathBuf],
    /// Else the tables go to standard error, unless the user has said where.
    pub owns_stdout: bool,
    pub quiet: bool,
    pub sets: Sets,
    pub manner: Manner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Rocprofv3,
    /// The template is the whole name of a Perfetto file.
    Hosttrace {
        with_path: bool,
    },
}

impl Job<'_> {
    pub fn is_empty(&self) -> bool {
        self.formats.is_empty() && !self.flags.wants_statistics()
    }

    /// Processes whose keys give the same prefix share their files.
    pub fn run(&self, trace: Trace) -> Result<()> {
        if self.is_empty() && self.sets.config.is_none() {
            return Ok(());
        }
        let path = (self.formats.contains(&OutputFormat::Pftrace)
            && self.manner != Manner::Hosttrace { with_path: false })
        .then(|| PendingPath::start(&trace));
        let segments = |part: &Trace, members: Option<&[ProcessId]>| {
            path.as_ref().map(|path| path.within(part, members)).unwrap_or_default()
        };
        let processes = &trace.catalog.processes;
        let mut has_records: Vec<_> =
            processes.rows().iter().map(|process| process.last_event_ns.is_some()).collect();
        trace.batches().iter().for_each(|batch| has_records[batch.process.0 as usize] = true);
        let ranks = processes
            .rows()
            .iter()
            .filter_map(|process| process.rank)
            .max()
            .map(|rank| rank.saturating_add(1));
        let mut groups = BTreeMap::<PathBuf, Vec<ProcessId>>::new();
        for (id, process) in processes.iter().filter(|(id, _)| has_records[id.0 as usize]) {
            groups.entry(self.prefix(process, ranks)).or_default().push(id);
        }
        if groups.is_empty() {
            let (prefix, first) = match processes.iter().next() {
                Some((id, process)) => (self.prefix(process, ranks), vec![id]),
                None => (self.prefix(&Process::default(), ranks), Vec::new()),
            };
            groups.insert(prefix, first);
        }
        self.sets.write_configs(&trace, &groups, self.quiet)?;
        if self.is_empty() {
            return Ok(());
        }
        self.sets.drop_small(&trace, &mut groups)?;
        let has_all = |members: &[ProcessId]| {
            let mut all = processes.iter().map(|(id, _)| id);
            all.all(|id| {
                members.contains(&id) || !self.sets.skips_empty && !has_records[id.index()]
            })
        };
        if let Some((prefix, _)) = groups.iter().find(|(_, members)| has_all(members)) {
            return self.write_set(trace, &|part| segments(part, None), prefix);
        }
        groups.iter().try_for_each(|(prefix, members)| {
            self.write_set(
                trace.of_processes(|id| members.contains(&id)),
                &|part| segments(part, Some(members)),
                prefix,
            )
        })
    }

    fn prefix(&self, process: &Process, ranks: Option<u32>) -> PathBuf {
        let mut prefix = self.keys.expand(self.template, process, ranks);
        prefix.extend(&self.default_name);
        prefix
    }

    fn write_set(&self, mut trace: Trace, path: PathIn, prefix: &Path) -> Result<()> {
        // What was allocated before a window is still held in it.
        let mut curves = if self.formats.is_empty() {
            Vec::new()
        } else {
            longpole_analysis::memory_curves(&trace)?
        };
        if let Some(selection) = &self.selection {
            selection.apply(&mut trace, &mut curves)?;
        }
        let summary =
            self.flags.wants_statistics().then(|| print::summarise(&trace)).transpose()?;
        let tables = summary.as_ref().filter(|_| self.flags.wants_tables());
        let stream = self.flags.summary_output_file.as_deref().unwrap_or(if self.owns_stdout {
            "stdout"
        } else {
            "stderr"
        });
        let tables_file = Some(stream)
            .filter(|stream| tables.is_some() && !matches!(*stream, "stdout" | "stderr"));

        if !self.formats.is_empty()
            || self.flags.wants_files_of_statistics()
            || tables_file.is_some()
        {
            let written = self
                .write_files(&trace, &curves, path, summary.as_ref(), tables_file, prefix)
                .map_err(|error| match error {
                    Error::Write(cause) => anyhow!(
                        "cannot write {}_*: {cause}. Choose another folder with -d",
                        prefix.display()
                    ),
                    other => other.into(),
                })?;
            written.iter().filter(|_| !self.quiet).for_each(|path| print::note_written(path));
            self.warn_of_leftovers(prefix, &written);
        }
        match tables
            .filter(|_| tables_file.is_none())
            .map(|summary| summary_tables::render(summary, self.flags, "    "))
        {
            Some(text) if stream == "stdout" => print::to_stdout(text),
            Some(text) => Ok(std::io::stderr().write_all(text.as_bytes())?),
            None => Ok(()),
        }
    }

    fn write_files(
        &self,
        trace: &Trace,
        memory: &[MemoryCurve],
        path: PathIn,
        summary: Option<&Summary>,
        tables_file: Option<&str>,
        prefix: &Path,
    ) -> Result<Vec<PathBuf>, Error> {
        let mut output = Output::new(prefix)?;
        output.omits_suffix = self.manner != Manner::Rocprofv3;
        let all = OutputFormat::value_variants().iter();
        let formats = Vec::from_iter(all.filter(|format| self.formats.contains(format)));
        let style = self.flags.style();
        print::with_progress(trace, "exporting", |progress| {
            let progress = |spans| progress(spans / formats.len() as u64);
            let write = |format: OutputFormat| {
                let (mut export, path) = (Export::new(trace), || path(trace));
                (export.memory, export.path, export.progress) = (memory, &path, &progress);
                export.style = style;
                export.statistics = summary.map_or(&[], |summary| &summary.domains);
                format.writer().write(&export, &output)
            };
            // Not in the pool, where one that waits for the path would hold up the finding of it.
            std::thread::scope(|scope| {
                let writers =
                    Vec::from_iter(formats.iter().map(|&&it| scope.spawn(move || write(it))));
                writers
                    .into_iter()
                    .try_for_each(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)))
            })
        })?;
        if let Some(summary) = summary.filter(|_| self.flags.wants_files_of_statistics()) {
            statistics_files::write(summary, &output)?;
        }
        if let Some((summary, name)) = summary.zip(tables_file) {
            let suffix = format!("_{}.txt", name.trim_end_matches(".txt"));
            std::fs::write(output.path(&suffix), summary_tables::render(summary, self.flags, ""))?;
        }
        output.finish(self.inputs)
    }

    /// They would pass for part of the new set.
    fn warn_of_leftovers(&self, prefix: &Path, written: &[PathBuf]) {
        let writes_traces = self.formats.contains(&OutputFormat::Csv);
        let endings = [
            (writes_traces, "trace"),
            (writes_traces || self.flags.wants_files_of_statistics(), "stats"),
        ];
        for (_, ending) in endings.into_iter().filter(|(is_written, _)| *is_written) {
            for kind in rocprofv3::span_domains().map(rocprofv3::file_kind).chain(["domain".into()])
            {
                let mut path = prefix.as_os_str().to_owned();
                path.push(format!("_{kind}_{ending}.csv"));
                if Path::new(&path).exists() && !written.contains(&path.clone().into()) {
                    print::warn(&format!(
                        "{} is older, and no part of this export. Remove it",
                        path.display()
                    ));
                }
            }
        }
    }
}
