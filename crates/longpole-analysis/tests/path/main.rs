//! The path of random programs, against a plain implementation and against running them again.

mod plain;
mod program;
mod sampled;

use std::collections::BTreeMap;

use longpole_analysis::dependencies::{HubId, Link, LinkKind, Point, WorkId};
use longpole_analysis::path::{CriticalPath, Question, Speedup};
use longpole_trace::{LaneId, NameId, Span};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regex::Regex;

use plain::Plain;
use program::{NAMES, Run, programs};

/// The small ones cut a run into slabs of a few nodes.
fn strides() -> impl Strategy<Value = usize> {
    prop_oneof![1..40usize, Just(usize::MAX)]
}

fn analyse(run: &Run, ranges: &[Span], faster: usize, stride: usize) -> CriticalPath {
    let speedups =
        [Speedup { pattern: Regex::new(&format!("^{}$", NAMES[faster])).unwrap(), factor: 2.0 }];
    let question = Question {
        ranges,
        speedups: &speedups,
        stride,
        candidates: 20,
        wants_waits: true,
        wants_segments: true,
        ..Question::default()
    };
    CriticalPath::through(&run.trace(), run.found.clone(), &question).unwrap()
}

/// Of the program's own names.
fn by_name<'a>(times: impl Iterator<Item = (&'a str, i64)>) -> BTreeMap<&'a str, i64> {
    let mut sums = BTreeMap::new();
    for (name, time_ns) in times.filter(|(name, time_ns)| NAMES.contains(name) && *time_ns > 0) {
        *sums.entry(name).or_default() += time_ns;
    }
    sums
}

fn check_sums(path: &CriticalPath) {
    assert_eq!(path.entries.iter().map(|entry| entry.on_path_ns).sum::<i64>(), path.elapsed_ns);
    assert_eq!(path.baseline_ns, path.elapsed_ns);
    assert!(path.segments.is_sorted_by(|a, b| a.end_ns <= b.start_ns));
    assert_eq!(
        path.waits.iter().map(|wait| wait.waiting_ns).sum::<i64>(),
        path.lanes.iter().map(|lane| lane.waiting_ns).sum::<i64>()
    );
}

/// Links any point to any other.
fn add_noise(run: &mut Run, noise: &[[(u8, u32); 2]]) {
    let (work, hubs, end_ns) = (run.found.work.len() as u32, run.found.hubs, run.end_ns());
    let point = |(kind, number): (u8, u32)| match kind % 4 {
        0 if work > 0 => Point::Start(WorkId(number % work)),
        1 if work > 0 => Point::End(WorkId(number % work)),
        2 if hubs > 0 => Point::Hub(HubId(number % hubs)),
        _ => Point::Moment(LaneId(number % 2), i64::from(number) % (end_ns + 50)),
    };
    let link = |&[from, to]: &[_; 2]| Link {
        kind: LinkKind::Message,
        from: point(from),
        to: point(to),
        inferred: None,
    };
    run.found.links.extend(noise.iter().map(link));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 300, ..ProptestConfig::default() })]

    #[test]
    fn path_slack_blame_and_what_if_are_those_of_a_plain_implementation(program in programs(), stride in strides(), faster in 0..NAMES.len()) {
        let run = Run::of(&program, None, true);
        let (path, plain) = (analyse(&run, &[], faster, stride), Plain::new(&run));
        check_sums(&path);
        prop_assert_eq!(path.elapsed_ns, run.end_ns() - program::START_NS);
        prop_assert_eq!(path.segments.iter().map(|segment| segment.end_ns - segment.start_ns).sum::<i64>(), path.elapsed_ns);
        prop_assert_eq!((path.unexplained_ns(), path.repairs), Default::default());
        prop_assert_eq!(by_name(path.entries.iter().map(|entry| (&*entry.name, entry.on_path_ns))), by_name(plain.path()));
        prop_assert_eq!(by_name(path.waits.iter().map(|wait| (&*wait.cause, wait.waiting_ns))), by_name(plain.blame()));
        for entry in path.entries.iter().filter(|entry| NAMES.contains(&&*entry.name)) {
            prop_assert_eq!(entry.slack_ns, plain.slack(&entry.name), "{}", entry.name);
        }
        prop_assert_eq!(path.predicted_ns, plain.replay(NAMES[faster], 1));
        for candidate in path.candidates.iter().filter(|candidate| NAMES.contains(&&*candidate.name)) {
            prop_assert_eq!(candidate.win_ns, path.elapsed_ns - plain.replay(&candidate.name, 1));
            prop_assert_eq!(candidate.most_ns, path.elapsed_ns - plain.replay(&candidate.name, 0));
        }
    }

    #[test]
    fn a_prediction_comes_true_where_waking_takes_no_time(program in programs(), stride in strides(), faster in 0..NAMES.len()) {
        let path = analyse(&Run::of(&program, None, false), &[], faster, stride);
        prop_assert_eq!(path.predicted_ns, Run::of(&program, Some(faster), false).end_ns() - program::START_NS);
    }

    #[test]
    fn ranges_are_tiled(program in programs(), stride in strides(), cuts in prop::collection::vec((0..2u32, 0.0..1.0, 0.0..0.3), 1..5)) {
        let run = Run::of(&program, None, true);
        let range = |&(thread, start, length): &(u32, f64, f64)| {
            let life = run.found.lives[thread as usize];
            let at = |part: f64| life.start_ns + ((life.end_ns - life.start_ns) as f64 * part.min(1.0)) as i64;
            Span::new(life.lane, NameId(0), at(start), at(start + length))
        };
        let ranges: Vec<_> = cuts.iter().map(range).collect();
        let path = analyse(&run, &ranges, 0, stride);
        check_sums(&path);
        prop_assert_eq!(format!("{path:?}"), format!("{:?}", analyse(&run, &ranges, 0, usize::MAX)));
        let is_inside = |time_ns: &i64| ranges.iter().any(|range| (range.start_ns..range.end_ns).contains(time_ns));
        prop_assert_eq!(path.elapsed_ns, (0..run.end_ns()).filter(is_inside).count() as i64);
        prop_assert!(path.predicted_ns <= path.elapsed_ns && path.predicted_ns >= path.elapsed_ns / 2);
    }

    #[test]
    fn slabs_change_nothing_though_links_run_backwards(program in programs(), stride in 1..40usize, noise in prop::collection::vec(any::<[(u8, u32); 2]>(), 0..4)) {
        let mut run = Run::of(&program, None, true);
        add_noise(&mut run, &noise);
        let [cut, whole] = [stride, usize::MAX].map(|stride| format!("{:#?}", analyse(&run, &[], 0, stride)));
        prop_assert_eq!(cut, whole);
    }

    #[test]
    fn nonsense_is_counted_and_the_path_still_adds_up(program in programs(), stride in strides(), noise in prop::collection::vec(any::<[(u8, u32); 2]>(), 1..20)) {
        let mut run = Run::of(&program, None, true);
        let end_ns = run.end_ns();
        add_noise(&mut run, &noise);
        let late = Point::Moment(LaneId(0), run.found.lives[0].end_ns);
        run.found.link(LinkKind::Message, late, Point::Moment(LaneId(0), program::START_NS));
        let path = analyse(&run, &[], 0, stride);
        check_sums(&path);
        prop_assert_eq!(path.elapsed_ns, end_ns - program::START_NS);
        prop_assert!(path.repairs.dropped > 0);
    }
}
