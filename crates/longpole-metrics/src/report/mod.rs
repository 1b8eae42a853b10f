//! Evaluates a catalog on a workload.

mod checks;
mod compare;
mod filter;
mod kernel_names;
mod kernels;
mod lists;
mod metrics;
pub(crate) mod roofline;
mod table;
pub(crate) mod verdict;

use std::path::PathBuf;

use foldhash::HashMap;

pub use filter::{DispatchIds, Filter};
pub use kernels::Kernel;
pub use roofline::{Ceiling, DataType, NearestRoof, Point, Roofline};
pub use table::{Cell, Column, Role, Row, Table};
pub use verdict::{Figure, Verdict};

use crate::catalog::{self, Contents, Selection};
use crate::formula::{Aggregate, Counter, Evaluator};
use crate::workload::{Dispatches, Specs, Wanted};
use crate::{Catalog, Error, Workload};

/// What `--block` takes to show the verdicts beside a part of the report.
pub const VERDICTS: &str = "verdict";
pub const NO_ROOFLINE_WARNING: &str =
    "there is no roofline, since no kernel has both a duration and counted operations";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeUnit {
    pub name: &'static str,
    pub nanoseconds: f64,
}

pub struct Request<'a> {
    /// If it is empty, the workload's own holds.
    pub selection: &'a Selection,
    pub filter: Filter,
    pub aggregate: Aggregate,
    pub time_unit: TimeUnit,
    /// Levels below 5 demangle, and from 1 on keep one less than that many levels of template arguments.
    pub kernel_verbose: u32,
    /// That get a verdict and a place on the roofline.
    pub most_kernels: usize,
    /// Of the roofline. With none, those that the kernels mostly use.
    pub data_types: &'a [String],
    pub wants_inputs: bool,
    pub wants_nearest_roofs: bool,
}

pub struct Report {
    /// The baseline, and those that are compared with it.
    pub runs: Vec<Run>,
    pub tables: Vec<Table>,
    pub roofline: Option<Roofline>,
    /// The mean of each term by its name, and of each counter by [`input_key`], if that was asked for.
    pub inputs: HashMap<String, f64>,
    pub warnings: Vec<String>,
}

pub struct Run {
    pub path: PathBuf,
    pub specs: Specs,
    pub dispatches: usize,
    pub verdicts: Vec<Verdict>,
    /// Of the top kernels, if they and the roofline were asked for.
    pub nearest_roofs: Vec<NearestRoof>,
    /// What the verdicts and the roofline assume of a GPU whose specs are impossible, as `--specs-correction` takes it.
    pub assumed: Option<String>,
}

/// The dispatches that were chosen, and how to evaluate formulas on them.
#[derive(Clone, Copy)]
struct Context<'a> {
    dispatches: &'a Dispatches,
    specs: &'a Specs,
    request: &'a Request<'a>,
}

impl<'a> Context<'a> {
    fn evaluator(self) -> Evaluator<'a> {
        Evaluator::new(self.dispatches, self.specs, self.request.aggregate)
    }
}

pub fn input_key(counter: &Counter) -> String {
    match &counter.level {
        None => counter.label(),
        Some(level) => format!("{}@{level}", counter.label()),
    }
}

impl Report {
    pub fn new(
        workload: &mut Workload,
        catalog: &Catalog,
        request: &Request,
    ) -> Result<Self, Error> {
        checks::architecture(workload, catalog)?;
        let is_chosen = !request.selection.0.is_empty();
        let selection = match is_chosen {
            true => request.selection.clone(),
            false => Selection(workload.profiled_blocks.clone()),
        };
        // Panel 0 is always shown, and panel 1 unless the user chose.
        let shown: Vec<_> = catalog
            .tables_with_panels()
            .map(|(panel, table)| {
                (
                    panel,
                    table,
                    selection.has_table(panel, table) || panel.id <= u32::from(!is_chosen),
                )
            })
            .collect();
        let has_roofline = shown
            .iter()
            .any(|(_, table, is_whole)| *is_whole && table.contents == Contents::Roofline);
        let has_verdicts = !is_chosen || selection.has(VERDICTS);
        let chosen = selection.metrics(catalog);

        let mut formulas: Vec<_> =
            chosen.iter().flat_map(|(_, metric)| metric.formulas()).collect();
        formulas.extend(roofline::formulas(catalog).filter(|_| has_roofline));
        formulas.extend(verdict::formulas(catalog).filter(|_| has_verdicts));
        let mut wanted = Wanted::default();
        formulas
            .iter()
            .flat_map(|formula| formula.counters())
            .for_each(|counter| wanted.add(counter));
        let mut dispatches = workload.read(&wanted)?;
        kernel_names::shorten(&mut dispatches, request.kernel_verbose);

        request.filter.choose_dispatches(&mut dispatches, &workload.path)?;
        let (all_kernels, launches) = (kernels::by_time(&dispatches), dispatches.launches.clone());
        let marked =
            request.filter.choose_kernels(&mut dispatches, &all_kernels, &workload.path)?;
        let top = kernels::with_rows(&all_kernels, &dispatches, request.most_kernels);

        let ceilings = if has_roofline { workload.ceilings() } else { HashMap::default() };
        let context = Context { dispatches: &dispatches, specs: &workload.specs, request };
        let mut warnings = std::mem::take(&mut workload.warnings);
        let mended = checks::inputs(context, &formulas, &mut warnings);
        let sound =
            Context { specs: mended.as_ref().map_or(context.specs, |(specs, _)| specs), ..context };
        let roofline =
            has_roofline.then(|| Roofline::new(catalog, sound, &top, &ceilings)).flatten();
        warnings.extend(roofline.iter().flat_map(Roofline::doubts));
        let is_missed = has_roofline && roofline.is_none() && !selection.0.is_empty();
        warnings.extend(is_missed.then(|| NO_ROOFLINE_WARNING.into()));

        let mut tables = Vec::new();
        for (panel, table, is_whole) in shown {
            let mut filled = Table::new(panel, table);
            match &table.contents {
                Contents::Metrics | Contents::Chart => {
                    metrics::fill(&mut filled, table, &selection, is_whole, context)?
                }
                _ if !is_whole => {}
                Contents::Kernels => {
                    lists::kernels(&mut filled, &all_kernels, &marked, request.time_unit)
                }
                Contents::Dispatches => lists::dispatches(&mut filled, &launches),
                Contents::Specs => lists::specs(&mut filled, context.specs),
                Contents::Roofline => {
                    roofline.iter().for_each(|roofline| roofline.fill(&mut filled))
                }
                Contents::PcSamples => {
                    lists::pc_samples(&mut filled, workload, &all_kernels, &marked, &mut warnings)
                }
                Contents::Counters if workload.is_raw() => lists::counters(&mut filled, context),
                Contents::Counters => {}
                Contents::File(name) => {
                    lists::file(&mut filled, &workload.folder.join(name), &mut warnings)?
                }
            }
            tables.extend((!filled.rows.is_empty()).then_some(filled));
        }
        checks::results(&tables, &chosen, mended.is_some(), &mut warnings);
        checks::users_counters(catalog, &chosen, context, &mut warnings);

        let run = Run {
            path: workload.path.clone(),
            specs: workload.specs.clone(),
            dispatches: dispatches.len(),
            verdicts: if has_verdicts {
                verdict::of_each(catalog, sound, &top)
            } else {
                Vec::new()
            },
            nearest_roofs: roofline::nearest(
                catalog,
                sound,
                if has_roofline && request.wants_nearest_roofs { &top } else { &[] },
                &ceilings,
            ),
            assumed: mended.as_ref().map(|(_, correction)| correction.clone()),
        };
        let inputs = if request.wants_inputs {
            metrics::inputs(&chosen, context)
        } else {
            HashMap::default()
        };
        Ok(Self { runs: vec![run], tables, roofline, inputs, warnings })
    }
}

type Chosen<'a> = [(&'a catalog::Table, &'a catalog::Metric)];
