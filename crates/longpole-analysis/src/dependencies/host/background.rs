//! Tells a thread that holds another up from one that only brushes against it.
//!
//! A logger or a driver's helper wakes by a timer, or by something unseen, and now and then holds
//! a lock that a working thread wants. Following that link would put all of the helper's idling on
//! the path, in place of the other's work.

use foldhash::{HashMap, HashSet};
use longpole_trace::LaneId;

use crate::dependencies::{Link, Point};

/// A link is kept if its target waits for at least this part of the time that its source idles.
const LEAST_WAITING: f64 = 0.05;

#[derive(Default)]
pub struct Background {
    /// In sleeps, and in waits that no thread ended.
    idle_ns: HashMap<LaneId, f64>,
    /// By the thread that was waited for, and the one that waited.
    waiting_ns: HashMap<(LaneId, LaneId), f64>,
    /// However much these idle, they are no helpers.
    team_members: HashSet<LaneId>,
}

impl Background {
    pub fn add_idling(&mut self, lane: LaneId, time_ns: i64) {
        *self.idle_ns.entry(lane).or_default() += time_ns as f64;
    }

    pub fn add_team_member(&mut self, lane: LaneId) {
        self.team_members.insert(lane);
    }

    pub fn add_link(&mut self, link: Link, waiting_since_ns: i64) {
        if let (Point::Moment(from, time_ns), Point::Moment(to, _)) = (link.from, link.to) {
            *self.waiting_ns.entry((from, to)).or_default() +=
                (time_ns - waiting_since_ns).max(0) as f64;
        }
    }

    /// Once all has been added.
    pub fn matters(&self, link: &Link) -> bool {
        let (Point::Moment(from, _), Point::Moment(to, _)) = (link.from, link.to) else {
            return true;
        };
        let idle_ns = self.idle_ns.get(&from).copied().unwrap_or(0.0);
        let is_long = |&waiting_ns: &f64| waiting_ns >= idle_ns * LEAST_WAITING;
        self.team_members.contains(&from) || self.waiting_ns.get(&(from, to)).is_some_and(is_long)
    }
}
