//! The critical paths of CUDA programs whose dependencies are known, as recorded on a real GPU.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use crate::support::{Work, in_tests};

crate::tests![of_each_kind_of_dependency, of_streams_joined_by_events];

fn path(work: &Work, recording: &Path, flags: &str) -> Value {
    let line = format!("$LONGPOLE path {} --format json {flags}", recording.display());
    serde_json::from_str(&work.check(&line)).unwrap()
}

/// The kernels on the path, with their whole milliseconds there.
fn kernels(path: &Value) -> BTreeMap<&str, u64> {
    let entries = path["entries"].as_array().unwrap().iter();
    entries
        .filter(|entry| entry["class"] == "gpu")
        .map(|entry| (entry["name"].as_str().unwrap(), entry["on_path_ns"].as_u64().unwrap()))
        .filter(|&(_, ns)| ns > 0)
        .map(|(name, ns)| (name, (ns + 500_000) / 1_000_000))
        .collect()
}

/// What `dependencies.cu` does.
pub fn check_dependency_paths(work: &Work, recording: &Path) {
    let ranges: [(&str, &[(&str, u64)]); 11] = [
        ("events", &[("produce", 8), ("consume", 6)]),
        ("default_stream", &[("before_default", 4), ("on_default", 4), ("after_default", 4)]),
        ("per_thread", &[("on_own_stream", 12)]),
        ("syncs", &[("before_event_sync", 4), ("before_device_sync", 6)]),
        (
            "driver",
            &[("driver_first", 3), ("driver_second", 3), ("driver_third", 3), ("driver_fourth", 3)],
        ),
        ("implicit", &[("before_copy", 4), ("before_free", 4)]),
        ("graph", &[("graph_root", 4), ("long_branch", 10), ("graph_join", 4)]),
        ("polling", &[("polled_event", 4), ("polled_stream", 4)]),
        ("reuse", &[("on_new_handles", 8)]),
        (
            "host_functions",
            &[("before_function", 6), ("after_function", 4), ("before_callback", 5)],
        ),
        ("contexts", &[("in_first_context", 30)]),
    ];
    for (range, expected) in ranges {
        let path = path(work, recording, &format!("--range {range}"));
        assert_eq!(kernels(&path), expected.iter().copied().collect(), "{range}");
    }
    let path = path(work, recording, "--range host_functions");
    let sleep = path["entries"].as_array().unwrap().iter().find(|entry| entry["class"] == "sleep");
    assert!(sleep.unwrap()["on_path_ns"].as_u64().unwrap() >= 3_000_000, "inside the function");
}

/// What `bench/predictions/streams.cu` does, 25 times over.
pub fn check_stream_path(work: &Work, recording: &Path) {
    assert_eq!(
        kernels(&path(work, recording, "--range run")),
        BTreeMap::from([("load", 100), ("solve", 300), ("reduce", 100)])
    );
    for (kernel, won_ms) in [("monitor", 0), ("filter", 0), ("load", 50), ("solve", 75)] {
        let path = path(work, recording, &format!("--range run --what-if '^{kernel}$=2x'"));
        let [before, after] =
            [&path, &path["what_if"]].map(|it| it["elapsed_ns"].as_i64().unwrap());
        assert!(
            (before - after - won_ms * 1_000_000).abs() < 2_000_000,
            "{kernel}: {before} to {after}"
        );
    }
}

fn of_each_kind_of_dependency(work: &Work) {
    check_dependency_paths(work, &in_tests("fixtures/v1-dependencies.longpole"));
}

fn of_streams_joined_by_events(work: &Work) {
    check_stream_path(work, &in_tests("fixtures/v1-streams.longpole"));
}
