//! Call stacks by sampling, on and off the CPU.
//!
//! ```text
//! perf events, /proc ──► watcher ──► resolver ──► rows
//!            the spool's messages ──┘
//! ```
//!
//! The watcher and the resolver have a thread each, so that reading a large library holds up
//! neither the kernel's small buffers nor the spool. None of this is in a checkpoint: the samples
//! on their way die with the recorder.

mod brake;
mod cost;
mod event;
mod messages;
mod peek;
mod perf;
mod records;
mod resolver;
mod rows;
mod stacks;
mod threads;
mod waiting;
mod watcher;

use std::io::{self, PipeWriter};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use longpole_spool::layout::Spool;
use longpole_spool::sampling::Mode;

use crate::decode::Output;
use crate::ranks::Launch;
use crate::{Cache, clock};
use event::{Batch, Event};
pub use messages::take_message;
use perf::Perf;
pub use perf::{PerfAccess, perf_access};
use resolver::{Resolved, Resolver};
use rows::Rows;
use watcher::{Shared, Watcher};

/// Not a round number, which would keep step with a program's own timers.
pub const DEFAULT_SAMPLE_RATE: u32 = 99;
/// Less time off the CPU is not recorded.
const SHORTEST_STALL_NS: i64 = 50_000;
const REPORT_INTERVAL_NS: i64 = 50_000_000;
/// A commit costs as much as thirty samples, so samples alone seldom cause one.
const COMMIT_INTERVAL_NS: i64 = 5_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    Off,
    /// At a low rate, where perf events are allowed.
    IfAllowed,
    /// In hertz, by any means.
    Rate(u32),
}

/// Gets ready on a thread, since the kernel takes some milliseconds to turn perf events on.
pub struct Preparation {
    rate: u32,
    insists: bool,
    cpus: JoinHandle<Vec<perf::Cpu>>,
}

impl Preparation {
    pub fn begin(sampling: Sampling) -> Option<Self> {
        let (rate, insists) = match sampling {
            Sampling::Off | Sampling::Rate(0) => return None,
            Sampling::IfAllowed => (DEFAULT_SAMPLE_RATE, false),
            Sampling::Rate(rate) => (rate, true),
        };
        let cpus = thread::spawn(|| {
            perf_access();
            perf::usable_cpus()
        });
        Some(Self { rate, insists, cpus })
    }

    /// Samples each program that the calling thread starts from now on.
    pub fn start(self, spool: &Spool, cache: &Cache, out: &mut Output) -> Option<Sampler> {
        let period_ns = 1_000_000_000 / self.rate;
        let sharers = (!self.insists).then(|| Launch::ranks_on_host() as usize);
        let cpus = self.cpus.join().unwrap_or_default();
        let perf = Perf::open(&cpus, period_ns, sharers);
        let mode = match &perf {
            Ok(perf) if self.insists && !perf.sees_kernel => Mode::PerfAndTimer,
            Ok(_) => Mode::Perf,
            Err(_) if self.insists => Mode::Timer,
            Err(perf::Failure::Denied) => return None,
            Err(perf::Failure::Scarce(cause)) => {
                out.writer.state.health.warn(format!(
                    "call stacks were not sampled: there is no room for their buffers: {cause}. Raise `ulimit -l` and `ulimit -n`, or give --sample a rate"
                ));
                return None;
            }
        };
        let (hung_up, stop) = io::pipe().ok()?;
        let request = &spool.header().sampling;
        let ticks = SHORTEST_STALL_NS * 1_000_000 / out.clock.duration_ns(1_000_000).max(1);
        request.shortest_wait_ticks.store(ticks as u32, Relaxed);
        request.period_ns.store(period_ns, Relaxed);
        request.mode.store(mode as u32, Relaxed);

        let ((batches, unresolved), (results, resolved)) = (mpsc::channel(), mpsc::channel());
        let (watched, unresolved_watched) = mpsc::channel();
        let cost_ns = perf.as_ref().ok().and_then(|_| cost::sample_cost_ns(cache));
        let shared = Arc::new(Shared::default());
        let watcher =
            Watcher::new(perf.ok(), period_ns.into(), !self.insists, shared.clone(), watched);
        let (runtime, also_shared) = (cache.runtime.clone(), shared.clone());
        Some(Sampler {
            mode,
            events: Vec::new(),
            reported_ns: 0,
            commit_due_ns: clock::now_ns() + COMMIT_INTERVAL_NS,
            has_new_rows: false,
            rows: Rows::new(cost_ns),
            shared,
            batches,
            resolved,
            stop,
            threads: [
                thread::spawn(move || watcher.run(&hung_up)),
                thread::spawn(move || {
                    Resolver::new(mode, period_ns.into(), &runtime).run(
                        &[unresolved_watched, unresolved],
                        &results,
                        &also_shared,
                    )
                }),
            ],
        })
    }
}

pub struct Sampler {
    mode: Mode,
    /// From the spool, and not yet sent to the resolver.
    events: Vec<Event>,
    reported_ns: i64,
    commit_due_ns: i64,
    has_new_rows: bool,
    rows: Rows,
    shared: Arc<Shared>,
    batches: mpsc::Sender<Batch>,
    resolved: mpsc::Receiver<Resolved>,
    /// The watcher ends when this is closed.
    stop: PipeWriter,
    threads: [JoinHandle<()>; 2],
}

/// Calls `read_spool`, and adds the samples that are ready. Returns whether a commit is called for.
pub fn read_with(out: &mut Output, read_spool: impl FnOnce(&mut Output) -> bool) -> bool {
    let began_ns = clock::now_ns();
    let mut changed = read_spool(out);
    let Some(sampler) = &mut out.sampler else { return changed };
    if began_ns - sampler.reported_ns >= REPORT_INTERVAL_NS {
        sampler.reported_ns = began_ns;
        let events = std::mem::take(&mut sampler.events);
        // The resolver ends only after we do.
        let _ = sampler.batches.send(Batch { events, complete_to_ns: began_ns });
    }
    for resolved in sampler.resolved.try_iter() {
        sampler.has_new_rows |= sampler.rows.add(resolved, &mut out.index, &mut out.writer);
    }
    if began_ns >= sampler.commit_due_ns && std::mem::take(&mut sampler.has_new_rows) {
        (changed, sampler.commit_due_ns) = (true, began_ns + COMMIT_INTERVAL_NS);
    }
    changed
}

/// To be called after the spool's last reading.
pub fn finish(out: &mut Output) {
    let Some(sampler) = out.sampler.take() else { return };
    let Sampler { events, mut rows, shared, batches, resolved, stop, threads, .. } = sampler;
    let _ = batches.send(Batch { events, complete_to_ns: i64::MAX });
    drop((stop, batches));
    for resolved in resolved {
        rows.add(resolved, &mut out.index, &mut out.writer);
    }
    rows.finish(&mut out.writer);
    let health = &mut out.writer.state.health;
    if threads.map(JoinHandle::join).iter().any(Result::is_err) {
        health.warn("sampling failed before the program ended, so samples are missing".into());
    }
    if let paused_ns @ 1.. = shared.paused_ns.load(Relaxed) {
        health.warn(format!(
            "sampling was paused while the program made over {} context switches a second on each CPU, which it would have slowed: {} ms. Give --sample HZ to sample throughout",
            brake::MOST_SWITCHES_A_SECOND,
            paused_ns / 1_000_000
        ));
    }
    if let lost @ 1.. = shared.lost.load(Relaxed) {
        health.count_dropped(lost);
        health.warn(format!(
            "samples and context switches were lost because the recorder fell behind or was stopped: {lost}. Lower --sample, or raise `ulimit -l`"
        ));
    }
}
