//! The mappings, threads and memory of the process that we attach to.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::procfs::{self, Mapped, path_of};

pub struct Process {
    pub pid: u32,
    pub maps: Vec<Mapped>,
}

impl Process {
    pub fn read(pid: u32) -> io::Result<Self> {
        Ok(Self { pid, maps: procfs::mappings(path_of(pid, "maps"))? })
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
