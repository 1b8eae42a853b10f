//! Writes a file for each kind of record, with ROCm 7's columns.

use std::io;

use longpole_trace::{
    AgentId, AgentKind, DispatchCounter, Domain, Id, NameId, PcSample, ProcessId, SamplingMethod,
};

use super::agent_list;
use super::columns::Column::{self, *};
use super::reader::{copy_ends, domain_of_kind};
use super::sheet::Sheet;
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

    let mut spans = [const { None }; Domain::ALL.len()];
    for batches in export.batches_by_process().values() {
        export.visit(batches, |record| {
            let domain = record.name.domain;
            let kind = || rocprofv3::file_kind(domain) + "_trace";
            let file = writer.file(&mut spans[domain as usize], kind, columns_of(domain))?;
            Ok(file.row(|sheet, column| writer.span_cell(sheet, column, record))?)
        })?;
    }

    let mut counters = None;
    export.trace.visit_events(|counter: DispatchCounter| {
        let file = writer.file(&mut counters, || "counter_collection".into(), COUNTERS)?;
        Ok::<_, Error>(file.row(|sheet, column| writer.counter_cell(sheet, column, &counter))?)
    })?;

    let (mut host_trap, mut stochastic) = (None, None);
    export.visit_pc_samples(|sample| {
        let (file, columns) = match sample.method {
            SamplingMethod::HostTrap => (&mut host_trap, HOST_TRAP_SAMPLES),
            SamplingMethod::Stochastic => (&mut stochastic, STOCHASTIC_SAMPLES),
        };
        let file =
            writer.file(file, || format!("pc_sampling_{}", sample.method.as_str()), columns)?;
        Ok(file.row(|sheet, column| writer.sample_cell(sheet, column, sample))?)
    })?;

    let files = spans.into_iter().chain([counters, host_trap, stochastic]);
    Ok(files.flatten().try_for_each(|file| file.sheet.finish())?)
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

struct File {
    sheet: Sheet,
    columns: Vec<Column>,
}

impl File {
    #[inline]
    fn row(&mut self, cell: impl Fn(&mut Sheet, Column)) -> io::Result<()> {
        self.columns.iter().for_each(|&column| cell(&mut self.sheet, column));
        self.sheet.end_row()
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
    /// A file is made when its first row comes.
    #[inline]
    fn file<'a>(
        &self,
        file: &'a mut Option<File>,
        kind: impl Fn() -> String,
        columns: &[Column],
    ) -> io::Result<&'a mut File> {
        if let Some(file) = file {
            return Ok(file);
        }
        let mut columns = columns.to_vec();
        if self.export.trace.catalog.processes.rows().len() > 1 && !columns.contains(&Process) {
            columns.push(Process);
        }
        let sheet = Sheet::create(self.output, &kind(), columns.iter().map(|it| it.title()))?;
        Ok(file.insert(File { sheet, columns }))
    }

    #[inline]
    fn span_cell(&self, sheet: &mut Sheet, column: Column, record: &Record) {
        let &Record { span, detail, name, lane, .. } = record;
        let gpu_if = |end: Option<AgentKind>| lane.agent.filter(|_| end != Some(AgentKind::Cpu));
        match column {
            Kind | Column::Domain => sheet.word(kind_of(record)),
            Function | KernelName | Direction | Operation => self.name(sheet, span.name),
            Process => self.pid(sheet, lane.process),
            Thread => sheet.number(record.thread),
            Correlation => sheet.number(record.correlation),
            Start => sheet.number(span.start_ns),
            End => sheet.number(span.end_ns),
            Agent if name.is_free() => sheet.word(""),
            Agent => self.agent(sheet, lane.agent.or(detail.agent)),
            SourceAgent => {
                let otherwise = || gpu_if(copy_ends(&name.name).map(|(from, _)| from));
                self.agent(sheet, detail.source_agent.or_else(otherwise))
            }
            DestinationAgent => {
                let otherwise = || gpu_if(copy_ends(&name.name).map(|(_, to)| to));
                self.agent(sheet, detail.agent.or_else(otherwise))
            }
            Queue => sheet.number(record.queue),
            Stream if lane.agent.is_none() && columns_of(name.domain) == GPU_CALLS => {
                sheet.verbatim("")
            }
            Stream => sheet.number(record.stream),
            Dispatch => sheet.number(record.dispatch),
            KernelId => sheet.number(record.kernel_id),
            SharedBytes => self.shared_bytes(sheet, detail.shared_bytes, lane.agent),
            ScratchBytes => sheet.if_measured(detail.scratch_bytes),
            Registers => sheet.if_measured(detail.registers),
            AccumRegisters => sheet.if_measured(detail.accum_registers),
            ScalarRegisters => sheet.if_measured(detail.scalar_registers),
            WorkgroupX => sheet.if_measured(detail.workgroup_x),
            WorkgroupY => sheet.if_measured(detail.workgroup_y),
            WorkgroupZ => sheet.if_measured(detail.workgroup_z),
            GridX => sheet.if_measured(detail.grid_x),
            GridY => sheet.if_measured(detail.grid_y),
            GridZ => sheet.if_measured(detail.grid_z),
            Bytes if name.is_free() => sheet.number(0),
            Bytes => sheet.if_measured(detail.bytes),
            Address => {
                sheet.word(&detail.address.map(|it| format!("{it:#018x}")).unwrap_or_default())
            }
            ScratchFlags => sheet.if_measured(detail.scratch_flags),
            _ => sheet.verbatim(""),
        }
    }

    fn counter_cell(&self, sheet: &mut Sheet, column: Column, counter: &DispatchCounter) {
        match column {
            Correlation => sheet.if_measured(counter.correlation),
            Dispatch => sheet.if_measured(counter.dispatch),
            Agent => self.agent(sheet, counter.agent),
            Queue => sheet.if_measured(counter.queue),
            Process => self.pid(sheet, counter.process),
            Thread => sheet.if_measured(counter.thread),
            Grid => sheet.if_measured(counter.grid_size),
            KernelId => sheet.if_measured(counter.kernel_id),
            KernelName => self.name(sheet, counter.kernel),
            Workgroup => sheet.if_measured(counter.workgroup_size),
            SharedBytes => self.shared_bytes(sheet, counter.shared_bytes, counter.agent),
            ScratchBytes => sheet.if_measured(counter.scratch_bytes),
            Registers => sheet.if_measured(counter.registers),
            AccumRegisters => sheet.if_measured(counter.accum_registers),
            ScalarRegisters => sheet.if_measured(counter.scalar_registers),
            CounterName => self.name(sheet, counter.name),
            CounterValue => sheet.real(counter.value),
            Start => sheet.if_measured(counter.start_ns),
            End => sheet.if_measured(counter.end_ns),
            _ => sheet.verbatim(""),
        }
    }

    fn sample_cell(&self, sheet: &mut Sheet, column: Column, sample: &PcSample) {
        match column {
            SampleTime => sheet.number(sample.time_ns),
            ExecMask => sheet.if_measured(sample.exec_mask),
            Dispatch => sheet.if_measured(sample.dispatch),
            Instruction => sheet.text(sample.instruction.as_deref()),
            Comment => sheet.text(sample.source.as_deref()),
            Correlation => sheet.if_measured(sample.correlation),
            Issued => sheet.if_measured(sample.issued.map(u8::from)),
            InstructionType => sheet.text(sample.instruction_type.as_deref()),
            StallReason => sheet.text(sample.stall_reason.as_deref()),
            WaveCount => sheet.if_measured(sample.wave_count),
            Process => self.pid(sheet, sample.process),
            _ => sheet.verbatim(""),
        }
    }

    fn name(&self, sheet: &mut Sheet, name: NameId) {
        sheet.verbatim(&self.names[name.index()]);
    }

    fn pid(&self, sheet: &mut Sheet, process: ProcessId) {
        sheet.number(self.export.pid(process));
    }

    fn agent(&self, sheet: &mut Sheet, agent: Option<AgentId>) {
        sheet.word(agent.map_or("", |agent| &self.agents[agent.index()]));
    }

    fn shared_bytes(&self, sheet: &mut Sheet, bytes: Option<u32>, gpu: Option<AgentId>) {
        let agents = &self.export.trace.catalog.agents;
        let architecture = gpu.and_then(|gpu| agents[gpu].architecture.as_deref());
        let is_amds = architecture.is_some_and(|name| name.starts_with("gfx"));
        let block = if is_amds { LDS_BLOCK_BYTES } else { 1 };
        sheet.if_measured(bytes.map(|bytes| u64::from(bytes).next_multiple_of(block)));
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
