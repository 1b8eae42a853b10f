//! Pairs each free with the live allocation at its address.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use longpole_trace::{
    AgentId, BYTES_HELD, Catalog, Counter, Detail, Domain, Error, Id, LaneId, MemoryCurve, Process,
    ProcessId, Span, Trace,
};

use crate::scan::scan_domain;

#[derive(Clone, Debug, Default)]
pub struct MemoryUse {
    pub peak_bytes: u64,
    /// When the peak was first reached.
    pub peak_ns: i64,
    /// Never freed.
    pub live_bytes: u64,
    /// Both have the largest first.
    pub live_at_peak: Vec<Change>,
    pub never_freed: Vec<Change>,
}

#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// Across the processes that used each. By host, GPUs first.
    pub by_agent: Vec<(AgentId, MemoryUse)>,
    pub by_host: BTreeMap<String, MemoryUse>,
    pub null_frees: u64,
    /// Of an address at which nothing was live.
    pub unknown_frees: u64,
    /// Allocations at an address that was live, so that its free must be missing.
    pub missing_frees: u64,
}

/// An allocation or a free.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    pub start_ns: i64,
    /// When it took effect.
    pub time_ns: i64,
    pub address: u64,
    pub bytes: u64,
    pub process: ProcessId,
    pub lane: LaneId,
    /// `None` for a free.
    pub agent: Option<AgentId>,
    /// It stands for all that its process held on its agent, and has no address or lane.
    is_reading: bool,
}

impl Change {
    pub(crate) fn new(catalog: &Catalog, span: &Span, detail: &Detail) -> Option<Self> {
        // An address can be reused by another thread before the call that freed it has returned.
        let (time_ns, agent, bytes) = match catalog.names[span.name].is_free() {
            true => (span.start_ns, None, 0),
            false => (span.end_ns, Some(detail.agent?), detail.bytes?),
        };
        let (Span { start_ns, lane, .. }, address) = (*span, detail.address?);
        let process = catalog.lanes[lane].process;
        Some(Self { start_ns, time_ns, address, bytes, process, lane, agent, is_reading: false })
    }

    /// For a file that has the bytes held and not the allocations. Each replaces the one before.
    fn reading(gauge: &Counter) -> Option<Self> {
        Some(Self {
            time_ns: gauge.time_ns,
            address: u64::MAX - u64::from(gauge.agent?.0),
            bytes: gauge.value as u64,
            process: gauge.process,
            agent: gauge.agent,
            is_reading: true,
            ..Self::default()
        })
    }
}

/// The bytes that allocations held at every moment, for each agent and each host.
pub fn memory_curves(trace: &Trace) -> Result<Vec<MemoryCurve>, Error> {
    let mut ledger = Ledger::new(&trace.catalog, true);
    scan_domain(trace, Domain::MemoryAllocation, |span, detail| {
        ledger.pending.extend(detail.and_then(|detail| Change::new(&trace.catalog, span, detail)));
    })?;
    ledger.settle(i64::MAX);
    let mut curves: Vec<_> = ledger.accounts.into_iter().map(|account| account.curve).collect();
    curves.retain(|curve| !curve.points.is_empty());
    Ok(curves)
}

/// An allocation, and its place in the order of all.
type Entry = (u64, Change);

#[derive(Default)]
struct Account {
    curve: MemoryCurve,
    /// Its `live_at_peak` has only those that were released since.
    usage: MemoryUse,
    held: u128,
    /// The allocation that reached the peak.
    peak_entry: u64,
    is_used: bool,
}

/// Holds only what is live, and what was at the highest peak so far.
pub struct Ledger<'a> {
    catalog: &'a Catalog,
    keeps_curves: bool,
    pub pending: Vec<Change>,
    /// Each agent's, and then each host's.
    accounts: Vec<Account>,
    /// For each agent, the index of its host's account.
    hosts: Vec<usize>,
    /// For each process, by address.
    live: Vec<HashMap<u64, Entry>>,
    /// The last to end comes first.
    process_ends: Vec<(i64, ProcessId)>,
    entries: u64,
    memory: Memory,
}

impl<'a> Ledger<'a> {
    fn new(catalog: &'a Catalog, keeps_curves: bool) -> Self {
        let account = |host: &str, agent| Account {
            curve: MemoryCurve { host: host.into(), agent, points: Vec::new() },
            ..Account::default()
        };
        let mut accounts: Vec<_> =
            catalog.agents.iter().map(|(id, agent)| account(&agent.host, Some(id))).collect();
        let mut known = HashMap::default();
        let hosts = catalog.agents.rows().iter().map(|agent| {
            *known.entry(&agent.host).or_insert_with(|| {
                accounts.push(account(&agent.host, None));
                accounts.len() - 1
            })
        });
        let ends = catalog.processes.iter().filter_map(|(id, process)| Some((process.end_ns?, id)));
        let mut process_ends: Vec<_> = ends.collect();
        process_ends.sort_unstable_by_key(|&end| Reverse(end));
        Self {
            catalog,
            keeps_curves,
            pending: Vec::new(),
            hosts: hosts.collect(),
            accounts,
            live: vec![HashMap::default(); catalog.processes.rows().len()],
            process_ends,
            entries: 0,
            memory: Memory::default(),
        }
    }

    /// Begins with the trace's readings of bytes held.
    pub fn of(trace: &'a Trace) -> Result<Self, Error> {
        let mut ledger = Self::new(&trace.catalog, false);
        let (names, processes) = (&trace.catalog.names, &trace.catalog.processes);
        let has_allocations =
            names.rows().iter().any(|name| name.domain == Domain::MemoryAllocation);
        // Another file of the same process may have the allocations themselves.
        let is_there_twice = |id: ProcessId| {
            let may_be_it = |(other, process): (ProcessId, &Process)| {
                other != id && [0, processes[id].pid].contains(&process.pid)
            };
            has_allocations && processes.iter().any(may_be_it)
        };
        trace.visit_events(|gauge: Counter| {
            let is_memory = names[gauge.name].name == BYTES_HELD && !is_there_twice(gauge.process);
            ledger.pending.extend(Change::reading(&gauge).filter(|_| is_memory));
            Ok::<(), Error>(())
        })?;
        Ok(ledger)
    }

    /// Promises that no later change comes before `time_ns`.
    pub fn settle(&mut self, time_ns: i64) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_by_key(|change| (change.time_ns, change.start_ns));
        let due = pending.partition_point(|change| change.time_ns < time_ns);
        for change in pending.drain(..due) {
            self.end_processes(change.time_ns);
            self.apply(change);
        }
        self.pending = pending;
        self.end_processes(time_ns);
    }

    /// What a process never freed cannot add to a peak that comes after it has ended.
    fn end_processes(&mut self, before_ns: i64) {
        while let Some((end_ns, process)) =
            self.process_ends.pop_if(|(end_ns, _)| *end_ns < before_ns)
        {
            for entry in self.abandon(process) {
                self.release(&entry, Some(end_ns));
            }
        }
    }

    fn abandon(&mut self, process: ProcessId) -> Vec<Entry> {
        let mut left: Vec<_> =
            std::mem::take(&mut self.live[process.index()]).into_values().collect();
        left.sort_unstable_by_key(|&(number, _)| number);
        for (_, allocation) in &left {
            self.for_accounts(allocation, |Account { usage, .. }| {
                usage.live_bytes = usage.live_bytes.saturating_add(allocation.bytes);
                usage.never_freed.push(*allocation);
            });
        }
        left
    }

    fn apply(&mut self, change: Change) {
        let is_free = change.agent.is_none();
        // An allocation that gave null has failed.
        if change.address == 0 {
            self.memory.null_frees += u64::from(is_free);
            return;
        }
        self.entries += 1;
        let (live, number) = (&mut self.live[change.process.index()], self.entries);
        let old = if is_free {
            live.remove(&change.address)
        } else {
            live.insert(change.address, (number, change))
        };
        if let Some(old) = old {
            self.release(&old, Some(change.time_ns));
            self.memory.missing_frees += u64::from(!is_free && !change.is_reading);
        } else {
            self.memory.unknown_frees += u64::from(is_free);
        }
        let keeps_curves = self.keeps_curves;
        self.for_accounts(&change, |account| {
            (account.held, account.is_used) = (account.held + u128::from(change.bytes), true);
            let held = account.note(Some(change.time_ns).filter(|_| keeps_curves));
            if held > account.usage.peak_bytes {
                (account.usage.peak_bytes, account.usage.peak_ns, account.peak_entry) =
                    (held, change.time_ns, number);
                account.usage.live_at_peak.clear();
            }
        });
    }

    fn release(&mut self, (number, allocation): &Entry, time_ns: Option<i64>) {
        let time_ns = time_ns.filter(|_| self.keeps_curves);
        self.for_accounts(allocation, |account| {
            account.held -= u128::from(allocation.bytes);
            account.note(time_ns);
            account
                .usage
                .live_at_peak
                .extend(Some(*allocation).filter(|_| *number <= account.peak_entry));
        });
    }

    fn for_accounts(&mut self, allocation: &Change, mut visit: impl FnMut(&mut Account)) {
        if let Some(agent) = allocation.agent {
            [agent.index(), self.hosts[agent.index()]]
                .into_iter()
                .for_each(|index| visit(&mut self.accounts[index]));
        }
    }

    pub fn finish(mut self) -> Memory {
        self.settle(i64::MAX);
        for (process, _) in self.catalog.processes.iter() {
            self.abandon(process).iter().for_each(|entry| self.release(entry, None));
        }
        let Self { catalog, accounts, mut memory, .. } = self;
        for Account { curve, mut usage, .. } in
            accounts.into_iter().filter(|account| account.is_used)
        {
            for list in [&mut usage.live_at_peak, &mut usage.never_freed] {
                list.retain(|allocation| !allocation.is_reading);
                list.sort_by_key(|allocation| (Reverse(allocation.bytes), allocation.time_ns));
            }
            match curve.agent {
                Some(agent) => memory.by_agent.push((agent, usage)),
                None => drop(memory.by_host.insert(curve.host, usage)),
            }
        }
        memory.by_agent.sort_by_key(|(agent, _)| {
            let agent = &catalog.agents[*agent];
            (&agent.host, Reverse(agent.kind), agent.index)
        });
        memory
    }
}

impl Account {
    /// Returns the bytes held, and with a time adds them to the curve.
    fn note(&mut self, time_ns: Option<i64>) -> u64 {
        let held = self.held.try_into().unwrap_or(u64::MAX);
        self.curve.points.extend(time_ns.map(|time_ns| (time_ns, held)));
        held
    }
}
