//! Finds values that cannot be, and says what would mend them.

use std::collections::BTreeSet;

use super::{Chosen, Context, Role, Table};
use crate::catalog::architectures;
use crate::error::some_of;
use crate::formula::Expr;
use crate::workload::{ACCUMULATOR, Specs};
use crate::{Catalog, Error, Place, Workload};

/// No die has more.
const MOST_CUS_ON_A_DIE: f64 = 40.0;
const L2_CHANNELS_ON_A_DIE: f64 = 16.0;
/// In a shorter dispatch, the cycles of starting and stopping the counters can outweigh its own.
const LONG_DISPATCH_NS: f64 = 1e6;
const SLOWEST_CLOCK_MHZ: f64 = 100.0;
const MOST_CYCLES_PER_CYCLE: f64 = 1.5;
/// Counters and times come from different runs.
const MOST_PERCENT_OF_PEAK: f64 = 105.0;

pub fn architecture(workload: &mut Workload, catalog: &Catalog) -> Result<(), Error> {
    if catalog.is_known() || catalog.panels.iter().any(|panel| panel.is_users) {
        return Ok(());
    }
    let cause = match &*catalog.architecture {
        "" => "it does not say which architecture the GPU has".into(),
        other => format!("there are no metrics for {other}"),
    };
    let remedy = format!(
        "If it is one of {}, give --specs-correction gpu_arch:NAME; or give your own metrics with --config-dir",
        architectures::all().join(", ")
    );
    let error =
        workload.specs.place.clone().unwrap_or(Place::of(&workload.path)).error(cause, remedy);
    if !workload.is_raw() {
        return Err(error);
    }
    workload.warnings.push(error.to_string());
    Ok(())
}

/// Returns sound specs, and the correction that makes them, if the recorded ones are impossible and the right ones plain.
pub fn inputs(
    context: Context,
    formulas: &[&Expr],
    warnings: &mut Vec<String>,
) -> Option<(Specs, String)> {
    let Context { dispatches, specs, .. } = context;
    let of_all = |count: usize| format!("{count} of {} dispatches", dispatches.len());
    let count = |column: &[f64], is_odd: fn(f64) -> bool| {
        Some(column.iter().filter(|&&value| is_odd(value)).count()).filter(|&count| count > 0)
    };
    if let Some(count) =
        count(&dispatches.durations(), |duration| duration.is_nan() || duration <= 0.0)
    {
        warnings.push(format!(
            "{} have a duration of zero or none, so they have no rates or bandwidths. Their timestamps are missing or damaged, \
             as saving the file from a spreadsheet leaves them. No correction mends that: use the original file, or profile again",
            of_all(count)
        ));
    }
    if let Some(count) = dispatches
        .column("GRBM_GUI_ACTIVE", None)
        .and_then(|column| count(&column.reals(), |cycles| cycles == 0.0))
    {
        warnings.push(format!(
            "{} have no active cycles (GRBM_GUI_ACTIVE is 0), and are left out of every utilisation. Their counters were not running: profile again",
            of_all(count)
        ));
    }
    let counted: Vec<_> = dispatches
        .columns
        .values()
        .filter(|column| column.has_gaps() && column.reals().iter().any(|value| !value.is_nan()))
        .collect();
    if let count @ 1.. = (0..dispatches.len())
        .filter(|&row| counted.iter().any(|column| column.at(row).is_nan()))
        .count()
    {
        warnings.push(format!(
            "{} lack some values that others have, and are left out of the metrics that need them",
            of_all(count)
        ));
    }

    let at = specs.place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
    let used: BTreeSet<_> = formulas.iter().flat_map(|formula| formula.specs()).collect();
    let is_unknown = |name: &&str| specs.positive(name).is_none();
    let sources = |name| {
        if name == "hbm_bw" && is_unknown(&name) {
            vec!["max_mclk", "num_hbm_channels"]
        } else {
            vec![name]
        }
    };
    let unknown: Vec<_> = used.into_iter().flat_map(sources).filter(is_unknown).collect();
    if !unknown.is_empty() {
        let example =
            |name: &&str| format!("{name}:{}", if name.ends_with("clk") { "MHZ" } else { "N" });
        warnings.push(format!(
            "{at}{} {} zero or missing, as the profiler could not read {2}. Peaks made of {2} are 0 or empty, and shares of those peaks empty. Give --specs-correction {3}",
            unknown.join(" and "),
            if unknown.len() == 1 { "is" } else { "are" },
            if unknown.len() == 1 { "it" } else { "them" },
            unknown.iter().map(example).collect::<Vec<_>>().join(",")
        ));
    }

    for clock in ["max_sclk", "max_mclk"] {
        if let Some(rate) = specs.positive(clock).filter(|&rate| rate < SLOWEST_CLOCK_MHZ) {
            warnings.push(format!(
                "{at}{clock} is {rate}, which is too slow for a GPU. Give it in MHz with --specs-correction"
            ));
        }
    }
    let is_one_die = architectures::has_one_die(&specs.architecture());
    if let Some(dies) = specs.positive("num_xcd").filter(|&dies| is_one_die && dies > 1.0) {
        warnings.push(format!(
            "{at}num_xcd is {dies}, but a {} has one die, so utilisations are wrong. In a comparison, give --specs-correction once for each --path",
            specs.architecture()
        ));
    }

    let excess = cycles_per_cycle(context).filter(|&ratio| ratio > MOST_CYCLES_PER_CYCLE);
    let evidence = excess.map(|ratio| {
        format!("active cycles are {ratio:.1} times what the durations allow at max_sclk")
    });
    let Some((mended, correction, cause)) = mend_dies(specs) else {
        warnings.extend(evidence.map(|evidence| {
            format!("{at}{evidence}, so utilisations are too low. Most likely num_xcd or max_sclk is too small: give --specs-correction num_xcd:N or max_sclk:MHZ")
        }));
        return None;
    };
    let evidence = evidence.map(|evidence| format!(", and {evidence}")).unwrap_or_default();
    warnings.push(format!(
        "{at}{cause}{evidence}. Most likely the profiler did not recognise the GPU. Utilisations and the L2 and HBM peaks in the tables are wrong \
         until you give --specs-correction {correction}"
    ));
    Some((mended, correction))
}

fn cycles_per_cycle(Context { dispatches, specs, .. }: Context) -> Option<f64> {
    let (cycles, durations) =
        (dispatches.column("GRBM_GUI_ACTIVE", None)?.reals(), dispatches.durations());
    let least = (cycles.iter().zip(&*durations))
        .filter(|&(&cycles, &duration)| duration >= LONG_DISPATCH_NS && cycles > 0.0)
        .map(|(cycles, duration)| cycles / duration)
        .reduce(f64::min)?;
    Some(least / specs.positive("num_xcd")? / (specs.positive("max_sclk")? / 1000.0))
}

/// For a GPU of several dies that was recorded as having fewer. Returns the cause last.
fn mend_dies(specs: &Specs) -> Option<(Specs, String, String)> {
    if !architectures::has_several_dies(&specs.architecture()) {
        return None;
    }
    let (units, stated) = (specs.positive("cu_per_gpu")?, specs.positive("num_xcd")?);
    let is_too_few = units / stated > MOST_CUS_ON_A_DIE;
    let fewest = (units / MOST_CUS_ON_A_DIE).ceil();
    let dies = if is_too_few {
        specs.positive("se_per_gpu").map_or(fewest, |engines| (engines / 4.0).floor().max(fewest))
    } else {
        stated
    };
    // The profiler works out the channels of both memories from the number of dies.
    let channels = dies * L2_CHANNELS_ON_A_DIE;
    let is_low = |name: &&str| {
        specs.positive(name).is_some_and(|count| count <= L2_CHANNELS_ON_A_DIE && count < channels)
    };
    let mut corrections: Vec<_> =
        is_too_few.then(|| ("num_xcd".to_string(), dies.to_string())).into_iter().collect();
    let is_as_recorded = |name: &&str| !specs.corrected.iter().any(|corrected| corrected == name);
    let low =
        ["total_l2_chan", "num_hbm_channels"].into_iter().filter(is_low).filter(is_as_recorded);
    corrections.extend(low.map(|name| {
        (
            name.into(),
            if name == "total_l2_chan" || dies < 6.0 { channels } else { 128.0 }.to_string(),
        )
    }));
    let (first, _) = corrections.first()?;
    let cause = match is_too_few {
        true => format!("num_xcd is {stated}, but {units} CUs take {dies} XCDs"),
        false => format!("{first} is too small for {dies} XCDs"),
    };
    let mut mended = specs.clone();
    mended.correct(&corrections).ok()?;
    let earlier =
        specs.corrected.iter().filter_map(|name| Some(format!("{name}:{}", specs.text(name)?)));
    let correction: Vec<_> =
        earlier.chain(corrections.iter().map(|(name, value)| format!("{name}:{value}"))).collect();
    Some((mended, correction.join(","), cause))
}

pub fn results(
    tables: &[Table],
    chosen: &Chosen,
    has_wrong_specs: bool,
    warnings: &mut Vec<String>,
) {
    let (mut beyond, mut negative, mut specs) = (Vec::new(), Vec::new(), BTreeSet::new());
    for table in tables.iter().filter(|table| table.has_metrics()) {
        for row in &table.rows {
            let share = table.place("Pct of Peak").and_then(|place| row.cells[place].number());
            if let Some(share) = share.filter(|&share| share > MOST_PERCENT_OF_PEAK) {
                beyond.push(format!("{} {} ({share:.0}%)", row.id, row.title));
                let metric = chosen.iter().find(|(_, metric)| metric.id == row.id);
                specs.extend(
                    metric
                        .into_iter()
                        .flat_map(|(_, metric)| metric.formulas())
                        .flat_map(Expr::specs),
                );
            }
            let figures = row
                .cells
                .iter()
                .zip(&table.columns)
                .filter(|(_, column)| column.role == Role::Figure);
            if figures.filter_map(|(cell, _)| cell.number()).any(|figure| figure < 0.0) {
                negative.push(&row.id);
            }
        }
    }
    if !beyond.is_empty() {
        let cause = match has_wrong_specs {
            true => "The wrong specs above are the likely cause".into(),
            false if specs.is_empty() => {
                "Their counters come from passes that did not do quite the same".into()
            }
            false => format!(
                "Either the passes ran at different speeds, or one of {} is too small and needs --specs-correction",
                some_of(specs)
            ),
        };
        warnings.push(format!("above their peaks, which cannot be: {}. {cause}", some_of(beyond)));
    }
    if !negative.is_empty() {
        warnings.push(format!(
            "negative values in {}: their counters come from different runs of the program, which did not do quite the same",
            some_of(negative)
        ));
    }
}

/// A misspelled counter looks like one that was not collected, but no built-in metric would know it.
pub fn users_counters(
    catalog: &Catalog,
    chosen: &Chosen,
    context: Context,
    warnings: &mut Vec<String>,
) {
    let is_users = |table| {
        catalog.tables_with_panels().any(|(panel, own)| panel.is_users && std::ptr::eq(own, table))
    };
    let mut seen = BTreeSet::new();
    for term in
        chosen.iter().filter(|(table, _)| is_users(*table)).flat_map(|(_, metric)| &metric.terms)
    {
        for counter in term.counters() {
            if seen.insert(&counter.key)
                && context.evaluator().columns(counter).is_empty()
                && !catalog.knows(counter)
                && counter.key != ACCUMULATOR
            {
                let cause = format!(
                    "{} is an unknown name: the workload has no such counter, so its metrics are empty",
                    counter.name
                );
                warnings
                    .push(term.place.error(cause, "Check its spelling, or collect it").to_string());
            }
        }
    }
}
