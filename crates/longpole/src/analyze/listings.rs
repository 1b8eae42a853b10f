//! Lists of metrics, of their counters, and of nodes.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use longpole_metrics::Catalog;
use longpole_metrics::catalog::{Metric, Selection, Table};
use longpole_metrics::report::{Report, input_key};
use serde_json::Value;

use super::Look;
use super::grid::Grid;
use crate::print::{self, Format};

/// Text shows the first `shown` columns.
fn list(keys: &[&str], shown: usize, rows: Vec<Vec<String>>, look: &Look) -> Result<String> {
    let each = |change: fn(&str) -> String, count| {
        rows.iter()
            .map(move |row| row.iter().take(count).map(|cell| change(cell)).collect::<Vec<_>>())
    };
    match look.format {
        Format::Text => Ok(Grid::of_texts(&keys[..shown], each(print::printable, shown).collect())
            .render(look.screen)),
        Format::Csv => print::csv_text(keys, each(|cell| print::inert(cell).into(), keys.len())),
        Format::Json => print::json_text(
            &rows
                .iter()
                .map(|row| keys.iter().copied().zip(row.clone()).collect::<Value>())
                .collect::<Value>(),
        ),
    }
}

pub fn nodes(names: &[String], look: &Look) -> Result<String> {
    list(&["node"], 1, names.iter().map(|name| vec![name.clone()]).collect(), look)
}

/// A table of channels counts as one metric.
pub fn title<'a>(table: &'a Table, metric: &'a Metric) -> &'a str {
    if table.has_channels() { &table.title } else { &metric.title }
}

pub fn metrics(catalog: &Catalog, selection: &Selection, look: &Look) -> Result<String> {
    let row = |cells: [&str; 5]| Vec::from(cells.map(String::from));
    let (chosen, mut rows) = (selection.metrics(catalog), Vec::new());
    for panel in &catalog.panels {
        let mut heading = Some(row([&panel.id.to_string(), &panel.title, &panel.name, "", ""]));
        for table in &panel.tables {
            let own = chosen.iter().filter(|(of, _)| std::ptr::eq(*of, table));
            let own: Vec<_> = own
                .map(|(_, it)| row([&it.id, title(table, it), &it.name, &it.unit, &it.description]))
                .collect();
            if !own.is_empty() || selection.has_table(panel, table) {
                rows.extend(heading.take());
                rows.push(row([&table.id, &table.title, &table.name, "", &table.description]));
                rows.extend(own);
            }
        }
    }
    if rows.is_empty() && !selection.0.is_empty() {
        bail!(
            "-b {} has no panel, table or metric to list. Leave it out to see all",
            selection.0.join(" ")
        );
    }
    list(
        &["id", "title", "name", "unit", "description"],
        if look.has_descriptions { 5 } else { 3 },
        rows,
        look,
    )
}

/// With a report, only those that it lacks.
fn counters(metric: &Metric, lacking_in: Option<&Report>) -> BTreeSet<String> {
    let counted = metric.counters().into_iter().filter(|counter| counter.block().is_some());
    counted
        .filter(|counter| {
            lacking_in.is_none_or(|report| !report.inputs.contains_key(&input_key(counter)))
        })
        .map(|counter| counter.label())
        .collect()
}

pub fn dependencies(
    catalog: &Catalog,
    selection: &Selection,
    report: Option<&Report>,
    look: &Look,
) -> Result<String> {
    let is_in_report = |(table, _): &(&Table, &Metric)| {
        report.is_none_or(|report| report.tables.iter().any(|shown| shown.id == table.id))
    };
    let row = |(table, metric): (&Table, &Metric)| {
        let lacking = report.map(|_| counters(metric, report)).unwrap_or_default();
        let is_text = matches!(look.format, Format::Text);
        let marked = |counter: String| {
            if is_text && lacking.contains(&counter) { counter + "(missing)" } else { counter }
        };
        let needed: Vec<_> = counters(metric, None).into_iter().map(marked).collect();
        vec![
            metric.id.clone(),
            title(table, metric).into(),
            needed.join(" "),
            Vec::from_iter(lacking).join(" "),
            metric.name.clone(),
        ]
    };
    let mut rows: Vec<_> =
        selection.metrics(catalog).into_iter().filter(is_in_report).map(row).collect();
    for word in &selection.0 {
        rows.extend(catalog.terms_behind(word).into_iter().map(|term| {
            let needed: BTreeSet<_> = term.counters().iter().map(|it| it.label()).collect();
            let needed = Vec::from_iter(needed).join(" ");
            vec![word.clone(), term.title.clone(), needed, String::new(), term.name.clone()]
        }));
    }
    if rows.is_empty() && !selection.0.is_empty() {
        bail!(
            "-b {} chooses no metric. `--list-metrics {}` lists the ids and names",
            selection.0.join(" "),
            catalog.architecture
        );
    }
    list(&["id", "title", "counters", "missing", "name"], 3, rows, look)
}

pub fn not_collected(catalog: &Catalog, report: &Report) -> Option<String> {
    let rows = |table: &Table| {
        report
            .tables
            .iter()
            .filter(|shown| shown.id == table.id)
            .flat_map(|shown| &shown.rows)
            .map(|row| &row.id)
            .collect::<Vec<_>>()
    };
    let shown = catalog.tables().flat_map(|table| {
        let ids = rows(table);
        table.metrics.iter().filter(move |metric| ids.contains(&&metric.id))
    });
    let lacking: BTreeSet<_> = shown.flat_map(|metric| counters(metric, Some(report))).collect();
    (!lacking.is_empty())
        .then(|| format!("counters that were not collected: {}", Vec::from_iter(lacking).join(" ")))
}
