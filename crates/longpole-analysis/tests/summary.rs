use longpole_analysis::{memory_curves, summarise};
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
    for usage in [&memory.by_agent[0].1, &memory.by_host["h"]] {
        assert_eq!((usage.peak_bytes, usage.live_bytes), (30 + 80, 30 + 105));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 60, ..ProptestConfig::default() })]

    #[test]
    fn gpu_times_equal_a_count_of_nanoseconds(work in prop::collection::vec((1i64..200, 1i64..30, 0usize..3, 1u32..3), 1..40)) {
        let mut builder = Builder::default();
        let gpu = builder.agent("", AgentKind::Gpu, 0);
        let kinds = [(Domain::Kernel, "gemm"), (Domain::MemorySet, MEMORY_SET), (Domain::Kernel, "ncclDevKernel_AllReduce")];
        for &(start, length, kind, pid) in &work {
            let process = builder.process("", pid);
            let lane = builder.gpu_lane(process, gpu, LaneKind::Stream, 1);
            let name = builder.name(kinds[kind].0, kinds[kind].1.as_bytes());
            builder.span(lane, name, start, start + length, None);
        }
        let trace = builder.finish("the test");
        let found = summarise(&trace, |_| {}).unwrap().gpus[0];
        let runs = |kind, time| work.iter().any(|&(start, length, its, _)| its == kind && (start..start + length).contains(&time));
        let all_of = |kinds: &[usize]| (0..240).filter(|&time| kinds.iter().all(|&kind| runs(kind, time))).count() as u64;
        prop_assert_eq!(
            [found.compute_ns, found.copy_ns, found.communication_ns, found.compute_and_copy_ns, found.compute_and_communication_ns, found.copy_and_communication_ns],
            [&[0][..], &[1], &[2], &[0, 1], &[0, 2], &[1, 2]].map(all_of)
        );
        prop_assert_eq!(found.busy_ns, (0..240).filter(|&time| (0..3).any(|kind| runs(kind, time))).count() as u64);
        prop_assert_eq!(found.busy_ns + found.idle_ns, trace.elapsed_ns() as u64);
    }

    /// Address 0 is null, and a size of 0 stands for a free.
    #[test]
    fn memory_equals_a_plain_replay(steps in prop::collection::vec((1u32..3, 0u64..5, prop_oneof![Just(0u64), 1u64..99], any::<bool>()), 1..60)) {
        let mut builder = Builder::default();
        let gpu = builder.agent("", AgentKind::Gpu, 0);
        let (mut live, mut peak, mut held) = (std::collections::BTreeMap::new(), Vec::new(), vec![0]);
        for (time, &(pid, address, bytes, is_virtual)) in (1..).zip(&steps) {
            let process = builder.process("", pid);
            let name = [[ALLOCATE, VIRTUAL_ALLOCATE], [FREE, VIRTUAL_FREE]][usize::from(bytes == 0)][usize::from(is_virtual)];
            let (lane, name) = (builder.thread(process, 1), builder.name(Domain::MemoryAllocation, name.as_bytes()));
            let detail = Detail { address: Some(address), bytes: Some(bytes), agent: Some(gpu), ..Detail::default() };
            builder.span(lane, name, time, time, Some(&detail));
            live.remove(&(pid, address));
            live.extend((bytes > 0 && address > 0).then_some(((pid, address), bytes)));
            held.push(live.values().sum());
            if held[held.len() - 1] > peak.iter().sum() {
                peak = live.values().copied().collect();
            }
        }
        let trace = builder.finish("the test");
        let memory = summarise(&trace, |_| {}).unwrap().memory;
        let usage = memory.by_host.get("").cloned().unwrap_or_default();
        prop_assert_eq!((usage.peak_bytes, usage.live_bytes), (peak.iter().sum(), live.values().sum()));
        let mut at_peak: Vec<_> = usage.live_at_peak.iter().map(|change| change.bytes).collect();
        at_peak.sort();
        peak.sort();
        prop_assert_eq!((at_peak, usage.never_freed.len()), (peak, live.len()));
        let points = memory_curves(&trace).unwrap().pop().unwrap_or_default().points;
        let held_at = |time| points.iter().rfind(|point| point.0 <= time).map_or(0, |point| point.1);
        prop_assert_eq!((0..held.len() as i64).map(held_at).collect::<Vec<_>>(), held);
    }
}
