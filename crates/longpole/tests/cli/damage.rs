//! Real files with damage at seeded places, inputs beyond the limits, and what fuzzers have found.

use std::fs;
use std::path::Path;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::analyze::{COUNTERS, write_workload};
use crate::support::{Work, in_tests, messages, test_data};
use crate::usage::check_refused;

crate::tests![
    every_real_trace,
    every_real_workload,
    inputs_beyond_the_limits,
    what_the_fuzzers_found
];

/// It gives an answer or an error of its own, within 2 GB and 20 s.
#[track_caller]
fn check_survives(work: &Work, arguments: &str, what: &str) {
    let output =
        work.run(&format!("ulimit -d 2000000; exec timeout 20 $LONGPOLE {arguments} >/dev/null"));
    let is_orderly = matches!(output.status.code(), Some(0 | 1));
    assert!(
        is_orderly && !messages(&output).contains("internal error"),
        "{what}, {arguments}: {output:?}"
    );
}

/// Cuts each file and flips bytes in it. `LONGPOLE_TEST_ROUNDS` says how often, if not once.
fn damage_each_file(work: &Work, kind: &str, commands: &[&str]) {
    let rounds = std::env::var("LONGPOLE_TEST_ROUNDS").map_or(1, |text| text.parse().unwrap());
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    // Damage to a gzip file seldom gets past its checksum, so its contents get their turn too.
    work.check(&format!(
        "cp -rL {} all; chmod -R u+w all; for set in all/*/; do if find $set -name '*.gz' | grep -q .; then \
         cp -r $set ${{set%/}}-plain; gunzip -rq ${{set%/}}-plain; fi; done",
        test_data(kind)
    ));
    let (names, mut commands) =
        (work.check("find all -mindepth 2 -type f | sort"), commands.iter().cycle());
    assert!(names.lines().count() > 50);
    for name in names.lines() {
        let (original, set) = (fs::read(work.path(name)).unwrap(), name.split('/').nth(1).unwrap());
        let mut below = |end: usize| random.next_u32() as usize % end;
        for round in (0..2 * rounds).filter(|_| !original.is_empty()) {
            let mut bytes = original.clone();
            if round % 2 == 0 {
                bytes.truncate(below(original.len()));
            } else {
                (0..1 << below(6))
                    .for_each(|_| bytes[below(original.len())] ^= 1 + below(255) as u8);
            }
            fs::write(work.path(name), bytes).unwrap();
            check_survives(work, &format!("{} all/{set}", commands.next().unwrap()), name);
        }
        fs::write(work.path(name), original).unwrap();
    }
}

fn every_real_trace(work: &Work) {
    damage_each_file(work, "traces", &["report", "path", "export -f pftrace -d out"]);
}

fn every_real_workload(work: &Work) {
    damage_each_file(work, "workloads", &["analyze -p"]);
}

fn inputs_beyond_the_limits(work: &Work) {
    let start = r#"printf '{"traceEvents":[{"ph":"X","name":'"#;
    let endless =
        |bytes: &str, letter: &str| format!("head -c {bytes} /dev/zero | tr '\\0' '{letter}'");
    write_workload(work, "bomb", COUNTERS);
    write_workload(work, "long", COUNTERS);
    work.check(&format!(
        "{} | gzip > blanks; bomb() {{ gzip; for i in $(seq 500); do cat blanks; done; }}
        {start} | bomb > bomb.json.gz
        printf 'SQLite format 3\\0' | bomb > bomb.db.gz
        bomb < bomb/pmc_perf.csv > bomb/pmc_perf.csv.gz; rm bomb/pmc_perf.csv
        ({start}; {}) > deep.json
        ({start}; printf '\"'; {long}) > long.json
        ({long}; {long}) >> long/pmc_perf.csv
        yes 'pmc: SQ_WAVES' | head -n 1001 > many.txt
        {long} > large.yaml",
        endless("10M", " "),
        endless("200", "["),
        long = endless("65M", "x"),
    ));
    for (arguments, words) in [
        ("report bomb.json.gz", ["bomb.json.gz", "200 times its size", "gunzip"]),
        ("report bomb.db.gz", ["bomb.db.gz", "200 times its size", "gunzip"]),
        ("analyze -p bomb", ["pmc_perf.csv.gz", "200 times its size", "gunzip"]),
        ("report deep.json", ["deep.json", "128 levels", "limits"]),
        ("report long.json", ["long.json", "over 64 MB", "limits"]),
        ("analyze -p long", ["pmc_perf.csv, line 5", "longer than 64 MB", "Restore"]),
        ("trace -i many.txt -- true", ["many.txt", "1000 passes", "Split"]),
        ("trace -i large.yaml -- true", ["large.yaml", "8 MB", "Check"]),
        ("report /dev/zero", ["/dev/zero", "no format", "Give"]),
    ] {
        check_refused(work, arguments, &words);
    }
}

/// Each folder is named after its target.
fn what_the_fuzzers_found(work: &Work) {
    let paths = |folder: &Path| {
        Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()))
    };
    for folder in paths(&in_tests("findings")) {
        for (path, input) in
            paths(&folder).iter().map(|path| (path.display().to_string(), fs::read(path).unwrap()))
        {
            let commands = match folder.file_name().unwrap().to_str().unwrap() {
                "elf" => {
                    longpole::fuzzing::elf(&input);
                    continue;
                }
                "job_files" => {
                    longpole::fuzzing::job_files(&input);
                    continue;
                }
                "spool" => {
                    work.check("rm -rf IN");
                    longpole_record::fuzzing::record_spool(&input, &work.path("IN")).unwrap();
                    work.check("$LONGPOLE report IN && $LONGPOLE path IN");
                    continue;
                }
                target => {
                    longpole::fuzzing::COMMANDS.iter().find(|it| it.target == target).unwrap()
                }
            };
            work.check("rm -rf IN");
            commands.unpack(&input, &work.path("IN"));
            commands.lines.iter().for_each(|line| check_survives(work, line, &path));
        }
    }
}
