use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use longpole_formats::{Error, Export, Output};
use longpole_trace::Trace;

use crate::{inputs, print};

#[derive(Args)]
#[command(
    after_help = "Example:\n  longpole export run.longpole --output-format pftrace -d out -o run    writes out/run_results.pftrace"
)]
pub struct Arguments {
    /// Recordings, or folders of them. Several make one trace
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// What to write
    #[arg(short = 'f', long, required = true, value_name = "FORMAT", num_args = 1.., value_delimiter = ',', ignore_case = true)]
    output_format: Vec<OutputFormat>,
    /// The folder to write to
    #[arg(short = 'd', long, value_name = "DIR", default_value = ".")]
    output_directory: PathBuf,
    /// Write DIR/NAME_results.EXT [default: the first input's name]
    #[arg(short = 'o', long, value_name = "NAME")]
    output_file: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    /// Perfetto, for ui.perfetto.dev
    Pftrace,
    Csv,
    Json,
    Otf2,
    Rocpd,
    Chrome,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let trace = inputs::open(&arguments.inputs)?.trace;
    print::warn_of(&trace);
    let name = arguments.output_file.clone().unwrap_or_else(|| name_of(&arguments.inputs[0]));
    write_all(&trace, &arguments.output_format, &arguments.output_directory, &name, false)
}

pub fn name_of(input: &Path) -> PathBuf {
    let whole = input
        .file_name()
        .is_none()
        .then(|| input.canonicalize().ok())
        .flatten()
        .unwrap_or_else(|| input.into());
    super::trace::without_extension(whole.file_name().unwrap_or("trace".as_ref()).into())
}

pub fn write_all(
    trace: &Trace,
    formats: &[OutputFormat],
    folder: &Path,
    name: &Path,
    quiet: bool,
) -> Result<()> {
    use longpole_formats::OutputFormat as To;
    let summary = longpole_analysis::summarise(trace, |_| {})?;
    let curves = summary.memory.curves(&trace.catalog);
    let write = || {
        let output = Output::new(&folder.join(name))?;
        let mut export = Export::new(trace);
        (export.memory, export.statistics) = (&curves, &summary.domains);
        for format in formats {
            [To::Perfetto, To::Csv, To::Json, To::Otf2, To::Rocpd, To::Chrome][*format as usize]
                .write(&export, &output)?;
        }
        output.finish(&[])
    };
    let written = write().map_err(|error| match error {
        Error::Write(cause) => anyhow!(
            "cannot write {}: {cause}. Choose another folder with -d",
            folder.join(name).display()
        ),
        other => other.into(),
    })?;
    written
        .iter()
        .filter(|_| !quiet)
        .for_each(|path| print::note(&format!("wrote {}", path.display())));
    Ok(())
}
