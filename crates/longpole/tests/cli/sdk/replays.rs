//! What rocprofv3 recorded on real GPUs goes through the double, and must come out as it was.

use std::collections::BTreeMap;

use longpole_trace::{AgentId, AgentKind, Detail, Domain, Span};

use super::{LATER, ONE, Script, Spans, ZERO_6, install, warnings};
use crate::support::{Report, Work};

crate::tests![
    calls_come_with_their_arguments_and_work,
    a_system_trace_of_rocm_6_4,
    a_training_run_keeps_every_kernel,
    memory_peaks_where_it_did,
    scratch_memory_and_the_libraries_calls,
];

const WORK: [Domain; 4] =
    [Domain::Kernel, Domain::MemoryCopy, Domain::MemoryAllocation, Domain::ScratchMemory];

fn table(domain: Domain, function: &str) -> Option<&'static str> {
    Some(match domain {
        Domain::HipApi if function.starts_with("__") => "HIP_COMPILER_API",
        Domain::HipApi => "HIP_RUNTIME_API",
        Domain::HsaApi if function.starts_with("hsa_amd") => "HSA_AMD_EXT_API",
        Domain::HsaApi => "HSA_CORE_API",
        Domain::RcclApi => "RCCL_API",
        Domain::RocdecodeApi => "ROCDECODE_API",
        Domain::RocjpegApi => "ROCJPEG_API",
        _ => return None,
    })
}

impl Spans {
    /// A free has an agent that does not exist, as in rocprofv3's JSON.
    fn handle(agent: Option<AgentId>) -> u64 {
        agent.map_or(u64::MAX, |agent| 500 + u64::from(agent.0))
    }

    /// Demanglers differ in how they spell a template's numbers.
    fn symbol(&self, span: &Span) -> &str {
        let raw = self.trace.catalog.names[span.name].raw.as_deref();
        raw.map_or(self.name(span), |raw| str::from_utf8(raw).unwrap())
    }

    fn work_line(&self, (span, detail): &(Span, Detail)) -> String {
        let (catalog, size) = (&self.trace.catalog, |size: Option<u32>| size.map(u64::from));
        let (name, agent) = (&catalog.names[span.name], Some(Self::handle(detail.agent)));
        let (kind, operation, rest) = match name.domain {
            Domain::Kernel => {
                let mut rest = vec![
                    Some(Self::handle(catalog.lanes[span.lane].agent)),
                    detail.queue,
                    detail.kernel_id,
                ];
                rest.extend([
                    detail.dispatch,
                    size(detail.scratch_bytes),
                    size(detail.shared_bytes),
                ]);
                rest.extend(
                    [detail.workgroup(), detail.grid()].into_iter().flatten().flatten().map(Some),
                );
                ("KERNEL_DISPATCH", "done", rest)
            }
            Domain::MemoryCopy => (
                "MEMORY_COPY",
                &*name.name,
                vec![agent, Some(Self::handle(detail.source_agent)), detail.bytes],
            ),
            Domain::MemoryAllocation => {
                ("MEMORY_ALLOCATION", &*name.name, vec![agent, detail.address, detail.bytes])
            }
            _ => (
                "SCRATCH_MEMORY",
                &*name.name,
                vec![agent, detail.queue, size(detail.scratch_flags), detail.bytes],
            ),
        };
        let rest: String = rest.iter().map(|number| format!("|{}", number.unwrap_or(0))).collect();
        let (correlation, start, end) =
            (detail.correlation.unwrap_or(0), span.start_ns + LATER, span.end_ns + LATER);
        format!("{kind}|{operation}|{correlation}|{start}|{end}{rest}")
    }

    /// Calls nest as they did, one thread after another, and work comes inside the call that caused it.
    fn script(&self) -> Script {
        let (catalog, mut script) = (&self.trace.catalog, Script::default());
        for (id, agent) in catalog.agents.iter() {
            let architecture = if agent.kind == AgentKind::Cpu { "CPU" } else { "gfx942" };
            script.add(&format!("agent|{}|{}|{architecture}", Self::handle(Some(id)), 10 + id.0));
        }
        script.add("hsa");
        let kernels: BTreeMap<_, _> =
            self.of(Domain::Kernel).map(|it| (it.1.kernel_id.unwrap(), it)).collect();
        for (id, (span, detail)) in kernels {
            let symbol = self.symbol(span);
            let [vector, accum, scalar] =
                [detail.registers, detail.accum_registers, detail.scalar_registers]
                    .map(Option::unwrap_or_default);
            script.add(&format!("symbol|{id}|{symbol}|{vector}|{accum}|{scalar}"));
        }
        let mut work = BTreeMap::<_, Vec<_>>::new();
        for piece in WORK.into_iter().flat_map(|domain| self.of(domain)) {
            work.entry(piece.1.correlation).or_default().push(self.work_line(piece));
        }
        let mut calls: Vec<_> = self.all.iter().collect();
        calls.sort_by_key(|(span, _)| (span.lane, span.start_ns, -span.end_ns));
        let mut open = Vec::<&(Span, Detail)>::new();
        let exit = |(_, detail): &(Span, Detail)| format!("exit|{}", detail.result.unwrap_or(0));
        for call @ (span, detail) in calls {
            let function = self.name(span);
            let Some(table) = table(catalog.names[span.name].domain, function) else { continue };
            while let Some(ended) =
                open.pop_if(|(outer, _)| outer.lane != span.lane || outer.end_ns <= span.start_ns)
            {
                script.add(&exit(ended));
            }
            let arguments = detail.arguments.iter().flatten();
            let arguments: String =
                arguments.map(|it| format!("|{}|Pv|{}", it.name, it.value)).collect();
            script.add(&format!(
                "enter|{table}|{function}|{}{arguments}",
                detail.correlation.unwrap()
            ));
            work.remove(&detail.correlation).iter().flatten().for_each(|line| _ = script.add(line));
            open.push(call);
        }
        open.into_iter()
            .rev()
            .map(exit)
            .chain(work.into_values().flatten())
            .for_each(|line| _ = script.add(&line));
        script
    }

    /// All that a file tells of its work, but the correlation ids.
    fn work(&self, shift: i64) -> Vec<String> {
        let catalog = &self.trace.catalog;
        let line = |(span, it): &(Span, Detail)| {
            let kinds = [it.agent, it.source_agent]
                .map(|agent| agent.map(|agent| catalog.agents[agent].kind));
            let sizes = [it.shared_bytes, it.scratch_bytes, it.scratch_flags];
            let registers = [it.registers, it.accum_registers, it.scalar_registers]
                .map(Option::unwrap_or_default);
            let is_copy = catalog.names[span.name].domain == Domain::MemoryCopy;
            let numbers = [
                it.bytes.filter(|&bytes| bytes > 0),
                it.address.filter(|_| !is_copy),
                it.dispatch,
                it.kernel_id,
                it.queue,
            ];
            let times = (span.start_ns - shift, span.end_ns - shift);
            format!(
                "{} {times:?} {kinds:?} {sizes:?} {registers:?} {numbers:?} {:?} {:?}",
                self.symbol(span),
                it.grid(),
                it.workgroup()
            )
        };
        let mut lines: Vec<_> =
            WORK.into_iter().flat_map(|domain| self.of(domain)).map(line).collect();
        lines.sort();
        lines
    }

    fn calls(&self) -> BTreeMap<u64, (Domain, &str)> {
        let calls = self.all.iter().map(|(span, detail)| {
            (detail.correlation, self.trace.catalog.names[span.name].domain, self.name(span))
        });
        calls
            .filter(|it| table(it.1, it.2).is_some())
            .map(|(id, domain, name)| (id.unwrap(), (domain, name)))
            .collect()
    }
}

/// Checks that the calls and the work are the same.
#[track_caller]
fn replay(work: &Work, real: &Spans, release: u32) -> (Report, Spans) {
    install(work, release);
    let report = real.script().trace(work, "--sys-trace");
    let ours = Spans::recorded(work);
    assert_eq!((report.lost(), &*warnings(&report)), (0, ""));
    assert_eq!(ours.calls(), real.calls());
    let (recorded, expected) = (ours.work(LATER), real.work(0));
    assert_eq!(recorded.len(), expected.len());
    recorded.iter().zip(&expected).for_each(|(recorded, expected)| assert_eq!(recorded, expected));
    (report, ours)
}

fn gpu_peak(report: &Report) -> u64 {
    let gpus = report.list("memory").iter().filter(|row| row["kind"] == "GPU");
    gpus.map(|row| row["peak_bytes"].as_u64().unwrap()).max().unwrap()
}

fn calls_come_with_their_arguments_and_work(work: &Work) {
    let real = Spans::real("v3-json-pftrace-wqe/wqe_results.json.gz");
    let arguments = |spans: &Spans| -> Vec<_> {
        let all =
            spans.of(Domain::HipApi).flat_map(|(_, detail)| detail.arguments.iter().flatten());
        all.map(|it| format!("{}={}", it.name, it.value).replace("DeviceToHost", "2")).collect()
    };
    let causes = |spans: &Spans| {
        Vec::from_iter(WORK.iter().flat_map(|&domain| spans.of(domain)).map(|it| it.1.correlation))
    };
    for release in [ONE, ZERO_6] {
        let (report, ours) = replay(work, &real, release);
        let counts = ["HIP_API", "KERNEL_DISPATCH", "MEMORY_ALLOCATION"]
            .map(|it| report.domain(it)["calls"].clone());
        assert_eq!((counts, gpu_peak(&report) >> 10), ([14, 5, 9].map(Into::into), 1024));
        assert_eq!(arguments(&ours), arguments(&real));
        assert_eq!(causes(&ours), causes(&real));
    }
}

fn a_system_trace_of_rocm_6_4(work: &Work) {
    let files = [
        "agent_info",
        "hip_api_trace",
        "hsa_api_trace",
        "kernel_trace",
        "memory_allocation_trace",
        "memory_copy_trace",
    ];
    let mut real =
        Spans::real_files(&files.map(|kind| format!("v3-csv-pftrace-systrace/output_{kind}.csv")));
    // The file's one kernel has its queue as its lane.
    real.all.iter_mut().filter(|it| it.1.dispatch.is_some()).for_each(|it| it.1.queue = Some(1));
    let (report, ours) = replay(work, &real, ZERO_6);
    let domains = ["HSA_API", "HIP_API", "KERNEL_DISPATCH", "MEMORY_COPY", "MEMORY_ALLOCATION"];
    assert_eq!(domains.map(|it| report.domain(it)["calls"].clone()), [681, 48, 1, 3, 18]);
    assert_eq!(gpu_peak(&report) >> 10, 3648);
    // rocprofv3 gives these the id of an HSA call.
    let causes = |spans: &Spans| -> Vec<_> {
        let calls = spans.calls();
        spans
            .of(Domain::MemoryCopy)
            .map(|(_, detail)| calls[&detail.correlation.unwrap()].0)
            .collect()
    };
    assert_eq!((causes(&real), causes(&ours)), (vec![Domain::HsaApi; 3], vec![Domain::HipApi; 3]));
}

fn a_training_run_keeps_every_kernel(work: &Work) {
    let (report, _) = replay(work, &Spans::real("v3-json-training"), ONE);
    assert_eq!(report.domain("KERNEL_DISPATCH")["calls"], 43915);
}

fn memory_peaks_where_it_did(work: &Work) {
    let (report, _) = replay(work, &Spans::real("v3-csv-markers-alloc"), ONE);
    assert_eq!(
        (gpu_peak(&report), &report.domain("MEMORY_COPY")["calls"]),
        (7035953468, &10851.into())
    );
}

fn scratch_memory_and_the_libraries_calls(work: &Work) {
    let cases = [
        (
            "v3-csv-llama-decode/llama-q8_0-f16-kv-decode_scratch_memory_trace.csv",
            "SCRATCH_MEMORY",
            ONE,
        ),
        ("v3-csv-doc-excerpts/scratch_memory_trace.csv", "SCRATCH_MEMORY", ZERO_6),
        ("v3-csv-doc-excerpts/rccl_trace.csv", "RCCL_API", ZERO_6),
        ("v3-csv-doc-excerpts/rocdecode_api_trace.csv", "ROCDECODE_API", ONE),
        ("v3-csv-doc-excerpts/rocdecode_api_trace.csv", "ROCDECODE_API", ZERO_6),
        ("v3-csv-doc-excerpts/rocjpeg_api_trace.csv", "ROCJPEG_API", ONE),
    ];
    for (file, domain, release) in cases {
        let rows =
            std::fs::read_to_string(crate::support::real_trace(file)).unwrap().lines().count() - 1;
        let (report, _) = replay(work, &Spans::real(file), release);
        assert_eq!(report.domain(domain)["calls"], rows, "{file}");
    }
}
