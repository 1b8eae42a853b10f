//! One `longpole trace`, from making the recording to sealing it.

use std::os::unix::fs::MetadataExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::{fs, io};

use longpole_spool::gpu_options::GPU_OPTIONS_FILE;
use longpole_spool::layout::Settings;
use longpole_trace::Catalog;
use longpole_trace::store::{OneOfRanks, PartState, PartWriter};

use crate::attach::Target;
use crate::clock::{self, Reading, TickClock};
use crate::decode::{Decoder, Index, Notes, Output};
use crate::drain::Chunks;
use crate::functions::budget::Budget;
use crate::functions::modules::Modules;
use crate::launch::{self, Signals};
use crate::ranks::{Company, Invitation, Launch, Place};
use crate::recorder::{Destination, Recorder};
use crate::resources::Resources;
use crate::run::Run;
use crate::sampling::Preparation;
use crate::spool_file::SpoolFile;
use crate::{Cache, ClockChoice, Error, Options, Start, recovery};

/// Runs the program and records it. Must be called before the process has other threads.
///
/// The outer error means that the program never ran. The inner one means that it did, and that
/// the recording could not be sealed.
pub fn record(
    mut options: Options,
    place: &Place,
) -> Result<(ExitStatus, Result<(), Error>), Error> {
    let first_reading = Reading::now();
    let signals = Signals::take_over().map_err(Error::system("take over signals"))?;
    let sampling = Preparation::begin(options.sampling);
    recovery::recover_leftovers();
    let target = match options.start {
        Start::Launch => None,
        Start::Attach { pid, .. } | Start::Answer { pid } => {
            Some(Target::check(pid, options.runtime)?)
        }
    };
    let mut cache = Cache::open(options.runtime)?;
    let settings = settings(&options);
    let file = SpoolFile::create(settings, Launch::ranks_on_host())?;
    let outcome = (|| {
        let spool = file
            .spool()
            .ok_or_else(|| Error::system("map the spool")(io::ErrorKind::InvalidData.into()))?;
        if let Some(bytes) = options.gpu_file() {
            fs::write(file.folder.join(GPU_OPTIONS_FILE), bytes)
                .map_err(Error::system("write beside the spool"))?;
        }
        let has_every_call =
            options.features.all_runtime_calls || options.features.all_driver_calls;
        let chunks = Chunks::new(
            &file,
            &spool,
            has_every_call
                || options.features.python
                || options.is_instrumented
                || !options.selection.is_empty(),
        );
        let budget = options.overhead.map(|share| Budget::new(share, &file.folder)).transpose();
        let budget = budget.map_err(Error::system("write beside the spool"))?;
        let (destination, mut writer) = create_part(place, &file)?;
        writer.state.instrumented = options.is_instrumented;
        if target.is_some() {
            writer.state.health.warn("only functions were recorded, so the critical path counts waiting as CPU time. For the rest, start the program under longpole".into());
        }
        options.limits.remarks().for_each(|remark| writer.state.health.warn(remark));
        let invitation = (matches!(place.company, Company::Alone) && target.is_none())
            .then(|| Invitation::write(&destination.recording, &options))
            .flatten();
        if let Company::Invited { runtime, .. } = &place.company {
            cache.runtime.clone_from(runtime);
        } else if let Some(copy) = invitation.as_ref().and_then(Invitation::runtime) {
            cache.runtime = copy.into();
        }
        let _watchdog = options
            .watchdog
            .take()
            .and_then(|command| launch::start_watchdog(command, &file.folder));
        let index = Index::new(
            Catalog::default(),
            writer.state.host.clone(),
            Arc::new(Modules::open(&file.folder)),
        );
        let clock = if settings.use_tsc != 0 {
            TickClock::calibrate(first_reading)
        } else {
            TickClock::identity()
        };
        let mut out = Output::new(writer, index, clock, Notes::default());
        (out.budget, out.notes.limits) = (budget, options.limits);
        let mut recorder =
            Recorder::new(&file, spool, destination, chunks, Decoder::default(), out);
        recorder.resources = options.resource_interval.map(Resources::every);
        recorder.commit();
        recorder.out.sampler =
            sampling.and_then(|sampling| sampling.start(&spool, &cache, &mut recorder.out));

        let started_ns = clock::now_ns();
        let run = Run {
            options: &options,
            cache: &cache,
            file: &file,
            spool,
            place,
            signals: &signals,
            started_ns,
        };
        let outcome = match (options.start, &target) {
            (Start::Attach { pid, duration }, Some(target)) => {
                run.attach(target, pid, duration, &mut recorder)
            }
            (Start::Answer { pid }, Some(target)) => run.answer(target, pid, &mut recorder),
            _ => launch::start(&options, &cache, &file.folder, place, invitation.as_ref())
                .and_then(|child| run.follow(child, &mut recorder)),
        };
        let status = match outcome {
            Err(error @ Error::Wait(_)) => return Err(error),
            Err(error) => {
                recorder.stop_programs();
                recorder.out.writer.discard();
                return Err(error);
            }
            Ok(status) => status,
        };
        drop(invitation);
        Ok((status, recorder.finish()))
    })();
    file.remove();
    if matches!(options.start, Start::Answer { .. }) {
        // As it ends, the program waits for the spool's lock, which is now held until we have ended.
        std::mem::forget(file);
    }
    outcome
}

fn settings(options: &Options) -> Settings {
    let use_tsc = match options.clock {
        ClockChoice::Auto => clock::tsc_problem().is_none(),
        choice => choice == ClockChoice::Tsc,
    };
    Settings {
        features: options.feature_bits(),
        use_tsc: use_tsc.into(),
        vdso_clock_offset: if use_tsc { 0 } else { clock::vdso_clock_offset().unwrap_or(0) },
        pid_namespace: fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()),
        ..Settings::default()
    }
}

fn create_part(place: &Place, file: &SpoolFile) -> Result<(Destination, PartWriter), Error> {
    let recording =
        std::path::absolute(&place.recording).map_err(Error::system("find the working folder"))?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let plain_host: String =
        host.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let mut part = format!("{plain_host}-{}", std::process::id());
    // Containers may have the same name and the same pids.
    if !matches!(place.company, Company::Alone) {
        part += &format!("-{:x}", clock::now_ns() as u32);
    }
    let (spool, clock) = (Some(file.folder.clone()), Some(clock::host_clock()));
    let ranks = match &place.company {
        Company::Ranks { member, expected } => expected.map(|expected| OneOfRanks {
            launch: member.launch.clone(),
            rank: member.rank,
            expected,
        }),
        _ => None,
    };
    let state = PartState { host, spool, clock, ranks, ..PartState::default() };
    let writer = PartWriter::create(&recording, &part, state)?;
    Ok((Destination { recording, part }, writer))
}
