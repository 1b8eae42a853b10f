//! Finds the process and the thread of rows that do not name theirs.

use foldhash::HashMap;
use longpole_trace::{Builder, LaneId, Process, ProcessId};

use super::columns::Column;
use super::row::Row;

const LEAST_LIKELY_PID: u32 = 100;

/// Files that name processes must be read first, and of those the calls.
#[derive(Default)]
pub struct Processes {
    pid_in_name: Option<u32>,
    /// `rocpd convert` joins runs, and tells them apart by a Guid. Other files are one run.
    runs: Vec<Run>,
    runs_by_guid: HashMap<Vec<u8>, usize>,
    current_run: usize,
    /// Each call's correlation and thread, kept only if some file will ask.
    calls: Option<Vec<(ProcessId, u64, LaneId)>>,
}

#[derive(Default)]
struct Run {
    guid: Vec<u8>,
    by_pid: HashMap<u32, ProcessId>,
    by_thread: HashMap<u64, ProcessId>,
    /// The pid and thread of the last row that had both, and their process.
    last: Option<(u32, Option<u64>, ProcessId)>,
    unnamed: Option<ProcessId>,
}

impl Processes {
    pub fn new(pid_in_name: Option<u32>, keeps_calls: bool) -> Self {
        Self { pid_in_name, calls: keeps_calls.then(Vec::new), ..Self::default() }
    }

    #[inline]
    pub fn of(
        &mut self,
        row: &Row,
        pid: Option<u32>,
        thread: Option<u64>,
        builder: &mut Builder,
    ) -> ProcessId {
        let guid = row.word(if row.header.has(Column::Guid) { Column::Guid } else { Column::Pid });
        let pid_in_name = self.pid_in_name;
        let run = self.run(guid, thread);
        let processes = &mut builder.catalog.processes;
        if let Some(pid) = pid {
            if let Some((.., process)) = run.last.filter(|last| (last.0, last.1) == (pid, thread)) {
                return process;
            }
            let new = || processes.push(Process { pid, ..Process::default() });
            let process = *run.by_pid.entry(pid).or_insert_with(new);
            run.by_thread.extend(thread.map(|thread| (thread, process)));
            run.last = Some((pid, thread, process));
            return process;
        }
        let named = match run.by_pid.len() {
            0 => None,
            1 => run.last.map(|(.., process)| process),
            _ => (thread.and_then(|thread| run.by_thread.get(&thread)))
                .or_else(|| run.by_pid.get(&pid_in_name?))
                .copied(),
        };
        named.unwrap_or_else(|| {
            let process = *run.unnamed.get_or_insert_with(|| processes.push(Process::default()));
            // A small number may be a rank, unless it is a thread's id too, as a pid is.
            if let Some(pid) =
                pid_in_name.filter(|&pid| pid >= LEAST_LIKELY_PID || thread == Some(pid.into()))
                && processes[process].pid != pid
            {
                processes.edit(process).pid = pid;
            }
            process
        })
    }

    #[inline]
    fn run(&mut self, guid: &[u8], thread: Option<u64>) -> &mut Run {
        // Its file of scratch records has no Guid.
        if let (true, [_, _, ..], Some(thread)) = (guid.is_empty(), &self.runs[..], thread) {
            let owner = self.runs.iter().position(|run| run.by_thread.contains_key(&thread));
            self.current_run = owner.unwrap_or(self.current_run);
        }
        let is_current = |run: &Run| guid.is_empty() || run.guid == guid;
        if !self.runs.get(self.current_run).is_some_and(is_current) {
            self.current_run = *self.runs_by_guid.entry(guid.into()).or_insert_with(|| {
                self.runs.push(Run { guid: guid.into(), ..Run::default() });
                self.runs.len() - 1
            });
        }
        &mut self.runs[self.current_run]
    }

    #[inline]
    pub fn note_call(&mut self, process: ProcessId, correlation: Option<u64>, thread: LaneId) {
        if let (Some(calls), Some(correlation @ 1..)) = (&mut self.calls, correlation) {
            calls.push((process, correlation, thread));
        }
    }

    /// Must come between [`Self::note_call`] and [`Self::caller`].
    pub fn sort_calls(&mut self) {
        self.calls.iter_mut().for_each(|calls| calls.sort_unstable());
    }

    pub fn caller(&self, process: ProcessId, correlation: Option<u64>) -> Option<LaneId> {
        let (calls, key) = (self.calls.as_ref()?, (process, correlation?));
        calls.binary_search_by_key(&key, |call| (call.0, call.1)).ok().map(|place| calls[place].2)
    }
}
