//! Hardware counters, for each kernel and counter.

use std::collections::BTreeMap;

use foldhash::HashMap;
use longpole_trace::{DispatchCounter, Error, NameId, Trace};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CounterStatistics<'trace> {
    pub kernel: &'trace str,
    pub counter: &'trace str,
    pub dispatches: u64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    /// The sum of squared distances from the mean, kept as Welford does so that nothing cancels.
    spread: f64,
}

impl CounterStatistics<'_> {
    fn add(&mut self, value: f64) {
        let old_mean = if self.dispatches == 0 { value } else { self.mean() };
        (self.dispatches, self.sum) = (self.dispatches + 1, self.sum + value);
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        self.spread += (value - old_mean) * (value - self.mean());
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.dispatches as f64
    }

    /// The sample deviation, and zero for a single dispatch.
    pub fn stddev(&self) -> f64 {
        if self.min == self.max {
            0.0
        } else {
            (self.spread.max(0.0) / (self.dispatches - 1) as f64).sqrt()
        }
    }
}

/// By kernel, then by counter. Values that are not numbers are left out.
pub fn counter_statistics(trace: &Trace) -> Result<Vec<CounterStatistics<'_>>, Error> {
    let mut rows = Vec::<CounterStatistics>::new();
    let (mut by_ids, mut by_names) =
        (HashMap::<(NameId, NameId), usize>::default(), BTreeMap::new());
    trace.visit_events(|row: DispatchCounter| {
        if row.value.is_finite() {
            let index = *by_ids.entry((row.kernel, row.name)).or_insert_with(|| {
                let [kernel, counter] =
                    [row.kernel, row.name].map(|id| &*trace.catalog.names[id].name);
                *by_names.entry((kernel, counter)).or_insert_with(|| {
                    let (min, max) = (f64::INFINITY, f64::NEG_INFINITY);
                    rows.push(CounterStatistics {
                        kernel,
                        counter,
                        dispatches: 0,
                        sum: 0.0,
                        min,
                        max,
                        spread: 0.0,
                    });
                    rows.len() - 1
                })
            });
            rows[index].add(row.value);
        }
        Ok::<(), Error>(())
    })?;
    Ok(by_names.into_values().map(|index| rows[index]).collect())
}
