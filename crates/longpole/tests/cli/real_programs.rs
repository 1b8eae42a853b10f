//! Programs as Debian ships them: optimised and stripped.

use crate::support::{Report, Work, need_commands};

crate::tests![zstd, sqlite3, cpython_with_libpython];

fn check_coverage(report: &Report, file: &str, at_least: u64) {
    let module = report
        .list("modules")
        .iter()
        .find(|module| module["path"].as_str().unwrap().contains(file))
        .unwrap();
    let [patched, functions] = ["patched", "functions"].map(|key| module[key].as_u64().unwrap());
    assert!(functions >= at_least && patched * 100 >= functions * 99, "{module}");
}

fn zstd(work: &Work) {
    need_commands(&["zstd"]);
    work.check("seq 1 1000000 > input; zstd -q input");
    let (_, report) = work.trace_unchanged("--function-trace", "zstd -T2 -7 -c input");
    check_coverage(&report, "/zstd", 500);
    assert!(report.list("processes")[0]["threads"].as_u64() >= Some(3));
    work.trace_unchanged("--function-trace", "zstd -d -c input.zst");
}

fn sqlite3(work: &Work) {
    need_commands(&["sqlite3"]);
    let script = "create table t(n, word); create index words on t(word);
        with recursive c(n) as (select 1 union all select n + 1 from c where n < 5000)
        insert into t select n, printf('%x', n * 7919 % 10007) from c;
        select count(*), sum(n), max(word) from t; select word from t order by word desc limit 40";
    let (_, report) = work
        .trace_unchanged("--module-include libsqlite3", &format!("sqlite3 :memory: \"{script}\""));
    check_coverage(&report, "/sqlite3", 100);
    check_coverage(&report, "/libsqlite3", 2000);
    assert!(report.function_calls("sqlite3_step") >= 42);
}

fn cpython_with_libpython(work: &Work) {
    // Debian's own python3 has libpython linked in statically.
    std::fs::write(
        work.path("main.c"),
        "int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }",
    )
    .unwrap();
    need_commands(&["x86_64-linux-gnu-python3-config"]);
    work.build("gcc", "main.c $(x86_64-linux-gnu-python3-config --embed --ldflags)");
    let script = "
import ctypes, json, re, threading, zlib
class Node:
    def __init__(self): self.cycle = self
def work(n):
    text = json.dumps([{'n': i, 'node': repr(type(Node()))} for i in range(n)])
    results.append((zlib.crc32(text.encode()), len(re.findall(r'[0-9]+', text)), sorted(text)[n]))
results = []
for n in (1000, 2000):
    thread = threading.Thread(target=work, args=(n,)); thread.start(); thread.join()
try: 1 / 0
except ZeroDivisionError as error: print(results, error, ctypes.CDLL(None).abs(-3))";
    let (output, report) =
        work.trace_unchanged("--module-include libpython", &format!("./app -I -c \"{script}\""));
    assert!(output.status.success());
    check_coverage(&report, "/libpython3", 4000);
    assert_eq!(report.function_calls("PyThread_start_new_thread"), 2);
}
