//! The values in one row.

use std::borrow::Cow;

use super::columns::{Column, Header};
pub use super::numbers::Problem;
use super::numbers::{self, shows_thousands};
use super::split::Cell;
use crate::spreadsheet;

/// Why a row makes no sense.
#[derive(Clone, Copy)]
pub struct Fault {
    pub place: usize,
    pub problem: Problem,
}

/// A column that the file lacks reads as an empty cell.
pub struct Row<'a> {
    pub header: &'a Header,
    pub(super) bytes: &'a [u8],
    pub(super) cells: &'a [Cell],
}

impl<'a> Row<'a> {
    #[inline]
    pub fn at(&self, place: usize) -> &'a [u8] {
        self.cells.get(place).map_or(&[], |cell| cell.bytes(self.bytes))
    }

    /// For a cell in which padding means nothing.
    #[inline]
    pub fn word(&self, column: Column) -> &'a [u8] {
        self.at(self.header.place(column)).trim_ascii()
    }

    #[inline]
    pub fn text(&self, column: Column) -> Cow<'a, [u8]> {
        self.text_at(self.header.place(column))
    }

    #[inline]
    pub fn text_at(&self, place: usize) -> Cow<'a, [u8]> {
        let text = spreadsheet::original(self.at(place));
        self.cells.get(place).map_or(text.into(), |cell| cell.unescape(text))
    }

    pub fn fault(&self, column: Column, problem: Problem) -> Fault {
        Fault { place: self.header.place(column), problem }
    }

    #[inline(always)]
    pub fn number<T: TryFrom<u64>>(&self, column: Column) -> Result<Option<T>, Fault> {
        self.number_at(self.header.place(column))
    }

    #[inline(always)]
    pub fn number_at<T: TryFrom<u64>>(&self, place: usize) -> Result<Option<T>, Fault> {
        let Some(cell) = self.cells.get(place) else { return Ok(None) };
        match cell.plain_number(self.bytes).map(T::try_from) {
            Some(Ok(number)) => Ok(Some(number)),
            _ => self.unusual_number(place),
        }
    }

    #[cold]
    fn unusual_number<T: TryFrom<u64>>(&self, place: usize) -> Result<Option<T>, Fault> {
        let cell = self.at(place);
        if cell.trim_ascii().is_empty() {
            return Ok(None);
        }
        let number = numbers::integer(cell, |mark| self.is_thousands(mark, place, None));
        let number = number.and_then(|number| number.try_into().map_err(|_| Problem::OutOfRange));
        number.map(Some).map_err(|problem| Fault { place, problem })
    }

    #[inline]
    pub fn required<T: TryFrom<u64>>(&self, column: Column) -> Result<T, Fault> {
        self.number(column)?.ok_or_else(|| self.fault(column, Problem::Empty))
    }

    /// A launch whose counters were read need not have been timed.
    pub fn times_if_measured(&self) -> Result<Option<(i64, i64)>, Fault> {
        let times = self.number(Column::Start)?.zip(self.number(Column::End)?);
        Ok(times.filter(|&times| times != (0, 0)))
    }

    pub fn real_at(&self, place: usize) -> Result<f64, Fault> {
        let number = match self.at(place).trim_ascii() {
            [] => Err(Problem::Empty),
            cell => numbers::real(cell, |mark| self.is_thousands(mark, place, Some(false))),
        };
        number.map_err(|problem| Fault { place, problem })
    }

    /// What a point or a comma means at `place`, by the row's whole numbers, or else by the
    /// separator: where commas separate cells, they are not decimal commas.
    fn is_thousands(&self, mark: char, place: usize, otherwise: Option<bool>) -> Option<bool> {
        use Column::*;
        let is_shown = |mark| {
            [Start, SampleTime, Grid, Process, Thread].iter().any(|&column| {
                self.header.place(column) != place && shows_thousands(self.word(column), mark)
            })
        };
        match ['.', ','].into_iter().find(|&mark| is_shown(mark)) {
            Some(shown) => Some(mark == shown),
            None if self.header.separator == b',' => Some(mark == ','),
            None => otherwise,
        }
    }
}
