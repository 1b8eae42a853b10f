//! Process trees, and what the program can see of us.

use std::collections::BTreeSet;

use crate::support::{Work, has_command, skip, text};

crate::tests![
    fork_vfork_exec_and_spawn,
    threads_are_counted_without_function_tracing,
    ranks_come_from_the_launcher,
    the_program_sees_nothing_of_us,
    the_runtime_brings_no_library_along,
    standard_input_reaches_the_program,
    two_hundred_short_processes,
    pid_namespaces,
];

fn fork_vfork_exec_and_spawn(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/family.c");
    let report = work.trace_counted("--function-trace", "./app");
    assert_eq!(
        (report.function_calls("after_fork"), report.function_calls("after_exec")),
        (6000, 600)
    );
    // The child whose exec failed never had memory of its own.
    let processes = report.list("processes");
    assert_eq!(
        processes.iter().map(|process| process["pid"].as_u64()).collect::<BTreeSet<_>>().len(),
        9
    );
    assert_eq!(report.cut_short(), [false; 9]);
    assert!(
        processes[1..]
            .iter()
            .all(|child| child["parent_pid"] == processes[0]["pid"] && child["threads"] == 1)
    );
    assert_eq!(
        (&processes[1]["command"], &processes[8]["command"]),
        (&"./app".into(), &"./app child".into())
    );
    assert_eq!(report.warnings(), "[]");
}

fn threads_are_counted_without_function_tracing(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/threads.c");
    let (output, report) = work.trace_unchanged("", "./app 30 10");
    assert_eq!(report.list("processes")[0]["threads"], 31);
    assert!(
        text(&output.stderr).contains("--function-trace"),
        "an empty recording must name its likely cause"
    );
}

fn ranks_come_from_the_launcher(work: &Work) {
    let (_, report) = work.trace(
        "",
        "sh -c 'OMPI_COMM_WORLD_RANK=3 /bin/true; SLURM_PROCID=0 RANK=5 /bin/true; exit'",
    );
    let ranks: Vec<_> =
        report.list("processes").iter().map(|process| process["rank"].as_u64()).collect();
    assert_eq!(ranks, [None, Some(3), Some(5)]);
}

fn the_program_sees_nothing_of_us(work: &Work) {
    work.build("gcc", "-O2 -fno-builtin -pthread $SOURCES/own_malloc.c");
    let program = r#"./app '' -o 'a b' --help -- $'\xff'"#;
    work.trace_counted("--function-trace", program);
    let inherited = "trap '' PIPE HUP; exec 7</dev/null;";
    let traced =
        work.check(&format!("{inherited} {}", Work::trace_line("--function-trace", program)));
    assert_eq!(traced, work.check(&format!("{inherited} exec {program}")));
}

/// One that it loaded would take the place of the program's own copy.
fn the_runtime_brings_no_library_along(work: &Work) {
    let libraries = |line: &str| -> BTreeSet<String> {
        let maps = work.check(line);
        maps.lines()
            .filter_map(|line| line.rsplit('/').next())
            .filter(|name| name.starts_with("lib"))
            .map(String::from)
            .collect()
    };
    assert_eq!(
        libraries(&Work::trace_line("", "cat /proc/self/maps")),
        libraries("cat /proc/self/maps")
    );
}

fn standard_input_reaches_the_program(work: &Work) {
    assert_eq!(work.check("echo hello | $LONGPOLE trace -o run -- tr a-z A-Z"), "HELLO\n");
}

fn two_hundred_short_processes(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/family.c");
    let report = work
        .trace_counted("--function-include after_exec", "sh -c 'seq 200 | xargs -P 8 -n 1 ./app'");
    assert_eq!(report.function_calls("after_exec"), 20_000);
    assert!(!report.cut_short().contains(&true));
}

/// Two live processes both have pid 1 here, and ours is another one again.
fn pid_namespaces(work: &Work) {
    let isolated = "unshare --map-root-user --pid --fork --mount-proc";
    if !has_command("unshare") || !work.run(&format!("{isolated} true")).status.success() {
        skip("needs the right to make namespaces");
    }
    work.build("gcc", "-O2 $SOURCES/jumps.c");
    work.trace_counted(
        "--function-trace",
        &format!("sh -c '{isolated} ./app & {isolated} ./app; wait'"),
    );
}
