use std::collections::BTreeMap;
use std::env;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};

use longpole_trace::{Batch, Detail, Error, Span, Trace};
use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

pub const MILLISECOND: u64 = 1_000_000;
/// What [`Work::trace`] writes.
pub const RECORDING: &str = "run.longpole";

pub struct Skipped(pub String);

pub fn skip(reason: &str) -> ! {
    std::panic::resume_unwind(Box::new(Skipped(reason.into())))
}

/// Under `scripts/test` a missing tool is a failure, so that no test is skipped unnoticed.
fn need(what: &str, is_there: bool) {
    if !is_there {
        assert!(env::var_os("LONGPOLE_TEST_TOOLS").is_none(), "{what} is missing");
        skip(&format!("needs {what}; scripts/test installs it"));
    }
}

pub fn has_command(name: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap()).any(|folder| folder.join(name).is_file())
}

pub fn need_commands(names: &[&str]) {
    names.iter().for_each(|name| need(name, has_command(name)));
}

pub fn in_tests(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(path)
}

/// A path among what `scripts/install-test-tools` has installed.
pub fn tool(path: &str) -> String {
    let folder = env::var_os("LONGPOLE_TEST_TOOLS")
        .map_or(in_tests("../../../target/test-tools"), PathBuf::from);
    need(path, folder.join(path).exists());
    folder.join(path).display().to_string()
}

/// A path among other tools' real traces, which are not in the repository.
pub fn real_trace(path: &str) -> String {
    test_data(&format!("traces/{path}"))
}

/// A path among the real traces, the real workloads, and what rocprof-compute makes of those.
pub fn test_data(path: &str) -> String {
    let Some(folder) = env::var_os("LONGPOLE_TEST_DATA") else {
        skip(
            "needs LONGPOLE_TEST_DATA to name a folder with `traces`, `workloads` and `expected` in it",
        )
    };
    let path = Path::new(&folder).join(path);
    assert!(path.exists(), "{} is missing", path.display());
    path.display().to_string()
}

pub fn longpole() -> String {
    env::var("LONGPOLE_UNDER_TEST").unwrap_or(env!("CARGO_BIN_EXE_longpole").into())
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// With the line breaks of wrapped text taken out.
pub fn messages(output: &Output) -> String {
    text(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn send(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// A test's own folder. Commands are shell lines, with the test programs' sources in `$SOURCES`.
pub struct Work(TempDir);

impl Work {
    pub fn new() -> Self {
        // `LONGPOLE_TEST_KEEP` names a folder in which each test's own is kept, under its name.
        let Some(kept) = env::var_os("LONGPOLE_TEST_KEEP") else {
            return Self(TempDir::new().unwrap());
        };
        let name = std::thread::current().name().unwrap_or_default().replace("::", "-") + "-";
        Self(tempfile::Builder::new().prefix(&name).disable_cleanup(true).tempdir_in(kept).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-c", line]).current_dir(self.0.path()).stdin(Stdio::null());
        command
            .env("SOURCES", in_tests("programs"))
            .env("FIXTURES", in_tests("fixtures"))
            .env("LONGPOLE", longpole());
        command.env("XDG_CACHE_HOME", self.path("cache")).env_remove("COLUMNS");
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// Returns the standard output of a command that must succeed.
    #[track_caller]
    pub fn check(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}\n{}", output.status, text(&output.stderr));
        text(&output.stdout)
    }

    /// Builds `./app`.
    #[track_caller]
    pub fn build(&self, compiler: &str, arguments: &str) {
        need_commands(&[compiler]);
        self.check(&format!("{compiler} -o app {arguments}"));
    }

    pub fn trace_line(flags: &str, program: &str) -> String {
        format!("exec \"$LONGPOLE\" trace --force -o run {flags} -- {program}")
    }

    pub fn trace(&self, flags: &str, program: &str) -> (Output, Report) {
        (self.run(&Self::trace_line(flags, program)), self.report(RECORDING))
    }

    #[track_caller]
    pub fn report(&self, inputs: &str) -> Report {
        Report(
            serde_json::from_str(
                &self.check(&format!("\"$LONGPOLE\" report {inputs} --format json")),
            )
            .unwrap(),
        )
    }

    /// Checks that tracing changes neither output nor exit status, and that nothing is dropped.
    #[track_caller]
    pub fn trace_unchanged(&self, flags: &str, program: &str) -> (Output, Report) {
        let untraced = self.run(&format!("exec {program}"));
        let (traced, report) = self.trace(flags, program);
        assert_eq!(traced.status, untraced.status, "{}", text(&traced.stderr));
        assert!(
            traced.stdout == untraced.stdout,
            "{}\nis not\n{}",
            text(&traced.stdout),
            text(&untraced.stdout)
        );
        assert_eq!(report.lost(), 0, "{}", report.0["health"]);
        (traced, report)
    }

    /// Also checks each count that the program has printed; see `counted.h`.
    #[track_caller]
    pub fn trace_counted(&self, flags: &str, program: &str) -> Report {
        let (output, report) = self.trace_unchanged(flags, program);
        let counted = own_counts(&output);
        assert!(!counted.is_empty(), "the program counted nothing");
        let traced: BTreeMap<_, _> =
            counted.keys().map(|name| (name.clone(), report.function_calls(name))).collect();
        assert_eq!(traced, counted);
        report
    }

    /// Starts tracing a program that prints `ready PID`, and waits until it has.
    pub fn start(&self, flags: &str, program: &str) -> Running {
        Running::of(self.command(&Self::trace_line(flags, program)))
    }

    /// Every span of a recording, by start.
    pub fn spans(&self, recording: impl AsRef<Path>) -> (Trace, Vec<(Span, Detail)>) {
        let trace = Trace::open(&[self.0.path().join(recording)]).unwrap();
        let mut spans = Vec::new();
        let visit = |span: &Span, detail: Option<&Detail>| {
            spans.push((*span, detail.cloned().unwrap_or_default()));
            Ok::<(), Error>(())
        };
        Batch::visit_in_order(trace.batches(), visit).unwrap();
        (trace, spans)
    }
}

pub fn own_counts(output: &Output) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for line in text(&output.stderr).lines() {
        if let Some((name, calls)) =
            line.strip_prefix("calls ").and_then(|rest| rest.split_once(' '))
        {
            *counts.entry(name.into()).or_default() += calls.parse::<u64>().unwrap();
        }
    }
    counts
}

pub struct Running {
    pub longpole: Child,
    pub program: u32,
    pub output: BufReader<ChildStdout>,
}

impl Running {
    pub fn of(mut command: Command) -> Self {
        use std::os::unix::process::CommandExt;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0);
        let mut longpole = command.spawn().unwrap();
        let mut output = BufReader::new(longpole.stdout.take().unwrap());
        let mut line = String::new();
        output.read_line(&mut line).unwrap();
        Self {
            program: line.trim().strip_prefix("ready ").unwrap().parse().unwrap(),
            longpole,
            output,
        }
    }

    pub fn signal_group(&self, signal: Signal) {
        rustix::process::kill_process_group(Pid::from_child(&self.longpole), signal).unwrap();
    }

    /// Closes the program's standard input, and returns the rest of its output.
    pub fn release(&mut self) -> String {
        self.longpole.stdin.take();
        std::io::read_to_string(&mut self.output).unwrap()
    }
}

pub struct Report(pub Value);

impl Report {
    pub fn list(&self, key: &str) -> &[Value] {
        self.0[key].as_array().unwrap()
    }

    pub fn domain(&self, name: &str) -> &Value {
        self.list("domains").iter().find(|domain| domain["domain"] == name).unwrap_or(&Value::Null)
    }

    pub fn rows(&self, domain: &str) -> &[Value] {
        self.domain(domain)["rows"].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn counts(&self, domain: &str) -> BTreeMap<&str, u64> {
        self.rows(domain)
            .iter()
            .map(|row| (row["name"].as_str().unwrap(), row["calls"].as_u64().unwrap()))
            .collect()
    }

    /// A C++ name may be given without its parameters.
    pub fn figure(&self, domain: &str, name: &str, key: &str) -> u64 {
        let is_it = |row: &&Value| {
            row["name"] == name || row["name"].as_str().unwrap().split('(').next() == Some(name)
        };
        self.rows(domain).iter().filter(is_it).map(|row| row[key].as_u64().unwrap()).sum()
    }

    pub fn function_calls(&self, name: &str) -> u64 {
        self.figure("FUNCTION", name, "calls")
    }

    pub fn lost(&self) -> u64 {
        self.0["health"]["dropped"].as_u64().unwrap()
            + self.0["health"]["invalid"].as_u64().unwrap()
    }

    pub fn warnings(&self) -> String {
        self.0["health"]["warnings"].to_string()
    }

    pub fn cut_short(&self) -> Vec<bool> {
        self.list("processes")
            .iter()
            .map(|process| process["cut_short"].as_bool().unwrap())
            .collect()
    }
}
