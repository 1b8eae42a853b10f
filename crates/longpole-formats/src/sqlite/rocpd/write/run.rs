//! One set of tables being filled. What a record refers to is described when it is first needed.

use foldhash::{HashMap, HashSet};
use longpole_trace::{AgentId, NameId, ProcessId};
use rusqlite::{Connection, Statement, ToSql};

use super::{failed, hash, schema};
use crate::sqlite::rocpd::RELATIVE_CLOCK;
use crate::sqlite::rocpd::notes::Notes;
use crate::{Error, Export};

/// For a row whose own id another has taken. Above every id that is in use.
const FIRST_SPARE_ID: i64 = 1 << 40;

pub type Columns<'a> = [(&'static str, &'a dyn ToSql)];

/// A name, the tool's id for the code, and its registers.
type SymbolKey = (NameId, u64, [Option<u32>; 3]);

pub struct Run<'a> {
    pub export: &'a Export<'a>,
    connection: &'a Connection,
    suffix: String,
    inserts: HashMap<&'static str, Statement<'a>>,
    last_spare_id: i64,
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
    pub fn new(connection: &'a Connection, export: &'a Export, guid: &str) -> Result<Self, Error> {
        let suffix = schema::suffix(guid);
        let mut run = Self {
            export,
            connection,
            suffix: suffix.clone(),
            inserts: Default::default(),
            last_spare_id: FIRST_SPARE_ID,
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
            run.insert("metadata", &[("tag", &tag), ("value", &value)])?;
        }
        Ok(run)
    }

    /// Returns the row's id. A table must be given the same columns each time.
    pub fn insert(&mut self, table: &'static str, columns: &Columns) -> Result<i64, Error> {
        self.insert_as(None, table, columns)
    }

    /// The row gets the id that is `wanted`, unless another has it.
    pub fn insert_as(
        &mut self,
        wanted: Option<u64>,
        table: &'static str,
        columns: &Columns,
    ) -> Result<i64, Error> {
        use std::collections::hash_map::Entry;
        let insert = match self.inserts.entry(table) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let names: String =
                    columns.iter().map(|(name, _)| format!(", \"{name}\"")).collect();
                let (suffix, blanks) = (&self.suffix, ", ?".repeat(columns.len()));
                let insert = format!(
                    "INSERT OR IGNORE INTO rocpd_{table}{suffix} (id{names}) VALUES (?{blanks})"
                );
                entry.insert(self.connection.prepare(&insert).map_err(failed)?)
            }
        };
        let mut add = || {
            insert.raw_bind_parameter(1, wanted.map(|id| id as i64))?;
            for (index, (_, value)) in (2..).zip(columns) {
                insert.raw_bind_parameter(index, value)?;
            }
            while insert.raw_execute()? == 0 && wanted.is_some() {
                self.last_spare_id += 1;
                insert.raw_bind_parameter(1, self.last_spare_id)?;
            }
            Ok(self.connection.last_insert_rowid())
        };
        add().map_err(failed)
    }

    pub fn begin_process(&mut self, id: ProcessId) -> Result<(), Error> {
        let catalog = &self.export.trace.catalog;
        let (process, pid) = (&catalog.processes[id], self.export.pid(id));
        (self.process, self.nid) = (id, self.node(&process.host)?);
        self.pid = self.insert_as(
            Some(pid.into()),
            "info_process",
            &[
                ("nid", &{ self.nid }),
                ("ppid", &process.parent_pid),
                ("pid", &pid),
                ("init", &process.start_ns),
                ("fini", &process.end_ns.or(process.last_event_ns)),
                ("start", &process.start_ns),
                ("end", &process.end_ns),
                ("command", &process.command),
                ("extdata", &Notes { rank: process.rank, ..Notes::default() }.to_json()),
            ],
        )?;
        self.threads.clear();
        let threads =
            catalog.lanes.rows().iter().filter(|lane| lane.process == id && !lane.kind.on_gpu());
        self.thread_names =
            threads.filter_map(|lane| Some((lane.number, lane.name.as_deref()?))).collect();
        for (agent, _) in catalog.agents.iter().filter(|(_, agent)| agent.host == process.host) {
            self.agent(Some(agent))?;
        }
        self.queue(0).and(self.stream(0)).map(drop)
    }

    /// Its id comes from its name, so that the files of one host agree.
    pub fn node(&mut self, host: &str) -> Result<i64, Error> {
        let hash = (hash(host) >> 1) as i64;
        let id = hash % i64::from(u32::MAX);
        if self.nodes.insert(id) {
            let machine = format!("{hash:032x}");
            self.insert_as(
                Some(id as u64),
                "info_node",
                &[("hash", &hash), ("machine_id", &machine), ("hostname", &host)],
            )?;
        }
        Ok(id)
    }

    pub fn string(&mut self, text: &str) -> Result<i64, Error> {
        if let Some(&id) = self.strings.get(text) {
            return Ok(id);
        }
        let id = self.insert("string", &[("string", &text)])?;
        self.strings.insert(text.into(), id);
        Ok(id)
    }

    pub fn main_thread(&self) -> u64 {
        self.export.pid(self.process).into()
    }

    pub fn thread(&mut self, tid: u64) -> Result<i64, Error> {
        if let Some(&id) = self.threads.get(&tid) {
            return Ok(id);
        }
        let (nid, pid, name) = (self.nid, self.pid, self.thread_names.get(&tid).copied());
        let parent = self.export.trace.catalog.processes[self.process].parent_pid;
        let id = self.insert_as(
            Some(tid),
            "info_thread",
            &[
                ("nid", &nid),
                ("ppid", &parent),
                ("pid", &pid),
                ("tid", &(tid as i64)),
                ("name", &name),
            ],
        )?;
        self.threads.insert(tid, id);
        Ok(id)
    }

    pub fn queue(&mut self, number: u64) -> Result<i64, Error> {
        self.channel(0, "info_queue", "Queue", number)
    }

    pub fn stream(&mut self, number: u64) -> Result<i64, Error> {
        self.channel(1, "info_stream", "Stream", number)
    }

    /// As in rocprofv3, the number in its name counts them in the order of their first use.
    fn channel(
        &mut self,
        which: usize,
        table: &'static str,
        noun: &str,
        number: u64,
    ) -> Result<i64, Error> {
        if self.channels[which].insert(number) {
            let name = match self.channels[which].len().checked_sub(2) {
                Some(count) => format!("{noun} {count}"),
                None => format!("Default {noun}"),
            };
            let (nid, pid) = (self.nid, self.pid);
            self.insert_as(Some(number), table, &[("nid", &nid), ("pid", &pid), ("name", &name)])?;
        }
        Ok(number as i64)
    }

    pub fn track(&mut self, thread: i64, name: &str) -> Result<i64, Error> {
        let (nid, pid, name) = (self.nid, self.pid, self.string(name)?);
        if let Some(&id) = self.tracks.get(&(thread, name)) {
            return Ok(id);
        }
        let id = self.insert(
            "track",
            &[("nid", &nid), ("pid", &pid), ("tid", &thread), ("name_id", &name)],
        )?;
        self.tracks.insert((thread, name), id);
        Ok(id)
    }

    pub fn symbol(&mut self, key: SymbolKey, agent: i64) -> Result<i64, Error> {
        if let Some(&id) = self.symbols.get(&key) {
            return Ok(id);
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
        let (nid, pid, code_object) = (self.nid, self.pid, self.code_object(agent)?);
        let id = self.insert_as(
            Some(kernel_id),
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
        )?;
        self.symbols.insert(key, id);
        Ok(id)
    }

    /// A trace does not know its code objects, so one stands for all of an agent's.
    fn code_object(&mut self, agent: i64) -> Result<i64, Error> {
        if let Some(&id) = self.code_objects.get(&agent) {
            return Ok(id);
        }
        let (nid, pid) = (self.nid, self.pid);
        let id =
            self.insert("info_code_object", &[("nid", &nid), ("pid", &pid), ("agent_id", &agent)])?;
        self.code_objects.insert(agent, id);
        Ok(id)
    }
}
