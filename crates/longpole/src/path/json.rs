//! The path as JSON and CSV. Their keys are a contract.

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};

use super::Answer;
use crate::print;

#[derive(Clone, Copy, ValueEnum)]
pub enum CsvTable {
    Entries,
    Classes,
    Candidates,
    Waits,
    Lanes,
    Ranks,
    WhatIf,
}

/// Each row has a value for each key.
struct Rows {
    keys: &'static [&'static str],
    rows: Vec<Vec<Value>>,
}

impl Rows {
    fn of<T, const N: usize>(
        keys: &'static [&'static str; N],
        items: &[T],
        row: impl Fn(&T) -> [Value; N],
    ) -> Self {
        Self { keys, rows: items.iter().map(|item| row(item).into()).collect() }
    }

    fn into_objects(self) -> Value {
        let object = |row: Vec<Value>| {
            self.keys.iter().map(|key| key.to_string()).zip(row).collect::<Value>()
        };
        self.rows.into_iter().map(object).collect()
    }
}

macro_rules! cells {
    ($($value:expr),*) => { [$(json!($value)),*] };
}

impl Answer<'_> {
    fn rows(&self, table: CsvTable) -> Rows {
        let (path, catalog) = (self.path, &self.trace.catalog);
        match table {
            CsvTable::Entries => Rows::of(
                &["name", "class", "on_path_ns", "total_ns", "slack_ns", "imbalance_ns"],
                &path.entries,
                |it| {
                    cells![
                        it.name,
                        it.class.as_str(),
                        it.on_path_ns,
                        it.total_ns,
                        it.slack_ns,
                        it.imbalance_ns
                    ]
                },
            ),
            CsvTable::Classes => Rows::of(&["class", "on_path_ns"], &path.classes(), |it| {
                cells![it.0.as_str(), it.1]
            }),
            CsvTable::Candidates => Rows::of(
                &["name", "class", "on_path_ns", "win_ns", "most_win_ns"],
                &path.candidates,
                |it| cells![it.name, it.class.as_str(), it.on_path_ns, it.win_ns, it.most_ns],
            ),
            CsvTable::Waits => {
                Rows::of(&["call", "cause", "class", "waiting_ns"], &path.waits, |it| {
                    cells![it.call, it.cause, it.class.as_str(), it.waiting_ns]
                })
            }
            CsvTable::Lanes => Rows::of(
                &[
                    "host",
                    "pid",
                    "rank",
                    "kind",
                    "number",
                    "agent",
                    "name",
                    "on_path_ns",
                    "waiting_ns",
                ],
                &path.lanes,
                |it| {
                    let lane = &catalog.lanes[it.lane];
                    let (process, agent) = (
                        &catalog.processes[lane.process],
                        lane.agent.map(|agent| catalog.agents[agent].label()),
                    );
                    cells![
                        process.host,
                        process.pid,
                        process.rank,
                        lane.kind,
                        lane.number,
                        agent,
                        lane.name,
                        it.on_path_ns,
                        it.waiting_ns
                    ]
                },
            ),
            CsvTable::Ranks => Rows::of(&["rank", "on_path_ns", "waiting_ns"], &path.ranks, |it| {
                cells![it.rank, it.on_path_ns, it.waiting_ns]
            }),
            CsvTable::WhatIf => Rows::of(&["elapsed_ns", "baseline_ns"], &[path], |it| {
                cells![it.predicted_ns, it.baseline_ns]
            }),
        }
    }

    pub fn json(&self) -> Value {
        let (path, health) = (self.path, &self.trace.health);
        let table = |table| self.rows(table).into_objects();
        let speedups = self.speedups.iter().zip(&path.matches).map(|(speedup, names)| {
            json!({"pattern": speedup.pattern.as_str(), "factor": speedup.factor, "names": names})
        });
        let inferred = Rows::of(&["how", "links", "on_path"], &path.inferences, |it| {
            cells![it.how, it.links, it.on_path]
        });
        json!({
            "elapsed_ns": path.elapsed_ns,
            "unexplained_ns": path.unexplained_ns(),
            "unnamed_ns": path.unnamed_ns(),
            "entries": table(CsvTable::Entries),
            "what_if": {
                "elapsed_ns": path.predicted_ns,
                "baseline_ns": path.baseline_ns,
                "speedups": speedups.collect::<Value>(),
            },
            "candidates": table(CsvTable::Candidates),
            "classes": table(CsvTable::Classes),
            "waits": table(CsvTable::Waits),
            "lanes": table(CsvTable::Lanes),
            "ranks": table(CsvTable::Ranks),
            "inferred": inferred.into_objects(),
            "clocks": self.trace.clocks,
            "health": {
                "dropped": health.dropped,
                "invalid": health.invalid,
                "moved": path.repairs.moved,
                "links_left_out": path.repairs.dropped,
                "warnings": self.warnings(),
            },
        })
    }

    pub fn print_csv(&self, table: CsvTable) -> Result<()> {
        let Rows { keys, rows } = self.rows(table);
        print::csv(keys, rows.iter().map(|row| Vec::from_iter(row.iter().map(print::csv_cell))))
    }
}
