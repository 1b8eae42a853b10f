//! Follows a process's calls as a driver would, to know what each stream and event stands for.

use std::collections::BTreeSet;

use foldhash::HashMap;
use longpole_trace::{LaneId, StreamKind};

use super::activity::{Activity, Call, Job, Transfer};
use super::backlog::Backlog;
use super::chain::{Chain, is_slight};
use super::host_functions::{self, Handover};
use super::marks::Mark;
use super::roles::Role;
use super::streams::{Plan, Submission, Turn};
use super::timeline::Timeline;
use crate::dependencies::{Dependencies, Link, LinkKind, Point, Start};

const BY_COUNT: &str = "the launch of a kernel, from the order of both";
const BY_QUEUE: &str = "order in a queue, from the times of its work";
const BY_GRAPH: &str = "order in a graph, from the times of its work";
const BY_RELEASE: &str = "a wait for another stream, from the work that ended just before";
const BY_CALLS: &str = "an event's stream or place, from the order of calls";
const BY_TURNS: &str = "the default stream, from work that never overlapped";

#[derive(Default)]
struct StreamState {
    chain: Chain,
    /// What its next work must wait for in other streams. The first `joined` are in `reached`.
    awaited: Vec<Mark>,
    joined: usize,
    reached: Option<Mark>,
    /// Its entry in [`Driver::unclaimed`].
    tail: Option<Mark>,
    is_unsynced: bool,
    is_ahead_of_default: bool,
    default_turns_seen: u64,
}

#[derive(Default)]
struct DeviceState {
    /// All work up to the last device sync, and its stream if there was only one.
    synced: Option<(Mark, Option<usize>)>,
    unsynced: Vec<usize>,
    default: Option<usize>,
    default_turns: u64,
    /// The blocking streams that were used since the default stream was.
    ahead_of_default: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
pub struct ThreadState {
    /// Of its last launch.
    pub stream: Option<usize>,
    /// Since then it has made a stream wait, and the trace does not say which or for what.
    has_vague_wait: bool,
}

/// What lasts from one window to the next.
#[derive(Default)]
pub struct Driver {
    pub threads: HashMap<LaneId, ThreadState>,
    /// `None` for one that was recorded before any work.
    pub events: HashMap<u64, Option<Mark>>,
    /// What the records of unknown events are taken to stand for.
    pub vague_records: BTreeSet<Mark>,
    /// The last work of each stream, unless a sync has been found for it.
    pub unclaimed: BTreeSet<(Mark, usize)>,
    pub backlog: Backlog,
    /// The last record, and the last before it in another stream.
    last_records: [Option<(usize, Mark)>; 2],
    streams: Vec<StreamState>,
    devices: Vec<DeviceState>,
}

impl Driver {
    pub fn forget_before(&mut self, time_ns: i64) {
        while self.vague_records.iter().nth(1).is_some_and(|next| next.time_ns < time_ns) {
            self.vague_records.pop_first();
        }
    }
}

/// The part of a window that is replayed.
#[derive(Clone, Copy)]
pub struct Turns {
    pub from_ns: i64,
    pub until_ns: i64,
    /// Work that begins later is left for the next window, where it may have a call.
    pub settled_ns: i64,
}

pub struct Replay<'a> {
    pub plan: &'a Plan,
    pub activity: &'a Activity,
    pub driver: &'a mut Driver,
    pub found: &'a mut Dependencies,
    pub timeline: Timeline,
    handovers: &'a [Handover],
    before: Vec<Mark>,
    starts: Vec<Start>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    GuessedRecord(u32),
    Call(u32),
    Submit(u32),
}

/// Marks the jobs that have had their turn.
pub fn run(
    plan: &Plan,
    activity: &mut Activity,
    handovers: &[Handover],
    turns: Turns,
    driver: &mut Driver,
    found: &mut Dependencies,
) -> Vec<Start> {
    if driver.streams.is_empty() {
        driver.backlog = Backlog::new(plan);
    }
    driver.streams.resize_with(plan.streams.len(), StreamState::default);
    driver.devices.resize_with(plan.devices.len(), DeviceState::default);
    let steps = take_steps(plan, activity, turns);
    let (activity, timeline) = (&*activity, Timeline::new(plan, activity));
    let (before, starts) = Default::default();
    let mut replay = Replay { plan, activity, driver, found, timeline, handovers, before, starts };
    for (_, step) in steps {
        match step {
            Step::GuessedRecord(at) | Step::Call(at) => {
                replay.call(&activity.calls[at as usize], plan.call_streams[at as usize])
            }
            Step::Submit(at) => replay.submit(&plan.submissions[at as usize]),
        }
    }
    replay.starts
}

fn take_steps(plan: &Plan, activity: &mut Activity, turns: Turns) -> Vec<(Turn, Step)> {
    let mut has_work = vec![false; activity.calls.len()];
    let mut steps = Vec::with_capacity(plan.submissions.len());
    for (work, at) in plan.submissions.iter().zip(0..) {
        work.call.inspect(|&call| has_work[call as usize] = true);
        let jobs = &mut activity.jobs[work.jobs.clone()];
        if !jobs[0].is_done && work.turn.0 < turns.until_ns && work.start_ns < turns.settled_ns {
            jobs.iter_mut().for_each(|job| job.is_done = true);
            steps.push((work.turn, Step::Submit(at)));
        }
    }
    for (call, at) in activity.calls.iter().zip(0..) {
        let step = match call.role {
            _ if !(turns.from_ns..turns.until_ns).contains(&call.start_ns) => continue,
            Role::Superseded | Role::Library => continue,
            Role::Other | Role::BlockingCopy if has_work[at as usize] => continue,
            role if role.is_launch() && has_work[at as usize] => continue,
            _ if call.is_guessed => Step::GuessedRecord(at),
            _ => Step::Call(at),
        };
        steps.push(((call.start_ns, call.position), step));
    }
    steps.sort();
    steps
}

impl Replay<'_> {
    fn call(&mut self, call: &Call, stream: Option<usize>) {
        match call.role {
            _ if call.has_failed => {}
            Role::Record => self.record(call, stream),
            Role::HostFunction => {
                let Some(stream) = stream else { return };
                self.take_turn(stream);
                let turn = self.reach(stream);
                let end = host_functions::run(self.handovers, call, turn, self.found);
                self.driver.streams[stream].awaited.extend(end);
            }
            Role::StreamWait => {
                match (stream, call.event.and_then(|it| self.driver.events.get(&it))) {
                    (Some(stream), Some(&event)) => {
                        self.take_turn(stream);
                        self.driver.streams[stream].awaited.extend(event);
                    }
                    // The event was recorded before the trace began, or never.
                    (Some(_), None) if call.event.is_some() => {}
                    (Some(stream), None) => self.await_last_record(stream),
                    (None, _) => {
                        self.driver.threads.entry(call.lane).or_default().has_vague_wait = true
                    }
                }
            }
            _ => self.wait_on_host(call, stream),
        }
    }

    fn record(&mut self, call: &Call, stated: Option<usize>) {
        stated.inspect(|&stream| self.take_turn(stream));
        let stream = stated.or_else(|| self.driver.threads.get(&call.lane)?.stream);
        let mark = stream.and_then(|stream| self.reach(stream));
        let mark = mark.map(|it| it.inferred_if(stated.is_none() || call.is_guessed, BY_CALLS));
        match call.event {
            Some(event) => _ = self.driver.events.insert(event, mark),
            None => self.driver.vague_records.extend(mark),
        }
        if let Some((stream, mark)) = stream.zip(mark) {
            if self.driver.last_records[0].is_some_and(|(last, _)| last != stream) {
                self.driver.last_records[1] = self.driver.last_records[0];
            }
            self.driver.last_records[0] = Some((stream, mark));
        }
    }

    /// All that has been put into a stream so far.
    pub fn reach(&mut self, stream: usize) -> Option<Mark> {
        let StreamState { awaited, joined, reached, .. } = &mut self.driver.streams[stream];
        let marks = reached.iter().chain(&awaited[*joined..]).copied();
        (*reached, *joined) = (Mark::join(marks, self.found), awaited.len());
        *reached
    }

    /// All that has been put into a GPU's streams so far.
    pub fn reach_device(&mut self, device: usize) -> Option<Mark> {
        let unsynced = std::mem::take(&mut self.driver.devices[device].unsynced);
        let synced = self.driver.devices[device].synced;
        if unsynced.is_empty() {
            return synced.map(|(mark, _)| mark);
        }
        let older = synced.filter(|(_, only)| only.is_none_or(|only| !unsynced.contains(&only)));
        let only = Some(unsynced[0]).filter(|_| unsynced.len() == 1 && older.is_none());
        let mut marks = Vec::from_iter(older.map(|(mark, _)| mark));
        for stream in unsynced {
            self.driver.streams[stream].is_unsynced = false;
            marks.extend(self.driver.streams[stream].tail);
        }
        let mark = Mark::join(marks, self.found)?;
        self.driver.devices[device].synced = Some((mark, only));
        Some(mark)
    }

    /// Notes that a sync has waited for the stream's last work, which is returned.
    pub fn claim(&mut self, stream: usize) -> Option<Mark> {
        self.driver.streams[stream]
            .tail
            .inspect(|&tail| _ = self.driver.unclaimed.remove(&(tail, stream)))
    }

    pub fn tail(&self, stream: usize) -> Option<Mark> {
        self.driver.streams[stream].tail
    }

    /// The legacy default stream waits for all blocking streams, and each of them for it.
    pub fn take_turn(&mut self, stream: usize) {
        let own = &self.plan.streams[stream];
        let (state, device) =
            (&mut self.driver.streams[stream], &mut self.driver.devices[own.device]);
        let others = match own.kind {
            Some(StreamKind::Default) => {
                (device.default, device.default_turns) = (Some(stream), device.default_turns + 1);
                std::mem::take(&mut device.ahead_of_default)
            }
            Some(StreamKind::Blocking) => {
                if !std::mem::replace(&mut state.is_ahead_of_default, true) {
                    device.ahead_of_default.push(stream);
                }
                let seen = std::mem::replace(&mut state.default_turns_seen, device.default_turns);
                Vec::from_iter(device.default.filter(|_| seen != device.default_turns))
            }
            _ => return,
        };
        for other in others {
            self.driver.streams[other].is_ahead_of_default = false;
            let is_inferred = own.is_kind_inferred || self.plan.streams[other].is_kind_inferred;
            let mark = self.reach(other).map(|mark| mark.inferred_if(is_inferred, BY_TURNS));
            self.driver.streams[stream].awaited.extend(mark);
        }
    }

    fn submit(&mut self, work: &Submission) {
        let (stream, activity) = (work.stream, self.activity);
        let jobs = &activity.jobs[work.jobs.clone()];
        let call = work.call.map(|call| &activity.calls[call as usize]);
        self.take_turn(stream);
        let previous = if work.is_last_of_call { self.blocking_reach(call, stream) } else { None };
        if let Some(call) = call {
            let from = Point::Moment(call.lane, call.start_ns);
            for job in jobs {
                let is_counted = activity.are_launches_counted && job.transfer == Transfer::None;
                let (to, inferred) = (Point::Start(job.id), is_counted.then_some(BY_COUNT));
                self.found.links.push(Link { kind: LinkKind::Launch, from, to, inferred });
            }
            self.note_launch(call.lane, stream);
        }
        let (start_ns, causes) = self.causes(work, call);
        let end = match jobs {
            [job] => {
                self.start(job, start_ns, causes);
                Mark::end(job.id, job.end_ns)
            }
            _ => match self.run_graph(jobs, causes) {
                Some(end) => end,
                None => return,
            },
        };
        self.append(stream, start_ns, end);
        if let Some(call) = call.filter(|_| work.is_last_of_call) {
            self.wait_in_launch(call, work, end, previous);
        }
    }

    /// What a launch would have waited for if it blocked. Other launches are spared a hub.
    fn blocking_reach(&mut self, call: Option<&Call>, stream: usize) -> Option<Mark> {
        if call?.role == Role::BlockingCopy { self.reach(stream) } else { self.tail(stream) }
    }

    fn note_launch(&mut self, thread: LaneId, stream: usize) {
        let now = ThreadState { stream: Some(stream), has_vague_wait: false };
        if self.driver.threads.insert(thread, now).is_some_and(|was| was.has_vague_wait) {
            self.await_last_record(stream);
        }
    }

    fn await_last_record(&mut self, stream: usize) {
        let record = self.driver.last_records.iter().flatten().find(|(other, _)| *other != stream);
        self.driver.streams[stream].awaited.extend(record.map(|(_, mark)| mark.inferred(BY_CALLS)));
    }

    /// What the work waited for on the GPU, and its start less any overlap with that.
    fn causes(&mut self, work: &Submission, call: Option<&Call>) -> (i64, Vec<(LinkKind, Mark)>) {
        let state = &mut self.driver.streams[work.stream];
        let is_serial = self.plan.streams[work.stream].is_serial;
        let times = (work.start_ns, work.end_ns);
        let is_one_job = work.jobs.len() == 1;
        let mut start_ns = state.chain.follow(times, is_serial && is_one_job, &mut self.before);
        let before = self.before.iter().map(|mark| mark.inferred_if(!is_serial, BY_QUEUE));
        let mut causes: Vec<_> = before.map(|mark| (LinkKind::StreamOrder, mark)).collect();
        state.joined = 0;
        for mark in state.awaited.drain(..) {
            let overlap_ns = mark.time_ns - start_ns;
            if overlap_ns <= 0 || is_slight(overlap_ns, work.end_ns - start_ns) {
                start_ns = start_ns.max(mark.time_ns);
                causes.push((LinkKind::DeviceDependency, mark));
            } else if mark.inferred.is_none() {
                self.found.count_problem("waits of GPU streams that the times contradict", 1);
            }
        }
        let known = causes.iter().map(|(_, mark)| mark.time_ns);
        let ready_ns = known.chain(call.map(|call| call.end_ns)).max();
        let releaser = self.timeline.releaser(self.plan, work, ready_ns);
        causes.extend(releaser.map(|it| (LinkKind::DeviceDependency, it.inferred(BY_RELEASE))));
        (start_ns, causes)
    }

    fn start(&mut self, job: &Job, at_ns: i64, causes: impl IntoIterator<Item = (LinkKind, Mark)>) {
        let call = job.call.map(|call| &self.activity.calls[call as usize]);
        let slow_call = call.filter(|call| call.held_up(job)).and_then(|call| call.name);
        let at_ns = at_ns.clamp(job.start_ns, job.end_ns);
        if at_ns != job.start_ns || slow_call.is_some() {
            self.starts.push(Start { work: job.id, at_ns, slow_call });
        }
        for (kind, mark) in causes {
            mark.link(kind, Point::Start(job.id), self.found);
        }
    }

    /// Returns the end of the whole graph.
    fn run_graph(&mut self, jobs: &[Job], causes: Vec<(LinkKind, Mark)>) -> Option<Mark> {
        let entry = match causes[..] {
            [only] => Some(only),
            _ => Mark::join(causes.iter().map(|&(_, mark)| mark), self.found)
                .map(|mark| (LinkKind::DeviceDependency, mark)),
        };
        let (mut chain, mut before) = (Chain::default(), Vec::new());
        for job in jobs {
            let start_ns = chain.follow((job.start_ns, job.end_ns), false, &mut before);
            let entry = entry.filter(|(_, mark)| before.is_empty() && mark.time_ns <= job.end_ns);
            let start_ns = entry.map_or(start_ns, |(_, mark)| start_ns.max(mark.time_ns));
            let inner = before.iter().map(|it| (LinkKind::DeviceDependency, it.inferred(BY_GRAPH)));
            self.start(job, start_ns, inner.chain(entry));
            chain.add(start_ns, Mark::end(job.id, job.end_ns));
        }
        Mark::join(chain.loose_ends(), self.found)
    }

    fn append(&mut self, stream: usize, start_ns: i64, end: Mark) {
        let earlier = self.claim(stream);
        let state = &mut self.driver.streams[stream];
        state.chain.add(start_ns, end);
        let beside = earlier.filter(|_| state.chain.loose_ends().len() > 1);
        state.tail = Mark::join(beside.into_iter().chain([end]), self.found);
        state.reached = state.tail;
        self.driver.unclaimed.extend(state.tail.map(|tail| (tail, stream)));
        if !std::mem::replace(&mut state.is_unsynced, true) {
            self.driver.devices[self.plan.streams[stream].device].unsynced.push(stream);
        }
    }
}
