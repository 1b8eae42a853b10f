//! Where the allocations behind the memory figures came from.

use std::collections::HashMap;

use longpole_analysis::{Change, Memory, Origin, origins};
use longpole_trace::{Error, LaneId, NameId, Trace};

/// Knows the allocations that were live at a peak or never freed.
pub struct Holdings<'a> {
    trace: &'a Trace,
    origins: HashMap<(LaneId, i64, i64), Origin>,
}

fn stretch(allocation: &Change) -> (LaneId, i64, i64) {
    (allocation.lane, allocation.start_ns, allocation.time_ns)
}

impl<'a> Holdings<'a> {
    pub fn find(trace: &'a Trace, memory: &Memory) -> Result<Self, Error> {
        let usages = memory.by_agent.iter().map(|(_, usage)| usage).chain(memory.by_host.values());
        let mut stretches: Vec<_> = usages
            .flat_map(|usage| usage.live_at_peak.iter().chain(&usage.never_freed))
            .map(stretch)
            .collect();
        stretches.sort_unstable();
        stretches.dedup();
        Ok(Self {
            trace,
            origins: stretches.iter().copied().zip(origins(trace, &stretches)?).collect(),
        })
    }

    pub fn call_and_marker(&self, allocation: &Change) -> (Option<&'a str>, Option<&'a str>) {
        let origin = self.origins.get(&stretch(allocation)).copied().unwrap_or_default();
        let name = |id: Option<NameId>| id.map(|id| &*self.trace.catalog.names[id].name);
        (name(origin.call), name(origin.marker))
    }

    /// Each origin in words, with its bytes and its number of allocations. The largest comes first.
    pub fn by_origin(&self, allocations: &[Change]) -> Vec<(String, u64, u64)> {
        let mut sums = HashMap::<_, (u64, u64)>::new();
        for allocation in allocations {
            let (bytes, count) = sums.entry(self.call_and_marker(allocation)).or_default();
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
}
