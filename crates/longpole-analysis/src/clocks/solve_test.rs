//! Simulated hosts, whose true clocks are known.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::meetings::{Meetings, Visit};
use super::solve::solve;

const ROUNDS: usize = 120;
const ROUND_NS: f64 = 10e6;
const END_NS: f64 = ROUNDS as f64 * ROUND_NS;
/// No message or collective is faster, and none takes twice as long unless a rank is late.
const LATENCY_NS: f64 = 10e3;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Traffic {
    /// Both ways, between neighbours.
    Chain,
    /// One way, round all hosts.
    Ring,
    /// One way, and never back.
    Pipeline,
    Collectives,
    /// The last host always keeps the others waiting.
    Straggler,
}

/// An offset and a drift.
type Skew = (f64, f64);

fn reading((offset, drift): Skew, time: f64) -> f64 {
    (time * (1.0 + drift) + offset).round()
}

/// With `has_wrong_matches`, one exit in 50 is taken from a few rounds earlier.
fn simulate(skews: &[Skew], traffic: Traffic, has_wrong_matches: bool, mut seed: u64) -> Meetings {
    let mut random = || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 11) as f64 / (1u64 << 53) as f64
    };
    let hosts = skews.len();
    let onward = (1..hosts).map(|host| (vec![host - 1], vec![host]));
    let pattern: Vec<(Vec<usize>, Vec<usize>)> = match traffic {
        Traffic::Chain => onward.flat_map(|(a, b)| [(a.clone(), b.clone()), (b, a)]).collect(),
        Traffic::Ring => onward.chain([(vec![hosts - 1], vec![0])]).collect(),
        Traffic::Pipeline => onward.collect(),
        _ => vec![((0..hosts).collect(), (0..hosts).collect())],
    };
    let mut visits = Vec::new();
    for (meeting, (senders, receivers)) in
        pattern.iter().cycle().take(ROUNDS * pattern.len()).enumerate()
    {
        let round = meeting / pattern.len();
        let ready = (round as f64 + 0.9) * ROUND_NS;
        let last =
            if traffic == Traffic::Straggler { hosts - 1 } else { senders[round % senders.len()] };
        for &host in senders {
            let time = if host == last { ready } else { ready - ROUND_NS * (0.6 + 0.2 * random()) };
            visits.push(Visit::entering(meeting as u32, host as u32, reading(skews[host], time)));
        }
        for &host in receivers {
            let is_wrong = has_wrong_matches && round % 50 == 20 + host && host != 0;
            let time =
                ready + LATENCY_NS * (1.0 + random()) - if is_wrong { 4.0 * ROUND_NS } else { 0.0 };
            visits.push(Visit::leaving(meeting as u32, host as u32, reading(skews[host], time)));
        }
    }
    Meetings::new(visits, hosts)
}

fn traffic() -> impl Strategy<Value = Traffic> {
    use Traffic::*;
    prop::sample::select(&[Chain, Ring, Pipeline, Collectives, Straggler][..])
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_truth_is_within_the_stated_error(
        others in prop::collection::vec((-8e6..8e6, -300e-6..300e-6), 1..7),
        traffic in traffic(),
        has_wrong_matches: bool,
        seed: u64,
    ) {
        let skews = [vec![(0.0, 0.0)], others].concat();
        let solutions = solve(&simulate(&skews, traffic, has_wrong_matches, seed));
        for (solution, &skew) in solutions.iter().zip(&skews).skip(1) {
            let off_at = |time: f64| (solution.shift(0).at(reading(skew, time) as i64) as f64 - time).abs();
            let (off, error) = (off_at(0.0).max(off_at(END_NS)), solution.error_ns(END_NS));
            prop_assert_eq!(error.is_none(), traffic == Traffic::Pipeline);
            prop_assert!(error.is_none_or(|error| off <= error as f64), "{} > {:?}", off, error);
            if matches!(traffic, Traffic::Chain | Traffic::Collectives) {
                prop_assert!(error.unwrap() as f64 <= 3.0 * LATENCY_NS * skews.len() as f64, "{:?}", error);
            }
        }

        // No true effect is left before its cause, and a second correction changes nothing.
        let corrected = |has_wrong_matches| {
            let mut visits = simulate(&skews, traffic, has_wrong_matches, seed).visits;
            for visit in &mut visits {
                let shift = solutions[visit.clock as usize].shift(0);
                for time in [&mut visit.entry, &mut visit.exit].into_iter().filter(|time| time.is_finite()) {
                    *time = shift.at(*time as i64) as f64;
                }
            }
            Meetings::new(visits, skews.len())
        };
        for members in corrected(false).visits.chunk_by(|a, b| a.meeting == b.meeting) {
            let entry = members.iter().map(|visit| visit.entry).fold(f64::MIN, f64::max);
            prop_assert!(members.iter().all(|visit| visit.exit > entry - LATENCY_NS), "{:?}", members);
        }
        prop_assert!(solve(&corrected(has_wrong_matches)).iter().all(|again| again.shift(0).is_none()));
    }

    #[test]
    fn true_clocks_are_left_alone(hosts in 2..8usize, traffic in traffic(), has_wrong_matches: bool, seed: u64) {
        let solutions = solve(&simulate(&vec![(0.0, 0.0); hosts], traffic, has_wrong_matches, seed));
        prop_assert!(solutions.iter().all(|solution| solution.shift(0).is_none()));
    }
}

#[test]
fn errors_grow_no_faster_than_a_long_chain() {
    let skews: Vec<_> =
        (0..100).map(|host| (f64::from(host % 7) * 1e6, f64::from(host % 3) * 1e-4)).collect();
    let solutions = solve(&simulate(&skews, Traffic::Chain, false, 1));
    assert!(solutions[99].error_ns(END_NS).unwrap() as f64 <= 200.0 * LATENCY_NS);
}
