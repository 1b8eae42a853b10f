//! Verdicts, impossible values, the memory chart and the roofline, on kernels whose nature is known.

use serde_json::Value;

use super::{Cells, check_warned, json, real, text};
use crate::support::Work;

crate::tests![
    what_bounds_known_kernels,
    the_example_workload_has_its_programs_work,
    mixbench_turns_from_memory_to_compute,
    a_wrong_count_of_dies_is_mended,
    the_memory_chart,
    the_roofline
];

fn verdicts(work: &Work, arguments: &str) -> Vec<Value> {
    json(work, &format!("-b verdict -p {arguments}"))["workloads"][0]["verdicts"]
        .as_array()
        .unwrap()
        .clone()
}

fn what_bounds_known_kernels(work: &Work) {
    for (workload, kernel, bound) in [
        ("lds_conflict_MI300X", 0, "lds_conflicts"),
        ("lds_no_conflict_MI300X", 0, "latency"),
        ("atomics_MI300X", 0, "atomics"),
        ("rocblas_gemm_MI200", 1, "compute"),
        ("vcopy_MI100", 0, "memory"),
        ("vcopy_MI200", 0, "memory"),
        ("vcopy_MI300X_A1", 0, "unknown"),
        ("vcopy_MI300X_A1_rocpd", 0, "unknown"),
    ] {
        let verdict = &verdicts(work, &real(workload))[kernel];
        assert_eq!(verdict["bound"], bound, "{workload}: {verdict}");
        assert_eq!(
            verdict["figures"].as_array().unwrap().len(),
            if bound == "unknown" { 0 } else { 3 },
            "{workload}"
        );
    }
    // One wave for each of 104 CUs, where there is room for 32.
    let small = format!("{} --specs-correction cu_per_gpu:16384,hbm_bw:1e6", real("vcopy_MI200"));
    assert_eq!(verdicts(work, &small)[0]["bound"], "occupancy");
}

/// Recorded on an H200. The figures are those that `examples/kernels.cu` states.
fn the_example_workload_has_its_programs_work(work: &Work) {
    const GIB: f64 = (1 << 30) as f64;
    let example = "$SOURCES/../../../../examples/workload";
    let all = verdicts(work, example);
    // Half of the recorded 3,201 MHz.
    Cells::of(work, &format!("-p {example} --specs-correction max_mclk:1600.5")).check(
        "19.1.0",
        "Peak",
        4814.3 / 2.0,
    );
    for (kernel, bound, metric, expected) in [
        ("copy", "memory", "dram_write_bytes", 2.0 * GIB),
        ("strided", "memory", "dram_read_bytes", 2.0 * GIB),
        ("fma_loop", "compute", "f32_operations", 32.0 * GIB),
        ("bank_conflicts", "lds_conflicts", "lds_conflicts", f64::from(31 << 23)),
        ("gemm", "compute", "f32_operations", 128.0 * GIB),
    ] {
        let verdict =
            all.iter().find(|it| it["name"].as_str().unwrap().starts_with(kernel)).unwrap();
        let report = json(work, &format!("-p {example} -k {}", verdict["kernel"]));
        let mut rows = report["tables"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| it["rows"].as_array().unwrap());
        let found =
            rows.find(|row| row["name"] == metric).unwrap()["values"]["Avg"].as_f64().unwrap();
        assert!((found / expected - 1.0).abs() < 0.02, "{kernel}: {found}");
        assert_eq!(
            (verdict["bound"].as_str(), &report["warnings"]),
            (Some(bound), &serde_json::json!([]))
        );
    }
}

/// The last template argument is the number of operations for each element that is read.
fn mixbench_turns_from_memory_to_compute(work: &Work) {
    let all = verdicts(work, &real("mixbench_MI200"));
    for (operations, bound) in
        [("1u>", "memory"), ("2u>", "memory"), ("256u>", "compute"), ("512u>", "compute")]
    {
        let alike: Vec<_> = all
            .iter()
            .filter(|it| it["name"].as_str().unwrap().contains(&format!("8u, {operations}")))
            .collect();
        assert!(alike.len() == 5 && alike.iter().all(|it| it["bound"] == bound), "{alike:?}");
    }
}

fn a_wrong_count_of_dies_is_mended(work: &Work) {
    const CORRECTION: &str = "--specs-correction num_xcd:8,total_l2_chan:128,num_hbm_channels:128";
    let torch = real("torch_matmul_MI325X");
    check_warned(
        work,
        &format!("-p {torch} -k 0"),
        &["num_xcd is 1", CORRECTION, "2.1.23 L2-Fabric Read BW (127%)"],
    );
    let mended = format!("{torch} -k 0 {CORRECTION}");
    assert_eq!(json(work, &format!("-b 2 -p {mended}"))["warnings"].to_string(), "[]");
    let cells = Cells::of(work, &format!("-p {mended}"));
    assert!(
        cells.text("2.1.11", "Avg").starts_with("27.3")
            && cells.text("2.1.23", "Pct of Peak").starts_with("15.8")
    );
    assert_eq!(verdicts(work, &format!("{torch} -k 0")), verdicts(work, &mended));
    assert!(
        Cells::of(work, &format!("-p {torch} --aggregate total"))
            .text("2.1.3", "Avg")
            .starts_with("42425")
    );
    for sound in
        ["vcopy2_MI300X_A1", "vcopy2_MI300A_A1", "atomics_MI300X", "vcopy_MI200", "mixbench_MI200"]
    {
        assert_eq!(json(work, &format!("-b 2 -p {}", real(sound)))["warnings"].to_string(), "[]");
    }
}

fn the_memory_chart(work: &Work) {
    let chart = text(work, &format!("-p {} -b 3 -n per_wave", real("vcopy_MI200")));
    // A wave reads and writes one double in each of its 64 lanes.
    for part in [
        "70 of 104 active",
        "16384 waves in 4096 workgroups",
        "VMEM 2 ",
        "| read 64 ",
        "| write 64 ",
        "L2: hit 35%",
        "per wave",
    ] {
        assert!(chart.contains(part), "{part}: {chart}");
    }
}

fn the_roofline(work: &Work) {
    let gemm = format!("-p {} -b 4 -k 1", real("rocblas_gemm_MI200"));
    let cells = Cells::of(work, &gemm);
    let figure = |column| cells.text("4.1.0", column).parse::<f64>().unwrap();
    assert_eq!([cells.text("4.1.0", "Type"), cells.text("4.1.0", "Level")], ["FP32", "HBM"]);
    assert!((figure("GOP/s") * 3_412_169.0 / (2.0 * 4096f64.powi(3)) - 1.0).abs() < 0.001);
    assert!((96.0..99.0).contains(&figure("Pct of Roof")));
    assert!(text(work, &format!("{gemm} --roofline-svg r.svg")).contains("#1h#"));
    assert!(text(work, &format!("{gemm} -R I32")).contains("I32: GOP/s"));

    work.check(&format!("$LONGPOLE analyze -p {} --roofline-svg m.svg", real("mixbench_MI200")));
    let count = "import sys, xml.etree.ElementTree as E; print(len(E.parse(sys.argv[1]).findall('.//{*}circle')))";
    assert_eq!(work.check(&format!("python3 -c \"{count}\" r.svg")), "4\n");
    assert!(
        work.check(&format!("python3 -c \"{count}\" m.svg")).trim().parse::<u32>().unwrap() >= 30
    );
}
