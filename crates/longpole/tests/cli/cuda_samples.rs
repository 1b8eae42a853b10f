//! PC samples, from the stand-in for CUPTI. `cupti_samples.c` lists them.

use serde_json::{Value, json};

use crate::cuda::{build_on_double, releases};
use crate::support::{RECORDING, Report, Work, text};

crate::tests![
    by_kernel_line_and_stall_reason,
    in_exports,
    cupti_gets_its_own_nvperf,
    whatever_goes_wrong
];

pub fn sampling_flags(cycles: u64) -> String {
    format!(
        "--pc-sampling-beta-enabled --pc-sampling-method stochastic \
         --pc-sampling-unit cycles --pc-sampling-interval {cycles}"
    )
}

pub fn profile(report: &Report) -> &Value {
    &report.0["pc_samples"][0]
}

fn rows(report: &Report, table: &str, keys: &[&str]) -> Value {
    let rows = profile(report)[table].as_array().unwrap().iter();
    rows.map(|row| keys.iter().map(|&key| row[key].clone()).collect::<Value>()).collect()
}

fn by_kernel_line_and_stall_reason(work: &Work) {
    for (release, is_serial) in releases().iter().zip([true, false]) {
        build_on_double(work, "cupti_samples", release);
        for ending in ["", "RESET=1"] {
            let (output, report) =
                work.trace(&sampling_flags(4096), &format!("env {ending} ./app"));
            assert_eq!((text(&output.stdout), report.lost()), ("period 12\n".into(), 0));
            assert_eq!(
                rows(&report, "lines", &["kernel", "source", "samples", "issued", "stall_reasons"]),
                json!([
                    ["wide()", null, 5000, 5000, {}],
                    ["hot()", "/src/hot.cu:1", 90, 10, {"LONG_SCOREBOARD": 80}],
                    ["hot()", "/src/hot.cu:3", 10, 2, {"BARRIER": 8}],
                    ["hot()", "/src/hot.cu:4", 7, 7, {}],
                ])
            );
            assert_eq!(
                rows(&report, "instructions", &["instruction", "samples"])[0],
                json!(["+0x10", 66])
            );
            assert_eq!(report.counts("KERNEL_DISPATCH"), [("hot()", 1), ("wide()", 1)].into());
            let warnings = report.0["health"]["warnings"].as_array().unwrap();
            assert_eq!(warnings.len(), 1 + usize::from(is_serial), "{warnings:?}");
            assert!(report.warnings().contains("-lineinfo"));
            assert_eq!(report.warnings().contains("one at a time"), is_serial);
        }
    }
    let (_, report) = work.trace(&(sampling_flags(4096) + " --selected-regions"), "./app");
    assert_eq!(rows(&report, "kernels", &["kernel", "samples"]), json!([["hot()", 100]]));
    assert_eq!(report.warnings(), "[]");
}

fn in_exports(work: &Work) {
    build_on_double(work, "cupti_samples", &releases()[1]);
    let (_, recorded) = work.trace(&sampling_flags(4096), "./app");
    for format in ["csv", "json"] {
        work.check(&format!(
            "$LONGPOLE export {RECORDING} --output-format {format} -d {format} -o x"
        ));
        let exported = work.report(format);
        let keys = ["source", "samples", "issued", "stall_reasons"];
        assert_eq!(rows(&exported, "lines", &keys), rows(&recorded, "lines", &keys));
        assert_eq!(rows(&exported, "instructions", &["instruction"])[0], json!(["hot()+0x10"]));
    }
    assert_eq!(work.check("wc -l < csv/x_pc_sampling_stochastic.csv").trim(), "5108");
}

fn cupti_gets_its_own_nvperf(work: &Work) {
    build_on_double(work, "cupti_samples", &releases()[1]);
    work.check(r#"echo 'int puts(const char *); __attribute__((constructor)) void say(void) { puts("own"); }' > nvperf.c"#);
    work.check("gcc -shared -fPIC nvperf.c -o cupti/lib/libnvperf_host.so");
    let is_loaded = |flags: &str| text(&work.trace(flags, "./app").0.stdout).contains("own");
    assert!(is_loaded(&sampling_flags(4096)) && !is_loaded(""));
}

fn whatever_goes_wrong(work: &Work) {
    build_on_double(work, "cupti_samples", &releases()[1]);
    let with = |setting| work.trace(&sampling_flags(4096), &format!("env {setting}=1 ./app")).1;
    let denied = with("DENIED");
    assert!(denied.warnings().contains("NVreg_RestrictProfilingToAdminUsers=0"));
    assert_eq!(denied.counts("KERNEL_DISPATCH").len(), 2);
    assert!(with("TWO_CONTEXTS").warnings().contains("one context at a time"));
    assert!(with("SILENT").warnings().contains("gave no PC samples"));
    assert_eq!(with("DROPPED").lost(), 33);
    assert_eq!(profile(&with("KILLED"))["samples"], 5100);

    let by_time = "--pc-sampling-beta-enabled --pc-sampling-method host_trap \
        --pc-sampling-unit time --pc-sampling-interval 10";
    let (output, report) = work.trace(by_time, "./app");
    assert_eq!(text(&output.stdout), "period 14\n");
    assert!(report.warnings().contains("every 16384 cycles, and not by host trap every 10 µs"));
    assert_eq!(profile(&report)["samples"], 5107);
}
