//! Writes joined passes in the wide form, as rocprof-compute 3.3 does.

use std::fmt::Display;
use std::io::Write;

use super::passes::{Joined, Row, Sighting};
use crate::workload::{ACCUMULATOR, accumulator_of};

const LAUNCH_TITLES: [&str; 14] = [
    "Dispatch_ID",
    "GPU_ID",
    "Rank",
    "Process",
    "Kernel_Name",
    "Grid_Size",
    "Workgroup_Size",
    "LDS_Per_Workgroup",
    "Scratch_Per_Workitem",
    "Arch_VGPR",
    "Accum_VGPR",
    "SGPR",
    "Start_Timestamp",
    "End_Timestamp",
];

/// `pmc_perf.csv`. What a pass did not see is left empty.
pub fn write_counters(joined: &Joined, out: impl Write) -> csv::Result<()> {
    let columns = joined.columns.iter().zip(0..).filter(|(name, _)| !name.ends_with("_ACCUM"));
    // Its channels carry a counter's own name, and their sum has the usual one.
    let title = |name: &String| match joined.columns.contains(&format!("{name}[0]")) {
        true => format!("{name}_sum"),
        false => name.clone(),
    };
    write(joined, &Vec::from_iter(columns.map(|(name, place)| (title(name), place))), None, out)
}

/// The file of a level counter, with the values of its own pass. Its rows are those of `pmc_perf.csv`.
pub fn write_level(joined: &Joined, level: &str, out: impl Write) -> csv::Result<()> {
    let accumulator = accumulator_of(level);
    let pass = joined.passes.iter().position(|pass| pass.contains(&accumulator));
    let is_its = |name: &String| {
        name.starts_with("SQ") && pass.is_some_and(|pass| joined.passes[pass].contains(name))
    };
    let title = |name: &String| if *name == accumulator { ACCUMULATOR } else { name }.to_string();
    let columns = joined.columns.iter().zip(0..).filter(|(name, _)| is_its(name));
    write(joined, &Vec::from_iter(columns.map(|(name, place)| (title(name), place))), pass, out)
}

fn write(
    joined: &Joined,
    columns: &[(String, usize)],
    pass: Option<usize>,
    out: impl Write,
) -> csv::Result<()> {
    let mut file = csv::Writer::from_writer(out);
    // rocprof-compute refuses a file in which every row has an empty cell.
    let mut is_known = [false; LAUNCH_TITLES.len()];
    for cells in joined.rows().map(|row| launch_cells(0, row)) {
        is_known.iter_mut().zip(cells).for_each(|(is_known, cell)| *is_known |= !cell.is_empty());
    }
    let known = |cells: [String; LAUNCH_TITLES.len()]| {
        cells.into_iter().zip(is_known).filter_map(|(cell, is_known)| is_known.then_some(cell))
    };
    let titles = columns.iter().map(|(title, _)| title.clone());
    file.write_record(known(LAUNCH_TITLES.map(String::from)).chain(titles))?;
    let mut values = vec![None; joined.columns.len()];
    for (id, row) in joined.rows().enumerate() {
        values.fill(None);
        let sightings = row
            .sightings
            .iter()
            .enumerate()
            .filter(|(own, _)| pass.is_none_or(|pass| pass == *own));
        for &(place, value) in
            sightings.flat_map(|(_, sighting)| sighting).flat_map(|it| &it.values)
        {
            values[place as usize].get_or_insert(value);
        }
        let counters =
            columns.iter().map(|&(_, place)| values[place].map(number).unwrap_or_default());
        file.write_record(known(launch_cells(id, row)).chain(counters))?;
    }
    Ok(file.flush()?)
}

/// The times are those of the first pass, with the mean duration of all.
fn launch_cells(id: usize, row: &Row) -> [String; LAUNCH_TITLES.len()] {
    let Some(Sighting { launch, gpu, .. }) = row.seen().next() else { return Default::default() };
    let durations = row.seen().filter_map(Sighting::duration);
    let mean = durations.clone().sum::<f64>() / durations.count() as f64;
    let start = row.seen().find_map(|sighting| sighting.launch.start_ns);
    [
        id.to_string(),
        gpu.to_string(),
        cell(row.process.0),
        row.process.1.to_string(),
        longpole_formats::spreadsheet::inert(&row.kernel).into(),
        cell(launch.grid_size),
        cell(launch.workgroup_size),
        cell(launch.shared_bytes),
        cell(launch.scratch_bytes),
        cell(launch.registers),
        cell(launch.accum_registers),
        cell(launch.scalar_registers),
        cell(start),
        cell(start.map(|start| start + mean.round() as i64)),
    ]
}

fn cell(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Three decimals could pass for a mark between thousands.
fn number(value: f64) -> String {
    match value.to_string() {
        _ if !value.is_finite() => String::new(),
        text if text.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 3) => text + "0",
        text => text,
    }
}
