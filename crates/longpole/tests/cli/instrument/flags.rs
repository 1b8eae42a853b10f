//! Choosing, listing and naming functions and loops, limits, and hosttrace's settings.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{INSTRUMENT, function_counts};
use crate::export::query_file;
use crate::support::{MILLISECOND, RECORDING, Report, Work, messages, need_commands};

crate::tests![
    selection_and_listing_agree,
    the_programs_arguments_are_not_respelled,
    hosttraces_defaults,
    labels,
    settings,
    gpu_work_is_in_the_category_device,
    loops_are_timed,
    loops_leave_real_programs_right,
    hot_functions_are_muted,
    left_out_time_goes_to_the_caller,
];

fn listed(work: &Work, flags: &str) -> BTreeSet<String> {
    work.check(flags).lines().filter_map(|line| Some(line.strip_prefix("    ")?.into())).collect()
}

fn selection_and_listing_agree(work: &Work) {
    let source = "#define PAD(n) __asm__ volatile(\".fill \" #n \", 1, 0x90\")
        int other(void); volatile int rounds = 3;
        void small(void) { PAD(10); } void large(void) { PAD(600); } void (*pointer)(void) = small;
        void looping(void) { for (int i = 0; i < rounds; i++) PAD(100); } void indirect(void) { pointer(); }
        int main(void) { large(); looping(); indirect(); return other(); }";
    std::fs::write(work.path("main.c"), source).unwrap();
    work.check("echo 'int other(void) { return 0; }' > other.c");
    work.build("gcc", "-g main.c other.c");
    for (flags, expected) in [
        ("", "indirect large looping main other small"),
        ("-I ^l ^s -E large", "looping small"),
        ("-R ^l -m main", "large looping main"),
        ("-ME 'main\\.c'", "other"),
        ("-r 512", "large"),
        ("-r 512 --min-address-range-loop 100", "large looping"),
        ("--min-address-range-loop 512 -E ma", "indirect large other"),
        ("-r 512 --dynamic-callsites true", "indirect large"),
    ] {
        let expected = BTreeSet::from_iter(expected.split(' ').map(String::from));
        assert_eq!(
            listed(work, &format!("{INSTRUMENT} {flags} --print-instrumented functions -- ./app")),
            expected,
            "{flags}"
        );
        assert!(!work.path(RECORDING).exists());
        work.check(&format!("{INSTRUMENT} {flags} -- ./app"));
        assert_eq!(
            BTreeSet::from_iter(function_counts(work, RECORDING).into_keys()),
            expected,
            "{flags}"
        );
        work.check(&format!("rm -r {RECORDING}"));
    }
    assert_eq!(
        listed(work, &format!("{INSTRUMENT} -r 512 --print-available modules -- ./app")),
        ["main.c", "other.c"].map(String::from).into()
    );
    let size = u32::from_str_radix(work.check("nm -S app | awk '/ large/ {print $2}'").trim(), 16)
        .unwrap();
    work.check(&format!("{INSTRUMENT} -r 512 --print-dir lists -- ./app"));
    assert_eq!(
        listed(work, "cat lists/instrumented.txt"),
        [format!("[main.c] --> [ {size} ][void large() [main.c:3]]")].into()
    );
    assert_eq!(listed(work, "cat lists/available.txt").len(), 6);
}

fn the_programs_arguments_are_not_respelled(work: &Work) {
    let printed = work.check("$LONGPOLE instrument -ME none --quiet /bin/echo -MI -MEx");
    assert_eq!(printed.trim_end(), "-MI -MEx");
}

fn hosttraces_defaults(work: &Work) {
    crate::functions::build_with_libraries(work);
    work.check("ln -s $LONGPOLE hosttrace");
    let names = |flags: &str| {
        work.check(&format!("rm -rf hosttrace-*; ./hosttrace {flags} -- ./app"));
        let counts =
            function_counts(work, "hosttrace-app-output/2*_[AP]M/perfetto-trace.[1-9]*.proto");
        assert_eq!(counts, function_counts(work, "hosttrace-app-output/app-*.longpole"));
        Vec::from_iter(
            counts
                .into_keys()
                .filter(|name| name.starts_with("api") || ["main", "printf"].contains(&&**name)),
        )
    };
    assert_eq!(names("-v 1"), ["main"]);
    assert_eq!(names("-r 0 -ME second"), ["api_of_first", "api_of_linked", "main"]);
    assert_eq!(names("-r 0 -MI '^libc\\.' -R '^printf$'"), ["main", "printf"]);
    assert!(
        listed(work, "./hosttrace -r 0 --print-instrumented functions -- ./app")
            .contains("api_of_linked")
    );

    let output = work.run("./hosttrace -b 10 --traps true --loop-traps --dyninst-options SaveFPR MergeTramp --mpi -- ./app");
    assert!(output.status.success());
    assert_eq!(messages(&output).matches("has no effect: it only tunes Dyninst").count(), 4);

    work.check("echo '#include <vector>\nint main() { std::vector<int> v(3); }' > main.cpp && g++ main.cpp -o vectors");
    let has_std = |flags| {
        listed(
            work,
            &format!("./hosttrace -r 0 {flags} --print-instrumented functions -- ./vectors"),
        )
        .iter()
        .any(|it| it.starts_with("std::vector"))
    };
    assert_eq!([has_std(""), has_std("-S")], [false, true]);
}

fn labels(work: &Work) {
    work.build("gcc", "-O2 -g $SOURCES/plain.c");
    let name = |labels| {
        work.run(&format!("{INSTRUMENT} -I '^compare$' --label {labels} -- ./app"));
        assert_eq!(work.report(RECORDING).warnings(), "[]");
        function_counts(work, RECORDING).pop_first().unwrap().0
    };
    assert_eq!(name("file line return args"), "int compare(void const*, void const*) [plain.c:15]");
    assert_eq!([name("file"), name("line")], ["compare [plain.c]", "compare [15]"]);
}

fn settings(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/plain.c");
    work.check("ln -s $LONGPOLE hosttrace");
    let categories = |variables: &str| {
        work.run(&format!("{variables} HOSTTRACE_OUTPUT_FILE=out/%rank%-%pid%.proto ./hosttrace -r 0 --force --recording {RECORDING} -- ./app"));
        let file = format!("out/0-{}.proto", work.report(RECORDING).list("processes")[0]["pid"]);
        query_file(work, &file, "select distinct category from slice order by 1")
    };
    assert_eq!(categories(""), json!([["host"]]));
    assert_eq!(
        categories("HOSTTRACE_CRITICAL_TRACE=ON"),
        json!([["host"], ["host-critical-trace"]])
    );
    work.check("grep -q on_path_ns hosttrace-app-output/*/critical-trace.json");

    std::fs::write(work.path("my.cfg"), "\u{feff}# mine\r\nHOSTTRACE_USE_TIMEMORY = ON\r\nHOSTTRACE_REGEX_INCLUDE = inner # slow\r\nTIMEMORY_TIME_OUTPUT=off\r\nHOSTTRACE_BUFFER_SIZE_KB 5").unwrap();
    let output = work.run("rm -r hosttrace-*; HOSTTRACE_CONFIG_FILE=my.cfg HOSTTRACE_REGEX_INCLUDE='^outer' ./hosttrace -r 0 -- ./app");
    assert!(
        messages(&output).contains("HOSTTRACE_BUFFER_SIZE_KB in my.cfg:5 has no effect"),
        "{}",
        messages(&output)
    );
    let tree: Value = serde_json::from_str(
        &work.check("cd hosttrace-app-output; ! ls *.proto && cat wall_clock.json"),
    )
    .unwrap();
    assert_eq!([&tree["rows"][0]["name"], &tree["rows"][1]["name"]], ["main", "outer"]);

    for (variable, message) in [
        ("SAMPLE_RATE=often", "HOSTTRACE_SAMPLE_RATE takes a whole number, and not 'often'"),
        ("CONFIG_FILE=none.cfg", "none.cfg"),
    ] {
        let output = work.run(&format!("HOSTTRACE_{variable} ./hosttrace -- ./app"));
        assert!(
            output.status.code() == Some(1)
                && output.stdout.is_empty()
                && messages(&output).contains(message)
        );
    }
}

fn gpu_work_is_in_the_category_device(work: &Work) {
    crate::cuda::build_on_double(work, "cupti_double", &crate::cuda::releases()[1]);
    work.check(&format!("{INSTRUMENT} -- ./app && $LONGPOLE export {RECORDING} -f pftrace -o out"));
    let sql = "select name, category from slice where name in ('main', 'early()', 'cudaLaunchKernel') and category not like '%trace' order by 1";
    assert_eq!(
        query_file(work, "out_results.pftrace", sql),
        json!([["cudaLaunchKernel", "device"], ["early()", "device"], ["main", "host"]])
    );
    assert_eq!(
        work.report("out_results.pftrace").counts("KERNEL_DISPATCH"),
        [("early()", 1)].into()
    );
}

fn loops_are_timed(work: &Work) {
    for (compiler, flags) in [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O2")] {
        work.build(compiler, &format!("{flags} $SOURCES/loops.c"));
        let report = work.trace_counted("--function-trace --instrument-loops", "./app");
        let figure = |name: &str, key| report.figure("FUNCTION", name, key);
        let (mut spans, what) =
            (Vec::new(), format!("{compiler} {flags}: {:?}", report.counts("FUNCTION")));
        let (trace, all) = work.spans(RECORDING);
        let name = |span: &longpole_trace::Span| &*trace.catalog.names[span.name].name;
        for (span, _) in all.iter().filter(|(span, _)| name(span).starts_with("two_phases [loop")) {
            let naps = all.iter().filter(|(it, _)| {
                name(it) == "nap" && span.start_ns <= it.start_ns && it.end_ns <= span.end_ns
            });
            spans.push((span.depth, naps.count()));
        }
        assert_eq!(spans, [(2, 4), (2, 2)], "{what}");
        assert!(
            figure("two_phases [loop 1]", "total_ns") + figure("two_phases [loop 2]", "total_ns")
                >= 80 * MILLISECOND
        );
        // Unless it is optimised, a loop is entered in order to find that it has no round.
        assert_eq!(
            figure("search [loop 1]", "calls"),
            if flags == "-O0" { 1000 } else { 900 },
            "{what}"
        );
    }
}

fn loops_leave_real_programs_right(work: &Work) {
    need_commands(&["zstd", "sqlite3"]);
    work.check("seq 1 300000 > input");
    let loops = |report: &Report| {
        report.counts("FUNCTION").keys().filter(|name| name.contains("[loop")).count()
    };
    assert!(
        loops(
            &work.trace_unchanged("--function-trace --instrument-loops", "zstd -T2 -9 -c input").1
        ) > 20
    );
    let query = "sqlite3 :memory: 'create table t(n); insert into t select value * 7919 % 10007 from generate_series(1, 3000); select hex(n) from t order by 1'";
    assert!(
        loops(
            &work
                .trace_unchanged("--module-include 'libsqlite3|libc\\.' --instrument-loops", query)
                .1
        ) > 50
    );
    work.build("g++", "-O2 -pthread $SOURCES/exceptions.cpp");
    work.trace_unchanged("--module-include libstdc --instrument-loops", "./app");
}

fn hot_functions_are_muted(work: &Work) {
    // With no alignment, some patches cannot be taken out in one store.
    for flags in [
        "-O2",
        "-O2 -falign-functions=1 -fcf-protection=full",
        "-O2 -fpatchable-function-entry=13,13",
    ] {
        work.build("gcc", &format!("{flags} -pthread $SOURCES/hot.c"));
        let report = work.trace_counted("--function-trace --overhead 5", "./app");
        let muted = BTreeSet::from_iter(
            report.list("muted_functions").iter().map(|it| it["name"].as_str().unwrap()),
        );
        assert_eq!(muted, ["small", "tiny"].into());
        assert!(report.function_calls("tiny") < 2_000_000 && report.warnings().contains("muted"));
        let own = ["step", "small", "tiny"].map(|name| report.figure("FUNCTION", name, "self_ns"));
        assert_eq!(own.iter().sum::<u64>(), report.figure("FUNCTION", "step", "total_ns"));
    }
    assert!(
        work.check(&format!("$LONGPOLE report {RECORDING}"))
            .contains("Muted 2 functions: tiny, small.")
    );
    assert_eq!(
        work.check(&format!("$LONGPOLE report {RECORDING} --muted-functions --format csv"))
            .lines()
            .count(),
        3
    );
    work.build("gcc", "-O2 $SOURCES/loops.c");
    assert!(
        work.trace_counted("--function-trace --overhead 1", "./app")
            .list("muted_functions")
            .is_empty()
    );
}

fn left_out_time_goes_to_the_caller(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/plain.c");
    for (flags, has_inner, fibonacci) in
        [("--min-duration 25ms", true, 0), ("--max-depth 2", false, 1), ("--max-depth 4", true, 7)]
    {
        let (_, report) = work.trace_unchanged(
            &format!("--function-trace --function-exclude print_counts {flags}"),
            "./app",
        );
        assert_eq!(
            ["outer", "inner", "fibonacci"].map(|name| report.function_calls(name)),
            [1, has_inner.into(), fibonacci]
        );
        let own = report.rows("FUNCTION").iter().map(|row| row["self_ns"].as_u64().unwrap());
        assert_eq!(own.sum::<u64>(), report.figure("FUNCTION", "main", "total_ns"));
        assert!(report.warnings().contains("were left out"));
    }
    assert_eq!(work.run("$LONGPOLE trace --overhead 5 -- ./app").status.code(), Some(2));
}
