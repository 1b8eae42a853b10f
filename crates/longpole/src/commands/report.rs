use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use longpole_analysis::Summary;
use longpole_trace::{Domain, Module, SkippedFunction, Statistics, Trace};
use serde::Serialize;

use crate::inputs;
use crate::print::{self, Format, Screen, Table};

#[derive(Args)]
#[command(
    after_help = "Examples:\n  longpole report run.longpole --sort self\n  longpole report run.longpole --format json"
)]
pub struct Arguments {
    /// Recordings, or folders of them. Several make one trace
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// JSON and CSV hold every row, unrounded and with full names
    #[arg(long, default_value = "text")]
    format: Format,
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
}

fn domain_parser() -> impl TypedValueParser<Value = Domain> {
    let domains = || Domain::ALL.iter().copied().filter(|&domain| domain != Domain::Counter);
    PossibleValuesParser::new(domains().map(Domain::as_str)).try_map(move |name| {
        domains().find(|domain| domain.as_str().eq_ignore_ascii_case(&name)).ok_or("no such domain")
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
    let trace = inputs::open(&arguments.inputs)?.trace;
    if arguments.skipped_functions {
        return list_skipped(&trace, arguments.format);
    }
    let mut summary = print::with_progress(&trace, "reading", |progress| {
        longpole_analysis::summarise(&trace, progress)
    })?;
    summary.domains.retain(|summary| {
        arguments.domain.is_empty() || arguments.domain.contains(&summary.domain)
    });
    for domain in &mut summary.domains {
        domain.rows.sort_by_key(|(_, statistics)| Reverse(arguments.sort.key(statistics)));
    }
    match arguments.format {
        Format::Text => {
            let most_rows = if arguments.top == 0 { usize::MAX } else { arguments.top };
            print::to_stdout(print::full_report(&trace, &summary, most_rows, Screen::of_stdout()))
        }
        Format::Json => print::json(&Report::new(&trace, &summary, trace.rows()?)),
        Format::Csv => {
            print::warn_of(&trace);
            let rows = summary.domains.iter().flat_map(|domain| {
                domain.rows.iter().map(|&(name, statistics)| {
                    (domain.domain, Row::new(print::inert(name), &statistics))
                })
            });
            print::csv(
                &[
                    "domain",
                    "name",
                    "calls",
                    "total_ns",
                    "self_ns",
                    "min_ns",
                    "max_ns",
                    "mean_ns",
                    "stddev_ns",
                ],
                rows,
            )
        }
    }
}

fn list_skipped(trace: &Trace, format: Format) -> Result<()> {
    #[derive(Serialize)]
    struct Listing {
        modules: Vec<Module>,
        skipped_functions: Vec<SkippedFunction>,
    }
    let listing = Listing { modules: trace.rows()?, skipped_functions: trace.rows()? };
    let cells = |function: &SkippedFunction| {
        [function.name.clone(), format!("{:#x}", function.address), function.reason.clone()]
    };
    match format {
        Format::Json => print::json(&listing),
        Format::Csv => {
            let rows = listing.skipped_functions.iter().map(|function| {
                (
                    print::inert(&function.module),
                    cells(function).map(|cell| print::inert(&cell).into_owned()),
                )
            });
            print::csv(&["module", "name", "address", "reason"], rows)
        }
        Format::Text if listing.modules.is_empty() => {
            print::to_stdout("No functions were traced. Record with --function-trace.\n".into())
        }
        Format::Text => {
            let of_module = |module: &Module| {
                let mut skipped: Vec<_> = listing
                    .skipped_functions
                    .iter()
                    .filter(|function| function.module == module.path)
                    .collect();
                skipped.sort_by_key(|function| {
                    (function.reason.starts_with("not a function"), &function.reason)
                });
                let mut text = print::coverage(module) + "\n";
                for same_reason in skipped.chunk_by(|a, b| a.reason == b.reason) {
                    let mut table = Table::new(&["address"], &same_reason[0].reason);
                    same_reason.iter().for_each(|function| {
                        table.add([format!("{:#x}", function.address)], &function.name)
                    });
                    text += &format!("\n{}", table.render(Screen::of_stdout()));
                }
                text
            };
            print::to_stdout(listing.modules.iter().map(of_module).collect::<Vec<_>>().join("\n"))
        }
    }
}

/// The JSON report. Its keys are a contract: add to them, and change none.
#[derive(Serialize)]
struct Report<'a> {
    elapsed_ns: i64,
    processes: Vec<ProcessEntry<'a>>,
    domains: Vec<DomainEntry<'a>>,
    memory: Vec<AgentMemory<'a>>,
    memory_by_host: Vec<HostMemory<'a>>,
    modules: Vec<Module>,
    health: &'a longpole_trace::Health,
}

#[derive(Serialize)]
struct ProcessEntry<'a> {
    pid: u32,
    rank: Option<u32>,
    host: &'a str,
    command: &'a str,
    threads: usize,
    cut_short: bool,
    parent_pid: Option<u32>,
    exit_code: Option<u32>,
    signal: Option<u32>,
}

#[derive(Serialize)]
struct DomainEntry<'a> {
    domain: Domain,
    calls: u64,
    total_ns: u64,
    busy_ns: u64,
    rows: Vec<Row<&'a str>>,
}

#[derive(Serialize)]
struct Row<Text> {
    name: Text,
    calls: u64,
    total_ns: u64,
    self_ns: u64,
    min_ns: u64,
    max_ns: u64,
    mean_ns: f64,
    stddev_ns: f64,
}

#[derive(Serialize)]
struct AgentMemory<'a> {
    host: &'a str,
    agent: String,
    kind: &'static str,
    peak_bytes: u64,
    live_bytes: u64,
}

#[derive(Serialize)]
struct HostMemory<'a> {
    host: &'a str,
    peak_bytes: u64,
    live_bytes: u64,
}

impl<Text> Row<Text> {
    fn new(name: Text, statistics: &Statistics) -> Self {
        let Statistics { calls, total_ns, self_ns, min_ns, max_ns, .. } = *statistics;
        Self {
            name,
            calls,
            total_ns,
            self_ns,
            min_ns,
            max_ns,
            mean_ns: statistics.mean_ns(),
            stddev_ns: statistics.stddev_ns(),
        }
    }
}

impl<'a> Report<'a> {
    fn new(trace: &'a Trace, summary: &'a Summary, modules: Vec<Module>) -> Self {
        let catalog = &trace.catalog;
        let processes = catalog.processes.rows().iter().zip(catalog.thread_counts()).map(
            |(process, threads)| ProcessEntry {
                pid: process.pid,
                rank: process.rank,
                host: &process.host,
                command: &process.command,
                threads,
                cut_short: process.cut_short,
                parent_pid: process.parent_pid,
                exit_code: process.exit_code,
                signal: process.signal,
            },
        );
        let domains = summary.domains.iter().map(|domain| DomainEntry {
            domain: domain.domain,
            calls: domain.all.calls,
            total_ns: domain.all.total_ns,
            busy_ns: domain.busy_ns,
            rows: domain
                .rows
                .iter()
                .map(|(name, statistics)| Row::new(*name, statistics))
                .collect(),
        });
        let memory = summary.memory.by_agent.iter().map(|(&agent, usage)| {
            let agent = &catalog.agents[agent];
            let (peak_bytes, live_bytes) = (usage.peak_bytes, usage.live_bytes);
            AgentMemory {
                host: &agent.host,
                agent: agent.label(),
                kind: agent.kind.as_str(),
                peak_bytes,
                live_bytes,
            }
        });
        let by_host = summary.memory.by_host.iter();
        Self {
            elapsed_ns: trace.elapsed_ns(),
            processes: processes.collect(),
            domains: domains.collect(),
            memory: memory.collect(),
            memory_by_host: by_host
                .map(|(host, usage)| HostMemory {
                    host,
                    peak_bytes: usage.peak_bytes,
                    live_bytes: usage.live_bytes,
                })
                .collect(),
            modules,
            health: &trace.health,
        }
    }
}
