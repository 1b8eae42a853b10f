//! The `spans` table: seven columns that every span fills, then those of [`Detail`].

use bytes::Bytes;
use parquet::errors::Result as ParquetResult;

use super::delta::{BLOCK, Decoder, Encoder};
use super::parquet_io::{ColumnData, Group, TableBuilder};
use super::schema::{Column, ColumnType, IdRanges, Kind, Row};
use crate::{Columns, Detail, Error, LaneId, NameId, ProcessId, Span, Spans};

/// Spans are written as they end, so ends rise in small steps where starts would jump back.
const COMMON: [&str; 7] = ["lane", "name", "end_ns", "duration_ns", "self_ns", "depth", "flags"];
/// Half of the range, so that no sum or difference of two times can overflow.
pub const LATEST_NS: i64 = (1 << 62) - 1;

fn common_type(name: &'static str) -> ColumnType {
    ColumnType { name, kind: Kind::Int, optional: false }
}

pub fn builder() -> ParquetResult<TableBuilder> {
    TableBuilder::new(&[&COMMON.map(common_type), Detail::COLUMNS].concat())
}

pub fn add_group(table: &mut TableBuilder, process: ProcessId, batch: &Spans) -> ParquetResult<()> {
    add_columns(table, process, &batch.spans, detail_columns(batch).collect())
}

pub fn add_columns(
    table: &mut TableBuilder,
    process: ProcessId,
    spans: &[Span],
    details: Vec<ColumnData>,
) -> ParquetResult<()> {
    let Some((first, rest)) = spans.split_first() else { return Ok(()) };
    let rows = spans.len();
    let mut encoders = common_values(first).map(|value| Encoder::new(rows, value));
    let mut bounds = [first.start_ns, first.end_ns, first.end_ns, time_bits(first)];
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
        // SAFETY: the processor has just been found to have both.
        unsafe { encode_with_avx2(rest, &mut encoders, &mut bounds) }
    } else {
        encode(rest, &mut encoders, &mut bounds);
    }
    let [start, first_end, end, bits] = bounds;
    if !are_times(bits) {
        table.mended += spans.iter().filter(|span| !are_times(time_bits(span))).count() as u64;
        return add_columns(table, process, &Vec::from_iter(spans.iter().map(mend)), details);
    }
    let range_of = |name| (name == "end_ns").then_some((first_end, end));
    let common = encoders
        .into_iter()
        .zip(COMMON)
        .map(|(encoder, name)| ColumnData::Packed(encoder.finish(), range_of(name)));
    table.add_group(rows, common.chain(details).collect(), Some((process.0, start, end)))
}

fn time_bits(span: &Span) -> i64 {
    span.start_ns | span.end_ns | span.end_ns.wrapping_sub(span.start_ns) | span.self_ns
}

/// `bits` are those of any number of times together.
fn are_times(bits: i64) -> bool {
    (0..=LATEST_NS).contains(&bits)
}

/// A program can write over its spool, and one impossible time would make a reader refuse the whole file.
fn mend(span: &Span) -> Span {
    let start_ns = span.start_ns.clamp(0, LATEST_NS);
    if are_times(time_bits(span)) {
        *span
    } else {
        Span { start_ns, end_ns: start_ns, self_ns: 0, ..*span }
    }
}

#[inline(always)]
fn common_values(span: &Span) -> [i64; 7] {
    let (lane, name) = (span.lane.0.into(), span.name.0.into());
    [
        lane,
        name,
        span.end_ns,
        span.end_ns.wrapping_sub(span.start_ns),
        span.self_ns,
        span.depth.into(),
        span.flags.into(),
    ]
}

/// The same code with vector comparisons of 64 bits, which baseline x86-64 lacks.
#[target_feature(enable = "avx2,bmi2")]
fn encode_with_avx2(spans: &[Span], encoders: &mut [Encoder; 7], bounds: &mut [i64; 4]) {
    encode(spans, encoders, bounds);
}

/// Also widens `bounds`: the earliest start, the earliest end, the latest end, and the bits of all times.
#[inline(always)]
fn encode(spans: &[Span], encoders: &mut [Encoder; 7], bounds: &mut [i64; 4]) {
    let mut columns = [[0; BLOCK]; 7];
    for block in spans.chunks(BLOCK) {
        for (row, span) in (0..BLOCK).zip(block) {
            for (column, value) in columns.iter_mut().zip(common_values(span)) {
                column[row] = value;
            }
        }
        for (encoder, column) in encoders.iter_mut().zip(&columns) {
            encoder.add_block(column, block.len());
        }
        let [_, _, ends, durations, selves, ..] = &columns;
        let [mut first_start, mut first_end, mut last_end, mut bits] = *bounds;
        for ((&end, &duration), &own) in ends[..block.len()].iter().zip(durations).zip(selves) {
            let start = end.wrapping_sub(duration);
            (first_start, first_end, last_end) =
                (first_start.min(start), first_end.min(end), last_end.max(end));
            bits |= start | end | duration | own;
        }
        *bounds = [first_start, first_end, last_end, bits];
    }
}

fn detail_columns(batch: &Spans) -> impl Iterator<Item = ColumnData> {
    let mut columns = vec![Column::default(); Detail::COLUMNS.len()];
    columns.iter_mut().for_each(|column| column.present.reserve(batch.details.len()));
    batch.details.iter().for_each(|detail| detail.put(&mut columns));
    columns.into_iter().map(|mut column| {
        if !column.present.contains(&1) {
            return ColumnData::Values(column);
        }
        let of_span = |span: &Span| {
            span.detail.checked_sub(1).map_or(0, |index| column.present[index as usize])
        };
        column.present = batch.spans.iter().map(of_span).collect();
        ColumnData::Values(column)
    })
}

/// Replaces the contents of `batch`.
pub fn read_spans(
    group: &Group,
    ids: &IdRanges,
    wanted: Columns,
    batch: &mut Spans,
) -> Result<(), Error> {
    batch.clear();
    let pages = COMMON.iter().map(|name| group.packed_page(name)).collect::<Result<Vec<_>, _>>()?;
    decode(&pages, group.rows, ids, &mut batch.spans).ok_or_else(|| {
        Error::damaged(group.path, "a span has an unknown lane or name, or an impossible time")
    })?;
    if wanted == Columns::WithDetails { read_details(group, ids, |_| true, batch) } else { Ok(()) }
}

/// A block of each column at a time, since whole columns would not fit the processor's cache.
fn decode(pages: &[Bytes], rows: usize, ids: &IdRanges, spans: &mut Vec<Span>) -> Option<()> {
    let mut decoders =
        pages.iter().map(|page| Decoder::new(page, rows)).collect::<Option<Vec<_>>>()?;
    let (mut columns, mut count) = ([[0; BLOCK]; 7], rows.min(1));
    columns.iter_mut().zip(&decoders).for_each(|(column, decoder)| column[0] = decoder.previous);
    loop {
        let [lanes, names, ends, durations, selves, depths, flags] =
            columns.each_ref().map(|column| &column[..count]);
        let all_times = (0..count).fold(0, |all, row| {
            all | ends[row].wrapping_sub(durations[row]) | ends[row] | durations[row] | selves[row]
        });
        let are_below = |stored: &[i64], end: usize| {
            stored.iter().fold(0, |all, &id| all | id | (end as i64 - 1).wrapping_sub(id)) >= 0
        };
        (are_times(all_times)
            && are_below(lanes, ids.lanes.len())
            && are_below(names, ids.names.len()))
        .then_some(())?;
        spans.extend((0..count).map(|row| Span {
            start_ns: ends[row] - durations[row],
            end_ns: ends[row],
            self_ns: selves[row],
            lane: LaneId(ids.lanes.start + lanes[row] as u32),
            name: NameId(ids.names.start + names[row] as u32),
            depth: depths[row] as u16,
            flags: flags[row] as u16,
            detail: 0,
        }));
        count = BLOCK.min(rows - spans.len());
        if count == 0 {
            return Some(());
        }
        decoders.iter_mut().zip(&mut columns).try_for_each(|(it, column)| it.next_block(column))?;
    }
}

/// Adds their details to the spans that [`read_spans`] read without them.
pub fn read_details(
    group: &Group,
    ids: &IdRanges,
    is_needed: impl Fn(&str) -> bool,
    batch: &mut Spans,
) -> Result<(), Error> {
    let mut columns = group.read_some(Detail::COLUMNS, is_needed)?;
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
