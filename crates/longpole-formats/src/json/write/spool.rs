//! Many JSON lists that grow at once, in one scratch file.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

const CHUNK_BYTES: usize = 1 << 16;

pub struct Spool {
    file: File,
    length: u64,
}

#[derive(Default)]
pub struct List {
    /// The offset and the length of each part that is in the file.
    chunks: Vec<(u64, usize)>,
    tail: Vec<u8>,
}

impl List {
    pub fn is_empty(&self) -> bool {
        self.tail.is_empty()
    }

    /// The end of the last item, which is never in the file yet.
    pub fn last_item(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }
}

impl Spool {
    pub fn new(file: File) -> Self {
        Self { file, length: 0 }
    }

    /// Returns the buffer to which the item, or several with commas between them, must be appended.
    #[inline]
    pub fn new_item<'a>(&mut self, list: &'a mut List) -> io::Result<&'a mut Vec<u8>> {
        if !list.is_empty() {
            list.tail.push(b',');
        }
        if list.tail.len() >= CHUNK_BYTES {
            self.file.write_all_at(&list.tail, self.length)?;
            list.chunks.push((self.length, list.tail.len()));
            self.length += list.tail.len() as u64;
            list.tail.clear();
        }
        Ok(&mut list.tail)
    }

    pub fn copy(&self, list: &List, out: &mut impl Write) -> io::Result<()> {
        out.write_all(b"[")?;
        let mut buffer = Vec::new();
        for &(offset, length) in &list.chunks {
            buffer.resize(length, 0);
            self.file.read_exact_at(&mut buffer, offset)?;
            out.write_all(&buffer)?;
        }
        out.write_all(&list.tail)?;
        out.write_all(b"]")
    }

    /// Gives up every list's room.
    pub fn clear(&mut self) {
        self.length = 0;
    }
}
