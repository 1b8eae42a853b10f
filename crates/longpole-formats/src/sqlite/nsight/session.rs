//! The clock, the processes, the threads and the GPUs that Nsight's records refer to.

use foldhash::{HashMap, HashSet};
use longpole_trace::{
    AgentId, AgentKind, Argument, Builder, Detail, Domain, LaneId, Name, NameId, ProcessId, Value,
    text,
};

use crate::sqlite::database::{Database, Strings};
use crate::sqlite::row::Row;

/// From `TARGET_INFO_GPU`'s columns to rocprofv3's, where they mean the same.
const GPU_PROPERTIES: [(&str, &str); 11] = [
    ("smCount", "cu_count"),
    ("threadsPerWarp", "wave_front_size"),
    ("maxWarpsPerSm", "max_waves_per_cu"),
    ("maxThreadsPerBlock", "workgroup_max_size"),
    ("totalMemory", "local_mem_size"),
    ("maxBlockDimX", "workgroup_max_dim_x"),
    ("maxBlockDimY", "workgroup_max_dim_y"),
    ("maxBlockDimZ", "workgroup_max_dim_z"),
    ("maxGridDimX", "grid_max_dim_x"),
    ("maxGridDimY", "grid_max_dim_y"),
    ("maxGridDimZ", "grid_max_dim_z"),
];

/// A `globalTid`, `globalPid` or `globalVid`: 16 bits of machine, then 24 of pid and 24 of tid.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct GlobalId(u64);

impl GlobalId {
    const MASK: u64 = (1 << 24) - 1;

    pub fn of(row: &Row, column: &str) -> Self {
        Self(row.bits(column).unwrap_or(0))
    }

    pub fn process(self) -> Self {
        Self(self.0 & !Self::MASK)
    }

    fn machine(self) -> u64 {
        self.0 >> 48
    }

    fn pid(self) -> u32 {
        (self.0 >> 24 & Self::MASK) as u32
    }

    fn tid(self) -> u64 {
        self.0 & Self::MASK
    }
}

pub fn correlation(row: &Row) -> Option<u64> {
    row.number("correlationId").filter(|&id| id != 0)
}

pub struct Session<'a> {
    pub builder: &'a mut Builder,
    pub strings: &'a Strings,
    /// The latest end of a span so far.
    pub last_ns: i64,
    pub thread_names: HashMap<GlobalId, String>,
    start_ns: i64,
    hosts: HashMap<u64, String>,
    processes: HashMap<GlobalId, ProcessId>,
    threads: HashMap<GlobalId, LaneId>,
    /// By pid and CUDA's number, for processes that see only some of the GPUs.
    visible_gpus: HashMap<(u32, u32), u32>,
}

impl<'a> Session<'a> {
    pub fn new(database: &Database, strings: &'a Strings, builder: &'a mut Builder) -> Self {
        let mut start_ns = None;
        database.rows("TARGET_INFO_SESSION_START_TIME", |row| {
            start_ns = row.int("utcEpochNs").filter(|&start_ns| start_ns > 0);
            Some(())
        });
        builder.clock_is_relative = start_ns.is_none();
        let mut session = Self {
            builder,
            strings,
            last_ns: 0,
            thread_names: HashMap::default(),
            start_ns: start_ns.unwrap_or(0),
            hosts: HashMap::default(),
            processes: HashMap::default(),
            threads: HashMap::default(),
            visible_gpus: HashMap::default(),
        };
        database.rows("TARGET_INFO_SYSTEM_ENV", |row| {
            row.bytes("name").filter(|name| name == b"Hostname")?;
            session.hosts.insert(GlobalId::of(row, "globalVid").machine(), row.text("value")?);
            Some(())
        });
        database.rows("ThreadNames", |row| {
            let name = strings.of(row, "nameId").filter(|name| !name.is_empty())?;
            session.thread_names.insert(GlobalId::of(row, "globalTid"), text::from_bytes(name));
            Some(())
        });
        session.read_gpus(database);
        session
    }

    /// GPUs are numbered as CUDA numbers them, unless that does not tell them apart.
    fn read_gpus(&mut self, database: &Database) {
        let (mut numbers, mut are_distinct) = (HashSet::default(), true);
        database.rows("TARGET_INFO_GPU", |row| {
            let number = row.number::<u32>("cuDevice");
            are_distinct &= number.is_some() && numbers.insert((row.bits("vmId"), number));
            Some(())
        });
        let mut index_of_id = HashMap::default();
        database.rows("TARGET_INFO_GPU", |row| {
            let index = row.number(if are_distinct { "cuDevice" } else { "id" })?;
            index_of_id.insert(row.int("id"), index);
            let id = self.agent(GlobalId::of(row, "vmId"), AgentKind::Gpu, index);
            let property = |&(column, name): &(&str, &str)| {
                Some(Argument::untyped(name, Value::Int(row.int(column)?)))
            };
            let capability = row.int("computeMajor").zip(row.int("computeMinor"));
            let gpu = self.builder.catalog.agents.edit(id);
            (gpu.name, gpu.uuid) = (
                row.text("name"),
                row.text("uuid").filter(|uuid| uuid.contains(|c| !"0-".contains(c))),
            );
            gpu.architecture = capability.map(|(major, minor)| format!("sm_{major}{minor}"));
            gpu.properties = Some(GPU_PROPERTIES.iter().filter_map(property).collect());
            Some(())
        });
        database.rows("TARGET_INFO_CUDA_DEVICE", |row| {
            let index = index_of_id.get(&row.int("gpuId")).copied().or(row.number("gpuId"))?;
            self.visible_gpus.insert((row.number("pid")?, row.number("cudaId")?), index);
            Some(())
        });
    }

    pub fn time(&self, row: &Row, column: &str) -> Option<i64> {
        row.int(column)?.checked_add(self.start_ns)
    }

    pub fn times(&self, row: &Row) -> Option<(i64, i64)> {
        self.time(row, "start").zip(self.time(row, "end"))
    }

    pub fn span(
        &mut self,
        lane: LaneId,
        name: NameId,
        times: (i64, i64),
        flags: u16,
        detail: &Detail,
    ) {
        self.last_ns = self.last_ns.max(times.1);
        self.builder.flagged_span(lane, name, times, flags, Some(detail));
    }

    pub fn arguments<'n>(
        &mut self,
        given: impl IntoIterator<Item = (&'n str, Value)>,
    ) -> Option<Vec<Argument>> {
        let argument =
            |(name, value): (&str, _)| Argument::untyped(self.builder.text(name.as_bytes()), value);
        Some(given.into_iter().map(argument).collect::<Vec<_>>()).filter(|all| !all.is_empty())
    }

    /// For a record that fits no domain. Its table is its scope, and its name if it has none.
    pub fn other_name(&mut self, row: &Row, table: &str) -> NameId {
        let name =
            ["nameId", "textId", "name"].iter().find_map(|column| self.strings.of(row, column));
        let name = Name::plain(Domain::Other, name.unwrap_or(table.as_bytes()));
        self.builder.full_name(Name { scope: Some(table.into()), ..name })
    }

    fn host(hosts: &HashMap<u64, String>, id: GlobalId) -> &str {
        let only = || hosts.values().next().filter(|_| hosts.len() == 1);
        hosts.get(&id.machine()).or_else(only).map_or("", |host| host)
    }

    pub fn agent(&mut self, on: GlobalId, kind: AgentKind, index: u32) -> AgentId {
        self.builder.agent(Self::host(&self.hosts, on), kind, index)
    }

    pub fn gpu(&mut self, user: GlobalId, device: u32) -> AgentId {
        let index = self.visible_gpus.get(&(user.pid(), device)).copied().unwrap_or(device);
        self.agent(user, AgentKind::Gpu, index)
    }

    pub fn process(&mut self, id: GlobalId) -> ProcessId {
        let process = self.processes.entry(id.process());
        *process.or_insert_with(|| self.builder.process(Self::host(&self.hosts, id), id.pid()))
    }

    pub fn thread(&mut self, id: GlobalId) -> LaneId {
        if let Some(&lane) = self.threads.get(&id) {
            return lane;
        }
        let process = self.process(id);
        let lane = self.builder.thread(process, id.tid());
        self.threads.insert(id, lane);
        lane
    }

    /// The file names every process and thread on the machine, so this comes after the records.
    pub fn describe(self, database: &Database) {
        let catalog = &mut self.builder.catalog;
        for (id, lane) in &self.threads {
            catalog.lanes.edit(*lane).name = self.thread_names.get(id).cloned();
        }
        let process =
            |row: &Row, column| self.processes.get(&GlobalId::of(row, column).process()).copied();
        database.rows("PROCESSES", |row| {
            catalog.processes.edit(process(row, "globalPid")?).command = row.text("name")?;
            Some(())
        });
        database.rows("MPI_RANKS", |row| {
            catalog.processes.edit(process(row, "globalTid")?).rank = row.number("rank");
            Some(())
        });
    }
}
