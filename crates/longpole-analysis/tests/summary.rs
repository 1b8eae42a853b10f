use longpole_analysis::summarise;
use longpole_trace::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 40, ..ProptestConfig::default() })]

    /// Up to 700 batches, which is several waves.
    #[test]
    fn figures_equal_a_plain_count(batches in prop::collection::vec(prop::collection::vec((0i64..9000, 0i64..25, 0u32..2), 1..3), 1..700)) {
        let mut trace = Trace::default();
        let process = trace.catalog.processes.push(Process::default());
        let lane = trace.catalog.lanes.push(Lane::thread(process, 1));
        for name in [b"a", b"b"] {
            trace.catalog.names.push(Name::plain(Domain::Kernel, name));
        }
        let mut covered = vec![false; 9100];
        for batch in &batches {
            let mut spans = Spans::default();
            for &(start, length, name) in batch {
                spans.push(Span::new(lane, NameId(name), start, start + length));
                covered[start as usize..][..length as usize].fill(true);
            }
            trace.add_spans(process, spans);
        }
        let summary = summarise(&trace, |_| {}).unwrap();
        prop_assert_eq!(summary.domains[0].busy_ns as usize, covered.iter().filter(|&&busy| busy).count());
        for (name, row) in &summary.domains[0].rows {
            let lengths: Vec<_> = batches.concat().iter().filter(|span| ["a", "b"][span.2 as usize] == *name).map(|span| span.1 as f64).collect();
            let mean = lengths.iter().sum::<f64>() / lengths.len() as f64;
            let variance = lengths.iter().map(|length| (length - mean).powi(2)).sum::<f64>() / (lengths.len() as f64 - 1.0).max(1.0);
            prop_assert_eq!(row.calls as usize, lengths.len());
            prop_assert!((row.mean_ns() - mean).abs() < 1e-9 && (row.stddev_ns() - variance.sqrt()).abs() < 1e-9);
        }
    }
}

#[test]
fn frees_pair_with_the_live_allocation_of_their_own_process() {
    let mut trace = Trace::default();
    let catalog = &mut trace.catalog;
    let agent = catalog.agents.push(Agent::new("h", AgentKind::Gpu, 0));
    let [allocate, free] = [ALLOCATE, FREE]
        .map(|name| catalog.names.push(Name::plain(Domain::MemoryAllocation, name.as_bytes())));
    // The first process ends at 50 with 30 bytes that it never freed.
    let histories = [
        (
            50,
            vec![
                (1, allocate, 0xa, 100),
                (2, free, 0xa, 0),
                (3, allocate, 0xa, 30),
                (4, free, 0xdead, 0),
            ],
        ),
        (99, vec![(5, allocate, 0xa, 80), (6, free, 0xa, 0), (60, allocate, 0xb, 105)]),
    ];
    for (end_ns, history) in histories {
        let process =
            trace.catalog.processes.push(Process { end_ns: Some(end_ns), ..Process::default() });
        let (lane, mut spans) =
            (trace.catalog.lanes.push(Lane::thread(process, 1)), Spans::default());
        for (time, name, address, bytes) in history {
            let detail = Detail {
                address: Some(address),
                bytes: Some(bytes),
                agent: Some(agent),
                ..Detail::default()
            };
            spans.push_with(Span::new(lane, name, time, time), Some(detail));
        }
        trace.add_spans(process, spans);
    }
    let memory = summarise(&trace, |_| {}).unwrap().memory;
    for usage in [memory.by_agent[&agent], memory.by_host["h"]] {
        assert_eq!((usage.peak_bytes, usage.live_bytes), (30 + 80, 30 + 105));
    }
}
