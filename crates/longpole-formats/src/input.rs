//! A file to be read, whatever wraps its contents: gzip, a byte order mark, UTF-16 or a pipe.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use longpole_trace::Health;
use tempfile::{NamedTempFile, TempPath};

use crate::Error;
use crate::gzip::{self, Flaw, Gzip};
use crate::limits::Bomb;
use crate::read_ahead::ReadAhead;

const HEAD_BYTES: u64 = 1 << 16;

pub struct Input {
    pub path: PathBuf,
    /// The first 64 KiB of the contents.
    pub head: Vec<u8>,
    /// 0 if the user named it, 1 if it is in a folder that the user named, and so on.
    pub depth: usize,
    /// Of a pipe, which can be read only once.
    copy: Option<TempPath>,
    is_gzip: bool,
    gzip_flaw: Arc<OnceLock<Flaw>>,
}

impl Input {
    pub fn new(path: &Path) -> Result<Self, Error> {
        let failed = Error::reading(path);
        let file = File::open(path).map_err(&failed)?;
        let kind = file.metadata().map_err(&failed)?.file_type();
        // A device such as /dev/zero has no end.
        let mut file =
            file.take(if kind.is_fifo() || kind.is_socket() { u64::MAX } else { HEAD_BYTES });
        let copy = (!kind.is_file()).then(|| temporary_copy(path, &mut file)).transpose()?;
        let mut input = Self {
            path: path.into(),
            head: Vec::new(),
            depth: 0,
            copy,
            is_gzip: false,
            gzip_flaw: Arc::default(),
        };
        let file = File::open(input.place()).map_err(&failed)?;
        input.is_gzip = first_bytes(file, 2).map_err(&failed)? == gzip::MAGIC;
        let head = first_bytes(input.open()?, HEAD_BYTES).map_err(&failed)?;
        Ok(Self { head, ..input })
    }

    fn place(&self) -> &Path {
        self.copy.as_deref().unwrap_or(&self.path)
    }

    /// The file's name, without `.gz`.
    pub fn name(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        name.strip_suffix(".gz").unwrap_or(&name).into()
    }

    /// The contents, unbuffered. A gzip stream that was cut off simply ends.
    pub fn open(&self) -> Result<Box<dyn Read + '_>, Error> {
        let failed = Error::reading(&self.path);
        let file = File::open(self.place()).map_err(&failed)?;
        let mut contents: Box<dyn Read> = match self.is_gzip {
            true => Box::new(ReadAhead::new(Gzip::new(file, self.gzip_flaw.clone()))),
            false => Box::new(file),
        };
        let start = first_bytes(&mut contents, 3).map_err(&failed)?;
        Ok(match start[..] {
            [0xef, 0xbb, 0xbf] => contents,
            [0xff, 0xfe, _] | [0xfe, 0xff, _] => Box::new(encoding_rs_io::DecodeReaderBytes::new(
                io::Cursor::new(start).chain(contents),
            )),
            _ => Box::new(io::Cursor::new(start).chain(contents)),
        })
    }

    /// Calls `read` with the path of a plain file that has the contents.
    pub(crate) fn with_plain_file<T>(
        &self,
        read: impl FnOnce(&Path) -> Result<T, Error>,
    ) -> Result<T, Error> {
        match self.is_gzip {
            true => read(&temporary_copy(&self.path, &mut self.open()?)?),
            false => read(self.place()),
        }
    }

    /// For a reader that has met the end of the file inside a record.
    pub(crate) fn warn_of_truncation(&self, health: &mut Health) {
        health.warn(format!(
            "{} is truncated: its whole records were read, and the rest is missing",
            self.path.display()
        ));
    }

    /// Or may be, since other bytes follow it.
    pub fn gzip_is_cut(&self) -> bool {
        self.gzip_flaw.get().is_some()
    }

    /// Once it has been read.
    pub(crate) fn warn_of_gzip_flaw(&self, health: &mut Health) {
        match self.gzip_flaw.get() {
            None => {}
            Some(Flaw::Cut) => self.warn_of_truncation(health),
            Some(Flaw::Garbage) => health.warn(format!(
                "{} has other bytes after its gzip data, which were left out. If they are a damaged part of it, restore it from a copy",
                self.path.display()
            )),
        }
    }

    /// The number in a name such as `rank-3.json` or `rank3/trace.json`.
    pub(crate) fn rank_in_name(&self) -> Option<u32> {
        self.path.iter().rev().take(3).find_map(|part| {
            let part = part.to_string_lossy().to_ascii_lowercase();
            let number = |(at, word): (usize, &str)| {
                let after = part[at + word.len()..].trim_start_matches(['-', '_']);
                let digits = after.split(|c: char| !c.is_ascii_digit()).next()?;
                digits.parse().ok().filter(|_| !part[..at].ends_with(|c: char| c.is_alphabetic()))
            };
            part.match_indices("rank").find_map(number)
        })
    }
}

fn first_bytes(contents: impl Read, count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    contents.take(count).read_to_end(&mut bytes).map(|_| bytes)
}

fn temporary_copy(path: &Path, contents: &mut dyn Read) -> Result<TempPath, Error> {
    let mut copy = || {
        let mut file = NamedTempFile::new()?;
        io::copy(contents, &mut file).map(|_| file.into_temp_path())
    };
    copy().map_err(|cause| match cause.kind() {
        _ if Bomb::is_behind(&cause) => Error::reading(path)(cause),
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => Error::damaged(path, cause),
        _ => Error::no_copy(path, cause),
    })
}
