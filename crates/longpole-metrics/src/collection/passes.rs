//! Matches the dispatches of recorded passes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use longpole_trace::{DispatchCounter, NameId, ProcessId, Trace};

use crate::Error;
use crate::workload::JoinBy;

/// A process, as it is known in another run: by its rank, and by how many of that rank launched
/// kernels before it. Pids, hosts and arguments such as ports all change.
type Process = (Option<u32>, usize);

/// Dispatches that are alike are matched in their order.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Likeness {
    process: Process,
    gpu: u32,
    kernel: Arc<str>,
    /// The grid, the workgroup and its LDS.
    geometry: Option<[Option<u64>; 3]>,
}

/// A dispatch in one pass.
pub(super) struct Sighting {
    /// Any of its rows.
    pub launch: DispatchCounter,
    pub gpu: u32,
    /// With their places among the columns.
    pub values: Vec<(u32, f64)>,
}

pub(super) struct Row {
    pub kernel: Arc<str>,
    pub process: Process,
    /// One for each pass.
    pub sightings: Vec<Option<Sighting>>,
}

/// How much the launches differ that went into a kernel's rows.
pub struct Spread {
    pub kernel: Arc<str>,
    pub launches: usize,
    /// Standard deviations over means, within launches of one geometry. The counters' is their median.
    pub duration: Option<f64>,
    pub counters: Option<f64>,
}

pub struct Joined {
    pub(super) passes: Vec<Vec<String>>,
    by: JoinBy,
    pub(super) columns: Vec<String>,
    pub(super) rows: Vec<Row>,
    /// The rows of like dispatches, in order, and how many of them each pass has had.
    alike: HashMap<Likeness, (Vec<usize>, Vec<usize>)>,
}

impl Joined {
    pub fn new(passes: &[Vec<String>], by: JoinBy) -> Self {
        let (columns, rows, alike) = Default::default();
        Self { passes: passes.to_vec(), by, columns, rows, alike }
    }

    /// Adds the recording of that pass, or with `None` one in which all passes took turns.
    pub fn add(&mut self, trace: &Trace, pass: Option<usize>) -> Result<(), Error> {
        let sightings = self.sightings(trace)?;
        let processes = processes(trace, sightings.keys().map(|(process, _)| *process).collect());
        let kernels = &mut HashMap::<NameId, Arc<str>>::default();
        for sighting in sightings.into_values() {
            let launch = &sighting.launch;
            let kernel = kernels.entry(launch.kernel);
            let kernel =
                kernel.or_insert_with(|| trace.catalog.names[launch.kernel].name.as_str().into());
            let geometry =
                [launch.grid_size, launch.workgroup_size, launch.shared_bytes.map(u64::from)];
            let likeness = Likeness {
                process: processes[&launch.process],
                gpu: sighting.gpu,
                kernel: kernel.clone(),
                geometry: (self.by == JoinBy::Grid).then_some(geometry),
            };
            self.place(likeness, pass.unwrap_or_else(|| self.pass_of(&sighting)), sighting);
        }
        Ok(())
    }

    /// In the order of launch within each process.
    fn sightings(&mut self, trace: &Trace) -> Result<BTreeMap<(ProcessId, u64), Sighting>, Error> {
        let (mut sightings, mut places) = (BTreeMap::new(), HashMap::default());
        trace.visit_rows(|row: DispatchCounter| {
            let place = *places
                .entry(row.name)
                .or_insert_with(|| self.column(&trace.catalog.names[row.name].name));
            let (value, gpu) =
                (row.value, row.agent.map_or(0, |agent| trace.catalog.agents[agent].index));
            let sighting = sightings.entry((row.process, row.dispatch.unwrap_or(0)));
            sighting
                .or_insert(Sighting { launch: row, gpu, values: Vec::new() })
                .values
                .push((place, value));
            Ok::<(), Error>(())
        })?;
        Ok(sightings)
    }

    fn column(&mut self, name: &str) -> u32 {
        let known = self.columns.iter().position(|known| known == name);
        self.columns.extend(known.is_none().then(|| name.into()));
        known.unwrap_or(self.columns.len() - 1) as u32
    }

    /// A counter may be in several passes, and the GPU may lack some.
    fn pass_of(&self, sighting: &Sighting) -> usize {
        let names = || sighting.values.iter().map(|&(place, _)| &self.columns[place as usize]);
        let shared =
            |pass: &usize| names().filter(|name| self.passes[*pass].contains(name)).count();
        (0..self.passes.len()).max_by_key(shared).unwrap_or(0)
    }

    fn place(&mut self, likeness: Likeness, pass: usize, sighting: Sighting) {
        let (passes, kernel, process) =
            (self.passes.len(), likeness.kernel.clone(), likeness.process);
        let (rows, seen) =
            self.alike.entry(likeness).or_insert_with(|| (Vec::new(), vec![0; passes]));
        if seen[pass] == rows.len() {
            rows.push(self.rows.len());
            self.rows.push(Row { kernel, process, sightings: (0..passes).map(|_| None).collect() });
        }
        self.rows[rows[seen[pass]]].sightings[pass] = Some(sighting);
        seen[pass] += 1;
    }

    /// Where passes took turns, a kernel's last launches rarely make a whole round. They are left
    /// out if it has whole ones.
    pub fn drop_last_rounds(&mut self) {
        for (rows, _) in self.alike.values_mut() {
            let has_whole = rows.iter().any(|&row| self.rows[row].is_whole());
            let partial = rows.pop_if(|&mut last| has_whole && !self.rows[last].is_whole());
            partial.into_iter().for_each(|row| self.rows[row].sightings.clear());
        }
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| !row.sightings.is_empty())
    }

    pub fn dispatches(&self) -> usize {
        self.rows().count()
    }

    /// The most that one kernel has on one GPU of a process.
    pub fn most_dispatches(&self) -> usize {
        let mut counts = HashMap::<_, usize>::default();
        for (likeness, (rows, _)) in &self.alike {
            *counts.entry((likeness.process, likeness.gpu, &likeness.kernel)).or_default() +=
                rows.len();
        }
        counts.into_values().max().unwrap_or(0)
    }

    /// For each kernel, its dispatches that some pass lacks.
    pub fn incomplete(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        self.rows()
            .filter(|row| !row.is_whole())
            .for_each(|row| *counts.entry(&*row.kernel).or_default() += 1);
        counts
    }

    /// The kernels with the most launches first.
    pub fn spreads(&self) -> Vec<Spread> {
        let mut kernels = BTreeMap::<_, Vec<Vec<&Row>>>::new();
        for (likeness, (rows, _)) in &self.alike {
            kernels
                .entry(&likeness.kernel)
                .or_default()
                .push(rows.iter().map(|&row| &self.rows[row]).collect());
        }
        let mut spreads: Vec<_> =
            kernels.into_iter().map(|(kernel, groups)| Spread::of(kernel, &groups)).collect();
        spreads.sort_by_key(|spread| std::cmp::Reverse(spread.launches));
        spreads
    }
}

fn processes(trace: &Trace, counted: BTreeSet<ProcessId>) -> HashMap<ProcessId, Process> {
    let (all, mut counted) = (&trace.catalog.processes, Vec::from_iter(counted));
    counted.sort_by_key(|&id| (all[id].rank, all[id].start_ns, all[id].pid));
    let ranks = counted.chunk_by(|&a, &b| all[a].rank == all[b].rank);
    ranks
        .flat_map(|ids| ids.iter().enumerate().map(|(nth, &id)| (id, (all[id].rank, nth))))
        .collect()
}

impl Sighting {
    pub fn duration(&self) -> Option<f64> {
        Some(self.launch.end_ns?.saturating_sub(self.launch.start_ns?) as f64)
    }
}

impl Row {
    fn is_whole(&self) -> bool {
        self.sightings.iter().all(Option::is_some)
    }

    pub fn seen(&self) -> impl Iterator<Item = &Sighting> + Clone {
        self.sightings.iter().flatten()
    }
}

impl Spread {
    fn of(kernel: &Arc<str>, groups: &[Vec<&Row>]) -> Self {
        let (mut durations, mut counters, mut launches) = (Vec::new(), Vec::new(), 0);
        for rows in groups {
            let sightings = rows.iter().flat_map(|row| row.seen());
            let mut columns = HashMap::<u32, Vec<f64>>::default();
            for &(place, value) in sightings.clone().flat_map(|sighting| &sighting.values) {
                columns.entry(place).or_default().push(value);
            }
            launches += sightings.clone().count();
            durations.extend(variation(&Vec::from_iter(sightings.filter_map(Sighting::duration))));
            counters.extend(columns.values().filter_map(|values| variation(values)));
        }
        counters.sort_by(f64::total_cmp);
        Self {
            kernel: kernel.clone(),
            launches,
            duration: durations.into_iter().reduce(f64::max),
            counters: counters.get(counters.len() / 2).copied(),
        }
    }
}

fn variation(values: &[f64]) -> Option<f64> {
    use crate::formula::Statistic::{Mean, StdDev};
    let [deviation, mean] = [StdDev, Mean].map(|statistic| statistic.of(&mut values.to_vec()));
    Some(deviation / mean).filter(|ratio| ratio.is_finite())
}
