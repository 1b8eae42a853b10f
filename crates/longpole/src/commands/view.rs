use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use longpole_metrics::workload::SPECS_FILE;
use longpole_trace::{DispatchCounter, Error};

use super::analyze;
use crate::inputs::{self, Inputs};
use crate::print;
use crate::view::{self, Content, Counters};

const EXAMPLES: &str = "\
Examples:
  longpole view run.longpole                          prints the address of the page
  longpole view run.longpole workloads/app/MI300X     a kernel on the timeline links to its counters
  longpole view workloads/before workloads/after      counters, compared with the first";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Recordings, other tools' traces, folders of them, and workloads of hardware counters
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// The port on 127.0.0.1, or 0 for any [default: 8050, or any if that is taken]
    #[arg(long)]
    port: Option<u16>,
    /// Only print the address, even where a browser could be opened
    #[arg(long)]
    no_open: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    with_content(&arguments.inputs, |content| {
        view::serve(content, arguments.port, !arguments.no_open)
    })
}

fn is_workload(path: &Path) -> bool {
    path.join(SPECS_FILE).is_file()
}

/// Those of rocprofv3's `--pmc`, or of our own.
fn has_counters(inputs: &Inputs) -> bool {
    inputs.trace.visit_rows(|_: DispatchCounter| Err::<(), Option<Error>>(None)).is_err()
}

pub fn with_content(paths: &[PathBuf], show: impl FnOnce(Content) -> Result<()>) -> Result<()> {
    let (mut workloads, traces): (Vec<_>, Vec<_>) =
        paths.iter().cloned().partition(|path| is_workload(path));
    let inputs = (!traces.is_empty()).then(|| inputs::open(&traces)).transpose()?;
    let is_guess = workloads.is_empty();
    if is_guess && traces.len() == 1 && inputs.as_ref().is_some_and(has_counters) {
        workloads = traces;
    }
    let analysis = (!workloads.is_empty())
        .then(|| analyze::Arguments::of_workloads(&workloads))
        .transpose()?;
    let counters = analysis.as_ref().map(|analysis| {
        let (catalog, report) = print::with_spinner("analysing", || analysis.analyse(None))?;
        anyhow::Ok(Counters::new(analysis, &catalog, report))
    });
    let counters = match counters.transpose() {
        Err(error) if is_guess => {
            print::warn(&format!("its hardware counters are not shown: {error:#}"));
            None
        }
        counters => counters?,
    };
    show(Content { paths, inputs: inputs.as_ref(), counters })
}
