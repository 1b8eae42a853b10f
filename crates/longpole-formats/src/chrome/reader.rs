//! Sorts events by their phase, and hands each span to the dialect that knows its meaning.

use std::path::Path;

use foldhash::HashMap;
use longpole_trace::{Builder, Counter, Detail, Domain, LaneKind};

use super::event::{Event, Key, Labels};
use super::kineto::Kineto;
use super::native::{self, Native};
use super::pairs::Pairs;
use super::sink::{Sink, Slice, thread_number};
use super::v1::V1;
use crate::json_reader::{Fault, JsonReader};
use crate::{Format, rocprofv3};

pub struct Reader<'a> {
    sink: Sink<'a>,
    kineto: Kineto,
    native: Native,
    v1: V1,
    pairs: Pairs,
    /// Held back, since the origin of their times may be the last thing in the file.
    readings: Vec<Counter>,
    /// Of a process, or of one of its threads.
    names: HashMap<(Key, Option<Key>), String>,
    origin_ns: i64,
    last_ns: i64,
}

impl<'a> Reader<'a> {
    pub fn new(builder: &'a mut Builder) -> Self {
        builder.clock_is_relative = true;
        Self {
            sink: Sink::new(builder),
            kineto: Kineto::default(),
            native: Native::default(),
            v1: V1::default(),
            pairs: Pairs::default(),
            readings: Vec::new(),
            names: HashMap::default(),
            origin_ns: 0,
            last_ns: 0,
        }
    }

    pub fn labels(&mut self) -> &mut Labels {
        &mut self.sink.labels
    }

    /// Reads the value of a key beside `traceEvents`.
    pub fn header(&mut self, json: &mut JsonReader, key: &[u8]) -> Result<(), Fault> {
        if key != b"baseTimeNanoseconds" {
            return self.kineto.header(json, key);
        }
        self.origin_ns = json.u64()?.and_then(|origin_ns| origin_ns.try_into().ok()).unwrap_or(0);
        Ok(())
    }

    pub fn event(&mut self, event: &Event) {
        if self.try_event(event).is_none() {
            self.sink.invalid += 1;
        }
    }

    fn try_event(&mut self, event: &Event) -> Option<()> {
        let duration_ns = match event.phase? {
            b'M' => return self.metadata(event),
            // Flows, steps of asynchronous spans, samples, objects, memory dumps and clock marks.
            b's' | b't' | b'f' | b'T' | b'p' | b'P' | b'N' | b'O' | b'D' | b'v' | b'V' | b'c'
            | b'(' | b')' | b'=' => return Some(()),
            b'X' => event.duration_ns?,
            _ => 0,
        };
        let times = (event.time_ns?, event.time_ns?.checked_add(duration_ns)?);
        self.last_ns = self.last_ns.max(times.1);
        match event.phase? {
            b'X' | b'i' | b'I' | b'n' | b'R' => self.slice(Slice { event, times, flags: 0 }),
            b'B' | b'E' | b'b' | b'e' | b'S' | b'F' => self.pairs.add(event, times.0),
            b'C' => self.counter(event, times.0),
            _ => return None,
        }
        Some(())
    }

    fn metadata(&mut self, event: &Event) -> Option<()> {
        let thread = match &event.name[..] {
            b"process_name" => None,
            b"thread_name" => Some(event.tid),
            _ => return self.native.metadata(&mut self.sink, event),
        };
        self.names.extend(event.args.text("name").map(|name| ((event.pid, thread), name)));
        Some(())
    }

    fn slice(&mut self, slice: Slice) {
        let sink = &mut self.sink;
        if self.native.is_seen {
            self.native.slice(sink, slice);
        } else if self.kineto.claims(slice.event) {
            self.kineto.slice(sink, slice);
        } else if self.v1.claims(slice.event) {
            self.v1.slice(sink, slice);
        } else {
            plain_slice(sink, slice);
        }
    }

    /// Each of its arguments is a gauge.
    fn counter(&mut self, event: &Event, time_ns: i64) {
        if self.native.is_seen && event.category == native::MEMORY_CURVE.as_bytes() {
            return;
        }
        let sink = &mut self.sink;
        let process =
            if self.kineto.is_seen { sink.current_process() } else { sink.process(event.pid) };
        let agent = native::agent(sink, process, &event.id);
        let id = if agent.is_some() { &[][..] } else { &event.id };
        for arg in event.args.iter() {
            let Some(value) = arg.float() else {
                sink.invalid += u64::from(arg.text != b"null");
                continue;
            };
            let series = if arg.key == b"value" || arg.key == event.name { &[] } else { arg.key };
            let mut name = event.name.clone();
            for part in [id, series].into_iter().filter(|part| !part.is_empty()) {
                name.push(b' ');
                name.extend_from_slice(part);
            }
            let name = sink.builder.name(Domain::Counter, &name);
            self.readings.push(Counter { name, process, agent, time_ns, value });
        }
    }

    pub fn finish(mut self, path: &Path) -> Format {
        let strays = std::mem::take(&mut self.pairs)
            .finish(self.last_ns, |event, times, flags| self.slice(Slice { event, times, flags }));
        self.v1.finish(&mut self.sink);
        self.kineto.finish(&mut self.sink);
        // Theirs name the rows of a viewer.
        if !self.v1.is_seen && !self.native.is_seen {
            self.apply_names();
        }
        let Sink { builder, invalid, .. } = self.sink;
        if self.origin_ns != 0 {
            builder.shift_spans(self.origin_ns);
        }
        for reading in self.readings {
            let time_ns = reading.time_ns.saturating_add(self.origin_ns);
            builder.event(&Counter { time_ns, ..reading });
        }
        let (path, health) = (path.display(), &mut builder.health);
        health.count_invalid(
            &path,
            "events with no usable phase, time, duration or value",
            invalid,
        );
        health.count_invalid(&path, "ends of spans that never began", strays);
        if self.v1.is_seen { Format::V1Json } else { Format::Chrome }
    }

    /// Only to those that had events: PyTorch names 16 GPUs, however many there are.
    fn apply_names(&mut self) {
        let lanes = self.sink.builder.catalog.lanes.iter();
        let threads: HashMap<_, _> = lanes
            .filter(|(_, lane)| lane.kind == LaneKind::Thread)
            .map(|(id, lane)| ((lane.process, lane.number), id))
            .collect();
        for ((pid, tid), name) in self.names.drain() {
            let Some(process) = self.sink.known_process(pid) else { continue };
            let catalog = &mut self.sink.builder.catalog;
            match tid.map(|tid| threads.get(&(process, thread_number(tid)))) {
                None => catalog.processes.edit(process).command = name,
                Some(Some(&lane)) => catalog.lanes.edit(lane).name = Some(name),
                Some(None) => {}
            }
        }
    }
}

/// Of a tool that we know nothing about.
fn plain_slice(sink: &mut Sink, slice: Slice) {
    let event = slice.event;
    let domain = rocprofv3::domain_of_category(&event.category);
    let process = sink.process(event.pid);
    let lane = match domain {
        Some(Domain::Kernel | Domain::MemoryCopy | Domain::MemorySet) => {
            let device = event.args.number("device").unwrap_or(0);
            sink.gpu_lane(process, device, event.args.number("stream"), event.args.number("queue"))
        }
        _ => sink.thread(process, event.tid),
    };
    let name = match domain {
        Some(domain) => sink.name(domain, &event.name, b""),
        None => sink.name(Domain::Other, &event.name, &event.category),
    };
    event.args.iter().for_each(|arg| sink.keep(arg));
    sink.add(lane, name, slice, &mut Detail::default());
}
