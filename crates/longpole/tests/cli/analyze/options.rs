//! Each option, on the constructed workload.

use std::fs;

use super::{COUNTERS, Cells, check_warned, json, records, text, write_workload};
use crate::support::Work;
use crate::usage::check_refused;

crate::tests![
    filters,
    units_and_aggregates,
    blocks,
    kernel_names,
    corrections,
    a_comparison,
    nodes,
    the_look_of_tables,
    formulas_and_their_inputs,
    names_stay_text
];

/// The L2 bandwidth: 128, 32 and 256 GB/s in the three dispatches.
const BANDWIDTH: &str = "17.3.0";
const SALU: &str = "10.1.4";

fn cells(work: &Work, arguments: &str) -> Cells {
    write_workload(work, "w", COUNTERS);
    Cells::of(work, &format!("-p w {arguments}"))
}

fn filters(work: &Work) {
    for (arguments, mean) in [
        ("", 416.0 / 3.0),
        ("-k 0", 192.0),
        ("-k 1", 32.0),
        ("-d 12", 256.0),
        ("-d 10 11", 80.0),
        ("-d '> 10'", 144.0),
        ("--gpu-id 3", 32.0),
        ("--gpu-id 2 3", 416.0 / 3.0),
        ("-d 10 11 -k 0", 32.0),
        ("-k 0 -d 12", 256.0),
    ] {
        cells(work, arguments).check(BANDWIDTH, "Avg", mean);
    }
    let top = cells(work, "-k 1");
    [("Count", 2.0), ("Sum(ns)", 4000.0), ("Median(ns)", 2000.0), ("Pct", 200.0 / 3.0)]
        .into_iter()
        .for_each(|(column, value)| top.check("0.1.0", column, value));
    assert!(text(work, "-p w -k 1").contains("1 * _Z4fill"));
    for (arguments, words) in [
        ("-d 0", ["no dispatch 0", "10, 11, 12"]),
        ("-k -1", ["no kernel -1", "0 to 1"]),
        ("--gpu-id 2 4", ["GPU 4", "2, 3"]),
    ] {
        check_refused(work, &format!("analyze -p w {arguments}"), &words);
    }
    for arguments in ["-d x", "-n per_hour", "--specs-correction num_xcd", "--list-metrics gfx1"] {
        assert_eq!(work.run(&format!("$LONGPOLE analyze -p w {arguments}")).status.code(), Some(2));
    }
    work.check("mkdir -p a/b && cd a/b && $LONGPOLE analyze -p ../../w");
}

fn units_and_aggregates(work: &Work) {
    for (unit, mean, total) in [
        ("kernel", 7000.0 / 3.0, 7000.0 / 3.0),
        ("wave", 65.0 / 3.0, 17.5),
        ("cycle", 23.0 / 18.0, 7.0 / 6.0),
        ("second", 23e9 / 18.0, 7e9 / 6.0),
    ] {
        cells(work, &format!("-n per_{unit}")).check(SALU, "Avg", mean);
        cells(work, &format!("-n per_{unit} --aggregate total")).check(SALU, "Avg", total);
    }
    let total = cells(work, "--aggregate total");
    [("2.1.21", "Pct of Peak", 62.5), (BANDWIDTH, "Avg", 160.0), (BANDWIDTH, "Max", 256.0)]
        .into_iter()
        .for_each(|(id, column, value)| total.check(id, column, value));
    let in_ms = cells(work, "-t ms");
    [("7.2.0", "Max", 0.003), ("0.1.0", "Sum(ms)", 0.004), (SALU, "Max", 4000.0)]
        .into_iter()
        .for_each(|(id, column, value)| in_ms.check(id, column, value));
    // Channel 0 hits 25% and 75%, and has no lookups in one dispatch.
    [("Min", 25.0), ("Q1", 37.5), ("Median", 50.0)]
        .into_iter()
        .for_each(|(column, value)| in_ms.check("18.2.0", column, value));
    in_ms.check("18.1.0", "Std Dev", 1093.75f64.sqrt());
}

fn blocks(work: &Work) {
    for (arguments, tables) in [
        ("-b 17.3", "17.3"),
        ("-b l2_bandwidth", "17.3"),
        ("-b launch 10", "10.1 7.1"),
        ("-b 18.2.1", "18.2"),
        ("-b 100", ""),
    ] {
        assert_eq!(cells(work, arguments).tables().join(" "), format!("0.1 0.2 {tables}").trim());
    }
    assert!(
        cells(work, "-b 18.2.1").0.keys().all(|[table, id, _]| table != "18.2" || id == "18.2.1")
    );
    let of_l2 = cells(work, "-b TCC");
    assert!(of_l2.tables().contains(&"17.3") && !of_l2.tables().contains(&"10.1"));
    check_warned(work, "-p w -b 100", &["-b 100 chooses nothing"]);
    assert!(
        !text(work, "-p w -b 2").contains("Verdict")
            && text(work, "-p w -b 2 verdict").contains("Verdict")
    );
    for blocks in ["['7.1', 10]", "{'7.1': metric_id, '10': metric_id, CPC: hardware_block}"] {
        fs::write(
            work.path("w/profiling_config.yaml"),
            format!("path: !!python/object/apply:pathlib.PosixPath [a]\nfilter_blocks: {blocks}\n"),
        )
        .unwrap();
        assert_eq!(cells(work, "").tables(), ["0.1", "0.2", "10.1", "7.1"]);
        assert_eq!(cells(work, "-b 17.3").tables(), ["0.1", "0.2", "17.3"]);
    }
}

fn kernel_names(work: &Work) {
    write_workload(work, "v", &COUNTERS.replacen("<float, 4>", "<half<2>, 8>", 1));
    let names = |level| {
        let cells = Cells::of(work, &format!("-p v -b 0 --kernel-verbose {level}"));
        cells
            .0
            .iter()
            .filter(|(key, _)| key[0] == "0.1" && key[2] == "Kernel_Name")
            .map(|(_, cell)| cell["value"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(names(1), ["void copy(float*, int)", "void fill(int*)"]);
    assert_eq!(names(2)[1..], ["void fill<int>(int*)", "void copy<half, 8>(float*, int)"]);
    assert_eq!(names(0)[1..], ["void fill<int>(int*)", "void copy<half<2>, 8>(float*, int)"]);
    assert_eq!(names(5)[1], "_Z4fillIiEvPT_");
}

fn corrections(work: &Work) {
    let corrected = cells(work, "--specs-correction total_l2_chan:4,max_mclk:2000");
    corrected.check("2.1.21", "Peak", 512.0);
    corrected.check("17.1.5", "Avg", 2048.0);
    assert_eq!(corrected.text("18.2.3", "Min"), "");
    cells(work, "--specs-correction hbm_bw:99.5").check("17.1.5", "Avg", 99.5);
    check_refused(work, "analyze -p w --specs-correction num_xdc:8", &["num_xdc", "num_xcd"]);
    check_refused(work, "analyze -p w --specs-correction total_l2_chan:99999999", &["L2 channels"]);
    check_warned(
        work,
        "-p w --specs-correction total_l2_chan:1",
        &["2.1.21 L2 Cache BW (108%)", "total_l2_chan"],
    );
    check_warned(
        work,
        "-p w --specs-correction max_sclk:0",
        &["sysinfo.csv, line 2", "--specs-correction max_sclk:MHZ"],
    );
}

fn a_comparison(work: &Work) {
    write_workload(
        work,
        "v",
        &COUNTERS.replace(",6000,30,", ",3000,30,").replace("SQ_INSTS_SALU", "OTHER"),
    );
    let both = cells(work, "-p v -d 12");
    [("Avg", 256.0), ("Avg:2", 128.0), ("Avg:2:pct", -50.0), ("Avg:2:diff", -128.0)]
        .into_iter()
        .for_each(|(column, value)| both.check(BANDWIDTH, column, value));
    assert_eq!([both.text(SALU, "Avg:2"), both.text(SALU, "Avg:2:pct")], ["", ""]);
    cells(work, "-p v -k 0 -k 1").check(BANDWIDTH, "Avg:2:pct", (32.0 / 192.0 - 1.0) * 100.0);
    assert!(
        text(work, "-p w -p v -d 12 -b 17.3.0")
            .contains("Bandwidth GB/s 256.00 128.00 (-50.00%) -128.00")
    );
    check_warned(work, "-p w -p v -d 12 --report-diff 49", &["17.3.0 Bandwidth", "-50.00%"]);
    assert_eq!(
        json(work, "-p w -p v -d 12 -b 17.3 --report-diff 50")["warnings"].to_string(),
        "[]"
    );
    let one_corrected = cells(work, "-p v --specs-correction none --specs-correction hbm_bw:512");
    one_corrected.check("17.1.5", "Avg:2:pct", -50.0);
    write_workload(work, "u", &COUNTERS.replace("int)\"", "int) [clone .kd]\""));
    cells(work, "-p u").check("0.1.0", "Count:2", 2.0);
    check_refused(work, "analyze -p w -p ./w/", &["twice"]);
    check_refused(work, "analyze -p w -p v -k 0 -k 0 -k 0", &["3 times for 2"]);
}

fn nodes(work: &Work) {
    write_workload(work, "job/a", COUNTERS);
    write_workload(
        work,
        "job/b",
        &COUNTERS.replace("SQ_INSTS_SALU", "SQ_INSTS_SMEM").replace(",6000,30,", ",3000,30,"),
    );
    assert_eq!(text(work, "-p job --list-nodes"), "node a b");
    let all = Cells::of(work, "-p job --nodes");
    all.check(BANDWIDTH, "Avg", (416.0 + 288.0) / 6.0);
    assert_eq!([all.text("0.2.2", "Node"), all.text("0.2.3", "Node")], ["a", "b"]);
    Cells::of(work, "-p job --nodes b").check(BANDWIDTH, "Avg", 96.0);
    let merged = Cells::of(work, "-p job --spatial-multiplexing -k 1 -b 10");
    [SALU, "10.1.5"].into_iter().for_each(|id| merged.check(id, "Max", 2000.0));
    check_refused(work, "analyze -p job", &["a, b", "--nodes"]);
    check_refused(work, "analyze -p job --nodes c", &["no node called c"]);
}

fn the_look_of_tables(work: &Work) {
    write_workload(work, "w", COUNTERS);
    assert!(
        text(work, "-p w -b 17.3.0 --decimal 4 --cols 0 1")
            .ends_with("Id Metric Avg 17.3.0 Bandwidth 138.6667")
    );
    assert!(text(work, "-p w -b 17.3.0 --cols 3").ends_with("Id Max 17.3.0 256.00"));
    assert!(text(work, "-p w -b 17.3.0 --include-cols Description").contains("whole line"));
    assert!(text(work, "-p w -b 0 --max-stat-num 1").contains("and 2 more"));
    assert!(text(work, "-p w --list-stats --max-stat-num 1").contains("12 void copy"));
    assert!(!text(work, "-p w").contains("Command Processor"));
    let narrow = work.check("COLUMNS=60 $LONGPOLE analyze -p w");
    assert_eq!(narrow.lines().find(|line| line.chars().count() > 60), None);

    assert_eq!(
        work.check("$LONGPOLE analyze -p w -b 17.3.0 -o report.txt --save-dfs a/b --decimal 1"),
        ""
    );
    assert!(work.check("cat report.txt").contains("138.7"));
    assert_eq!(
        work.check("cat a/b/17.3_L2_Cache_Accesses.csv"),
        "Metric,Avg,Min,Max,Unit\nBandwidth,138.7,32.0,256.0,GB/s\n"
    );
    check_refused(work, "analyze -p w -o w/pmc_perf.csv", &["never written"]);
}

fn formulas_and_their_inputs(work: &Work) {
    assert!(text(work, "--arch gfx942 --explain verdict").contains("SQ_LDS_BANK_CONFLICT"));
    assert!(text(work, "--arch gfx942 --dependency -b 4.1").contains("SQ_INSTS_VALU_FMA_F64"));
    write_workload(work, "w", COUNTERS);
    let explained = text(work, "-p w --explain 2.1.21");
    for part in [
        "whole line",
        "l2_bandwidth = l2_line * TCC_REQ_sum / duration",
        "TCC_REQ_sum [2500]",
        "l2_peak",
        "max_sclk [1000]",
        "w/sysinfo.csv",
        "Avg 138.67",
    ] {
        assert!(explained.contains(part), "{part}: {explained}");
    }
    assert!(text(work, "--arch gfx908 --explain l2_line").contains("Formula: 64"));
    check_refused(work, "analyze -p w --explain 2.1.99", &["2.1.99"]);
    assert!(text(work, "-p w -b 10.1.4 -g").contains("SQ_INSTS_SALU [2333.33]"));
    let needs = |arguments| {
        records(&work.check(&format!("$LONGPOLE analyze {arguments} --dependency --format csv")))
            .remove(0)
    };
    let latency = needs("-p w -b fabric_read_latency");
    assert_eq!(
        [&latency["counters"], &latency["missing"]],
        ["TCC_EA_RDREQ_LEVEL_sum TCC_EA_RDREQ_sum"; 2]
    );
    assert_eq!(
        needs("--arch gfx942 -n per_wave -b fabric_atomics")["counters"],
        "SQ_WAVES TCC_EA0_ATOMIC_sum"
    );
    check_warned(work, "-p w -b 10.1 -V", &["not collected", "SQ_INSTS_BRANCH"]);
}

fn names_stay_text(work: &Work) {
    write_workload(work, "w", &COUNTERS.replace("_Z4fillIiEvPT_", "\"=1+\"\"\x1b[2J\n<b>\""));
    assert!(!work.check("$LONGPOLE analyze -p w --save-dfs saved").contains('\x1b'));
    assert_eq!(Cells::of(work, "-p w").text("0.1.1", "Kernel_Name"), "'=1+\"\x1b[2J\n<b>");
    assert!(work.check("cat saved/0.1*").contains("\"'=1+"));
    assert_eq!(json(work, "-p w")["workloads"][0]["verdicts"][1]["name"], "=1+\"\x1b[2J\n<b>");
}
