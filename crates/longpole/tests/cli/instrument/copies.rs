//! `instrument -o`.

use std::process::Output;

use super::{INSTRUMENT, function_counts};
use crate::ranks::OPEN_MPI;
use crate::support::{RECORDING, Work, messages, need_commands, own_counts, text};

crate::tests![
    every_way_of_linking,
    a_real_program_and_a_real_library,
    libraries_in_dlopen,
    constructors_run_once_and_libraries_are_found,
    defaults_are_baked_in,
    ranks_join_one_recording,
    it_runs_without_longpole,
    nothing_is_overwritten,
];

const QUERY: &str = "create table t(n); with recursive c(n) as (select 1 union all select n + 1 from c where n < 3000) \
    insert into t select n * 7919 % 10007 from c; select count(*), sum(n) from t; select n from t order by n limit 9";

#[track_caller]
fn check_counted(work: &Work, output: &Output) {
    let (counted, traced) = (own_counts(output), function_counts(work, RECORDING));
    assert!(
        !counted.is_empty() && counted.iter().all(|(name, calls)| traced.get(name) == Some(calls)),
        "{counted:?} {traced:?}"
    );
}

fn every_way_of_linking(work: &Work) {
    work.check("echo 'char large[300 << 20];' > large.c");
    for (compiler, flags) in [
        ("gcc", ""),
        ("gcc", "-no-pie -fno-pie large.c"),
        ("gcc", "-fuse-ld=gold -Wl,-z,now"),
        ("gcc", "-fsanitize=address"),
        ("clang", "-Wl,-z,norelro"),
    ] {
        work.build(compiler, &format!("-O2 {flags} $SOURCES/plain.c"));
        work.check(&format!("cp app before && {INSTRUMENT} -o app.inst -- ./app && cmp app before && rm -rf {RECORDING}"));
        let (plain, copy) = (work.run("./app"), work.run("./app.inst"));
        assert_eq!(
            (copy.status.code(), &copy.stdout),
            (Some(7), &plain.stdout),
            "{flags}: {}",
            messages(&copy)
        );
        check_counted(work, &copy);
    }
    // Under a recorder already, it adds its functions to that recording.
    work.trace_counted("", "./app.inst");
}

fn a_real_program_and_a_real_library(work: &Work) {
    need_commands(&["sqlite3", "zstd"]);
    let library = work.check("ldd $(which sqlite3) | awk '/libsqlite3/ {print $3}'");
    work.check("seq 1 200000 > input");
    // SQLite seeds a generator, but no call depends on that.
    for (flags, copy, original, command) in [
        (
            "--function-trace",
            "copy/zstd",
            "zstd",
            "zstd --single-thread --no-asyncio -q -9 -c input".into(),
        ),
        (
            "--function-trace=no --module-include libsqlite3",
            "copy/libsqlite3.so.0",
            library.trim(),
            format!("sqlite3 :memory: '{QUERY}'"),
        ),
    ] {
        let (plain, _) = work.trace_unchanged(flags, &command);
        // Functions with no symbol go by their file's name.
        let counts = || {
            Vec::from_iter(
                function_counts(work, RECORDING)
                    .into_iter()
                    .map(|(name, calls)| (name.replace(".so.0.8.6", ".so.0"), calls)),
            )
        };
        let at_launch = counts();
        work.check(&format!("rm -rf copy {RECORDING}; {INSTRUMENT} -o {copy} -- {original}"));
        let output = work.run(&format!("PATH=$PWD/copy:$PATH LD_LIBRARY_PATH=$PWD/copy {command}"));
        assert!(output.status.success() && output.stdout == plain.stdout, "{}", messages(&output));
        assert!(at_launch.len() > 50);
        assert_eq!(counts(), at_launch);
    }
}

fn libraries_in_dlopen(work: &Work) {
    crate::functions::build_with_libraries(work);
    let plain = work.check("./app");
    work.check(&format!("for name in first second; do mv lib/lib$name.so . && {INSTRUMENT} -o lib/lib$name.so -- lib$name.so; done"));
    let output = work.run("./app");
    assert_eq!(text(&output.stdout), plain);
    let (counts, report) = (function_counts(work, RECORDING), work.report(RECORDING));
    let expected = [
        ("api_of_first", 200),
        ("api_of_second", 200),
        ("construct_first", 20),
        ("construct_second", 20),
    ];
    assert!(expected.iter().all(|(name, calls)| counts.get(*name) == Some(calls)), "{counts:?}");
    assert!(!counts.contains_key("api_of_linked") && !counts.contains_key("main"));
    assert_eq!(report.cut_short(), [false]);
}

fn constructors_run_once_and_libraries_are_found(work: &Work) {
    work.check(
        "mkdir lib; echo 'long write(); __attribute__((constructor)) void hello(void) { write(1, \"hello \", 6); }' > hello.c
        gcc -w -shared -fPIC hello.c -o lib/libhello.so
        echo 'int puts(); int main(int c, char **v) { while (c--) puts(v[c]); }' > main.c",
    );
    work.build("gcc", "-w main.c -Wl,--no-as-needed -Llib -lhello -Wl,-rpath,'$ORIGIN/lib'");
    work.check(&format!("{INSTRUMENT} -o far/away/app -- ./app"));
    assert_eq!(
        work.check("exec -a name far/away/app -- '' --help -o"),
        "hello -o\n--help\n\n--\nname\n"
    );
    assert_eq!(function_counts(work, RECORDING)["main"], 1);
}

fn defaults_are_baked_in(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/plain.c");
    work.check("$LONGPOLE instrument -I '^fibonacci$' --env HOSTTRACE_SAMPLE_RATE=10 HOSTTRACE_OUTPUT_FILE=out.proto -o app.inst -- ./app");
    work.run("./app.inst");
    assert_eq!(function_counts(work, "app.inst-*.longpole"), [("fibonacci".into(), 2190)].into());
    assert!(work.path("out.proto").exists());
    work.run("HOSTTRACE_SAMPLE_RATE=1 LONGPOLE_RECORDING=run.longpole ./app.inst");
    assert_eq!(function_counts(work, RECORDING), [("fibonacci".into(), 21891)].into());
}

fn ranks_join_one_recording(work: &Work) {
    work.build("mpicc.openmpi", "-O2 $SOURCES/rounds.c");
    work.check("ln -s $LONGPOLE hosttrace && ./hosttrace -r 0 --min-address-range-loop=0 -o app.inst -- ./app");
    work.check(&format!(
        "{OPEN_MPI} TIMEMORY_TIME_OUTPUT=OFF timeout 100 mpirun.openmpi -n 3 ./app.inst 4"
    ));
    let report = work.report("hosttrace-app.inst-output/*.longpole");
    assert_eq!(
        (report.function_calls("one_round"), report.figure("MPI_API", "MPI_Allreduce", "calls")),
        (12, 12)
    );
    for rank in 0..3 {
        assert_eq!(
            function_counts(
                work,
                &format!("hosttrace-app.inst-output/perfetto-trace.{rank}.proto")
            )["one_round"],
            4
        );
    }
}

fn it_runs_without_longpole(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/plain.c");
    let plain = work.run("./app").stdout;
    work.check("cp $LONGPOLE gone && ./gone instrument --recording run.longpole -o app.inst -- ./app && rm gone");
    let found = "LONGPOLE_RECORDER=$LONGPOLE";
    for (command, message) in [
        ("./app.inst".into(), "Set LONGPOLE_RECORDER"),
        (format!("{found} /lib64/ld-linux-x86-64.so.2 ./app.inst"), "Run the program itself"),
        (format!("{found} LONGPOLE_UNTRACED=1 ./app.inst"), ""),
        (format!("{found} LONGPOLE_RECORDING=/proc/run.longpole ./app.inst"), "runs untraced"),
        (format!("{found} HOSTTRACE_USE_PERFETTO=OFF HOSTTRACE_USE_TIMEMORY=OFF ./app.inst"), ""),
    ] {
        let output = work.run(&command);
        assert_eq!((output.status.code(), &output.stdout), (Some(7), &plain), "{command}");
        assert!(
            messages(&output).contains(message) && !work.path(RECORDING).exists(),
            "{}",
            messages(&output)
        );
    }
    check_counted(work, &work.run(&format!("{found} ./app.inst")));
}

fn nothing_is_overwritten(work: &Work) {
    work.build("gcc", "-O2 $SOURCES/plain.c");
    work.check("gcc -static $SOURCES/plain.c -o static; printf '#!/bin/sh\\n' > script; ln app same; cp app before; echo notes > notes; head -c 3000 app > cut");
    work.check("for twice in 1 2; do $LONGPOLE instrument -o app.inst -- ./app; done");
    for (flags, message) in [
        ("--force -o same -- ./app", "same is the original"),
        ("-o notes -- ./app", "notes exists, and is no instrumented copy"),
        ("-o out -- ./app.inst", "is an instrumented copy already"),
        ("-o out -- ./static", "statically linked"),
        ("-o out -- ./script", "it is a script"),
        ("-o out -- ./notes", "not an ELF program"),
        ("-o out -- ./cut", "cannot instrument ./cut"),
        ("-o out -- ./missing", "./missing"),
        ("-o out -I nothing -- ./app", "no function of ./app was chosen"),
    ] {
        let output = work.run(&format!("$LONGPOLE instrument {flags}"));
        assert!(
            output.status.code() == Some(1) && messages(&output).contains(message),
            "{flags}: {}",
            messages(&output)
        );
    }
    assert_eq!(work.check("cmp app before && test ! -e out && cat notes"), "notes\n");
}
