//! Joins the passes of a program that was run once for each group of counters.

use foldhash::{HashMap, HashSet};

use super::columns::{DURATION, GRID};
use super::dispatches::Dispatches;
use super::values::Values;
use crate::Place;

/// A dispatch is known by this, and by how many like it came before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinBy {
    /// Its kernel and the size of its grid.
    Grid,
    Kernel,
}

pub struct Pass {
    pub file: Place,
    pub dispatches: Dispatches,
}

impl Pass {
    /// Occurrences are counted in the order of launch, and a spreadsheet may have sorted the rows.
    /// Ids that repeat are those of several processes, whose order only the file has.
    fn restore_order(&mut self, warnings: &mut Vec<String>) {
        let launches = &self.dispatches.launches;
        let mut rows: Vec<_> = (0..launches.len()).collect();
        rows.sort_by_key(|&row| launches[row].id);
        if rows.windows(2).all(|pair| launches[pair[0]].id != launches[pair[1]].id) {
            return self.dispatches.keep(&rows);
        }
        let durations = self.dispatches.durations();
        let is_copy = |pair: &&[usize]| {
            let [a, b] = [pair[0], pair[1]].map(|row| &launches[row]);
            (a.id, a.gpu, &a.kernel) == (b.id, b.gpu, &b.kernel)
                && durations[pair[0]] == durations[pair[1]]
        };
        warnings.extend(rows.windows(2).find(is_copy).map(|pair| {
            format!(
                "{}: the row repeats an earlier one, and counts as another dispatch",
                self.file.at(pair[1] + 2)
            )
        }));
    }
}

/// Keeps the dispatches of the first pass that all others have too. Of a counter that several passes
/// have, the first one's values hold. A duration is the mean of the passes that have one.
pub fn join(mut passes: Vec<Pass>, by: JoinBy, warnings: &mut Vec<String>) -> Dispatches {
    if passes.len() > 1 {
        passes.iter_mut().for_each(|pass| pass.restore_order(warnings));
    }
    let Some((first, others)) = passes.split_first() else { return Dispatches::default() };
    let matches: Vec<_> =
        others.iter().map(|other| matches(&first.dispatches, &other.dispatches, by)).collect();
    let is_in_all = |&row: &usize| matches.iter().all(|rows| rows[row].is_some());
    let common: Vec<_> = (0..first.dispatches.len()).filter(is_in_all).collect();
    let counts = || passes.iter().map(|pass| (pass.dispatches.len(), &pass.file));
    if let (Some(fewest), Some(most)) =
        (counts().min_by_key(|pass| pass.0), counts().max_by_key(|pass| pass.0))
        && common.len() < most.0
    {
        let unlike = others.iter().zip(&matches).find(|(_, rows)| rows.contains(&None));
        let culprit = unlike
            .filter(|_| fewest.0 == most.0)
            .map_or(fewest.1.at(fewest.0 + 2), |(pass, _)| pass.file.clone());
        warnings.push(format!(
            "{culprit}: dispatches are missing, so only {} of {} are in every pass, and the others are left out. \
             Either the file is truncated, or the program launches other kernels from run to run",
            common.len(), most.0
        ));
    }

    let mut joined = passes.remove(0).dispatches;
    joined.keep(&common);
    let mut durations = Vec::from_iter(joined.columns.remove(DURATION));
    for (Pass { mut dispatches, .. }, rows) in passes.into_iter().zip(matches) {
        dispatches.keep(&common.iter().filter_map(|&row| rows[row]).collect::<Vec<_>>());
        durations.extend(dispatches.columns.remove(DURATION));
        joined.levels.extend(dispatches.levels);
        for (key, column) in dispatches.columns {
            joined.columns.entry(key).or_insert(column);
        }
    }
    let mean = |row: usize| {
        let known = durations.iter().map(|pass| pass.at(row)).filter(|duration| !duration.is_nan());
        known.clone().sum::<f64>() / known.count() as f64
    };
    joined.columns.insert(DURATION.into(), (0..joined.len()).map(mean).collect());
    joined
}

/// For each dispatch of one pass, its row in another.
fn matches(first: &Dispatches, other: &Dispatches, by: JoinBy) -> Vec<Option<usize>> {
    let grids = first
        .column(GRID, None)
        .zip(other.column(GRID, None))
        .filter(|_| by == JoinBy::Grid)
        .unzip();
    let grid = |column: Option<&Values>, row: usize| column.map(|column| column.at(row).to_bits());
    let mut waiting = HashMap::<_, Vec<_>>::default();
    for (row, launch) in other.launches.iter().enumerate().rev() {
        waiting.entry((&*launch.kernel, grid(grids.1, row))).or_default().push(row);
    }
    let partners = first.launches.iter().enumerate();
    let rows: Vec<_> = partners
        .map(|(row, launch)| waiting.get_mut(&(&*launch.kernel, grid(grids.0, row)))?.pop())
        .collect();
    // Some versions shortened the kernels' names in one file only.
    let is_renamed = || {
        let is_alike = |row: usize| {
            first.launches[row].id == other.launches[row].id
                && grid(grids.0, row) == grid(grids.1, row)
        };
        let names: HashSet<_> = first.launches.iter().map(|launch| &launch.kernel).collect();
        let is_unmatched_and_new =
            |row: usize| rows[row].is_some() || !names.contains(&other.launches[row].kernel);
        first.len() == other.len()
            && (0..first.len()).all(|row| is_alike(row) && is_unmatched_and_new(row))
    };
    if rows.contains(&None) && is_renamed() { (0..first.len()).map(Some).collect() } else { rows }
}
