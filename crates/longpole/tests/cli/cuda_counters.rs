//! `profile` for NVIDIA's GPUs, on the stand-ins for CUPTI and the driver. `cupti_counters.c` states the counts.

use std::fs;

use serde_json::Value;

use crate::analyze::{Cells, Record, records};
use crate::cuda::{build_on_double, releases};
use crate::support::{Work, messages, tool};

crate::tests![
    launches_are_counted_and_analyzed,
    whatever_goes_wrong,
    ceilings_are_measured_once_by_valid_ptx
];

fn build(work: &Work) {
    let headers = tool("cuda-13/nvidia/cu13/include");
    work.check(&format!(
        "gcc -shared -fPIC $SOURCES/cuda_device_double.c -I{headers} -Wl,-soname,libcuda.so.1 -o libcuda.so.1"
    ));
    // One of CUPTI's headers includes this one of C++, and uses nothing of it.
    work.check("touch string");
    let driver = "-I. -Wl,--no-as-needed $PWD/libcuda.so.1 -Wl,-rpath,$PWD";
    build_on_double(work, "cupti_counters", &format!("{} {driver}", releases()[1]));
}

/// Returns whether it succeeded, and its messages.
fn profile(work: &Work, variables: &str, flags: &str) -> (bool, String) {
    let output = work.run(&format!(
        "rm -rf out; export CAPABILITY=90 LD_LIBRARY_PATH=$PWD:$PWD/cupti/lib {variables}; $LONGPOLE profile -p out {flags} -- ./app"
    ));
    (output.status.success(), messages(&output))
}

fn table(work: &Work, name: &str) -> Vec<Record> {
    records(&fs::read_to_string(work.path("out").join(name)).unwrap())
}

fn kernels(work: &Work) -> String {
    let rows = table(work, "pmc_perf.csv");
    Vec::from_iter(rows.iter().map(|row| &row["Kernel_Name"][..1])).concat()
}

fn launches_are_counted_and_analyzed(work: &Work) {
    build(work);
    let (is_done, said) = profile(work, "", "--no-roof");
    assert!(is_done && !said.contains("warning"), "{said}");
    assert!(
        said.contains("105 counters in 1 run, with 11 passes over each counted launch"),
        "{said}"
    );
    assert_eq!(kernels(work), "cccccf");
    let launch = ["Grid_Size", "Workgroup_Size", "LDS_Per_Workgroup", "Arch_VGPR"];
    let rows = table(work, "pmc_perf.csv");
    assert_eq!(launch.map(|title| &rows[0][title]), ["100000000", "1000", "128", "40"]);
    assert_eq!(launch.map(|title| &rows[5][title]), ["64", "32", "100", "40"]);

    let cells = Cells::of(work, "-p out -k 0 -b sol_dram_bandwidth");
    let id = &cells.0.keys().find(|[table, ..]| table == "2.1").unwrap()[1];
    cells.check(id, "Avg", 800.0);
    cells.check(id, "Pct of Peak", 80.0);
    let report = work.check("$LONGPOLE analyze -p out");
    assert!(report.contains("memory-bound, in DRAM") && report.contains("the grid is too small"));
    work.check("cp -r out old && $LONGPOLE analyze -p old -p out && $LONGPOLE analyze -p out --explain 2.1.0");
    let json: Value =
        serde_json::from_str(&work.check("$LONGPOLE analyze -p out --format json")).unwrap();
    assert!(!json.to_string().contains("lacks"), "{json}");

    for (flags, expected) in [
        ("-b dram -d all --collectives", "ccccccccnf"),
        ("-b dram -k fill", "f"),
        // `copy` makes two rounds of three turns, and `fill` a third of one.
        ("-b 2.1.1 2.1.2 2.1.3 l1 --single-run", "ccf"),
    ] {
        let (is_done, said) = profile(work, "", flags);
        assert!(is_done && kernels(work) == expected, "{flags}: {} {said}", kernels(work));
    }
}

fn whatever_goes_wrong(work: &Work) {
    build(work);
    let (is_done, said) = profile(work, "DENIED=1", "-b dram");
    assert!(!is_done && said.contains("NVreg_RestrictProfilingToAdminUsers=0"), "{said}");
    assert!(!work.path("out").exists());
    let (is_done, said) = profile(work, "LACKS=bytes_write GRAPH=1", "-b dram");
    assert!(is_done && said.contains("will be empty: dram__bytes_write.sum"), "{said}");
    assert!(said.contains("CUDA graphs got no counters"), "{said}");
    let (_, report) = work.trace("--pmc SQ_WAVES dram__bytes.sum", "env LACKS=SQ_ ./app");
    assert!(report.warnings().contains("were left out: SQ_WAVES. A whole name is such as"));
    assert!(report.list("counters").iter().any(|row| row["counter"] == "dram__bytes.sum"));
    assert!(profile(work, "CAPABILITY=75", "").1.contains("there are no metrics for sm_75"));
}

fn ceilings_are_measured_once_by_valid_ptx(work: &Work) {
    build(work);
    let ptxas = tool("cuda-12/nvidia/cuda_nvcc/bin/ptxas");
    for (capability, target, kernels) in [(80, "sm_80", 12), (89, "sm_89", 12), (90, "sm_90a", 13)]
    {
        let (is_done, said) = profile(work, &format!("CAPABILITY={capability}"), "--roof-only");
        assert!(is_done && said.contains("measuring") && !said.contains("warning"), "{said}");
        // Spills or serialised products would lower a ceiling.
        let compiled = work.check(&format!(
            "for file in *.ptx; do {ptxas} -v -arch {target} $file -o cubin 2>&1 || exit; done; rm *.ptx"
        ));
        assert_eq!(compiled.matches(", 0 bytes spill stores").count(), kernels, "{compiled}");
        assert!(!compiled.contains("Performance Loss"), "{compiled}");
    }
    assert!(!profile(work, "", "--roof-only").1.contains("measuring"));
    // In a microsecond, each of 800 blocks of 256 threads does 256 FMAs, or reads 128 bytes.
    let ceilings = table(work, "roofline.csv").remove(0);
    assert_eq!([&ceilings["FP32Flops"], &ceilings["HBMBw"]], ["104857.6", "26214.4"]);
}
