//! `longpole instrument`, which is also what runs under the name `hosttrace`.
//!
//! Its flags and settings become those of `longpole trace`, which does the recording.

mod arguments;
mod copy;
mod listing;
mod outputs;
mod settings;

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use anyhow::{Context, Result};
use clap::{ArgMatches, Args, FromArgMatches};
use longpole_record::{Program, Selection, Start};
use serde::{Deserialize, Serialize};

pub use arguments::{command, hosttrace_command, normalise};

use super::trace::{self, Subject};
use crate::flags::{misuse, no_program};
use crate::print;
use arguments::Own;
use outputs::Outputs;
use settings::Settings;

/// What the user has asked for. An instrumented copy holds it as JSON, for any later release to read.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Request {
    as_hosttrace: bool,
    /// Those of `longpole trace`.
    flags: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Request {
    /// Must be called before there are other threads.
    fn read_settings(&self) -> Result<Settings> {
        for (name, value) in
            self.variables.iter().rev().filter(|(name, _)| env::var_os(name).is_none())
        {
            // SAFETY: no other thread reads the environment.
            unsafe { env::set_var(name, value) };
        }
        Settings::read(self.as_hosttrace)
    }

    /// Later flags win.
    fn arguments(
        &self,
        first: &[String],
        last: &[String],
        command: &[OsString],
    ) -> Result<trace::Arguments> {
        let flags = first.iter().chain(&self.flags).chain(last).map(|flag| &**flag);
        let words = flags
            .chain(["--as-instrument", "--"])
            .map(OsString::from)
            .chain(command.iter().cloned());
        trace::Arguments::parse(words.collect())
    }

    fn record(&self, subject: Subject, settings: &Settings) -> Result<()> {
        let outputs = Outputs::new(settings, self.as_hosttrace, &subject.program.name())?;
        match subject.start {
            _ if !outputs.is_off => {}
            Start::Launch => return Err(subject.program.instrumented().run_instead().into()),
            _ => return Ok(()),
        }
        let rate =
            settings.parsed("SAMPLE_RATE", "a whole number", |text| text.parse::<u32>().ok())?;
        let has_hsa = settings.switch("ROCTRACER_HSA_API")? == Some(true);
        let first = [
            rate.map(|rate| format!("--one-call-in={rate}")),
            // hosttrace has every call of HIP's.
            (self.as_hosttrace || has_hsa).then(|| "--runtime-trace".into()),
            has_hsa.then(|| "--hsa-trace".into()),
            self.as_hosttrace.then(|| format!("--output-directory={}", outputs.folder.display())),
        ];
        // It is how a copy is told another path than the one that it was made with.
        let has_path = !subject.program.is_instrumented()
            && self.flags.iter().any(|flag| flag.starts_with("--recording="));
        let path = env::var("LONGPOLE_RECORDING").ok().filter(|path| !path.is_empty() && !has_path);
        let last = Vec::from_iter(path.map(|path| format!("--recording={path}")));
        let arguments = self.arguments(
            &Vec::from_iter(first.into_iter().flatten()),
            &last,
            &[subject.program.path().into()],
        )?;
        arguments.check()?;
        settings.remarks().for_each(|remark| print::warn(&remark));
        trace::run_on(subject, &arguments, |recording| outputs.write(recording, &arguments))
    }
}

pub fn run(matches: &ArgMatches, as_hosttrace: bool) -> Result<()> {
    let own = Own::from_arg_matches(matches)?;
    let mut request = Request { as_hosttrace, flags: Vec::new(), variables: own.env.clone() };
    let settings = request.read_settings()?;
    request.flags = default_flags(&own, as_hosttrace, &settings)?;
    for flag in trace::given_flags(&command(), matches) {
        request.flags.push(
            flag.into_string()
                .map_err(|flag| misuse(&format!("{} is not UTF-8", flag.display())))?,
        );
    }
    arguments::remarks(matches).for_each(|remark| print::warn(&remark));
    if own.verbose.is_some_and(|level| level > 0) {
        print::note(&format!("as longpole trace {}", request.flags.join(" ")));
    }
    let arguments = request.arguments(&[], &[], &[])?;
    let (selection, lists) =
        (arguments.functions.selection(), own.lists_only() || own.print_dir.is_some());
    let mut words =
        Vec::from_iter(matches.get_raw("command").into_iter().flatten().map(OsString::from));
    words.extend(own.command_by_flag.clone().filter(|_| words.is_empty()));

    if let Some(pid) = own.pid {
        if let Some(flag) = arguments::needs_launch(matches) {
            return Err(misuse(&format!(
                "--{flag} does not work with --pid, which records only functions. Start the program under longpole"
            )));
        }
        let program = Program::of_process(pid)?;
        lists.then(|| own.list(&longpole_record::loaded_files(pid)?, &selection)).transpose()?;
        let start = Start::Attach { pid, duration: own.duration };
        return if own.lists_only() {
            Ok(())
        } else {
            request.record(Subject { program, start }, &settings)
        };
    }
    let name = words.first().ok_or_else(no_program)?;
    if lists {
        own.list(&listing::files_of(&copy::find(name)?, &selection)?, &selection)?;
    }
    match &own.output {
        _ if own.lists_only() => Ok(()),
        Some(output) => {
            if words.len() > 1 {
                print::warn(
                    "the program's arguments are no part of the copy. Give them when you run it",
                );
            }
            // The copy's own functions are chosen by what it holds, and other executables' not at all.
            request.flags.push("--function-trace=no".into());
            let selection = Selection { executables: true, ..selection };
            copy::write(
                &copy::find(name)?,
                output,
                &selection,
                &request,
                arguments.force || as_hosttrace,
            )
        }
        None => request.record(
            Subject { program: Program::find(name, &words[1..])?, start: Start::Launch },
            &settings,
        ),
    }
}

fn default_flags(own: &Own, as_hosttrace: bool, settings: &Settings) -> Result<Vec<String>> {
    let mut flags = vec!["--function-trace".to_owned()];
    if as_hosttrace {
        flags.extend(["--min-address-range=512", "--main-function=main"].map(String::from));
        flags.extend(own.output.is_none().then(|| "--programs-libraries".into()));
        flags.extend((!own.stdlib).then(|| "--without-std".into()));
    }
    for (name, flag) in
        [("REGEX_INCLUDE", "function-include"), ("REGEX_EXCLUDE", "function-exclude")]
    {
        let pattern =
            settings.parsed(name, "a regular expression", |text| regex::Regex::new(text).ok())?;
        flags.extend(pattern.map(|pattern| format!("--{flag}={pattern}")));
    }
    Ok(flags)
}

/// How an instrumented copy runs us; see `boot.s` in `longpole-patch`.
#[derive(Args)]
pub struct Instrumented {
    /// The process that waits for an answer
    #[arg(long)]
    answer: Option<u32>,
    request: String,
    /// The program's path, then its name and its arguments. None come from a library in dlopen
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

pub fn run_instrumented(Instrumented { answer, request, command }: &Instrumented) -> Result<()> {
    let subject = match (answer, &command[..]) {
        (None, []) => return start_in_background(request),
        (&Some(pid), _) => Subject {
            program: Program::of_process(pid)?.instrumented(),
            start: Start::Answer { pid },
        },
        (None, [path, rest @ ..]) => {
            let program = Program::find(path, rest.get(1..).unwrap_or_default())?;
            Subject {
                program: program.called(rest.first().unwrap_or(path)).instrumented(),
                start: Start::Launch,
            }
        }
    };
    let request: Request =
        serde_json::from_str(request).context("the instrumented copy is damaged. Make it again")?;
    let is_baked = |name: &&str| request.variables.iter().any(|it| it.0 == *name);
    for name in ["HOSTTRACE_REGEX_INCLUDE", "HOSTTRACE_REGEX_EXCLUDE"]
        .into_iter()
        .filter(|it| !is_baked(it))
    {
        env::var_os(name).inspect(|_| {
            print::warn(&format!(
                "{name} has no effect now: a copy's functions are chosen when it is made"
            ))
        });
    }
    request.record(subject, &request.read_settings()?)
}

/// The program is waiting for us to end, and the recorder must not be its child.
fn start_in_background(request: &str) -> Result<()> {
    longpole_record::close_inherited_files();
    let pid = std::os::unix::process::parent_id();
    // Another instrumented library has seen to it.
    if longpole_record::is_being_recorded(pid) {
        return Ok(());
    }
    let mut command = super::own_command("instrumented")?;
    command.arg(format!("--answer={pid}")).arg(request).stdin(Stdio::null()).process_group(0);
    command
        .spawn()
        .map(drop)
        .context("cannot start a recorder, so the instrumented library runs untraced")
}
