//! What each GPU spent its time on, and each of its streams.

use longpole_trace::{AgentId, AgentKind, Catalog, Domain, Id, LaneId, Span, Statistics};

use crate::busy::Union;
use crate::work_class::WorkClass;

const COMPUTE: usize = WorkClass::Compute as usize;
const COPY: usize = WorkClass::Copy as usize;
const COMMUNICATION: usize = WorkClass::Communication as usize;
const ANY: usize = COMPUTE | COPY | COMMUNICATION;

/// Every time is the length of a union, over all processes and streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuTime {
    pub agent: AgentId,
    /// From the start of its first work to the end of its last.
    pub span_ns: u64,
    pub busy_ns: u64,
    pub idle_ns: u64,
    pub compute_ns: u64,
    pub copy_ns: u64,
    pub communication_ns: u64,
    /// While both were under way.
    pub compute_and_copy_ns: u64,
    pub compute_and_communication_ns: u64,
    pub copy_and_communication_ns: u64,
}

/// The kernels of one stream or queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamTime {
    pub lane: LaneId,
    pub kernels: Statistics,
    pub busy_ns: u64,
}

#[derive(Clone)]
struct Gpu {
    bounds: (i64, i64),
    /// For each set of classes.
    unions: [Union; ANY + 1],
}

#[derive(Clone)]
pub struct GpuLedger {
    /// For each name; zero for what is no work.
    classes: Vec<u8>,
    gpus: Vec<Gpu>,
    /// For each lane that is on a GPU, that GPU and its place in `streams`.
    places: Vec<Option<(AgentId, u32)>>,
    streams: Vec<(LaneId, Statistics, Union)>,
}

impl GpuLedger {
    pub fn new(catalog: &Catalog) -> Self {
        let gpu = Gpu { bounds: (i64::MAX, i64::MIN), unions: Default::default() };
        let mut streams = Vec::new();
        let places = catalog.lanes.iter().map(|(id, lane)| {
            let agent = lane.agent.filter(|&agent| {
                lane.kind.on_gpu() && catalog.agents[agent].kind == AgentKind::Gpu
            })?;
            streams.push((id, Statistics::default(), Union::default()));
            Some((agent, streams.len() as u32 - 1))
        });
        Self {
            classes: catalog
                .names
                .rows()
                .iter()
                .map(|name| WorkClass::of(name).map_or(0, |class| class as u8))
                .collect(),
            gpus: vec![gpu; catalog.agents.rows().len()],
            places: places.collect(),
            streams,
        }
    }

    pub fn add(&mut self, span: &Span, domain: Domain) {
        let class = usize::from(self.classes[span.name.index()]);
        let Some((agent, stream)) = self.places[span.lane.index()].filter(|_| class != 0) else {
            return;
        };
        let Gpu { bounds, unions } = &mut self.gpus[agent.index()];
        *bounds = (bounds.0.min(span.start_ns), bounds.1.max(span.end_ns));
        for set in (1..=ANY).filter(|set| set & class != 0) {
            unions[set].add(span.start_ns, span.end_ns);
        }
        if domain == Domain::Kernel {
            let (_, kernels, busy) = &mut self.streams[stream as usize];
            kernels.add(span.duration_ns() as u64, span.self_ns as u64);
            busy.add(span.start_ns, span.end_ns);
        }
    }

    pub fn take_from(&mut self, other: &mut Self) {
        for (mine, theirs) in self.gpus.iter_mut().zip(&mut other.gpus) {
            mine.bounds = (mine.bounds.0.min(theirs.bounds.0), mine.bounds.1.max(theirs.bounds.1));
            mine.unions
                .iter_mut()
                .zip(&mut theirs.unions)
                .for_each(|(mine, theirs)| mine.take_from(theirs));
        }
        for ((_, kernels, busy), (_, their_kernels, their_busy)) in
            self.streams.iter_mut().zip(&mut other.streams)
        {
            kernels.absorb(&std::mem::take(their_kernels));
            busy.take_from(their_busy);
        }
    }

    pub fn unions(&mut self) -> impl Iterator<Item = &mut Union> {
        let of_gpus = self.gpus.iter_mut().flat_map(|gpu| &mut gpu.unions);
        of_gpus.chain(self.streams.iter_mut().map(|(_, _, busy)| busy))
    }

    pub fn finish(self, catalog: &Catalog) -> (Vec<GpuTime>, Vec<StreamTime>) {
        let used =
            self.gpus.into_iter().enumerate().filter(|(_, gpu)| gpu.bounds.0 <= gpu.bounds.1);
        let gpus = used.map(|(agent, Gpu { bounds, unions })| {
            let time = unions.map(|mut union| union.settle(i64::MAX));
            let both = |a: usize, b: usize| time[a] + time[b] - time[a | b];
            let span_ns = (bounds.1 - bounds.0) as u64;
            GpuTime {
                agent: AgentId::from_index(agent),
                span_ns,
                busy_ns: time[ANY],
                idle_ns: span_ns - time[ANY],
                compute_ns: time[COMPUTE],
                copy_ns: time[COPY],
                communication_ns: time[COMMUNICATION],
                compute_and_copy_ns: both(COMPUTE, COPY),
                compute_and_communication_ns: both(COMPUTE, COMMUNICATION),
                copy_and_communication_ns: both(COPY, COMMUNICATION),
            }
        });
        let used = self.streams.into_iter().filter(|(_, kernels, _)| kernels.calls > 0);
        let streams = used.map(|(lane, kernels, mut busy)| StreamTime {
            lane,
            kernels,
            busy_ns: busy.settle(i64::MAX),
        });
        let (mut gpus, mut streams): (Vec<_>, Vec<_>) = (gpus.collect(), streams.collect());
        let order = |agent: AgentId| (&catalog.agents[agent].host, catalog.agents[agent].index);
        gpus.sort_by_key(|gpu| order(gpu.agent));
        streams.sort_by_key(|stream| {
            let lane = &catalog.lanes[stream.lane];
            (lane.agent.map(order), lane.process, lane.kind, lane.number)
        });
        (gpus, streams)
    }
}
