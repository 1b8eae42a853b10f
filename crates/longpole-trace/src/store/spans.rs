//! The `spans` table: seven columns that every span fills, then those of [`Detail`].

use std::cell::RefCell;

use parquet::errors::Result as ParquetResult;

use super::delta::{BLOCK, Encoder};
use super::parquet_io::{ColumnData, Group, TableBuilder};
use super::schema::{Column, ColumnType, IdRanges, Kind, Row, place_id};
use crate::{Columns, Detail, Error, LaneId, NameId, ProcessId, Span, Spans};

/// Spans are written as they end, so ends rise in small steps where starts would jump back.
const COMMON: [&str; 7] = ["lane", "name", "end_ns", "duration_ns", "self_ns", "depth", "flags"];

fn common_type(name: &'static str) -> ColumnType {
    ColumnType { name, kind: Kind::Int, optional: false }
}

pub fn builder() -> ParquetResult<TableBuilder> {
    TableBuilder::new(&[&COMMON.map(common_type), Detail::COLUMNS].concat())
}

pub fn add_group(table: &mut TableBuilder, process: ProcessId, batch: &Spans) -> ParquetResult<()> {
    let Some((first, rest)) = batch.spans.split_first() else { return Ok(()) };
    let rows = batch.spans.len();
    let values = |span: &Span| {
        let (lane, name) = (span.lane.0.into(), span.name.0.into());
        [
            lane,
            name,
            span.end_ns,
            span.duration_ns(),
            span.self_ns,
            span.depth.into(),
            span.flags.into(),
        ]
    };
    let mut encoders = values(first).map(|value| Encoder::new(rows, value));
    let (mut start, mut first_end, mut end) = (first.start_ns, first.end_ns, first.end_ns);
    // All columns of a block at once, while it is in the first-level cache.
    for block in rest.chunks(BLOCK) {
        macro_rules! encode {
            ($($column:literal)*) => { $(encoders[$column].add_block(block, |span| values(span)[$column]);)* };
        }
        encode!(0 1 2 3 4 5 6);
        for span in block {
            (start, first_end, end) =
                (start.min(span.start_ns), first_end.min(span.end_ns), end.max(span.end_ns));
        }
    }
    let range_of = |name| (name == "end_ns").then_some((first_end, end));
    let common = encoders
        .into_iter()
        .zip(COMMON)
        .map(|(encoder, name)| ColumnData::Packed(encoder.finish(), range_of(name)));
    table.add_group(
        rows,
        common.chain(detail_columns(batch)).collect(),
        Some((process.0, start, end)),
    )
}

fn detail_columns(batch: &Spans) -> impl Iterator<Item = ColumnData> {
    let mut columns = vec![Column::default(); Detail::COLUMNS.len()];
    batch.details.iter().for_each(|detail| detail.put(&mut columns));
    columns.into_iter().map(|mut column| {
        if !column.present.contains(&1) {
            return ColumnData::AllNull;
        }
        let of_span = |span: &Span| {
            span.detail.checked_sub(1).map_or(0, |index| column.present[index as usize])
        };
        column.present = batch.spans.iter().map(of_span).collect();
        ColumnData::Values(column)
    })
}

thread_local! {
    /// Reused, since fresh memory for each row group costs more than decoding it.
    static SCRATCH: RefCell<[Column; 7]> = RefCell::default();
}

/// Replaces the contents of `batch`.
pub fn read_group(
    group: &Group,
    ids: &IdRanges,
    wanted: Columns,
    batch: &mut Spans,
) -> Result<(), Error> {
    batch.clear();
    SCRATCH.with_borrow_mut(|columns| {
        for (name, column) in COMMON.into_iter().zip(columns.iter_mut()) {
            group.read_into(&common_type(name), column)?;
            if column.ints.len() != group.rows {
                return Err(group.bad_value(name));
            }
        }
        let [lanes, names, ends, durations, selves, depths, flags] =
            columns.each_ref().map(|column| &column.ints[..group.rows]);
        // Half of the range, so that no sum or difference of two times can overflow.
        let is_time = |time: i64| (time as u64) < 1 << 62;
        let mut all_valid = true;
        batch.spans.extend((0..group.rows).map(|row| {
            let (lane, name) = (place_id(lanes[row], &ids.lanes), place_id(names[row], &ids.names));
            let start_ns = ends[row].wrapping_sub(durations[row]);
            all_valid &= lane.is_some()
                & name.is_some()
                & is_time(start_ns | ends[row] | durations[row] | selves[row]);
            Span {
                start_ns,
                end_ns: ends[row],
                self_ns: selves[row],
                lane: LaneId(lane.unwrap_or(0)),
                name: NameId(name.unwrap_or(0)),
                depth: depths[row] as u16,
                flags: flags[row] as u16,
                detail: 0,
            }
        }));
        if all_valid {
            Ok(())
        } else {
            Err(Error::damaged(
                group.path,
                "a span has an unknown lane or name, or an impossible time",
            ))
        }
    })?;
    if wanted == Columns::WithDetails { read_details(group, ids, batch) } else { Ok(()) }
}

/// Adds their details to the spans that [`read_group`] read without them.
pub fn read_details(group: &Group, ids: &IdRanges, batch: &mut Spans) -> Result<(), Error> {
    let mut columns = group.read(Detail::COLUMNS)?;
    let mut has_detail = vec![0; group.rows];
    for column in
        columns.iter().filter(|column| !column.ints.is_empty() || !column.bytes.is_empty())
    {
        has_detail.iter_mut().zip(&column.present).for_each(|(any, present)| *any |= present);
    }
    for (row, span) in batch.spans.iter_mut().enumerate().filter(|(row, _)| has_detail[*row] != 0) {
        columns.iter_mut().for_each(|column| column.next_row = row);
        batch
            .details
            .push(Detail::take(&mut columns, ids).map_err(|column| group.bad_value(column))?);
        span.detail = batch.details.len() as u32;
    }
    Ok(())
}
