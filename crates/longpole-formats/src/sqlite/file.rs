//! Opens a database so that nothing is written to it or beside it.

use std::fmt::Write;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use tempfile::TempDir;

use crate::Error;
use crate::input::Input;

const JOURNAL_MAGIC: [u8; 8] = [0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7];

pub struct Opened {
    pub connection: Connection,
    /// With those of its log.
    pub bytes: u64,
    pub is_truncated: bool,
    pub was_rolled_back: bool,
    _copy: Option<TempDir>,
}

/// `plain` is the file that has the input's contents.
pub fn open(input: &Input, plain: &Path) -> Result<Opened, Error> {
    let bytes = fs::metadata(plain).map_err(Error::reading(&input.path))?.len();
    let (page_bytes, pages) = layout(&input.head)
        .ok_or_else(|| Error::damaged(&input.path, "the database's header is damaged"))?;
    let whole_bytes = bytes - bytes % page_bytes;
    let log = beside(&input.path, "-wal");
    let journal = beside(&input.path, "-journal").filter(|path| is_own_unfinished_journal(path));
    let companions = [("copy-wal", &log), ("copy-journal", &journal)];

    // SQLite would fill a last, partial page with zeroes, and so make up values.
    let needs_copy = whole_bytes < bytes || log.is_some() || journal.is_some();
    let make_copy = || -> io::Result<_> {
        let folder = tempfile::tempdir()?;
        let copy = |from: &Path, name, bytes| {
            io::copy(
                &mut File::open(from)?.take(bytes),
                &mut File::create(folder.path().join(name))?,
            )
        };
        let mut bytes = copy(plain, "copy", whole_bytes)?;
        for (name, path) in companions {
            bytes += path.as_ref().map_or(Ok(0), |path| copy(path, name, u64::MAX))?;
        }
        Ok((Some(folder), bytes))
    };
    let (copy, all_bytes) = match needs_copy {
        true => make_copy().map_err(|cause| Error::no_copy(&input.path, cause))?,
        false => (None, bytes),
    };

    let connection = match &copy {
        Some(folder) => {
            connect(&uri(&folder.path().join("copy")), OpenFlags::SQLITE_OPEN_READ_WRITE)
        }
        None => connect(&format!("{}?immutable=1", uri(plain)), OpenFlags::SQLITE_OPEN_READ_ONLY),
    };
    let is_short = whole_bytes < pages.map_or(bytes, |pages| pages * page_bytes);
    Ok(Opened {
        connection: connection.map_err(|cause| Error::damaged(&input.path, cause))?,
        bytes: all_bytes,
        is_truncated: is_short && log.is_none() && journal.is_none(),
        was_rolled_back: journal.is_some(),
        _copy: copy,
    })
}

/// The size of a page, and the number of pages if the header's count is up to date.
fn layout(header: &[u8]) -> Option<(u64, Option<u64>)> {
    let number = |at: usize, length: usize| {
        Some(header.get(at..at + length)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    };
    let page_bytes = number(16, 2).map(|size| if size == 1 { 1 << 16 } else { size })?;
    let (changes, pages, valid_for) = (number(24, 4)?, number(28, 4)?, number(92, 4)?);
    (page_bytes >= 512 && page_bytes.is_power_of_two())
        .then_some((page_bytes, (pages > 0 && changes == valid_for).then_some(pages)))
}

fn beside(path: &Path, ending: &str) -> Option<PathBuf> {
    let mut name = path.canonicalize().ok()?.into_os_string();
    name.push(ending);
    fs::metadata(&name).is_ok_and(|file| file.is_file() && file.len() > 0).then(|| name.into())
}

/// A journal that also ends with the magic names another file, which SQLite would delete.
fn is_own_unfinished_journal(path: &Path) -> bool {
    let ends = || -> io::Result<_> {
        let (file, mut first, mut last) = (File::open(path)?, [0; 8], [0; 8]);
        file.read_exact_at(&mut first, 0)?;
        file.read_exact_at(&mut last, file.metadata()?.len().saturating_sub(8))?;
        Ok((first, last))
    };
    ends().is_ok_and(|(first, last)| first == JOURNAL_MAGIC && last != JOURNAL_MAGIC)
}

/// With every odd byte escaped, so that none of the name is taken for an option.
pub fn uri(path: &Path) -> String {
    let mut uri = String::from("file:");
    // A name such as `:memory:` is special unless it has a folder.
    for &byte in Path::new(".").join(path).as_os_str().as_encoded_bytes() {
        let _ = match byte.is_ascii_alphanumeric() {
            true => write!(uri, "{}", char::from(byte)),
            false => write!(uri, "%{byte:02x}"),
        };
    }
    uri
}

fn connect(uri: &str, access: OpenFlags) -> rusqlite::Result<Connection> {
    let flags = access | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(uri, flags)?;
    for (option, is_on) in [
        (DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false),
        (DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false),
        (DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false),
        (DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true),
        // Lets SQLite open a file that is too short, or whose schema is damaged in part.
        (DbConfig::SQLITE_DBCONFIG_WRITABLE_SCHEMA, true),
    ] {
        connection.set_db_config(option, is_on)?;
    }
    connection.execute_batch("PRAGMA query_only = ON; PRAGMA cell_size_check = ON")?;
    Ok(connection)
}
