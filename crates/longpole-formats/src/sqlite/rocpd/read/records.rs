//! Turns the tables of records into spans and counters.

use foldhash::HashMap;
use longpole_trace::{
    AgentId, AgentKind, Builder, Counter, Detail, DispatchCounter, Domain, LaneId, LaneKind, Name,
    NameId, Span, text,
};

use super::Run;
use super::descriptions::{Descriptions, Place};
use super::events::Events;
use crate::rocprofv3;
use crate::sqlite::database::Strings;
use crate::sqlite::rocpd::notes::Notes;
use crate::sqlite::rocpd::{MEMORY_OPERATIONS, PROCESS_RANGE};
use crate::sqlite::row::Row;

/// Before schema 4 the categories are among the strings.
const CATEGORIES: &str = "info_category";

struct Reader<'a> {
    builder: &'a mut Builder,
    strings: &'a Strings,
    categories: &'a Strings,
    described: &'a Descriptions,
    events: &'a Events,
    domains: HashMap<i64, Option<Domain>>,
    kernel_names: HashMap<i64, NameId>,
}

pub fn read(run: &Run, builder: &mut Builder) {
    let strings = run.strings("string", "string");
    let categories =
        run.database.has(&run.table(CATEGORIES)).then(|| run.strings(CATEGORIES, "name"));
    let described = Descriptions::read(run, builder);
    let events = Events::read(run, &described, builder);
    let mut reader = Reader {
        builder,
        strings: &strings,
        categories: categories.as_ref().unwrap_or(&strings),
        described: &described,
        events: &events,
        domains: HashMap::default(),
        kernel_names: HashMap::default(),
    };
    run.records("region", |row| reader.region(row, described.times(row)?));
    run.records("sample", |row| reader.sample(row));
    run.records("kernel_dispatch", |row| reader.kernel(row));
    run.records("memory_copy", |row| reader.copy(row));
    run.records("memory_allocate", |row| reader.allocation(row));
}

impl Reader<'_> {
    fn region(&mut self, row: &Row, times: (i64, i64)) -> Option<()> {
        let (place, mut notes) = (self.described.place(row)?, Notes::of(row));
        let event = self.events.event(row)?;
        let category = self.categories.get(event.category?)?;
        let domain = *self.domains.entry(event.category?).or_insert_with(|| domain_of(category));
        let operation = self.strings.get(row.int("name_id").or(place.name)?)?;
        if [PROCESS_RANGE.as_bytes(), b"roctxRangeStartA"].contains(&operation) {
            notes.span_flags.get_or_insert(Span::UNNESTED);
        }
        let label = event.message.as_deref().unwrap_or(operation);
        let scope =
            notes.scope.take().or_else(|| domain.is_none().then(|| text::from_bytes(category)));
        let domain = domain.unwrap_or(Domain::Other);
        let name = match scope {
            Some(_) => self.builder.full_name(Name { scope, ..Name::plain(domain, label) }),
            None => self.builder.name(domain, label),
        };
        let detail =
            Detail { bytes: notes.bytes, address: notes.address, ..self.events.detail(row) };
        self.add(&place, None, name, times, &notes, detail)
    }

    /// One with readings is a gauge's. Any other is a call or a mark that took no time.
    fn sample(&mut self, row: &Row) -> Option<()> {
        let time_ns = self.described.time(row, "timestamp", "timestamp_id")?;
        let readings = self.events.readings(row);
        if readings.is_empty() {
            return self.region(row, (time_ns, time_ns));
        }
        let process = self.described.process(&self.described.place(row)?)?;
        for reading in readings {
            let (name, agent, value) = (reading.name, reading.agent, reading.value);
            self.builder.event(&Counter { name, process, agent, time_ns, value });
        }
        Some(())
    }

    fn kernel(&mut self, row: &Row) -> Option<()> {
        let (place, notes, id) =
            (self.described.place(row)?, Notes::of(row), row.int("kernel_id")?);
        let symbol = self.described.symbols.get(&id)?;
        let region = self.strings.of(row, "region_name_id").filter(|region| !region.is_empty());
        let name = match region.filter(|_| self.described.renames_kernels) {
            Some(region) => self.builder.name(Domain::Kernel, region),
            None => *self
                .kernel_names
                .entry(id)
                .or_insert_with(|| self.builder.full_name(symbol.name.clone())),
        };
        let [registers, accum_registers, scalar_registers] = symbol.registers;
        let detail = Detail {
            grid_x: row.number("grid_size_x"),
            grid_y: row.number("grid_size_y"),
            grid_z: row.number("grid_size_z"),
            workgroup_x: row.number("workgroup_size_x"),
            workgroup_y: row.number("workgroup_size_y"),
            workgroup_z: row.number("workgroup_size_z"),
            shared_bytes: row.number("group_segment_size"),
            scratch_bytes: row.number("private_segment_size"),
            registers,
            accum_registers,
            scalar_registers,
            queue: place.queue,
            dispatch: row.bits("dispatch_id"),
            kernel_id: Some(id as u64),
            ..self.events.detail(row)
        };
        let (gpu, times) = (self.described.agent(place.agent), self.described.times(row));
        if !self.events.readings(row).is_empty() {
            let times = times.filter(|&times| times != (0, 0));
            self.add_counters(row, &place, name, times, &detail)?;
            if times.is_none() || notes.counters_only.is_some() {
                return Some(());
            }
        }
        self.add(&place, gpu, name, times?, &notes, detail)
    }

    fn add_counters(
        &mut self,
        row: &Row,
        place: &Place,
        kernel: NameId,
        times: Option<(i64, i64)>,
        detail: &Detail,
    ) -> Option<()> {
        let launch = DispatchCounter {
            kernel,
            process: self.described.process(place)?,
            agent: self.described.agent(place.agent),
            start_ns: times.map(|times| times.0),
            end_ns: times.map(|times| times.1),
            thread: self.tid(place),
            ..DispatchCounter::of_launch(detail)
        };
        for reading in self.events.readings(row) {
            self.builder.event(&DispatchCounter {
                name: reading.name,
                value: reading.value,
                ..launch.clone()
            });
        }
        Some(())
    }

    fn copy(&mut self, row: &Row) -> Option<()> {
        let place = self.described.place(row)?;
        let name = self.builder.name(Domain::MemoryCopy, self.strings.of(row, "name_id")?);
        let detail = Detail {
            bytes: row.number("size"),
            agent: self.described.agent(row.int("dst_agent_id")),
            address: row.bits("dst_address"),
            source_agent: self.described.agent(row.int("src_agent_id")),
            source_address: row.bits("src_address"),
            queue: place.queue,
            ..self.events.detail(row)
        };
        let is_gpu = |agent: &AgentId| self.builder.catalog.agents[*agent].kind == AgentKind::Gpu;
        let gpu = detail.agent.filter(is_gpu).or(detail.source_agent.filter(is_gpu));
        self.add(&place, gpu, name, self.described.times(row)?, &Notes::of(row), detail)
    }

    fn allocation(&mut self, row: &Row) -> Option<()> {
        let (place, notes) = (self.described.place(row)?, Notes::of(row));
        let (level, kind) = (row.text("level")?, row.text("type").unwrap_or_default());
        let is_scratch = level == "SCRATCH";
        let domain = if is_scratch { Domain::ScratchMemory } else { Domain::MemoryAllocation };
        let known = MEMORY_OPERATIONS.iter().find(|known| (known.0, known.1) == (&level, &kind));
        let name = notes.name.clone().or(known.map(|known| known.3.into()));
        let name = name.unwrap_or_else(|| format!("{}_{kind}", domain.as_str()));
        let name = self.builder.name(domain, name.as_bytes());
        let flags = notes
            .flags
            .as_ref()
            .map(|flags| flags.as_str().map_or_else(|| flags.to_string(), String::from));
        let detail = Detail {
            // The tool writes 0 for what it does not know.
            bytes: row.number("size").filter(|&bytes| bytes > 0 || kind == "ALLOC"),
            address: row.bits("address").filter(|&address| address != 0 || !is_scratch),
            agent: self.described.agent(place.agent),
            queue: place.queue.filter(|_| is_scratch),
            stream: place.stream.filter(|&stream| stream != 0),
            scratch_flags: flags.and_then(|flags| flags.parse().ok()),
            ..self.events.detail(row)
        };
        self.add(&place, None, name, self.described.times(row)?, &notes, detail)
    }

    fn tid(&self, place: &Place) -> Option<u64> {
        self.described.thread(place).map(|lane| self.builder.catalog.lanes[lane].number)
    }

    /// On a lane of `gpu`, or with none on its thread.
    fn add(
        &mut self,
        place: &Place,
        gpu: Option<AgentId>,
        name: NameId,
        times: (i64, i64),
        notes: &Notes,
        mut detail: Detail,
    ) -> Option<()> {
        let lane = self.lane(place, gpu, notes)?;
        if self.builder.catalog.lanes[lane].kind.on_gpu() {
            detail.thread = self.tid(place);
        }
        let flags = notes.span_flags.unwrap_or(0) & (Span::UNFINISHED | Span::UNNESTED);
        self.builder.flagged_span(lane, name, times, flags, Some(&detail));
        Some(())
    }

    fn lane(&mut self, place: &Place, gpu: Option<AgentId>, notes: &Notes) -> Option<LaneId> {
        let process = self.described.process(place)?;
        let (kind, gpu, number) = match (notes.lane, place.stream, place.queue) {
            (Some((kind, agent, number)), ..) => (kind, self.described.agent(agent), number),
            (_, Some(stream), _) => (LaneKind::Stream, gpu, stream),
            (_, _, Some(queue)) => (LaneKind::Queue, gpu, queue),
            _ => (LaneKind::Device, gpu, 0),
        };
        Some(match gpu.filter(|_| kind.on_gpu()) {
            Some(gpu) => self.builder.gpu_lane(process, gpu, kind, number),
            None => self.described.thread(place).unwrap_or_else(|| self.builder.thread(process, 0)),
        })
    }
}

/// Of rocprofv3's categories, and of rocprof-sys's.
fn domain_of(category: &[u8]) -> Option<Domain> {
    match category {
        b"host" => Some(Domain::Function),
        b"user" => Some(Domain::Marker),
        b"mpi" => Some(Domain::MpiApi),
        b"pthread" => Some(Domain::OsRuntime),
        b"rocm_rccl" => Some(Domain::RcclApi),
        _ => rocprofv3::domain_of_kind(category.strip_prefix(b"rocm_").unwrap_or(category)),
    }
}
