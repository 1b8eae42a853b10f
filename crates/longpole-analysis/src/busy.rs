use rayon::prelude::*;

/// Fewer intervals are done before threads would have started.
const MANY: usize = 1 << 16;

/// [`Union::settle`], on all cores.
pub fn settle_all<'a>(unions: impl Iterator<Item = &'a mut Union>, time_ns: i64) {
    let unions = Vec::from_iter(unions.filter(|union| !union.pending.is_empty()));
    if unions.iter().map(|union| union.pending.len()).sum::<usize>() < MANY {
        return unions.into_iter().for_each(|union| _ = union.settle(time_ns));
    }
    // One may hold nearly all of the work, so none may wait behind another.
    unions.into_par_iter().with_max_len(1).for_each(|union| _ = union.settle(time_ns));
}

/// The length of a union of intervals that arrive roughly in time order.
#[derive(Clone, Default)]
pub struct Union {
    settled_ns: u64,
    pending: Vec<(i64, i64)>,
}

impl Union {
    #[inline]
    pub fn add(&mut self, start_ns: i64, end_ns: i64) {
        self.pending.push((start_ns, end_ns));
    }

    pub fn take_from(&mut self, other: &mut Self) {
        self.pending.append(&mut other.pending);
    }

    /// Promises that no later interval starts before `time_ns`, which frees those that end by then.
    pub fn settle(&mut self, time_ns: i64) -> u64 {
        longpole_trace::join_overlapping(&mut self.pending);
        let over = self.pending.partition_point(|&(_, end_ns)| end_ns <= time_ns);
        self.settled_ns += self
            .pending
            .drain(..over)
            .map(|(start_ns, end_ns)| (end_ns - start_ns) as u64)
            .sum::<u64>();
        self.settled_ns
    }
}
