//! Joins the small files that frequent commits leave, so that their number follows a recording's
//! size and not its length.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::{Builder, JoinHandle};
use std::time::Instant;

use parquet::errors::Result as ParquetResult;

use super::files::{self, PartState, Segment};
use super::parquet_io::{Group, TableBuilder, TableFile};
use super::rows::PendingRows;
use super::schema::{ColumnType, IdRanges};
use super::spans;
use crate::{Columns, Error, ProcessId, Spans};

/// Smaller row groups are decoded and joined, since a reader holds 14 kB of footer for each. Others are
/// copied as they are. The user waits for sealing, so that does less.
const SMALL_GROUP: usize = 4 << 10;
const SMALL_GROUP_WHEN_SEALED: usize = 1 << 10;
const JOINED_GROUP: usize = 32 << 10;
/// While recording, files under each of these sizes are joined in turn, so that a byte is written
/// only a few times. Larger ones stay.
const TIERS: [u64; 3] = [64 << 10, 2 << 20, 16 << 20];
const FEWEST_IN_A_TIER: usize = 16;
const SMALL_WHEN_SEALED: u64 = 4 << 20;
/// A run of files ends once it has this many bytes.
const FULL: u64 = 32 << 20;

/// The folder of a table in one part.
pub struct Table {
    pub folder: PathBuf,
    /// `None` for the spans.
    pub columns: Option<&'static [ColumnType]>,
}

/// Joins on a thread of its own, since the program waits whenever the recorder does.
#[derive(Default)]
pub struct Background(Option<JoinHandle<()>>);

impl Background {
    pub fn is_busy(&self) -> bool {
        self.0.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Each table comes with one of its series.
    pub fn start(&mut self, crowded: Vec<(Table, String)>, state: PartState) {
        self.finish();
        let work = move || crowded.iter().for_each(|(table, series)| table.thin(series, &state));
        self.0 = Builder::new().name("longpole-merge".into()).spawn(work).ok();
    }

    pub fn finish(&mut self) {
        _ = self.0.take().map(JoinHandle::join);
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.finish();
    }
}

/// A failure leaves the files as they are.
impl Table {
    fn thin(&self, series: &str, state: &PartState) {
        for small in TIERS {
            let mut segments = files::current_segments(&self.folder, state).unwrap_or_default();
            segments.retain(|segment| segment.series == series);
            let runs = self.runs(&segments, small).into_iter();
            runs.filter(|(run, bytes)| run.len() >= FEWEST_IN_A_TIER || *bytes >= FULL)
                .for_each(|(run, _)| _ = self.merge(&run, SMALL_GROUP));
        }
    }

    pub fn seal(&self, state: &PartState, deadline: Instant) {
        let segments = files::current_segments(&self.folder, state).unwrap_or_default();
        let all_series = segments.chunk_by(|a, b| a.series == b.series);
        (all_series.flat_map(|series| self.runs(series, SMALL_WHEN_SEALED)))
            .take_while(|_| Instant::now() < deadline)
            .for_each(|(run, _)| _ = self.merge(&run, SMALL_GROUP_WHEN_SEALED));
    }

    /// The runs of neighbours in one series that are each under `small` bytes, with their bytes.
    fn runs(&self, series: &[Segment], small: u64) -> Vec<(Vec<Segment>, u64)> {
        let (mut runs, mut run) = (Vec::new(), (Vec::new(), 0));
        for segment in series {
            let bytes = fs::metadata(self.folder.join(segment.file_name()))
                .map_or(u64::MAX, |metadata| metadata.len());
            if bytes < small {
                run.0.push(segment.clone());
                run.1 += bytes;
            }
            if bytes >= small || run.1 >= FULL {
                runs.push(std::mem::take(&mut run));
            }
        }
        runs.push(run);
        runs.retain(|(run, _)| run.len() > 1);
        runs
    }

    /// Replaces the files of `run` with one.
    fn merge(&self, run: &[Segment], small_group: usize) -> Result<(), Error> {
        let (Some(first), Some(last)) = (run.first(), run.last()) else { return Ok(()) };
        let path = self.folder.join(Segment { last: last.last, ..first.clone() }.file_name());
        let failed = |cause| Error::damaged(&path, cause);
        let mut table =
            self.columns.map_or_else(spans::builder, TableBuilder::new).map_err(failed)?;
        let mut joined = Joined { rows: self.columns.map(PendingRows::new), ..Joined::default() };
        for segment in run {
            for group in TableFile::open(self.folder.join(segment.file_name()))?.groups() {
                let group = group?;
                let is_small = group.rows < small_group;
                if is_small {
                    joined.add(&group)?;
                }
                // Spans from far apart in time would make a batch that overlaps all those between.
                if joined.count >= JOINED_GROUP || !is_small {
                    joined.move_to(&mut table).map_err(failed)?;
                }
                if !is_small {
                    table.copy_group(&group).map_err(failed)?;
                }
            }
        }
        joined.move_to(&mut table).map_err(failed)?;
        files::write_whole(&path, &table.finish().map_err(failed)?)?;
        remove(&self.folder, run);
        Ok(())
    }
}

/// The contents of small row groups.
#[derive(Default)]
struct Joined {
    spans: BTreeMap<u32, Spans>,
    rows: Option<PendingRows>,
    count: usize,
}

impl Joined {
    fn add(&mut self, group: &Group) -> Result<(), Error> {
        self.count += group.rows;
        if let Some(rows) = &mut self.rows {
            return rows.append(group);
        }
        let (process, ..) = group.note.spans.ok_or_else(|| group.bad_value("lane"))?;
        let mut batch = Spans::default();
        spans::read_spans(group, &IdRanges::UNCHANGED, Columns::WithDetails, &mut batch)?;
        self.spans.entry(process).or_default().append(&batch);
        Ok(())
    }

    fn move_to(&mut self, table: &mut TableBuilder) -> ParquetResult<()> {
        if std::mem::take(&mut self.count) == 0 {
            return Ok(());
        }
        self.rows.iter_mut().try_for_each(|rows| rows.move_to(table))?;
        let mut of_processes = std::mem::take(&mut self.spans).into_iter();
        of_processes.try_for_each(|(id, batch)| spans::add_group(table, ProcessId(id), &batch))
    }
}

/// For segments that a later one hides, so that a failure does no harm.
pub fn remove(folder: &Path, segments: &[Segment]) {
    for segment in segments {
        let _ = fs::remove_file(folder.join(segment.file_name()));
    }
}
