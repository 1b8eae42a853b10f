//! Turns the records of one process into spans.

use foldhash::HashMap;
use longpole_trace::{
    AgentId, AgentKind, Builder, Domain, LaneId, Name, NameId, ProcessId, SamplingMethod, Span,
    text,
};

use super::fields::{Fields, Parser};
use super::tables::Tables;
use super::{Loss, Losses};
use crate::json::{HOST_TRAP_KEY, STOCHASTIC_KEY};
use crate::json_reader::{Fault, JsonReader};
use crate::rocprofv3;

pub const NO_TIMES: Loss = "have no times";
const NO_KERNEL: Loss = "refer to a kernel that the file does not name";
const NO_OPERATION: Loss = "refer to an operation that the file does not name";

pub struct Records<'a> {
    pub tables: &'a mut Tables,
    pub builder: &'a mut Builder,
    pub losses: &'a mut Losses,
    pub process: ProcessId,
    /// For the array that is being read, by kind and operation.
    operations: HashMap<(Option<u64>, Option<u64>), Option<Operation>>,
}

#[derive(Clone, Copy)]
struct Operation {
    name: NameId,
    has_message: bool,
    flags: u16,
}

#[derive(Clone, Copy)]
enum Array {
    Spans(Domain),
    /// Of a later release.
    Unknown,
    Counters,
    Samples(SamplingMethod),
}

impl Array {
    fn of(key: &[u8]) -> Self {
        match key {
            b"counter_collection" => Self::Counters,
            b"kernel_dispatches" => Self::Spans(Domain::Kernel),
            b"scratch_api" => Self::Spans(Domain::ScratchMemory),
            _ if key == HOST_TRAP_KEY.as_bytes() => Self::Samples(SamplingMethod::HostTrap),
            _ if key == STOCHASTIC_KEY.as_bytes() => Self::Samples(SamplingMethod::Stochastic),
            _ => rocprofv3::domain_of_category(key).map_or(Self::Unknown, Self::Spans),
        }
    }
}

impl<'a> Records<'a> {
    pub fn new(tables: &'a mut Tables, builder: &'a mut Builder, losses: &'a mut Losses) -> Self {
        let process = tables.process(builder);
        Self { tables, builder, losses, process, operations: HashMap::default() }
    }

    /// Reads an object whose members are arrays of records.
    pub fn read(mut self, json: &mut JsonReader) -> Result<(), Fault> {
        let (mut parser, mut fields) = (Parser::default(), Fields::default());
        json.object(|json, key| {
            let array = Array::of(key);
            self.operations.clear();
            json.array(|json| {
                parser.read(json, &mut fields, self.builder)?;
                let outcome = match array {
                    Array::Spans(domain) => self.span(domain, None, &mut fields),
                    Array::Unknown => self.span(Domain::Other, Some(key), &mut fields),
                    Array::Counters => self.counters(&mut fields),
                    Array::Samples(method) => self.sample(method, &mut fields),
                };
                outcome.unwrap_or_else(|loss| self.losses.add(loss));
                Ok(())
            })
        })
    }

    fn span(
        &mut self,
        domain: Domain,
        unknown_key: Option<&[u8]>,
        fields: &mut Fields,
    ) -> Result<(), Loss> {
        let (start, end) =
            fields.start.zip(fields.end).or(fields.time.zip(fields.time)).ok_or(NO_TIMES)?;
        let (mut name, flags) = match domain {
            Domain::Kernel => (self.kernel(fields)?, 0),
            _ => {
                let operation = self.operation(domain, unknown_key, fields).ok_or(NO_OPERATION)?;
                let message = (fields.detail.correlation.filter(|_| operation.has_message))
                    .and_then(|correlation| self.tables.messages.get(&correlation));
                (message.copied().unwrap_or(operation.name), operation.flags)
            }
        };
        if let Some(scope) = fields.scope.take() {
            let scoped = Name { scope: Some(scope), ..self.builder.catalog.names[name].clone() };
            name = self.builder.full_name(scoped);
        }
        let gpu = self.place_agents(domain, fields);
        let lane = self.lane(gpu, fields);
        if domain == Domain::MemoryAllocation && self.builder.catalog.names[name].is_free() {
            (fields.detail.bytes, fields.detail.agent) = (None, None);
        }
        if domain != Domain::ScratchMemory {
            fields.detail.scratch_flags = None;
        }
        let times = (start.cast_signed(), end.cast_signed());
        self.builder.flagged_span(lane, name, times, flags, Some(&fields.detail));
        Ok(())
    }

    /// Also completes the detail from the kernel's symbol.
    pub fn kernel(&mut self, fields: &mut Fields) -> Result<NameId, Loss> {
        let (detail, external) = (&mut fields.detail, fields.rename.or(fields.external));
        let (name, symbol) =
            self.tables.kernel(detail.kernel_id, external, self.builder).ok_or(NO_KERNEL)?;
        detail.registers = detail.registers.or(symbol.registers);
        detail.accum_registers = symbol.accum_registers;
        detail.scalar_registers = detail.scalar_registers.or(symbol.scalar_registers);
        // The launch's sizes include what it asked for at run time, and the symbol's do not.
        detail.shared_bytes = detail.shared_bytes.or(symbol.shared_bytes);
        detail.scratch_bytes = detail.scratch_bytes.or(symbol.scratch_bytes);
        Ok(name)
    }

    fn operation(
        &mut self,
        domain: Domain,
        unknown_key: Option<&[u8]>,
        fields: &Fields,
    ) -> Option<Operation> {
        *self.operations.entry((fields.kind, fields.operation)).or_insert_with(|| {
            let spelled = self.tables.operation(fields.kind, fields.operation);
            let name = match unknown_key.map(text::from_bytes) {
                Some(key) => {
                    let spelled = spelled.or(self.tables.kind(fields.kind)).unwrap_or(&key);
                    let name = Name::plain(domain, spelled.as_bytes());
                    self.builder.full_name(Name { scope: Some(key), ..name })
                }
                None => self.builder.name(domain, current_spelling(domain, spelled?).as_bytes()),
            };
            let is_one_of = |names: &[&str]| {
                domain == Domain::Marker && spelled.is_some_and(|spelled| names.contains(&spelled))
            };
            let is_unnested = is_one_of(&["roctxRangeStartA", "roctxProcessRangeA"]);
            Some(Operation {
                name,
                has_message: is_unnested
                    || is_one_of(&["roctxMarkA", "roctxRangePushA", "roctxThreadRangeA"]),
                flags: if is_unnested { Span::UNNESTED } else { 0 },
            })
        })
    }

    /// Sets the detail's agents, and returns the GPU on which the record ran, if it ran on one.
    fn place_agents(&mut self, domain: Domain, fields: &mut Fields) -> Option<AgentId> {
        if domain == Domain::Kernel {
            return self.tables.gpu(fields.agent, self.builder);
        }
        let (detail, agent) = (&mut fields.detail, self.tables.agent(fields.agent));
        detail.source_agent = self.tables.agent(fields.source_agent);
        detail.agent = self.tables.agent(fields.destination_agent);
        match domain {
            Domain::MemoryCopy => agent.or_else(|| {
                let mut ends = [detail.agent, detail.source_agent].into_iter().flatten();
                ends.find(|&end| self.builder.catalog.agents[end].kind == AgentKind::Gpu)
            }),
            Domain::MemoryAllocation | Domain::ScratchMemory => {
                detail.agent = agent;
                None
            }
            _ if detail.stream.is_some() => agent,
            _ => {
                detail.agent = detail.agent.or(agent);
                None
            }
        }
    }

    /// Takes from the detail what the lane says.
    fn lane(&mut self, gpu: Option<AgentId>, fields: &mut Fields) -> LaneId {
        let detail = &mut fields.detail;
        let Some(gpu) = gpu else {
            // A call that has nothing to do with streams has stream 0.
            detail.stream.take_if(|stream| *stream == 0);
            return self.builder.thread(self.process, detail.thread.take().unwrap_or(0));
        };
        self.builder.take_work_lane(self.process, gpu, detail)
    }
}

/// Early releases have other prefixes.
fn current_spelling(domain: Domain, operation: &str) -> String {
    let is_bare_direction =
        operation.starts_with("HOST_TO_") || operation.starts_with("DEVICE_TO_");
    match domain {
        Domain::MemoryCopy if is_bare_direction => format!("MEMORY_COPY_{operation}"),
        Domain::MemoryCopy | Domain::MemoryAllocation | Domain::ScratchMemory => {
            operation.trim_start_matches("ROCPROFILER_").into()
        }
        _ => operation.into(),
    }
}
