//! Pauses, collection periods, Kokkos, and job scripts on AMD's real HIP runtime.

use std::collections::BTreeMap;

use longpole_trace::Domain;
use serde_json::json;

use crate::export::query_file;
use crate::hip::{self, ON_NULL_DRIVER};
use crate::rocprofv3::files;
use crate::support::{MILLISECOND, RECORDING, Work, messages, text, tool};

crate::tests![
    roctx_pauses_and_resumes,
    markers_keep_to_the_collection_periods,
    kokkos_kernels_and_regions_are_markers,
    a_job_script_for_hip,
    hip_work_keeps_to_its_regions,
];

fn build_regions(work: &Work) {
    let folder = tool("roctx/usr/lib/x86_64-linux-gnu");
    work.build("gcc", &format!("$SOURCES/regions.c {folder}/libroctx64.so.4 -Wl,-rpath,{folder}"));
}

fn roctx_pauses_and_resumes(work: &Work) {
    build_regions(work);
    let mut expected = BTreeMap::from([
        ("inside", 2),
        ("across the pause", 1),
        ("roctxProfilerPause", 1),
        ("roctxProfilerResume", 2),
    ]);
    for flags in ["--selected-regions", ""] {
        let (output, report) = work.trace(flags, "./app");
        assert_eq!((&*text(&output.stdout), report.lost()), ("ok\n", 0));
        assert_eq!(report.counts("MARKER_API"), expected);
        expected.insert("before", 1);
    }
}

fn markers_keep_to_the_collection_periods(work: &Work) {
    build_regions(work);
    work.trace("--marker-trace -P 200:100:2 --collection-period-unit msec", "./app ticks");
    let (trace, spans) = work.spans(RECORDING);
    let start_ns = trace.catalog.processes.rows()[0].start_ns;
    let ticks =
        spans.iter().filter(|(span, _)| trace.catalog.names[span.name].domain == Domain::Marker);
    let times: Vec<_> =
        ticks.map(|(span, _)| (span.start_ns - start_ns) / MILLISECOND as i64).collect();
    // A slow start only shifts them.
    let windows: Vec<_> = times.chunk_by(|earlier, later| later - earlier < 150).collect();
    assert!(matches!(windows.len(), 1 | 2) && times[0] >= 190, "{times:?}");
    assert!(windows.iter().all(|window| window[window.len() - 1] - window[0] <= 101), "{times:?}");
}

fn kokkos_kernels_and_regions_are_markers(work: &Work) {
    let headers = tool("/usr/include/trilinos");
    work.build("g++", &format!("-w -I{headers} $SOURCES/kokkos.cpp -ltrilinos_kokkoscore"));
    // This release knows only the older variable.
    let line =
        format!("export KOKKOS_PROFILE_LIBRARY=; {}", Work::trace_line("--kokkos-trace", "./app"));
    assert_eq!(work.check(&line), "4950\n");
    let report = work.report(RECORDING);
    let mut counts = report.counts("MARKER_API");
    assert_eq!(counts.extract_if(.., |name, _| name.ends_with(" Complete")).count(), 2);
    counts.retain(|name, _| !name.starts_with("Kokkos::"));
    let expected = [
        ("solve", 1),
        ("section", 3),
        ("update", 3),
        ("norm", 3),
        ("offsets", 1),
        ("converged", 1),
    ];
    assert_eq!(counts, expected.into());
    let program = r#"sh -c 'test "$KOKKOS_TOOLS_LIBS" = "${LD_PRELOAD%%:*}"'"#;
    let output = work
        .run(&format!("KOKKOS_TOOLS_LIBS=other.so $LONGPOLE trace --kokkos-trace -- {program}"));
    assert!(output.status.success());
    assert!(messages(&output).contains("replaces that in KOKKOS_TOOLS_LIBS"));
}

fn a_job_script_for_hip(work: &Work) {
    hip::build(work);
    let jobs = "jobs:\n\
        - {hip_trace: true, kernel_trace: true, stats: true, truncate_kernels: true, output_format: [csv]}\n\
        - {kernel_trace: true, agent_index: type-relative, group_by_queue: true, output_format: [csv, pftrace]}\n";
    std::fs::write(work.path("jobs.yaml"), jobs).unwrap();
    let line = format!(
        "ln -s $LONGPOLE rocprofv3; {ON_NULL_DRIVER} ./rocprofv3 -i jobs.yaml -d out -o x -- ./known basic"
    );
    assert_eq!(work.check(&line), "ok\nok\n");
    let first = [
        "agent_info",
        "domain_stats",
        "hip_api_stats",
        "hip_api_trace",
        "kernel_stats",
        "kernel_trace",
    ];
    assert_eq!(files(work, "out/pass_1"), first.map(|kind| format!("x_{kind}.csv")));
    assert_eq!(
        files(work, "out/pass_2"),
        ["x_agent_info.csv", "x_kernel_trace.csv", "x_results.pftrace"]
    );
    let calls = work.check("tail -n +2 out/pass_1/x_kernel_stats.csv | cut -d, -f1,2 | sort");
    assert_eq!(calls, "\"fill\",5\n\"reverse\",1\n\"scale\",5\n");
    let agents = work.check("tail -qn +2 out/pass_?/x_kernel_trace.csv | cut -d, -f2 | uniq");
    assert_eq!(agents, "\"Agent 1\"\n\"GPU 0\"\n");
    let sql = "select count(*) from slice join track on track_id = track.id where track.name like 'COMPUTE GPU [0] QUEUE%'";
    assert_eq!(query_file(work, "out/pass_2/x_results.pftrace", sql), json!([[11]]));
    assert_eq!(work.report("out/pass_2/x_results.pftrace").list("gpus").len(), 1);
}

fn hip_work_keeps_to_its_regions(work: &Work) {
    hip::build(work);
    let hip = tool("hip/lib");
    work.build(
        "gcc",
        &format!(
            "-w -Wa,-I$SOURCES/amd $SOURCES/amd/regions.c -L{hip} -Wl,-rpath,{hip} -lamdhip64"
        ),
    );
    work.check("ln -s $LONGPOLE rocprofv3");
    let run = |flags| {
        work.run(&format!(
            "rm -rf out; {ON_NULL_DRIVER} ./rocprofv3 --kernel-trace -T {flags} -d out -- ./app"
        ))
    };
    assert_eq!(text(&run("--selected-regions --hip-trace").stdout), "ok\n");
    let report = work.report("out");
    assert_eq!(report.counts("KERNEL_DISPATCH"), [("scale", 3)].into());
    assert_eq!(report.counts("HIP_API"), [("hipLaunchKernel", 3)].into());

    assert_eq!(text(&run("--kernel-rename").stdout), "ok\n");
    let report = work.report("out");
    assert_eq!(report.counts("KERNEL_DISPATCH"), [("fill", 2), ("solver", 3)].into());
    assert_eq!(report.list("domains").len(), 1);

    assert!(
        messages(&run("-P 1:1:1 --collection-period-unit hour")).contains("nothing was recorded")
    );
}
