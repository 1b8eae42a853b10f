use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use longpole_formats::rocprofv3::span_domains;
use longpole_trace::{Domain, Statistics};

use crate::call_tree::TreeFlags;
use crate::flags;
use crate::inputs::{self, Inputs};
use crate::print::{self, Format, Screen};
use crate::report::{self, CsvTable, Holdings, Report};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  longpole report run.longpole --sort self\n  longpole report run.longpole --tree top-down --flame-graph run.svg\n  longpole report rank*/results.db --format json"
)]
pub struct Arguments {
    #[arg(required = true, value_name = "INPUT", help = inputs::HELP)]
    inputs: Vec<PathBuf>,
    /// JSON and CSV hold every row, unrounded and with full names
    #[arg(long, default_value = "text")]
    format: Format,
    /// The table that CSV holds
    #[arg(long, default_value = "domains")]
    table: CsvTable,
    /// Only these domains
    #[arg(long, value_name = "DOMAIN", value_delimiter = ',', ignore_case = true, value_parser = domain_parser())]
    domain: Vec<Domain>,
    /// The order of each domain's rows, largest first
    #[arg(long, default_value = "total")]
    sort: Order,
    /// How many rows of each table the text shows; 0 for all
    #[arg(long, value_name = "N", default_value_t = 25)]
    top: usize,
    /// List the functions that could not be traced, each with its reason
    #[arg(long)]
    skipped_functions: bool,
    /// List the functions that --overhead muted, and when
    #[arg(long, conflicts_with = "skipped_functions")]
    muted_functions: bool,
    /// Write the page of `longpole view` as one file to share, instead of the report
    #[arg(long, value_name = "FILE", conflicts_with_all = ["format", "table", "domain", "sort", "top", "skipped_functions", "muted_functions", "any_tree"])]
    html: Option<PathBuf>,
    #[command(flatten)]
    trees: TreeFlags,
}

fn domain_parser() -> impl TypedValueParser<Value = Domain> {
    PossibleValuesParser::new(span_domains().map(Domain::as_str)).try_map(move |name| {
        span_domains()
            .find(|domain| domain.as_str().eq_ignore_ascii_case(&name))
            .ok_or("no such domain")
    })
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Total,
    #[value(name = "self")]
    SelfTime,
    Calls,
    Mean,
    Max,
}

impl Order {
    fn key(self, statistics: &Statistics) -> u64 {
        match self {
            Self::Total => statistics.total_ns,
            Self::SelfTime => statistics.self_ns,
            Self::Calls => statistics.calls,
            // The bits of floats that are not negative sort as the floats do.
            Self::Mean => statistics.mean_ns().to_bits(),
            Self::Max => statistics.max_ns,
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if let Some(file) = &arguments.html {
        inputs::refuse_as_output(&arguments.inputs, file)?;
        return super::view::with_content(&arguments.inputs, |content| {
            content.inputs.inspect(|inputs| print::warn_of(&inputs.trace));
            crate::view::write_file(content, file)
        });
    }
    let Inputs { trace, sources } = inputs::open_for_statistics(&arguments.inputs)?;
    if arguments.skipped_functions {
        return report::list_skipped(&trace, arguments.format);
    } else if arguments.muted_functions {
        return report::list_muted(&trace, arguments.format);
    } else if arguments.trees.is_asked() {
        return arguments.trees.run(&arguments.inputs, &trace, arguments.format);
    }
    let mut summary = print::summarise(&trace)?;
    summary.domains.retain(|summary| {
        arguments.domain.is_empty() || arguments.domain.contains(&summary.domain)
    });
    for domain in &mut summary.domains {
        domain.rows.sort_by_key(|(_, statistics)| Reverse(arguments.sort.key(statistics)));
    }
    let holdings = Holdings::find(&trace, &summary.memory)?;
    let report = Report { trace: &trace, summary: &summary, holdings: &holdings };
    match arguments.format {
        Format::Text => {
            let most_rows = flags::most_rows(arguments.top);
            let holdings = Some(&holdings).filter(|_| arguments.domain.is_empty());
            print::to_stdout(report::full_report(
                &trace,
                &summary,
                holdings,
                &sources,
                most_rows,
                Screen::of_stdout(),
            ))
        }
        Format::Json => print::json(&report.json(&sources)?),
        Format::Csv => {
            print::warn_of(&trace);
            report.print_csv(arguments.table)
        }
    }
}
