//! Reads on another core, so that unpacking a file and parsing it overlap.

use std::io::{self, Cursor, Read, Take};
use std::sync::mpsc::{self, Receiver, SyncSender};

/// Small files, and the heads that tell formats apart, need no thread.
const DIRECT_BYTES: u64 = 2 << 20;
const CHUNK_BYTES: usize = 1 << 18;
const MOST_CHUNKS: usize = 8;

pub struct ReadAhead<R> {
    /// Until a thread takes it over.
    source: Option<Take<R>>,
    /// The thread ends when this is dropped.
    chunks: Option<Receiver<io::Result<Vec<u8>>>>,
    chunk: Cursor<Vec<u8>>,
}

impl<R: Read> ReadAhead<R> {
    pub fn new(source: R) -> Self {
        Self { source: Some(source.take(DIRECT_BYTES)), chunks: None, chunk: Cursor::default() }
    }
}

fn send_all(mut source: impl Read, sender: SyncSender<io::Result<Vec<u8>>>) {
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let outcome = source.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk);
        // What came before an error is still good.
        let is_wanted = chunk.is_empty() || sender.send(Ok(chunk)).is_ok();
        match outcome {
            Ok(CHUNK_BYTES) if is_wanted => {}
            Ok(_) => return,
            Err(error) => return drop(sender.send(Err(error))),
        }
    }
}

impl<R: Read + Send + 'static> Read for ReadAhead<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(rest) = self.source.take_if(|source| source.limit() == 0) {
            let (sender, chunks) = mpsc::sync_channel(MOST_CHUNKS);
            std::thread::Builder::new().spawn(move || send_all(rest.into_inner(), sender))?;
            self.chunks = Some(chunks);
        }
        if let Some(source) = &mut self.source {
            return source.read(buffer);
        }
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let Some(Ok(next)) = self.chunks.as_ref().map(Receiver::recv) else { return Ok(0) };
            self.chunk = Cursor::new(next?);
        }
        self.chunk.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn bytes_keep_their_order_and_come_before_the_error() {
        let bytes = Vec::from_iter((0..900_001u32).flat_map(u32::to_le_bytes));
        let failing = Cursor::new(bytes.clone()).chain(File::open("/").unwrap());
        let mut read = Vec::new();
        let error = ReadAhead::new(failing).read_to_end(&mut read).unwrap_err();
        assert!(read == bytes && error.kind() == io::ErrorKind::IsADirectory);
    }
}
