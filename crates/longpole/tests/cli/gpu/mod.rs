//! Tests that need an NVIDIA GPU and nvcc.

pub mod counters;
pub mod frameworks;
pub mod programs;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use longpole_trace::{AgentKind, Domain, LaneKind};
use rustix::process::Signal;

use crate::cuda_paths::{check_dependency_paths, check_stream_path};
use crate::cuda_syncs::{check_dependencies, check_streams};
use crate::ranks::{launch, srun};
use crate::support::{RECORDING, Report, Work, has_command, send, skip, text};

crate::tests![
    a_known_program,
    ranks_that_share_a_gpu,
    a_known_program_on_cuda_12,
    a_known_program_with_functions_and_the_fallback_clock,
    every_call_on_request,
    bad_ends_keep_the_gpu_work,
    longpole_is_killed,
    known_dependencies,
    known_dependencies_on_cuda_12,
    streams_joined_by_events,
];

fn need_gpu(work: &Work) {
    if !has_command("nvcc") || !work.run("nvidia-smi -L | grep GPU").status.success() {
        skip("needs an NVIDIA GPU and nvcc");
    }
}

/// Processes take turns on a GPU, so a test of kernels' times needs it alone.
static GPU: RwLock<()> = RwLock::new(());

fn share_gpu() -> RwLockReadGuard<'static, ()> {
    GPU.read().unwrap_or_else(PoisonError::into_inner)
}

fn build(work: &Work) -> RwLockReadGuard<'static, ()> {
    need_gpu(work);
    work.build("nvcc", "-O2 -arch=native $SOURCES/known.cu");
    share_gpu()
}

/// Returns how many operations there were.
fn check_that_work_follows_its_launch(work: &Work, recording: &Path, report: &Report) -> usize {
    assert!(!report.warnings().contains("before their launch"), "{}", report.warnings());
    let (trace, spans) = work.spans(recording);
    let calls =
        spans.iter().filter(|(span, _)| trace.catalog.names[span.name].domain == Domain::CudaApi);
    let launches: HashMap<_, _> =
        calls.map(|(span, detail)| (detail.correlation, span.start_ns)).collect();
    let on_gpu: Vec<_> = spans
        .iter()
        .filter(|(span, _)| trace.catalog.lanes[span.lane].kind == LaneKind::Stream)
        .collect();
    assert!(on_gpu.iter().all(|(span, detail)| span.start_ns > launches[&detail.correlation]));
    on_gpu.len()
}

/// What the top of `known.cu` says.
pub fn check_known(work: &Work, recording: &Path) {
    let report = work.report(&recording.display().to_string());
    assert_eq!(
        (report.lost(), report.warnings(), report.cut_short()),
        (0, "[]".into(), vec![false])
    );
    assert_eq!(
        report.counts("KERNEL_DISPATCH"),
        BTreeMap::from([("scale(float*)", 100), ("offset(float*)", 50)])
    );
    let calls = [
        ("cudaLaunchKernel", 150),
        ("cudaMemcpy", 6),
        ("cudaMemset", 1),
        ("cudaMalloc", 2),
        ("cudaHostAlloc", 1),
        ("cudaFree", 1),
        ("cudaFreeHost", 1),
        ("cudaDeviceSynchronize", 1),
    ];
    assert_eq!(report.counts("CUDA_API"), BTreeMap::from(calls));
    assert_eq!(report.counts("MARKER_API"), BTreeMap::from([("compute", 1)]));
    let memory = report.list("memory").iter().map(|row| {
        (
            row["kind"].as_str().unwrap(),
            [&row["peak_bytes"], &row["live_bytes"]].map(|n| n.as_u64().unwrap()),
        )
    });
    assert_eq!(
        memory.collect::<BTreeMap<_, _>>(),
        BTreeMap::from([("GPU", [12288, 8192]), ("CPU", [4096, 0])])
    );
    assert_eq!(report.list("memory_by_host")[0]["peak_bytes"], 16384);
    assert_eq!(check_that_work_follows_its_launch(work, recording, &report), 157);

    let (trace, spans) = work.spans(recording);
    let catalog = &trace.catalog;
    let gpus: Vec<_> =
        catalog.agents.rows().iter().filter(|agent| agent.kind == AgentKind::Gpu).collect();
    assert!(matches!(gpus[..], [gpu] if gpu.index == 0 && gpu.name.is_some()), "{gpus:?}");
    let named = |name: &'static str| {
        spans.iter().filter(move |(span, _)| catalog.names[span.name].name == name)
    };
    let bytes = |name| named(name).map(|(_, detail)| detail.bytes.unwrap()).collect::<Vec<_>>();
    assert_eq!(bytes("MEMORY_COPY_HOST_TO_DEVICE"), [4096; 3]);
    assert_eq!(bytes("MEMORY_COPY_DEVICE_TO_HOST"), [1024; 2]);
    assert_eq!(
        (bytes("MEMORY_COPY_DEVICE_TO_DEVICE"), bytes("MEMORY_SET")),
        (vec![2048], vec![4096])
    );
    assert_eq!(
        (bytes("MEMORY_ALLOCATION_ALLOCATE"), bytes("MEMORY_ALLOCATION_FREE")),
        (vec![4096, 8192, 4096], vec![4096; 2])
    );
    let (synchronise, _) = named("cudaDeviceSynchronize").next().unwrap();
    let (offset, _) = named("offset(float*)").next().unwrap();
    for (kernel, detail) in named("scale(float*)") {
        assert_eq!(
            (detail.grid(), detail.workgroup(), detail.shared_bytes),
            (Some([256, 4, 1]), Some([64, 2, 1]), Some(256))
        );
        assert!(kernel.end_ns <= synchronise.end_ns && kernel.lane != offset.lane);
    }
}

fn trace_known(work: &Work, flags: &str, program: &str) {
    assert_eq!(text(&work.trace_unchanged(flags, program).0.stdout), "51200 cudaSuccess\n");
    check_known(work, RECORDING.as_ref());
}

fn a_known_program(work: &Work) {
    let _gpu = build(work);
    trace_known(work, "", "./app");
}

fn ranks_that_share_a_gpu(work: &Work) {
    let _gpu = build(work);
    work.check(&launch(&srun(0, 3), "0 1 2", "$LONGPOLE trace -o run -- ./app"));
    let report = work.report(RECORDING);
    assert_eq!(
        (report.counts("KERNEL_DISPATCH"), report.list("gpus").len()),
        (BTreeMap::from([("scale(float*)", 300), ("offset(float*)", 150)]), 1)
    );
}

fn app_on_cuda_12() -> String {
    let Ok(library) = std::env::var("LONGPOLE_TEST_CUPTI_12") else {
        skip("needs LONGPOLE_TEST_CUPTI_12 to name a libcupti.so.12")
    };
    format!("env LONGPOLE_CUPTI={library} ./app")
}

fn a_known_program_on_cuda_12(work: &Work) {
    let _gpu = build(work);
    trace_known(work, "", &app_on_cuda_12());
}

fn a_known_program_with_functions_and_the_fallback_clock(work: &Work) {
    let _gpu = build(work);
    trace_known(work, "--function-trace", "./app");
    trace_known(work, "--function-trace --clock system", "./app");
}

fn every_call_on_request(work: &Work) {
    let _gpu = build(work);
    let count =
        |flags, name| work.trace_unchanged(flags, "./app").1.figure("CUDA_API", name, "calls");
    assert_eq!(
        (count("--runtime-trace", "cudaStreamCreate"), count("--runtime-trace", "cuLaunchKernel")),
        (2, 0)
    );
    assert_eq!(count("--sys-trace", "cuLaunchKernel"), 150);
    assert_eq!(work.trace_unchanged("--kernel-trace", "./app").1.list("domains").len(), 1);
}

fn bad_ends_keep_the_gpu_work(work: &Work) {
    let _gpu = build(work);
    let killed = ["kill", "abort", "segfault", "hung-kernel", "interrupt"].map(|how| (how, true));
    for (how, is_killed) in
        ["_exit", "exec", "reset", "no-sync"].map(|how| (how, false)).into_iter().chain(killed)
    {
        work.run(&format!("ulimit -c 0; {}", Work::trace_line("", &format!("./app {how}"))));
        let report = work.report(RECORDING);
        assert_eq!(
            report.counts("KERNEL_DISPATCH"),
            BTreeMap::from([("scale(float*)", 20)]),
            "{how}"
        );
        assert_eq!((report.lost(), report.cut_short()), (0, vec![is_killed]), "{how}");
    }
}

fn longpole_is_killed(work: &Work) {
    let _gpu = build(work);
    let mut running = work.start("", "./app wait");
    send(running.longpole.id(), Signal::KILL);
    assert_eq!(
        work.report(RECORDING).counts("KERNEL_DISPATCH"),
        BTreeMap::from([("scale(float*)", 20)])
    );
    running.release();
    running.longpole.wait().unwrap();
}

fn trace_dependencies(work: &Work, program: &str) {
    need_gpu(work);
    work.build("nvcc", "-O2 -arch=native $SOURCES/dependencies.cu -lcuda");
    let _alone = GPU.write();
    assert_eq!(text(&work.trace_unchanged("", program).0.stdout), "cudaSuccess\n");
    check_dependencies(work, RECORDING.as_ref());
    check_dependency_paths(work, RECORDING.as_ref());
}

fn known_dependencies(work: &Work) {
    trace_dependencies(work, "./app");
}

fn known_dependencies_on_cuda_12(work: &Work) {
    trace_dependencies(work, &app_on_cuda_12());
}

fn streams_joined_by_events(work: &Work) {
    need_gpu(work);
    work.build("nvcc", "-O2 -arch=native $SOURCES/../../../../bench/predictions/streams.cu");
    let _alone = GPU.write();
    assert!(work.trace("", "./app").0.status.success());
    check_streams(work, RECORDING.as_ref());
    check_stream_path(work, RECORDING.as_ref());
}
