//! The SQLite formats: rocpd, rpd, Nsight Systems' export and rocprof v1's database. Python's
//! `sqlite3` is the independent reader, and builds the files that we have no real sample of.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use crate::support::{Report, Work, in_tests, messages, real_trace, tool};

crate::tests![
    rocpd_agrees_with_its_own_views,
    rpd_agrees_with_its_own_views,
    nsight_agrees_with_its_tables,
    rocprof_v1_agrees_with_its_statistics,
    an_export_equals_the_real_database,
    exports_of_recordings,
    exports_of_real_traces,
    counters_and_renamed_kernels,
    counters_keep_their_launches_though_ids_repeat,
    rocprof_sys_in_schema_4,
    nsight_with_ranks_markers_and_allocations,
    rocprof_v1_counts_a_kernel_once,
    inputs_are_left_untouched,
    a_live_log_or_journal_is_honoured,
    truncated_and_damaged_files,
    other_databases_are_passed_over,
];

const ROCPD: &str = "v3-rocpd-llm/rocprofv3_kernels.db";
const RPD: &str = "rpd-pytorch/mytrace.rpd.gz";
const CLOVERLEAF: &str = "nsys-cloverleaf/perlmutter-cloverleaf-cuda.sqlite";
const TWO_GPUS: &str = "nsys-two-gpus/h100_2gpu_1s.sqlite";
const V1: &str = "v1-hip-hsa-matmul/result.db";
const EXPORT: &str = "out_results.db";

/// Calls and nanoseconds, by name.
type Totals = BTreeMap<String, (u64, u64)>;

fn python(arguments: &str) -> String {
    let script = in_tests("tools/query_sqlite.py");
    format!("{} {} {arguments}", tool("python/bin/python"), script.display())
}

fn query(work: &Work, path: &str, sql: &str) -> Value {
    fs::write(work.path("query"), sql).unwrap();
    serde_json::from_str(&work.check(&python(&format!("{path} \"$(cat query)\"")))).unwrap()
}

fn execute(work: &Work, path: &str, script: &str) {
    fs::write(work.path("script"), script).unwrap();
    work.check(&python(&format!("{path} < script")));
}

fn their_totals(work: &Work, path: &str, sql: &str) -> Totals {
    let rows: Vec<(String, u64, u64)> = serde_json::from_value(query(work, path, sql)).unwrap();
    rows.into_iter().map(|(name, calls, ns)| (name, (calls, ns))).collect()
}

fn totals(report: &Report, domain: &str) -> Totals {
    let figures = |row: &Value| (row["calls"].as_u64().unwrap(), row["total_ns"].as_u64().unwrap());
    report
        .rows(domain)
        .iter()
        .map(|row| (row["name"].as_str().unwrap().into(), figures(row)))
        .collect()
}

fn all_totals(report: &Report) -> BTreeMap<&str, Totals> {
    let domains = report.list("domains").iter().map(|domain| domain["domain"].as_str().unwrap());
    domains.map(|domain| (domain, totals(report, domain))).collect()
}

fn sum(totals: &Totals) -> (u64, u64) {
    totals.values().fold((0, 0), |sum, row| (sum.0 + row.0, sum.1 + row.1))
}

fn calls(report: &Report) -> Value {
    all_totals(report).iter().map(|(domain, rows)| (*domain, sum(rows).0)).collect()
}

fn healthy(work: &Work, inputs: &str) -> Report {
    let report = work.report(inputs);
    assert_eq!((report.lost(), &*report.warnings()), (0, "[]"));
    report
}

fn export(work: &Work, inputs: &str) {
    work.check(&format!("$LONGPOLE export {inputs} --output-format rocpd -d . -o out"));
}

fn rocpd_agrees_with_its_own_views(work: &Work) {
    let path = real_trace(ROCPD);
    let kernels = totals(&healthy(work, &path), "KERNEL_DISPATCH");
    assert_eq!((kernels.len(), sum(&kernels)), (26, (2225, 2_942_861_435)));
    let sql =
        "select name, total_calls, cast(round(total_duration * 1000) as int) from top_kernels";
    assert_eq!(kernels, their_totals(work, &path, sql));
}

fn rpd_agrees_with_its_own_views(work: &Work) {
    let report = healthy(work, &real_trace(RPD));
    let expected = json!({
        "HIP_API": 2830, "MARKER_API": 11884, "OTHER": 22, "KERNEL_DISPATCH": 8948, "MEMORY_COPY": 1176
    });
    assert_eq!(calls(&report), expected);
    work.check(&format!("zcat {} > plain", real_trace(RPD)));
    let mut ours = totals(&report, "KERNEL_DISPATCH");
    ours.extend(totals(&report, "MEMORY_COPY"));
    assert_eq!(query(work, "plain", "select GpuTime from busy"), json!([[sum(&ours).1]]));
    ours.values_mut().for_each(|(_, ns)| *ns /= 1000);
    let sql = "select iif(Name like 'Copy%', 'MEMORY_COPY_' || upper(replace(substr(Name, 5), 'To', '_TO_')), Name),
        TotalCalls, TotalDuration from top";
    assert_eq!(ours, their_totals(work, "plain", sql));

    export(work, "plain");
    let linked = "select call.name, count(*), max(grid_x) from kernels join regions call using (stack_id) group by 1";
    let theirs =
        "select apiName, count(*), max(gridX * iif(apiName = 'hipLaunchKernel', workgroupX, 1))
        from rocpd_api_ops join api on api.id = api_id join op on op.id = op_id
        left join rocpd_kernelapi on api_ptr_id = api_id where description != '' group by 1";
    assert_eq!(query(work, EXPORT, linked), query(work, "plain", theirs));
    assert_eq!(
        query(work, EXPORT, "select (select sum(size) from memory_copies), count(*) from samples"),
        query(work, "plain", "select (select sum(size) from copy), count(*) from rocpd_monitor")
    );
}

fn nsight_agrees_with_its_tables(work: &Work) {
    let cloverleaf = json!({
        "KERNEL_DISPATCH": 1312, "MEMORY_COPY": 279, "CUDA_API": 3048, "SYNCHRONIZATION": 1312,
        "OS_RUNTIME": 1828, "OTHER": 47
    });
    let two_gpus = json!({
        "KERNEL_DISPATCH": 3442, "MEMORY_COPY": 904, "MEMORY_SET": 22, "CUDA_API": 5796,
        "SYNCHRONIZATION": 244, "MARKER_API": 16782, "OTHER": 198
    });
    for (path, expected, kernel_ns) in
        [(CLOVERLEAF, cloverleaf, 294_404_540), (TWO_GPUS, two_gpus, 44_829_522)]
    {
        let path = real_trace(path);
        let report = healthy(work, &path);
        assert_eq!(calls(&report), expected);
        assert_eq!(sum(&totals(&report, "KERNEL_DISPATCH")).1, kernel_ns);
        for (domain, name, source) in [
            ("KERNEL_DISPATCH", "value", "KERNEL join StringIds on id = demangledName"),
            (
                "CUDA_API",
                "substr(value, 1, instr(value || '_v', '_v') - 1)",
                "RUNTIME join StringIds on id = nameId",
            ),
        ] {
            let sql = format!(
                "select {name}, count(*), sum(end - start) from CUPTI_ACTIVITY_KIND_{source} group by 1"
            );
            assert_eq!(totals(&report, domain), their_totals(work, &path, &sql));
        }
    }
    export(work, &real_trace(CLOVERLEAF));
    let sql = "select start, pid, agent_type_index, stream_id, grid_x, vgpr_count from kernels order by 1 limit 1";
    let start_ns = 1_696_392_839_587_175_550u64 + 533_338_240;
    assert_eq!(query(work, EXPORT, sql), json!([[start_ns, 1_701_896, 0, 7, 115_426 * 256, 32]]));
}

fn rocprof_v1_agrees_with_its_statistics(work: &Work) {
    let report = healthy(work, &real_trace(V1));
    let files = [
        ("HIP_API", "hip_"),
        ("HSA_API", "hsa_"),
        ("KERNEL_DISPATCH", ""),
        ("MEMORY_COPY", "copy_"),
    ];
    let theirs = files.map(|(domain, kind)| {
        let text =
            fs::read_to_string(real_trace(&format!("v1-hip-hsa-matmul/result.{kind}stats.csv")))
                .unwrap();
        let row = |line: &str| {
            let (name, figures) = line[1..].rsplit_once("\",").unwrap();
            let mut figures = figures.split(',').map(|figure| figure.parse().unwrap());
            (name.to_string(), (figures.next().unwrap(), figures.next().unwrap()))
        };
        (domain, text.lines().skip(1).map(row).collect())
    });
    assert_eq!(all_totals(&report), theirs.into());
    assert_eq!(all_totals(&work.report(&real_trace("v1-hip-hsa-matmul"))), all_totals(&report));

    export(work, &real_trace(V1));
    let sql =
        "select size, call.name from memory_copies join regions call using (stack_id) order by 1";
    let sizes =
        [532_480, 1_056_768, 2_146_560].map(|size| json!([size, "hsa_amd_memory_async_copy"]));
    assert_eq!(query(work, EXPORT, sql), json!(sizes));
    let sql = "select arg.name, value from region_args arg join regions call using (id)
        where call.name = 'hipMalloc' order by id limit 2";
    assert_eq!(query(work, EXPORT, sql), json!([["ptr", "0x14b5c6f00000"], ["size", "532480"]]));
}

fn an_export_equals_the_real_database(work: &Work) {
    let real = real_trace(ROCPD);
    export(work, &real);
    for sql in [
        "select view.name, field.name from sqlite_master view, pragma_table_info(view.name) field
            where view.type = 'view' order by view.name, cid",
        "select id, tid, category, region, name, pid, agent_abs_index, agent_log_index, agent_type_index,
            agent_type, kernel_id, dispatch_id, stream_id, queue_id, queue, stream, start, end, duration,
            grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z, lds_size, scratch_size, vgpr_count,
            accum_vgpr_count, sgpr_count, stack_id, parent_stack_id, corr_id from kernels order by id",
        "select * from top_kernels",
        "select * from top",
        "select * from busy",
        "select hostname, ppid, pid, init, start, end, fini, command from processes",
        "select id, kernel_name, formatted_kernel_name from kernel_symbols where id in (select kernel_id from kernels)",
        "select id, type, absolute_index, uuid, name, model_name, vendor_name, product_name,
            json_extract(extdata, '$.cu_count', '$.capability.ASICRevision', '$.grid_max_dim.y') from rocpd_info_agent",
    ] {
        assert_eq!(query(work, EXPORT, sql), query(work, &real, sql), "{sql}");
    }
    work.check(&format!("mv {EXPORT} first"));
    export(work, &real);
    work.check(&format!("cmp {EXPORT} first"));
}

/// Python and longpole must both find in the export what the inputs have.
fn check_export(work: &Work, inputs: &str) {
    export(work, inputs);
    assert_eq!(query(work, EXPORT, "pragma integrity_check"), json!([["ok"]]));
    assert_eq!(query(work, EXPORT, "pragma foreign_key_check"), json!([]));
    assert_eq!(
        query(work, EXPORT, "select distinct environment from rocpd_info_process"),
        json!([["{}"]])
    );
    let (report, back) = (work.report(inputs), healthy(work, EXPORT));
    let sql = "select case when category like 'HIP%' or category like 'HSA%' then substr(category, 1, 4) || 'API'
            when category like 'MARKER%' then 'MARKER_API' else category end, count(*), sum(duration)
        from (select category, duration from regions_and_samples where category != 'COUNTER'
            union all select category, duration from kernels
            union all select category, duration from memory_copies
            union all select category, duration from memory_allocations) group by 1";
    let ours = all_totals(&report).into_iter().map(|(domain, rows)| (domain.into(), sum(&rows)));
    assert_eq!(their_totals(work, EXPORT, sql), ours.collect());
    assert_eq!(all_totals(&back), all_totals(&report));
    assert_eq!(back.0["elapsed_ns"], report.0["elapsed_ns"]);
    let memory = |report: &Report| -> BTreeSet<_> {
        report.list("memory").iter().map(Value::to_string).collect()
    };
    assert_eq!(memory(&back), memory(&report));
}

fn exports_of_recordings(work: &Work) {
    check_export(work, "$FIXTURES/v1-cuda.longpole");
    check_export(work, "$FIXTURES/v1-functions.longpole");
    check_export(work, "$FIXTURES/v1-{cuda,functions}.longpole");
}

fn exports_of_real_traces(work: &Work) {
    for path in [
        RPD,
        TWO_GPUS,
        V1,
        "v3-csv-markers-alloc",
        "v3-csv-counters-kernels",
        "kineto-cuda-two-ranks",
    ] {
        check_export(work, &real_trace(path));
    }
}

fn counters_and_renamed_kernels(work: &Work) {
    work.check(&format!("install -m 644 {} in.db", real_trace(ROCPD)));
    let script = "
        update rocpd_info_process@ set extdata = '{\"kernel_rename\":true}', environment = '{\"KEY\":\"hunter2\"}';
        insert into rocpd_string@ (id, string) values (9000, 'step');
        update rocpd_kernel_dispatch@ set region_name_id = 9000 where id = 1;
        insert into rocpd_info_pmc@ (id, nid, pid, agent_id, name, symbol) values (5, 1795636904, 39273, 1, 'W', 'W');
        insert into rocpd_pmc_event@ (event_id, pmc_id, value) values (2, 5, 1.5), (3, 5, 7), (2, 5, 4);";
    execute(work, "in.db", &script.replace('@', "_000000b3_a7a0_77a0_bc73_93ba2aede537"));
    assert_eq!(totals(&healthy(work, "in.db"), "KERNEL_DISPATCH")["step"], (1, 9720));
    export(work, "in.db");
    let sql = "select dispatch_id, kernel_name, grid_size, counter_name, value, start from counters_collection";
    assert_eq!(query(work, EXPORT, sql), query(work, "in.db", sql));
    assert_eq!(query(work, EXPORT, sql)[0][4], 5.5);
    work.check(&format!("! grep -q hunter2 {EXPORT}"));
}

fn counters_keep_their_launches_though_ids_repeat(work: &Work) {
    let shared = "Correlation_Id,Dispatch_Id,Agent_Id,Kernel_Name,Start_Timestamp,End_Timestamp";
    let (mut kernels, mut counters) =
        (format!("Kind,{shared}\n"), format!("{shared},Counter_Name,Counter_Value\n"));
    for (launch, dispatch) in (1..).zip([1, 1, 2, 1]) {
        let cells = format!("{launch},{dispatch},Agent 1,k{launch},{launch}000,{launch}500");
        kernels += &format!("KERNEL_DISPATCH,{cells}\n");
        if launch != 2 {
            counters += &format!("{cells},SQ_WAVES,{launch}0\n");
        }
    }
    fs::write(work.path("500_kernel_trace.csv"), kernels).unwrap();
    fs::write(work.path("500_counter_collection.csv"), counters).unwrap();
    export(work, "500_*.csv");
    let sql = "select display_name, value from rocpd_pmc_event join rocpd_kernel_dispatch as d using (event_id) \
               join rocpd_info_kernel_symbol as s on s.id = d.kernel_id order by 1";
    assert_eq!(query(work, EXPORT, sql), json!([["k1", 10.0], ["k3", 30.0], ["k4", 40.0]]));
}

fn rocprof_sys_in_schema_4(work: &Work) {
    let script = r#"
        create table rocpd_string_u (id, string);
        insert into rocpd_string_u values (1, 'hipMalloc'), (2, 'main'), (3, 'roctxMarkA'), (4, 'x');
        create table rocpd_info_category_u (id, name);
        insert into rocpd_info_category_u values (1, 'rocm_hip_api'), (2, 'host'), (3, 'MARKER_CORE_RANGE_API'), (4, 'kokkos');
        create table rocpd_info_process_u as select 1 id, 70 pid;
        create table rocpd_info_thread_u as select 1 id, 1 pid, 71 tid;
        create table rocpd_track_u as select 1 id, 1 pid, 1 tid;
        create table rocpd_timestamp_u (id, value);
        insert into rocpd_timestamp_u values (1, 100), (2, 130);
        create table rocpd_event_u (id, category_id, extdata);
        insert into rocpd_event_u values (1, 1, '{}'), (2, 2, '{}'), (3, 3, cast(x'7b226d657373616765223a2268ff227d' as text)), (4, 4, '{}');
        create table rocpd_region_u (track_id, name_id, start_id, end_id, event_id);
        insert into rocpd_region_u values (1, 1, 1, 2, 1), (1, 2, 1, 2, 2), (1, 4, 1, 2, 4), (1, 99, 1, 2, 4);
        create table rocpd_sample_u as select 1 track_id, 3 name_id, 2 timestamp_id, 3 event_id;"#;
    execute(work, "in.db", script);
    let report = work.report("in.db");
    let expected = json!({
        "HIP_API": {"hipMalloc": [1, 30]}, "FUNCTION": {"main": [1, 30]}, "MARKER_API": {"h\\xff": [1, 0]}, "OTHER": {"x": [1, 30]}
    });
    assert_eq!((json!(all_totals(&report)), report.lost()), (expected, 1));
}

fn nsight_with_ranks_markers_and_allocations(work: &Work) {
    let script = "
        create table StringIds (id, value);
        insert into StringIds values (1, 'cuMemAlloc_v2'), (2, 'registered'), (3, 'MPI_Waitall'), (4, 'cublasSgemm'), (5, '_Z1kv');
        create table TARGET_INFO_CUDA_DEVICE as select 3 gpuId, 0 cudaId, 9 pid;
        create table CUPTI_ACTIVITY_KIND_KERNEL as select 0 start, 90 end, 0 deviceId, 9 << 24 globalPid, 5 mangledName;
        create table CUPTI_ACTIVITY_KIND_RUNTIME (start, end, eventClass, globalTid, correlationId, nameId, returnValue);
        insert into CUPTI_ACTIVITY_KIND_RUNTIME values (1, 5, 1, (9 << 24) + 11, 4, 1, 2), (1, 5, 67, (9 << 24) + 11, 4, 1, 2);
        create table CUDA_GPU_MEMORY_USAGE_EVENTS (start, globalPid, deviceId, address, bytes, memKind, memoryOperationType, correlationId);
        insert into CUDA_GPU_MEMORY_USAGE_EVENTS values (3, 9 << 24, 0, 4096, 64, 2, 0, 4);
        create table NVTX_EVENTS (start, end, eventType, text, textId, globalTid, domainId);
        insert into NVTX_EVENTS values (0, null, 75, 'lib', null, 9 << 24, 1), (10, 20, 60, null, 2, 9 << 24, 1),
            (15, null, 34, 'mark', null, 9 << 24, 0), (40, null, 59, 'open', null, 9 << 24, 0), (0, null, 39, 'worker', null, (9 << 24) + 11, 0);
        create table MPI_START_WAIT_EVENTS (start, end, globalTid, textId, requestHandle);
        insert into MPI_START_WAIT_EVENTS values (50, 58, 9 << 24, 3, 1), (50, 58, 9 << 24, 3, 2);
        create table MPI_RANKS as select 9 << 24 globalTid, 6 rank;
        create table CUBLAS_EVENTS as select 60 start, 63 end, 9 << 24 globalTid, 4 nameId;";
    execute(work, "in.sqlite", script);
    let report = healthy(work, "in.sqlite");
    let expected = json!({
        "KERNEL_DISPATCH": {"k()": [1, 90]},
        "CUDA_API": {"cuMemAlloc_v2": [1, 4]},
        "MEMORY_ALLOCATION": {"MEMORY_ALLOCATION_ALLOCATE": [1, 0]},
        "MARKER_API": {"registered": [1, 10], "mark": [1, 0], "open": [1, 50]},
        "MPI_API": {"MPI_Waitall": [1, 8]},
        "OTHER": {"cublasSgemm": [1, 3]},
    });
    assert_eq!(json!(all_totals(&report)), expected);
    assert_eq!(report.list("processes")[0]["rank"], 6);
    check_export(work, "in.sqlite");
    let sql = "select name, agent_type_index, size, (select value from region_args),
        (select extdata ->> 'scope' from rocpd_region where start = 10) from memory_allocations join threads using (tid)";
    assert_eq!(query(work, EXPORT, sql), json!([["worker", 3, 64, "2", "lib"]]));
}

fn rocprof_v1_counts_a_kernel_once(work: &Work) {
    let script = r#"
        create table OPS (BeginNs, EndNs, "dev-id", "queue-id", Name, pid, tid, "stream-id", "Index", __section);
        insert into OPS values (10, 30, 0, 0, 'k(int)', 5, 5, 1, 1, 6), (30, 31, 0, 0, '"<barrier packet>"', 5, 5, 1, 2, 6);
        create table COPY as select * from OPS limit 0;
        insert into COPY values (40, 45, 0, 0, 'CopyHostToDevice', 5, 5, 1, 3, 1), (50, 52, 0, 0, 'FillBuffer', 5, 5, 1, 4, 1);
        create table KERN ("Index", KernelName, "gpu-id", pid, SQ_WAVES, BeginNs, EndNs);
        insert into KERN values (0, '"k(int) [clone .kd]"', 0, 5, 12, 11, 29);
        create table rocTX (BeginNs, EndNs, pid, tid, Name, __section, __lane);
        insert into rocTX values (5, 6, 5, 5, 'mark', 0, 5), (1, 60, 5, 5, 'range', 0, 5);"#;
    execute(work, "in.db", script);
    let expected = json!({
        "KERNEL_DISPATCH": {"k(int)": [1, 20]},
        "SYNCHRONIZATION": {"<barrier packet>": [1, 1]},
        "MEMORY_COPY": {"MEMORY_COPY_HOST_TO_DEVICE": [1, 5]},
        "MEMORY_SET": {"MEMORY_SET": [1, 2]},
        "MARKER_API": {"mark": [1, 0], "range": [1, 59]},
    });
    assert_eq!(json!(all_totals(&healthy(work, "in.db"))), expected);
    export(work, "in.db");
    assert_eq!(
        query(work, EXPORT, "select counter_name, value from counters_collection"),
        json!([["SQ_WAVES", 12.0]])
    );
}

const MARKERS: &str =
    "create table NVTX_EVENTS (start, end, text); insert into NVTX_EVENTS values (1, 3, 'a');";

fn inputs_are_left_untouched(work: &Work) {
    execute(work, "plain", &format!("pragma journal_mode = wal; {MARKERS}"));
    work.check("mkdir in && cp plain 'in/a?mode=rw#b%20 c' && chmod a-w in && cp plain :memory:");
    for input in ["in", ":memory:", "<(cat plain)"] {
        assert_eq!(calls(&healthy(work, input)), json!({"MARKER_API": 1}));
    }
    assert_eq!(work.check("chmod u+w in && cmp plain in/* && ls -A in"), "a?mode=rw#b%20 c\n");
    work.check("$LONGPOLE export plain --output-format rocpd -d 'x?y#z%41' -o out && test -s x*/out_results.db");
}

/// The files of a profiler that was killed.
fn a_live_log_or_journal_is_honoured(work: &Work) {
    let more = "insert into NVTX_EVENTS select 1, 3, hex(zeroblob(5000)) from pragma_function_list limit 50;";
    for (mode, begin, expected, warning) in
        [("wal", "", 51, ""), ("delete", "begin;", 1, "still being written")]
    {
        let script = format!(
            "pragma journal_mode = {mode}; pragma cache_size = 2; {MARKERS} {begin} {more}"
        );
        let program = format!(
            "import os, sqlite3; d = sqlite3.connect('{mode}/t'); d.executescript('''{script}'''); os._exit(0)"
        );
        work.check(&format!(
            "mkdir {mode} && {} -c \"{program}\" && cp -r {mode} before-{mode}",
            tool("python/bin/python")
        ));
        let report = work.report(mode);
        assert_eq!(calls(&report), json!({"MARKER_API": expected}));
        assert!(report.warnings().contains(warning), "{}", report.warnings());
        work.check(&format!("diff -r {mode} before-{mode}"));
    }
}

fn truncated_and_damaged_files(work: &Work) {
    let bytes = fs::read(real_trace(V1)).unwrap();
    let hsa_calls = |bytes: &[u8], warning| {
        fs::write(work.path("in.db"), bytes).unwrap();
        let report = work.report("in.db");
        assert!(report.warnings().contains(warning), "{}", report.warnings());
        sum(&totals(&report, "HSA_API")).0
    };
    assert!((4000..5500).contains(&hsa_calls(&bytes[..bytes.len() / 2 + 1000], "is truncated")));
    let mut damaged = bytes.clone();
    damaged[100 * 4096..101 * 4096].fill(0);
    assert!((9500..9570).contains(&hsa_calls(&damaged, "is damaged")));
    for length in [20, 100, 4096] {
        fs::write(work.path("in.db"), &bytes[..length]).unwrap();
        let output = work.run("$LONGPOLE report in.db");
        assert!(
            !output.status.success() && messages(&output).contains("Restore it from a copy"),
            "{}",
            messages(&output)
        );
    }
}

fn other_databases_are_passed_over(work: &Work) {
    work.check("mkdir in");
    let endless =
        "with recursive r(n) as (select 1 union all select n + 1 from r) select n start from r";
    execute(
        work,
        "in/other.db",
        &format!("create table notes (text); create view NVTX_EVENTS as {endless};"),
    );
    let output = work.run("$LONGPOLE report in/other.db");
    assert!(messages(&output).contains("none of a profiler's tables"), "{}", messages(&output));
    execute(work, "in/trace.db", MARKERS);
    assert_eq!(calls(&healthy(work, "in")), json!({"MARKER_API": 1}));
}
