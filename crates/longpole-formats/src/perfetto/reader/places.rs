//! The process, lane and agent that a track stands for.

use foldhash::{HashMap, HashSet};
use longpole_trace::{
    Agent, AgentId, AgentKind, Builder, Lane, LaneId, LaneKind, Process, ProcessId, Value,
};

use super::dialects::unsigned;
use super::survey::{Track, Tracks};
use crate::perfetto::notes::{AgentNote, TrackNote};

/// How a file refers to an agent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum AgentName {
    /// Among all agents.
    Number(u32),
    /// Among those of its kind.
    Index(AgentKind, u32),
}

impl AgentName {
    /// From `2`, `Agent-2`, `AGENT [2] (GPU)` or `GPU [0] (GPU)`.
    pub fn parse(text: &str) -> Option<Self> {
        let number = numbers_in(text).next()?.try_into().ok()?;
        Some(match text.get(..3) {
            Some("CPU") => Self::Index(AgentKind::Cpu, number),
            Some("GPU") => Self::Index(AgentKind::Gpu, number),
            _ => Self::Number(number),
        })
    }

    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Text(text) => Self::parse(text),
            number => unsigned(number)?.try_into().ok().map(Self::Number),
        }
    }
}

pub fn numbers_in(text: &str) -> impl Iterator<Item = u64> {
    text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok())
}

#[derive(Clone, Copy)]
pub struct Place {
    pub process: ProcessId,
    /// Of the process's track.
    pub process_uuid: u64,
    /// If the track is one of our own.
    pub noted_lane: Option<LaneId>,
    host_lane: Option<LaneId>,
}

#[derive(Default)]
pub struct Places {
    pub tracks: Tracks,
    /// By the index of the track.
    places: Vec<Option<Place>>,
    processes: HashMap<usize, ProcessId>,
    by_pid: HashMap<u32, ProcessId>,
    noted_lanes: HashMap<(ProcessId, u32), LaneId>,
    agents: HashMap<AgentName, AgentId>,
    /// The agents whose index is not known until all have been seen.
    unindexed: Vec<(u32, AgentId)>,
}

impl Places {
    pub fn new(tracks: Tracks, agents: Vec<AgentNote>, builder: &mut Builder) -> Self {
        let mut places = Self { tracks, ..Self::default() };
        for AgentNote { number, agent } in agents {
            places.agents.insert(AgentName::Number(number), builder.catalog.agents.push(agent));
        }
        // Files of several hosts are often joined, so two processes may have one pid.
        for (index, track) in places.tracks.all.iter().enumerate() {
            if let Some((pid, command)) = &track.process {
                let id = builder.catalog.processes.push(match &track.note {
                    Some(TrackNote::Process(process)) => process.clone(),
                    _ => Process { pid: *pid, command: command.clone(), ..Process::default() },
                });
                places.processes.insert(index, id);
                places.by_pid.insert(*pid, id);
            }
        }
        for index in 0..places.tracks.all.len() {
            if matches!(places.tracks.all[index].note, Some(TrackNote::Lane { .. })) {
                places.place(index, builder);
            }
        }
        places
    }

    #[inline]
    pub fn place(&mut self, track: usize, builder: &mut Builder) -> Place {
        if let Some(Some(place)) = self.places.get(track) {
            return *place;
        }
        let (process, process_uuid) = self.find_process(track, builder);
        let noted_lane = self.noted_lane(track, process, builder);
        self.places.resize(self.tracks.all.len(), None);
        *self.places[track].insert(Place { process, process_uuid, noted_lane, host_lane: None })
    }

    fn find_process(&self, track: usize, builder: &mut Builder) -> (ProcessId, u64) {
        let lineage = || self.tracks.lineage(track);
        let described =
            |(index, track): (_, &Track)| Some((*self.processes.get(&index)?, track.uuid));
        lineage().find_map(described).unwrap_or_else(|| {
            let pid = lineage().find_map(|(_, track)| Some(track.thread.as_ref()?.pid));
            let known = match pid {
                Some(pid) => self.by_pid.get(&pid),
                None => self.processes.values().next().filter(|_| self.processes.len() == 1),
            };
            (known.copied().unwrap_or_else(|| builder.process("", pid.unwrap_or(0))), 0)
        })
    }

    fn noted_lane(
        &mut self,
        track: usize,
        process: ProcessId,
        builder: &mut Builder,
    ) -> Option<LaneId> {
        let Some(TrackNote::Lane { id, kind, number, agent, name }) = &self.tracks.all[track].note
        else {
            return None;
        };
        let agent = agent.and_then(|number| self.agents.get(&AgentName::Number(number)).copied());
        let bare = Lane::thread(process, 0);
        let lane = Lane { kind: *kind, number: *number, agent, name: name.clone(), ..bare };
        let lanes = &mut builder.catalog.lanes;
        Some(*self.noted_lanes.entry((process, *id)).or_insert_with(|| lanes.push(lane)))
    }

    /// For a slice that is not GPU work. `tid` is what the slice says of its thread.
    #[inline]
    pub fn host_lane(&mut self, track: usize, tid: Option<u64>, builder: &mut Builder) -> LaneId {
        let place = self.place(track, builder);
        if let Some(lane) = place.noted_lane.or(place.host_lane) {
            return lane;
        }
        let described = &self.tracks.all[track];
        // rocprofv3 has `THREAD 1 (11801)`.
        let named_tid =
            described.name.strip_prefix("THREAD ").and_then(|rest| numbers_in(rest).nth(1));
        let lane = match (&described.thread, named_tid, tid) {
            (Some(thread), ..) => {
                let lane = builder.thread(place.process, thread.tid);
                builder.catalog.lanes.edit(lane).name.clone_from(&thread.name);
                lane
            }
            (_, Some(tid), _) => builder.thread(place.process, tid),
            (.., Some(tid)) => return builder.thread(place.process, tid),
            _ if described.name.is_empty() && described.parent.is_none() => {
                builder.thread(place.process, 0)
            }
            // Slices of different tracks must not be taken to enclose each other.
            _ => builder.catalog.lanes.push(Lane {
                name: Some(described.name.clone()).filter(|name| !name.is_empty()),
                ..Lane::thread(place.process, 0)
            }),
        };
        self.places[track] = Some(Place { host_lane: Some(lane), ..place });
        lane
    }

    /// `kind` counts only if the agent is new, and its name does not tell.
    pub fn agent(&mut self, name: AgentName, kind: AgentKind, builder: &mut Builder) -> AgentId {
        let agents = &mut builder.catalog.agents;
        *self.agents.entry(name).or_insert_with(|| match name {
            AgentName::Index(kind, index) => agents.push(Agent::new("", kind, index)),
            AgentName::Number(number) => {
                let (node, logical_node) = (Some(number), Some(number));
                let id =
                    agents.push(Agent { node, logical_node, ..Agent::new("", kind, u32::MAX) });
                self.unindexed.push((number, id));
                id
            }
        })
    }

    /// A file lists no agents, so those that it mentions are counted in the order of their numbers.
    pub fn index_agents(&mut self, builder: &mut Builder) {
        let agents = &mut builder.catalog.agents;
        let taken: HashSet<_> =
            agents.rows().iter().map(|agent| (agent.kind, agent.index)).collect();
        self.unindexed.sort_unstable();
        for &kind in AgentKind::ALL {
            let mut free = (0..).filter(|&index| !taken.contains(&(kind, index)));
            for &(_, id) in &self.unindexed {
                if agents[id].kind == kind {
                    agents.edit(id).index = free.next().unwrap_or(0);
                }
            }
        }
    }
}

/// The stream or the queue that a track's name gives, in rocprofv3's or rocprof-sys's words.
pub fn lane_in_name(name: &str) -> Option<(LaneKind, u64)> {
    let words = [
        ("STREAM [", LaneKind::Stream),
        ("Stream ", LaneKind::Stream),
        ("Queue ", LaneKind::Queue),
    ];
    words
        .into_iter()
        .find_map(|(word, kind)| Some((kind, numbers_in(name.split_once(word)?.1).next()?)))
}

/// Likewise the GPU.
pub fn gpu_in_name(name: &str) -> Option<AgentName> {
    let counted = ["HIP Activity Device ", "GPU Kernel Dispatch ["];
    if let Some(rest) = counted.iter().find_map(|start| name.strip_prefix(start)) {
        return Some(AgentName::Index(AgentKind::Gpu, numbers_in(rest).next()?.try_into().ok()?));
    }
    let named = ["COMPUTE ", "COPY to ", "GPU Memory Copy to "];
    named.iter().find_map(|start| name.strip_prefix(start)).and_then(AgentName::parse)
}
