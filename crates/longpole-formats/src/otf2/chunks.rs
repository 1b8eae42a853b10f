//! Every file but the anchor is a row of chunks of one size. No record crosses from one to the next.

use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::codes::event;
use super::fields::{Fields, LITTLE_ENDIAN};
use crate::Error;
use crate::input::Input;

pub const SMALLEST_CHUNK: u64 = 1 << 18;
pub const LARGEST_CHUNK: u64 = 1 << 24;
pub const HEADER: u8 = 3;
pub const END_OF_FILE: [u8; 2] = [2, 1];
const END_OF_CHUNK: u8 = 0;
/// Where a header has the number of the chunk's last event, after that of its first.
const LAST_EVENT_OFFSET: u64 = 10;
const TIMESTAMP_BYTES: usize = 9;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Definitions,
    Events,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Whole,
    Truncated,
    Damaged,
}

/// Calls `visit` with the kind and the fields of each whole record.
pub fn read_records(
    input: &Input,
    contents: Contents,
    chunk_bytes: u64,
    mut visit: impl FnMut(u8, Fields),
) -> Result<Ending, Error> {
    let (mut file, mut chunk) = (input.open()?, Vec::new());
    loop {
        chunk.clear();
        let read = file.by_ref().take(chunk_bytes).read_to_end(&mut chunk);
        let is_short = (read.map_err(Error::reading(&input.path))? as u64) < chunk_bytes;
        match read_chunk(&chunk, contents, &mut visit) {
            Some(END_OF_CHUNK) if !is_short => {}
            Some(END_OF_CHUNK) | None if is_short => return Ok(Ending::Truncated),
            Some(last) if last == END_OF_FILE[0] => return Ok(Ending::Whole),
            _ => return Ok(Ending::Damaged),
        }
    }
}

/// Returns the byte that ends the records.
fn read_chunk(chunk: &[u8], contents: Contents, visit: &mut impl FnMut(u8, Fields)) -> Option<u8> {
    let [HEADER, byte_order, rest @ ..] = chunk else { return None };
    let mut rest = Fields::new(*byte_order, rest)?;
    rest.take(2 * size_of::<u64>())?;
    loop {
        let kind = rest.byte()?;
        let fields = match contents {
            // A damaged byte must not pass for the end, and hide the records after it.
            _ if kind == END_OF_CHUNK => return rest.is_padding().then_some(kind),
            _ if kind == END_OF_FILE[0] => {
                return rest.byte().is_none_or(|next| next == END_OF_FILE[1]).then_some(kind);
            }
            _ if kind <= HEADER => return Some(kind),
            Contents::Events if kind == event::TIMESTAMP => rest.take(size_of::<u64>())?,
            Contents::Events if event::is_one_integer(kind) => rest.take_integer()?,
            _ => rest.take_record()?,
        };
        visit(kind, fields);
    }
}

/// Holds its file open only while it flushes, so that there can be any number of them.
pub struct ChunkWriter {
    chunk_bytes: u64,
    flushed_bytes: u64,
    pending: Vec<u8>,
    /// The offset and the last event of each chunk whose header does not have it yet.
    closed_chunks: Vec<(u64, u64)>,
    chunk_offset: u64,
    events: u64,
    /// The chunk's latest timestamp.
    time: Option<u64>,
}

impl ChunkWriter {
    pub fn new(chunk_bytes: u64) -> Self {
        let mut writer = Self {
            chunk_bytes,
            flushed_bytes: 0,
            pending: Vec::new(),
            closed_chunks: Vec::new(),
            chunk_offset: 0,
            events: 0,
            time: None,
        };
        writer.open_chunk();
        writer
    }

    pub fn pending_bytes(&self) -> usize {
        self.pending.len()
    }

    pub fn definition(&mut self, record: &[u8]) {
        self.make_room(record.len());
        self.pending.extend_from_slice(record);
    }

    /// `records` are the event's attributes, if it has any, and the event.
    #[inline]
    pub fn event(&mut self, time: u64, records: &[u8]) {
        self.make_room(TIMESTAMP_BYTES + records.len());
        if self.time.replace(time) != Some(time) {
            self.pending.push(event::TIMESTAMP);
            self.pending.extend_from_slice(&time.to_le_bytes());
        }
        self.pending.extend_from_slice(records);
        self.events += 1;
    }

    #[inline]
    fn make_room(&mut self, bytes: usize) {
        let chunk_end = self.chunk_offset + self.chunk_bytes;
        let pending_room = (chunk_end - self.flushed_bytes) as usize;
        if self.pending.len() + bytes + END_OF_FILE.len() >= pending_room {
            self.pending.resize(pending_room, END_OF_CHUNK);
            self.closed_chunks.push((self.chunk_offset, self.events));
            self.chunk_offset = chunk_end;
            self.open_chunk();
        }
    }

    fn open_chunk(&mut self) {
        self.pending.extend([HEADER, LITTLE_ENDIAN]);
        self.pending.extend([self.events + 1, 0].map(u64::to_le_bytes).as_flattened());
        self.time = None;
    }

    pub fn flush(&mut self, path: &Path) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let pending = mem::take(&mut self.pending);
        file.write_all_at(&pending, self.flushed_bytes)?;
        self.flushed_bytes += pending.len() as u64;
        self.closed_chunks.drain(..).try_for_each(|(offset, last_event)| {
            file.write_all_at(&last_event.to_le_bytes(), offset + LAST_EVENT_OFFSET)
        })
    }

    /// Returns the number of events.
    pub fn finish(mut self, path: &Path) -> io::Result<u64> {
        self.pending.extend(END_OF_FILE);
        self.closed_chunks.push((self.chunk_offset, self.events));
        self.flush(path).map(|()| self.events)
    }
}
