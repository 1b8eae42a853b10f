//! Workloads that were cut short, damaged or saved from a spreadsheet.

use std::fs;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::{COUNTERS, Cells, SPECS, check_warned, write_workload};
use crate::support::{Work, messages};
use crate::usage::check_refused;

crate::tests![
    a_spreadsheets_copy_reads_the_same,
    damage_is_named,
    doubts_are_warned_of,
    no_damage_makes_it_panic
];

fn a_spreadsheets_copy_reads_the_same(work: &Work) {
    write_workload(work, "original", COUNTERS);
    let original = Cells::of(work, "-p original");
    let with_semicolons = COUNTERS.replace(',', ";").replace("; ", ", ");
    for copy in [
        format!("\u{feff}{}", COUNTERS.replace('\n', "\r\n")),
        COUNTERS.trim_end().into(),
        format!(
            "sep=;\n{}",
            with_semicolons.replace(";6400;", ";6.400;").replace(";100;", ";100,0;")
        ),
        format!(
            "Counters of a run\n\n{}\n,,,\n",
            COUNTERS.replace('\n', ",,\n").replace(",12800,", ",\"12,800\",")
        ),
        with_semicolons.replace(';', "\t").replace("TCC_REQ_sum", "tcc_req_SUM"),
        COUNTERS.replace(",6000,30,", ",6.000E+03,30.0,"),
    ] {
        write_workload(work, "w", &copy);
        assert_eq!(Cells::of(work, "-p w"), original, "{copy}");
    }
    write_workload(work, "w", COUNTERS);
    work.check(
        "iconv -t UTF-16 original/pmc_perf.csv | gzip > w/pmc_perf.csv.gz && rm w/pmc_perf.csv",
    );
    assert_eq!(Cells::of(work, "-p w"), original);
    work.check("truncate -s -30 w/pmc_perf.csv.gz");
    check_refused(work, "analyze -p w", &["pmc_perf.csv.gz, line", "truncated"]);
}

fn damage_is_named(work: &Work) {
    for (counters, words) in [
        (COUNTERS[..COUNTERS.len() - 20].into(), ["line 4", "truncated"]),
        (
            COUNTERS.replace(",500,", ",5x0,"),
            ["line 3", "\"5x0\" in column TCC_REQ_sum is not a number"],
        ),
        (COUNTERS.replace(",500,", ","), ["line 3", "14 cells, and the header has 15"]),
        (COUNTERS.replace(",500,", ",500,1,"), ["line 3", "more cells"]),
        (COUNTERS.replace("Kernel_Name", "Kernel"), ["line 1", "Kernel_Name"]),
        (
            COUNTERS.replace(',', ";").replace(";6000;30", ";6.000;30"),
            ["line 4", "thousands or decimals"],
        ),
        (COUNTERS.lines().next().unwrap().into(), ["line 2", "no dispatches"]),
        (String::new(), ["line 1", "empty"]),
    ] {
        write_workload(work, "w", &counters);
        check_refused(work, "analyze -p w", &[&format!("w/pmc_perf.csv, {}", words[0]), words[1]]);
    }
    write_workload(work, "w", COUNTERS);
    for (specs, words) in [
        (SPECS.replace("gfx90a", "gfx1"), "no metrics for gfx1"),
        (SPECS.replace(",100,", ",many,"), "cu_per_gpu is not a number"),
        (SPECS[..SPECS.len() - 9].into(), "truncated"),
    ] {
        fs::write(work.path("w/sysinfo.csv"), specs).unwrap();
        check_refused(work, "analyze -p w", &["w/sysinfo.csv, line 2", words]);
    }
    work.check("rm w/sysinfo.csv; mkdir empty");
    check_refused(work, "analyze -p w", &["sysinfo.csv", "missing"]);
    check_refused(work, "analyze -p empty", &["no pmc_perf.csv"]);
    check_refused(work, "analyze -p nowhere", &["nowhere"]);
}

fn doubts_are_warned_of(work: &Work) {
    let times = |start, end| COUNTERS.replace(",7000,9000", &format!(",{start},{end}"));
    // The other two dispatches move 128 and 256 GB/s.
    for (counters, words) in [
        (times("1.41155E+15", "1.41156E+15"), ["line 3", "spreadsheet"]),
        (times("7000", "90"), ["line 3", "before the dispatch's start"]),
        (times("7000", "7000"), ["1 of 3 dispatches", "duration of zero"]),
        (COUNTERS.replace(",500,", ",,"), ["1 of 3 dispatches", "lack some values"]),
    ] {
        write_workload(work, "w", &counters);
        check_warned(work, "-p w", &words);
        Cells::of(work, "-p w").check("17.3.0", "Avg", 192.0);
        Cells::of(work, "-p w --aggregate total").check("17.3.0", "Avg", 224.0);
    }
    write_workload(work, "w", &COUNTERS.replace(",200,2000,", ",200,0,"));
    check_warned(work, "-p w", &["GRBM_GUI_ACTIVE is 0"]);
    write_workload(work, "w", COUNTERS);
    fs::write(work.path("w/profiling_config.yaml"), "a: [\n").unwrap();
    fs::write(work.path("w/roofline.csv"), "device,HBMBw\n0,fast\n").unwrap();
    fs::write(
        work.path("w/SQ_LEVEL_WAVES.csv"),
        COUNTERS.lines().take(3).collect::<Vec<_>>().join("\n"),
    )
    .unwrap();
    check_warned(
        work,
        "-p w",
        &[
            "profiling_config.yaml, line",
            "roofline.csv, line 2",
            "SQ_LEVEL_WAVES.csv, line 4",
            "2 of 3",
        ],
    );
}

fn no_damage_makes_it_panic(work: &Work) {
    const PIECES: [&str; 12] = [
        "",
        ",",
        "\"",
        "\n",
        "-",
        ".",
        "e99",
        "1e400",
        "\0",
        "\u{e9}",
        "[",
        "99999999999999999999",
    ];
    let mut chance = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let mut below = |limit: usize| chance.next_u32() as usize % limit;
    for round in 0..150 {
        let (name, original) = [("pmc_perf.csv", COUNTERS), ("sysinfo.csv", SPECS)][round % 2];
        let mut bytes = original.as_bytes().to_vec();
        for _ in 0..=below(3) {
            let at = below(bytes.len() - 3);
            bytes.splice(at..at + below(3), PIECES[below(PIECES.len())].bytes());
        }
        write_workload(work, "w", COUNTERS);
        fs::write(work.path("w").join(name), &bytes).unwrap();
        let output = work.run("$LONGPOLE analyze -p w");
        let is_clean = output.status.success()
            || output.status.code() == Some(1) && messages(&output).contains(".csv, line");
        assert!(is_clean, "{}: {}", String::from_utf8_lossy(&bytes), messages(&output));
    }
}
