//! Every bad end of the program, of longpole and of the disk.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use longpole_trace::store::part_states;
use rustix::process::Signal;

use crate::support::{RECORDING, Report, Running, Work, messages, send, skip, text, wait_until};

crate::tests![
    the_program_dies_or_leaves,
    a_child_is_killed,
    the_program_is_killed_at_full_speed,
    longpole_is_killed,
    longpole_and_its_watchdog_are_killed,
    the_spool_is_lost_too,
    everything_is_killed_at_full_speed,
    a_recording_opens_while_it_is_written,
    longpole_is_stopped,
    ctrl_c_gives_a_whole_recording,
    each_signal_arrives_once,
    a_child_outlives_the_program,
    the_disk_fills_up,
    a_small_dev_shm_is_enough,
];

const FLAGS: &str = "--function-trace";

fn build(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/endings.c");
}

fn start(work: &Work, how: &str) -> Running {
    build(work);
    work.start(FLAGS, &format!("./app {how}"))
}

#[track_caller]
fn check_calls_up_to_the_end(report: &Report) {
    assert_eq!(
        ["before", "still_open", "main"].map(|name| report.function_calls(name)),
        [1000, 1, 1]
    );
    assert_eq!(report.lost(), 0);
}

fn spool(work: &Work) -> Option<PathBuf> {
    part_states(&work.path(RECORDING)).unwrap().into_values().next().unwrap().spool
}

/// Leaves nobody who could finish the recording.
fn kill_all_of_longpole(running: &mut Running) {
    let pid = running.longpole.id();
    let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    let helpers = children
        .split_whitespace()
        .map(|child| child.parse().unwrap())
        .filter(|&child| child != running.program);
    helpers.chain([pid]).for_each(|pid| send(pid, Signal::KILL));
    let input = running.longpole.stdin.take();
    running.longpole.wait().unwrap();
    running.longpole.stdin = input;
}

fn the_program_dies_or_leaves(work: &Work) {
    build(work);
    for (how, is_killed) in [
        ("kill", true),
        ("abort", true),
        ("segfault", true),
        ("_exit", false),
        ("exec", false),
        ("return", false),
    ] {
        let untraced = work.run(&format!("ulimit -c 0; exec ./app {how}"));
        let traced = work.run(&format!(
            "ulimit -c 0; {}",
            Work::trace_line("--function-include 'before|open|^main'", &format!("./app {how}"))
        ));
        assert_eq!(traced.status, untraced.status, "{how}");
        let report = work.report(RECORDING);
        check_calls_up_to_the_end(&report);
        assert_eq!(report.cut_short(), [is_killed], "{how}");
        assert_eq!(messages(&traced).contains("cut short"), is_killed);
    }
}

fn a_child_is_killed(work: &Work) {
    build(work);
    let (_, report) = work.trace(FLAGS, "./app killed-child");
    check_calls_up_to_the_end(&report);
    assert_eq!((report.function_calls("after"), report.cut_short()), (1, vec![false, true]));
}

fn the_program_is_killed_at_full_speed(work: &Work) {
    let mut running = start(work, "spin");
    std::thread::sleep(std::time::Duration::from_millis(100));
    send(running.program, Signal::KILL);
    assert_eq!(running.longpole.wait().unwrap().signal(), Some(9));
    let report = work.report(RECORDING);
    check_calls_up_to_the_end(&report);
    assert!(report.function_calls("after") > 0);
}

fn longpole_is_killed(work: &Work) {
    let mut running = start(work, "wait");
    let spool = spool(work).unwrap();
    send(running.longpole.id(), Signal::KILL);
    // Nobody opens the recording, so it is the watchdog that seals it.
    wait_until("the spool is gone", || !spool.exists());
    assert_eq!(running.release(), "finished\n");
    let report = work.report(RECORDING);
    check_calls_up_to_the_end(&report);
    assert_eq!((report.function_calls("after"), report.cut_short()), (0, vec![true]));
    assert!(report.warnings().contains("longpole was killed"));
    running.longpole.wait().unwrap();
}

fn longpole_and_its_watchdog_are_killed(work: &Work) {
    let mut running = start(work, "wait");
    let spool = spool(work).unwrap();
    kill_all_of_longpole(&mut running);
    send(running.program, Signal::KILL);
    let report = work.report(RECORDING);
    check_calls_up_to_the_end(&report);
    assert_eq!(report.cut_short(), [true]);
    assert!(!spool.exists());
}

/// As after a batch system has cleaned the node.
fn the_spool_is_lost_too(work: &Work) {
    let mut running = start(work, "wait");
    wait_until("a commit holds the calls", || {
        work.report(RECORDING).function_calls("still_open") == 1
    });
    work.check("cp -r run.longpole copy.longpole; sed -i 's/longpole-spool-/gone-/' copy.longpole/parts/*.json");
    kill_all_of_longpole(&mut running);
    assert_eq!(running.release(), "finished\n", "the program must get on without a recorder");
    let report = work.report("copy.longpole");
    check_calls_up_to_the_end(&report);
    assert!(report.cut_short() == [true] && report.warnings().contains("not sealed"));
    work.report(RECORDING);
}

/// The kill falls into a commit as often as not, and no call may then be counted twice or lost.
fn everything_is_killed_at_full_speed(work: &Work) {
    build(work);
    for delay in (0..60).step_by(7) {
        let mut running = work.start(FLAGS, "./app spin");
        std::thread::sleep(std::time::Duration::from_millis(delay));
        send(running.program, Signal::STOP);
        let made = calls_made(work, running.program);
        kill_all_of_longpole(&mut running);
        send(running.program, Signal::KILL);
        let report = work.report(RECORDING);
        check_calls_up_to_the_end(&report);
        assert!(
            (made..=made + 1).contains(&report.function_calls("after")),
            "{made}: {}",
            report.0
        );
    }
}

/// The program's own count, which it keeps in a mapped file.
fn calls_made(work: &Work, program: u32) -> u64 {
    let is_stopped =
        || std::fs::read_to_string(format!("/proc/{program}/stat")).unwrap().contains(") T ");
    while !is_stopped() {
        std::thread::yield_now();
    }
    std::fs::read(work.path("count"))
        .ok()
        .and_then(|bytes| bytes.try_into().ok())
        .map_or(0, u64::from_ne_bytes)
}

fn a_recording_opens_while_it_is_written(work: &Work) {
    let mut running = start(work, "wait");
    wait_until("a commit holds the calls", || {
        work.report(RECORDING).function_calls("before") == 1000
    });
    assert_eq!(running.release(), "finished\n");
    assert!(running.longpole.wait().unwrap().success());
    let report = work.report(RECORDING);
    check_calls_up_to_the_end(&report);
    assert_eq!((report.function_calls("after"), report.cut_short()), (3_000_000, vec![false]));
}

fn longpole_is_stopped(work: &Work) {
    let mut running = start(work, "wait");
    send(running.longpole.id(), Signal::STOP);
    running.longpole.stdin.take();
    let mut line = String::new();
    std::io::BufRead::read_line(&mut running.output, &mut line).unwrap();
    assert_eq!(line, "finished\n");
    send(running.longpole.id(), Signal::CONT);
    assert!(running.longpole.wait().unwrap().success());
    let report = work.report(RECORDING);
    // The thread's name, its waits and the exit have messages, which may be dropped too.
    assert!(
        report.lost() > 0
            && (3_000_000..=3_000_010).contains(&(report.function_calls("after") + report.lost())),
        "{}",
        report.0
    );
}

fn ctrl_c_gives_a_whole_recording(work: &Work) {
    let mut running = start(work, "wait");
    let input = running.longpole.stdin.take();
    running.signal_group(Signal::INT);
    assert_eq!(running.longpole.wait().unwrap().signal(), Some(2));
    drop(input);
    assert_eq!(spool(work), None);
    check_calls_up_to_the_end(&work.report(RECORDING));
}

fn each_signal_arrives_once(work: &Work) {
    for to_group in [true, false] {
        let mut running = start(work, "count-interrupts");
        if to_group {
            running.signal_group(Signal::INT)
        } else {
            send(running.longpole.id(), Signal::INT)
        }
        assert_eq!(running.release(), "1\n");
        assert!(running.longpole.wait().unwrap().success());
        let report = work.report(RECORDING);
        assert_eq!((report.function_calls("after"), report.cut_short()), (50, vec![false]));
    }
}

fn a_child_outlives_the_program(work: &Work) {
    let mut running = start(work, "daemon");
    let input = running.longpole.stdin.take();
    assert!(running.longpole.wait().unwrap().success());
    let report = work.report(RECORDING);
    check_calls_up_to_the_end(&report);
    assert!(report.cut_short() == [false, true] && report.warnings().contains("still running"));
    drop(input);
    assert_eq!(running.release(), "finished\n");
}

fn with_small_folder(work: &Work, folder: &str, size: &str, line: &str) -> std::process::Output {
    let run = |line: &str| {
        work.run(&format!("unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size={size} none {folder} && {line}'"))
    };
    if !run("true").status.success() {
        skip("needs the right to make namespaces");
    }
    run(line)
}

fn the_disk_fills_up(work: &Work) {
    build(work);
    work.check("mkdir small");
    for size in ["200k", "3m"] {
        let line = "$LONGPOLE trace --function-trace --sample 0 -d small -o run -- ./app wait && rm -rf run.longpole && cp -r small/run.longpole .";
        let output = with_small_folder(work, "small", size, line);
        assert!(
            output.status.success() && text(&output.stdout).ends_with("finished\n"),
            "{}",
            text(&output.stderr)
        );
        assert!(messages(&output).contains("No space left on device"));
        let report = work.report(RECORDING);
        let recorded = report.domain("FUNCTION")["calls"].as_u64().unwrap_or(0);
        // The rows that describe the loaded modules may be lost too.
        assert!(
            report.lost() > 0 && (3_001_002..3_001_020).contains(&(recorded + report.lost())),
            "{}",
            report.0
        );
    }
}

fn a_small_dev_shm_is_enough(work: &Work) {
    build(work);
    for size in ["64m", "2m", "4k"] {
        let line = "$LONGPOLE trace --function-trace --force -o run -- ./app wait && ls /dev/shm";
        let output = with_small_folder(work, "/dev/shm", size, line);
        assert!(text(&output.stdout).ends_with("finished\n"), "{}", text(&output.stderr));
        let report = work.report(RECORDING);
        check_calls_up_to_the_end(&report);
        assert_eq!(report.function_calls("after"), 3_000_000);
    }
}
