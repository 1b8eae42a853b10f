//! The waits of one slab that no other encloses. A thread has no node strictly inside one.

use std::cmp::Reverse;

use longpole_trace::LaneId;

use super::agenda::Moment;
use super::near::Bookmarks;
use crate::dependencies::{Link, Point, Wait};

/// By lane and time.
pub fn sorted(mut waits: Vec<Wait>) -> Vec<Wait> {
    waits.sort_by_key(|wait| (wait.lane, wait.start_ns, Reverse(wait.end_ns)));
    waits
}

/// Of those that are `open` as the slab begins and its `own`, by lane and time.
pub fn outer(open: &[Wait], mut own: Vec<Wait>) -> Vec<Wait> {
    own.retain(|wait| wait.start_ns < wait.end_ns);
    own.extend_from_slice(open);
    let mut all = sorted(own);
    all.dedup_by(|inner, outer| inner.lane == outer.lane && inner.start_ns < outer.end_ns);
    all
}

pub struct Waits {
    pub outer: Vec<Wait>,
    bookmarks: Bookmarks,
}

impl Waits {
    pub fn new(open: &[Wait], own: Vec<Wait>) -> Self {
        Self { outer: outer(open, own), bookmarks: Bookmarks::new() }
    }

    fn around(&self, lane: LaneId, time_ns: i64) -> Option<&Wait> {
        let is_over = |wait: &Wait| (wait.lane, wait.end_ns) <= (lane, time_ns);
        let next = self.bookmarks.partition_point(lane, &self.outer, is_over);
        self.outer.get(next).filter(|wait| wait.lane == lane && wait.start_ns < time_ns)
    }

    /// What a thread does while it waits, it could have done as the wait began.
    pub fn as_cause(&self, (lane, time_ns): Moment) -> Moment {
        (lane, self.around(lane, time_ns).map_or(time_ns, |wait| wait.start_ns))
    }

    pub fn take_source_out(&self, link: &mut Link) {
        if let Point::Moment(lane, time_ns) = &mut link.from {
            *time_ns = self.as_cause((*lane, *time_ns)).1;
        }
    }

    pub fn enclose_target(&self, link: &Link) -> bool {
        matches!(link.to, Point::Moment(lane, time_ns) if self.around(lane, time_ns).is_some())
    }
}
