use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::print::{self, Format};
use crate::{inputs, query};

const EXAMPLES: &str = "\
Examples:
  longpole query run.longpole 'select name, count(*), sum(self_ns) from spans group by 1 order by 3 desc'
  longpole query results.db 'select * from kernels order by duration_ns desc limit 5' --format json";

#[derive(Args)]
#[command(after_help = format!("Views:\n{}\n{EXAMPLES}", query::schema()))]
pub struct Arguments {
    #[arg(required = true, value_name = "INPUT", help = inputs::HELP)]
    inputs: Vec<PathBuf>,
    /// One SELECT, in SQLite's dialect
    #[arg(value_name = "SQL")]
    sql: String,
    /// JSON and CSV hold every row, and whole texts
    #[arg(long, default_value = "text")]
    format: Format,
    /// How many rows the text shows; 0 for all
    #[arg(long, value_name = "N", default_value_t = 1000)]
    top: usize,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let trace = inputs::open(&arguments.inputs)?.trace;
    print::warn_of(&trace);
    let most_rows = if arguments.top == 0 { usize::MAX } else { arguments.top };
    query::run(trace, &arguments.sql, |rows| {
        query::output::print(rows, arguments.format, most_rows)
    })
}
