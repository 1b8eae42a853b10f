//! `--explain` and `-g`: what a metric means, and how its value came about.

use std::sync::Arc;

use anyhow::{Result, bail};
use longpole_metrics::Catalog;
use longpole_metrics::catalog::{Metric, Selection, Table};
use longpole_metrics::formula::Term;
use longpole_metrics::report::{Report, Role, input_key};
use serde::Serialize;

use super::numbers::fixed;
use super::{Look, listings};
use crate::print::{self, Format};

/// This is the JSON too.
#[derive(Default, Serialize)]
struct Explanation {
    id: Option<String>,
    name: String,
    title: String,
    architecture: String,
    unit: String,
    meaning: String,
    /// That of its table.
    background: String,
    formulas: Vec<Formula>,
    /// The terms, specs and counters that the formulas and the peak are made of.
    inputs: Vec<Formula>,
    peak: Option<Formula>,
    /// The names among `inputs` that the peak is made of.
    peak_inputs: Vec<String>,
    result: Vec<Formula>,
}

#[derive(Clone, Default, Serialize)]
struct Formula {
    name: String,
    formula: Option<String>,
    description: String,
    /// The mean over the dispatches, if there is a workload and it has one.
    value: Option<f64>,
}

pub fn all(
    catalog: &Catalog,
    words: &[String],
    report: Option<&Report>,
    look: &Look,
) -> Result<String> {
    let mut explanations = Vec::new();
    for word in words {
        let metrics = Selection(vec![word.clone()]).metrics(catalog);
        explanations.extend(
            metrics.iter().map(|(table, metric)| of_metric(catalog, table, metric, report)),
        );
        if !metrics.is_empty() {
            continue;
        }
        let terms =
            catalog.term(word).map_or_else(|| catalog.terms_behind(word), |term| vec![term]);
        if terms.is_empty() {
            bail!(
                "{} has no metric, term or spec called {word}. `longpole analyze --arch {0} --dependency` lists the metrics, with their counters",
                catalog.architecture
            );
        }
        explanations.extend(terms.into_iter().map(|term| Explanation {
            name: term.name.clone(),
            title: term.title.clone(),
            unit: term.unit.clone(),
            meaning: term.description.clone(),
            ..of_terms(catalog, std::slice::from_ref(term), None)
        }));
    }
    match look.format {
        Format::Json => print::json_text(&explanations),
        Format::Text => Ok(explanations
            .iter()
            .map(|one| one.text(report.is_some(), look))
            .collect::<Vec<_>>()
            .join("\n")),
        Format::Csv => bail!("an explanation is no table. Give --format text or json"),
    }
}

/// Without the descriptions.
pub fn workings(catalog: &Catalog, selection: &Selection, report: &Report, look: &Look) -> String {
    let working = |(table, metric)| {
        let mut explanation = of_metric(catalog, table, metric, Some(report));
        (explanation.meaning, explanation.background) = Default::default();
        explanation.inputs.iter_mut().for_each(|input| input.description.clear());
        format!("\n{}", explanation.text(true, look))
    };
    let is_shown =
        |(table, _): &(&Table, &Metric)| report.tables.iter().any(|shown| shown.id == table.id);
    selection.metrics(catalog).into_iter().filter(is_shown).map(working).collect()
}

fn of_metric(
    catalog: &Catalog,
    table: &Table,
    metric: &Metric,
    report: Option<&Report>,
) -> Explanation {
    let shown =
        report.into_iter().flat_map(|report| &report.tables).filter(|shown| shown.id == table.id);
    let result = shown.flat_map(|shown| {
        let cells = shown
            .rows
            .iter()
            .filter(|row| row.id == metric.id)
            .flat_map(|row| row.cells.iter().zip(&shown.columns));
        let figures = cells.filter(|(_, column)| column.role == Role::Figure);
        figures.map(|(cell, column)| Formula {
            name: column.title.clone(),
            value: cell.number(),
            ..Formula::default()
        })
    });
    Explanation {
        id: Some(metric.id.clone()),
        name: metric.name.clone(),
        title: listings::title(table, metric).to_string()
            + if table.has_channels() && report.is_some() { ", channel 0" } else { "" },
        unit: metric.unit.clone(),
        meaning: metric.description.clone(),
        background: table.description.clone(),
        result: result.collect(),
        ..of_terms(catalog, &metric.terms, report)
    }
}

fn of_terms(catalog: &Catalog, terms: &[Arc<Term>], report: Option<&Report>) -> Explanation {
    let value = |key: &str| report.and_then(|report| report.inputs.get(key)).copied();
    let formula = |term: &Term| Formula {
        name: term.name.clone(),
        formula: Some(if term.is_unavailable() {
            format!("{}: {} lacks the counters for it", term.text, catalog.architecture)
        } else {
            term.text.clone()
        }),
        ..Formula::default()
    };
    let peak = terms.first().and_then(|term| term.peak.as_ref());
    let mut inputs = Vec::<Formula>::new();
    let mut add = |input: Formula| {
        if inputs.iter().all(|known| known.name != input.name) {
            inputs.push(Formula { value: value(&input.name), ..input });
        }
    };
    for part in terms.iter().chain(peak).flat_map(|term| term.parts()) {
        let origin = match report.map(|report| &report.runs[0].specs) {
            _ if !part.is_spec() => String::new(),
            Some(specs) if specs.corrected.contains(&part.name) => {
                " From --specs-correction.".into()
            }
            specs => format!(
                " From {}.",
                specs.and_then(|specs| specs.place.as_ref()).map_or(
                    "the workload's description of its GPU".into(),
                    |place| place.path.display().to_string()
                )
            ),
        };
        let text = formula(part).formula.filter(|_| !part.is_spec());
        add(Formula {
            formula: text,
            description: part.description.clone() + &origin,
            ..formula(part)
        });
    }
    for counter in terms.iter().flat_map(|term| term.counters()) {
        let description = match (&*counter.name, &counter.level) {
            ("duration", _) => "Of a dispatch, in nanoseconds.".into(),
            (_, Some(level)) => format!("From the pass that collected {level}."),
            _ => String::new(),
        };
        add(Formula { name: input_key(counter), description, ..Formula::default() });
    }
    // A term that is only another's name has that one's description.
    for place in 1..inputs.len() {
        if inputs[place - 1].formula.as_ref() == Some(&inputs[place].name)
            && inputs[place - 1].description == inputs[place].description
        {
            inputs[place - 1].description.clear();
        }
    }
    Explanation {
        architecture: catalog.architecture.clone(),
        formulas: terms.iter().map(|term| formula(term)).collect(),
        inputs,
        peak: peak.map(|peak| formula(peak)),
        peak_inputs: peak
            .iter()
            .flat_map(|peak| peak.parts())
            .map(|part| part.name.clone())
            .collect(),
        ..Explanation::default()
    }
}

impl Explanation {
    fn text(&self, has_values: bool, look: &Look) -> String {
        let screen = look.screen;
        let number = |value: Option<f64>| {
            value.map_or("no value".into(), |value| {
                fixed(value, if value.fract() == 0.0 { 0 } else { look.decimals })
            })
        };
        let line = |input: &Formula| {
            let formula =
                input.formula.as_ref().map(|formula| format!(" = {formula}")).unwrap_or_default();
            let value = if has_values && !self.result.is_empty() {
                format!("  [{}]", number(input.value))
            } else {
                String::new()
            };
            let description = if input.description.is_empty() {
                String::new()
            } else {
                screen.hanging("        ", input.description.trim())
            };
            screen.hanging("    ", &format!("{}{formula}{value}", input.name)) + &description
        };
        let section = |label: &str, text: &str| {
            if text.is_empty() {
                String::new()
            } else {
                screen.hanging(&format!("  {label:9}"), text)
            }
        };
        let id = self.id.as_ref().map(|id| format!("{id} ")).unwrap_or_default();
        let mut text = screen
            .heading(&format!("{id}{} ({}, on {})", self.title, self.name, self.architecture));
        text += &section("Meaning:", &self.meaning);
        text += &section("Table:", &self.background);
        text += &section("Unit:", &self.unit);
        for Formula { name, formula, .. } in &self.formulas {
            let name = if self.formulas.len() > 1 { format!("{name} = ") } else { String::new() };
            text += &section("Formula:", &(name + formula.as_deref().unwrap_or_default()));
        }
        let (of_peak, own): (Vec<_>, Vec<_>) =
            self.inputs.iter().partition(|input| self.peak_inputs.contains(&input.name));
        if !own.is_empty() {
            text += if has_values && !self.result.is_empty() {
                "  Inputs, with their means over the dispatches:\n"
            } else {
                "  Inputs:\n"
            };
            text.extend(own.into_iter().map(line));
        }
        if let Some(formula) = self.peak.as_ref().and_then(|peak| peak.formula.as_ref()) {
            text += &section(
                "Peak:",
                &format!(
                    "{formula}{}",
                    if of_peak.is_empty() {
                        ", the most that it can be"
                    } else {
                        ", from the GPU's specs:"
                    }
                ),
            );
            text.extend(of_peak.into_iter().map(line));
        }
        let figures: Vec<_> = self
            .result
            .iter()
            .map(|figure| format!("{} {}", figure.name, number(figure.value)))
            .collect();
        text + &section("Result:", &figures.join(", "))
    }
}
