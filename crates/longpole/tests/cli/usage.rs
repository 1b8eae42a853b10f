//! Mistakes, and where things are written.

use crate::support::{Work, messages, text};

crate::tests![
    programs_that_cannot_be_traced,
    a_static_launcher_still_runs,
    a_script_is_traced_through_its_interpreter,
    an_earlier_recording_is_safe,
    a_program_that_cannot_start_replaces_nothing,
    default_names_never_collide,
    bad_inputs,
    bad_usage_exits_with_2,
    an_unusable_cache_folder_is_passed_over,
    doctor,
];

#[track_caller]
pub fn check_refused(work: &Work, arguments: &str, words: &[&str]) {
    let output = work.run(&format!("$LONGPOLE {arguments}"));
    assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{arguments}: {output:?}");
    assert!(
        words.iter().all(|word| messages(&output).contains(word)),
        "{arguments}: {}",
        messages(&output)
    );
}

fn programs_that_cannot_be_traced(work: &Work) {
    work.check(
        "gcc -static $SOURCES/plain.c -o static; gcc -static-pie $SOURCES/plain.c -o static-pie",
    );
    work.check("echo words > notes; head -c 30 static > cut; printf '#!/no/python\\n' > script; chmod +x notes cut script; cp /bin/true locked; chmod -x locked");
    work.check(
        "cp /bin/true arm; printf '\\267' | dd of=arm bs=1 seek=18 conv=notrunc 2>/dev/null",
    );
    for (program, cause) in [
        ("./static", "statically linked"),
        ("./static-pie", "statically linked"),
        ("./notes", "neither an ELF program nor a script"),
        ("./cut", "neither an ELF program nor a script"),
        ("./script", "/no/python does not exist"),
        ("./locked", "chmod +x"),
        ("./arm", "not a 64-bit x86 program"),
        ("./nothing", "No such file"),
        ("static", "write ./static"),
        ("/tmp", "not a file"),
    ] {
        check_refused(
            work,
            &format!("trace --function-trace -o run -- {program}"),
            &[program, cause],
        );
        assert!(!work.path("run.longpole").exists());
    }
}

fn a_static_launcher_still_runs(work: &Work) {
    work.check("echo 'int system(const char *); int main(void) { return system(\"echo child\") + 4; }' > main.c");
    work.build("gcc", "-static main.c");
    let (_, report) = work.trace_unchanged("", "./app");
    assert!(report.warnings().contains("statically linked") && report.list("processes").len() == 2);
    let (_, report) = work.trace_unchanged("", "sh -c 'exec ./app'");
    assert!(report.warnings().contains("could not be traced") && report.cut_short() == [false; 2]);
}

fn a_script_is_traced_through_its_interpreter(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/plain.c");
    work.check("printf '#!/bin/sh\\n./app\\n' > job; chmod +x job");
    let (output, report) = work.trace_unchanged("--function-trace", "./job");
    assert!(
        messages(&output).contains("job is a script")
            && report.function_calls("fibonacci") == 21891
    );
}

fn a_program_that_cannot_start_replaces_nothing(work: &Work) {
    work.check("$LONGPOLE trace -o run -- true; cp -r run.longpole before");
    work.check("printf '#!/bin/sh\\r\\n' > job; chmod +x job");
    check_refused(work, "trace --force -o run -- ./job", &["./job", "carriage return"]);
    work.check("diff -r before run.longpole");
    work.check(
        "$LONGPOLE trace --force -o run -- true; test -z \"$(find run.longpole -name '.*')\"",
    );
}

fn an_earlier_recording_is_safe(work: &Work) {
    work.check("$LONGPOLE trace -o run -- echo first; mkdir precious; touch precious/thesis");
    check_refused(
        work,
        "trace -o run.longpole -- echo second",
        &["run.longpole exists", "--force"],
    );
    check_refused(
        work,
        "trace --force --recording precious -- echo second",
        &["precious exists and is not a recording"],
    );
    check_refused(
        work,
        "trace -d precious/thesis -- echo second",
        &["precious/thesis", "Not a directory"],
    );
    assert!(
        work.report("run.longpole").list("processes")[0]["command"] == "echo first"
            && work.path("precious/thesis").exists()
    );
    work.check("$LONGPOLE trace --force --recording run.longpole -- echo second");
    assert_eq!(work.report("run.longpole").list("processes").len(), 1);
}

fn default_names_never_collide(work: &Work) {
    work.check("mkdir true-$$.longpole; touch true-$$.longpole/taken; exec $LONGPOLE trace true");
    assert_eq!(
        work.check("ls -d true-*.longpole | wc -l; ls true-*.longpole/manifest.json | wc -l"),
        "2\n1\n"
    );
}

fn bad_inputs(work: &Work) {
    work.check("mkdir empty other; touch file; echo some words | tee words > a.nsys-rep; echo '{\"version\": 1}' > other/manifest.json; cp -r $FIXTURES/v1-cuda.longpole cut; echo '{' > cut/manifest.json");
    for command in ["report", "export -f pftrace -o out"] {
        check_refused(work, &format!("{command} missing"), &["missing", "No such file"]);
        check_refused(
            work,
            &format!("{command} empty"),
            &["empty: it holds no trace", "rocprofv3"],
        );
        check_refused(work, &format!("{command} file"), &["file: it is empty"]);
        check_refused(work, &format!("{command} other"), &["other: it holds no trace"]);
        check_refused(work, &format!("{command} words"), &["words: it is in no format"]);
        check_refused(work, &format!("{command} a.nsys-rep"), &["nsys export --type sqlite"]);
        check_refused(work, &format!("{command} $FIXTURES/v1-cuda"), &["v1-cuda.longpole"]);
        check_refused(work, &format!("{command} cut"), &["cut/manifest.json is damaged", "line 2"]);
    }
}

fn bad_usage_exits_with_2(work: &Work) {
    for arguments in [
        "",
        "trace",
        "trace --function-include '(' -- true",
        "trace --no-such-flag -- true",
        "report",
        "report . --format xml",
        "export .",
        "export . -f pdf",
        "export -f csv",
        "export . -f csv --from soon",
        "export . -f csv --from 1s --range step",
    ] {
        assert_eq!(
            work.run(&format!("$LONGPOLE {arguments}")).status.code(),
            Some(2),
            "{arguments}"
        );
    }
}

fn an_unusable_cache_folder_is_passed_over(work: &Work) {
    work.check("mkdir -p open/longpole tmp; chmod 777 open/longpole");
    for cache in ["$PWD/open", "\"$PWD/with space\"", "/proc/none"] {
        work.check(&format!("XDG_CACHE_HOME={cache} HOME= TMPDIR=$PWD/tmp $LONGPOLE trace --force -o run -- sh -c 'echo $LD_PRELOAD' | grep ^$PWD/tmp/"));
        assert_eq!(work.report("run.longpole").warnings(), "[]");
    }
}

fn doctor(work: &Work) {
    let checks: serde_json::Value =
        serde_json::from_str(&work.check("$LONGPOLE doctor --format json")).unwrap();
    let functions = checks["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["name"] == "host functions")
        .unwrap();
    assert_eq!(functions["status"], "ok");
    let output = work.run("LONGPOLE_CUPTI=/no/such.so $LONGPOLE doctor");
    assert!(
        output.status.code() == Some(1)
            && text(&output.stdout).contains("/no/such.so, which does not exist")
    );
}
