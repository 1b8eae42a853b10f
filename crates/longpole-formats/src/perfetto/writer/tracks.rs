//! The tracks of one process and its lanes, under rocprofv3's names.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use longpole_trace::{AgentId, Domain, Lane, LaneId, LaneKind, ProcessId, Span};

use super::packets::Packets;
use super::slices::Slices;
use crate::Export;
use crate::export::{FIRST_SPARE_PID, Record};
use crate::layout::{Layout, Nesting};
use crate::perfetto::notes::TrackNote;
use crate::perfetto::proto::track;

/// Above every real and every spare pid.
const FIRST_SPARE_TID: u64 = 1 << 26;

/// Perfetto keeps 0 for the kernel's idle task, and has 31 bits for the others.
fn is_usable_id(id: u64) -> bool {
    (1..=i32::MAX as u64).contains(&id)
}

/// Such as `Agent [2] (GPU)`.
pub fn agent_title(export: &Export, agent: AgentId) -> String {
    let kind = export.trace.catalog.agents[agent].kind.as_str();
    let (word, number) = export.agent_label(agent);
    format!("{word} [{number}] ({kind})")
}

fn shown_pid(export: &Export, process: ProcessId) -> u64 {
    let pid = Some(export.pid(process).into()).filter(|&pid| is_usable_id(pid));
    pid.unwrap_or(u64::from(FIRST_SPARE_PID) + u64::from(process.0))
}

/// Returns the uuid of its track.
pub fn describe_process(export: &Export, id: ProcessId, packets: &mut Packets) -> u64 {
    let process = &export.trace.catalog.processes[id];
    let rank = process.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    let (name, label) = (&(rank + &process.command), &process.host);
    packets.track(None, Some(&TrackNote::Process(process.clone())), |out| {
        out.message(track::PROCESS, |out| {
            out.uint(track::PID, shown_pid(export, id));
            let texts = [(track::PROCESS_NAME, name), (track::PROCESS_LABEL, label)];
            for (field, text) in texts.iter().filter(|(_, text)| !text.is_empty()) {
                out.text(*field, text);
            }
        });
    })
}

/// As many tracks as it takes to show some spans of one lane uncut.
struct Group {
    layout: Layout,
    uuids: Vec<u64>,
    /// Of the tracks still to be made. Perfetto draws siblings of one name as rows of one track.
    parent: u64,
    name: String,
    note: TrackNote,
}

/// A lane, and which of its spans.
type GroupKey = (LaneId, Part);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Rest,
    /// By their destination and their thread.
    Copies(AgentId, u64),
    KernelsOfQueue(u64),
}

pub struct Tracks<'a> {
    export: &'a Export<'a>,
    process_uuid: u64,
    groups: Vec<Group>,
    group_indices: HashMap<GroupKey, usize>,
    /// rocprofv3's count, in which the main thread is 0.
    thread_numbers: BTreeMap<u64, usize>,
    has_several_gpus: bool,
}

impl<'a> Tracks<'a> {
    pub fn new(
        export: &'a Export<'a>,
        (process, process_uuid): (ProcessId, u64),
        lanes: &[LaneId],
        packets: &mut Packets,
    ) -> Self {
        let catalog = &export.trace.catalog;
        let lanes = || lanes.iter().map(|&id| (id, &catalog.lanes[id]));
        let gpus: HashSet<_> = lanes().filter_map(|(_, lane)| lane.agent).collect();
        let mut tracks = Self {
            export,
            process_uuid,
            groups: Vec::new(),
            group_indices: HashMap::default(),
            thread_numbers: BTreeMap::new(),
            has_several_gpus: gpus.len() > 1,
        };
        let (pid, main_tid) = (shown_pid(export, process), catalog.processes[process].pid.into());
        let mut threads: Vec<_> = lanes().filter(|(_, lane)| !lane.kind.on_gpu()).collect();
        threads.sort_by_key(|(_, lane)| (lane.number != main_tid, lane.number));
        tracks.thread_numbers.insert(main_tid, 0);
        for (position, (id, lane)) in threads.into_iter().enumerate() {
            let number = tracks.thread_number(lane.number);
            let tid = match lane.number {
                tid if tid == main_tid && position == 0 => pid,
                tid if tid != main_tid && is_usable_id(tid) => tid,
                _ => FIRST_SPARE_TID + u64::from(id.0),
            };
            let name = (number != 0).then(|| format!("THREAD {number} ({})", lane.number));
            let note = tracks.note(id, lane);
            let uuid = packets.track(Some(process_uuid), Some(&note), |out| {
                out.message(track::THREAD, |out| {
                    out.uint(track::PID, pid);
                    out.uint(track::TID, tid);
                    let name = lane.name.as_ref().or(name.as_ref());
                    name.iter().for_each(|name| out.text(track::THREAD_NAME, name));
                });
            });
            let (layout, name) = (Layout::default(), "overlapping".into());
            tracks.add_group(
                (id, Part::Rest),
                Group { layout, uuids: vec![uuid], parent: uuid, name, note },
            );
        }
        tracks
    }

    fn thread_number(&mut self, tid: u64) -> usize {
        let next = self.thread_numbers.len();
        *self.thread_numbers.entry(tid).or_insert(next)
    }

    fn note(&self, id: LaneId, lane: &Lane) -> TrackNote {
        let agent = lane.agent.map(|agent| self.export.agent_number(agent));
        TrackNote::Lane {
            id: id.0,
            kind: lane.kind,
            number: lane.number,
            agent,
            name: lane.name.clone(),
        }
    }

    fn add_group(&mut self, key: GroupKey, group: Group) -> usize {
        self.group_indices.insert(key, self.groups.len());
        self.groups.push(group);
        self.groups.len() - 1
    }

    #[cold]
    fn add_gpu_group(&mut self, key: GroupKey, lane: &Lane) -> usize {
        let (export, agents) = (self.export, &self.export.trace.catalog.agents);
        let (word, number) = lane.agent.map_or(("Agent", 0), |agent| export.agent_label(agent));
        let of_queue = |queue: u64| {
            format!("COMPUTE {word} [{number}] QUEUE [{}] GPU", queue.saturating_sub(1))
        };
        let name = match (key.1, lane.kind) {
            (Part::Copies(destination, thread), _) => format!(
                "COPY to AGENT [{}] THREAD [{}] ({})",
                export.agent_label(destination).1,
                self.thread_number(thread),
                agents[destination].kind.as_str()
            ),
            (Part::KernelsOfQueue(queue), _) => of_queue(queue),
            (_, LaneKind::Stream) => {
                let gpu = lane.agent.filter(|_| self.has_several_gpus);
                let gpu = gpu.map(|gpu| agents[gpu].label()).unwrap_or_default();
                format!("STREAM [\" {} \"] {gpu}", lane.number)
            }
            (_, LaneKind::Queue) => of_queue(lane.number),
            _ => format!("COMPUTE {word} [{number}] GPU"),
        };
        let (layout, parent, note) = (Layout::default(), self.process_uuid, self.note(key.0, lane));
        self.add_group(key, Group { layout, uuids: Vec::new(), parent, name, note })
    }

    /// Ends the slices that are in the way, and returns the uuid of the record's track.
    #[inline]
    pub fn place(&mut self, record: &Record, packets: &mut Packets, slices: &mut Slices) -> u64 {
        let Record { span, lane, .. } = record;
        let is_regrouped = self.export.style.groups_by_queue && lane.kind == LaneKind::Stream;
        let is_streamless = is_regrouped || matches!(lane.kind, LaneKind::Queue | LaneKind::Device);
        let part = match (record.name.domain, record.detail.agent) {
            (Domain::MemoryCopy, Some(to)) if is_streamless => Part::Copies(to, record.thread),
            (Domain::Kernel, _) if is_regrouped => Part::KernelsOfQueue(record.queue),
            _ => Part::Rest,
        };
        let key = (span.lane, part);
        let index = self.group_indices.get(&key).copied();
        let index = index.unwrap_or_else(|| self.add_gpu_group(key, lane));
        let Group { layout, uuids, parent, name, note } = &mut self.groups[index];
        let nesting = match lane.kind {
            LaneKind::Thread if span.flags & Span::UNNESTED != 0 => Nesting::Aside,
            LaneKind::Thread => Nesting::Nested,
            _ => Nesting::Alone,
        };
        let place = layout.place(span.start_ns, span.end_ns, nesting, |track, time_ns| {
            slices.end(uuids[track], time_ns)
        });
        while place >= uuids.len() {
            uuids.push(packets.track(Some(*parent), Some(note), |out| out.text(track::NAME, name)));
        }
        uuids[place]
    }

    pub fn finish(self, packets: &mut Packets) {
        for Group { layout, uuids, .. } in self.groups {
            layout.finish(|track, time_ns| packets.end_slice(uuids[track], time_ns));
        }
    }
}
