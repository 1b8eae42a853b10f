//! Each kind of link, on traces that are small enough to be checked by eye.

use longpole_analysis::dependencies::LinkKind::{
    DeviceDependency, DeviceSync, Launch, StreamOrder,
};
use serde_json::json;

use super::{Linked, Profile, gain};
use crate::constructed::write_run;
use crate::support::{Work, need_commands};

crate::tests![
    launches_hang_on_the_outermost_call,
    rocprofv3_csv,
    nsight_events_streams_and_whole_graphs,
    overlap_keeps_a_stream_whole,
    unnamed_streams_and_events,
    copies_block_by_their_memory,
    polling_is_one_wait,
    a_full_queue_stalls_launches,
    a_default_stream_needs_evidence,
    graphs_fork_and_join,
    work_with_no_launch_follows_what_released_it,
    links_grow_linearly,
    a_sync_that_returns_too_soon_is_counted,
];

const NONE: [&str; 0] = [];

fn launches_hang_on_the_outermost_call(work: &Work) {
    let mut run = Profile::default();
    run.call("cudaLaunchKernel", (10, 20)).call("cuLaunchKernel", (12, 18)).work("a", 7, (19, 60));
    run.call("cudaDeviceSynchronize", (30, 63)).call("cuCtxSynchronize", (31, 62));
    let linked = run.linked(work);
    assert_eq!(linked.links(Launch), ["10 -> a"]);
    assert_eq!(linked.links(DeviceSync), ["a -> cudaDeviceSynchronize"]);
}

fn rocprofv3_csv(work: &Work) {
    write_run(work, "run", 7, 0);
    let linked = Linked::open(work.path("run"));
    let gemm = "void blas::gemm<float, 4>(float*)";
    assert_eq!(linked.links(Launch).len(), 3);
    assert_eq!(linked.links(StreamOrder), [format!("{gemm} -> {gemm}")]);
    // The second was still to run when the free returned.
    assert_eq!(linked.links(DeviceSync), NONE);
}

fn nsight_events_streams_and_whole_graphs(work: &Work) {
    // Process 1 has the id 16777216. Stream 7 is its default one, 8 is blocking and 9 is not.
    const TABLES: &str = "
        create table StringIds(id, value);
        insert into StringIds values (1, 'cudaLaunchKernel_v7000'), (2, 'cudaEventRecord_v3020'),
            (3, 'cudaStreamWaitEvent_v3020'), (4, 'cudaGraphLaunch_v10000'), (5, 'a'), (6, 'b'), (7, 'c');
        create table TARGET_INFO_CUDA_STREAM(streamId, processId, flag);
        insert into TARGET_INFO_CUDA_STREAM values (7, 1, 3), (8, 1, 1), (9, 1, 2);
        create table CUPTI_ACTIVITY_KIND_RUNTIME(start, end, nameId, correlationId, globalTid default 16777217);
        insert into CUPTI_ACTIVITY_KIND_RUNTIME(start, end, nameId, correlationId) values
            (10, 15, 1, 1), (20, 25, 2, 2), (30, 35, 1, 3), (40, 45, 3, 4), (50, 55, 1, 5), (900, 905, 4, 6);
        create table CUPTI_ACTIVITY_KIND_KERNEL(start, end, demangledName, correlationId, streamId, deviceId, globalPid);
        insert into CUPTI_ACTIVITY_KIND_KERNEL values (16, 200, 5, 1, 9, 0, 16777216),
            (201, 600, 6, 3, 9, 0, 16777216), (202, 400, 7, 5, 8, 0, 16777216);
        create table CUPTI_ACTIVITY_KIND_GRAPH_TRACE(start, end, correlationId, streamId, deviceId, globalPid);
        insert into CUPTI_ACTIVITY_KIND_GRAPH_TRACE values (906, 1000, 6, 7, 0, 16777216);
        create table CUPTI_ACTIVITY_KIND_CUDA_EVENT(correlationId, streamId, eventId, globalPid);
        insert into CUPTI_ACTIVITY_KIND_CUDA_EVENT values (2, 9, 33, 16777216);
        create table CUPTI_ACTIVITY_KIND_SYNCHRONIZATION(start, end, correlationId, streamId, syncType, eventId, deviceId, globalPid);
        insert into CUPTI_ACTIVITY_KIND_SYNCHRONIZATION values (41, 44, 4, 8, 2, 33, 0, 16777216);";
    need_commands(&["python3"]);
    std::fs::write(work.path("tables"), TABLES).unwrap();
    work.check(r#"python3 -c 'import sqlite3; sqlite3.connect("a.sqlite").executescript(open("tables").read())'"#);
    let links = Linked::open(work.path("a.sqlite")).links(DeviceDependency);
    assert_eq!(links, ["a -> c", "c -> CUPTI_ACTIVITY_KIND_GRAPH_TRACE"]);
}

fn overlap_keeps_a_stream_whole(work: &Work) {
    let mut run = Profile::default();
    run.launch(10, "a", 7, (20, 100)).launch(15, "b", 7, (40, 150)).launch(20, "c", 7, (149, 200));
    let linked = run.linked(work);
    assert_eq!(linked.links(StreamOrder), ["a -> b", "b -> c"]);
    let busy_ns: i64 = linked.found.work.iter().map(|work| work.end_ns - work.start_ns).sum();
    assert_eq!(busy_ns, 180_000);
}

fn unnamed_streams_and_events(work: &Work) {
    let mut run = Profile::default();
    run.launch(10, "long", 9, (20, 2000)).launch(20, "a", 7, (30, 300));
    run.call("cudaEventRecord", (30, 32)).call("cudaStreamWaitEvent", (400, 402));
    run.launch(410, "b", 8, (415, 600)).call("cudaEventRecord", (420, 422));
    run.launch(430, "c", 8, (601, 900)).call("cudaEventSynchronize", (440, 603));
    run.call("cudaStreamSynchronize", (610, 902)).call("cudaFree", (2100, 2110));
    let linked = run.linked(work);
    assert_eq!(linked.links(DeviceDependency), ["a ~> b"]);
    let frees = ["a ~> cudaFree", "c ~> cudaFree", "long ~> cudaFree"];
    let syncs = ["b ~> cudaEventSynchronize", "c ~> cudaStreamSynchronize"];
    assert_eq!(linked.links(DeviceSync), [frees[0], syncs[0], frees[1], syncs[1], frees[2]]);
}

fn copies_block_by_their_memory(work: &Work) {
    let syncs = |call, copy, times| {
        let mut run = Profile::default();
        run.launch(10, "a", 7, (20, 105)).call(call, (100, 120)).work(copy, 7, times);
        run.linked(work).links(DeviceSync).join(", ")
    };
    let (pageable, pinned) = ("Memcpy DtoH (Device -> Pageable)", "Memcpy DtoH (Device -> Pinned)");
    let to_host = "MEMORY_COPY_DEVICE_TO_HOST -> cudaMemcpy";
    assert_eq!(syncs("cudaMemcpy", pinned, (110, 115)), to_host);
    assert_eq!(syncs("cudaMemcpyAsync", pageable, (110, 115)), format!("{to_host}Async"));
    assert_eq!(syncs("cudaMemcpyAsync", pinned, (110, 115)), "");
    assert_eq!(
        syncs("cudaMemcpy", "Memcpy HtoD (Pageable -> Device)", (110, 130)),
        "a ~> cudaMemcpy"
    );
    assert_eq!(syncs("cudaMemcpy", "Memcpy DtoD (Device -> Device)", (110, 130)), "");
}

fn polling_is_one_wait(work: &Work) {
    let mut run = Profile::default();
    run.launch(10, "a", 7, (20, 300)).call("cudaStreamQuery", (30, 32));
    (100..=300).step_by(5).for_each(|at| _ = run.call("cudaStreamQuery", (at, at + 2)));
    let linked = run.linked(work);
    assert_eq!(linked.links(DeviceSync), ["a ~> cudaStreamQuery"]);
    let waits = linked.found.waits.iter().map(|wait| (wait.start_ns, wait.end_ns));
    assert_eq!(Vec::from_iter(waits), [(100_000, 302_000)]);
}

fn a_full_queue_stalls_launches(work: &Work) {
    const DEPTH: i64 = 300;
    let (mut run, mut now) = (Profile::default(), 10);
    let end = |kernel: i64| 2020 + kernel * 2000;
    for kernel in 0..DEPTH + 3 {
        let returned = if kernel < DEPTH { now + 4 } else { end(kernel - DEPTH) + 2 };
        run.call("cudaLaunchKernel", (now, returned));
        run.work(&format!("k{kernel}"), 7, (end(kernel - 1), end(kernel)));
        now = returned + 1;
    }
    let expected = [0, 1, 2].map(|kernel| format!("k{kernel} ~> cudaLaunchKernel"));
    assert_eq!(run.linked(work).links(DeviceSync), expected);
}

fn a_default_stream_needs_evidence(work: &Work) {
    let mut run = Profile::default();
    run.launch(10, "a", 7, (15, 100)).launch(20, "b", 13, (101, 200));
    run.launch(300, "c", 7, (305, 400));
    assert_eq!(run.linked(work).links(DeviceDependency), ["a ~> b", "b ~> c"]);
    // These two overlap, so the stream is not a blocking one, though `a` did hold `b` up.
    run.launch(310, "d", 13, (315, 420));
    assert_eq!(run.linked(work).links(DeviceDependency), ["a ~> b"]);
}

fn graphs_fork_and_join(work: &Work) {
    for branch_stream in [7, 150] {
        let mut run = Profile::default();
        run.launch(10, "before", 7, (15, 100)).call("cudaGraphLaunch", (20, 40));
        run.work("root", 7, (101, 200)).work("left", 7, (201, 300));
        run.work("right", branch_stream, (202, 500)).work("join", 7, (501, 600));
        run.work("side", branch_stream, (502, 700));
        run.launch(50, "after", 7, (701, 800));
        let linked = run.linked(work);
        assert_eq!(linked.links(Launch).iter().filter(|it| it.starts_with("20 ->")).count(), 5);
        assert_eq!(linked.links(StreamOrder), ["before -> root", "join -> after", "side -> after"]);
        let inside =
            ["left ~> join", "right ~> join", "right ~> side", "root ~> left", "root ~> right"];
        assert_eq!(linked.links(DeviceDependency), inside);
        assert_eq!([gain(work, "left=2x"), gain(work, "right=2x")], [0, 149]);
    }
}

fn work_with_no_launch_follows_what_released_it(work: &Work) {
    let mut run = Profile::default();
    run.work("a", 1, (10, 100)).work("b", 2, (110, 500)).work("c", 1, (600, 700));
    run.work("d", 1, (701, 800));
    let linked = run.linked(work);
    assert_eq!(linked.links(Launch), NONE);
    assert_eq!(linked.links(DeviceDependency), ["a ~> b", "b ~> c"]);
}

fn links_grow_linearly(work: &Work) {
    const STREAMS: u32 = 2000;
    let mut run = Profile::default();
    for stream in 1..=STREAMS {
        let at = i64::from(stream) * 100;
        run.call("hipLaunchKernel", (at, at + 4)).with(json!({"stream": stream}));
        run.work("a", stream, (at + 5, at + 50)).call("hipDeviceSynchronize", (at + 10, at + 52));
    }
    run.write(work);
    let found = Linked::open(work.path("ranks")).found;
    assert_eq!(found.waits.len(), STREAMS as usize);
    assert!(found.links.len() <= 4 * STREAMS as usize);
}

fn a_sync_that_returns_too_soon_is_counted(work: &Work) {
    let mut run = Profile::default();
    run.launch(10, "a", 7, (5020, 5100)).call("cudaStreamSynchronize", (20, 103));
    run.event("cuda_sync", "Stream Sync", (21, 102), json!({"stream": 7}));
    run.write(work);
    assert_eq!(Linked::open(work.path("ranks")).backward_links().len(), 1);
    assert!(work.check("\"$LONGPOLE\" path ranks 2>&1").contains("came before their causes"));
}
