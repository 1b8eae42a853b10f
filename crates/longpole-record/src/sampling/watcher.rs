//! Empties the perf buffers in time, and looks at blocked threads.

use std::collections::BTreeMap;
use std::io::PipeReader;
use std::ops::Bound;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::ClockId;

use super::brake::Brake;
use super::event::{Batch, Event, Kind, ThreadId};
use super::peek::peek;
use super::perf::Perf;
use super::records::{self, Body, Record};
use super::threads::Threads;
use crate::clock;

const ROUND_NS: i64 = 100_000_000;
/// For while there are blocked threads to look at.
const SHORT_ROUND_NS: i64 = 40_000_000;
const PEEKS_A_ROUND: usize = 8;
/// A record is in its buffer this long after its time.
const WRITING_NS: i64 = 500_000;
const MOST_QUEUED_BYTES: usize = 512 << 20;

#[derive(Default)]
pub struct Shared {
    pub lost: AtomicU64,
    pub paused_ns: AtomicI64,
    /// Of the stacks that wait for the resolver.
    pub queued_bytes: AtomicUsize,
    /// Without perf events: the threads to look at, and when that was last done.
    threads: Mutex<BTreeMap<ThreadId, i64>>,
}

impl Shared {
    pub fn threads(&self) -> MutexGuard<'_, BTreeMap<ThreadId, i64>> {
        self.threads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts an event into the resolver's queue, or as lost.
    pub fn admit(&self, event: Event) -> Option<Event> {
        let bytes = event.kind.stack_bytes();
        if bytes > 0 && self.queued_bytes.load(Relaxed) > MOST_QUEUED_BYTES {
            self.lost.fetch_add(1, Relaxed);
            return None;
        }
        self.queued_bytes.fetch_add(bytes, Relaxed);
        Some(event)
    }
}

pub struct Watcher {
    perf: Option<Perf>,
    brake: Option<Brake>,
    /// Perf events use the host's clock, whatever our time namespace.
    clock_offset_ns: i64,
    /// Read, but perhaps later than one that is still to come from another CPU.
    early: Vec<Record>,
    threads: Threads,
    last_peeked: ThreadId,
    shared: Arc<Shared>,
    batches: Sender<Batch>,
}

impl Watcher {
    pub fn new(
        perf: Option<Perf>,
        period_ns: i64,
        may_pause: bool,
        shared: Arc<Shared>,
        batches: Sender<Batch>,
    ) -> Self {
        let threads = Threads::new(period_ns, perf.as_ref().is_some_and(|perf| !perf.sees_kernel));
        let (early, last_peeked) = Default::default();
        Self {
            perf,
            brake: may_pause.then(|| Brake::new(clock::now_ns())),
            clock_offset_ns: clock::namespace_offset_ns(),
            early,
            threads,
            last_peeked,
            shared,
            batches,
        }
    }

    /// Runs until the other end of `hung_up` is closed.
    pub fn run(mut self, hung_up: &PipeReader) {
        let mut round_ends_ns = clock::now_ns() + SHORT_ROUND_NS / 4;
        while self.sleep(hung_up, round_ends_ns) {
            let settled_ns = clock::now_ns() - WRITING_NS;
            self.read_buffers(settled_ns);
            self.check_brake(settled_ns);
            // A round may end early, if that saves waking up for it.
            if settled_ns + SHORT_ROUND_NS / 2 < round_ends_ns {
                continue;
            }
            for thread in self.threads.pass_time(settled_ns, PEEKS_A_ROUND) {
                self.look_at(thread, None);
            }
            self.look_at_next_threads();
            let is_peek = |event: &Event| matches!(event.kind, Kind::Peeked { .. });
            let found_any = self.threads.events.last().is_some_and(is_peek);
            round_ends_ns = settled_ns + if found_any { SHORT_ROUND_NS } else { ROUND_NS };
            self.send(settled_ns);
        }
        self.read_buffers(i64::MAX);
        self.threads.end_all(clock::now_ns());
        let buffers = self.perf.iter().flat_map(|perf| &perf.buffers);
        self.threads.lost += buffers.filter(|buffer| buffer.may_have_overflowed).count() as u64;
        let paused_ns = self.brake.as_ref().map_or(0, |brake| brake.paused_ns(clock::now_ns()));
        self.shared.paused_ns.store(paused_ns, Relaxed);
        self.send(i64::MAX);
    }

    fn check_brake(&mut self, settled_ns: i64) {
        let (Some(brake), Some(perf)) = (&mut self.brake, &self.perf) else { return };
        brake.check(settled_ns, self.threads.activity, |on| {
            let began_ns = clock::now_ns();
            let cpu_before_ns = clock::read_ns(ClockId::ThreadCPUTime);
            perf.turn(on);
            self.early.push(match on {
                true => Record::mark(clock::now_ns(), Body::GapEnded),
                false => Record::mark(began_ns, Body::GapBegan),
            });
            clock::read_ns(ClockId::ThreadCPUTime) - cpu_before_ns
        });
    }

    /// Returns false when it is time to stop.
    fn sleep(&self, hung_up: &PipeReader, until_ns: i64) -> bool {
        let buffers = self.perf.iter().flat_map(|perf| &perf.buffers);
        let sources =
            [hung_up.as_fd()].into_iter().chain(buffers.map(|buffer| buffer.descriptor()));
        let mut sources: Vec<_> =
            sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
        let alarm_ns = self.brake.as_ref().and_then(Brake::alarm_ns);
        let until_ns = alarm_ns.map_or(until_ns, |alarm_ns| until_ns.min(alarm_ns + WRITING_NS));
        let timeout =
            Timespec { tv_sec: 0, tv_nsec: (until_ns - clock::now_ns()).clamp(0, ROUND_NS) };
        let _ = poll(&mut sources, Some(&timeout));
        sources[0].revents().is_empty()
    }

    fn read_buffers(&mut self, settled_ns: i64) {
        let own_pid = std::process::id();
        for (cpu, buffer) in self.perf.iter_mut().flat_map(|perf| &mut perf.buffers).enumerate() {
            let mut last_ns = None;
            buffer.drain(|bytes| {
                let Some(mut record) = records::parse(bytes, cpu) else { return };
                record.time_ns += self.clock_offset_ns;
                last_ns = Some(record.time_ns);
                // The end of a pause turns the events on in our own threads too.
                if record.thread.pid != own_pid || matches!(record.body, Body::Lost(_)) {
                    self.early.push(record);
                }
            });
            // The kernel's own notice comes too late: with the next record, if there ever is one.
            if let Some(last_ns) = last_ns.filter(|_| buffer.may_have_overflowed) {
                self.early.push(Record::mark(last_ns, Body::GapBegan));
                self.early.push(Record::mark(clock::now_ns().max(last_ns), Body::GapEnded));
            }
        }
        self.early.sort_by_key(|record| record.time_ns);
        let settled = self.early.partition_point(|record| record.time_ns <= settled_ns);
        self.early.drain(..settled).for_each(|record| self.threads.apply(record));
    }

    /// Returns false if the thread is out of reach.
    fn look_at(&mut self, thread: ThreadId, since_ns: Option<i64>) -> bool {
        let Ok(found) = peek(thread) else { return false };
        self.threads.events.extend(found.map(|snapshot| Event {
            time_ns: clock::now_ns(),
            thread,
            kind: Kind::Peeked { since_ns, snapshot },
        }));
        true
    }

    /// With no records of context switches, all threads are looked at in turn.
    fn look_at_next_threads(&mut self) {
        let turn: Vec<_> = {
            let threads = self.shared.threads();
            let later = threads.range((Bound::Excluded(self.last_peeked), Bound::Unbounded));
            let all = later.chain(threads.range(..=self.last_peeked));
            all.take(PEEKS_A_ROUND).map(|(&thread, &since_ns)| (thread, since_ns)).collect()
        };
        for (thread, since_ns) in turn {
            self.last_peeked = thread;
            if self.look_at(thread, Some(since_ns)) {
                self.shared.threads().insert(thread, clock::now_ns());
            } else {
                self.shared.threads().remove(&thread);
            }
        }
    }

    fn send(&mut self, complete_to_ns: i64) {
        self.shared.lost.fetch_add(std::mem::take(&mut self.threads.lost), Relaxed);
        let events = self.threads.events.drain(..).filter_map(|event| self.shared.admit(event));
        // The resolver ends only after we do.
        let _ = self.batches.send(Batch { events: events.collect(), complete_to_ns });
    }
}
