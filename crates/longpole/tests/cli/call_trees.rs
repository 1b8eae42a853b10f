//! `report --tree`, folded stacks and flame graphs.

use std::collections::BTreeMap;
use std::fs;

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRng, TestRunner};
use serde_json::{Value, json};

use crate::analyze::records;
use crate::constructed::write_run;
use crate::support::{RECORDING, Work, messages, need_commands};

crate::tests![
    gpu_work_hangs_under_its_launch,
    every_shape_of_random_calls,
    ranks_and_threads,
    traced_functions_have_their_counts_and_lines,
    samples_give_the_known_shares,
    names_stay_text,
    mistakes_are_named,
];

fn rows(work: &Work, arguments: &str) -> Vec<Value> {
    let printed = work.check(&format!("$LONGPOLE report {arguments} --format json"));
    serde_json::from_value(serde_json::from_str::<Value>(&printed).unwrap()["rows"].take()).unwrap()
}

/// Each row under the names from the outermost row to it.
fn by_path(rows: Vec<Value>) -> BTreeMap<String, Value> {
    let mut paths = Vec::<String>::new();
    for row in &rows {
        let above = row["parent"].as_u64().map(|parent| format!("{} ", paths[parent as usize]));
        paths.push(above.unwrap_or_default() + row["name"].as_str().unwrap());
    }
    paths.into_iter().zip(rows).collect()
}

fn figures<const N: usize>(row: &Value, keys: [&str; N]) -> [u64; N] {
    keys.map(|key| row[key].as_u64().unwrap_or_else(|| panic!("{key} of {row}")))
}

fn gpu_work_hangs_under_its_launch(work: &Work) {
    const GEMM: &str = "void blas::gemm<float, 4>(float*)";
    write_run(work, "run", 1, 0);
    let found = rows(work, "run --tree top-down");
    let line = |row: &Value| {
        let numbers = figures(row, ["depth", "calls", "inclusive_ns", "self_ns", "gpu_ns"]);
        (row["name"].as_str().unwrap().to_string(), numbers)
    };
    let expected = [
        ("step", [0, 2, 2000, 1400, 1200]),
        ("inner", [1, 1, 200, 100, 700]),
        ("hipLaunchKernel", [2, 1, 100, 100, 700]),
        (GEMM, [3, 1, 0, 0, 700]),
        ("hipLaunchKernel", [1, 1, 100, 100, 500]),
        (GEMM, [2, 1, 0, 0, 500]),
        ("hipMalloc", [1, 2, 200, 200, 0]),
        ("hipFree", [1, 1, 100, 100, 0]),
        ("hipLaunchKernel", [0, 1, 100, 100, 400]),
        ("ncclDevKernel_Generic(void*)", [1, 1, 0, 0, 400]),
    ];
    assert_eq!(Vec::from_iter(found.iter().map(line)), expected.map(|(a, b)| (a.into(), b)));

    let callers = by_path(rows(work, "run --tree bottom-up"));
    assert_eq!(
        figures(&callers[GEMM], ["calls", "min_ns", "max_ns", "gpu_ns"]),
        [2, 500, 700, 1200]
    );
    assert!((callers[GEMM]["stddev_ns"].as_f64().unwrap() - 20000f64.sqrt()).abs() < 1e-9);
    assert_eq!(callers[&format!("{GEMM} hipLaunchKernel inner step")]["gpu_ns"], 700);

    work.check("$LONGPOLE report run --gpu-time --folded gpu.txt");
    assert_eq!(
        work.check("cat gpu.txt"),
        format!(
            "step;inner;hipLaunchKernel;{GEMM} 700\nstep;hipLaunchKernel;{GEMM} 500\nhipLaunchKernel;ncclDevKernel_Generic(void*) 400\n"
        )
    );
    let text = work.check("$LONGPOLE report run --tree top-down --min-share 30");
    assert!(
        text.contains("inner") && !text.contains("hipMalloc") && !text.contains("nccl"),
        "{text}"
    );
}

/// Each call is a thread, a name, and its start and end in microseconds.
fn write_calls(work: &Work, file: &str, rank: u32, calls: &[(u32, &str, u64, u64)]) {
    let event = |&(tid, name, start, end): &(u32, &str, u64, u64)| json!({"ph": "X", "cat": "cpu_op", "pid": 10 + rank, "tid": tid, "name": name, "ts": start, "dur": end - start});
    let events = Value::from_iter(calls.iter().map(event));
    let trace = json!({"distributedInfo": {"rank": rank}, "traceEvents": events});
    fs::write(work.path(file), trace.to_string()).unwrap();
}

/// The program is played microsecond by microsecond, and each goes to the stack of the moment.
fn every_shape_of_random_calls(work: &Work) {
    let steps = prop::collection::vec(prop::sample::select(&["a", "b", "c", "", ""][..]), 1..60);
    let config = Config { cases: 40, failure_persistence: None, ..Config::default() };
    let random = TestRng::deterministic_rng(config.rng_algorithm);
    let outcome = TestRunner::new_with_rng(config, random).run(&steps, |steps| {
        let (mut stack, mut calls, mut moments) =
            (vec![("main", 0)], Vec::new(), vec![vec!["main"]]);
        for (step, now) in steps.iter().copied().chain(std::iter::repeat("")).zip(1..) {
            match step {
                "" => calls.extend(stack.pop().map(|(name, start)| (1, name, start, now))),
                name => stack.push((name, now)),
            }
            if stack.is_empty() {
                break;
            }
            moments.push(stack.iter().map(|(name, _)| *name).collect());
        }
        write_calls(work, "calls.json", 0, &calls);
        let time = |holds: &dyn Fn(&[&str]) -> bool| {
            1000 * moments.iter().filter(|it| holds(it)).count() as u64
        };
        for shape in ["top-down", "bottom-up", "flat"] {
            let mut own = 0;
            for (path, row) in by_path(rows(work, &format!("calls.json --tree {shape}"))) {
                let names = Vec::from_iter(path.split(' '));
                let outward = Vec::from_iter(names.iter().rev().copied());
                let expected = match shape {
                    "top-down" => [time(&|it| it == names), time(&|it| it.starts_with(&names))],
                    _ => [
                        time(&|it| it.ends_with(&outward)),
                        time(&|it| it.windows(outward.len()).any(|part| part == outward)),
                    ],
                };
                assert_eq!(figures(&row, ["self_ns", "inclusive_ns"]), expected, "{shape} {path}");
                own += if shape == "top-down" || names.len() == 1 { expected[0] } else { 0 };
            }
            assert_eq!(own, time(&|_| true), "{shape}");
        }
        Ok(())
    });
    outcome.unwrap();
}

fn ranks_and_threads(work: &Work) {
    write_calls(work, "0.json", 0, &[(1, "solve", 0, 10), (2, "solve", 0, 20), (1, "log", 10, 13)]);
    write_calls(work, "1.json", 1, &[(1, "solve", 0, 60)]);
    write_calls(work, "2.json", 2, &[(1, "solve", 0, 30)]);
    let merged = by_path(rows(work, "?.json --tree flat"));
    let keys = ["calls", "inclusive_ns", "rank_min_ns", "rank_max_ns", "slowest_rank"];
    assert_eq!(figures(&merged["solve"], keys), [4, 120_000, 30_000, 60_000, 1]);
    assert_eq!(figures(&merged["log"], keys), [1, 3000, 0, 3000, 0]);
    assert_eq!(
        [&merged["solve"]["rank_mean_ns"], &merged["log"]["rank_mean_ns"]],
        [40_000.0, 1000.0]
    );
    for shape in ["top-down", "bottom-up", "flat"] {
        let each = by_path(rows(work, &format!("?.json --tree {shape} --per-thread")));
        assert_eq!(each.len(), 4 + 5);
        assert_eq!(each["rank 0, thread 1"]["inclusive_ns"], 13_000);
        assert_eq!(each["rank 0, thread 2 solve"]["inclusive_ns"], 20_000);
    }
}

fn traced_functions_have_their_counts_and_lines(work: &Work) {
    work.build("gcc", "-O2 -g -pthread $SOURCES/split.c");
    work.trace("--function-trace", "./app 3 2");
    let found = by_path(rows(work, &format!("{RECORDING} --tree top-down --lines")));
    for thread in ["main all", "all"] {
        for callee in ["sixty", "forty", "forty thirty", "forty ten"] {
            assert_eq!(found[&format!("{thread} {callee}")]["calls"], 3);
        }
    }
    for name in ["forty", "all"] {
        let line = work.check(&format!("grep -n 'noipa.*{name}(' $SOURCES/split.c | cut -d: -f1"));
        let source = &found[format!("all {name}").trim_end_matches(" all")]["source"];
        assert!(
            source.as_str().unwrap().ends_with(&format!("/split.c:{}", line.trim())),
            "{source}"
        );
    }
    work.build("gcc", "-O1 -g -pthread $SOURCES/split.c");
    let output = work.run(&format!("$LONGPOLE report {RECORDING} --tree flat --lines"));
    assert!(messages(&output).contains("has changed since it was traced"), "{output:?}");
}

fn samples_give_the_known_shares(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/split.c");
    let (_, report) = work.trace("--sample 1000", "./app 200");
    let flat = by_path(rows(work, &format!("{RECORDING} --tree flat")));
    let on_cpu = |row: &Value| {
        let [all, off] = figures(row, ["inclusive_ns", "off_cpu_ns"]);
        (all - off) as f64
    };
    for (name, share) in [("sixty", 0.6), ("forty", 0.4), ("thirty", 0.3), ("ten", 0.1)] {
        let found = on_cpu(&flat[name]) / on_cpu(&flat["all"]);
        assert!((found - share).abs() < 0.1, "{name} has {found}: {}", report.warnings());
    }
    let callers = by_path(rows(work, &format!("{RECORDING} --tree bottom-up")));
    assert_eq!(callers["thirty forty all main"]["samples"], callers["thirty"]["samples"]);
}

fn names_stay_text(work: &Work) {
    need_commands(&["python3"]);
    let name = "=1+1;</title><script>&";
    write_calls(work, "calls.json", 0, &[(1, name, 0, 100), (1, "inside", 50, 75)]);
    let csv = work.check("$LONGPOLE report calls.json --tree flat --format csv --folded folded --flame-graph flame.svg");
    assert_eq!(records(&csv)[0]["name"], format!("'{name}"));
    let folded = name.replace(';', ":");
    assert_eq!(work.check("cat folded"), format!("{folded} 75000\n{folded};inside 25000\n"));
    let boxes = work.check(
        r#"python3 -c 'import xml.etree.ElementTree as x
for box in x.parse("flame.svg").findall("{*}g"): print(box[0].text, box[1].get("width"), len(box[0]))'"#,
    );
    assert_eq!(boxes, format!("{name}: 100 us, 100.0% 1180.0 0\ninside: 25.0 us, 25.0% 295.0 0\n"));
}

fn mistakes_are_named(work: &Work) {
    write_calls(work, "calls.json", 0, &[(1, "only", 0, 100)]);
    for (flags, status, words) in [
        ("--tree flat --from samples", 1, "there are no samples"),
        ("--folded out --gpu-time", 1, "finds no GPU work"),
        ("--flame-graph absent/out.svg", 1, "cannot write absent/out.svg"),
        ("--folded calls.json", 1, "calls.json is an input"),
        ("--folded same --flame-graph same", 1, "two files"),
        ("--per-thread", 2, "--tree"),
        ("--tree flat --sort self", 2, "cannot be used with"),
        ("--tree flat --min-share 101", 2, "from 0 to 100"),
    ] {
        let output = work.run(&format!("$LONGPOLE report calls.json {flags}"));
        assert!(
            output.status.code() == Some(status) && messages(&output).contains(words),
            "{output:?}"
        );
    }
}
