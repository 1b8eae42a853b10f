//! Writes the cells of one file as rocprofv3 does: texts in quotes, and numbers bare.

use std::io;

use crate::spreadsheet::quoted;
use crate::write_behind::WriteBehind;
use crate::{Output, rocprofv3};

pub struct Sheet {
    file: WriteBehind,
    rows: Cells,
}

impl Sheet {
    pub fn create<'a>(
        output: &Output,
        kind: &str,
        titles: impl IntoIterator<Item = &'a str>,
    ) -> io::Result<Self> {
        let file = WriteBehind::new(output.create(&format!("_{kind}.csv"))?);
        let mut sheet = Self { file, rows: Cells::default() };
        sheet.row(|cells| titles.into_iter().for_each(|title| cells.word(title))).map(|()| sheet)
    }

    pub fn row(&mut self, fill: impl FnOnce(&mut Cells)) -> io::Result<()> {
        self.rows.row(fill);
        self.file.take_if_full(&mut self.rows.buffer)
    }

    /// Leaves `rows` empty.
    pub fn append(&mut self, rows: &mut Cells) -> io::Result<()> {
        self.rows.buffer.append(&mut rows.buffer);
        self.file.take_if_full(&mut self.rows.buffer)
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.finish(&self.rows.buffer)
    }
}

#[derive(Default)]
pub struct Cells {
    /// Each cell is followed by a comma, which the end of its row replaces.
    buffer: Vec<u8>,
}

impl Cells {
    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    #[inline]
    pub fn row(&mut self, fill: impl FnOnce(&mut Self)) {
        fill(self);
        self.buffer.pop();
        self.buffer.push(b'\n');
    }

    #[inline]
    pub fn verbatim(&mut self, cell: &str) {
        self.buffer.extend_from_slice(cell.as_bytes());
        self.buffer.push(b',');
    }

    /// For our own texts, which need no escaping.
    #[inline]
    pub fn word(&mut self, word: &str) {
        self.buffer.push(b'"');
        self.buffer.extend_from_slice(word.as_bytes());
        self.buffer.extend_from_slice(b"\",");
    }

    pub fn text(&mut self, text: Option<&str>) {
        self.verbatim(&quoted(text.unwrap_or_default()));
    }

    #[inline]
    pub fn number(&mut self, number: impl itoa::Integer) {
        self.verbatim(itoa::Buffer::new().format(number));
    }

    #[inline]
    pub fn if_measured(&mut self, number: Option<impl itoa::Integer>) {
        match number {
            Some(number) => self.number(number),
            None => self.verbatim(""),
        }
    }

    pub fn real(&mut self, number: f64) {
        match number >= 1.0 {
            true => self.verbatim(&format!("{number:.6}")),
            false => self.verbatim(&rocprofv3::scientific(number, 8)),
        }
    }
}
