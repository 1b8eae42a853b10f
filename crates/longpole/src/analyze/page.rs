//! What the page needs beside the JSON report.

use longpole_metrics::Catalog;
use longpole_metrics::catalog::{Contents, Metric, Per};
use longpole_metrics::report::{Point, Report};
use serde_json::{Value, json};

use super::memory_chart::Chart;

/// Of the dispatches and the samples.
const MOST_ROWS: usize = 1000;

pub fn report(mut report: Report, per: Per) -> Value {
    report.tables.iter_mut().for_each(|table| table.rows.truncate(MOST_ROWS));
    report.tables.retain(|table| !table.is_empty());
    let mut whole = super::json::whole(&report);
    for (place, table) in report.tables.iter().enumerate() {
        whole["tables"][place]["panel"] = json!(format!("{}. {}", table.panel.0, table.panel.1));
        if table.contents == Contents::Chart {
            whole["chart"] = json!(Chart::of(table, per));
        }
    }
    for (place, run) in report.runs.iter().enumerate() {
        whole["workloads"][place]["gpu"] = json!(run.specs.text("gpu_model"));
        for (at, verdict) in run.verdicts.iter().enumerate() {
            whole["workloads"][place]["verdicts"][at]["share"] = json!(verdict.kernel.share);
        }
    }
    for (place, data_type) in report.roofline.iter().flat_map(|it| &it.data_types).enumerate() {
        let point = |it: &Point| json!({"kernel": it.kernel.index, "name": it.kernel.name, "rate": it.rate, "intensities": it.intensities});
        whole["roofline"]["data_types"][place]["points"] =
            data_type.points.iter().map(point).collect();
    }
    whole
}

/// By each metric's id.
pub fn formulas(catalog: &Catalog) -> Value {
    let metrics = catalog.tables().flat_map(|table| &table.metrics);
    let explain = |metric: &Metric| {
        let formulas = Vec::from_iter(metric.terms.iter().map(|term| &term.text));
        let peak = metric.peak().map(|peak| &peak.text);
        (
            metric.id.clone(),
            json!({"meaning": metric.description, "formulas": formulas, "peak": peak}),
        )
    };
    metrics.map(explain).collect()
}
