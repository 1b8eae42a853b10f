//! Splits a line into cells. A CSV library cannot, since rocprofv3 does not escape quotes.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter, memchr2, memchr2_iter, memmem};

/// How far the end of a text with bare quotes is looked for.
const MOST_LINES_IN_TEXT: usize = 100;
const MOST_SEPARATORS_IN_TEXT: usize = 10_000;
const WINDOW: usize = u64::BITS as usize;

#[derive(Clone, Copy)]
pub struct Cell {
    pub start: usize,
    pub end: usize,
    has_doubled_quotes: bool,
}

impl Cell {
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Without the quotes or the padding around it.
    #[inline]
    pub fn bytes<'a>(&self, line: &'a [u8]) -> &'a [u8] {
        &line[self.start..self.end]
    }

    /// Its number, if it holds nothing but digits.
    #[inline(always)]
    pub fn plain_number(&self, line: &[u8]) -> Option<u64> {
        super::numbers::plain_at_start(&line[self.start..], self.end - self.start)
    }

    #[inline]
    pub fn unescape<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if !self.has_doubled_quotes {
            return bytes.into();
        }
        let mut is_second = true;
        let is_kept = |&byte: &u8| {
            is_second ^= byte == b'"';
            byte != b'"' || is_second
        };
        bytes.iter().copied().filter(is_kept).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// The next line starts here.
    Line(usize),
    /// The bytes ran out first.
    Bytes,
    InQuotes,
    Malformed,
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub separator: u8,
    pub width: usize,
    /// The place of the one cell that may hold any text.
    pub free_text: Option<usize>,
}

/// With its line end.
pub fn line_length(bytes: &[u8]) -> Option<usize> {
    memchr2(b'\n', b'\r', bytes).map(|end| end + 1 + usize::from(bytes[end..].starts_with(b"\r\n")))
}

/// Reads proper CSV from `at`, and adds to `cells`. Those past `width` must be empty.
#[inline]
pub fn strictly(
    bytes: &[u8],
    mut at: usize,
    separator: u8,
    width: usize,
    cells: &mut Vec<Cell>,
) -> End {
    loop {
        if width.saturating_sub(cells.len()) >= WINDOW {
            at = many_numbers(bytes, at, separator, width, cells);
        }
        while cells.len() < width
            && let Some(length) = short_number(bytes, at, separator)
        {
            cells.push(Cell { start: at, end: at + length, has_doubled_quotes: false });
            at += length + 1;
        }
        at = past_spaces(bytes, at);
        let mut cell = Cell { start: at, end: at, has_doubled_quotes: false };
        if bytes.get(at) == Some(&b'"') {
            (cell.start, cell.end) = (at + 1, at + 1);
            loop {
                let Some(length) = memchr(b'"', &bytes[cell.end..]) else { return End::InQuotes };
                cell.end += length;
                if bytes.get(cell.end + 1) != Some(&b'"') {
                    break;
                }
                (cell.end, cell.has_doubled_quotes) = (cell.end + 2, true);
            }
            at = past_spaces(bytes, cell.end + 1);
        } else {
            at = end_of_bare_cell(bytes, at, separator);
            cell.end = cell.start + bytes[cell.start..at].trim_ascii_end().len();
        }
        if cells.len() < width {
            cells.push(cell);
        } else if !cell.is_empty() {
            return End::Malformed;
        }
        match bytes.get(at) {
            Some(&byte) if byte == separator => at += 1,
            Some(b'\r') if bytes.get(at + 1) == Some(&b'\n') => return End::Line(at + 2),
            Some(b'\n' | b'\r') => return End::Line(at + 1),
            Some(_) => return End::Malformed,
            None => return End::Bytes,
        }
    }
}

/// Takes bare whole numbers a window at a time, since a workload's rows have thousands. Returns where they end.
#[inline(never)]
fn many_numbers(
    bytes: &[u8],
    mut at: usize,
    separator: u8,
    width: usize,
    cells: &mut Vec<Cell>,
) -> usize {
    while width - cells.len() >= WINDOW
        && let Some(window) = bytes.get(at..).and_then(<[u8]>::first_chunk)
    {
        let others = places(window, |byte| !byte.is_ascii_digit() & (byte != separator));
        let mut ends = places(window, |byte| byte == separator) & others.wrapping_sub(1) & !others;
        let first = at;
        cells.extend((0..ends.count_ones()).map(|_| {
            let cell = Cell {
                start: at,
                end: first + ends.trailing_zeros() as usize,
                has_doubled_quotes: false,
            };
            (at, ends) = (cell.end + 1, ends & (ends - 1));
            cell
        }));
        if others != 0 || at == first {
            break;
        }
    }
    at
}

/// A bit for each byte that `is_wanted`. The compiler makes vector instructions of the first line.
#[inline(always)]
fn places(window: &[u8; WINDOW], is_wanted: impl Fn(u8) -> bool) -> u64 {
    let flags: [u8; WINDOW] = std::array::from_fn(|at| u8::from(is_wanted(window[at])));
    let gather =
        |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |bits, flags| bits << 8 | gather(flags))
}

/// The length of a cell of up to three digits, which most of a kernel's cells are.
#[inline]
fn short_number(bytes: &[u8], at: usize, separator: u8) -> Option<usize> {
    let next: &[u8; 4] = bytes.get(at..)?.first_chunk()?;
    let length = next.iter().position(|byte| !byte.is_ascii_digit())?;
    (next[length] == separator).then_some(length)
}

#[inline]
fn past_spaces(bytes: &[u8], mut at: usize) -> usize {
    while bytes.get(at) == Some(&b' ') {
        at += 1;
    }
    at
}

/// Bare cells are numbers, too short for `memchr` to pay. This looks at eight bytes at a time.
#[inline]
fn end_of_bare_cell(bytes: &[u8], mut at: usize, separator: u8) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    while let Some(&chunk) = bytes[at..].first_chunk() {
        let find = |byte: u8| {
            let word = u64::from_le_bytes(chunk) ^ (ONES * u64::from(byte));
            word.wrapping_sub(ONES) & !word & (ONES << 7)
        };
        let found = find(separator) | find(b'\n') | find(b'\r');
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + bytes[at..].iter().take_while(|byte| ![separator, b'\n', b'\r'].contains(byte)).count()
}

/// For a line that is not proper CSV: its free text ends where the cells after it come out right.
/// `cells` holds what [`strictly`] made of the line.
pub(crate) fn leniently(bytes: &[u8], shape: Shape, cells: &mut Vec<Cell>) -> Option<End> {
    let Shape { separator, width, free_text } = shape;
    let (place, mut start) = (free_text?, 0);
    if let Some(before) = place.checked_sub(1) {
        start = cells.get(before)?.end;
        start = past_spaces(bytes, start + usize::from(bytes.get(start) == Some(&b'"'))) + 1;
        bytes.get(start - 1).filter(|&&byte| byte == separator)?;
    }
    start = past_spaces(bytes, start);
    let is_quoted = *bytes.get(start)? == b'"';
    start += usize::from(is_quoted);
    let mut lines = 0;
    for length in memchr2_iter(separator, b'\n', &bytes[start..]).take(MOST_SEPARATORS_IN_TEXT) {
        let (text, next) = (&bytes[start..start + length], start + length + 1);
        if bytes[next - 1] == b'\n' {
            lines += 1;
            if !is_quoted || lines > MOST_LINES_IN_TEXT || is_row_like(&bytes[next..], bytes, shape)
            {
                return None;
            }
            continue;
        }
        let text = match is_quoted {
            true => text.strip_suffix(b"\""),
            // A text that ends in a bare number has swallowed the next cell.
            false => Some(text).filter(|text| {
                let last_part = text.iter().rev().take_while(|&&byte| byte != separator);
                !last_part.into_iter().all(u8::is_ascii_digit)
            }),
        };
        let Some(text) = text else { continue };
        cells.truncate(place);
        cells.push(Cell { start, end: start + text.len(), has_doubled_quotes: false });
        let end = strictly(bytes, next, separator, width, cells);
        if matches!(end, End::Line(_) | End::Bytes) && cells.len() == width {
            return (!joins_two_rows(text, bytes, shape)).then_some(end);
        }
    }
    None
}

/// Rows that have run together would pass for one row with a strange text. That text would hold the
/// start of a row's kind, or if rows start with a number, a row's worth of cells.
fn joins_two_rows(text: &[u8], row: &[u8], Shape { separator, width, free_text }: Shape) -> bool {
    match row.get(..5) {
        Some(start @ [b'"', ..]) if free_text > Some(0) => memmem::find(text, start).is_some(),
        _ => {
            let ends_a_text = |it: &[u8]| it[..2] == [b'"', separator] && it[2].is_ascii_digit();
            text.windows(3).any(ends_a_text) && memchr_iter(separator, text).count() + 1 >= width
        }
    }
}

fn is_row_like(line: &[u8], row: &[u8], shape: Shape) -> bool {
    let mut cells = Vec::new();
    let end = strictly(line, 0, shape.separator, shape.width, &mut cells);
    let starts_alike = line.starts_with(b"\"") == row.starts_with(b"\"");
    starts_alike && end != End::Malformed && cells.len() == shape.width
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_wide_row_has_the_cells_and_numbers_that_it_was_made_of(
            written in prop::collection::vec(prop_oneof![20 => "[0-9]{0,4}", 5 => "[0-9]{5,19}", 1 => "[0-9]{0,9}[/:.é][0-9]{0,70}"], 1..400)
        ) {
            let (line, mut cells) = (written.join(";") + "\n1;2", Vec::new());
            let end = strictly(line.as_bytes(), 0, b';', written.len(), &mut cells);
            prop_assert!(end == End::Line(line.len() - 3) && cells.len() == written.len());
            for (cell, text) in cells.iter().zip(&written) {
                prop_assert_eq!(cell.bytes(line.as_bytes()), text.as_bytes());
                prop_assert_eq!(cell.plain_number(line.as_bytes()), text.parse().ok());
            }
        }
    }
}
