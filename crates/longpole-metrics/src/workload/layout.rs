//! Tells from a folder's files how its counters are laid out, and reads them.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::columns::{
    ACCUMULATOR, COUNTER_NAME, DURATION, GRID, KERNEL, Wanted, accumulator_of, is_level_counter,
};
use super::dispatches::Dispatches;
use super::join::{JoinBy, Pass, join};
use super::sheet::Sheet;
use super::{CONFIG_FILE, ROOFLINE_FILE, SPECS_FILE, files_in, long, wide};
use crate::{Error, Place};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// All passes in one file.
    Joined,
    /// By its number, if it has one.
    Pass(u64),
    /// The pass of that level counter.
    Level(String),
    /// A run with no counters, whose times are the truest.
    Times,
}

impl Role {
    fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let stem = name.strip_suffix(".gz").unwrap_or(name).strip_suffix(".csv")?;
        let pass = stem.strip_prefix("results_").unwrap_or(stem);
        let pass = pass.strip_prefix("pmc_perf_").unwrap_or(pass);
        let level = pass.strip_suffix("_ACCUM").unwrap_or(pass);
        match stem {
            "pmc_perf" => Some(Self::Joined),
            "timestamps" => Some(Self::Times),
            _ if ["_trace", "_info", "_collection", "_stats"]
                .iter()
                .any(|end| stem.ends_with(end)) =>
            {
                None
            }
            _ if is_level_counter(level)
                && !level.contains(|c: char| c.is_lowercase() || c == ' ') =>
            {
                Some(Self::Level(level.into()))
            }
            _ if stem.starts_with("results_") => Some(Self::Pass(pass.parse().unwrap_or(u64::MAX))),
            _ => pass.parse().ok().filter(|_| pass != stem).map(Self::Pass),
        }
    }
}

/// Whether a workload would be changed by replacing the file.
pub fn is_workload_file(path: &Path) -> bool {
    Role::of(path).is_some()
        || [SPECS_FILE, CONFIG_FILE, ROOFLINE_FILE].iter().any(|name| path.ends_with(name))
}

pub struct Layout {
    folder: Place,
    /// In the order of their roles.
    files: Vec<(Role, PathBuf)>,
}

impl Layout {
    pub fn of(folder: &Path) -> Result<Self, Error> {
        let mut files: Vec<_> = files_in(folder)?
            .into_iter()
            .filter_map(|path| Some((Role::of(&path)?, path)))
            .collect();
        files.sort();
        files.dedup_by(|(_, zipped), (_, plain)| zipped.with_extension("") == *plain);
        if files.first().is_some_and(|(role, _)| *role == Role::Joined) {
            files.retain(|(role, _)| !matches!(role, Role::Pass(_)));
        }
        Ok(Self { folder: Place::of(folder), files })
    }

    pub fn is_empty(&self) -> bool {
        self.files.iter().all(|(role, _)| *role == Role::Times)
    }

    pub fn read(
        &self,
        wanted: &Wanted,
        by: JoinBy,
        warnings: &mut Vec<String>,
    ) -> Result<Dispatches, Error> {
        let Some((role, path)) = self.files.first() else {
            return Err(self.folder.error("it has no counter files", "Leave that node out"));
        };
        let (is_joined, first) = (*role == Role::Joined, open(path)?);
        let mut found = Vec::new();
        let dispatches = if first.place(COUNTER_NAME).is_some() {
            let others =
                self.files[1..].iter().filter(|(role, _)| !is_joined && *role != Role::Times);
            let sheets = [Ok(first)]
                .into_iter()
                .chain(others.map(|(_, path)| open(path)))
                .collect::<Result<Vec<_>, _>>()?;
            long::read(&sheets, !is_joined, wanted, &mut found)?
        } else {
            self.read_wide(is_joined, wanted, by, &mut found)?
        };
        if dispatches.len() == 0 {
            let remedy = found.pop().unwrap_or("If it was profiled with a filter of kernels or dispatches, check that the filter matches any".into());
            return Err(Place::of(path).at(2).error("the workload has no dispatches", remedy));
        } else if matches!(role, Role::Level(_)) {
            let cause = "it has no pmc_perf.csv, and no other passes than those of level counters";
            found.push(format!(
                "{}: {cause}, so most metrics are missing unless it was profiled for few",
                self.folder
            ));
        }
        warnings.append(&mut found);
        Ok(dispatches)
    }

    fn read_wide(
        &self,
        is_joined: bool,
        wanted: &Wanted,
        by: JoinBy,
        warnings: &mut Vec<String>,
    ) -> Result<Dispatches, Error> {
        let read = |(role, path): &(Role, PathBuf)| {
            let mut warnings = Vec::new();
            let dispatches = read_pass(&open(path)?, role, is_joined, wanted, &mut warnings)?;
            Ok((Pass { file: Place::of(path), dispatches }, warnings))
        };
        let (times, counters): (Vec<_>, Vec<_>) =
            self.files.iter().partition(|(role, _)| *role == Role::Times);
        let mut passes = Vec::new();
        for outcome in counters.into_par_iter().map(read).collect::<Vec<Result<_, Error>>>() {
            let (pass, found) = outcome?;
            warnings.extend(found);
            passes.push(pass);
        }
        let is_timed =
            |pass: &Pass| pass.dispatches.durations().iter().any(|duration| !duration.is_nan());
        if let Some(times) = times.first().filter(|_| !is_joined || !passes.iter().any(is_timed)) {
            let (times, found) = read(times)?;
            warnings.extend(found);
            if is_timed(&times) {
                passes.iter_mut().for_each(|pass| drop(pass.dispatches.columns.remove(DURATION)));
                passes.push(times);
            }
        }
        if passes
            .iter()
            .take(if is_joined { 1 } else { usize::MAX })
            .all(|pass| pass.dispatches.len() == 0)
        {
            return Ok(Dispatches::default());
        }
        for empty in passes.extract_if(.., |pass| pass.dispatches.len() == 0) {
            warnings.push(format!(
                "{}: it has no dispatches, so its counters are missing",
                empty.file.at(2)
            ));
        }
        Ok(join(passes, by, warnings))
    }
}

fn open(path: &Path) -> Result<Sheet, Error> {
    Sheet::open(path, &[KERNEL], "Kernel_Name")
}

/// A level counter's pass keeps its own copy of each counter, since a latency must divide counts of one run.
fn read_pass(
    sheet: &Sheet,
    role: &Role,
    is_joined: bool,
    wanted: &Wanted,
    warnings: &mut Vec<String>,
) -> Result<Dispatches, Error> {
    let Role::Level(level) = role else {
        return wide::read(sheet, |key| wanted.has(key, None).then(|| key.into()), true, warnings);
    };
    let accumulator = accumulator_of(level);
    let rename = |key: &str| match key == ACCUMULATOR || key == accumulator {
        true => wanted.has(&accumulator, None).then(|| accumulator.clone()),
        false => (wanted.has(key, Some(level)) || !is_joined && wanted.has(key, None))
            .then(|| key.into()),
    };
    let mut pass = wide::read(sheet, rename, !is_joined, warnings)?;
    let own = pass.columns.iter().filter(|(key, _)| wanted.has(key, Some(level)));
    let own: Vec<_> = own.map(|(key, column)| (format!("{key}@{level}"), column.clone())).collect();
    pass.columns.retain(|key, _| !is_joined || [GRID, &accumulator].contains(&&**key));
    pass.columns.extend(own);
    pass.levels.insert(level.clone());
    Ok(pass)
}
