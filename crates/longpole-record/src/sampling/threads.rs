//! Follows each thread on and off the CPU, so that all of its time is accounted for.

use foldhash::{HashMap, HashSet};
use longpole_spool::sampling::HIDDEN_THREAD_NAME;
use longpole_trace::{Stall, text};

use super::SHORTEST_STALL_NS;
use super::event::{Event, Kind, ThreadId};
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
            events,
            lost: 0,
        }
    }

    /// Records must come in the order of their times.
    pub fn apply(&mut self, Record { time_ns, thread: id, body }: Record) {
        if let Body::Lost(count) = body {
            self.lost += count;
            // Better a gap than a stall or a turn that spans switches which we missed.
            for thread in self.threads.values_mut() {
                thread.state = State::Unknown;
            }
            return;
        }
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
                thread.stop_running(time_ns);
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
                thread.stop_running(time_ns);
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
            Body::Began { .. } | Body::Lost(_) => {}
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
        for id in self.threads.keys().copied().collect::<Vec<_>>() {
            self.end(id, time_ns);
        }
    }
}

impl Thread {
    fn stop_running(&mut self, time_ns: i64) {
        if let State::Running { since_ns, .. } = std::mem::take(&mut self.state) {
            self.unsampled_ns += (time_ns - since_ns).max(0);
        }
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
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PERIOD: i64 = 1_000_000;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Each turn is its length, whether it is spent in the kernel, and the stall after it.
        #[test]
        fn samples_and_stalls_add_up_to_a_threads_life(
            turns in prop::collection::vec((1..20 * PERIOD, any::<bool>(), SHORTEST_STALL_NS..PERIOD), 1..40),
        ) {
            let mut threads = Threads::new(PERIOD, true);
            let mut apply = |time_ns, body| threads.apply(Record { time_ns, thread: ThreadId::default(), body });
            let (mut now, mut ran, mut withheld) = (0, 0, 0);
            for &(length, in_kernel, stall) in &turns {
                apply(now, Body::SwitchedIn { cpu: 0 });
                for due in (ran / PERIOD + 1..=(ran + length) / PERIOD).map(|count| count * PERIOD) {
                    if in_kernel { withheld += PERIOD } else { apply(now + due - ran, Body::Sample(None)) }
                }
                apply(now + length, Body::SwitchedOut { preempted: false });
                (now, ran) = (now + length + stall, ran + length);
            }
            apply(now, Body::Ended);
            let (mut on, mut inferred, mut off) = (0, 0, 0);
            for Event { time_ns, kind, .. } in threads.events {
                match kind {
                    Kind::Ran { weight_ns, .. } => on += weight_ns,
                    Kind::RanInKernel { weight_ns } => inferred += weight_ns,
                    Kind::Stalled { since_ns, .. } => off += time_ns - since_ns,
                    _ => {}
                }
            }
            prop_assert_eq!(off, now - ran);
            prop_assert!((on + inferred - ran).abs() < SHORTEST_STALL_NS);
            prop_assert!(inferred <= withheld && withheld - inferred <= 16 * PERIOD);
        }
    }
}
