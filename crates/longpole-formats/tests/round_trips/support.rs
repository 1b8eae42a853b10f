//! Random traces with awkward names, and a form in which two traces can be compared.

use std::fs;
use std::path::Path;

use longpole_formats::{Error, Export, Output, OutputFormat, find, rocprofv3};
use longpole_trace::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

pub fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..ProptestConfig::default() }
}

const NAMES: [&[u8]; 12] = [
    b"plain",
    b"void k<float, 2>(float*, char const*)",
    b"say \"hi\", \"\"twice\"\"",
    b"\"quoted\"",
    b"two\nlines\r\nand;a\ttab",
    b"\x01\x1b[2J\0\x7f",
    b"caf\xc3\xa9 \xff\xfe",
    b"=cmd|' /C calc'!A0",
    b"'=guarded",
    b"back\\slash\\",
    b" 42 ",
    b"'); drop table x; --",
];

/// One record's choices: its domain, name, process, lane, start, length, and a number for details.
pub type Seed = (usize, usize, u32, u64, i64, i64, u32);

pub fn seed_of(domain: Domain) -> usize {
    rocprofv3::span_domains().position(|other| other == domain).unwrap()
}

pub fn seeds() -> impl Strategy<Value = Vec<Seed>> {
    let domains = rocprofv3::span_domains().count();
    prop::collection::vec(
        (0..domains, 0..NAMES.len(), 0u32..2, 0u64..2, 0i64..300, 0i64..60, 1u32..5000),
        1..120,
    )
}

/// Two processes on one host with a CPU and two GPUs. Spans overlap freely, and some take no time.
/// Each kernel also has a counter and a PC sample.
pub fn build(seeds: &[Seed]) -> Trace {
    // Past what a double holds exactly.
    const EPOCH_NS: i64 = 1_700_000_000_123_456_789;
    let mut builder = Builder::default();
    let kinds = [(AgentKind::Cpu, 0), (AgentKind::Gpu, 0), (AgentKind::Gpu, 1)];
    let [cpu, gpus @ ..] = kinds.map(|(kind, index)| builder.agent("node", kind, index));
    for (id, &(domain, name, process, lane, start, length, number)) in (1u64..).zip(seeds) {
        let domain = rocprofv3::span_domains().nth(domain).unwrap();
        let pid = 100 * (process + 1);
        let (process, tid) = (builder.process("node", pid), u64::from(pid) + lane);
        let (gpu, text, big) = (gpus[number as usize % 2], NAMES[name], u64::from(number));
        let (start_ns, end_ns) = (EPOCH_NS + start, EPOCH_NS + start + length);
        let linked = Detail { correlation: Some(id), ..Detail::default() };
        let launched = Detail { thread: Some(tid), ..linked.clone() };
        let address = Some(0xffff_8000_0000_0000 + big % 4 * 256);
        let (name, detail) = match domain {
            Domain::Kernel => (text, kernel(id, number, name, launched)),
            Domain::MemoryCopy => (
                copy_name(AgentKind::Cpu, AgentKind::Gpu).as_bytes(),
                Detail { bytes: Some(big), source_agent: Some(cpu), agent: Some(gpu), ..launched },
            ),
            Domain::MemorySet => (MEMORY_SET.as_bytes(), Detail { bytes: Some(big), ..launched }),
            Domain::MemoryAllocation => match name % 4 {
                which @ (0 | 1) => (
                    [ALLOCATE, VIRTUAL_ALLOCATE][which].as_bytes(),
                    Detail { bytes: Some(big), address, agent: Some(gpu), ..linked },
                ),
                which => ([FREE, VIRTUAL_FREE][which - 2].as_bytes(), Detail { address, ..linked }),
            },
            Domain::ScratchMemory => (
                &b"SCRATCH_MEMORY_ALLOC"[..],
                Detail {
                    bytes: Some(big),
                    agent: Some(gpu),
                    queue: Some(2),
                    scratch_flags: Some(1),
                    ..linked
                },
            ),
            Domain::HipApi | Domain::CudaApi => (
                text,
                Detail {
                    arguments: Some(arguments(number, text)),
                    result: Some(i64::from(number % 3)),
                    ..linked
                },
            ),
            _ => (text, linked),
        };
        let lane = match domain {
            Domain::Kernel
            | Domain::MemoryCopy
            | Domain::MemorySet
            | Domain::GpuMarker
            | Domain::Synchronization => builder.gpu_lane(process, gpu, LaneKind::Stream, lane + 1),
            _ => builder.thread(process, tid),
        };
        let name = builder.name(domain, name);
        builder.span(lane, name, start_ns, end_ns, Some(&detail));
        if domain == Domain::Kernel {
            add_measurements(
                &mut builder,
                process,
                gpu,
                Span::new(lane, name, start_ns, end_ns),
                &detail,
            );
        }
    }
    builder.finish("the test")
}

fn kernel(id: u64, number: u32, name: usize, launched: Detail) -> Detail {
    Detail {
        grid_x: Some(u64::from(number) * 64),
        grid_y: Some(6),
        grid_z: Some(1),
        workgroup_x: Some(64),
        workgroup_y: Some(2),
        workgroup_z: Some(1),
        registers: Some(8 * name as u32),
        accum_registers: Some(4),
        scalar_registers: Some(16),
        shared_bytes: Some(number % 4 * 512),
        scratch_bytes: Some(number % 3),
        queue: Some(3),
        dispatch: Some(id),
        kernel_id: Some(name as u64 + 1),
        ..launched
    }
}

fn arguments(number: u32, text: &[u8]) -> Vec<Argument> {
    let values = [
        ("count", "int", Value::Int(-i64::from(number))),
        ("size", "unsigned long", Value::Uint(u64::MAX - u64::from(number))),
        ("scale", "double", Value::Float(f64::from(number) / 8.0)),
        ("wait", "bool", Value::Bool(number > 2000)),
        ("ptr", "void*", Value::Pointer(0x7f00_0000_0000 + u64::from(number))),
        ("label", "char const*", Value::Text(text::from_bytes(text))),
    ];
    values
        .map(|(name, declared, value)| Argument {
            name: name.into(),
            declared_type: Some(declared.into()),
            value,
        })
        .into()
}

fn add_measurements(
    builder: &mut Builder,
    process: ProcessId,
    gpu: AgentId,
    kernel: Span,
    detail: &Detail,
) {
    let name = builder.name(Domain::Counter, b"SQ_WAVES");
    builder.event(&DispatchCounter {
        name,
        value: kernel.duration_ns() as f64 / 4.0,
        kernel: kernel.name,
        process,
        agent: Some(gpu),
        start_ns: Some(kernel.start_ns),
        end_ns: Some(kernel.end_ns),
        grid_size: detail.grid().map(|sizes| sizes.iter().product()),
        workgroup_size: Some(128),
        correlation: detail.correlation,
        dispatch: detail.dispatch,
        kernel_id: detail.kernel_id,
        queue: detail.queue,
        thread: detail.thread,
        shared_bytes: detail.shared_bytes,
        scratch_bytes: detail.scratch_bytes,
        registers: detail.registers,
        accum_registers: detail.accum_registers,
        scalar_registers: detail.scalar_registers,
    });
    let is_stochastic = kernel.start_ns % 2 == 0;
    builder.event(&PcSample {
        process,
        method: if is_stochastic { SamplingMethod::Stochastic } else { SamplingMethod::HostTrap },
        time_ns: kernel.start_ns,
        dispatch: detail.dispatch,
        correlation: detail.correlation,
        exec_mask: Some(u64::MAX),
        instruction: Some("v_add_f32 v0, v1, v2".into()),
        source: Some("=a \"b\".hip:7".into()),
        issued: is_stochastic.then_some(false),
        instruction_type: is_stochastic
            .then(|| "ROCPROFILER_PC_SAMPLING_INSTRUCTION_TYPE_NO_INST".into()),
        stall_reason: is_stochastic
            .then(|| "ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_WAITCNT".into()),
        wave_count: is_stochastic.then_some(4),
        kernel: None,
        count: None,
    });
}

pub fn write(trace: &Trace, format: OutputFormat, folder: &Path) {
    let output = Output::new(&folder.join("out")).unwrap();
    format.write(&Export::new(trace), &output).unwrap();
    output.finish(&[]).unwrap();
}

pub fn read(path: &Path) -> Trace {
    let found = find(&[path.into()]).unwrap();
    Trace::merge(found.iter().map(|found| found.read().unwrap().trace).collect())
}

pub fn try_read(path: &Path) -> Result<Trace, Error> {
    Ok(find(&[path.into()])?[0].read()?.trace)
}

/// Makes the file first.
pub fn try_read_as(path: &Path, bytes: &[u8]) -> Result<Trace, Error> {
    // A file that is rewritten in place is flushed to the disk each time.
    let _ = fs::remove_file(path);
    fs::write(path, bytes).unwrap();
    try_read(path)
}

/// Also checks that the reader had nothing to complain of.
pub fn round_trip(trace: &Trace, format: OutputFormat) -> Trace {
    let folder = tempfile::tempdir().unwrap();
    write(trace, format, folder.path());
    let back = read(folder.path());
    assert_eq!(back.health, Health::default());
    back
}

/// A span with no ids in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Flat {
    pub domain: Domain,
    pub name: String,
    pub times: (i64, i64),
    pub pid: u32,
    pub lane: (LaneKind, u64),
    /// The lane's, the detail's and the detail's source.
    pub agents: [Option<String>; 3],
    pub detail: Detail,
}

/// Every span that `carried` keeps, after it has blanked what the format cannot hold.
pub fn flatten(trace: &Trace, carried: impl Fn(&mut Flat) -> bool) -> Vec<Flat> {
    let (catalog, mut spans) = (&trace.catalog, Vec::new());
    Batch::visit_in_order(trace.batches(), |span, detail| {
        let (name, lane) = (&catalog.names[span.name], &catalog.lanes[span.lane]);
        let mut detail = detail.cloned().unwrap_or_default();
        let agents = [lane.agent, detail.agent.take(), detail.source_agent.take()];
        spans.push(Flat {
            domain: name.domain,
            name: name.name.clone(),
            times: (span.start_ns, span.end_ns),
            pid: catalog.processes[lane.process].pid,
            lane: (lane.kind, lane.number),
            agents: agents.map(|agent| agent.map(|agent| catalog.agents[agent].label())),
            detail,
        });
        Ok::<(), longpole_trace::Error>(())
    })
    .unwrap();
    spans.retain_mut(carried);
    spans.sort_by_cached_key(|span| format!("{span:?}"));
    spans
}

/// The counters and the PC samples as sorted lines, with names in place of ids.
pub fn measurements(trace: &Trace) -> (Vec<String>, Vec<String>) {
    let catalog = &trace.catalog;
    let pid = |process| catalog.processes[process].pid;
    let counters = trace.rows::<DispatchCounter>().unwrap().into_iter().map(|row| {
        let names = [row.name, row.kernel].map(|name| &catalog.names[name].name);
        let place = (pid(row.process), row.agent.map(|agent| catalog.agents[agent].label()));
        let (name, kernel, process, agent) = Default::default();
        format!("{names:?} {place:?} {:?}", DispatchCounter { name, kernel, process, agent, ..row })
    });
    let samples = trace.rows::<PcSample>().unwrap().into_iter();
    let samples = samples
        .map(|row| format!("{} {:?}", pid(row.process), PcSample { process: ProcessId(0), ..row }));
    let (mut counters, mut samples): (Vec<_>, Vec<_>) = (counters.collect(), samples.collect());
    counters.sort();
    samples.sort();
    (counters, samples)
}
