use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{Args, ValueEnum};

use crate::export::{ExportFlags, Job, Manner, OutputFormat, PathKeys, WindowFlags};
use crate::{inputs, print};

const EXAMPLES: &str = "\
Examples:
  longpole export run.longpole -f pftrace -d out -o run        writes out/run_results.pftrace
  longpole export results.db -f csv --stats -o rank%rank%      rocprofv3's CSV files, for each rank
  longpole export trace.json.gz -f pftrace --range ProfilerStep:2";

#[derive(Args)]
#[command(after_help = EXAMPLES, override_usage = "longpole export INPUT... --output-format FORMAT... [OPTIONS]")]
pub struct Arguments {
    #[arg(value_name = "INPUT", help = inputs::HELP)]
    inputs: Vec<PathBuf>,
    /// Any of csv, json, pftrace, otf2 and rocpd, as rocprofv3 writes them, and chrome
    #[arg(short = 'f', long, value_name = "FORMAT", num_args = 1..)]
    output_format: Vec<OsString>,
    /// The folder to write to. It may hold %keys%
    #[arg(short = 'd', long, value_name = "DIR", default_value = ".")]
    output_directory: PathBuf,
    /// How the files' names begin. With %pid%, %rank% or %hostname%, each gets its own [default: the first input's name]
    #[arg(short = 'o', long, value_name = "NAME")]
    output_file: Option<PathBuf>,
    #[command(flatten)]
    window: WindowFlags,
    #[command(flatten)]
    flags: ExportFlags,
}

fn refuse(message: &str) -> ! {
    clap::Error::raw(
        ErrorKind::InvalidValue,
        format!("{message}\n\nFor more information, try '--help'.\n"),
    )
    .exit()
}

pub fn run(
    Arguments { mut inputs, output_format, output_directory, output_file, window, flags }: Arguments,
) -> Result<()> {
    const FORMATS: &str = "csv, json, pftrace, otf2, rocpd and chrome";
    let keys = PathKeys::now();
    let mut formats = Vec::new();
    // The list of formats has no end mark, so it takes in the inputs that follow it.
    for word in output_format {
        let text = word.to_string_lossy();
        match text
            .split(',')
            .map(|name| OutputFormat::from_str(name, true))
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(named) => formats.extend(named),
            Err(_)
                if !formats.is_empty()
                    && (Path::new(&word).exists() || text.contains(['.', '/'])) =>
            {
                inputs.push(word.into())
            }
            Err(_) => refuse(&format!(
                "'{}' is no output format. They are {FORMATS}",
                print::printable(&text)
            )),
        }
    }
    if inputs.is_empty() {
        refuse("no INPUT was given. Name a recording, a trace or a folder of them");
    } else if formats.is_empty() && !flags.wants_statistics() {
        refuse(&format!(
            "nothing to write. Give --output-format with any of {FORMATS}, or --stats or --summary"
        ));
    }

    let inputs::Inputs { mut trace, sources } = inputs::open(&inputs)?;
    print::warn_of(&trace);
    sources.iter().filter_map(inputs::SourceNote::remark).for_each(|remark| print::note(&remark));
    let selection = window.resolve(&trace)?;
    flags.name_kernels(&mut trace)?;
    let default_name = output_file.is_none().then(|| name_of(&inputs[0]));
    let template = output_directory.join(output_file.unwrap_or_default());
    let inputs: Vec<_> = sources.into_iter().flat_map(|source| source.paths).collect();
    Job {
        formats: &formats,
        flags: &flags,
        template: &template,
        default_name,
        keys: &keys,
        selection,
        inputs: &inputs,
        owns_stdout: true,
        quiet: false,
        sets: Default::default(),
        manner: Manner::Rocprofv3,
    }
    .run(trace)
}

/// `run` for `run.longpole`, and for `run_results.json.gz`.
pub fn name_of(input: &Path) -> PathBuf {
    let whole = input.file_name().is_none().then(|| input.canonicalize().ok()).flatten();
    let name =
        PathBuf::from(whole.as_deref().unwrap_or(input).file_name().unwrap_or("trace".as_ref()));
    let Some(text) = name.to_str().filter(|_| !input.is_dir()) else {
        return super::trace::without_extension(name);
    };
    let stem = Path::new(text.trim_end_matches(".gz")).with_extension("");
    stem.to_string_lossy().strip_suffix("_results").map_or(stem.clone(), PathBuf::from)
}
