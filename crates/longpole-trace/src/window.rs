/// Stretches of time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// In order, and apart.
    stretches: Vec<(i64, i64)>,
}

impl Window {
    pub fn new(mut stretches: Vec<(i64, i64)>) -> Self {
        stretches.retain(|(start_ns, end_ns)| start_ns <= end_ns);
        join_overlapping(&mut stretches);
        Self { stretches }
    }

    pub fn stretches(&self) -> &[(i64, i64)] {
        &self.stretches
    }

    /// A span that only touches an edge is outside, and a moment on an edge is inside.
    pub fn meets(&self, start_ns: i64, end_ns: i64) -> bool {
        let reach = i64::from(start_ns < end_ns);
        let next = self.stretches.partition_point(|&(_, to_ns)| to_ns < start_ns + reach);
        self.stretches.get(next).is_some_and(|&(from_ns, _)| from_ns <= end_ns - reach)
    }
}

/// Leaves the intervals' union, in order.
pub fn join_overlapping(intervals: &mut Vec<(i64, i64)>) {
    // The stable sort is quick on the sorted runs that batches are.
    intervals.sort_by_key(|&(start_ns, _)| start_ns);
    intervals.dedup_by(|later, earlier| {
        let overlaps = later.0 <= earlier.1;
        if overlaps {
            earlier.1 = earlier.1.max(later.1);
        }
        overlaps
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edges() {
        let window = Window::new(vec![(30, 40), (10, 15), (15, 20)]);
        assert_eq!(window.stretches(), [(10, 20), (30, 40)]);
        let spans = [(5, 10), (5, 11), (10, 10), (20, 20), (20, 30), (21, 21), (19, 25), (0, 99)];
        assert_eq!(
            spans.map(|(start, end)| window.meets(start, end)),
            [false, true, true, true, false, false, true, true]
        );
    }
}
