//! rocprofv3's JSON, with Python's `json` module as the independent reader.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::support::{Report, Work, in_tests, messages, real_trace, tool};

crate::tests![
    real_calls_kernels_and_allocations,
    real_training_run,
    recordings,
    the_layout_of_rocm_6,
    counters_and_samples,
    records_that_make_no_sense,
    files_that_are_not_whole,
];

fn read_with_python(work: &Work, path: &str) -> Value {
    let (python, script) = (tool("python/bin/python"), in_tests("tools/read_rocprofv3_json.py"));
    serde_json::from_str(&work.check(&format!("{python} {} {path}", script.display()))).unwrap()
}

/// Python must find in the export the counts and times that `report` finds in the input.
fn check_export(work: &Work, inputs: &str) -> Value {
    work.check(&format!("$LONGPOLE export {inputs} --output-format json -o out"));
    let (seen, report) = (read_with_python(work, "out_results.json"), work.report(inputs));
    let back = work.report("out_results.json");
    assert_eq!(seen["totals"].as_object().unwrap().len(), report.list("domains").len());
    for domain in report.list("domains") {
        let name = domain["domain"].as_str().unwrap();
        let figures = |row: &Value| {
            (row["name"].as_str().unwrap().to_owned(), json!([row["calls"], row["total_ns"]]))
        };
        let expected: Value = report.rows(name).iter().map(figures).collect();
        let category = if name == "FUNCTION" { "host".into() } else { name.to_lowercase() };
        assert_eq!(seen["totals"][category], expected);
        assert!(seen["summaries"] == json!({}) || seen["summaries"][name] == expected);
        assert_eq!(back.rows(name).iter().map(figures).collect::<Value>(), expected);
    }
    let memory = |report: &Report| -> BTreeSet<_> {
        report.list("memory").iter().map(Value::to_string).collect()
    };
    assert_eq!((memory(&back), &*back.warnings()), (memory(&report), "[]"));
    assert_eq!(back.0["elapsed_ns"], report.0["elapsed_ns"]);
    seen
}

/// Every record must come back with the keys and the values that rocprofv3 gave it.
fn check_real_trace(work: &Work, path: &str) -> Report {
    let path = real_trace(path);
    let (ours, theirs) = (check_export(work, &path), read_with_python(work, &path));
    let [ours, theirs] = [&ours, &theirs].map(|seen| seen["records"].as_array().unwrap());
    assert_eq!(ours.len(), theirs.len());
    ours.iter().zip(theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    let report = work.report(&path);
    assert_eq!(report.warnings(), "[]");
    report
}

fn real_calls_kernels_and_allocations(work: &Work) {
    let report = check_real_trace(work, "v3-json-pftrace-wqe/wqe_results.json.gz");
    let calls = ["HIP_API", "KERNEL_DISPATCH", "MEMORY_ALLOCATION"]
        .map(|domain| report.domain(domain)["calls"].clone());
    assert_eq!(calls, [14, 5, 9]);
    let peak_kib = |kind: &str| {
        let agents = report.list("memory").iter().filter(|agent| agent["kind"] == kind);
        agents.map(|agent| agent["peak_bytes"].as_u64().unwrap() / 1024).max().unwrap()
    };
    assert_eq!((peak_kib("GPU"), peak_kib("CPU")), (1024, 4096));
    assert_eq!(report.list("processes")[0]["command"], "./build/xio-doca-gin-wqe-test");
}

fn real_training_run(work: &Work) {
    let report = check_real_trace(work, "v3-json-training/908_results.json.gz");
    assert_eq!(report.domain("KERNEL_DISPATCH")["calls"], 43915);
}

fn recordings(work: &Work) {
    check_export(work, "$FIXTURES/v1-cuda.longpole");
    check_export(work, "$FIXTURES/v1-functions.longpole");
}

/// As ROCm 6.2 has it: no host, streams or index of an agent, and other numbers for kinds.
fn old_process(pid: u32, callback_records: Value, buffer_records: Value) -> Value {
    json!({
        "metadata": {"pid": pid, "init_time": 1, "fini_time": 1000},
        "agents": [
            {"id": {"handle": 0}, "type": 1, "logical_node_id": 0},
            {"id": {"handle": 8}, "type": 2, "logical_node_id": 2},
            {"id": {"handle": 9}, "type": 2, "logical_node_id": 1},
        ],
        "counters": [{"id": {"handle": 5}, "name": "WAVES"}, {"id": {"handle": 6}, "name": "HITS"}],
        "strings": {
            "buffer_records": [
                {"kind": "MARKER_CORE_API", "operations": ["roctxRangePushA", "roctxGetThreadId"]},
                {"kind": "MEMORY_COPY", "operations": ["HOST_TO_DEVICE"]},
                {"kind": "MEMORY_ALLOCATION", "operations": ["MEMORY_ALLOCATION_ALLOCATE"]},
                {"kind": "OMPT", "operations": ["omp_parallel"]},
            ],
            "marker_api": [{"key": 1, "value": "step"}],
            "correlation_id": {"external": [{"key": 77, "value": "renamed"}]},
            "pc_sample_instructions": ["s_nop", "s_endpgm"],
            "pc_sample_comments": ["", "a.hip:9"],
        },
        "kernel_symbols": [
            {"kernel_id": 0, "kernel_name": "", "formatted_kernel_name": ""},
            {"kernel_id": 1, "kernel_name": "_Z1ki.kd", "formatted_kernel_name": "k(int)"},
        ],
        "callback_records": callback_records,
        "buffer_records": buffer_records,
    })
}

fn record(kind: u32, operation: u32, more: Value) -> Value {
    let mut record = json!({
        "kind": kind, "operation": operation, "thread_id": 1, "start_timestamp": 10,
        "end_timestamp": 30, "correlation_id": {"internal": 1, "external": 0},
    });
    record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    record
}

fn launch(kernel_id: u32, external: u32) -> Value {
    let info = json!({
        "agent_id": {"handle": 8}, "queue_id": {"handle": 4}, "kernel_id": kernel_id,
        "dispatch_id": 1, "grid_size": {"x": 8, "y": 4, "z": 2},
    });
    let correlation = json!({"internal": 2, "external": external});
    record(0, 0, json!({"dispatch_info": info, "correlation_id": correlation}))
}

fn save(work: &Work, processes: Value) {
    fs::write(work.path("in"), json!({"rocprofiler-sdk-tool": processes}).to_string()).unwrap();
}

fn the_layout_of_rocm_6(work: &Work) {
    let copy = json!({"src_agent_id": {"handle": 0}, "dst_agent_id": {"handle": 9}, "bytes": 64});
    let allocation =
        json!({"agent_id": {"handle": 8}, "starting_address": 4096, "allocation_size": 100});
    let records = json!({
        "kernel_dispatch": [launch(1, 0), launch(1, 77), launch(1, 78)],
        "marker_api": [record(0, 0, json!({})), record(0, 1, json!({}))],
        "memory_copy": [record(1, 0, copy)],
        "memory_allocation": [record(2, 0, allocation)],
        "ompt": [record(3, 0, json!({}))],
        "kfd": [{"timestamp": 20}],
    });
    save(work, [1, 2].map(|pid| old_process(pid, json!({}), records.clone())).into());
    let report = work.report("in");
    assert_eq!((report.list("processes").len(), &*report.warnings()), (2, "[]"));
    assert_eq!(report.counts("KERNEL_DISPATCH"), [("k(int)", 4), ("renamed", 2)].into());
    assert_eq!(report.counts("MARKER_API"), [("step", 2), ("roctxGetThreadId", 2)].into());
    assert_eq!(report.counts("MEMORY_COPY"), [("MEMORY_COPY_HOST_TO_DEVICE", 2)].into());
    assert_eq!(report.counts("OTHER"), [("omp_parallel", 2), ("kfd", 2)].into());
    let memory = &report.list("memory")[0];
    assert_eq!((&memory["agent"], &memory["peak_bytes"]), (&json!("GPU 1"), &json!(200)));
    check_export(work, "in");
}

fn counters_and_samples(work: &Work) {
    let values = [(5, 1.5), (5, 2.0), (6, 7.0), (5, 4.0)]
        .map(|(id, value)| json!({"counter_id": {"handle": id}, "value": value}));
    let dispatch = json!({"dispatch_data": launch(1, 0), "records": values, "sgpr_count": 16});
    let sample = |index: i32| {
        let hardware = json!({"queue_id": 1, "workgroup_id ": 2});
        let record = json!({"timestamp": 20, "exec_mask": u64::MAX, "hw_id": hardware});
        json!({"record": record, "inst_index": index})
    };
    let samples = json!({"pc_sample_host_trap": [sample(1), sample(-1)]});
    save(work, old_process(1, json!({"counter_collection": [dispatch]}), samples));
    work.check("$LONGPOLE export in --output-format json -o out");

    let out: Value = serde_json::from_str(&work.check("cat out_results.json")).unwrap();
    let out = &out["rocprofiler-sdk-tool"][0];
    let dispatch = &out["callback_records"]["counter_collection"][0];
    let named = |record: &Value| {
        let mut counters = out["counters"].as_array().unwrap().iter();
        let counter = counters.find(|counter| counter["id"] == record["counter_id"]).unwrap();
        json!([counter["name"], record["value"]])
    };
    let sums: Value = dispatch["records"].as_array().unwrap().iter().map(named).collect();
    assert_eq!(sums, json!([["WAVES", 7.5], ["HITS", 7.0]]));
    assert_eq!(dispatch["dispatch_data"]["dispatch_info"]["grid_size"]["x"], 64);
    assert_eq!(out["kernel_symbols"][1]["sgpr_count"], 16);
    assert_eq!(out["kernel_symbols"][1]["arch_vgpr_count"], Value::Null);
    let samples = &out["buffer_records"]["pc_sample_host_trap"];
    assert_eq!([&samples[0]["inst_index"], &samples[1]["inst_index"]], [0, -1]);
    assert_eq!(samples[0]["record"]["exec_mask"], u64::MAX);
    assert_eq!(out["strings"]["pc_sample_instructions"], json!(["s_endpgm"]));
    assert_eq!(out["strings"]["pc_sample_comments"], json!(["a.hip:9"]));
}

fn records_that_make_no_sense(work: &Work) {
    let times = [json!(0), json!(31), json!(u64::MAX), json!(-1), json!(null)];
    let mut markers = times.map(|time| record(0, 0, json!({"start_timestamp": time}))).to_vec();
    markers.extend([record(99, 0, json!({})), record(0, 99, json!({})), json!(5)]);
    let records = json!({"kernel_dispatch": [launch(1, 0), launch(2, 0)], "marker_api": markers});
    save(work, old_process(1, json!({}), records));
    let report = work.report("in");
    assert_eq!((report.lost(), report.list("domains").len()), (9, 1));
    assert!(report.warnings().contains("a kernel that the file does not name were left out: 1"));
}

fn files_that_are_not_whole(work: &Work) {
    work.check("$LONGPOLE export $FIXTURES/v1-cuda.longpole --output-format json -d run -o a");
    let calls = |report: &Report| -> u64 {
        report.list("domains").iter().map(|domain| domain["calls"].as_u64().unwrap()).sum()
    };
    let config = json!({"rocprofiler-sdk-tool": [{"metadata": {"pid": 5, "config": {}}}]});
    fs::write(work.path("run/a_config.json"), config.to_string()).unwrap();
    let whole = work.report("run");
    assert_eq!(whole.list("processes").len(), 1);

    work.check("head -c -20 run/a_results.json > cut; sed 's/,\"hsa_api/;&/' run/a_r* > damaged");
    let cut = work.report("cut");
    assert!(calls(&cut) == calls(&whole) - 1 && cut.warnings().contains("truncated"));
    let output = work.run("$LONGPOLE report damaged");
    assert!(output.status.code() == Some(1) && messages(&output).contains("not valid JSON"));
}
