//! Finding and starting the SDK must never cost the program its life, or another profiler its place.

use super::{ONE, Script, install, trace};
use crate::support::{Work, text};

crate::tests![
    the_sdk_beside_the_programs_rocm_is_used,
    without_a_usable_sdk_the_program_still_runs,
    other_clients_keep_working,
];

fn prepare(work: &Work) {
    install(work, ONE);
    Script::of_one_gpu().launch(1, 1, 0).save(work);
}

/// Checks what the program prints, how many kernels are recorded, and that the one warning, if any, has that text.
#[track_caller]
fn expect(
    work: &Work,
    (variables, program): (&str, &str),
    printed: &str,
    kernels: u64,
    warning: &str,
) {
    let (output, report) = trace(work, variables, "--kernel-trace", program);
    assert!(output.status.success(), "{output:?}");
    assert_eq!(text(&output.stdout).lines().collect::<Vec<_>>().join("; "), printed);
    assert_eq!(report.figure("KERNEL_DISPATCH", "first", "calls"), kernels);
    let warnings = report.warnings();
    assert!(
        if warning.is_empty() {
            !warnings.contains("rocprofiler")
        } else {
            warnings.contains(warning)
        },
        "{warnings}"
    );
}

fn the_sdk_beside_the_programs_rocm_is_used(work: &Work) {
    prepare(work);
    assert_eq!(work.check("./player"), "no SDK\n");
    expect(work, ("", "./player"), "played", 1, "");
    expect(work, ("", "./player_that_opens"), "played", 1, "");
    expect(work, ("LONGPOLE_AMD_COLLECTOR=hook", "./player"), "no SDK", 0, "");
    let chosen = "ROCPROFILER_REGISTER_LIBRARY=$PWD/built/librocprofiler-sdk.so.0";
    work.check("echo broken > rocm/librocprofiler-sdk.so.1");
    expect(work, (chosen, "./player"), "played", 1, "");
}

fn without_a_usable_sdk_the_program_still_runs(work: &Work) {
    prepare(work);
    expect(
        work,
        ("ROCPROFILER_REGISTER_ENABLED=0", "sh -c './player > /dev/null'"),
        "",
        0,
        "Unset ROCPROFILER_REGISTER_ENABLED",
    );
    for (version, named) in
        [("0|4", "is rocprofiler-sdk 0.4.1"), ("2|0", "is rocprofiler-sdk 2.0.1")]
    {
        Script::of_one_gpu().add(&format!("version|{version}")).save(work);
        expect(work, ("", "./player"), "no SDK", 0, named);
    }
    Script::of_one_gpu()
        .add("refuse|rocprofiler_create_buffer|OUT_OF_RESOURCES")
        .launch(1, 1, 0)
        .save(work);
    expect(work, ("", "./player"), "played", 0, "refused to trace (OUT_OF_RESOURCES)");

    work.check("echo broken > rocm/librocprofiler-sdk.so.1");
    expect(work, ("", "./player"), "no SDK", 0, "librocprofiler-sdk.so.1 does not load");
    let chosen = "ROCPROFILER_REGISTER_LIBRARY=$PWD/rocm/librocprofiler-sdk.so.1";
    assert!(!work.run(&format!("{chosen} ./player")).status.success());
    expect(work, (chosen, "./player"), "no SDK", 0, "as ROCPROFILER_REGISTER_LIBRARY names it");

    work.check("rm rocm/librocprofiler-sdk.so.1");
    expect(work, ("", "./player"), "no SDK", 0, "");
    expect(
        work,
        ("LONGPOLE_AMD_COLLECTOR=sdk", "./player"),
        "no SDK",
        0,
        "Install the rocprofiler-sdk package",
    );
}

fn other_clients_keep_working(work: &Work) {
    prepare(work);
    let company = "another client of rocprofiler-sdk";
    expect(
        work,
        ("", "./player_with_tool"),
        "own profiler began; played; own profiler ended",
        1,
        company,
    );
    let both = "own profiler began; forced: 0; played, forced; own profiler ended";
    expect(work, ("", "./player force-early"), both, 1, company);
    expect(
        work,
        ("", "./player force-late"),
        "forced: 16; played",
        1,
        "set LONGPOLE_AMD_COLLECTOR=hook",
    );
    expect(
        work,
        ("", "./player started"),
        "played",
        0,
        "another profiler, such as rocprofv3, had started it",
    );
}
