//! Counters that rocprofv3 collected by itself, in any of its formats.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use foldhash::HashMap;
use longpole_formats::Source;
use longpole_trace::{Agent, DispatchCounter, ProcessId};

use super::columns::{ACCUMULATOR, accumulator_of, column_key, is_level_counter};
use super::dispatches::{Dispatches, Launch, Names};
use super::join::{JoinBy, Pass, join};
use super::long::{Gathered, Sighting};
use super::specs::Specs;
use crate::{Error, Place};

/// Our names, and those of the agent's properties.
const PROPERTIES: [(&str, &str); 8] = [
    ("cu_per_gpu", "cu_count"),
    ("simd_per_cu", "simd_per_cu"),
    ("se_per_gpu", "num_shader_banks"),
    ("wave_size", "wave_front_size"),
    ("workgroup_max_size", "workgroup_max_size"),
    ("max_waves_per_cu", "max_waves_per_cu"),
    ("max_sclk", "max_engine_clk_fcompute"),
    ("num_xcd", "num_xcc"),
];

/// Processes with the same counters are parts of one pass.
pub fn read(path: &Path, warnings: &mut Vec<String>) -> Result<(Dispatches, Specs), Error> {
    let no_counters = || {
        let remedy = "Give a folder from rocprof-compute, or what `rocprofv3 --pmc` wrote";
        Place::of(path).error("it has no pmc_perf.csv, and no other hardware counters", remedy)
    };
    let found = longpole_formats::find(&[path.into()]).map_err(|_| no_counters())?;
    let mut sources = found.iter().map(|found| found.read()).collect::<Result<Vec<_>, _>>()?;
    longpole_formats::remove_duplicates(&mut sources)?;
    let (mut passes, mut agents) = (Vec::<(BTreeSet<String>, Pass)>::new(), Vec::new());
    for source in sources.iter().filter(|source| source.repeats.is_none()) {
        warnings.extend(source.trace.health.warnings.iter().cloned());
        let file = Place::of(source.paths.last().map_or(path, |path| path));
        for dispatches in processes(source, &mut agents)? {
            let keys = dispatches.columns.keys().cloned().collect();
            match passes.iter_mut().find(|(known, _)| *known == keys) {
                Some((_, pass)) => pass.dispatches.append(dispatches),
                None => passes.push((keys, Pass { file: file.clone(), dispatches })),
            }
        }
    }
    let dispatches =
        join(passes.into_iter().map(|(_, pass)| pass).collect(), JoinBy::Grid, warnings);
    if dispatches.len() == 0 {
        return Err(no_counters());
    }
    let specs: Vec<_> = agents.into_iter().map(specs).collect();
    let first = specs.first().cloned().unwrap_or_default();
    if let Some(field) = specs.iter().find_map(|other| first.first_difference(other)) {
        warnings.push(format!("the GPUs differ in {field}, and all figures use the first one's. Choose one with --gpu-id and --specs-correction"));
    }
    Ok((dispatches, first))
}

/// Adds the agents that have counters.
fn processes<'a>(
    source: &'a Source,
    agents: &mut Vec<&'a Agent>,
) -> Result<Vec<Dispatches>, Error> {
    let catalog = &source.trace.catalog;
    let (mut processes, mut used) = (BTreeMap::<ProcessId, Gathered>::new(), BTreeSet::new());
    let (mut names, mut kernels, mut columns) =
        (Names::default(), HashMap::default(), HashMap::default());
    source.trace.visit_events(|row: DispatchCounter| {
        used.extend(row.agent);
        let kernel = kernels
            .entry(row.kernel)
            .or_insert_with(|| names.get(&catalog.names[row.kernel].name))
            .clone();
        let gpu = row.agent.map_or(0, |agent| catalog.agents[agent].index.into());
        let launch =
            Launch { id: row.dispatch.or(row.correlation).unwrap_or(0), gpu, kernel, node: None };
        let small = [
            row.shared_bytes,
            row.scratch_bytes,
            row.registers,
            row.accum_registers,
            row.scalar_registers,
        ];
        let mut sizes = [row.grid_size, row.workgroup_size]
            .into_iter()
            .chain(small.map(|size| size.map(u64::from)));
        let properties =
            std::array::from_fn(|_| sizes.next().flatten().map_or(f64::NAN, |size| size as f64));
        let duration = row
            .start_ns
            .zip(row.end_ns)
            .map_or(f64::NAN, |(start, end)| end.saturating_sub(start) as f64);
        let gathered = processes.entry(row.process).or_default();
        let place = gathered.add_rows(Sighting { process: 0, launch, properties, duration }, 1);
        let column = columns
            .entry((row.process, row.name))
            .or_insert_with(|| gathered.column(column_key(&catalog.names[row.name].name)));
        gathered.set(*column, place, row.value);
        Ok::<(), Error>(())
    })?;
    agents.extend(used.into_iter().map(|agent| &catalog.agents[agent]));
    Ok(processes.into_values().map(|gathered| name_accumulator(gathered.finish())).collect())
}

/// It accumulates the pass's one level counter.
fn name_accumulator(mut pass: Dispatches) -> Dispatches {
    let levels: Vec<_> = pass.columns.keys().filter(|key| is_level_counter(key)).cloned().collect();
    if let [level] = &levels[..]
        && let Some(column) = pass.columns.remove(ACCUMULATOR)
    {
        pass.columns.insert(accumulator_of(level), column);
    }
    pass
}

/// An agent does not state its memory clock.
fn specs(agent: &Agent) -> Specs {
    let mut specs = Specs::default();
    specs.set("gpu_model", agent.name.clone().unwrap_or_default());
    specs.set("gpu_arch", agent.architecture.clone().unwrap_or_default());
    for (name, property) in PROPERTIES {
        let number = agent.property(property).and_then(|value| value.to_string().parse().ok());
        number.into_iter().for_each(|number| specs.set_number(name, number));
    }
    specs.derive_amds();
    specs
}
