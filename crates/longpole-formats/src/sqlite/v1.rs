//! Reads the database that rocprof v1 writes beside its CSV and JSON files.

use foldhash::HashMap;
use longpole_trace::{
    AgentId, AgentKind, Argument, Builder, Detail, DispatchCounter, Domain, Name, ProcessId, Span,
};

use super::database::Database;
use super::roctracer::Operation;
use super::row::{Row, parse_bits};
use crate::v1_text::{HSA_COPY, parse_arguments, without_number};

/// Early releases call the table of kernels `A`.
const KERNEL_TABLES: [&str; 2] = ["KERN", "A"];
/// Any other column of that table is a hardware counter.
const KERNEL_COLUMNS: &str = "Index KernelName gpu-id queue-id queue-index pid tid grd wgr lds scr vgpr \
    arch_vgpr accum_vgpr sgpr wave_size fbar sig obj DispatchNs BeginNs EndNs CompleteNs DurationNs";
/// HSA's calls are numbered from 1, as HIP's are.
const FIRST_HSA_CORRELATION: u64 = 1 << 31;

pub fn recognise(database: &Database) -> bool {
    let has_spans = |table| database.has_columns(table, &["BeginNs", "EndNs", "Name"]);
    let has_kernels = |table| database.has_columns(table, &["KernelName", "gpu-id"]);
    ["HIP", "HSA", "OPS", "COPY", "rocTX"].into_iter().any(has_spans)
        || KERNEL_TABLES.into_iter().any(has_kernels)
}

/// What a call says of the copy that it asks for.
#[derive(Clone, Copy)]
struct Request {
    correlation: u64,
    start_ns: i64,
    bytes: Option<u64>,
    source: Option<u64>,
    destination: Option<u64>,
}

struct Reader<'a> {
    builder: &'a mut Builder,
    requests: HashMap<(ProcessId, u64), Request>,
    /// In the order of the calls.
    hsa_requests: HashMap<ProcessId, Vec<Request>>,
    /// For copies that do not say which they used.
    first_gpu: HashMap<ProcessId, AgentId>,
    /// Stands for the pid in the early releases' tables, which have a section's number there.
    kernels_pid: u32,
    has_traced_kernels: bool,
}

pub fn read(database: &Database, builder: &mut Builder) {
    let mut reader = Reader {
        builder,
        requests: HashMap::default(),
        hsa_requests: HashMap::default(),
        first_gpu: HashMap::default(),
        kernels_pid: 0,
        has_traced_kernels: false,
    };
    let kernels =
        KERNEL_TABLES.into_iter().find(|table| database.has_columns(table, &["KernelName"]));
    if let Some(table) = kernels {
        database.rows(table, |row| row.number("pid").map(|pid| reader.kernels_pid = pid));
    }
    for (table, domain) in
        [("HIP", Domain::HipApi), ("HSA", Domain::HsaApi), ("KFD", Domain::Other)]
    {
        database.records(table, |row| reader.call(row, domain));
    }
    database.records("rocTX", |row| reader.marker(row));
    database.records("OPS", |row| reader.operation(row, false));
    if let Some(table) = kernels {
        let mut counters = database.columns(table);
        counters.retain(|column| !KERNEL_COLUMNS.split(' ').any(|known| known == column));
        database.records(table, |row| reader.kernel(row, &counters));
    }
    database.records("COPY", |row| reader.operation(row, true));
}

impl Reader<'_> {
    fn process(&mut self, row: &Row) -> ProcessId {
        let pid = row.number(if row.has("__section") { "pid" } else { "proc-id" });
        self.builder.process("", pid.unwrap_or(self.kernels_pid))
    }

    fn call(&mut self, row: &Row, domain: Domain) -> Option<()> {
        let (start_ns, end_ns, function) =
            (row.int("BeginNs")?, row.int("EndNs")?, row.bytes("Name")?);
        let process = self.process(row);
        let listed = row.text("args").unwrap_or_default();
        let (arguments, result) = parse_arguments(&listed, self.builder);
        let index = row.number::<u64>("Index");
        let correlation = match domain {
            Domain::HipApi => index,
            Domain::HsaApi => index.map(|index| FIRST_HSA_CORRELATION + index),
            _ => None,
        };
        if let Some(request) =
            correlation.and_then(|id| Request::of(function, &arguments, id, start_ns))
        {
            self.requests.insert((process, request.correlation), request);
            if domain == Domain::HsaApi {
                self.hsa_requests.entry(process).or_default().push(request);
            }
        }
        let name = match domain {
            Domain::Other => self
                .builder
                .full_name(Name { scope: Some("KFD".into()), ..Name::plain(domain, function) }),
            _ => self.builder.name(domain, function),
        };
        let lane = self.builder.thread(process, row.number("tid").unwrap_or(0));
        let arguments = (!arguments.is_empty()).then_some(arguments);
        let detail = Detail { correlation, arguments, result, ..Detail::default() };
        self.builder.span(lane, name, start_ns, end_ns, Some(&detail));
        Some(())
    }

    fn marker(&mut self, row: &Row) -> Option<()> {
        let (start_ns, end_ns) = (row.int("BeginNs")?, row.int("EndNs")?);
        let name = self.builder.name(Domain::Marker, row.bytes("Name")?);
        let process = self.process(row);
        let lane = self.builder.thread(process, row.number("tid").unwrap_or(0));
        // The tool gives a mark one nanosecond, and puts start/stop ranges on lane 0.
        let end_ns = if end_ns.checked_sub(start_ns) == Some(1) { start_ns } else { end_ns };
        let flags = if row.int("__lane") == Some(0) { Span::UNNESTED } else { 0 };
        self.builder.flagged_span(lane, name, (start_ns, end_ns), flags, None);
        Some(())
    }

    fn operation(&mut self, row: &Row, is_copy: bool) -> Option<()> {
        let (start_ns, end_ns) = (row.int("BeginNs")?, row.int("EndNs")?);
        let label = without_number(unquoted(row.bytes("Name")?));
        let operation = match Operation::of(label) {
            Operation::Kernel if is_copy => Operation::Copy(None),
            operation => operation,
        };
        self.has_traced_kernels |= operation == Operation::Kernel;
        let process = self.process(row);
        let gpu = self.gpu(process, row.device("dev-id"));
        let (index, is_hsa_copy) = (row.number::<u64>("Index"), label == HSA_COPY.as_bytes());
        let request = index.and_then(|index| match is_hsa_copy {
            true => self.hsa_request(process, index).filter(|request| request.start_ns <= start_ns),
            false => self.requests.get(&(process, index)).copied(),
        });
        let stream = row.number("stream-id");
        let queue = row.number("queue-id");
        let mut detail = Detail {
            correlation: if is_hsa_copy {
                request.map(|request| request.correlation)
            } else {
                index
            },
            thread: row.number("tid").filter(|&tid| tid != 0),
            queue: stream.and(queue),
            ..Detail::default()
        };
        if let Some(request) = request.filter(|_| operation != Operation::Kernel) {
            (detail.bytes, detail.source_address, detail.address) =
                (request.bytes, request.source, request.destination);
        }
        let name = operation.describe(label, gpu, &mut detail, self.builder);
        let lane = self.builder.work_lane(process, gpu, stream, queue);
        self.builder.span(lane, name, start_ns, end_ns, Some(&detail));
        Some(())
    }

    /// A copy's index is its call's in later releases, and counts the copies in earlier ones.
    fn hsa_request(&self, process: ProcessId, index: u64) -> Option<Request> {
        let by_order = || self.hsa_requests.get(&process)?.get(usize::try_from(index).ok()?);
        self.requests.get(&(process, FIRST_HSA_CORRELATION + index)).or_else(by_order).copied()
    }

    fn gpu(&mut self, process: ProcessId, index: Option<u32>) -> AgentId {
        let known = self.first_gpu.get(&process).copied().filter(|_| index.is_none());
        let gpu =
            known.unwrap_or_else(|| self.builder.agent("", AgentKind::Gpu, index.unwrap_or(0)));
        self.first_gpu.entry(process).or_insert(gpu);
        gpu
    }

    /// If `OPS` has the kernels too, rocprof's statistics are of those, and these add only counters.
    fn kernel(&mut self, row: &Row, counters: &[String]) -> Option<()> {
        let kernel = self.builder.name(Domain::Kernel, unquoted(row.bytes("KernelName")?));
        let process = self.builder.process("", row.number("pid").unwrap_or(0));
        let gpu = self.gpu(process, row.device("gpu-id"));
        let times = row.int("BeginNs").zip(row.int("EndNs"));
        let launch = DispatchCounter {
            kernel,
            process,
            agent: Some(gpu),
            start_ns: times.map(|times| times.0),
            end_ns: times.map(|times| times.1),
            grid_size: row.number("grd"),
            workgroup_size: row.number("wgr"),
            dispatch: row.number("Index"),
            queue: row.number("queue-id"),
            thread: row.number("tid"),
            shared_bytes: row.number("lds"),
            scratch_bytes: row.number("scr"),
            registers: row.number("arch_vgpr").or(row.number("vgpr")),
            accum_registers: row.number("accum_vgpr"),
            scalar_registers: row.number("sgpr"),
            ..DispatchCounter::default()
        };
        let values: Vec<_> =
            counters.iter().filter_map(|name| Some((name, row.float(name)?))).collect();
        for &(name, value) in &values {
            let name = self.builder.name(Domain::Counter, name.as_bytes());
            self.builder.event(&DispatchCounter { name, value, ..launch.clone() });
        }
        let Some((start_ns, end_ns)) = times.filter(|_| !self.has_traced_kernels) else {
            return (self.has_traced_kernels || !values.is_empty()).then_some(());
        };
        let lane = self.builder.work_lane(process, gpu, None, launch.queue);
        self.builder.span(lane, kernel, start_ns, end_ns, Some(&launch.launch_detail()));
        Some(())
    }
}

impl Request {
    fn of(
        function: &[u8],
        arguments: &[Argument],
        correlation: u64,
        start_ns: i64,
    ) -> Option<Self> {
        let [bytes, source, destination] = match function {
            b"hsa_amd_memory_async_copy" | b"hsa_amd_memory_async_copy_on_engine" => {
                ["4", "2", "0"]
            }
            b"hsa_amd_memory_async_copy_rect" => [""; 3],
            _ if function.starts_with(b"hipMemcpy") || function.starts_with(b"hipMemset") => {
                ["sizeBytes", "src", "dst"]
            }
            _ => return None,
        }
        .map(|name| {
            parse_bits(
                &arguments.iter().find(|argument| *argument.name == *name)?.value.to_string(),
            )
        });
        Some(Self { correlation, start_ns, bytes, source, destination })
    }
}

fn unquoted(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"\"").and_then(|name| name.strip_suffix(b"\"")).unwrap_or(name)
}
