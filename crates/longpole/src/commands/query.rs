use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;

use crate::print::{self, Format};
use crate::{flags, inputs, query};

const EXAMPLES: &str = "\
Examples:
  longpole query run.longpole 'select name, count(*), sum(self_ns) from spans group by 1 order by 3 desc'
  longpole query results.db 'select * from kernels order by duration_ns desc limit 5' --format json";

#[derive(Args)]
#[command(override_usage = "longpole query [OPTIONS] <INPUT>... <SQL>")]
#[command(after_help = format!("Views:\n{}\n{EXAMPLES}", query::schema()))]
pub struct Arguments {
    /// Recordings, other tools' traces or folders of them, and last one SELECT in SQLite's dialect
    // One list, so that flags may stand anywhere.
    #[arg(required = true, value_name = "INPUT")]
    words: Vec<OsString>,
    /// JSON and CSV hold every row, and whole texts
    #[arg(long, default_value = "text")]
    format: Format,
    /// How many rows the text shows; 0 for all
    #[arg(long, value_name = "N", default_value_t = 1000)]
    top: usize,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let split = arguments
        .words
        .split_last()
        .filter(|(sql, paths)| !paths.is_empty() && !Path::new(sql).exists());
    let Some((sql, paths)) = split else {
        bail!("give the inputs first and the SQL last, in quotes")
    };
    let trace = inputs::open(&Vec::from_iter(paths.iter().map(PathBuf::from)))?.trace;
    print::warn_of(&trace);
    let most_rows = flags::most_rows(arguments.top);
    query::run(trace, &sql.to_string_lossy(), |rows| {
        query::output::print(rows, arguments.format, most_rows)
    })
}
