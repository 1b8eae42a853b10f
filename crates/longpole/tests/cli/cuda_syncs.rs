//! Events and synchronisations: from the stand-in for CUPTI, and in recordings from a real GPU.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use longpole_trace::{Action, Domain, LaneId, LaneKind, StreamKind, SyncStep, Trace};

use crate::cuda::{build_on_double, releases};
use crate::support::{RECORDING, Work, in_tests};

crate::tests![
    steps_are_read_as_nvidias_headers_lay_them_out,
    steps_outlive_the_description_of_their_streams,
    known_dependencies_in_a_recording,
    streams_in_a_recording,
];

/// CUDA's steps, by start.
fn steps(trace: &Trace) -> Vec<SyncStep> {
    let mut steps: Vec<SyncStep> = trace.rows().unwrap();
    steps.retain(|step| {
        step.name.is_some_and(|name| trace.catalog.names[name].domain == Domain::CudaApi)
    });
    steps.sort_by_key(|step| step.start_ns);
    steps
}

/// "action call", then the stream as `label` has it, the event or the GPU and context.
fn describe(
    trace: &Trace,
    step: &SyncStep,
    label: impl Fn(LaneId) -> String,
    event: String,
) -> String {
    let mut words =
        vec![step.action.as_str().into(), trace.catalog.names[step.name.unwrap()].name.clone()];
    words.extend(step.stream.map(label));
    match (step.action, step.agent) {
        (Action::StreamSync | Action::HostFunction, _) => {}
        (_, Some(agent)) => {
            words.push(format!("gpu{} context{}", trace.catalog.agents[agent].index, step.object))
        }
        _ => words.push(event),
    }
    words.join(" ")
}

fn played_steps(work: &Work) -> (Trace, Vec<String>) {
    let (trace, _) = work.spans(RECORDING);
    let label = |lane| trace.catalog.lanes[lane].number.to_string();
    let steps = steps(&trace).into_iter();
    let lines =
        steps.map(|step| describe(&trace, &step, label, format!("{:#x}", step.object))).collect();
    (trace, lines)
}

fn steps_are_read_as_nvidias_headers_lay_them_out(work: &Work) {
    let mut expected = vec![
        "record_event cudaEventRecord 11 0x1000",
        "stream_wait cudaStreamWaitEvent 22 0x1000",
        "stream_sync cudaStreamSynchronize 7",
        "stream_sync cudaStreamSynchronize 8",
        "stream_sync cudaStreamSynchronize_ptsz 7",
        "record_event cudaEventRecordWithFlags_ptsz 8 0x2000",
        "device_sync cudaDeviceSynchronize gpu0 context1",
        "stream_wait cuStreamWaitEvent_ptsz 20 0x2000",
        "device_sync cudaThreadSynchronize gpu1 context2",
        "device_sync cuCtxSynchronize gpu0 context1",
        "record_event cudaEventRecord 22 0x2000",
        "host_function cuLaunchHostFunc 22",
        "record_event cudaEventRecord 11 0x1000",
        "event_sync cudaEventSynchronize 0x1001",
        "record_event cuEventRecord 12 0x1000",
        "event_sync cudaEventSynchronize 0x1000",
        "event_sync cudaEventQuery 0x2000",
        "stream_sync cuStreamQuery 22",
    ];
    let mut streams = BTreeMap::from([
        (7, (0, 1, StreamKind::Default)),
        (8, (0, 1, StreamKind::Blocking)),
        (11, (0, 1, StreamKind::Blocking)),
        (12, (0, 1, StreamKind::NonBlocking)),
        (20, (1, 2, StreamKind::Default)),
        (22, (1, 2, StreamKind::NonBlocking)),
    ]);
    for (release, flags) in [(0, ""), (1, ""), (1, "--sys-trace")] {
        if (release, flags) == (1, "") {
            expected.extend([
                "device_sync cuCtxSynchronize_v2 gpu1 context2",
                "stream_sync cuStreamSynchronize 30",
            ]);
            streams.insert(30, (1, 2, StreamKind::NonBlocking));
        }
        build_on_double(work, "cupti_syncs", &releases()[release]);
        let (_, report) = work.trace(flags, "./app");
        assert_eq!((report.lost(), report.warnings()), (0, "[]".into()));
        assert_eq!(report.figure("CUDA_API", "cudaEventQuery", "calls") > 0, !flags.is_empty());

        assert_eq!(report.list("processes")[0]["threads"], 1, "CUPTI's thread is left out");

        let (trace, mut lines) = played_steps(work);
        assert!(lines.len() <= expected.len() + 4, "each loop of polls is one step");
        lines.dedup();
        assert_eq!(lines, expected);
        let catalog = &trace.catalog;
        let lanes = catalog.lanes.rows().iter().filter(|lane| lane.kind == LaneKind::Stream);
        let found = lanes.map(|lane| {
            let gpu = &catalog.agents[lane.agent.unwrap()];
            assert!(gpu.name.is_some());
            (lane.number, (gpu.index, lane.context.unwrap(), lane.stream_kind.unwrap()))
        });
        assert_eq!(found.collect::<BTreeMap<_, _>>(), streams);
    }
    work.trace("--kernel-trace", "./app");
    assert!(played_steps(work).1.is_empty());
}

fn steps_outlive_the_description_of_their_streams(work: &Work) {
    build_on_double(work, "cupti_syncs", &releases()[1]);
    let first = ["record_event cudaEventRecord 0x1000", "stream_wait cudaStreamWaitEvent 0x1000"];
    assert_eq!(work.trace("", "env KILLED=1 ./app").1.cut_short(), [true]);
    assert_eq!(played_steps(work).1, first);
    assert!(work.trace("", "env UNDESCRIBED=1 ./app").1.warnings().contains("which stream or GPU"));
    assert_eq!(played_steps(work).1[..2], first);
}

/// What `dependencies.cu` does.
pub fn check_dependencies(work: &Work, recording: &Path) {
    let report = work.report(&recording.display().to_string());
    assert_eq!((report.lost(), report.warnings()), (0, "[]".into()));
    let (trace, spans) = work.spans(recording);
    let catalog = &trace.catalog;
    let named = |name: &'static str| {
        spans.iter().filter(move |(span, _)| catalog.names[span.name].name == name)
    };
    let span = |name| named(name).next().unwrap().0;
    let streams = [
        ("first", "produce", StreamKind::NonBlocking),
        ("second", "consume", StreamKind::NonBlocking),
        ("third", "off_unrelated", StreamKind::NonBlocking),
        ("blocking", "after_default", StreamKind::Blocking),
        ("default", "on_default", StreamKind::Default),
        ("own", "off_own_stream", StreamKind::Blocking),
        ("others", "on_own_stream", StreamKind::Blocking),
        ("new", "on_new_handles", StreamKind::NonBlocking),
        ("second_default", "off_second_context", StreamKind::Default),
    ];
    for (label, kernel, kind) in streams {
        let lane = &catalog.lanes[span(kernel).lane];
        let context = if label == "second_default" { 2 } else { 1 };
        assert_eq!((lane.stream_kind, lane.context), (Some(kind), Some(context)), "{label}");
    }
    // A stream with no work goes by its kind.
    let label = |lane| match streams.iter().find(|stream| span(stream.1).lane == lane) {
        Some(stream) => stream.0.to_string(),
        None => format!("idle_{}", catalog.lanes[lane].stream_kind.unwrap().as_str()),
    };
    let steps = steps(&trace);
    let records: Vec<_> = steps.iter().filter(|step| step.action == Action::RecordEvent).collect();
    let event = |object| match records.iter().position(|record| record.object == object) {
        Some(0) => "event",
        Some(1) => "other_event",
        Some(_) => "brief",
        None => "unrecorded",
    };
    let check = |range, expected: &[&str]| {
        let range = span(range);
        let mut inside: Vec<_> = steps
            .iter()
            .filter(|step| (range.start_ns..range.end_ns).contains(&step.start_ns))
            .collect();
        inside.sort_by_key(|step| step.lane != range.lane);
        let line = |step: &&SyncStep| describe(&trace, step, label, event(step.object).into());
        assert_eq!(inside.iter().map(line).collect::<Vec<_>>(), expected);
    };
    STEPS_BY_RANGE.iter().for_each(|(range, expected)| check(range, expected));

    let polls =
        steps.iter().filter(|step| catalog.names[step.name.unwrap()].name.ends_with("Query"));
    for (poll, kernel) in polls.zip(["polled_event", "polled_stream"].map(span)) {
        assert!((poll.start_ns + 2_000_000..poll.end_ns).contains(&kernel.end_ns), "{poll:?}");
    }
    assert_eq!(named("cudaGraphLaunch").count(), 2);
    for (_, launch) in named("cudaGraphLaunch") {
        let its_work = spans.iter().filter(|(span, detail)| {
            detail.correlation == launch.correlation
                && catalog.lanes[span.lane].kind == LaneKind::Stream
        });
        assert_eq!(
            its_work
                .map(|(span, _)| catalog.names[span.name].name.as_str())
                .collect::<BTreeSet<_>>(),
            BTreeSet::from([
                "graph_root",
                "long_branch",
                "off_short_branch",
                "MEMORY_SET",
                "MEMORY_COPY_DEVICE_TO_HOST",
                "graph_join"
            ])
        );
    }
}

const STEPS_BY_RANGE: [(&str, &[&str]); 11] = [
    (
        "events",
        &[
            "record_event cudaEventRecord first event",
            "stream_wait cudaStreamWaitEvent idle_non_blocking event",
            "record_event cudaEventRecordWithFlags idle_non_blocking other_event",
            "stream_wait cudaStreamWaitEvent second other_event",
            "stream_sync cudaStreamSynchronize second",
        ],
    ),
    (
        "default_stream",
        &[
            "stream_sync cudaStreamSynchronize blocking",
            "stream_sync cudaStreamSynchronize default",
            "stream_sync cudaStreamSynchronize default",
        ],
    ),
    (
        "per_thread",
        &[
            "record_event cudaEventRecord_ptsz own event",
            "stream_sync cudaStreamSynchronize own",
            "stream_sync cudaStreamSynchronize_ptsz others",
        ],
    ),
    (
        "syncs",
        &[
            "record_event cudaEventRecord first event",
            "event_sync cudaEventSynchronize event",
            "device_sync cudaDeviceSynchronize gpu0 context1",
        ],
    ),
    (
        "driver",
        &[
            "record_event cuEventRecord first event",
            "stream_wait cuStreamWaitEvent second event",
            "stream_sync cuStreamSynchronize second",
            "record_event cuEventRecordWithFlags third event",
            "event_sync cuEventSynchronize event",
            "device_sync cuCtxSynchronize gpu0 context1",
        ],
    ),
    ("implicit", &[]),
    (
        "graph",
        &[
            "record_event cudaEventRecord third event",
            "stream_wait cudaStreamWaitEvent second event",
            "stream_sync cudaStreamSynchronize second",
        ],
    ),
    (
        "polling",
        &[
            "record_event cudaEventRecord first event",
            "event_sync cudaEventQuery event",
            "stream_sync cudaStreamQuery second",
        ],
    ),
    (
        "reuse",
        &[
            "record_event cudaEventRecord first brief",
            "stream_sync cudaStreamSynchronize idle_blocking",
            "stream_wait cudaStreamWaitEvent new unrecorded",
            "stream_sync cudaStreamSynchronize new",
        ],
    ),
    (
        "host_functions",
        &[
            "host_function cudaLaunchHostFunc first",
            "stream_sync cudaStreamSynchronize first",
            "host_function cudaStreamAddCallback second",
        ],
    ),
    (
        "contexts",
        &["device_sync cuCtxSynchronize gpu0 context2", "stream_sync cuStreamSynchronize first"],
    ),
];

/// What `bench/predictions/streams.cu` does.
pub fn check_streams(work: &Work, recording: &Path) {
    let (trace, _) = work.spans(recording);
    let steps = steps(&trace);
    let count = |action| steps.iter().filter(|step| step.action == action).count();
    assert_eq!(
        [Action::RecordEvent, Action::StreamWait, Action::StreamSync, Action::DeviceSync]
            .map(count),
        [25 * 4, 25 * 5, 25, 1]
    );
}

fn known_dependencies_in_a_recording(work: &Work) {
    check_dependencies(work, &in_tests("fixtures/v1-dependencies.longpole"));
}

fn streams_in_a_recording(work: &Work) {
    check_streams(work, &in_tests("fixtures/v1-streams.longpole"));
}
