//! The collector on HIP's tracer hook, with AMD's real runtime on a null driver. `known.c` states the counts.

use std::collections::{BTreeMap, BTreeSet};

use longpole_trace::{Detail, Domain, Span, Trace};
use serde_json::Value;

use crate::support::{MILLISECOND, RECORDING, Report, Work, messages, need_commands, tool};

crate::tests![
    calls_and_work_are_exact_in_every_format,
    the_path_crosses_to_the_gpu_and_back,
    kinds_of_memory_and_graphs,
    two_gpus_in_any_order,
    threads_forks_and_endings,
    a_library_that_is_opened_privately,
    rarer_calls_are_read_from_the_header,
    another_tracer_is_named,
    an_empty_capture_is_explained,
    declarations_are_those_of_amds_headers,
    doctor_tests_the_collector,
    the_ceilings_kernels_compile,
];

const BYTES: u64 = 4 << 20;
const FILL: &str = "fill(float*, float)";
const SCALE: &str = "void physics::scale<float>(float*, float)";
const REVERSE: &str = "reverse(float*, float)";
pub const ON_NULL_DRIVER: &str = "LD_PRELOAD=$PWD/libnull_driver.so";

pub fn build(work: &Work) {
    need_commands(&["gcc"]);
    work.check(&format!("$SOURCES/amd/build.sh {}", tool("hip")));
}

#[track_caller]
fn trace(work: &Work, variables: &str, flags: &str, program: &str) -> Report {
    let output = work
        .run(&format!("export {ON_NULL_DRIVER} {variables}; {}", Work::trace_line(flags, program)));
    assert!(output.stdout == b"ok\n" || program.ends_with("kill"), "{}", messages(&output));
    let report = work.report(RECORDING);
    assert_eq!(report.lost(), 0, "{}", report.warnings());
    report
}

fn spans_of(work: &Work, domain: Domain) -> (Trace, Vec<(Span, Detail)>) {
    let (trace, mut spans) = work.spans(RECORDING);
    spans.retain(|(span, _)| trace.catalog.names[span.name].domain == domain);
    (trace, spans)
}

fn peaks(report: &Report) -> BTreeMap<&str, [u64; 2]> {
    let figures = |row: &Value| ["peak_bytes", "live_bytes"].map(|key| row[key].as_u64().unwrap());
    report.list("memory").iter().map(|row| (row["agent"].as_str().unwrap(), figures(row))).collect()
}

fn check_basic(report: &Report, source: &str) {
    let calls = [
        ("hipDeviceSynchronize", 1),
        ("hipFree", 2),
        ("hipHostFree", 2),
        ("hipHostMalloc", 2),
        ("hipLaunchKernel", 10),
        ("hipMalloc", 2),
        ("hipMemcpy", 2),
        ("hipMemcpyAsync", 2),
        ("hipMemset", 1),
        ("hipModuleGetFunction", 1),
        ("hipModuleLaunchKernel", 1),
        ("hipModuleLoadData", 1),
        ("hipModuleUnload", 1),
        ("hipSetDevice", 1),
        ("hipStreamCreate", 3),
        ("hipStreamDestroy", 3),
        ("hipStreamSynchronize", 3),
    ];
    assert_eq!(report.counts("HIP_API"), calls.into(), "{source}");
    assert_eq!(
        report.counts("KERNEL_DISPATCH"),
        [(FILL, 5), (SCALE, 5), (REVERSE, 1)].into(),
        "{source}"
    );
    let copies = [("MEMORY_COPY_DEVICE_TO_HOST", 2), ("MEMORY_COPY_HOST_TO_DEVICE", 2)];
    assert_eq!(report.counts("MEMORY_COPY"), copies.into(), "{source}");
    let changes = [("MEMORY_ALLOCATION_ALLOCATE", 4), ("MEMORY_ALLOCATION_FREE", 4)];
    assert_eq!(report.counts("MEMORY_ALLOCATION"), changes.into(), "{source}");
    assert_eq!(
        peaks(report),
        [("CPU 0", [2 * BYTES, 0]), ("GPU 0", [2 * BYTES, 0])].into(),
        "{source}"
    );
}

fn calls_and_work_are_exact_in_every_format(work: &Work) {
    build(work);
    let report = trace(work, "", "-r --sample 0 -f csv json pftrace otf2 rocpd", "./known basic");
    check_basic(&report, RECORDING);
    assert!(report.warnings().contains("does not show calls of RCCL"), "{}", report.warnings());
    for files in [
        "run_*.csv",
        "run_results.json",
        "run_results.pftrace",
        "run_results.otf2",
        "run_results.db",
    ] {
        check_basic(&work.report(files), files);
    }

    let (trace, kernels) = spans_of(work, Domain::Kernel);
    let mut by_stream = BTreeMap::<_, u32>::new();
    for (span, detail) in &kernels {
        assert_eq!(
            (detail.grid(), detail.workgroup()),
            (Some([64 * 256, 1, 1]), Some([256, 1, 1]))
        );
        assert!(span.duration_ns().abs_diff(200_000) < 1000, "the driver's kernels take 200 us");
        *by_stream.entry(trace.catalog.lanes[span.lane].number).or_default() += 1;
    }
    assert_eq!(by_stream, [(0, 2), (1, 2), (2, 3), (3, 4)].into());
    for domain in [Domain::MemoryCopy, Domain::MemorySet, Domain::MemoryAllocation] {
        assert!(
            spans_of(work, domain).1.iter().all(|(_, detail)| detail.bytes == Some(BYTES)),
            "{domain:?}"
        );
    }
    let (trace, calls) = spans_of(work, Domain::HipApi);
    let arguments = |function: &str| {
        let (_, detail) =
            calls.iter().find(|(span, _)| trace.catalog.names[span.name].name == function).unwrap();
        let all =
            detail.arguments.iter().flatten().filter(|it| !it.value.to_string().starts_with("0x"));
        all.map(|it| format!("{}={}", it.name, it.value)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(arguments("hipMemcpyAsync"), "sizeBytes=4194304 kind=1");
    assert_eq!(
        arguments("hipLaunchKernel"),
        "numBlocks={z=1, y=1, x=64} dimBlocks={z=1, y=1, x=256} sharedMemBytes=0"
    );
    assert_eq!(arguments("hipSetDevice"), "deviceId=99");
    let launches: BTreeSet<_> = calls.iter().map(|(_, detail)| detail.correlation).collect();
    assert!(kernels.iter().all(|(_, detail)| launches.contains(&detail.correlation)));

    let json: Value = serde_json::from_str(&work.check("cat run_results.json")).unwrap();
    let records = &json["rocprofiler-sdk-tool"][0]["buffer_records"];
    assert_eq!(records["memory_copy"][0]["bytes"], BYTES);
    assert_eq!(records["hip_api"][0]["args"][1]["value"], "4194304");
    assert!(work.check("cat run_agent_info.csv").contains("\"gfx90a\""));
}

fn the_path_crosses_to_the_gpu_and_back(work: &Work) {
    build(work);
    trace(
        work,
        "NULL_DRIVER_KERNEL_US=50000",
        "--sample 0 --function-include _on_host",
        "./known events",
    );
    let path = |flags: &str| -> Value {
        serde_json::from_str(
            &work.check(&format!("$LONGPOLE path {RECORDING} --format json {flags}")),
        )
        .unwrap()
    };
    let whole = path("");
    let on_path_ms = |name: &str| {
        let entries =
            whole["entries"].as_array().unwrap().iter().filter(|entry| entry["name"] == name);
        (entries.map(|entry| entry["on_path_ns"].as_u64().unwrap()).sum::<u64>() + MILLISECOND / 2)
            / MILLISECOND
    };
    assert_eq!([FILL, SCALE, REVERSE].map(on_path_ms), [50, 50, 150]);
    assert!(on_path_ms("prepare_on_host") >= 20 && on_path_ms("finish_on_host") >= 20);
    // Only the stream's wait for an event puts this kernel before the next.
    let faster = path("--what-if '^fill=2x'");
    let won_ns =
        faster["elapsed_ns"].as_u64().unwrap() - faster["what_if"]["elapsed_ns"].as_u64().unwrap();
    assert!(won_ns.abs_diff(25 * MILLISECOND) < MILLISECOND, "{won_ns}");
}

fn kinds_of_memory_and_graphs(work: &Work) {
    build(work);
    let report = trace(work, "", "", "./known virtual");
    let changes = [("ALLOCATE", 2), ("FREE", 2), ("VMEM_ALLOCATE", 1), ("VMEM_FREE", 1)];
    for (change, count) in changes {
        assert_eq!(
            report.figure("MEMORY_ALLOCATION", &format!("MEMORY_ALLOCATION_{change}"), "calls"),
            count
        );
    }
    assert_eq!(peaks(&report), [("GPU 0", [BYTES, 0])].into());
    assert_eq!(report.warnings(), "[]");
    assert_eq!(
        trace(work, "", "", "./known graph").counts("KERNEL_DISPATCH"),
        [(FILL, 5), (SCALE, 10)].into()
    );
    let report = trace(work, "", "--hip-trace --kernel-trace", "./known brief_graphs");
    assert_eq!(report.counts("KERNEL_DISPATCH"), [(FILL, 20), (SCALE, 40)].into());
    assert_eq!(report.counts("HIP_API")["hipGraphExecDestroy"], 20);
}

fn two_gpus_in_any_order(work: &Work) {
    build(work);
    for (order, [first, second]) in
        [("", ["GPU 0", "GPU 1"]), ("ROCR_VISIBLE_DEVICES=1,0", ["GPU 1", "GPU 0"])]
    {
        let report = trace(work, &format!("NULL_DRIVER_GPUS=2 {order}"), "", "./known two_gpus");
        assert_eq!(report.warnings(), "[]");
        let (trace, spans) = work.spans(RECORDING);
        let label = |agent: Option<_>| trace.catalog.agents[agent.unwrap()].label();
        let of = |name: &'static str| {
            spans
                .iter()
                .filter(|(span, _)| trace.catalog.names[span.name].name == name)
                .collect::<Vec<_>>()
        };
        let gpus = |name| {
            of(name)
                .iter()
                .map(|(span, _)| label(trace.catalog.lanes[span.lane].agent))
                .collect::<Vec<_>>()
        };
        assert_eq!(
            (gpus(FILL), gpus(SCALE)),
            (vec![first.to_string(); 2], vec![second.to_string(); 3])
        );
        let (_, copy) = of("MEMORY_COPY_DEVICE_TO_DEVICE")[0];
        assert_eq!([label(copy.source_agent), label(copy.agent)], [first, second]);
        assert_eq!(label(of("MEMORY_ALLOCATION_ALLOCATE")[0].1.agent), first);
    }
}

fn threads_forks_and_endings(work: &Work) {
    build(work);
    let kernels = [
        ("threads", &[(SCALE, 100)][..]),
        ("fork", &[(FILL, 2), (SCALE, 3)]),
        ("unsynced", &[(FILL, 10)]),
        ("kill", &[(FILL, 3)]),
        ("timed", &[(FILL, 7)]),
        ("timed_exit", &[(FILL, 7)]),
        ("timed_kill", &[(FILL, 7)]),
    ];
    for (scenario, expected) in kernels {
        let report = trace(work, "", "", &format!("./known {scenario}"));
        assert_eq!(report.warnings().contains("may be missing"), scenario.ends_with("kill"));
        assert_eq!(
            report.counts("KERNEL_DISPATCH"),
            expected.iter().copied().collect(),
            "{scenario}"
        );
    }
}

fn a_library_that_is_opened_privately(work: &Work) {
    build(work);
    let program = format!("./opens_hip {}", tool("hip/lib/libamdhip64.so"));
    let report = trace(work, "", "--kernel-trace", &program);
    assert_eq!(report.counts("KERNEL_DISPATCH"), [(FILL, 3)].into());
    assert_eq!(report.list("domains").len(), 1);
    let report = trace(work, "", "--memory-copy-trace", "./known basic");
    assert_eq!(
        (report.list("domains").len(), &report.domain("MEMORY_COPY")["calls"]),
        (2, &4.into())
    );

    // With no driver, calls fail and are recorded all the same.
    let (_, report) = work.trace("--hip-trace", &program);
    assert_eq!(report.counts("HIP_API"), [("hipMalloc", 1)].into());
}

fn rarer_calls_are_read_from_the_header(work: &Work) {
    build(work);
    let (hip, headers) = (tool("hip"), tool("rocm-include"));
    work.check(&format!("mkdir -p rocm/lib && cp {hip}/lib/libamdhip64.so.6 rocm/lib && ln -s {headers} rocm/include"));
    trace(
        work,
        "",
        "--hip-trace",
        &format!("env LD_LIBRARY_PATH=$PWD/rocm/lib:{hip}/lib ./known virtual"),
    );
    let (trace, calls) = spans_of(work, Domain::HipApi);
    let call =
        calls.iter().find(|(span, _)| trace.catalog.names[span.name].name == "hipMemSetAccess");
    let arguments = call.unwrap().1.arguments.as_ref().unwrap();
    let numbers =
        [1, 3].map(|place| format!("{}={}", arguments[place].name, arguments[place].value));
    assert_eq!(numbers, ["size=4194304", "count=1"]);

    let report = self::trace(work, "", "--hip-compiler-trace", "./known chevrons");
    let calls = [("__hipPopCallConfiguration", 1), ("__hipPushCallConfiguration", 1)];
    assert_eq!(report.counts("HIP_API"), calls.into());
}

fn another_tracer_is_named(work: &Work) {
    build(work);
    let tracer = "#include <dlfcn.h>\nstatic int decline(void) { return -1; }\n__attribute__((constructor)) static void start(void) {\n\
        ((void (*)(void *))dlsym(RTLD_DEFAULT, \"hipRegisterTracerCallback\"))(decline); }";
    std::fs::write(work.path("tracer.c"), tracer).unwrap();
    work.check("gcc -D_GNU_SOURCE -shared -fPIC tracer.c -o tracer.so");
    let report =
        trace(work, "", "", "sh -c 'LD_PRELOAD=$LD_PRELOAD:./tracer.so exec ./known unsynced'");
    assert!(report.warnings().contains("another tracer"), "{}", report.warnings());
}

fn an_empty_capture_is_explained(work: &Work) {
    build(work);
    let said = |variables: &str, flags: &str, program: &str| {
        messages(&work.run(&format!("export {variables}; {}", Work::trace_line(flags, program))))
    };
    assert!(!said("A=1", "", "true").contains("no GPU work was recorded"));
    assert!(said("A=1", "--kernel-trace", "true").contains("no process loaded HIP"));
    assert!(said("A=1", "--kernel-trace", "./known unsynced").contains("longpole doctor"));
    assert!(
        said(ON_NULL_DRIVER, "--selected-regions", "./known unsynced")
            .contains("roctxProfilerResume")
    );
}

fn declarations_are_those_of_amds_headers(work: &Work) {
    const TABLE: &str = include_str!("../../../longpole-runtime/src/rocm/hip_calls.txt");
    let mut checks = vec![
        "sizeof(hip_api_data_t) == 1536 - 16 && offsetof(hip_api_data_t, args) == 16".to_string(),
    ];
    for line in TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let words: Vec<_> = line.split(' ').skip(1).collect();
        let sized = |name: &str, size: &str, alignment: &str| {
            format!("sizeof({name}) == {size} && alignof({name}) == {alignment}")
        };
        match line.split_once(':') {
            None if line.starts_with("handles") => {
                checks.extend(words.iter().map(|name| sized(name, "8", "8")))
            }
            None if line.starts_with("numbers") => {
                checks.extend(words.iter().map(|name| sized(name, "4", "4")))
            }
            None => checks.extend(words.chunks(3).map(|it| sized(it[0], it[1], it[2]))),
            Some((_, "")) => {}
            Some((functions, members)) => {
                // As the hook lays them out: a pointer to anything but void is followed by a copy of its target.
                let members: Vec<_> = members
                    .split(';')
                    .map(|member| member.trim().rsplit_once(' ').unwrap())
                    .collect();
                let spelled = |&(declared, name): &(&str, &str)| {
                    let target = declared
                        .trim_start_matches("const ")
                        .strip_suffix('*')
                        .filter(|it| *it != "void");
                    format!(
                        "{declared} {name}; {}",
                        target.map(|it| format!("{it} {name}_copy;")).unwrap_or_default()
                    )
                };
                let ours = members.iter().map(spelled).collect::<String>();
                for function in functions.split(' ') {
                    let theirs = format!("decltype(hip_api_data_t::args.{function})");
                    let same = |(_, name): &(&str, &str)| {
                        format!(
                            "offsetof(Ours, {name}) == offsetof({theirs}, {name}) && sizeof(Ours::{name}) == sizeof({theirs}::{name})"
                        )
                    };
                    let all = members.iter().map(same).collect::<Vec<_>>().join(" && ");
                    checks.push(format!("[] {{ struct Ours {{ {ours} }}; return {all}; }}()"));
                }
            }
        }
    }
    assert!(checks.len() > 120);
    let includes = [
        "stddef.h",
        "hip/hip_runtime_api.h",
        "hip/hip_deprecated.h",
        "hip/amd_detail/hip_prof_str.h",
    ];
    let lines = includes
        .iter()
        .map(|name| format!("#include <{name}>\n"))
        .chain(checks.iter().map(|it| format!("static_assert({it});\n")));
    std::fs::write(work.path("checks.cpp"), lines.collect::<String>()).unwrap();
    need_commands(&["g++"]);
    work.check(&format!(
        "g++ -std=c++20 -fsyntax-only -D__HIP_PLATFORM_AMD__ -I{} checks.cpp",
        tool("rocm-include")
    ));
}

fn doctor_tests_the_collector(work: &Work) {
    build(work);
    let found = work.check(&format!(
        "{ON_NULL_DRIVER} ROCM_PATH={} $LONGPOLE doctor --format csv",
        tool("hip")
    ));
    for words in [
        "node 1 is a gfx90a with 104 CUs",
        "libamdhip64.so.6.3",
        "the collector is HIP's tracer hook",
        "2 of 2 copies",
    ] {
        assert!(found.contains(words), "{found}");
    }
}

/// The null driver runs nothing, so each kernel that HIP has compiled and launched takes no time.
fn the_ceilings_kernels_compile(work: &Work) {
    build(work);
    for (version, architecture, kernels) in [("9.0.10", "gfx90a", 12), ("9.4.2", "gfx942", 13)] {
        let specs = [["gpu_arch", architecture], ["cu_per_gpu", "104"]];
        let question = serde_json::json!({"Ceilings": {"device": 0, "specs": specs}});
        let answer = work.check(&format!(
            "{ON_NULL_DRIVER} HSA_OVERRIDE_GFX_VERSION={version} ROCM_PATH={} $LONGPOLE probe '{question}'",
            tool("hip")
        ));
        // On a busy machine, some may seem to take long enough.
        let measured = answer.matches("Bw\",").count() + answer.matches("ps\",").count();
        assert_eq!(answer.matches("too fast to be true").count() + measured, kernels, "{answer}");
    }
}
