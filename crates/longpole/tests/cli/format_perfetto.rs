//! Other tools' Perfetto files, and what Perfetto's trace processor makes of our exports of imports.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::export::{check_export, query};
use crate::support::{Report, Work, in_tests, messages, real_trace, tool};

crate::tests![
    rocprofv3_6_agrees_with_its_csv_files,
    rocprofv3_7,
    rocprof_sys,
    clocks_interning_and_late_descriptors,
    overlapping_slices_of_rocprofv3,
    omnitrace_with_stray_bytes,
    other_files_are_not_taken_for_perfetto,
    recordings_read_back,
    memory_counters,
    hardware_counters,
    overlapping_kernels,
    awkward_names_and_ids,
];

const PEAKS: &str = "select name, cast(max(value) as int) from counter \
    join counter_track track on track.id = track_id group by 1 order by 1";

fn export(work: &Work, input: &str) {
    work.check(&format!("$LONGPOLE export {input} --output-format pftrace -o out"));
}

fn write_samples(work: &Work) {
    let script = in_tests("tools/perfetto_samples.py");
    work.check(&format!("{} {}", tool("python/bin/python"), script.display()));
}

/// A figure of each domain.
fn by_domain(report: &Report, key: &str) -> Value {
    let figure = |domain: &Value| (domain["domain"].as_str().unwrap().into(), domain[key].clone());
    Value::Object(report.list("domains").iter().map(figure).collect())
}

fn totals<'a>(report: &'a Report, domain: &str) -> BTreeMap<&'a str, u64> {
    let total = |row: &'a Value| (row["name"].as_str().unwrap(), row["total_ns"].as_u64().unwrap());
    report.rows(domain).iter().map(total).collect()
}

fn annotations(work: &Work, category: &str, names: &[&str]) -> Value {
    let columns = names.iter().map(|name| format!("extract_arg(arg_set_id, 'debug.{name}')"));
    let columns = columns.collect::<Vec<_>>().join(", ");
    query(work, &format!("select {columns} from slice where category = '{category}' order by ts"))
}

fn rocprofv3_6_agrees_with_its_csv_files(work: &Work) {
    let folder = real_trace("v3-csv-pftrace-systrace");
    let input = format!("{folder}/output_results.pftrace");
    let (report, csv) = (work.report(&input), work.report(&format!("{folder}/*.csv")));
    let counts = json!({"HSA_API": 681, "HIP_API": 48, "KERNEL_DISPATCH": 1, "MEMORY_COPY": 3});
    assert_eq!((by_domain(&report, "calls"), report.warnings()), (counts, "[]".into()));
    for domain in ["HSA_API", "HIP_API", "KERNEL_DISPATCH", "MEMORY_COPY"] {
        assert_eq!(report.domain(domain), csv.domain(domain));
    }
    check_export(work, &input);
    let peaks = query(work, PEAKS);
    assert_eq!(peaks[0], json!(["ALLOCATE BYTES on Agent [0] (CPU)", 13888 * 1024]));
    assert_eq!(peaks[1], json!(["ALLOCATE BYTES on Agent [1] (GPU)", 3648 * 1024]));
    assert_eq!(peaks[3], json!(["COPY BYTES to Agent [1] (GPU)", 1056768]));
    let tracks = "select distinct track.name from slice join track on track.id = track_id \
        where category in ('kernel_dispatch', 'memory_copy') order by 1";
    let expected = [
        ["COMPUTE Agent [1] QUEUE [0] GPU"],
        ["COPY to AGENT [0] THREAD [0] (CPU)"],
        ["COPY to AGENT [1] THREAD [0] (GPU)"],
    ];
    assert_eq!(query(work, tracks), json!(expected));
}

/// Every annotation and arrow of the original must be in our export of it.
fn rocprofv3_7(work: &Work) {
    let input = real_trace("v3-json-pftrace-wqe/wqe_results.pftrace");
    let report = work.report(&input);
    let counts = json!({"HIP_API": 14, "KERNEL_DISPATCH": 5});
    assert_eq!((by_domain(&report, "calls"), report.warnings()), (counts, "[]".into()));
    let facts = "select ts, key, display_value from slice join args using (arg_set_id) \
        where key like 'debug.%' and key != 'debug.operation' \
        union all select ts, 'track', track.name from slice join track on track.id = track_id \
        union all select a.ts, 'arrow', b.ts from flow join slice a on a.id = slice_out join slice b on b.id = slice_in \
        union all select 0, name, max(value) from counter join counter_track t on t.id = track_id group by name";
    work.check(&format!("cat {input} > out_results.pftrace"));
    let theirs = query(work, facts);
    export(work, &input);
    let ours = query(work, facts);
    assert!(theirs.as_array().unwrap().len() > 200);
    for fact in theirs.as_array().unwrap() {
        assert!(ours.as_array().unwrap().contains(fact), "{fact}");
    }
}

fn rocprof_sys(work: &Work) {
    let input = real_trace("rocprof-sys-matmul");
    let report = work.report(&input);
    let counts = json!({"FUNCTION": 1, "OS_RUNTIME": 41, "HIP_API": 44, "KERNEL_DISPATCH": 1, "MEMORY_COPY": 3});
    assert_eq!((by_domain(&report, "calls"), report.warnings()), (counts, "[]".into()));
    assert_eq!(report.figure("KERNEL_DISPATCH", "mat_mult", "total_ns"), 335842);

    let sums = "select count(*), sum(dur), (select count(*) from flow), (select count(*) from counter) from slice";
    work.check(&format!("cat {input}/*.proto > out_results.pftrace"));
    let theirs = query(work, sums);
    check_export(work, &input);
    assert_eq!(query(work, sums), theirs);
    let launch = annotations(work, "kernel_dispatch", &["agent", "grid_shape", "corr_id"]);
    assert_eq!(launch, json!([["Agent-4", "1032 x 520 x 1", 26]]));
}

fn clocks_interning_and_late_descriptors(work: &Work) {
    write_samples(work);
    let report = work.report("generic.pftrace");
    assert_eq!(report.warnings(), "[]");
    assert_eq!(report.list("processes")[0]["command"], "app");
    check_export(work, "generic.pftrace");
    let events = "select ts, name, dur from slice union all \
        select ts, name, cast(value as int) from counter join counter_track t on t.id = track_id order by 1";
    let expected = json!([
        [2_003_000, "stepped", 7000],
        [2_004_000, "first meaning", 0],
        [3_000_000, "second meaning", 500],
        [4_000_000, "packed", 30],
        [5_000_000, "unended", 200],
        [5_000_100, "steps", 20],
        [5_000_200, "steps", 50]
    ]);
    assert_eq!(query(work, events), expected);
    assert_eq!(annotations(work, "other", &["domain", "unfinished"])[4], json!(["io", 1]));
}

fn overlapping_slices_of_rocprofv3(work: &Work) {
    write_samples(work);
    let report = work.report("rocprofv3.pftrace");
    assert_eq!(totals(&report, "KERNEL_DISPATCH"), [("a()", 100), ("b", 250)].into());
    assert_eq!(totals(&report, "MARKER_API"), [("early", 50), ("late", 70)].into());
    assert_eq!((&report.0["elapsed_ns"], report.warnings()), (&json!(400), "[]".into()));
    check_export(work, "rocprofv3.pftrace");
    let kernels = "select track.name, extract_arg(arg_set_id, 'debug.WAVES') from slice \
        join track on track.id = track_id where category = 'kernel_dispatch' order by ts";
    let expected = json!([["STREAM [\" 1 \"] GPU 1", 2.5], ["STREAM [\" 1 \"] GPU 0", 2.5]]);
    assert_eq!(query(work, kernels), expected);
    let held = "select ts, value from counter join counter_track t on t.id = track_id where name like 'ALLOCATE%'";
    assert_eq!(query(work, held), json!([[10_000, 3072], [10_400, 2048]]));
}

fn omnitrace_with_stray_bytes(work: &Work) {
    write_samples(work);
    let report = work.report("omnitrace.pftrace");
    let expected = json!({
        "FUNCTION": 800, "HIP_API": 100, "MPI_API": 40, "MARKER_API": 410, "MEMORY_COPY": 80,
        "MEMORY_SET": 10, "KERNEL_DISPATCH": 100, "OTHER": 700
    });
    assert_eq!(by_domain(&report, "total_ns"), expected);
    assert_eq!(report.counts("MEMORY_COPY"), [("MEMORY_COPY_HOST_TO_DEVICE", 1)].into());
    assert!(report.warnings().contains("ends in 7 bytes"), "{}", report.warnings());
}

fn other_files_are_not_taken_for_perfetto(work: &Work) {
    // Text that is a valid packet, another protobuf message, and noise.
    for contents in [
        r"\n P!h!P!h!P!h!P!h!P!h!P!h!P!h!P!h!",
        r"\n\x07\x08\x01\x12\x03cpu",
        r"\n\x03\xff\x00\x9c",
    ] {
        let output =
            work.run(&format!("printf '{contents}' > a.pftrace; $LONGPOLE report a.pftrace"));
        assert!(messages(&output).contains("in no format"), "{contents}: {}", messages(&output));
    }
}

fn recordings_read_back(work: &Work) {
    for input in ["$FIXTURES/v1-cuda.longpole", "$FIXTURES/v1-functions.longpole"] {
        check_export(work, input);
        let (original, back) = (work.report(input), work.report("out_results.pftrace"));
        for key in ["elapsed_ns", "processes", "domains", "memory", "memory_by_host"] {
            assert_eq!(back.0[key], original.0[key], "{key}");
        }
        assert_eq!(back.warnings(), "[]");
    }
    let output = work.run("cat out_results.pftrace{,} > joined; $LONGPOLE report joined");
    assert!(messages(&output).contains("Give the separate files"));
}

fn memory_counters(work: &Work) {
    check_export(work, &real_trace("v3-csv-markers-alloc"));
    let peaks = query(work, &PEAKS.replace("group by", "where name like '%(GPU)' group by"));
    assert_eq!(peaks[0][1], 7035953468u64, "{peaks}");
    let total = query(work, &PEAKS.replace("group by", "where name like 'TOTAL%' group by"));
    let report = work.report("out_results.pftrace");
    assert_eq!(total[0][1], report.list("memory_by_host")[0]["peak_bytes"]);
}

fn hardware_counters(work: &Work) {
    let input = real_trace("v3-csv-counters-kernels");
    check_export(work, &input);
    let sql = "select count(distinct key), count(*) from slice join args using (arg_set_id) \
        where key in (select 'debug.' || substr(name, instr(name, 'PMC') + 4) from counter_track where name like 'Agent [%] PMC %')";
    assert_eq!(query(work, sql), json!([[5, 530]]));
}

fn overlapping_kernels(work: &Work) {
    check_export(work, &real_trace("v3-csv-mqa-logits"));
}

fn awkward_names_and_ids(work: &Work) {
    work.check(
        r#"printf '"Domain","Function","Process_Id","Thread_Id","Correlation_Id","Start_Timestamp","End_Timestamp"
"MARKER_CORE_API","a\0b",0,0,1,10,20
"MARKER_CORE_API","\xff",0,4000000000,2,11,22
"MARKER_CORE_API","",7,0,3,12,24
' > a_marker_api_trace.csv"#,
    );
    export(work, "a_marker_api_trace.csv");
    let sql = "select coalesce(slice.name, ''), dur, tid > 0, pid > 0 from slice join thread_track t on t.id = track_id \
        join thread using (utid) join process using (upid) \
        union all select name, value, 0, 0 from stats where severity != 'info' and value > 0 order by 2";
    assert_eq!(
        query(work, sql),
        json!([[r"a\x00b", 10, 1, 1], [r"\xff", 11, 1, 1], ["", 12, 1, 1]])
    );
    let (original, back) =
        (work.report("a_marker_api_trace.csv"), work.report("out_results.pftrace"));
    assert_eq!(
        (&back.0["domains"], &back.0["processes"]),
        (&original.0["domains"], &original.0["processes"])
    );
}
