//! The report as JSON, and as CSV with a row for each cell.

use anyhow::Result;
use longpole_metrics::catalog::Contents;
use longpole_metrics::report::{Ceiling, Cell, Report, Role, Roofline, Row, Run, Table, Verdict};
use serde_json::{Value, json};

use crate::print::{self, Format, inert};

pub fn report(report: &Report, format: Format, wants_specs: bool) -> Result<String> {
    match format {
        Format::Json => print::json_text(&whole(report)),
        _ => {
            let tables = report.tables.iter().filter(|table| {
                (table.contents == Contents::Specs) == wants_specs && has_value(table)
            });
            print::csv_text(
                &["table_id", "metric_id", "table", "metric", "column", "value", "unit"],
                tables.flat_map(cells),
            )
        }
    }
}

/// In rocprof-compute's long form, a column called `Units` is a value like any other.
fn has_value(table: &Table) -> bool {
    let has_number = |row: &Row| row.cells.iter().any(|cell| cell.number().is_some());
    !table.is_empty() || table.place("Units").is_some() || table.rows.iter().any(has_number)
}

fn cells(table: &Table) -> impl Iterator<Item = [String; 7]> {
    let has_unit = table.place("Unit").is_some();
    table.rows.iter().flat_map(move |row| {
        row.cells.iter().zip(&table.columns).filter(|(_, column)| column.title != "Unit").map(
            move |(cell, column)| {
                let value = match cell {
                    Cell::Empty => String::new(),
                    Cell::Number(number) => number.to_string(),
                    Cell::Whole(number) => number.to_string(),
                    Cell::Text(text) => inert(text).into(),
                };
                let unit = if column.role == Role::Change {
                    "%"
                } else if has_unit {
                    &row.unit
                } else {
                    ""
                };
                let [table_id, id, table, title, column, unit] =
                    [&table.id, &row.id, &table.title, &row.title, &column.title, unit]
                        .map(|text| inert(text).into());
                [table_id, id, table, title, column, value, unit]
            },
        )
    })
}

pub(super) fn whole(report: &Report) -> Value {
    json!({
        "workloads": report.runs.iter().map(run).collect::<Value>(),
        "tables": report.tables.iter().filter(|table| !table.is_empty()).map(table).collect::<Value>(),
        "roofline": report.roofline.as_ref().map(roofline),
        "warnings": report.warnings,
    })
}

fn run(run: &Run) -> Value {
    json!({
        "path": run.path.display().to_string(),
        "architecture": run.specs.architecture(),
        "dispatches": run.dispatches,
        "assumed_correction": run.assumed,
        "verdicts": run.verdicts.iter().map(verdict).collect::<Value>(),
    })
}

fn verdict(verdict: &Verdict) -> Value {
    let figures = verdict
        .figures
        .iter()
        .map(|it| json!({"name": it.name, "title": it.title, "value": it.value, "unit": it.unit}));
    json!({
        "kernel": verdict.kernel.index,
        "name": verdict.kernel.name,
        "bound": verdict.bound,
        "title": verdict.title,
        "figures": figures.collect::<Value>(),
        "advice": verdict.advice,
        "unchecked": verdict.unchecked,
    })
}

fn table(table: &Table) -> Value {
    let value = |cell: &Cell| match cell {
        Cell::Empty => Value::Null,
        Cell::Number(number) => json!(number),
        Cell::Whole(number) => json!(number),
        Cell::Text(text) => json!(text),
    };
    let row = |row: &Row| {
        let cells =
            row.cells.iter().zip(&table.columns).filter(|(_, column)| column.role != Role::Unit);
        let values: Value = cells.map(|(cell, column)| (&column.title, value(cell))).collect();
        let name = Some(&row.name).filter(|_| table.name_header.is_some());
        json!({"id": row.id, "name": name, "title": name.map(|_| &row.title), "unit": row.unit, "values": values})
    };
    json!({"id": table.id, "name": table.name, "title": table.title, "rows": table.rows.iter().map(row).collect::<Value>()})
}

/// The points are in table 4.1.
fn roofline(roofline: &Roofline) -> Value {
    let ceilings = |all: &[Ceiling]| {
        all.iter()
            .map(|it| json!({"name": it.name, "rate": it.rate, "measured": it.is_measured}))
            .collect::<Value>()
    };
    let data_types =
        roofline.data_types.iter().map(|it| json!({"name": it.name, "pipes": ceilings(&it.pipes)}));
    json!({"memories": ceilings(&roofline.memories), "data_types": data_types.collect::<Value>()})
}
