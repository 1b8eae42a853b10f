//! The link named `rocprofv3`: its defaults, its files, and its ranks.

use serde_json::{Value, json};

use crate::markers::build_roctx_program;
use crate::ranks::{self, launch, srun};
use crate::support::{Work, messages, text};

crate::tests![
    the_defaults_are_rocprofv3s,
    only_processes_with_records_get_files,
    a_failed_export_keeps_the_recording,
    small_runs_and_the_file_of_settings,
    variables_stand_in_for_flags,
    libraries_reach_the_program,
    ranks_get_their_own_files_or_share_them,
    a_rank_on_another_host_gets_the_job_and_the_variables,
];

/// Makes `./rocprofv3`, and `./app`, which has 10 markers.
pub fn prepare(work: &Work) {
    work.check("ln -s $LONGPOLE rocprofv3");
    build_roctx_program(work);
}

/// Every file and empty folder in it, with the host's name and pids made plain.
#[track_caller]
pub fn files(work: &Work, folder: &str) -> Vec<String> {
    let plain = "sed -E \"s/^$(uname -n)\\//HOST\\//; s/[0-9]{3,}/PID/g\"";
    let line = format!(
        "cd {folder} && find . -type f -printf '%P\\n' -o -empty -printf '%P/\\n' | {plain} | LC_ALL=C sort"
    );
    work.check(&line).lines().map(String::from).collect()
}

pub fn config(work: &Work, path: &str) -> Value {
    let file: Value = serde_json::from_str(&work.check(&format!("cat {path}"))).unwrap();
    file["rocprofiler-sdk-tool"][0]["metadata"].clone()
}

fn markers(work: &Work, inputs: &str) -> u64 {
    work.report(inputs).domain("MARKER_API")["calls"].as_u64().unwrap()
}

fn the_defaults_are_rocprofv3s(work: &Work) {
    prepare(work);
    let output = work.run("mkdir run; cd run; ../rocprofv3 -s -- ../app");
    assert_eq!(output.stdout, work.run("./app").stdout);
    let said = text(&output.stderr);
    assert!(output.status.success() && said.lines().count() == 2, "{output:?}");
    assert!(said.contains("no GPU work was recorded") && said.contains("wrote"), "{said}");
    assert_eq!(files(work, "run"), ["HOST/PID_results.db"]);
    let report = work.report("run");
    // The program sleeps and joins a thread, which `trace -s` would record.
    assert!(report.list("domains").len() == 1 && report.0["sampled_functions"].is_null());
    let pid = &report.list("processes")[0]["pid"];
    work.check(&format!("test -f run/*/{pid}_results.db"));

    for program in ["./app", "sh -c './app; ./app; exit 7'"] {
        let output =
            work.run(&format!("./rocprofv3 --marker-trace -d out -o x -f csv json -- {program}"));
        assert_eq!(output.status.code(), Some(if program == "./app" { 0 } else { 7 }));
    }
    assert_eq!(
        files(work, "out"),
        ["x_agent_info.csv", "x_marker_api_trace.csv", "x_results.json"]
    );
    assert_eq!(markers(work, "out/x_results.json"), 20);

    let output = work.run("./rocprofv3 -d none/at/all -- ./app");
    assert!(output.status.success() && messages(&output).contains("nothing is traced"));
    assert!(!work.path("none").exists());
    let output = work.run("./rocprofv3 --stats -- ./app");
    assert!(output.status.code() == Some(2) && output.stdout.is_empty());

    work.check("for run in 1 2; do ./rocprofv3 -r --wait-trace -d kept --recording run.longpole -- ./app; done");
    assert_eq!(work.report("run.longpole").figure("OS_RUNTIME", "usleep", "calls"), 4);
}

fn only_processes_with_records_get_files(work: &Work) {
    prepare(work);
    work.check(
        "./rocprofv3 --marker-trace -f csv -d 'out/%pid%' -o '%tag%' -- sh -c './app; true'",
    );
    assert_eq!(files(work, "out"), ["PID/app_agent_info.csv", "PID/app_marker_api_trace.csv"]);
    // A copy has no other name to start itself by.
    work.check("mkdir bin; ln -L $LONGPOLE bin/rocprofv3 || cp $LONGPOLE bin/rocprofv3");
    work.check("bin/rocprofv3 --marker-trace --pmc A --pmc B -d two -o x -- ./app");
    assert_eq!(files(work, "two"), ["pass_1/x_results.db", "pass_2/x_results.db"]);
}

fn a_failed_export_keeps_the_recording(work: &Work) {
    prepare(work);
    let output = work.run("mkdir -p out/x_results.db/thesis; ./rocprofv3 -r -d out -o x -- ./app");
    assert_eq!(output.status.code(), Some(1));
    assert!(
        messages(&output).contains("the recording is kept: longpole export out/x-"),
        "{output:?}"
    );
    assert_eq!(markers(work, "out/x-*.longpole"), 10);

    let line = "ROCPROF_TMPDIR=scratch ./rocprofv3 -r -d far -- sh -c 'ls scratch; ./app'";
    assert!(work.check(line).contains(".longpole"));
    assert_eq!(work.check("ls -A scratch; ls far/* | wc -l"), "1\n");
}

fn small_runs_and_the_file_of_settings(work: &Work) {
    prepare(work);
    let run = |kb| {
        work.run(&format!("./rocprofv3 -r --minimum-output-data {kb} --output-config -T -P 0:90:1 -d out -o x -- ./app 'a b'"))
    };
    assert!(messages(&run(2)).contains("under --minimum-output-data"));
    assert_eq!(files(work, "out"), ["x_config.json"]);
    run(1);
    assert_eq!(files(work, "out"), ["x_config.json", "x_results.db"]);
    assert_eq!(markers(work, "out"), 10);
    let metadata = config(work, "out/x_config.json");
    assert_eq!(metadata["command"], json!(["./app", "a b"]));
    let expected = json!({
        "kernel_trace": true, "hsa_core_api_trace": false, "truncate": true, "rocpd_output": true,
        "minimum_output_bytes": 1024,
        "collection_periods": [{"delay": 0, "duration": 90_000_000_000u64, "repeat": 1}],
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&metadata["config"][key], value, "{key}");
    }
    let output = work.run("./rocprofv3 --log-level error --perfetto-buffer-size 9 -- ./app");
    assert_eq!(text(&output.stderr), "");
}

fn variables_stand_in_for_flags(work: &Work) {
    prepare(work);
    let variables = "ROCPROF_OUTPUT_PATH=out ROCPROF_OUTPUT_FILE_NAME=loses ROCPROF_OUTPUT_FORMAT=JSON,csv \
        ROCPROF_MARKER_API_TRACE=ON ROCPROF_STATS_SUMMARY=1 ROCPROF_STATS_SUMMARY_OUTPUT=table \
        ROCPROF_OUTPUT_CONFIG_FILE=1 ROCPROF_COLLECTION_PERIOD='0:90000000000:1;5:6:0' \
        ROCPROF_COUNTERS='pmc: A B' ROCPROF_DEMANGLE_KERNELS=0 ROCPROF_ATT_LIBRARY_PATH=/x";
    let output = work.run(&format!("{variables} ./rocprofv3 -o x -f rocpd -- ./app"));
    assert!(messages(&output).contains("ROCPROF_ATT_LIBRARY_PATH has no effect"), "{output:?}");
    let kinds = [
        "agent_info.csv",
        "config.json",
        "marker_api_trace.csv",
        "results.db",
        "results.json",
        "table.txt",
    ];
    assert_eq!(files(work, "out"), kinds.map(|kind| format!("x_{kind}")));
    let config = &config(work, "out/x_config.json")["config"];
    assert_eq!(config["collection_periods"][1], json!({"delay": 5, "duration": 6, "repeat": 0}));
    assert!(config["counters"] == json!([["A", "B"]]) && config["demangle"] == false);

    let output = work.run("ROCPROF_AGENT_INDEX=first ./rocprofv3 -r -- ./app");
    assert!(
        output.stdout.is_empty()
            && messages(&output).contains("ROCPROF_AGENT_INDEX: invalid value 'first'")
    );
}

fn libraries_reach_the_program(work: &Work) {
    prepare(work);
    work.check("mkdir -p rocm/lib; cd rocm/lib; touch librocprofiler-sdk.so.1.2.3; ln -s librocprofiler-sdk.so.1.2.3 librocprofiler-sdk.so.1; ln -s librocprofiler-sdk.so.1 librocprofiler-sdk.so");
    for (flags, ending) in [
        ("--rocm-root rocm", ""),
        ("--rocm-root rocm --readlink", ".1"),
        ("--rocm-root rocm --realpath", ".1.2.3"),
        ("--sdk-soversion 1", ".1"),
        ("--sdk-soversion 1 --sdk-version 1.2.3", ".1.2.3"),
    ] {
        let line = format!(
            "ROCM_PATH=rocm ./rocprofv3 -r {flags} -- printenv ROCPROFILER_REGISTER_LIBRARY"
        );
        let expected = work.path(&format!("rocm/lib/librocprofiler-sdk.so{ending}\n"));
        assert_eq!(work.check(&line), expected.to_str().unwrap());
    }
    for (flags, file) in [
        ("--rocm-root rocm --sdk-soversion 2", "librocprofiler-sdk.so.2"),
        ("--preload ./no.so", "no.so"),
    ] {
        let output = work.run(&format!("./rocprofv3 -r {flags} -- ./app"));
        assert!(output.status.code() == Some(1) && messages(&output).contains(file), "{output:?}");
    }

    work.check("gcc -shared -o first.so -xc /dev/null");
    let line = "LD_PRELOAD=libm.so.6 ./rocprofv3 -r -d out --preload ./first.so libdl.so.2 -- sh -c 'cd /; echo $LD_PRELOAD; $OLDPWD/app'";
    let printed = work.check(line);
    let first = format!("{}:libdl.so.2:", work.path("first.so").display());
    assert!(printed.starts_with(&first) && printed.contains(".so:libm.so.6\n"), "{printed}");
    assert_eq!(markers(work, "out"), 10);
}

fn ranks_get_their_own_files_or_share_them(work: &Work) {
    prepare(work);
    let run = |step, flags: &str| {
        let barrier = format!(
            "touch {step}-$SLURM_PROCID; until ls {step}-0 {step}-1 {step}-2; do sleep 0.02; done"
        );
        let command =
            format!("./rocprofv3 --marker-trace {flags} -- sh -c './app; {barrier}' >/dev/null");
        assert_eq!(work.check(&launch(&srun(step, 3), "0 1 2", &command)), "0\n0\n0\n");
    };
    run(0, "-d default");
    assert_eq!(files(work, "default"), ["HOST/PID_results.db"; 3]);
    run(1, "-d chosen -o %rank% --profile-mpi-ranks 0,2-5");
    assert_eq!(files(work, "chosen"), ["0_results.db", "2_results.db"]);
    run(2, "-d shell -o r$rank");
    assert_eq!(files(work, "shell"), ["r0_results.db", "r1_results.db", "r2_results.db"]);
    // rocprofv3's ranks would write over each other.
    run(3, "-d shared -o x");
    assert_eq!((files(work, "shared"), markers(work, "shared")), (vec!["x_results.db".into()], 30));
}

fn a_rank_on_another_host_gets_the_job_and_the_variables(work: &Work) {
    ranks::need_other_hosts(work);
    prepare(work);
    work.build("mpicc.openmpi", "-O2 $SOURCES/rounds.c");
    work.check("echo 'jobs: [{function_include: one_round}]' > jobs.yml");
    let launcher = "mpirun.openmpi -H 127.0.0.2:1,127.0.0.3:1 -n 2";
    work.check(&format!(
        "{} ROCPROF_OUTPUT_PATH=out timeout 100 ./rocprofv3 -i jobs.yml -o %hostname% -- {launcher} ./app 3",
        ranks::OPEN_MPI
    ));
    assert_eq!(files(work, "out"), ["node2_results.db", "node3_results.db"]);
    assert_eq!(work.report("out").function_calls("one_round"), 6);
}
