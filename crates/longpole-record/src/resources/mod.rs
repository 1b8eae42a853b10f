//! What each process uses of the machine, read from `/proc` now and then, and how its GPUs fare.

mod amd;
mod gpus;
mod nvidia;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use longpole_trace::{Counter, Domain, ProcessId};

use crate::clock;
use crate::decode::Output;
use crate::procfs::{stat_field, text_of};

const RESIDENT: &str = "Resident memory (bytes)";
const OF_PROCESS: [&str; 3] = ["CPU use (%)", "Minor page faults (1/s)", "Major page faults (1/s)"];
/// Each with its file and its key there. A process's own `status` is only that of its first thread.
const OF_THREADS: [(&str, &str, &str); 4] = [
    ("Voluntary context switches (1/s)", "status", "voluntary_ctxt_switches:"),
    ("Involuntary context switches (1/s)", "status", "nonvoluntary_ctxt_switches:"),
    ("Read (bytes/s)", "io", "rchar:"),
    ("Written (bytes/s)", "io", "wchar:"),
];

/// The counts since the process or the thread began.
struct Reading {
    time_ns: i64,
    resident_bytes: f64,
    counts: [f64; OF_PROCESS.len()],
    threads: HashMap<u32, ThreadCounts>,
    /// With the threads that have ended, but also with the children that it has waited for.
    whole: ThreadCounts,
    /// It grows as the process waits for a child.
    childrens_faults: u64,
}

type ThreadCounts = [Option<u64>; OF_THREADS.len()];

pub struct Resources {
    interval: Duration,
    due: Instant,
    latest: HashMap<ProcessId, Reading>,
    gpus: gpus::Gpus,
}

impl Resources {
    pub fn every(interval: Duration) -> Self {
        Self {
            interval,
            due: Instant::now(),
            latest: HashMap::default(),
            gpus: gpus::Gpus::every(interval),
        }
    }

    pub fn time_left(&self) -> Duration {
        self.due.saturating_duration_since(Instant::now())
    }

    /// Takes the living processes with their pids. Returns whether it wrote anything.
    pub fn read_if_due(
        &mut self,
        processes: impl Iterator<Item = (ProcessId, u32)>,
        out: &mut Output,
    ) -> bool {
        if !self.time_left().is_zero() {
            return false;
        }
        let mut earlier = std::mem::take(&mut self.latest);
        let mut write = |process, name: &str, time_ns, value| {
            let name = out.index.name(Domain::Counter, b"", name.as_bytes());
            out.writer.add_row(&Counter { name, process, agent: None, time_ns, value });
        };
        // Viewers draw a value from its time on.
        for (process, now) in processes.filter_map(|(id, pid)| Some((id, Reading::of(pid)?))) {
            if let Some(before) = earlier.remove(&process).filter(|it| it.time_ns < now.time_ns) {
                now.rates_since(&before)
                    .for_each(|(name, rate)| write(process, name, before.time_ns, rate));
            }
            write(process, RESIDENT, now.time_ns, now.resident_bytes);
            self.latest.insert(process, now);
        }
        for (&process, last) in &earlier {
            let names = last.rates_since(last).map(|(name, _)| name).chain([RESIDENT]);
            names.for_each(|name| write(process, name, last.time_ns + 1, 0.0));
        }
        self.gpus.write_readings(out);
        self.due = Instant::now() + self.interval;
        !self.latest.is_empty() || !earlier.is_empty()
    }
}

impl Reading {
    /// `None` once the process has ended.
    fn of(pid: u32) -> Option<Self> {
        let folder = Path::new("/proc").join(pid.to_string());
        let stat = || text_of(folder.join("stat"));
        let (first, whole, again) = (stat(), counts_in(&folder), stat());
        let field = |number| stat_field(&first, number);
        let childrens_faults = field(11)?;
        let is_steady = stat_field(&again, 11) == Some(childrens_faults);
        let pages = field(24).filter(|&pages| pages > 0)?;
        let (time_ns, cpu_seconds) = (clock::now_ns(), cpu_seconds(pid)?);
        let threads = fs::read_dir(folder.join("task")).ok()?.flatten().filter_map(|thread| {
            Some((thread.file_name().to_str()?.parse().ok()?, counts_in(&thread.path())))
        });
        Some(Self {
            time_ns,
            resident_bytes: pages as f64 * rustix::param::page_size() as f64,
            counts: [100.0 * cpu_seconds, field(10)? as f64, field(12)? as f64],
            threads: threads.collect(),
            whole: whole.map(|count| count.filter(|_| is_steady)),
            childrens_faults,
        })
    }

    /// Those that the kernel does not tell are left out.
    fn rates_since(&self, before: &Self) -> impl Iterator<Item = (&'static str, f64)> {
        let seconds = (self.time_ns - before.time_ns) as f64 / 1e9;
        let of_process =
            (0..OF_PROCESS.len()).map(|i| (OF_PROCESS[i], self.counts[i] - before.counts[i]));
        let of_threads = (0..OF_THREADS.len()).filter_map(|i| {
            let added = self.threads.iter().filter_map(|(tid, counts)| {
                let earlier = before.threads.get(tid).map_or(Some(0), |counts| counts[i])?;
                Some(counts[i]?.saturating_sub(earlier))
            });
            let is_whole_sound =
                OF_THREADS[i].1 == "io" && self.childrens_faults == before.childrens_faults;
            let added = match self.whole[i].zip(before.whole[i]).filter(|_| is_whole_sound) {
                Some((now, earlier)) => now.saturating_sub(earlier),
                None => added.reduce(u64::saturating_add)?,
            };
            Some((OF_THREADS[i].0, added as f64))
        });
        of_process.chain(of_threads).map(move |(name, count)| (name, count.max(0.0) / seconds))
    }
}

fn counts_in(folder: &Path) -> ThreadCounts {
    let [status, io] = ["status", "io"].map(|file| text_of(folder.join(file)));
    OF_THREADS.map(|(_, file, key)| {
        let text = if file == "io" { &io } else { &status };
        text.lines().find_map(|line| line.strip_prefix(key))?.trim().parse().ok()
    })
}

/// `/proc` has it only in hundredths of a second.
fn cpu_seconds(pid: u32) -> Option<f64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each writes only to the place that it is given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then_some(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}
