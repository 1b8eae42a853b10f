mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use longpole_analysis::diff::{Diff, Profile, Row, Verdict};
use longpole_analysis::path::{Class, Question};
use serde::Serialize;
use serde_json::json;

use crate::flags::{self, percentage};
use crate::inputs;
use crate::print::{self, Format, Screen};

const EXAMPLES: &str = "\
Examples:
  longpole diff before.longpole after.longpole        what changed, and what that cost
  longpole diff cuda.sqlite rocprof-out/              across tools and vendors
  longpole diff main.longpole run.longpole --fail-above 5";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The baseline: a recording, another tool's trace, or a folder of them
    #[arg(value_name = "A")]
    before: PathBuf,
    /// What is compared with it
    #[arg(value_name = "B")]
    after: PathBuf,
    /// Exit with 1 if B is worse by more than this
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_above: Option<f64>,
    /// What --fail-above looks at
    #[arg(
        long,
        value_name = "WHAT",
        value_delimiter = ',',
        default_value = "time",
        requires = "fail_above"
    )]
    fail_on: Vec<Gate>,
    /// JSON and CSV hold every row, unrounded and with full names
    #[arg(long, default_value = "text")]
    format: Format,
    /// How many rows of each table the text shows; 0 for all
    #[arg(long, value_name = "N", default_value_t = 15)]
    top: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum Gate {
    /// The elapsed time
    Time,
    /// The peak memory of any agent
    Memory,
    /// Any function or kernel that is slower beyond its noise, or new and on the critical path
    Name,
}

#[derive(Default, Serialize)]
struct Record {
    name: String,
    domain: Option<&'static str>,
    verdict: &'static str,
    effect_ns: i64,
    change_percent: Option<f64>,
    noise_percent: Option<f64>,
    self_before_ns: u64,
    self_after_ns: u64,
    calls_before: Option<u64>,
    calls_after: Option<u64>,
    on_path_before_ns: i64,
    on_path_after_ns: i64,
}

impl Record {
    fn of(row: &Row) -> Self {
        let [before, after] = &row.usages;
        let has_calls = before.own.calls + after.own.calls > 0;
        Self {
            name: row.latest().name.clone(),
            domain: row.latest().domain.map(|domain| domain.as_str()),
            verdict: row.verdict.as_str(),
            effect_ns: row.effect_ns(),
            change_percent: row.change.map(|it| 100.0 * it),
            noise_percent: row.noise.map(|it| 100.0 * it),
            self_before_ns: before.own_ns(),
            self_after_ns: after.own_ns(),
            calls_before: has_calls.then_some(before.own.calls),
            calls_after: has_calls.then_some(after.own.calls),
            on_path_before_ns: before.on_path_ns,
            on_path_after_ns: after.on_path_ns,
        }
    }
}

struct Comparison {
    profiles: [Profile; 2],
    diff: Diff,
    warnings: Vec<String>,
    /// The program failed in B, and not in A.
    has_failed: bool,
}

/// With whether the program failed.
fn profile(input: &Path, warnings: &mut Vec<String>) -> Result<(Profile, bool)> {
    let trace = inputs::open(&[input.into()])?.trace;
    if trace.elapsed_ns() == 0 {
        bail!(
            "{} has no times to compare. For hardware counters, use analyze -p A -p B",
            input.display()
        );
    }
    let path = crate::path::find(&trace, Question::default())?;
    warnings.extend(
        crate::report::problems(&trace).iter().map(|it| format!("{}: {it}", input.display())),
    );
    let mut processes = trace.catalog.processes.rows().iter();
    let has_failed =
        processes.any(|it| it.signal.is_some() || it.exit_code.is_some_and(|code| code != 0));
    Ok((Profile::of(&trace, &print::summarise(&trace)?, &path)?, has_failed))
}

fn growth(before: f64, after: f64) -> f64 {
    100.0 * (after / before - 1.0)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut warnings = Vec::new();
    let (before, had_failed) = profile(&arguments.before, &mut warnings)?;
    let (after, has_failed) = profile(&arguments.after, &mut warnings)?;
    let (diff, has_failed) = (Diff::between(&before, &after), has_failed && !had_failed);
    let comparison = Comparison { diff, profiles: [before, after], warnings, has_failed };
    let records = comparison.diff.rows.iter().map(Record::of);
    match arguments.format {
        Format::Text => {
            let most_rows = flags::most_rows(arguments.top);
            print::to_stdout(comparison.text(most_rows, Screen::of_stdout()))?
        }
        Format::Json => print::json(&comparison.json(records.collect()))?,
        Format::Csv => {
            comparison.warnings.iter().for_each(|warning| print::warn(warning));
            let inert =
                |record: Record| Record { name: print::inert(&record.name).into(), ..record };
            print::to_stdout(print::records_as_csv(records.map(inert).collect())?)?
        }
    }
    let Some(limit) = arguments.fail_above else { return Ok(()) };
    if comparison.has_failed {
        bail!(
            "the program failed in {}, so its times prove nothing. Record it again",
            arguments.after.display()
        );
    }
    let has_memory = !comparison.growths(Gate::Memory).is_empty();
    if !has_memory && arguments.fail_on.iter().any(|gate| matches!(gate, Gate::Memory)) {
        bail!(
            "no agent has allocations in both runs. Record them with --memory-allocation-trace, or leave out --fail-on memory"
        );
    }
    let figures = arguments.fail_on.iter().flat_map(|&gate| comparison.growths(gate));
    match figures.filter(|it| it.1 > limit).max_by(|a, b| a.1.total_cmp(&b.1)) {
        Some((what, percent)) => {
            bail!("{what} grew by {percent:.1}%, which is above --fail-above {limit}")
        }
        None => Ok(()),
    }
}

impl Comparison {
    fn elapsed_percent(&self) -> f64 {
        growth(self.profiles[0].elapsed_ns as f64, self.profiles[1].elapsed_ns as f64)
    }

    /// Each agent's peaks. One that a run did not record is `None`.
    fn memory(&self) -> impl Iterator<Item = (&String, [Option<u64>; 2])> {
        let agents = BTreeSet::from_iter(self.profiles.iter().flat_map(|it| it.peak_bytes.keys()));
        agents.into_iter().map(|agent| {
            (agent, self.profiles.each_ref().map(|it| it.peak_bytes.get(agent).copied()))
        })
    }

    /// By how much their time on the path has changed.
    fn classes(&self) -> Vec<(Class, [i64; 2])> {
        let mut classes = BTreeMap::<_, [i64; 2]>::new();
        for (side, profile) in self.profiles.iter().enumerate() {
            profile
                .classes
                .iter()
                .for_each(|&(class, ns)| classes.entry(class).or_default()[side] = ns);
        }
        let mut classes = Vec::from_iter(classes);
        classes.sort_by_key(|(_, [before, after])| -(after - before).abs());
        classes
    }

    fn growths(&self, gate: Gate) -> Vec<(String, f64)> {
        let of_agent = |(agent, [before, after]): (_, [Option<u64>; 2])| {
            Some((format!("the peak memory of {agent}"), growth(before? as f64, after? as f64)))
        };
        let of_row = |row: &Row| {
            let (name, elapsed_ns) = (&row.latest().name, self.profiles[0].elapsed_ns as f64);
            match row.verdict {
                Verdict::Slower => Some((format!("the time of {name}"), 100.0 * row.change?)),
                Verdict::Added => Some((
                    format!("through {name}, which is new, the run"),
                    100.0 * row.effect_ns() as f64 / elapsed_ns,
                )),
                _ => None,
            }
        };
        match gate {
            Gate::Time => vec![("the elapsed time".into(), self.elapsed_percent())],
            Gate::Memory => self.memory().filter_map(of_agent).collect(),
            Gate::Name => self.diff.rows.iter().filter_map(of_row).collect(),
        }
    }

    fn json(&self, mut changes: Vec<Record>) -> serde_json::Value {
        let others =
            changes.split_off(self.diff.rows.partition_point(|row| row.verdict.is_change()));
        let class = |(class, [before, after]): (Class, [_; 2])| json!({"class": class.as_str(), "on_path_before_ns": before, "on_path_after_ns": after});
        let agent = |(agent, [before, after]): (_, [_; 2])| json!({"agent": agent, "peak_before_bytes": before, "peak_after_bytes": after});
        json!({
            "elapsed_before_ns": self.profiles[0].elapsed_ns,
            "elapsed_after_ns": self.profiles[1].elapsed_ns,
            "change_percent": self.elapsed_percent(),
            "drift_percent": self.diff.drift.map(|it| 100.0 * it),
            "changes": changes,
            "unchanged": others,
            "classes": Vec::from_iter(self.classes().into_iter().map(class)),
            "memory": Vec::from_iter(self.memory().map(agent)),
            "warnings": self.warnings,
        })
    }
}
