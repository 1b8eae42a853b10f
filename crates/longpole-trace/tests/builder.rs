use longpole_trace::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn spans_of(trace: &Trace) -> Vec<(Span, Option<Detail>)> {
    let mut spans = Vec::new();
    Batch::visit_in_order(trace.batches(), |span, detail| {
        spans.push((*span, detail.cloned()));
        Ok::<(), Error>(())
    })
    .unwrap();
    spans
}

fn on_one_thread(times: &[(i64, i64)], clock_is_relative: bool) -> Trace {
    let mut builder = Builder::default();
    builder.clock_is_relative = clock_is_relative;
    let process = builder.process("", 1);
    let (lane, name) = (builder.thread(process, 1), builder.name(Domain::HipApi, b"call"));
    times.iter().for_each(|&(start_ns, end_ns)| builder.span(lane, name, start_ns, end_ns, None));
    builder.finish("the test")
}

#[test]
fn impossible_times_spoil_nothing_else() {
    let trace = on_one_thread(
        &[(0, 500), (100, 0), (0, 0), (300, 200), (-5, 9), (1, i64::MAX), (100, 150)],
        false,
    );
    assert_eq!((trace.span_count(), trace.health.invalid, trace.elapsed_ns()), (1, 6, 50));
    assert_eq!(on_one_thread(&[(0, 5), (7, 9)], true).elapsed_ns(), 9);
    assert_eq!(on_one_thread(&[(0, 5), (1 << 50, (1 << 50) + 2)], true).health.invalid, 1);
}

#[test]
fn a_process_that_starts_at_zero_keeps_its_stated_end() {
    let mut builder = Builder::default();
    builder.clock_is_relative = true;
    let process = builder.process("", 1);
    let (lane, name) = (builder.thread(process, 1), builder.name(Domain::Function, b"f"));
    builder.catalog.processes.edit(process).end_ns = Some(90);
    builder.span(lane, name, 0, 10, None);
    builder.span(lane, name, 20, 30, None);
    assert_eq!(builder.finish("calls").bounds(), Some((0, 90)));
}

#[test]
fn a_merged_trace_has_each_gpu_once_and_comes_apart_again() {
    let rank = |pid, uuid: &str| {
        let mut builder = Builder::default();
        let (process, gpu) = (builder.process("h", pid), builder.agent("h", AgentKind::Gpu, 0));
        builder.catalog.agents.edit(gpu).uuid = Some(uuid.into());
        let lane = builder.gpu_lane(process, gpu, LaneKind::Stream, 7);
        let name = builder.name(Domain::Kernel, uuid.as_bytes());
        builder.span(
            lane,
            name,
            pid.into(),
            99,
            Some(&Detail { agent: Some(gpu), ..Detail::default() }),
        );
        builder.event(&Counter { name, process, agent: Some(gpu), time_ns: 5, value: pid.into() });
        builder.finish("the test")
    };
    let describe = |trace: &Trace| {
        let catalog = &trace.catalog;
        let spans = spans_of(trace).into_iter().map(|(span, detail)| {
            let lane = &catalog.lanes[span.lane];
            assert_eq!(lane.agent, detail.unwrap().agent);
            let label = catalog.agents[lane.agent.unwrap()].label();
            format!(
                "{} {} {label}",
                catalog.processes[lane.process].pid, catalog.names[span.name].name
            )
        });
        let gauges = trace
            .rows::<Counter>()
            .unwrap()
            .into_iter()
            .map(|row| catalog.processes[row.process].pid);
        (spans.collect::<Vec<_>>().join(", "), gauges.collect::<Vec<_>>())
    };
    let merged = Trace::merge(vec![rank(1, "a"), rank(2, "b"), rank(3, "a")]);
    assert_eq!(describe(&merged), ("1 a GPU 0, 2 b GPU 1, 3 a GPU 0".into(), vec![1, 2, 3]));
    assert_eq!(describe(&merged.of_processes(|id| id.0 == 1)), ("2 b GPU 1".into(), vec![2]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn self_times_of_nested_spans_add_up_to_the_time_that_they_cover(raw in prop::collection::vec((1i64..80, 0i64..40), 0..40)) {
        let times: Vec<_> = raw.iter().map(|&(start, length)| (start, start + length)).collect();
        let spans = spans_of(&on_one_thread(&times, false));
        prop_assert_eq!(spans.len(), times.len());
        let nested: Vec<_> = spans.iter().map(|(span, _)| span).filter(|span| span.flags == 0).collect();
        let covered = (0..120).filter(|time| nested.iter().any(|span| (span.start_ns..span.end_ns).contains(time)));
        prop_assert_eq!(nested.iter().map(|span| span.self_ns).sum::<i64>(), covered.count() as i64);
        prop_assert!(nested.iter().all(|span| span.self_ns >= 0));
    }

    #[test]
    fn text_comes_back_from_its_typed_value(text in "-?(0x)?[0-9a-fA-F.+e]{0,21}|true|nullptr") {
        prop_assert_eq!(Value::from_text(&text).to_string(), text);
    }
}
