//! Keeps the recorder going for as long as there is something to record.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use longpole_spool::layout::Spool;
use longpole_trace::{Id, Process, ProcessId, store};

use crate::attach::Target;
use crate::decode::Fate;
use crate::functions::planner::{Planner, RequestedFile};
use crate::launch::Signals;
use crate::ranks::{self, Company, Place};
use crate::recorder::{Recorder, TICK};
use crate::spool_file::{self, SpoolFile};
use crate::{Cache, Error, Options, clock, procfs};

/// How long children get to end after the program has.
const GRACE: Duration = Duration::from_millis(500);

pub struct Run<'a> {
    pub options: &'a Options,
    pub cache: &'a Cache,
    pub file: &'a SpoolFile,
    pub spool: Spool<'a>,
    pub place: &'a Place,
    pub signals: &'a Signals,
    pub started_ns: i64,
}

/// Hangs up on the planner when dropped, so that a panic does not wait for it.
struct Asking<'a, 'map>(&'a mut Recorder<'map>);

impl Drop for Asking<'_, '_> {
    fn drop(&mut self) {
        self.0.out.planner = None;
    }
}

impl Run<'_> {
    /// Records until the program has ended, and its children have or their time is up.
    pub fn follow(&self, mut child: Child, recorder: &mut Recorder) -> Result<ExitStatus, Error> {
        let pid = child.id();
        self.with_planner(recorder, &[], |recorder| {
            let (status, time_ns) = self.record_during(recorder, Some(pid), || {
                thread::scope(|scope| {
                    scope.spawn(|| self.place.keep());
                    (self.signals.forward_until_exit(&mut child), clock::now_ns())
                })
            })?;
            let status = status.map_err(Error::Wait)?;
            self.note_end(recorder, pid, status, time_ns);
            wait_for_births(recorder);
            if let Company::Invited { invitation, .. } = &self.place.company {
                wait_for_daemons(recorder, invitation);
            }
            wait_for_children(recorder);
            Ok(status)
        })
    }

    /// Records until the time is up, a signal comes or the process ends.
    pub fn attach(
        &self,
        target: &Target,
        pid: u32,
        duration: Option<Duration>,
        recorder: &mut Recorder,
    ) -> Result<ExitStatus, Error> {
        let requested =
            |(path, is_executable)| RequestedFile { name: String::new(), path, is_executable };
        // Planned beforehand, so that the thread which asks for them is not kept long.
        let files = Vec::from_iter(crate::loaded_files(pid)?.into_iter().map(requested));
        self.with_planner(recorder, &files, |recorder| {
            let (warnings, time_ns) = self.record_during(recorder, None, || {
                let mut warnings = Vec::new();
                let attachment =
                    target.attach(&self.cache.runtime, &self.file.folder, &mut warnings)?;
                let began = Instant::now();
                self.place.keep();
                (self.options.on_attached)();
                let left =
                    || duration.map_or(TICK, |duration| duration.saturating_sub(began.elapsed()));
                while !left().is_zero()
                    && crate::is_being_recorded(pid)
                    && !self.signals.comes_within(left().min(TICK))
                {}
                let time_ns = clock::now_ns();
                if crate::is_being_recorded(pid) {
                    warnings.extend(attachment.detach());
                } else if has_another_program(pid) {
                    warnings.push(format!("process {pid} turned into another program, which ended the recording. Attach again"));
                }
                Ok::<_, Error>((warnings, time_ns))
            })??;
            warnings.into_iter().for_each(|warning| recorder.out.writer.state.health.warn(warning));
            if procfs::is_running(pid) {
                recorder.stop_programs();
                recorder.reap(pid, Fate::Left { time_ns });
            }
            Ok(ExitStatus::default())
        })
    }

    /// Records until the process says that it is ending, or has ended.
    pub fn answer(
        &self,
        target: &Target,
        pid: u32,
        recorder: &mut Recorder,
    ) -> Result<ExitStatus, Error> {
        target.answer(&self.cache.runtime, &self.file.folder)?;
        self.place.keep();
        self.with_planner(recorder, &[], |recorder| {
            while procfs::is_running(pid) && !recorder.decoder.is_exiting(pid) {
                recorder.step(Duration::from_millis(20), None, || false);
            }
            wait_for_children(recorder);
            Ok(ExitStatus::default())
        })
    }

    /// Does `work` on a thread of its own. `unreaped` is our child.
    fn record_during<T: Send + Sync>(
        &self,
        recorder: &mut Recorder,
        unreaped: Option<u32>,
        work: impl FnOnce() -> T + Send,
    ) -> Result<T, Error> {
        let ended = OnceLock::new();
        thread::scope(|scope| {
            let worker = scope.spawn(|| {
                ended.get_or_init(work);
                spool_file::signal(&self.spool.header().recorder_wakeups);
            });
            while ended.get().is_none() && !worker.is_finished() {
                recorder.step(TICK, unreaped, || ended.get().is_some());
            }
        });
        ended.into_inner().ok_or(Error::Wait(std::io::ErrorKind::Other.into()))
    }

    fn with_planner<T>(
        &self,
        recorder: &mut Recorder,
        first: &[RequestedFile],
        work: impl FnOnce(&mut Recorder) -> T,
    ) -> T {
        let (requests, received) = mpsc::channel();
        let mut planner =
            Planner::new(&self.options.selection, self.cache, recorder.out.index.modules.clone());
        planner.prepare(first);
        recorder.out.planner = Some(requests);
        let (outcome, mut verdicts) = thread::scope(|scope| {
            let kernels = &self.options.kernel_filter;
            let planner =
                scope.spawn(|| planner.serve(received, kernels, &self.spool, &self.file.folder));
            let outcome = work(Asking(recorder).0);
            (outcome, planner.join().unwrap_or_default())
        });
        if self.options.features.python {
            verdicts.warn_unless(recorder.out.notes.saw_python, "--python recorded nothing: no process ran Python code in a CPython that it was linked with".into());
        }
        recorder.out.writer.state.refuted = verdicts.refuted;
        if !verdicts.warnings.is_empty() && !self.has_ranks_only_elsewhere(recorder) {
            let health = &mut recorder.out.writer.state.health;
            verdicts.warnings.into_iter().for_each(|warning| health.warn(warning));
        }
        outcome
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

/// A parent may end before its child has had a turn on a CPU, in which to tell of itself.
fn wait_for_births(recorder: &mut Recorder) {
    let deadline = Instant::now() + GRACE;
    let is_any_unheard = |recorder: &Recorder| {
        let is_known = |pid| recorder.decoder.living().any(|(_, known)| known == pid);
        recorder.out.last_children.iter().any(|&pid| !is_known(pid) && procfs::is_running(pid))
    };
    recorder.read();
    while is_any_unheard(recorder) && Instant::now() < deadline {
        recorder.step(Duration::from_millis(2), None, || false);
    }
}

/// Open MPI's daemon leaves its parent before it starts the ranks.
fn wait_for_daemons(recorder: &mut Recorder, invitation: &Path) {
    let is_daemon =
        |process: &Process| process.end_ns.is_none() && ranks::is_launcher(&process.command);
    recorder.read();
    while recorder.out.index.catalog.processes.rows().iter().any(is_daemon) && invitation.exists() {
        recorder.step(TICK, None, || false);
        recorder.decoder.check_processes(procfs::is_running);
    }
}

fn wait_for_children(recorder: &mut Recorder) {
    let deadline = Instant::now() + GRACE;
    while recorder.decoder.expects_more() && Instant::now() < deadline {
        recorder.step(Duration::from_millis(10), None, || false);
        recorder.decoder.check_processes(procfs::is_running);
    }
}

/// No code is mapped in the middle of an exec, nor in the middle of an exit.
fn has_another_program(pid: u32) -> bool {
    let began = Instant::now();
    while procfs::is_running(pid) && began.elapsed() < Duration::from_secs(2) {
        if crate::loaded_files(pid).is_ok_and(|files| !files.is_empty()) {
            return true;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    false
}
