//! One set of tables being filled. What a record refers to is described when it is first needed.

use foldhash::{HashMap, HashSet};
use longpole_trace::{AgentId, NameId, ProcessId};

use super::inserter::Inserter;
use super::rows::Rows;
use super::{hash, schema};
use crate::Export;
use crate::sqlite::rocpd::RELATIVE_CLOCK;
use crate::sqlite::rocpd::notes::Notes;

/// A name, the tool's id for the code, and its registers.
type SymbolKey = (NameId, u64, [Option<u32>; 3]);

pub struct Run<'a> {
    pub export: &'a Export<'a>,
    pub rows: Rows<'a>,
    /// The process being written, and the ids of its rows.
    process: ProcessId,
    pub nid: i64,
    pub pid: i64,
    threads: HashMap<u64, i64>,
    thread_names: HashMap<u64, &'a str>,
    strings: HashMap<String, i64>,
    nodes: HashSet<i64>,
    pub agents: HashMap<Option<AgentId>, i64>,
    code_objects: HashMap<i64, i64>,
    symbols: HashMap<SymbolKey, i64>,
    /// Of queues and of streams.
    channels: [HashSet<u64>; 2],
    tracks: HashMap<(i64, i64), i64>,
    pub counters: HashMap<(NameId, Option<AgentId>), i64>,
}

impl<'a> Run<'a> {
    pub fn new(inserter: &'a Inserter, export: &'a Export, guid: &str) -> Self {
        let suffix = schema::suffix(guid);
        let mut run = Self {
            export,
            rows: Rows::new(inserter, suffix.clone()),
            process: ProcessId(0),
            nid: 0,
            pid: 0,
            threads: Default::default(),
            thread_names: Default::default(),
            strings: Default::default(),
            nodes: Default::default(),
            agents: Default::default(),
            code_objects: Default::default(),
            symbols: Default::default(),
            channels: Default::default(),
            tracks: Default::default(),
            counters: Default::default(),
        };
        let clock = export
            .trace
            .bounds()
            .is_none_or(|(start_ns, _)| start_ns == 0)
            .then_some(RELATIVE_CLOCK);
        for (tag, value) in
            [("schema_version", "3"), ("uuid", &suffix), ("guid", guid)].into_iter().chain(clock)
        {
            run.rows.add("metadata", &[("tag", &tag), ("value", &value)]);
        }
        run
    }

    pub fn begin_process(&mut self, id: ProcessId) {
        let catalog = &self.export.trace.catalog;
        let (process, pid) = (&catalog.processes[id], self.export.pid(id));
        (self.process, self.nid) = (id, self.node(&process.host));
        self.pid = self.rows.add_as(
            pid.into(),
            "info_process",
            &[
                ("nid", &self.nid),
                ("ppid", &process.parent_pid),
                ("pid", &pid),
                ("init", &process.start_ns),
                ("fini", &process.end_ns.or(process.last_event_ns)),
                ("start", &process.start_ns),
                ("end", &process.end_ns),
                ("command", &process.command),
                ("extdata", &Notes { rank: process.rank, ..Notes::default() }.to_json()),
            ],
        );
        self.threads.clear();
        let threads =
            catalog.lanes.rows().iter().filter(|lane| lane.process == id && !lane.kind.on_gpu());
        self.thread_names =
            threads.filter_map(|lane| Some((lane.number, lane.name.as_deref()?))).collect();
        for (agent, _) in catalog.agents.iter().filter(|(_, agent)| agent.host == process.host) {
            self.agent(Some(agent));
        }
        self.queue(0);
        self.stream(0);
    }

    /// Its id comes from its name, so that the files of one host agree.
    pub fn node(&mut self, host: &str) -> i64 {
        let hash = (hash(host) >> 1) as i64;
        let id = hash % i64::from(u32::MAX);
        if self.nodes.insert(id) {
            let machine = format!("{hash:032x}");
            self.rows.add_as(
                id as u64,
                "info_node",
                &[("hash", &hash), ("machine_id", &machine), ("hostname", &host)],
            );
        }
        id
    }

    pub fn string(&mut self, text: &str) -> i64 {
        if let Some(&id) = self.strings.get(text) {
            return id;
        }
        let id = self.rows.add("string", &[("string", &text)]);
        self.strings.insert(text.into(), id);
        id
    }

    pub fn main_thread(&self) -> u64 {
        self.export.pid(self.process).into()
    }

    pub fn thread(&mut self, tid: u64) -> i64 {
        if let Some(&id) = self.threads.get(&tid) {
            return id;
        }
        let (nid, pid, name) = (self.nid, self.pid, self.thread_names.get(&tid).copied());
        let parent = self.export.trace.catalog.processes[self.process].parent_pid;
        let id = self.rows.add_as(
            tid,
            "info_thread",
            &[("nid", &nid), ("ppid", &parent), ("pid", &pid), ("tid", &tid), ("name", &name)],
        );
        self.threads.insert(tid, id);
        id
    }

    pub fn queue(&mut self, number: u64) -> i64 {
        self.channel(0, "info_queue", "Queue", number)
    }

    pub fn stream(&mut self, number: u64) -> i64 {
        self.channel(1, "info_stream", "Stream", number)
    }

    /// As in rocprofv3, the number in its name counts them in the order of their first use.
    fn channel(&mut self, which: usize, table: &'static str, noun: &str, number: u64) -> i64 {
        if self.channels[which].insert(number) {
            let name = match self.channels[which].len().checked_sub(2) {
                Some(count) => format!("{noun} {count}"),
                None => format!("Default {noun}"),
            };
            let (nid, pid) = (self.nid, self.pid);
            self.rows.add_as(number, table, &[("nid", &nid), ("pid", &pid), ("name", &name)]);
        }
        number as i64
    }

    pub fn track(&mut self, thread: i64, name: &str) -> i64 {
        let (nid, pid, name) = (self.nid, self.pid, self.string(name));
        if let Some(&id) = self.tracks.get(&(thread, name)) {
            return id;
        }
        let id = self
            .rows
            .add("track", &[("nid", &nid), ("pid", &pid), ("tid", &thread), ("name_id", &name)]);
        self.tracks.insert((thread, name), id);
        id
    }

    pub fn symbol(&mut self, key: SymbolKey, agent: i64) -> i64 {
        if let Some(&id) = self.symbols.get(&key) {
            return id;
        }
        let (name, kernel_id, [vector, accumulation, scalar]) = key;
        let name = &self.export.trace.catalog.names[name];
        let symbol =
            name.raw.as_deref().and_then(|raw| str::from_utf8(raw).ok()).unwrap_or(&name.name);
        let names = serde_json::json!({
            "kernel_id": kernel_id,
            "formatted_kernel_name": name.name,
            "demangled_kernel_name": name.name,
            "truncated_kernel_name": name.name,
        });
        let (nid, pid, code_object) = (self.nid, self.pid, self.code_object(agent));
        let id = self.rows.add_as(
            kernel_id,
            "info_kernel_symbol",
            &[
                ("nid", &nid),
                ("pid", &pid),
                ("code_object_id", &code_object),
                ("kernel_name", &symbol),
                ("display_name", &name.name),
                ("sgpr_count", &scalar),
                ("arch_vgpr_count", &vector),
                ("accum_vgpr_count", &accumulation),
                ("extdata", &names.to_string()),
            ],
        );
        self.symbols.insert(key, id);
        id
    }

    /// A trace does not know its code objects, so one stands for all of an agent's.
    fn code_object(&mut self, agent: i64) -> i64 {
        if let Some(&id) = self.code_objects.get(&agent) {
            return id;
        }
        let (nid, pid) = (self.nid, self.pid);
        let id = self
            .rows
            .add("info_code_object", &[("nid", &nid), ("pid", &pid), ("agent_id", &agent)]);
        self.code_objects.insert(agent, id);
        id
    }
}
