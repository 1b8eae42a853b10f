//! Defines the hosts, agents, processes and locations.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use longpole_trace::{AgentId, Domain, Id, Process, ProcessId};

use super::definitions::Definitions;
use super::locations::Location;
use super::site::Purpose;
use super::{EVENT_CHUNK_BYTES, ticks};
use crate::otf2::chunks::ChunkWriter;
use crate::otf2::codes::{UNDEFINED, definition, location, location_group};
use crate::otf2::extensions::{HOST_CLASS, agent_property, lane_property, process_property};
use crate::{Export, rocprofv3};

const ROOT_NODE: u32 = 0;

/// Those of the locations.
pub struct Files {
    folder: PathBuf,
    /// Of the processes that are done.
    pub locations: u64,
}

impl Files {
    pub fn events(&self, location: u64) -> PathBuf {
        self.folder.join(format!("{location}.evt"))
    }
}

pub struct System<'a> {
    export: &'a Export<'a>,
    pub files: Files,
    host_nodes: BTreeMap<&'a str, u32>,
    agent_nodes: Vec<u32>,
}

impl<'a> System<'a> {
    pub fn new(export: &'a Export<'a>, folder: PathBuf, definitions: &mut Definitions) -> Self {
        let catalog = &export.trace.catalog;
        let hosts: BTreeSet<_> = (catalog.processes.rows().iter().map(|process| &*process.host))
            .chain(catalog.agents.rows().iter().map(|agent| &*agent.host))
            .collect();
        // The tree has one root.
        let machine = match hosts.len() {
            1 => UNDEFINED,
            _ => define_node(definitions, "machine", "machine", UNDEFINED),
        };
        let host_nodes = hosts
            .into_iter()
            .map(|host| (host, define_node(definitions, host, HOST_CLASS, machine)));
        let host_nodes = host_nodes.collect();
        let files = Files { folder, locations: 0 };
        let mut system = Self { export, files, host_nodes, agent_nodes: Vec::new() };
        system.agent_nodes = catalog
            .agents
            .iter()
            .map(|(agent, _)| system.define_agent(agent, definitions))
            .collect();
        system
    }

    fn define_agent(&self, id: AgentId, definitions: &mut Definitions) -> u32 {
        let agent = &self.export.trace.catalog.agents[id];
        let host = self.host_node(&agent.host);
        let node = define_node(definitions, &agent.label(), agent.kind.as_str(), host);
        definitions.properties(
            (definition::NODE_PROPERTY, node.into()),
            &[
                (agent_property::NUMBER, Some(self.export.agent_number(id).into())),
                (agent_property::INDEX, Some(agent.index.into())),
                (agent_property::NODE, agent.node.map(u64::from)),
                (agent_property::LOGICAL_NODE, agent.logical_node.map(u64::from)),
            ],
            &[
                (agent_property::NAME, agent.name.as_deref()),
                (agent_property::UUID, agent.uuid.as_deref()),
                (agent_property::ARCHITECTURE, agent.architecture.as_deref()),
            ],
        );
        node
    }

    pub fn host_node(&self, host: &str) -> u32 {
        self.host_nodes.get(host).copied().unwrap_or(ROOT_NODE)
    }

    pub fn agent_node(&self, agent: AgentId) -> u32 {
        self.agent_nodes[agent.index()]
    }

    pub fn agent_label(&self, agent: Option<AgentId>) -> String {
        agent.map_or("UNK 0".into(), |agent| {
            let kind = self.export.trace.catalog.agents[agent].kind.as_str();
            let (word, number) = self.export.agent_label(agent);
            format!("{kind} {word}-{number}")
        })
    }

    pub fn define_process(
        &self,
        id: ProcessId,
        locations: &[Location],
        definitions: &mut Definitions,
    ) -> io::Result<()> {
        let catalog = &self.export.trace.catalog;
        let own_group = self.define_process_group(&catalog.processes[id], definitions);
        let mut agent_groups = BTreeMap::new();
        let queues = locations.iter().filter_map(|location| match location.site.purpose {
            Purpose::Kernels { queue } => Some(queue),
            _ => None,
        });
        let queues = Vec::from_iter(queues.collect::<BTreeSet<_>>());
        for location @ &Location { id, site, events, .. } in locations {
            let group = site.agent.map_or(own_group, |id| {
                *agent_groups.entry(id).or_insert_with(|| {
                    let agent = &catalog.agents[id];
                    let name = agent.architecture.clone().or(agent.name.clone());
                    let (name, node) = (name.unwrap_or(agent.label()), self.agent_node(id));
                    define_group(definitions, &name, location_group::ACCELERATOR, node, own_group)
                })
            });
            let kind = match site.purpose {
                Purpose::Calls => location::THREAD,
                _ => location::ACCELERATOR_STREAM,
            };
            let name = self.location_name(location, &queues);
            self.define_location(definitions, (id, &name, kind), events, group)?;
            let lane = &catalog.lanes[site.lane];
            let agent = lane.agent.map(|agent| self.export.agent_number(agent).into());
            definitions.properties(
                (definition::LOCATION_PROPERTY, id),
                &[
                    (lane_property::ID, Some(site.lane.0.into())),
                    (lane_property::NUMBER, Some(lane.number)),
                    (lane_property::AGENT, agent),
                ],
                &[
                    (lane_property::KIND, Some(lane.kind.as_str())),
                    (lane_property::NAME, lane.name.as_deref()),
                ],
            );
        }
        Ok(())
    }

    fn define_process_group(&self, process: &Process, definitions: &mut Definitions) -> u32 {
        let program = process.command.split_whitespace().next().unwrap_or("process");
        let name = match process.rank {
            _ if self.export.trace.catalog.processes.rows().len() == 1 => program.into(),
            Some(rank) => format!("{program} (rank {rank})"),
            None => format!("{program} (pid {})", process.pid),
        };
        let node = self.host_node(&process.host);
        let group = define_group(definitions, &name, location_group::PROCESS, node, UNDEFINED);
        definitions.properties(
            (definition::LOCATION_GROUP_PROPERTY, group.into()),
            &[
                (process_property::PID, Some(process.pid.into())),
                (process_property::PARENT_PID, process.parent_pid.map(u64::from)),
                (process_property::RANK, process.rank.map(u64::from)),
                (process_property::START, Some(ticks(process.start_ns))),
                (process_property::END, process.end_ns.map(ticks)),
                (process_property::EXIT_CODE, process.exit_code.map(u64::from)),
                (process_property::SIGNAL, process.signal.map(u64::from)),
                (process_property::CUT_SHORT, process.cut_short.then_some(1)),
            ],
            &[(process_property::COMMAND, Some(&process.command))],
        );
        group
    }

    /// `queues` are the process's, in order. rocprofv3 numbers them from 0.
    fn location_name(&self, &Location { site, track, .. }: &Location, queues: &[u64]) -> String {
        let agent = self.agent_label(site.agent);
        let activity = match site.purpose {
            Purpose::Calls => String::new(),
            Purpose::Kernels { queue } => {
                let number = queues.partition_point(|&other| other < queue);
                format!(", Compute on {agent}, Queue {number}")
            }
            Purpose::Copies => format!(", Copy to {agent}"),
            Purpose::Memory => format!(", Memory Operation at {agent}"),
            Purpose::OtherGpuWork(Domain::MemorySet) => format!(", Set on {agent}"),
            Purpose::OtherGpuWork(domain) => {
                format!(", {} on {agent}", rocprofv3::category(domain))
            }
        };
        let overlap = if track == 0 { String::new() } else { format!(", Overlap {track}") };
        format!("Thread {}{activity}{overlap}", site.thread)
    }

    fn define_location(
        &self,
        definitions: &mut Definitions,
        (id, name, kind): (u64, &str, u8),
        events: u64,
        group: u32,
    ) -> io::Result<()> {
        let name = definitions.string(name);
        definitions.add(definition::LOCATION, |out| {
            out.long(id).id(name).byte(kind).long(events).id(group)
        });
        let local_definitions = self.files.events(id).with_extension("def");
        ChunkWriter::new(definitions.chunk_bytes).finish(&local_definitions).map(drop)
    }

    /// Returns the number of locations. Readers insist on one, even if nothing happened.
    pub fn finish(self, definitions: &mut Definitions) -> io::Result<u64> {
        if self.files.locations == 0 {
            let group =
                define_group(definitions, "", location_group::UNKNOWN, ROOT_NODE, UNDEFINED);
            let events = ChunkWriter::new(EVENT_CHUNK_BYTES).finish(&self.files.events(0))?;
            self.define_location(definitions, (0, "Thread 0", location::THREAD), events, group)?;
        }
        Ok(self.files.locations.max(1))
    }
}

fn define_node(definitions: &mut Definitions, name: &str, class: &str, parent: u32) -> u32 {
    let (name, class) = (definitions.string(name), definitions.string(class));
    definitions.numbered(definition::NODE, |out| out.id(name).id(class).id(parent))
}

fn define_group(
    definitions: &mut Definitions,
    name: &str,
    kind: u8,
    node: u32,
    creator: u32,
) -> u32 {
    let name = definitions.string(name);
    definitions
        .numbered(definition::LOCATION_GROUP, |out| out.id(name).byte(kind).id(node).id(creator))
}
