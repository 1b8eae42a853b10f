//! What `/proc` tells of a process.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::process::{Pid, test_kill_process};

pub fn path_of(pid: u32, name: &str) -> PathBuf {
    format!("/proc/{pid}/{name}").into()
}

/// Empty if it cannot be read.
pub fn text_of(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

/// As proc(5) numbers them. The second is a name, which may hold anything.
pub fn stat_field(stat: &str, number: usize) -> Option<u64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
}

pub fn exists(pid: u32) -> bool {
    Pid::from_raw(pid.cast_signed().max(0))
        .is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

/// Slower than [`exists`], but not fooled by a zombie that nobody has reaped.
pub fn is_running(pid: u32) -> bool {
    let status = text_of(path_of(pid, "status"));
    exists(pid) && !(status.contains("\nState:\tZ") && status.contains("\nThreads:\t1\n"))
}

#[derive(Debug, PartialEq, Eq)]
pub struct Mapped {
    pub range: Range<u64>,
    pub is_code: bool,
    pub offset: u64,
    pub inode: u64,
    /// Or a word in brackets, or empty.
    pub path: PathBuf,
}

impl Mapped {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |word| u64::from_str_radix(word, 16).ok();
        let ((start, end), is_code) = (field()?.split_once('-')?, field()?.contains('x'));
        let (offset, _device, inode) = (hex(field()?)?, field()?, field()?.parse().ok()?);
        let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
        Some(Self { range: hex(start)?..hex(end)?, is_code, offset, inode, path })
    }

    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

/// Reads a `maps` file.
pub fn mappings(path: impl AsRef<Path>) -> io::Result<Vec<Mapped>> {
    Ok(fs::read(path)?.split(|&byte| byte == b'\n').filter_map(Mapped::parse).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mappings_path_may_have_spaces_or_be_missing() {
        assert_eq!(
            Mapped::parse(b"00400000-00452000 r-xp 00001000 08:02 173521      /opt/my app"),
            Some(Mapped {
                range: 0x40_0000..0x45_2000,
                is_code: true,
                offset: 0x1000,
                inode: 173_521,
                path: "/opt/my app".into(),
            })
        );
        let anonymous = Mapped::parse(b"35b1a21000-35b1a22000 rw-p 00000000 00:00 0 ").unwrap();
        assert_eq!((anonymous.is_code, anonymous.path), (false, PathBuf::new()));
    }

    #[test]
    fn a_name_may_look_like_further_fields() {
        assert_eq!(stat_field("7 (a) R 9 (b) S 5 7\n", 4), Some(5));
    }
}
