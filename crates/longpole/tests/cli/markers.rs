//! Markers, through AMD's and NVIDIA's real libraries.

use std::collections::BTreeMap;

use longpole_trace::Value;

use crate::support::{MILLISECOND, RECORDING, Work, text, tool};

crate::tests![
    roctx_linked,
    roctx_through_ctypes,
    nvtx_from_c,
    nvtx_from_python_workers,
    markers_can_be_left_out
];

const MARKERS: &str = "MARKER_API";

pub fn build_roctx_program(work: &Work) {
    let folder = tool("roctx/usr/lib/x86_64-linux-gnu");
    work.build(
        "gcc",
        &format!("-O2 -pthread $SOURCES/roctx.c {folder}/libroctx64.so.4 -Wl,-rpath,{folder}"),
    );
}

fn roctx_linked(work: &Work) {
    build_roctx_program(work);
    let (_, report) = work.trace_unchanged("", "./app");
    let huge = "x".repeat(100_000);
    let odd = "=1+1,\"quoted\"\n\x1b[31m\\xff";
    let expected =
        [("across threads", 1), ("epoch", 1), ("step", 3), ("checkpoint", 3), (odd, 1), (&huge, 1)];
    assert_eq!(report.counts(MARKERS), BTreeMap::from(expected));
    let figure = |name, key| report.figure(MARKERS, name, key);
    assert!(
        figure("step", "min_ns") >= 10 * MILLISECOND
            && figure("across threads", "total_ns") >= 20 * MILLISECOND
    );
    assert_eq!(
        figure("epoch", "self_ns") + figure("step", "total_ns"),
        figure("epoch", "total_ns")
    );
    assert_eq!(figure("checkpoint", "max_ns"), 0);
    let (trace, _) = work.spans(RECORDING);
    assert!(
        trace
            .catalog
            .names
            .rows()
            .iter()
            .any(|name| name.raw.as_deref() == Some(b"=1+1,\"quoted\"\n\x1b[31m\xff"))
    );
}

fn roctx_through_ctypes(work: &Work) {
    let (python, library) =
        (tool("python/bin/python"), tool("roctx/usr/lib/x86_64-linux-gnu/libroctx64.so.4"));
    let script = format!(
        "import ctypes; r = ctypes.CDLL('{library}'); print(r.roctxRangePushA(b'loaded'), r.roctxRangePop(), r.roctx_version_major())"
    );
    let (_, report) = work.trace_unchanged("", &format!("{python} -c \"{script}\""));
    assert_eq!(report.counts(MARKERS), BTreeMap::from([("loaded", 1)]));
}

fn nvtx_from_c(work: &Work) {
    work.build("gcc", &format!("-O2 -I{} $SOURCES/nvtx.c", tool("cuda-13/nvidia/cu13/include")));
    let (_, report) = work.trace("", "./app");
    assert_eq!(
        report.counts(MARKERS),
        ["wïde", "read", "started", "mark", "never popped"].map(|name| (name, 1)).into()
    );
    assert!(report.figure(MARKERS, "read", "total_ns") >= 40 * MILLISECOND);
    assert!(
        report.0["health"]["invalid"] == 1 && report.warnings().contains("that it had not begun")
    );

    let (trace, spans) = work.spans(RECORDING);
    let named =
        |name| spans.iter().find(|(span, _)| trace.catalog.names[span.name].name == name).unwrap();
    let ((wide, _), (read, detail)) = (named("wïde"), named("read"));
    assert!(wide.start_ns <= read.start_ns && wide.end_ns + 30 * MILLISECOND as i64 <= read.end_ns);
    assert_eq!(trace.catalog.names[read.name].scope.as_deref(), Some("io"));
    let arguments: Vec<_> = detail
        .arguments
        .iter()
        .flatten()
        .map(|argument| (&*argument.name, &argument.value))
        .collect();
    assert_eq!(arguments, [("category", &Value::Uint(3)), ("payload", &Value::Int(-42))]);
    assert_eq!(
        trace.catalog.lanes[read.lane].name.as_deref(),
        Some("a name longer than the kernel's")
    );
}

fn nvtx_from_python_workers(work: &Work) {
    for method in ["fork", "spawn", "forkserver"] {
        let (output, report) = work.trace_unchanged(
            "",
            &format!("{} $SOURCES/workers.py {method}", tool("python/bin/python")),
        );
        assert_eq!(text(&output.stdout), "[0, 0, 0, 0, 0, 0, 0, 0]\n");
        assert_eq!(
            report.counts(MARKERS),
            BTreeMap::from([("whole", 1), ("pool", 1), ("work", 8), ("tick", 28)]),
            "{method}"
        );
        assert!(
            report.cut_short().len() >= 9 && !report.cut_short()[..1].contains(&true),
            "{method}"
        );
    }
}

fn markers_can_be_left_out(work: &Work) {
    build_roctx_program(work);
    for flags in ["--kernel-trace", "--marker-trace=no", "--sys-trace --marker-trace=false"] {
        assert!(work.trace_unchanged(flags, "./app").1.rows("MARKER_API").is_empty(), "{flags}");
    }
    assert_eq!(
        work.trace_unchanged("--kernel-trace --function-trace --marker-trace", "./app")
            .1
            .list("domains")
            .len(),
        2
    );
}
