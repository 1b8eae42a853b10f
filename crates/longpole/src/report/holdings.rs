//! The allocations behind the memory figures, each with where it came from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use longpole_analysis::{Change, Memory, origins};
use longpole_trace::{AgentId, Error, NameId, Trace};

#[derive(Clone, Copy)]
pub struct Held<'a> {
    pub allocation: Change,
    pub call: Option<&'a str>,
    pub marker: Option<&'a str>,
}

/// Each list has the largest first.
pub struct Holdings<'a> {
    pub at_peak: BTreeMap<AgentId, Vec<Held<'a>>>,
    pub never_freed: BTreeMap<AgentId, Vec<Held<'a>>>,
    pub at_host_peak: BTreeMap<&'a str, Vec<Held<'a>>>,
}

impl<'a> Holdings<'a> {
    pub fn find(trace: &'a Trace, memory: &'a Memory) -> Result<Self, Error> {
        let catalog = &trace.catalog;
        let held = |mut allocations: Vec<Change>| {
            allocations.sort_by_key(|allocation| Reverse(allocation.bytes));
            allocations
                .into_iter()
                .map(|allocation| Held { allocation, call: None, marker: None })
                .collect()
        };
        let (agents, hosts) = (memory.by_agent.iter(), memory.by_host.iter());
        let mut holdings = Self {
            at_peak: agents
                .clone()
                .map(|(&agent, usage)| (agent, held(memory.live_at_peak(usage, |on| on == agent))))
                .collect(),
            never_freed: agents
                .map(|(&agent, _)| (agent, held(memory.never_freed(agent))))
                .collect(),
            at_host_peak: hosts
                .map(|(host, usage)| {
                    (
                        &**host,
                        held(memory.live_at_peak(usage, |on| catalog.agents[on].host == *host)),
                    )
                })
                .collect(),
        };
        let Self { at_peak, never_freed, at_host_peak } = &mut holdings;
        let all: Vec<_> = at_peak
            .values_mut()
            .chain(never_freed.values_mut())
            .chain(at_host_peak.values_mut())
            .flatten()
            .collect();
        let stretches: Vec<_> = all
            .iter()
            .map(|Held { allocation, .. }| {
                (allocation.lane, allocation.start_ns, allocation.time_ns)
            })
            .collect();
        let name = |id: Option<NameId>| id.map(|id| &*catalog.names[id].name);
        for (held, origin) in all.into_iter().zip(origins(trace, &stretches)?) {
            (held.call, held.marker) = (name(origin.call), name(origin.marker));
        }
        Ok(holdings)
    }
}

/// Each origin in words, with its bytes and its number of allocations. The largest comes first.
pub fn by_origin(held: &[Held]) -> Vec<(String, u64, u64)> {
    let mut sums = HashMap::<_, (u64, u64)>::new();
    for Held { allocation, call, marker } in held {
        let (bytes, count) = sums.entry((*call, *marker)).or_default();
        (*bytes, *count) = (bytes.saturating_add(allocation.bytes), *count + 1);
    }
    let rows = sums.into_iter().map(|(origin, (bytes, count))| {
        let words = match origin {
            (Some(call), Some(marker)) => format!("{call} in {marker}"),
            (Some(call), None) => call.into(),
            (None, Some(marker)) => format!("in {marker}"),
            (None, None) => "outside every traced call and marker".into(),
        };
        (words, bytes, count)
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
    rows
}
