use std::collections::BTreeSet;

use longpole_trace::{Action, Builder, Domain, LaneId, SyncStep};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::dependencies::bins::Bins;
use crate::dependencies::steps::Steps;
use crate::dependencies::{Dependencies, Point};

const RANKS: u32 = 4;

/// Lane `n` is rank `n % RANKS` of job `n / RANKS`. It checks that matching a few steps at a time
/// gives the same as matching all at once.
fn find(mut steps: Vec<SyncStep>) -> Dependencies {
    let mut builder = Builder::default();
    for lane in 0..2 * RANKS {
        let process = builder.process("", lane + 1);
        let rank = step(Action::Rank, builder.thread(process, 1).0, (0, 0), Some(lane % RANKS));
        steps.push(SyncStep { object: (lane / RANKS).into(), members: Some(RANKS), ..rank });
    }
    let name = builder.name(Domain::MpiApi, b"MPI_Any");
    for step in &steps {
        builder.span(step.lane, name, step.start_ns, step.end_ns, None);
        builder.sync_step(step);
    }
    let trace = builder.finish("");
    let [whole, cut] = [usize::MAX, 1].map(|stride| {
        let steps = Steps::read(&trace, &Bins::new(&trace, stride)).unwrap();
        super::find(&trace.catalog, &steps, stride, |_| {})
    });
    let essence = |found: &Dependencies| {
        let waits = found.waits.iter().map(|wait| (wait.lane, wait.start_ns, wait.end_ns));
        let links = [false, true].map(|inferred| dependencies(found, inferred));
        (links, BTreeSet::from_iter(waits), found.problems.clone())
    };
    assert_eq!(essence(&cut), essence(&whole));
    whole
}

fn step(action: Action, lane: u32, times: (i64, i64), peer: Option<u32>) -> SyncStep {
    SyncStep { peer, tag: Some(0), bytes: Some(8), ..SyncStep::new(action, LaneId(lane), times, 1) }
}

fn at(lane: u32, time_ns: i64) -> Point {
    Point::Moment(LaneId(lane), time_ns)
}

/// From moment to moment of another thread, through any hubs.
fn dependencies(found: &Dependencies, inferred: bool) -> BTreeSet<(Point, Point)> {
    let links = || found.links.iter().filter(|link| link.inferred.is_some() == inferred);
    let mut open: Vec<_> = links().map(|link| (link.from, link.to)).collect();
    let mut closed = BTreeSet::new();
    while let Some((from, to)) = open.pop() {
        match (from, to) {
            (Point::Moment(a, _), Point::Moment(b, _)) if a != b => drop(closed.insert((from, to))),
            (Point::Moment(..), Point::Hub(_)) => {
                open.extend(links().filter(|link| link.from == to).map(|link| (from, link.to)))
            }
            _ => {}
        }
    }
    closed
}

/// An MPI library with the standard's two queues, whose ranks' clocks disagree.
#[derive(Default)]
struct Simulation {
    offsets: Vec<i64>,
    now: i64,
    steps: Vec<SyncStep>,
    unexpected: Vec<SyncStep>,
    posted: Vec<SyncStep>,
    /// Each operation that may be completed, with its other side.
    matched: Vec<(SyncStep, SyncStep)>,
    expected: BTreeSet<(Point, Point)>,
}

fn fits(send: &SyncStep, receive: &SyncStep) -> bool {
    let (from, to) = (send.lane.0, receive.lane.0);
    (from / RANKS, send.object, send.peer) == (to / RANKS, receive.object, Some(to % RANKS))
        && receive.peer.is_none_or(|peer| peer == from % RANKS)
        && receive.tag.is_none_or(|tag| Some(tag) == send.tag)
}

impl Simulation {
    fn call(&mut self, action: Action, lane: u32, peer: Option<u32>) -> SyncStep {
        self.now += 10;
        let start_ns = self.now + self.offsets[lane as usize];
        SyncStep {
            request: Some(self.now as u64),
            ..step(action, lane, (start_ns, start_ns + 5), peer)
        }
    }

    fn expect(&mut self, cause: &SyncStep, effect: &SyncStep) {
        if cause.lane != effect.lane {
            self.expected
                .insert((at(cause.lane.0, cause.start_ns), at(effect.lane.0, effect.end_ns)));
        }
    }

    fn pair(&mut self, send: SyncStep, receive: SyncStep) {
        self.matched.extend([(send.clone(), receive.clone()), (receive, send)]);
    }

    fn act(&mut self, (kind, lane, peer, choice): (u8, u32, u32, u32)) {
        let bit = |place: u32| choice >> place & 1 != 0;
        let (object, tag) = (1 + u64::from(bit(0)), Some(bit(1).into()));
        match kind {
            0..=3 => {
                let action = if bit(2) { Action::Send } else { Action::SynchronousSend };
                let send = SyncStep { object, tag, ..self.call(action, lane, Some(peer)) };
                self.steps.push(send.clone());
                match self.posted.iter().position(|receive| fits(&send, receive)) {
                    Some(index) => {
                        let receive = self.posted.remove(index);
                        self.pair(send, receive)
                    }
                    None => self.unexpected.push(send),
                }
            }
            4..=7 => {
                let call = self.call(Action::Receive, lane, bit(2).then_some(peer));
                let receive = SyncStep { object, tag: tag.filter(|_| bit(3)), ..call };
                self.steps.push(receive.clone());
                let Some(index) = self.unexpected.iter().position(|send| fits(send, &receive))
                else {
                    return self.posted.push(receive);
                };
                let send = self.unexpected.remove(index);
                self.pair(send, receive);
            }
            8 => self.complete(lane, choice),
            9 => {
                let wanted =
                    SyncStep { object, tag, request: None, ..self.call(Action::Probe, lane, None) };
                if let Some(send) = self.unexpected.iter().find(|send| fits(send, &wanted)).cloned()
                {
                    self.expect(&send, &wanted);
                    self.steps.push(SyncStep { peer: Some(send.lane.0 % RANKS), ..wanted });
                }
            }
            10 if !self.posted.is_empty() => {
                let receive = self.posted.remove(choice as usize % self.posted.len());
                let cancel = self.call(Action::Cancel, receive.lane.0, None);
                self.steps.push(SyncStep { request: receive.request, ..cancel });
            }
            _ => self.collective(lane / RANKS * RANKS, peer, object, choice >> 1 & 3),
        }
    }

    /// One call for those of a rank's operations that `choice` has a bit for.
    fn complete(&mut self, lane: u32, mut choice: u32) {
        let call = self.call(Action::Complete, lane, None);
        let is_chosen = |(own, _): &mut (SyncStep, _)| {
            choice = choice.rotate_right(1);
            own.lane.0 == lane && choice & 1 != 0
        };
        for (own, other) in self.matched.extract_if(.., is_chosen).collect::<Vec<_>>() {
            let (peer, tag) = (Some(other.lane.0 % RANKS), other.tag);
            self.steps.push(SyncStep { request: own.request, peer, tag, ..call });
            if own.action != Action::Send {
                self.expect(&other, &call);
            }
        }
    }

    fn collective(&mut self, first_lane: u32, root: u32, object: u64, kind: u32) {
        let part = |rank: u32| {
            let (action, peer) = match (kind, rank == root) {
                (0, _) => (Action::Collective, None),
                (1, true) | (2, false) => (Action::Contribute, Some(root)),
                (1 | 2, _) => (Action::Collect, Some(root)),
                _ => (Action::Scan, rank.checked_sub(1)),
            };
            let call = self.call(action, first_lane + rank, peer);
            SyncStep { object, request: None, tag: None, members: Some(RANKS), ..call }
        };
        let parts: Vec<_> = (0..RANKS).map(part).collect();
        for (from, to) in (0..RANKS).flat_map(|from| (0..RANKS).map(move |to| (from, to))) {
            if [true, from == root, to == root, from < to][kind as usize] {
                self.expect(&parts[from as usize], &parts[to as usize]);
            }
        }
        self.steps.extend(parts);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn links_are_those_of_the_simulation_whatever_the_clocks(
        offsets in prop::collection::vec(0..3000i64, 2 * RANKS as usize),
        program in prop::collection::vec((0..12u8, 0..2 * RANKS, 0..RANKS, any::<u32>()), 0..400),
    ) {
        let mut simulation = Simulation { offsets, ..Simulation::default() };
        program.into_iter().for_each(|action| simulation.act(action));
        (0..2 * RANKS).for_each(|lane| simulation.complete(lane, u32::MAX));
        let found = find(simulation.steps);
        prop_assert_eq!(dependencies(&found, false), simulation.expected);
        prop_assert_eq!(found.problems.values().sum::<u64>(), simulation.unexpected.len() as u64);
    }
}

#[test]
fn a_loss_does_not_shift_the_later_messages() {
    let mut steps = vec![step(Action::Lost, 0, (205, 500), None)];
    for n in 1..=6 {
        steps.push(step(Action::Receive, 1, (100 * n, 100 * n + 50), Some(0)));
        if n != 3 && n != 4 {
            steps.push(step(Action::Send, 0, (100 * n, 100 * n + 5), Some(1)));
        }
    }
    let found = find(steps);
    let expected = [1, 2, 5, 6].map(|n| (at(0, 100 * n), at(1, 100 * n + 50)));
    assert_eq!(dependencies(&found, false), expected.into());
    assert_eq!(found.problems.values().sum::<u64>(), 2);
}

#[test]
fn only_a_send_too_large_to_be_eager_waits_for_its_receive() {
    let message = |start_ns: i64, bytes, post_ns| {
        let send = step(Action::Send, 0, (start_ns, start_ns + 20), Some(1));
        [
            SyncStep { bytes: Some(bytes), ..send },
            step(Action::Receive, 1, (post_ns, start_ns + 50), Some(0)),
        ]
    };
    assert_eq!(dependencies(&find(message(100, 8, 110).into()), true), [].into());
    let steps = [message(100, 9000, 130), message(200, 9000, 210), message(300, 90_000, 310)];
    assert_eq!(dependencies(&find(steps.concat()), true), [(at(1, 310), at(0, 320))].into());
}

#[test]
fn a_meeting_links_only_the_ranks_that_had_entered() {
    let times = [(10, 40), (20, 90), (60, 80)];
    let parts = (0..3).map(|rank| step(Action::Meet, rank, times[rank as usize], None));
    let found = find(parts.collect());
    let expected = [(1, 0), (0, 1), (2, 1), (0, 2), (1, 2)]
        .map(|(from, to)| (at(from, times[from as usize].0), at(to, times[to as usize].1)));
    assert_eq!(dependencies(&found, true), expected.into());
    assert_eq!(dependencies(&found, false), [].into());
}

#[test]
fn polls_are_one_wait_unless_there_is_work_between_them() {
    let waited_since = |gap_ns: i64, sleeps: bool| {
        let mut steps = vec![step(Action::Send, 1, (0, 1), Some(0))];
        for n in 0..5 {
            let start_ns = n * (100 + gap_ns);
            let action = if n < 4 { Action::Test } else { Action::Probe };
            steps.push(step(action, 0, (start_ns, start_ns + 100), Some(1)));
            if sleeps {
                steps.push(step(Action::Sleep, 0, (start_ns + 200, start_ns + gap_ns), None));
            }
        }
        find(steps).waits.iter().find(|wait| wait.lane.0 == 0).unwrap().start_ns
    };
    assert_eq!(waited_since(100, false), 0);
    assert_eq!(waited_since(99_900, true), 0);
    assert_eq!(waited_since(99_900, false), 400_000);
}
