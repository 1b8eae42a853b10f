//! The processes that this one descends from.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::{clock, procfs};

// Fields of `/proc/PID/stat`, numbered as in its manual.
const PARENT: usize = 4;
const FLAGS: usize = 9;
const START: usize = 22;

fn stat_field(pid: u64, field: usize) -> Option<u64> {
    procfs::stat_field(&procfs::text_of(format!("/proc/{pid}/stat")), field)
}

fn from(pid: u64) -> impl Iterator<Item = u64> {
    let parent = |&pid: &u64| stat_field(pid, PARENT).filter(|&parent| parent != 0);
    std::iter::successors(Some(pid), parent).take(64)
}

pub fn ancestors() -> impl Iterator<Item = u64> {
    from(std::process::id().into()).skip(1)
}

pub fn command_of(pid: u64) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{pid}/cmdline")).ok()
}

/// One process among all that a host has run since it started.
#[derive(Clone, Copy, Debug)]
pub struct Relative {
    pid: u64,
    start_ticks: u64,
}

impl Relative {
    fn new(pid: u64) -> Option<Self> {
        Some(Self { pid, start_ticks: stat_field(pid, START)? })
    }

    pub fn id(self) -> String {
        format!("{}\n{}", self.pid, self.start_ticks)
    }

    pub fn start(self) -> Option<SystemTime> {
        let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second().max(1);
        let age_ns =
            (clock::now_ns() as u64).checked_sub(self.start_ticks.checked_mul(tick_ns)?)?;
        SystemTime::now().checked_sub(Duration::from_nanos(age_ns))
    }
}

/// Where one of our variables came from.
pub struct Origin {
    /// The process that set it, if that can be seen from here.
    pub setter: Option<Relative>,
    /// The first that began with it, which may be this one.
    pub first: Option<Relative>,
}

impl Origin {
    pub fn of(name: &str) -> Self {
        let entry = format!("{name}={}", std::env::var(name).unwrap_or_default());
        let has_it = |pid: &u64| {
            let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            variables.split(|&byte| byte == 0).any(|other| other == entry.as_bytes())
        };
        let first = ancestors().take_while(has_it).last().unwrap_or(std::process::id().into());
        let setter = from(first).skip(1).find(|&pid| !is_subshell(pid));
        Self { setter: setter.and_then(Relative::new), first: Relative::new(first) }
    }
}

/// A script may fork itself for each rank.
fn is_subshell(pid: u64) -> bool {
    const FORKED_WITHOUT_EXEC: u64 = 0x40;
    stat_field(pid, FLAGS).is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0)
        && stat_field(pid, PARENT).is_some_and(|parent| command_of(parent) == command_of(pid))
}
