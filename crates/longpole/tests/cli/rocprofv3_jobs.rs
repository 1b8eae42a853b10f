//! Job files, and the passes that they ask for.

use rustix::process::Signal;
use serde_json::json;

use crate::rocprofv3::{config, files, prepare};
use crate::support::{Work, messages, send, text};

crate::tests![
    each_pass_has_its_folder_and_the_same_arguments,
    a_lone_job_has_a_folder_only_with_counters,
    a_failure_or_a_signal_ends_the_passes,
    mistakes_name_the_file_and_the_line,
];

fn write(work: &Work, name: &str, text: &str) {
    std::fs::write(work.path(name), text).unwrap();
}

fn each_pass_has_its_folder_and_the_same_arguments(work: &Work) {
    prepare(work);
    write(work, "a.txt", "# pmc: NO\r\npmc: A\tB # C\r\nrange: 1:4\r\n\r\npmc: D:device=1\r\n");
    write(
        work,
        "a.yml",
        "jobs:\n- pmc: [A, B]\n  marker_trace: True\n- pmc:\n  - D:device=1\n  stats: null\n",
    );
    write(
        work,
        "a.json",
        "{\n\t\"jobs\": [{\"pmc\": [\"A,B\"]},\n\t\t{\"pmc\": [\"D:device=1\"], \"output_file\": \"x\"}]\n}",
    );
    let program =
        r#"sh -c './app >/dev/null; printf "%s|" "$@"' - 'a  b' '' '*' -- --stats no $'\xff'"#;
    let once = work.run(program).stdout;
    for (flags, folder) in [
        ("-i a.txt", "pmc"),
        ("-i a.yml", "pass"),
        ("-i a.json", "pass"),
        ("--pmc A B --pmc D:device=1", "pass"),
    ] {
        let output = work.run(&format!("rm -rf out; ./rocprofv3 {flags} --marker-trace --output-config -d out -o x -- {program}"));
        assert!(output.status.success() && output.stdout == once.repeat(2), "{output:?}");
        assert_eq!(
            messages(&output).contains("a.txt, line 3: 'range: 1:4' has no effect"),
            folder == "pmc"
        );
        let names = ["1/x_config.json", "1/x_results.db", "2/x_config.json", "2/x_results.db"];
        assert_eq!(files(work, "out"), names.map(|name| format!("{folder}_{name}")));
        for (pass, counters) in [(1, json!([["A", "B"]])), (2, json!([["D:device=1"]]))] {
            let path = format!("out/{folder}_{pass}/x_config.json");
            assert_eq!(config(work, &path)["config"]["counters"], counters);
        }
    }
    work.check("$LONGPOLE trace -i a.txt -o run -- ./app; $LONGPOLE trace -i a.yml --recording r/all -- ./app");
    for recording in ["pmc_1/run.longpole", "pmc_2/run.longpole", "r/pass_1/all", "r/pass_2/all"] {
        assert_eq!(work.report(recording).figure("MARKER_API", "step", "calls"), 3);
    }
}

fn a_lone_job_has_a_folder_only_with_counters(work: &Work) {
    prepare(work);
    let common = "marker_trace: yes, output_file: x, output_config: true, output_format: [CSV], advanced_thread_trace: False";
    for (keys, folder, groups) in [
        ("pmc_groups: [[A, B], [C]], pmc_group_interval: 4", "", json!([["A", "B"], ["C"]])),
        (
            "pmc: [A], kernel_iteration_range: '[1, [3-4]]', kernel_exclude_regex: ''",
            "pass_1/",
            json!([["A"]]),
        ),
    ] {
        write(work, "a.yaml", &format!("jobs:\n  - {{{common}, {keys}}}\n"));
        work.check("rm -rf out; ROCPROF_OUTPUT_FILE_NAME=loses ./rocprofv3 -i a.yaml -f csv -d out -- ./app");
        assert!(files(work, "out").contains(&format!("{folder}x_marker_api_trace.csv")));
        let config = &config(work, &format!("out/{folder}x_config.json"))["config"];
        assert_eq!(config["counters"], groups);
        assert_eq!(config["counter_groups_interval"], if folder.is_empty() { 4 } else { 1 });
    }
}

fn a_failure_or_a_signal_ends_the_passes(work: &Work) {
    let output = work.run("$LONGPOLE trace --pmc A --pmc B -- sh -c 'echo ran; exit 3'");
    assert!(output.status.code() == Some(3) && text(&output.stdout) == "ran\n");
    assert!(messages(&output).contains("stopped after pass 1 of 2"));

    let program =
        "sh -c 'trap \"echo caught; exit 0\" TERM; echo ready $$; while sleep 0.05; do :; done'";
    let mut running = work.start("--pmc A --pmc B", program);
    send(running.longpole.id(), Signal::TERM);
    assert_eq!(running.release(), "caught\n");
    assert!(running.longpole.wait().unwrap().success() && !work.path("pass_2").exists());
}

fn mistakes_name_the_file_and_the_line(work: &Work) {
    let first = "jobs:\n- kernel_trace: true\n";
    for (name, content, flags, words) in [
        (
            "a.yml",
            format!("{first}- kernel_trac:\n  - 1\n"),
            "",
            "a.yml, line 3: kernel_trac is no flag",
        ),
        (
            "a.yml",
            format!("{first}- stats: maybe\n"),
            "",
            "a.yml, line 3: stats: invalid value 'maybe'",
        ),
        (
            "a.yml",
            format!("{first}  output_file: [a, b]\n"),
            "",
            "line 3: output_file takes one value",
        ),
        ("a.yml", format!("{first}  pmc: {{A: 1}}\n"), "", "line 3: pmc takes a value or a list"),
        ("a.yml", format!("{first}stats: true\n"), "", "line 3: stats is outside the jobs"),
        ("a.yml", format!("{first}- stats\n"), "", "line 3: this job has no keys"),
        (
            "a.yml",
            format!("{first}- att_target_cu: 1\n"),
            "",
            "line 3: att_target_cu is not supported",
        ),
        ("a.yml", format!("{first}  pmc: [A]\n  pmc_groups: [[B]]\n"), "", "exclude each other"),
        ("a.yml", format!("{first}  pmc: [A\n"), "", "a.yml, line "),
        (
            "a.yml",
            first.into(),
            "--kernel-trace=no",
            "line 2: kernel_trace is 'true', but the command line has 'no'",
        ),
        (
            "a.json",
            "{\"jobs\": [\n{\"input\": \"a.json\"}]}".into(),
            "",
            "a.json, line 2: input has no place",
        ),
        ("a.json", "{\"job\": []}".into(), "", "a.json: it has no jobs"),
        ("a.txt", "pmc: A\npmc:\n".into(), "", "a.txt, line 2: no counter"),
        ("a.txt", "pmc: A\n".into(), "--pmc B", "line 1: pmc is 'A', but the command line has 'B'"),
        ("a.txt", "SQ_WAVES\n".into(), "", "a.txt: it has no pass"),
        ("a.xml", String::new(), "", "a.xml: a job file's name must end in"),
    ] {
        write(work, name, &content);
        let output = work.run(&format!("$LONGPOLE trace -i {name} {flags} -- echo ran"));
        assert!(!output.status.success() && output.stdout.is_empty(), "{content}");
        assert!(messages(&output).contains(words), "{content}: {}", messages(&output));
    }
}
