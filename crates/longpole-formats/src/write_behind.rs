//! Writes a file on another core, since the kernel takes as long for that as a writer does to make the bytes.

use std::fs::File;
use std::io::{self, Write};
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};

/// Starting a thread costs a few percent of writing this much.
const FULL_BYTES: usize = 1 << 20;

pub struct WriteBehind {
    file: Arc<File>,
    /// Gives its buffer back.
    writing: Option<JoinHandle<io::Result<Vec<u8>>>>,
}

impl WriteBehind {
    pub fn new(file: File) -> Self {
        Self { file: file.into(), writing: None }
    }

    /// Leaves an empty buffer in the place of one that is full.
    #[inline]
    pub fn take_if_full(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        if buffer.len() >= FULL_BYTES { self.take(buffer) } else { Ok(()) }
    }

    pub fn finish(mut self, rest: &[u8]) -> io::Result<()> {
        self.wait()?;
        (&*self.file).write_all(rest)
    }

    fn take(&mut self, buffer: &mut Vec<u8>) -> io::Result<()> {
        let (mut full, file) = (std::mem::replace(buffer, self.wait()?), self.file.clone());
        self.writing = Some(Builder::new().spawn(move || {
            (&*file).write_all(&full)?;
            full.clear();
            Ok(full)
        })?);
        Ok(())
    }

    fn wait(&mut self) -> io::Result<Vec<u8>> {
        let Some(thread) = self.writing.take() else { return Ok(Vec::new()) };
        thread.join().unwrap_or_else(|panic| resume_unwind(panic))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write_numbers(file: File) -> io::Result<()> {
        let (mut file, mut buffer) = (WriteBehind::new(file), Vec::new());
        for number in 0..1u32 << 20 {
            buffer.extend(number.to_le_bytes());
            file.take_if_full(&mut buffer)?;
        }
        file.finish(&buffer)
    }

    #[test]
    fn bytes_keep_their_order_and_a_full_disk_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        write_numbers(file.reopen().unwrap()).unwrap();
        let expected = (0..1u32 << 20).flat_map(u32::to_le_bytes);
        assert!(std::fs::read(file.path()).unwrap().into_iter().eq(expected));
        let error = write_numbers(File::create("/dev/full").unwrap()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull);
    }
}
