//! Makes, maps and removes the spool.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use longpole_spool::layout::{MAGIC, Settings, Size, Spool};
use longpole_spool::{SPOOL_FILE, launcher};
use memmap2::MmapRaw;
use rustix::fs::FallocateFlags;
use rustix::process::{Resource, getrlimit};
use rustix::thread::futex;

use crate::error::first_usable;
use crate::{Error, cache, clock};

pub const FOLDER_PREFIX: &str = "longpole-spool-";
/// 131,072 threads can hold a small chunk each; the large ones make 16 MB. Memory is allocated only
/// as the need shows.
const CAPACITY: [u32; 2] = [1 << 17, 1 << 9];
pub const FIRST_CHUNKS: [u32; 2] = [512, 8];

/// Where a spool may go, best first.
pub fn spool_folders() -> Vec<PathBuf> {
    let runtime_folder = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let all = [Some("/dev/shm".into()), runtime_folder, Some(std::env::temp_dir())];
    all.into_iter().flatten().filter(|folder| folder.is_absolute()).collect()
}

pub struct SpoolFile {
    pub folder: PathBuf,
    file: File,
    map: MmapRaw,
}

impl SpoolFile {
    /// Allocates the first chunks, and takes the lock that says that the recorder lives.
    /// `neighbours` counts the recorders of this launch on this host.
    pub fn create(mut settings: Settings, neighbours: u32) -> Result<Self, Error> {
        (settings.magic, settings.capacity) = (MAGIC, CAPACITY);
        let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        while settings.file_bytes() as u64 > limit && settings.capacity != FIRST_CHUNKS {
            settings.capacity =
                [0, 1].map(|size| (settings.capacity[size] / 2).max(FIRST_CHUNKS[size]));
        }
        let boot =
            launcher::boot_tag(|path| fs::read(&*path.to_string_lossy()).unwrap_or_default());
        first_usable(&spool_folders(), |parent| {
            let settings = within_share(settings, parent, neighbours)?;
            let folder = parent.join(format!(
                "{FOLDER_PREFIX}{}-{:x}{boot}",
                std::process::id(),
                clock::now_ns()
            ));
            DirBuilder::new().mode(0o700).create(&folder)?;
            Self::create_in(&folder, settings).inspect_err(|_| remove_folder(&folder))
        })
        .map_err(|tried| Error::NoSpool { tried })
    }

    fn create_in(folder: &Path, settings: Settings) -> io::Result<Self> {
        // Under another name until it is locked, or it would pass for a dead recorder's.
        let new = folder.join("new");
        let file = OpenOptions::new().read(true).write(true).create_new(true).open(&new)?;
        file.lock()?;
        file.set_len(settings.file_bytes() as u64)?;
        allocate(&file, 0, settings.control_bytes())?;
        let map = MmapRaw::map_raw(&file)?;
        // SAFETY: the mapping is aligned and long enough, and nobody else has it yet.
        unsafe { map.as_mut_ptr().cast::<Settings>().write(settings) };
        let spool_file = Self { folder: folder.into(), file, map };
        for size in Size::ALL {
            allocate(
                &spool_file.file,
                settings.chunk_offset(size, 0),
                FIRST_CHUNKS[size as usize] as usize * size.chunk_bytes(),
            )?;
        }
        fs::rename(new, folder.join(SPOOL_FILE))?;
        Ok(spool_file)
    }

    pub fn open(folder: &Path) -> io::Result<Self> {
        cache::check_private(folder)?;
        let file = OpenOptions::new().read(true).write(true).open(folder.join(SPOOL_FILE))?;
        Ok(Self { folder: folder.into(), map: MmapRaw::map_raw(&file)?, file })
    }

    /// `None` if the file is not a spool of this version.
    pub fn spool(&self) -> Option<Spool<'_>> {
        // SAFETY: the mapping is aligned, and lives as long as `self`.
        unsafe { Spool::new(self.map.as_mut_ptr(), self.map.len()) }
    }

    /// For an opened spool.
    pub fn has_living_recorder(&self) -> bool {
        self.file
            .try_lock_shared()
            .and_then(|()| self.file.unlock().map_err(fs::TryLockError::Error))
            .is_err()
    }

    /// Backs more of the file with memory, unless that would crowd out the program's own use of it.
    pub fn grow(&self, offset: usize, bytes: usize) -> bool {
        const LEFT_FREE: u64 = 16 << 20;
        let has_room = rustix::fs::fstatvfs(&self.file).is_ok_and(|space| {
            let (free, total) = (
                space.f_bavail.saturating_mul(space.f_frsize),
                space.f_blocks.saturating_mul(space.f_frsize),
            );
            total == 0 || free >= bytes as u64 + LEFT_FREE.min(total / 4)
        });
        has_room && allocate(&self.file, offset, bytes).is_ok()
    }

    pub fn remove(&self) {
        remove_folder(&self.folder);
    }

    /// Gives back the chunks' memory, which programs that outlive the recording would pin.
    pub fn release_chunks(&self, settings: &Settings) {
        let start = settings.control_bytes() as u64;
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ =
            rustix::fs::fallocate(&self.file, punch, start, settings.file_bytes() as u64 - start);
    }
}

/// The ranks on a host together take at most half of a file system, since MPI needs it too.
fn within_share(mut settings: Settings, parent: &Path, neighbours: u32) -> io::Result<Settings> {
    /// A rank may have this many threads, whatever its share. Unused chunks take no memory.
    const LEAST: [u32; 2] = [1 << 12, FIRST_CHUNKS[1]];
    let space = rustix::fs::statvfs(parent)?;
    let total = space.f_blocks.saturating_mul(space.f_frsize);
    if neighbours <= 1 || total == 0 {
        return Ok(settings);
    }
    let share = (total / 2 / u64::from(neighbours)) as usize;
    let mut first_bytes = 0;
    for size in Size::ALL {
        let capacity = &mut settings.capacity[size as usize];
        while *capacity as usize * size.chunk_bytes() > share / 2
            && *capacity > LEAST[size as usize]
        {
            *capacity /= 2;
        }
        first_bytes += FIRST_CHUNKS[size as usize] as usize * size.chunk_bytes();
    }
    if settings.control_bytes() + first_bytes > share {
        return Err(io::Error::other(format!("it is too small for {neighbours} ranks")));
    }
    Ok(settings)
}

/// Touching a page that the file system cannot supply would kill the program with `SIGBUS`.
fn allocate(file: &File, offset: usize, bytes: usize) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::empty(), offset as u64, bytes as u64) {
        Err(rustix::io::Errno::OPNOTSUPP) => file.write_all_at(&vec![0; bytes], offset as u64),
        other => Ok(other?),
    }
}

pub fn remove_folder(folder: &Path) {
    let _ = fs::remove_dir_all(folder);
}

/// Advances a futex word in the spool, and wakes all who wait on it.
pub fn signal(word: &AtomicU32) {
    word.fetch_add(1, Release);
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}

pub fn wait(word: &AtomicU32, seen: u32, timeout: Duration) {
    let _ = futex::wait(
        word,
        futex::Flags::empty(),
        seen,
        futex::Timespec::try_from(timeout).ok().as_ref(),
    );
}
