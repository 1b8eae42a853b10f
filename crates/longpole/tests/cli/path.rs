//! `longpole path`, on traces whose every figure can be worked out by eye, and on the real ones.

use std::fs;

use serde_json::{Value, json};

use crate::export::query_file;
use crate::support::{RECORDING, Report, Work, messages, real_trace};
use crate::usage::check_refused;

crate::tests![
    the_worked_case,
    ranges,
    several_speed_ups,
    a_slow_launch_is_the_calls_doing,
    a_hand_over_between_threads_is_inferred,
    effects_before_their_causes_are_counted,
    every_real_trace_adds_up,
    bad_questions,
    names_stay_text,
    drawn_in_perfetto,
    probes_are_taken_out_and_the_summary_ends_with_three,
];

/// Checks that the entries add up.
#[track_caller]
pub fn path(work: &Work, arguments: &str) -> Report {
    let path = Report(
        serde_json::from_str(&work.check(&format!("$LONGPOLE path {arguments} --format json")))
            .unwrap(),
    );
    let sum: u64 =
        path.list("entries").iter().map(|entry| entry["on_path_ns"].as_u64().unwrap()).sum();
    assert_eq!(path.0["elapsed_ns"], sum, "{arguments}");
    path
}

/// Some keys of each row.
fn columns(path: &Report, table: &str, keys: &[&str]) -> Value {
    path.list(table)
        .iter()
        .map(|row| keys.iter().map(|&key| row[key].clone()).collect::<Value>())
        .collect()
}

/// Writes a trace as PyTorch would. Rows are category, name, thread or stream, start and end in
/// microseconds, and correlation.
fn write_trace(work: &Work, rows: &[(&str, &str, u32, i64, i64, u32)]) {
    let event = |&(category, name, lane, start, end, correlation): &(
        &str,
        &str,
        u32,
        i64,
        i64,
        u32,
    )| {
        let (pid, args) = match category {
            "kernel" => (0, json!({"device": 0, "stream": lane, "correlation": correlation})),
            _ => (9, json!({"correlation": correlation})),
        };
        json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": lane, "ts": 1000 + start, "dur": end - start, "args": args})
    };
    fs::write(
        work.path("t.json"),
        json!({"traceEvents": rows.iter().map(event).collect::<Value>()}).to_string(),
    )
    .unwrap();
}

/// The CPU launches at 10, the kernel runs from 12 to 62, and the CPU works until 40, waits until
/// 63 and ends at 70.
fn write_worked_case(work: &Work, kernel: &str) {
    write_trace(
        work,
        &[
            ("user_annotation", "step", 1, 0, 30, 0),
            ("user_annotation", "step", 1, 35, 65, 0),
            ("cpu_op", "prepare", 1, 0, 10, 0),
            ("cuda_runtime", "cudaLaunchKernel", 1, 10, 11, 1),
            ("kernel", kernel, 7, 12, 62, 1),
            ("cpu_op", "overlap", 1, 11, 30, 0),
            ("cpu_op", "overlap", 1, 30, 35, 0),
            ("cpu_op", "overlap", 1, 35, 40, 0),
            ("cuda_runtime", "cudaDeviceSynchronize", 1, 40, 63, 2),
            ("cpu_op", "finish", 1, 63, 65, 0),
            ("cpu_op", "finish", 1, 65, 70, 0),
        ],
    );
}

fn predict(work: &Work, flags: &str) -> Value {
    path(work, &format!("t.json {flags}")).0["what_if"]["elapsed_ns"].clone()
}

fn the_worked_case(work: &Work) {
    write_worked_case(work, "gemm");
    let found = path(work, "t.json");
    assert_eq!(
        (&found.0["elapsed_ns"], &found.0["unexplained_ns"], &*found.warnings()),
        (&json!(70_000), &json!(0), "[]")
    );
    let expected = json!([
        ["gemm", "gpu", 50_000, 50_000, 0],
        ["prepare", "cpu", 10_000, 10_000, 0],
        ["finish", "cpu", 7000, 7000, 0],
        ["(launch latency)", "launch_latency", 2000, 2000, 0],
        ["cudaDeviceSynchronize", "wake_up", 1000, 1000, 0],
        ["overlap", "cpu", 0, 29_000, 22_000],
        ["cudaLaunchKernel", "cpu", 0, 1000, 22_000],
    ]);
    assert_eq!(
        columns(&found, "entries", &["name", "class", "on_path_ns", "total_ns", "slack_ns"]),
        expected
    );
    assert_eq!(
        columns(&found, "waits", &["call", "cause", "waiting_ns"]),
        json!([["cudaDeviceSynchronize", "gemm", 22_000]])
    );
    let candidates = columns(&found, "candidates", &["name", "win_ns", "most_win_ns"]);
    assert_eq!(
        [&candidates[0], &candidates[1]],
        [&json!(["gemm", 22_000, 22_000]), &json!(["prepare", 5000, 10_000])]
    );
    assert_eq!(predict(work, "--what-if gemm=2x"), 48_000);
    assert_eq!(predict(work, "--what-if overlap=2x"), 70_000);

    let text = work.check("COLUMNS=200 $LONGPOLE path t.json");
    assert!(
        text.contains("1. gemm [GPU]: twice as fast would win 22.0 us (31.4%)")
            && text.contains("Unexplained: 0 ns"),
        "{text}"
    );
    assert!(
        work.check("$LONGPOLE path t.json --what-if gemm=2x")
            .contains("48.0 us instead of 70.0 us")
    );
    assert!(work.check("COLUMNS=50 $LONGPOLE path t.json").lines().all(|line| line.len() <= 50));
}

fn ranges(work: &Work) {
    write_worked_case(work, "gemm");
    let on_path = |range| {
        let mut rows = columns(
            &path(work, &format!("t.json --range {range}")),
            "entries",
            &["name", "on_path_ns"],
        );
        rows.as_array_mut().unwrap().retain(|row| row[1] != 0);
        rows
    };
    assert_eq!(
        on_path("step:0"),
        json!([["overlap", 19_000], ["prepare", 10_000], ["cudaLaunchKernel", 1000]])
    );
    assert_eq!(
        on_path("step:1"),
        json!([["gemm", 27_000], ["finish", 2000], ["cudaDeviceSynchronize", 1000]])
    );
    assert_eq!(path(work, "t.json --range step").0["elapsed_ns"], 60_000);
    assert_eq!(predict(work, "--range step:1 --what-if gemm=2x"), 16_500);
    let csv = work.check("$LONGPOLE path t.json --range step:1 --what-if gemm=2x --format csv");
    assert_eq!(csv, "elapsed_ns,baseline_ns\n16500,30000\n");
    // The kernel ends at 62, and the range that launched it at 30.
    let warnings = |range| path(work, &format!("t.json --range {range}")).warnings();
    assert!(warnings("step:0").contains("32.0 us of the GPU work"));
    assert_eq!(warnings("step:1"), "[]");
}

fn several_speed_ups(work: &Work) {
    write_worked_case(work, "gemm");
    assert_eq!(predict(work, "--what-if gemm=2x --what-if 'overlap=2X'"), 45_000);
    assert_eq!(predict(work, "--what-if '^(prepare|finish)$=2'"), 61_500);
    assert_eq!(predict(work, "--what-if gemm=5x --what-if gemm=0.5x"), 120_000);
    // A marker takes all that is inside it along: 10 us before the launch and 2 after the wait.
    assert_eq!(predict(work, "--what-if step=2x"), 64_000);
    assert_eq!(predict(work, "--what-if 'launch latency=2x'"), 69_000);
}

fn a_slow_launch_is_the_calls_doing(work: &Work) {
    write_trace(
        work,
        &[("cuda_runtime", "cudaLaunchKernel", 1, 0, 990, 1), ("kernel", "gemm", 7, 1000, 1500, 1)],
    );
    let entries = columns(&path(work, "t.json"), "entries", &["name", "class", "on_path_ns"]);
    assert_eq!(entries[0], json!(["cudaLaunchKernel", "launch_latency", 1_000_000]));
    assert_eq!(predict(work, "--what-if cudaLaunchKernel=2x"), 1_000_000);
}

fn a_hand_over_between_threads_is_inferred(work: &Work) {
    write_trace(
        work,
        &[
            ("cpu_op", "forward", 1, 0, 300, 0),
            ("cpu_op", "backward", 2, 310, 900, 0),
            ("cpu_op", "optimise", 1, 920, 1000, 0),
            ("python_function", "threading.py: wait", 3, 5, 1000, 0),
        ],
    );
    let found = path(work, "t.json");
    let expected = json!([
        ["backward", 590_000],
        ["forward", 300_000],
        ["optimise", 80_000],
        ["(hand-over between threads)", 30_000],
        ["threading.py: wait", 0]
    ]);
    let mut entries = columns(&found, "entries", &["name", "on_path_ns"]);
    entries.as_array_mut().unwrap().truncate(5);
    assert_eq!(entries, expected);
    assert_eq!(columns(&found, "inferred", &["links", "on_path"]), json!([[2, 2]]));
    assert_eq!(predict(work, "--what-if backward=2x"), 705_000);
}

fn effects_before_their_causes_are_counted(work: &Work) {
    write_trace(
        work,
        &[
            ("kernel", "far too early", 8, 0, 10, 2),
            ("cpu_op", "prepare", 1, 0, 50_000, 0),
            ("cuda_runtime", "cudaLaunchKernel", 1, 50_000, 50_005, 1),
            ("kernel", "early", 7, 49_997, 50_100, 1),
            ("cuda_runtime", "cudaLaunchKernel", 1, 50_010, 50_015, 2),
        ],
    );
    let found = path(work, "t.json");
    assert_eq!(
        [&found.0["elapsed_ns"], &found.0["health"]["moved"], &found.0["health"]["links_left_out"]],
        [50_100_000, 1, 1]
    );
    assert_eq!(columns(&found, "entries", &["name", "on_path_ns"])[1], json!(["early", 100_000]));
    assert!(found.warnings().contains("by up to 3.00 us: 1"), "{}", found.warnings());
}

fn every_real_trace_adds_up(work: &Work) {
    let folders = fs::read_dir(real_trace("")).unwrap().map(|entry| entry.unwrap().path());
    let folders: Vec<_> = folders.filter(|folder| folder.is_dir()).collect();
    assert!(folders.len() >= 24);
    for folder in folders {
        let input = folder.display().to_string();
        let found = path(work, &input);
        assert_eq!(found.0["elapsed_ns"], work.report(&input).0["elapsed_ns"], "{input}");
        assert_eq!(found.0["elapsed_ns"], found.0["what_if"]["elapsed_ns"], "{input}");
    }
}

fn bad_questions(work: &Work) {
    write_worked_case(work, "gemm");
    let complaint = |what_if: &str| {
        let output = work.run(&format!("$LONGPOLE path t.json --what-if '{what_if}'"));
        assert_eq!(output.status.code(), Some(2), "{what_if}");
        messages(&output)
    };
    for what_if in ["gemm", "gemm=", "=2x", "gemm=0x", "gemm=-2x", "gemm=nanx", "gemm=fast"] {
        assert!(complaint(what_if).contains("how many times as fast"), "{what_if}");
    }
    assert!(complaint("gemm(=2x").contains("unclosed group"));
    check_refused(work, "path t.json --what-if gemv=2x", &["matches 'gemv'", "lists the names"]);
    check_refused(work, "path t.json --range step:2", &["from 0 to 1"]);
    check_refused(work, "path t.json --range epoch", &["no marker is called 'epoch'"]);
    check_refused(work, "path missing.json", &["missing.json"]);
}

fn names_stay_text(work: &Work) {
    write_worked_case(work, "=a,\"b\"\x1b[2J");
    assert_eq!(predict(work, "--what-if '^=a,=2x'"), 48_000);
    assert!(!work.check("$LONGPOLE path t.json").contains('\x1b'));
    let csv = work.check("$LONGPOLE path t.json --format csv --table waits");
    assert_eq!(
        csv,
        "call,cause,class,waiting_ns\ncudaDeviceSynchronize,\"'=a,\"\"b\"\"\x1b[2J\",gpu,22000\n"
    );
}

fn drawn_in_perfetto(work: &Work) {
    write_worked_case(work, "gemm");
    let query = |flags, sql| {
        work.check(&format!("$LONGPOLE export t.json -f pftrace -o out {flags}"));
        query_file(work, "out_results.pftrace", sql)
    };
    let slices = "select category, slice.name, ts / 1000 - 1000, dur / 1000, extract_arg(arg_set_id, 'debug.class'), track.name \
        from slice join track on track.id = track_id where category like '%critical%' order by ts";
    let (host, device) = ("host-critical-trace", "device-critical-trace");
    let (thread, stream) = ("Critical path: thread 1", "Critical path: GPU 0 stream 7");
    let expected = json!([
        [host, "prepare", 0, 10, "cpu", thread],
        [device, "(launch latency)", 10, 2, "launch_latency", stream],
        [device, "gemm", 12, 50, "gpu", stream],
        [host, "cudaDeviceSynchronize", 62, 1, "wake_up", thread],
        [host, "finish", 63, 7, "cpu", thread],
    ]);
    assert_eq!(query("", slices), expected);
    assert_eq!(work.report("out_results.pftrace").0["domains"], work.report("t.json").0["domains"]);
    let arrows = "select a.ts / 1000 - 1000, b.ts / 1000 - 1000 from flow join slice a on a.id = slice_out \
        join slice b on b.id = slice_in where a.category like '%critical%' order by 1";
    assert_eq!(query("", arrows), json!([[0, 10], [10, 12], [12, 62], [62, 63]]));
    assert_eq!(query("--from 64us", slices), json!([expected[4]]));
}

fn probes_are_taken_out_and_the_summary_ends_with_three(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/../../../../bench/calls.c");
    let (output, report) = work.trace("--function-trace", "./app 400000 1");
    let found = path(work, RECORDING);
    let removed_ns = found.0["elapsed_ns"].as_u64().unwrap()
        - found.0["what_if"]["baseline_ns"].as_u64().unwrap();
    // Two readings of any clock take more than 5 ns, and nothing can lose more time than it has.
    assert!(
        (400_000 * 5..=report.domain("FUNCTION")["total_ns"].as_u64().unwrap())
            .contains(&removed_ns),
        "{removed_ns}"
    );
    let summary = messages(&output);
    let (_, wins) = summary.rsplit_once("what to speed up").unwrap();
    assert!(
        wins.matches("twice as fast would win").count() == 3 && !wins.contains("longpole:"),
        "{summary}"
    );
}
