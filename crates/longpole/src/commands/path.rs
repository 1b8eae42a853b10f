use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use longpole_analysis::path::{Question, Speedup};
use regex::Regex;

use crate::flags;
use crate::inputs::{self, Inputs};
use crate::path::{self, Answer, CANDIDATES, CsvTable};
use crate::print::{self, Format, Screen};

const EXAMPLES: &str = "\
Examples:
  longpole path run.longpole                            what holds the run back
  longpole path run.longpole --what-if 'gemm=2x'        the run time with gemm twice as fast
  longpole path rank*.json --range ProfilerStep:3       one training step, across ranks";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[arg(required = true, value_name = "INPUT", help = inputs::HELP)]
    inputs: Vec<PathBuf>,
    /// Only the marker ranges of that name, or only the Nth from 0
    #[arg(long, value_name = "NAME[:N]")]
    range: Option<String>,
    /// Predict the run with each function, kernel, call or marker that REGEX matches that many times as fast. Repeatable
    #[arg(long, value_name = "REGEX=2x", value_parser = parse_speedup)]
    what_if: Vec<Speedup>,
    /// JSON and CSV hold every row, unrounded and with full names
    #[arg(long, default_value = "text")]
    format: Format,
    /// The table that CSV holds [default: entries, or what-if with --what-if]
    #[arg(long)]
    table: Option<CsvTable>,
    /// How many rows of each table the text shows; 0 for all
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
}

fn parse_speedup(text: &str) -> Result<Speedup, String> {
    const HELP: &str = "give a regular expression and how many times as fast, such as 'gemm=2x' or '^solve$=1.25x'";
    let (pattern, factor) =
        text.rsplit_once('=').filter(|(pattern, _)| !pattern.is_empty()).ok_or(HELP)?;
    let factor = factor.trim().trim_end_matches(['x', 'X']).parse().ok();
    let factor = factor.filter(|factor| (1e-6..=1e12).contains(factor)).ok_or(HELP)?;
    Ok(Speedup { pattern: Regex::new(pattern).map_err(|error| error.to_string())?, factor })
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Inputs { trace, sources } = inputs::open(&arguments.inputs)?;
    let ranges =
        arguments.range.as_ref().map(|range| crate::ranges::find(&trace, range)).transpose()?;
    let question = Question {
        ranges: ranges.as_deref().unwrap_or_default(),
        speedups: &arguments.what_if,
        candidates: CANDIDATES,
        wants_waits: true,
        ..Question::default()
    };
    let path = path::find(&trace, question)?;
    if let Some((speedup, _)) =
        arguments.what_if.iter().zip(&path.matches).find(|(_, names)| names.is_empty())
    {
        bail!(
            "--what-if: no function, kernel, call or marker matches '{}'. `longpole path --format csv` lists the names; \
             put a backslash before ( ) [ ] . + and *",
            speedup.pattern
        );
    }
    let answer = Answer {
        trace: &trace,
        path: &path,
        range: arguments.range.as_deref(),
        speedups: &arguments.what_if,
    };
    match arguments.format {
        Format::Text => {
            let most_rows = flags::most_rows(arguments.top);
            print::to_stdout(answer.text(&sources, most_rows, Screen::of_stdout()))
        }
        Format::Json => print::json(&answer.json()),
        Format::Csv => {
            answer.warnings().iter().for_each(|warning| print::warn(warning));
            let usual =
                if arguments.what_if.is_empty() { CsvTable::Entries } else { CsvTable::WhatIf };
            answer.print_csv(arguments.table.unwrap_or(usual))
        }
    }
}
