//! The spans of one process, as `buffer_records`.

use std::io;
use std::sync::Arc;

use foldhash::HashMap;
use longpole_trace::{AgentId, AgentKind, Argument, Detail, Domain, NameId, Value};

use super::kinds::{Kinds, Operation};
use super::spool::{List, Spool};
use super::symbols::{Segments, Symbol, Symbols};
use super::text::{Address, Handle, Put, Quoted, Sizes, put, put_list};
use crate::Export;
use crate::blocks::Blocks;
use crate::export::Record;
use crate::json::agents;
use crate::json::arguments::{Class, mangle_type, variant};

/// Above those that [`Export::visit`] makes up.
const FIRST_SPARE_MARKER_ID: u64 = 1 << 48;

pub struct Records<'a> {
    export: &'a Export<'a>,
    pub kinds: Kinds,
    /// For each domain.
    pub lists: [List; Domain::ALL.len()],
    pub messages: List,
    /// Of the markers that came with a correlation id, which need not be unique.
    message_names: HashMap<u64, NameId>,
    spare_marker_id: u64,
    ids: Vec<Ids>,
    blocks: Blocks<([Vec<u8>; Domain::ALL.len()], Types)>,
}

/// What a record has from the tables that grow with the records before it.
struct Ids {
    operation: Operation,
    correlation: u64,
    kernel: usize,
}

type Types = HashMap<Arc<str>, (String, Class)>;

impl<'a> Records<'a> {
    pub fn new(export: &'a Export<'a>) -> Self {
        Self {
            export,
            kinds: Kinds::new(),
            lists: std::array::from_fn(|_| List::default()),
            messages: List::default(),
            message_names: HashMap::default(),
            spare_marker_id: FIRST_SPARE_MARKER_ID,
            ids: Vec::new(),
            blocks: Blocks::default(),
        }
    }

    pub fn add(
        &mut self,
        records: &[Record],
        symbols: &mut Symbols,
        spool: &mut Spool,
    ) -> io::Result<()> {
        self.ids.clear();
        for record in records {
            let operation = self.kinds.operation(record);
            let correlation = match operation.has_message {
                true => self.add_message(record, spool)?,
                false => record.correlation,
            };
            let is_kernel = record.name.domain == Domain::Kernel;
            let kernel = if is_kernel { kernel_id(record, symbols) } else { 0 };
            self.ids.push(Ids { operation, correlation, kernel });
        }
        let blocks = self.blocks.fill(records.len(), |block, (lists, types)| {
            for (record, ids) in records[block.clone()].iter().zip(&self.ids[block]) {
                let list = &mut lists[record.name.domain as usize];
                list.extend((!list.is_empty()).then_some(b','));
                put_record(self.export, record, ids, types, list);
            }
        });
        for (items, _) in blocks {
            for (items, list) in items.iter_mut().zip(&mut self.lists).filter(|it| !it.0.is_empty())
            {
                spool.new_item(list)?.append(items);
            }
        }
        Ok(())
    }

    /// Returns the correlation id under which the message is found.
    fn add_message(&mut self, record: &Record, spool: &mut Spool) -> io::Result<u64> {
        let (mut id, name) = (record.correlation, record.span.name);
        if record.detail.correlation.is_some() {
            match self.message_names.get(&id) {
                Some(&known) if known == name => return Ok(id),
                None if id != 0 => drop(self.message_names.insert(id, name)),
                _ => (id, self.spare_marker_id) = (self.spare_marker_id, self.spare_marker_id + 1),
            }
        }
        let mut out = spool.new_item(&mut self.messages)?;
        put!(out, r#"{"key":"#, id, r#","value":"#, Quoted(&record.name.name), "}");
        Ok(id)
    }
}

fn put_record(
    export: &Export,
    record: &Record,
    ids: &Ids,
    types: &mut Types,
    mut out: &mut Vec<u8>,
) {
    let (&Record { span, detail, name, .. }, domain) = (record, record.name.domain);
    put!(out, r#"{"size":"#, struct_bytes(domain), r#","kind":"#, ids.operation.kind);
    put!(out, r#","operation":"#, ids.operation.number, r#","thread_id":"#, record.thread);
    put!(out, r#","correlation_id":{"internal":"#, ids.correlation, r#","external":0"#);
    if !matches!(domain, Domain::Kernel | Domain::MemoryCopy) {
        put!(out, r#","ancestor":"#, detail.parent_correlation.unwrap_or(0));
    }
    put!(out, r#"},"start_timestamp":"#, span.start_ns, r#","end_timestamp":"#, span.end_ns);
    match domain {
        Domain::Kernel => put_kernel(export, record, ids.kernel, out),
        Domain::MemoryCopy => put_copy(export, record, out),
        Domain::MemoryAllocation => put_allocation(export, record, out),
        Domain::ScratchMemory => put_scratch(export, record, out),
        _ => put_other(export, record, out),
    }
    let is_call = matches!(domain, Domain::HipApi | Domain::RocdecodeApi | Domain::CudaApi);
    if is_call || detail.arguments.is_some() {
        put!(out, r#","args":"#);
        put_list(out, detail.arguments.iter().flatten(), |out, argument| {
            put_argument(argument, types, out)
        });
    }
    if is_call || detail.result.is_some() {
        let result = detail.result.map(i64::cast_unsigned);
        put!(out, r#","retval":{"uint64_t_retval":"#, result, "}");
    }
    if let (Domain::Marker | Domain::Other, Some(scope)) = (domain, &name.scope) {
        put!(out, r#","scope":"#, Quoted(scope));
    }
    put!(out, "}");
}

/// `size` is that of rocprofv3's C struct. It says nothing, but scripts check that it is there.
fn struct_bytes(domain: Domain) -> u32 {
    match domain {
        Domain::Kernel => 184,
        Domain::HipApi => 176,
        Domain::MemoryCopy | Domain::MemoryAllocation | Domain::ScratchMemory => 88,
        _ => 64,
    }
}

pub fn agent_id(export: &Export, agent: Option<AgentId>) -> Handle<Option<u64>> {
    Handle(agent.map(|agent| agents::handle(export.agent_number(agent))))
}

/// `dispatch_info`, which kernels and their counters share.
pub struct Launch {
    pub agent: Handle<Option<u64>>,
    pub queue: Option<u64>,
    pub kernel_id: usize,
    pub dispatch: Option<u64>,
    pub segments: Segments,
    pub workgroup: Sizes,
    pub grid: Sizes,
}

impl Put for Launch {
    fn put(&self, mut out: &mut Vec<u8>) {
        let [shared_bytes, scratch_bytes] = self.segments;
        put!(out, r#"{"size":72,"agent_id":"#, self.agent, r#","queue_id":"#, Handle(self.queue));
        put!(out, r#","kernel_id":"#, self.kernel_id, r#","dispatch_id":"#, self.dispatch);
        put!(out, r#","private_segment_size":"#, scratch_bytes);
        put!(out, r#","group_segment_size":"#, shared_bytes);
        put!(out, r#","workgroup_size":"#, self.workgroup, r#","grid_size":"#, self.grid, "}");
    }
}

fn kernel_id(record: &Record, symbols: &mut Symbols) -> usize {
    let Detail { registers, accum_registers, scalar_registers, .. } = *record.detail;
    let symbol = Symbol { name: record.span.name, registers, accum_registers, scalar_registers };
    symbols.id(record.kernel_id, symbol, [record.detail.shared_bytes, record.detail.scratch_bytes])
}

fn put_kernel(export: &Export, record: &Record, kernel_id: usize, mut out: &mut Vec<u8>) {
    let detail = record.detail;
    let workgroup = [detail.workgroup_x, detail.workgroup_y, detail.workgroup_z];
    let launch = Launch {
        agent: agent_id(export, record.lane.agent),
        queue: Some(record.queue),
        kernel_id,
        dispatch: Some(record.dispatch),
        segments: [detail.shared_bytes, detail.scratch_bytes],
        workgroup: Sizes(workgroup.map(|size| size.map(u64::from))),
        grid: Sizes([detail.grid_x, detail.grid_y, detail.grid_z]),
    };
    put!(out, r#","dispatch_info":"#, launch, r#","stream_id":"#, Handle(record.stream));
}

fn put_copy(export: &Export, record: &Record, mut out: &mut Vec<u8>) {
    let detail = record.detail;
    put!(out, r#","dst_agent_id":"#, agent_id(export, detail.agent));
    put!(out, r#","src_agent_id":"#, agent_id(export, detail.source_agent));
    put!(out, r#","bytes":"#, detail.bytes, r#","stream_id":"#, Handle(record.stream));
    let is_gpu = |&agent: &AgentId| export.trace.catalog.agents[agent].kind == AgentKind::Gpu;
    let implied = [detail.agent, detail.source_agent].into_iter().flatten().find(is_gpu);
    if record.lane.agent.is_some_and(|agent| Some(agent) != implied) {
        put!(out, r#","agent_id":"#, agent_id(export, record.lane.agent));
    }
    put_if_known(r#","dst_address":"#, detail.address.map(Address), out);
    put_if_known(r#","src_address":"#, detail.source_address.map(Address), out);
}

fn put_allocation(export: &Export, record: &Record, mut out: &mut Vec<u8>) {
    let (agent, bytes) = match record.name.is_free() {
        true => (Handle(Some(0)), Some(0)),
        false => (agent_id(export, record.detail.agent), record.detail.bytes),
    };
    put!(out, r#","agent_id":"#, agent, r#","address":"#, record.detail.address.map(Address));
    put!(out, r#","allocation_size":"#, bytes, r#","stream_id":"#, Handle(record.stream));
}

fn put_scratch(export: &Export, record: &Record, mut out: &mut Vec<u8>) {
    let detail = record.detail;
    put!(out, r#","agent_id":"#, agent_id(export, detail.agent));
    put!(out, r#","queue_id":"#, Handle(record.queue), r#","flags":"#, detail.scratch_flags);
    put!(out, r#","allocation_size":"#, detail.bytes);
}

/// Calls, markers, and the domains that rocprofv3 does not have.
fn put_other(export: &Export, record: &Record, mut out: &mut Vec<u8>) {
    let (detail, gpu) = (record.detail, record.lane.agent);
    let known_agent = |agent: Option<_>| agent.map(|_| agent_id(export, agent));
    put_if_known(r#","agent_id":"#, known_agent(gpu), out);
    if gpu.is_some() || detail.stream.is_some() || record.name.domain == Domain::HipApi {
        put!(out, r#","stream_id":"#, Handle(record.stream));
    }
    put_if_known(r#","queue_id":"#, detail.queue.map(Handle), out);
    put_if_known(r#","dst_agent_id":"#, known_agent(detail.agent), out);
    put_if_known(r#","address":"#, detail.address.map(Address), out);
    put_if_known(r#","bytes":"#, detail.bytes, out);
}

/// For the keys that rocprofv3 does not write.
#[inline]
fn put_if_known(key: &str, value: Option<impl Put>, mut out: &mut Vec<u8>) {
    if value.is_some() {
        put!(out, key, value);
    }
}

fn put_argument(argument: &Argument, types: &mut Types, mut out: &mut Vec<u8>) {
    let declared = argument.declared_type.as_ref().map(|declared| {
        &*types
            .entry(declared.clone())
            .or_insert_with(|| (mangle_type(declared), Class::of(declared)))
    });
    let class = declared.map(|(_, class)| *class).unwrap_or_default();
    let text = match (class, &argument.value) {
        (Class::Pointer, Value::Pointer(0)) => "0".into(),
        (_, value) => value.to_string(),
    };
    put!(out, r#"{"type":"#, declared.map(|(mangled, _)| Quoted(mangled)));
    put!(out, r#","name":"#, Quoted(&argument.name), r#","value":"#, Quoted(&text));
    if class.value(&text) != argument.value {
        put!(out, r#","value_kind":"#, Quoted(variant(&argument.value)));
    }
    put!(out, "}");
}
