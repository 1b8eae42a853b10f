//! Writes one part of a recording.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parquet::errors::Result as ParquetResult;

use super::calls::Calls;
use super::files::{self, ONLY_SERIES, OPEN_SERIES, PartState, Segment};
use super::keyed::{self, KeyedTable};
use super::parquet_io::TableBuilder;
use super::reader::Part;
use super::rows::PendingRows;
use super::schema::Row;
use super::{merge, spans};
use crate::{Catalog, Detail, Error, ProcessId, Spans};

const GROUP_ROWS: usize = 24 << 10;
const RESERVE_BYTES: usize = 128 << 10;
/// So many processes have files of their own for their spans. Any others share.
const OWN_SERIES: u32 = 8;
/// While recording, a series's small files are joined after it has got this many more.
const FILES_BETWEEN_MERGES: u32 = 64;
/// Sealing leaves the remaining files as they are after this long.
const MERGE_TIME: Duration = Duration::from_millis(300);

#[derive(Default)]
struct PendingSpans {
    batch: Spans,
    calls: Calls,
}

/// Nothing but making the part can fail: what cannot be written is counted in the part's health.
pub struct PartWriter {
    root: PathBuf,
    name: String,
    pub state: PartState,
    spans: BTreeMap<ProcessId, PendingSpans>,
    /// For the next commit, by series.
    encoded: BTreeMap<u32, TableBuilder>,
    /// The buffer of the last commit's busiest process, to spare the next the page faults.
    spare_batch: Spans,
    tables: BTreeMap<&'static str, PendingRows>,
    /// For each table and series, the files added since it was last merged.
    new_files: BTreeMap<(&'static str, String), u32>,
    merging: merge::Background,
}

impl PartWriter {
    /// Adds a part to a recording. `name` must suit a file name.
    pub fn create(root: &Path, name: &str, state: PartState) -> Result<Self, Error> {
        let writer = Self::new(root, name, state);
        files::write_json(&files::state_path(root, name), &writer.state)?;
        let _ =
            files::write_whole(&files::reserve_path(root, name), &incompressible(RESERVE_BYTES));
        Ok(writer)
    }

    /// Takes back a part whose program never ran.
    pub fn discard(self) {
        let _ = fs::remove_file(files::state_path(&self.root, &self.name));
        let _ = fs::remove_file(files::reserve_path(&self.root, &self.name));
    }

    /// Carries on from `state`, after its writer was killed. Returns the catalog as it was then.
    pub fn resume(root: &Path, name: &str, state: PartState) -> Result<(Self, Catalog), Error> {
        for table in files::file_names(root)? {
            let folder = files::table_folder(root, &table, name);
            let current: Vec<_> =
                files::current_segments(&folder, &state)?.iter().map(Segment::file_name).collect();
            for stale in files::file_names(&folder)?.iter().filter(|file| !current.contains(file)) {
                fs::remove_file(folder.join(stale))
                    .map_err(Error::io("remove", &folder.join(stale)))?;
            }
        }
        let mut catalog = Catalog::default();
        let mut part = Part::new(root, name.into(), state.clone(), None);
        part.load(&part.catalog_files()?, &mut catalog)?;
        Ok((Self::new(root, name, state), catalog))
    }

    fn new(root: &Path, name: &str, state: PartState) -> Self {
        let (spans, encoded, spare_batch, tables, new_files, merging) = Default::default();
        let (root, name) = (root.into(), name.into());
        Self { root, name, state, spans, encoded, spare_batch, tables, new_files, merging }
    }

    /// Where to push a process's spans. Ask again after every few thousand.
    pub fn spans(&mut self, process: ProcessId) -> &mut Spans {
        &mut self.pending(process).batch
    }

    /// Likewise.
    pub fn calls(&mut self, process: ProcessId) -> &mut Calls {
        &mut self.pending(process).calls
    }

    #[inline]
    fn pending(&mut self, process: ProcessId) -> &mut PendingSpans {
        let pending = self.spans.entry(process).or_insert_with(|| PendingSpans {
            batch: std::mem::take(&mut self.spare_batch),
            ..PendingSpans::default()
        });
        if pending.batch.spans.len().max(pending.calls.spans.len()) >= GROUP_ROWS {
            pending.encode(process, &mut self.encoded, &mut self.state);
        }
        pending
    }

    /// For the tables other than spans and the catalog.
    pub fn add_row<T: Row>(&mut self, row: &T) {
        self.tables.entry(T::TABLE).or_insert_with(|| PendingRows::new(T::COLUMNS)).push(row);
    }

    /// Writes the next commit's files. Readers see them after [`Self::publish`]. `open` holds the
    /// spans that have not ended, as they would be if the recording ended now.
    ///
    /// Returns whether the whole catalog is on disk.
    pub fn write_commit(&mut self, catalog: &mut Catalog, open: &[(ProcessId, Spans)]) -> bool {
        self.state.commit += 1;
        // Rows that refer to a catalog entry that is not on disk would make the part unreadable.
        let described = self.write_catalog(catalog);
        for (process, mut pending) in std::mem::take(&mut self.spans) {
            pending.encode(process, &mut self.encoded, &mut self.state);
            if pending.batch.spans.capacity() > self.spare_batch.spans.capacity() {
                self.spare_batch = pending.batch;
            }
        }
        for (process, table) in std::mem::take(&mut self.encoded) {
            let series = if process < OWN_SERIES { format!("p{process}") } else { "rest".into() };
            let rows = table.rows as u64;
            self.state.health.invalid += table.mended;
            let written = described && self.write_segment(Detail::TABLE, &series, Ok(table));
            match written {
                true => self.state.spans += rows,
                false => self.state.health.count_dropped(rows),
            }
        }
        let filled = self.tables.iter_mut().filter(|(_, pending)| pending.count > 0);
        let encoded: Vec<_> =
            filled.map(|(&name, pending)| (name, pending.count, pending.encode())).collect();
        for (name, rows, table) in encoded {
            if !(described && self.write_segment(name, ONLY_SERIES, table)) {
                self.state.health.count_dropped(rows as u64);
            }
        }
        if described && open.iter().any(|(_, batch)| !batch.spans.is_empty()) {
            let table = spans::builder().and_then(|mut table| {
                open.iter().try_for_each(|(process, batch)| {
                    spans::add_group(&mut table, *process, batch)
                })?;
                Ok(table)
            });
            self.write_segment(Detail::TABLE, OPEN_SERIES, table);
        }
        described
    }

    fn write_catalog(&mut self, catalog: &mut Catalog) -> bool {
        keyed::tables(catalog).into_iter().filter(|table| table.has_unsaved()).all(|table| {
            let written = self.write_segment(table.name(), ONLY_SERIES, table.encode(false));
            if written {
                table.mark_saved();
            }
            written
        })
    }

    fn write_segment(
        &mut self,
        table: &'static str,
        series: &str,
        contents: ParquetResult<TableBuilder>,
    ) -> bool {
        let segment =
            Segment { series: series.into(), first: self.state.commit, last: self.state.commit };
        match self.write_file(table, &segment, contents) {
            Ok(()) => *self.new_files.entry((table, segment.series)).or_default() += 1,
            Err(Error::Io { cause, .. }) => {
                self.state.health.warn(format!(
                    "records were lost because the recording could not be written: {cause}. Free some space, or record elsewhere with -d"
                ));
                return false;
            }
            Err(other) => {
                self.state.health.warn(format!("records were lost: {other}"));
                return false;
            }
        }
        true
    }

    fn write_file(
        &self,
        table: &str,
        segment: &Segment,
        contents: ParquetResult<TableBuilder>,
    ) -> Result<(), Error> {
        let folder = self.folder(table);
        let path = folder.join(segment.file_name());
        let bytes = contents
            .and_then(TableBuilder::finish)
            .map_err(|cause| Error::damaged(&path, cause))?;
        files::check_part(&self.root, &self.name).map_err(Error::io("write", &path))?;
        // Not `create_dir_all`: a recording that the user has removed must stay removed.
        let _ = (fs::create_dir(self.root.join(table)), fs::create_dir(&folder));
        files::write_whole(&path, &bytes)
    }

    fn folder(&self, table: &str) -> PathBuf {
        files::table_folder(&self.root, table, &self.name)
    }

    /// Makes the last commit visible, and tidies up behind it.
    pub fn publish(&mut self, catalog: &mut Catalog) {
        // If this fails, a later commit makes this one visible too.
        let _ = self.write_state();
        // The last ones may still be being joined. They are waited for only if files pile up.
        let most = FILES_BETWEEN_MERGES * if self.merging.is_busy() { 2 } else { 1 };
        let crowded = self
            .new_files
            .extract_if(.., |(_, series), count| *count >= most && series != OPEN_SERIES);
        let mut plain = Vec::new();
        for ((table, series), _) in crowded.collect::<Vec<_>>() {
            match keyed::tables(catalog).into_iter().find(|rows| rows.name() == table) {
                Some(rows) => self.rewrite(rows),
                None => plain.push((self.table(table), series)),
            }
        }
        if !plain.is_empty() {
            self.merging.start(plain, self.state.clone());
        }
    }

    fn table(&self, name: &str) -> merge::Table {
        let columns = self.tables.get(name).map(|pending| pending.types);
        merge::Table { folder: self.folder(name), columns }
    }

    fn write_state(&self) -> Result<(), Error> {
        let written = files::update_state(&self.root, &self.name, &self.state);
        let previous = self.state.commit.saturating_sub(1);
        merge::remove(
            &self.folder(Detail::TABLE),
            &[Segment { series: OPEN_SERIES.into(), first: previous, last: previous }],
        );
        written
    }

    /// Ends the part after its last [`Self::write_commit`].
    pub fn seal(mut self, catalog: &mut Catalog) -> Result<(), Error> {
        self.merging.finish();
        let _ = fs::remove_file(files::reserve_path(&self.root, &self.name));
        self.state.sealed = true;
        // The state first, since it counts the losses. The catalog may then fit the space that is left.
        self.write_state()?;
        self.write_catalog(catalog);
        let deadline = Instant::now() + MERGE_TIME;
        keyed::tables(catalog).into_iter().for_each(|rows| self.rewrite(rows));
        for table in self.tables.keys().copied().chain([Detail::TABLE]) {
            self.table(table).seal(&self.state, deadline);
        }
        // Only now, since a reader waits at the spool until files have stopped being replaced. If
        // this fails, the state names a spool that is gone, which does no harm.
        self.state.spool = None;
        let _ = self.write_state();
        Ok(())
    }

    /// Leaves one row for each id.
    fn rewrite(&self, table: &dyn KeyedTable) {
        let folder = self.folder(table.name());
        let segments = files::current_segments(&folder, &self.state).unwrap_or_default();
        if let ([first, .., last], false) = (&segments[..], table.has_unsaved()) {
            let whole = Segment { last: last.last, ..first.clone() };
            if self.write_file(table.name(), &whole, table.encode(true)).is_ok() {
                merge::remove(&folder, &segments);
            }
        }
    }
}

impl PendingSpans {
    fn encode(
        &mut self,
        process: ProcessId,
        encoded: &mut BTreeMap<u32, TableBuilder>,
        state: &mut PartState,
    ) {
        let new_rows = self.batch.spans.len() + self.calls.spans.len();
        if new_rows == 0 {
            return;
        }
        let series = process.0.min(OWN_SERIES);
        let rows = encoded.get(&series).map_or(0, |table| table.rows) + new_rows;
        let table = encoded.remove(&series).map_or_else(spans::builder, Ok);
        match table.and_then(|mut table| {
            spans::add_group(&mut table, process, &self.batch)?;
            self.calls.move_to(&mut table, process).map(|()| table)
        }) {
            Ok(table) => _ = encoded.insert(series, table),
            Err(cause) => {
                self.calls = Calls::default();
                state.health.count_dropped(rows as u64);
                state.health.warn(format!("records were lost: {cause}"));
            }
        }
        self.batch.clear();
    }
}

/// Zeroes would take no space on a file system that compresses.
fn incompressible(bytes: usize) -> Vec<u8> {
    (0..bytes / 8)
        .flat_map(|index| twox_hash::XxHash3_64::oneshot(&index.to_le_bytes()).to_le_bytes())
        .collect()
}
