//! Makes spans of slices.

use std::collections::BTreeSet;

use foldhash::HashMap;
use longpole_trace::{
    AgentId, AgentKind, Argument, Builder, Detail, DispatchCounter, Domain, LaneId, LaneKind,
    NameId, ProcessId, Value, copy_ends,
};

use super::dialects::{self, Facts};
use super::gauges::Meaning;
use super::places::{AgentName, Places, gpu_in_name, lane_in_name};
use super::survey::Dialect;

pub struct Slice {
    /// Its index.
    pub track: usize,
    pub name: NameId,
    pub times: (i64, i64),
    pub flags: u16,
    pub extras: Extras,
}

#[derive(Default)]
pub struct Extras {
    pub annotations: Vec<Argument>,
    pub flow: Option<u64>,
}

impl Extras {
    pub fn is_empty(&self) -> bool {
        self.annotations.is_empty() && self.flow.is_none()
    }
}

pub struct Slices<'a> {
    pub builder: &'a mut Builder,
    pub places: Places,
    pub dialect: Dialect,
    /// The hardware counters that have tracks, and whether a kernel has given a value for each.
    pub hardware_counters: HashMap<String, bool>,
    /// The domains in which each process has slices with annotations.
    pub annotated: BTreeSet<(ProcessId, Domain)>,
}

impl<'a> Slices<'a> {
    pub fn new(builder: &'a mut Builder, places: Places, dialect: Dialect) -> Self {
        let counters = places.tracks.all.iter().filter_map(|track| match Meaning::of(track) {
            Meaning::Hardware(name) => Some((name.into(), false)),
            _ => None,
        });
        let hardware_counters = counters.collect();
        Self { builder, places, dialect, hardware_counters, annotated: BTreeSet::new() }
    }

    #[inline]
    pub fn add(&mut self, slice: Slice) {
        let domain = self.builder.catalog.names[slice.name].domain;
        if slice.extras.is_empty() && !dialects::runs_on_gpu(domain) {
            let lane = self.places.host_lane(slice.track, None, self.builder);
            self.builder.flagged_span(lane, slice.name, slice.times, slice.flags, None);
        } else {
            self.add_with_detail(slice, domain);
        }
    }

    fn add_with_detail(&mut self, slice: Slice, domain: Domain) {
        let Slice { track, name, times, flags, extras: Extras { mut annotations, flow } } = slice;
        let place = self.places.place(track, self.builder);
        self.annotated.insert((place.process, domain));
        let facts = Facts::take(self.dialect, domain, &mut annotations);
        let mut detail = facts.detail;
        // ROCm's tools make a flow's id of the correlation id and the uuid of the process.
        let flow = flow.filter(|_| domain != Domain::Other);
        detail.correlation = detail.correlation.or(flow.map(|flow| flow ^ place.process_uuid));

        let direction = copy_ends(&self.builder.catalog.names[name].name);
        let (source_kind, kind) =
            direction.unwrap_or((AgentKind::Gpu, facts.agent_kind.unwrap_or(AgentKind::Gpu)));
        let mut agent = |name, kind| Some(self.places.agent(name?, kind, self.builder));
        (detail.source_agent, detail.agent) =
            (agent(facts.source_agent, source_kind), agent(facts.agent, kind));
        let lane = match place.noted_lane {
            Some(lane) => lane,
            None if dialects::runs_on_gpu(domain) => self.gpu_lane(track, place.process, &detail),
            None => self.places.host_lane(track, detail.thread, self.builder),
        };
        if domain == Domain::Kernel {
            detail.agent = None;
            self.take_hardware_counters(&mut annotations, (lane, name), times, &detail);
        }
        match self.builder.catalog.lanes[lane].kind {
            LaneKind::Thread => detail.thread = None,
            LaneKind::Stream => detail.stream = None,
            LaneKind::Queue => detail.queue = None,
            LaneKind::Device => {}
        }
        // omnitrace names the GPU that makes a copy, wherever the copy goes.
        detail.agent = detail.agent.filter(|&agent| {
            direction.is_none() || detail.source_agent.is_some() || self.kind(agent) == kind
        });
        detail.arguments = Some(annotations).filter(|arguments| !arguments.is_empty());
        self.builder.flagged_span(lane, name, times, flags | facts.flags, Some(&detail));
    }

    fn kind(&self, agent: AgentId) -> AgentKind {
        self.builder.catalog.agents[agent].kind
    }

    fn gpu_lane(&mut self, track: usize, process: ProcessId, detail: &Detail) -> LaneId {
        let track_name = &self.places.tracks.all[track].name;
        let (kind, number) = (detail.stream.map(|stream| (LaneKind::Stream, stream)))
            .or_else(|| lane_in_name(track_name).filter(|(kind, _)| *kind == LaneKind::Stream))
            .or(detail.queue.map(|queue| (LaneKind::Queue, queue)))
            .or_else(|| lane_in_name(track_name))
            .unwrap_or((LaneKind::Device, 0));
        let involved = || [detail.agent, detail.source_agent].into_iter().flatten();
        let agent = involved().find(|&agent| self.kind(agent) == AgentKind::Gpu);
        let agent = agent.or(involved().next()).unwrap_or_else(|| {
            let name = gpu_in_name(&self.places.tracks.all[track].name);
            let name = name.unwrap_or(AgentName::Index(AgentKind::Gpu, 0));
            self.places.agent(name, AgentKind::Gpu, self.builder)
        });
        self.builder.gpu_lane(process, agent, kind, number)
    }

    fn take_hardware_counters(
        &mut self,
        annotations: &mut Vec<Argument>,
        (lane, kernel): (LaneId, NameId),
        (start_ns, end_ns): (i64, i64),
        detail: &Detail,
    ) {
        let lane = &self.builder.catalog.lanes[lane];
        let (process, agent) = (lane.process, lane.agent);
        let queue = detail.queue.or((lane.kind == LaneKind::Queue).then_some(lane.number));
        annotations.retain(|Argument { name, value, .. }| {
            let (&Value::Float(value), Some(is_given)) =
                (value, self.hardware_counters.get_mut(&**name))
            else {
                return true;
            };
            *is_given = true;
            let name = self.builder.name(Domain::Counter, name.as_bytes());
            self.builder.event(&DispatchCounter {
                name,
                value,
                kernel,
                process,
                agent,
                start_ns: Some(start_ns),
                end_ns: Some(end_ns),
                queue,
                ..DispatchCounter::of_launch(detail)
            });
            false
        });
    }
}
