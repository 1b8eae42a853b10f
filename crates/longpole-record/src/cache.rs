//! The user's private folder for the unpacked runtime library, patch plans and indexes.
//!
//! The first two are code that goes into the user's programs, so nobody else may be able to write there.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::StatVfsMountFlags;
use twox_hash::XxHash3_64;

use crate::Error;
use crate::error::first_usable;

/// Files that have not been used for this long are removed.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Debug)]
pub struct Cache {
    pub folder: PathBuf,
    /// Named by its contents and kept, since a child that outlives us may still want to load it.
    pub runtime: PathBuf,
}

impl Cache {
    pub fn open(runtime: &[u8]) -> Result<Self, Error> {
        let variable =
            |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let own = [variable("XDG_CACHE_HOME"), variable("HOME").map(|home| home.join(".cache"))];
        let shared = [
            variable("TMPDIR"),
            Some("/tmp".into()),
            Some("/var/tmp".into()),
            Some("/dev/shm".into()),
        ];
        let private_name = format!("longpole-cache-{}", rustix::process::geteuid().as_raw());
        let own = own.into_iter().flatten().map(|folder| folder.join("longpole"));
        let folders: Vec<_> = own
            .chain(shared.into_iter().flatten().map(|folder| folder.join(&private_name)))
            .collect();
        first_usable(&folders, |folder| Self::open_in(folder, runtime))
            .map_err(|tried| Error::NoCache { tried })
    }

    pub(crate) fn open_in(folder: &Path, runtime: &[u8]) -> io::Result<Self> {
        if folder.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte)) {
            return Err(io::Error::other("LD_PRELOAD cannot name this path"));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        check_private(folder)?;
        if rustix::fs::statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other("it is mounted noexec"));
        }
        rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?;
        let name = format!("runtime-{:016x}.so", XxHash3_64::oneshot(runtime));
        let cache = Self { folder: folder.into(), runtime: folder.join(&name) };
        if cache.read(&name).is_none_or(|stored| stored != runtime) {
            cache.write(&name, runtime)?;
        }
        Ok(cache)
    }

    /// Of any release.
    pub(crate) fn is_runtime(path: &Path) -> bool {
        let name = path.file_name().and_then(|name| name.to_str()?.strip_prefix("runtime-"));
        name.and_then(|rest| rest.split_once(".so")).is_some_and(|(hash, _)| hash.len() == 16)
    }

    /// Also marks the file as used.
    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.folder.join(name);
        let _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        fs::read(path).ok()
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)?.flatten() {
            if age(&entry.path()).is_some_and(|age| age > LIFETIME) {
                let _ = fs::remove_file(entry.path());
            }
        }
        write_atomically(&self.folder.join(name), bytes)
    }
}

pub(crate) fn age(path: &Path) -> Option<Duration> {
    path.metadata().ok()?.modified().ok()?.elapsed().ok()
}

pub(crate) fn check_private(folder: &Path) -> io::Result<()> {
    let metadata = folder.symlink_metadata()?;
    if metadata.is_dir()
        && metadata.uid() == rustix::process::geteuid().as_raw()
        && metadata.mode() & 0o022 == 0
    {
        Ok(())
    } else {
        Err(io::Error::new(ErrorKind::PermissionDenied, "others could write there"))
    }
}

/// Safe against other launches, on other hosts too, that write the same file.
pub(crate) fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let partial =
        path.with_extension(format!("{}-{}.partial", std::process::id(), crate::clock::now_ns()));
    fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, path)).inspect_err(|_| {
        let _ = fs::remove_file(&partial);
    })
}
