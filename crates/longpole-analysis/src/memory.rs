//! Pairs each free with the live allocation at its address.

use std::collections::BTreeMap;
use std::num::NonZero;

use foldhash::HashMap;
use longpole_trace::{
    AgentId, BYTES_HELD, Catalog, Counter, Detail, Error, LaneId, MemoryCurve, ProcessId, Span,
    Trace,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUse {
    pub peak_bytes: u64,
    /// When the peak was first reached.
    pub peak_ns: i64,
    /// Never freed.
    pub live_bytes: u64,
    /// The change that reached the peak.
    peak_step: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// Across the processes that used each.
    pub by_agent: BTreeMap<AgentId, MemoryUse>,
    pub by_host: BTreeMap<String, MemoryUse>,
    pub null_frees: u64,
    /// Of an address at which nothing was live.
    pub unknown_frees: u64,
    /// Allocations at an address that was live, so that its free must be missing.
    pub missing_frees: u64,
    /// In time order.
    changes: Vec<Change>,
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
    was_freed: bool,
    /// It stands for all that its process held on its agent, and has no address or lane.
    is_reading: bool,
    /// The first change at which it was no longer held, which is never the first of all.
    released_step: Option<NonZero<usize>>,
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
        Some(Self { start_ns, time_ns, address, bytes, process, lane, agent, ..Self::default() })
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

impl Memory {
    pub(crate) fn new(trace: &Trace, mut changes: Vec<Change>) -> Result<Self, Error> {
        let catalog = &trace.catalog;
        trace.visit_events(|gauge: Counter| {
            changes.extend(
                Change::reading(&gauge).filter(|_| catalog.names[gauge.name].name == BYTES_HELD),
            );
            Ok::<(), Error>(())
        })?;
        changes.sort_by_key(|change| (change.time_ns, change.start_ns));
        Ok(Ledger::new(catalog, false).replay(changes).0)
    }

    /// For each agent, and for each host.
    pub fn curves(&self, catalog: &Catalog) -> Vec<MemoryCurve> {
        Ledger::new(catalog, true).replay(self.changes.clone()).1
    }

    /// Among the allocations on agents that `is_chosen`.
    pub fn live_at_peak(
        &self,
        usage: &MemoryUse,
        is_chosen: impl Fn(AgentId) -> bool,
    ) -> Vec<Change> {
        let is_live = |change: &&Change| {
            change.released_step.is_none_or(|step| step.get() > usage.peak_step)
                && !change.is_reading
                && change.agent.is_some_and(&is_chosen)
        };
        self.changes.iter().take(usage.peak_step + 1).filter(is_live).copied().collect()
    }

    pub fn never_freed(&self, agent: AgentId) -> Vec<Change> {
        self.changes
            .iter()
            .filter(|change| change.agent == Some(agent) && !change.was_freed && !change.is_reading)
            .copied()
            .collect()
    }
}

#[derive(Default)]
struct Account {
    usage: MemoryUse,
    held: u128,
    points: Vec<(i64, u64)>,
}

struct Ledger<'a> {
    catalog: &'a Catalog,
    keeps_curves: bool,
    /// For each host, and each of its agents.
    accounts: BTreeMap<(&'a str, Option<AgentId>), Account>,
}

impl<'a> Ledger<'a> {
    fn new(catalog: &'a Catalog, keeps_curves: bool) -> Self {
        Self { catalog, keeps_curves, accounts: BTreeMap::new() }
    }

    fn replay(mut self, mut changes: Vec<Change>) -> (Memory, Vec<MemoryCurve>) {
        let processes = self.catalog.processes.iter();
        let mut ends: Vec<_> =
            processes.filter_map(|(id, process)| Some((process.end_ns?, id))).collect();
        ends.sort_unstable();
        let mut ends = ends.into_iter().peekable();
        let mut memory = Memory::default();
        let mut live: HashMap<ProcessId, HashMap<u64, usize>> = HashMap::default();
        for step in 0..=changes.len() {
            let now_ns = changes.get(step).map_or(i64::MAX, |change| change.time_ns);
            // What a process never freed cannot add to a peak that comes after it has ended.
            while let Some((end_ns, ended)) = ends.next_if(|&(end_ns, _)| end_ns < now_ns) {
                let mut left: Vec<_> =
                    live.remove(&ended).unwrap_or_default().into_values().collect();
                left.sort_unstable();
                left.into_iter().for_each(|old| self.release(&mut changes[old], step, end_ns));
            }
            let Some(&change) = changes.get(step) else { break };
            if change.address == 0 {
                // An allocation that gave null has failed.
                memory.null_frees += u64::from(change.agent.is_none());
                changes[step].agent = None;
                continue;
            }
            let live = live.entry(change.process).or_default();
            if let Some(old) = live.remove(&change.address) {
                changes[old].was_freed = true;
                self.release(&mut changes[old], step, now_ns);
                memory.missing_frees += u64::from(change.agent.is_some() && !change.is_reading);
            } else {
                memory.unknown_frees += u64::from(change.agent.is_none());
            }
            if change.agent.is_some() {
                live.insert(change.address, step);
                self.book(&change, step, now_ns, |held| held + u128::from(change.bytes));
            }
        }
        for change in changes.iter().filter(|change| !change.was_freed) {
            self.for_accounts(change, |account| {
                account.usage.live_bytes = account.usage.live_bytes.saturating_add(change.bytes)
            });
        }
        let mut curves = Vec::new();
        for ((host, agent), Account { usage, points, .. }) in self.accounts {
            match agent {
                Some(agent) => memory.by_agent.insert(agent, usage),
                None => memory.by_host.insert(host.into(), usage),
            };
            curves.push(MemoryCurve { host: host.into(), agent, points });
        }
        (Memory { changes, ..memory }, curves)
    }

    fn release(&mut self, allocation: &mut Change, step: usize, time_ns: i64) {
        allocation.released_step = NonZero::new(step);
        self.book(allocation, step, time_ns, |held| held - u128::from(allocation.bytes));
    }

    fn book(
        &mut self,
        allocation: &Change,
        step: usize,
        time_ns: i64,
        change: impl Fn(u128) -> u128,
    ) {
        let keeps_curves = self.keeps_curves;
        self.for_accounts(allocation, |account| {
            account.held = change(account.held);
            let held = account.held.try_into().unwrap_or(u64::MAX);
            if held > account.usage.peak_bytes {
                account.usage = MemoryUse {
                    peak_bytes: held,
                    peak_ns: time_ns,
                    peak_step: step,
                    live_bytes: 0,
                };
            }
            account.points.extend(keeps_curves.then_some((time_ns, held)));
        });
    }

    fn for_accounts(&mut self, allocation: &Change, mut visit: impl FnMut(&mut Account)) {
        if let Some(agent) = allocation.agent {
            let host = &*self.catalog.agents[agent].host;
            for key in [Some(agent), None] {
                visit(self.accounts.entry((host, key)).or_default());
            }
        }
    }
}
