//! Unpacks a gzip file's members one after another, up to the limit on expansion.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use flate2::bufread::GzDecoder;

use crate::limits::{Bomb, HARMLESS_BYTES, MOST_EXPANSION};

pub struct Gzip {
    /// `None` after the last.
    member: Option<GzDecoder<BufReader<File>>>,
    is_cut: Arc<AtomicBool>,
    /// Unpacked so far, and how many the packed ones allowed when we last looked.
    bytes: u64,
    most_bytes: u64,
}

impl Gzip {
    /// A file that was cut off simply ends, and sets `is_cut`.
    pub fn new(file: File, is_cut: Arc<AtomicBool>) -> Self {
        let member = Some(GzDecoder::new(BufReader::with_capacity(1 << 15, file)));
        Self { member, is_cut, bytes: 0, most_bytes: HARMLESS_BYTES }
    }

    fn begin_next_member(&mut self) -> io::Result<()> {
        let Some(mut file) = self.member.take().map(GzDecoder::into_inner) else { return Ok(()) };
        // Tapes and `dd` pad a file with zeros, which gzip itself passes over.
        while let zeros @ 1.. = file.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
            file.consume(zeros);
        }
        self.member = (!file.buffer().is_empty()).then(|| GzDecoder::new(file));
        Ok(())
    }
}

impl Read for Gzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = self.member.as_mut().filter(|_| !buffer.is_empty()) {
            if self.bytes > self.most_bytes {
                self.most_bytes =
                    HARMLESS_BYTES + MOST_EXPANSION * member.get_mut().stream_position()?;
                if self.bytes > self.most_bytes {
                    return Err(io::Error::other(Bomb));
                }
            }
            match member.read(buffer) {
                Ok(0) => self.begin_next_member()?,
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                    self.is_cut.store(true, Relaxed);
                    self.member = None;
                }
                outcome => return outcome.inspect(|&count| self.bytes += count as u64),
            }
        }
        Ok(0)
    }
}
