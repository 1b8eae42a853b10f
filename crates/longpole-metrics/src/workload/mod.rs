//! A folder of hardware counters, of any generation.

mod columns;
mod dispatches;
mod join;
mod layout;
mod long;
mod rocprofv3;
mod rows;
mod sheet;
mod specs;
mod values;
mod wide;

use std::path::{Path, PathBuf};

use foldhash::HashMap;

pub use join::JoinBy;
pub use layout::is_workload_file;
pub use specs::Specs;

pub(crate) use columns::{
    ACCUMULATOR, DURATION, Wanted, accumulator_of, column_key, is_launch_property, is_level_counter,
};
pub(crate) use dispatches::{Dispatches, Launch};
pub(crate) use sheet::Sheet;
pub(crate) use specs::NUMERIC_SPECS;
pub(crate) use values::Values;

use crate::error::some_of;
use crate::yaml::Node;
use crate::{Error, Place};
use layout::Layout;

pub const SPECS_FILE: &str = "sysinfo.csv";
pub const CONFIG_FILE: &str = "profiling_config.yaml";
pub const ROOFLINE_FILE: &str = "roofline.csv";
/// What `profile` was asked for. It is there until the workload is whole.
pub const UNFINISHED_FILE: &str = "passes/profile.json";
/// In the configuration, true if `profile` itself chose which launches get rows.
pub const PARTIAL_KEY: &str = "launches_left_out";
pub const PARTIAL_WARNING: &str = "not every launch has a row, so the kernels' counts and shares of the time are not the program's. \
     `longpole trace` gives those";

/// Which of a workload's subfolders to read, one for each node. With no names, all are.
#[derive(Clone, Debug, Default)]
pub struct Nodes {
    pub names: Vec<String>,
    /// Each node collected other counters for the same kernels.
    pub are_multiplexed: bool,
}

pub struct Workload {
    pub(crate) path: PathBuf,
    pub specs: Specs,
    /// What `profile -b` was given.
    pub(crate) profiled_blocks: Vec<String>,
    pub(crate) warnings: Vec<String>,
    /// Where its other files are: the first node's folder, if it has nodes.
    pub(crate) folder: PathBuf,
    source: Source,
    join_by: JoinBy,
    /// The GPU that `profile` measured the roofline on.
    device: Option<String>,
}

enum Source {
    Folder,
    Nodes(Nodes),
    /// It describes its GPU only among its records, so it is read at once.
    Rocprofv3(Dispatches),
}

impl Workload {
    pub fn open(path: &Path, nodes: Option<&Nodes>) -> Result<Self, Error> {
        std::fs::metadata(path).map_err(longpole_formats::Error::reading(path))?;
        let (source, folder) = match nodes {
            None => (Source::Folder, path.to_path_buf()),
            Some(nodes) => {
                let names = chosen_nodes(path, &nodes.names)?;
                let first = path.join(&names[0]);
                (Source::Nodes(Nodes { names, ..*nodes }), first)
            }
        };
        let (specs, profiled_blocks, warnings, device) = Default::default();
        let mut workload = Self {
            path: path.into(),
            specs,
            profiled_blocks,
            warnings,
            folder,
            source,
            join_by: JoinBy::Grid,
            device,
        };
        if workload.folder.is_dir() && !Layout::of(&workload.folder)?.is_empty() {
            workload.specs =
                Specs::read(&workload.folder.join(SPECS_FILE), &mut workload.warnings)?;
            workload.read_config();
        } else {
            refuse_other_folders(&workload.folder)?;
            let (dispatches, specs) = rocprofv3::read(path, &mut workload.warnings)?;
            (workload.source, workload.specs) = (Source::Rocprofv3(dispatches), specs);
        }
        Ok(workload)
    }

    /// The subfolders that are workloads.
    pub fn nodes(path: &Path) -> Result<Vec<String>, Error> {
        let folders =
            entries_in(path)?.into_iter().filter(|folder| folder.join(SPECS_FILE).exists());
        Ok(folders
            .filter_map(|folder| Some(folder.file_name()?.to_string_lossy().into()))
            .collect())
    }

    /// It is rocprofv3's own output, with whatever counters its user chose.
    pub(crate) fn is_raw(&self) -> bool {
        matches!(self.source, Source::Rocprofv3(_))
    }

    /// The counters can do without this file.
    fn read_config(&mut self) {
        let path = self.folder.join(CONFIG_FILE);
        let config = match path.exists().then(|| Node::read(&path)) {
            None => return,
            Some(Ok(config)) => config,
            Some(Err(error)) => {
                return self.warnings.push(format!("{error}. The file was left out"));
            }
        };
        if let Some(blocks) = config.get("filter_blocks") {
            let listed = blocks.items().iter().filter_map(Node::text).map(String::from);
            self.profiled_blocks =
                listed.chain(blocks.entries().iter().map(|(id, _)| id.clone())).collect();
        }
        if config.text_of("join_type") == Some("kernel") {
            self.join_by = JoinBy::Kernel;
        }
        if config.text_of(PARTIAL_KEY) == Some("true") {
            self.warnings.push(PARTIAL_WARNING.into());
        }
        self.device = config.text_of("device").map(String::from);
    }

    pub(crate) fn read(&mut self, wanted: &Wanted) -> Result<Dispatches, Error> {
        let mut read =
            |folder: &Path| Layout::of(folder)?.read(wanted, self.join_by, &mut self.warnings);
        match &self.source {
            Source::Folder => read(&self.folder),
            Source::Rocprofv3(dispatches) => Ok(dispatches.clone()),
            Source::Nodes(nodes) => {
                let mut all = Dispatches::default();
                for name in &nodes.names {
                    all.append(read(&self.path.join(name))?.on_node(name));
                }
                Ok(if nodes.are_multiplexed { all.merged_by_kernel() } else { all })
            }
        }
    }

    /// The rates in `roofline.csv`, by their columns' keys.
    pub(crate) fn ceilings(&mut self) -> HashMap<String, f64> {
        let path = self.folder.join(ROOFLINE_FILE);
        let read = || {
            let (sheet, mut devices) = (Sheet::open(&path, &["DEVICE"], "device")?, Vec::new());
            let device = sheet.require("DEVICE", "device")?;
            sheet.read_each(&mut Vec::new(), |row| {
                let places = (0..sheet.keys.len()).filter(|&place| place != device);
                let rates = places.map(|place| Ok((sheet.keys[place].clone(), row.real(place)?)));
                devices.push((row.text(device), rates.collect::<Result<HashMap<_, _>, Error>>()?));
                Ok(())
            })?;
            let own = devices.iter().position(|(device, _)| Some(device) == self.device.as_ref());
            Ok(devices
                .into_iter()
                .nth(own.unwrap_or(0))
                .map(|(_, rates)| rates)
                .unwrap_or_default())
        };
        let ceilings: Option<Result<_, Error>> = path.exists().then(read);
        let left_out =
            |error| self.warnings.push(format!("{error}. The roofline has stated peaks instead"));
        ceilings.and_then(|ceilings| ceilings.map_err(left_out).ok()).unwrap_or_default()
    }
}

/// There is at least one, and all have the same kind of GPU.
fn chosen_nodes(path: &Path, names: &[String]) -> Result<Vec<String>, Error> {
    let mut all = Workload::nodes(path)?;
    if all.is_empty() {
        return Err(Place::of(path).error(
            "it has no subfolder with a workload",
            "Leave out --nodes and --spatial-multiplexing, which read subfolders",
        ));
    } else if let Some(unknown) = names.iter().find(|name| !all.contains(name)) {
        return Err(Place::of(path).error(
            format!("it has no node called {unknown}"),
            format!("Choose from {}", some_of(&all)),
        ));
    }
    all.retain(|name| names.is_empty() || names.contains(name));
    let specs = |name: &String| Specs::read(&path.join(name).join(SPECS_FILE), &mut Vec::new());
    let first = specs(&all[0])?;
    for name in &all[1..] {
        if let Some(field) = first.first_difference(&specs(name)?) {
            let cause = format!("its {field} is not that of node {}", all[0]);
            return Err(Place::of(&path.join(name))
                .error(cause, "Give --nodes only nodes with the same GPU"));
        }
    }
    Ok(all)
}

/// For a path with no counter files of rocprof-compute's.
fn refuse_other_folders(path: &Path) -> Result<(), Error> {
    let place = Place::of(path);
    if !path.is_dir() {
        return match is_workload_file(path) {
            true => {
                Err(place.error("it is only a part of a workload", "Give the folder that it is in"))
            }
            false => Ok(()),
        };
    } else if path.join(UNFINISHED_FILE).exists() {
        let remedy = "Give the same `longpole profile` command again, which resumes it";
        return Err(place.error("it holds a profile that has not finished", remedy));
    } else if path.join(SPECS_FILE).exists() {
        let cause = "it has no counters: no pmc_perf.csv, pmc_perf_N.csv or results_*.csv";
        return Err(
            place.error(cause, "Profile the program again, and look for errors while it runs")
        );
    }
    match &Workload::nodes(path)?[..] {
        [] => Ok(()),
        inside => Err(place.error(
            format!("it is no workload, but holds these: {}", some_of(inside)),
            "Give one of them, or give --nodes to read them as the nodes of one run",
        )),
    }
}

/// In the order of their names.
fn entries_in(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let list = || {
        std::fs::read_dir(folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<std::io::Result<Vec<_>>>()
    };
    let mut paths = list().map_err(longpole_formats::Error::reading(folder))?;
    paths.sort();
    Ok(paths)
}

/// Without hidden files, such as those that macOS and editors leave.
pub(crate) fn files_in(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let is_hidden = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
    };
    Ok(entries_in(folder)?.into_iter().filter(|path| !path.is_dir() && !is_hidden(path)).collect())
}
