//! Runs the program once, records it, and exports.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use anyhow::{Context, Result};
use longpole_record::{
    Company, Error, Features, Launch, Options, Place, Program, Sampling, Selection, Start, Turn,
};
use longpole_trace::{Domain, Trace};

use super::arguments::ROCPROFV3_NAME;
use super::destination::{Destination, Name};
use super::{Arguments, config, empty_capture, epilogue, without_extension};
use crate::commands::export;
use crate::export::{Job, Manner, PathKeys, Sets};
use crate::print;

/// Records the program. If it is one of several ranks and cannot be recorded, it runs untraced.
pub fn record(options: Options, place: &Place) -> Result<(ExitStatus, Result<(), Error>)> {
    let (program, is_launch) = (options.program.clone(), options.start == Start::Launch);
    longpole_record::record(options, place).map_err(|error| {
        place.give_up();
        let must_run = !matches!(place.company, Company::Alone) || program.is_instrumented();
        match error {
            Error::Program { .. } | Error::Wait(_) => error.into(),
            _ if must_run && is_launch => run_untraced(&program, &error),
            _ => error.into(),
        }
    })
}

/// The other ranks would wait for ever for one that gave up. Returns only if this fails too.
pub fn run_untraced(program: &Program, cause: &dyn Display) -> anyhow::Error {
    let rank = longpole_record::own_rank().map_or(program.name(), |rank| format!("rank {rank}"));
    print::warn(&format!("{rank} runs untraced: {cause}"));
    program.run_instead().into()
}

/// What is recorded.
pub struct Subject {
    pub program: Program,
    pub start: Start,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let program = Program::find(&arguments.command[0], &arguments.command[1..])?;
    run_on(Subject { program, start: Start::Launch }, &arguments, |_| Ok(()))
}

/// `afterwards` gets the whole recording, in one of the ranks.
pub fn run_on(
    Subject { program, start }: Subject,
    arguments: &Arguments,
    afterwards: impl Fn(&Path) -> Result<()>,
) -> Result<()> {
    let Arguments { output_directory, recording, as_rocprofv3, .. } = arguments;
    let mut launch = Launch::find().filter(|_| start == Start::Launch);
    if let Some((ranks, rank)) = arguments.rare.ranks().zip(longpole_record::own_rank()) {
        if !ranks.hold(rank) {
            return Err(program.run_instead().into());
        }
        for size in launch.iter_mut().flat_map(|launch| &mut launch.size) {
            *size = (0..*size).filter(|&rank| ranks.hold(rank)).count() as u32;
        }
    }
    let mut options = Options { start, ..arguments.options(program.clone())? };
    if start != Start::Launch {
        (options.features, options.sampling) = (Features::default(), Sampling::Off);
    }
    // Its other files are running, and cannot be patched.
    if matches!(start, Start::Answer { .. }) {
        options.selection = Selection::default();
    }
    check(&options)?;

    let keys = PathKeys::now();
    let name = arguments.output_file.clone().map(without_extension);
    let name = name.or(as_rocprofv3.then(|| ROCPROFV3_NAME.into()));
    let template =
        name.as_ref().map_or(output_directory.clone(), |name| output_directory.join(name));
    let is_temporary = *as_rocprofv3 && recording.is_none();
    let destination = Destination {
        name: match (recording, &name) {
            (Some(path), _) => Name::Exact(path),
            _ if is_temporary => Name::Temporary(&template, arguments.tmpdir.as_deref()),
            (None, Some(_)) => Name::Template(&template),
            (None, None) => Name::Default(&template, program.name()),
        },
        keys: &keys,
        process: PathKeys::for_launch(program.command_line()),
        replace: arguments.force || *as_rocprofv3,
        launch,
    };
    let new_folders = destination.missing_folders();
    let must_run = start == Start::Launch && program.is_instrumented();
    let place =
        destination.take_place().map_err(|error| match destination.refuses(&error, must_run) {
            true => error.into(),
            false => run_untraced(&program, &error),
        })?;
    let (status, sealed) = record(options, &place)?;
    let (turn, recording) = (place.leave(), &place.recording);

    // The program has run, so its exit status stands whatever goes wrong from here on.
    let finish = || -> Result<()> {
        sealed?;
        if turn == Turn::Nothing {
            return Ok(());
        }
        let job = Job {
            formats: arguments.formats(),
            flags: &arguments.flags,
            template: &template,
            default_name: name.is_none().then(|| export::name_of(recording)),
            keys: &keys,
            selection: None,
            inputs: &[],
            owns_stdout: false,
            quiet: arguments.is_quiet(),
            sets: Sets {
                least_bytes: arguments.rare.minimum_bytes(),
                skips_empty: *as_rocprofv3,
                config: (arguments.rare.writes_config())
                    .then(|| config::resolved(arguments))
                    .transpose()?,
            },
            manner: Manner::Rocprofv3,
        };
        crate::overflow::allow();
        let mut trace = Trace::open(&[recording])?;
        trace.warn_of_missing_ranks();
        empty_capture::explain(&mut trace, arguments)?;
        match as_rocprofv3 {
            true => epilogue::export_only(trace, &job, &unasked_domains(arguments))?,
            false => epilogue::run(trace, recording, &job)?,
        }
        afterwards(recording)?;
        if is_temporary { remove(recording, &new_folders) } else { Ok(()) }
    };
    if let Err(error) = finish() {
        print::note(&format!("error: {error:#}"));
        if is_temporary {
            let path = recording.display();
            print::note(&format!("the recording is kept: longpole export {path} -f FORMAT"));
        }
        // A job script takes rocprofv3's success to mean that its files are there.
        if (*as_rocprofv3 || start != Start::Launch) && status.success() {
            std::process::exit(1);
        }
    }
    longpole_record::exit_like(status)
}

fn check(Options { program, selection, features, .. }: &Options) -> Result<()> {
    program.check(!selection.is_empty())?;
    if let Some(interpreter) = program.interpreter().filter(|_| selection.executables) {
        print::note(&format!(
            "{} is a script, not an ELF program: the functions traced are those of its interpreter ({interpreter}) and of the programs that it starts",
            program.name()
        ));
    }
    if let Some(variable) = longpole_record::other_kokkos_tool().filter(|_| features.kokkos) {
        print::warn(&format!(
            "Kokkos loads one tool, so --kokkos-trace replaces that in {variable}"
        ));
    }
    Ok(())
}

/// Those that were recorded only to rename kernels.
fn unasked_domains(arguments: &Arguments) -> Vec<Domain> {
    let Features { markers, key_calls, hip_compiler_calls, all_driver_calls, .. } =
        arguments.features();
    let domains = [
        (Domain::Marker, markers),
        (Domain::HipApi, key_calls || hip_compiler_calls),
        (Domain::CudaApi, key_calls || all_driver_calls),
    ];
    let is_unasked = |(_, is_asked): &_| arguments.flags.renames_kernels() && !is_asked;
    domains.into_iter().filter(is_unasked).map(|(domain, _)| domain).collect()
}

fn remove(recording: &Path, new_folders: &[PathBuf]) -> Result<()> {
    fs::remove_dir_all(recording)
        .with_context(|| format!("cannot remove {}", recording.display()))?;
    // Those that hold files stay.
    new_folders.iter().for_each(|folder| drop(fs::remove_dir(folder)));
    Ok(())
}
