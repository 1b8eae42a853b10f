//! Follows each thread on and off the CPU, so that all of its time is accounted for.

use foldhash::{HashMap, HashSet};
use longpole_spool::sampling::HIDDEN_THREAD_NAME;
use longpole_trace::{Stall, text};

use super::SHORTEST_STALL_NS;
use super::brake::Activity;
use super::event::{Event, Kind, ThreadId};
use super::peek;
use super::records::{Body, Record};

/// More stalls in a second than this, and only the longer ones are kept.
const STALLS_A_SECOND: i64 = 10_000;
/// A sample comes at most this long after it is due.
const LATEST_SAMPLE_NS: i64 = 200_000;
/// A thread that has been blocked this long is worth a look.
const PEEK_AFTER_NS: i64 = 1_000_000;

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Unknown,
    /// `since_ns` is its last sample if it is `in_step`, and else when it got the CPU.
    Running {
        since_ns: i64,
        in_step: bool,
    },
    Stalled {
        since_ns: i64,
        stall: Stall,
        peeked: bool,
    },
}

#[derive(Default)]
struct Thread {
    state: State,
    is_hidden: bool,
    /// Its CPU time, less what samples stand for.
    unsampled_ns: i64,
    /// It has a timer on each, which may each hold up to a period of that.
    cpus: HashSet<usize>,
    last_cpu: Option<usize>,
    /// The first samples of its turns on a CPU. Threads pass timers on to each other when they
    /// switch, so these are right only on average.
    chance_samples: u64,
}

pub struct Threads {
    period_ns: i64,
    /// Samples that fall in the kernel are withheld, and must be inferred from the gaps.
    infers_kernel: bool,
    threads: HashMap<ThreadId, Thread>,
    thread_counts: HashMap<u32, u32>,
    shortest_stall_ns: i64,
    /// When the stalls kept so far would be within the rate.
    stalls_paid_ns: i64,
    /// While there are any, no thread's state is known.
    open_gaps: u32,
    /// After a gap: the processes whose mappings have been read again.
    remapped: Option<HashSet<u32>>,
    pub activity: Activity,
    pub events: Vec<Event>,
    pub lost: u64,
}

impl Threads {
    pub fn new(period_ns: i64, infers_kernel: bool) -> Self {
        let (threads, thread_counts, events) = Default::default();
        Self {
            period_ns,
            infers_kernel,
            threads,
            thread_counts,
            shortest_stall_ns: SHORTEST_STALL_NS,
            stalls_paid_ns: 0,
            open_gaps: 0,
            remapped: None,
            activity: Activity::default(),
            events,
            lost: 0,
        }
    }

    /// Records must come in the order of their times.
    pub fn apply(&mut self, record: Record) {
        let Record { time_ns, thread: id, .. } = record;
        match record.body {
            Body::Lost(count) => return self.lost += count,
            Body::GapBegan => return self.begin_gap(time_ns),
            Body::GapEnded => {
                self.open_gaps = self.open_gaps.saturating_sub(1);
                return self.remapped = Some(HashSet::default());
            }
            Body::Sample(_) if self.remapped.as_mut().is_some_and(|pids| pids.insert(id.pid)) => {
                let kinds = peek::mappings(id).map(Box::new).map(Kind::Mapped);
                self.events.extend(kinds.map(|kind| Event { time_ns, thread: id, kind }));
            }
            _ => {}
        }
        let has_executed = matches!(record.body, Body::Named { by_exec: true, .. });
        self.follow(record);
        if self.open_gaps > 0 {
            self.threads.entry(id).and_modify(|thread| thread.state = State::Unknown);
        }
        // A thread that executes takes the first thread's id, and its own never ends.
        if has_executed && self.thread_counts.get(&id.pid) > Some(&1) {
            self.end_where(time_ns, |other, _| other.pid == id.pid && other != id);
        }
    }

    /// Better no figure than a stall or a turn that spans switches which we missed.
    fn begin_gap(&mut self, time_ns: i64) {
        // These ended in an earlier gap.
        self.end_where(time_ns, |id, thread| {
            matches!(thread.state, State::Unknown) && !peek::exists(id)
        });
        self.open_gaps += 1;
        for (&id, thread) in &mut self.threads {
            if let State::Stalled { since_ns, stall, .. } = thread.state
                && time_ns - since_ns >= self.shortest_stall_ns
                && !thread.is_hidden
            {
                self.events.push(Event {
                    time_ns,
                    thread: id,
                    kind: Kind::Stalled { since_ns, stall },
                });
            }
            thread.stop_running(time_ns);
        }
    }

    fn follow(&mut self, Record { time_ns, thread: id, body }: Record) {
        let (period_ns, has_company) = (self.period_ns, self.threads.len() > 1);
        let thread = self.threads.entry(id).or_insert_with(|| {
            *self.thread_counts.entry(id.pid).or_default() += 1;
            Thread::default()
        });
        let is_hidden = thread.is_hidden;
        let mut emit = |time_ns, kind| {
            self.events.extend((!is_hidden).then_some(Event { time_ns, thread: id, kind }))
        };
        if self.infers_kernel {
            thread.catch_up(time_ns, period_ns, &mut emit);
        }
        match body {
            Body::Sample(snapshot) => {
                let in_step = matches!(thread.state, State::Running { in_step: true, .. });
                thread.chance_samples += u64::from(has_company && !in_step);
                self.activity.running_ns += thread.stop_running(time_ns);
                thread.state = State::Running { since_ns: time_ns, in_step: true };
                thread.unsampled_ns -= period_ns;
                emit(time_ns, Kind::Ran { weight_ns: period_ns, snapshot });
            }
            Body::SwitchedIn { cpu } => {
                if let State::Stalled { since_ns, stall, .. } = thread.state
                    && time_ns - since_ns >= self.shortest_stall_ns
                {
                    emit(time_ns, Kind::Stalled { since_ns, stall });
                    self.stalls_paid_ns =
                        self.stalls_paid_ns.max(time_ns) + 1_000_000_000 / STALLS_A_SECOND;
                }
                if thread.last_cpu.replace(cpu) != Some(cpu) {
                    thread.cpus.insert(cpu);
                }
                thread.state = State::Running { since_ns: time_ns, in_step: false };
            }
            Body::SwitchedOut { preempted } => {
                self.activity.running_ns += thread.stop_running(time_ns);
                self.activity.switches += 1;
                let stall = if preempted { Stall::Preempted } else { Stall::Blocked };
                thread.state = State::Stalled { since_ns: time_ns, stall, peeked: false };
                if self.infers_kernel && thread.is_owed_a_sample(period_ns) {
                    thread.unsampled_ns -= period_ns;
                    emit(time_ns, Kind::RanInKernel { weight_ns: period_ns });
                }
            }
            Body::Began { parent_pid } if id.pid == id.tid => {
                emit(time_ns, Kind::Forked { parent_pid })
            }
            Body::Ended => self.end(id, time_ns),
            Body::Named { name, by_exec: true } => {
                // The first program is on a CPU already when its events come on.
                if !matches!(thread.state, State::Running { .. }) {
                    thread.state = State::Running { since_ns: time_ns, in_step: false };
                }
                emit(time_ns, Kind::Executed { name: Some(text::from_bytes(&name)) });
            }
            Body::Named { name, .. } => thread.is_hidden |= *name == *HIDDEN_THREAD_NAME.to_bytes(),
            Body::Mapped(mapped) => {
                self.events.push(Event { time_ns, thread: id, kind: Kind::Mapped(mapped) })
            }
            Body::Began { .. } | Body::Lost(_) | Body::GapBegan | Body::GapEnded => {}
        }
    }

    fn end(&mut self, id: ThreadId, time_ns: i64) {
        let Some(mut thread) = self.threads.remove(&id) else { return };
        let mut emit = |kind| self.events.push(Event { time_ns, thread: id, kind });
        if let (State::Stalled { since_ns, stall, .. }, false) = (thread.state, thread.is_hidden) {
            emit(Kind::Stalled { since_ns, stall });
        }
        thread.stop_running(time_ns);
        if thread.unsampled_ns >= SHORTEST_STALL_NS && !thread.is_hidden {
            emit(Kind::Ran { weight_ns: thread.unsampled_ns, snapshot: None });
        }
        emit(Kind::ThreadEnded);
        let count = self.thread_counts.entry(id.pid).or_insert(1);
        *count -= 1;
        if *count == 0 {
            self.thread_counts.remove(&id.pid);
            self.remapped.as_mut().map(|pids| pids.remove(&id.pid));
            emit(Kind::ProcessEnded);
        }
    }

    /// To be called now and then, when all records up to `time_ns` have been applied. Returns up
    /// to `most` blocked threads that have not been looked at.
    pub fn pass_time(&mut self, time_ns: i64, most: usize) -> Vec<ThreadId> {
        const BURST_NS: i64 = 200_000_000;
        self.shortest_stall_ns = match self.stalls_paid_ns - time_ns {
            BURST_NS.. => (self.shortest_stall_ns * 2).min(BURST_NS / 20),
            ..=0 => (self.shortest_stall_ns / 2).max(SHORTEST_STALL_NS),
            _ => self.shortest_stall_ns,
        };
        self.stalls_paid_ns = self.stalls_paid_ns.min(time_ns + BURST_NS);
        let mut blocked = Vec::new();
        for (&id, thread) in self.threads.iter_mut().filter(|(_, thread)| !thread.is_hidden) {
            if self.infers_kernel {
                thread.catch_up(time_ns, self.period_ns, &mut |time_ns, kind| {
                    self.events.push(Event { time_ns, thread: id, kind })
                });
            }
            if let State::Stalled { since_ns, stall: Stall::Blocked, peeked: peeked @ false } =
                &mut thread.state
                && time_ns - *since_ns >= PEEK_AFTER_NS
                && blocked.len() < most
            {
                *peeked = true;
                blocked.push(id);
            }
        }
        blocked
    }

    /// For the threads that outlive the recording.
    pub fn end_all(&mut self, time_ns: i64) {
        self.end_where(time_ns, |_, _| true);
    }

    fn end_where(&mut self, time_ns: i64, has_ended: impl Fn(ThreadId, &Thread) -> bool) {
        let ended = self.threads.iter().filter(|&(&id, thread)| has_ended(id, thread));
        for id in ended.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.end(id, time_ns);
        }
    }
}

impl Thread {
    /// Returns the time that this adds.
    fn stop_running(&mut self, time_ns: i64) -> i64 {
        let State::Running { since_ns, .. } = std::mem::take(&mut self.state) else { return 0 };
        let ran_ns = (time_ns - since_ns).max(0);
        self.unsampled_ns += ran_ns;
        ran_ns
    }

    /// Within one turn on a CPU, samples are a period apart. Those that are missing were withheld.
    fn catch_up(&mut self, time_ns: i64, period_ns: i64, emit: &mut impl FnMut(i64, Kind)) {
        let State::Running { since_ns, .. } = &mut self.state else { return };
        while time_ns - *since_ns >= period_ns + LATEST_SAMPLE_NS.min(period_ns / 2) {
            *since_ns += period_ns;
            emit(*since_ns, Kind::RanInKernel { weight_ns: period_ns });
        }
    }

    /// Turns that are shorter than a period show no gaps, so only the sum can tell.
    fn is_owed_a_sample(&self, period_ns: i64) -> bool {
        let periods = self.unsampled_ns / period_ns - self.cpus.len().max(1) as i64;
        periods > 0 && periods.unsigned_abs() > 2 * self.chance_samples.isqrt()
    }
}

#[cfg(test)]
#[path = "threads_test.rs"]
mod tests;
