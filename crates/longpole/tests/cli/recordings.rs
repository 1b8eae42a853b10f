//! The recording on disk: old ones, other readers, and damage.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::support::{RECORDING, Work, in_tests, messages, tool};

crate::tests![
    version_1_with_cuda,
    version_1_with_cudas_calls_libraries_and_samples,
    version_1_with_functions,
    version_1_with_ranks_and_samples,
    pyarrow_and_duckdb_read_it,
    under_8_bytes_a_call_in_few_files,
    several_inputs_make_one_trace,
    damage_gives_an_error_or_the_right_answer,
    a_missing_file_is_a_counted_loss,
    a_newer_format_is_refused,
];

fn version_1_with_cuda(work: &Work) {
    crate::gpu::check_known(work, &in_tests("fixtures/v1-cuda.longpole"));
}

/// Of the programs that the GPU's tests run, on an H100.
fn version_1_with_cudas_calls_libraries_and_samples(work: &Work) {
    use crate::gpu::programs::{check_arguments, check_hot_line, check_nccl, check_nvjpeg};
    check_arguments(work, &in_tests("fixtures/v1-cuda-calls.longpole"));
    check_nccl(work, &in_tests("fixtures/v1-cuda-nccl.longpole"));
    check_nvjpeg(work, &in_tests("fixtures/v1-cuda-nvjpeg.longpole"));
    check_hot_line(&work.report("$FIXTURES/v1-cuda-samples.longpole"));
}

/// Of `endings.c` with `killed-child`.
fn version_1_with_functions(work: &Work) {
    let report = work.report("$FIXTURES/v1-functions.longpole");
    assert_eq!(
        report.counts("FUNCTION"),
        BTreeMap::from([("after", 1), ("before", 1000), ("main", 1), ("still_open", 1)])
    );
    assert_eq!((report.cut_short(), report.lost()), (vec![false, true], 0));
    assert!(
        work.check("$LONGPOLE report $FIXTURES/v1-functions.longpole --skipped-functions")
            .contains("_start")
    );
}

/// Six steps of `bench/predictions/straggler.c`, each rank under a recorder of its own.
fn version_1_with_ranks_and_samples(work: &Work) {
    let input = "$FIXTURES/v1-ranks.longpole";
    let report = work.report(input);
    let calls = ["stencil", "refine", "write_log"].map(|name| report.function_calls(name));
    assert_eq!((calls, report.counts("MPI_API")["MPI_Allreduce"]), ([12, 6, 6], 12));
    // As DuckDB adds them up.
    assert_eq!(report.0["sampled_functions"]["cpu_ns"], 531_052_652);
    let path = crate::path::path(work, input);
    assert_eq!((path.list("ranks").len(), &*path.warnings()), (2, "[]"));
    assert!(
        path.list("waits")
            .iter()
            .any(|wait| wait["call"] == "MPI_Allreduce" && wait["cause"] == "refine")
    );
    assert!(path.list("waits").iter().all(|wait| wait["call"] != "epoll_wait"));
}

fn pyarrow_and_duckdb_read_it(work: &Work) {
    let python = tool("python/bin/python");
    work.build("gcc", "-O2 $SOURCES/plain.c");
    work.trace("--function-trace", "./app");
    for recording in [RECORDING, "$FIXTURES/v1-cuda.longpole"] {
        let report = work.report(recording);
        let rows =
            report.list("domains").iter().flat_map(|domain| domain["rows"].as_array().unwrap());
        let ours = rows.map(|row| {
            (
                row["name"].as_str().unwrap().into(),
                json!([row["calls"], row["total_ns"], row["self_ns"]]),
            )
        });
        let ours = Value::Object(ours.collect());
        let theirs: Value = serde_json::from_str(
            &work.check(&format!("{python} $SOURCES/../tools/read_recording.py {recording}")),
        )
        .unwrap();
        assert_eq!(theirs, json!({ "duckdb": ours, "pyarrow": ours }));
    }
}

fn under_8_bytes_a_call_in_few_files(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/../../../../bench/calls.c");
    let (_, report) = work.trace("--function-trace", "./app 2000000 2");
    assert_eq!(
        (report.function_calls("leaf"), report.function_calls("branch"), report.lost()),
        (1_500_000, 500_000, 0)
    );
    let sizes: Vec<u64> = work
        .check("find run.longpole -type f -printf '%s\\n'")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    assert!(sizes.iter().sum::<u64>() <= 8 * 2_000_000 && sizes.len() <= 16, "{sizes:?}");
}

fn several_inputs_make_one_trace(work: &Work) {
    work.check("mkdir all; cp -r $FIXTURES/v1-cuda.longpole all/a; cp -r $FIXTURES/v1-cuda.longpole all/b; cp -r $FIXTURES/v1-functions.longpole all/c");
    for inputs in ["all", "all/c all/b all/a", "all all/a ./all/a/"] {
        let report = work.report(inputs);
        assert_eq!(
            (report.figure("KERNEL_DISPATCH", "scale", "calls"), report.function_calls("before")),
            (200, 1000),
            "{inputs}"
        );
        assert_eq!(report.list("processes").len(), 4);
        assert_eq!(report.warnings().matches("both were counted").count(), 1);
    }
}

fn damage_gives_an_error_or_the_right_answer(work: &Work) {
    work.check("cp -r $FIXTURES/v1-cuda.longpole run.longpole");
    let whole = work.report(RECORDING).0;
    for name in work.check("find run.longpole -name '*.parquet' -not -path '*/mappings/*'").lines()
    {
        let original = fs::read(work.path(name)).unwrap();
        let flipped = (0..original.len()).step_by(original.len() / 40).map(|at| {
            let mut bytes = original.clone();
            bytes[at] ^= 1 << (at % 8);
            bytes
        });
        for bytes in flipped.chain([original[..original.len() / 2].to_vec(), Vec::new()]) {
            fs::write(work.path(name), bytes).unwrap();
            let output = work.run("$LONGPOLE report run.longpole --format json");
            match output.status.code() {
                Some(0) => assert_eq!(
                    serde_json::from_slice::<Value>(&output.stdout).unwrap(),
                    whole,
                    "{name}"
                ),
                Some(1) => assert!(
                    messages(&output).contains(&format!("{name} is damaged")),
                    "{}",
                    messages(&output)
                ),
                _ => panic!("{name}: {output:?}"),
            }
        }
        fs::write(work.path(name), original).unwrap();
    }
}

fn a_missing_file_is_a_counted_loss(work: &Work) {
    work.check("cp -r $FIXTURES/v1-functions.longpole run.longpole; rm run.longpole/spans/*/p0-*");
    let report = work.report(RECORDING);
    assert!(
        report.lost() == 1002
            && report.function_calls("after") == 1
            && report.warnings().contains("files are missing")
    );
}

fn a_newer_format_is_refused(work: &Work) {
    let output = work.run("cp -r $FIXTURES/v1-cuda.longpole new; sed -i 's/\"version\": 1/\"version\": 99/' new/manifest.json; $LONGPOLE report new");
    assert!(
        output.status.code() == Some(1) && messages(&output).contains("new has format version 99")
    );
}
