//! A long run is followed a window at a time, which must give the path that all of it at once does.

use longpole_analysis::path::{CriticalPath, Question};
use longpole_trace::{AgentKind, Batch, Builder, Detail, Domain, Error, LaneKind, Spans, Trace};

use super::Linked;
use super::simulated::long_runs;
use crate::support::{Work, in_tests, real_trace};

crate::tests![
    of_simulated_runs,
    of_work_that_is_queued_for_long,
    of_our_recordings,
    of_other_tools_traces
];

/// Windows then have margins of 32 calls and kernels, and slabs 256 links.
const STRIDE: usize = 256;

/// A window can end only where a batch does.
fn in_small_batches(mut trace: Trace) -> Trace {
    let mut all = Vec::new();
    for (process, _) in trace.catalog.processes.iter() {
        let batches = trace.batches().iter().filter(|batch| batch.process == process);
        let mut spans = Vec::new();
        Batch::visit_in_order(batches, |span, detail| {
            spans.push((*span, detail.cloned()));
            Ok::<(), Error>(())
        })
        .unwrap();
        all.push((process, spans));
    }
    trace.edit_spans(|_| false, |_, _, _| false).unwrap();
    for (process, spans) in all {
        for some in spans.chunks(23) {
            let mut batch = Spans::default();
            some.iter().for_each(|(span, detail)| batch.push_with(*span, detail.clone()));
            trace.add_spans(process, batch);
        }
    }
    trace
}

fn check(title: &str, trace: Trace) -> CriticalPath {
    let trace = in_small_batches(trace);
    let [cut, whole] = [STRIDE, usize::MAX].map(|stride| {
        let all = Question { candidates: 5, wants_waits: true, ..Question::default() };
        let mut path = CriticalPath::find(&trace, &Question { stride, ..all }).unwrap();
        path.inferences.sort_by_key(|inference| inference.how);
        (format!("{path:?}").replace("}, ", "}\n"), path)
    });
    let ((cut, path), whole) = (cut, whole.0);
    let differences = cut.lines().zip(whole.lines()).filter(|(cut, whole)| cut != whole);
    assert!(cut == whole, "{title}: {:#?}", Vec::from_iter(differences.take(4)));
    path
}

fn of_simulated_runs(_: &Work) {
    long_runs().into_iter().for_each(|(title, trace)| _ = check(&title, trace));
}

/// It waits behind a long kernel, and a sync waits for it, while another thread fills many windows.
fn of_work_that_is_queued_for_long(_: &Work) {
    const MS: i64 = 1_000_000;
    for (launch, domain, its_correlation) in [
        ("cudaLaunchKernel", Domain::Kernel, 2),
        ("cudaMemcpyAsync", Domain::MemoryCopy, 2),
        ("cudaGraphLaunch", Domain::Kernel, 1),
    ] {
        let mut builder = Builder::default();
        let (process, gpu) = (builder.process("", 1), builder.agent("", AgentKind::Gpu, 0));
        let [main, other] = [1, 2].map(|tid| builder.thread(process, tid));
        let [stream, beside] =
            [7, 9].map(|it| builder.gpu_lane(process, gpu, LaneKind::Stream, it));
        let mut add = |lane, domain, name: &str, (start_ns, end_ns), correlation| {
            let stream = Some(u64::from(lane == other) + 1);
            let detail = Detail { correlation: Some(correlation), stream, ..Detail::default() };
            let name = builder.name(domain, name.as_bytes());
            builder.span(lane, name, start_ns, end_ns, Some(&detail));
        };
        let first = if its_correlation == 1 { launch } else { "cudaLaunchKernel" };
        add(main, Domain::CudaApi, first, (1000, 2000), 1);
        add(stream, Domain::Kernel, "long", (5000, 100 * MS), 1);
        if its_correlation == 2 {
            add(main, Domain::CudaApi, launch, (3000, 4000), 2);
        }
        add(stream, domain, "queued", (100 * MS + 1000, 130 * MS + 1000), its_correlation);
        add(main, Domain::CudaApi, "cudaStreamSynchronize", (6000, 130 * MS + 5000), 3);
        for (correlation, now_ns) in (4..3000).zip((10_000..).step_by(30_000)) {
            add(other, Domain::CudaApi, "cudaLaunchKernel", (now_ns, now_ns + 2000), correlation);
            add(beside, Domain::Kernel, "short", (now_ns + 4000, now_ns + 9000), correlation);
        }
        let path = check(launch, builder.finish("queued"));
        let queued = path.entries.iter().find(|entry| entry.name == "queued").unwrap();
        assert_eq!((queued.on_path_ns, path.unexplained_ns()), (30 * MS, 0), "{launch}");
    }
}

fn of_our_recordings(_: &Work) {
    for name in ["cuda-calls", "cuda-nccl", "cuda", "dependencies", "ranks", "streams"] {
        check(name, Linked::open(in_tests(&format!("fixtures/v1-{name}.longpole"))).trace);
    }
}

fn of_other_tools_traces(_: &Work) {
    for name in [
        "kineto-cuda-simple-add",
        "kineto-cuda-two-ranks",
        "nsys-cloverleaf",
        "nsys-two-gpus",
        "rpd-pytorch",
        "v1-hip-hsa-matmul",
        "v3-csv-llama-decode",
        "v3-json-training",
        "v3-rocpd-llm",
    ] {
        check(name, Linked::open(real_trace(name)).trace);
    }
}
