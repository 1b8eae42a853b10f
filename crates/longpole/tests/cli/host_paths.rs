//! The critical path through the threads and processes of recorded programs.

use serde_json::Value;

use crate::support::{MILLISECOND, RECORDING, Work};

crate::tests![
    the_path_follows_threads,
    the_path_follows_children_and_pipes,
    the_path_follows_polls_and_survives_a_kill,
    sleeps_that_watch_nothing_stay_on_the_path,
    helpers_that_idle_hold_nothing_back,
    nor_do_the_idle_children_of_a_rank,
    the_path_follows_rusts_futexes,
];

/// Adds up the entries that have a given name or class.
fn on_path_ms(work: &Work) -> impl Fn(&str) -> u64 {
    let json = work.check(&format!("\"$LONGPOLE\" path {RECORDING} --format json"));
    let path: Value = serde_json::from_str(&json).unwrap();
    move |name| {
        let entries = path["entries"].as_array().unwrap().iter();
        let named = entries.filter(|entry| entry["name"] == name || entry["class"] == name);
        named.map(|entry| entry["on_path_ns"].as_u64().unwrap()).sum::<u64>() / MILLISECOND
    }
}

fn check_paths(work: &Work, programs: &[&str]) {
    work.build("gcc", "-pthread $SOURCES/host_paths.c");
    for program in programs {
        let (output, _) = work.trace("--function-include '^(first|second|aside)$'", program);
        assert_eq!(output.status.success(), !program.ends_with("killed"), "{program}");
        let times = ["first", "second", "aside"].map(on_path_ms(work));
        assert!(times[0] >= 250 && times[1] >= 150 && times[2] <= 40, "{program}: {times:?}");
    }
}

fn the_path_follows_threads(work: &Work) {
    check_paths(work, &["./app fork-join", "./app lock", "./app queue", "./app barrier"]);
}

fn the_path_follows_children_and_pipes(work: &Work) {
    let pipeline = |writer| format!("sh -c './app {writer} | ./app read-line'");
    let [written, ended] = ["print", "print-nothing"].map(pipeline);
    check_paths(work, &["./app child", &written, &ended]);
}

fn the_path_follows_polls_and_survives_a_kill(work: &Work) {
    check_paths(work, &["./app flag", "./app late-watcher", "./app killed"]);
}

fn sleeps_that_watch_nothing_stay_on_the_path(work: &Work) {
    work.build("gcc", "-pthread $SOURCES/host_paths.c");
    let slept_ms = ["nap-and-dismiss", "nap-beside-thread", "nap-beside-child"].map(|scene| {
        work.trace("", &format!("./app {scene}"));
        on_path_ms(work)("sleep")
    });
    assert!(slept_ms.iter().all(|&time_ms| time_ms >= 250), "{slept_ms:?}");
}

fn helpers_that_idle_hold_nothing_back(work: &Work) {
    check_paths(
        work,
        &["./app progress", "./app monitor", "./app idle-child", "./app killed-monitor"],
    );
    let json =
        work.check(&format!("$LONGPOLE path {RECORDING} --format json --what-if ^first$=3x"));
    let path: Value = serde_json::from_str(&json).unwrap();
    let time_ms = |key| path["what_if"][key].as_u64().unwrap() / MILLISECOND;
    assert!(time_ms("baseline_ns") - time_ms("elapsed_ns") >= 150, "{}", path["what_if"]);
}

fn nor_do_the_idle_children_of_a_rank(work: &Work) {
    let as_rank = |scene| format!("env PMI_RANK=0 PMI_SIZE=1 ./app {scene}");
    check_paths(work, &[&as_rank("idle-child"), &as_rank("killed-monitor"), &as_rank("child")]);
}

fn the_path_follows_rusts_futexes(work: &Work) {
    work.build("rustc", "--edition 2021 $SOURCES/waits.rs");
    work.trace("", "./app");
    assert!(on_path_ms(work)("sleep") >= 390);
}
