//! What is written comes back. The command's tests have other readers check the encoding.

use std::path::Path;

use longpole_trace::store::{self, PartState, PartWriter};
use longpole_trace::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn begin(root: &Path) -> (PartWriter, Catalog) {
    store::create(root, true).unwrap().keep();
    let mut catalog = Catalog::default();
    let process = catalog.processes.push(Process::default());
    let agent = catalog.agents.push(Agent::new("h", AgentKind::Gpu, 0));
    catalog.lanes.push(Lane::thread(process, 1));
    catalog.lanes.push(Lane::stream(process, agent, u64::MAX));
    catalog.names.push(Name::plain(Domain::Marker, b"\xff"));
    (PartWriter::create(root, "part", PartState::default()).unwrap(), catalog)
}

type Described = (i64, i64, i64, u32, u16, u16, Option<Detail>);

fn describe(span: &Span, detail: Option<&Detail>) -> Described {
    (
        span.start_ns,
        -span.end_ns,
        span.self_ns,
        span.lane.0,
        span.depth,
        span.flags,
        detail.cloned(),
    )
}

fn read(root: &Path) -> Vec<Described> {
    let mut spans = Vec::new();
    Batch::visit_in_order(Trace::open(&[root]).unwrap().batches(), |span, detail| {
        spans.push(describe(span, detail));
        Ok::<(), Error>(())
    })
    .unwrap();
    spans
}

fn commit(writer: &mut PartWriter, catalog: &mut Catalog, open: &[(ProcessId, Spans)]) {
    assert!(writer.write_commit(catalog, open));
    writer.publish(catalog);
}

fn span(start_ns: i64, end_ns: i64) -> Span {
    Span::new(LaneId(0), NameId(0), start_ns, end_ns)
}

fn detail() -> impl Strategy<Value = Option<Detail>> {
    let value = prop_oneof![
        any::<i64>().prop_map(Value::Int),
        any::<u64>().prop_map(Value::Pointer),
        prop::num::f64::ANY.prop_map(Value::float),
        any::<String>().prop_map(Value::Text),
    ];
    let arguments = prop::option::of(
        value.prop_map(|value| vec![Argument { name: "a".into(), declared_type: None, value }]),
    );
    let fields = (any::<u64>(), any::<Option<i64>>(), arguments);
    prop::option::weighted(
        0.2,
        fields.prop_map(|(address, result, arguments)| Detail {
            address: Some(address),
            result,
            arguments,
            ..Detail::default()
        }),
    )
}

/// Values of up to `bits` bits, so that every width of packing gets its turn.
fn commits() -> impl Strategy<Value = Vec<Vec<(Span, Option<Detail>)>>> {
    let spans = (0..61u32).prop_flat_map(|bits| {
        let fields = (0..1i64 << bits, 0..1i64 << bits, 0..2u32, 0..70_000usize, 0..4u16, detail());
        let row = fields.prop_map(|(start, length, lane, depth, flags, detail)| {
            (
                Span::new(LaneId(lane), NameId(0), start, start + length)
                    .nested(depth, length / 3)
                    .flagged(flags),
                detail,
            )
        });
        prop::collection::vec(row, 0..300)
    });
    prop::collection::vec(spans, 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 100, ..ProptestConfig::default() })]

    #[test]
    fn spans_come_back_in_order_before_and_after_sealing(commits in commits()) {
        let folder = tempfile::tempdir().unwrap();
        let (mut writer, mut catalog) = begin(folder.path());
        for spans in &commits {
            spans.iter().for_each(|(span, detail)| writer.spans(ProcessId(0)).push_with(*span, detail.clone()));
            commit(&mut writer, &mut catalog, &[]);
        }
        let unsealed = read(folder.path());
        writer.seal(&mut catalog).unwrap();
        let as_set = |spans: &[Described]| {
            let mut lines: Vec<_> = spans.iter().map(|span| format!("{span:?}")).collect();
            lines.sort();
            lines
        };
        let written: Vec<_> = commits.concat().iter().map(|(span, detail)| describe(span, detail.as_ref())).collect();
        for spans in [unsealed, read(folder.path())] {
            prop_assert!(spans.is_sorted_by_key(|span| (span.0, span.1)));
            prop_assert_eq!(as_set(&spans), as_set(&written));
        }
    }
}

#[test]
fn the_other_tables_come_back_with_ids_that_fit_a_joint_trace() {
    let folder = tempfile::tempdir().unwrap();
    let (mut writer, mut catalog) = begin(folder.path());
    let stack = catalog.stacks.push(Stack {
        caller: None,
        name: Some(NameId(0)),
        address: Some(u64::MAX),
        file: None,
        line: Some(3),
    });
    let step = SyncStep {
        stream: Some(LaneId(1)),
        ..SyncStep::new(Action::StreamWait, LaneId(0), (1, 2), u64::MAX)
    };
    let counter = Counter {
        name: NameId(0),
        process: ProcessId(0),
        agent: Some(AgentId(0)),
        time_ns: 5,
        value: 0.1,
    };
    let sample = Sample {
        lane: LaneId(1),
        time_ns: 9,
        weight_ns: None,
        stack: Some(stack),
        stall: Some(Stall::Preempted),
        cost_ns: None,
    };
    writer.add_row(&step);
    writer.add_row(&counter);
    writer.add_row(&sample);
    commit(&mut writer, &mut catalog, &[]);

    let trace = Trace::open(&[folder.path(), folder.path()]).unwrap();
    assert_eq!(
        trace.rows::<SyncStep>().unwrap(),
        [step.clone(), SyncStep { lane: LaneId(2), stream: Some(LaneId(3)), ..step }]
    );
    // What both have, the name and the host's GPU, is there once.
    let moved = Counter { process: ProcessId(1), ..counter.clone() };
    assert_eq!(trace.rows::<Counter>().unwrap(), [counter, moved]);
    assert_eq!(
        trace.rows::<Sample>().unwrap(),
        [sample.clone(), Sample { lane: LaneId(3), stack: Some(StackId(1)), ..sample }]
    );
    assert_eq!(trace.catalog.stacks[StackId(1)], catalog.stacks[stack]);
    assert_eq!(trace.catalog.names.rows(), catalog.names.rows());
}

#[test]
fn readers_see_only_whole_commits_and_the_latest_open_spans() {
    let folder = tempfile::tempdir().unwrap();
    let (mut writer, mut catalog) = begin(folder.path());
    let open_until = |end_ns| {
        let mut open = Spans::default();
        open.push(span(0, end_ns));
        [(ProcessId(0), open)]
    };
    let ends = || read(folder.path()).iter().map(|span| -span.1).collect::<Vec<_>>();
    commit(&mut writer, &mut catalog, &open_until(10));
    let state = writer.state.clone();
    writer.spans(ProcessId(0)).push(span(11, 12));
    writer.write_commit(&mut catalog, &open_until(20));
    assert_eq!(ends(), [10]);

    // A recovery from before that commit must not leave its spans to be counted twice.
    let (mut writer, mut catalog) = PartWriter::resume(folder.path(), "part", state).unwrap();
    commit(&mut writer, &mut catalog, &open_until(30));
    assert_eq!(ends(), [30]);
}

#[test]
fn impossible_times_are_counted_and_spoil_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let (mut writer, mut catalog) = begin(folder.path());
    for (start_ns, end_ns) in [(-4, 2), (1, 3), (9, 5), (10, i64::MAX), (20, 30)] {
        writer.spans(ProcessId(0)).push(span(start_ns, end_ns));
    }
    commit(&mut writer, &mut catalog, &[]);
    let times = Vec::from_iter(read(folder.path()).iter().map(|span| (span.0, -span.1)));
    assert_eq!(times, [(0, 0), (1, 3), (9, 9), (10, 10), (20, 30)]);
    assert_eq!(Trace::open(&[folder.path()]).unwrap().health.invalid, 3);
}

#[test]
fn an_open_trace_outlives_the_joining_of_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let (mut writer, mut catalog) = begin(folder.path());
    let mut add = |times: std::ops::Range<i64>| {
        for time in times {
            writer.spans(ProcessId(0)).push(span(time, time + 1));
            writer.add_row(&SyncStep::new(Action::Signal, LaneId(0), (time, time), 1));
            commit(&mut writer, &mut catalog, &[]);
        }
    };
    add(0..10);
    let trace = Trace::open(&[folder.path()]).unwrap();
    add(10..20);
    writer.seal(&mut catalog).unwrap();

    let mut starts = Vec::new();
    Batch::visit_in_order(trace.batches(), |span, _| {
        starts.push(span.start_ns);
        Ok::<(), Error>(())
    })
    .unwrap();
    assert_eq!(starts, Vec::from_iter(0..10));
    let steps = trace.rows::<SyncStep>().unwrap();
    assert_eq!(Vec::from_iter(steps.iter().map(|step| step.start_ns)), starts);
}

#[test]
fn a_long_run_of_many_processes_keeps_few_files() {
    const COMMITS: i64 = 1500;
    let folder = tempfile::tempdir().unwrap();
    let (mut writer, mut catalog) = begin(folder.path());
    let mapping = |time_ns| Mapping {
        process: ProcessId(0),
        time_ns,
        base: 0,
        path: (time_ns % 3 == 0).then(|| format!("lib{time_ns}")),
    };
    for step in 0..COMMITS {
        let process = catalog.processes.push(Process::default());
        let lane = catalog.lanes.push(Lane::thread(process, 1));
        writer.spans(process).push(Span::new(lane, NameId(0), step, step + 1));
        // Lengths that do not pack, so that no file of these is tiny.
        for length in (0..3000).map(|at: i64| (at * at * at * at).wrapping_mul(step) % (1 << 58)) {
            writer.spans(ProcessId(0)).push(span(0, length));
        }
        writer.add_row(&mapping(step));
        commit(&mut writer, &mut catalog, &[]);
    }
    drop(writer);
    for (table, series) in [("spans", 2), ("mappings", 1), ("processes", 1)] {
        let files = folder.path().join(table).join("part=part").read_dir().unwrap().count();
        assert!(files <= series * 150 + 10, "{table} has {files}");
    }
    let trace = Trace::open(&[folder.path()]).unwrap();
    assert_eq!(trace.span_count(), 3001 * COMMITS as u64);
    assert_eq!(trace.rows::<Mapping>().unwrap(), Vec::from_iter((0..COMMITS).map(mapping)));
    assert_eq!(trace.catalog.lanes.rows(), catalog.lanes.rows());
    let mut loaded = Spans::default();
    for batch in trace.batches().iter().filter(|batch| batch.process.0 > 0) {
        batch.load(Columns::Common, &mut loaded).unwrap();
        let of_process = |span: &Span| (trace.catalog.lanes[span.lane].process, span.end_ns);
        let found = Vec::from_iter(loaded.spans().iter().map(of_process));
        assert_eq!(found, [(batch.process, batch.process.0.into())]);
    }
}
