//! Graphs, arguments, memory, PC samples and NVIDIA's libraries, on a GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{PoisonError, RwLockReadGuard};

use longpole_trace::{Detail, Domain};

use super::{GPU, app_on_cuda_12, need_gpu, share_gpu};
use crate::cuda_libraries::{calls_in, shown};
use crate::cuda_memory::bytes_held;
use crate::cuda_samples::{profile, sampling_flags};
use crate::support::{RECORDING, Report, Work, in_tests, skip, text};

crate::tests![
    a_graph_replayed_40_times,
    arguments_of_known_calls,
    selected_regions,
    peak_memory_equals_the_programs_books,
    samples_land_on_the_hot_line,
    samples_on_cuda_12,
    samples_of_a_selected_region,
    samples_outlive_a_kill,
    nccl_with_one_rank,
    nvjpeg,
];

/// NCCL listens for its other ranks, of which there are none.
pub const NCCL_ON_LOOPBACK: &str = "env NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_RAS_ENABLE=0";

fn compile(work: &Work, source: &str, flags: &str) {
    need_gpu(work);
    // A copy, so that recordings do not name the repository's folder.
    work.check(&format!("cp $SOURCES/{source} ."));
    work.build("nvcc", &format!("-O2 -arch=native {source} {flags}"));
}

fn build(work: &Work, source: &str, flags: &str) -> RwLockReadGuard<'static, ()> {
    compile(work, source, flags);
    share_gpu()
}

fn whole_report(work: &Work, recording: &Path) -> Report {
    let report = work.report(&recording.display().to_string());
    assert_eq!((report.lost(), report.warnings()), (0, "[]".into()));
    report
}

fn replayed_kernels(replays: u64) -> BTreeMap<&'static str, u64> {
    [("add(int*, int)", 2 * replays), ("twice(int*)", replays), ("store(int*)", replays)].into()
}

fn check_replays(work: &Work, recording: &Path) {
    let report = whole_report(work, recording);
    let mut kernels = replayed_kernels(40);
    kernels.insert("alone(int*)", 1);
    assert_eq!(report.counts("KERNEL_DISPATCH"), kernels);
    assert_eq!(report.counts("MEMORY_COPY"), [("MEMORY_COPY_DEVICE_TO_HOST", 40)].into());
    assert_eq!(report.counts("MEMORY_SET"), [("MEMORY_SET", 40)].into());
    let (calls, kernels) =
        [Domain::CudaApi, Domain::Kernel].map(|domain| calls_in(work, recording, domain)).into();
    let launches: Vec<_> = calls.iter().filter(|(name, _)| name == "cudaGraphLaunch").collect();
    assert_eq!(launches.len(), 40);
    for (_, launch) in launches {
        let its = kernels.iter().filter(|(_, kernel)| kernel.correlation == launch.correlation);
        let names: Vec<_> = its.map(|(name, _)| name.split('(').next().unwrap()).collect();
        assert_eq!(names, ["add", "twice", "add", "store"]);
    }
}

fn a_graph_replayed_40_times(work: &Work) {
    let _gpu = build(work, "replays.cu", "");
    assert_eq!(text(&work.trace_unchanged("", "./app").0.stdout), "280 cudaSuccess\n");
    check_replays(work, RECORDING.as_ref());
}

/// Some call is shown with all of these parts.
#[track_caller]
pub fn check_shown(calls: &[(String, Detail)], parts: &[&str]) {
    let all = calls.iter().map(|(name, detail)| shown(name, detail));
    let named: BTreeSet<_> = all.filter(|call| call.starts_with(parts[0])).collect();
    let has_all = |call: &String| parts.iter().all(|part| call.contains(part));
    assert!(named.iter().any(has_all), "{parts:?} is not among {named:#?}");
}

pub fn check_arguments(work: &Work, recording: &Path) {
    let calls = calls_in(work, recording, Domain::CudaApi);
    let allocations = calls_in(work, recording, Domain::MemoryAllocation);
    let (_, data) = allocations.iter().find(|(_, it)| it.bytes == Some(8192)).unwrap();
    let data = format!("{:#x}", data.address.unwrap());
    let geometry = "gridDim={z=2, y=3, x=4}, blockDim={z=1, y=5, x=32}";
    let in_driver = "gridDimX=4, gridDimY=3, gridDimZ=2, blockDimX=32, blockDimY=5, blockDimZ=1";
    for parts in [
        &["cudaMalloc(", "size=8192) = 0"][..],
        &["cuMemAlloc", "bytesize=8192) = 0"],
        &["cudaStreamCreateWithFlags(", "flags=1) = 0"],
        &["cudaLaunchKernel(", geometry, "sharedMem=256"],
        &["cuLaunchKernel(", in_driver, "sharedMemBytes=256"],
        &["cudaSetDevice(device=99) = 101"],
        &["cudaGetLastError() = 101"],
        &[&format!("cudaMemsetAsync(devPtr={data}, value=0, count=4096, ")],
        &["cudaMemcpyAsync(", "count=2048, kind=2, "],
        &[&format!("cudaFree(devPtr={data}) = 0")],
    ] {
        check_shown(&calls, parts);
    }
    assert!(calls.iter().all(|(name, _)| name != "cuGraphNodeGetType"), "that call is ours");
    check_replays(work, recording);
}

fn arguments_of_known_calls(work: &Work) {
    let _gpu = build(work, "replays.cu", "");
    work.trace_unchanged("--sys-trace", "./app");
    check_arguments(work, RECORDING.as_ref());
}

fn selected_regions(work: &Work) {
    let _gpu = build(work, "replays.cu", "");
    let (_, report) = work.trace_unchanged("--selected-regions", "./app");
    assert_eq!(report.counts("KERNEL_DISPATCH"), replayed_kernels(5));
    assert_eq!(report.counts("CUDA_API"), [("cudaGraphLaunch", 5)].into());
}

fn numbers(output: &[u8]) -> Vec<u64> {
    let output = text(output);
    output.split_whitespace().map(|word| word.parse().expect(&output)).collect()
}

fn peak_memory_equals_the_programs_books(work: &Work) {
    let _gpu = build(work, "peaks.cu", "-lcuda");
    let runs = ["pools", "virtual", "graphs", "pools virtual graphs"].map(|kinds| {
        let (output, report) = work.trace("", &format!("./app {kinds}"));
        let ours = (kinds, bytes_held(&report)["GPU"].to_vec(), report.warnings());
        (ours, (kinds, numbers(&output.stdout), "[]".to_string()))
    });
    let (ours, programs): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    assert_eq!(ours, programs);
}

const SAMPLING_CYCLES: u64 = 1 << 16;

pub fn check_hot_line(report: &Report) {
    let source = std::fs::read_to_string(in_tests("programs/hot_line.cu")).unwrap();
    let hot = 1 + source.lines().position(|line| line.ends_with("the hot line")).unwrap();
    let (all, first) = (profile(report), &profile(report)["lines"][0]);
    let lines = all["lines"].as_array().unwrap_or_else(|| panic!("{}", report.warnings()));
    let is_hot = |line: &&serde_json::Value| {
        line["source"].as_str().is_some_and(|it| it.ends_with(&format!("/hot_line.cu:{hot}")))
    };
    let samples = |row: &serde_json::Value| row["samples"].as_f64().unwrap();
    assert!(lines.iter().filter(is_hot).map(samples).sum::<f64>() > 0.85 * samples(all), "{all}");
    assert!(first["kernel"].as_str().unwrap().contains("chase<3>"), "{all}");
    let waiting = first["stall_reasons"]["LONG_SCOREBOARD"].as_f64().unwrap_or(0.0);
    assert!(waiting > 0.8 * samples(first), "{all}");
}

/// Returns, for each kernel, its samples as a share of the periods that its own clock counted.
fn sample(work: &Work, flags: &str, program: &str) -> (Report, [f64; 2]) {
    compile(work, "hot_line.cu", "-lineinfo");
    let _alone = GPU.write().unwrap_or_else(PoisonError::into_inner);
    let (output, report) =
        work.trace(&format!("{} {flags}", sampling_flags(SAMPLING_CYCLES)), program);
    check_hot_line(&report);
    let cycles = numbers(&output.stdout);
    let shares = [("chase<1>", cycles[0]), ("chase<3>", cycles[1])].map(|(name, cycles)| {
        let kernels = profile(&report)["kernels"].as_array().unwrap();
        let row = kernels.iter().find(|row| row["kernel"].as_str().unwrap().contains(name));
        let samples = row.map_or(0, |row| row["samples"].as_u64().unwrap());
        (samples * SAMPLING_CYCLES) as f64 / cycles as f64
    });
    eprintln!("{program} {flags}: {shares:.3?} samples in each period. {}", report.warnings());
    (report, shares)
}

/// GPUs differ in how many samples a multiprocessor takes in a period, but not kernels.
fn is_complete([first, second]: [f64; 2]) -> bool {
    (0.2..5.0).contains(&first) && (0.85..1.15).contains(&(second / first))
}

fn samples_land_on_the_hot_line(work: &Work) {
    let (report, shares) = sample(work, "", "./app");
    assert!(is_complete(shares), "{shares:?}");
    assert_eq!((report.lost(), report.warnings()), (0, "[]".into()));
    assert_eq!(report.domain("KERNEL_DISPATCH")["calls"], 2);
}

fn samples_on_cuda_12(work: &Work) {
    let (_, shares) = sample(work, "", &app_on_cuda_12());
    assert!(is_complete(shares), "{shares:?}");
}

fn samples_of_a_selected_region(work: &Work) {
    let (_, [outside, inside]) = sample(work, "--selected-regions", "./app");
    assert!(outside == 0.0 && is_complete([inside; 2]), "{outside} {inside}");
}

fn samples_outlive_a_kill(work: &Work) {
    let (report, shares) = sample(work, "", "./app kill");
    assert!(report.cut_short() == [true] && is_complete(shares), "{shares:?}");
}

/// How many kernels were launched by calls of CUDA inside that library's calls of that name.
fn kernels_inside(work: &Work, recording: &Path, library: Domain, name: &str) -> usize {
    let ids = |domain, is_wanted: &dyn Fn(&(String, Detail)) -> bool| -> BTreeSet<_> {
        let calls = calls_in(work, recording, domain).into_iter();
        calls.filter(is_wanted).filter_map(|(_, detail)| detail.correlation).map(Some).collect()
    };
    let outer = ids(library, &|call| call.0 == name);
    let inner = ids(Domain::CudaApi, &|call| outer.contains(&call.1.parent_correlation));
    ids(Domain::Kernel, &|kernel| inner.contains(&kernel.1.correlation)).len()
}

pub fn check_nccl(work: &Work, recording: &Path) {
    let once = "GetUniqueId CommInitRank GroupStart Send Recv GroupEnd CommDestroy".split(' ');
    let once: Vec<_> = once.map(|name| format!("nccl{name}")).collect();
    let expected = once.iter().map(|name| (name.as_str(), 1)).chain([("ncclAllReduce", 3)]);
    assert_eq!(whole_report(work, recording).counts("NCCL_API"), expected.collect());
    let calls = calls_in(work, recording, Domain::NcclApi);
    check_shown(&calls, &["ncclCommInitRank(", "nranks=1, ", ", rank=0) = 0"]);
    check_shown(&calls, &["ncclAllReduce(", "count=1000, datatype=7, op=2, ", ") = 0"]);
    check_shown(&calls, &["ncclSend(", "count=500, datatype=7, peer=0, "]);
    assert_eq!(kernels_inside(work, recording, Domain::NcclApi, "ncclGroupEnd"), 1);
}

fn nccl_with_one_rank(work: &Work) {
    need_gpu(work);
    let Ok(nccl) = std::env::var("LONGPOLE_TEST_NCCL") else {
        skip("needs LONGPOLE_TEST_NCCL to name a folder with NCCL's `include` and `lib` in it")
    };
    let flags = format!("-I{nccl}/include -L{nccl}/lib -Xlinker -l:libnccl.so.2,-rpath,{nccl}/lib");
    let _gpu = build(work, "one_rank.cu", &flags);
    let (output, _) = work.trace("--runtime-trace", &format!("{NCCL_ON_LOOPBACK} ./app"));
    assert!(text(&output.stdout).ends_with("2.5 0\n"), "{output:?}");
    check_nccl(work, RECORDING.as_ref());
}

pub fn check_nvjpeg(work: &Work, recording: &Path) {
    let report = whole_report(work, recording);
    let counts = report.counts("ROCJPEG_API");
    assert_eq!((counts.len(), counts.values().sum::<u64>(), counts["nvjpegDecode"]), (8, 9, 2));
    let calls = calls_in(work, recording, Domain::RocjpegApi);
    let size = "input_format=5, image_width=64, image_height=48, stream=0x0) = 0";
    check_shown(&calls, &["nvjpegEncodeImage(", size]);
    check_shown(&calls, &["nvjpegDecode(", "output_format=5, ", ") = 0"]);
    assert!(kernels_inside(work, recording, Domain::RocjpegApi, "nvjpegDecode") >= 2);
}

fn nvjpeg(work: &Work) {
    let _gpu = build(work, "jpeg.cu", "-lnvjpeg");
    assert_eq!(text(&work.trace_unchanged("--runtime-trace", "./app").0.stdout), "128\n");
    check_nvjpeg(work, RECORDING.as_ref());
}
