//! `--critical`: the kernels that hold the run back, and what reaching the roofline would win.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use longpole_analysis::path::{Class, CriticalPath, Question, Speedup};
use longpole_metrics::catalog::Selection;
use longpole_metrics::formula::Aggregate;
use longpole_metrics::report::{Filter, NO_ROOFLINE_WARNING, Report, Request, TimeUnit, VERDICTS};
use longpole_metrics::workload::PARTIAL_WARNING;
use longpole_metrics::{Catalog, Workload, some_of};
use longpole_trace::{Domain, Trace};
use regex::Regex;
use serde::Serialize;

use super::{Folder, passes};
use crate::print::{self, Format, Screen, duration, percent};
use crate::{inputs, path};

/// What the report needs of the catalog.
pub const BLOCKS: [&str; 2] = ["roofline", VERDICTS];

pub struct Critical {
    pub recording: PathBuf,
    trace: Trace,
    path: CriticalPath,
    kernels: Vec<String>,
}

#[derive(Default, Serialize)]
struct Finding {
    name: String,
    on_path_ns: i64,
    total_ns: i64,
    /// If it took no time at all.
    most_win_ns: i64,
    counted_launches: usize,
    roof: Option<String>,
    share_of_roof: Option<f64>,
    bound: Option<String>,
    verdict: Option<String>,
    advice: Option<String>,
    elapsed_at_roof_ns: Option<i64>,
}

fn exactly(name: &str) -> String {
    format!("^{}$", regex::escape(name))
}

impl Critical {
    /// Kernels rank by what they could win. Those that could win nothing follow, by their time.
    pub fn find(folder: &Folder, count: usize, program: &[OsString]) -> Result<Self> {
        let recording = passes::record(folder, "trace", "the run that is traced", &[], program)?;
        let trace = inputs::open(std::slice::from_ref(&recording))?.trace;
        print::warn_of(&trace);
        let question =
            Question { candidates: 2 * count, only_class: Some(Class::Gpu), ..Question::default() };
        let path = path::find(&trace, question)?;
        let names = trace.catalog.names.rows();
        let is_kernel = |name: &str| {
            names.iter().any(|known| known.domain == Domain::Kernel && known.name == name)
        };
        let collectives = path.entries.iter().filter(|entry| {
            entry.class == Class::Communication && entry.on_path_ns > 0 && is_kernel(&entry.name)
        });
        let collectives = Vec::from_iter(collectives.map(|entry| {
            let share = percent(entry.on_path_ns, path.elapsed_ns);
            format!("{} ({share} of the path)", print::without_middle(&entry.name, 60))
        }));
        if !collectives.is_empty() {
            print::note(&format!(
                "left out, as their names say that they communicate: {}",
                some_of(collectives)
            ));
        }
        let mut kernels: Vec<_> = path
            .entries
            .iter()
            .filter(|entry| entry.class == Class::Gpu && is_kernel(&entry.name))
            .collect();
        kernels.sort_by_key(|entry| Reverse((most_win_ns(&path, &entry.name), entry.total_ns)));
        let kernels: Vec<_> =
            kernels.into_iter().take(count).map(|entry| entry.name.clone()).collect();
        if kernels.is_empty() {
            folder.remove_passes();
        }
        ensure!(
            !kernels.is_empty(),
            "the program launched no kernel that computes. `longpole trace` shows what it does"
        );
        Ok(Self { recording, trace, path, kernels })
    }

    pub fn patterns(&self) -> Vec<String> {
        self.kernels.iter().map(|name| exactly(name)).collect()
    }

    fn speedup(name: &str, share_of_roof: f64) -> Result<Speedup> {
        Ok(Speedup {
            pattern: Regex::new(&exactly(name))?,
            factor: 1.0 / share_of_roof.clamp(1e-6, 1.0),
        })
    }

    /// The recorded time less what they would win, so that it compares with the recorded time.
    fn elapsed_with(&self, speedups: &[Speedup]) -> Result<i64> {
        let faster = path::find(&self.trace, Question { speedups, ..Question::default() })?;
        Ok(self.path.elapsed_ns - (faster.baseline_ns - faster.predicted_ns))
    }

    fn finding(&self, name: &str, report: &Report) -> Result<Finding> {
        let entry =
            self.path.entries.iter().find(|entry| entry.class == Class::Gpu && entry.name == name);
        let verdict = report
            .runs
            .iter()
            .flat_map(|run| &run.verdicts)
            .find(|it| it.kernel.name.trim() == name.trim());
        let roof = report
            .runs
            .iter()
            .flat_map(|run| &run.nearest_roofs)
            .find(|it| it.kernel.name.trim() == name.trim());
        Ok(Finding {
            name: name.into(),
            on_path_ns: entry.map_or(0, |entry| entry.on_path_ns),
            total_ns: entry.map_or(0, |entry| entry.total_ns),
            most_win_ns: most_win_ns(&self.path, name),
            counted_launches: verdict.map_or(0, |verdict| verdict.kernel.dispatches),
            roof: roof.map(|roof| roof.name.clone()),
            share_of_roof: roof.map(|roof| roof.share),
            bound: verdict.map(|verdict| verdict.bound.clone()),
            verdict: verdict.map(|verdict| verdict.title.clone()),
            advice: verdict.map(|verdict| verdict.advice.clone()),
            elapsed_at_roof_ns: roof
                .map(|roof| self.elapsed_with(&[Self::speedup(name, roof.share)?]))
                .transpose()?,
        })
    }

    /// Its findings on the workload.
    pub fn render(&self, workload: &Path, catalog: &Catalog, format: Format) -> Result<String> {
        let request = Request {
            selection: &Selection(BLOCKS.map(String::from).into()),
            filter: Filter::default(),
            aggregate: Aggregate::Total,
            time_unit: TimeUnit { name: "ns", nanoseconds: 1.0 },
            kernel_verbose: 5,
            most_kernels: usize::MAX,
            data_types: &[],
            wants_inputs: false,
            wants_nearest_roofs: true,
        };
        let report = Report::new(&mut Workload::open(workload, None)?, catalog, &request)?;
        // These findings are about the trace, and need neither all launches nor any operations.
        let is_moot = |warning: &str| [PARTIAL_WARNING, NO_ROOFLINE_WARNING].contains(&warning);
        report.warnings.iter().filter(|it| !is_moot(it)).for_each(|warning| print::warn(warning));
        let mut findings = self
            .kernels
            .iter()
            .map(|name| self.finding(name, &report))
            .collect::<Result<Vec<_>>>()?;
        let speedups =
            findings.iter().filter_map(|it| Some(Self::speedup(&it.name, it.share_of_roof?)));
        let together_ns = self.elapsed_with(&speedups.collect::<Result<Vec<_>>>()?)?;
        match format {
            Format::Text => Ok(self.text(&findings, together_ns)),
            Format::Json => print::json_text(&serde_json::json!({
                "elapsed_ns": self.path.elapsed_ns, "elapsed_at_roofs_ns": together_ns, "kernels": findings,
            })),
            Format::Csv => {
                findings
                    .iter_mut()
                    .for_each(|finding| finding.name = print::inert(&finding.name).into());
                print::records_as_csv(findings)
            }
        }
    }

    fn text(&self, findings: &[Finding], together_ns: i64) -> String {
        let (screen, elapsed_ns) = (Screen::of_stdout(), self.path.elapsed_ns);
        let time = |ns: i64| duration(ns as f64);
        let outcome = |ns: i64| {
            format!(
                "the run would take {}, which wins {} ({})",
                time(ns),
                time(elapsed_ns - ns),
                percent(elapsed_ns - ns, elapsed_ns)
            )
        };
        let names = screen.listed_names(findings.iter().map(|finding| &*finding.name));
        let mut text = screen.heading(&format!(
            "The kernels that could win the most of the run's {}",
            time(elapsed_ns)
        ));
        for ((finding, name), number) in findings.iter().zip(names).zip(1..) {
            let share = format!(
                "{} of the path ({} of its {})",
                percent(finding.on_path_ns, elapsed_ns),
                time(finding.on_path_ns),
                time(finding.total_ns)
            );
            let roof = finding.roof.as_ref().zip(finding.share_of_roof).map(|(roof, share)| {
                let launches = if finding.counted_launches == 1 {
                    "1 launch".into()
                } else {
                    format!("{} launches", finding.counted_launches)
                };
                format!("at {:.1}% of the {roof} ceiling, over {launches}", 100.0 * share)
            });
            text += &format!("{number:>3}. {name}\n");
            for (label, line) in [
                ("Path: ", Some(share)),
                ("Roof: ", roof.or(Some("not known, as it got no counters".into()))),
                ("Is:   ", finding.verdict.clone()),
                ("Try:  ", finding.advice.clone()),
                (
                    "Win:  ",
                    finding
                        .elapsed_at_roof_ns
                        .map(|ns| format!("at the roofline, {}", outcome(ns))),
                ),
            ] {
                text.extend(line.map(|line| screen.hanging(&format!("     {label}"), &line)));
            }
        }
        let last = match findings.iter().all(|finding| finding.most_win_ns == 0) {
            true => "No kernel could win anything, since the GPU waits for the host. `longpole path` on the trace says for what.".into(),
            false => format!("With all of them at the roofline, {}.", outcome(together_ns)),
        };
        text + &screen.hanging("", &last)
    }
}

fn most_win_ns(path: &CriticalPath, name: &str) -> i64 {
    path.candidates
        .iter()
        .find(|candidate| candidate.name == name)
        .map_or(0, |candidate| candidate.most_ns)
}
