//! The groups of counters that a profile collects.

use std::fmt::Write;

use anyhow::Result;
use longpole_metrics::Catalog;
use longpole_metrics::catalog::{Selection, architectures};
use longpole_metrics::collection::{self, Needs};
use longpole_spool::gpu_options::EACH_INSTANCE;
use serde_json::json;

use super::offers::{AmdOffer, NvidiaOffer};
use super::probe::{self, Question};
use crate::print::{self, Format, Screen, counted};

pub struct Plan {
    needs: Needs,
    pub passes: Vec<Vec<String>>,
    /// All passes are in one run of the program, and take turns.
    pub is_single_run: bool,
    /// On NVIDIA's GPUs, how often CUPTI runs each counted kernel, if that is known.
    replays: Option<usize>,
    is_replayed: bool,
    pub lacking: Vec<String>,
    /// Of the accumulators that rocprofiler-sdk does not have.
    definitions: String,
}

impl Plan {
    /// With `has_gpu`, AMD's library is asked which counters there are. NVIDIA's needs no GPU for that.
    pub fn new(
        catalog: &Catalog,
        selection: &Selection,
        is_single_run: bool,
        has_gpu: bool,
    ) -> Result<Self> {
        let (needs, architecture) = (Needs::of(catalog, selection), catalog.architecture.clone());
        let (passes, lacking, definitions) = Default::default();
        let is_replayed = architectures::is_nvidia(&architecture);
        let mut plan =
            Self { needs, passes, is_single_run, replays: None, is_replayed, lacking, definitions };
        if is_replayed {
            // The program may bring a CUPTI that only it knows of.
            match probe::ask(&Question::NvidiaPasses {
                architecture,
                counters: plan.needs.names(),
                splits: is_single_run,
            }) {
                Ok(NvidiaOffer { lacking, groups, replays }) => {
                    (plan.lacking, plan.passes, plan.replays) = (lacking, groups, Some(replays))
                }
                Err(error) if is_single_run => {
                    return Err(error.context("--single-run asks CUPTI which counters go together"));
                }
                Err(_) => plan.passes = vec![plan.needs.names()],
            }
            return Ok(plan);
        }
        let question = Question::AmdCounters { architecture: architecture.clone() };
        let offer: Option<AmdOffer> = has_gpu.then(|| probe::ask(&question).ok()).flatten();
        if let Some(offer) = &offer {
            plan.lacking = plan.needs.keep_offered(&offer.counters);
        }
        plan.passes = collection::pack(&plan.needs);
        plan.definitions = define_accumulators(&plan.needs, &architecture, offer.as_ref())?;
        Ok(plan)
    }

    pub fn runs(&self) -> usize {
        if self.is_single_run { 1 } else { self.passes.len() }
    }

    pub fn levels(&self) -> impl Iterator<Item = &str> {
        self.needs.levels().map(|(level, _)| level)
    }

    /// For `trace`.
    pub fn flags(&self, run: usize) -> Vec<String> {
        let spelled = |name: &String| {
            format!("{name}{}", if self.needs.is_by_channel(name) { EACH_INSTANCE } else { "" })
        };
        let group = |pass: &Vec<String>| Vec::from_iter(pass.iter().map(spelled)).join(" ");
        let mut flags: Vec<_> = match self.is_single_run {
            true => (self.passes.iter().map(|pass| format!("--pmc-groups={}", group(pass))))
                .chain(["--pmc-groups-per-kernel".into()])
                .collect(),
            false => vec![format!("--pmc={}", group(&self.passes[run]))],
        };
        flags.extend(
            (!self.definitions.is_empty())
                .then(|| format!("--extra-counters-contents={}", self.definitions)),
        );
        flags
    }

    pub fn summary(&self) -> String {
        let (counters, passes) =
            (counted(self.needs.names().len() as u64, "counter"), self.passes.len());
        let replays = self.replays.filter(|&replays| replays > 1);
        match (self.is_single_run && passes > 1, replays) {
            (true, _) => format!(
                "{counters} in 1 run, with {passes} passes that take turns over each kernel's launches"
            ),
            (false, Some(replays)) => {
                format!("{counters} in 1 run, with {replays} passes over each counted launch")
            }
            (false, None) if self.is_replayed && self.replays.is_none() => {
                format!(
                    "{counters} in 1 run. It takes CUPTI to tell how many passes each counted launch needs"
                )
            }
            (false, None) if passes == 1 => format!("{counters} in 1 pass"),
            (false, None) => format!("{counters} in {passes} passes, each a run of the program"),
        }
    }

    pub fn print(&self, format: Format) -> Result<()> {
        let numbered = self.passes.iter().zip(1..);
        match format {
            Format::Json => print::json(
                &json!({"passes": self.passes, "runs": self.runs(), "replays": self.replays}),
            ),
            Format::Csv => print::csv(
                &["pass", "counter"],
                numbered.flat_map(|(pass, number): (_, u32)| {
                    pass.iter().map(move |name| (number, name))
                }),
            ),
            Format::Text => {
                let screen = Screen::of_stdout();
                let lines = numbered.map(|(pass, number)| {
                    screen.hanging(&format!("{number:>3}. "), &pass.join(" "))
                });
                print::to_stdout(screen.heading(&self.summary()) + &lines.collect::<String>())
            }
        }
    }
}

/// In the YAML of the SDK's release.
fn define_accumulators(
    needs: &Needs,
    architecture: &str,
    offer: Option<&AmdOffer>,
) -> Result<String> {
    let (is_before_1, mut yaml) = (offer.is_some_and(|offer| offer.is_before_1), String::new());
    for (level, name) in
        needs.levels().filter(|(_, name)| !offer.is_some_and(|offer| offer.counters.contains(name)))
    {
        let (description, expression) = (
            format!("description: {level} over all cycles"),
            format!("expression: accumulate({level}, HIGH_RES)"),
        );
        if is_before_1 {
            write!(
                yaml,
                "{name}:\n  {description}\n  architectures:\n    {architecture}:\n      {expression}\n"
            )?;
            continue;
        } else if yaml.is_empty() {
            yaml += "rocprofiler-sdk:\n  counters-schema-version: 1\n  counters:\n";
        }
        write!(
            yaml,
            "  - name: {name}\n    {description}\n    properties: []\n    definitions:\n"
        )?;
        write!(yaml, "    - architectures: [{architecture}]\n      {expression}\n")?;
    }
    Ok(yaml)
}
