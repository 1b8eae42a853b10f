//! Pairs each free with the live allocation at its address.

use std::collections::BTreeMap;

use foldhash::HashMap;
use longpole_trace::{AgentId, Catalog, Detail, FREE, ProcessId, Span};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryUse {
    pub peak_bytes: u64,
    /// Never freed.
    pub live_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// Across the processes that used each.
    pub by_agent: BTreeMap<AgentId, MemoryUse>,
    pub by_host: BTreeMap<String, MemoryUse>,
}

pub struct Change {
    time_ns: i64,
    process: ProcessId,
    address: u64,
    /// `None` for a free.
    allocated: Option<(AgentId, u64)>,
}

impl Change {
    pub fn new(catalog: &Catalog, span: &Span, detail: &Detail) -> Option<Self> {
        // An address can be reused by another thread before the call that freed it has returned.
        let (time_ns, allocated) = match catalog.names[span.name].name.as_str() {
            FREE => (span.start_ns, None),
            _ => (span.end_ns, Some((detail.agent?, detail.bytes?))),
        };
        Some(Self {
            time_ns,
            process: catalog.lanes[span.lane].process,
            address: detail.address?,
            allocated,
        })
    }
}

impl Memory {
    pub(crate) fn replay(catalog: &Catalog, mut changes: Vec<Change>) -> Self {
        changes.sort_by_key(|change| change.time_ns);
        let mut ends: Vec<_> = catalog
            .processes
            .iter()
            .filter_map(|(id, process)| Some((process.end_ns?, id)))
            .collect();
        ends.sort_unstable();
        let mut ends = ends.into_iter().peekable();
        let mut ledger = Ledger { catalog, memory: Self::default(), held: HashMap::default() };
        let mut live: HashMap<ProcessId, HashMap<u64, (AgentId, u64)>> = HashMap::default();
        for Change { time_ns, process, address, allocated } in changes {
            // What a process never freed stays in the count of such bytes, but it cannot add to a
            // peak that comes after the process has ended.
            while let Some((_, ended)) = ends.next_if(|&(end_ns, _)| end_ns < time_ns) {
                live.remove(&ended)
                    .into_iter()
                    .flatten()
                    .for_each(|(_, (agent, bytes))| ledger.change(agent, -i128::from(bytes), 0));
            }
            let of_process = live.entry(process).or_default();
            if let Some((agent, bytes)) = of_process.remove(&address) {
                ledger.change(agent, -i128::from(bytes), -i128::from(bytes));
            }
            if let Some((agent, bytes)) = allocated {
                of_process.insert(address, (agent, bytes));
                ledger.change(agent, bytes.into(), bytes.into());
            }
        }
        ledger.memory
    }
}

struct Ledger<'a> {
    catalog: &'a Catalog,
    memory: Memory,
    /// For each host, and each of its agents.
    held: HashMap<(&'a str, Option<AgentId>), i128>,
}

impl Ledger<'_> {
    fn change(&mut self, agent: AgentId, held: i128, unfreed: i128) {
        let host = &self.catalog.agents[agent].host;
        let Memory { by_agent, by_host } = &mut self.memory;
        for (key, usage) in [
            (Some(agent), by_agent.entry(agent).or_default()),
            (None, by_host.entry(host.clone()).or_default()),
        ] {
            let now = self.held.entry((host, key)).or_default();
            *now += held;
            usage.peak_bytes = usage.peak_bytes.max(*now as u64);
            usage.live_bytes = (i128::from(usage.live_bytes) + unfreed) as u64;
        }
    }
}
