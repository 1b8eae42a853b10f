//! Statistics, against rocprofv3's own and against arithmetic.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use crate::constructed::write_run;
use crate::support::{Work, messages, real_trace};

crate::tests![
    files_equal_rocprofv3s_byte_for_byte,
    the_deviation_is_true_where_rocprofv3s_overflows,
    summary_tables_have_rocprofv3s_layout,
    gpu_time_streams_and_memory,
    memory_of_real_runs,
    gpu_time_equals_tracelens,
    counters,
    pc_samples,
    long_kernel_names_get_short_distinct_ones,
];

fn files_equal_rocprofv3s_byte_for_byte(work: &Work) {
    let sets = [
        (
            "v3-csv-llama-decode/llama-q8_0-f16-kv-decode",
            "hip_api memory_copy memory_allocation scratch_memory",
        ),
        ("v3-csv-markers-alloc/aq4-p3-c1339", "marker_api memory_copy memory_allocation"),
        ("v3-csv-gemm-down/down-m8-evicted", "kernel memory_copy domain"),
        ("v3-csv-mqa-logits/discover", "kernel domain"),
    ];
    for (set, kinds) in sets {
        let (folder, prefix) = set.split_once('/').unwrap();
        let folder = real_trace(folder);
        work.check(&format!("$LONGPOLE export {folder} --stats -d {prefix} -o x"));
        let both = |kind: &str| {
            [
                work.path(&format!("{prefix}/x_{kind}_stats.csv")),
                format!("{folder}/{prefix}_{kind}_stats.csv").into(),
            ]
            .map(|path| fs::read_to_string(path).unwrap())
        };
        for kind in kinds.split(' ') {
            let [ours, theirs] = both(kind);
            // Equal totals may come in any order.
            let totals = |text: &str| {
                text.lines()
                    .map(|line| line.rsplit(',').nth(5).unwrap().to_string())
                    .collect::<Vec<_>>()
            };
            assert_eq!(totals(&ours), totals(&theirs), "{set} {kind}");
            assert_eq!(
                ours.split('\n').collect::<BTreeSet<_>>(),
                theirs.split('\n').collect(),
                "{set} {kind}"
            );
        }
        // The shares differ where a domain's trace is not in the set.
        let without_share = |line: &str| {
            line.split(',')
                .enumerate()
                .filter(|(column, _)| *column != 4)
                .map(|(_, cell)| cell)
                .collect()
        };
        let [ours, theirs] = both("domain")
            .map(|text| text.lines().map(without_share).collect::<BTreeSet<String>>());
        assert!(ours.is_subset(&theirs), "{ours:?}");
    }
}

fn the_deviation_is_true_where_rocprofv3s_overflows(work: &Work) {
    let rows = [5, 7, 9].map(|seconds| {
        format!("\"HIP_RUNTIME_API\",\"=wait\",1,1,{seconds},1,{seconds}000000001\n")
    });
    let header =
        "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n";
    fs::write(work.path("a_hip_api_trace.csv"), header.to_string() + &rows.concat()).unwrap();
    assert_eq!(
        work.check(
            "$LONGPOLE export a_hip_api_trace.csv --stats -o b; tail -1 b_hip_api_stats.csv"
        ),
        "\"'=wait\",3,21000000000,7000000000.000000,100.00,5000000000,9000000000,2000000000.000000\n"
    );
}

fn summary_tables_have_rocprofv3s_layout(work: &Work) {
    write_run(work, "run", 7, 0);
    let output = work.run("$LONGPOLE export run -S -D --summary-groups 'HIP.*|KERNEL_DISPATCH' HIP --summary-output-file tables");
    assert!(messages(&output).contains("'HIP' matches the whole name of none"));
    let text = fs::read_to_string(work.path("run_tables.txt")).unwrap();
    let titles: Vec<_> = text
        .lines()
        .filter_map(|line| line.strip_prefix("ROCPROFV3 ")?.strip_suffix("SUMMARY:"))
        .collect();
    assert_eq!(
        titles,
        [
            "HIP_API ",
            "MARKER_API ",
            "KERNEL_DISPATCH ",
            "MEMORY_ALLOCATION ",
            "HIP_API + KERNEL_DISPATCH ",
            ""
        ]
    );
    let row = "| step                                     | MARKER_API   |               2 |            2000 |       1.000e+03 |     90.909091 |            1000 |            1000 |       0.000e+00 |";
    assert!(text.lines().any(|line| line == row), "{text}");
    let in_seconds = work.check("$LONGPOLE export run --summary-groups MARKER_API -u sec");
    assert!(
        in_seconds.contains("|           2e-06 |       1.000e-06 |")
            && in_seconds.contains("\n    | step "),
        "{in_seconds}"
    );

    let theirs = fs::read_to_string(real_trace("v3-csv-doc-excerpts/summary.txt")).unwrap();
    let head = |text: &str| {
        let lines = text.lines().skip_while(|line| *line != "ROCPROFV3 HIP_API SUMMARY:").take(4);
        lines.map(String::from).collect::<Vec<_>>()
    };
    assert_eq!((head(&text).len(), head(&text)), (4, head(&theirs)));
}

fn picked(row: &Value, keys: &str) -> Value {
    keys.split(' ').map(|key| row[key].clone()).collect()
}

fn gpu_time_streams_and_memory(work: &Work) {
    write_run(work, "run", 7, 0);
    let report = work.report("run");
    let keys = "span_ns busy_ns idle_ns compute_ns copy_ns communication_ns compute_and_communication_ns exposed_communication_ns";
    assert_eq!(
        picked(&report.list("gpus")[0], keys),
        json!([3100, 1400, 1700, 1200, 0, 400, 200, 200])
    );
    let streams: Value =
        report.list("streams").iter().map(|row| picked(row, "id calls total_ns")).collect();
    assert_eq!(streams, json!([[1, 2, 1200], [2, 1, 400]]));

    let memory = &report.list("memory")[0];
    assert_eq!(
        picked(memory, "agent peak_bytes peak_ns live_bytes"),
        json!(["GPU 0", 1030, 3190, 30])
    );
    let held = |key| {
        memory[key]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| picked(row, "address bytes call marker"))
            .collect::<Value>()
    };
    let leak = json!(["0x000000000000b000", 30, "hipMalloc", "step"]);
    assert_eq!(
        held("live_at_peak"),
        json!([["0x000000000000a000", 1000, "hipMalloc", "step"], leak])
    );
    assert_eq!(
        (held("never_freed"), &report.0["frees"]),
        (json!([leak]), &json!({"null": 1, "unknown": 1, "missing": 0}))
    );
    assert_eq!(
        work.check("$LONGPOLE report run --format csv --table never-freed"),
        "host,agent,pid,address,bytes,time_ns,call,marker\n,GPU 0,7,0x000000000000b000,30,3190,hipMalloc,step\n"
    );
    assert!(work.check("$LONGPOLE report run").contains("30 B      1  hipMalloc in step"));
}

fn memory_of_real_runs(work: &Work) {
    let usage = |path, kind| {
        let report = work.report(&real_trace(path));
        picked(
            report.list("memory").iter().find(|row| row["kind"] == kind).unwrap(),
            "peak_bytes live_bytes",
        )
    };
    assert_eq!(usage("v3-csv-markers-alloc", "GPU"), json!([7035953468u64, 0]));
    assert_eq!(usage("v3-csv-llama-decode", "GPU")[0], 15161903616u64);
    // rocprofv3's Perfetto files have only its own counter, in whole KiB.
    for path in ["v3-csv-pftrace-systrace", "v3-csv-pftrace-systrace/output_results.pftrace"] {
        assert_eq!(
            ["GPU", "CPU"].map(|kind| usage(path, kind)[0].as_u64().unwrap() / 1024),
            [3648, 13888]
        );
    }
}

fn gpu_time_equals_tracelens(work: &Work) {
    let report = work.report(&real_trace("kineto-rocm-bert"));
    let theirs =
        fs::read_to_string(real_trace("kineto-rocm-bert/expected_gpu_timeline.csv")).unwrap();
    for (row, key) in [
        ("computation_time", "compute_ns"),
        ("exposed_memcpy_time", "exposed_copy_ns"),
        ("busy_time", "busy_ns"),
        ("idle_time", "idle_ns"),
        ("total_time", "span_ns"),
    ] {
        let line = theirs.lines().find(|line| line.starts_with(row)).unwrap();
        let their_ns = line.split(',').nth(1).unwrap().parse::<f64>().unwrap() * 1e6;
        // TraceLens adds doubles, which hold these times to about a nanosecond each.
        assert!(
            (report.list("gpus")[0][key].as_f64().unwrap() - their_ns).abs() < 10.0,
            "{key}: {}",
            report.list("gpus")[0]
        );
    }
}

fn counters(work: &Work) {
    let rows = [("a", 1e9 + 1.0), ("a", 1e9 + 2.0), ("b", 0.0), ("a", 1e9 + 3.0)];
    let rows = (1..).zip(rows).map(|(id, (kernel, value))| {
        format!("{id},{id},1,1,7,7,64,\"{kernel}\",64,0,0,8,16,\"SQ_WAVES\",{value}\n")
    });
    let header = "Correlation_Id,Dispatch_Id,Agent_Id,Queue_Id,Process_Id,Thread_Id,Grid_Size,Kernel_Name,Workgroup_Size,LDS_Block_Size,\
        Scratch_Size,VGPR_Count,SGPR_Count,Counter_Name,Counter_Value\n";
    fs::write(work.path("c.csv"), header.to_string() + &rows.collect::<String>()).unwrap();
    assert_eq!(
        work.check("$LONGPOLE report c.csv --format csv --table counters"),
        "kernel,counter,dispatches,sum,min,max,mean,stddev\na,SQ_WAVES,3,3000000006.0,1000000001.0,1000000003.0,1000000002.0,1.0\nb,SQ_WAVES,1,0.0,0.0,0.0,0.0,0.0\n"
    );
    let saved = work.check("$LONGPOLE export c.csv --stats; cat c_counter_collection_stats.csv");
    assert!(saved.contains("\"a\",\"SQ_WAVES\",3,3000000006.000000,1000000002.000000,1000000001.000000,1000000003.000000,1.000000\n"));

    let report = work.report(&real_trace("v3-csv-counters-kernels"));
    assert_eq!(
        report.list("counters").iter().map(|row| row["dispatches"].as_u64().unwrap()).sum::<u64>(),
        530
    );
}

fn pc_samples(work: &Work) {
    write_run(work, "run", 7, 0);
    let sample = |dispatch, instruction, line, issued, reason| {
        format!(
            "2200,1,{dispatch},\"{instruction}\",\"k.hip:{line}\",{dispatch},{issued},\"T\",\"ROCPROFILER_PC_SAMPLING_INSTRUCTION_NOT_ISSUED_REASON_{reason}\",4\n"
        )
    };
    let rows = [
        sample(3, "s_waitcnt", 5, 0, "WAITCNT"),
        sample(7, "s_waitcnt", 5, 0, "WAITCNT"),
        sample(7, "v_add", 5, 1, "OTHER_WAIT"),
        sample(99, "v_add", 9, 0, "ALU_DEPENDENCY"),
    ];
    let header = "Sample_Timestamp,Exec_Mask,Dispatch_Id,Instruction,Instruction_Comment,Correlation_Id,Wave_Issued_Instruction,Instruction_Type,Stall_Reason,Wave_Count\n";
    fs::write(work.path("run/7_pc_sampling_stochastic.csv"), header.to_string() + &rows.concat())
        .unwrap();
    let report = work.report("run");
    let table = |name, keys| {
        report.list("pc_samples")[0][name]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| picked(row, keys))
            .collect::<Value>()
    };
    assert_eq!(
        table("kernels", "kernel samples issued stall_reasons"),
        json!([["void blas::gemm<float, 4>(float*)", 3, 1, {"WAITCNT": 2}], [null, 1, 0, {"ALU_DEPENDENCY": 1}]])
    );
    assert_eq!(table("lines", "source samples"), json!([["k.hip:5", 3], ["k.hip:9", 1]]));
    assert_eq!(table("instructions", "instruction samples")[0], json!(["s_waitcnt", 2]));
    let saved =
        work.check("$LONGPOLE export run --stats; cat run_pc_sampling_stochastic_stats.csv");
    assert!(saved.contains("\"s_waitcnt\",\"k.hip:5\",2,50.00,0,2,\"WAITCNT=2\"\n"), "{saved}");

    let path = real_trace("v3-csv-pc-host-trap/r_pc_sampling_host_trap.csv");
    let mut theirs = BTreeMap::<String, u64>::new();
    for record in csv::Reader::from_path(&path).unwrap().records() {
        *theirs.entry(record.unwrap()[3].into()).or_default() += 1;
    }
    let report = work.report(&path);
    let profile = &report.list("pc_samples")[0];
    let mut ours = BTreeMap::<String, u64>::new();
    for row in profile["instructions"].as_array().unwrap() {
        *ours.entry(row["instruction"].as_str().unwrap_or_default().into()).or_default() +=
            row["samples"].as_u64().unwrap();
    }
    assert_eq!(
        (picked(profile, "method samples stalled"), ours),
        (json!(["host_trap", 7727, null]), theirs)
    );
}

fn long_kernel_names_get_short_distinct_ones(work: &Work) {
    for set in ["v3-csv-gemm-down", "v3-csv-mqa-logits", "v3-json-training"].map(real_trace) {
        let report = work.report(&set);
        let rows = report.rows("KERNEL_DISPATCH");
        let short: BTreeSet<_> =
            rows.iter().map(|row| row["short_name"].as_str().unwrap()).collect();
        assert!(short.len() == rows.len() && short.iter().all(|name| name.len() <= 64));
        let text = work
            .check(&format!("COLUMNS=100 $LONGPOLE report {set} --domain kernel_dispatch --top 0"));
        let lines: Vec<_> =
            text.lines().skip_while(|line| !line.starts_with("KERNEL_DISPATCH")).skip(1).collect();
        let names: BTreeSet<_> =
            lines[1..].iter().map(|line| &line[lines[0].find("name").unwrap()..]).collect();
        assert!(names.len() == rows.len() && lines.iter().all(|line| line.len() <= 100));
    }
}
