//! The cells of a file's rows as numbers and names, and what is wrong with them.

use std::collections::BTreeMap;

use longpole_formats::csv_numbers::{self as numbers, Problem};
use longpole_formats::csv_split::{self as split, Cell, End};
use longpole_formats::spreadsheet;
use memchr::memchr_iter;

use super::sheet::Sheet;
use crate::{Error, Place};

pub const USE_THE_ORIGINAL: &str = "Use the file as the profiler wrote it. To edit it in a spreadsheet, import every column as text";
/// A spreadsheet keeps this many digits, and shows at most the second number in exponent form.
const DIGITS_KEPT: usize = 15;
const DIGITS_SHOWN: usize = 8;
const NO_VALUE: [&str; 6] = ["", "nan", "na", "n/a", "none", "null"];

/// What is worth a warning, once in a file.
#[derive(Default)]
pub struct Doubts {
    /// By what they say of a cell.
    warnings: BTreeMap<&'static str, String>,
    times: usize,
    /// Of those, the ones that are too long for a spreadsheet and end in zeros.
    round_times: usize,
}

impl Doubts {
    pub fn absorb(&mut self, later: Self) {
        later
            .warnings
            .into_iter()
            .for_each(|(kind, warning)| _ = self.warnings.entry(kind).or_insert(warning));
        (self.times, self.round_times) =
            (self.times + later.times, self.round_times + later.round_times);
    }

    pub fn into_warnings(self, first_row: &Place) -> impl Iterator<Item = String> + use<> {
        let cause = format!(
            "every time ends in zeros after {DIGITS_KEPT} digits, as if a spreadsheet had rounded it, so durations may be off"
        );
        let are_rounded = self.times >= 4 && self.times == self.round_times;
        self.warnings
            .into_values()
            .chain(are_rounded.then(|| first_row.error(cause, USE_THE_ORIGINAL).to_string()))
    }
}

/// The rows of one block, and the cells of the present one.
pub struct Rows<'a> {
    sheet: &'a Sheet,
    bytes: &'a [u8],
    first_line: usize,
    start: usize,
    next: usize,
    cells: Vec<Cell>,
    /// The file ends in this row's last cell, which may have been cut.
    is_unended: bool,
    pub doubts: Doubts,
}

impl<'a> Rows<'a> {
    pub fn new(sheet: &'a Sheet, bytes: &'a [u8], first_line: usize) -> Self {
        let (cells, doubts) = Default::default();
        Self { sheet, bytes, first_line, start: 0, next: 0, cells, is_unended: false, doubts }
    }

    /// Moves to the next row, past blank ones and repeats of the header.
    pub fn advance(&mut self) -> Result<bool, Error> {
        let Sheet { separator, titles, .. } = self.sheet;
        while self.next < self.bytes.len() {
            self.start = self.next;
            self.cells.clear();
            let end =
                split::strictly(self.bytes, self.start, *separator, titles.len(), &mut self.cells);
            self.next = if let End::Line(next) = end { next } else { self.bytes.len() };
            self.is_unended = end == End::Bytes;
            let cause = match end {
                End::InQuotes => {
                    "a quote is never closed, so the file is truncated or damaged".into()
                }
                End::Malformed => format!(
                    "the row has a stray quote, or more cells than the header's {}",
                    titles.len()
                ),
                _ if self.cells.iter().all(Cell::is_empty) => continue,
                _ if self.cells.len() < titles.len() => {
                    let what = if self.is_unended {
                        "the file is truncated: this last row"
                    } else {
                        "the row"
                    };
                    format!(
                        "{what} has {} cells, and the header has {}",
                        self.cells.len(),
                        titles.len()
                    )
                }
                _ if (0..2).all(|place| self.bytes(place) == titles[place].as_bytes()) => continue,
                _ => return Ok(true),
            };
            return Err(self.place().error(
                cause,
                "Restore the file from a copy, or remove that line to analyse the rest",
            ));
        }
        Ok(false)
    }

    pub fn place(&self) -> Place {
        let line_end = if self.bytes.contains(&b'\n') { b'\n' } else { b'\r' };
        self.sheet
            .file
            .at(self.first_line + memchr_iter(line_end, &self.bytes[..self.start]).count())
    }

    #[inline]
    pub fn bytes(&self, place: usize) -> &'a [u8] {
        self.cells[place].bytes(self.bytes)
    }

    pub fn text(&self, place: usize) -> String {
        let bytes = self.cells[place].unescape(self.bytes(place));
        longpole_trace::text::from_bytes(spreadsheet::original(bytes.trim_ascii()))
    }

    /// No more rows are in this block; about so many are in the file, unless it is compressed.
    pub fn most_in_block_and_file(&self) -> (usize, usize) {
        let lines = memchr_iter(b'\n', self.bytes).count() + memchr_iter(b'\r', self.bytes).count();
        let most = 1 + lines.min(self.bytes.len() / self.sheet.titles.len());
        (most, most * self.sheet.size.div_ceil(self.bytes.len().max(1)))
    }

    /// For the cells that need no care, which nearly all are.
    #[inline(always)]
    pub fn plain_count(&self, place: usize) -> Option<u64> {
        let with_point = || numbers::plain(self.bytes(place).strip_suffix(b".0")?);
        let count = self.cells[place].plain_number(self.bytes);
        if count.is_some() { count } else { with_point() }.filter(|_| !self.is_unended)
    }

    /// NaN if the cell is empty.
    pub fn count(&mut self, place: usize) -> Result<f64, Error> {
        self.plain_count(place).map_or_else(|| self.unusual_count(place), |count| Ok(count as f64))
    }

    #[cold]
    fn unusual_count(&mut self, place: usize) -> Result<f64, Error> {
        let count = self.number(place, true)?;
        if has_lost_digits(self.bytes(place), count) {
            self.doubt(
                place,
                "has been rounded, as a spreadsheet does, so figures made of it are rough",
            );
        } else if self.is_unended && place + 1 == self.cells.len() {
            self.doubt(
                place,
                "ends the file with no line end, so it is too small if the file was truncated",
            );
        }
        Ok(count)
    }

    pub fn real(&self, place: usize) -> Result<f64, Error> {
        self.number(place, false)
    }

    pub fn id(&mut self, place: usize) -> Result<u64, Error> {
        match self.count(place)? {
            id @ 0.0.. if id.fract() == 0.0 => Ok(id as u64),
            _ => Err(self.fault(place, "is not an id")),
        }
    }

    fn number(&self, place: usize, is_whole: bool) -> Result<f64, Error> {
        let cell = self.bytes(place);
        if NO_VALUE.iter().any(|word| cell.trim_ascii().eq_ignore_ascii_case(word.as_bytes())) {
            return Ok(f64::NAN);
        }
        let is_thousands = |mark| match self.sheet.separator {
            b',' => Some(mark == ','),
            _ => (is_whole && !cell.ends_with(b"000")).then_some(true),
        };
        match numbers::real(cell, is_thousands) {
            Ok(number) if number.is_finite() => Ok(number),
            Err(Problem::Ambiguous) => Err(self.fault(place, "may have thousands or decimals")),
            _ => Err(self.fault(place, "is not a number")),
        }
    }

    /// From one cell's time to another's, in nanoseconds. NaN if that cannot be known.
    pub fn duration(&mut self, (start, end): (usize, usize)) -> Result<f64, Error> {
        let cells = [start, end].map(|place| self.bytes(place));
        self.doubts.times += 2;
        let exact = |cell: &[u8]| {
            let is_long = cell.len() > DIGITS_KEPT + 2 && !cell.iter().any(u8::is_ascii_alphabetic);
            let marked =
                || numbers::integer(cell, |_| Some(true)).ok().filter(|&time| time >> 53 != 0);
            numbers::plain(cell).or_else(|| is_long.then(marked)?)
        };
        let duration = match cells.map(exact) {
            // Times since 1970 are too large for an f64.
            [Some(start), Some(end)] => {
                let is_round = |cell: &&&[u8]| {
                    cell.len() > DIGITS_KEPT
                        && cell[DIGITS_KEPT..].iter().all(|&digit| digit == b'0')
                };
                self.doubts.round_times += cells.iter().filter(is_round).count();
                (i128::from(end) - i128::from(start)) as f64
            }
            _ => {
                let times = [self.number(start, true)?, self.number(end, true)?];
                if let Some(lost) = (0..2).find(|&side| has_lost_digits(cells[side], times[side])) {
                    self.doubt(
                        [start, end][lost],
                        "has been rounded, as a spreadsheet does, so the durations are lost",
                    );
                    return Ok(if times[0] == times[1] { 0.0 } else { f64::NAN });
                }
                let time = |side: usize| as_pandas_reads(cells[side]).unwrap_or(times[side]);
                time(1) - time(0)
            }
        };
        if duration < 0.0 {
            self.doubt(end, "is before the dispatch's start, so the file is truncated or damaged and the dispatch has no duration");
            return Ok(f64::NAN);
        }
        Ok(duration)
    }

    fn fault(&self, place: usize, what: &str) -> Error {
        let value: String = String::from_utf8_lossy(self.bytes(place)).chars().take(40).collect();
        self.place().error(
            format!("{value:?} in column {} {what}", self.sheet.titles[place]),
            USE_THE_ORIGINAL,
        )
    }

    fn doubt(&mut self, place: usize, what: &'static str) {
        if !self.doubts.warnings.contains_key(what) {
            self.doubts.warnings.insert(what, self.fault(place, what).to_string());
        }
    }
}

/// Such as `8.1097E+14`.
fn has_lost_digits(cell: &[u8], value: f64) -> bool {
    let Some(exponent) = cell.iter().position(|byte| byte.eq_ignore_ascii_case(&b'e')) else {
        return false;
    };
    let digits = cell[..exponent].iter().filter(|byte| byte.is_ascii_digit()).count();
    digits <= DIGITS_SHOWN && value.abs() >= 10f64.powi(digits as i32)
}

/// Times that were averaged over passes have more digits than an f64 keeps, so how they are rounded decides
/// a duration's last half nanosecond. This is rocprof-compute's way: digit by digit, and 17 of them at most.
fn as_pandas_reads(cell: &[u8]) -> Option<f64> {
    const MOST_DIGITS: usize = 17;
    let point = cell
        .iter()
        .position(|&byte| byte == b'.')
        .filter(|point| (12..MOST_DIGITS).contains(point))?;
    let digits = || cell[..point].iter().chain(&cell[point + 1..]);
    let whole = digits()
        .take(MOST_DIGITS)
        .fold(0.0, |number, digit| number * 10.0 + f64::from(digit & 0xf));
    let decimals = digits().count().min(MOST_DIGITS) - point;
    digits().all(u8::is_ascii_digit).then(|| whole / 10f64.powi(decimals as i32))
}
