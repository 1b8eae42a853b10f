//! Virtual memory and the allocations of graphs, from the stand-in for CUPTI.

use std::collections::BTreeMap;

use longpole_trace::AgentKind;

use crate::cuda::{build_on_double, releases};
use crate::support::{RECORDING, Report, Work};

crate::tests![nothing_counts_twice];

/// For each kind of agent, the peak and what was never freed.
pub fn bytes_held(report: &Report) -> BTreeMap<&str, [u64; 2]> {
    let figures = |row: &serde_json::Value| ["peak_bytes", "live_bytes"].map(|it| row[it].as_u64());
    (report.list("memory").iter())
        .map(|row| (row["kind"].as_str().unwrap(), figures(row).map(Option::unwrap)))
        .collect()
}

fn nothing_counts_twice(work: &Work) {
    for release in releases() {
        let driver = "$PWD/libcuda.so.1";
        work.check(&format!(
            "gcc -shared -fPIC {release} $SOURCES/cuda_graphs_double.c -o {driver}"
        ));
        build_on_double(work, "cupti_memory", &format!("{release} -Wl,--no-as-needed {driver}"));
        for (flags, covered) in [("", ""), ("--memory-allocation-trace", "COVERED=1")] {
            let play = |kind| {
                let (_, report) = work.trace(flags, &format!("env KIND={kind} {covered} ./app"));
                assert_eq!((report.lost(), report.warnings()), (0, "[]".into()));
                let catalog = work.spans(RECORDING).0.catalog;
                let gpus = catalog.agents.rows().iter().filter(|it| it.kind == AgentKind::Gpu);
                assert!(gpus.map(|gpu| gpu.name.as_deref()).eq([Some("Second GPU")]));
                report
            };
            let report = play("virtual");
            assert_eq!(bytes_held(&report), [("GPU", [1230, 34]), ("CPU", [77, 77])].into());
            assert_eq!(
                report.counts("MEMORY_ALLOCATION"),
                [("MEMORY_ALLOCATION_VMEM_ALLOCATE", 5), ("MEMORY_ALLOCATION_VMEM_FREE", 2)].into()
            );
            let report = play("graphs");
            assert_eq!(bytes_held(&report), [("GPU", [707, 50])].into());
            assert_eq!(
                report.counts("MEMORY_ALLOCATION"),
                [("MEMORY_ALLOCATION_ALLOCATE", 9), ("MEMORY_ALLOCATION_FREE", 8)].into()
            );
        }
    }
}
