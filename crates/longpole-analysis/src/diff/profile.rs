//! What one run spent on each name.

use std::collections::BTreeMap;

use foldhash::HashMap;
use longpole_trace::{Batch, Columns, Domain, Error, Id, NameId, Spans, Statistics, Trace};
use rayon::prelude::*;

use crate::Summary;
use crate::kernel_names::common_name;
use crate::path::{Class, CriticalPath};

/// A bin of own times is under 1% wide.
const BIN_BITS: u32 = 7;

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub name: String,
    /// `None` for what only the critical path names, such as launch latency.
    pub domain: Option<Domain>,
    /// Of its calls' own times.
    pub own: Statistics,
    /// The count and the sum of the own times in each bin.
    bins: BTreeMap<u16, (u64, u64)>,
    /// Those on the CPU in which it was the innermost, and the time that they stand for.
    pub samples: u64,
    pub(super) sampled_ns: u64,
    pub on_path_ns: i64,
    /// Of its own time, where the trace says so.
    pub(super) preempted_ns: u64,
}

impl Usage {
    fn add_to_bin(&mut self, bin: u16, (calls, time_ns): (u64, u64)) {
        let (count, total_ns) = self.bins.entry(bin).or_default();
        (*count, *total_ns) = (*count + calls, total_ns.saturating_add(time_ns));
    }

    /// The mean own time of the calls between two quantiles.
    pub(super) fn mean_between(&self, from: f64, to: f64) -> f64 {
        let (first, last) = (from * self.own.calls as f64, to * self.own.calls as f64);
        let (mut before, mut sum) = (0.0, 0.0);
        for &(count, total_ns) in self.bins.values() {
            let count = count as f64;
            sum +=
                (last.min(before + count) - first.max(before)).max(0.0) * total_ns as f64 / count;
            before += count;
        }
        sum / (last - first)
    }

    /// From its spans, or else from samples, or else from the path.
    pub fn own_ns(&self) -> u64 {
        match self.domain {
            _ if self.own.calls > 0 => self.own.total_ns,
            Some(_) => self.sampled_ns,
            None => self.on_path_ns.max(0).cast_unsigned(),
        }
    }
}

pub struct Profile {
    pub elapsed_ns: i64,
    pub classes: Vec<(Class, i64)>,
    /// By agent, such as `GPU 0`: the highest peak on any host.
    pub peak_bytes: BTreeMap<String, u64>,
    pub(super) usages: HashMap<String, Usage>,
}

fn bin(time_ns: u64) -> u16 {
    let shift = (time_ns | 1).ilog2().saturating_sub(BIN_BITS);
    ((shift << BIN_BITS) + (time_ns >> shift) as u32) as u16
}

type Binned = ((NameId, u16), Statistics);

/// Own times by name and bin. Hashing would cost more than all else for a span, so a small table goes first.
struct Bins {
    recent: Vec<Binned>,
    rest: HashMap<(NameId, u16), Statistics>,
}

impl Bins {
    const RECENT: usize = 1 << 12;

    fn new() -> Self {
        Self { recent: vec![Binned::default(); Self::RECENT], rest: HashMap::default() }
    }

    #[inline]
    fn add(&mut self, name: NameId, own_ns: u64) {
        let key = (name, bin(own_ns));
        let recent = &mut self.recent[(name.index() * 613 + usize::from(key.1)) % Self::RECENT];
        if recent.0 != key {
            let (older, times) = std::mem::replace(recent, (key, Statistics::default()));
            self.rest.entry(older).or_default().absorb(&times);
        }
        recent.1.add(own_ns, own_ns);
    }

    fn finish(self) -> impl Iterator<Item = Binned> {
        self.recent.into_iter().chain(self.rest).filter(|(_, times)| times.calls > 0)
    }
}

fn bins(trace: &Trace) -> Result<Vec<Bins>, Error> {
    let add = |(mut bins, mut spans): (Bins, Spans), batch: &Batch| {
        batch.load(Columns::Common, &mut spans)?;
        spans.spans().iter().for_each(|it| bins.add(it.name, it.self_ns.max(0).cast_unsigned()));
        Ok::<_, Error>((bins, spans))
    };
    let parts = trace.batches().par_iter().try_fold(|| (Bins::new(), Spans::default()), add);
    parts.map(|part| Ok(part?.0)).collect()
}

impl Profile {
    pub fn of(trace: &Trace, summary: &Summary, path: &CriticalPath) -> Result<Self, Error> {
        let names = trace.catalog.names.rows();
        let mut by_name = vec![Usage::default(); names.len()];
        for ((name, bin), times) in bins(trace)?.into_iter().flat_map(Bins::finish) {
            let usage = &mut by_name[name.index()];
            usage.own.absorb(&times);
            usage.add_to_bin(bin, (times.calls, times.total_ns));
        }
        let mut usages = HashMap::<String, Usage>::default();
        for (name, new) in names.iter().zip(by_name).filter(|(_, usage)| usage.own.calls > 0) {
            // It is laid over kernels, under the name of a marker.
            if name.domain == Domain::GpuMarker {
                continue;
            }
            let usage = usage_of(&mut usages, &name.name);
            usage.domain.get_or_insert(name.domain);
            usage.own.absorb(&new.own);
            new.bins.into_iter().for_each(|(bin, sums)| usage.add_to_bin(bin, sums));
        }
        for function in summary.sampled.functions.iter().filter(|it| it.own.samples > 0) {
            let Some(name) = function.name else { continue };
            let usage = usage_of(&mut usages, &name.name);
            usage.domain.get_or_insert(Domain::Function);
            usage.samples += function.own.samples;
            usage.sampled_ns = usage.sampled_ns.saturating_add(function.own.cpu_ns);
        }
        for entry in path.entries.iter().filter(|entry| entry.on_path_ns > 0) {
            usage_of(&mut usages, &entry.name).on_path_ns += entry.on_path_ns;
        }
        for entry in path.entries.iter().filter(|entry| entry.class == Class::Preempted) {
            if let Some(usage) = usages.get_mut(&common_name(&entry.name)) {
                usage.preempted_ns += entry.total_ns.max(0).cast_unsigned();
            }
        }
        let mut peak_bytes = BTreeMap::<_, u64>::new();
        for (agent, memory) in &summary.memory.by_agent {
            let peak = peak_bytes.entry(trace.catalog.agents[*agent].label()).or_default();
            *peak = memory.peak_bytes.max(*peak);
        }
        Ok(Self { elapsed_ns: path.elapsed_ns, classes: path.classes(), peak_bytes, usages })
    }
}

fn usage_of<'a>(usages: &'a mut HashMap<String, Usage>, name: &str) -> &'a mut Usage {
    usages
        .entry(common_name(name))
        .or_insert_with(|| Usage { name: name.into(), ..Usage::default() })
}
