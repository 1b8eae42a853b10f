//! The dispatches of a run, with a column for each counter.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rayon::prelude::*;

use super::{DURATION, Values};
use crate::formula::Statistic;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub id: u64,
    pub gpu: u64,
    pub kernel: Arc<str>,
    pub node: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default)]
pub struct Dispatches {
    pub launches: Vec<Launch>,
    /// By key, and `KEY@LEVEL` for those of a level counter's pass.
    pub columns: HashMap<String, Values>,
    /// The level counters whose passes are kept apart.
    pub levels: HashSet<String>,
}

/// Keeps one copy of each name, since a kernel's can be kilobytes long.
#[derive(Default)]
pub struct Names(HashSet<Arc<str>>);

impl Names {
    pub fn get(&mut self, name: &str) -> Arc<str> {
        self.0.get(name).cloned().unwrap_or_else(|| {
            let name = Arc::<str>::from(name);
            self.0.insert(name.clone());
            name
        })
    }
}

impl Dispatches {
    pub fn len(&self) -> usize {
        self.launches.len()
    }

    pub fn column(&self, key: &str, level: Option<&str>) -> Option<&Values> {
        match level.filter(|level| self.levels.contains(*level)) {
            Some(level) => self.columns.get(&format!("{key}@{level}")),
            None => self.columns.get(key),
        }
    }

    /// A counter's columns for all channels that were recorded, or none if there are gaps among them.
    /// Another counter would have other gaps, and a ratio of the two sums would be wrong.
    pub fn channels(&self, key: &str) -> Vec<&Values> {
        let columns: Vec<_> =
            (0..).map_while(|channel| self.column(&format!("{key}[{channel}]"), None)).collect();
        let is_channel = |known: &&String| {
            known.strip_prefix(key).is_some_and(|rest| rest.starts_with('[') && rest.ends_with(']'))
        };
        if self.columns.keys().filter(is_channel).count() == columns.len() {
            columns
        } else {
            Vec::new()
        }
    }

    /// NaN throughout for a pass whose times are not used.
    pub fn durations(&self) -> Cow<'_, [f64]> {
        self.column(DURATION, None).map_or_else(|| vec![f64::NAN; self.len()].into(), Values::reals)
    }

    /// Leaves those rows, in that order.
    pub fn keep(&mut self, rows: &[usize]) {
        if rows.iter().copied().eq(0..self.len()) {
            return;
        }
        self.launches = rows.iter().map(|&row| self.launches[row].clone()).collect();
        let columns: Vec<_> = self.columns.values_mut().collect();
        columns.into_par_iter().for_each(|column| *column = column.of_rows(rows));
    }

    pub fn keep_where(&mut self, is_kept: impl Fn(&Launch) -> bool) {
        let rows: Vec<_> = (0..self.len()).filter(|&row| is_kept(&self.launches[row])).collect();
        self.keep(&rows);
    }

    pub fn append(&mut self, other: Self) {
        let before = self.len();
        self.launches.extend(other.launches);
        self.levels.extend(other.levels);
        for (key, values) in other.columns {
            let column = self.columns.entry(key).or_insert_with(|| Values::with_capacity(0));
            column.pad(before);
            column.extend(&values.reals());
        }
        self.columns.values_mut().for_each(|column| column.pad(self.launches.len()));
    }

    pub fn on_node(mut self, name: &str) -> Self {
        let name = Arc::<str>::from(name);
        self.launches.iter_mut().for_each(|launch| launch.node = Some(name.clone()));
        self
    }

    /// Each kernel's rows, in the order of the kernels' first dispatches.
    pub fn by_kernel(&self) -> Vec<(Arc<str>, Vec<usize>)> {
        let (mut places, mut kernels) = (HashMap::default(), Vec::<(Arc<str>, Vec<usize>)>::new());
        for (row, launch) in self.launches.iter().enumerate() {
            let place = *places.entry(&*launch.kernel).or_insert_with(|| {
                kernels.push((launch.kernel.clone(), Vec::new()));
                kernels.len() - 1
            });
            kernels[place].1.push(row);
        }
        kernels
    }

    /// One row for each kernel, with its median duration and the first value of each counter.
    pub fn merged_by_kernel(self) -> Self {
        let kernels = self.by_kernel();
        let merge = |key: &str, column: &Values, rows: &[usize]| {
            let mut values: Vec<_> =
                rows.iter().map(|&row| column.at(row)).filter(|value| !value.is_nan()).collect();
            if key == DURATION {
                Statistic::Quantile(0.5).of(&mut values)
            } else {
                values.first().copied().unwrap_or(f64::NAN)
            }
        };
        let column = |(key, column): (&String, &Values)| {
            (key.clone(), kernels.iter().map(|(_, rows)| merge(key, column, rows)).collect())
        };
        Self {
            launches: kernels
                .iter()
                .map(|(_, rows)| Launch { node: None, ..self.launches[rows[0]].clone() })
                .collect(),
            columns: self.columns.iter().map(column).collect(),
            levels: self.levels,
        }
    }
}
