//! Runs that are killed at random moments, while they record or seal.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use longpole_trace::store::part_states;
use longpole_trace::{Domain, Span};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::support::{RECORDING, Running, Work, wait_until};

crate::tests![two_hundred_recordings_open_and_hold_no_wrong_event];

const FLAGS: &str = "--quiet --function-include '^(even|odd|round_of)$'";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Program,
    Longpole,
    /// Longpole, its watchdog and the program.
    All,
}

/// By descriptors, since a process may have ended and its id be another's by then.
fn kill_after(running: &Running, victim: Victim, delay: Duration) {
    let own = running.longpole.id();
    let children = fs::read_to_string(format!("/proc/{own}/task/{own}/children")).unwrap();
    let children =
        Vec::from_iter(children.split_whitespace().map(|pid| pid.parse::<u32>().unwrap()));
    let chosen = children.into_iter().chain([own]).filter(|&pid| match victim {
        Victim::Program => pid == running.program,
        Victim::Longpole => pid == own,
        Victim::All => true,
    });
    let open = |pid: u32| pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok();
    let handles = Vec::from_iter(chosen.filter_map(open));
    std::thread::sleep(delay);
    handles.iter().for_each(|handle| _ = pidfd_send_signal(handle, Signal::KILL));
}

/// Returns each thread's whole rounds, the fewest first.
fn check_sequence(work: &Work) -> [u64; 2] {
    let (trace, spans) = work.spans(RECORDING);
    let mut threads = BTreeMap::<_, Vec<Span>>::new();
    let calls =
        spans.iter().filter(|(span, _)| trace.catalog.names[span.name].domain == Domain::Function);
    calls.for_each(|(span, _)| threads.entry(span.lane).or_default().push(*span));
    let name = |span: &Span| trace.catalog.names[span.name].name.as_str();
    let mut rounds = [0; 2];
    for (thread, calls) in threads.values().enumerate() {
        let mut previous_ns = 0;
        for (round, pair) in calls.chunks(2).enumerate() {
            let (outer, is_last) = (&pair[0], 2 * round + 2 >= calls.len());
            assert!(
                name(outer) == "round_of" && outer.depth == 0 && outer.start_ns >= previous_ns,
                "{pair:?}"
            );
            assert!(is_last || pair.iter().all(|span| span.flags == 0), "{pair:?}");
            if let [_, inner] = pair {
                assert_eq!(
                    name(inner),
                    ["even", "odd"][round.count_ones() as usize % 2],
                    "round {round}"
                );
                assert!(inner.depth == 1 && inner.end_ns <= outer.end_ns, "{pair:?}");
                assert_eq!(outer.self_ns, outer.duration_ns() - inner.duration_ns());
            }
            previous_ns = outer.end_ns;
            rounds[thread] += u64::from(outer.flags == 0);
        }
    }
    rounds.sort_unstable();
    rounds
}

fn two_hundred_recordings_open_and_hold_no_wrong_event(work: &Work) {
    work.build("gcc", "-O2 -pthread $SOURCES/sequence.c");
    let whole_run = |_| {
        let (mut running, began) = (work.start(FLAGS, "./app"), Instant::now());
        assert!(running.longpole.wait().unwrap().success());
        began.elapsed()
    };
    let length = (0..3).map(whole_run).min().unwrap();
    assert_eq!(check_sequence(work), [100_000; 2]);

    let (mut random, mut recovered) = (TestRng::deterministic_rng(RngAlgorithm::ChaCha), 0);
    for victim in [Victim::Program, Victim::Longpole, Victim::All].into_iter().cycle().take(200) {
        let mut running = work.start(FLAGS, "./app");
        let delay = length * (random.next_u32() % 1000) / 1000;
        kill_after(&running, victim, delay);
        running.release();
        running.longpole.wait().unwrap();
        let is_sealed =
            || part_states(&work.path(RECORDING)).unwrap().values().all(|part| part.sealed);
        let report = work.report(RECORDING);
        wait_until("the recording is sealed", is_sealed);
        assert_eq!(report.lost(), 0, "{victim:?} after {delay:?}: {}", report.warnings());
        recovered += u32::from(report.warnings().contains("longpole was killed"));

        let progress = fs::read(work.path("progress")).unwrap();
        let mut made =
            Vec::from_iter(progress.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        made.sort_unstable();
        for (recorded, made) in check_sequence(work).into_iter().zip(made) {
            // A program that outlives longpole runs on untraced.
            let least = if victim == Victim::Longpole { 0 } else { made };
            assert!(
                (least..=made + 1).contains(&recorded),
                "{victim:?} after {delay:?}: {recorded} of {made}"
            );
        }
    }
    assert!(recovered >= 20, "only {recovered} kills came before the end");
}
