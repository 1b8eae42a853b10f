//! `report`, on a recording whose figures are known by arithmetic.

use longpole_trace::store::{self, PartState, PartWriter};
use longpole_trace::{Catalog, Domain, Lane, Name, Process, Span};
use serde_json::json;

use crate::support::{RECORDING, Work};

crate::tests![
    json_keeps_to_the_contract,
    csv_has_full_and_harmless_names,
    text_fits_the_screen,
    a_closed_pipe_is_no_error
];

const AWKWARD: &str = "=SUM(1,\"2\")\n\x1b[2J";

/// Thread 1: `outer` 100..200, holding `inner` 110..120 and 130..160. Thread 2: `inner` 190..210.
fn write_recording(work: &Work) {
    let (root, mut catalog) = (work.path(RECORDING), Catalog::default());
    store::create(&root, false).unwrap();
    let mut writer = PartWriter::create(&root, "test", PartState::default()).unwrap();
    let process = Process {
        host: "node".into(),
        pid: 7,
        command: "./app".into(),
        start_ns: 50,
        end_ns: Some(300),
        ..Process::default()
    };
    let process = catalog.processes.push(process);
    let [first, second] = [7, 8].map(|tid| catalog.lanes.push(Lane::thread(process, tid)));
    let [outer, inner] = ["outer", "inner"]
        .map(|name| catalog.names.push(Name::plain(Domain::Function, name.as_bytes())));
    let mark = catalog
        .names
        .push(Name::plain(Domain::Marker, format!("{AWKWARD}{}", "x".repeat(300)).as_bytes()));
    let spans = writer.spans(process);
    spans.push(Span::new(first, inner, 110, 120).nested(1, 10));
    spans.push(Span::new(first, inner, 130, 160).nested(1, 30));
    spans.push(Span::new(first, outer, 100, 200).nested(0, 60));
    spans.push(Span::new(second, inner, 190, 210));
    spans.push(Span::new(second, mark, 195, 195));
    writer.write_commit(&mut catalog, &[]);
    writer.seal(&mut catalog).unwrap();
}

fn json_keeps_to_the_contract(work: &Work) {
    write_recording(work);
    let expected = json!({
        "elapsed_ns": 250, "start_ns": 50, "gpus": [], "streams": [], "counters": [], "pc_samples": [], "sampled_functions": null, "clocks": [],
        "frees": {"null": 0, "unknown": 0, "missing": 0},
        "sources": [{"format": "longpole recording", "paths": ["run.longpole"], "repeats": null}],
        "processes": [{"pid": 7, "rank": null, "host": "node", "command": "./app", "threads": 2, "cut_short": false,
            "parent_pid": null, "exit_code": null, "signal": null}],
        "domains": [{"domain": "FUNCTION", "calls": 4, "total_ns": 160, "busy_ns": 110, "rows": [
            {"name": "outer", "calls": 1, "total_ns": 100, "self_ns": 60, "min_ns": 100, "max_ns": 100, "mean_ns": 100.0, "stddev_ns": 0.0},
            {"name": "inner", "calls": 3, "total_ns": 60, "self_ns": 60, "min_ns": 10, "max_ns": 30, "mean_ns": 20.0, "stddev_ns": 10.0},
        ]}],
        "memory": [], "memory_by_host": [], "modules": [], "muted_functions": [],
        "health": {"dropped": 0, "invalid": 0, "warnings": []},
    });
    assert_eq!(work.report("run.longpole --domain function").0, expected);
    assert_eq!(work.report("run.longpole --sort calls").rows("FUNCTION")[0]["name"], "inner");
}

fn csv_has_full_and_harmless_names(work: &Work) {
    write_recording(work);
    let expected = format!(
        "domain,name,calls,total_ns,self_ns,min_ns,max_ns,mean_ns,stddev_ns\n\
         FUNCTION,outer,1,100,60,100,100,100.0,0.0\n\
         FUNCTION,inner,3,60,60,10,30,20.0,10.0\n\
         MARKER_API,\"'{}{}\",1,0,0,0,0,0.0,0.0\n",
        AWKWARD.replace('"', "\"\""),
        "x".repeat(300)
    );
    assert_eq!(work.check("$LONGPOLE report run.longpole --format csv --top 1"), expected);
}

fn text_fits_the_screen(work: &Work) {
    write_recording(work);
    let text = work.check("LC_ALL=C $LONGPOLE report run.longpole");
    assert!(
        text.contains("FUNCTION: 4 calls, busy for 110 ns\n")
            && text.contains("3   60 ns  60 ns   20 ns   10 ns   30 ns   10 ns  inner\n"),
        "{text}"
    );
    for columns in [40, 80, 132] {
        let text =
            work.check(&format!("COLUMNS={columns} $LONGPOLE report run.longpole $FIXTURES"));
        assert!(
            text.lines().all(|line| line.len() <= columns && !line.contains(char::is_control)),
            "{text}"
        );
    }
}

fn a_closed_pipe_is_no_error(work: &Work) {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = work.command("$LONGPOLE report $FIXTURES").stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}
