//! One `longpole trace`, from making the recording to sealing it.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use longpole_spool::gpu_options::GPU_OPTIONS_FILE;
use longpole_spool::layout::{Settings, Spool};
use longpole_trace::store::{self, PartState, PartWriter};
use longpole_trace::{Catalog, Id, Process, ProcessId};

use crate::clock::{self, Reading, TickClock};
use crate::decode::{Decoder, Fate, Index, Notes, Output};
use crate::drain::Chunks;
use crate::launch::{self, Signals};
use crate::modules::Modules;
use crate::planner::Planner;
use crate::ranks::{self, Company, Invitation, Launch, Place};
use crate::recorder::{self, Destination, Recorder, TICK};
use crate::resources::Resources;
use crate::sampling::Preparation;
use crate::spool_file::{self, SpoolFile};
use crate::{Cache, ClockChoice, Error, Options, recovery};

/// How long children get to end after the program has.
const GRACE: Duration = Duration::from_millis(500);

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
        let chunks = Chunks::new(&file, &spool, has_every_call || !options.selection.is_empty());
        let (destination, writer) = create_part(place, &file)?;
        let invitation = matches!(place.company, Company::Alone)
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
        let out = Output {
            writer,
            index,
            clock,
            notes: Notes::default(),
            planner: None,
            sampler: None,
            image: 0,
        };
        let mut recorder =
            Recorder::new(&file, spool, destination, chunks, Decoder::default(), out);
        recorder.resources = options.resource_interval.map(Resources::every);
        recorder.commit();
        recorder.out.sampler =
            sampling.and_then(|sampling| sampling.start(&spool, &cache, &mut recorder.out));

        let started_ns = clock::now_ns();
        let started = launch::start(&options, &cache, &file.folder, place, invitation.as_ref());
        let child = match started {
            Ok(child) => child,
            Err(error) => {
                recorder.out.writer.discard();
                return Err(error);
            }
        };
        let run = Run { options: &options, cache: &cache, file: &file, spool, place, started_ns };
        let (status, recorder) = run.follow(child, recorder, &signals).map_err(Error::Wait)?;
        drop(invitation);
        Ok((status, recorder.finish()))
    })();
    file.remove();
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
    let state = PartState { host, spool, clock, ..PartState::default() };
    let writer = PartWriter::create(&recording, &part, state)?;
    Ok((Destination { recording, part }, writer))
}

struct Run<'a> {
    options: &'a Options,
    cache: &'a Cache,
    file: &'a SpoolFile,
    spool: Spool<'a>,
    place: &'a Place,
    started_ns: i64,
}

impl Run<'_> {
    /// Records until the program has ended, and its children have or their time is up.
    fn follow<'map>(
        &self,
        mut child: Child,
        recorder: Recorder<'map>,
        signals: &Signals,
    ) -> io::Result<(ExitStatus, Recorder<'map>)> {
        let pid = child.id();
        let ended = OnceLock::new();
        let (requests, received) = mpsc::channel();
        let planner =
            Planner::new(&self.options.selection, self.cache, recorder.out.index.modules.clone());
        let recorder = thread::scope(|scope| {
            // Owned here, so that a panic hangs up on the planner instead of waiting for it.
            let mut recorder = recorder;
            recorder.out.planner = Some(requests);
            scope.spawn(|| self.place.keep());
            let kernels = &self.options.kernel_filter;
            let planner =
                scope.spawn(|| planner.serve(received, kernels, &self.spool, &self.file.folder));
            scope.spawn(|| {
                ended.get_or_init(|| (signals.forward_until_exit(&mut child), clock::now_ns()));
                spool_file::signal(&self.spool.header().recorder_wakeups);
            });
            while ended.get().is_none() {
                recorder.step(TICK, Some(pid), || ended.get().is_some());
            }
            if let Some((Ok(status), time_ns)) = ended.get() {
                self.note_end(&mut recorder, pid, *status, *time_ns);
            }
            if let Company::Invited { invitation, .. } = &self.place.company {
                wait_for_daemons(&mut recorder, invitation);
            }
            wait_for_children(&mut recorder);
            recorder.out.planner = None;
            let warnings = planner.join().unwrap_or_default();
            let is_launcher_alone =
                !warnings.is_empty() && self.has_ranks_only_elsewhere(&recorder);
            for warning in warnings.into_iter().filter(|_| !is_launcher_alone) {
                recorder.out.writer.state.health.warn(warning);
            }
            recorder
        });
        let (status, _) = ended.into_inner().ok_or(io::ErrorKind::Other)?;
        Ok((status?, recorder))
    }

    /// Then it is no news that the user's patterns chose nothing here.
    fn has_ranks_only_elsewhere(&self, recorder: &Recorder) -> bool {
        let processes = recorder.out.index.catalog.processes.rows();
        let is_launcher = |process: &Process| ranks::is_launcher(&process.command);
        let is_invited = matches!(self.place.company, Company::Invited { .. });
        (is_invited || processes.iter().any(is_launcher))
            && processes.iter().all(|process| process.rank.is_none() || is_launcher(process))
            && store::part_states(&self.place.recording).is_ok_and(|parts| parts.len() > 1)
    }

    fn note_end(&self, recorder: &mut Recorder, pid: u32, status: ExitStatus, time_ns: i64) {
        let (exit_code, signal) =
            (status.code().map(i32::cast_unsigned), status.signal().map(i32::cast_unsigned));
        if recorder.reap(pid, Fate::Reaped { time_ns, exit_code, signal }) {
            return;
        }
        let program = &self.options.program;
        let row = Process {
            host: recorder.out.index.host.clone(),
            pid,
            command: program.command_line(),
            start_ns: self.started_ns,
            end_ns: Some(time_ns),
            exit_code,
            signal,
            cut_short: signal.is_some(),
            ..Process::default()
        };
        let processes = &mut recorder.out.index.catalog.processes;
        // Its samples may have earned it a row already.
        let is_same = |other: &Process| other.pid == pid && other.start_ns >= self.started_ns;
        match processes.rows().iter().position(is_same) {
            Some(known) => *processes.edit(ProcessId::from_index(known)) = row,
            None => _ = processes.push(row),
        }
        let cause = program.obstacle().unwrap_or(
            "the runtime was never loaded into it. It may be setuid, or have failed to start",
        );
        recorder
            .out
            .writer
            .state
            .health
            .warn(format!("nothing was recorded of {} itself: {cause}", program.name()));
    }
}

/// Open MPI's daemon leaves its parent before it starts the ranks.
fn wait_for_daemons(recorder: &mut Recorder, invitation: &Path) {
    let is_daemon =
        |process: &Process| process.end_ns.is_none() && ranks::is_launcher(&process.command);
    recorder.read();
    while recorder.out.index.catalog.processes.rows().iter().any(is_daemon) && invitation.exists() {
        recorder.step(TICK, None, || false);
        recorder.decoder.check_processes(recorder::is_running);
    }
}

fn wait_for_children(recorder: &mut Recorder) {
    let deadline = Instant::now() + GRACE;
    while recorder.decoder.expects_more() && Instant::now() < deadline {
        recorder.step(Duration::from_millis(10), None, || false);
        recorder.decoder.check_processes(recorder::is_running);
    }
}
