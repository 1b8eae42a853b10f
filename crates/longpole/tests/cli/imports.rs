//! Other tools' traces as a whole: finding them, merging them, and converting between formats.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::constructed::write_run;
use crate::support::{Report, Work, real_trace};
use crate::usage::check_refused;

crate::tests![
    every_real_set_opens_and_counts_once,
    a_run_beside_its_exports_counts_once,
    a_window_of_all_ranks_displaces_none,
    copies_of_csv_files_are_left_out_or_warned_of,
    ranks_in_different_formats_merge,
    every_format_gives_the_same_statistics,
    names_and_wrappers_do_not_matter,
];

const FORMATS: [&str; 6] = ["csv", "json", "pftrace", "otf2", "rocpd", "chrome"];

fn calls(report: &Report) -> BTreeMap<&str, u64> {
    report
        .list("domains")
        .iter()
        .map(|domain| (domain["domain"].as_str().unwrap(), domain["calls"].as_u64().unwrap()))
        .collect()
}

/// The counts are those that come with the traces.
fn every_real_set_opens_and_counts_once(work: &Work) {
    let known = json!({
        "v3-csv-llama-decode": {"HIP_API": 42665},
        "v3-csv-markers-alloc": {"MARKER_API": 96, "MEMORY_COPY": 10851, "MEMORY_ALLOCATION": 3841},
        "v3-csv-gemm-down": {"KERNEL_DISPATCH": 21, "MEMORY_COPY": 14},
        "v3-csv-mqa-logits": {"KERNEL_DISPATCH": 532},
        "v3-csv-pftrace-systrace": {"HSA_API": 681, "HIP_API": 48, "KERNEL_DISPATCH": 1, "MEMORY_COPY": 3, "MEMORY_ALLOCATION": 18},
        "v3-csv-counters-kernels": {"KERNEL_DISPATCH": 319},
        "v3-json-pftrace-wqe": {"HIP_API": 14, "KERNEL_DISPATCH": 5, "MEMORY_ALLOCATION": 9},
        "v3-json-training": {"KERNEL_DISPATCH": 43915},
        "v3-rocpd-llm": {"KERNEL_DISPATCH": 2225},
        "v1-hip-hsa-matmul": {"KERNEL_DISPATCH": 1},
        "kineto-rocm-minitoy": {"KERNEL_DISPATCH": 14},
        "kineto-rocm-bert": {"KERNEL_DISPATCH": 60},
        "nsys-cloverleaf": {"KERNEL_DISPATCH": 1312, "MEMORY_COPY": 279, "CUDA_API": 3048},
        "nsys-two-gpus": {"KERNEL_DISPATCH": 3442, "MARKER_API": 16782},
        "rocprof-sys-matmul": {"HIP_API": 44, "KERNEL_DISPATCH": 1, "MEMORY_COPY": 3},
    });
    let entries = std::fs::read_dir(real_trace("")).unwrap().map(|entry| entry.unwrap().path());
    for set in entries.filter(|path| path.is_dir()) {
        let name = set.file_name().unwrap().to_str().unwrap();
        let report = work.report(set.to_str().unwrap());
        assert!(
            ["domains", "counters", "pc_samples"].iter().any(|key| !report.list(key).is_empty()),
            "{name}"
        );
        for (domain, count) in known[name].as_object().into_iter().flatten() {
            assert_eq!(&report.domain(domain)["calls"], count, "{name} {domain}");
        }
    }
}

fn a_run_beside_its_exports_counts_once(work: &Work) {
    work.check("mkdir cuda; cp -r $FIXTURES/v1-cuda.longpole cuda/");
    write_run(work, "ranks/rank0", 7, 0);
    write_run(work, "ranks/rank1", 8, 0);
    for folder in ["cuda", "ranks"] {
        let before = work.report(folder);
        work.check(&format!(
            "$LONGPOLE export {folder} -f {} --stats -d {folder}/exports -o other",
            FORMATS.join(" ")
        ));
        assert_eq!(calls(&work.report(folder)), calls(&before));
        assert_eq!(calls(&work.report(&format!("{folder}/exports/*.*"))), calls(&before));
        assert!(work.check(&format!("$LONGPOLE report {folder}")).contains("is of the same run"));
    }
}

fn a_window_of_all_ranks_displaces_none(work: &Work) {
    (0..3).for_each(|rank| write_run(work, &format!("run/rank{rank}"), 7, rank));
    let before = work.report("run");
    work.check("$LONGPOLE export run -f json --from 3000 -d run -o tail");
    let after = work.report("run");
    assert_eq!((calls(&after), after.warnings()), (calls(&before), "[]".into()));
}

fn copies_of_csv_files_are_left_out_or_warned_of(work: &Work) {
    write_run(work, "run", 7, 0);
    work.check("cp -r run again; cd run; cp 7_kernel_trace.csv sorted.csv; cp 7_memory_allocation_trace.csv{,.bak}");
    let report = work.report("run");
    assert_eq!(
        (calls(&report)["KERNEL_DISPATCH"], &report.list("memory")[0]["peak_bytes"]),
        (3, &json!(1030))
    );
    assert!(work.report("run again").warnings().contains("has the same times as"));

    let set = real_trace("v3-csv-pftrace-systrace");
    let report =
        work.report(&format!("{set}/output_{{results.pftrace,memory_allocation_trace.csv}}"));
    assert_eq!(report.list("memory")[0]["peak_bytes"].as_u64().unwrap() / 1024, 3648);
}

fn ranks_in_different_formats_merge(work: &Work) {
    for (rank, format) in (0..).zip(FORMATS) {
        write_run(work, &format!("in/{rank}"), 100 + rank, rank.into());
        work.check(&format!("$LONGPOLE export in/{rank} -f {format} -d all -o rank{rank}"));
    }
    let report = work.report("all");
    let mut ranks: Vec<_> =
        report.list("processes").iter().map(|process| process["rank"].as_u64().unwrap()).collect();
    ranks.sort();
    assert_eq!((ranks, calls(&report)["KERNEL_DISPATCH"]), (vec![0, 1, 2, 3, 4, 5], 18));
    assert_eq!(report.list("gpus").len(), 1, "{}", report.0["gpus"]);
}

fn every_format_gives_the_same_statistics(work: &Work) {
    let sets = [
        "v3-csv-pftrace-systrace",
        "v3-csv-mqa-logits",
        "kineto-cuda-simple-add/input",
        "nsys-cloverleaf",
        "rocprof-sys-matmul",
        "otf2-scorep-pingpong",
    ];
    // OTF2 has no marks.
    let statistics = |report: &Report| {
        let rows = report.list("domains").iter().flat_map(|domain| {
            let rows = domain["rows"].as_array().unwrap().iter().filter(|row| row["min_ns"] != 0);
            rows.map(|row| {
                (
                    format!("{} {}", domain["domain"], row["name"]),
                    json!([row["calls"], row["total_ns"], row["max_ns"]]),
                )
            })
        });
        let peaks = report
            .list("memory")
            .iter()
            .map(|row| (row["kind"].to_string(), row["peak_bytes"].clone()));
        let busy =
            report.list("gpus").iter().map(|row| ("busy".to_string(), row["busy_ns"].clone()));
        rows.chain(peaks).chain(busy).collect::<BTreeMap<String, Value>>()
    };
    for input in sets.map(real_trace).into_iter().chain(["$FIXTURES/v1-cuda.longpole".into()]) {
        let expected = statistics(&work.report(&input));
        for format in FORMATS {
            work.check(&format!("rm -rf out; $LONGPOLE export {input} -f {format} -d out"));
            let found = statistics(&work.report("out"));
            let wrong: Vec<_> =
                expected.iter().filter(|(key, value)| found.get(*key) != Some(value)).collect();
            assert!(wrong.is_empty(), "{input} as {format}: {wrong:?}");
        }
    }
}

fn names_and_wrappers_do_not_matter(work: &Work) {
    write_run(work, "run", 7, 0);
    let expected = work.report("run");
    work.check("$LONGPOLE export run -f json pftrace rocpd chrome -d out -o a");
    for file in ["results.json", "results.pftrace", "results.db", "chrome.json"] {
        // In two members, and padded as on a tape.
        work.check(&format!(
            "(head -c 99 out/a_{file} | gzip; tail -c +100 out/a_{file} | gzip; head -c 70000 /dev/zero) > disguised.txt"
        ));
        assert!(!work.report("disguised.txt").warnings().contains("truncated"), "{file}");
        let littered = "<(cat disguised.txt; echo some other bytes)";
        assert_eq!(calls(&work.report(littered)), calls(&expected), "{file}");
        for input in ["disguised.txt".into(), format!("<(cat out/a_{file})")] {
            assert_eq!(calls(&work.report(&input)), calls(&expected), "{file}");
        }
    }
    work.check("gzip run/*; echo notes > run/README; $LONGPOLE export run --stats -d run -o 7");
    assert_eq!(work.report("run").0["domains"], expected.0["domains"]);
    check_refused(work, "report run/7_domain_stats.csv", &["holds statistics, not the records"]);
}
