//! Nsight's records of what the GPUs did.

use foldhash::HashMap;
use longpole_trace::{
    ALLOCATE, AgentId, AgentKind, Detail, Domain, FREE, MEMORY_SET, Name, NameId, Value, copy_name,
};

use super::session::{GlobalId, Session, correlation};
use crate::sqlite::database::Database;
use crate::sqlite::row::Row;

pub const ALLOCATIONS: &str = "CUDA_GPU_MEMORY_USAGE_EVENTS";

pub fn own_gpu(row: &Row, session: &mut Session) -> Option<AgentId> {
    Some(session.gpu(GlobalId::of(row, "globalPid"), row.device("deviceId")?))
}

pub fn add(
    row: &Row,
    session: &mut Session,
    gpu: AgentId,
    name: NameId,
    detail: Detail,
) -> Option<()> {
    let times = session.times(row)?;
    let process = session.process(GlobalId::of(row, "globalPid"));
    let stream = row.number::<u32>("streamId").filter(|&stream| stream != u32::MAX);
    let lane = session.builder.work_lane(process, gpu, stream.map(u64::from), None);
    session.span(lane, name, times, 0, &Detail { correlation: correlation(row), ..detail });
    Some(())
}

pub fn read_kernels(database: &Database, table: &str, session: &mut Session) {
    let mut names = HashMap::default();
    database.records(table, |row| {
        let ids = ["demangledName", "shortName", "mangledName"].map(|column| row.int(column));
        let name = (*names.entry(ids).or_insert_with(|| kernel_name(ids, session)))?;
        let gpu = own_gpu(row, session)?;
        add(row, session, gpu, name, launch(row))
    });
}

fn kernel_name(ids: [Option<i64>; 3], session: &mut Session) -> Option<NameId> {
    let [demangled, short, mangled] = ids.map(|id| session.strings.get(id?));
    let mut name = match demangled {
        Some(demangled) => Name::plain(Domain::Kernel, demangled),
        None => Name::symbol(Domain::Kernel, mangled.or(short)?),
    };
    name.raw =
        mangled.filter(|&mangled| mangled != name.name.as_bytes()).map(Vec::from).or(name.raw);
    Some(session.builder.full_name(name))
}

fn launch(row: &Row) -> Detail {
    let threads = ["blockX", "blockY", "blockZ"].map(|size| row.number::<u32>(size));
    let blocks = ["gridX", "gridY", "gridZ"].map(|size| row.number::<u64>(size));
    let [grid_x, grid_y, grid_z] =
        [0, 1, 2].map(|axis| blocks[axis]?.checked_mul(threads[axis]?.into()));
    let [workgroup_x, workgroup_y, workgroup_z] = threads;
    let shared = row.number::<u32>("staticSharedMemory").zip(row.number("dynamicSharedMemory"));
    Detail {
        grid_x,
        grid_y,
        grid_z,
        workgroup_x,
        workgroup_y,
        workgroup_z,
        registers: row.number("registersPerThread"),
        shared_bytes: shared.and_then(|(fixed, dynamic)| fixed.checked_add(dynamic)),
        scratch_bytes: row.number("localMemoryPerThread"),
        ..Detail::default()
    }
}

/// Of an `ENUM_CUDA_MEM_KIND`. Pageable and pinned memory are the host's.
fn side_of_memory(kind: i64) -> Option<AgentKind> {
    match kind {
        0 | 1 => Some(AgentKind::Cpu),
        2..=6 => Some(AgentKind::Gpu),
        _ => None,
    }
}

/// By `ENUM_CUDA_MEMCPY_OPER`, which counts arrays, peers and unified memory as kinds of their own.
fn direction(row: &Row) -> Option<(AgentKind, AgentKind)> {
    use AgentKind::{Cpu, Gpu};
    match row.int("copyKind") {
        Some(1 | 3 | 11) => Some((Cpu, Gpu)),
        Some(2 | 4 | 12) => Some((Gpu, Cpu)),
        Some(5..=8 | 10 | 13) => Some((Gpu, Gpu)),
        Some(9) => Some((Cpu, Cpu)),
        _ => side_of_memory(row.int("srcKind")?).zip(side_of_memory(row.int("dstKind")?)),
    }
}

/// In PyTorch's words. They decide whether a copy's call blocks.
fn kinds_of_host_memory(row: &Row) -> impl Iterator<Item = (&'static str, Value)> {
    let sides = [("source memory", "srcKind"), ("destination memory", "dstKind")];
    sides.into_iter().filter_map(|(name, column)| {
        let kind = ["Pageable", "Pinned"].get(row.number::<usize>(column)?)?;
        Some((name, Value::Text(kind.to_string())))
    })
}

pub fn copy(row: &Row, session: &mut Session) -> Option<()> {
    let (user, own) = (GlobalId::of(row, "globalPid"), own_gpu(row, session)?);
    let arguments = session.arguments(kinds_of_host_memory(row));
    let mut detail = Detail { bytes: row.number("bytes"), arguments, ..Detail::default() };
    let Some((source, destination)) = direction(row) else {
        let name = session.builder.name(Domain::MemoryCopy, b"MEMORY_COPY_NONE");
        return add(row, session, own, name, detail);
    };
    let mut agent = |kind, column| match (kind, row.device(column)) {
        (AgentKind::Cpu, _) => session.agent(user, kind, 0),
        (AgentKind::Gpu, Some(device)) if source == destination => session.gpu(user, device),
        (AgentKind::Gpu, _) => own,
    };
    (detail.source_agent, detail.agent) =
        (Some(agent(source, "srcDeviceId")), Some(agent(destination, "dstDeviceId")));
    let name = session.builder.name(Domain::MemoryCopy, copy_name(source, destination).as_bytes());
    // A copy between peers stays on the GPU whose stream it is in.
    add(row, session, own, name, detail)
}

pub fn memset(row: &Row, session: &mut Session) -> Option<()> {
    let gpu = own_gpu(row, session)?;
    let name = session.builder.name(Domain::MemorySet, MEMORY_SET.as_bytes());
    add(row, session, gpu, name, Detail { bytes: row.number("bytes"), ..Detail::default() })
}

/// Such as a whole graph's run, or a group of page faults.
pub fn other(row: &Row, table: &str, session: &mut Session) -> Option<()> {
    let (gpu, name) = (own_gpu(row, session)?, session.other_name(row, table));
    add(row, session, gpu, name, Detail::default())
}

/// They have one time and no thread. Their calls say which thread it was.
pub fn read_allocations(database: &Database, session: &mut Session) {
    let mut callers = HashMap::default();
    database.rows(ALLOCATIONS, |row| {
        let process = GlobalId::of(row, "globalPid").process();
        callers.insert((process, correlation(row)?), process);
        Some(())
    });
    if !callers.is_empty() {
        database.rows("CUPTI_ACTIVITY_KIND_RUNTIME", |row| {
            let thread = GlobalId::of(row, "globalTid");
            *callers.get_mut(&(thread.process(), correlation(row)?))? = thread;
            Some(())
        });
    }
    database.records(ALLOCATIONS, |row| {
        let (time_ns, process) =
            (session.time(row, "start")?, GlobalId::of(row, "globalPid").process());
        let name = [ALLOCATE, FREE].get(row.number::<usize>("memoryOperationType")?)?;
        let agent = match row.int("memKind").and_then(side_of_memory) {
            Some(AgentKind::Cpu) => session.agent(process, AgentKind::Cpu, 0),
            _ => own_gpu(row, session)?,
        };
        let detail = Detail {
            correlation: correlation(row),
            bytes: row.number("bytes"),
            address: row.bits("address"),
            agent: Some(agent),
            ..Detail::default()
        };
        let caller = detail.correlation.and_then(|id| callers.get(&(process, id)));
        let lane = session.thread(*caller.unwrap_or(&process));
        let name = session.builder.name(Domain::MemoryAllocation, name.as_bytes());
        session.span(lane, name, (time_ns, time_ns), 0, &detail);
        Some(())
    });
}
