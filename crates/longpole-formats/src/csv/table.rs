//! Streams the rows of a file, and accounts for those that make no sense.

use std::io::Read;

use longpole_trace::Health;

use super::columns::{Column, Header};
use super::numbers::RoundedTimes;
use super::row::{Fault, Problem, Row};
use super::split::{self, Cell, End};
use crate::Error;
use crate::input::Input;
use crate::limits::LONGEST_ITEM_BYTES;

const CHUNK_BYTES: usize = 1 << 18;
/// How much is read before a line is given up as damaged.
const LOOKAHEAD_BYTES: usize = 1 << 20;
const USE_THE_ORIGINAL: &str = "Give the file as the profiler wrote it. To edit it in a spreadsheet, import every column as text";

pub struct Table<'a> {
    pub input: &'a Input,
    pub header: Header,
}

/// How the reading of some files went.
#[derive(Default)]
pub struct Tally {
    pub good_rows: u64,
    health: Health,
    first_fault: Option<Error>,
}

impl Tally {
    /// Bad rows are a warning among good ones, and an error if there is nothing else.
    pub fn settle(self, health: &mut Health) -> Result<(), Error> {
        health.absorb(self.health);
        self.first_fault.filter(|_| self.good_rows == 0).map_or(Ok(()), Err)
    }
}

impl<'a> Table<'a> {
    pub fn new(input: &'a Input) -> Option<Self> {
        Some(Self { input, header: Header::find(&input.head)? })
    }

    pub fn require(&self, columns: &[Column]) -> Result<(), Error> {
        let Some(missing) = columns.iter().find(|&&column| !self.header.has(column)) else {
            return Ok(());
        };
        let cause = format!("it has no {} column", missing.title());
        Err(Error::input(&self.input.path, cause, "Give the file as the profiler wrote it"))
    }

    /// `visit` must add nothing of a row that it refuses.
    pub fn read(
        &self,
        tally: &mut Tally,
        mut visit: impl FnMut(&Row) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let (header, shape) = (&self.header, self.header.shape());
        let mut buffer = Buffer::new(self)?;
        let (mut cells, mut bad_rows) = (Vec::new(), BadRows::default());
        let (mut last_column, mut rounded) = (LastColumn::default(), RoundedTimes::default());
        if !matches!(self.input.head[..header.length].last(), Some(b'\n' | b'\r')) {
            self.input.warn_of_truncation(&mut tally.health);
        }
        while let Some(line) = buffer.next_line(&shape, &mut cells)? {
            let row = Row { header, bytes: buffer.rest(), cells: &cells };
            let length = match line {
                Line::Blank(length) => length,
                Line::Damaged(length) => {
                    let cause = || format!("it does not have the header's {} cells", shape.width);
                    bad_rows.add(|| format!("line {}: {}", buffer.line_number(), cause()));
                    length
                }
                Line::Row(length) => {
                    match visit(&row) {
                        Ok(()) => tally.good_rows += 1,
                        Err(fault) => self.refuse(&row, fault, &buffer, &mut bad_rows)?,
                    }
                    last_column.note(row.at(shape.width - 1));
                    if !rounded.is_ruled_out {
                        let times = Column::TIMES.map(|column| row.number(column).ok().flatten());
                        times.into_iter().flatten().for_each(|time| rounded.add(time));
                    }
                    length
                }
                Line::Unended if !self.input.gzip_is_cut() => {
                    match last_column.judge(row).map(|row| (visit(&row), row)) {
                        Some((Ok(()), row)) => {
                            tally.good_rows += 1;
                            if row.cells.len() < shape.width {
                                tally.health.warn(self.doubt());
                            }
                        }
                        Some((Err(fault), row)) if row.cells.len() == shape.width => {
                            self.refuse(&row, fault, &buffer, &mut bad_rows)?
                        }
                        _ => self.input.warn_of_truncation(&mut tally.health),
                    }
                    break;
                }
                Line::Unended | Line::Cut => {
                    self.input.warn_of_truncation(&mut tally.health);
                    break;
                }
            };
            buffer.start += length;
        }
        if rounded.is_certain(header.was_saved_again) {
            let column = header.first_of(&Column::TIMES).map_or("", Column::title);
            let cause = format!(
                "from line {} on, column {column}: every time has been rounded to 15 digits, as a spreadsheet does, so digits were lost",
                Buffer::new(self)?.line_number()
            );
            return Err(Error::input(&self.input.path, cause, USE_THE_ORIGINAL));
        }
        bad_rows.report(self.input, tally);
        Ok(())
    }

    fn doubt(&self) -> String {
        format!(
            "{} may be truncated: its last line has no line end, so that line's {} was left out",
            self.input.path.display(),
            self.header.titles.last().map_or("", |title| title)
        )
    }

    #[cold]
    fn refuse(
        &self,
        row: &Row,
        Fault { place, problem }: Fault,
        buffer: &Buffer,
        bad_rows: &mut BadRows,
    ) -> Result<(), Error> {
        let (title, cell) = (self.header.titles.get(place).map_or("", |it| it), row.at(place));
        let describe = || {
            let value: String = String::from_utf8_lossy(cell).chars().take(40).collect();
            let what = match problem {
                Problem::Empty => "it is empty".into(),
                Problem::NotANumber => format!("{value:?} is not a number"),
                Problem::NotWhole => format!("{value:?} is not a whole number"),
                Problem::OutOfRange => format!("{value:?} is out of range"),
                Problem::NotAnAgent => format!("{value:?} names no agent"),
                Problem::DigitsLost => {
                    format!(
                        "{value:?} has been rounded, as a spreadsheet does, so digits were lost"
                    )
                }
                Problem::Ambiguous => format!("{value:?} may have thousands or decimals"),
            };
            format!("line {}, column {title}: {what}", buffer.line_number())
        };
        if matches!(problem, Problem::DigitsLost | Problem::Ambiguous) {
            return Err(Error::input(&self.input.path, describe(), USE_THE_ORIGINAL));
        }
        // Files that were joined repeat their header.
        if cell.is_empty() || cell != title.as_bytes() {
            bad_rows.add(describe);
        }
        Ok(())
    }
}

#[derive(Default)]
struct BadRows {
    count: u64,
    first: Option<String>,
}

impl BadRows {
    fn add(&mut self, describe: impl FnOnce() -> String) {
        self.count += 1;
        self.first.get_or_insert_with(describe);
    }

    fn report(self, input: &Input, tally: &mut Tally) {
        let Self { count, first: Some(first) } = self else { return };
        tally.health.invalid += count;
        tally.health.warn(format!(
            "{}: rows that make no sense were left out: {count}. The first is on {first}",
            input.path.display()
        ));
        let cause = format!("no row makes sense; the first is on {first}");
        tally.first_fault.get_or_insert(Error::input(&input.path, cause, USE_THE_ORIGINAL));
    }
}

/// What the rows so far have ended in, to judge a last row that has no line end.
#[derive(Default)]
struct LastColumn {
    previous: Option<Vec<u8>>,
    widest: usize,
}

impl LastColumn {
    #[inline]
    fn note(&mut self, cell: &[u8]) {
        cell.clone_into(self.previous.get_or_insert_default());
        self.widest = self.widest.max(cell.len());
    }

    /// The row if it is evidently whole, or else the row without its last cell if that will do.
    fn judge<'a>(&self, row: Row<'a>) -> Option<Row<'a>> {
        let (last, others) = row.cells.split_last()?;
        let cell = last.bytes(row.bytes);
        let Some(column) = Column::titled(row.header.titles.last()?) else { return Some(row) };
        if last.end < row.bytes.len() {
            Some(row)
        } else if Column::TIMES.contains(&column) {
            let other = if column == Column::Start { Column::End } else { Column::Start };
            let expected = row.word(other).len().max(self.previous.as_ref().map_or(0, Vec::len));
            (expected > 0 && cell.len() >= expected).then_some(row)
        } else if self.previous.as_deref() == Some(cell) && cell.len() == self.widest {
            Some(row)
        } else {
            use Column::*;
            let is_detail = [GridZ, Correlation, WaveCount, Bytes, Stream].contains(&column);
            (is_detail && !cell.is_empty()).then_some(Row { cells: others, ..row })
        }
    }
}

/// With its length, if more may follow.
enum Line {
    Row(usize),
    Blank(usize),
    Damaged(usize),
    /// It has all of its cells, but no line end.
    Unended,
    Cut,
}

struct Buffer<'a> {
    input: &'a Input,
    contents: Box<dyn Read + 'a>,
    bytes: Vec<u8>,
    /// Of the next line.
    start: usize,
    has_all: bool,
    line_end: u8,
    lines_dropped: usize,
}

impl<'a> Buffer<'a> {
    fn new(&Table { input, ref header }: &Table<'a>) -> Result<Self, Error> {
        let mut buffer = Self {
            input,
            contents: input.open()?,
            bytes: Vec::new(),
            start: 0,
            has_all: false,
            line_end: if input.head.contains(&b'\n') { b'\n' } else { b'\r' },
            lines_dropped: 0,
        };
        buffer.read_more()?;
        buffer.start = header.length.min(buffer.bytes.len());
        Ok(buffer)
    }

    #[inline]
    fn rest(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    fn line_number(&self) -> usize {
        1 + self.lines_dropped
            + memchr::memchr_iter(self.line_end, &self.bytes[..self.start]).count()
    }

    fn read_more(&mut self) -> Result<(), Error> {
        self.lines_dropped = self.line_number() - 1;
        self.bytes.drain(..std::mem::take(&mut self.start));
        if self.bytes.len() > LONGEST_ITEM_BYTES {
            let cause = format!("the row on line {} never ends", self.line_number());
            return Err(Error::damaged(&self.input.path, cause));
        }
        let wanted = CHUNK_BYTES.max(self.bytes.len());
        self.bytes.reserve(wanted);
        let read = self.contents.by_ref().take(wanted as u64).read_to_end(&mut self.bytes);
        self.has_all = read.map_err(Error::reading(&self.input.path))? < wanted;
        Ok(())
    }

    /// The line at `start`, which the caller moves on.
    #[inline]
    fn next_line(
        &mut self,
        shape: &split::Shape,
        cells: &mut Vec<Cell>,
    ) -> Result<Option<Line>, Error> {
        loop {
            let rest = self.rest();
            cells.clear();
            let mut end = split::strictly(rest, 0, shape.separator, shape.width, cells);
            let is_split = matches!(end, End::Line(_) | End::Bytes);
            let is_blank = is_split && cells.iter().all(Cell::is_empty);
            let ran_out = matches!(end, End::Bytes | End::InQuotes) && !self.has_all;
            if !(ran_out || is_blank || is_split && cells.len() == shape.width) {
                end = split::leniently(rest, *shape, cells).unwrap_or(End::Malformed);
            }
            return Ok(match end {
                End::Line(length) if is_blank => Some(Line::Blank(length)),
                End::Line(length) => Some(Line::Row(length)),
                End::Bytes if self.has_all => (!is_blank).then_some(Line::Unended),
                End::Malformed
                    if self.has_all
                        || rest.len() >= LOOKAHEAD_BYTES && split::line_length(rest).is_some() =>
                {
                    Some(split::line_length(rest).map_or(Line::Cut, Line::Damaged))
                }
                _ => {
                    self.read_more()?;
                    continue;
                }
            });
        }
    }
}
