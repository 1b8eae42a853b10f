//! Function tracing, on programs that count their own calls.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{MILLISECOND, RECORDING, Work, need_commands, own_counts, skip, text};

crate::tests![
    every_way_of_building_c,
    fortran,
    stripped_functions_go_by_address,
    total_and_self_follow_the_sleeps,
    fallback_clock,
    cpp_exceptions,
    cpp_exceptions_with_a_static_runtime,
    cpp_exceptions_with_a_stripped_static_runtime,
    cpp_exceptions_with_llvms_unwinder,
    rust_panics,
    a_panic_ends_at_its_catch_when_std_is_not_traced,
    longjmp_and_circles_of_tail_calls,
    fibers,
    signals_at_10_khz,
    signal_handlers_that_jump_away,
    unwinding_works_at_every_instruction,
    ipa_ra_and_vector_arguments,
    awkward_entries,
    ten_thousand_short_threads,
    five_thousand_threads_at_once,
    ten_thousand_threads_wake_together,
    libraries_linked_and_loaded,
    libc_itself,
    filters,
    address_sanitizer,
    plans_are_cached_until_the_file_changes,
];

const ALL: &str = "--function-trace";

fn every_way_of_building_c(work: &Work) {
    for (compiler, flags) in [
        ("gcc", "-O0"),
        ("gcc", "-O1"),
        ("gcc", "-Os"),
        ("gcc", "-O2 -no-pie -fno-pie"),
        ("gcc", "-O3 -fcf-protection=full -fno-plt -fstack-protector-all"),
        ("gcc", "-O2 -fno-asynchronous-unwind-tables -fno-unwind-tables"),
        ("clang", "-O2"),
        ("clang", "-Oz -fno-omit-frame-pointer"),
    ] {
        work.build(compiler, &format!("{flags} $SOURCES/plain.c"));
        work.trace_counted(ALL, "./app");
    }
}

fn fortran(work: &Work) {
    work.build("gfortran", "-O2 -fno-inline -fno-ipa-sra -fno-ipa-cp $SOURCES/solver.f90");
    work.trace_counted(ALL, "./app");
}

fn stripped_functions_go_by_address(work: &Work) {
    for flags in ["", "-no-pie"] {
        work.build("gcc", &format!("-O2 {flags} $SOURCES/plain.c"));
        let symbols = work.check("nm app && strip app");
        let (output, report) = work.trace_unchanged(ALL, "./app");
        for (name, calls) in own_counts(&output) {
            let line = symbols.lines().find(|line| line.ends_with(&format!(" T {name}"))).unwrap();
            assert_eq!(
                report.function_calls(&format!("app+0x{}", line[..16].trim_start_matches('0'))),
                calls,
                "{name}"
            );
        }
    }
}

fn check_times(work: &Work, flags: &str) {
    work.build("gcc", "-O2 $SOURCES/plain.c");
    let began = std::time::Instant::now();
    let report = work.trace_counted(flags, "./app");
    let figure = |name, key| report.figure("FUNCTION", name, key);
    // `outer` sleeps 20 ms, then jumps to `inner`, which sleeps 30 ms.
    assert!(
        figure("inner", "self_ns") >= 30 * MILLISECOND
            && figure("outer", "self_ns") >= 20 * MILLISECOND
    );
    assert_eq!(
        figure("outer", "total_ns"),
        figure("outer", "self_ns") + figure("inner", "total_ns")
    );
    let self_times: u64 =
        report.rows("FUNCTION").iter().map(|row| row["self_ns"].as_u64().unwrap()).sum();
    assert_eq!(report.domain("FUNCTION")["busy_ns"], self_times);
    let elapsed = report.0["elapsed_ns"].as_u64().unwrap();
    assert!(self_times <= elapsed && u128::from(elapsed) < began.elapsed().as_nanos());
}

fn total_and_self_follow_the_sleeps(work: &Work) {
    check_times(work, ALL);
}

fn fallback_clock(work: &Work) {
    check_times(work, "--function-trace --clock system");
    work.build("gcc", "-O2 $SOURCES/signals.c");
    work.trace_counted("--function-trace --clock system", "./app plain");
}

fn check_exceptions(work: &Work, compiler: &str, flags: &str) {
    work.build(compiler, &format!("-O2 -pthread {flags} $SOURCES/exceptions.cpp"));
    let report = work.trace_counted(ALL, "./app");
    assert!(report.figure("FUNCTION", "catch_then_sleep", "self_ns") >= 200 * MILLISECOND);
}

fn cpp_exceptions(work: &Work) {
    check_exceptions(work, "g++", "");
}

fn cpp_exceptions_with_a_static_runtime(work: &Work) {
    // With a static libgcc, pthread_exit cannot unwind C++ frames, traced or not.
    check_exceptions(work, "g++", "-static-libstdc++ -static-libgcc -DNO_THREAD_EXIT");
}

fn cpp_exceptions_with_a_stripped_static_runtime(work: &Work) {
    work.build(
        "g++",
        "-O2 -pthread -s -static-libstdc++ -static-libgcc -DNO_THREAD_EXIT $SOURCES/exceptions.cpp",
    );
    let (output, report) = work.trace_unchanged(ALL, "./app");
    let traced: Vec<_> = report.counts("FUNCTION").into_values().collect();
    assert!(own_counts(&output).values().all(|calls| traced.contains(calls)));
}

fn cpp_exceptions_with_llvms_unwinder(work: &Work) {
    need_commands(&["clang++"]);
    if !work
        .run("echo '#include <thread>' | clang++ -stdlib=libc++ -fsyntax-only -xc++ -")
        .status
        .success()
    {
        need_commands(&["libc++"]);
    }
    check_exceptions(
        work,
        "clang++",
        "-stdlib=libc++ -rtlib=compiler-rt -unwindlib=libunwind -DNO_THREAD_EXIT",
    );
}

fn rust_panics(work: &Work) {
    work.build("rustc", "-O --edition 2024 $SOURCES/panics.rs");
    let report = work.trace_counted(ALL, "./app");
    assert_eq!(report.list("processes")[0]["exit_code"], 101);
}

fn a_panic_ends_at_its_catch_when_std_is_not_traced(work: &Work) {
    let source = "#[inline(never)] fn boom() { panic!() }
        fn main() {
            let _ = std::panic::catch_unwind(|| boom());
            std::thread::sleep(std::time::Duration::from_millis(300));
        }";
    std::fs::write(work.path("nap.rs"), source).unwrap();
    for flags in ["", "-O"] {
        work.build("rustc", &format!("{flags} nap.rs"));
        let filters = "--function-include '^nap::(main|boom)$' --function-include mistyped";
        let (_, report) = work.trace(filters, "./app");
        assert!(report.figure("FUNCTION", "nap::main", "self_ns") >= 300 * MILLISECOND);
        assert!(report.warnings().contains("'mistyped' chose no function"));
    }
}

fn longjmp_and_circles_of_tail_calls(work: &Work) {
    for flags in ["", "-D_FORTIFY_SOURCE=2"] {
        work.build("gcc", &format!("-O2 {flags} $SOURCES/jumps.c"));
        let report = work.trace_counted(ALL, "./app");
        assert!(report.figure("FUNCTION", "jump_then_sleep", "self_ns") >= 200 * MILLISECOND);
        assert!(work.spans(RECORDING).1.iter().all(|(span, _)| span.depth < 8));
    }
}

fn fibers(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/fibers.c");
    for kind in ["copying", "migrating", "plain"] {
        let report = work.trace_counted(ALL, &format!("./app {kind}"));
        let self_times: u64 =
            report.rows("FUNCTION").iter().map(|row| row["self_ns"].as_u64().unwrap()).sum();
        assert!(kind == "migrating" || self_times <= report.0["elapsed_ns"].as_u64().unwrap());
    }
    // Every call in a fiber was seen to return, also those that were suspended.
    assert!(
        work.spans(RECORDING)
            .1
            .iter()
            .all(|(span, _)| span.flags & longpole_trace::Span::UNFINISHED == 0)
    );
}

fn signals_at_10_khz(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/signals.c");
    for stack in ["plain", "altstack"] {
        assert!(
            work.trace_counted(ALL, &format!("./app {stack}")).function_calls("handler") >= 2000
        );
    }
}

fn signal_handlers_that_jump_away(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/signals.c");
    let (output, report) = work.trace(ALL, "./app jumping");
    assert_eq!(text(&output.stdout), "2000000\n");
    let counted = own_counts(&output);
    assert_eq!(report.function_calls("in_handler"), counted["in_handler"]);
    // A jump can come between a call's entry and its counting itself.
    assert!((0..=counted["handler"]).contains(&(report.function_calls("leaf") - counted["leaf"])));
    assert!(report.lost() <= counted["handler"]);
}

fn unwinding_works_at_every_instruction(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/single_step.c");
    let (output, report) = work.trace_unchanged("--function-include 'stepped|jumper'", "./app");
    assert_eq!(text(&output.stdout), "14, lost 0 times\n");
    assert_eq!(report.counts("FUNCTION"), BTreeMap::from([("jumper", 2), ("stepped", 4)]));
    let steps = text(&output.stderr)
        .lines()
        .find_map(|line| line.strip_prefix("steps in the runtime: ")?.parse::<u32>().ok());
    assert!(steps > Some(150), "{steps:?}");
}

fn ipa_ra_and_vector_arguments(work: &Work) {
    if !is_x86_feature_detected!("avx") {
        skip("needs a processor with AVX");
    }
    work.build("gcc", "-O2 -fipa-ra $SOURCES/registers.c");
    work.trace_counted(ALL, "./app");
    work.trace_counted("--function-trace --clock system", "./app");
}

fn awkward_entries(work: &Work) {
    work.build("g++", "-O2 $SOURCES/entries.cpp $SOURCES/entries.s");
    let (_, report) = work.trace_unchanged(ALL, "./app");
    for name in [
        "just_returns",
        "after_endbr",
        "own_address",
        "compares_global",
        "branches_early",
        "loops_into_entry",
        "loops_to_entry",
        "calls_early",
        "calls_pointer_early",
        "table_into_entry",
        "has_cold_part",
        "reads_carry",
        "two_bytes",
        "neighbour",
    ] {
        assert_eq!(report.function_calls(name), 10, "{name}");
    }
    let listing = work.check("$LONGPOLE report run.longpole --skipped-functions --format json");
    let listing: Value = serde_json::from_str(&listing).unwrap();
    let skipped = listing["skipped_functions"].as_array().unwrap();
    let expected = [
        ("_start", "not a function"),
        ("has_cold_part.cold", "a part of another"),
        ("jumps_to_dlsym", "looks at its caller"),
        ("jumps_to_reader", "looks at its caller"),
        ("one_byte", "too short"),
        ("outermost_after_endbr", "not a function"),
        ("reads_return_address", "its own return address"),
        ("returns_carry", "in the flags"),
        ("without_unwind_info", "no unwind information"),
    ];
    for (name, reason) in expected {
        let row = skipped
            .iter()
            .find(|row| row["name"] == name)
            .unwrap_or_else(|| panic!("{name} is not listed"));
        assert!(row["reason"].as_str().unwrap().contains(reason), "{row}");
        assert_eq!(report.function_calls(name), 0);
    }
    // With no names to go by, the same must be found out from the code.
    work.check("strip app");
    let (_, stripped) = work.trace_unchanged(ALL, "./app");
    assert_eq!(stripped.domain("FUNCTION")["calls"], report.domain("FUNCTION")["calls"]);
}

fn check_threads(work: &Work, total: u64, at_once: u64) {
    work.build("gcc", "-O2 -pthread $SOURCES/threads.c");
    let report = work.trace_counted(ALL, &format!("./app {total} {at_once}"));
    assert_eq!(report.list("processes")[0]["threads"], total + 1);
    let (trace, _) = work.spans(RECORDING);
    let workers =
        trace.catalog.lanes.rows().iter().filter(|lane| lane.name.as_deref() == Some("worker"));
    assert_eq!(workers.count() as u64, total);
}

fn ten_thousand_short_threads(work: &Work) {
    check_threads(work, 10_000, 10);
}

fn ten_thousand_threads_wake_together(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/threads.c");
    // On a busy machine the kernel's buffers of context switches overflow, which is counted as a loss too.
    work.trace_counted(&format!("{ALL} --sample 0"), "./app 10000 10000 200");
}

fn five_thousand_threads_at_once(work: &Work) {
    check_threads(work, 5000, 5000);
}

pub fn build_with_libraries(work: &Work) {
    work.check("mkdir lib; for name in linked first second; do gcc -O2 -shared -fPIC -DNAME=$name $SOURCES/library.c -o lib/lib$name.so; done");
    work.build(
        "gcc",
        "-O2 $SOURCES/loads_libraries.c -Llib -llinked -Wl,--enable-new-dtags,-rpath,'$ORIGIN/lib'",
    );
}

fn libraries_linked_and_loaded(work: &Work) {
    build_with_libraries(work);
    let report = work
        .trace_counted("--module-include 'linked|first' --module-include lib/libsecond", "./app");
    assert_eq!(
        (report.function_calls("construct_linked"), report.function_calls("construct_first")),
        (1, 20)
    );
    let mappings = work.spans(RECORDING).0.rows::<longpole_trace::Mapping>().unwrap();
    let loads = mappings
        .iter()
        .filter(|row| row.path.as_ref().is_some_and(|path| path.ends_with("libfirst.so")));
    assert_eq!((loads.count(), mappings.iter().filter(|row| row.path.is_none()).count()), (20, 40));

    let (_, report) = work.trace_unchanged(
        "--function-trace=no --module-include ^libfirst --module-include typo",
        "./app",
    );
    assert_eq!(
        ["api_of_first", "api_of_second", "api_of_linked", "main"]
            .map(|name| report.function_calls(name)),
        [200, 0, 0, 0]
    );
    assert!(report.warnings().contains("'typo' matched no library"));
}

fn libc_itself(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/threads.c");
    let report = work.trace_counted("--module-include .", "./app 3000 10");
    assert_eq!(report.function_calls("pthread_barrier_wait"), 3000);
    assert_eq!(report.list("processes")[0]["threads"], 3001);
    work.build("g++", "-O2 -pthread $SOURCES/exceptions.cpp");
    work.trace_counted("--module-include .", "./app");
    work.build("gcc", "-O2 $SOURCES/family.c");
    work.trace_counted("--module-include .", "./app");
}

fn filters(work: &Work) {
    work.build("g++", "-O2 -pthread $SOURCES/exceptions.cpp");
    let (_, report) = work.trace_unchanged(
        r"--function-include 'thrower\(int' --function-include ^main$ --function-exclude ^_Z9re",
        "./app",
    );
    assert_eq!(report.counts("FUNCTION"), BTreeMap::from([("main", 1), ("thrower(int)", 4000)]));
    let (_, report) = work.trace_unchanged("--function-include nothing_like_it", "./app");
    assert!(report.warnings().contains("no function was chosen"));
}

fn address_sanitizer(work: &Work) {
    work.build("g++", "-O1 -pthread -fsanitize=address $SOURCES/exceptions.cpp");
    work.trace_counted(ALL, "./app");
}

fn plans_are_cached_until_the_file_changes(work: &Work) {
    let plans = || work.check("ls -i cache/longpole/*.plan");
    work.build("gcc", "-O2 $SOURCES/plain.c");
    work.trace_counted(ALL, "./app");
    let first = plans();
    work.trace_counted(ALL, "./app");
    assert_eq!(plans(), first);
    // The stripped file has the same build id.
    work.check("strip app");
    assert_eq!(work.trace_unchanged(ALL, "./app").1.function_calls("main"), 0);
}
