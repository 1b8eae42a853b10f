//! What the dialects share: finding an event's process, lane and name, and adding its span.

use foldhash::HashMap;
use longpole_trace::{
    AgentId, AgentKind, Argument, Builder, Detail, Domain, LaneId, Name, NameId, Process,
    ProcessId, Value, copy_name, text,
};

use super::event::{Arg, Event, Key, Labels};
use crate::export::FIRST_SPARE_PID;

/// An event of any phase that makes a span.
#[derive(Clone, Copy)]
pub struct Slice<'a> {
    pub event: &'a Event,
    pub times: (i64, i64),
    pub flags: u16,
}

pub struct Sink<'a> {
    pub builder: &'a mut Builder,
    pub labels: Labels,
    /// Records that made no sense.
    pub invalid: u64,
    processes: HashMap<Key, ProcessId>,
    latest: Option<(Option<Key>, ProcessId)>,
    agents: HashMap<(ProcessId, AgentKind, u32), AgentId>,
    scoped_names: HashMap<Vec<u8>, NameId>,
    name_key: Vec<u8>,
    /// Of the next span.
    arguments: Vec<Argument>,
}

impl<'a> Sink<'a> {
    pub fn new(builder: &'a mut Builder) -> Self {
        Self {
            builder,
            labels: Labels::default(),
            invalid: 0,
            processes: HashMap::default(),
            latest: None,
            agents: HashMap::default(),
            scoped_names: HashMap::default(),
            name_key: Vec::new(),
            arguments: Vec::new(),
        }
    }

    #[inline]
    pub fn process(&mut self, pid: Key) -> ProcessId {
        let nameless = match self.latest {
            Some((Some(latest), id)) if latest == pid => return id,
            Some((None, id)) => Some(id),
            _ => None,
        };
        let id = *self.processes.entry(pid).or_insert_with(|| {
            let processes = &mut self.builder.catalog.processes;
            let id = nameless.unwrap_or_else(|| processes.push(Process::default()));
            match pid {
                Key::Number(number) => processes.edit(id).pid = number.try_into().unwrap_or(0),
                label => processes.edit(id).command = self.labels.text(label).unwrap_or("").into(),
            }
            id
        });
        self.latest = Some((Some(pid), id));
        id
    }

    /// For an event whose `pid` is no process: the one that was named last, or else will be first.
    pub fn current_process(&mut self) -> ProcessId {
        let processes = &mut self.builder.catalog.processes;
        self.latest.get_or_insert_with(|| (None, processes.push(Process::default()))).1
    }

    /// `None` unless it has had events.
    pub fn known_process(&self, pid: Key) -> Option<ProcessId> {
        self.processes.get(&pid).copied()
    }

    #[inline]
    pub fn thread(&mut self, process: ProcessId, tid: Key) -> LaneId {
        let lane = self.builder.thread(process, thread_number(tid));
        if let Some(label) = self.labels.text(tid)
            && self.builder.catalog.lanes[lane].name.is_none()
        {
            self.builder.catalog.lanes.edit(lane).name = Some(label.into());
        }
        lane
    }

    /// On the process's host.
    pub fn agent(&mut self, process: ProcessId, kind: AgentKind, index: u32) -> AgentId {
        *self.agents.entry((process, kind, index)).or_insert_with(|| {
            let host = self.builder.catalog.processes[process].host.clone();
            self.builder.agent(&host, kind, index)
        })
    }

    pub fn gpu_lane(
        &mut self,
        process: ProcessId,
        gpu: u32,
        stream: Option<u64>,
        queue: Option<u64>,
    ) -> LaneId {
        let gpu = self.agent(process, AgentKind::Gpu, gpu);
        self.builder.work_lane(process, gpu, stream, queue)
    }

    #[inline]
    pub fn name(&mut self, domain: Domain, name: &[u8], scope: &[u8]) -> NameId {
        if scope.is_empty() {
            return self.builder.name(domain, name);
        }
        self.name_key.clear();
        for part in [&[domain as u8][..], &scope.len().to_le_bytes(), scope, name] {
            self.name_key.extend_from_slice(part);
        }
        self.scoped_names.get(&self.name_key).copied().unwrap_or_else(|| {
            let scope = Some(text::from_bytes(scope));
            let id = self.builder.full_name(Name { scope, ..Name::plain(domain, name) });
            self.scoped_names.insert(self.name_key.clone(), id);
            id
        })
    }

    /// Also sets the detail's agents. `gpus` are the source and the destination, where they are GPUs.
    pub fn copy_name(
        &mut self,
        process: ProcessId,
        name: &[u8],
        gpus: [u32; 2],
        detail: &mut Detail,
    ) -> NameId {
        let Some(kinds) = direction(name) else {
            return self.builder.name(Domain::MemoryCopy, name);
        };
        [detail.source_agent, detail.agent] = [0, 1].map(|end| {
            let index = if kinds[end] == AgentKind::Gpu { gpus[end] } else { 0 };
            Some(self.agent(process, kinds[end], index))
        });
        self.builder.name(Domain::MemoryCopy, copy_name(kinds[0], kinds[1]).as_bytes())
    }

    /// Gives the next span an argument.
    #[inline]
    pub fn keep(&mut self, arg: Arg) {
        if let Some(value) = arg.value() {
            self.keep_value(arg.key, value);
        }
    }

    #[inline]
    pub fn keep_value(&mut self, name: &[u8], value: Value) {
        self.arguments.push(Argument::untyped(self.builder.text(name), value));
    }

    pub fn take_arguments(&mut self) -> Option<Vec<Argument>> {
        (!self.arguments.is_empty()).then(|| std::mem::take(&mut self.arguments))
    }

    #[inline]
    pub fn add(&mut self, lane: LaneId, name: NameId, slice: Slice, detail: &mut Detail) {
        detail.arguments = self.take_arguments();
        let is_empty = detail.arguments.is_none() && *detail == Detail::default();
        let kept = (!is_empty).then_some(&*detail);
        self.builder.flagged_span(lane, name, slice.times, slice.flags, kept);
        if let Some(arguments) = detail.arguments.take() {
            self.arguments = arguments;
            self.arguments.clear();
        }
    }
}

pub fn thread_number(tid: Key) -> u64 {
    match tid {
        // Older PyTorch cuts a `pthread_t` to 32 bits and prints it with a sign.
        Key::Number(number) => {
            i32::try_from(number).map_or(number.cast_unsigned(), |cut| cut.cast_unsigned().into())
        }
        Key::Label(index) => u64::from(FIRST_SPARE_PID) + u64::from(index),
    }
}

/// Of `Memcpy HtoD (...)` or `CopyHostToDevice`. Arrays and peers are on a GPU.
fn direction(name: &[u8]) -> Option<[AgentKind; 2]> {
    let kind = |letter: &u8| match letter {
        b'H' => Some(AgentKind::Cpu),
        b'D' | b'A' | b'P' => Some(AgentKind::Gpu),
        _ => None,
    };
    if let Some([source, b't', b'o', destination, ..]) = name.strip_prefix(b"Memcpy ") {
        return Some([kind(source)?, kind(destination)?]);
    }
    let (source, destination) =
        str::from_utf8(name.strip_prefix(b"Copy")?).ok()?.split_once("To")?;
    Some([kind(source.as_bytes().first()?)?, kind(destination.as_bytes().first()?)?])
}
