//! `longpole query`.

use serde_json::{Value, json};

use crate::support::{RECORDING, Work, messages, real_trace};

crate::tests![
    the_views_of_a_constructed_run,
    real_traces_agree_with_report,
    a_recording,
    it_only_reads,
    formats
];

/// Each row as a list.
fn ask(work: &Work, input: &str, sql: &str) -> Value {
    let output = work
        .command(&format!("$LONGPOLE query {input} \"$SQL\" --format json"))
        .env("SQL", sql)
        .output()
        .unwrap();
    let rows: Vec<serde_json::Map<_, _>> = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{sql}: {}", messages(&output)));
    rows.into_iter().map(|row| row.into_iter().map(|it| it.1).collect::<Value>()).collect()
}

fn the_views_of_a_constructed_run(work: &Work) {
    crate::constructed::write_run(work, "run", 7, 0);
    for (sql, expected) in [
        (
            "select domain, name, start_ns, end_ns, pid, tid from spans where name = 'step' order by 3",
            json!([
                ["MARKER_API", "step", 1000, 2000, 7, 7],
                ["MARKER_API", "step", 3000, 4000, 7, 7]
            ]),
        ),
        (
            "select name from spans where domain = 'MARKER_API' and start_ns >= 3000 and end_ns <= 3700.5",
            json!([["inner"]]),
        ),
        ("select count(*) from spans where domain = 'marker_api' collate nocase", json!([[3]])),
        ("select distinct gpu, grid_x, registers from kernels", json!([["GPU 0", 64, 8]])),
        (
            "select distinct call.name from kernels k join spans call using (pid, correlation) where call.domain = 'HIP_API'",
            json!([["hipLaunchKernel"]]),
        ),
        (
            "select bytes from allocations where not is_free order by start_ns",
            json!([[1000], [30]]),
        ),
        ("select sum(duration_ns) = max(end_ns) - min(start_ns) from path", json!([[1]])),
        (
            "select count(*) from spans where id = -1 or id = 1 << 40 or correlation = null",
            json!([[0]]),
        ),
        ("select pid from processes", json!([[7]])),
    ] {
        assert_eq!(ask(work, "run", sql), expected, "{sql}");
    }
}

fn real_traces_agree_with_report(work: &Work) {
    for name in [
        "v3-json-training",
        "v3-rocpd-llm",
        "kineto-cuda-two-ranks",
        "v3-csv-counters-kernels",
        "v3-csv-pc-host-trap",
    ] {
        let (input, report) = (real_trace(name), work.report(&real_trace(name)));
        let mut domains = Vec::from_iter(
            report
                .list("domains")
                .iter()
                .map(|it| json!([it["domain"], it["calls"], it["total_ns"]])),
        );
        domains.sort_by_key(Value::to_string);
        assert_eq!(
            ask(
                work,
                &input,
                "select domain, count(*), sum(duration_ns) from spans group by 1 order by 1"
            ),
            json!(domains)
        );
        let sum = |list, key: &str| {
            report.list(list).iter().map(|it| it[key].as_u64().unwrap()).sum::<u64>()
        };
        let counts = "select (select count(*) from counters where kernel is not null), (select total(count) from pc_samples)";
        assert_eq!(
            ask(work, &input, counts),
            json!([[sum("counters", "dispatches"), sum("pc_samples", "samples") as f64]]),
            "{name}"
        );
    }
}

fn a_recording(work: &Work) {
    crate::hip::build(work);
    work.check(&format!(
        "export {}; {}",
        crate::hip::ON_NULL_DRIVER,
        Work::trace_line("--runtime-trace", "./known basic")
    ));
    let sizes = "select value from spans join arguments a on a.span = id where spans.name = 'hipMalloc' and a.name = 'size'";
    assert_eq!(ask(work, RECORDING, sizes), json!([[4 << 20], [4 << 20]]));
    assert_eq!(ask(work, RECORDING, "select count(*) from copies where bytes > 0"), json!([[4]]));

    work.build("gcc", "-O2 $SOURCES/plain.c");
    work.trace("--function-trace --sample 500", "./app");
    assert_eq!(
        ask(work, RECORDING, "select count(*), max(depth) from spans where name = 'fibonacci'"),
        json!([[21891, 20]])
    );
    let within = "select s.name from spans o join spans s on s.start_ns > o.start_ns and s.end_ns <= o.end_ns where o.name = 'outer' and s.domain = 'FUNCTION'";
    assert_eq!(ask(work, RECORDING, within), json!([["inner"]]));
    assert_eq!(
        ask(
            work,
            RECORDING,
            "select sum(weight_ns) >= 30e6 from samples where state = 'blocked' and stack like '%main;inner%'"
        ),
        json!([[1]])
    );
}

fn it_only_reads(work: &Work) {
    crate::constructed::write_run(work, "run", 7, 0);
    let files = work.check("find . -type f | xargs md5sum");
    for (sql, message) in [
        ("attach 'new.db' as other", "can only read"),
        ("vacuum into 'new.db'", "can only read"),
        ("create table t(a)", "can only read"),
        ("delete from spans", "can only read"),
        ("insert into path(name) values(1) returning name", "can only read"),
        ("pragma temp_store_directory = '.'", "can only read"),
        ("select 1; attach 'new.db' as other", "can only read"),
        ("select 1; select 2", "more than one"),
        ("select load_extension('x')", "not authorized"),
        ("select writefile('new', 1)", "no such function"),
        ("select nme from spans", "no such column: nme"),
        ("", "empty"),
    ] {
        let output = work.command("$LONGPOLE query run \"$SQL\"").env("SQL", sql).output().unwrap();
        assert!(
            output.status.code() == Some(1) && messages(&output).contains(message),
            "{sql}: {}",
            messages(&output)
        );
    }
    assert_eq!(work.check("find . -type f | xargs md5sum"), files);
}

fn formats(work: &Work) {
    crate::constructed::write_run(work, "run", 7, 0);
    let line = "$LONGPOLE query run \"select '=1+' || char(27) as a, -2 as a, null as b union all select 'x,y', 10.5, 3\"";
    assert_eq!(work.check(line), "a           a:2  b\n=1+\\u{1b}    -2\nx,y        10.5  3\n");
    assert_eq!(
        work.check(&format!("{line} --format csv")),
        "a,a:2,b\n'=1+\x1b,-2,\n\"x,y\",10.5,3\n"
    );
    let figures =
        "select median(value), stddev(value), sqrt(2.25) from json_each('[0, 0, 4, null, 0]')";
    assert_eq!(ask(work, "run", figures), json!([[0.0, 2.0, 1.5]]));
    assert_eq!(ask(work, "run", "select 1 where 0"), json!([]));
    assert_eq!(ask(work, "run", "select value from json_each('[4]')"), json!([[4]]));
}
