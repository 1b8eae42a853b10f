//! Writes a file for each kind of record, with ROCm 7's columns.

use std::io;

use longpole_trace::{
    AgentId, AgentKind, DispatchCounter, Domain, Id, NameId, PcSample, ProcessId, SamplingMethod,
    copy_ends,
};

use super::agent_list;
use super::columns::Column::{self, *};
use super::reader::domain_of_kind;
use super::sheet::{Cells, Sheet};
use crate::blocks::Blocks;
use crate::export::Record;
use crate::spreadsheet::quoted;
use crate::{Error, Export, Output, rocprofv3};

const CALLS: &[Column] = &[Column::Domain, Function, Process, Thread, Correlation, Start, End];
/// For our own domains whose spans may lie on a GPU.
const GPU_CALLS: &[Column] =
    &[Column::Domain, Function, Process, Thread, Correlation, Start, End, Agent, Stream];
#[rustfmt::skip]
const KERNELS: &[Column] = &[
    Kind, Agent, Queue, Stream, Thread, Dispatch, KernelId, KernelName, Correlation, Start, End,
    SharedBytes, ScratchBytes, Registers, AccumRegisters, ScalarRegisters,
    WorkgroupX, WorkgroupY, WorkgroupZ, GridX, GridY, GridZ,
];
const COPIES: &[Column] =
    &[Kind, Direction, Stream, SourceAgent, DestinationAgent, Correlation, Start, End];
const ALLOCATIONS: &[Column] = &[Kind, Operation, Agent, Bytes, Address, Correlation, Start, End];
const SCRATCH: &[Column] =
    &[Kind, Operation, Agent, Queue, Thread, ScratchFlags, Start, End, Bytes];
#[rustfmt::skip]
const COUNTERS: &[Column] = &[
    Correlation, Dispatch, Agent, Queue, Process, Thread, Grid, KernelId, KernelName, Workgroup,
    SharedBytes, ScratchBytes, Registers, AccumRegisters, ScalarRegisters,
    CounterName, CounterValue, Start, End,
];
#[rustfmt::skip]
const STOCHASTIC_SAMPLES: &[Column] = &[
    SampleTime, ExecMask, Dispatch, Instruction, Comment, Correlation,
    Issued, InstructionType, StallReason, WaveCount,
];
const HOST_TRAP_SAMPLES: &[Column] = STOCHASTIC_SAMPLES.split_at(6).0;

/// AMD's GPUs hand out shared memory in blocks, and the column gives whole blocks.
const LDS_BLOCK_BYTES: u64 = 512;

pub fn write(export: &Export, output: &Output) -> Result<(), Error> {
    agent_list::write(export, output)?;
    let catalog = &export.trace.catalog;
    let writer = Writer {
        export,
        output,
        names: catalog.names.rows().iter().map(|name| quoted(&name.name)).collect(),
        agents: (catalog.agents.iter())
            .map(|(id, _)| export.agent_label(id))
            .map(|(word, number)| format!("{word} {number}"))
            .collect(),
    };

    let of_spans = Vec::from_iter(Domain::ALL.iter().map(|&it| writer.columns(columns_of(it))));
    let mut spans = [const { None }; Domain::ALL.len()];
    let mut blocks = Blocks::<[Cells; Domain::ALL.len()]>::default();
    for batches in export.batches_by_process().values() {
        export.visit_in_waves(batches, |records| {
            let blocks = blocks.fill(records.len(), |block, rows| {
                for record in &records[block] {
                    let domain = record.name.domain as usize;
                    let columns = of_spans[domain].iter();
                    rows[domain]
                        .row(|cells| columns.for_each(|&it| writer.span_cell(cells, it, record)));
                }
            });
            let rows = blocks.iter_mut().flat_map(|rows| rows.iter_mut().zip(Domain::ALL));
            for (rows, &domain) in rows.filter(|(rows, _)| !rows.is_empty()) {
                let (kind, at) = (|| rocprofv3::file_kind(domain) + "_trace", domain as usize);
                writer.sheet(&mut spans[at], kind, &of_spans[at])?.append(rows)?;
            }
            Ok(())
        })?;
    }

    let (mut counters, columns) = (None, writer.columns(COUNTERS));
    export.trace.visit_events(|counter: DispatchCounter| {
        let sheet = writer.sheet(&mut counters, || "counter_collection".into(), &columns)?;
        let written = sheet
            .row(|cells| columns.iter().for_each(|&it| writer.counter_cell(cells, it, &counter)));
        written.map_err(Error::from)
    })?;

    let [mut host_trap, mut stochastic] =
        [HOST_TRAP_SAMPLES, STOCHASTIC_SAMPLES].map(|columns| (None, writer.columns(columns)));
    export.visit_pc_samples(|sample| {
        let (sheet, columns) = match sample.method {
            SamplingMethod::HostTrap => &mut host_trap,
            SamplingMethod::Stochastic => &mut stochastic,
        };
        let sheet =
            writer.sheet(sheet, || format!("pc_sampling_{}", sample.method.as_str()), columns)?;
        Ok(sheet
            .row(|cells| columns.iter().for_each(|&it| writer.sample_cell(cells, it, sample)))?)
    })?;

    let sheets = spans.into_iter().chain([counters, host_trap.0, stochastic.0]);
    Ok(sheets.flatten().try_for_each(Sheet::finish)?)
}

fn columns_of(domain: Domain) -> &'static [Column] {
    match domain {
        Domain::Kernel => KERNELS,
        Domain::MemoryCopy => COPIES,
        Domain::MemoryAllocation => ALLOCATIONS,
        Domain::ScratchMemory => SCRATCH,
        Domain::MemorySet | Domain::Synchronization | Domain::GpuMarker | Domain::Other => {
            GPU_CALLS
        }
        _ => CALLS,
    }
}

struct Writer<'a> {
    export: &'a Export<'a>,
    output: &'a Output,
    /// As cells.
    names: Vec<String>,
    agents: Vec<String>,
}

impl Writer<'_> {
    /// With several processes, every row must say whose it is.
    fn columns(&self, own: &[Column]) -> Vec<Column> {
        let has_several = self.export.trace.catalog.processes.rows().len() > 1;
        let process = (has_several && !own.contains(&Process)).then_some(Process);
        own.iter().copied().chain(process).collect()
    }

    /// A file is made when its first row comes.
    fn sheet<'a>(
        &self,
        sheet: &'a mut Option<Sheet>,
        kind: impl Fn() -> String,
        columns: &[Column],
    ) -> io::Result<&'a mut Sheet> {
        if let Some(sheet) = sheet {
            return Ok(sheet);
        }
        Ok(sheet.insert(Sheet::create(self.output, &kind(), columns.iter().map(|it| it.title()))?))
    }

    #[inline]
    fn span_cell(&self, cells: &mut Cells, column: Column, record: &Record) {
        let &Record { span, detail, name, lane, .. } = record;
        let gpu_if = |end: Option<AgentKind>| lane.agent.filter(|_| end != Some(AgentKind::Cpu));
        match column {
            Kind | Column::Domain => cells.word(kind_of(record)),
            Function | KernelName | Direction | Operation => self.name(cells, span.name),
            Process => self.pid(cells, lane.process),
            Thread => cells.number(record.thread),
            Correlation => cells.number(record.correlation),
            Start => cells.number(span.start_ns),
            End => cells.number(span.end_ns),
            Agent if name.is_free() => cells.word(""),
            Agent => self.agent(cells, lane.agent.or(detail.agent)),
            SourceAgent => {
                let otherwise = || gpu_if(copy_ends(&name.name).map(|(from, _)| from));
                self.agent(cells, detail.source_agent.or_else(otherwise))
            }
            DestinationAgent => {
                let otherwise = || gpu_if(copy_ends(&name.name).map(|(_, to)| to));
                self.agent(cells, detail.agent.or_else(otherwise))
            }
            Queue => cells.number(record.queue),
            Stream if lane.agent.is_none() && columns_of(name.domain) == GPU_CALLS => {
                cells.verbatim("")
            }
            Stream => cells.number(record.stream),
            Dispatch => cells.number(record.dispatch),
            KernelId => cells.number(record.kernel_id),
            SharedBytes => self.shared_bytes(cells, detail.shared_bytes, lane.agent),
            ScratchBytes => cells.if_measured(detail.scratch_bytes),
            Registers => cells.if_measured(detail.registers),
            AccumRegisters => cells.if_measured(detail.accum_registers),
            ScalarRegisters => cells.if_measured(detail.scalar_registers),
            WorkgroupX => cells.if_measured(detail.workgroup_x),
            WorkgroupY => cells.if_measured(detail.workgroup_y),
            WorkgroupZ => cells.if_measured(detail.workgroup_z),
            GridX => cells.if_measured(detail.grid_x),
            GridY => cells.if_measured(detail.grid_y),
            GridZ => cells.if_measured(detail.grid_z),
            Bytes if name.is_free() => cells.number(0),
            Bytes => cells.if_measured(detail.bytes),
            Address => {
                cells.word(&detail.address.map(|it| format!("{it:#018x}")).unwrap_or_default())
            }
            ScratchFlags => cells.if_measured(detail.scratch_flags),
            _ => cells.verbatim(""),
        }
    }

    fn counter_cell(&self, cells: &mut Cells, column: Column, counter: &DispatchCounter) {
        match column {
            Correlation => cells.if_measured(counter.correlation),
            Dispatch => cells.if_measured(counter.dispatch),
            Agent => self.agent(cells, counter.agent),
            Queue => cells.if_measured(counter.queue),
            Process => self.pid(cells, counter.process),
            Thread => cells.if_measured(counter.thread),
            Grid => cells.if_measured(counter.grid_size),
            KernelId => cells.if_measured(counter.kernel_id),
            KernelName => self.name(cells, counter.kernel),
            Workgroup => cells.if_measured(counter.workgroup_size),
            SharedBytes => self.shared_bytes(cells, counter.shared_bytes, counter.agent),
            ScratchBytes => cells.if_measured(counter.scratch_bytes),
            Registers => cells.if_measured(counter.registers),
            AccumRegisters => cells.if_measured(counter.accum_registers),
            ScalarRegisters => cells.if_measured(counter.scalar_registers),
            CounterName => self.name(cells, counter.name),
            CounterValue => cells.real(counter.value),
            Start => cells.if_measured(counter.start_ns),
            End => cells.if_measured(counter.end_ns),
            _ => cells.verbatim(""),
        }
    }

    fn sample_cell(&self, cells: &mut Cells, column: Column, sample: &PcSample) {
        match column {
            SampleTime => cells.number(sample.time_ns),
            ExecMask => cells.if_measured(sample.exec_mask),
            Dispatch => cells.if_measured(sample.dispatch),
            Instruction => cells.text(sample.instruction.as_deref()),
            Comment => cells.text(sample.source.as_deref()),
            Correlation => cells.if_measured(sample.correlation),
            Issued => cells.if_measured(sample.issued.map(u8::from)),
            InstructionType => cells.text(sample.instruction_type.as_deref()),
            StallReason => cells.text(sample.stall_reason.as_deref()),
            WaveCount => cells.if_measured(sample.wave_count),
            Process => self.pid(cells, sample.process),
            _ => cells.verbatim(""),
        }
    }

    fn name(&self, cells: &mut Cells, name: NameId) {
        cells.verbatim(&self.names[name.index()]);
    }

    fn pid(&self, cells: &mut Cells, process: ProcessId) {
        cells.number(self.export.pid(process));
    }

    fn agent(&self, cells: &mut Cells, agent: Option<AgentId>) {
        cells.word(agent.map_or("", |agent| &self.agents[agent.index()]));
    }

    fn shared_bytes(&self, cells: &mut Cells, bytes: Option<u32>, gpu: Option<AgentId>) {
        let agents = &self.export.trace.catalog.agents;
        let architecture = gpu.and_then(|gpu| agents[gpu].architecture.as_deref());
        let is_amds = architecture.is_some_and(|name| name.starts_with("gfx"));
        let block = if is_amds { LDS_BLOCK_BYTES } else { 1 };
        cells.if_measured(bytes.map(|bytes| u64::from(bytes).next_multiple_of(block)));
    }
}

/// A kind from a later rocprofv3, such as `ROCSHMEM_API`, goes back as it came.
#[inline]
fn kind_of<'a>(&Record { name, span, .. }: &Record<'a>) -> &'a str {
    let is_later_kind = |scope: &&str| {
        name.domain == Domain::Other
            && !name.name.trim().is_empty()
            && scope.starts_with(|c: char| c.is_ascii_uppercase())
            && scope.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
            && domain_of_kind(scope.as_bytes()).is_none()
    };
    match name.scope.as_deref().filter(is_later_kind).unwrap_or(rocprofv3::kind(name, span)) {
        // ROCm 7 files plain marks with the ranges.
        "MARKER_CORE_API" => "MARKER_CORE_RANGE_API",
        kind => kind,
    }
}
