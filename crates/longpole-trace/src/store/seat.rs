//! The files by which the ranks of a launch tell each other that they have come and gone.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::files;

const SEATED: &str = "seated-";
const DONE: &str = "done-";

pub struct Seat {
    folder: PathBuf,
    /// The rank, and how many had it before.
    name: String,
    /// Ranks from this one up are of a time when the launch was larger.
    size: u32,
    /// Locked for as long as we live, where the file system can.
    _file: File,
}

/// How many ranks have come, and whether all of those have left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Attendance {
    pub ranks: usize,
    pub all_left: bool,
    seats: usize,
}

impl Seat {
    /// `None` if the rank has had a seat, unless it `is_restarted`.
    pub(super) fn take(
        folder: &Path,
        rank: u32,
        size: u32,
        is_restarted: bool,
    ) -> io::Result<Option<Self>> {
        for attempt in 0..if is_restarted { u32::MAX } else { 1 } {
            let name = format!("{rank}.{attempt}");
            match File::create_new(folder.join(format!("{SEATED}{name}"))) {
                Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
                file => {
                    let file = file?;
                    let _ = file.try_lock();
                    return Ok(Some(Self { folder: folder.into(), name, size, _file: file }));
                }
            }
        }
        Ok(None)
    }

    /// Whether a recorder that has a seat still runs. `None` if the file system cannot tell.
    pub(super) fn is_any_in_use(folder: &Path) -> Option<bool> {
        for name in files::file_names(folder).ok()?.iter().filter(|name| name.starts_with(SEATED)) {
            match File::open(folder.join(name)).ok()?.try_lock_shared() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Some(true),
                Err(TryLockError::Error(_)) => return None,
            }
        }
        Some(false)
    }

    pub fn leave(&self) {
        // If this fails, nobody is last. The recording is whole all the same.
        let _ = File::create_new(self.folder.join(format!("{DONE}{}", self.name)));
    }

    pub fn attendance(&self) -> Attendance {
        let names = files::file_names(&self.folder).unwrap_or_default();
        // A rank that was started again has left its earlier seats, one way or another.
        let latest = |prefix| -> BTreeMap<u32, u32> {
            let seat = |name: &String| -> Option<(u32, u32)> {
                let (rank, attempt) = name.strip_prefix(prefix)?.split_once('.')?;
                Some((rank.parse().ok()?, attempt.parse().ok()?))
            };
            let mut seats: Vec<_> =
                names.iter().filter_map(seat).filter(|&(rank, _)| rank < self.size).collect();
            seats.sort_unstable();
            let mut latest = BTreeMap::new();
            latest.extend(seats);
            latest
        };
        let seated = latest(SEATED);
        Attendance {
            ranks: seated.len(),
            all_left: seated == latest(DONE),
            seats: names.iter().filter(|name| name.starts_with(SEATED)).count(),
        }
    }

    /// True for only one of the ranks that see the same attendance.
    pub fn close(&self, attendance: Attendance) -> bool {
        File::create_new(self.folder.join(format!("closed-{}", attendance.seats))).is_ok()
    }
}
