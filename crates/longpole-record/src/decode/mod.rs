//! Turns the spool's streams into spans, and follows the processes that write them.

mod api_calls;
mod calls;
mod gpu;
mod gpu_measurements;
mod gpu_streams;
mod image;
mod index;
mod kfd;
mod mpi;
mod openmp;
mod output;
mod pc_counts;
mod python;
mod ranges;
mod thread;
mod waits;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::layout::Spool;
use longpole_trace::{Process, ProcessId, Spans};
use serde::{Deserialize, Serialize};

pub use image::Fate;
use image::{Image, Intent};
pub use index::Index;
pub use output::{Notes, Output};
use thread::Thread;

use crate::clock;
use crate::drain::{Chunks, Cursor, Writer};

#[derive(Default, Serialize, Deserialize)]
struct Stream {
    image: u32,
    /// The pid, and whether it is foreign. Known from the first chunk on.
    owner: Option<(u32, bool)>,
    cursor: Cursor,
    thread: Thread,
    /// Its thread has gone without a word.
    orphaned: bool,
}

/// All that is needed to carry on reading, which makes it the checkpoint.
#[derive(Default, Serialize, Deserialize)]
pub struct Decoder {
    /// In the order in which they began, so that a parent is read before its child.
    streams: BTreeMap<u32, Stream>,
    images: BTreeMap<u32, Image>,
}

impl Decoder {
    /// Reads all that there is, and closes the images whose fate is known. Returns whether
    /// anything changed.
    pub fn read(&mut self, spool: &Spool, chunks: &mut Chunks, out: &mut Output) -> bool {
        chunks.collect(spool, |id, header| {
            let stream = self.streams.entry(header.stream.load(Relaxed)).or_default();
            if header.sequence.load(Relaxed) == 0 {
                stream.image = header.image.load(Relaxed);
                stream.owner =
                    Some((header.pid.load(Relaxed), header.foreign_pid.load(Relaxed) != 0));
                stream.thread = Thread::new(header.tid.load(Relaxed));
            }
            stream.cursor.add(id, header);
        });
        let mut changed = self.read_streams(spool, chunks, out, false);
        if self.images.values().any(|image| image.fate.is_some()) {
            self.read_streams(spool, chunks, out, true);
            for (_, mut image) in self.images.extract_if(.., |_, image| image.fate.is_some()) {
                image.finish(image.fate.unwrap_or(Fate::Vanished), out);
            }
            changed = true;
        }
        changed
    }

    /// With `closing`, reads the streams of ended images for the last time. That is a second pass,
    /// since an image's end depends on all of its threads' last events.
    fn read_streams(
        &mut self,
        spool: &Spool,
        chunks: &mut Chunks,
        out: &mut Output,
        closing: bool,
    ) -> bool {
        let mut changed = false;
        self.streams.retain(|_, stream| {
            let Some(owner) = stream.owner else { return true };
            if !self.images.contains_key(&stream.image) {
                let image = begin_image(&mut self.images, owner, out);
                self.images.insert(stream.image, image);
            }
            let Some(image) =
                self.images.get_mut(&stream.image).filter(|image| !closing || image.fate.is_some())
            else {
                return true;
            };
            let is_gone = stream.orphaned
                || (closing && !matches!(image.fate, Some(Fate::StillRunning | Fate::Left { .. })));
            out.image = stream.image;
            let writer = if is_gone { Writer::Gone } else { Writer::Alive };
            changed |= stream.thread.waits.set_open(stream.cursor.open_call(spool), out);
            let progress = stream
                .cursor
                .advance(spool, chunks, writer, |words| stream.thread.read(words, image, out));
            out.writer.state.health.count_dropped(progress.holes);
            changed |= progress.read_anything;
            if progress.ended || closing {
                stream.thread.waits.finish(stream.thread.calls.lane, out);
                stream.thread.openmp.finish(image.end_ns(), image.process, out);
                let end_ns = if stream.orphaned { 0 } else { image.end_ns() };
                stream.thread.mpi.abandon(end_ns, image.process, out);
                stream.thread.emit_unfinished(end_ns, out.writer.spans(image.process));
            }
            !(progress.ended || closing)
        });
        changed
    }

    /// Notes which processes have ended. The next [`Self::read`] closes them.
    pub fn check_processes(&mut self, is_alive: impl Fn(u32) -> bool) {
        let now_ns = clock::now_ns();
        for image in self.images.values_mut().filter(|image| image.fate.is_none()) {
            if image.foreign || is_alive(image.pid) {
                image.seen_alive_ns = now_ns;
            } else {
                image.fate = Some(Fate::Vanished);
            }
        }
    }

    /// With their pids. Those of other namespaces are left out.
    pub fn living(&self) -> impl Iterator<Item = (ProcessId, u32)> {
        let images = self.images.values().filter(|image| image.fate.is_none() && !image.foreign);
        images.map(|image| (image.process, image.pid))
    }

    /// Finds threads that ended without handing their chunk back.
    pub fn check_threads(&mut self) {
        for stream in self.streams.values_mut() {
            if let (Some((pid, false)), tid @ 1..) = (stream.owner, stream.thread.tid) {
                let tasks = Path::new("/proc").join(format!("{pid}/task"));
                stream.orphaned =
                    tasks.join(tid.to_string()).try_exists().is_ok_and(|exists| !exists)
                        && tasks.exists();
            }
        }
    }

    /// Looks up the names of threads that may never get to tell us.
    pub fn name_threads(&mut self, out: &mut Output) {
        const MOST_AT_ONCE: usize = 256;
        let unnamed = self
            .streams
            .values_mut()
            .filter(|stream| stream.thread.started && !stream.thread.named);
        for Stream { owner, thread, .. } in unnamed.take(MOST_AT_ONCE) {
            thread.named = true;
            if let Some((pid, false)) = owner
                && let Ok(name) = std::fs::read(format!("/proc/{pid}/task/{}/comm", thread.tid))
            {
                out.name_thread(
                    thread.calls.lane,
                    longpole_trace::text::from_bytes(name.trim_ascii_end()),
                    false,
                );
            }
        }
    }

    /// Returns false if the runtime never ran in that process.
    pub fn set_fate(&mut self, pid: u32, fate: Fate) -> bool {
        let image = self.images.values_mut().rfind(|image| image.pid == pid && !image.foreign);
        image.map(|image| image.fate = Some(fate)).is_some()
    }

    pub fn is_exiting(&self, pid: u32) -> bool {
        self.images.values().any(|image| image.pid == pid && image.intent == Intent::Exiting)
    }

    /// Whether a process may still have something to say.
    pub fn expects_more(&self) -> bool {
        self.images.values().any(|image| image.fate.is_none() && image.intent != Intent::Exiting)
    }

    /// Ends the images that are left.
    pub fn give_up(&mut self) {
        for image in self.images.values_mut().filter(|image| image.fate.is_none()) {
            image.fate = Some(if image.intent == Intent::Exiting {
                Fate::Vanished
            } else {
                Fate::StillRunning
            });
        }
    }

    /// The spans that have not ended, for each process.
    pub fn open_spans(&self) -> Vec<(ProcessId, Spans)> {
        let mut open: BTreeMap<_, _> =
            self.images.iter().map(|(&id, image)| (id, (image, Spans::default()))).collect();
        for stream in self.streams.values() {
            if let Some((image, spans)) = open.get_mut(&stream.image) {
                stream.thread.emit_unfinished(image.end_ns(), spans);
            }
        }
        let complete = |(image, mut spans): (&Image, Spans)| {
            image.emit_unfinished(&mut spans);
            (image.process, spans)
        };
        open.into_values().map(complete).collect()
    }
}

/// An image with the pid of an earlier one that has not exited is the same process after `exec`.
fn begin_image(
    images: &mut BTreeMap<u32, Image>,
    (pid, foreign): (u32, bool),
    out: &mut Output,
) -> Image {
    let earlier = images.values_mut().rfind(|image| {
        // Other pid namespaces may each have a process with this pid.
        let may_have_execed = if foreign {
            image.intent == Intent::Executing
        } else {
            image.intent != Intent::Exiting
        };
        (image.pid, image.foreign) == (pid, foreign)
            && may_have_execed
            && image.fate != Some(Fate::Replaced)
    });
    // What was seen of the process's end applies to its last image.
    let (process, fate) = earlier
        .map(|image| (image.process, image.fate.replace(Fate::Replaced)))
        .unwrap_or_else(|| {
            let row = Process {
                host: out.index.host.clone(),
                pid,
                start_ns: clock::now_ns(),
                ..Process::default()
            };
            (out.index.catalog.processes.push(row), None)
        });
    Image { process, pid, foreign, fate, ..Image::default() }
}
