//! Divides a run into stretches that hold about equally many spans.

use longpole_trace::Trace;

pub type Bin = u16;

/// The times at which all but the first begin. The default is one bin.
#[derive(Default)]
pub struct Bins(Vec<i64>);

impl Bins {
    /// A few of them hold about `stride` spans.
    pub fn new(trace: &Trace, stride: usize) -> Self {
        // Each process has a parcel in each bin, which must be worth what it takes to keep.
        let processes = trace.catalog.processes.rows().len();
        Self::of_size(trace, (stride / 4).saturating_mul(processes.div_ceil(128)))
    }

    /// Takes each batch's spans to be spread evenly over its time.
    fn of_size(trace: &Trace, spans_in_each: usize) -> Self {
        let least = trace.span_count() as f64 / f64::from(Bin::MAX - 1);
        let size = least.max(spans_in_each.max(1) as f64);
        let mut changes = Vec::new();
        for batch in trace.batches() {
            let end_ns = batch.end_ns.max(batch.start_ns.saturating_add(1));
            let rate = batch.rows as f64 / end_ns.abs_diff(batch.start_ns).max(1) as f64;
            changes.extend([(batch.start_ns, rate), (end_ns, -rate)]);
        }
        changes.sort_by_key(|&(time_ns, _)| time_ns);
        let (mut starts, mut rate, mut filled) = (Vec::new(), 0.0, 0.0);
        for (&(from_ns, change), &(to_ns, _)) in changes.iter().zip(changes.iter().skip(1)) {
            rate += change;
            let (before, spans) = (filled, rate.max(0.0) * to_ns.abs_diff(from_ns) as f64);
            filled += spans;
            while size * (starts.len() as f64 + 1.0) < filled && starts.len() < Bin::MAX.into() {
                let missing = size * (starts.len() as f64 + 1.0) - before;
                starts.push(from_ns.saturating_add((missing / rate) as i64).min(to_ns - 1));
            }
        }
        starts.dedup();
        Self(starts)
    }

    pub fn count(&self) -> usize {
        self.0.len() + 1
    }

    pub fn start_ns(&self, bin: usize) -> i64 {
        bin.checked_sub(1).map_or(i64::MIN, |earlier| self.0[earlier])
    }

    /// Tries `guess` first, and makes it the answer.
    #[inline]
    pub fn of(&self, time_ns: i64, guess: &mut Bin) -> Bin {
        let bin = usize::from(*guess);
        if time_ns < self.start_ns(bin) || self.0.get(bin).is_some_and(|&next| next <= time_ns) {
            *guess = self.0.partition_point(|&start_ns| start_ns <= time_ns) as Bin;
        }
        *guess
    }
}

#[cfg(test)]
mod tests {
    use longpole_trace::{Builder, Domain};

    use super::*;

    #[test]
    fn a_process_that_is_ten_times_as_busy_gets_bins_a_tenth_as_long() {
        let mut builder = Builder::default();
        let name = builder.name(Domain::Function, b"f");
        for (pid, start_ns, length_ns) in [(1, 1000, 10), (2, 2000, 1)] {
            let process = builder.process("", pid);
            let lane = builder.thread(process, 1);
            for start_ns in (0..100).map(|call| start_ns + call * length_ns) {
                builder.span(lane, name, start_ns, start_ns + length_ns, None);
            }
        }
        let bins = Bins::of_size(&builder.finish("calls"), 60);
        let is_near = |(found, due): (&i64, i64)| found.abs_diff(due) <= 1;
        assert!(bins.count() == 4 && bins.0.iter().zip([1600, 2020, 2080]).all(is_near));
        assert_eq!([0, 1700, 9000].map(|time_ns| bins.of(time_ns, &mut 2)), [0, 1, 3]);
    }
}
