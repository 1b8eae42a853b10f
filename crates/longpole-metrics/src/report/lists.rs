//! The tables that hold no metrics.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use longpole_analysis::pc_profiles;
use longpole_trace::{Trace, text};

use super::{Cell, Context, Kernel, Role, Row, Table, TimeUnit};
use crate::formula::Statistic;
use crate::workload::{Launch, Sheet, Specs, files_in, is_launch_property};
use crate::{Error, Workload};

fn add_row(table: &mut Table, name: &str, cells: Vec<Cell>) {
    let title = if table.name_header.is_some() { name.into() } else { String::new() };
    table.rows.push(Row {
        id: table.rows.len().to_string(),
        name: name.into(),
        title,
        cells,
        ..Row::default()
    });
}

pub fn kernels(table: &mut Table, kernels: &[Kernel], marked: &[usize], unit: TimeUnit) {
    table.add_columns(Role::Label, ["Kernel_Name"]);
    let timed = ["Sum", "Mean", "Median"].map(|title| format!("{title}({})", unit.name));
    table
        .add_columns(Role::Figure, ["Count".into()].into_iter().chain(timed).chain(["Pct".into()]));
    for kernel in kernels {
        let times = [kernel.total, kernel.mean, kernel.median]
            .map(|time| time.map(|time| time / unit.nanoseconds).into());
        let first = [Cell::Text(kernel.name.clone()), Cell::Whole(kernel.dispatches as u64)];
        // A comparison pairs kernels by this, and profilers' versions differ in the ending.
        let endings = [" [clone .kd]", " (.kd)", ".kd"];
        let name = endings.iter().find_map(|ending| kernel.name.strip_suffix(ending));
        add_row(
            table,
            name.unwrap_or(&kernel.name),
            first.into_iter().chain(times).chain([kernel.share.into()]).collect(),
        );
    }
    marked.iter().for_each(|&rank| table.rows[rank].is_marked = true);
}

pub fn dispatches(table: &mut Table, launches: &[Launch]) {
    let has_nodes = launches.iter().any(|launch| launch.node.is_some());
    table.add_columns(
        Role::Label,
        has_nodes.then_some("Node").into_iter().chain(["Dispatch_ID", "Kernel_Name", "GPU_ID"]),
    );
    for launch in launches {
        let cells =
            [Cell::Whole(launch.id), Cell::Text(launch.kernel.clone()), Cell::Whole(launch.gpu)];
        add_row(table, "", launch.node.clone().map(Cell::Text).into_iter().chain(cells).collect());
    }
}

pub fn specs(table: &mut Table, specs: &Specs) {
    table.name_header = Some("Field".into());
    table.add_columns(Role::Label, ["Info"]);
    specs
        .fields()
        .iter()
        .for_each(|(name, value)| add_row(table, name, vec![Cell::from(&**value)]));
}

pub fn counters(table: &mut Table, context: Context) {
    table.name_header = Some("Counter".into());
    table.add_columns(Role::Figure, ["Avg", "Min", "Max", "Dispatches"]);
    let mut columns: Vec<_> =
        context.dispatches.columns.iter().filter(|(key, _)| !is_launch_property(key)).collect();
    columns.sort_by_key(|(key, _)| *key);
    for (key, column) in columns {
        let mut values: Vec<_> =
            column.reals().iter().copied().filter(|value| !value.is_nan()).collect();
        let figures = [Statistic::Mean, Statistic::Min, Statistic::Max]
            .map(|statistic| Some(statistic.of(&mut values)).into());
        add_row(
            table,
            key,
            figures.into_iter().chain([Cell::Whole(values.len() as u64)]).collect(),
        );
    }
}

pub fn file(table: &mut Table, path: &Path, warnings: &mut Vec<String>) -> Result<(), Error> {
    if !path.exists() {
        warnings.push(format!(
            "table {} is left out, since there is no {}",
            table.id,
            path.display()
        ));
        return Ok(());
    }
    let sheet = Sheet::open(path, &[], "second")?;
    table.add_columns(Role::Label, &sheet.titles);
    sheet.read_each(warnings, |row| {
        add_row(
            table,
            "",
            (0..sheet.titles.len()).map(|place| Cell::Text(row.text(place).into())).collect(),
        );
        Ok(())
    })
}

/// The counters can do without the samples.
pub fn pc_samples(
    table: &mut Table,
    workload: &Workload,
    kernels: &[Kernel],
    marked: &[usize],
    warnings: &mut Vec<String>,
) {
    let names: Vec<_> = marked.iter().map(|&rank| text::bare_name(&kernels[rank].name)).collect();
    if let Err(error) = add_pc_samples(table, &workload.folder, &names, warnings) {
        warnings.push(format!("{error}. The PC samples were left out"));
    }
}

fn add_pc_samples(
    table: &mut Table,
    folder: &Path,
    kernels: &[&str],
    warnings: &mut Vec<String>,
) -> Result<(), Error> {
    let name = |path: &PathBuf| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let mut files = if folder.is_dir() { files_in(folder)? } else { Vec::new() };
    let Some(prefix) =
        files.iter().find_map(|path| Some(name(path).split_once("pc_sampling_")?.0.to_string()))
    else {
        return Ok(());
    };
    // The JSON file of the same run has the kernels' names too.
    let has_json = files.iter().any(|path| name(path) == format!("{prefix}results.json"));
    let kinds: &[&str] =
        if has_json { &["results.json"] } else { &["pc_sampling_", "kernel_trace", "agent_info"] };
    files
        .retain(|path| kinds.iter().any(|kind| name(path).starts_with(&format!("{prefix}{kind}"))));
    let traces = longpole_formats::find(&files)?
        .iter()
        .map(|found| Ok(found.read()?.trace))
        .collect::<Result<_, Error>>()?;
    let trace = Trace::merge(traces);
    warnings.extend(trace.health.warnings.iter().cloned());

    table.add_columns(Role::Label, ["source_line", "instruction", "kernel"]);
    table.add_columns(Role::Figure, ["count", "count_issued", "count_stalled"]);
    table.add_columns(Role::Label, ["stall_reason"]);
    let profiles = pc_profiles(&trace)?;
    for (place, counts) in profiles.iter().flat_map(|profile| &profile.by_instruction) {
        if !kernels.is_empty()
            && place.kernel.is_some_and(|kernel| !kernels.contains(&text::bare_name(kernel)))
        {
            continue;
        }
        let texts = [place.source.clone(), place.instruction.clone(), place.kernel.map(Arc::from)];
        let is_stochastic = counts.issued + counts.stalled() > 0;
        let if_known = |count| if is_stochastic { Cell::Whole(count) } else { Cell::Empty };
        let reasons: Vec<_> = counts
            .stall_reasons()
            .iter()
            .map(|(reason, count)| format!("{reason} {count}"))
            .collect();
        let reasons =
            if reasons.is_empty() { Cell::Empty } else { Cell::from(&*reasons.join(", ")) };
        let figures = [
            Cell::Whole(counts.samples),
            if_known(counts.issued),
            if_known(counts.stalled()),
            reasons,
        ];
        add_row(
            table,
            "",
            texts
                .into_iter()
                .map(|text| text.map_or(Cell::Empty, Cell::Text))
                .chain(figures)
                .collect(),
        );
    }
    Ok(())
}
