//! Tells when a launch was held up by a full queue, which no trace states.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use longpole_trace::NameId;

use super::activity::Call;
use super::host_waits::LONG_CALL_NS;
use super::streams::Plan;

/// Events take up room too, so a queue may be full with as little work as this.
const DEEP: usize = 256;
/// CUDA's queue holds about 1024 launches. Near that, even a short delay is put down to it.
const NEARLY_FULL: usize = 900;
/// No launch of one kernel takes longer, unless something holds it up.
const SLOWEST_USUAL_LAUNCH_NS: i64 = 20_000;

/// A process's work that has been launched and has not ended.
#[derive(Default)]
pub struct Backlog {
    ends: BinaryHeap<Reverse<i64>>,
    /// For each function, the time and the number of its calls while the backlog was short.
    usual: HashMap<Option<NameId>, (i64, i64)>,
    was_deep: bool,
}

impl Backlog {
    /// It starts with the work that was launched before the trace began.
    pub fn new(plan: &Plan) -> Self {
        let streams = plan.submissions.chunk_by(|a, b| a.stream == b.stream);
        let early = streams
            .flat_map(|all| &all[..all.iter().position(|work| work.call.is_some()).unwrap_or(0)]);
        let ends = early.map(|work| Reverse(work.end_ns)).collect();
        Self { ends, usual: HashMap::default(), was_deep: false }
    }

    /// Returns whether the launch was slow, and behind enough work for that to be the reason.
    pub fn add(&mut self, call: &Call, ends: impl ExactSizeIterator<Item = i64>) -> bool {
        while self.ends.peek().is_some_and(|end| end.0 <= call.start_ns) {
            self.ends.pop();
        }
        let (depth, limit_ns) = (self.ends.len(), SLOWEST_USUAL_LAUNCH_NS * ends.len() as i64);
        self.ends.extend(ends.map(Reverse));
        self.was_deep = depth >= DEEP;
        let (total_ns, count) = self.usual.entry(call.name).or_default();
        if !self.was_deep {
            *total_ns = total_ns.saturating_add(call.duration_ns().min(limit_ns));
            *count += 1;
        }
        let is_slow = call.duration_ns() / 2 > total_ns.checked_div(*count).unwrap_or(limit_ns);
        is_slow && (depth >= NEARLY_FULL || self.may_hold_up(call))
    }

    /// Goes by the backlog at the last launch whose work is in the trace.
    pub fn may_hold_up(&self, call: &Call) -> bool {
        self.was_deep && call.duration_ns() >= LONG_CALL_NS
    }
}
