//! Each span is an event, and a row in the table for its kind.

use longpole_trace::{
    AgentId, AgentKind, Detail, DispatchCounter, Domain, LaneKind, NameId, Span, Value,
};

use super::counters::Measurements;
use super::run::Run;
use crate::export::Record;
use crate::rocprofv3;
use crate::sqlite::rocpd::notes::{NOTHING, Notes};
use crate::sqlite::rocpd::{MEMORY_OPERATIONS, PROCESS_RANGE, RESULT};

pub struct Launch<'a> {
    pub name: NameId,
    pub detail: &'a Detail,
    pub times: Option<(i64, i64)>,
    /// These two are the ids of rows.
    pub event: i64,
    pub thread: i64,
    pub agent: Option<AgentId>,
    pub kernel_id: u64,
    pub dispatch: u64,
    pub queue: u64,
    pub stream: u64,
}

impl Run<'_> {
    pub fn record(&mut self, record: &Record, measurements: &mut Measurements) {
        let Record { span, name, detail, .. } = record;
        let category = rocprofv3::kind(name, span);
        let has_message = category.starts_with("MARKER_CORE");
        let message = has_message.then(|| serde_json::json!({"message": name.name}).to_string());
        let parent = match name.domain {
            Domain::Kernel | Domain::MemoryCopy => record.correlation,
            _ => detail.parent_correlation.unwrap_or(0),
        };
        let event =
            self.event(category, record.correlation, parent, message.as_deref().unwrap_or(NOTHING));
        self.arguments(event, detail);
        let thread = self.thread(record.thread);
        let notes = self.notes(record);
        match name.domain {
            Domain::Kernel => self.kernel(record, event, thread, &notes, measurements),
            Domain::MemoryCopy => self.copy(record, event, thread, &notes),
            Domain::MemoryAllocation | Domain::ScratchMemory => {
                self.allocation(record, event, thread, notes)
            }
            // rocprofv3 makes a sample of any call that took no time, and so loses its name.
            _ if has_message && span.duration_ns() == 0 => {
                let track = self.track(thread, category);
                self.sample(track, span.start_ns, event, &notes)
            }
            _ if !has_message => self.region(record, &name.name, event, thread, notes),
            _ if span.flags & Span::UNNESTED != 0 => {
                self.region(record, PROCESS_RANGE, event, thread, notes)
            }
            _ => self.region(record, "roctxThreadRangeA", event, thread, notes),
        }
    }

    fn notes(&mut self, record: &Record) -> Notes {
        let Record { lane, name, detail, .. } = record;
        let is_gpu =
            |agent: &AgentId| self.export.trace.catalog.agents[*agent].kind == AgentKind::Gpu;
        let implied_gpu = match name.domain {
            Domain::Kernel => lane.agent,
            Domain::MemoryCopy => {
                detail.agent.filter(is_gpu).or(detail.source_agent.filter(is_gpu))
            }
            _ => None,
        };
        let implied_kind = if implied_gpu.is_some() { LaneKind::Stream } else { LaneKind::Thread };
        let mut notes = Notes {
            // A function's file would be most of the database.
            scope: name.scope.as_ref().filter(|_| name.domain != Domain::Function).cloned(),
            span_flags: Some(record.span.flags).filter(|&flags| flags != 0),
            ..Notes::default()
        };
        if (lane.kind, lane.agent) != (implied_kind, implied_gpu) {
            let agent = lane.agent.map(|agent| self.agent(Some(agent)));
            notes.lane = Some((lane.kind, agent, lane.number));
        }
        notes
    }

    pub fn event(&mut self, category: &str, correlation: u64, parent: u64, extdata: &str) -> i64 {
        let category = self.string(category);
        self.rows.add(
            "event",
            &[
                ("category_id", &category),
                ("stack_id", &correlation),
                ("parent_stack_id", &parent),
                ("correlation_id", &0i64),
                ("extdata", &extdata),
            ],
        )
    }

    fn arguments(&mut self, event: i64, detail: &Detail) {
        let result = detail.result.map(Value::Int);
        let arguments = detail.arguments.iter().flatten();
        let arguments = arguments
            .map(|argument| (&*argument.name, argument.declared_type.as_deref(), &argument.value));
        let all = arguments.chain(result.iter().map(|result| (RESULT, None, result)));
        for (position, (name, declared_type, value)) in (0i64..).zip(all) {
            let text = value.to_string();
            let typed = (Value::from_text(&text) != *value).then(|| value.clone());
            self.rows.add(
                "arg",
                &[
                    ("event_id", &event),
                    ("position", &position),
                    ("type", &declared_type.unwrap_or(type_of(value))),
                    ("name", &name),
                    ("value", &text),
                    ("extdata", &Notes { typed, ..Notes::default() }.to_json()),
                ],
            );
        }
    }

    fn region(&mut self, record: &Record, name: &str, event: i64, thread: i64, notes: Notes) {
        let (nid, pid, name) = (self.nid, self.pid, self.string(name));
        let notes = Notes { bytes: record.detail.bytes, address: record.detail.address, ..notes };
        self.rows.add(
            "region",
            &[
                ("nid", &nid),
                ("pid", &pid),
                ("tid", &thread),
                ("start", &record.span.start_ns),
                ("end", &record.span.end_ns),
                ("name_id", &name),
                ("event_id", &event),
                ("extdata", &notes.to_json()),
            ],
        );
    }

    pub fn sample(&mut self, track: i64, time_ns: i64, event: i64, notes: &Notes) {
        self.rows.add(
            "sample",
            &[
                ("track_id", &track),
                ("timestamp", &time_ns),
                ("event_id", &event),
                ("extdata", &notes.to_json()),
            ],
        );
    }

    fn kernel(
        &mut self,
        record: &Record,
        event: i64,
        thread: i64,
        notes: &Notes,
        measurements: &mut Measurements,
    ) {
        let &Record { span, detail, lane, kernel_id, dispatch, queue, stream, .. } = record;
        let (name, times, agent) = (span.name, Some((span.start_ns, span.end_ns)), lane.agent);
        let launch = Launch {
            name,
            detail,
            times,
            event,
            thread,
            agent,
            kernel_id,
            dispatch,
            queue,
            stream,
        };
        self.launch(&launch, notes, &measurements.take(record))
    }

    pub fn launch(&mut self, launch: &Launch, notes: &Notes, counters: &[DispatchCounter]) {
        let (nid, pid, detail) = (self.nid, self.pid, launch.detail);
        let agent = self.agent(launch.agent);
        let registers = [detail.registers, detail.accum_registers, detail.scalar_registers];
        let symbol = self.symbol((launch.name, launch.kernel_id, registers), agent);
        let (queue, stream, no_region) =
            (self.queue(launch.queue), self.stream(launch.stream), self.string(""));
        self.rows.add_as(
            launch.dispatch,
            "kernel_dispatch",
            &[
                ("nid", &nid),
                ("pid", &pid),
                ("tid", &launch.thread),
                ("agent_id", &agent),
                ("kernel_id", &symbol),
                ("dispatch_id", &launch.dispatch),
                ("queue_id", &queue),
                ("stream_id", &stream),
                ("start", &launch.times.map(|times| times.0)),
                ("end", &launch.times.map(|times| times.1)),
                ("private_segment_size", &detail.scratch_bytes),
                ("group_segment_size", &detail.shared_bytes),
                ("workgroup_size_x", &detail.workgroup_x),
                ("workgroup_size_y", &detail.workgroup_y),
                ("workgroup_size_z", &detail.workgroup_z),
                ("grid_size_x", &detail.grid_x),
                ("grid_size_y", &detail.grid_y),
                ("grid_size_z", &detail.grid_z),
                ("region_name_id", &no_region),
                ("event_id", &launch.event),
                ("extdata", &notes.to_json()),
            ],
        );
        counters.iter().for_each(|counter| {
            self.reading(launch.event, counter.name, counter.agent, counter.value)
        })
    }

    fn copy(&mut self, record: &Record, event: i64, thread: i64, notes: &Notes) {
        let (nid, pid, detail) = (self.nid, self.pid, record.detail);
        let (name, stream) = (self.string(&record.name.name), self.stream(record.stream));
        let (destination, source) = (self.agent(detail.agent), self.agent(detail.source_agent));
        let queue = detail.queue.or((record.lane.kind == LaneKind::Queue).then_some(record.queue));
        let queue = queue.map(|queue| self.queue(queue));
        self.rows.add(
            "memory_copy",
            &[
                ("nid", &nid),
                ("pid", &pid),
                ("tid", &thread),
                ("start", &record.span.start_ns),
                ("end", &record.span.end_ns),
                ("name_id", &name),
                ("dst_agent_id", &destination),
                ("dst_address", &detail.address),
                ("src_agent_id", &source),
                ("src_address", &detail.source_address),
                ("size", &detail.bytes),
                ("queue_id", &queue),
                ("stream_id", &stream),
                ("event_id", &event),
                ("extdata", &notes.to_json()),
            ],
        );
    }

    fn allocation(&mut self, record: &Record, event: i64, thread: i64, notes: Notes) {
        let (nid, pid, Record { detail, name, .. }) = (self.nid, self.pid, record);
        let known =
            MEMORY_OPERATIONS.iter().find(|known| (known.2, known.3) == (name.domain, &name.name));
        let usual_level = if name.domain == Domain::ScratchMemory { "SCRATCH" } else { "REAL" };
        let notes = Notes {
            flags: detail.scratch_flags.map(|flags| flags.to_string().into()),
            name: known.is_none().then(|| name.name.clone()),
            ..notes
        };
        // In rocprofv3's files a free has only an address.
        let (agent, bytes) =
            if name.is_free() { (None, Some(0)) } else { (detail.agent, detail.bytes) };
        let agent = agent.map(|agent| self.agent(Some(agent)));
        let (queue, stream) = (self.queue(detail.queue.unwrap_or(0)), self.stream(record.stream));
        self.rows.add(
            "memory_allocate",
            &[
                ("nid", &nid),
                ("pid", &pid),
                ("tid", &thread),
                ("agent_id", &agent),
                ("type", &known.map(|known| known.1)),
                ("level", &known.map_or(usual_level, |known| known.0)),
                ("start", &record.span.start_ns),
                ("end", &record.span.end_ns),
                ("address", &detail.address),
                ("size", &bytes),
                ("queue_id", &queue),
                ("stream_id", &stream),
                ("event_id", &event),
                ("extdata", &notes.to_json()),
            ],
        );
    }
}

/// For an argument whose declared type is not known.
fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Int(_) => "long",
        Value::Uint(_) => "unsigned long",
        Value::Float(_) => "double",
        Value::Bool(_) => "bool",
        Value::Pointer(_) => "void*",
        Value::Text(_) => "char const*",
    }
}
