//! Searches that mostly end near where the last one on their lane did.

use std::cell::Cell;

use longpole_trace::{Id, LaneId};

/// Lanes that share one only search for longer.
const BOOKMARKS: usize = 1 << 12;

pub struct Bookmarks(Vec<Cell<usize>>);

impl Bookmarks {
    pub fn new() -> Self {
        Self(vec![Cell::new(0); BOOKMARKS])
    }

    /// As [`slice::partition_point`].
    #[inline]
    pub fn partition_point<T>(
        &self,
        lane: LaneId,
        sorted: &[T],
        is_before: impl Fn(&T) -> bool,
    ) -> usize {
        const REACH: usize = 8;
        let bookmark = &self.0[lane.index() % BOOKMARKS];
        let (from, to) =
            (bookmark.get().saturating_sub(REACH), sorted.len().min(bookmark.get() + REACH));
        let is_near = (from == 0 || is_before(&sorted[from - 1]))
            && sorted.get(to).is_none_or(|next| !is_before(next));
        let (from, to) = if is_near { (from, to) } else { (0, sorted.len()) };
        bookmark.set(from + sorted[from..to].partition_point(is_before));
        bookmark.get()
    }
}
