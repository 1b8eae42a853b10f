//! Finds the process and the lane of each location.

use foldhash::HashMap;
use longpole_trace::{
    Agent, AgentId, AgentKind, Builder, Detail, Lane, LaneId, LaneKind, Process, ProcessId,
};

use super::definitions::{Definitions, Dialect, Location, LocationGroup};
use super::pairing::Order;
use super::rocprofv3_places;
use crate::otf2::codes::{definition, location, location_group};
use crate::otf2::extensions::{agent_property, lane_property, process_property};

pub struct Place {
    /// The location's.
    pub id: u64,
    pub has_events: bool,
    pub process: ProcessId,
    /// `None` for a location that is for metrics alone.
    pub lane: Option<LaneId>,
    /// What holds for all of its spans.
    pub detail: Option<Box<Detail>>,
    pub order: Order,
    /// Tells its gauges from those of the process's other locations.
    pub gauge_suffix: String,
}

impl Place {
    pub fn new(location: &Location, process: ProcessId, lane: Option<LaneId>) -> Self {
        Self {
            id: location.id,
            has_events: location.events > 0,
            process,
            lane,
            detail: None,
            order: Order::Natural,
            gauge_suffix: String::new(),
        }
    }
}

#[derive(Default)]
pub struct Places {
    pub locations: Vec<Place>,
    /// By their numbers, in our own archives.
    pub agents: HashMap<u64, AgentId>,
}

pub fn find(definitions: &Definitions, file_name: &str, builder: &mut Builder) -> Places {
    let locations = match definitions.dialect {
        Dialect::Longpole => return own_places(definitions, builder),
        Dialect::Rocprofv3 => rocprofv3_places::find(definitions, file_name, builder),
        Dialect::Standard => standard_places(definitions, builder),
    };
    Places { locations, ..Places::default() }
}

/// The position of the group that stands for a location's process.
fn owner(definitions: &Definitions, location: &Location) -> usize {
    let group = &definitions.groups[location.group];
    if group.kind != location_group::ACCELERATOR {
        return location.group;
    }
    let is_beside = |other: &LocationGroup| {
        other.kind == location_group::PROCESS
            && definitions.host(other.node) == definitions.host(group.node)
    };
    (definitions.group_positions.get(&group.creator).copied())
        .or_else(|| definitions.groups.iter().position(is_beside))
        .unwrap_or(location.group)
}

fn standard_places(definitions: &Definitions, builder: &mut Builder) -> Vec<Place> {
    let ranks: HashMap<u64, u32> =
        definitions.communicators.mpi_locations().iter().copied().zip(0..).collect();
    let mut processes = HashMap::default();
    // How many locations of each kind a process has had, and each host's GPUs by their nodes.
    let mut counts = HashMap::<(ProcessId, u8), u64>::default();
    let mut devices = HashMap::<String, HashMap<u32, u32>>::default();
    let mut places = Vec::new();
    for location in &definitions.locations {
        let process = *processes.entry(owner(definitions, location)).or_insert_with_key(|&owner| {
            let group = &definitions.groups[owner];
            let name = definitions.text(group.name);
            let rank = name.strip_prefix("MPI Rank ").and_then(|rank| rank.parse().ok());
            let host = definitions.host(group.node);
            builder.catalog.processes.push(Process { host, rank, ..Process::default() })
        });
        if let Some(&rank) = ranks.get(&location.id) {
            builder.catalog.processes.edit(process).rank = Some(rank);
        }
        let count = counts.entry((process, location.kind)).or_default();
        let (ordinal, name) =
            (std::mem::replace(count, *count + 1), definitions.text(location.name));
        let lane = match location.kind {
            location::METRIC => None,
            location::ACCELERATOR_STREAM => {
                let host = builder.catalog.processes[process].host.clone();
                let (device, stream) = device_and_stream(&name).unwrap_or_else(|| {
                    let devices = devices.entry(host.clone()).or_default();
                    let next = devices.len() as u32;
                    (
                        *devices.entry(definitions.groups[location.group].node).or_insert(next),
                        ordinal,
                    )
                });
                Some(Lane::stream(process, builder.agent(&host, AgentKind::Gpu, device), stream))
            }
            _ => Some(Lane { number: ordinal, ..Lane::thread(process, 0) }),
        };
        let gauge_suffix = if ordinal == 0 { String::new() } else { format!(" ({name})") };
        let name = Some(name).filter(|name| !name.is_empty());
        let lane = lane.map(|lane| builder.catalog.lanes.push(Lane { name, ..lane }));
        places.push(Place { gauge_suffix, ..Place::new(location, process, lane) });
    }
    places
}

/// From Score-P's `CUDA[0:7]`.
fn device_and_stream(name: &str) -> Option<(u32, u64)> {
    let (device, stream) = name.split_once('[')?.1.split_once(']')?.0.split_once(':')?;
    Some((device.parse().ok()?, stream.parse().ok()?))
}

fn own_places(definitions: &Definitions, builder: &mut Builder) -> Places {
    let mut nodes: Vec<_> = definitions.nodes.keys().copied().collect();
    nodes.sort_unstable();
    let agents: HashMap<_, _> = (nodes.into_iter().filter_map(|node| own_agent(definitions, node)))
        .map(|(number, agent)| (number, builder.catalog.agents.push(agent)))
        .collect();
    let mut processes = HashMap::default();
    let mut process_of = |group: usize, builder: &mut Builder| {
        *processes.entry(group).or_insert_with(|| {
            builder.catalog.processes.push(own_process(definitions, &definitions.groups[group]))
        })
    };
    for (position, group) in definitions.groups.iter().enumerate() {
        if group.kind == location_group::PROCESS {
            process_of(position, builder);
        }
    }
    let (mut lanes, mut locations) = (HashMap::default(), Vec::new());
    // An archive in which nothing happened has one location that stands for nothing.
    let is_real =
        |location: &&Location| definitions.groups[location.group].kind != location_group::UNKNOWN;
    for location in definitions.locations.iter().filter(is_real) {
        let process = process_of(owner(definitions, location), builder);
        let properties = definitions.properties(definition::LOCATION_PROPERTY, location.id);
        let id = properties.number::<u64>(lane_property::ID).ok_or(location.id);
        let lane = *lanes.entry((process, id)).or_insert_with(|| {
            let agent = properties.number(lane_property::AGENT);
            let agent = agent.and_then(|number| agents.get(&number).copied());
            let kind = properties.text(lane_property::KIND).filter(|_| agent.is_some());
            builder.catalog.lanes.push(Lane {
                kind: kind.as_deref().and_then(LaneKind::named).unwrap_or(LaneKind::Thread),
                number: properties.number(lane_property::NUMBER).unwrap_or(0),
                agent,
                name: properties.text(lane_property::NAME),
                ..Lane::thread(process, 0)
            })
        });
        locations.push(Place::new(location, process, Some(lane)));
    }
    Places { locations, agents }
}

fn own_agent(definitions: &Definitions, node: u32) -> Option<(u64, Agent)> {
    let class = definitions.bytes(definitions.nodes.get(&node)?.class);
    let kind = AgentKind::named(str::from_utf8(class).ok()?)?;
    let properties = definitions.properties(definition::NODE_PROPERTY, node.into());
    let agent = Agent {
        name: properties.text(agent_property::NAME),
        uuid: properties.text(agent_property::UUID),
        node: properties.number(agent_property::NODE),
        logical_node: properties.number(agent_property::LOGICAL_NODE),
        architecture: properties.text(agent_property::ARCHITECTURE),
        ..Agent::new(&definitions.host(node), kind, properties.number(agent_property::INDEX)?)
    };
    Some((properties.number(agent_property::NUMBER)?, agent))
}

fn own_process(definitions: &Definitions, group: &LocationGroup) -> Process {
    let properties = definitions.properties(definition::LOCATION_GROUP_PROPERTY, group.id.into());
    Process {
        host: definitions.host(group.node),
        pid: properties.number(process_property::PID).unwrap_or(0),
        parent_pid: properties.number(process_property::PARENT_PID),
        rank: properties.number(process_property::RANK),
        command: properties.text(process_property::COMMAND).unwrap_or_default(),
        start_ns: properties.number(process_property::START).unwrap_or(0),
        end_ns: properties.number(process_property::END),
        exit_code: properties.number(process_property::EXIT_CODE),
        signal: properties.number(process_property::SIGNAL),
        cut_short: properties.number(process_property::CUT_SHORT) == Some(1),
        last_event_ns: None,
    }
}
