//! What our own export adds, so that it reads back: metadata events that describe processes, agents
//! and lanes, and a span's detail among its `args`. Viewers pass over the former.

use foldhash::HashMap;
use longpole_trace::{
    Agent, AgentId, AgentKind, Argument, Catalog, Detail, Domain, Lane, LaneId, LaneKind, Name,
    Process, ProcessId, Span, Value,
};

use super::event::{Arg, Event, Key};
use super::sink::{Sink, Slice};
use super::text::{put_number, put_string, whole_number};
use crate::rocprofv3;

pub const PROCESS: &str = "longpole_process";
pub const AGENT: &str = "longpole_agent";
pub const LANE: &str = "longpole_lane";
/// The category of counter events that only repeat what the allocations say.
pub const MEMORY_CURVE: &str = "memory_allocation";
/// Goes before the name of an argument that would be taken for a part of the detail.
const ESCAPE: &str = "arg.";
const OTHER_KEYS: [&str; 7] =
    ["address", "source_address", "agent", "source_agent", "scope", "unfinished", "unnested"];
const AGENT_KEYS: [&str; 7] =
    ["host", "agent", "name", "uuid", "node", "logical_node", "architecture"];

macro_rules! number_fields {
    ($($field:ident),*) => {
        const NUMBER_KEYS: &[&str] = &[$(stringify!($field)),*];

        fn write_numbers(args: &mut ArgsWriter, detail: &Detail) {
            $(args.number(stringify!($field), detail.$field);)*
        }

        /// False if it is none of them.
        fn read_number(arg: Arg, detail: &mut Detail) -> bool {
            $(if arg.key == stringify!($field).as_bytes() {
                detail.$field = arg.number();
                return true;
            })*
            false
        }
    };
}

number_fields! {
    correlation, parent_correlation, bytes, grid_x, grid_y, grid_z, workgroup_x, workgroup_y,
    workgroup_z, registers, accum_registers, scalar_registers, shared_bytes, scratch_bytes,
    scratch_flags, result, thread, queue, stream, dispatch, kernel_id
}

/// Adds `args` to an event, if it is given any.
pub struct ArgsWriter<'a> {
    out: &'a mut Vec<u8>,
    is_open: bool,
}

impl<'a> ArgsWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, is_open: false }
    }

    pub fn finish(self) {
        self.out.extend(self.is_open.then_some(b'}'));
    }

    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        self.out.extend_from_slice(if self.is_open { b"," } else { b",\"args\":{" });
        self.is_open = true;
        put_string(self.out, key.as_bytes());
        self.out.push(b':');
        self.out
    }

    #[inline]
    pub fn number(&mut self, key: &str, number: Option<impl itoa::Integer>) {
        if let Some(number) = number {
            put_number(self.key(key), number);
        }
    }

    pub fn text(&mut self, key: &str, text: Option<impl AsRef<str>>) {
        if let Some(text) = text {
            put_string(self.key(key), text.as_ref().as_bytes());
        }
    }

    fn flag(&mut self, key: &str, is_set: bool) {
        if is_set {
            self.value(key, &Value::Bool(true));
        }
    }

    pub fn value(&mut self, key: &str, value: &Value) {
        match value {
            Value::Int(number) => self.number(key, Some(*number)),
            Value::Uint(number) => self.number(key, Some(*number)),
            Value::Text(text) => self.text(key, Some(text)),
            Value::Pointer(_) => self.text(key, Some(value.to_string())),
            Value::Float(_) | Value::Bool(_) => self.key(key).extend(value.to_string().bytes()),
        }
    }

    fn arguments(&mut self, arguments: &Option<Vec<Argument>>, taken: &[&[&str]]) {
        for Argument { name, value, .. } in arguments.iter().flatten() {
            if name.starts_with(ESCAPE) || taken.iter().any(|keys| keys.contains(&&**name)) {
                self.value(&format!("{ESCAPE}{name}"), value);
            } else {
                self.value(name, value);
            }
        }
    }

    pub fn span(&mut self, catalog: &Catalog, span: &Span, name: &Name, detail: &Detail) {
        write_numbers(self, detail);
        let label = |agent: AgentId| catalog.agents[agent].label();
        let hex = |address: u64| format!("{address:#x}");
        self.text("address", detail.address.map(hex));
        self.text("source_address", detail.source_address.map(hex));
        self.text("agent", detail.agent.map(label));
        self.text("source_agent", detail.source_agent.map(label));
        // A function's is a path, which would double the file's size.
        self.text("scope", name.scope.as_ref().filter(|_| name.domain != Domain::Function));
        self.flag("unfinished", span.flags & Span::UNFINISHED != 0);
        self.flag("unnested", span.flags & Span::UNNESTED != 0);
        self.arguments(&detail.arguments, &[NUMBER_KEYS, &OTHER_KEYS]);
    }

    pub fn process(&mut self, process: &Process) {
        self.text("host", Some(&process.host));
        self.text("command", Some(&process.command));
        self.number("pid", Some(process.pid));
        self.number("parent_pid", process.parent_pid);
        self.number("rank", process.rank);
        self.number("start_ns", Some(process.start_ns));
        self.number("end_ns", process.end_ns);
        self.number("exit_code", process.exit_code);
        self.number("signal", process.signal);
        self.flag("cut_short", process.cut_short);
    }

    pub fn agent(&mut self, agent: &Agent) {
        self.text("host", Some(&agent.host));
        self.text("agent", Some(agent.label()));
        self.text("name", agent.name.as_ref());
        self.text("uuid", agent.uuid.as_ref());
        self.number("node", agent.node);
        self.number("logical_node", agent.logical_node);
        self.text("architecture", agent.architecture.as_ref());
        self.arguments(&agent.properties, &[&AGENT_KEYS]);
    }

    pub fn lane(&mut self, catalog: &Catalog, lane: &Lane) {
        self.text("kind", Some(lane.kind.as_str()));
        self.number("number", Some(lane.number));
        self.text("agent", lane.agent.map(|agent| catalog.agents[agent].label()));
        self.text("name", lane.name.as_ref());
    }
}

#[derive(Default)]
pub struct Native {
    pub is_seen: bool,
    /// By `pid` and `tid`. A lane whose spans overlap has several rows.
    rows: HashMap<(Key, Key), LaneId>,
}

impl Native {
    /// `None` if it is ours and makes no sense.
    pub fn metadata(&mut self, sink: &mut Sink, event: &Event) -> Option<()> {
        match str::from_utf8(&event.name) {
            Ok(PROCESS) => read_process(sink, event),
            Ok(AGENT) => read_agent(sink, event)?,
            Ok(LANE) => drop(self.rows.insert((event.pid, event.tid), read_lane(sink, event)?)),
            _ => return Some(()),
        }
        self.is_seen = true;
        Some(())
    }

    pub fn slice(&self, sink: &mut Sink, mut slice: Slice) {
        let (event, mut detail) = (slice.event, Detail::default());
        let process = sink.process(event.pid);
        let domain = rocprofv3::domain_of_category(&event.category);
        let mut scope = if domain.is_some() { &[][..] } else { &event.category };
        let address = |arg: Arg| match arg.value() {
            Some(Value::Pointer(address)) => Some(address),
            _ => arg.number(),
        };
        for arg in event.args.iter() {
            match arg.key {
                b"address" => detail.address = address(arg),
                b"source_address" => detail.source_address = address(arg),
                b"agent" => detail.agent = agent(sink, process, arg.text),
                b"source_agent" => detail.source_agent = agent(sink, process, arg.text),
                b"scope" => scope = arg.text,
                b"unfinished" => slice.flags |= Span::UNFINISHED,
                b"unnested" => slice.flags |= Span::UNNESTED,
                _ if read_number(arg, &mut detail) => {}
                _ => sink.keep(unescaped(arg)),
            }
        }
        let lane = self.rows.get(&(event.pid, event.tid)).copied();
        let lane = lane.unwrap_or_else(|| sink.thread(process, event.tid));
        let name = sink.name(domain.unwrap_or(Domain::Other), &event.name, scope);
        sink.add(lane, name, slice, &mut detail);
    }
}

fn unescaped(arg: Arg) -> Arg {
    Arg { key: arg.key.strip_prefix(ESCAPE.as_bytes()).unwrap_or(arg.key), ..arg }
}

/// Undoes [`Agent::label`].
fn kind_and_index(label: &[u8]) -> Option<(AgentKind, u32)> {
    let (kind, index) = str::from_utf8(label).ok()?.split_once(' ')?;
    Some((AgentKind::named(kind)?, whole_number(index.as_bytes())?))
}

pub fn agent(sink: &mut Sink, process: ProcessId, label: &[u8]) -> Option<AgentId> {
    kind_and_index(label).map(|(kind, index)| sink.agent(process, kind, index))
}

fn read_process(sink: &mut Sink, event: &Event) {
    let (id, args) = (sink.process(event.pid), &event.args);
    *sink.builder.catalog.processes.edit(id) = Process {
        host: args.text("host").unwrap_or_default(),
        command: args.text("command").unwrap_or_default(),
        pid: args.number("pid").unwrap_or(0),
        parent_pid: args.number("parent_pid"),
        rank: args.number("rank"),
        start_ns: args.number("start_ns").unwrap_or(0),
        end_ns: args.number("end_ns"),
        exit_code: args.number("exit_code"),
        signal: args.number("signal"),
        cut_short: args.get("cut_short").is_some(),
        last_event_ns: None,
    };
}

fn read_agent(sink: &mut Sink, event: &Event) -> Option<()> {
    let args = &event.args;
    let (host, (kind, index)) = (args.text("host")?, kind_and_index(args.get("agent")?.text)?);
    let is_property = |arg: &Arg| AGENT_KEYS.iter().all(|key| key.as_bytes() != arg.key);
    args.iter().filter(is_property).for_each(|arg| sink.keep(unescaped(arg)));
    let (id, properties) = (sink.builder.agent(&host, kind, index), sink.take_arguments());
    *sink.builder.catalog.agents.edit(id) = Agent {
        name: args.text("name"),
        uuid: args.text("uuid"),
        node: args.number("node"),
        logical_node: args.number("logical_node"),
        architecture: args.text("architecture"),
        properties,
        ..Agent::new(&host, kind, index)
    };
    Some(())
}

fn read_lane(sink: &mut Sink, event: &Event) -> Option<LaneId> {
    let (process, args) = (sink.process(event.pid), &event.args);
    let (kind, number) = (args.text("kind")?, args.number("number")?);
    let lane = match LaneKind::named(&kind)? {
        LaneKind::Thread => sink.builder.thread(process, number),
        kind => {
            let gpu = agent(sink, process, args.get("agent")?.text)?;
            sink.builder.gpu_lane(process, gpu, kind, number)
        }
    };
    sink.builder.catalog.lanes.edit(lane).name = args.text("name");
    Some(lane)
}
