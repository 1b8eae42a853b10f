//! Gives samples their lanes and stacks in the recording.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use longpole_trace::store::PartWriter;
use longpole_trace::{Domain, Id, Lane, NameId, Process, ProcessId, Sample, Stack, StackId};

use super::event::ThreadId;
use super::resolver::Resolved;
use super::stacks::{FunctionName, Node, NodeId};
use super::waiting::Stretch;
use crate::decode::Index;
use crate::procfs;

/// A sample this long after a process's end is of another one with the same pid.
const EXIT_NS: i64 = 5_000_000_000;
/// How long the runtime has to speak up in a process, and how long after its end.
const LIVING_STRANGER_NS: i64 = 10_000_000_000;
const DEAD_STRANGER_NS: i64 = 500_000_000;

#[derive(Default)]
pub struct Rows {
    /// What a sample on the CPU took from its thread.
    cost_ns: Option<i64>,
    /// Names and stacks are added on first use, since some are only evidence that goes unused.
    functions: Vec<(FunctionName, Option<NameId>)>,
    nodes: Vec<(Node, Option<StackId>)>,
    stacks: HashMap<(Option<StackId>, NameId), StackId>,
    /// The latest process with each pid, among the catalog's first `processes_seen`.
    processes: HashMap<u32, ProcessId>,
    processes_seen: usize,
    /// What threads in other pid namespaces call themselves.
    inner_ids: HashMap<ThreadId, Option<ThreadId>>,
    /// Set once the runtime has run in such a namespace.
    pub has_foreign: bool,
    /// Those that processes of several namespaces have.
    ambiguous_pids: HashSet<u32>,
    /// By pid, the processes in which the runtime has not spoken up. It never will in a static one.
    strangers: BTreeMap<u32, Stranger>,
    /// Those of them that were given a row while they ran, and whose end we have to note.
    adopted: HashMap<u32, ProcessId>,
    /// The samples of strangers that may be processes which the recording knows by another pid.
    unplaced: usize,
}

#[derive(Default)]
struct Stranger {
    name: String,
    samples: Vec<(u32, Stretch)>,
    end_ns: Option<i64>,
}

impl Stranger {
    fn is_due(&self, time_ns: i64) -> bool {
        let first_ns = self.samples.first().map(|(_, sample)| sample.time_ns);
        self.end_ns.is_some_and(|end_ns| end_ns + DEAD_STRANGER_NS < time_ns)
            || first_ns.is_some_and(|first_ns| first_ns + LIVING_STRANGER_NS < time_ns)
    }
}

impl Rows {
    pub fn new(cost_ns: Option<i64>) -> Self {
        Self { cost_ns, ..Self::default() }
    }

    /// Returns whether there were any samples.
    pub fn add(&mut self, resolved: Resolved, index: &mut Index, writer: &mut PartWriter) -> bool {
        self.functions.extend(resolved.functions.into_iter().map(|name| (name, None)));
        self.nodes.extend(resolved.nodes.into_iter().map(|node| (node, None)));
        self.meet_processes(index, writer);
        for (pid, name) in resolved.programs {
            if !self.processes.contains_key(&pid) {
                self.strangers.entry(pid).or_default().name = name;
            }
        }
        for &(thread, stretch) in &resolved.samples {
            let ThreadId { pid, tid } = self.own_id(thread);
            let is_current = |&process: &ProcessId| {
                index.catalog.processes[process]
                    .end_ns
                    .is_none_or(|end_ns| stretch.time_ns < end_ns + EXIT_NS)
            };
            match self
                .processes
                .get(&pid)
                .copied()
                .filter(is_current)
                .filter(|_| !self.ambiguous_pids.contains(&pid))
            {
                Some(process) => self.write(process, tid, stretch, index, writer),
                None => self.strangers.entry(pid).or_default().samples.push((tid, stretch)),
            }
        }
        for (pid, end_ns) in resolved.ends {
            self.strangers.entry(pid).and_modify(|stranger| stranger.end_ns = Some(end_ns));
            if self.end_adopted(pid, end_ns, index) {
                self.processes.remove(&pid);
            }
        }
        let is_due = |_: &u32, stranger: &mut Stranger| stranger.is_due(resolved.complete_to_ns);
        for (pid, stranger) in self.strangers.extract_if(.., is_due).collect::<Vec<_>>() {
            self.adopt(pid, stranger, index, writer);
        }
        !resolved.samples.is_empty()
    }

    /// Adds a process that only samples tell of, if it has done work that we can name.
    fn adopt(&mut self, pid: u32, stranger: Stranger, index: &mut Index, writer: &mut PartWriter) {
        let Stranger { name, samples, end_ns } = stranger;
        let ran =
            samples.iter().filter(|(_, sample)| sample.stall.is_none() && sample.node.is_some());
        let start_ns = ran.clone().map(|(_, sample)| sample.time_ns).min();
        let Some(start_ns) = start_ns.filter(|_| !self.has_foreign) else {
            self.unplaced += ran.count();
            if end_ns.is_none() {
                self.strangers.insert(pid, Stranger { name, ..Stranger::default() });
            }
            return;
        };
        let host = index.host.clone();
        let row = Process { host, pid, command: name, start_ns, end_ns, ..Process::default() };
        let process = index.catalog.processes.push(row);
        // All earlier rows have been met, and this one must not pass for the runtime's.
        self.processes_seen += 1;
        if end_ns.is_none() {
            self.adopted.insert(pid, process);
            self.processes.insert(pid, process);
        }
        for (tid, sample) in samples {
            self.write(process, tid, sample, index, writer);
        }
    }

    /// Returns whether there was such a process.
    fn end_adopted(&mut self, pid: u32, end_ns: i64, index: &mut Index) -> bool {
        let Some(process) = self.adopted.remove(&pid) else { return false };
        let row = index.catalog.processes.edit(process);
        row.end_ns.get_or_insert(end_ns.max(row.start_ns));
        true
    }

    /// To be called after the resolver's last word, at which all strangers were due.
    pub fn finish(self, writer: &mut PartWriter) {
        const WORTH_SAYING: usize = 10;
        if let unplaced @ WORTH_SAYING.. = self.unplaced {
            writer.state.health.warn(format!(
                "samples were left out because their processes, in other pid namespaces, could not be identified: {unplaced}. Run longpole inside the namespace"
            ));
        }
    }

    fn meet_processes(&mut self, index: &mut Index, writer: &mut PartWriter) {
        while let Some(row) = index.catalog.processes.rows().get(self.processes_seen) {
            let (pid, process) = (row.pid, ProcessId::from_index(self.processes_seen));
            self.processes_seen += 1;
            self.end_adopted(pid, row.start_ns, index);
            let is_alive = |other: ProcessId| index.catalog.processes[other].end_ns.is_none();
            if self.processes.insert(pid, process).is_some_and(is_alive) && self.has_foreign {
                self.ambiguous_pids.insert(pid);
                continue;
            }
            for (tid, sample) in self.strangers.remove(&pid).unwrap_or_default().samples {
                self.write(process, tid, sample, index, writer);
            }
        }
    }

    /// The ids that the runtime reports for a thread.
    fn own_id(&mut self, thread: ThreadId) -> ThreadId {
        if !self.has_foreign {
            return thread;
        }
        let look_up = || {
            let status =
                procfs::text_of(format!("/proc/{}/task/{}/status", thread.pid, thread.tid));
            let innermost = |key| {
                let ids = status.lines().find_map(|line| line.strip_prefix(key))?;
                ids.split_whitespace().next_back()?.parse().ok()
            };
            Some(ThreadId { pid: innermost("NStgid:")?, tid: innermost("NSpid:")? })
        };
        self.inner_ids.entry(thread).or_insert_with(look_up).unwrap_or(thread)
    }

    fn write(
        &mut self,
        process: ProcessId,
        tid: u32,
        sample: Stretch,
        index: &mut Index,
        writer: &mut PartWriter,
    ) {
        let blank = Lane::thread(process, tid);
        // A thread that the runtime never saw gets a lane only for work that we can name.
        let lane = match (sample.stall, sample.node) {
            (None, Some(_)) => Some(index.lane(blank)),
            _ => index.find_lane(&blank),
        };
        if let Some(lane) = lane {
            let stack = sample.node.and_then(|node| self.stack(node, index));
            let Stretch { time_ns, weight_ns, stall, .. } = sample;
            let cost_ns = self.cost_ns.filter(|_| stall.is_none() && stack.is_some());
            writer.add_row(&Sample {
                lane,
                time_ns,
                weight_ns: Some(weight_ns),
                stack,
                stall,
                cost_ns,
            });
        }
    }

    fn stack(&mut self, NodeId(number): NodeId, index: &mut Index) -> Option<StackId> {
        let (Node { caller, function }, None) = *self.nodes.get(number)? else {
            return self.nodes[number].1;
        };
        let caller = caller.and_then(|caller| self.stack(caller, index));
        let (FunctionName { path, symbol }, name) = self.functions.get_mut(function)?;
        let name =
            *name.get_or_insert_with(|| index.name(Domain::Function, path.as_bytes(), symbol));
        let stack = *self.stacks.entry((caller, name)).or_insert_with(|| {
            let row = Stack { caller, name: Some(name), address: None, file: None, line: None };
            index.catalog.stacks.push(row)
        });
        self.nodes[number].1 = Some(stack);
        Some(stack)
    }
}
