//! What `/proc` tells of another process, and its memory.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub struct Mapped {
    pub range: Range<u64>,
    pub is_code: bool,
    offset: u64,
    /// Or a word in brackets, or empty.
    pub path: PathBuf,
}

impl Mapped {
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }
}

pub struct Process {
    pub pid: u32,
    pub maps: Vec<Mapped>,
}

pub fn path_of(pid: u32, name: &str) -> PathBuf {
    format!("/proc/{pid}/{name}").into()
}

impl Process {
    pub fn read(pid: u32) -> io::Result<Self> {
        use std::os::unix::ffi::OsStrExt;
        let mapped = |line: &[u8]| {
            let mut fields = line.splitn(6, |&byte| byte == b' ');
            let mut text = || str::from_utf8(fields.next()?).ok();
            let ((start, end), access, offset) = (text()?.split_once('-')?, text()?, text()?);
            let number = |digits| u64::from_str_radix(digits, 16).ok();
            let path =
                std::ffi::OsStr::from_bytes(fields.nth(2).unwrap_or_default().trim_ascii_start())
                    .into();
            Some(Mapped {
                range: number(start)?..number(end)?,
                is_code: access.contains('x'),
                offset: number(offset)?,
                path,
            })
        };
        let text = fs::read(path_of(pid, "maps"))?;
        Ok(Self { pid, maps: text.split(|&byte| byte == b'\n').filter_map(mapped).collect() })
    }

    pub fn holding(&self, address: u64) -> Option<&Mapped> {
        self.maps.iter().find(|mapped| mapped.range.contains(&address))
    }

    /// Where a library begins, whose first address is 0.
    pub fn base_of(&self, path: &Path) -> Option<u64> {
        let code = self.maps.iter().position(|it| it.is_code && it.path == path)?;
        Some(self.maps[..=code].iter().rfind(|it| it.path == path && it.offset == 0)?.range.start)
    }

    /// Each file of which code is mapped, once.
    pub fn code_files(&self) -> Vec<&Path> {
        let is_file = |it: &&Mapped| it.is_code && it.path.is_absolute();
        let mut paths = Vec::from_iter(self.maps.iter().filter(is_file).map(|it| &*it.path));
        paths.dedup();
        paths
    }

    /// Whether it has mapped the spool of a recorder that has not finished.
    pub fn is_being_recorded(&self) -> bool {
        let is_spool =
            |folder: &Path| folder.to_string_lossy().contains(crate::spool_file::FOLDER_PREFIX);
        self.maps.iter().any(|it| {
            it.name() == longpole_spool::SPOOL_FILE && it.path.parent().is_some_and(is_spool)
        })
    }

    /// libc's file, and where it begins.
    pub fn libc(&self) -> Result<(Vec<u8>, u64), String> {
        let is_libc =
            |it: &&Mapped| it.name().starts_with("libc.so.6") || it.name().starts_with("libc-2.");
        let libc = self.maps.iter().find(is_libc).ok_or("it has not loaded glibc")?;
        let file = fs::read(&libc.path)
            .map_err(|_| "its libc has been replaced since it started. Restart it")?;
        Ok((file, self.base_of(&libc.path).ok_or("its libc is not mapped whole")?))
    }

    pub fn threads(&self) -> Vec<i32> {
        let entries = fs::read_dir(path_of(self.pid, "task")).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn memory(&self) -> io::Result<Memory> {
        OpenOptions::new().read(true).write(true).open(path_of(self.pid, "mem")).map(Memory)
    }
}

/// Writes pass over the protection of code.
pub struct Memory(File);

impl Memory {
    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, address).map(|()| bytes)
    }

    pub fn word(&self, address: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, address).map(|()| u64::from_le_bytes(bytes))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}
