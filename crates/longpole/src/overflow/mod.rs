//! Keeps a command within a bound on its memory, by putting large blocks into a temporary file.
//!
//! A packed graph, an import and a workload's columns are plain vectors that are mostly gone
//! through in order. So the kernel can page them well, and no analysis needs I/O of its own.

mod allocator;
mod arena;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use allocator::Allocator;
use rustix::process::{Resource, getrlimit};

use crate::print;

const VARIABLE: &str = "LONGPOLE_MEMORY";
const DEFAULT_BYTES: usize = 2_000_000_000;
/// Between looks at the resident size.
const PAUSE: Duration = Duration::from_millis(1);
/// Far below the bound, and for a `view` that nobody uses. A wait for the disk is not idleness: a rush follows it.
const IDLE_PAUSE: Duration = Duration::from_millis(50);
const IDLE_AFTER: Duration = Duration::from_secs(60);
/// Our own code counts among them.
const LEAST_MAPPED_BYTES: usize = 64 << 20;

/// From here on, blocks overflow. A child that is forked must then not write before it calls `exec`.
pub fn allow() {
    // `ulimit -v` counts a mapped file as it does the heap, so there is nothing to win.
    if getrlimit(Resource::As).current.is_some() {
        return;
    }
    let bound = bound();
    let watcher = std::thread::Builder::new().spawn(move || watch(bound));
    watcher.into_iter().for_each(|watcher| allocator::limit(bound, watcher.thread().clone()));
}

fn bound() -> usize {
    let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) else {
        return DEFAULT_BYTES;
    };
    text.to_str().and_then(bytes).unwrap_or_else(|| {
        print::warn(&format!(
            "{VARIABLE}={} is ignored. Give a size with its unit, such as 500M or 64G",
            text.display()
        ));
        DEFAULT_BYTES
    })
}

fn bytes(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_uppercase();
    let text = text.strip_suffix('B').unwrap_or(&text);
    let (text, base) = text.strip_suffix('I').map_or((text, 1000f64), |text| (text, 1024.0));
    let mut units = ['M', 'G', 'T'].into_iter().zip(2..);
    let (number, power) =
        units.find_map(|(unit, power)| Some((text.strip_suffix(unit)?, power)))?;
    let bytes = number.trim().parse::<f64>().ok()? * base.powi(power);
    (bytes >= 1.0).then_some(bytes as usize)
}

/// Many systems keep `/tmp` in memory.
fn folders() -> [PathBuf; 2] {
    let chosen = std::env::var_os("TMPDIR").filter(|folder| !folder.is_empty());
    [chosen.map_or("/tmp".into(), PathBuf::from), "/var/tmp".into()]
}

/// Unmaps the file's pages, which batch systems count against a job, and tells the user once it matters.
fn watch(bound: usize) {
    let size = format!("{} GB", bound as f64 / 1e9);
    let (mut told_of_file, mut told_of_failure) = (false, false);
    let (mut last, mut changed) = (Resident::default(), Instant::now());
    loop {
        if allocator::has_failed_to_overflow() && !std::mem::replace(&mut told_of_failure, true) {
            print::interject(&format!(
                "warning: this may take more than {size} of memory, since no temporary file can hold the rest. Point TMPDIR at a local disk with room, or raise {VARIABLE}"
            ));
        }
        let Some(arena) = allocator::arena().filter(|arena| arena.bytes_in_use() > 0) else {
            std::thread::park();
            continue;
        };
        let now = Resident::now();
        // Many cores can map a third of the bound between two looks. And work cannot go on without
        // some of the file, however much else is resident.
        if now.all > bound / 2 && now.of_files > (bound / 8).max(LEAST_MAPPED_BYTES) {
            arena.unmap_pages();
            if !std::mem::replace(&mut told_of_file, true) {
                print::interject(&format!(
                    "to stay within {size} of memory, this uses a temporary file in {}. More memory is faster: set {VARIABLE}, for example to 64G",
                    arena.folder().display()
                ));
            }
        }
        if std::mem::replace(&mut last, now) != now {
            changed = Instant::now();
        }
        let is_safe = now.all.saturating_add(arena.bytes_in_use()) < bound / 2;
        match is_safe || changed.elapsed() > IDLE_AFTER {
            true => std::thread::park_timeout(IDLE_PAUSE),
            false => std::thread::sleep(PAUSE),
        }
    }
}

/// In bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Resident {
    all: usize,
    of_files: usize,
}

impl Resident {
    fn now() -> Self {
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages = statm.split(' ').skip(1).map_while(|pages| pages.parse::<usize>().ok());
        let mut bytes = pages.map(|pages| pages * rustix::param::page_size());
        Self { all: bytes.next().unwrap_or(0), of_files: bytes.next().unwrap_or(0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_need_a_unit() {
        let sizes = ["500M", "64G", "1.5 GB", "2t", "1MiB"].map(bytes);
        assert_eq!(sizes, [500e6, 64e9, 1.5e9, 2e12, 1_048_576.0].map(|size| Some(size as usize)));
        assert_eq!(["", "G", "64", "-1G", "0G", "nanG", "1X"].map(bytes), [None; 7]);
    }
}
