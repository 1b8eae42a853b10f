//! What bounds each kernel, by the catalog's rules.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::{Context, Kernel};
use crate::Catalog;
use crate::error::some_of;
use crate::formula::{Expr, Term};

pub struct Verdict {
    pub kernel: Kernel,
    /// `memory`, `compute`, `latency`, `occupancy`, `lds_conflicts`, `atomics`, or `unknown`.
    pub bound: String,
    pub title: String,
    pub figures: Vec<Figure>,
    pub advice: String,
    /// The bounds that come before this one, and that lacked the counters to be ruled out.
    pub unchecked: Vec<String>,
}

pub struct Figure {
    pub name: String,
    pub title: String,
    pub value: f64,
    pub unit: String,
}

pub fn formulas(catalog: &Catalog) -> impl Iterator<Item = &Expr> {
    catalog
        .bounds
        .iter()
        .flat_map(|bound| bound.figures.iter().chain([&bound.term]))
        .map(|term| &term.expr)
}

pub(super) fn of_each(
    catalog: &Catalog,
    context: Context,
    kernels: &[(Kernel, Vec<usize>)],
) -> Vec<Verdict> {
    if catalog.bounds.is_empty() {
        return Vec::new();
    }
    kernels.par_iter().map(|(kernel, rows)| verdict(catalog, context, kernel, rows)).collect()
}

fn verdict(catalog: &Catalog, context: Context, kernel: &Kernel, rows: &[usize]) -> Verdict {
    let mut evaluator = context.evaluator();
    let mut total = |term: &Term| evaluator.total(&term.expr, rows.iter().copied());
    let (kernel, mut unchecked) = (kernel.clone(), Vec::new());
    let is_timed = kernel.total.is_some_and(|time| time > 0.0);
    for bound in catalog.bounds.iter().filter(|_| is_timed) {
        match total(&bound.term) {
            None => unchecked.push(bound.term.title.clone()),
            Some(0.0) => {}
            Some(_) => {
                let figure = |term: &Term| {
                    Some(Figure {
                        name: term.name.clone(),
                        title: term.title.clone(),
                        value: total(term)?,
                        unit: term.unit.clone(),
                    })
                };
                let figures = bound.figures.iter().map(|term| &**term).filter_map(figure).collect();
                let Term { name, title, description, .. } = &*bound.term;
                return Verdict {
                    kernel,
                    bound: name.clone(),
                    title: title.clone(),
                    figures,
                    advice: description.clone(),
                    unchecked,
                };
            }
        }
    }
    let is_unknown = |spec| context.specs.positive(spec).is_none();
    let lacking: BTreeSet<_> = (catalog.bounds.iter().flat_map(|bound| bound.term.counters()))
        .filter(|counter| evaluator.columns(counter).is_empty())
        .map(|counter| &counter.name)
        .collect();
    let too_few = format!(
        "Too few counters were collected to tell: it lacks {}. `longpole profile -b verdict` collects them, if the GPU has them.",
        some_of(lacking)
    );
    let advice = match () {
        () if !is_timed => "It has no duration to measure its work against. See the warnings.",
        () if is_unknown("max_sclk") => {
            "The GPU's clock is not known. Give it with --specs-correction max_sclk:MHZ."
        }
        () if is_unknown("hbm_bw") => {
            "The memory's clock is not known. Give it with --specs-correction max_mclk:MHZ."
        }
        () => &too_few,
    };
    Verdict {
        kernel,
        bound: "unknown".into(),
        title: "of unknown bound".into(),
        figures: Vec::new(),
        advice: advice.into(),
        unchecked: Vec::new(),
    }
}
