//! A recording that the ranks of one launch make together, on any hosts and in any order.
//!
//! They agree through names that only one of them can create, in the folder `.launch-ID-ROUND`.
//! Whoever makes the folder prepares the recording, and each rank then takes a seat in it. A seat
//! that is taken shows an earlier run under the same id, and the next run is another round.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use super::Seat;
use super::files::{self, Created, LAUNCH_PREFIX};
use crate::Error;

const READY: &str = "ready";
/// Written each time that a worker comes back.
const RESTARTED: &str = "restarted";
/// Preparing takes a few renames, on a file system that may be busy.
const PREPARATION: Duration = Duration::from_secs(20);
/// How long parts get to be sealed, when nothing tells whether their recorders live.
const SEALING: Duration = Duration::from_secs(5);
/// How long the living ranks of a launch's previous run get to end before it is replaced. They may
/// be hung.
const ENDING: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

/// One rank of a launch.
#[derive(Clone, Debug)]
pub struct Member {
    /// The same in all ranks. It must suit a file name.
    pub launch: String,
    pub rank: u32,
    /// For an id that launches may share: this one had no ranks before then.
    pub not_before: Option<SystemTime>,
    pub worker: Option<Worker>,
}

/// A rank of a launcher that may start its ranks again, with other numbers and on other hosts.
/// That launcher has an agent on each host. The texts must suit a file name.
#[derive(Clone, Debug)]
pub struct Worker {
    pub agent: String,
    /// Which of the agent's workers this is.
    pub slot: u32,
    /// Differs each time that the agent starts it.
    pub id: String,
    /// How many ranks there are now.
    pub ranks: u32,
    pub is_agent_alone: bool,
    /// An agent that is new to a recording waits so long for one that is not to come back.
    pub patient_until: Instant,
}

impl Member {
    /// Joins the launch's recording, or makes it. `replace` is as for [`files::create`].
    pub fn join(&self, root: &Path, replace: bool) -> Result<(Seat, Created), Error> {
        let mut deadline = Instant::now() + PREPARATION;
        let mut pause = Duration::from_millis(1);
        while Instant::now() < deadline {
            let round = self.latest_round(root);
            if let Some(folder) = round.map(|round| self.folder(root, round)) {
                if !files::file_names(&folder)?.iter().any(|name| name == READY) {
                    std::thread::sleep(pause);
                    pause = (pause * 2).min(Duration::from_millis(200));
                    continue;
                }
                match self.take_seat(root, &folder) {
                    Ok(Some(seat)) => return Ok((seat, Created::at(root))),
                    Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                    Err(cause) => return Err(Error::io("join", root)(cause)),
                    Ok(None) if self.may_be_new_to_the_launch(&folder) => {
                        std::thread::sleep(POLL);
                        continue;
                    }
                    Ok(None) if replace => {
                        wait_until_left(root, &folder);
                        deadline = Instant::now() + PREPARATION;
                    }
                    Ok(None) => {}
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

    /// `None` if the folder is that of an earlier run.
    fn take_seat(&self, root: &Path, folder: &Path) -> io::Result<Option<Seat>> {
        let Some(worker) = &self.worker else {
            return match self.came_after(root, folder) {
                true => Ok(None),
                false => Seat::take(folder, self.rank, u32::MAX, false),
            };
        };
        let [agent, slot, own] = worker.marks(folder);
        if own.exists() || (worker.is_agent_alone && !agent.exists()) {
            return Ok(None);
        }
        if slot.exists() {
            fs::write(folder.join(RESTARTED), &worker.id)?;
        }
        let restart = modified(&folder.join(RESTARTED));
        let is_restarted = slot.exists()
            || restart.zip(self.not_before).is_some_and(|(restart, start)| restart >= start);
        if !is_restarted && self.came_after(root, folder) {
            return Ok(None);
        }
        let seat = Seat::take(folder, self.rank, worker.ranks, is_restarted)?;
        if seat.is_some() {
            [agent, slot, own].iter().try_for_each(|mark| File::create(mark).map(drop))?;
        }
        Ok(seat)
    }

    fn may_be_new_to_the_launch(&self, folder: &Path) -> bool {
        self.worker.as_ref().is_some_and(|worker| {
            let [agent, ..] = worker.marks(folder);
            Instant::now() < worker.patient_until && !agent.exists()
        })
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
            let agent =
                self.worker.as_ref().map(|worker| worker.marks(&folder)).map(|[agent, ..]| agent);
            let mut marks = agent.into_iter().chain([folder.join(READY)]);
            marks
                .try_for_each(|mark| File::create(mark).map(drop))
                .map_err(Error::io("create", root))
        };
        prepare().inspect_err(|_| drop(fs::remove_dir_all(&folder)))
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
        let made = || modified(&folder.join(READY));
        self.not_before.is_some_and(|start| made().is_some_and(|made| made < start))
            && files::part_states(root)
                .is_ok_and(|parts| !parts.is_empty() && parts.values().all(|part| part.sealed))
    }
}

impl Worker {
    /// The files that show that the agent, its slot and this very worker have been here.
    fn marks(&self, folder: &Path) -> [PathBuf; 3] {
        let Self { agent, slot, id, .. } = self;
        [format!("agent-{agent}"), format!("slot-{agent}-{slot}"), format!("worker-{id}")]
            .map(|name| folder.join(name))
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|file| file.modified()).ok()
}

/// Waits for the ranks of a round to end, or for another rank to replace it.
fn wait_until_left(root: &Path, folder: &Path) {
    let since = Instant::now();
    let is_in_use = || match Seat::is_any_in_use(folder) {
        Some(true) => since.elapsed() < ENDING,
        // Some file systems keep locks to one host.
        _ => since.elapsed() < SEALING && is_being_written(root),
    };
    while folder.exists() && is_in_use() {
        std::thread::sleep(POLL);
    }
}

fn is_being_written(root: &Path) -> bool {
    files::part_states(root).is_ok_and(|all| all.values().any(|part| part.spool.is_some()))
}

/// Waits a few seconds at most, for parts that others are writing.
pub fn wait_until_sealed(root: &Path) {
    let deadline = Instant::now() + SEALING;
    while Instant::now() < deadline && is_being_written(root) {
        std::thread::sleep(Duration::from_millis(20));
    }
}
