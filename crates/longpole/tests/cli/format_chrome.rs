//! Chrome's trace event format: PyTorch's and rocprof v1's files, and our export as Python and
//! Perfetto read it.

use std::collections::BTreeMap;
use std::fs;

use longpole_trace::{Batch, Domain, Error};
use serde_json::{Value, json};

use crate::export::query_file;
use crate::support::{Report, Work, in_tests, messages, need_commands, real_trace, tool};

crate::tests![
    pytorch_traces_agree_with_python,
    gpu_time_agrees_with_tracelens,
    copies_on_rocm_have_the_sizes_of_their_calls,
    clang_node_and_viztracer_agree_with_perfetto,
    ranks_of_a_large_job_have_their_own_hosts,
    rocprof_v1_agrees_with_its_statistics,
    exports_of_recordings,
    exports_of_real_traces,
    exports_of_awkward_names_and_overlaps,
    events_after_a_long_header,
    other_json_is_passed_over,
    files_that_end_early_or_late,
];

const BERT: &str = "kineto-rocm-bert/gaunernst_bert-small-uncased__1016001.json.gz";
const V1: &str = "v1-hip-hsa-matmul/result.json.gz";

/// Calls and nanoseconds, by category and name.
type Totals = BTreeMap<(String, String), (u64, u64)>;

fn totals(rows: &str) -> Totals {
    let rows: Vec<(String, String, u64, u64)> = serde_json::from_str(rows).unwrap();
    rows.into_iter().map(|(category, name, calls, ns)| ((category, name), (calls, ns))).collect()
}

fn python_totals(work: &Work, path: &str) -> Totals {
    let (python, script) = (tool("python/bin/python"), in_tests("tools/count_chrome.py"));
    totals(&work.check(&format!("{python} {} {path}", script.display())))
}

fn our_totals(report: &Report) -> Totals {
    let rows = report.list("domains").iter().flat_map(|domain| {
        let domain = domain["domain"].as_str().unwrap();
        let category = if domain == "FUNCTION" { "host".into() } else { domain.to_lowercase() };
        let row = move |row: &Value| json!([category, row["name"], row["calls"], row["total_ns"]]);
        report.rows(domain).iter().map(row)
    });
    totals(&Value::from_iter(rows).to_string())
}

fn query(work: &Work, sql: &str) -> String {
    query_file(work, "out_chrome.json", sql).to_string()
}

/// Python, Perfetto and longpole must all find in the export what the inputs have.
fn check_export(work: &Work, inputs: &str) {
    work.check(&format!("$LONGPOLE export {inputs} --output-format chrome -o out"));
    let (mut report, back) = (work.report(inputs), work.report("out_chrome.json"));
    // That two inputs are alike says nothing of their export.
    let warnings = report.0["health"]["warnings"].as_array_mut().unwrap();
    warnings.retain(|warning| !warning.as_str().unwrap().contains("both were counted"));
    assert_eq!(python_totals(work, "out_chrome.json"), our_totals(&report));
    let sql = "select category, name, count(*), sum(dur) from slice group by 1, 2 union all \
        select severity, name, value, 0 from stats where severity != 'info' and value > 0";
    // Perfetto shows these escapes as they are spelled.
    let rows = query(work, sql).replace(r"\\u00", r"\u00").replace(r"\\n", r"\n");
    assert_eq!(totals(&rows), our_totals(&report));
    assert_eq!(our_totals(&back), our_totals(&report));
    for key in ["elapsed_ns", "processes", "memory", "health"] {
        assert_eq!(back.0[key], report.0[key], "{key}");
    }
}

fn pytorch_traces_agree_with_python(work: &Work) {
    let domains = [
        ("cpu_op", "OPERATOR"),
        ("python_function", "PYTHON"),
        ("user_annotation", "MARKER_API"),
        ("gpu_user_annotation", "GPU_MARKER"),
        ("kernel", "KERNEL_DISPATCH"),
        ("gpu_memcpy", "MEMORY_COPY"),
        ("gpu_memset", "MEMORY_SET"),
        ("cuda_sync", "SYNCHRONIZATION"),
    ];
    for (path, api) in [
        ("kineto-cuda-event-sync/event_sync_trace.json.gz", "CUDA_API"),
        ("kineto-cuda-event-sync-streams/event_sync_trace.json.gz", "CUDA_API"),
        ("kineto-cuda-simple-add/input/trace.json.gz", "CUDA_API"),
        ("kineto-cuda-simple-add/output/overlaid_critical_path_trace.json.gz", "CUDA_API"),
        ("kineto-cuda-two-ranks/sampled_rank-1.json.gz", "CUDA_API"),
        ("kineto-rocm-minitoy/mi250_minitoy_train_ROCm6_2_kineto.json.gz", "HIP_API"),
        (BERT, "HIP_API"),
    ] {
        let path = real_trace(path);
        let (report, theirs) = (work.report(&path), python_totals(work, &path));
        assert_eq!((report.list("processes").len(), &*report.warnings()), (1, "[]"), "{path}");
        assert!(report.domain("OTHER").is_null(), "{path}");
        for (category, domain) in domains.into_iter().chain([("cuda_runtime", api)]) {
            let rows = theirs.iter().filter(|(key, _)| key.0 == category);
            let sums = rows.fold([0, 0], |sums, (_, row)| [sums[0] + row.0, sums[1] + row.1]);
            let ours = ["calls", "total_ns"].map(|key| report.domain(domain)[key].as_u64());
            assert_eq!(ours.map(Option::unwrap_or_default), sums, "{path}: {category}");
        }
    }
}

fn gpu_time_agrees_with_tracelens(work: &Work) {
    let path = real_trace(BERT);
    let trace = longpole_formats::find(&[path.as_str().into()]).unwrap()[0].read().unwrap().trace;
    let (mut first_ns, mut last_ns, mut busy_ns) = (i64::MAX, 0, 0);
    Batch::visit_in_order(trace.batches(), |span, _| {
        if matches!(trace.catalog.names[span.name].domain, Domain::Kernel | Domain::MemoryCopy) {
            busy_ns += (span.end_ns - span.start_ns.max(last_ns)).max(0);
            (first_ns, last_ns) = (first_ns.min(span.start_ns), last_ns.max(span.end_ns));
        }
        Ok::<(), Error>(())
    })
    .unwrap();
    assert_eq!((busy_ns, last_ns - first_ns), (390_748, 3_495_976));
    assert_eq!(first_ns, 1_751_410_836_000_000_000 + 2_204_338_330_237_582);
    // The file calls it device 2 in its kernels, and device 0 in its memory events.
    let gpus = trace.catalog.agents.rows().iter().filter(|agent| agent.label().starts_with("GPU"));
    let gpus = Vec::from_iter(gpus.map(|gpu| (gpu.index, gpu.name.as_deref())));
    assert_eq!(gpus, [(0, Some("AMD Instinct MI300X VF"))]);
    assert_eq!(work.report(&path).domain("MEMORY_ALLOCATION")["calls"], 236);
}

fn copies_on_rocm_have_the_sizes_of_their_calls(work: &Work) {
    let path = real_trace("kineto-rocm-minitoy");
    work.check(&format!("$LONGPOLE export {path} --output-format chrome -o out"));
    let sizes = "select extract_arg(arg_set_id, 'args.bytes') from slice \
        where category = 'memory_copy' order by ts limit 1";
    assert_eq!(query(work, sizes), "[[2560]]");
}

fn clang_node_and_viztracer_agree_with_perfetto(work: &Work) {
    need_commands(&["clang", "node"]);
    let python = tool("python/bin/python");
    for line in [
        "clang -ftime-trace -ftime-trace-granularity=0 -c $SOURCES/plain.c -o out_chrome.o",
        "node --trace-event-categories node,v8 --trace-event-file-pattern out_chrome.json -e 'setTimeout(() => 0)'",
        &format!(
            "echo 'sorted(range(9), key=lambda n: -n)' > a.py; {python} -m viztracer -o out_chrome.json a.py"
        ),
    ] {
        work.check(line);
        let report = work.report("out_chrome.json");
        let ours = ["calls", "total_ns"].map(|key| &report.domain("OTHER")[key]);
        assert_eq!(query(work, "select count(*), sum(dur) from slice"), json!([ours]).to_string());
    }
}

fn ranks_of_a_large_job_have_their_own_hosts(work: &Work) {
    let places = |inputs: &str| {
        let report = work.report(inputs);
        let place = |process: &Value| json!([process["rank"], process["host"]]);
        Value::from_iter(report.list("processes").iter().map(place))
    };
    let apart = json!([[0, "host of rank 0"], [1, "host of rank 1"]]);
    assert_eq!(places(&real_trace("kineto-cuda-two-ranks")), apart);
    for rank in 0..2 {
        let event =
            json!({"ph": "X", "cat": "kernel", "name": "k", "pid": rank, "ts": 5, "dur": 1});
        let job = json!({"rank": rank, "world_size": 2});
        let trace = json!({"distributedInfo": job, "traceEvents": [event]});
        fs::write(work.path(&format!("{rank}.json")), trace.to_string()).unwrap();
    }
    assert_eq!(places("0.json 1.json"), json!([[0, ""], [1, ""]]));
}

fn rocprof_v1_agrees_with_its_statistics(work: &Work) {
    let report = work.report(&real_trace(V1));
    assert_eq!((&report.list("processes")[0]["pid"], &*report.warnings()), (&json!(7214), "[]"));
    for (file, domain) in [
        ("hip_stats", "HIP_API"),
        ("hsa_stats", "HSA_API"),
        ("copy_stats", "MEMORY_COPY"),
        ("stats", "KERNEL_DISPATCH"),
    ] {
        let path = real_trace(&format!("v1-hip-hsa-matmul/result.{file}.csv"));
        let theirs = csv::Reader::from_path(path).unwrap().into_deserialize();
        let theirs: Vec<(String, u64, u64, u64, f64)> = theirs.map(Result::unwrap).collect();
        assert_eq!(report.rows(domain).len(), theirs.len());
        for (name, calls, total_ns, ..) in theirs {
            let ours = ["calls", "total_ns"].map(|key| report.figure(domain, &name, key));
            assert_eq!(ours, [calls, total_ns], "{name}");
        }
    }
}

fn exports_of_recordings(work: &Work) {
    check_export(work, "$FIXTURES/v1-functions.longpole");
    work.check("cp -r $FIXTURES/v1-cuda.longpole copy.longpole");
    check_export(work, "$FIXTURES/v1-cuda.longpole copy.longpole");
    let arrows = "select call.name, work.category, count(*), count(distinct work.upid) from flow \
        join thread_slice call on call.id = slice_out join thread_slice work on work.id = slice_in \
        where work.thread_name like 'GPU 0 stream %' and work.upid = call.upid group by 1, 2";
    let expected = json!([
        ["cudaLaunchKernel", "kernel_dispatch", 300, 2],
        ["cudaMemcpy", "memory_copy", 12, 2],
        ["cudaMemset", "memory_set", 2, 2]
    ]);
    let sql = format!("include perfetto module slices.with_context; {arrows}");
    assert_eq!(query(work, &sql), expected.to_string());
}

fn exports_of_real_traces(work: &Work) {
    for path in [V1, "kineto-cuda-two-ranks", "kineto-cuda-simple-add/input", BERT] {
        check_export(work, &real_trace(path));
    }
    let peak = "select cast(max(value) as int) from counter \
        join counter_track track on track.id = track_id where name = 'GPU 0 memory bytes'";
    let report = work.report(&real_trace(BERT));
    let gpu = report.list("memory").iter().find(|memory| memory["kind"] == "GPU").unwrap();
    assert_eq!(query(work, peak), format!("[[{}]]", gpu["peak_bytes"]));
}

fn exports_of_awkward_names_and_overlaps(work: &Work) {
    let names = ["say \"hi\"", "two\nlines\u{1}", "back\\", "=café", "]},{"];
    let events = (0..600).map(|index| {
        let category = ["kernel_dispatch", "marker_api", "mine"][index % 3];
        let (time, length) = (index as f64 * 0.333, (index % 7) as f64 * 1.001);
        let name = names[index % names.len()];
        json!({"ph": "X", "cat": category, "name": name, "ts": time, "dur": length, "tid": index % 2})
    });
    fs::write(work.path("in.json"), Value::from_iter(events).to_string()).unwrap();
    assert_eq!(work.report("in.json").domain("KERNEL_DISPATCH")["calls"], 200);
    check_export(work, "in.json");
}

const EVENT: &str = r#"{"ph": "X", "name": "a", "pid": 1, "tid": 1, "ts": 0, "dur": 1.5}"#;

fn events_after_a_long_header(work: &Work) {
    let trace = format!(r#"{{"notes": "{}", "traceEvents": [{EVENT}]}}"#, "x".repeat(1 << 20));
    fs::write(work.path("in.txt"), trace).unwrap();
    assert_eq!(work.report("in.txt").figure("OTHER", "a", "total_ns"), 1500);
}

fn other_json_is_passed_over(work: &Work) {
    let others =
        [r#"{"a": {"traceEvents": []}}"#, r#"{"traceEvents": true}"#, r#"[{"ph": 7}]"#, "[]"];
    for (index, other) in others.into_iter().enumerate() {
        fs::write(work.path(&format!("{index}.json")), other).unwrap();
        let output = work.run(&format!("$LONGPOLE report {index}.json"));
        assert!(messages(&output).contains("in no format that longpole knows"), "{other}");
    }
    fs::write(work.path("trace.json"), format!("[{EVENT}]")).unwrap();
    assert_eq!(work.report(".").domain("OTHER")["calls"], 1);
}

fn files_that_end_early_or_late(work: &Work) {
    for (trace, warning) in [
        (format!("[{EVENT}"), "[]"),
        (format!("[{EVENT},\n"), "[]"),
        (format!("[{EVENT}, {}", &EVENT[..EVENT.len() - 1]), "is truncated"),
        (format!(r#"{{"traceEvents": [{EVENT},"#), "is truncated"),
        (format!("[{EVENT}][{EVENT}]"), "goes on after its first trace"),
    ] {
        fs::write(work.path("in.json"), &trace).unwrap();
        let report = work.report("in.json");
        assert_eq!(report.domain("OTHER")["calls"], 1, "{trace}");
        assert!(report.warnings().contains(warning), "{trace}: {}", report.warnings());
    }
    fs::write(work.path("in.json"), format!("[{EVENT} {EVENT}]")).unwrap();
    assert!(messages(&work.run("$LONGPOLE report in.json")).contains("byte 67 should be a comma"));
}
