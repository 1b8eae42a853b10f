//! Evaluates the cells of a table of metrics.

use foldhash::HashMap;
use rayon::prelude::*;

use super::{Cell, Chosen, Context, Role, Row, Table, input_key};
use crate::catalog::{self, CHANNEL_MARK, Metric, Selection, Source};
use crate::formula::Expr;
use crate::{Error, Place};

/// No GPU has more, and each is a row in several tables.
const MOST_CHANNELS: f64 = 4096.0;

pub fn fill(
    filled: &mut Table,
    table: &catalog::Table,
    selection: &Selection,
    is_whole: bool,
    context: Context,
) -> Result<(), Error> {
    filled.name_header = Some(table.name_header.clone());
    for (place, title) in table.columns.iter().enumerate() {
        let any =
            |is: fn(&Source) -> bool| table.metrics.iter().any(|metric| is(&metric.cells[place]));
        let role = match () {
            () if any(|source| matches!(source, Source::Unit)) => Role::Unit,
            () if any(|source| matches!(source, Source::Label(_))) => Role::Label,
            () => Role::Figure,
        };
        filled.add_columns(role, [title]);
    }
    let channels =
        table.channels.as_ref().map(|count| context.evaluator().figure(count).unwrap_or(0.0));
    if let Some(count) = channels.filter(|&count| count > MOST_CHANNELS) {
        let place = context.specs.place.clone().unwrap_or(Place::of(table.id.as_ref()));
        return Err(place.error(
            format!("no GPU has {count} L2 channels"),
            "Give --specs-correction total_l2_chan:N",
        ));
    }
    let repeats = channels.map_or(1, |count| count as usize);
    let rows = table.metrics.iter().flat_map(|metric| {
        let is_named = is_whole || selection.has_by_name(metric);
        (0..repeats).map(move |channel| (metric, channel, is_named))
    });
    let numbered = rows.enumerate().map(|(number, row)| (format!("{}.{number}", table.id), row));
    let chosen: Vec<_> =
        numbered.filter(|(id, (.., is_named))| *is_named || selection.has(id)).collect();
    filled.has_counters = chosen.iter().any(|&(_, (metric, channel, _))| {
        let (counters, evaluator) = (metric.counters(), context.evaluator().on_channel(channel));
        !counters.is_empty()
            && counters.into_iter().all(|counter| !evaluator.columns(counter).is_empty())
    });
    filled.rows = (chosen.into_par_iter())
        .map(|(id, (metric, channel, _))| {
            let name = if channels.is_some() {
                format!("{}[{channel}]", metric.name)
            } else {
                metric.name.clone()
            };
            Row { id, name, ..row(metric, &table.columns, channel, context) }
        })
        .collect();
    Ok(())
}

fn row(metric: &Metric, columns: &[String], channel: usize, context: Context) -> Row {
    let (mut evaluator, time_unit) =
        (context.evaluator().on_channel(channel), context.request.time_unit);
    let is_time = metric.unit.eq_ignore_ascii_case("ns");
    let unit = if is_time { time_unit.name } else { &metric.unit };
    let cell = |(source, column): (&Source, &String)| match source {
        Source::Formula(formula) if is_time && column != "Pct of Peak" => {
            evaluator.figure(formula).map(|time| time / time_unit.nanoseconds).into()
        }
        Source::Formula(formula) => evaluator.figure(formula).into(),
        Source::Label(label) => Cell::from(&**label),
        Source::Unit => Cell::from(unit),
    };
    Row {
        title: metric.title.replace(CHANNEL_MARK, &channel.to_string()),
        unit: unit.into(),
        description: metric.description.clone(),
        cells: metric.cells.iter().zip(columns).map(cell).collect(),
        ..Row::default()
    }
}

pub fn inputs(chosen: &Chosen, context: Context) -> HashMap<String, f64> {
    let mut formulas = HashMap::default();
    for term in chosen.iter().flat_map(|(_, metric)| metric.terms.iter().chain(metric.peak())) {
        term.expr.visit(&mut |part| match part {
            Expr::Term(term) => drop(formulas.insert(term.name.clone(), part)),
            Expr::Counter(counter) => drop(formulas.insert(input_key(counter), part)),
            _ => {}
        });
    }
    let formulas: Vec<_> = formulas.into_iter().collect();
    formulas
        .into_par_iter()
        .filter_map(|(key, formula)| Some((key, context.evaluator().figure(formula)?)))
        .collect()
}
