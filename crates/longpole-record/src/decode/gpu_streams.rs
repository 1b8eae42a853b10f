//! A process's GPU contexts and streams, and the steps that name them.
//!
//! A step comes at once, but its stream is described only with the next batch of GPU records. So
//! steps wait here until it is known which GPU they are about.

use foldhash::HashMap;
use longpole_spool::gpu::{DEFAULT_STREAM_OF, GpuSync, StreamFlag};
use longpole_trace::{Action, AgentId, Lane, LaneId, NameId, ProcessId, StreamKind, SyncStep};
use serde::{Deserialize, Serialize};

use super::Output;

/// More steps than a process takes between two batches. Beyond it, the description was lost.
const MOST_WAITING: usize = 1 << 18;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Context {
    root: u32,
    agent: AgentId,
}

#[derive(Default, Serialize, Deserialize)]
struct Stream {
    context: Option<u32>,
    kind: Option<StreamKind>,
    /// Made on first use: PyTorch creates streams by the hundred, and uses a few.
    lane: Option<LaneId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Subject {
    Stream(u32),
    Context(u32),
}

#[derive(Serialize, Deserialize)]
struct Step {
    action: Action,
    lane: LaneId,
    name: NameId,
    call: (i64, i64),
    event: u64,
}

impl Step {
    fn row(&self) -> SyncStep {
        SyncStep {
            name: Some(self.name),
            ..SyncStep::new(self.action, self.lane, self.call, self.event)
        }
    }
}

/// Ids are unique within a process, across its contexts.
#[derive(Default, Serialize, Deserialize)]
pub struct Streams {
    contexts: HashMap<u32, Context>,
    streams: HashMap<u32, Stream>,
    waiting: HashMap<Subject, Vec<Step>>,
}

impl Streams {
    pub fn add_context(
        &mut self,
        id: u32,
        root: u32,
        agent: AgentId,
        default_stream: u32,
        process: ProcessId,
        out: &mut Output,
    ) {
        self.contexts.insert(id, Context { root, agent });
        self.release(Subject::Context(id), process, out);
        if root == id && default_stream != 0 {
            self.add_stream(default_stream, id, StreamFlag::Default, process, out);
        }
        let members = self.streams.iter().filter(|(_, stream)| stream.context == Some(id));
        let mut members: Vec<_> = members.map(|(&stream, _)| stream).collect();
        members.sort_unstable();
        members.into_iter().for_each(|stream| self.update(stream, process, out));
    }

    pub fn add_stream(
        &mut self,
        id: u32,
        context: u32,
        flag: StreamFlag,
        process: ProcessId,
        out: &mut Output,
    ) {
        let stream = self.streams.entry(id).or_default();
        stream.context = Some(context);
        stream.kind = match (stream.kind, flag) {
            (Some(StreamKind::Default), _) | (_, StreamFlag::Default) => Some(StreamKind::Default),
            (_, StreamFlag::Blocking) => Some(StreamKind::Blocking),
            (_, StreamFlag::NonBlocking) => Some(StreamKind::NonBlocking),
            (kind, StreamFlag::Unknown) => kind,
        };
        self.update(id, process, out);
    }

    pub fn lane_of_work(
        &mut self,
        id: u32,
        agent: AgentId,
        process: ProcessId,
        out: &mut Output,
    ) -> LaneId {
        let number = if id & DEFAULT_STREAM_OF == 0 { id.into() } else { 0 };
        let lane = out.index.lane(Lane::stream(process, agent, number));
        let stream = self.streams.entry(id).or_default();
        if stream.lane.is_none() {
            stream.lane = Some(lane);
            self.update(id, process, out);
        }
        lane
    }

    pub fn add_step(
        &mut self,
        sync: GpuSync,
        name: NameId,
        lane: LaneId,
        call: (i64, i64),
        process: ProcessId,
        out: &mut Output,
    ) {
        let (action, event, subject) = match sync {
            GpuSync::RecordEvent { event, stream } => {
                (Action::RecordEvent, event, Some(Subject::Stream(stream)))
            }
            GpuSync::StreamWait { event, stream } => {
                (Action::StreamWait, event, Some(Subject::Stream(stream)))
            }
            GpuSync::HostFunction { stream } => {
                (Action::HostFunction, 0, Some(Subject::Stream(stream)))
            }
            GpuSync::Event { event } => (Action::EventSync, event, None),
            GpuSync::Stream { stream } => (Action::StreamSync, 0, Some(Subject::Stream(stream))),
            GpuSync::Context { context } => {
                (Action::DeviceSync, 0, Some(Subject::Context(context)))
            }
        };
        let step = Step { action, lane, name, call, event };
        let Some(subject) = subject else { return out.writer.add_row(&step.row()) };
        let waiting = self.waiting.entry(subject).or_default();
        waiting.push(step);
        if waiting.len() >= MOST_WAITING {
            self.give_up(subject, true, out);
        }
        self.release(subject, process, out);
    }

    /// Writes the steps that still wait. A process that was cut short has lost their work too.
    pub fn finish(&mut self, cut_short: bool, out: &mut Output) {
        for subject in self.waiting.keys().copied().collect::<Vec<_>>() {
            self.give_up(subject, !cut_short, out);
        }
    }

    fn give_up(&mut self, subject: Subject, warn: bool, out: &mut Output) {
        for step in self.waiting.remove(&subject).unwrap_or_default() {
            out.writer.add_row(&step.row());
        }
        if warn {
            out.writer.state.health.warn("the GPU's library did not say which stream or GPU some events and synchronisations were on, so the critical path may miss them".into());
        }
    }

    /// Passes on what has become known of a stream.
    fn update(&mut self, id: u32, process: ProcessId, out: &mut Output) {
        if let Some(&Stream { context, kind, lane: Some(lane) }) = self.streams.get(&id) {
            let row = out.index.catalog.lanes.edit(lane);
            row.stream_kind = kind;
            row.context =
                context.map(|id| self.contexts.get(&id).map_or(id, |context| context.root));
        }
        self.release(Subject::Stream(id), process, out);
    }

    /// Writes the steps that wait for `subject`, if it is known by now.
    fn release(&mut self, subject: Subject, process: ProcessId, out: &mut Output) {
        if !self.waiting.contains_key(&subject) {
            return;
        }
        let (stream, context) = match subject {
            Subject::Stream(id) => (self.lane(id, process, out), None),
            Subject::Context(id) => (None, self.contexts.get(&id).copied()),
        };
        if stream.is_none() && context.is_none() {
            return;
        }
        for step in self.waiting.remove(&subject).unwrap_or_default() {
            let object = context.map_or(step.event, |context| context.root.into());
            let agent = context.map(|context| context.agent);
            out.writer.add_row(&SyncStep { object, stream, agent, ..step.row() });
        }
    }

    fn lane(&mut self, id: u32, process: ProcessId, out: &mut Output) -> Option<LaneId> {
        let stream = self.streams.get(&id)?;
        if stream.lane.is_some() {
            return stream.lane;
        }
        let agent = self.contexts.get(&stream.context?)?.agent;
        Some(self.lane_of_work(id, agent, process, out))
    }
}
