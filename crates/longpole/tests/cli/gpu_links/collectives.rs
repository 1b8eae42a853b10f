//! NCCL's and RCCL's kernels, on ranks whose clocks are far apart.

use std::collections::BTreeSet;

use longpole_analysis::dependencies::{LinkKind, Point};
use serde_json::{Value, json};

use super::{Linked, Profile, gain};
use crate::support::Work;

crate::tests![
    ranks_wait_for_a_straggler,
    traces_may_begin_at_different_steps,
    only_the_straggler_is_worth_speeding_up,
    groups_stay_apart,
    roots_and_senders_do_not_wait,
];

const NCCL: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)";
const RCCL: &str = "ncclDevKernel_Generic_4(ncclDevKernelArgsStorage<4096ul>)";
const HOUR: i64 = 3_600_000_000;

fn rank(rank: u32) -> Profile {
    Profile { rank, shift: i64::from(rank) * HOUR, ..Profile::default() }
}

/// From one rank's start to another's end, each as a rank and a time on the first one's clock.
fn crossings(work: &Work) -> (Linked, BTreeSet<[(i64, i64); 2]>) {
    let linked = Linked::open(work.path("ranks"));
    let place = |point: Point| {
        let time = linked.time_ns(point) / 1000;
        (time / HOUR, time % HOUR)
    };
    let links = linked.flat_links().into_iter().filter(|link| link.kind == LinkKind::Collective);
    let links = links.map(|link| [link.from, link.to].map(place));
    let crossings = links.filter(|[from, to]| from.0 != to.0).collect();
    (linked, crossings)
}

fn step_end(step: i64) -> i64 {
    (step + 1) * 10_000 + step * step * 37 % 900
}

/// Rank 1 arrives last, by 3 ms.
fn train(work: &Work, own: u32, steps: std::ops::Range<i64>, name: &str, args: fn(i64) -> Value) {
    let mut run = rank(own);
    for step in steps {
        let (at, end) = (step_end(step) - 8000, step_end(step));
        let arrival = if own == 1 { end - 500 } else { end - 3500 };
        run.launch(at, "compute", 7, (at + 5, arrival - 2));
        run.launch(at + 10, name, 20, (arrival, end)).with(args(step));
        run.call("cudaDeviceSynchronize", (at + 20, end + 5));
    }
    run.write(work);
}

const STATEMENTS: [fn(i64) -> Value; 3] = [
    |_| json!({}),
    |_| json!({"Process Group Name": "0", "Collective name": "allreduce"}),
    |step| json!({"Process Group Name": "0", "Collective name": "allreduce", "Seq": step}),
];

fn ranks_wait_for_a_straggler(work: &Work) {
    train(work, 0, 0..4, NCCL, STATEMENTS[0]);
    let (alone, none) = crossings(work);
    assert!(none.is_empty());
    let problems = Vec::from_iter(alone.found.problems);
    assert!(
        matches!(problems[..], [(what, 4)] if what.contains("ranks that are not in the trace"))
    );
    for (name, args) in [NCCL, RCCL].into_iter().flat_map(|name| STATEMENTS.map(|it| (name, it))) {
        (0..3).for_each(|own| train(work, own, 0..4, name, args));
        let (linked, crossings) = crossings(work);
        assert!(linked.found.problems.is_empty());
        assert_eq!(crossings.len(), 4 * 3 * 2);
        for end in (0..4).map(step_end) {
            assert!(crossings.contains(&[(1, end - 500), (2, end)]));
        }
    }
}

fn traces_may_begin_at_different_steps(work: &Work) {
    for args in STATEMENTS {
        train(work, 0, 0..20, NCCL, args);
        train(work, 1, 3..23, NCCL, args);
        let (linked, crossings) = crossings(work);
        let pairs = (3..20).map(step_end);
        let pairs = pairs.flat_map(|end| [[(1, end - 500), (0, end)], [(0, end - 3500), (1, end)]]);
        assert_eq!(crossings, pairs.collect());
        assert_eq!(Vec::from_iter(linked.found.problems.into_values()), [6]);
    }
}

fn only_the_straggler_is_worth_speeding_up(work: &Work) {
    for (own, name, length) in [(0, "quick", 1000), (1, "slow", 4000), (2, "quick", 3000)] {
        let mut run = Profile { rank: own, ..Profile::default() };
        for at in [1000, 5300, 9600] {
            run.launch(at, name, 7, (at + 10, at + 10 + length));
            run.launch(at + 5, NCCL, 7, (at + 11 + length, at + 4200));
            run.call("cudaStreamSynchronize", (at + 10, at + 4205));
        }
        run.write(work);
    }
    assert_eq!(gain(work, "quick=2x"), 0);
    // Rank 2 then comes last.
    assert_eq!(gain(work, "slow=2x"), 3 * 1000);
}

fn groups_stay_apart(work: &Work) {
    for is_stated in [true, false] {
        for own in 0..4 {
            let (mut run, group) = (rank(own), own % 2);
            let args = if is_stated { json!({"Process Group Name": group}) } else { json!({}) };
            for step in 1..=8 {
                let end = step * (1000 + 300 * i64::from(group));
                run.launch(end - 110, NCCL, 20, (end - 100, end)).with(args.clone());
            }
            run.write(work);
        }
        let ranks = crossings(work).1.into_iter().map(|[from, to]| (from.0, to.0));
        assert_eq!(BTreeSet::from_iter(ranks), [(0, 2), (1, 3), (2, 0), (3, 1)].into());
    }
}

fn roots_and_senders_do_not_wait(work: &Work) {
    let broadcasts = [(1500, 1510), (1100, 1520), (1800, 1805)];
    let reductions = [(2100, 2110), (2050, 2620), (2600, 2610)];
    for own in 0..3 {
        let mut run = rank(own);
        let mut add = |name: &str, times: (i64, i64), peer: Value| {
            run.launch(times.0 - 5, RCCL, 20, times).with(peer);
            run.with(json!({"Process Group Name": "0", "Collective name": name}));
        };
        add("barrier", (100, 200), json!({}));
        add("broadcast", broadcasts[own as usize], json!({}));
        add("reduce", reductions[own as usize], json!({}));
        match own {
            0 => add("send", (3000, 3010), json!({"Dst Rank": 2})),
            2 => add("recv", (3500, 3510), json!({"Src Rank": 0})),
            _ => {}
        }
        run.write(work);
    }
    let after_barrier = crossings(work).1.into_iter().filter(|[from, _]| from.1 > 200);
    let expected = [
        [(0, 1500), (1, 1520)],
        [(0, 1500), (2, 1805)],
        [(0, 2100), (1, 2620)],
        [(0, 3000), (2, 3510)],
        [(2, 2600), (1, 2620)],
    ];
    assert_eq!(Vec::from_iter(after_barrier), expected);
}
