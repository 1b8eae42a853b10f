//! Joins the small files that frequent commits leave.

use std::fs;
use std::path::Path;

use super::files::{self, Segment};
use super::parquet_io::{TableBuilder, TableFile};
use super::schema::IdRanges;
use super::spans;
use crate::{Columns, Error, ProcessId, Spans};

/// Smaller row groups of spans are decoded and joined. Others are copied as they are.
const SMALL_GROUP: usize = 1 << 10;
const JOINED_GROUP: usize = 32 << 10;

/// Divides one series into runs of neighbours that are each under `small` bytes and together
/// under `most`.
pub fn runs(folder: &Path, series: &[Segment], small: u64, most: u64) -> Vec<Vec<Segment>> {
    let mut runs = vec![Vec::new()];
    let mut run_bytes = 0;
    for segment in series {
        let bytes = fs::metadata(folder.join(segment.file_name()))
            .map_or(u64::MAX, |metadata| metadata.len());
        if bytes >= small || run_bytes + bytes > most {
            runs.push(Vec::new());
            run_bytes = 0;
        }
        if let (true, Some(run)) = (bytes < small, runs.last_mut()) {
            run.push(segment.clone());
            run_bytes += bytes;
        }
    }
    runs.retain(|run| run.len() > 1);
    runs
}

/// Replaces the files of `run` with one. `table` is an empty table with their columns.
pub fn merge(folder: &Path, run: &[Segment], mut table: TableBuilder) -> Result<(), Error> {
    let (Some(first), Some(last)) = (run.first(), run.last()) else { return Ok(()) };
    let path = folder.join(Segment { last: last.last, ..first.clone() }.file_name());
    let failed = |cause| Error::damaged(&path, cause);
    let (mut process, mut joined, mut batch) = (ProcessId(0), Spans::default(), Spans::default());
    for segment in run {
        for group in TableFile::open(folder.join(segment.file_name()))?.groups() {
            let group = group?;
            match group.note.spans {
                Some((owner, ..)) if group.rows < SMALL_GROUP => {
                    process = ProcessId(owner);
                    spans::read_group(
                        &group,
                        &IdRanges::UNCHANGED,
                        Columns::WithDetails,
                        &mut batch,
                    )?;
                    joined.append(&batch);
                }
                _ => table.copy_group(&group).map_err(failed)?,
            }
            // Spans from far apart in time would make a batch that overlaps all those between.
            if joined.spans.len() >= JOINED_GROUP || group.rows >= SMALL_GROUP {
                spans::add_group(&mut table, process, &joined).map_err(failed)?;
                joined.clear();
            }
        }
    }
    spans::add_group(&mut table, process, &joined).map_err(failed)?;
    files::write_whole(&path, &table.finish().map_err(failed)?)?;
    remove(folder, run);
    Ok(())
}

/// For segments that a later one hides, so that a failure does no harm.
pub fn remove(folder: &Path, segments: &[Segment]) {
    for segment in segments {
        let _ = fs::remove_file(folder.join(segment.file_name()));
    }
}
