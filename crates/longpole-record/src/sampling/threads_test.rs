use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const PERIOD: i64 = 1_000_000;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Each turn is its length, whether it is spent in the kernel, and the stall after it.
    #[test]
    fn samples_and_stalls_add_up_to_a_threads_life(
        turns in prop::collection::vec((1..20 * PERIOD, any::<bool>(), SHORTEST_STALL_NS..PERIOD), 1..40),
    ) {
        let mut threads = Threads::new(PERIOD, true);
        let mut apply = |time_ns, body| threads.apply(Record { time_ns, thread: ThreadId::default(), body });
        let (mut now, mut ran, mut withheld) = (0, 0, 0);
        for &(length, in_kernel, stall) in &turns {
            apply(now, Body::SwitchedIn { cpu: 0 });
            for due in (ran / PERIOD + 1..=(ran + length) / PERIOD).map(|count| count * PERIOD) {
                if in_kernel { withheld += PERIOD } else { apply(now + due - ran, Body::Sample(None)) }
            }
            apply(now + length, Body::SwitchedOut { preempted: false });
            (now, ran) = (now + length + stall, ran + length);
        }
        apply(now, Body::Ended);
        let (mut on, mut inferred, mut off) = (0, 0, 0);
        for Event { time_ns, kind, .. } in threads.events {
            match kind {
                Kind::Ran { weight_ns, .. } => on += weight_ns,
                Kind::RanInKernel { weight_ns } => inferred += weight_ns,
                Kind::Stalled { since_ns, .. } => off += time_ns - since_ns,
                _ => {}
            }
        }
        prop_assert_eq!(off, now - ran);
        prop_assert!((on + inferred - ran).abs() < SHORTEST_STALL_NS);
        prop_assert!(inferred <= withheld && withheld - inferred <= 16 * PERIOD);
    }
}

/// The time on and off the CPU that is told of by the end of a second.
fn time_told(records: impl IntoIterator<Item = (i64, u32, Body)>) -> (i64, i64) {
    let mut threads = Threads::new(PERIOD, true);
    for (periods, tid, body) in records {
        threads.apply(Record { time_ns: periods * PERIOD, thread: ThreadId { pid: 1, tid }, body });
    }
    threads.pass_time(1000 * PERIOD, 0);
    threads.end_all(1000 * PERIOD);
    threads.events.iter().fold((0, 0), |(on, off), event| match event.kind {
        Kind::Ran { weight_ns, .. } | Kind::RanInKernel { weight_ns } => (on + weight_ns, off),
        Kind::Stalled { since_ns, .. } => (on, off + event.time_ns - since_ns),
        _ => (on, off),
    })
}

#[test]
fn a_thread_that_executes_leaves_no_ghost() {
    let told = time_told([
        (0, 2, Body::SwitchedIn { cpu: 0 }),
        (1, 1, Body::Ended),
        (2, 1, Body::Named { name: [].into(), by_exec: true }),
        (3, 1, Body::SwitchedOut { preempted: false }),
    ]);
    assert_eq!(told, (3 * PERIOD, 997 * PERIOD));
}

#[test]
fn no_time_is_invented_for_a_gap() {
    let told = time_told([
        (0, 1, Body::SwitchedIn { cpu: 0 }),
        (0, 2, Body::SwitchedOut { preempted: false }),
        (1, 0, Body::GapBegan),
        (2, 3, Body::SwitchedIn { cpu: 1 }),
        (3, 4, Body::SwitchedOut { preempted: false }),
        (500, 0, Body::GapEnded),
        (600, 2, Body::SwitchedIn { cpu: 1 }),
        (601, 2, Body::Ended),
    ]);
    assert_eq!(told, (2 * PERIOD, PERIOD));
}
