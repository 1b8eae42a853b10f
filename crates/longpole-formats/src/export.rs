//! What every writer starts from: the trace, and the ids that rocprofv3's formats insist on.

use std::collections::BTreeMap;

use foldhash::HashSet;
use longpole_trace::{
    AgentId, Batch, Detail, Domain, DomainSummary, Id, Lane, LaneKind, MemoryCurve, Name,
    PathSegment, PcSample, ProcessId, Span, Trace,
};

use crate::Error;

/// Above every real pid.
pub const FIRST_SPARE_PID: u32 = 1 << 23;
/// Above CUPTI's ids, and above any count of calls that rocprofv3 reaches.
const FIRST_SPARE_CORRELATION: u64 = 1 << 32;
/// How many of the latest calls are remembered, to tell which thread launched a kernel.
const RECENT_CALLS: usize = 1 << 16;
/// Far more than waking the cores costs, and little enough to stay in their caches.
const LONGEST_WAVE: usize = 1 << 15;

/// rocprofv3's `--agent-index` and `--group-by-queue`.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub agents: AgentNumbering,
    pub groups_by_queue: bool,
}

#[derive(Clone, Copy, Default)]
pub enum AgentNumbering {
    Node,
    #[default]
    LogicalNode,
    OfKind,
}

pub struct Export<'a> {
    pub trace: &'a Trace,
    /// Empty unless statistics were asked for.
    pub statistics: &'a [DomainSummary<'a>],
    pub memory: &'a [MemoryCurve],
    /// Waits for the critical path's segments, in time order.
    pub path: &'a (dyn Fn() -> Vec<PathSegment> + Sync),
    /// Is told of the spans that have been written since it last was.
    pub progress: &'a (dyn Fn(u64) + Sync),
    pub style: Style,
    pids: Vec<u32>,
    agent_numbers: Vec<u32>,
}

/// A span with all of its ids. Those that the trace lacks are made up, the same on every visit.
pub struct Record<'a> {
    pub span: &'a Span,
    /// Empty if the span has none.
    pub detail: &'a Detail,
    is_blank: bool,
    pub name: &'a Name,
    pub lane: &'a Lane,
    /// Of the lane, or of the launch. The pid if neither is known.
    pub thread: u64,
    pub correlation: u64,
    /// 0 if it is not known.
    pub stream: u64,
    pub queue: u64,
    /// These two are 0 unless it is a kernel.
    pub dispatch: u64,
    pub kernel_id: u64,
}

impl Record<'_> {
    #[inline]
    pub fn has_detail(&self) -> bool {
        !self.is_blank && *self.detail != Detail::default()
    }
}

impl<'a> Export<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let mut used = HashSet::default();
        let pids = trace.catalog.processes.iter().map(|(id, process)| {
            if used.insert(process.pid) { process.pid } else { FIRST_SPARE_PID + id.0 }
        });
        let (pids, agent_numbers) = (pids.collect(), number_agents(trace));
        Self {
            trace,
            statistics: &[],
            memory: &[],
            path: &Vec::new,
            progress: &|_| {},
            style: Style::default(),
            pids,
            agent_numbers,
        }
    }

    /// Its own, unless an earlier process has the same.
    pub(crate) fn pid(&self, process: ProcessId) -> u32 {
        self.pids[process.index()]
    }

    /// The N in `Agent N`. No two agents have the same, even on different hosts.
    pub(crate) fn agent_number(&self, agent: AgentId) -> u32 {
        self.agent_numbers[agent.index()]
    }

    /// The word and the number that people see: `Agent 2`, or `GPU 0`.
    pub(crate) fn agent_label(&self, id: AgentId) -> (&'static str, u32) {
        let (agent, number) = (&self.trace.catalog.agents[id], self.agent_number(id));
        match self.style.agents {
            AgentNumbering::OfKind => (agent.kind.as_str(), agent.index),
            AgentNumbering::Node if agent.logical_node == Some(number) => {
                ("Agent", agent.node.unwrap_or(number))
            }
            _ => ("Agent", number),
        }
    }

    /// Every process, with its spans. Writing one at a time keeps memory from growing with ranks.
    pub(crate) fn batches_by_process(&self) -> BTreeMap<ProcessId, Vec<&'a Batch>> {
        let mut batches: BTreeMap<_, Vec<_>> =
            self.trace.catalog.processes.iter().map(|(id, _)| (id, Vec::new())).collect();
        self.trace
            .batches()
            .iter()
            .for_each(|batch| batches.entry(batch.process).or_default().push(batch));
        batches
    }

    /// One sample at a time, as rocprofv3's formats have them. Those have no place for a kernel
    /// but its dispatch, so a sample without one gets the kernel's name before its offset.
    pub(crate) fn visit_pc_samples(
        &self,
        mut visit: impl FnMut(&PcSample) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.trace.visit_events(|mut sample: PcSample| {
            if let Some(kernel) = sample.kernel {
                let offset = sample.instruction.as_deref().unwrap_or_default();
                let place = format!("{}{offset}", self.trace.catalog.names[kernel].name);
                sample.instruction = Some(place.into());
            }
            (0..sample.count.unwrap_or(1)).try_for_each(|_| visit(&sample))
        })
    }

    /// Visits one process's spans by start, enclosing ones first, and reports progress. A wave has
    /// enough for [`crate::blocks::Blocks`].
    pub(crate) fn visit_in_waves(
        &self,
        batches: &[&Batch],
        mut visit: impl FnMut(&[Record]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (catalog, no_detail) = (&self.trace.catalog, Detail::default());
        let has_main_thread = batches.first().is_some_and(|batch| {
            let pid = catalog.processes[batch.process].pid;
            let is_main = |lane: &Lane| {
                (lane.process, lane.kind, lane.number)
                    == (batch.process, LaneKind::Thread, pid.into())
            };
            pid != 0 && catalog.lanes.rows().iter().any(is_main)
        });
        let callers = vec![(0, 0); RECENT_CALLS];
        let mut ids = Ids { export: self, has_main_thread, callers, spans: 0, kernels: 0 };
        Batch::visit_in_waves(batches.iter().copied(), |spans| {
            spans.chunks(LONGEST_WAVE).try_for_each(|spans| {
                let records =
                    spans.iter().map(|&(span, detail)| ids.fill_in(span, detail, &no_detail));
                visit(&Vec::from_iter(records))?;
                (self.progress)(spans.len() as u64);
                Ok(())
            })
        })
    }
}

/// Makes records of one process's spans, which must come in order.
struct Ids<'a> {
    export: &'a Export<'a>,
    /// Then an unknown thread must not pass for it.
    has_main_thread: bool,
    /// By the low bits of a correlation: all of it, and the thread that made the call.
    callers: Vec<(u64, u64)>,
    spans: u64,
    kernels: u64,
}

impl<'a> Ids<'a> {
    #[inline]
    fn fill_in<'b>(
        &mut self,
        span: &'b Span,
        own: Option<&'b Detail>,
        blank: &'b Detail,
    ) -> Record<'b>
    where
        'a: 'b,
    {
        let (catalog, detail) = (&self.export.trace.catalog, own.unwrap_or(blank));
        let (name, lane) = (&catalog.names[span.name], &catalog.lanes[span.lane]);
        let is_kernel = name.domain == Domain::Kernel;
        (self.spans, self.kernels) = (self.spans + 1, self.kernels + u64::from(is_kernel));
        let correlation = detail.correlation.unwrap_or(FIRST_SPARE_CORRELATION + self.spans);
        let caller = &mut self.callers[correlation as usize % RECENT_CALLS];
        if lane.kind == LaneKind::Thread && detail.correlation.is_some() {
            *caller = (correlation, lane.number);
        }
        let number_if = |kind| (lane.kind == kind).then_some(lane.number);
        let thread = (number_if(LaneKind::Thread).or(detail.thread))
            .or_else(|| (caller.0 == correlation).then_some(caller.1))
            .filter(|&thread| thread != 0 || (!lane.kind.on_gpu() && self.has_main_thread));
        let stream = number_if(LaneKind::Stream).or(detail.stream).unwrap_or(0);
        let of_kernel = |id: Option<u64>, spare| if is_kernel { id.unwrap_or(spare) } else { 0 };
        Record {
            span,
            detail,
            is_blank: own.is_none(),
            name,
            lane,
            thread: thread.unwrap_or_else(|| self.export.pid(lane.process).into()),
            correlation,
            stream,
            // Each stream is a queue of its own, as far as anyone can tell.
            queue: detail.queue.or(number_if(LaneKind::Queue)).unwrap_or(stream),
            dispatch: of_kernel(detail.dispatch, self.kernels),
            kernel_id: of_kernel(detail.kernel_id, u64::from(span.name.0) + 1),
        }
    }
}

/// rocprofv3's own numbers if they tell the agents apart. Else each host's CPUs, then its GPUs.
fn number_agents(trace: &Trace) -> Vec<u32> {
    let agents = trace.catalog.agents.rows();
    let given: Vec<_> = agents.iter().filter_map(|agent| agent.logical_node).collect();
    if given.iter().collect::<HashSet<_>>().len() == agents.len() {
        return given;
    }
    let mut order: Vec<_> = (0..agents.len()).collect();
    order.sort_by_key(|&id| (&agents[id].host, agents[id].kind, agents[id].index));
    let mut numbers = vec![0; agents.len()];
    order.into_iter().zip(0..).for_each(|(id, number)| numbers[id] = number);
    numbers
}
