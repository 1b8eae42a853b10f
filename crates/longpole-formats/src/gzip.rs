//! Unpacks a gzip file's members one after another, up to the limit on expansion.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::sync::{Arc, OnceLock};

use flate2::bufread::GzDecoder;

use crate::limits::{Bomb, HARMLESS_BYTES, MOST_EXPANSION};

pub const MAGIC: [u8; 2] = [0x1f, 0x8b];

/// What is wrong with a file's end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    Cut,
    /// Something other than gzip follows a whole member.
    Garbage,
}

pub struct Gzip {
    /// `None` after the last.
    member: Option<GzDecoder<BufReader<File>>>,
    flaw: Arc<OnceLock<Flaw>>,
    /// Unpacked so far, and how many the packed ones allowed when we last looked.
    bytes: u64,
    most_bytes: u64,
}

impl Gzip {
    /// A file with a flawed end simply ends there, and sets `flaw`.
    pub fn new(file: File, flaw: Arc<OnceLock<Flaw>>) -> Self {
        let member = Some(GzDecoder::new(BufReader::with_capacity(1 << 15, file)));
        Self { member, flaw, bytes: 0, most_bytes: HARMLESS_BYTES }
    }

    fn begin_next_member(&mut self) -> io::Result<()> {
        let Some(mut file) = self.member.take().map(GzDecoder::into_inner) else { return Ok(()) };
        // Tapes and `dd` pad a file with zeros, which gzip itself passes over.
        while let zeros @ 1.. = file.fill_buf()?.iter().take_while(|&&byte| byte == 0).count() {
            file.consume(zeros);
        }
        match file.buffer() {
            [] => {}
            next if next.iter().zip(&MAGIC).all(|(a, b)| a == b) => {
                self.member = Some(GzDecoder::new(file))
            }
            _ => _ = self.flaw.set(Flaw::Garbage),
        }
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
                    _ = self.flaw.set(Flaw::Cut);
                    self.member = None;
                }
                outcome => return outcome.inspect(|&count| self.bytes += count as u64),
            }
        }
        Ok(0)
    }
}
