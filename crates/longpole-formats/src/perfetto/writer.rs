use std::collections::BTreeMap;
use std::io::Write;

use foldhash::{HashMap, HashSet};
use longpole_trace::{
    Batch, Catalog, Detail, Domain, Id, Lane, LaneId, LaneKind, ProcessId, Span, Value,
};

use super::proto::{Encoder, annotation, event, interned, packet, trace, track};
use crate::layout::{Layout, Nesting};
use crate::{Error, Export, Output};

const FLUSH_BYTES: usize = 1 << 20;
/// Above every real pid.
const FIRST_SPARE_PID: u32 = 1 << 23;

pub fn write(export: &Export, output: &Output) -> Result<(), Error> {
    let (trace, progress, mut file) =
        (export.trace, export.progress, output.create("_results.pftrace")?);
    let mut batches = BTreeMap::<ProcessId, Vec<&Batch>>::new();
    trace.batches().iter().for_each(|batch| batches.entry(batch.process).or_default().push(batch));
    let mut writer = Writer::new(&trace.catalog);
    let mut unreported = 0;
    // A process at a time, so that memory does not grow with the number of ranks.
    for of_process in batches.into_values() {
        let mut layouts = HashMap::<LaneId, Layout>::default();
        Batch::visit_in_order(of_process, |span, detail| {
            writer.slice(layouts.entry(span.lane).or_default(), span, detail);
            unreported += 1;
            if writer.out.bytes.len() >= FLUSH_BYTES {
                file.write_all(&writer.out.bytes)?;
                writer.out.bytes.clear();
                progress(std::mem::take(&mut unreported));
            }
            Ok::<(), Error>(())
        })?;
        for (lane, layout) in layouts.into_iter().collect::<BTreeMap<_, _>>() {
            layout.finish(|track, time_ns| {
                end_slice(&mut writer.out, writer.tracks[lane.index()][track], time_ns)
            });
        }
    }
    Ok(file.write_all(&writer.out.bytes)?)
}

struct Writer<'a> {
    catalog: &'a Catalog,
    out: Encoder,
    /// The uuids of each lane's tracks.
    tracks: Vec<Vec<u64>>,
    next_uuid: u64,
    name_is_interned: Vec<bool>,
    annotation_ids: HashMap<String, u64>,
}

#[inline]
fn add_packet(out: &mut Encoder, contents: impl FnOnce(&mut Encoder)) {
    out.message(trace::PACKET, |out| {
        out.uint(packet::SEQUENCE_ID, 1);
        contents(out);
    });
}

fn intern(out: &mut Encoder, table: u32, id: u64, text: &str) {
    add_packet(out, |out| {
        out.message(packet::INTERNED_DATA, |out| {
            out.message(table, |out| {
                out.uint(interned::ID, id);
                out.text(interned::TEXT, text);
            });
        });
    });
}

#[inline]
fn add_event(
    out: &mut Encoder,
    kind: u64,
    track: u64,
    time_ns: i64,
    more: impl FnOnce(&mut Encoder),
) {
    add_packet(out, |out| {
        out.uint(packet::TIMESTAMP, time_ns as u64);
        out.message(packet::TRACK_EVENT, |out| {
            out.uint(event::TYPE, kind);
            out.uint(event::TRACK, track);
            more(out);
        });
    });
}

fn end_slice(out: &mut Encoder, track: u64, time_ns: i64) {
    add_event(out, event::END, track, time_ns, |_| {});
}

fn process_uuid(process: ProcessId) -> u64 {
    u64::from(process.0) + 1
}

impl<'a> Writer<'a> {
    fn new(catalog: &'a Catalog) -> Self {
        let mut writer = Self {
            catalog,
            out: Encoder::default(),
            tracks: Vec::new(),
            next_uuid: 1,
            name_is_interned: vec![false; catalog.names.rows().len()],
            annotation_ids: HashMap::default(),
        };
        add_packet(&mut writer.out, |out| {
            out.uint(packet::SEQUENCE_FLAGS, packet::INCREMENTAL_STATE_CLEARED)
        });
        for &domain in Domain::ALL {
            intern(
                &mut writer.out,
                interned::CATEGORIES,
                domain as u64 + 1,
                &crate::rocprofv3::category(domain),
            );
        }
        let pids = writer.describe_processes();
        writer.tracks = catalog
            .lanes
            .rows()
            .iter()
            .map(|lane| vec![writer.describe_lane(lane, pids[lane.process.index()])])
            .collect();
        writer
    }

    fn add_track(&mut self, description: impl FnOnce(&mut Encoder)) -> u64 {
        let uuid = self.next_uuid;
        self.next_uuid += 1;
        add_packet(&mut self.out, |out| {
            out.message(packet::TRACK_DESCRIPTOR, |out| {
                out.uint(track::UUID, uuid);
                description(out);
            });
        });
        uuid
    }

    /// Returns the pid shown for each. Perfetto would merge processes of two hosts that share one.
    fn describe_processes(&mut self) -> Vec<u32> {
        let (catalog, mut used) = (self.catalog, HashSet::default());
        let describe = |(id, process): (ProcessId, &longpole_trace::Process)| {
            let pid = if used.insert(process.pid) { process.pid } else { FIRST_SPARE_PID + id.0 };
            let rank = process.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
            self.add_track(|out| {
                out.message(track::PROCESS, |out| {
                    out.uint(track::PID, pid.into());
                    out.text(track::PROCESS_NAME, &format!("{rank}{}", process.command));
                });
            });
            pid
        };
        catalog.processes.iter().map(describe).collect()
    }

    fn describe_lane(&mut self, lane: &Lane, pid: u32) -> u64 {
        if lane.kind.on_gpu() {
            return self.add_stream_track(lane);
        }
        let is_main = lane.number == u64::from(self.catalog.processes[lane.process].pid);
        self.add_track(|out| {
            out.message(track::THREAD, |out| {
                out.uint(track::PID, pid.into());
                out.uint(track::TID, if is_main { pid.into() } else { lane.number });
                lane.name.iter().for_each(|name| out.text(track::THREAD_NAME, name));
            });
        })
    }

    fn add_stream_track(&mut self, lane: &Lane) -> u64 {
        let agent =
            lane.agent.map_or_else(|| "GPU".into(), |agent| self.catalog.agents[agent].label());
        self.add_named_track(process_uuid(lane.process), &format!("{agent} stream {}", lane.number))
    }

    fn add_named_track(&mut self, parent: u64, name: &str) -> u64 {
        self.add_track(|out| {
            out.uint(track::PARENT, parent);
            out.text(track::NAME, name);
        })
    }

    fn slice(&mut self, layout: &mut Layout, span: &Span, detail: Option<&Detail>) {
        let (lane, name) = (&self.catalog.lanes[span.lane], &self.catalog.names[span.name]);
        let nesting = match lane.kind {
            LaneKind::Stream | LaneKind::Queue | LaneKind::Device => Nesting::Alone,
            LaneKind::Thread if span.flags & Span::UNNESTED != 0 => Nesting::Aside,
            LaneKind::Thread => Nesting::Nested,
        };
        let tracks = &self.tracks[span.lane.index()];
        let place = layout.place(span.start_ns, span.end_ns, nesting, |track, time_ns| {
            end_slice(&mut self.out, tracks[track], time_ns)
        });
        if place == tracks.len() {
            // Perfetto draws sibling tracks of one name as rows of one track.
            let uuid = match lane.kind {
                LaneKind::Stream | LaneKind::Queue | LaneKind::Device => {
                    self.add_stream_track(lane)
                }
                LaneKind::Thread => self.add_named_track(tracks[0], "overlapping"),
            };
            self.tracks[span.lane.index()].push(uuid);
        }
        let name_id = u64::from(span.name.0) + 1;
        if !std::mem::replace(&mut self.name_is_interned[span.name.index()], true) {
            intern(&mut self.out, interned::NAMES, name_id, &name.name);
        }
        let annotations = self.annotations(span, detail);
        let kind = if span.duration_ns() == 0 { event::INSTANT } else { event::BEGIN };
        // Slices that share a flow id are joined by arrows, in time order. An allocation has the
        // same place as its call, so it needs none.
        let correlation = detail
            .and_then(|detail| detail.correlation)
            .filter(|_| name.domain != Domain::MemoryAllocation);
        add_event(
            &mut self.out,
            kind,
            self.tracks[span.lane.index()][place],
            span.start_ns,
            |out| {
                out.uint(event::CATEGORY_ID, name.domain as u64 + 1);
                out.uint(event::NAME_ID, name_id);
                annotations.iter().for_each(|(id, value)| {
                    out.message(event::ANNOTATION, |out| encode_annotation(out, *id, value))
                });
                correlation
                    .iter()
                    .for_each(|id| out.fixed(event::FLOW, process_uuid(lane.process) << 40 ^ id));
            },
        );
    }

    /// Under rocprofv3's names, where it has them.
    fn annotations(&mut self, span: &Span, detail: Option<&Detail>) -> Vec<(u64, Value)> {
        let (catalog, name) = (self.catalog, &self.catalog.names[span.name]);
        let mut annotations = Vec::new();
        let mut add = |name: &str, value: Option<Value>| {
            annotations.extend(value.map(|value| (self.annotation_id(name), value)))
        };
        add("unfinished", (span.flags & Span::UNFINISHED != 0).then_some(Value::Bool(true)));
        add(
            "domain",
            name.scope.as_ref().filter(|_| name.domain == Domain::Marker).cloned().map(Value::Text),
        );
        if let Some(detail) = detail {
            let is_copy = name.domain == Domain::MemoryCopy;
            let agent =
                |agent: Option<_>| agent.map(|agent| Value::Text(catalog.agents[agent].label()));
            let number = |number: Option<u32>| number.map(|number| Value::Uint(number.into()));
            let product =
                |sizes: [u64; 3]| Value::Uint(sizes.into_iter().fold(1, u64::saturating_mul));
            let shape = |[x, y, z]: [u64; 3]| Value::Text(format!("{x} x {y} x {z}"));
            let blocks = detail
                .grid()
                .zip(detail.workgroup())
                .map(|(grid, group)| [0, 1, 2].map(|axis| grid[axis].div_ceil(group[axis].max(1))));
            add("corr_id", detail.correlation.map(Value::Uint));
            add(if is_copy { "copy_bytes" } else { "bytes" }, detail.bytes.map(Value::Uint));
            add("address", detail.address.map(Value::Pointer));
            add("src_agent", agent(detail.source_agent));
            add(if is_copy { "dst_agent" } else { "agent" }, agent(detail.agent));
            add("grid_size", detail.grid().map(product));
            add("workgroup_size", detail.workgroup().map(product));
            add("blocks", blocks.map(shape));
            add("threads_per_block", detail.workgroup().map(shape));
            add("VGPR_Count", number(detail.registers));
            add("LDS_Block_Size", number(detail.shared_bytes));
            add("Scratch_Size", number(detail.scratch_bytes));
            add("retval", detail.result.map(Value::Int));
            detail
                .arguments
                .iter()
                .flatten()
                .for_each(|argument| add(&argument.name, Some(argument.value.clone())));
        }
        annotations
    }

    fn annotation_id(&mut self, name: &str) -> u64 {
        if let Some(&id) = self.annotation_ids.get(name) {
            return id;
        }
        let id = self.annotation_ids.len() as u64 + 1;
        intern(&mut self.out, interned::ANNOTATION_NAMES, id, name);
        self.annotation_ids.insert(name.into(), id);
        id
    }
}

fn encode_annotation(out: &mut Encoder, name_id: u64, value: &Value) {
    out.uint(annotation::NAME_ID, name_id);
    match value {
        Value::Int(number) => out.uint(annotation::INT, number.cast_unsigned()),
        Value::Uint(number) => out.uint(annotation::UINT, *number),
        Value::Float(number) => out.fixed(annotation::DOUBLE, number.to_bits()),
        Value::Bool(truth) => out.uint(annotation::BOOL, (*truth).into()),
        Value::Pointer(address) => out.uint(annotation::POINTER, *address),
        Value::Text(text) => out.text(annotation::STRING, text),
    }
}
