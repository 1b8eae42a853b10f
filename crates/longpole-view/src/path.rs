//! What a screen can show of the critical path.

use longpole_trace::PathSegment;
use serde_json::{Value, json};

use crate::picture::{Screen, shortened};

/// The critical path on that screen, each as lane, start, end, class and name. Of those that are
/// narrower than a column, the longest stands for the column's.
pub fn segments(all: &[PathSegment], origin_ns: i64, screen: Screen) -> Value {
    let times = |it: &PathSegment| {
        (it.start_ns.saturating_sub(origin_ns), it.end_ns.saturating_sub(origin_ns))
    };
    let (first, last) = (
        all.partition_point(|it| times(it).1 < screen.from),
        all.partition_point(|it| times(it).0 <= screen.to),
    );
    let column = |it: &PathSegment| {
        Some(times(it))
            .filter(|(start, end)| end.saturating_sub(*start) >> screen.shift() == 0)
            .map(|it| it.0 >> screen.shift())
    };
    let seen = all.get(first.saturating_sub(1)..all.len().min(last + 1)).unwrap_or_default();
    let joined =
        seen.chunk_by(|a, b| column(a).is_some() && column(a) == column(b)).filter_map(|some| {
            let longest = some.iter().max_by_key(|it| it.end_ns.saturating_sub(it.start_ns))?;
            let name = shortened(&longest.name);
            Some(json!([
                longest.lane,
                times(some.first()?).0,
                times(some.last()?).1,
                longest.class,
                name
            ]))
        });
    joined.collect()
}
