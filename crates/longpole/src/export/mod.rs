//! Writes a trace as rocprofv3 would have. `export` and `trace` share it.

mod critical_path;
mod path_keys;
mod statistics_files;
mod summary_tables;
mod window;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use longpole_analysis::{Summary, kernel_names};
use longpole_formats::{Error, Export, Output, rocprofv3};
use longpole_trace::{MemoryCurve, PathSegment, Process, ProcessId, Trace};
use regex::Regex;

pub use path_keys::PathKeys;
pub use window::{Selection, WindowFlags};

use crate::flags::with_switches;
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

with_switches! {
    #[command(next_help_heading = "Statistics and kernel names, as in rocprofv3")]
    struct ExportFlags {
        /// Write DIR/NAME_DOMAIN_stats.csv for each domain, and fill JSON's summary
        switch stats,
        /// Print one table over all domains
        #[arg(short = 'S')]
        switch summary,
        /// Print a table for each domain
        #[arg(short = 'D')]
        switch summary_per_domain,
        /// Name kernels by their symbols
        #[arg(short = 'M')]
        switch mangled_kernels,
        /// Cut kernels' names down to the bare function name
        #[arg(short = 'T')]
        switch truncate_kernels,
        /// Name each kernel after the pushed range in which it was launched
        switch kernel_rename,
        ;
        /// Print a table for each REGEX, over the domains whose whole name it matches
        #[arg(long, value_name = "REGEX", num_args = 1.., value_parser = whole_match)]
        summary_groups: Vec<(String, Regex)>,
        /// The unit of times in those tables
        #[arg(short = 'u', long, value_name = "UNIT", default_value = "nsec", ignore_case = true)]
        summary_units: summary_tables::Unit,
        /// Where those tables go: stdout, stderr, or X for DIR/NAME_X.txt
        #[arg(long, value_name = "X", value_parser = plain_name)]
        summary_output_file: Option<String>,
    }
}

fn whole_match(pattern: &str) -> Result<(String, Regex), regex::Error> {
    Regex::new(pattern)?;
    Ok((pattern.into(), Regex::new(&format!("^(?:{pattern})$"))?))
}

fn plain_name(name: &str) -> Result<String, &'static str> {
    if name.contains('/') {
        Err("it is part of a file's name; choose the folder with -d")
    } else {
        Ok(name.into())
    }
}

impl ExportFlags {
    fn wants_tables(&self) -> bool {
        [self.summary, self.summary_per_domain].contains(&Some(true))
            || !self.summary_groups.is_empty()
    }

    pub fn wants_statistics(&self) -> bool {
        self.stats == Some(true) || self.wants_tables()
    }

    pub fn renames_kernels(&self) -> bool {
        self.kernel_rename == Some(true)
    }

    pub fn name_kernels(&self, trace: &mut Trace) -> Result<()> {
        if self.truncate_kernels == Some(true) {
            kernel_names::truncate(trace);
        } else if self.mangled_kernels == Some(true) && kernel_names::mangle(trace) > 0 {
            print::warn(
                "--mangled-kernels: the input holds no symbols for some kernels, which keep their demangled names",
            );
        }
        if self.renames_kernels()
            && let unlaunched @ 1.. = kernel_names::rename(trace)?
        {
            print::warn(&format!(
                "--kernel-rename: kernels whose launch is not in the trace keep their names: {unlaunched}. Record API calls and markers too"
            ));
        }
        Ok(())
    }
}

/// Gives the critical path's segments in a part of the trace.
type PathIn<'a> = &'a dyn Fn(&Trace) -> Vec<PathSegment>;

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
}

impl Job<'_> {
    /// Processes whose keys give the same prefix share their files.
    pub fn is_empty(&self) -> bool {
        self.formats.is_empty() && !self.flags.wants_statistics()
    }

    pub fn run(&self, trace: Trace) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let path =
            self.formats.contains(&OutputFormat::Pftrace).then(|| PendingPath::start(&trace));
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
        if groups.len() <= 1 {
            let prefix = groups.into_keys().next().unwrap_or_else(|| {
                self.prefix(processes.rows().first().unwrap_or(&Process::default()), ranks)
            });
            return self.write_set(trace, &|part| segments(part, None), &prefix);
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

        if !self.formats.is_empty() || self.flags.stats == Some(true) || tables_file.is_some() {
            let written = self
                .write_files(&trace, &curves, path, summary.as_ref(), tables_file, prefix)
                .map_err(|error| match error {
                    Error::Write(cause) => anyhow!(
                        "cannot write {}_*: {cause}. Choose another folder with -d",
                        prefix.display()
                    ),
                    other => other.into(),
                })?;
            written
                .iter()
                .filter(|_| !self.quiet)
                .for_each(|path| print::note(&format!("wrote {}", path.display())));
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
        let output = Output::new(prefix)?;
        for format in
            OutputFormat::value_variants().iter().filter(|format| self.formats.contains(format))
        {
            print::with_progress(trace, "exporting", |progress| {
                let (mut export, path) = (Export::new(trace), || path(trace));
                (export.memory, export.path, export.progress) = (memory, &path, progress);
                export.statistics = summary.map_or(&[], |summary| &summary.domains);
                format.writer().write(&export, &output)
            })?;
        }
        if let Some(summary) = summary.filter(|_| self.flags.stats == Some(true)) {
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
        let endings =
            [(writes_traces, "trace"), (writes_traces || self.flags.stats == Some(true), "stats")];
        for (_, ending) in endings.into_iter().filter(|(is_written, _)| *is_written) {
            for domain in rocprofv3::span_domains() {
                let mut path = prefix.as_os_str().to_owned();
                path.push(format!("_{}_{ending}.csv", rocprofv3::file_kind(domain)));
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
