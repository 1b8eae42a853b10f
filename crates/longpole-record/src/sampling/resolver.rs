//! Puts the watcher's and the spool's events in one order, and makes samples of them.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};

use foldhash::HashMap;
use longpole_spool::sampling::Mode;
use longpole_trace::Stall;

use super::event::{Batch, Event, Kind, ThreadId};
use super::stacks::{FunctionName, Node, Stacks};
use super::waiting::{Stretch, Waiting};
use super::watcher::Shared;

/// The kernel checks timers on CPU time at least this often.
const LONGEST_TICK_NS: i64 = 10_000_000;

#[derive(Default)]
pub struct Resolved {
    pub functions: Vec<FunctionName>,
    pub nodes: Vec<Node>,
    pub samples: Vec<(ThreadId, Stretch)>,
    /// The pids and names of the programs that were executed.
    pub programs: Vec<(u32, String)>,
    /// The pids of the processes that ended, and when.
    pub ends: Vec<(u32, i64)>,
    pub complete_to_ns: i64,
}

pub struct Resolver {
    mode: Mode,
    /// How far apart a timer's sample and a perf event may be, and still tell of one thing.
    reach_ns: i64,
    stacks: Stacks,
    threads: HashMap<ThreadId, Waiting>,
    resolved: Resolved,
}

impl Resolver {
    pub fn new(mode: Mode, period_ns: i64, runtime: &Path) -> Self {
        let (threads, resolved) = Default::default();
        let reach_ns = 2 * period_ns.max(LONGEST_TICK_NS);
        Self { mode, reach_ns, stacks: Stacks::new(runtime), threads, resolved }
    }

    /// Runs until the watcher ends. Only its batches wake us, since waking is most of our cost.
    pub fn run(
        mut self,
        [watcher, spool]: &[Receiver<Batch>; 2],
        results: &Sender<Resolved>,
        shared: &Shared,
    ) {
        let (mut queue, mut complete_to_ns, mut done_ns) = (Vec::new(), [0; 2], 0);
        while done_ns < i64::MAX {
            let mut take = |source: usize, batch: Option<Batch>| {
                complete_to_ns[source] =
                    batch.as_ref().map_or(i64::MAX, |batch| batch.complete_to_ns);
                queue.extend(batch.into_iter().flat_map(|batch| batch.events));
                complete_to_ns[source] == i64::MAX
            };
            if take(0, watcher.recv().ok()) {
                take(1, spool.recv().ok());
            }
            for batch in spool.try_iter() {
                take(1, Some(batch));
            }
            let settled_ns = complete_to_ns[0].min(complete_to_ns[1]);
            if settled_ns <= done_ns {
                continue;
            }
            done_ns = settled_ns;
            queue.sort_by_key(|event: &Event| event.time_ns);
            for event in queue.drain(..queue.partition_point(|event| event.time_ns <= done_ns)) {
                shared.queued_bytes.fetch_sub(event.kind.stack_bytes(), Relaxed);
                self.apply(event);
            }
            for (&thread, waiting) in &mut self.threads {
                if done_ns == i64::MAX {
                    waiting.seen_running(0);
                }
                settle(thread, waiting, done_ns, &mut self.stacks, &mut self.resolved);
            }
            self.resolved.functions.append(&mut self.stacks.new_functions);
            self.resolved.nodes.append(&mut self.stacks.new_nodes);
            self.resolved.complete_to_ns = done_ns;
            let _ = results.send(std::mem::take(&mut self.resolved));
        }
    }

    fn apply(&mut self, Event { time_ns, thread, kind }: Event) {
        let (pid, stacks, by_timer) = (thread.pid, &mut self.stacks, self.mode == Mode::Timer);
        let waiting = self.threads.entry(thread).or_default();
        match kind {
            Kind::Forked { parent_pid } => stacks.fork(parent_pid, pid),
            Kind::Executed { name } => {
                stacks.forget(pid);
                self.resolved.programs.extend(name.map(|name| (pid, name)));
                self.end(thread);
            }
            Kind::Mapped(mapped) => stacks.map(pid, *mapped),
            Kind::Loaded { base, path } => stacks.load(pid, base, &path),
            Kind::Unloaded { base } => stacks.space(pid).unload(base),
            Kind::ReturnSlot { slot, return_address } => {
                stacks.space(pid).add_return_slot(slot, return_address)
            }
            Kind::ThreadEnded => self.end(thread),
            Kind::ProcessEnded => {
                self.resolved.ends.push((pid, time_ns));
                stacks.forget(pid);
                self.end(thread);
            }

            Kind::Ran { weight_ns, snapshot } => {
                let node = snapshot.and_then(|snapshot| stacks.unwind(pid, &snapshot));
                waiting.seen_running(time_ns);
                self.resolved
                    .samples
                    .push((thread, Stretch { time_ns, weight_ns, node, stall: None }));
            }
            Kind::RanInKernel { weight_ns } => {
                waiting.ran_in_kernel(time_ns, weight_ns, self.reach_ns)
            }
            Kind::LeftKernel(snapshot) => {
                if let Some(node) = stacks.unwind(pid, &snapshot) {
                    waiting.left_kernel(time_ns, node, self.reach_ns);
                }
            }
            Kind::Stalled { since_ns, stall: Stall::Blocked } => waiting.blocked(since_ns, time_ns),
            Kind::Stalled { since_ns, stall } => self
                .resolved
                .samples
                .push((thread, Stretch::stalled(since_ns, time_ns, stall, None))),
            Kind::Waited { since_ns, site, snapshot } => {
                let own = snapshot.and_then(|snapshot| stacks.unwind(pid, &snapshot));
                match waiting.stack_at(site, own) {
                    node if by_timer => waiting.blocked_in_call(since_ns, time_ns, node),
                    Some(node) => waiting.waited(since_ns, node),
                    None => {}
                }
            }
            Kind::Peeked { since_ns, snapshot } => {
                match (since_ns, stacks.unwind(pid, &snapshot)) {
                    (Some(since_ns), node) => waiting.seen_blocked(since_ns, time_ns, node),
                    (None, Some(node)) => waiting.peeked(time_ns, node),
                    (None, None) => {}
                }
            }
        }
    }

    fn end(&mut self, thread: ThreadId) {
        if let Some(mut waiting) = self.threads.remove(&thread) {
            waiting.seen_running(0);
            settle(thread, &mut waiting, i64::MAX, &mut self.stacks, &mut self.resolved);
        }
    }
}

fn settle(
    thread: ThreadId,
    waiting: &mut Waiting,
    time_ns: i64,
    stacks: &mut Stacks,
    out: &mut Resolved,
) {
    for mut stretch in waiting.settled(time_ns) {
        if stretch.stall.is_none() {
            stretch.node = stretch.node.or_else(|| Some(stacks.kernel()));
        }
        out.samples.push((thread, stretch));
    }
}
