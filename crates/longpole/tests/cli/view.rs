//! `longpole view`, `analyze --gui` and the files of `--html`, in headless Chromium.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::support::{Work, in_tests, messages, need_commands, real_trace, test_data, tool};

crate::tests![
    a_recording,
    real_traces,
    workloads,
    names_stay_text,
    sparse_inputs,
    the_server_serves_only_its_page,
    what_is_kept_follows_the_input,
];

struct Served {
    longpole: Child,
    url: String,
}

impl Served {
    fn by(work: &Work, arguments: &str) -> Self {
        let mut command = work.command(&format!("exec $LONGPOLE {arguments}"));
        let mut longpole = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let url = BufReader::new(longpole.stdout.take().unwrap()).lines().next();
        Self { longpole, url: url.expect("it did not start").unwrap() }
    }

    fn address_and_token(&self) -> (&str, &str) {
        self.url["http://".len()..].trim_end_matches('/').split_once('/').unwrap()
    }

    /// The status and the body.
    fn request(&self, line: &str, host: &str) -> (u16, String) {
        let (mut stream, mut answer) =
            (TcpStream::connect(self.address_and_token().0).unwrap(), String::new());
        stream
            .write_all(
                format!("{line} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").as_bytes(),
            )
            .unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn ask(&self, question: &str) -> Value {
        let (status, body) =
            self.request(&format!("GET /{}/{question}", self.address_and_token().1), "localhost");
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.longpole.kill().and_then(|()| self.longpole.wait());
    }
}

fn browse(work: &Work, scenario: &str, url: &str) {
    need_commands(&["node", "chromium"]);
    let (modules, script) = (tool("node_modules/playwright-core"), in_tests("tools/page.js"));
    work.check(&format!("NODE_PATH={modules}/.. node {} {scenario} {url}", script.display()));
}

const SHARED: &str = "file://$PWD/shared.html";

/// `name` picks the span to search for.
fn compare_trace(work: &Work, input: &str, name: &str, is_shared_too: bool) {
    let first = format!(
        "select name, cast(start_ns as text) as start, duration_ns, (select name from spans c where c.correlation = s.correlation \
         and c.pid = s.pid and c.domain in ('CUDA_API', 'HIP_API')) as call from spans s where name like '%{name}%' order by start_ns limit 1"
    );
    work.check(&format!(
        "set -e; L=$LONGPOLE; $L report {input} >report.txt; $L report {input} --format json >report.json
         $L path {input} --format json >path.json; $L query {input} \"{first}\" --format json >first.json
         for shape in top-down bottom-up; do $L report {input} --tree $shape --format json >$shape.json; done"
    ));
    browse(work, "trace", &Served::by(work, &format!("view {input} --port 0")).url);
    if is_shared_too {
        work.check(&format!("$LONGPOLE report {input} --html shared.html"));
        browse(work, "trace", SHARED);
    }
}

fn a_recording(work: &Work) {
    let input = "$FIXTURES/v1-ranks.longpole";
    let path: Value =
        serde_json::from_str(&work.check(&format!("$LONGPOLE path {input} --format json")))
            .unwrap();
    let [a, b] = [0, 1].map(|at| regex::escape(path["candidates"][at]["name"].as_str().unwrap()));
    work.check(&format!("$LONGPOLE path {input} --what-if '^{a}$=2x' --what-if '^{b}$=5x' --format json >what_if.json"));
    compare_trace(work, input, "stencil", true);
}

fn real_traces(work: &Work) {
    compare_trace(work, &real_trace("kineto-cuda-two-ranks"), "ncclKernel_SendRecv", true);
    compare_trace(work, &real_trace("v3-csv-markers-alloc"), "lm_head_top1", false);
}

fn workloads(work: &Work) {
    let [mixbench, a, b] = ["mixbench_MI200", "vcopy_MI300X_A1", "vcopy2_MI300X_A1"]
        .map(|it| test_data(&format!("workloads/{it}")));
    for flags in [format!("-p {mixbench}"), format!("-p {a} -p {b} --normal-unit per_wave")] {
        let analyze = format!("$LONGPOLE analyze {flags}");
        work.check(&format!(
            "set -e; {analyze} --format json >analyze.json; {analyze} -k 0 --format json >kernel.json
             {analyze} --explain 2.1.0 >explain.txt; {analyze} --html shared.html"
        ));
        browse(
            work,
            "counters",
            &Served::by(work, &format!("analyze {flags} --gui --random-port")).url,
        );
        browse(work, "counters", SHARED);
    }
}

fn write_launch(work: &Work, kernel: &str, marker: &str) {
    let event = |category, name, pid, start, length| json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": 7, "ts": start, "dur": length, "args": {"correlation": 1, "stream": 7}});
    let events = [
        event("user_annotation", marker, 9, 0, 30),
        event("cuda_runtime", "cudaLaunchKernel", 9, 10, 10),
        event("kernel", kernel, 0, 20, 900),
    ];
    std::fs::write(
        work.path("run.json"),
        json!({"schemaVersion": 1, "traceEvents": events}).to_string(),
    )
    .unwrap();
}

fn names_stay_text(work: &Work) {
    let (kernel, marker) = (
        "</script><img src=x onerror=alert(1)>",
        "<!--<script>alert(\"$&\")</script> NONCE ANSWERS /* script */",
    );
    write_launch(work, kernel, marker);
    std::fs::write(
        work.path("names.json"),
        json!({"kernel": kernel, "marker": marker}).to_string(),
    )
    .unwrap();
    let workload = test_data("workloads/vcopy_MI200");
    work.check(&format!("cp -r --no-preserve=mode {workload} counted && sed -i 's|vecCopy[^\"]*|{kernel}|' counted/*.csv"));
    browse(work, "names", &Served::by(work, "view run.json counted --port 0").url);
    work.check("$LONGPOLE report run.json counted --html shared.html");
    browse(work, "names", SHARED);
}

fn sparse_inputs(work: &Work) {
    work.check("$LONGPOLE trace -q -o brief -- true");
    for input in [
        "brief.longpole".into(),
        real_trace("v3-csv-counters-rocm714"),
        test_data("workloads/ipblocks_TCC_MI200"),
    ] {
        browse(work, "views", &Served::by(work, &format!("view {input} --port 0")).url);
    }
}

fn the_server_serves_only_its_page(work: &Work) {
    write_launch(work, "kernel", "marker");
    let [served, other] = [0, 1].map(|_| Served::by(work, "view run.json --port 0"));
    let (address, token) = served.address_and_token();
    let port: u16 = address.strip_prefix("127.0.0.1:").unwrap().parse().unwrap();
    let sockets = work.check(&format!(
        "cat /proc/net/tcp* | awk '$4 == \"0A\" && $2 ~ /:{port:04X}$/ {{ print $2 }}'"
    ));
    assert_eq!(sockets.trim(), format!("0100007F:{port:04X}"));
    assert!(token.len() == 32 && token != other.address_and_token().1);
    for (line, host, status) in [
        (format!("GET /{token}/"), address, 200),
        (format!("GET /{token}/info"), "localhost:9000", 200),
        (format!("GET /{token}/info"), "example.org", 403),
        (format!("GET /{token}/info"), "localhost.example.org", 403),
        ("GET /".into(), address, 403),
        (format!("GET /{}/info", &token[1..]), address, 403),
        (format!("GET /{}/info", other.address_and_token().1), address, 403),
        (format!("POST /{token}/info"), address, 405),
        (format!("GET /{token}/run.json"), address, 404),
        (format!("GET /{token}/../run.json"), address, 404),
        (format!("GET /{token}/spans?from=x"), address, 400),
        (
            format!(
                "GET /{token}/spans?from={}&to={}&columns=0&rows=0,0,9,77,5,1",
                i64::MAX,
                i64::MIN
            ),
            address,
            200,
        ),
    ] {
        assert_eq!(served.request(&line, host).0, status, "{line} {host}");
    }
    assert!(
        messages(&work.run(&format!("$LONGPOLE view run.json --port {port}")))
            .contains("Choose another")
    );
}

fn what_is_kept_follows_the_input(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/../../../../bench/calls.c");
    for calls in [2_000_000, 2_000_400] {
        work.check(&format!(
            "rm -rf run.longpole; $LONGPOLE trace -q --function-trace -o run -- ./app {calls}"
        ));
        for _ in 0..2 {
            let served = Served::by(work, "view run.longpole --port 0");
            let report = served.ask("report");
            let leaves = report["domains"][0]["rows"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["name"] == "leaf")
                .unwrap();
            assert_eq!(leaves["calls"], calls / 4 * 3);
            let picture = served
                .ask(&format!("spans?from=0&to={}&columns=500&rows=0,0,9", report["elapsed_ns"]));
            let items = picture["rows"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|row| row["items"].as_array().unwrap().chunks(5));
            assert_eq!(
                items.clone().map(|item| item[3].as_i64().unwrap()).sum::<i64>(),
                report["domains"][0]["calls"]
            );
            assert!(items.count() < 2000);
        }
    }
}
