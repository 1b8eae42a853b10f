/// The durations of the spans with one name. The sums are exact, so the order of adding is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statistics {
    pub calls: u64,
    pub total_ns: u64,
    pub self_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    pub squares: u128,
}

impl Default for Statistics {
    fn default() -> Self {
        Self { calls: 0, total_ns: 0, self_ns: 0, min_ns: u64::MAX, max_ns: 0, squares: 0 }
    }
}

impl Statistics {
    #[inline]
    pub fn add(&mut self, duration_ns: u64, self_ns: u64) {
        let squares = u128::from(duration_ns) * u128::from(duration_ns);
        self.absorb(&Self {
            calls: 1,
            total_ns: duration_ns,
            self_ns,
            min_ns: duration_ns,
            max_ns: duration_ns,
            squares,
        });
    }

    #[inline]
    pub fn absorb(&mut self, other: &Self) {
        self.calls += other.calls;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        self.min_ns = self.min_ns.min(other.min_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        self.squares = self.squares.wrapping_add(other.squares);
    }

    pub fn mean_ns(&self) -> f64 {
        self.total_ns as f64 / self.calls.max(1) as f64
    }

    /// The sample deviation, and zero for a single call.
    pub fn stddev_ns(&self) -> f64 {
        if self.calls < 2 {
            return 0.0;
        }
        // The two large terms nearly cancel, so they are subtracted as integers.
        let (calls, total_squared) = (u128::from(self.calls), u128::from(self.total_ns).pow(2));
        let spread = self.squares.saturating_sub(total_squared / calls) as f64
            - (total_squared % calls) as f64 / calls as f64;
        (spread.max(0.0) / (self.calls - 1) as f64).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(durations: impl IntoIterator<Item = u64>) -> Statistics {
        let mut statistics = Statistics::default();
        durations.into_iter().for_each(|duration| statistics.add(duration, 0));
        statistics
    }

    #[test]
    fn the_textbook_sample() {
        let statistics = of([2, 4, 4, 4, 5, 5, 7, 9]);
        assert_eq!(
            (statistics.total_ns, statistics.min_ns, statistics.max_ns, statistics.mean_ns()),
            (40, 2, 9, 5.0)
        );
        assert!((statistics.stddev_ns() - (32.0f64 / 7.0).sqrt()).abs() < 1e-12);
    }

    #[test]
    fn hour_long_calls_that_differ_by_a_nanosecond_keep_their_deviation() {
        const HOUR: u64 = 3_600_000_000_000;
        assert_eq!(of([HOUR - 1, HOUR, HOUR + 1]).stddev_ns(), 1.0);
    }
}
