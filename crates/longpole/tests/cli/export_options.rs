//! Windows, kernel names and file names, on the run in `constructed.rs`.

use std::collections::BTreeMap;

use crate::constructed::write_run;
use crate::markers::build_roctx_program;
use crate::support::{Report, Work, messages};
use crate::usage::check_refused;

crate::tests![
    windows_keep_whole_records,
    a_range_keeps_the_work_that_it_launched,
    kernels_are_truncated_renamed_and_mangled,
    keys_give_each_process_its_own_files,
    inputs_may_follow_the_formats_and_are_never_replaced,
    trace_takes_the_same_flags,
];

const GEMM: &str = "void blas::gemm<float, 4>(float*)";

fn exported(work: &Work, arguments: &str) -> Report {
    work.check(&format!("rm -rf out; $LONGPOLE export {arguments} -f json -d out"));
    work.report("out")
}

fn windows_keep_whole_records(work: &Work) {
    write_run(work, "run", 7, 0);
    for window in ["--from 2500 --to 3150", "--from 1.5us --to 2150ns"] {
        let report = exported(work, &format!("run {window}"));
        assert_eq!(report.counts("KERNEL_DISPATCH"), BTreeMap::from([(GEMM, 1)]));
        assert_eq!(report.counts("HIP_API"), BTreeMap::from([("hipMalloc", 1)]));
        assert_eq!(
            (
                report.figure("KERNEL_DISPATCH", GEMM, "total_ns"),
                report.figure("MARKER_API", "step", "total_ns")
            ),
            (500, 1000)
        );
    }
    // What was allocated before the window is still held in it.
    work.check("$LONGPOLE export run --from 2500 --to 3500 -f pftrace -o out");
    let sql = "select min(value), max(value) from counter c join counter_track t on c.track_id = t.id where name like 'ALLOCATE%GPU%'";
    assert_eq!(crate::export::query(work, sql), serde_json::json!([[1000, 1030]]));
    check_refused(work, "export run -f csv --to 20", &["outside the trace", "add a unit"]);
    check_refused(work, "export run -f csv --from 2us --to 1us", &["--from is after --to"]);
}

fn a_range_keeps_the_work_that_it_launched(work: &Work) {
    write_run(work, "run", 7, 0);
    for (range, calls, kernel_ns) in
        [("step:0", 2, 500), ("step:1", 3, 700), ("step", 5, 1200), ("inner", 1, 700)]
    {
        let report = exported(work, &format!("run --range {range}"));
        assert_eq!(report.domain("HIP_API")["calls"], calls, "{range}");
        assert_eq!(report.domain("KERNEL_DISPATCH")["total_ns"], kernel_ns, "{range}");
    }
    check_refused(work, "export run -f csv --range step:2", &["from 0 to 1"]);
    check_refused(work, "export run -f csv --range stop", &["no marker is called 'stop'"]);
}

fn kernels_are_truncated_renamed_and_mangled(work: &Work) {
    write_run(work, "run", 7, 0);
    assert_eq!(
        exported(work, "run -T").counts("KERNEL_DISPATCH"),
        BTreeMap::from([("gemm", 2), ("ncclDevKernel_Generic", 1)])
    );
    assert_eq!(
        exported(work, "run --kernel-rename -T").counts("KERNEL_DISPATCH"),
        BTreeMap::from([("step", 1), ("inner", 1), ("ncclDevKernel_Generic", 1)])
    );
    assert!(
        messages(&work.run("$LONGPOLE export run -M -f csv -d mangled")).contains("no symbols")
    );

    let recording = "$FIXTURES/v1-cuda.longpole";
    assert_eq!(
        exported(work, &format!("{recording} --mangled-kernels")).counts("KERNEL_DISPATCH"),
        BTreeMap::from([("_Z5scalePf", 100), ("_Z6offsetPf", 50)])
    );
    assert_eq!(
        exported(work, &format!("{recording} --kernel-rename")).counts("KERNEL_DISPATCH"),
        BTreeMap::from([("compute", 100), ("offset(float*)", 50)]),
        "the range is not open on the thread that launches `offset`"
    );
}

fn keys_give_each_process_its_own_files(work: &Work) {
    write_run(work, "run/rank0", 7, 0);
    write_run(work, "run/rank1", 8, 50);
    work.check("WHO='/a b' $LONGPOLE export run -f csv --stats -d 'out/%env{WHO}%' -o '%rank%of{size}/%p-%arg3%-x'");
    for prefix in ["0of2/7-x", "1of2/8-x"] {
        assert_eq!(work.check(&format!("grep -c gemm out/a_b/{prefix}_kernel_trace.csv")), "2\n");
        assert!(
            work.check(&format!("cat out/a_b/{prefix}_domain_stats.csv"))
                .contains("\"KERNEL_DISPATCH\",3,1600,")
        );
    }
    work.check("$LONGPOLE export run -f csv -d merged -o all");
    assert_eq!(work.report("merged").0["memory"][0]["peak_bytes"], 2 * 1030);
    // A name that comes from an input has no keys in it.
    work.check("cp -r run/rank0 100%p; $LONGPOLE export 100%p -f json; test -s 100%p_results.json");
}

fn inputs_may_follow_the_formats_and_are_never_replaced(work: &Work) {
    write_run(work, "run", 7, 0);
    work.check("$LONGPOLE export -f json,csv PFTRACE run -o a; test -s a_results.json -a -s a_results.pftrace -a -s a_kernel_trace.csv");
    work.check("cp -r run before");
    check_refused(work, "export run -f json csv -d run -o 7", &["is one of the inputs", "-o"]);
    work.check("diff -r before run");
    let again = work.run("$LONGPOLE export run -f csv -o a --to 1.05us --from 1.01us");
    assert!(messages(&again).contains("a_kernel_trace.csv is older"), "{}", messages(&again));
}

fn trace_takes_the_same_flags(work: &Work) {
    build_roctx_program(work);
    let untraced = work.check("./app");
    let traced = work.run(
        "$LONGPOLE trace -f csv --stats -S -u usec --kernel-rename -T -d out -o '%tag%/%pid%' -- ./app",
    );
    assert!(traced.stdout == untraced.as_bytes() && messages(&traced).contains("DURATION (usec)"));
    let report = work.report("out/app/*.longpole");
    let pid = &report.list("processes")[0]["pid"];
    let rows = work.check(&format!(
        "cat out/app/{pid}_domain_stats.csv; test -s out/app/{pid}_marker_api_trace.csv"
    ));
    assert!(rows.contains(&format!("\"MARKER_API\",{},", report.domain("MARKER_API")["calls"])));
}
