//! Programs that are particular about the process they run in.

use crate::support::{Work, need_commands, text};

crate::tests![
    a_sanitized_child_with_its_own_environment_runs,
    a_sandbox_ends_recording_and_not_the_program,
    harmless_and_inherited_filters_leave_recording_on,
    a_thread_that_precedes_our_constructor_is_recorded,
    one_reading_names_all_shared_pages,
    a_pool_of_processes_runs_unchanged_with_jemalloc,
];

fn a_sanitized_child_with_its_own_environment_runs(work: &Work) {
    work.build("gcc", "-fsanitize=address -xc - <<< 'int main(void) {}'");
    for change in ["-i", "ASAN_OPTIONS=detect_leaks=0"] {
        let (output, _) = work.trace_unchanged("", &format!("setarch -R env {change} ./app"));
        assert!(output.status.success(), "{}", text(&output.stderr));
    }
}

fn a_sandbox_ends_recording_and_not_the_program(work: &Work) {
    work.build("gcc", "-w -pthread $SOURCES/confined.c");
    for way in ["strict", "allowlist", "threads"] {
        for flags in ["", "--sample 1000"] {
            let (output, report) = work.trace_unchanged(flags, &format!("./app {way}"));
            assert!(output.status.success(), "{way}: {}", output.status);
            assert!(report.warnings().contains("seccomp"), "{way}: {}", report.warnings());
        }
    }
}

fn harmless_and_inherited_filters_leave_recording_on(work: &Work) {
    work.build("gcc", "-w -pthread $SOURCES/confined.c");
    for (program, warns) in [("./app denylist", false), ("./app launch ./app denylist", true)] {
        let (_, report) = work.trace_unchanged("", program);
        assert_eq!(report.figure("OS_RUNTIME", "usleep", "calls"), 1, "{program}");
        assert_eq!(report.warnings().contains("seccomp"), warns, "{program}");
    }
}

fn a_thread_that_precedes_our_constructor_is_recorded(work: &Work) {
    // This is how libpthread was linked before glibc 2.34.
    work.check("gcc -shared -fPIC -Wl,-z,initfirst -o libearly.so $SOURCES/early_thread.c");
    work.build("gcc", "-DMAIN -pthread $SOURCES/early_thread.c $PWD/libearly.so");
    let (_, report) = work.trace_unchanged("", "./app argument");
    assert_eq!(report.figure("OS_RUNTIME", "usleep", "calls"), 1);
    assert_eq!(report.list("processes")[0]["command"], "./app argument");
}

fn one_reading_names_all_shared_pages(work: &Work) {
    work.build("gcc", "-w $SOURCES/shared_pages.c");
    let (output, _) = work.trace("", "./app");
    let reads: u64 = text(&output.stdout).trim().parse().unwrap();
    assert!(reads < 500, "{reads} reads for 5000 pages");
}

fn a_pool_of_processes_runs_unchanged_with_jemalloc(work: &Work) {
    need_commands(&["python3"]);
    let script = "import multiprocessing as m\n\
        with m.get_context('fork').Pool(3) as pool: print(sum(pool.map(abs, range(1000), 10)))\n\
        print('jemalloc' in open('/proc/self/maps').read())";
    std::fs::write(work.path("script.py"), script).unwrap();
    let line =
        "env LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=background_thread:true python3 script.py";
    let (output, _) = work.trace_unchanged("", line);
    if text(&output.stdout).ends_with("False\n") {
        crate::support::skip("needs libjemalloc2; scripts/test installs it");
    }
    assert_eq!(text(&output.stdout), "499500\nTrue\n");
}
