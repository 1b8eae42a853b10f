//! A workload's CSV file, as the profiler wrote it or as a spreadsheet saved it, read on all cores.

use std::io::Read;
use std::path::Path;

use longpole_formats::Input;
use longpole_formats::csv_split::{self as split, End};
use longpole_formats::limits::LONGEST_ITEM_BYTES;
use memchr::{memchr_iter, memrchr_iter};
use rayon::prelude::*;

use super::column_key;
use super::rows::{Doubts, Rows, USE_THE_ORIGINAL};
use crate::{Error, Place};

const BLOCK_BYTES: usize = 1 << 20;
const MOST_LINES_ABOVE: usize = 20;
const RESTORE: &str = "Restore the file from a copy, or profile again";

pub struct Sheet {
    pub file: Place,
    pub titles: Vec<String>,
    pub keys: Vec<String>,
    pub separator: u8,
    /// Of the file, in bytes.
    pub size: usize,
    input: Input,
    /// Where the rows begin.
    header_bytes: usize,
    header_line: usize,
}

impl Sheet {
    /// The header is the first line with a column of one of those keys. `title` names such a column.
    pub fn open(path: &Path, keys: &[&str], title: &str) -> Result<Self, Error> {
        let (input, file) = (Input::new(path)?, Place::of(path));
        let mut head = Vec::new();
        let failed = longpole_formats::Error::reading(path);
        input.open()?.take(BLOCK_BYTES as u64).read_to_end(&mut head).map_err(failed)?;
        let (mut start, mut cells) = (0, Vec::new());
        for header_line in 1..=MOST_LINES_ABOVE {
            for &separator in b",;\t|" {
                cells.clear();
                let header_bytes =
                    match split::strictly(&head, start, separator, usize::MAX, &mut cells) {
                        End::Line(next) => next,
                        End::Bytes => head.len(),
                        End::InQuotes | End::Malformed => continue,
                    };
                while cells.pop_if(|cell| cell.is_empty()).is_some() {}
                let titles: Vec<String> = cells
                    .iter()
                    .map(|cell| String::from_utf8_lossy(cell.bytes(&head)).trim().into())
                    .collect();
                let found: Vec<_> = titles.iter().map(|title| column_key(title)).collect();
                if found.len() > 1
                    && (keys.is_empty() || found.iter().any(|key| keys.contains(&&**key)))
                {
                    return Ok(Self {
                        file,
                        titles,
                        keys: found,
                        input,
                        separator,
                        size: path.metadata().map_or(0, |metadata| metadata.len() as usize),
                        header_bytes,
                        header_line,
                    });
                }
            }
            let Some(length) = split::line_length(&head[start..]) else { break };
            start += length;
        }
        let cause = if head.is_empty() {
            "it is empty".into()
        } else {
            format!("it has no header with a {title} column")
        };
        Err(file.at(1).error(cause, RESTORE))
    }

    pub fn place(&self, key: &str) -> Option<usize> {
        self.keys.iter().position(|known| known == key)
    }

    pub fn require(&self, key: &str, title: &str) -> Result<usize, Error> {
        let missing = || {
            self.file
                .at(self.header_line)
                .error(format!("it has no {title} column"), USE_THE_ORIGINAL)
        };
        self.place(key).ok_or_else(missing)
    }

    /// For small files.
    pub fn read_each(
        &self,
        warnings: &mut Vec<String>,
        mut visit: impl FnMut(&mut Rows) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut blocks, mut doubts) = (Blocks::new(self)?, Doubts::default());
        while let Some((first_line, bytes)) = blocks.next(Vec::new())? {
            let mut rows = Rows::new(self, &bytes, first_line);
            while rows.advance()? {
                visit(&mut rows)?;
            }
            doubts.absorb(rows.doubts);
        }
        warnings.extend(doubts.into_warnings(&self.file.at(self.header_line + 1)));
        Ok(())
    }

    /// Parses a few blocks at a time, in parallel, and hands over their results in order.
    pub fn read<T: Send>(
        &self,
        warnings: &mut Vec<String>,
        parse: impl Fn(&mut Rows) -> Result<T, Error> + Sync,
        mut take: impl FnMut(Vec<T>),
    ) -> Result<(), Error> {
        let (mut blocks, mut spare, mut doubts) =
            (Blocks::new(self)?, Vec::new(), Doubts::default());
        loop {
            let next = || blocks.next(spare.pop().unwrap_or_default()).transpose();
            let batch = std::iter::from_fn(next)
                .take(4 * rayon::current_num_threads().min(8))
                .collect::<Result<Vec<_>, _>>()?;
            if batch.is_empty() {
                break;
            }
            let parse_block = |(first_line, bytes): &(usize, Vec<u8>)| {
                let mut rows = Rows::new(self, bytes, *first_line);
                parse(&mut rows).map(|parsed| (parsed, rows.doubts))
            };
            let mut results = Vec::new();
            for outcome in batch.par_iter().map(parse_block).collect::<Vec<_>>() {
                let (parsed, found) = outcome?;
                doubts.absorb(found);
                results.push(parsed);
            }
            take(results);
            spare.extend(batch.into_iter().map(|(_, bytes)| bytes));
        }
        warnings.extend(doubts.into_warnings(&self.file.at(self.header_line + 1)));
        Ok(())
    }
}

/// Cuts the file at the ends of rows.
struct Blocks<'a> {
    sheet: &'a Sheet,
    contents: Box<dyn Read + 'a>,
    rest: Vec<u8>,
    line: usize,
    has_ended: bool,
}

impl<'a> Blocks<'a> {
    fn new(sheet: &'a Sheet) -> Result<Self, Error> {
        let (contents, line) = (sheet.input.open()?, sheet.header_line + 1);
        let mut blocks = Self { sheet, contents, rest: Vec::new(), line, has_ended: false };
        blocks.fill(&mut Vec::new(), sheet.header_bytes).map(|()| blocks)
    }

    fn fill(&mut self, bytes: &mut Vec<u8>, more: usize) -> Result<(), Error> {
        bytes.reserve(more);
        let read = self.contents.by_ref().take(more as u64).read_to_end(bytes);
        self.has_ended =
            read.map_err(longpole_formats::Error::reading(&self.sheet.file.path))? < more;
        Ok(())
    }

    /// With the number of its first line. It reuses `bytes`.
    fn next(&mut self, mut bytes: Vec<u8>) -> Result<Option<(usize, Vec<u8>)>, Error> {
        bytes.clear();
        bytes.append(&mut self.rest);
        while !self.has_ended {
            if bytes.len() >= LONGEST_ITEM_BYTES {
                let cause = format!("the row is longer than {} MB", LONGEST_ITEM_BYTES >> 20);
                return Err(self.sheet.file.at(self.line).error(cause, RESTORE));
            }
            let more = BLOCK_BYTES.max(bytes.len());
            self.fill(&mut bytes, more)?;
            if let Some(end) = last_row_end(&bytes).filter(|_| !self.has_ended) {
                self.rest.extend(bytes.drain(end..));
                break;
            }
        }
        let first_line = self.line;
        self.line += memchr_iter(b'\n', &bytes).count();
        if self.has_ended && self.sheet.input.gzip_is_cut() {
            return Err(self
                .sheet
                .file
                .at(self.line)
                .error("the file is truncated: its gzip stream ends here", RESTORE));
        }
        Ok((!bytes.is_empty()).then_some((first_line, bytes)))
    }
}

/// A line end inside quotes is part of a name.
fn last_row_end(bytes: &[u8]) -> Option<usize> {
    let (mut quotes, mut later) = (memchr_iter(b'"', bytes).count(), bytes.len());
    memrchr_iter(b'\n', bytes).find_map(|at| {
        quotes -= memchr_iter(b'"', &bytes[at..later]).count();
        later = at;
        quotes.is_multiple_of(2).then_some(at + 1)
    })
}
