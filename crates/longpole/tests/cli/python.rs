//! `trace --python`, before `sys.monitoring` (Debian's Python) and with it (that of PyTorch).

use serde_json::Value;

use crate::support::{MILLISECOND, RECORDING, Report, Work, tool};

crate::tests![
    calls_of_every_kind_are_counted,
    operators_lie_under_their_lines,
    gpu_work_lies_under_its_line,
    other_profilers_and_other_programs,
];

fn pythons() -> [String; 2] {
    [tool("python/bin/python"), tool("torch/bin/python")]
}

fn figure(report: &Report, start: &str, key: &str) -> u64 {
    let rows =
        report.rows("PYTHON").iter().filter(|row| row["name"].as_str().unwrap().starts_with(start));
    rows.map(|row| row[key].as_u64().unwrap()).sum()
}

/// Each row of the call tree with its callers, as `a > b > c`, and its calls.
pub fn stacks(work: &Work, recording: &str) -> Vec<(String, u64)> {
    let tree: Value = serde_json::from_str(
        &work.check(&format!("$LONGPOLE report {recording} --tree top-down --format json")),
    )
    .unwrap();
    let mut stacks: Vec<(String, u64)> = Vec::new();
    for row in tree["rows"].as_array().unwrap() {
        let callers = row["parent"]
            .as_u64()
            .map_or(String::new(), |id| format!("{} > ", stacks[id as usize].0));
        stacks.push((callers + row["name"].as_str().unwrap(), row["calls"].as_u64().unwrap()));
    }
    stacks
}

pub fn calls_of(stacks: &[(String, u64)], pattern: &str) -> u64 {
    let pattern = regex::Regex::new(pattern).unwrap();
    stacks.iter().filter(|it| pattern.is_match(&it.0)).map(|it| it.1).sum()
}

fn calls_of_every_kind_are_counted(work: &Work) {
    for python in pythons() {
        work.check("cp $SOURCES/calls.py .");
        for command in ["calls.py", "-I -S calls.py", "-m calls"] {
            let (_, report) =
                work.trace_unchanged("--python", &format!("{python} -W ignore {command}"));
            // A generator or a coroutine has a span for each time that it runs.
            let names = [
                "leaf (calls.py:9)",
                "fails (",
                "numbers (calls",
                "waits (",
                "Worker.run (",
                "main (calls",
            ];
            assert_eq!(
                names.map(|name| figure(&report, name, "calls")),
                [416, 7, 3, 2, 4, 1],
                "{python} {command}"
            );
            assert!(
                figure(&report, "naps (", "self_ns") >= 50 * MILLISECOND
                    && report.warnings() == "[]"
            );
        }
        assert_eq!(
            calls_of(
                &stacks(work, RECORDING),
                r"main \(calls.py:\d+\) > fails [^>]* > leaf [^>]*$"
            ),
            7
        );
        let (_, report) = work.trace("--python --max-depth 3", &format!("{python} calls.py"));
        assert_eq!(["fails (", "main (calls"].map(|name| figure(&report, name, "calls")), [7, 1]);
        assert_eq!(calls_of(&stacks(work, RECORDING), "fails .* > leaf"), 0);
    }
}

fn operators_lie_under_their_lines(work: &Work) {
    let python = tool("torch/bin/python");
    work.check("cp $SOURCES/training.py .");
    let (_, report) = work.trace_unchanged("--python", &format!("{python} training.py cpu"));
    assert_eq!(
        (report.counts("MARKER_API"), report.warnings()),
        ([("step", 3)].into(), "[]".into())
    );
    let stacks = stacks(work, RECORDING);
    for pattern in [
        r"> step > training.py:22 > .* > Model.forward \(training.py:13\) > training.py:14 > .* > torch/nn/modules/linear.py:\d+ > aten::linear > aten::addmm$",
        r"> Model.forward \(training.py:13\) > training.py:15 > aten::tanh$",
        r"> step > training.py:23 > .* > TanhBackward0 > aten::tanh_backward$",
        r"> step > training.py:24 > aten::matmul > aten::mm$",
    ] {
        assert_eq!(calls_of(&stacks, pattern), 3, "{pattern}");
    }
}

fn gpu_work_lies_under_its_line(work: &Work) {
    crate::hip::build(work);
    let script = "import ctypes as c, sys
hip, block = c.CDLL(sys.argv[1]), c.c_void_p()
def fill():
    hip.hipMalloc(c.byref(block), 4096)
    for _ in range(5): hip.hipMemset(block, 1, c.c_size_t(4096))
    print(hip.hipDeviceSynchronize())
fill()";
    std::fs::write(work.path("fill.py"), script).unwrap();
    let program =
        format!("{} fill.py {}", tool("python/bin/python"), tool("hip/lib/libamdhip64.so"));
    assert_eq!(
        work.check(&format!(
            "export {}; {}",
            crate::hip::ON_NULL_DRIVER,
            Work::trace_line("--python", &program)
        )),
        "0\n"
    );
    assert_eq!(
        calls_of(
            &stacks(work, RECORDING),
            r"> fill \(fill.py:3\) > fill.py:5 > hipMemset > MEMORY_SET$"
        ),
        5
    );
}

fn other_profilers_and_other_programs(work: &Work) {
    let script = "import cProfile, pstats, sys
def work(): pass
with cProfile.Profile() as profile: work()
print(sum(row[0] for key, row in pstats.Stats(profile).stats.items() if key[2] == 'work'))";
    for python in pythons() {
        let (output, report) =
            work.trace_unchanged("--python", &format!("{python} -c \"{script}\""));
        assert_eq!(output.stdout, b"1\n");
        assert!(
            (figure(&report, "work (", "calls") == 1)
                != report.warnings().contains("profile function of its own")
        );
    }
    assert!(work.trace("--python", "true").1.warnings().contains("--python recorded nothing"));
}
