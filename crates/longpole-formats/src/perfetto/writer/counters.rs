//! Counter tracks. Those of memory are in bytes, where rocprofv3's are in whole kibibytes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io;

use foldhash::{HashMap, HashSet};
use longpole_trace::{
    AgentId, BYTES_HELD, Counter, DispatchCounter, Domain, Id, NameId, ProcessId,
};

use super::packets::{Packets, Unit};
use super::tracks::agent_title;
use crate::export::Record;
use crate::perfetto::notes::{SCRATCH_HELD, TrackNote};
use crate::{Error, Export};

fn allocation_title(export: &Export, agent: AgentId) -> String {
    format!("ALLOCATE BYTES on {}", agent_title(export, agent))
}

fn scratch_title(export: &Export, agent: AgentId) -> String {
    format!("SCRATCH MEMORY on {}", agent_title(export, agent))
}

/// The bytes held on each agent and each host. `derived` are the agents that have allocations.
pub fn write_memory(
    export: &Export,
    process_uuids: &[u64],
    derived: &HashSet<AgentId>,
    packets: &mut Packets,
) -> io::Result<()> {
    for curve in export.memory {
        let title = match curve.agent {
            Some(agent) if !derived.contains(&agent) => continue,
            Some(agent) => allocation_title(export, agent),
            None if curve.host.is_empty() => "TOTAL ALLOCATE BYTES".into(),
            None => format!("TOTAL ALLOCATE BYTES on {}", curve.host),
        };
        // A curve counts all of a host's processes, so it belongs to one only if that is alone.
        let processes = export.trace.catalog.processes.iter();
        let mut of_host = processes.filter(|(_, process)| process.host == curve.host);
        let parent = of_host.next().filter(|_| of_host.next().is_none());
        let parent = parent.map(|(id, _)| process_uuids[id.index()]);
        let track = packets.counter_track(parent, Some(&TrackNote::Derived), &title, Unit::Bytes);
        for &(time_ns, bytes) in &curve.points {
            packets.bytes_point(track, time_ns, bytes.into());
            packets.flush_if_full()?;
        }
    }
    Ok(())
}

pub fn write_gauges(
    export: &Export,
    process_uuids: &[u64],
    packets: &mut Packets,
) -> Result<(), Error> {
    let (catalog, mut tracks) = (&export.trace.catalog, HashMap::default());
    export.trace.visit_events(|Counter { name, process, agent, time_ns, value }| {
        let track = *tracks.entry((process, agent, name)).or_insert_with(|| {
            let name = catalog.names[name].name.clone();
            let (title, unit) = match (agent, &*name) {
                (Some(agent), BYTES_HELD) => (allocation_title(export, agent), Unit::Bytes),
                (Some(agent), SCRATCH_HELD) => (scratch_title(export, agent), Unit::Bytes),
                (Some(agent), _) => {
                    (format!("{} {name}", catalog.agents[agent].label()), Unit::Unknown)
                }
                (None, _) => (name.clone(), Unit::Unknown),
            };
            let note =
                TrackNote::Gauge { name, agent: agent.map(|agent| export.agent_number(agent)) };
            packets.counter_track(Some(process_uuids[process.index()]), Some(&note), &title, unit)
        });
        packets.point(track, time_ns, value);
        Ok(packets.flush_if_full()?)
    })
}

struct Copies {
    track: u64,
    bytes: u128,
    /// The ends and the sizes of those in flight.
    ends: BinaryHeap<Reverse<(i64, u64)>>,
}

impl Copies {
    fn end_until(&mut self, now_ns: i64, packets: &mut Packets) {
        while let Some(&Reverse((end_ns, bytes))) = self.ends.peek().filter(|end| end.0.0 <= now_ns)
        {
            self.ends.pop();
            self.bytes -= u128::from(bytes);
            packets.bytes_point(self.track, end_ns, self.bytes);
        }
    }
}

struct Scratch {
    track: u64,
    /// A queue has one allocation at most, which the next replaces.
    by_queue: BTreeMap<u64, u64>,
    bytes: u128,
}

/// The bytes that one process is copying to each agent, and holds there as scratch memory.
pub struct Transients<'a> {
    export: &'a Export<'a>,
    process_uuid: u64,
    copies: BTreeMap<AgentId, Copies>,
    scratch: BTreeMap<AgentId, Scratch>,
}

impl<'a> Transients<'a> {
    pub fn new(export: &'a Export<'a>, process_uuid: u64) -> Self {
        Self { export, process_uuid, copies: BTreeMap::new(), scratch: BTreeMap::new() }
    }

    /// Records must come in the order of their starts.
    pub fn add(&mut self, record: &Record, packets: &mut Packets) {
        let Record { span, detail, name, .. } = *record;
        let Some(agent) = detail.agent else { return };
        let (export, parent) = (self.export, Some(self.process_uuid));
        let mut new_track = |title: String| {
            packets.counter_track(parent, Some(&TrackNote::Derived), &title, Unit::Bytes)
        };
        let is_allocation = name.name.ends_with("_ALLOC");
        match (name.domain, detail.bytes) {
            (Domain::MemoryCopy, Some(bytes)) => {
                let copies = self.copies.entry(agent).or_insert_with(|| Copies {
                    track: new_track(format!("COPY BYTES to {}", agent_title(export, agent))),
                    bytes: 0,
                    ends: BinaryHeap::new(),
                });
                copies.end_until(span.start_ns, packets);
                copies.bytes += u128::from(bytes);
                copies.ends.push(Reverse((span.end_ns, bytes)));
                packets.bytes_point(copies.track, span.start_ns, copies.bytes);
            }
            // Older releases of rocprofv3 give no sizes.
            (Domain::ScratchMemory, None)
                if is_allocation || !self.scratch.contains_key(&agent) => {}
            (Domain::ScratchMemory, bytes) => {
                let scratch = self.scratch.entry(agent).or_insert_with(|| Scratch {
                    track: new_track(scratch_title(export, agent)),
                    by_queue: BTreeMap::new(),
                    bytes: 0,
                });
                let bytes = bytes.filter(|_| is_allocation).unwrap_or(0);
                let old_bytes = scratch.by_queue.insert(record.queue, bytes).unwrap_or(0);
                scratch.bytes = scratch.bytes + u128::from(bytes) - u128::from(old_bytes);
                packets.bytes_point(scratch.track, span.start_ns, scratch.bytes);
            }
            _ => {}
        }
    }

    pub fn finish(self, packets: &mut Packets) {
        self.copies.into_values().for_each(|mut copies| copies.end_until(i64::MAX, packets));
    }
}

/// What tells which launch a value is of.
#[derive(PartialEq, Eq, Hash)]
enum Launch {
    Dispatch(u64),
    Start(NameId, i64),
}

struct Measured {
    counter: NameId,
    agent: Option<AgentId>,
    times: Option<(i64, i64)>,
    value: f64,
}

pub struct HardwareCounters {
    values: Vec<(ProcessId, Measured)>,
    by_launch: HashMap<(ProcessId, Launch), Vec<usize>>,
}

impl HardwareCounters {
    pub fn load(export: &Export) -> Result<Self, Error> {
        let (mut values, mut by_launch) = (Vec::new(), HashMap::<_, Vec<_>>::default());
        export.trace.visit_events(|row: DispatchCounter| {
            let by_start = row.start_ns.map(|start_ns| Launch::Start(row.kernel, start_ns));
            if let Some(launch) = row.dispatch.map(Launch::Dispatch).or(by_start) {
                by_launch.entry((row.process, launch)).or_default().push(values.len());
            }
            let (agent, times) = (row.agent, row.start_ns.zip(row.end_ns));
            values.push((
                row.process,
                Measured { counter: row.name, agent, times, value: row.value },
            ));
            Ok::<(), Error>(())
        })?;
        Ok(Self { values, by_launch })
    }

    /// Visits a kernel's values, and gives its times to those that have none.
    pub fn claim(&mut self, record: &Record, mut visit: impl FnMut(NameId, f64)) {
        let Record { span, lane, detail, .. } = *record;
        let launches =
            [detail.dispatch.map(Launch::Dispatch), Some(Launch::Start(span.name, span.start_ns))];
        let mut launches = launches.into_iter().flatten();
        let indices = launches.find_map(|launch| self.by_launch.remove(&(lane.process, launch)));
        for index in indices.unwrap_or_default() {
            let (_, measured) = &mut self.values[index];
            measured.times.get_or_insert((span.start_ns, span.end_ns));
            measured.agent = measured.agent.or(lane.agent);
            visit(measured.counter, measured.value);
        }
    }

    /// A counter has its value while the kernel runs, and is zero between kernels.
    pub fn write(
        mut self,
        export: &Export,
        process_uuids: &[u64],
        packets: &mut Packets,
    ) -> io::Result<()> {
        let track_key =
            |(process, value): &(ProcessId, Measured)| (*process, value.agent, value.counter);
        self.values.retain(|(_, value)| value.times.is_some());
        self.values.sort_by_key(|row| (track_key(row), row.1.times));
        for of_track in self.values.chunk_by(|a, b| track_key(a) == track_key(b)) {
            let (process, agent, counter) = track_key(&of_track[0]);
            let number = agent.map_or(0, |agent| export.agent_number(agent));
            let title =
                format!("Agent [{number}] PMC {}", export.trace.catalog.names[counter].name);
            let parent = Some(process_uuids[process.index()]);
            let track = packets.counter_track(parent, None, &title, Unit::Unknown);
            let launches =
                of_track.iter().filter_map(|(_, value)| Some((value.times?, value.value)));
            let mut launches = launches.peekable();
            while let Some(((start_ns, end_ns), value)) = launches.next() {
                packets.point(track, start_ns, value);
                if launches.peek().is_none_or(|((next_ns, _), _)| *next_ns > end_ns) {
                    packets.point(track, end_ns, 0.0);
                }
                packets.flush_if_full()?;
            }
        }
        Ok(())
    }
}
