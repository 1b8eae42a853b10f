use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use longpole_formats::{Error, perfetto};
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
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let trace = inputs::open(&arguments.inputs)?;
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
    for format in OutputFormat::value_variants().iter().filter(|format| formats.contains(format)) {
        let mut path = folder.join(name).into_os_string();
        path.push(match format {
            OutputFormat::Pftrace => "_results.pftrace",
        });
        let path = PathBuf::from(path);
        write_file(&path, |file| {
            print::with_progress(trace, "exporting", |progress| {
                perfetto::write(trace, file, progress)
            })
        })?;
        if !quiet {
            print::note(&format!("wrote {}", path.display()));
        }
    }
    Ok(())
}

/// An earlier export is replaced only by a whole one.
fn write_file(path: &Path, write: impl FnOnce(File) -> Result<(), Error>) -> Result<()> {
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let written = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        write(File::create(&partial)?)?;
        Ok(fs::rename(&partial, path)?)
    };
    written().map_err(|error| {
        let _ = fs::remove_file(&partial);
        match error {
            Error::Write(cause) => {
                anyhow!("cannot write {}: {cause}. Choose another folder with -d", path.display())
            }
            Error::Read(cause) => cause.into(),
        }
    })
}
