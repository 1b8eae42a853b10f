//! The CUDA collector as far as it goes with no GPU.

use std::collections::BTreeMap;

use longpole_trace::Domain;

use crate::ranks::{launch, srun};
use crate::support::{RECORDING, Report, Work, text, tool};

crate::tests![
    records_are_read_as_nvidias_headers_lay_them_out,
    a_gpu_that_ranks_share_is_one,
    driver_calls_on_request,
    problems_come_with_a_remedy,
    a_later_profiler_is_kept_out,
    the_profilers_start_and_stop_select_regions,
];

/// The names of the current structs in each release, and its include folders.
pub fn releases() -> [String; 2] {
    let structs = |kernel, copy, memory, device| {
        let names = [
            ("KERNEL", kernel),
            ("COPY", copy),
            ("MEMORY", memory),
            ("DEVICE", device),
            ("PEER_COPY", "MemcpyPtoP4"),
            ("MEMSET", "Memset4"),
        ];
        names.map(|(ours, theirs)| format!("-D{ours}=CUpti_Activity{theirs}")).join(" ")
    };
    let includes = |folders: &[&str]| {
        folders.iter().map(|folder| format!(" -I{}/include", tool(folder))).collect::<String>()
    };
    [
        structs("Kernel9", "Memcpy5", "Memory3", "Device4")
            + &includes(&[
                "cuda-12/nvidia/cuda_cupti",
                "cuda-12/nvidia/cuda_runtime",
                "cuda-12/nvidia/cuda_nvcc",
            ]),
        structs("Kernel10", "Memcpy6", "Memory4", "Device5") + &includes(&["cuda-13/nvidia/cu13"]),
    ]
}

/// The double is found as a program's own copy of CUPTI is: it is loaded already. CUPTI's headers
/// lie beside it. `release` may go on with more of the compiler's arguments.
pub fn build_on_double(work: &Work, source: &str, release: &str) {
    let headers = release.split(" -I").nth(1).unwrap().split(' ').next().unwrap();
    work.check(&format!("mkdir -p cupti/lib && ln -sfn {headers} cupti/include"));
    let library = "$PWD/cupti/lib/libcupti.so.13";
    work.check(&format!("gcc -shared -fPIC $SOURCES/{source}.c {release} -o {library}"));
    work.check("echo 'void play(void); int main(void) { play(); }' > main.c");
    work.build("gcc", &format!("main.c {library}"));
}

fn records_are_read_as_nvidias_headers_lay_them_out(work: &Work) {
    for release in releases() {
        build_on_double(work, "cupti_double", &release);
        let (_, report) = work.trace("", "./app");
        assert_eq!(report.counts("CUDA_API"), BTreeMap::from([("cudaLaunchKernel", 1)]));
        assert_eq!(report.counts("KERNEL_DISPATCH"), BTreeMap::from([("early()", 1)]));
        assert_eq!(
            report.counts("MEMORY_COPY"),
            BTreeMap::from([
                ("MEMORY_COPY_DEVICE_TO_DEVICE", 1),
                ("MEMORY_COPY_DEVICE_TO_HOST", 1)
            ])
        );
        assert_eq!(report.0["health"]["dropped"], 1, "the kernel that never ended");
        assert!(report.warnings().contains("before their launch"));

        let (trace, spans) = work.spans(RECORDING);
        let catalog = &trace.catalog;
        let of = |domain| {
            spans.iter().find(|(span, _)| catalog.names[span.name].domain == domain).unwrap()
        };
        let model =
            |agent: Option<_>| agent.and_then(|agent| catalog.agents[agent].name.as_deref());
        let (kernel, detail) = of(Domain::Kernel);
        assert_eq!(kernel.start_ns, of(Domain::CudaApi).0.start_ns);
        assert_eq!((detail.grid(), detail.workgroup()), (Some([10, 18, 28]), Some([5, 6, 7])));
        assert_eq!(
            (detail.registers, detail.shared_bytes, detail.scratch_bytes, detail.correlation),
            (Some(40), Some(128), Some(16), Some(7))
        );
        assert_eq!(
            (model(catalog.lanes[kernel.lane].agent), catalog.lanes[kernel.lane].number),
            (Some("Second GPU"), 13)
        );
        let moved = |bytes| {
            let (_, detail) = spans.iter().find(|(_, detail)| detail.bytes == Some(bytes)).unwrap();
            (model(detail.source_agent), model(detail.agent), detail.correlation)
        };
        assert_eq!(moved(1000), (Some("Second GPU"), Some("First GPU"), Some(8)));
        assert_eq!(moved(2000), (Some("First GPU"), None, Some(9)));
        assert_eq!(moved(3000).2, Some(10));
        assert_eq!(
            (moved(4000).1, of(Domain::MemoryAllocation).1.address),
            (Some("Second GPU"), Some(0x1000))
        );
    }
}

fn a_gpu_that_ranks_share_is_one(work: &Work) {
    build_on_double(work, "cupti_double", &releases()[1]);
    let (_, alone) = work.trace("", "./app");
    work.check(&launch(&srun(0, 2), "0 1", "$LONGPOLE trace -o shared -- ./app"));
    let shared = work.report("shared.longpole");
    assert_eq!(shared.counts("KERNEL_DISPATCH"), BTreeMap::from([("early()", 2)]));
    assert!(!alone.list("gpus").is_empty());
    assert_eq!(shared.list("gpus").len(), alone.list("gpus").len());
}

fn driver_calls_on_request(work: &Work) {
    build_on_double(work, "cupti_double", &releases()[1]);
    let (_, report) = work.trace("--sys-trace", "./app");
    let figure = |name, key| report.figure("CUDA_API", name, key);
    assert_eq!(figure("cuLaunchKernel", "calls"), 1);
    assert_eq!(
        figure("cudaLaunchKernel", "self_ns") + figure("cuLaunchKernel", "total_ns"),
        figure("cudaLaunchKernel", "total_ns")
    );
    assert!(work.trace("--kernel-trace", "./app").1.domain("CUDA_API").is_null());
}

fn problems_come_with_a_remedy(work: &Work) {
    build_on_double(work, "cupti_double", &releases()[1]);
    let with = |setting: &str| -> Report {
        let (output, report) = work.trace("", &format!("env {setting} ./app"));
        assert!(
            output.status.success() && report.warnings().contains("CUDA work was not recorded"),
            "{}",
            report.0
        );
        report
    };
    assert!(with("ANOTHER_PROFILER=1").warnings().contains("Another profiler is using CUPTI"));
    assert!(with("LONGPOLE_CUPTI=/no/libcupti.so").warnings().contains("/no/libcupti.so"));
    assert!(with("LONGPOLE_CUPTI=libm.so.6").warnings().contains("Install CUPTI"));
    if !crate::support::has_command("nvidia-smi") {
        // The real libraries have every function that we need, and then find no driver.
        for library in [
            "cuda-12/nvidia/cuda_cupti/lib/libcupti.so.12",
            "cuda-13/nvidia/cu13/lib/libcupti.so.13",
        ] {
            let warnings = with(&format!("LONGPOLE_CUPTI={}", tool(library))).warnings();
            assert!(warnings.contains("failed with CUPTI_ERROR_"), "{warnings}");
        }
    }
}

fn a_later_profiler_is_kept_out(work: &Work) {
    build_on_double(work, "cupti_control", &releases()[1]);
    let (output, report) = work.trace("", "env RIVAL=1 ./app");
    assert_eq!(text(&output.stdout), "39 39 39\n", "MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED");
    assert!(report.warnings().contains("such as torch.profiler"), "{}", report.warnings());
    assert_eq!((report.counts("KERNEL_DISPATCH").len(), report.lost()), (5, 0));
    assert_eq!(text(&work.trace("--marker-trace", "env RIVAL=1 ./app").0.stdout), "0 0 0\n");

    let warnings = work.trace("", "env FATAL=1 ./app").1.warnings();
    assert!(warnings.contains("CUPTI gave up with error 8") && warnings.contains("no memory"));
}

fn the_profilers_start_and_stop_select_regions(work: &Work) {
    for release in releases() {
        build_on_double(work, "cupti_control", &release);
        let (_, report) = work.trace("--selected-regions", "./app");
        assert_eq!(report.counts("KERNEL_DISPATCH"), [("in_driver", 1), ("in_runtime", 1)].into());
        assert_eq!(report.counts("CUDA_API"), [("cudaLaunchKernel", 2)].into());
        assert_eq!(work.trace("", "./app").1.counts("KERNEL_DISPATCH").len(), 5);
    }
}
