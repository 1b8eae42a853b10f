//! The tables that records refer to.

use foldhash::HashMap;
use longpole_trace::{AgentId, AgentKind, Builder, Domain, LaneId, Name, ProcessId};
use serde_json::{Map, Value as Json};

use super::Run;
use crate::json::agents::Entry;
use crate::sqlite::rocpd::UNMEASURED;
use crate::sqlite::row::Row;

pub struct Symbol {
    pub name: Name,
    /// Vector, accumulation and scalar.
    pub registers: [Option<u32>; 3],
}

/// The ids that say where a record is. Schema 3 has them in the record, and 4 in its track.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub process: Option<i64>,
    pub thread: Option<i64>,
    pub agent: Option<i64>,
    pub queue: Option<u64>,
    pub stream: Option<u64>,
    pub name: Option<i64>,
}

impl Place {
    fn of(row: &Row) -> Self {
        Self {
            process: row.int("pid"),
            thread: row.int("tid"),
            agent: row.int("agent_id"),
            queue: row.bits("queue_id"),
            stream: row.bits("stream_id"),
            name: row.int("name_id"),
        }
    }
}

#[derive(Default)]
pub struct Descriptions {
    /// The run had `--kernel-rename`.
    pub renames_kernels: bool,
    pub symbols: HashMap<i64, Symbol>,
    hosts: HashMap<i64, String>,
    processes: HashMap<i64, ProcessId>,
    threads: HashMap<i64, LaneId>,
    agents: HashMap<i64, AgentId>,
    tracks: HashMap<i64, Place>,
    timestamps: HashMap<i64, i64>,
}

impl Descriptions {
    pub fn read(run: &Run, builder: &mut Builder) -> Self {
        let mut all = Self::default();
        run.rows("info_node", |row| keep(&mut all.hosts, row, row.text("hostname")?));
        run.rows("info_process", |row| all.add_process(row, builder));
        run.rows("info_thread", |row| all.add_thread(row, builder));
        run.rows("info_agent", |row| all.add_agent(row, builder));
        run.rows("info_kernel_symbol", |row| keep(&mut all.symbols, row, Symbol::of(row)?));
        run.rows("track", |row| keep(&mut all.tracks, row, Place::of(row)));
        run.rows("timestamp", |row| keep(&mut all.timestamps, row, row.int("value")?));
        all
    }

    fn host(&self, row: &Row) -> &str {
        row.int("nid").and_then(|node| self.hosts.get(&node)).map_or("", |host| host)
    }

    fn add_process(&mut self, row: &Row, builder: &mut Builder) -> Option<()> {
        let id = builder.process(self.host(row), row.number("pid")?);
        let settings = extdata(row);
        self.renames_kernels |= settings.get("kernel_rename") == Some(&Json::Bool(true));
        let process = builder.catalog.processes.edit(id);
        process.parent_pid = row.number("ppid").filter(|&pid| pid != 0);
        process.rank = settings.get("rank").and_then(|rank| rank.as_u64()?.try_into().ok());
        process.command = row.text("command").unwrap_or_default();
        // A program that replaced itself has a set of tables for each part of its life.
        let starts = [row.int("start"), Some(process.start_ns)];
        process.start_ns = starts.into_iter().flatten().filter(|&ns| ns > 0).min().unwrap_or(0);
        process.end_ns = process.end_ns.max(row.int("end").filter(|&ns| ns > 0));
        keep(&mut self.processes, row, id)
    }

    fn add_thread(&mut self, row: &Row, builder: &mut Builder) -> Option<()> {
        let id = builder.thread(*self.processes.get(&row.int("pid")?)?, row.bits("tid")?);
        builder.catalog.lanes.edit(id).name = row.text("name");
        keep(&mut self.threads, row, id)
    }

    fn add_agent(&mut self, row: &Row, builder: &mut Builder) -> Option<()> {
        let kind = match row.bytes("type")? {
            b"CPU" => AgentKind::Cpu,
            b"GPU" => AgentKind::Gpu,
            _ => return None,
        };
        let id = builder.agent(self.host(row), kind, row.number("type_index")?);
        let mut entry = extdata(row);
        if let Some(Json::Array(keys)) = entry.remove(UNMEASURED) {
            keys.iter().filter_map(Json::as_str).for_each(|key| drop(entry.remove(key)));
        }
        for column in ["name", "product_name", "vendor_name", "model_name"] {
            entry.entry(column).or_insert(row.text(column).into());
        }
        for (key, column) in [("node_id", "absolute_index"), ("logical_node_id", "logical_index")] {
            entry.entry(key).or_insert(row.int(column).into());
        }
        Entry(entry.into()).describe(builder.catalog.agents.edit(id));
        keep(&mut self.agents, row, id)
    }

    pub fn place(&self, row: &Row) -> Option<Place> {
        match row.int("track_id") {
            Some(track) => self.tracks.get(&track).copied(),
            None => Some(Place::of(row)),
        }
    }

    /// Schema 4 has the id of a timestamp in place of a time.
    pub fn time(&self, row: &Row, column: &str, id_column: &str) -> Option<i64> {
        row.int(column).or_else(|| self.timestamps.get(&row.int(id_column)?).copied())
    }

    pub fn times(&self, row: &Row) -> Option<(i64, i64)> {
        self.time(row, "start", "start_id").zip(self.time(row, "end", "end_id"))
    }

    pub fn process(&self, place: &Place) -> Option<ProcessId> {
        match place.process {
            Some(id) => self.processes.get(&id).copied(),
            None => self.processes.values().min().copied(),
        }
    }

    pub fn thread(&self, place: &Place) -> Option<LaneId> {
        self.threads.get(&place.thread?).copied()
    }

    pub fn agent(&self, id: Option<i64>) -> Option<AgentId> {
        self.agents.get(&id?).copied()
    }
}

impl Symbol {
    fn of(row: &Row) -> Option<Self> {
        let symbol = row.bytes("kernel_name");
        let name = match row.bytes("display_name").filter(|name| !name.is_empty()) {
            Some(displayed) => Name::shown(Domain::Kernel, displayed, symbol.unwrap_or_default()),
            None => Name::symbol(Domain::Kernel, symbol?),
        };
        let registers =
            ["arch_vgpr_count", "accum_vgpr_count", "sgpr_count"].map(|count| row.number(count));
        Some(Self { name, registers })
    }
}

pub fn keep<T>(by_id: &mut HashMap<i64, T>, row: &Row, value: T) -> Option<()> {
    by_id.insert(row.int("id")?, value);
    Some(())
}

fn extdata(row: &Row) -> Map<String, Json> {
    row.bytes("extdata").and_then(|text| serde_json::from_slice(text).ok()).unwrap_or_default()
}
