//! Writes `_results.pftrace`: one slice for each span, counter tracks, and the critical path.

mod annotations;
mod counters;
mod packets;
mod path;
mod tracks;

use foldhash::HashSet;
use longpole_trace::{AgentId, Batch, Detail, Domain, Id, LaneId, ProcessId, Value};

use super::notes::{AgentNote, FileNote};
use super::proto::event;
use super::wire::Encoder;
use crate::export::Record;
use crate::{Error, Export, Output};
use annotations::Annotations;
use counters::{HardwareCounters, Transients};
use packets::Packets;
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
        extras: Encoder::default(),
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
    /// The annotations and the flow of the slice at hand.
    extras: Encoder,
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
        let (mut transients, no_detail) = (Transients::new(export, uuid), Detail::default());
        export.visit(batches, |record| {
            let Record { span, name, .. } = *record;
            let track = tracks.place(record, &mut self.packets);
            if !std::mem::replace(&mut self.name_is_interned[span.name.index()], true) {
                self.packets.intern_name(span.name, name);
            }
            self.extras.bytes.clear();
            // There can be many millions of plain calls, and annotations would treble their size.
            if name.domain != Domain::Function || span.flags != 0 || *record.detail != no_detail {
                self.encode_extras(record);
                transients.add(record, &mut self.packets);
            }
            let kind = if span.duration_ns() == 0 { event::INSTANT } else { event::BEGIN };
            self.packets.event(kind, track, span.start_ns, |out| {
                out.uint(event::CATEGORY_ID, packets::category_id(name.domain));
                out.uint(event::NAME_ID, packets::name_id(span.name));
                out.bytes.extend(&self.extras.bytes);
            });
            Ok(self.packets.flush_if_full()?)
        })?;
        tracks.finish(&mut self.packets);
        transients.finish(&mut self.packets);
        Ok(uuid)
    }

    fn encode_extras(&mut self, record: &Record) {
        let (export, domain) = (self.export, record.name.domain);
        let mut annotations =
            Annotations { export, packets: &mut self.packets, out: &mut self.extras };
        annotations.add_all(record);
        match (domain, record.detail.correlation) {
            // These have the same place as their call, so they need no arrow.
            (Domain::MemoryAllocation, _) => self.allocating_agents.extend(record.detail.agent),
            (Domain::ScratchMemory, _) | (_, None) => {}
            // Slices that share a flow id are joined by arrows, in time order.
            (_, Some(id)) => annotations
                .out
                .fixed(event::FLOW, (u64::from(record.lane.process.0) + 1) << 40 ^ id),
        }
        if domain == Domain::Kernel {
            self.hardware_counters.claim(record, |counter, value| {
                annotations.add(&export.trace.catalog.names[counter].name, &Value::float(value))
            });
        }
    }
}
