//! Reads rocmProfileData's `.rpd`. Its tables are called `rocpd_*` too, but are not rocprofv3's.

use foldhash::HashMap;
use longpole_trace::{
    AgentKind, Argument, Builder, Counter, Detail, Domain, LaneId, Name, ProcessId, Value, text,
};

use super::database::{Database, Strings};
use super::roctracer::{self, Direction, Operation};
use super::row::Row;

pub fn recognise(database: &Database) -> bool {
    database.has("rocpd_api") || database.has("rocpd_op")
}

struct Launch {
    /// In workgroups, or for some functions in work-items.
    grid: [Option<u64>; 3],
    workgroup: [Option<u32>; 3],
    shared_bytes: Option<u32>,
    scratch_bytes: Option<u32>,
    kernel_name: Option<i64>,
}

struct Transfer {
    bytes: Option<u64>,
    source: Option<u64>,
    destination: Option<u64>,
    direction: Option<Direction>,
}

/// A call that caused work on a GPU.
#[derive(Default)]
struct Cause {
    operations: u32,
    lane: Option<LaneId>,
    grid_is_in_work_items: bool,
    launch: Option<Box<Launch>>,
    transfer: Option<Box<Transfer>>,
}

struct Reader<'a> {
    builder: &'a mut Builder,
    strings: Strings,
    /// Schema 3 keeps the calls' arguments apart.
    argument_strings: Option<Strings>,
    causes: HashMap<i64, Cause>,
    call_of_operation: HashMap<i64, i64>,
    /// Each process numbers its rows from its own multiple of 2^32.
    process_of_session: HashMap<i64, ProcessId>,
}

pub fn read(database: &Database, builder: &mut Builder) {
    let mut reader = Reader {
        builder,
        strings: database.strings("rocpd_string", "string"),
        argument_strings: database
            .has("rocpd_ustring")
            .then(|| database.strings("rocpd_ustring", "string")),
        causes: HashMap::default(),
        call_of_operation: HashMap::default(),
        process_of_session: HashMap::default(),
    };
    database.rows("rocpd_api_ops", |row| reader.link(row));
    database.rows("rocpd_kernelapi", |row| reader.launch(row));
    database.rows("rocpd_copyapi", |row| reader.transfer(row));
    database.records("rocpd_api", |row| reader.call(row));
    database.records("rocpd_op", |row| reader.operation(row));
    database.records("rocpd_monitor", |row| reader.reading(row));
}

impl Reader<'_> {
    fn link(&mut self, row: &Row) -> Option<()> {
        let call = row.int("api_id")?;
        self.call_of_operation.insert(row.int("op_id")?, call);
        let cause = self.causes.entry(call).or_default();
        cause.operations = cause.operations.saturating_add(1);
        Some(())
    }

    fn launch(&mut self, row: &Row) -> Option<()> {
        self.causes.get_mut(&row.int("api_ptr_id")?)?.launch = Some(Box::new(Launch {
            grid: ["gridX", "gridY", "gridZ"].map(|size| row.number(size)),
            workgroup: ["workgroupX", "workgroupY", "workgroupZ"].map(|size| row.number(size)),
            shared_bytes: row.number("groupSegmentSize"),
            scratch_bytes: row.number("privateSegmentSize"),
            kernel_name: row.int("kernelName_id"),
        }));
        Some(())
    }

    fn transfer(&mut self, row: &Row) -> Option<()> {
        let area = || row.number::<u64>("width")?.checked_mul(row.number("height")?);
        let size = row.number("size");
        self.causes.get_mut(&row.int("api_ptr_id")?)?.transfer = Some(Box::new(Transfer {
            bytes: size.filter(|&size| size > 0).or_else(area).or(size),
            source: row.bits("src"),
            destination: row.bits("dst"),
            // Functions that have no such parameter leave it 0.
            direction: row.int("kind").filter(|&kind| kind != 0).and_then(roctracer::direction),
        }));
        Some(())
    }

    fn call(&mut self, row: &Row) -> Option<()> {
        let (id, start_ns, end_ns) = (row.int("id")?, row.int("start")?, row.int("end")?);
        let function = self.strings.of(row, "apiName_id")?;
        let arguments = self.argument_strings.as_ref().unwrap_or(&self.strings).of(row, "args_id");
        let process = self.builder.process("", row.number("pid").unwrap_or(0));
        self.process_of_session.entry(id >> 32).or_insert(process);
        let lane = self.builder.thread(process, row.number("tid").unwrap_or(0));
        if let Some(cause) = self.causes.get_mut(&id) {
            cause.lane = Some(lane);
            cause.grid_is_in_work_items =
                matches!(function, b"hipExtModuleLaunchKernel" | b"hipHccModuleLaunchKernel");
        }
        let mut detail = Detail { correlation: Some(id as u64), ..Detail::default() };
        let name = if function == b"UserMarker" {
            self.builder.name(Domain::Marker, arguments?)
        } else {
            detail.arguments = parse_arguments(arguments.unwrap_or_default(), self.builder);
            match domain_of(function) {
                Some(domain) => self.builder.name(domain, function),
                None => {
                    let scope = self.strings.of(row, "domain_id").map(text::from_bytes);
                    self.builder.full_name(Name { scope, ..Name::plain(Domain::Other, function) })
                }
            }
        };
        self.builder.span(lane, name, start_ns, end_ns, Some(&detail));
        Some(())
    }

    fn operation(&mut self, row: &Row) -> Option<()> {
        let (id, start_ns, end_ns) = (row.int("id")?, row.int("start")?, row.int("end")?);
        let call = self.call_of_operation.get(&id).copied();
        let caller = call.and_then(|call| self.causes.get(&call)?.lane);
        let caller = caller.map(|lane| self.builder.catalog.lanes[lane].clone());
        let process = caller.as_ref().map_or_else(|| self.process_of_row(id), |lane| lane.process);
        let mut detail = Detail {
            correlation: call.map(|call| call as u64),
            thread: caller.map(|lane| lane.number),
            ..Detail::default()
        };

        let kind = self.strings.of(row, "opType_id")?;
        let mut label = self.strings.of(row, "description_id")?;
        let mut operation = Operation::of(kind);
        match (operation, call.and_then(|call| self.causes.get(&call))) {
            (
                Operation::Kernel,
                Some(Cause { launch: Some(launch), grid_is_in_work_items, .. }),
            ) => {
                launch.describe(*grid_is_in_work_items, &mut detail);
                if label.is_empty() {
                    label = launch.kernel_name.and_then(|id| self.strings.get(id)).unwrap_or(label);
                }
            }
            (
                Operation::Copy(_) | Operation::Fill,
                Some(Cause { transfer: Some(transfer), operations, .. }),
            ) => {
                // The size is the call's, and how it was split is not known.
                detail.bytes = transfer.bytes.filter(|_| *operations == 1);
                (detail.source_address, detail.address) = (transfer.source, transfer.destination);
                if operation == Operation::Copy(None) {
                    operation = Operation::Copy(transfer.direction);
                }
            }
            _ => {}
        }

        let gpu = self.builder.agent("", AgentKind::Gpu, row.device("gpuId")?);
        let label = if label.is_empty() { kind } else { label };
        let name = operation.describe(label, gpu, &mut detail, self.builder);
        let lane = self.builder.work_lane(process, gpu, None, row.bits("queueId"));
        self.builder.span(lane, name, start_ns, end_ns, Some(&detail));
        Some(())
    }

    fn process_of_row(&mut self, id: i64) -> ProcessId {
        let only = || self.process_of_session.values().min();
        let known = self.process_of_session.get(&(id >> 32)).or_else(only).copied();
        known.unwrap_or_else(|| self.builder.process("", 0))
    }

    /// The monitor numbers GPUs as rocm-smi does, and operations as the driver does. So a reading
    /// has its device in its name, and no agent.
    fn reading(&mut self, row: &Row) -> Option<()> {
        let (kind, device) = (row.text("deviceType")?, row.int("deviceId")?);
        let name = format!("{} of {kind} {device}", row.text("monitorType")?);
        let (time_ns, value) = (row.int("start")?, row.float("value")?);
        let name = self.builder.name(Domain::Counter, name.as_bytes());
        let process = self.process_of_row(row.int("id")?);
        self.builder.event(&Counter { name, process, agent: None, time_ns, value });
        Some(())
    }
}

impl Launch {
    fn describe(&self, grid_is_in_work_items: bool, detail: &mut Detail) {
        [detail.grid_x, detail.grid_y, detail.grid_z] = [0, 1, 2].map(|axis| {
            let unit = if grid_is_in_work_items { 1 } else { self.workgroup[axis]? };
            self.grid[axis]?.checked_mul(unit.into())
        });
        [detail.workgroup_x, detail.workgroup_y, detail.workgroup_z] = self.workgroup;
        (detail.shared_bytes, detail.scratch_bytes) = (self.shared_bytes, self.scratch_bytes);
    }
}

fn domain_of(function: &[u8]) -> Option<Domain> {
    let families = [
        ("hip", Domain::HipApi),
        ("__hip", Domain::HipApi),
        ("cuda", Domain::CudaApi),
        ("cu", Domain::CudaApi),
        ("nccl", Domain::RcclApi),
    ];
    // The capital tells `hipMalloc` from `hipblasSgemm`.
    let is_of = |prefix: &str| {
        function
            .strip_prefix(prefix.as_bytes())
            .and_then(<[u8]>::first)
            .is_some_and(u8::is_ascii_uppercase)
    };
    let family = families.into_iter().find(|(prefix, _)| is_of(prefix)).map(|(_, domain)| domain);
    family.or(function.starts_with(b"hsa_").then_some(Domain::HsaApi))
}

/// They read `size=8 | stream = 0x0`. Any other text is one argument.
fn parse_arguments(arguments: &[u8], builder: &mut Builder) -> Option<Vec<Argument>> {
    let arguments = Some(text::from_bytes(arguments)).filter(|text| !text.is_empty())?;
    let pairs: Option<Vec<_>> = arguments.split(" | ").map(|pair| pair.split_once('=')).collect();
    let argument = |(name, value): (&str, &str)| {
        Argument::untyped(builder.text(name.trim().as_bytes()), Value::from_text(value.trim()))
    };
    Some(pairs.unwrap_or_else(|| vec![("args", &arguments)]).into_iter().map(argument).collect())
}
