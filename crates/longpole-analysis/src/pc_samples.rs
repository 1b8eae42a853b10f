//! Where kernels' waves were when they were sampled, and why they stalled.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use longpole_trace::{
    DispatchCounter, Domain, Error, NameId, PcSample, ProcessId, SamplingMethod, Trace,
};

use crate::scan::scan_domain;

const REASON_PREFIX: &str = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_";

/// `None` is "not known", or in a coarser table "any".
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place<'trace> {
    pub kernel: Option<&'trace str>,
    pub source: Option<Arc<str>>,
    pub instruction: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SampleCounts {
    pub samples: u64,
    /// These two are known only of stochastic samples.
    pub issued: u64,
    pub stalls: BTreeMap<String, u64>,
}

impl SampleCounts {
    fn add(&mut self, sample: &PcSample) {
        let samples = u64::from(sample.count.unwrap_or(1));
        self.samples += samples;
        if sample.issued == Some(true) {
            self.issued += samples;
        } else if sample.issued.is_some() || sample.stall_reason.is_some() {
            let reason = sample
                .stall_reason
                .as_deref()
                .unwrap_or("UNKNOWN")
                .trim_start_matches(REASON_PREFIX);
            match self.stalls.get_mut(reason) {
                Some(count) => *count += samples,
                None => drop(self.stalls.insert(reason.into(), samples)),
            }
        }
    }

    fn absorb(&mut self, other: &Self) {
        (self.samples, self.issued) = (self.samples + other.samples, self.issued + other.issued);
        other
            .stalls
            .iter()
            .for_each(|(reason, count)| *self.stalls.entry(reason.clone()).or_default() += count);
    }

    pub fn stalled(&self) -> u64 {
        self.stalls.values().sum()
    }

    /// The most frequent first.
    pub fn stall_reasons(&self) -> Vec<(&str, u64)> {
        let mut reasons: Vec<_> =
            self.stalls.iter().map(|(reason, &count)| (&**reason, count)).collect();
        reasons.sort_by_key(|&(_, count)| Reverse(count));
        reasons
    }
}

/// The samples of one method. Each table has the most sampled first.
pub struct PcProfile<'trace> {
    pub method: SamplingMethod,
    pub all: SampleCounts,
    pub by_kernel: Vec<(Place<'trace>, SampleCounts)>,
    /// By kernel and source line.
    pub by_line: Vec<(Place<'trace>, SampleCounts)>,
    /// By kernel, source line and instruction.
    pub by_instruction: Vec<(Place<'trace>, SampleCounts)>,
}

pub fn pc_profiles(trace: &Trace) -> Result<Vec<PcProfile<'_>>, Error> {
    let mut kernels = None;
    let mut counts = BTreeMap::<SamplingMethod, HashMap<Place, SampleCounts>>::new();
    // By the texts' addresses, which is quicker. Each row keeps its texts alive.
    let mut seen = HashMap::<_, (Place, SampleCounts)>::default();
    trace.visit_events(|sample: PcSample| {
        let kernels = match &kernels {
            Some(kernels) => kernels,
            None => kernels.insert(kernels_by_dispatch(trace)?),
        };
        let dispatched = || kernels.get(&(sample.process, sample.dispatch?)).copied();
        let kernel = sample.kernel.or_else(dispatched);
        let addresses =
            [&sample.source, &sample.instruction].map(|text| text.as_deref().map(str::as_ptr));
        let (_, found) = seen.entry((sample.method, kernel, addresses)).or_insert_with(|| {
            let kernel = kernel.map(|kernel| &*trace.catalog.names[kernel].name);
            (
                Place {
                    kernel,
                    source: sample.source.clone(),
                    instruction: sample.instruction.clone(),
                },
                SampleCounts::default(),
            )
        });
        found.add(&sample);
        // The rows of a recording share no texts.
        if seen.len() >= 1 << 16 {
            join_equal_texts(&mut seen, &mut counts);
        }
        Ok::<(), Error>(())
    })?;
    join_equal_texts(&mut seen, &mut counts);
    let profiles = counts.into_iter().map(|(method, counts)| {
        let mut all = SampleCounts::default();
        counts.values().for_each(|counts| all.absorb(counts));
        PcProfile {
            method,
            all,
            by_kernel: table(&counts, |place| Place { kernel: place.kernel, ..Place::default() }),
            by_line: table(&counts, |place| Place { instruction: None, ..place.clone() }),
            by_instruction: table(&counts, Place::clone),
        }
    });
    Ok(profiles.collect())
}

fn join_equal_texts<'a, Kernel, Addresses>(
    seen: &mut HashMap<(SamplingMethod, Kernel, Addresses), (Place<'a>, SampleCounts)>,
    counts: &mut BTreeMap<SamplingMethod, HashMap<Place<'a>, SampleCounts>>,
) {
    for ((method, ..), (mut place, found)) in seen.drain() {
        for text in [&mut place.source, &mut place.instruction] {
            text.take_if(|text| text.is_empty());
        }
        counts.entry(method).or_default().entry(place).or_default().absorb(&found);
    }
}

fn table<'a>(
    counts: &HashMap<Place<'a>, SampleCounts>,
    coarsen: impl Fn(&Place<'a>) -> Place<'a>,
) -> Vec<(Place<'a>, SampleCounts)> {
    let mut rows = BTreeMap::<Place, SampleCounts>::new();
    counts
        .iter()
        .for_each(|(place, counts)| rows.entry(coarsen(place)).or_default().absorb(counts));
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_key(|(_, counts)| Reverse(counts.samples));
    rows
}

fn kernels_by_dispatch(trace: &Trace) -> Result<HashMap<(ProcessId, u64), NameId>, Error> {
    let mut kernels = HashMap::default();
    trace.visit_events(|row: DispatchCounter| {
        kernels.extend(row.dispatch.map(|dispatch| ((row.process, dispatch), row.kernel)));
        Ok::<(), Error>(())
    })?;
    scan_domain(trace, Domain::Kernel, |span, detail| {
        let process = trace.catalog.lanes[span.lane].process;
        kernels.extend(
            detail
                .and_then(|detail| detail.dispatch)
                .map(|dispatch| ((process, dispatch), span.name)),
        );
    })?;
    Ok(kernels)
}
