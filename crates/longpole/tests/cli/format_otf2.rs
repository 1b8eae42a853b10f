//! OTF2: archives that the reference library wrote, and our export as that library reads it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use longpole_formats::{Export, Output, OutputFormat, find};
use longpole_trace::{Batch, Builder, Counter, Domain, Error, Span, Trace};
use serde_json::{Value, json};

use crate::support::{Work, in_tests, messages, need_commands, real_trace, tool};

crate::tests![
    score_p_ping_pong,
    gzipped_truncated_and_missing_files,
    damaged_score_p_files,
    messages_metrics_and_gpus_as_score_p_writes_them,
    non_blocking_mpi_is_linked,
    a_skewed_clock_is_set_by_messages,
    as_rocprofv3_writes_it,
    processes_as_rocpd_convert_writes_them,
    export_of_recordings,
    export_of_real_traces,
    export_of_awkward_traces,
    export_of_more_threads_than_files_may_be_open,
];

fn python(work: &Work, script: &str, arguments: &str) -> String {
    let script = in_tests("tools").join(script);
    work.check(&format!("{} {} {arguments}", tool("python/bin/python"), script.display()))
}

fn read(path: impl AsRef<Path>) -> Trace {
    find(&[path.as_ref().into()]).unwrap()[0].read().unwrap().trace
}

/// One for each span, by start.
fn lines(trace: &Trace) -> Vec<String> {
    let (catalog, mut lines) = (&trace.catalog, Vec::new());
    let visited = Batch::visit_in_order(trace.batches(), |span, detail| {
        let (name, lane) = (&catalog.names[span.name], &catalog.lanes[span.lane]);
        let mut words = vec![name.domain.as_str().into(), name.name.clone()];
        words.push(format!("{}..{}", span.start_ns, span.end_ns));
        words.extend(lane.agent.map(|agent| catalog.agents[agent].label()));
        words.push(format!("{} {}", lane.kind.as_str(), lane.number));
        words.extend((span.flags & Span::UNFINISHED != 0).then(|| "unfinished".into()));
        if let Some(detail) = detail {
            words.extend(detail.agent.map(|agent| format!("at {}", catalog.agents[agent].label())));
            words.extend(detail.bytes.map(|bytes| format!("{bytes} B")));
            let arguments = detail.arguments.iter().flatten();
            words.extend(arguments.map(|argument| format!("{}={}", argument.name, argument.value)));
        }
        lines.push(words.join(" "));
        Ok::<(), Error>(())
    });
    visited.map(|()| lines).unwrap()
}

fn score_p_ping_pong(work: &Work) {
    let folder = real_trace("otf2-scorep-pingpong");
    let report = work.report(&folder);
    assert_eq!(report.0["health"], json!({"dropped": 0, "invalid": 0, "warnings": []}));
    assert_eq!(
        report.counts("MPI_API").values().sum::<u64>() + report.function_calls("int main"),
        42
    );
    // The reference library's ticks, over its ticks per second.
    for (name, total_ns) in
        [("MPI_Send", 3_492_071), ("MPI_Recv", 2_917_957), ("MPI_Init", 386_900_631)]
    {
        assert!(report.figure("MPI_API", name, "total_ns").abs_diff(total_ns) <= 8, "{name}");
    }
    let processes = report.list("processes").iter();
    let processes: Vec<_> =
        processes.map(|it| json!([it["host"], it["rank"], it["pid"]])).collect();
    assert_eq!(processes, [json!(["hostxxxx", 0, 26601]), json!(["hostxxxx", 1, 26602])]);

    let lines = lines(&read(&folder));
    for (message, peer, tag) in
        [("send", 1, 10), ("receive", 0, 10), ("send", 0, 20), ("receive", 1, 20)]
    {
        let arguments = format!(
            " B message={message} communicator_name=MPI_COMM_WORLD communicator=1 peer={peer} tag={tag} "
        );
        let sizes =
            lines.iter().filter_map(|line| line.split_once(&arguments)?.0.rsplit(' ').next());
        let doubling: Vec<_> = (14..22).map(|power| (1 << power).to_string()).collect();
        assert_eq!(sizes.collect::<Vec<_>>(), doubling);
    }
}

fn copy_ping_pong(work: &Work) {
    work.check(&format!("cp -r --no-preserve=mode {} in", real_trace("otf2-scorep-pingpong")));
}

fn gzipped_truncated_and_missing_files(work: &Work) {
    copy_ping_pong(work);
    work.check("cp -r in zipped && gzip -r zipped");
    assert_eq!(lines(&read(work.path("zipped/traces.otf2.gz"))), lines(&read(work.path("in"))));

    assert_eq!(work.report("in/*").counts("MPI_API")["MPI_Send"], 16);
    assert!(messages(&work.run("$LONGPOLE report in/traces")).contains("Give in/traces.otf2"));

    work.check("truncate -s 200 in/traces/1.evt");
    assert!(work.report("in").warnings().contains("1.evt is truncated"));
    let unfinished =
        lines(&read(work.path("in"))).into_iter().filter(|line| line.contains("unfinished"));
    let names: Vec<_> =
        unfinished.map(|line| line.split(' ').nth(1).unwrap().to_string()).collect();
    assert_eq!(names, ["int", "MPI_Send"]);

    work.check("rm in/traces/1.evt");
    let report = work.report("in");
    assert!(report.warnings().contains("1.evt is missing"));
    assert_eq!(report.counts("MPI_API")["MPI_Send"], 8);

    let output = work.run("rm in/traces.def && $LONGPOLE report in");
    assert!(!output.status.success() && messages(&output).contains("traces.def is missing"));
}

/// These have the kinds of records that our own export lacks.
fn damaged_score_p_files(work: &Work) {
    copy_ping_pong(work);
    for (name, step) in [("traces.def", 23), ("traces/1.def", 1), ("traces/1.evt", 3)] {
        let path = work.path("in").join(name);
        let bytes = fs::read(&path).unwrap();
        for at in (0..bytes.len()).step_by(step) {
            let mut damaged = bytes.clone();
            damaged[at] = if at % 2 == 0 { 0xff } else { 0x08 };
            fs::write(&path, damaged).unwrap();
            let _ = find(&[work.path("in/traces.otf2")]).unwrap()[0].read();
        }
        fs::write(&path, bytes).unwrap();
    }
}

const UNDEFINED: u32 = u32::MAX;

fn constant(name: &str) -> Value {
    json!({"ENUM": name})
}

fn region(id: u32, name: &str, role: &str, paradigm: &str) -> Value {
    let [role, paradigm] =
        [format!("REGION_ROLE_{role}"), format!("PARADIGM_{paradigm}")].map(|name| constant(&name));
    json!(["Region", id, name, "", "", role, paradigm, constant("REGION_FLAG_NONE"), "", 0, 0])
}

fn group(id: u32, name: &str, kind: &str, node: u32, creator: u32) -> Value {
    json!([
        "LocationGroup",
        id,
        name,
        constant(&format!("LOCATION_GROUP_TYPE_{kind}")),
        node,
        creator
    ])
}

fn location(id: u64, name: &str, kind: &str, group: u32) -> Value {
    json!(["Location", id, name, constant(&format!("LOCATION_TYPE_{kind}")), 1, group])
}

/// With a thread each and one communicator, on those nodes of the system tree.
fn two_ranks(nodes: [u32; 2]) -> [Value; 7] {
    let members = |id: u32, kind: &str| {
        let [kind, paradigm, flags] = [kind, "PARADIGM_MPI", "GROUP_FLAG_NONE"].map(constant);
        json!(["Group", id, "", kind, paradigm, flags, [0, 1]])
    };
    [
        group(0, "first", "PROCESS", nodes[0], UNDEFINED),
        group(1, "second", "PROCESS", nodes[1], UNDEFINED),
        location(0, "Master thread", "CPU_THREAD", 0),
        location(1, "Master thread", "CPU_THREAD", 1),
        members(0, "GROUP_TYPE_COMM_LOCATIONS"),
        members(1, "GROUP_TYPE_COMM_GROUP"),
        json!(["Comm", 0, "", 1, UNDEFINED, constant("COMM_FLAG_NONE")]),
    ]
}

fn write_archive(work: &Work, name: &str, definitions: &[Value], locations: Value) -> Trace {
    let description = json!({"definitions": definitions, "locations": locations});
    fs::write(work.path("description"), description.to_string()).unwrap();
    python(work, "write_otf2.py", &format!("description {name}"));
    read(work.path(&format!("{name}.otf2")))
}

fn non_blocking_mpi_is_linked(work: &Work) {
    use longpole_analysis::dependencies::{Dependencies, Point};
    let mut definitions = vec![
        json!(["ClockProperties", 1_000_000_000u32, 0, 1000, 0]),
        json!(["SystemTreeNode", 0, "a", "node", UNDEFINED]),
    ];
    definitions.extend(two_ranks([0, 0]));
    let names = ["MPI_Issend", "MPI_Irecv", "MPI_Wait", "MPI_Ibcast", "MPI_Send"];
    definitions.extend((0..).zip(names).map(|(id, name)| region(id, name, "POINT2POINT", "MPI")));
    let broadcast = constant("COLLECTIVE_OP_BCAST");
    let locations = json!({
        "0": [
            ["Enter", 10, 0], ["MpiIsend", 11, 1, 0, 7, 8, 1], ["Leave", 12, 0],
            ["Enter", 20, 4], ["MpiSend", 21, 1, 0, 7, 8], ["Leave", 22, 4],
            ["Enter", 24, 2], ["MpiIsendComplete", 59, 1], ["Leave", 60, 2],
            ["Enter", 70, 3], ["NonBlockingCollectiveRequest", 71, 1], ["Leave", 72, 3],
            ["Enter", 74, 2], ["NonBlockingCollectiveComplete", 75, broadcast, 0, 0, 16, 8, 1], ["Leave", 76, 2],
        ],
        "1": [
            ["Enter", 30, 1], ["MpiIrecvRequest", 31, 1], ["Leave", 32, 1],
            ["Enter", 34, 1], ["MpiIrecvRequest", 35, 2], ["Leave", 36, 1],
            ["Enter", 40, 2], ["MpiIrecv", 41, 0, 0, 7, 8, 2], ["Leave", 42, 2],
            ["Enter", 44, 2], ["MpiIrecv", 45, 0, 0, 7, 8, 1], ["Leave", 46, 2],
            ["Enter", 50, 3], ["NonBlockingCollectiveRequest", 51, 3], ["Leave", 52, 3],
            ["Enter", 54, 2], ["NonBlockingCollectiveComplete", 79, broadcast, 0, 0, 0, 8, 3], ["Leave", 80, 2],
        ],
    });
    let found =
        Dependencies::find(&write_archive(work, "traces", &definitions, locations)).unwrap();
    let times = found.links.iter().filter_map(|link| match (link.inferred, link.from, link.to) {
        (None, Point::Moment(_, from_ns), Point::Moment(_, to_ns)) => Some((from_ns, to_ns)),
        _ => None,
    });
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    assert_eq!(times, [(10, 46), (20, 42), (30, 60), (70, 80)]);
    assert!(found.problems.is_empty(), "{:?}", found.problems);
}

/// A message goes there and back each millisecond, and takes 2 µs each way.
fn a_skewed_clock_is_set_by_messages(work: &Work) {
    const OFFSET_NS: u64 = 5_000_000;
    let mut definitions = vec![
        json!(["ClockProperties", 1_000_000_000u32, 0, 1_000_000_000, 0]),
        json!(["SystemTreeNode", 0, "cluster", "machine", UNDEFINED]),
        json!(["SystemTreeNode", 1, "a", "node", 0]),
        json!(["SystemTreeNode", 2, "b", "node", 0]),
    ];
    definitions.extend(two_ranks([1, 2]));
    definitions.extend([
        region(0, "MPI_Send", "POINT2POINT", "MPI"),
        region(1, "MPI_Recv", "POINT2POINT", "MPI"),
    ]);
    let events = |rank: u64| -> Vec<Value> {
        let call = |(round, turn): (u64, u64)| {
            let sent_ns = round * 1_000_000 + turn * 10_000;
            let (region, event, start_ns, end_ns) = match turn == rank {
                true => (0, "MpiSend", sent_ns, sent_ns + 500),
                false => (1, "MpiRecv", sent_ns - 1000, sent_ns + 2000),
            };
            // The second clock is ahead, and gains 200 ppm.
            let [start, end] = [start_ns, end_ns].map(|ns| ns + rank * (OFFSET_NS + ns / 5000));
            let message = json!([event, if turn == rank { start } else { end }, 1 - rank, 0, 7, 8]);
            [json!(["Enter", start, region]), message, json!(["Leave", end, region])]
        };
        (1..=200).flat_map(|round| [(round, 0), (round, 1)]).flat_map(call).collect()
    };
    write_archive(work, "traces", &definitions, json!({"0": events(0), "1": events(1)}));
    let report = work.report("traces.otf2");
    let clock = &report.list("clocks")[1];
    let [offset_ns, drift_ppm, error_ns] =
        ["offset_ns", "drift_ppm", "error_ns"].map(|key| clock[key].as_f64().unwrap());
    assert!((offset_ns - (OFFSET_NS + 200) as f64).abs() <= error_ns && error_ns < 10e3, "{clock}");
    assert!((drift_ppm - 200.0).abs() < 5.0, "{clock}");
}

fn messages_metrics_and_gpus_as_score_p_writes_them(work: &Work) {
    const GPU: u64 = 1 << 32;
    let members = |id: u32, kind: &str, paradigm: &str, members: &[u64]| {
        let [kind, paradigm, flags] =
            [&format!("GROUP_TYPE_COMM_{kind}"), paradigm, "GROUP_FLAG_NONE"].map(constant);
        json!(["Group", id, "", kind, paradigm, flags, members])
    };
    let member = |id: u32, name: &str, value_type: &str, exponent: i64| {
        let [source, mode, value_type, base] =
            ["METRIC_TYPE_OTHER", "METRIC_ABSOLUTE_POINT", value_type, "BASE_DECIMAL"]
                .map(constant);
        json!(["MetricMember", id, name, "", source, mode, value_type, base, exponent, ""])
    };
    let definitions = [
        json!(["ClockProperties", 2_000_000_000u32, 0, 1_000_000, 0]),
        json!(["SystemTreeNode", 0, "cluster", "machine", UNDEFINED]),
        json!(["SystemTreeNode", 1, "a", "node", 0]),
        json!(["SystemTreeNode", 2, "b", "node", 0]),
        json!(["SystemTreeNode", 3, "CUDA Device 1", "CUDA Device", 2]),
        group(0, "second", "PROCESS", 2, UNDEFINED),
        group(1, "first", "PROCESS", 1, UNDEFINED),
        group(2, "CUDA Context 1", "ACCELERATOR", 3, 0),
        location(0, "Master thread", "CPU_THREAD", 0),
        location(1, "Master thread", "CPU_THREAD", 1),
        location(GPU, "CUDA[1:7]", "ACCELERATOR_STREAM", 2),
        region(0, "main", "FUNCTION", "COMPILER"),
        region(1, "MPI_Waitall", "POINT2POINT", "MPI"),
        region(2, "MPI_Bcast", "COLL_ONE2ALL", "MPI"),
        region(3, "saxpy", "FUNCTION", "CUDA"),
        region(4, "COMPUTE IDLE", "ARTIFICIAL", "CUDA"),
        region(5, "phase", "CODE", "USER"),
        region(6, "!$omp parallel", "PARALLEL", "OPENMP"),
        region(7, "cuLaunchKernel", "WRAPPER", "CUDA"),
        region(8, &"long".repeat(50_000), "FUNCTION", "SAMPLING"),
        region(9, &"name".repeat(50_000), "FUNCTION", "SAMPLING"),
        region(10, "MPI_Mrecv", "POINT2POINT", "MPI"),
        members(0, "LOCATIONS", "PARADIGM_MPI", &[1, 0]),
        members(1, "GROUP", "PARADIGM_MPI", &[1, 0]),
        members(2, "LOCATIONS", "PARADIGM_CUDA", &[0, GPU]),
        members(3, "GROUP", "PARADIGM_CUDA", &[0, 1]),
        json!(["Comm", 0, "", 3, UNDEFINED, constant("COMM_FLAG_NONE")]),
        json!(["Comm", 1, "", 1, UNDEFINED, constant("COMM_FLAG_NONE")]),
        json!(["RmaWin", 0, "", 0, constant("RMA_WIN_FLAG_NONE")]),
        json!(["Parameter", 0, "step", constant("PARAMETER_TYPE_INT64")]),
        json!(["Attribute", 0, "level", "", constant("TYPE_INT16")]),
        json!(["Attribute", 1, "share", "", constant("TYPE_FLOAT")]),
        json!(["CallingContext", 0, 7, UNDEFINED, UNDEFINED]),
        member(0, "cycles", "TYPE_UINT64", 3),
        member(1, "load", "TYPE_DOUBLE", 0),
        json!([
            "MetricClass",
            0,
            [0, 1],
            constant("METRIC_SYNCHRONOUS"),
            constant("RECORDER_KIND_CPU")
        ]),
    ];
    let mut calls = vec![json!(["MappingTable", constant("MAPPING_REGION"), [8], true])];
    calls.extend(
        (0..30_000).map(|n| json!([if n % 2 == 0 { "Enter" } else { "Leave" }, 1000 + 2 * n, 0])),
    );
    let locations = json!({
        "0": [
            ["Enter", 0, 0], ["Metric", 2, 0, 5, 0.25],
            ["Enter", 20, 1], ["MpiRequestTest", 21, 4], ["MpiIsendComplete", 22, 3],
            ["MpiIrecv", 24, 1, 1, 9, 64, 4], ["Leave", 30, 1],
            ["Enter", 40, 2], ["MpiCollectiveBegin", 40],
            ["MpiCollectiveEnd", 50, constant("COLLECTIVE_OP_BCAST"), 1, 0, 16, 8], ["Leave", 50, 2],
            ["AddInt16", 0, -2], ["AddFloat", 1, 0.5], ["Enter", 60, 5], ["ParameterInt", 60, 0, -7],
            ["OmpFork", 62, 4], ["Enter", 64, 6], ["Leave", 70, 5], ["Leave", 80, 6],
            ["CallingContextEnter", 90, 0, 1], ["CallingContextLeave", 92, 0],
            ["Enter", 94, 10], ["MpiProbe", 94, 1, 1, 3, 6], ["MpiMrecv", 96, 6, 32], ["Leave", 98, 10],
        ],
        "1": calls,
        GPU.to_string(): [
            ["MappingTable", constant("MAPPING_REGION"), [4, 3], false],
            ["ClockOffset", 100, 100, 0.0], ["ClockOffset", 200, 200, 0.0],
            ["Enter", 90, 0], ["Leave", 100, 0], ["Enter", 150, 1], ["Leave", 160, 1],
            ["RmaGet", 200, 0, 0, 128, 42], ["RmaOpCompleteBlocking", 210, 0, 42],
            ["RmaGet", 220, 0, 1, 256, 42], ["RmaOpCompleteBlocking", 230, 0, 42],
        ],
    });
    let mut trace = write_archive(work, "traces", &definitions, locations);
    assert_eq!(trace.health.warnings, [""; 0]);
    let processes = trace.catalog.processes.rows().iter();
    let processes: Vec<_> = processes.map(|process| (&*process.host, process.rank)).collect();
    assert_eq!(processes, [("b", Some(1)), ("a", Some(0))]);
    let gauges = trace.rows::<Counter>().unwrap().into_iter();
    let gauges: Vec<_> = gauges.map(|it| (&*trace.catalog.names[it.name].name, it.value)).collect();
    assert_eq!(gauges, [("cycles", 5000.0), ("load", 0.25)]);
    let report = work.report("traces.otf2");
    assert_eq!(report.figure("FUNCTION", &"long".repeat(50_000), "total_ns"), 15_000);

    trace.edit_spans(|_| true, |_, span, _| span.start_ns < 500).unwrap();
    let expected = [
        "FUNCTION main 0..49 thread 0 unfinished",
        "MPI_API MPI_Waitall 10..15 thread 0 64 B message=send_completed request=3 \
         message.2=receive communicator.2=1 peer.2=0 tag.2=9 received_bytes.2=64 request.2=4",
        "MPI_API MPI_Bcast 20..25 thread 0 24 B message=collective operation=bcast communicator=1 \
         root=1 sent_bytes=16 received_bytes=8",
        "MARKER_API phase 30..35 thread 0 level=-2 share=0.5 step=-7",
        "OTHER !$omp parallel 32..40 thread 0",
        "CUDA_API cuLaunchKernel 45..46 thread 0",
        "MPI_API MPI_Mrecv 47..49 thread 0 32 B message=probe communicator=1 peer=0 tag=3 probed=6 \
         message.2=receive received_bytes.2=32 probed.2=6",
        "OTHER COMPUTE IDLE 90..100 GPU 1 stream 7",
        "KERNEL_DISPATCH saxpy 150..160 GPU 1 stream 7",
        "MEMORY_COPY MEMORY_COPY_HOST_TO_DEVICE 200..210 GPU 1 stream 7 at GPU 1 128 B",
        "MEMORY_COPY MEMORY_COPY_DEVICE_TO_DEVICE 220..230 GPU 1 stream 7 at GPU 1 256 B",
    ];
    assert_eq!(lines(&trace), expected);
}

/// Each record is a region, a start and an end. Events are sorted by time, with Leave first.
fn sorted_events(category: &str, records: &[(u32, u64, u64)]) -> Vec<Value> {
    let ends =
        |&(region, start, end): &(u32, u64, u64)| [(start, true, region), (end, false, region)];
    let mut events: Vec<_> = records.iter().flat_map(ends).collect();
    events.sort();
    let to_records = |(time, enters, region)| match enters {
        true => vec![json!(["AddStringRef", 0, category]), json!(["Enter", time, region])],
        false => vec![json!(["Leave", time, region])],
    };
    events.into_iter().flat_map(to_records).collect()
}

fn rocprofv3_definitions() -> Vec<Value> {
    vec![
        json!(["ClockProperties", 1_000_000_000, 5, 995, 0]),
        region(0xdead_beef, "hipMalloc", "FUNCTION", "HIP"),
        region(0x1234_5678, "hipFree", "FUNCTION", "HIP"),
        region(77, "gemm", "FUNCTION", "HIP"),
        region(78, "relu", "FUNCTION", "HIP"),
        region(79, "MEMORY_COPY_DEVICE_TO_HOST", "DATA_TRANSFER", "HIP"),
        region(80, "MEMORY_ALLOCATION_ALLOCATE", "ALLOCATE", "HIP"),
        region(81, "MEMORY_ALLOCATION_FREE", "ALLOCATE", "HIP"),
        json!(["Attribute", 0, "category", "tracing category", constant("TYPE_STRING")]),
    ]
}

fn rocprofv3_process(id: u32, host: &str) -> [Value; 5] {
    [
        json!(["SystemTreeNode", id, "./app", host, UNDEFINED]),
        group(id, "./app", "PROCESS", id, UNDEFINED),
        group(500, "AMD EPYC 7763", "ACCELERATOR", id, UNDEFINED),
        group(501, "gfx90a", "ACCELERATOR", id, UNDEFINED),
        group(502, "gfx90a", "ACCELERATOR", id, UNDEFINED),
    ]
}

fn as_rocprofv3_writes_it(work: &Work) {
    let mut definitions = rocprofv3_definitions();
    definitions.extend(rocprofv3_process(0, "mi250"));
    let stream = |id, name, group| location(id, name, "ACCELERATOR_STREAM", group);
    definitions.extend([
        location(1, "Thread 41", "CPU_THREAD", 0),
        stream(2, "Thread 41, Copy to CPU Agent-0", 500),
        stream(3, "Thread 41, Memory Operation at GPU Agent-1", 501),
        stream(4, "Thread 41, Memory Operation at UNK 0", 0),
        stream(5, "Thread 41, Compute on GPU Agent-2, Queue 0", 502),
        stream(6, "Thread 41, Compute on GPU Agent-2, Queue 1", 502),
    ]);
    let with_bad_times =
        [(77, 0, 395), (77, 400, 410), (77, 430, 420), (77, 440, 450), (77, 460, 470)];
    let locations = json!({
        "1": sorted_events("hip_api", &[(0xdead_beef, 10, 30), (0x1234_5678, 10, 20), (0x1234_5678, 40, 40)]),
        "2": sorted_events("memory_copy", &[(79, 50, 60)]),
        "3": sorted_events("memory_allocation", &[(80, 70, 75)]),
        "4": sorted_events("memory_allocation", &[(81, 80, 85)]),
        "5": sorted_events("kernel_dispatch", &[(77, 100, 201), (77, 200, 302), (78, 300, 350), (78, 350, 360)]),
        "6": sorted_events("kernel_dispatch", &with_bad_times),
    });
    let trace = write_archive(work, "41_results", &definitions, locations);
    let expected = [
        "HIP_API hipMalloc 10..30 thread 41",
        "HIP_API hipFree 10..20 thread 41",
        "HIP_API hipFree 40..40 thread 41",
        "MEMORY_COPY MEMORY_COPY_DEVICE_TO_HOST 50..60 GPU 1 device 0 at CPU 0",
        "MEMORY_ALLOCATION MEMORY_ALLOCATION_ALLOCATE 70..75 thread 41 at GPU 0",
        "MEMORY_ALLOCATION MEMORY_ALLOCATION_FREE 80..85 thread 41",
        "KERNEL_DISPATCH gemm 100..201 GPU 1 queue 0",
        "KERNEL_DISPATCH gemm 200..302 GPU 1 queue 0",
        "KERNEL_DISPATCH relu 300..350 GPU 1 queue 0",
        "KERNEL_DISPATCH relu 350..360 GPU 1 queue 0",
        "KERNEL_DISPATCH gemm 400..410 GPU 1 queue 1",
        "KERNEL_DISPATCH gemm 440..450 GPU 1 queue 1",
        "KERNEL_DISPATCH gemm 460..470 GPU 1 queue 1",
    ];
    assert_eq!(lines(&trace), expected);
    assert_eq!(trace.health.invalid, 2);
    let report = work.report("41_results.otf2");
    let process = &report.list("processes")[0];
    assert_eq!(
        json!([process["host"], process["pid"], process["command"]]),
        json!(["mi250", 41, "./app"])
    );
    assert_eq!(report.0["elapsed_ns"], 995);
}

fn processes_as_rocpd_convert_writes_them(work: &Work) {
    let mut definitions = rocprofv3_definitions();
    for (id, host) in [(0, "a"), (1, "b")] {
        definitions.extend(rocprofv3_process(id, host));
        let name = format!("Thread 9, Compute on GPU GPU-{id}, Queue 0");
        definitions.push(location(id.into(), &name, "ACCELERATOR_STREAM", 501 + id));
    }
    let kernel = |start| sorted_events("kernel_dispatch", &[(77, start, start + 5)]);
    let trace = write_archive(work, "out", &definitions, json!({"0": kernel(10), "1": kernel(20)}));
    let catalog = &trace.catalog;
    let lanes = catalog.lanes.rows().iter().map(|lane| {
        let agent = &catalog.agents[lane.agent.unwrap()];
        (&*catalog.processes[lane.process].host, &*agent.host, agent.index)
    });
    assert_eq!(lanes.collect::<Vec<_>>(), [("a", "a", 0), ("b", "b", 1)]);
    assert_eq!(work.report("out.otf2").counts("KERNEL_DISPATCH")["gemm"], 2);
}

/// What the reference library finds in `out_results.otf2`, which its tools must accept.
fn read_by_reference(work: &Work) -> Value {
    need_commands(&["otf2-print"]);
    let printed = work.run("timeout 100 otf2-print --silent -Werror out_results.otf2");
    assert!(printed.status.success() && printed.stderr.is_empty(), "{}", messages(&printed));
    serde_json::from_str(&python(work, "read_otf2.py", "out_results.otf2")).unwrap()
}

/// Every name must have the count and the time that `report` gives it, if there is no plain mark.
fn check_export(work: &Work, inputs: &str) -> Value {
    work.check(&format!("$LONGPOLE export {inputs} --output-format otf2 -o out"));
    let (found, report) = (read_by_reference(work), work.report(inputs));
    let mut expected = BTreeMap::<String, BTreeMap<&str, Value>>::new();
    for domain in report.list("domains").iter().map(|domain| domain["domain"].as_str().unwrap()) {
        let category = if domain == "FUNCTION" { "host".into() } else { domain.to_lowercase() };
        for row in report.rows(domain) {
            let figures = json!([row["calls"], row["total_ns"]]);
            expected
                .entry(category.clone())
                .or_default()
                .insert(row["name"].as_str().unwrap(), figures);
        }
    }
    assert_eq!(found["rows"], json!(expected), "{inputs}");
    let back = work.report("out_results.otf2");
    assert_eq!(back.0["health"]["warnings"], json!([]));
    for key in ["elapsed_ns", "processes", "domains", "memory", "memory_by_host"] {
        assert_eq!(back.0[key], report.0[key], "{inputs}");
    }
    found
}

fn export_of_recordings(work: &Work) {
    let found = check_export(work, "$FIXTURES/v1-cuda.longpole");
    let places = |category: &str| found["places"][category].to_string();
    for (category, place) in [
        ("marker_api", "Thread 666: RegionRole.FUNCTION Paradigm.USER"),
        ("kernel_dispatch", "Thread 677, Compute on GPU Agent-1, Queue 1: RegionRole.FUNCTION"),
        ("memory_copy", "Thread 666, Copy to CPU Agent-0: RegionRole.DATA_TRANSFER"),
        ("memory_allocation", "Thread 666, Memory Operation at GPU Agent-1: RegionRole.ALLOCATE"),
        ("memory_allocation", "Thread 666, Memory Operation at UNK 0: RegionRole.DEALLOCATE"),
    ] {
        assert!(places(category).contains(place), "{}", places(category));
    }
    let peaks = json!({
        "Bytes held on CPU Agent-0": 4096,
        "Bytes held on GPU Agent-1": 12288,
        "Bytes held on all agents": 16384,
    });
    assert_eq!(found["peaks"], peaks);
    check_export(work, "$FIXTURES/v1-cuda.longpole $FIXTURES/v1-functions.longpole");
}

fn export_of_real_traces(work: &Work) {
    let names = [
        "otf2-scorep-pingpong",
        "v3-csv-pftrace-systrace",
        "v3-csv-markers-alloc",
        "kineto-cuda-two-ranks",
    ];
    for name in names {
        check_export(work, &real_trace(name));
    }
}

fn export(work: &Work, trace: &Trace) {
    let output = Output::new(&work.path("out")).unwrap();
    OutputFormat::Otf2.write(&Export::new(trace), &output).unwrap();
    output.finish(&[]).unwrap();
}

fn export_of_awkward_traces(work: &Work) {
    export(work, &Trace::default());
    assert_eq!(read_by_reference(work)["rows"], json!({}));

    let mut builder = Builder::default();
    let process = builder.process("", 0);
    let lane = builder.thread(process, 0);
    let (long, too_long) = ("é".repeat(1 << 20), "é".repeat(9 << 20));
    for (name, start_ns) in
        [&b"a\0b\n\"\xff"[..], long.as_bytes(), too_long.as_bytes()].iter().zip(1..)
    {
        let name = builder.name(Domain::Function, name);
        builder.span(lane, name, start_ns, start_ns + 10, None);
    }
    let name = builder.name(Domain::Function, b"f");
    (20..620).for_each(|ns| builder.span(lane, name, ns, 2000 - ns, None));
    (2000..22_000).for_each(|ns| builder.span(lane, name, ns, ns + ns % 2, None));
    export(work, &builder.finish("the test"));
    let rows = &read_by_reference(work)["rows"]["host"];
    assert_eq!(rows["f"][0], 20_600);
    assert_eq!([&rows["a\\x00b\n\"\\xff"], &rows[&long]], [&json!([1, 10]); 2]);
    assert_eq!(rows.as_object().unwrap().len(), 4);
}

fn export_of_more_threads_than_files_may_be_open(work: &Work) {
    let mut builder = Builder::default();
    let (process, name) = (builder.process("node", 1), builder.name(Domain::Function, b"f"));
    for tid in 1..=500 {
        let lane = builder.thread(process, tid);
        builder.span(lane, name, 1, 2, None);
    }
    export(work, &builder.finish("the test"));
    work.check("ulimit -n 64 && $LONGPOLE export out_results.otf2 --output-format otf2 -o again");
    let report = work.report("again_results.otf2");
    assert_eq!(report.list("processes")[0]["threads"], 500);
    assert_eq!(report.function_calls("f"), 500);
}
