//! Writes `_results.pftrace`: one slice for each span, counter tracks, and the critical path.

mod annotations;
mod counters;
mod packets;
mod path;
mod slices;
mod tracks;

use foldhash::HashSet;
use longpole_trace::{AgentId, Batch, Domain, Id, LaneId, ProcessId};

use super::notes::{AgentNote, FileNote};
use crate::{Error, Export, Output};
use counters::{HardwareCounters, Transients};
use packets::Packets;
use slices::Slices;
use tracks::Tracks;

pub fn write(export: &Export, output: &Output) -> Result<(), Error> {
    let catalog = &export.trace.catalog;
    let agents = catalog
        .agents
        .iter()
        .map(|(id, agent)| AgentNote { number: export.agent_number(id), agent: agent.clone() });
    let mut writer = Writer {
        export,
        packets: Packets::new(
            output.create("_results.pftrace")?,
            &FileNote::Start(agents.collect()),
            export.trace.is_instrumented,
        ),
        hardware_counters: HardwareCounters::load(export)?,
        name_is_interned: vec![false; catalog.names.rows().len()],
        allocating_agents: HashSet::default(),
        slices: Slices::default(),
    };
    let mut lanes = vec![Vec::new(); catalog.processes.rows().len()];
    catalog.lanes.iter().for_each(|(id, lane)| lanes[lane.process.index()].push(id));
    let mut uuids = Vec::new();
    for (process, batches) in export.batches_by_process() {
        uuids.push(writer.write_process(process, &lanes[process.index()], &batches)?);
    }
    let Writer { mut packets, hardware_counters, allocating_agents, .. } = writer;
    counters::write_memory(export, &uuids, &allocating_agents, &mut packets)?;
    hardware_counters.write(export, &uuids, &mut packets)?;
    counters::write_gauges(export, &uuids, &mut packets)?;
    path::write(export, &uuids, &mut packets)?;
    Ok(packets.finish()?)
}

struct Writer<'a> {
    export: &'a Export<'a>,
    packets: Packets,
    hardware_counters: HardwareCounters,
    name_is_interned: Vec<bool>,
    allocating_agents: HashSet<AgentId>,
    slices: Slices,
}

impl Writer<'_> {
    /// Returns the uuid of its track.
    fn write_process(
        &mut self,
        process: ProcessId,
        lanes: &[LaneId],
        batches: &[&Batch],
    ) -> Result<u64, Error> {
        let export = self.export;
        let uuid = tracks::describe_process(export, process, &mut self.packets);
        let mut tracks = Tracks::new(export, (process, uuid), lanes, &mut self.packets);
        let mut transients = Transients::new(export, uuid);
        export.visit_in_waves(batches, |records| {
            for record in records {
                let track = tracks.place(record, &mut self.packets, &mut self.slices);
                let name = record.span.name;
                if !std::mem::replace(&mut self.name_is_interned[name.index()], true) {
                    self.packets.intern_name(name, record.name);
                }
                match record.name.domain {
                    Domain::MemoryAllocation => self.allocating_agents.extend(record.detail.agent),
                    Domain::MemoryCopy | Domain::ScratchMemory => {
                        transients.add(record, &mut self.packets)
                    }
                    Domain::Kernel => self
                        .hardware_counters
                        .claim(record, |name, value| self.slices.add_counter(name, value)),
                    _ => {}
                }
                self.slices.begin(track);
            }
            Ok(self.slices.write(export, records, &mut self.packets)?)
        })?;
        tracks.finish(&mut self.packets);
        transients.finish(&mut self.packets);
        Ok(uuid)
    }
}
