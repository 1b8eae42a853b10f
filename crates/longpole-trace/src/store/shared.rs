//! A recording that the ranks of one launch make together, on any hosts and in any order.
//!
//! They agree through names that only one of them can create, in the folder `.launch-ID-ROUND`.
//! Whoever makes the folder prepares the recording, and each rank then takes a seat in it. A seat
//! that is taken shows an earlier run under the same id, and the next run is another round.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::files::{self, Created, LAUNCH_PREFIX};
use crate::Error;

const READY: &str = "ready";
const SEATED: &str = "seated-";
const DONE: &str = "done-";
/// Preparing takes a few renames, on a file system that may be busy.
const PREPARATION: Duration = Duration::from_secs(20);
/// How long the parts of a launch's previous run get to be sealed before it is replaced.
const SEALING: Duration = Duration::from_secs(5);

/// One rank of a launch.
#[derive(Clone, Debug)]
pub struct Member {
    /// The same in all ranks. It must suit a file name.
    pub launch: String,
    pub rank: u32,
    /// Counts the times that the launcher has started the rank again.
    pub attempt: u32,
    /// For an id that launches may share: this one had no ranks before then.
    pub not_before: Option<SystemTime>,
}

pub struct Seat {
    folder: PathBuf,
    name: String,
}

/// How many ranks have come, and whether all of those have left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Attendance {
    pub ranks: usize,
    pub all_left: bool,
    seats: usize,
}

impl Member {
    /// Joins the launch's recording, or makes it. `replace` is as for [`files::create`].
    pub fn join(&self, root: &Path, replace: bool) -> Result<(Seat, Created), Error> {
        let deadline = Instant::now() + PREPARATION;
        let mut pause = Duration::from_millis(1);
        while Instant::now() < deadline {
            let round = self.latest_round(root);
            if let Some(folder) = round.map(|round| self.folder(root, round)) {
                if !files::file_names(&folder)?.iter().any(|name| name == READY) {
                    std::thread::sleep(pause);
                    pause = (pause * 2).min(Duration::from_millis(200));
                    continue;
                }
                let seat = Seat { folder, name: format!("{}.{}", self.rank, self.attempt) };
                match (!self.came_after(root, &seat.folder)).then(|| seat.mark(SEATED)) {
                    Some(Ok(())) => return Ok((seat, Created::at(root))),
                    Some(Err(cause)) if cause.kind() == ErrorKind::NotFound => continue,
                    Some(Err(cause)) if cause.kind() != ErrorKind::AlreadyExists => {
                        return Err(Error::io("join", root)(cause));
                    }
                    _ if replace => wait_until_sealed(root),
                    _ => {}
                }
            }
            // What stands in the way may be the work of a rank that came a moment earlier.
            let verdict = files::needs_replacing(root, replace);
            if self.latest_round(root) == round {
                self.prepare(root, round.map_or(0, |round| round + 1), verdict?)?;
            }
        }
        Err(Error::io("join", root)(io::Error::other("the rank that was making it has stopped")))
    }

    /// Whether the path holds something that is not of this launch.
    pub fn is_kept_out_of(&self, root: &Path, replace: bool) -> bool {
        files::needs_replacing(root, replace).is_err()
            && self
                .latest_round(root)
                .is_none_or(|round| self.came_after(root, &self.folder(root, round)))
    }

    fn prepare(&self, root: &Path, round: u64, replaces: bool) -> Result<(), Error> {
        let folder = self.folder(root, round);
        match fs::create_dir_all(root).and_then(|()| fs::create_dir(&folder)) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return Ok(()),
            other => other.map_err(Error::io("create", root))?,
        }
        let prepare = || {
            if replaces {
                files::set_aside(root, Some(&folder)).map_err(Error::io("replace", root))?;
            }
            files::begin(root)?;
            File::create(folder.join(READY)).map(drop).map_err(Error::io("create", root))
        };
        prepare().inspect_err(|_| drop(fs::remove_dir(&folder)))
    }

    fn folder(&self, root: &Path, round: u64) -> PathBuf {
        root.join(format!("{LAUNCH_PREFIX}{}-{round}", self.launch))
    }

    fn latest_round(&self, root: &Path) -> Option<u64> {
        let prefix = format!("{LAUNCH_PREFIX}{}-", self.launch);
        let names = files::file_names(root).ok()?;
        let rounds =
            names.iter().filter_map(|name| name.strip_prefix(&prefix)?.parse::<u32>().ok());
        rounds.max().map(u64::from)
    }

    /// Hosts' clocks may disagree, so a recording that is being written never counts as earlier.
    fn came_after(&self, root: &Path, folder: &Path) -> bool {
        let made = || folder.join(READY).metadata().and_then(|ready| ready.modified()).ok();
        self.not_before.is_some_and(|start| made().is_some_and(|made| made < start))
            && files::part_states(root)
                .is_ok_and(|parts| !parts.is_empty() && parts.values().all(|part| part.sealed))
    }
}

/// Waits a few seconds at most, for parts that others are writing.
pub fn wait_until_sealed(root: &Path) {
    let deadline = Instant::now() + SEALING;
    while Instant::now() < deadline
        && files::part_states(root).is_ok_and(|all| all.values().any(|part| part.spool.is_some()))
    {
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Seat {
    fn mark(&self, what: &str) -> io::Result<()> {
        File::create_new(self.folder.join(format!("{what}{}", self.name))).map(drop)
    }

    pub fn leave(&self) {
        // If this fails, nobody is last. The recording is whole all the same.
        let _ = self.mark(DONE);
    }

    pub fn attendance(&self) -> Attendance {
        let names = files::file_names(&self.folder).unwrap_or_default();
        let with = |prefix| names.iter().filter_map(move |name| name.strip_prefix(prefix));
        // A rank that was started again has left its earlier seats, one way or another.
        let ranks = |prefix| -> BTreeSet<_> {
            with(prefix).filter_map(|seat| seat.split_once('.')).collect()
        };
        let (seated, done) = (ranks(SEATED), ranks(DONE));
        let attempt = self.name.split_once('.').map(|(_, attempt)| attempt);
        Attendance {
            ranks: seated.iter().map(|(rank, _)| rank).collect::<BTreeSet<_>>().len(),
            all_left: seated.difference(&done).all(|&(_, other)| Some(other) != attempt),
            seats: seated.len(),
        }
    }

    /// True for only one of the ranks that see the same attendance.
    pub fn close(&self, attendance: Attendance) -> bool {
        File::create_new(self.folder.join(format!("closed-{}", attendance.seats))).is_ok()
    }
}
