//! Other tools' traces. The facts about PyTorch's are from HolisticTraceAnalysis's own tests.

use std::collections::BTreeSet;
use std::fs;

use longpole_analysis::dependencies::{Dependencies, LinkKind, Point};
use serde_json::Value;

use super::Linked;
use crate::support::{Work, real_trace};

crate::tests![
    event_sync,
    event_sync_across_streams,
    alexnet,
    sampled_ranks_pair_only_what_ended_together,
    a_slice_with_full_queues,
    no_link_runs_backwards,
    exports_keep_their_links,
];

/// Each link of a kind from GPU work, as that work's name and the name of what waited.
fn short_links(linked: &Linked, kind: LinkKind) -> Vec<String> {
    let shorten = |link: String| {
        let (from, to) = link.split_once(" -> ").expect(&link);
        format!("{} {to}", longpole_trace::text::bare_name(from))
    };
    linked.links(kind).into_iter().map(shorten).collect()
}

/// The work on the path, with its microseconds.
fn gpu_path(work: &Work, arguments: &str) -> Vec<(String, u64)> {
    let path = work.check(&format!("\"$LONGPOLE\" path --format json {arguments}"));
    let path: Value = serde_json::from_str(&path).unwrap();
    let on_gpu = path["entries"].as_array().unwrap().iter().filter(|entry| {
        ["gpu", "copy"].map(Value::from).contains(&entry["class"]) && entry["on_path_ns"] != 0
    });
    let row = |entry: &Value| {
        let name = longpole_trace::text::bare_name(entry["name"].as_str().unwrap());
        (name.to_owned(), entry["on_path_ns"].as_u64().unwrap() / 1000)
    };
    on_gpu.map(row).collect()
}

fn event_sync(work: &Work) {
    let trace = real_trace("kineto-cuda-event-sync");
    let expected = [
        "MEMORY_COPY_DEVICE_TO_HOST cudaMemcpyAsync",
        "MEMORY_COPY_DEVICE_TO_HOST cudaStreamSynchronize",
        "spin_kernel cudaDeviceSynchronize",
        "spin_kernel cudaEventQuery",
        "spin_kernel cudaEventSynchronize",
    ];
    assert_eq!(short_links(&Linked::open(&trace), LinkKind::DeviceSync), expected);
    let path = [("spin_kernel".into(), 36), ("MEMORY_COPY_DEVICE_TO_HOST".into(), 2)];
    assert_eq!(gpu_path(work, &format!("--range 'ProfilerStep#100' {trace}")), path);
}

fn event_sync_across_streams(work: &Work) {
    let trace = real_trace("kineto-cuda-event-sync-streams");
    let linked = Linked::open(&trace);
    let stream = |point| match point {
        Point::Start(work) | Point::End(work) => {
            Some(linked.trace.catalog.lanes[linked.found.work[work.0 as usize].lane].number)
        }
        _ => None,
    };
    let streams = |kind| {
        let links = linked.flat_links().into_iter().filter(|link| link.kind == kind);
        let mut ends: Vec<_> = links.map(|link| (stream(link.from), stream(link.to))).collect();
        ends.sort();
        ends
    };
    assert_eq!(linked.links(LinkKind::DeviceDependency), ["ampere_sgemm_128x64_nn -> MEMORY_SET"]);
    assert_eq!(streams(LinkKind::DeviceDependency), [(Some(20), Some(24))]);
    // Two queries, and a device sync for all three.
    assert_eq!(streams(LinkKind::DeviceSync), [20, 20, 24, 28, 28].map(|from| (Some(from), None)));
    assert_eq!(
        gpu_path(work, &trace),
        [("ampere_sgemm_128x64_nn".into(), 123), ("MEMORY_SET".into(), 1)]
    );
}

fn alexnet(work: &Work) {
    let trace = real_trace("kineto-cuda-simple-add/input");
    let linked = Linked::open(&trace);
    let links = linked.flat_links();
    let mut syncs = linked.found.waits.iter().filter(|it| it.end_ns - it.start_ns == 21_000);
    let sync = syncs.next_back().map(|wait| Point::Moment(wait.lane, wait.end_ns)).unwrap();
    let causes = |to, kind| {
        let into = links.iter().filter(|link| link.to == to && link.kind == kind);
        let mut causes: Vec<_> = into.map(|link| link.from).collect();
        causes.sort_by_key(|&from| linked.time_ns(from));
        causes
    };
    let awaited = causes(sync, LinkKind::DeviceSync);
    assert!(awaited.iter().any(|&from| linked.label(from).starts_with("void fft2d_c2r_32x32<")));
    let mut last = *awaited.last().unwrap();
    // That tool's path ends with this chain.
    for microseconds in [4, 98, 2, 5, 7, 392] {
        let Point::End(id) = last else { panic!() };
        assert_eq!(linked.time_ns(last) - linked.time_ns(Point::Start(id)), microseconds * 1000);
        last = causes(Point::Start(id), LinkKind::StreamOrder)[0];
    }
    // But the chain had ended 235 us before the sync began, so it held nothing up.
    let range = "'[param|pytorch.model.alex_net|0|0|0|measure|forward]:1'";
    assert_eq!(gpu_path(work, &format!("--range {range} {trace}")), []);
}

/// Its publisher dropped some kernels, so their order alone would pair the wrong ones.
fn sampled_ranks_pair_only_what_ended_together(_: &Work) {
    let linked = Linked::open(real_trace("kineto-cuda-two-ranks"));
    let links = linked.flat_links().into_iter().filter(|link| link.kind == LinkKind::Collective);
    let ends: BTreeSet<_> = links.map(|link| link.to).collect();
    let mut ends: Vec<_> = ends.into_iter().map(|end| linked.time_ns(end)).collect();
    ends.sort();
    // The two share a host, and so a clock.
    assert!(ends.chunks(2).all(|pair| pair[1] - pair[0] < 400_000));
    assert_eq!(ends.len(), 10);
    assert_eq!(Vec::from_iter(linked.found.problems.into_values()), [10]);
}

/// The slice has no NCCL kernel, and over half of its work was launched before it begins.
fn a_slice_with_full_queues(_: &Work) {
    let Dependencies { work, links, waits, problems, .. } =
        Linked::open(real_trace("nsys-two-gpus")).found;
    assert_eq!((work.len(), problems.len()), (3442 + 904 + 22, 0));
    assert!(links.iter().all(|link| link.kind != LinkKind::Collective));
    // Both threads spend most of its 0.97 s in launches that wait for room.
    assert!(waits.iter().map(|wait| wait.end_ns - wait.start_ns).sum::<i64>() > 1_600_000_000);
}

const WITH_CALLS: [&str; 10] = [
    "kineto-cuda-simple-add/input",
    "kineto-cuda-two-ranks",
    "kineto-rocm-bert",
    "kineto-rocm-minitoy",
    "nsys-cloverleaf",
    "rocprof-sys-matmul",
    "rpd-pytorch",
    "v1-hip-hsa-matmul",
    "v3-csv-pftrace-systrace",
    "v3-json-pftrace-wqe",
];

fn no_link_runs_backwards(_: &Work) {
    let others = ["nsys-two-gpus", "v3-csv-gemm-down", "v3-csv-mqa-logits", "v3-rocpd-llm"];
    for trace in WITH_CALLS.into_iter().chain(others) {
        let linked = Linked::open(real_trace(trace));
        assert_eq!(linked.backward_links(), [], "{trace}");
        let launches = linked.found.links.iter().filter(|link| link.kind == LinkKind::Launch);
        assert_eq!(launches.count() == linked.found.work.len(), WITH_CALLS.contains(&trace));
    }
}

fn exports_keep_their_links(work: &Work) {
    let trace = real_trace("kineto-cuda-event-sync-streams");
    let all = |linked: Linked| {
        [LinkKind::StreamOrder, LinkKind::DeviceDependency, LinkKind::DeviceSync]
            .map(|kind| linked.links(kind))
    };
    let original = all(Linked::open(&trace));
    for format in ["json", "pftrace", "rocpd", "chrome", "otf2"] {
        work.check(&format!("\"$LONGPOLE\" export {trace} --output-format {format} -d out -o a"));
        assert_eq!(all(Linked::open(work.path("out"))), original, "{format}");
        fs::remove_dir_all(work.path("out")).unwrap();
    }
}
