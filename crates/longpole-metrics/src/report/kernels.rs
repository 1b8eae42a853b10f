//! Kernels, ranked by their time.

use std::sync::Arc;

use foldhash::HashMap;

use crate::formula::Statistic;
use crate::workload::Dispatches;

/// Times are in nanoseconds, of those dispatches that have one.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Its rank, which `--kernel` takes.
    pub index: usize,
    pub name: Arc<str>,
    pub dispatches: usize,
    pub total: Option<f64>,
    pub mean: Option<f64>,
    pub median: Option<f64>,
    /// In percent of all kernels' time.
    pub share: Option<f64>,
}

/// The longest first, and those of equal time by name.
pub fn by_time(dispatches: &Dispatches) -> Vec<Kernel> {
    let durations = dispatches.durations();
    let all: f64 = durations.iter().filter(|duration| !duration.is_nan()).sum();
    let kernel = |(name, rows): (Arc<str>, Vec<usize>)| {
        let mut times: Vec<_> =
            rows.iter().map(|&row| durations[row]).filter(|time| !time.is_nan()).collect();
        let total = (!times.is_empty()).then(|| times.iter().sum::<f64>());
        let [mean, median] = [Statistic::Mean, Statistic::Quantile(0.5)]
            .map(|statistic| total.map(|_| statistic.of(&mut times)));
        let share = total.filter(|_| all > 0.0).map(|total| total / all * 100.0);
        Kernel { index: 0, name, dispatches: rows.len(), total, mean, median, share }
    };
    let mut kernels: Vec<_> = dispatches.by_kernel().into_iter().map(kernel).collect();
    kernels.sort_by(|a, b| {
        b.total.unwrap_or(0.0).total_cmp(&a.total.unwrap_or(0.0)).then(a.name.cmp(&b.name))
    });
    kernels.iter_mut().zip(0..).for_each(|(kernel, index)| kernel.index = index);
    kernels
}

/// The first of the kernels that are among the dispatches, each with its rows there.
pub fn with_rows(
    kernels: &[Kernel],
    dispatches: &Dispatches,
    most: usize,
) -> Vec<(Kernel, Vec<usize>)> {
    let mut rows: HashMap<_, _> = dispatches.by_kernel().into_iter().collect();
    kernels
        .iter()
        .filter_map(|kernel| Some((kernel.clone(), rows.remove(&kernel.name)?)))
        .take(most)
        .collect()
}
