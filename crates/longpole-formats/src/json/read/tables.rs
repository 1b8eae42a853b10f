//! What a process's records refer to by number.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use longpole_trace::{AgentId, AgentKind, Builder, Domain, Name, NameId, ProcessId, text};

use super::fields::{id, small};
use crate::json::agents::Entry;
use crate::json_reader::{Fault, JsonReader};
use crate::limits::MOST_AGENTS;

const TABLE_KEYS: [&[u8]; 5] = [b"metadata", b"agents", b"counters", b"strings", b"kernel_symbols"];

#[derive(Default)]
pub struct Tables {
    seen: HashSet<&'static [u8]>,
    metadata: Metadata,
    process: Option<ProcessId>,
    agent_entries: Vec<Entry>,
    agents: HashMap<u64, AgentId>,
    pub counters: HashMap<u64, Vec<u8>>,
    kinds: Vec<Kind>,
    /// By internal correlation id.
    pub messages: HashMap<u64, NameId>,
    /// By external correlation id.
    renames: HashMap<u64, NameId>,
    symbols: HashMap<u64, Symbol>,
    pub instructions: Vec<Option<Arc<str>>>,
    pub comments: Vec<Option<Arc<str>>>,
}

#[derive(Default)]
struct Metadata {
    host: String,
    pid: Option<u32>,
    rank: Option<u32>,
    command: String,
    start_ns: Option<i64>,
    end_ns: Option<i64>,
}

#[derive(Default)]
struct Kind {
    name: String,
    operations: Vec<String>,
}

#[derive(Default)]
struct Symbol {
    mangled: Vec<u8>,
    formatted: Vec<u8>,
    /// Most symbols are never launched, and get no name in the trace.
    name: Option<NameId>,
    resources: Resources,
}

#[derive(Clone, Copy, Default)]
pub struct Resources {
    pub registers: Option<u32>,
    pub accum_registers: Option<u32>,
    pub scalar_registers: Option<u32>,
    pub shared_bytes: Option<u32>,
    pub scratch_bytes: Option<u32>,
}

impl Tables {
    pub fn are_complete(&self) -> bool {
        self.seen.len() == TABLE_KEYS.len()
    }

    pub fn has_process(&self) -> bool {
        self.metadata.pid.is_some()
    }

    pub fn read(
        &mut self,
        json: &mut JsonReader,
        key: &[u8],
        builder: &mut Builder,
    ) -> Result<(), Fault> {
        self.seen.extend(TABLE_KEYS.into_iter().find(|known| *known == key));
        match key {
            b"metadata" => self.metadata.read(json, builder),
            b"agents" => {
                json.array(|json| Entry::read(json).map(|entry| self.agent_entries.push(entry)))
            }
            b"counters" => json.array(|json| self.read_counter(json)),
            b"strings" => json.object(|json, key| self.read_strings(json, key, builder)),
            b"kernel_symbols" => json.array(|json| self.read_symbol(json)),
            _ => json.skip(),
        }
    }

    fn read_counter(&mut self, json: &mut JsonReader) -> Result<(), Fault> {
        let (mut handle, mut name) = (None, Vec::new());
        json.object(|json, key| match key {
            b"id" => id(json).map(|id| handle = id),
            b"name" => json.scalar().map(|text| name = text.into()),
            _ => json.skip(),
        })?;
        self.counters.extend(handle.map(|handle| (handle, name)));
        Ok(())
    }

    fn read_strings(
        &mut self,
        json: &mut JsonReader,
        key: &[u8],
        builder: &mut Builder,
    ) -> Result<(), Fault> {
        match key {
            b"buffer_records" => json.array(|json| {
                let mut kind = Kind::default();
                json.object(|json, key| match key {
                    b"kind" => json.text().map(|name| kind.name = name),
                    b"operations" => {
                        json.array(|json| json.text().map(|name| kind.operations.push(name)))
                    }
                    _ => json.skip(),
                })?;
                self.kinds.push(kind);
                Ok(())
            }),
            b"marker_api" => read_names(json, Domain::Marker, builder, &mut self.messages),
            b"correlation_id" => json.object(|json, key| match key {
                b"external" => read_names(json, Domain::Kernel, builder, &mut self.renames),
                _ => json.skip(),
            }),
            b"pc_sample_instructions" => read_texts(json, builder, &mut self.instructions),
            b"pc_sample_comments" => read_texts(json, builder, &mut self.comments),
            _ => json.skip(),
        }
    }

    fn read_symbol(&mut self, json: &mut JsonReader) -> Result<(), Fault> {
        let (mut kernel_id, mut symbol) = (None, Symbol::default());
        let Symbol { mangled, formatted, resources, .. } = &mut symbol;
        json.object(|json, key| {
            match key {
                b"kernel_id" => kernel_id = json.u64()?,
                b"kernel_name" => *mangled = json.scalar()?.into(),
                b"formatted_kernel_name" => *formatted = json.scalar()?.into(),
                b"arch_vgpr_count" => resources.registers = small(json)?,
                b"accum_vgpr_count" => resources.accum_registers = small(json)?,
                b"sgpr_count" => resources.scalar_registers = small(json)?,
                b"group_segment_size" => resources.shared_bytes = small(json)?,
                b"private_segment_size" => resources.scratch_bytes = small(json)?,
                _ => json.skip()?,
            }
            Ok(())
        })?;
        // Blank entries fill the gaps between ids.
        let is_blank = kernel_id == Some(0) && symbol.mangled.is_empty();
        self.symbols.extend(kernel_id.filter(|_| !is_blank).map(|id| (id, symbol)));
        Ok(())
    }

    /// Adds the process and its agents to the trace, the first time.
    pub fn process(&mut self, builder: &mut Builder) -> ProcessId {
        if let Some(process) = self.process {
            return process;
        }
        let Metadata { host, pid, rank, command, start_ns, end_ns } = &self.metadata;
        let id = builder.process(host, pid.unwrap_or(0));
        let process = builder.catalog.processes.edit(id);
        (process.rank, process.command) = (*rank, command.clone());
        let starts = [Some(process.start_ns), *start_ns].into_iter().flatten();
        process.start_ns = starts.filter(|&start_ns| start_ns > 0).min().unwrap_or(0);
        process.end_ns = process.end_ns.max(*end_ns);

        self.agent_entries.sort_by_key(Entry::logical_node);
        let (mut cpus, mut gpus) = (0.., 0..);
        for entry in &self.agent_entries {
            let counted = if entry.kind() == AgentKind::Gpu { gpus.next() } else { cpus.next() };
            let agent = builder.agent(host, entry.kind(), entry.index().or(counted).unwrap_or(0));
            entry.describe(builder.catalog.agents.edit(agent));
            self.agents.extend(entry.handle().map(|handle| (handle, agent)));
        }
        *self.process.insert(id)
    }

    #[inline]
    pub fn agent(&self, handle: Option<u64>) -> Option<AgentId> {
        self.agents.get(&handle?).copied()
    }

    /// What runs a kernel is a GPU, even if `agents` was cut out of the file.
    #[inline]
    pub fn gpu(&mut self, handle: Option<u64>, builder: &mut Builder) -> Option<AgentId> {
        self.agent(handle).or_else(|| {
            let handle = handle.filter(|_| self.agents.len() < MOST_AGENTS)?;
            let known = self.agents.values().map(|&agent| &builder.catalog.agents[agent]);
            let gpus = known.filter(|agent| agent.kind == AgentKind::Gpu);
            let index = gpus.map(|gpu| gpu.index.saturating_add(1)).max().unwrap_or(0);
            let agent = builder.agent(&self.metadata.host, AgentKind::Gpu, index);
            self.agents.insert(handle, agent);
            Some(agent)
        })
    }

    pub fn kind(&self, kind: Option<u64>) -> Option<&str> {
        Some(&self.kinds.get(kind? as usize)?.name)
    }

    pub fn operation(&self, kind: Option<u64>, operation: Option<u64>) -> Option<&str> {
        Some(self.kinds.get(kind? as usize)?.operations.get(operation? as usize)?)
    }

    /// The name that rocprofv3 displays, which `--kernel-rename` may have replaced.
    #[inline]
    pub fn kernel(
        &mut self,
        kernel_id: Option<u64>,
        external: Option<u64>,
        builder: &mut Builder,
    ) -> Option<(NameId, Resources)> {
        let renamed = external.filter(|&id| id != 0).and_then(|id| self.renames.get(&id)).copied();
        let Some(symbol) = kernel_id.and_then(|id| self.symbols.get_mut(&id)) else {
            return renamed.map(|name| (name, Resources::default()));
        };
        let name = renamed
            .or(symbol.name)
            .unwrap_or_else(|| *symbol.name.insert(builder.full_name(symbol.displayed())));
        Some((name, symbol.resources))
    }
}

impl Symbol {
    fn displayed(&self) -> Name {
        if self.formatted.is_empty() {
            return Name::symbol(Domain::Kernel, &self.mangled);
        }
        Name::shown(Domain::Kernel, &self.formatted, &self.mangled)
    }
}

impl Metadata {
    fn read(&mut self, json: &mut JsonReader, builder: &mut Builder) -> Result<(), Fault> {
        let time = |json: &mut JsonReader| Ok(json.u64()?.and_then(|time| time.try_into().ok()));
        json.object(|json, key| {
            match key {
                b"node" => json.object(|json, key| match (key, json.peek()?) {
                    (b"hostname", b'"') => json.text().map(|host| self.host = host),
                    _ => json.skip(),
                })?,
                b"pid" => self.pid = small(json)?,
                b"rank" => self.rank = small(json)?,
                b"init_time" => self.start_ns = time(json)?,
                b"fini_time" => self.end_ns = time(json)?,
                b"clock_is_relative" => builder.clock_is_relative |= json.scalar()? == b"true",
                b"command" => {
                    let mut words = Vec::new();
                    json.array(|json| json.scalar().map(|word| words.push(word.to_vec())))?;
                    self.command = text::command_line(words.iter().map(Vec::as_slice));
                }
                _ => json.skip()?,
            }
            Ok(())
        })
    }
}

/// A map is a list of objects with a `key` and a `value`.
fn read_names(
    json: &mut JsonReader,
    domain: Domain,
    builder: &mut Builder,
    names: &mut HashMap<u64, NameId>,
) -> Result<(), Fault> {
    json.array(|json| {
        let (mut id, mut name) = (None, None);
        json.object(|json, key| match key {
            b"key" => json.u64().map(|key| id = key),
            b"value" => json.scalar().map(|text| name = Some(builder.name(domain, text))),
            _ => json.skip(),
        })?;
        names.extend(id.zip(name));
        Ok(())
    })
}

fn read_texts(
    json: &mut JsonReader,
    builder: &mut Builder,
    texts: &mut Vec<Option<Arc<str>>>,
) -> Result<(), Fault> {
    json.array(|json| {
        json.scalar().map(|text| texts.push((!text.is_empty()).then(|| builder.text(text))))
    })
}
