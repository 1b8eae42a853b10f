//! The loop that moves events from the spool into the recording.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use longpole_spool::layout::Spool;
use longpole_trace::store::PartState;
use serde::{Deserialize, Serialize};

use crate::clock::TickClock;
use crate::decode::{Decoder, Fate, Notes, Output};
use crate::drain::Chunks;
use crate::resources::Resources;
use crate::spool_file::{self, SpoolFile};
use crate::{Error, cache, procfs, sampling};

/// How often the spool is read, and the processes are checked, if nobody wakes us.
pub const TICK: Duration = Duration::from_millis(100);
/// The most that the recording on disk lags behind the spool.
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
const THREAD_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const CHECKPOINT_FILE: &str = "checkpoint";

/// Which part of which recording a spool feeds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Destination {
    pub recording: PathBuf,
    pub part: String,
}

/// Written beside the spool at each commit. With the chunks that were not yet freed, it is all
/// that another process needs in order to finish the recording.
#[derive(Deserialize)]
pub struct Checkpoint {
    version: String,
    pub destination: Destination,
    pub state: PartState,
    pub clock: TickClock,
    pub notes: Notes,
    pub chunks: Chunks,
    pub decoder: Decoder,
}

impl Checkpoint {
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    pub fn read(spool_folder: &Path) -> Option<Self> {
        let bytes = fs::read(spool_folder.join(CHECKPOINT_FILE)).ok()?;
        postcard::from_bytes(&bytes)
            .ok()
            .filter(|checkpoint: &Self| checkpoint.version == Self::VERSION)
    }
}

pub struct Recorder<'map> {
    file: &'map SpoolFile,
    spool: Spool<'map>,
    destination: Destination,
    chunks: Chunks,
    pub decoder: Decoder,
    pub out: Output,
    pub resources: Option<Resources>,
    /// When the oldest change that is not on disk was read.
    changed_at: Option<Instant>,
    processes_checked_at: Instant,
    threads_checked_at: Instant,
}

impl<'map> Recorder<'map> {
    pub fn new(
        file: &'map SpoolFile,
        spool: Spool<'map>,
        destination: Destination,
        chunks: Chunks,
        decoder: Decoder,
        out: Output,
    ) -> Self {
        let now = Instant::now();
        Self {
            file,
            spool,
            destination,
            chunks,
            decoder,
            out,
            resources: None,
            changed_at: None,
            processes_checked_at: now,
            threads_checked_at: now,
        }
    }

    /// Reads what there is and commits if that is due. Then, unless `stop` says so, sleeps until
    /// there is more or for `patience`. `unreaped` is our child, whose end we learn in another way.
    pub fn step(&mut self, patience: Duration, unreaped: Option<u32>, stop: impl Fn() -> bool) {
        let wakeups = &self.spool.header().recorder_wakeups;
        let seen = wakeups.load(Acquire);
        self.out.clock.keep_in_step();
        if self.processes_checked_at.elapsed() >= patience {
            self.decoder.check_processes(|pid| Some(pid) == unreaped || procfs::exists(pid));
            self.processes_checked_at = Instant::now();
        }
        if self.chunks.are_scarce() && self.threads_checked_at.elapsed() >= THREAD_CHECK_INTERVAL {
            self.decoder.check_threads();
            self.threads_checked_at = Instant::now();
        }
        self.read();
        if let Some(resources) = &mut self.resources
            && resources.read_if_due(self.decoder.living(), &mut self.out)
        {
            self.changed_at.get_or_insert_with(Instant::now);
        }
        self.chunks.balance(self.file, &self.spool);
        let is_overdue =
            self.changed_at.is_some_and(|since| since.elapsed() + TICK * 2 >= COMMIT_INTERVAL);
        if is_overdue {
            self.decoder.name_threads(&mut self.out);
        }
        if is_overdue || self.chunks.want_commit(&self.spool) {
            self.commit();
        } else if !stop() {
            let until_reading = self.resources.as_ref().map_or(patience, Resources::time_left);
            spool_file::wait(wakeups, seen, patience.min(until_reading));
        }
    }

    pub fn read(&mut self) {
        let Self { decoder, spool, chunks, out, .. } = self;
        if sampling::read_with(out, |out| decoder.read(spool, chunks, out)) {
            self.changed_at.get_or_insert_with(Instant::now);
        }
        self.out.budget.iter().for_each(|budget| budget.publish(&self.spool));
    }

    /// The order matters: files, then the checkpoint that knows of them, then the state that shows
    /// them to readers, and only then may the chunks be overwritten.
    pub fn commit(&mut self) {
        self.write_commit();
        self.out.writer.publish(&mut self.out.index.catalog);
        self.chunks.offer_finished(&self.spool);
        self.changed_at = None;
    }

    fn write_commit(&mut self) {
        let Output { writer, index, notes, clock, .. } = &mut self.out;
        let dropped = self.spool.header().dropped.load(Relaxed);
        if dropped > notes.counted_drops {
            writer
                .state
                .health
                .count_dropped(dropped - std::mem::replace(&mut notes.counted_drops, dropped));
            writer.state.health.warn("records were dropped because the recorder fell behind or was stopped. Trace fewer functions, or record to a faster disk".into());
        }
        let is_consistent = writer.write_commit(&mut index.catalog, &self.decoder.open_spans());
        let checkpoint = (
            Checkpoint::VERSION,
            &self.destination,
            &writer.state,
            &*clock,
            &*notes,
            &self.chunks,
            &self.decoder,
        );
        let path = self.file.folder.join(CHECKPOINT_FILE);
        let bytes = is_consistent.then(|| postcard::to_stdvec(&checkpoint).ok()).flatten();
        // An old checkpoint would pair new events with old calls.
        if bytes.is_none_or(|bytes| cache::write_atomically(&path, &bytes).is_err()) {
            let _ = fs::remove_file(path);
        }
    }

    /// Tells the programs that are left to stop recording.
    pub fn stop_programs(&self) {
        let header = self.spool.header();
        header.stopped.store(1, Release);
        spool_file::signal(&header.refills);
        spool_file::signal(&header.replies);
    }

    /// Reads the rest, and seals the part.
    pub fn finish(mut self) -> Result<(), Error> {
        self.stop_programs();
        self.read();
        self.decoder.check_processes(procfs::is_running);
        self.read();
        self.decoder.give_up();
        self.read();
        sampling::finish(&mut self.out);
        self.warn_of_stalls();
        crate::ranks::unlabel_launchers(&mut self.out.index.catalog);
        self.write_commit();
        let sealed = self.out.writer.seal(&mut self.out.index.catalog);
        self.file.release_chunks(self.spool.settings());
        self.file.remove();
        Ok(sealed?)
    }

    fn warn_of_stalls(&mut self) {
        const WORTH_SAYING_NS: i64 = 20_000_000;
        let stalled_ns =
            self.out.clock.duration_ns(self.spool.header().stalled_ticks.load(Relaxed));
        if stalled_ns >= WORTH_SAYING_NS {
            self.out.writer.state.health.warn(format!(
                "threads waited {} ms in all for the recorder, which counts as time in the calls that were open. Leave out the most-called functions with --function-exclude or --overhead",
                stalled_ns / 1_000_000
            ));
        }
    }

    /// Notes the end of our own child. Returns false if the runtime never ran in it.
    pub fn reap(&mut self, pid: u32, fate: Fate) -> bool {
        self.read();
        self.decoder.set_fate(pid, fate)
    }
}
