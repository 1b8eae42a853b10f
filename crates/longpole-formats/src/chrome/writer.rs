use std::fs::File;
use std::io;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use longpole_trace::{
    Batch, Catalog, Counter, Domain, Id, Lane, LaneId, LaneKind, MemoryCurve, Span, Value,
};

use super::events::{Event, Row};
use super::native::{self, ArgsWriter};
use crate::blocks::Blocks;
use crate::export::{FIRST_SPARE_PID, Record};
use crate::layout::{Layout, Nesting};
use crate::write_behind::WriteBehind;
use crate::{Error, Export, Output, rocprofv3};

/// Up to here, a double that counts microseconds tells every nanosecond apart with room to spare.
const EXACT_NS: i64 = 1_000_000_000_000_000;
const SECOND_NS: i64 = 1_000_000_000;
/// Above every pid, real or spare, since viewers take a thread with a pid's number for its main one.
const FIRST_SPARE_TID: u32 = FIRST_SPARE_PID * 2;
/// How many of the latest calls are remembered, to draw arrows from.
const RECENT_CALLS: usize = 1 << 16;

pub fn write(export: &Export, output: &Output) -> Result<(), Error> {
    let mut writer = Writer::new(export, output.create("_chrome.json")?);
    let first_event = writer.out.len();
    writer.describe_catalog();
    // Every span and reading has a process, so the first event is by now.
    writer.out.drain(first_event..writer.out.len().min(first_event + 1));
    for batches in export.batches_by_process().into_values() {
        writer.spans(&batches)?;
    }
    export.memory.iter().try_for_each(|curve| writer.memory(curve))?;
    export.trace.visit_events(|reading| writer.gauge(&reading).map_err(Error::from))?;
    writer.out.extend(b"\n]}\n");
    Ok(writer.file.finish(&writer.out)?)
}

#[derive(Clone, Copy)]
struct Call {
    correlation: u64,
    row: Row,
    start_ns: i64,
}

/// What a span has from those before it.
struct Placing {
    row: Row,
    /// The call that launched it, and the id of the arrow from there.
    arrow: Option<(Call, u64)>,
}

struct Writer<'a> {
    export: &'a Export<'a>,
    catalog: &'a Catalog,
    file: WriteBehind,
    out: Vec<u8>,
    origin_ns: i64,
    /// For each lane, its own and then those for the spans that would not nest.
    rows: Vec<Vec<Row>>,
    used_tids: HashSet<u32>,
    next_spare_tid: u32,
    categories: Vec<String>,
    arrows: u64,
    blocks: Blocks<Vec<u8>>,
}

impl<'a> Writer<'a> {
    fn new(export: &'a Export<'a>, file: File) -> Self {
        // Before the first event, since readers suspect a time of zero.
        let origin_ns = match export.trace.bounds() {
            Some((start_ns, end_ns)) if end_ns > EXACT_NS => {
                (start_ns.max(1) - 1) / SECOND_NS * SECOND_NS
            }
            _ => 0,
        };
        let header = format!(
            r#"{{"displayTimeUnit":"ns","baseTimeNanoseconds":{origin_ns},"traceEvents":["#
        );
        let catalog = &export.trace.catalog;
        Self {
            export,
            catalog,
            file: WriteBehind::new(file),
            out: header.into(),
            origin_ns,
            rows: vec![Vec::new(); catalog.lanes.rows().len()],
            used_tids: HashSet::default(),
            next_spare_tid: FIRST_SPARE_TID,
            categories: Domain::ALL.iter().map(|&domain| rocprofv3::category(domain)).collect(),
            arrows: 0,
            blocks: Blocks::default(),
        }
    }

    fn flush_if_full(&mut self) -> io::Result<()> {
        self.file.take_if_full(&mut self.out)
    }

    fn counter(&mut self, name: &str, pid: u32, time_ns: i64) -> Event<'_> {
        let event = Event::begin(&mut self.out, b'C', name, Row { pid, tid: pid });
        event.time("ts", time_ns.saturating_sub(self.origin_ns))
    }

    fn metadata(&mut self, name: &str, row: Row, fill: impl FnOnce(&mut ArgsWriter)) {
        Event::begin(&mut self.out, b'M', name, row).end(fill);
    }

    fn describe_catalog(&mut self) {
        let catalog = self.catalog;
        let row_of = |process| Row { pid: self.export.pid(process), tid: self.export.pid(process) };
        let rows: Vec<_> = catalog.processes.iter().map(|(id, _)| row_of(id)).collect();
        for (process, &row) in catalog.processes.rows().iter().zip(&rows) {
            let rank = process.rank.map(|rank| format!("rank {rank}"));
            let command = Some(process.command.clone()).filter(|command| !command.is_empty());
            if let Some(name) = rank.into_iter().chain(command).reduce(|a, b| a + ": " + &b) {
                self.metadata("process_name", row, |args| args.text("name", Some(name)));
            }
            self.metadata(native::PROCESS, row, |args| args.process(process));
        }
        for agent in catalog.agents.rows() {
            let row = rows.first().copied().unwrap_or_default();
            self.metadata(native::AGENT, row, |args| args.agent(agent));
        }
        catalog.lanes.iter().for_each(|(lane, _)| self.add_row(lane));
    }

    fn add_row(&mut self, id: LaneId) {
        let (catalog, count) = (self.catalog, self.rows[id.index()].len());
        let lane = &catalog.lanes[id];
        let pid = self.export.pid(lane.process);
        let is_main = lane.number == u64::from(catalog.processes[lane.process].pid);
        let own_tid =
            if is_main { Some(pid) } else { lane.number.try_into().ok() }.filter(|&tid| {
                let is_thread = lane.kind == LaneKind::Thread && count == 0;
                is_thread && (1..FIRST_SPARE_TID).contains(&tid) && self.used_tids.insert(tid)
            });
        let row = Row { pid, tid: own_tid.unwrap_or(self.next_spare_tid) };
        self.next_spare_tid += u32::from(own_tid.is_none());
        self.rows[id.index()].push(row);
        let suffix = if count == 0 { String::new() } else { format!(" ({})", count + 1) };
        let name = title(catalog, lane) + &suffix;
        self.metadata("thread_name", row, |args| args.text("name", Some(name)));
        self.metadata(native::LANE, row, |args| args.lane(catalog, lane));
    }

    /// Of one process.
    fn spans(&mut self, batches: &[&Batch]) -> Result<(), Error> {
        let mut layouts = HashMap::<LaneId, Layout>::default();
        let mut calls = vec![None; RECENT_CALLS];
        let (export, mut placings) = (self.export, Vec::new());
        export.visit_in_waves(batches, |records| {
            placings.clear();
            placings.extend(records.iter().map(|record| {
                let row = self.row(record, layouts.entry(record.span.lane).or_default());
                Placing { row, arrow: self.link(record, row, &mut calls) }
            }));
            let mut blocks = std::mem::take(&mut self.blocks);
            let make = |block: Range<usize>, out: &mut _| {
                block.for_each(|at| self.span(&records[at], &placings[at], out))
            };
            for events in blocks.fill(records.len(), make) {
                self.out.append(events);
                self.flush_if_full()?;
            }
            self.blocks = blocks;
            Ok(())
        })
    }

    fn row(&mut self, record: &Record, layout: &mut Layout) -> Row {
        let span = record.span;
        let place = layout.place(span.start_ns, span.end_ns, nesting(record), |_, _| {});
        if place == self.rows[span.lane.index()].len() {
            self.add_row(span.lane);
        }
        self.rows[span.lane.index()][place]
    }

    /// Remembers a call, or finds the arrow from it to its work.
    fn link(
        &mut self,
        record: &Record,
        row: Row,
        calls: &mut [Option<Call>],
    ) -> Option<(Call, u64)> {
        // An arrow needs a slice with some width at each end.
        let correlation = record.detail.correlation.filter(|_| record.span.duration_ns() > 0)?;
        let slot = &mut calls[correlation as usize % RECENT_CALLS];
        match (record.name.domain, slot.filter(|call| call.correlation == correlation)) {
            (Domain::Kernel | Domain::MemoryCopy | Domain::MemorySet, Some(call)) => {
                self.arrows += 1;
                return Some((call, self.arrows));
            }
            (_, None) if !record.lane.kind.on_gpu() => {
                *slot = Some(Call { correlation, row, start_ns: record.span.start_ns })
            }
            _ => {}
        }
        None
    }

    fn span(&self, record: &Record, &Placing { row, arrow }: &Placing, out: &mut Vec<u8>) {
        let Record { span, name, detail, .. } = record;
        Event::begin(out, b'X', &name.name, row)
            .time("ts", span.start_ns.saturating_sub(self.origin_ns))
            .time("dur", span.duration_ns())
            .text("cat", &self.categories[name.domain as usize])
            .end(|args| args.span(self.catalog, span, name, detail));
        let Some((call, id)) = arrow else { return };
        for (phase, row, time_ns) in [(b's', call.row, call.start_ns), (b'f', row, span.start_ns)] {
            Event::begin(out, phase, "launch", row)
                .time("ts", time_ns.saturating_sub(self.origin_ns))
                .text("cat", "launch")
                .text("bp", "e")
                .number("id", id)
                .end(|_| {});
        }
    }

    /// A curve spans processes, and is shown in the first on its host.
    fn memory(&mut self, curve: &MemoryCurve) -> io::Result<()> {
        let processes = || self.catalog.processes.iter();
        let first = processes().find(|(_, process)| process.host == curve.host);
        let pid = first.or(processes().next()).map_or(0, |(id, _)| self.export.pid(id));
        let owner = curve.agent.map_or("total".into(), |agent| self.catalog.agents[agent].label());
        let name = format!("{owner} memory");
        curve.points.iter().try_for_each(|&(time_ns, bytes)| {
            let event = self.counter(&name, pid, time_ns).text("cat", native::MEMORY_CURVE);
            event.end(|args| args.number("bytes", Some(bytes)));
            self.flush_if_full()
        })
    }

    fn gauge(&mut self, reading: &Counter) -> io::Result<()> {
        let (catalog, pid) = (self.catalog, self.export.pid(reading.process));
        // JSON has no way to write the others.
        if reading.value.is_finite() {
            let mut event = self.counter(&catalog.names[reading.name].name, pid, reading.time_ns);
            if let Some(agent) = reading.agent {
                event = event.text("id", &catalog.agents[agent].label());
            }
            event.end(|args| args.value("value", &Value::Float(reading.value)));
        }
        self.flush_if_full()
    }
}

fn nesting(record: &Record) -> Nesting {
    match (record.lane.kind, record.name.domain) {
        (LaneKind::Thread, _) if record.span.flags & Span::UNNESTED != 0 => Nesting::Aside,
        (LaneKind::Thread, _) => Nesting::Nested,
        (_, Domain::GpuMarker | Domain::Synchronization) => Nesting::Aside,
        _ => Nesting::Alone,
    }
}

fn title(catalog: &Catalog, lane: &Lane) -> String {
    let gpu = || lane.agent.map_or("GPU".into(), |agent| catalog.agents[agent].label());
    match lane.kind {
        LaneKind::Thread => lane.name.clone().unwrap_or_else(|| format!("thread {}", lane.number)),
        LaneKind::Device => gpu(),
        kind => format!("{} {} {}", gpu(), kind.as_str(), lane.number),
    }
}
