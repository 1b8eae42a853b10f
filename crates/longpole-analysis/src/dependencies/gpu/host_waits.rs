//! Which GPU work a call waited for.

use longpole_trace::StreamKind;

use super::activity::{Call, StreamName, Transfer};
use super::marks::Mark;
use super::replay::Replay;
use super::roles::Role;
use super::streams::Submission;
use crate::dependencies::{HubId, LinkKind, Point, Wait};

const BY_ENDS: &str = "what a sync waited for, from the work that ended before it returned";
const BY_RETURN: &str = "that a call blocked, from the work that ended before it returned";
const BY_BACKLOG: &str = "a full launch queue, from slow launches behind much queued work";

/// A call that does not usually wait is suspected of it if it takes this long.
pub const LONG_CALL_NS: i64 = 50_000;
const SLOWEST_WAKE_UP_NS: i64 = 200_000;

/// Whether a long call returned as soon as the mark was reached.
fn was_released_by(call: &Call, mark: &Mark) -> bool {
    call.duration_ns() >= LONG_CALL_NS
        && (0..=call.duration_ns() / 10).contains(&(call.end_ns - mark.time_ns))
}

/// Whether the call went on for so long after the mark that it waited for work that was not traced.
fn outlasted(call: &Call, mark: &Mark) -> bool {
    let after_ns = call.end_ns - mark.time_ns.max(call.start_ns);
    call.role.is_sync() && after_ns > SLOWEST_WAKE_UP_NS.max(call.duration_ns() / 2)
}

/// What is only a little late is put down to the GPU's clock.
fn is_nearly_in_time(call: &Call, mark: &Mark) -> bool {
    mark.time_ns - call.end_ns <= call.duration_ns() / 10
}

/// The greatest mark of that time.
fn bound(time_ns: i64) -> Mark {
    Mark { time_ns, point: Point::Hub(HubId(u32::MAX)), inferred: None }
}

impl Replay<'_> {
    /// For a call that launched nothing.
    pub fn wait_on_host(&mut self, call: &Call, stream: Option<usize>) {
        let in_time = |mark: &Mark| mark.time_ns <= call.end_ns;
        let in_wait = |mark: &Mark| mark.time_ns > call.since_ns;
        let event = call.event.and_then(|event| self.driver.events.get(&event).copied());
        let is_polling = call.since_ns < call.start_ns;
        let mark = match (call.role, stream, event) {
            (Role::StreamSync, Some(stream), _) => self.drain(call, stream),
            (Role::StreamSync, None, _) => self.guess_stream(call),
            (Role::StreamQuery, Some(stream), _) => self.reach(stream).filter(in_time),
            (Role::StreamQuery, None, _) if is_polling => self.drained(call).filter(in_wait),
            (Role::EventSync, _, Some(event)) => {
                let is_credible = |it: &Mark| it.inferred.is_none() || in_time(it);
                event.and_then(|it| Some(it).filter(is_credible).or_else(|| self.guess_event(call)))
            }
            (Role::EventSync, _, None) => self.guess_event(call),
            (Role::EventQuery, _, Some(event)) => event.filter(in_time),
            (Role::EventQuery, _, None) if is_polling => self.recorded(call).filter(in_wait),
            (Role::DeviceSync, ..) => self.drain_device(call),
            (Role::Free, ..) => {
                self.drain_device(call).filter(in_time).map(|mark| mark.inferred(BY_RETURN))
            }
            (Role::SignalWait, ..) => self.last_ended(call),
            (Role::BlockingCopy, ..) => self.drained(call).filter(in_wait),
            // The trace may have ended before its work ran.
            (role, ..) if role.is_launch() && self.driver.backlog.may_hold_up(call) => {
                self.last_ended(call).map(|mark| mark.inferred(BY_BACKLOG))
            }
            _ => None,
        };
        let mark = mark.filter(|mark| mark.inferred.is_none() || !outlasted(call, mark));
        // The trace may name too little: a graph's stream, or a call that waits only at times.
        let is_explained = mark.is_some_and(|mark| in_wait(&mark));
        let unstated = self.drained(call).filter(|it| !is_explained && was_released_by(call, it));
        let unstated = unstated.map(|it| it.inferred_if(!call.role.is_sync(), BY_RETURN));
        let always_waits = call.role.is_sync() || call.role == Role::SignalWait;
        if always_waits || mark.or(unstated).is_some() {
            self.wait(call, mark.into_iter().chain(unstated));
        }
    }

    /// `previous` is what was in the stream before the call's own work, which ends at `own`.
    pub fn wait_in_launch(
        &mut self,
        call: &Call,
        work: &Submission,
        own: Mark,
        previous: Option<Mark>,
    ) {
        let jobs = &self.activity.jobs[work.jobs.clone()];
        let is_stalled = self.driver.backlog.add(call, jobs.iter().map(|job| job.end_ns));
        let is_done = own.time_ns <= call.end_ns;
        let previous = previous.filter(|mark| mark.time_ns <= call.end_ns);
        let in_call = previous.filter(|mark| mark.time_ns > call.start_ns);
        let busy_ns = (work.end_ns - work.start_ns)
            .saturating_add(in_call.map_or(0, |mark| mark.time_ns - call.start_ns));
        let is_long = call.duration_ns() >= LONG_CALL_NS;
        let guess = |mark: Option<Mark>| mark.map(|mark| mark.inferred(BY_RETURN));
        let mark = match (call.role, jobs[0].transfer) {
            (Role::BlockingCopy, Transfer::ToPageable | Transfer::ToPinned | Transfer::ToHost) => {
                Some(own)
            }
            (Role::BlockingCopy, _) | (Role::AsyncCopy, Transfer::ToPageable) if is_done => {
                Some(own)
            }
            // It returns once the data is staged, having waited for the stream first.
            (Role::BlockingCopy, Transfer::FromHost) => guess(previous),
            (Role::AsyncCopy, Transfer::ToHost) if is_done => guess(Some(own)),
            _ if is_done && is_long && busy_ns >= call.duration_ns() / 2 => guess(Some(own)),
            (Role::AsyncCopy, Transfer::FromHost) if is_long && work.start_ns <= call.end_ns => {
                guess(in_call)
            }
            _ if is_stalled => self.last_ended(call).map(|mark| mark.inferred(BY_BACKLOG)),
            _ => guess(in_call.filter(|mark| was_released_by(call, mark))),
        };
        if mark.is_some_and(|mark| mark.point == own.point) {
            self.claim(work.stream);
        }
        if mark.is_some() {
            self.wait(call, mark);
        }
    }

    fn wait(&mut self, call: &Call, marks: impl IntoIterator<Item = Mark>) {
        let Call { lane, since_ns: start_ns, end_ns, name, .. } = *call;
        let end = self.found.add_wait(Wait { lane, start_ns, end_ns, call: name });
        marks.into_iter().for_each(|mark| mark.link(LinkKind::DeviceSync, end, self.found));
    }

    fn drain(&mut self, call: &Call, stream: usize) -> Option<Mark> {
        let own = self.claim(stream);
        if self.plan.streams[stream].kind == Some(StreamKind::Default) {
            self.take_turn(stream);
        }
        let all = self.reach(stream)?;
        let is_stated = matches!(call.stream, Some(StreamName::Lane(_)));
        let mut marks = [all].into_iter().chain(own);
        let credible = marks.find(|mark| is_nearly_in_time(call, mark));
        credible.or_else(|| self.despite_the_times(call, own.filter(|_| is_stated)))
    }

    /// Work that a sync must have waited for ended well after it, which the path will count. But
    /// work whose launch is unknown may have been launched later.
    fn despite_the_times(&self, call: &Call, late: Option<Mark>) -> Option<Mark> {
        late.filter(|_| self.plan.has_all_launches).or_else(|| self.last_ended(call))
    }

    fn drain_device(&mut self, call: &Call) -> Option<Mark> {
        let devices = &self.plan.devices;
        let current = self.thread_stream(call).map(|stream| self.plan.streams[stream].device);
        let possible = (0..devices.len()).filter(|&at| devices[at].may_be(call.device));
        let reached: Vec<_> =
            possible.filter_map(|at| Some((at, self.reach_device(at)?))).collect();
        let all = if call.device.agent.is_some() || devices.len() == 1 {
            Mark::join(reached.into_iter().map(|(_, mark)| mark), self.found)?
        } else {
            let in_time = reached.into_iter().filter(|(_, mark)| mark.time_ns <= call.end_ns);
            let likeliest = in_time.max_by_key(|&(at, mark)| {
                (mark.time_ns.max(call.start_ns), Some(at) == current, mark.time_ns)
            });
            likeliest?.1.inferred(BY_ENDS)
        };
        if is_nearly_in_time(call, &all) || call.role == Role::Free {
            return Some(all);
        }
        self.despite_the_times(call, Some(all).filter(|_| call.device.agent.is_some()))
    }

    fn thread_stream(&self, call: &Call) -> Option<usize> {
        self.driver.threads.get(&call.lane)?.stream
    }

    fn guess_stream(&mut self, call: &Call) -> Option<Mark> {
        let own = self.thread_stream(call).and_then(|stream| Some((self.tail(stream)?, stream)));
        let own = own.filter(|(tail, _)| tail.time_ns <= call.end_ns);
        let latest = self.latest_unclaimed(call);
        let in_call = latest.filter(|(tail, _)| tail.time_ns > call.start_ns);
        if in_call.is_none() {
            // A queue may have gone on with the work of other streams.
            let ended = self.last_ended(call).filter(|mark| was_released_by(call, mark));
            if ended.is_some() {
                return ended;
            }
        }
        let own_if_unclaimed = own.filter(|own| self.driver.unclaimed.contains(own));
        let (_, stream) = in_call.or(own_if_unclaimed).or(latest).or(own)?;
        Some(self.claim(stream)?.inferred(BY_ENDS))
    }

    fn guess_event(&self, call: &Call) -> Option<Mark> {
        let recorded = self.recorded(call);
        let is_likely = |mark: &Mark| was_released_by(call, mark);
        let in_call = recorded.filter(|mark| mark.time_ns > call.start_ns);
        let ended = self.last_ended(call);
        in_call.filter(is_likely).or(ended.filter(is_likely)).or(in_call).or(ended).or(recorded)
    }

    /// The last record of an unknown event that was reached before the call returned.
    fn recorded(&self, call: &Call) -> Option<Mark> {
        let reached = self.driver.vague_records.range(..=bound(call.end_ns)).next_back();
        reached.map(|mark| mark.inferred(BY_ENDS))
    }

    fn latest_unclaimed(&self, call: &Call) -> Option<(Mark, usize)> {
        self.driver.unclaimed.range(..=(bound(call.end_ns), usize::MAX)).next_back().copied()
    }

    /// The last stream to run dry before the call returned.
    fn drained(&self, call: &Call) -> Option<Mark> {
        self.latest_unclaimed(call).map(|(mark, _)| mark.inferred(BY_ENDS))
    }

    /// The last work to end during the call, of that which was launched before it.
    fn last_ended(&self, call: &Call) -> Option<Mark> {
        let mut ended = self.timeline.between(call.start_ns, call.end_ns);
        Some(ended.find(|ended| ended.launch_ns < call.start_ns)?.mark().inferred(BY_ENDS))
    }
}
