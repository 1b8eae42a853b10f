//! Finds the work that ended just before something happened.

use super::activity::Activity;
use super::marks::Mark;
use super::streams::{Plan, Submission};
use crate::dependencies::WorkId;

/// Bounds each search, which keeps the analysis linear.
const SEARCHED: usize = 64;
/// Work that starts this soon after its launch and its predecessor was not held up.
const USUAL_DELAY_NS: i64 = 5_000;

pub struct Ended {
    pub id: WorkId,
    pub stream: u32,
    pub start_ns: i64,
    pub end_ns: i64,
    /// The start of its call. Long ago, if that is not in the trace.
    pub launch_ns: i64,
}

impl Ended {
    pub fn mark(&self) -> Mark {
        Mark::end(self.id, self.end_ns)
    }
}

/// A process's work in the order of its ends.
pub struct Timeline(Vec<Ended>);

impl Timeline {
    pub fn new(plan: &Plan, activity: &Activity) -> Self {
        let mut all = Vec::with_capacity(activity.jobs.len());
        for submission in &plan.submissions {
            let call = submission.call.map(|call| &activity.calls[call as usize]);
            all.extend(activity.jobs[submission.jobs.clone()].iter().map(|job| Ended {
                id: job.id,
                stream: submission.stream as u32,
                start_ns: job.start_ns,
                end_ns: job.end_ns,
                launch_ns: call.map_or(i64::MIN, |call| call.start_ns),
            }));
        }
        all.sort_by_key(|ended| (ended.end_ns, ended.id));
        Self(all)
    }

    /// The last few that ended after the one time and by the other, latest first.
    pub fn between(&self, after_ns: i64, by_ns: i64) -> impl Iterator<Item = &Ended> + Clone {
        let ended = &self.0[..self.0.partition_point(|ended| ended.end_ns <= by_ns)];
        ended.iter().rev().take(SEARCHED).take_while(move |ended| ended.end_ns > after_ns)
    }

    /// The work in another stream whose end let this begin, if it began well after `ready_ns`,
    /// when all that it is known to need was there.
    pub fn releaser(&self, plan: &Plan, held: &Submission, ready_ns: Option<i64>) -> Option<Mark> {
        let ready_ns = ready_ns.unwrap_or(i64::MIN);
        let delay_ns = held.start_ns.saturating_sub(ready_ns);
        if delay_ns <= USUAL_DELAY_NS.min((held.end_ns - held.start_ns) / 4) {
            return None;
        }
        let has_launch = held.call.is_some();
        let mut others = self.between(ready_ns, held.start_ns).filter(|other| {
            other.stream as usize != held.stream
                && other.start_ns < held.start_ns
                && (!has_launch || other.launch_ns <= held.turn.0)
        });
        let explains = |other: &&Ended| held.start_ns - other.end_ns <= delay_ns / 2;
        let device = plan.streams[held.stream].device;
        let near = others.clone().find(|it| plan.streams[it.stream as usize].device == device);
        // With no launch in sight, the delay may be that of a host that waited for the other.
        let near = near.filter(|near| !has_launch || explains(near));
        near.or_else(|| others.next().filter(explains)).map(Ended::mark)
    }
}
