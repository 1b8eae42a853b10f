//! Every flag of rocprofv3 changes something, or says why it does not.

use std::collections::BTreeSet;

use crate::support::{Work, messages, text};

crate::tests![
    no_flag_is_ignored_in_silence,
    wide_flags_cover_their_domains,
    booleans_take_every_form,
    agents_are_numbered_in_three_ways,
    mistakes_are_refused_before_the_program_runs,
];

const SAMPLING: &str = "--pc-sampling-beta-enabled --pc-sampling-method host_trap --pc-sampling-unit time --pc-sampling-interval 1";

/// What each flag needs beside it, the flags, and a line of the settings that only then is there.
#[rustfmt::skip]
const EFFECTS: &[(&str, &[&str], &str)] = &[
    ("", &["-i jobs.txt", "--input jobs.txt"], r#"counters = [["IN_FILE"]]"#),
    ("", &["-o x", "--output-file x"], r#"raw_output_file = "x""#),
    ("", &["-d x", "--output-directory x"], r#"raw_output_path = "x""#),
    ("", &["-f OTF2", "--output-format csv otf2", "--output-format csv, otf2"], "otf2_output = true"),
    ("", &["--output-config"], "output_config_file = true"),
    ("--pmc A", &["-E more.yaml", "--extra-counters more.yaml"], r#"extra_counters_contents = "counters:\n""#),
    ("", &["-r", "--runtime-trace", "--hip-trace", "--hip-runtime-trace"], "hip_runtime_api_trace = true"),
    ("", &["-s", "--sys-trace", "--hip-compiler-trace"], "hip_compiler_api_trace = true"),
    ("", &["--hsa-trace", "--hsa-core-trace"], "hsa_core_api_trace = true"),
    ("", &["--hsa-amd-trace"], "hsa_amd_ext_api_trace = true"),
    ("", &["--hsa-image-trace"], "hsa_image_ext_api_trace = true"),
    ("", &["--hsa-finalizer-trace"], "hsa_finalizer_ext_api_trace = true"),
    ("", &["--marker-trace", "--kokkos-trace"], "marker_api_trace = true"),
    ("", &["--kernel-trace"], "kernel_trace = true"),
    ("", &["--memory-copy-trace"], "memory_copy_trace = true"),
    ("", &["--memory-allocation-trace"], "memory_allocation_trace = true"),
    ("", &["--scratch-memory-trace"], "scratch_memory_trace = true"),
    ("", &["--rccl-trace", "--nccl-trace"], "rccl_api_trace = true"),
    ("", &["--rocdecode-trace"], "rocdecode_api_trace = true"),
    ("", &["--rocjpeg-trace", "--nvjpeg-trace"], "rocjpeg_api_trace = true"),
    ("", &["--pmc A,B C:device=1", "--pmc 'A B' A C:device=1"], r#"counters = [["A","B","C:device=1"]]"#),
    (SAMPLING, &["--pc-sampling-unit Cycles"], r#"pc_sampling_unit = "cycles""#),
    (SAMPLING, &["--pc-sampling-method stochastic"], r#"pc_sampling_method = "stochastic""#),
    (SAMPLING, &["--pc-sampling-interval 1048576"], "pc_sampling_interval = 1048576"),
    ("-r", &["--stats"], "stats = true"),
    ("-r", &["-S", "--summary"], "summary = true"),
    ("-r", &["-D", "--summary-per-domain"], "summary_per_domain = true"),
    ("-r", &["--summary-groups 'A|B' C"], r#"summary_groups = ["A|B","C"]"#),
    ("-r -S", &["--summary-output-file STDOUT"], r#"summary_file = "stdout""#),
    ("-r -S", &["-u msec", "--summary-units msec"], r#"summary_unit = "msec""#),
    ("", &["-M", "--mangled-kernels"], "demangle = false"),
    ("", &["-T", "--truncate-kernels"], "truncate = true"),
    ("", &["--kernel-rename", "--kokkos-trace"], "kernel_rename = true"),
    ("--pmc A", &["--kernel-include-regex a.b"], r#"kernel_filter_include = "a.b""#),
    ("--pmc A", &["--kernel-exclude-regex a.b"], r#"kernel_filter_exclude = "a.b""#),
    ("--pmc A", &["--kernel-iteration-range '[1, [3-5]]' 9"], r#"kernel_filter_range = ["1-1","3-5","9-9"]"#),
    ("", &["-P 0:1:1 2:0.5:0", "--collection-period 2:.5:0"], r#"{"delay":2000000000,"duration":500000000,"repeat":0}"#),
    ("-P 1:2:3", &["--collection-period-unit usec"], r#"{"delay":1000,"duration":2000,"repeat":3}"#),
    ("", &["--selected-regions"], "selected_regions = true"),
    ("-f pftrace", &["--group-by-queue"], "group_by_queue = true"),
    ("", &["--preload liba.so libb.so"], "LD_PRELOAD=liba.so:libb.so"),
    ("", &["--rocm-root ."], "librocprofiler-sdk.so\n"),
    ("--rocm-root .", &["--sdk-soversion 1"], "librocprofiler-sdk.so.1\n"),
    ("--rocm-root .", &["--sdk-version 1.0.0", "--readlink", "--realpath"], "librocprofiler-sdk.so.1.0.0\n"),
    ("-f csv", &["-A absolute", "--agent-index=absolute"], r#"agent_index = "absolute""#),
    ("", &["--disable-signal-handlers"], "enable_signal_handlers = false"),
    ("-f csv", &["--minimum-output-data 2"], "minimum_output_bytes = 2048"),
];

/// Some of these lack only what the list above gives them.
const IDLE: &str = "--perfetto-backend inprocess, --perfetto-buffer-size 1, --perfetto-buffer-fill-policy ring_buffer, \
    --perfetto-shmem-size-hint 1, --suppress-marker-preload, --benchmark-mode execution-profile, --readlink, --realpath, \
    --kernel-include-regex a, --kernel-exclude-regex a, --kernel-iteration-range 1, --extra-counters more.yaml, --pmc, \
    --pc-sampling-beta-enabled, --collection-period-unit min, --summary-units sec, --summary-output-file x, \
    --group-by-queue, --agent-index absolute, --profile-mpi-ranks 0";

const REFUSED: &str = "--att, --advanced-thread-trace, --att-library-path a b, --att-target-cu 1, --att-simd-select 0xF, \
    --att-buffer-size 9, --att-shader-engine-mask 0x1, --att-gpu-index 0, --att-perfcounters A, --att-perfcounter-ctrl 1, \
    --att-activity 8, --att-serialize-all, --att-consecutive-kernels 2, --perfetto-backend system, -p 1, --pid 1, --attach 1, \
    --attach-sync-output, --kfd-trace, --kfd-page-migration-trace, --kfd-page-mapping-trace, --kfd-queue-trace, \
    --kfd-dropped-events-trace, --hip-graph-trace, --hip-event-trace, --rocshmem-trace, --hipfile-trace, --ompt-trace, \
    --spm A, --spm-sample-interval 1, --spm-sample-interval-unit x, --spm-beta-enabled";

fn settings(work: &Work, tool: &str, flags: &str) -> String {
    let output = work.run(&format!("{tool} --echo --log-level info {flags} -- ./app \"it's\" -S"));
    assert_eq!(text(&output.stdout), "command: ['./app', \"it's\", '-S']\n", "{flags}: {output:?}");
    text(&output.stderr)
}

fn no_flag_is_ignored_in_silence(work: &Work) {
    work.check("ln -s $LONGPOLE rocprofv3; echo pmc: IN_FILE > jobs.txt; echo counters: > more.yaml; mkdir lib; cd lib; touch librocprofiler-sdk.so.1.0.0; for end in so so.1; do ln -s librocprofiler-sdk.so.1.0.0 librocprofiler-sdk.$end; done");
    // A domain of its own turns off `trace`'s defaults.
    for tool in ["./rocprofv3", "$LONGPOLE trace --wait-trace"] {
        for (beside, all, line) in EFFECTS {
            assert!(!settings(work, tool, beside).contains(line), "{line}");
            for flags in *all {
                let settings = settings(work, tool, &format!("{beside} {flags}"));
                assert!(
                    settings.contains(line) && !settings.contains("no effect"),
                    "{flags}: {settings}"
                );
            }
        }
        for flags in IDLE.split(", ") {
            let remark = format!("{} has no effect: ", flags.split(' ').next().unwrap());
            assert_eq!(settings(work, tool, flags).matches(&remark).count(), 1, "{flags}");
        }
        for flags in REFUSED.split(", ") {
            let output = work.run(&format!("{tool} -r {flags} -- echo ran"));
            assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{flags}");
            assert!(messages(&output).contains(" is not supported: longpole "), "{output:?}");
        }
        for flag in ["-v", "--version"] {
            assert!(work.check(&format!("{tool} {flag}")).contains(" version: 1.0.0\n"));
        }
        // The chosen library is an empty file.
        for flag in ["-L", "--list-avail"] {
            let output = work.run(&format!("{tool} {flag} --rocm-root ."));
            assert!(
                !output.status.success() && messages(&output).contains("lib/librocprofiler-sdk.so"),
                "{output:?}"
            );
        }
    }
}

fn wide_flags_cover_their_domains(work: &Work) {
    work.check("ln -s $LONGPOLE rocprofv3");
    let work_on_gpu = "kernel memory_copy memory_allocation marker_api";
    let libraries = "scratch_memory rccl_api rocdecode_api rocjpeg_api";
    let (hip, own) = ("cuda hip_runtime_api", "wait mpi");
    let hsa = "hsa_core_api hsa_amd_ext_api hsa_image_ext_api hsa_finalizer_ext_api";
    let (link, trace) = ("./rocprofv3", "$LONGPOLE trace");
    for (tool, flags, expected) in [
        (link, "", &[][..]),
        (link, "-r", &[work_on_gpu, libraries, hip]),
        (link, "-s", &[work_on_gpu, libraries, hip, hsa, "hip_compiler_api"]),
        (
            link,
            "-s --hsa-trace=no --hip-trace no --hsa-amd-trace",
            &[work_on_gpu, libraries, "hsa_amd_ext_api"],
        ),
        (link, "--kokkos-trace", &["kokkos marker_api"]),
        (trace, "", &[work_on_gpu, own, "cuda"]),
        (trace, "--pmc A --kokkos-trace", &[work_on_gpu, own, "cuda kokkos"]),
        (trace, "-r", &[work_on_gpu, own, libraries, hip]),
        (trace, "-s --cuda-trace=no", &[work_on_gpu, own, libraries]),
        (trace, "--hip-trace", &[hip, "hip_compiler_api"]),
        (
            trace,
            "--hsa-trace --hsa-core-trace=no --hsa-image-trace=no",
            &["hsa_amd_ext_api hsa_finalizer_ext_api"],
        ),
    ] {
        let settings = settings(work, tool, flags);
        let found: BTreeSet<_> =
            settings.lines().filter_map(|line| line.trim().strip_suffix("_trace = true")).collect();
        assert_eq!(
            found,
            expected.iter().flat_map(|names| names.split(' ')).collect(),
            "{tool} {flags}"
        );
    }
}

fn booleans_take_every_form(work: &Work) {
    work.check("ln -s $LONGPOLE rocprofv3");
    for (words, value) in [("y YES t True on 1", true), ("n No F false OFF 0", false)] {
        for word in words.split(' ') {
            for form in ["--truncate-kernels=", "--truncate-kernels ", "-T ", "-T=", "-T"] {
                let settings = settings(work, "./rocprofv3", &format!("{form}{word} --att no"));
                assert!(settings.contains(&format!("truncate = {value}")), "{form}{word}");
            }
        }
    }
    // With no separator, this word is still the program.
    assert_eq!(work.run("$LONGPOLE trace --marker-trace false").status.code(), Some(1));
}

fn agents_are_numbered_in_three_ways(work: &Work) {
    let agents = "Node_Id,Logical_Node_Id,Agent_Type\n0,0,CPU\n5,1,GPU\n";
    let kernels = "Kind,Agent_Id,Queue_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n\
        KERNEL_DISPATCH,Agent 1,1,fill,10,20\n";
    std::fs::write(work.path("in_agent_info.csv"), agents).unwrap();
    std::fs::write(work.path("in_kernel_trace.csv"), kernels).unwrap();
    for (index, label) in
        [("absolute", "Agent 5"), ("relative", "Agent 1"), ("type-relative", "GPU 0")]
    {
        work.check(&format!("$LONGPOLE export in_* -A {index} -f csv -o out"));
        let cell = work.check("tail -n 1 out_kernel_trace.csv | cut -d, -f2");
        assert_eq!(cell, format!("\"{label}\"\n"));
    }
}

fn mistakes_are_refused_before_the_program_runs(work: &Work) {
    work.check("ln -s $LONGPOLE rocprofv3");
    for (flags, words) in [
        ("--kernel-tra", "--kernel-trace"),
        ("--kernel-trace maybe", "'maybe' is no flag"),
        ("--kernel-trace=maybe", "boolean"),
        ("-r -P 1:2", "DELAY:TIME:N"),
        ("-r -P 1:nan:1", "DELAY:TIME:N"),
        ("--pmc A+B", "no counter's name"),
        ("--pmc A --kernel-iteration-range 5-3", "'5-3' is no launch"),
        ("--pmc A --kernel-include-regex '('", "unclosed group"),
        ("--pc-sampling-beta-enabled --pc-sampling-unit time", "all three"),
        (&SAMPLING[27..], "--pc-sampling-beta-enabled"),
        ("-r --profile-mpi-ranks 3-1", "0-3,8"),
    ] {
        let output = work.run(&format!("./rocprofv3 {flags} -- echo ran"));
        assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{flags}: {output:?}");
        assert!(messages(&output).contains(words), "{flags}: {}", messages(&output));
    }
    assert!(messages(&work.run("./rocprofv3 -r")).contains("no program was given"));
}
