//! What the fuzzers run: the real commands, on files made of their bytes. Errors are answers too,
//! so only a panic, a hang or runaway memory is a finding.

use std::fs;
use std::path::Path;

use longpole_patch::{Embedded, Wish};

use crate::commands::trace;

/// Begins each file of an input. The file's path follows on the same line.
const FILE_MARK: &[u8] = b"\n=== file ";

/// The fuzzer would abort at a panic of the Parquet library, which the reader turns into an error.
pub fn begin() {
    drop(std::panic::take_hook());
}

/// A target whose input is a folder of files.
pub struct Commands {
    pub target: &'static str,
    /// The name of the bytes before the first mark.
    first_file: &'static str,
    /// `IN` is the folder, and `OUT` another.
    pub lines: &'static [&'static str],
}

pub const COMMANDS: [Commands; 3] = [
    Commands {
        target: "traces",
        first_file: "trace",
        lines: &[
            "report IN",
            "report IN --format json",
            "report IN --tree top-down",
            "path IN",
            "path IN --format json --what-if .=2x",
            "export IN -d OUT -f csv --stats",
            "export IN -d OUT -f json",
            "export IN -d OUT -f pftrace",
            "export IN -d OUT -f otf2",
            "export IN -d OUT -f chrome",
            "export IN -d OUT -f rocpd",
        ],
    },
    Commands { target: "workloads", first_file: "pmc_perf.csv", lines: &["analyze -p IN"] },
    // Panels of either notation, on a workload that comes with them.
    Commands {
        target: "formulas",
        first_file: "panels.metrics",
        lines: &["analyze -p IN --config-dir IN -g"],
    },
];

impl Commands {
    pub fn unpack(&self, input: &[u8], folder: &Path) {
        let starts = [0].into_iter().chain(memchr::memmem::find_iter(input, FILE_MARK));
        let starts = Vec::from_iter(starts.chain([input.len()]));
        for piece in starts.windows(2).map(|ends| &input[ends[0]..ends[1]]) {
            let (name, contents) = match piece.strip_prefix(FILE_MARK) {
                Some(rest) => {
                    let mut halves = rest.splitn(2, |&byte| byte == b'\n');
                    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
                }
                None => (self.first_file.as_bytes(), piece),
            };
            let (name, mut path) = (String::from_utf8_lossy(name), folder.to_path_buf());
            path.extend(name.split('/').filter(|part| *part != "..").take(4));
            if !contents.is_empty() {
                _ = path.parent().map(fs::create_dir_all);
                _ = fs::write(path, contents);
            }
        }
    }

    /// Only one of the lines, which the input's length chooses.
    fn run(&self, input: &[u8]) {
        let Ok(folder) = tempfile::tempdir() else { return };
        self.unpack(input, &folder.path().join("IN"));
        let words = self.lines[input.len() % self.lines.len()].split(' ').map(|word| match word {
            "IN" | "OUT" => folder.path().join(word).into(),
            word => word.into(),
        });
        _ = crate::run(["longpole".into()].into_iter().chain(words).collect());
    }
}

pub fn traces(input: &[u8]) {
    COMMANDS[0].run(input);
}

pub fn workloads(input: &[u8]) {
    COMMANDS[1].run(input);
}

pub fn formulas(input: &[u8]) {
    COMMANDS[2].run(input);
}

pub fn job_files(input: &[u8]) {
    let (Ok(folder), Some((kind, contents))) = (tempfile::tempdir(), input.split_first()) else {
        return;
    };
    let path = folder.path().join(["job.txt", "job.yaml", "job.json"][usize::from(*kind) % 3]);
    _ = fs::write(&path, contents);
    let words = ["trace".as_ref(), "-i".as_ref(), path.as_os_str(), "--".as_ref(), "true".as_ref()];
    _ = trace::command().try_get_matches_from(words).map(|matches| trace::passes(&matches));
}

pub fn elf(input: &[u8]) {
    _ = longpole_patch::plan(input, None, true, |candidate| {
        match (candidate.has_loop)() || candidate.bytes % 8 > 0 {
            true => Wish::Trace,
            false => Wish::Watch,
        }
    });
    let embedded = Embedded { recorder: b"longpole", launch: b"", selection: b"" };
    _ = longpole_patch::rewrite(input, Path::new("/"), &embedded);
    _ = (longpole_unwind::Lines::of(input).find(0x1000), longpole_unwind::signatures(input));
}

/// Whatever a program has written into its spool, the recording opens.
pub fn spool(input: &[u8]) {
    let Ok(folder) = tempfile::tempdir() else { return };
    let recording = folder.path().join("run.longpole");
    let run = |command: &str| {
        crate::run(vec!["longpole".into(), command.into(), recording.clone().into()])
    };
    let outcome = longpole_record::fuzzing::record_spool(input, &recording).map_err(Into::into);
    let outcome: anyhow::Result<()> =
        outcome.and_then(|()| run("report")).and_then(|()| run("path"));
    assert!(outcome.is_ok(), "{outcome:?}");
}
