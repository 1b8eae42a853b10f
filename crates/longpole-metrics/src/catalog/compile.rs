//! Builds panels, roofs and verdicts from the items of `.metrics` files.

use std::sync::Arc;

use super::notation::{Item, Kind, SEE_THE_MANUAL};
use super::scope::Scope;
use super::{Bound, CHANNEL_MARK, Catalog, Contents, Metric, Panel, Roof, Source, Table};
use crate::Error;
use crate::formula::{Channel, Counter, Expr, Operator, Statistic, Term};

const USUAL_COLUMNS: [&str; 4] = ["Avg", "Min", "Max", "Unit"];

/// The first `built_in` of the items are ours.
pub fn catalog(
    architecture: &str,
    items: &[Item],
    built_in: usize,
    scope: &mut Scope,
) -> Result<Catalog, Error> {
    let (panels, terms, memories, pipes, bounds) = Default::default();
    let mut catalog =
        Catalog { architecture: architecture.into(), panels, terms, memories, pipes, bounds };
    let mut open_table = None;
    for (index, item) in items.iter().enumerate() {
        if index == built_in {
            scope.leave_built_in();
        }
        let misplaced = |outer| {
            item.place.error(
                format!("no {outer} comes before {} in this file", item.name),
                SEE_THE_MANUAL,
            )
        };
        let is_same_file = |other: &&Item| other.place.path == item.place.path;
        let title = item.value("title").unwrap_or(&item.name).to_string();
        match item.kind {
            Kind::Hardware => {}
            Kind::Spec | Kind::Term => drop(scope.term(&item.name, &item.place)?),
            Kind::Panel => {
                let (id, name, is_users) = (item.number, item.name.clone(), index >= built_in);
                catalog.panels.push(Panel { id, name, title, tables: Vec::new(), is_users });
                open_table = None;
            }
            Kind::Table => {
                let panel =
                    catalog.panels.last_mut().filter(|panel| panel.is_users == (index >= built_in));
                let panel = panel.ok_or_else(|| misplaced("panel"))?;
                panel.tables.push(Table {
                    id: format!("{}.{}", panel.id, item.number),
                    title,
                    ..table(item)?
                });
                open_table = Some(item);
            }
            Kind::Metric => {
                let table = catalog.panels.last_mut().and_then(|panel| panel.tables.last_mut());
                let (table, heading) =
                    table.zip(open_table.filter(is_same_file)).ok_or_else(|| misplaced("table"))?;
                let term = scope.term(&item.name, &item.place)?;
                if item.is_listed && heading.is_listed {
                    add_metric(table, heading, item, term)?;
                }
            }
            Kind::Memory | Kind::Pipe => {
                let roof = Roof {
                    term: scope.define(item)?,
                    measured: item.value("measured").map(String::from),
                };
                let roofs = if item.kind == Kind::Memory {
                    &mut catalog.memories
                } else {
                    &mut catalog.pipes
                };
                roofs.extend((item.is_listed && !roof.term.is_unavailable()).then_some(roof));
            }
            Kind::Bound => {
                let place = item.setting("figures").map_or(&item.place, |figures| &figures.place);
                let figures = item.list("figures").into_iter().map(|name| scope.term(name, place));
                let bound = Bound {
                    figures: figures.collect::<Result<_, _>>()?,
                    term: scope.define(item)?,
                };
                // The user's come before ours, since the first that holds is the verdict.
                let users = items[built_in.min(index)..index]
                    .iter()
                    .filter(|item| item.kind == Kind::Bound && item.is_listed);
                let place = if index < built_in { catalog.bounds.len() } else { users.count() };
                if item.is_listed {
                    catalog.bounds.insert(place, bound);
                }
            }
        }
    }
    Ok(catalog)
}

fn table(item: &Item) -> Result<Table, Error> {
    let holds = item.value("holds").unwrap_or("metrics");
    let contents = match holds {
        "metrics" | "channels" => Contents::Metrics,
        "chart" => Contents::Chart,
        "kernels" => Contents::Kernels,
        "dispatches" => Contents::Dispatches,
        "specs" => Contents::Specs,
        "roofline" => Contents::Roofline,
        "pc_samples" => Contents::PcSamples,
        "counters" => Contents::Counters,
        other => {
            return Err(item.place.error(format!("a table cannot hold '{other}'"), SEE_THE_MANUAL));
        }
    };
    let has_channels = holds == "channels";
    let stated = item.list("columns");
    let columns = if stated.is_empty() && !has_channels { &USUAL_COLUMNS[..] } else { &stated };
    Ok(Table {
        name: item.name.clone(),
        description: item.description.clone(),
        file: item.value("file").map(String::from),
        contents,
        name_header: if has_channels { "Channel" } else { "Metric" }.into(),
        columns: columns.iter().map(|&column| column.into()).collect(),
        channels: has_channels.then(|| Expr::Spec("total_l2_chan".into())),
        ..Table::default()
    })
}

fn add_metric(
    table: &mut Table,
    heading: &Item,
    item: &Item,
    term: Arc<Term>,
) -> Result<(), Error> {
    let is_per_channel = |counter: &&Counter| counter.channel == Some(Channel::Current);
    if !table.has_channels() && term.counters().iter().any(is_per_channel) {
        let cause = format!("{} uses [channel], but its table has no row for each", item.name);
        return Err(item
            .place
            .error(cause, "Give the table `holds channels`, or write [all] or a number"));
    }
    let mut metric = Metric {
        id: format!("{}.{}", table.id, table.metrics.len()),
        name: term.name.clone(),
        title: if table.has_channels() { CHANNEL_MARK } else { &term.title }.into(),
        unit: if table.columns.iter().any(|column| is_unit_column(column)) {
            &term.unit
        } else {
            ""
        }
        .into(),
        description: term.description.clone(),
        terms: vec![term.clone()],
        cells: Vec::new(),
    };
    let formula = Arc::new(Expr::Term(term.clone()));
    // In a table of channels with no columns of its own, each metric is a column.
    if table.has_channels() && heading.value("columns").is_none() {
        if table.metrics.is_empty() {
            let (name, description) = (table.name.clone(), table.description.clone());
            table.metrics.push(Metric { name, description, terms: Vec::new(), ..metric });
        }
        table.columns.push(term.title.clone());
        table.metrics[0].cells.push(Source::Formula(Expr::Statistic(Statistic::Mean, formula)));
        table.metrics[0].terms.push(term);
        return Ok(());
    }
    let mut labels = item.list("labels").into_iter();
    for column in &table.columns {
        let label = || labels.next().map(|label| Source::Label(label.into()));
        let cell = cell(column, &formula, term.peak.as_ref()).or_else(label);
        let cause = || format!("{} has no label for the column {column}", item.name);
        metric.cells.push(cell.ok_or_else(|| item.place.error(cause(), SEE_THE_MANUAL))?);
    }
    table.metrics.push(metric);
    Ok(())
}

pub fn is_unit_column(column: &str) -> bool {
    ["Unit", "Units"].contains(&column)
}

/// What a column of that title shows of a formula.
pub fn cell(column: &str, formula: &Arc<Expr>, peak: Option<&Arc<Term>>) -> Option<Source> {
    let of = |statistic| Expr::Statistic(statistic, formula.clone());
    let peak = || peak.cloned().map_or(Expr::NONE, Expr::Term);
    Some(Source::Formula(match column {
        "Avg" => of(Statistic::Mean),
        "Min" => of(Statistic::Min),
        "Max" => of(Statistic::Max),
        "Q1" => of(Statistic::Quantile(0.25)),
        "Median" => of(Statistic::Quantile(0.5)),
        "Q3" => of(Statistic::Quantile(0.75)),
        "Std Dev" => of(Statistic::StdDev),
        "Value" => of(Statistic::Mean).apply(Operator::Round, Expr::Number(0.0)),
        "Peak" => peak(),
        "Pct of Peak" => of(Statistic::Mean)
            .apply(Operator::Multiply, Expr::Number(100.0))
            .apply(Operator::Divide, peak()),
        _ => return is_unit_column(column).then_some(Source::Unit),
    }))
}
