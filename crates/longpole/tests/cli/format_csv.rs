//! rocprofv3's CSV files, and rocprof v1's.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Report, Work, in_tests, messages, real_trace, tool};

crate::tests![
    real_sets,
    real_statistics_and_peaks,
    excerpts_open_alone_and_together,
    other_csv_files_are_not_traces,
    real_sets_export_as_the_tool_wrote_them,
    python_reads_our_export,
    rocprof_v1,
    bare_quotes_in_names,
    files_saved_again,
    lost_digits,
    damaged_and_cut_rows,
    old_layouts_and_threads,
    agent_numberings,
    sets_and_hosts,
    converted_and_later_files,
];

const CALLS: &str = r#""Domain","Function","Process_Id","Thread_Id","Correlation_Id","Start_Timestamp","End_Timestamp""#;
const ALLOCATIONS: &str = r#""Kind","Operation","Agent_Id","Allocation_Size","Address","Correlation_Id","Start_Timestamp","End_Timestamp""#;
const KERNELS: &str = "Kind,Agent_Id,Thread_Id,Kernel_Name,Start_Timestamp,End_Timestamp";

fn put(work: &Work, name: &str, lines: &[&str]) {
    fs::create_dir_all(work.path(name).parent().unwrap()).unwrap();
    fs::write(work.path(name), lines.join("\n") + "\n").unwrap();
}

/// Without the header.
fn exported_rows(work: &Work, inputs: &str, kind: &str) -> Vec<String> {
    work.check(&format!("rm -rf export; $LONGPOLE export {inputs} -f csv -d export -o out"));
    let file = fs::read_to_string(work.path(&format!("export/out_{kind}.csv"))).unwrap();
    file.lines().skip(1).map(String::from).collect()
}

#[track_caller]
fn healthy_report(work: &Work, inputs: &str) -> Report {
    let report = work.report(inputs);
    assert_eq!((report.lost(), &*report.warnings()), (0, "[]"), "{inputs}");
    report
}

#[track_caller]
fn refusal(work: &Work, inputs: &str) -> String {
    let output = work.run(&format!("$LONGPOLE report {inputs}"));
    assert_eq!(output.status.code(), Some(1), "{inputs}");
    messages(&output)
}

fn domains(report: &Report) -> impl Iterator<Item = &str> {
    report.list("domains").iter().map(|domain| domain["domain"].as_str().unwrap())
}

fn record_counts(report: &Report) -> Value {
    domains(report).map(|domain| (domain, report.counts(domain).values().sum::<u64>())).collect()
}

fn peaks(report: &Report) -> Value {
    let peak =
        |row: &Value| (row["agent"].as_str().unwrap().to_string(), row["peak_bytes"].clone());
    report.list("memory").iter().map(peak).collect()
}

fn real_sets(work: &Work) {
    let sets = json!({
        "llama-decode":
            {"HIP_API": 42665, "MEMORY_COPY": 764, "MEMORY_ALLOCATION": 35, "SCRATCH_MEMORY": 1},
        "markers-alloc": {"MARKER_API": 96, "MEMORY_COPY": 10851, "MEMORY_ALLOCATION": 3841},
        "gemm-down": {"KERNEL_DISPATCH": 21, "MEMORY_COPY": 14},
        "mqa-logits": {"KERNEL_DISPATCH": 532},
        "pftrace-systrace/*.csv": {
            "HSA_API": 681, "HIP_API": 48, "KERNEL_DISPATCH": 1, "MEMORY_COPY": 3, "MEMORY_ALLOCATION": 18
        },
        "counters-kernels": {"KERNEL_DISPATCH": 319},
        "counters-rocm714": {},
        "pc-host-trap": {},
    });
    for (set, counts) in sets.as_object().unwrap() {
        let report = healthy_report(work, &format!("{}/v3-csv-{set}", real_trace("")));
        assert_eq!((&record_counts(&report), report.list("processes").len()), (counts, 1), "{set}");
    }
}

fn real_statistics_and_peaks(work: &Work) {
    let files = [
        ("llama-decode", "llama-q8_0-f16-kv-decode_hip_api", "HIP_API"),
        ("markers-alloc", "aq4-p3-c1339_marker_api", "MARKER_API"),
        ("gemm-down", "down-m8-evicted_memory_copy", "MEMORY_COPY"),
        ("mqa-logits", "discover_kernel", "KERNEL_DISPATCH"),
    ];
    for (set, file, domain) in files {
        let set = real_trace(&format!("v3-csv-{set}"));
        let theirs = fs::read_to_string(format!("{set}/{file}_stats.csv")).unwrap();
        let report = work.report(&set);
        assert_eq!(report.rows(domain).len(), theirs.lines().count() - 1);
        for row in report.rows(domain) {
            let start = format!("\n{},{},{},", row["name"], row["calls"], row["total_ns"]);
            assert!(theirs.contains(&start), "{start}");
        }
    }
    let peaks_of = |set| peaks(&work.report(&format!("{}/v3-csv-{set}", real_trace(""))));
    assert_eq!(peaks_of("llama-decode")["GPU 1"], 15_161_903_616u64);
    assert_eq!(peaks_of("markers-alloc")["GPU 1"], 7_035_953_468u64);
    let old = peaks_of("pftrace-systrace/*.csv");
    assert_eq!(["GPU 0", "CPU 0"].map(|agent| old[agent].as_u64().unwrap() / 1024), [3648, 13888]);
}

fn excerpts_open_alone_and_together(work: &Work) {
    let folder = real_trace("v3-csv-doc-excerpts");
    let mut rows_in_all = 0;
    let rows_exported = |input: &str| {
        work.check(&format!(
            "rm -rf export; $LONGPOLE export {input} -f csv -d export -o out
            rm -f export/out_agent_info.csv export/*_stats.csv; tail -qn+2 export/*"
        ))
        .lines()
        .count()
    };
    for entry in fs::read_dir(&folder).unwrap() {
        let path = entry.unwrap().path().display().to_string();
        if path.ends_with(".csv") && !path.ends_with("_stats.csv") {
            let contents = fs::read_to_string(&path).unwrap();
            let rows = contents.lines().filter(|line| !line.is_empty()).count() - 1;
            healthy_report(work, &path);
            assert_eq!(rows_exported(&path), rows, "{path}");
            rows_in_all += rows;
        }
    }
    healthy_report(work, &folder);
    // The five rows of `hip_compile_trace.csv` are in `hip_trace.csv` too.
    assert_eq!(rows_exported(&folder), rows_in_all - 5);
}

fn other_csv_files_are_not_traces(work: &Work) {
    for file in ["nsys-cloverleaf/cloverleaf_gpu_trace", "kineto-rocm-bert/expected_kernel_summary"]
    {
        assert!(refusal(work, &real_trace(&format!("{file}.csv"))).contains("in no format"));
    }
    for file in ["v3-csv-mqa-logits/discover_kernel_stats", "v1-hip-hsa-matmul/result.stats"] {
        assert!(refusal(work, &real_trace(&format!("{file}.csv"))).contains("holds statistics"));
    }
}

fn real_sets_export_as_the_tool_wrote_them(work: &Work) {
    let sorted_lines = |path: &Path| {
        let mut lines: Vec<_> =
            fs::read_to_string(path).unwrap().split('\n').map(String::from).collect();
        lines.sort();
        lines
    };
    let sets = [
        ("llama-decode", "llama-q8_0-f16-kv-decode"),
        ("markers-alloc", "aq4-p3-c1339"),
        ("gemm-down", "down-m8-evicted"),
        ("mqa-logits", "discover"),
        ("counters-kernels", "564735"),
        ("counters-rocm714", "r"),
        ("pc-host-trap", "r"),
    ];
    for (set, prefix) in sets {
        let folder = real_trace(&format!("v3-csv-{set}"));
        work.check(&format!("$LONGPOLE export {folder} -f csv -d {set} -o {prefix}"));
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            let ours = work.path(set).join(&name);
            let is_same = || sorted_lines(&ours) == sorted_lines(&entry.path());
            assert!(name.ends_with("_stats.csv") || is_same(), "{name}");
        }
    }
    let samples = real_trace("v3-csv-doc-excerpts/pc_sampling_stochastic_debug.csv");
    work.check(&format!("$LONGPOLE export {samples} -f csv -o out"));
    work.check(&format!("cmp {samples} out_pc_sampling_stochastic.csv"));
}

fn check_with_python(work: &Work, inputs: &str) {
    work.check(&format!("rm -rf export; $LONGPOLE export {inputs} -f csv -d export -o out"));
    let script = in_tests("tools/read_csv_set.py");
    let theirs = work.check(&format!("{} {} export", tool("python/bin/python"), script.display()));
    let report = work.report(inputs);
    let of_domain = |domain: &str| {
        let row = |row: &Value| {
            (row["name"].as_str().unwrap().to_string(), json!([row["calls"], row["total_ns"]]))
        };
        let kind = domain.to_lowercase().replace("kernel_dispatch", "kernel");
        (kind, report.rows(domain).iter().map(row).collect::<Value>())
    };
    let ours: Value = domains(&report).map(of_domain).collect();
    assert_eq!(serde_json::from_str::<Value>(&theirs).unwrap(), ours);
    assert_eq!(record_counts(&healthy_report(work, "export")), record_counts(&report));
}

fn python_reads_our_export(work: &Work) {
    check_with_python(work, "$FIXTURES/v1-cuda.longpole");
    check_with_python(work, "$FIXTURES/v1-functions.longpole $FIXTURES/v1-cuda.longpole");
    let row = |name: &str| format!("\"MARKER_CORE_RANGE_API\",\"{name}\",7,7,1,100,200");
    put(work, "in.csv", &[CALLS, &row("a \"b\",\r\nc"), &row(&"long, ".repeat(100_000))]);
    check_with_python(work, "in.csv");
    put(work, "in.json", &[r#"[{"ph":"X","name":"first","pid":1,"tid":1,"ts":0,"dur":5}]"#]);
    check_with_python(work, "in.json");
    put(work, "in.csv", &[CALLS, &row("=1+\0")]);
    assert_eq!(exported_rows(work, "in.csv", "marker_api_trace"), [row(r"'=1+\x00")]);
    for set in ["v3-csv-doc-excerpts", "v3-csv-gemm-down"] {
        check_with_python(work, &real_trace(set));
    }
}

fn rocprof_v1(work: &Work) {
    let header = "Index,KernelName,gpu-id,queue-id,queue-index,pid,tid,grd,wgr,lds,scr,arch_vgpr,\
        accum_vgpr,sgpr,wave_size,sig,obj,SQ_WAVES,TCC_HIT[0]";
    let row = "3,\"k(int, int)\",1,2,0,70,71,4096,64,512,0,8,4,16,64,0x0,0x7f00,64,0.25";
    put(work, "untimed.csv", &[header, row]);
    let start = r#",3,"Agent 0",2,70,71,4096,,"k(int, int)",64,512,0,8,4,16"#;
    assert_eq!(
        exported_rows(work, "untimed.csv", "counter_collection"),
        [r#""SQ_WAVES",64.000000"#, r#""TCC_HIT[0]",2.50000000e-01"#]
            .map(|it| format!("{start},{it},,"))
    );
    put(work, "bare.csv", &["Index,KernelName,gpu-id,queue-id,pid,tid", "0,k,0,0,70,70"]);
    assert!(refusal(work, "bare.csv").contains("--timestamp on"));

    let report = healthy_report(work, &real_trace("v1-hip-hsa-matmul/result.csv"));
    assert_eq!(report.figure("KERNEL_DISPATCH", "mat_mult", "total_ns"), 375_040);
    assert_eq!(report.list("processes")[0]["pid"], 7214);
}

fn bare_quotes_in_names(work: &Work) {
    let names = [
        r#"say "hi""#,
        r#""quoted""#,
        r#"{"a":"b","c":[1,2]}"#,
        r#"a","b"#,
        "5\" disk\nsecond, line",
        "ends in a quote\"\nand goes on",
        "\"",
        "",
    ];
    let rows = names.map(|name| format!("\"MARKER_CORE_API\",\"{name}\",7,7,1,100,200"));
    put(work, "in.csv", &[CALLS, &rows.join("\n")]);
    let expected: BTreeMap<_, _> = names.map(|name| (name, 1)).into();
    assert_eq!(healthy_report(work, "in.csv").counts("MARKER_API"), expected);
}

fn files_saved_again(work: &Work) {
    let row = r#""HIP_RUNTIME_API_EXT","f<1, 2>",1234,1234,4000,1000000123,1000005000"#;
    let bare = CALLS.replace('"', "");
    let semicolons = bare.replace(',', ";");
    let files = [
        format!("\u{feff}{CALLS}\r\n\r\n{row}\r\n,,,,,,\r\n"),
        format!("{CALLS}\r{row}\r"),
        format!("{CALLS}\n{row}"),
        format!("{bare}\n{}\n", row.replace('"', "")),
        format!("{CALLS},,\n{},,\n", row.replace(",1", " , 1")),
        format!("sep=;\n{semicolons}\nHIP_API;f<1, 2>;1.234;1.234;4.000;1.000.000.123;1.000.005.000\n"),
        format!("Run 3\n\n{semicolons}\nhip_api;f<1, 2>;1234,0;1234;4000,00;1000000123;1,000005000E+09\n"),
        format!("{bare}\nHIP_API,\"f<1, 2>\",1234.0,1234,\"4,000\",1000000123.0,\"1,000,005,000\"\n"),
        "end timestamp\tSTART_TIMESTAMP\tnote\tcorrelation_id\tthread_id\tprocess_id\tfunction\tdomain\n\
            1000005000\t1000000123\tslow\t4000\t1234\t1234\tf<1, 2>\tHIP_API\n"
            .into(),
    ];
    for file in files {
        fs::write(work.path("in.csv"), &file).unwrap();
        healthy_report(work, "in.csv");
        assert_eq!(exported_rows(work, "in.csv", "hip_api_trace"), [row], "{file}");
    }
}

fn lost_digits(work: &Work) {
    put(work, "in.csv", &[CALLS, "HIP_API,f,1,1,1,5,6", "HIP_API,f,1,1,2,1.23457E+15,1.23457E+15"]);
    let message = refusal(work, "in.csv");
    assert!(message.contains("in.csv: line 3, column Start_Timestamp"), "{message}");
    assert!(message.contains("digits were lost"), "{message}");

    let with_step = |header: &str, step: u64| {
        let times = (0..30).map(|row| 1_234_567_000_000_000 + row * step);
        let rows: Vec<_> = times.map(|time| format!("HIP_API,f,1,1,1,{time},{time}")).collect();
        put(work, "in.csv", &[header, &rows.join("\n")]);
    };
    with_step(&CALLS.replace('"', ""), 130);
    assert!(refusal(work, "in.csv").contains("rounded to 15 digits"));
    // A clock that counts microseconds, and a moment of one that ticks every 10 ns.
    with_step(&CALLS.replace('"', ""), 13_000);
    healthy_report(work, "in.csv");
    with_step(CALLS, 130);
    healthy_report(work, "in.csv");
}

fn damaged_and_cut_rows(work: &Work) {
    let good = r#""HIP_API","f",1,1,1,1000,2000"#;
    let bad = [r#""HIP_API","f",1,1"#, r#""HIP_API","f"#, r#""HIP_API","f",1,1,1,soon,2000"#];
    for bad in bad.into_iter().chain([&*format!("{good}{good}"), "Total,,2,2,2,2000,4000"]) {
        put(work, "in.csv", &[CALLS, good, bad, good, CALLS, good]);
        let report = work.report("in.csv");
        assert_eq!((record_counts(&report), report.lost()), (json!({"HIP_API": 3}), 1), "{bad}");
        assert!(report.warnings().contains("on line 3"), "{}", report.warnings());
    }
    fs::write(work.path("in.csv"), format!("{CALLS}\n{good}\n\"HIP_API\",\"f\",1,1,2,90,300"))
        .unwrap();
    let report = work.report("in.csv");
    assert_eq!(report.figure("HIP_API", "f", "total_ns"), 1000);
    assert!(report.warnings().contains("truncated"));

    put(work, "in.csv", &[CALLS, bad[2]]);
    assert!(refusal(work, "in.csv").contains("column Start_Timestamp: \"soon\" is not a number"));
    put(work, "in.csv", &[&CALLS.replace(",\"End_Timestamp\"", "")]);
    assert!(refusal(work, "in.csv").contains("no End_Timestamp column"));
}

fn old_layouts_and_threads(work: &Work) {
    put(
        work,
        "run/a_b_hip_api_trace.csv",
        &[CALLS, "HIP_RUNTIME_API,hipLaunchKernel,70,71,5,10,20"],
    );
    let kernels = "Kind,Agent_Id,Queue_Id,Kernel_Id,Kernel_Name,Correlation_Id,Start_Timestamp,\
        End_Timestamp,Private_Segment_Size,Group_Segment_Size";
    put(work, "run/a_b_KERNEL_TRACE.CSV", &[kernels, "KERNEL_DISPATCH,2,3,9,k,5,30,40,16,100"]);
    let copies = "Kind,Direction,Source_Agent_Id,Destination_Agent_Id,Correlation_Id,Start_Timestamp,End_Timestamp";
    put(work, "run/a_b_memory_copy_trace.csv", &[copies, "MEMORY_COPY,DEVICE_TO_HOST,2,1,6,50,60"]);
    let allocate =
        |agent, size| format!("MEMORY_ALLOCATION,ALLOCATE,{agent},{size},0x{size},7,70,80");
    let rows = [allocate(1, 10), allocate(2, 20), allocate(3, 30)].join("\n");
    put(work, "run/a_b_memory_allocation_trace.csv", &[ALLOCATIONS, &rows]);
    work.check("gzip -k run/a_b_hip_api_trace.csv");

    let report = healthy_report(work, "run");
    assert_eq!(report.list("processes").len(), 1);
    assert_eq!(report.counts("HIP_API")["hipLaunchKernel"], 1);
    assert_eq!(report.counts("MEMORY_COPY")["MEMORY_COPY_DEVICE_TO_HOST"], 1);
    assert_eq!(peaks(&report), json!({"CPU 0": 10, "GPU 0": 20, "GPU 1": 30}));
    assert_eq!(
        exported_rows(work, "run", "kernel_trace"),
        [r#""KERNEL_DISPATCH","Agent 2",3,0,71,1,9,"k",5,30,40,100,16,,,,,,,,,"#]
    );
}

fn agent_numberings(work: &Work) {
    put(
        work,
        "run/r_agent_info.csv",
        &["Node_Id,Logical_Node_Id,Agent_Type", "0,0,CPU\n2,1,GPU\n3,2,GPU"],
    );
    for labels in [["Agent 1", "Agent 2"], ["Agent 2", "Agent 3"], ["GPU 0", "GPU 1"], ["1", "2"]] {
        let allocate =
            |agent, size| format!("MEMORY_ALLOCATION,ALLOCATE,{agent},{size},0x{size},1,5,6");
        let rows = [allocate(labels[0], 10), allocate(labels[1], 20)].join("\n");
        put(work, "run/r_memory_allocation_trace.csv", &[ALLOCATIONS, &rows]);
        assert_eq!(
            peaks(&healthy_report(work, "run")),
            json!({"GPU 0": 10, "GPU 1": 20}),
            "{labels:?}"
        );
    }
}

fn sets_and_hosts(work: &Work) {
    let files = [
        ("node-a/70", 70),
        ("node-a/80", 81),
        ("node-b/0", 90),
        ("rank0/95", 95),
        ("pmc_1/96", 96),
    ];
    for (prefix, thread) in files {
        let row = format!("KERNEL_DISPATCH,Agent 1,{thread},k,5,6");
        put(work, &format!("runs/{prefix}_kernel_trace.csv"), &[KERNELS, &row]);
    }
    put(work, "runs/node-b/0_hip_api_trace.csv", &[CALLS, "HIP_API,f,90,90,1,5,6"]);
    let processes = |inputs| {
        let report = healthy_report(work, inputs);
        report.list("processes").iter().map(|it| json!([it["host"], it["pid"]])).collect::<Value>()
    };
    assert_eq!(
        processes("runs"),
        json!([["node-a", 70], ["node-a", 0], ["", 90], ["", 96], ["", 95]])
    );
    assert_eq!(processes("runs/node-a"), json!([["", 70], ["", 0]]));
}

fn converted_and_later_files(work: &Work) {
    let calls =
        ["a,ROCSHMEM_API,put,7,7,1,10,20,x", "b,HIP_RUNTIME_API_EXT,hipMalloc,7,7,1,10,20,x"];
    put(work, "run/r_regions_trace.csv", &[&format!("Guid,{CALLS},Later"), &calls.join("\n")]);
    let allocations = [
        r#""a","MEMORY_ALLOCATION","MEMORY_ALLOCATION_ALLOCATE","Agent 1",10,"0x10",1,11,12"#,
        r#""b","MEMORY_ALLOCATION","MEMORY_ALLOCATION_ALLOCATE","Agent 1",20,"0x10",1,13,14"#,
        r#""a","MEMORY_ALLOCATION","MEMORY_ALLOCATION_FREE","""",0,"0x10",2,15,16"#,
    ];
    let header = format!("\"Guid\",{ALLOCATIONS}");
    put(work, "run/r_memory_allocation_trace.csv", &[&header, &allocations.join("\n")]);
    let report = healthy_report(work, "run");
    assert_eq!((report.list("processes").len(), peaks(&report)), (2, json!({"GPU 0": 30})));
    assert_eq!(report.list("memory")[0]["live_bytes"], 20);
    assert_eq!(
        exported_rows(work, "run", "other_trace"),
        [r#""ROCSHMEM_API","put",7,7,1,10,20,"","#]
    );
}
