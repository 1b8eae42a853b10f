//! A call tree's rows as text, JSON or CSV.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use longpole_analysis::call_tree::{Costs, Frame, Row, Shape};
use longpole_trace::{NameId, Trace};
use serde::Serialize;

use super::{Source, title};
use crate::print::{self, Format, Screen, Table, duration, percent};

/// Deeper rows get their depth as a number.
const DEEPEST_INDENT: usize = 24;

pub struct Listing<'a> {
    pub trace: &'a Trace,
    pub rows: Vec<Row>,
    pub sources: HashMap<NameId, String>,
    pub total: Costs,
    pub source: Source,
    pub shape: Shape,
    pub least_percent: f64,
}

#[derive(Default, Serialize)]
struct Record<'a> {
    id: usize,
    parent: Option<usize>,
    depth: usize,
    name: String,
    domain: Option<&'a str>,
    scope: Option<String>,
    source: Option<String>,
    calls: Option<u64>,
    samples: Option<u64>,
    inclusive_ns: u64,
    self_ns: u64,
    off_cpu_ns: Option<u64>,
    gpu_ns: Option<u64>,
    min_ns: Option<u64>,
    max_ns: Option<u64>,
    mean_ns: Option<f64>,
    stddev_ns: Option<f64>,
    rank_min_ns: Option<u64>,
    rank_mean_ns: Option<f64>,
    rank_max_ns: Option<u64>,
    slowest_rank: Option<u32>,
}

type Column = (&'static str, fn(&Record) -> Option<String>);

fn time(ns: u64) -> Option<String> {
    (ns > 0).then(|| duration(ns as f64))
}

/// A narrow screen loses them from the end. One that no row has is left out.
const COLUMNS: [Column; 14] = [
    ("inclusive", |it| time(it.inclusive_ns)),
    ("self", |it| time(it.self_ns)),
    ("GPU", |it| time(it.gpu_ns?)),
    ("off CPU", |it| time(it.off_cpu_ns?)),
    ("calls", |it| it.calls.map(print::count)),
    ("samples", |it| it.samples.filter(|&count| count > 0).map(print::count)),
    ("rank min", |it| Some(duration(it.rank_min_ns? as f64))),
    ("rank mean", |it| it.rank_mean_ns.map(duration)),
    ("rank max", |it| Some(duration(it.rank_max_ns? as f64))),
    ("on rank", |it| it.slowest_rank.map(|rank| rank.to_string())),
    ("mean", |it| it.mean_ns.map(duration)),
    ("min", |it| Some(duration(it.min_ns? as f64))),
    ("max", |it| Some(duration(it.max_ns? as f64))),
    ("deviation", |it| it.stddev_ns.map(duration)),
];

impl Listing<'_> {
    fn records(&self) -> Vec<Record<'_>> {
        let catalog = &self.trace.catalog;
        let ranks = BTreeSet::from_iter(catalog.processes.rows().iter().filter_map(|it| it.rank));
        let (is_sampled, mut parents) = (self.source == Source::Samples, Vec::new());
        let is_per_lane = self.rows.iter().any(|row| matches!(row.frame, Frame::Lane(_)));
        let record = |(id, row): (usize, &Row)| {
            parents.truncate(row.depth);
            let parent = parents.last().copied();
            parents.push(id);
            let name = if let Frame::Name(name) = row.frame { Some(name) } else { None };
            let (costs, durations) =
                (&row.costs, Some(&row.costs.durations).filter(|it| it.calls > 0));
            // A rank that lacks the row spends no time in it.
            let by_rank = ranks.iter().filter(|_| ranks.len() > 1 && !is_per_lane);
            let by_rank = by_rank.map(|rank| (row.by_rank.get(rank).copied().unwrap_or(0), *rank));
            let slowest = by_rank.clone().max_by_key(|&(ns, rank)| (ns, std::cmp::Reverse(rank)));
            let sum = row.by_rank.values().fold(0.0, |sum, &ns| sum + ns as f64);
            Record {
                id,
                parent,
                depth: row.depth,
                name: title(self.trace, row.frame),
                domain: name.map(|name| catalog.names[name].domain.as_str()),
                scope: name.and_then(|name| catalog.names[name].scope.clone()),
                source: name.and_then(|name| self.sources.get(&name).cloned()),
                calls: durations.map(|it| it.calls),
                samples: is_sampled.then_some(costs.samples),
                inclusive_ns: costs.inclusive_ns,
                self_ns: costs.self_ns,
                off_cpu_ns: is_sampled.then_some(costs.off_cpu_ns),
                gpu_ns: (!is_sampled).then_some(costs.gpu_ns),
                min_ns: durations.map(|it| it.min_ns),
                max_ns: durations.map(|it| it.max_ns),
                mean_ns: durations.map(|it| it.mean_ns()),
                stddev_ns: durations.map(|it| it.stddev_ns()),
                rank_min_ns: by_rank.map(|(ns, _)| ns).min(),
                rank_mean_ns: slowest.map(|_| sum / ranks.len() as f64),
                rank_max_ns: slowest.map(|(ns, _)| ns),
                slowest_rank: slowest.map(|(_, rank)| rank),
            }
        };
        self.rows.iter().enumerate().map(record).collect()
    }

    pub fn json(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Tree<'a> {
            from: Source,
            total_ns: u64,
            gpu_ns: u64,
            rows: Vec<Record<'a>>,
        }
        let Costs { inclusive_ns: total_ns, gpu_ns, .. } = self.total;
        Tree { from: self.source, total_ns, gpu_ns, rows: self.records() }
    }

    pub fn print(&self, format: Format) -> Result<()> {
        match format {
            Format::Text => print::to_stdout(self.text(&self.records())),
            Format::Json => print::json(&self.json()),
            Format::Csv => {
                let mut records = self.records();
                for Record { name, scope, source, .. } in &mut records {
                    for text in [name].into_iter().chain(scope).chain(source) {
                        *text = print::inert(text).into();
                    }
                }
                print::to_stdout(print::records_as_csv(records)?)
            }
        }
    }

    fn text(&self, records: &[Record]) -> String {
        let screen = Screen::of_stdout();
        let is_filled = |(_, cell): &&Column| records.iter().any(|record| cell(record).is_some());
        let columns = Vec::from_iter(COLUMNS.iter().filter(is_filled));
        let titles = ["share"].into_iter().chain(columns.iter().map(|(title, _)| *title));
        let mut table = Table::of_tree(&Vec::from_iter(titles), "name");
        for (record, row) in records.iter().zip(&self.rows) {
            let is_whole = self.shape == Shape::TopDown || matches!(row.frame, Frame::Lane(_));
            let ns = if is_whole { record.inclusive_ns } else { record.self_ns };
            let share = time(ns).map(|_| percent(ns, self.total.inclusive_ns));
            let cells = [share].into_iter().chain(columns.iter().map(|(_, cell)| cell(record)));
            let indent = match record.depth {
                depth @ ..=DEEPEST_INDENT => " ".repeat(depth),
                depth => format!("{:DEEPEST_INDENT$}[{depth}] ", ""),
            };
            let source = record.source.as_ref().and_then(|source| source.rsplit('/').next());
            let source = source.map_or(String::new(), |source| format!("  {source}"));
            table.add(
                cells.map(Option::unwrap_or_default),
                &format!("{indent}{}{source}", record.name),
            );
        }
        let shape = match self.shape {
            Shape::TopDown => "Callees",
            Shape::BottomUp => "Callers",
            Shape::Flat => "Functions",
        };
        let source = if self.source == Source::Spans { "spans" } else { "samples" };
        let on_gpus = time(self.total.gpu_ns).map_or(String::new(), |ns| format!(", {ns} on GPUs"));
        let heading = format!(
            "{shape}, from {source}: {} on threads{on_gpus}",
            duration(self.total.inclusive_ns as f64)
        );
        let left_out = (self.least_percent > 0.0).then(|| {
            let of = if self.shape == Shape::Flat { " of inclusive time" } else { "" };
            format!(
                "  Rows under {}%{of} are left out; --min-share 0 shows all.\n",
                self.least_percent
            )
        });
        screen.heading(&heading) + &table.render(screen) + &left_out.unwrap_or_default()
    }
}
