//! PyTorch, Triton and JAX on a GPU. `frameworks.py` says what each program does.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::RwLockReadGuard;

use longpole_trace::{AgentKind, Domain};

use super::programs::{NCCL_ON_LOOPBACK, check_shown};
use super::{check_that_work_follows_its_launch, need_gpu, share_gpu};
use crate::cuda_libraries::calls_in;
use crate::cuda_memory::bytes_held;
use crate::support::{RECORDING, Report, Work, skip, text};

crate::tests![
    pytorch_counts_equal_its_own_profilers,
    pytorchs_profiler_beside_ours,
    two_workers_of_torchrun,
    peak_of_pytorchs_allocator,
    peak_of_expandable_segments,
    peak_of_pytorch_on_cudas_pool,
    pytorch_calls_nccl,
    kernels_lie_under_their_operators_and_lines,
    triton,
    jax,
];

fn need(work: &Work, module: &str) -> RwLockReadGuard<'static, ()> {
    need_gpu(work);
    let find = format!("import importlib.util as it; assert it.find_spec(\"{module}\")");
    if !work.run(&format!("python3 -c '{find}'")).status.success() {
        skip(&format!("needs Python's {module}"));
    }
    share_gpu()
}

/// Returns what the program printed.
fn trace(work: &Work, flags: &str, launcher: &str, name: &str) -> (String, Report) {
    let (output, report) = work.trace(flags, &format!("{launcher} $SOURCES/frameworks.py {name}"));
    assert!(output.status.success() && report.lost() == 0, "{}", text(&output.stderr));
    (text(&output.stdout), report)
}

fn kernels_named(report: &Report, part: &str) -> u64 {
    let counts = report.counts("KERNEL_DISPATCH");
    counts.iter().filter(|(name, _)| name.contains(part)).map(|(_, count)| count).sum()
}

fn pytorch_counts_equal_its_own_profilers(work: &Work) {
    let _gpu = need(work, "torch");
    let script = "python3 $SOURCES/../../../../bench/training_step.py --steps 20";
    let (theirs, (output, report)) = std::thread::scope(|scope| {
        let theirs = scope.spawn(|| work.check(&format!("{script} --count-kernels")));
        let ours = work.trace("", script);
        (theirs.join().unwrap().trim().parse::<u64>().unwrap(), ours)
    });
    assert!(output.status.success() && report.lost() == 0, "{}", text(&output.stderr));
    assert_eq!(report.domain("KERNEL_DISPATCH")["calls"], theirs);
    check_that_work_follows_its_launch(work, RECORDING.as_ref(), &report);
}

fn pytorchs_profiler_beside_ours(work: &Work) {
    let _gpu = need(work, "torch");
    let (_, report) = trace(work, "", "python3", "profiled");
    assert!(report.warnings().contains("such as torch.profiler"), "{}", report.warnings());
    assert_eq!(kernels_named(&report, "sin_kernel"), 30);
}

fn two_workers_of_torchrun(work: &Work) {
    let _gpu = need(work, "torch");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let torchrun = format!(
        "env GLOO_SOCKET_IFNAME=lo python3 -m torch.distributed.run --nproc-per-node 2 \
         --master-addr 127.0.0.1 --master-port {port}"
    );
    trace(work, "", &torchrun, "worker");
    let (trace, spans) = work.spans(RECORDING);
    let (catalog, mut sines) = (&trace.catalog, BTreeMap::new());
    for (span, _) in spans.iter().filter(|it| catalog.names[it.0.name].name.contains("sin_kernel"))
    {
        *sines.entry(catalog.processes[catalog.lanes[span.lane].process].rank).or_insert(0) += 1;
    }
    assert_eq!(sines, [(Some(0), 10), (Some(1), 20)].into());
    assert_eq!(catalog.agents.rows().iter().filter(|it| it.kind == AgentKind::Gpu).count(), 1);
}

fn check_peak(work: &Work, setting: &str, allocations: &str) {
    let _gpu = need(work, "torch");
    let python = format!("env PYTORCH_CUDA_ALLOC_CONF={setting} python3");
    let (printed, report) = trace(work, "", &python, "memory");
    let counts = report.counts("MEMORY_ALLOCATION");
    assert_eq!(bytes_held(&report)["GPU"][0].to_string(), printed.trim(), "{counts:?}");
    assert!(counts.contains_key(allocations), "{counts:?}");
}

fn peak_of_pytorchs_allocator(work: &Work) {
    check_peak(work, "backend:native", "MEMORY_ALLOCATION_ALLOCATE");
}

fn peak_of_expandable_segments(work: &Work) {
    check_peak(work, "expandable_segments:True", "MEMORY_ALLOCATION_VMEM_ALLOCATE");
}

fn peak_of_pytorch_on_cudas_pool(work: &Work) {
    check_peak(work, "backend:cudaMallocAsync", "MEMORY_ALLOCATION_ALLOCATE");
}

fn pytorch_calls_nccl(work: &Work) {
    let _gpu = need(work, "torch");
    let (_, report) = trace(work, "-r", &format!("{NCCL_ON_LOOPBACK} python3"), "all_reduce");
    assert_eq!(report.figure("NCCL_API", "ncclAllReduce", "calls"), 3, "{}", report.warnings());
    let calls = calls_in(work, RECORDING.as_ref(), Domain::NcclApi);
    check_shown(&calls, &["ncclAllReduce(", "count=1000, datatype=7, op=0, ", ") = 0"]);
}

fn triton(work: &Work) {
    let _gpu = need(work, "triton");
    let (printed, report) =
        trace(work, "-s", "env TRITON_CACHE_DIR=$PWD/triton python3", "with_triton");
    assert_eq!((&*printed, kernels_named(&report, "increment")), ("7168\n", 7));
    let kernels = calls_in(work, RECORDING.as_ref(), Domain::Kernel);
    let calls = calls_in(work, RECORDING.as_ref(), Domain::CudaApi);
    for (_, kernel) in kernels.iter().filter(|(name, _)| name == "increment") {
        assert_eq!((kernel.grid(), kernel.workgroup()), (Some([1024, 1, 1]), Some([128, 1, 1])));
        let (name, launch) =
            calls.iter().find(|it| it.1.correlation == kernel.correlation).unwrap();
        assert!(name.starts_with("cuLaunchKernel") && launch.arguments.is_some(), "{name}");
    }
}

fn jax(work: &Work) {
    let _gpu = need(work, "jax");
    let python = "env XLA_PYTHON_CLIENT_PREALLOCATE=false python3";
    let (printed, report) = trace(work, "-r", python, "with_jax");
    let kernels = report.counts("KERNEL_DISPATCH");
    assert_eq!(printed, "gpu 1.96\n");
    assert!(kernels.values().any(|&count| count == 9), "{kernels:?}");
    assert!(report.figure("MEMORY_COPY", "MEMORY_COPY_DEVICE_TO_HOST", "calls") > 0);
}

fn kernels_lie_under_their_operators_and_lines(work: &Work) {
    let _gpu = need(work, "torch");
    work.trace_unchanged("--python --resource-interval 50", "python3 $SOURCES/training.py cuda");
    let stacks = crate::python::stacks(work, RECORDING);
    for pattern in [
        r"training.py:15 > aten::tanh > cudaLaunchKernel > .*tanh",
        r"training.py:24 > aten::matmul > aten::mm > cu\w*Launch\w* > .*gemm",
        r"TanhBackward0 > aten::tanh_backward > cudaLaunchKernel > .*tanh",
    ] {
        assert_eq!(crate::python::calls_of(&stacks, pattern), 3, "{pattern}");
    }
    let names = work.spans(RECORDING).0.catalog.names;
    assert_eq!(names.rows().iter().filter(|name| name.name.starts_with("GPU ")).count(), 6);
}
