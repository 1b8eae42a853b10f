//! Each kernel's rate of operations against its operations for each byte.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rayon::prelude::*;

use super::{Cell, Context, Kernel, Role, Row, Table};
use crate::Catalog;
use crate::catalog::Roof;
use crate::formula::{Expr, Operator};
use crate::workload::column_key;

/// Unless it is asked for, a data type is shown for the kernels that do this much of their work in it.
const LEAST_SHARE: f64 = 0.1;
const MOST_MEASURED_OF_STATED: f64 = 1.3;

pub struct Roofline {
    /// In GB/s.
    pub memories: Vec<Ceiling>,
    pub data_types: Vec<DataType>,
}

pub struct Ceiling {
    pub name: String,
    pub rate: Option<f64>,
    /// Else it is the peak that follows from the specs.
    pub is_measured: bool,
    stated: Option<f64>,
}

pub struct DataType {
    pub name: String,
    /// In billions of operations a second, as all rates of operations are.
    pub pipes: Vec<Ceiling>,
    pub points: Vec<Point>,
}

pub struct Point {
    pub kernel: Kernel,
    pub rate: f64,
    /// The most that its own mix of the pipes allows.
    compute_roof: Option<f64>,
    /// Operations for each byte, at each of the memories that moved any.
    pub intensities: Vec<Option<f64>>,
}

pub fn formulas(catalog: &Catalog) -> impl Iterator<Item = &Expr> {
    let terms = catalog.memories.iter().chain(&catalog.pipes).map(|roof| &roof.term);
    terms.flat_map(|term| term.peak.iter().chain([term])).map(|term| &term.expr)
}

impl Ceiling {
    fn of(roof: &Roof, context: Context, measured: &HashMap<String, f64>) -> Self {
        let is_positive = |rate: &f64| *rate > 0.0;
        let column = roof.measured.as_ref().map(|column| column_key(column));
        let measured = column.and_then(|key| measured.get(&key).copied()).filter(is_positive);
        let stated = (roof.term.peak.as_ref())
            .and_then(|peak| context.evaluator().figure(&peak.expr))
            .filter(is_positive);
        Self {
            name: roof.term.title.clone(),
            rate: measured.or(stated),
            stated,
            is_measured: measured.is_some(),
        }
    }
}

/// Of those dispatches together.
fn rates(roofs: &[Roof], context: Context, rows: &[usize]) -> Vec<Option<f64>> {
    let rate =
        |roof: &Roof| Expr::Term(roof.term.clone()).apply(Operator::Divide, Expr::duration());
    roofs.iter().map(|roof| context.evaluator().total(&rate(roof), rows.iter().copied())).collect()
}

/// The ceiling that a kernel would meet first, if it did the same work in less time.
pub struct NearestRoof {
    pub kernel: Kernel,
    /// A level of memory, or `vector` or `matrix`.
    pub name: String,
    /// The least time that the ceiling allows, over the time that the kernel takes.
    pub share: f64,
}

pub(super) fn nearest(
    catalog: &Catalog,
    context: Context,
    kernels: &[(Kernel, Vec<usize>)],
    measured: &HashMap<String, f64>,
) -> Vec<NearestRoof> {
    let of_kernel = |(kernel, rows): &(Kernel, Vec<usize>)| {
        // The data types of one unit take turns, so their times add up.
        let mut shares = BTreeMap::<String, f64>::new();
        for roofs in [&catalog.memories, &catalog.pipes] {
            for (roof, rate) in roofs.iter().zip(rates(roofs, context, rows)) {
                let ceiling = Ceiling::of(roof, context, measured);
                if let Some((rate, most)) = rate.zip(ceiling.rate) {
                    *shares.entry(ceiling.name).or_default() += rate / most;
                }
            }
        }
        let (name, share) = shares.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(NearestRoof { kernel: kernel.clone(), name, share })
    };
    kernels.par_iter().filter_map(of_kernel).collect()
}

impl Roofline {
    /// `None` if no kernel has operations to show.
    pub(super) fn new(
        catalog: &Catalog,
        context: Context,
        kernels: &[(Kernel, Vec<usize>)],
        measured: &HashMap<String, f64>,
    ) -> Option<Self> {
        let ceiling = |roof: &Roof| Ceiling::of(roof, context, measured);
        let work: Vec<_> = kernels
            .par_iter()
            .map(|(kernel, rows)| {
                (
                    kernel,
                    rates(&catalog.pipes, context, rows),
                    rates(&catalog.memories, context, rows),
                )
            })
            .collect();

        let (asked, mut data_types, mut first) = (context.request.data_types, Vec::new(), 0);
        for pipes in catalog.pipes.chunk_by(|a, b| a.term.name == b.term.name) {
            let (name, places) = (&pipes[0].term.name, first..first + pipes.len());
            first = places.end;
            let pipes: Vec<_> = pipes.iter().map(ceiling).collect();
            let point =
                |(kernel, operations, bytes): &(&Kernel, Vec<Option<f64>>, Vec<Option<f64>>)| {
                    let own: Vec<f64> =
                        operations[places.clone()].iter().copied().collect::<Option<_>>()?;
                    let (rate, all) =
                        (own.iter().sum::<f64>(), operations.iter().flatten().sum::<f64>());
                    let is_shown = if asked.is_empty() {
                        rate >= all * LEAST_SHARE
                    } else {
                        asked.contains(name)
                    };
                    let used = own.iter().zip(&pipes).filter(|(rate, _)| **rate > 0.0);
                    let load: Option<f64> = used.map(|(rate, pipe)| Some(rate / pipe.rate?)).sum();
                    let intensity = |bytes: &Option<f64>| {
                        bytes.filter(|&bytes| bytes > 0.0).map(|bytes| rate / bytes)
                    };
                    (is_shown && rate > 0.0).then(|| Point {
                        kernel: (*kernel).clone(),
                        rate,
                        compute_roof: load.map(|load| rate / load),
                        intensities: bytes.iter().map(intensity).collect(),
                    })
                };
            let points: Vec<_> = work.iter().filter_map(point).collect();
            data_types.extend((!points.is_empty()).then(|| DataType {
                name: name.clone(),
                pipes,
                points,
            }));
        }
        (!data_types.is_empty())
            .then(|| Self { memories: catalog.memories.iter().map(ceiling).collect(), data_types })
    }

    pub(super) fn doubts(&self) -> impl Iterator<Item = String> {
        self.memories.iter().filter_map(|Ceiling { name, rate, stated, .. }| {
            let (rate, stated) = rate.zip(*stated)?;
            (rate > MOST_MEASURED_OF_STATED * stated).then(|| {
                format!(
                    "roofline.csv gives {name} {rate:.0} GB/s, where the specs allow {stated:.0}. Either it is from another GPU, or a spec needs --specs-correction"
                )
            })
        })
    }

    /// The most that the point could reach, if only that memory and the pipes held it back.
    fn roof(&self, point: &Point, memory: usize) -> Option<f64> {
        Some((point.intensities[memory]? * self.memories[memory].rate?).min(point.compute_roof?))
    }

    pub(super) fn fill(&self, table: &mut Table) {
        table.add_columns(Role::Label, ["Kernel", "Type", "Level"]);
        table.add_columns(Role::Figure, ["Ops/Byte", "GOP/s", "Roof", "Pct of Roof"]);
        table.add_columns(Role::Label, ["Kernel_Name"]);
        for (data_type, point) in
            self.data_types.iter().flat_map(|it| it.points.iter().map(move |point| (it, point)))
        {
            for (index, memory) in self.memories.iter().enumerate() {
                let roof = self.roof(point, index);
                let labels = [
                    Cell::Whole(point.kernel.index as u64),
                    Cell::from(&*data_type.name),
                    Cell::from(&*memory.name),
                ];
                let figures = [
                    point.intensities[index],
                    Some(point.rate),
                    roof,
                    roof.map(|roof| 100.0 * point.rate / roof),
                ];
                let cells = labels
                    .into_iter()
                    .chain(figures.map(Cell::from))
                    .chain([Cell::Text(point.kernel.name.clone())]);
                table.rows.push(Row {
                    id: table.rows.len().to_string(),
                    cells: cells.collect(),
                    ..Row::default()
                });
            }
        }
    }
}
