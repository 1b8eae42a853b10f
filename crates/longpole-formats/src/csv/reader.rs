//! Turns the rows of a set of files into records.

use longpole_trace::{
    ALLOCATE, AgentId, AgentKind, Builder, Detail, DispatchCounter, Domain, Name, NameId, PcSample,
    SamplingMethod, copy_ends, text,
};

use super::agents::Agents;
use super::columns::{Column, Contents, Header};
use super::processes::Processes;
use super::row::{Fault, Problem, Row};
use super::sets;
use super::table::Table;
use crate::input::Input;
use crate::{Error, rocprofv3};

const NAME_COLUMNS: [Column; 4] =
    [Column::Function, Column::KernelName, Column::Direction, Column::Operation];
/// Blanks around their functions' names can only be padding. A marker's may be meant.
const C_LIBRARIES: [Domain; 5] =
    [Domain::HipApi, Domain::HsaApi, Domain::RcclApi, Domain::RocdecodeApi, Domain::RocjpegApi];
const GPU: Option<AgentKind> = Some(AgentKind::Gpu);

pub fn recognise(input: &Input) -> bool {
    Header::find(&input.head).is_some_and(|header| header.contents != Contents::Launches)
}

pub fn read(inputs: &[Input], builder: &mut Builder) -> Result<(), Error> {
    let (lists, mut tables): (Vec<_>, Vec<_>) = (inputs.iter().filter_map(Table::new))
        .partition(|table| table.header.contents == Contents::Agents);
    // What a file does not say of its rows is learnt from those before it.
    tables.sort_by_key(|table| {
        [Column::Process, Column::Function, Column::Thread].map(|column| !table.header.has(column))
    });
    let lacks_threads = |table: &Table| {
        table.header.contents == Contents::Spans && !table.header.has(Column::Thread)
    };
    let pid_in_name = inputs.first().and_then(sets::pid_in_name);
    let processes = Processes::new(pid_in_name, tables.iter().any(lacks_threads));
    let (agents, mut tally) = Agents::read(&lists, &tables, builder)?;
    tally.good_rows = 0;
    let mut reader = Reader { builder, agents, processes, vague_allocations: 0 };
    for table in &tables {
        if lacks_threads(table) {
            reader.processes.sort_calls();
        }
        match table.header.contents {
            Contents::Counters => {
                table.require(&[Column::KernelName, Column::CounterName, Column::CounterValue])?;
                table.read(&mut tally, |row| reader.counter(row))?;
            }
            Contents::Samples => {
                table.require(&[Column::SampleTime])?;
                table.read(&mut tally, |row| reader.sample(row))?;
            }
            _ => {
                let mut layout = Layout::of(table)?;
                table.read(&mut tally, |row| reader.span(row, &mut layout))?;
            }
        }
        if let count @ 1.. = std::mem::take(&mut reader.vague_allocations) {
            reader.builder.health.warn(format!(
                "{}: allocations and frees that lack a size, an address or an agent are not in the memory figures: {count}",
                table.input.path.display()
            ));
        }
    }
    reader.agents.finish(builder);
    if let Some((host, pid)) = inputs.first().and_then(sets::host_in_path).zip(pid_in_name) {
        set_host(builder, host, pid);
    }
    tally.settle(&mut builder.health)
}

/// Unless the number in the files' names has turned out to be no pid.
fn set_host(builder: &mut Builder, host: &str, pid: u32) {
    let catalog = &mut builder.catalog;
    if catalog.processes.rows().iter().all(|process| [0, pid].contains(&process.pid)) {
        catalog.processes.edit_all().for_each(|process| process.host = host.into());
        catalog.agents.edit_all().for_each(|agent| agent.host = host.into());
    }
}

/// How a file of spans says what each row is.
struct Layout {
    kind_column: Column,
    name_column: Column,
    /// For rows that do not say.
    implied: Option<Domain>,
    /// The last row's kind, and its domain unless it is not one of ours.
    last: (Vec<u8>, Option<Domain>),
}

impl Layout {
    fn of(table: &Table) -> Result<Self, Error> {
        let header = &table.header;
        let telling = [
            (Column::KernelName, Domain::Kernel),
            (Column::GridX, Domain::Kernel),
            (Column::Direction, Domain::MemoryCopy),
            (Column::ScratchFlags, Domain::ScratchMemory),
            (Column::Bytes, Domain::MemoryAllocation),
        ];
        let implied = telling.into_iter().find(|&(column, _)| header.has(column)).map(|it| it.1);
        let kind_column = header.first_of(&[Column::Kind]).unwrap_or(Column::Domain);
        let name_column = header.first_of(&NAME_COLUMNS).unwrap_or(kind_column);
        table.require(&[Column::Start, Column::End])?;
        table.require(match implied {
            Some(Domain::Kernel) => &[Column::KernelName],
            Some(Domain::MemoryAllocation) => &[Column::Operation],
            Some(_) => &[],
            None if kind_column == Column::Domain && !header.has(Column::Operation) => {
                &[Column::Domain, Column::Function]
            }
            None => std::slice::from_ref(&kind_column),
        })?;
        Ok(Self { kind_column, name_column, implied, last: (Vec::new(), None) })
    }

    /// `None` for a kind that is not one of ours.
    #[inline]
    fn domain(&mut self, row: &Row) -> Result<Option<Domain>, Fault> {
        let kind = row.word(self.kind_column);
        if kind.is_empty() {
            return self.implied.map(Some).ok_or(row.fault(self.kind_column, Problem::Empty));
        }
        if self.last.0 != kind {
            self.last = (kind.into(), domain_of_kind(kind));
        }
        // Such as a row of totals.
        if self.last.1.is_none() && row.word(self.name_column).is_empty() {
            return Err(row.fault(self.name_column, Problem::Empty));
        }
        Ok(self.last.1)
    }
}

struct Reader<'a> {
    builder: &'a mut Builder,
    agents: Agents,
    processes: Processes,
    vague_allocations: u64,
}

impl Reader<'_> {
    #[inline]
    fn span(&mut self, row: &Row, layout: &mut Layout) -> Result<(), Fault> {
        let (start_ns, end_ns) = (row.required(Column::Start)?, row.required(Column::End)?);
        let (pid, thread) = (row.number(Column::Process)?, row.number(Column::Thread)?);
        let domain = layout.domain(row)?;
        let mut detail =
            Detail { correlation: row.number(Column::Correlation)?, ..Detail::default() };
        let text = row.text(layout.name_column);
        let (name, gpu) = match domain {
            Some(Domain::Kernel) => {
                let gpu = self.kernel(row, &mut detail)?;
                (self.builder.name(Domain::Kernel, &text), Some(gpu))
            }
            Some(Domain::MemoryCopy) => {
                let name = self.operation(Domain::MemoryCopy, &text);
                (name, Some(self.copy(row, name, &mut detail)?))
            }
            Some(domain @ (Domain::MemoryAllocation | Domain::ScratchMemory)) => {
                let name = self.operation(domain, &text);
                self.allocation(row, name, &mut detail)?;
                (name, None)
            }
            Some(domain) if C_LIBRARIES.contains(&domain) => {
                (self.builder.name(domain, text.trim_ascii()), self.call(row, &mut detail)?)
            }
            Some(domain) => {
                // Markers apart, these domains are ours, and an export's clock may start at zero.
                self.builder.clock_is_relative |= start_ns == 0 && domain != Domain::Marker;
                (self.builder.name(domain, &text), self.call(row, &mut detail)?)
            }
            None => {
                let scope = Some(text::from_bytes(row.word(layout.kind_column)));
                let name = Name { scope, ..Name::plain(Domain::Other, &text) };
                (self.builder.full_name(name), self.call(row, &mut detail)?)
            }
        };

        let process = self.processes.of(row, pid, thread, self.builder);
        let catalog = &self.builder.catalog;
        let thread = thread.or_else(|| {
            self.processes.caller(process, detail.correlation).map(|id| catalog.lanes[id].number)
        });
        let lane = match gpu {
            Some(gpu) => {
                detail.thread = thread;
                self.builder.take_work_lane(process, gpu, &mut detail)
            }
            None => self
                .builder
                .thread(process, thread.unwrap_or(catalog.processes[process].pid.into())),
        };
        if gpu.is_none() && layout.name_column == Column::Function && row.header.has(Column::Thread)
        {
            self.processes.note_call(process, detail.correlation, lane);
        }
        self.builder.span(lane, name, start_ns, end_ns, Some(&detail));
        Ok(())
    }

    /// Some releases leave the domain out of an operation's name.
    fn operation(&mut self, domain: Domain, text: &[u8]) -> NameId {
        let (text, prefix) = (text.trim_ascii(), domain.as_str().as_bytes());
        if text.starts_with(prefix) && text != b"MEMORY_ALLOCATION_ALLOC" {
            return self.builder.name(domain, text);
        }
        let upper = text::from_bytes(text).to_ascii_uppercase();
        let bare = upper.strip_prefix(domain.as_str()).unwrap_or(&upper).trim_start_matches('_');
        let is_known = bare.split('_').all(|word| {
            ["HOST", "DEVICE", "TO", "VMEM", "ALLOC", "ALLOCATE", "FREE"].contains(&word)
        });
        let full = format!("{}_{bare}", domain.as_str());
        let name = match (domain, bare) {
            (Domain::MemoryAllocation, "ALLOC") => ALLOCATE.as_bytes(),
            _ if is_known => full.as_bytes(),
            _ => text,
        };
        self.builder.name(domain, name)
    }

    /// Returns its GPU if it ran on one.
    #[inline]
    fn call(&mut self, row: &Row, detail: &mut Detail) -> Result<Option<AgentId>, Fault> {
        if !row.header.has(Column::Agent) {
            return Ok(None);
        }
        (detail.stream, detail.queue) = (row.number(Column::Stream)?, row.number(Column::Queue)?);
        detail.agent =
            self.agents.named(row, Column::Agent, detail.stream.and(GPU), self.builder)?;
        Ok(detail.agent.take_if(|_| detail.stream.is_some()))
    }

    fn kernel(&mut self, row: &Row, detail: &mut Detail) -> Result<AgentId, Fault> {
        detail.stream = row.number(Column::Stream)?;
        detail.queue = row.number(Column::Queue)?;
        detail.dispatch = row.number(Column::Dispatch)?;
        detail.kernel_id = row.number(Column::KernelId)?;
        detail.shared_bytes = row.number(Column::SharedBytes)?;
        detail.scratch_bytes = row.number(Column::ScratchBytes)?;
        detail.registers = row.number(Column::Registers)?;
        detail.accum_registers = row.number(Column::AccumRegisters)?;
        detail.scalar_registers = row.number(Column::ScalarRegisters)?;
        detail.workgroup_x = row.number(Column::WorkgroupX)?;
        detail.workgroup_y = row.number(Column::WorkgroupY)?;
        detail.workgroup_z = row.number(Column::WorkgroupZ)?;
        detail.grid_x = row.number(Column::GridX)?;
        detail.grid_y = row.number(Column::GridY)?;
        detail.grid_z = row.number(Column::GridZ)?;
        let gpu = self.agents.named(row, Column::Agent, GPU, self.builder)?;
        Ok(gpu.unwrap_or_else(|| self.agents.first_gpu(self.builder)))
    }

    /// Returns the GPU that takes part, if any does.
    fn copy(&mut self, row: &Row, name: NameId, detail: &mut Detail) -> Result<AgentId, Fault> {
        let (from, to) = copy_ends(&self.builder.catalog.names[name].name).unzip();
        detail.stream = row.number(Column::Stream)?;
        detail.source_agent = self.agents.named(row, Column::SourceAgent, from, self.builder)?;
        detail.agent = self.agents.named(row, Column::DestinationAgent, to, self.builder)?;
        let mut ends = [detail.agent, detail.source_agent].into_iter().flatten();
        let is_gpu = |&end: &AgentId| self.builder.catalog.agents[end].kind == AgentKind::Gpu;
        let agent = ends.clone().find(is_gpu).or(ends.next());
        Ok(agent.unwrap_or_else(|| self.agents.first_gpu(self.builder)))
    }

    fn allocation(&mut self, row: &Row, name: NameId, detail: &mut Detail) -> Result<(), Fault> {
        detail.address = row.number(Column::Address)?;
        detail.queue = row.number(Column::Queue)?;
        detail.scratch_flags = row.number(Column::ScratchFlags)?;
        let name = &self.builder.catalog.names[name];
        let (is_free, is_scratch) = (name.is_free(), name.domain == Domain::ScratchMemory);
        // A free knows only its address, though ROCm 6.4 gives it agent 0.
        if !is_free {
            let kind = GPU.filter(|_| is_scratch);
            detail.bytes = row.number(Column::Bytes)?;
            detail.agent = self.agents.named(row, Column::Agent, kind, self.builder)?;
        }
        let is_whole =
            detail.address.is_some() && (is_free || detail.bytes.and(detail.agent).is_some());
        self.vague_allocations += u64::from(!is_scratch && !is_whole);
        Ok(())
    }

    fn counter(&mut self, row: &Row) -> Result<(), Fault> {
        let value = row.real_at(row.header.place(Column::CounterValue))?;
        let (pid, launch) = (row.number(Column::Process)?, launch(row)?);
        let name = row.text(Column::CounterName);
        if name.trim_ascii().is_empty() {
            return Err(row.fault(Column::CounterName, Problem::Empty));
        }
        let counter = DispatchCounter {
            agent: self.agents.named(row, Column::Agent, GPU, self.builder)?,
            process: self.processes.of(row, pid, launch.thread, self.builder),
            name: self.builder.name(Domain::Counter, name.trim_ascii()),
            kernel: self.builder.name(Domain::Kernel, &row.text(Column::KernelName)),
            value,
            ..launch
        };
        self.builder.event(&counter);
        Ok(())
    }

    fn sample(&mut self, row: &Row) -> Result<(), Fault> {
        let mut text = |column| {
            Some(row.text(column)).filter(|it| !it.is_empty()).map(|it| self.builder.text(&it))
        };
        let is_stochastic = row.header.first_of(&[Column::Issued, Column::StallReason]).is_some();
        let sample = PcSample {
            method: if is_stochastic {
                SamplingMethod::Stochastic
            } else {
                SamplingMethod::HostTrap
            },
            time_ns: row.required(Column::SampleTime)?,
            dispatch: row.number(Column::Dispatch)?,
            correlation: row.number(Column::Correlation)?,
            exec_mask: row.number(Column::ExecMask)?,
            issued: row.number::<u8>(Column::Issued)?.map(|issued| issued != 0),
            wave_count: row.number(Column::WaveCount)?,
            kernel: None,
            count: None,
            instruction: text(Column::Instruction),
            source: text(Column::Comment),
            instruction_type: text(Column::InstructionType),
            stall_reason: text(Column::StallReason),
            process: self.processes.of(row, row.number(Column::Process)?, None, self.builder),
        };
        self.builder.event(&sample);
        Ok(())
    }
}

/// Later releases have kinds such as `HIP_GRAPH`, whose records are not calls.
pub(super) fn domain_of_kind(kind: &[u8]) -> Option<Domain> {
    let is_api = kind.windows(4).any(|word| word.eq_ignore_ascii_case(b"_API"));
    rocprofv3::domain_of_kind(kind).filter(|domain| is_api || !domain.as_str().ends_with("_API"))
}

/// The numbers that describe the launch which a counter was read for.
pub fn launch(row: &Row) -> Result<DispatchCounter, Fault> {
    let (start_ns, end_ns) = row.times_if_measured()?.unzip();
    Ok(DispatchCounter {
        start_ns,
        end_ns,
        grid_size: row.number(Column::Grid)?,
        workgroup_size: row.number(Column::Workgroup)?,
        correlation: row.number(Column::Correlation)?,
        dispatch: row.number(Column::Dispatch)?,
        kernel_id: row.number(Column::KernelId)?,
        queue: row.number(Column::Queue)?,
        thread: row.number(Column::Thread)?,
        shared_bytes: row.number(Column::SharedBytes)?,
        scratch_bytes: row.number(Column::ScratchBytes)?,
        registers: row.number(Column::Registers)?,
        accum_registers: row.number(Column::AccumRegisters)?,
        scalar_registers: row.number(Column::ScalarRegisters)?,
        ..DispatchCounter::default()
    })
}
