//! Opens the parts of a recording.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use rayon::prelude::*;

use super::files::{self, OPEN_SERIES, PartState};
use super::parquet_io::TableFile;
use super::schema::{IdRanges, Row, place_id};
use super::snapshot::{self, Snapshot};
use super::{OneOfRanks, keyed, spans};
use crate::batch::Source;
use crate::trace::Tables;
use crate::{Batch, Catalog, Columns, Detail, Error, ProcessId, Spans, Trace};

pub struct Part {
    root: PathBuf,
    name: String,
    state: PartState,
    snapshot: Option<Snapshot>,
    pub ids: IdRanges,
}

/// Adds a recording to `trace`.
pub fn open(root: &Path, trace: &mut Trace) -> Result<(), Error> {
    let states = files::part_states(root)?;
    if states.is_empty() {
        trace
            .health
            .warn(format!("{} is empty: its recorder was killed as it began, or the files in its folder `parts` are gone", root.display()));
    }
    let mut room = snapshot::MOST_FILES;
    let parts = Vec::from_iter(states.into_iter().map(|(name, state)| {
        let is_living = !state.sealed || state.spool.is_some();
        let (snapshot, later) =
            is_living.then(|| Snapshot::take(root, &name, &mut room)).flatten().unzip();
        Part::new(root, name, later.unwrap_or(state), snapshot)
    }));
    let refuted = HashSet::from_iter(parts.iter().flat_map(|part| &part.state.refuted).cloned());
    // Side by side, since a shared file system takes milliseconds for each folder and file.
    let read_footers =
        |part: &Part| Ok::<_, Error>((part.catalog_files()?, part.files(Detail::TABLE)?));
    let footers: Vec<_> = match &parts[..] {
        [only] => vec![read_footers(only)],
        all => all.par_iter().map(read_footers).collect(),
    };
    for (mut part, footers) in parts.into_iter().zip(footers) {
        let (of_catalog, of_spans) = footers?;
        part.load(&of_catalog, &mut trace.catalog)?;
        let part = Arc::new(part);
        let stored = part.list_batches(of_spans, &mut trace.batches)?;
        let PartState { sealed, spans, health, .. } = &part.state;
        let mut health = health.clone();
        health.warnings.retain(|warning| !refuted.contains(warning));
        trace.health.absorb(health);
        trace.is_instrumented |= part.state.instrumented;
        if stored < *spans {
            trace.health.count_dropped(spans - stored);
            trace.health.warn(format!(
                "files are missing from {}: it holds {stored} of its {spans} spans",
                root.display()
            ));
        }
        if !sealed {
            trace.health.warn(format!(
                "{} is not sealed: it is still being written, or its recorder was killed. Its last half second may be missing",
                root.display()
            ));
            let processes = &mut trace.catalog.processes.rows[part.ids.processes.start as usize..];
            processes.iter_mut().for_each(|process| process.cut_short |= process.end_ns.is_none());
        }
        for process in part.ids.processes.clone().map(ProcessId) {
            trace.timing(process).stated.clone_from(&part.state.clock);
        }
        trace.tables.push((Tables::Stored(part, Vec::new()), Vec::new()));
    }
    Ok(())
}

impl Part {
    pub fn new(root: &Path, name: String, state: PartState, snapshot: Option<Snapshot>) -> Self {
        Self { root: root.into(), name, state, snapshot, ids: IdRanges::default() }
    }

    /// With its recording.
    pub fn one_of_ranks(&self) -> Option<(&Path, &OneOfRanks)> {
        Some((&self.root, self.state.ranks.as_ref()?))
    }

    /// For each of the catalog's tables.
    pub fn catalog_files(&self) -> Result<Vec<Vec<TableFile>>, Error> {
        keyed::tables(&mut Catalog::default())
            .iter()
            .map(|table| self.files(table.name()))
            .collect()
    }

    /// Adds the rows of its [`Self::catalog_files`] to `catalog`.
    pub fn load(&mut self, files: &[Vec<TableFile>], catalog: &mut Catalog) -> Result<(), Error> {
        let mut tables = keyed::tables(catalog);
        let mut ranges = [const { 0..0 }; 5];
        for ((range, table), files) in ranges.iter_mut().zip(&tables).zip(files) {
            *range = table.row_count()..table.row_count() + keyed::count_rows(files)?;
        }
        let [processes, agents, lanes, names, stacks] = ranges;
        self.ids = IdRanges { processes, agents, lanes, names, stacks };
        tables.iter_mut().zip(files).try_for_each(|(table, files)| table.load(files, &self.ids))
    }

    fn files(&self, table: &str) -> Result<Vec<TableFile>, Error> {
        if let Some(snapshot) = &self.snapshot {
            let held = snapshot.files(table).iter().cloned();
            return held.map(|(path, file)| TableFile::new(path, Some(file))).collect();
        }
        let folder = files::table_folder(&self.root, table, &self.name);
        let paths = files::current_paths(&folder, &self.state)?;
        // Starting threads costs more than reading a few footers.
        if paths.len() < 64 {
            paths.into_iter().map(TableFile::open).collect()
        } else {
            paths.into_par_iter().map(TableFile::open).collect()
        }
    }

    pub fn row_count(&self, table: &str) -> Result<u64, Error> {
        let files = self.files(table)?;
        let groups = files.iter().flat_map(|file| (0..file.notes.len()).map(|at| file.rows_in(at)));
        Ok(groups.fold(0, |count, rows| count.saturating_add(rows as u64)))
    }

    pub fn visit_rows<T: Row, E: From<Error>>(
        &self,
        mut visit: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        for group in self.files(T::TABLE)?.iter().flat_map(TableFile::groups) {
            let group = group?;
            let mut columns = group.read(T::COLUMNS)?;
            for _ in 0..group.rows {
                visit(T::take(&mut columns, &self.ids).map_err(|column| group.bad_value(column))?)?;
            }
        }
        Ok(())
    }

    /// Returns how many spans there are, the open ones aside.
    fn list_batches(
        self: &Arc<Self>,
        files: Vec<TableFile>,
        batches: &mut Vec<Batch>,
    ) -> Result<u64, Error> {
        let mut stored = 0u64;
        for file in files.into_iter().map(Arc::new) {
            let is_open = file
                .path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(OPEN_SERIES.as_bytes()));
            for (group, note) in file.notes.iter().enumerate() {
                let known = note.spans.and_then(|(process, start, end)| {
                    Some((place_id(process.into(), &self.ids.processes)?, start, end))
                });
                let (process, start_ns, end_ns) = known.ok_or_else(|| {
                    Error::damaged(&file.path, "it belongs to a process that the recording lacks")
                })?;
                let (process, rows) = (ProcessId(process), file.rows_in(group));
                // A living recorder is about to replace the file of open spans.
                batches.push(if is_open {
                    let mut batch = Spans::default();
                    spans::read_spans(
                        &file.group(group)?,
                        &self.ids,
                        Columns::WithDetails,
                        &mut batch,
                    )?;
                    Batch::of(process, &batch)
                } else {
                    stored = stored.saturating_add(rows as u64);
                    let source = Source::Stored { part: self.clone(), file: file.clone(), group };
                    let (maps, shifts) = Default::default();
                    Batch { process, start_ns, end_ns, rows, source, maps, shifts }
                });
            }
        }
        Ok(stored)
    }
}
