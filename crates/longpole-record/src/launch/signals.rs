//! Each signal meant for the program reaches it exactly once, and none stops the recording.
//!
//! A signal sent to us alone must be passed on. One sent to our process group, as Ctrl-C is, has
//! reached the program already. Nothing in the signal tells which it was, so a *witness* process
//! in the same group reports the signals that it gets.

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, FromRawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::LazyLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{mem, ptr};

use libc::{SIG_DFL, SIG_IGN, SIGCHLD, SIGPIPE, SIGXFSZ, c_int, signalfd_siginfo, sigset_t};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};

const FORWARDED: [c_int; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];
/// How far apart we and the witness may see the same signal.
const WITNESS_DELAY: Duration = Duration::from_millis(100);

/// Rust ignores `SIGPIPE` before `main`, so what our parent chose must be noted earlier still.
static INHERITED_IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: no other thread runs yet, and Rust is about to do the same.
        INHERITED_IGNORED_SIGPIPE
            .store(unsafe { libc::signal(SIGPIPE, SIG_IGN) } == SIG_IGN, Relaxed);
    }
    note
};

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: zeroes are an empty set.
    let mut set = unsafe { mem::zeroed() };
    for signal in signals {
        // SAFETY: the set is valid.
        unsafe { libc::sigaddset(&mut set, signal) };
    }
    set
}

fn watched() -> sigset_t {
    set_of(FORWARDED.into_iter().chain([SIGCHLD]))
}

fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut old = set_of([]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, set, &mut old) };
    old
}

/// What our parent gave us. It is read before we change any of it.
static INHERITED: LazyLock<(sigset_t, [(c_int, bool); 3])> = LazyLock::new(|| {
    // SAFETY: zeroes are a valid action, and this only reads the one in force.
    let is_ignored = |signal| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        (signal, action.sa_sigaction == SIG_IGN)
    };
    let sigpipe = (SIGPIPE, INHERITED_IGNORED_SIGPIPE.load(Relaxed));
    (change_mask(libc::SIG_BLOCK, &set_of([])), [is_ignored(SIGCHLD), is_ignored(SIGXFSZ), sigpipe])
});

/// Has the program start with the mask and dispositions that we were given.
pub fn restore_in(command: &mut Command) {
    let (mask, ignored) = *INHERITED;
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe {
        command.pre_exec(move || {
            for (signal, is_ignored) in ignored {
                // Ignoring discards one that our own work has left pending.
                libc::signal(signal, SIG_IGN);
                if !is_ignored {
                    libc::signal(signal, SIG_DFL);
                }
            }
            change_mask(libc::SIG_SETMASK, &mask);
            Ok(())
        });
    }
}

/// For a thread that may be there while another has taken over [`Signals`].
pub fn leave_signals_to_others() {
    change_mask(libc::SIG_BLOCK, &watched());
}

/// Writing past `ulimit -f` then fails like writing to a full disk, here and in later threads.
pub fn outlive_file_size_limit() {
    change_mask(libc::SIG_BLOCK, &set_of([SIGXFSZ]));
}

pub struct Signals {
    received: File,
    witness: Pid,
    witnessed: PipeReader,
    were_asked_to_end: AtomicBool,
}

impl Signals {
    /// Must be called before there are other threads, or files that the witness should not keep open.
    pub fn take_over() -> io::Result<Self> {
        let watched = watched();
        LazyLock::force(&INHERITED);
        change_mask(libc::SIG_BLOCK, &watched);
        outlive_file_size_limit();
        // SAFETY: the default action is always valid. Ignoring it would hide the program's exit status.
        unsafe { libc::signal(SIGCHLD, SIG_DFL) };
        // SAFETY: the set is valid, and a descriptor that comes back is new and ours.
        let received = unsafe {
            match libc::signalfd(-1, &watched, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => File::from_raw_fd(descriptor),
            }
        };
        let (witnessed, reports) = io::pipe()?;
        // SAFETY: the child makes only async-signal-safe calls.
        let witness = match unsafe { libc::fork() } {
            0 => witness(&watched, reports.as_raw_fd(), witnessed.as_raw_fd()),
            pid => Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?,
        };
        Ok(Self { received, witness, witnessed, were_asked_to_end: false.into() })
    }

    pub fn forward_until_exit(&self, child: &mut Child) -> io::Result<ExitStatus> {
        let program = Pid::from_child(child);
        // Signals that only one of us has seen so far.
        let (mut ours, mut theirs) =
            (Vec::<(c_int, Instant)>::new(), Vec::<(c_int, Instant)>::new());
        let mut witness_lives = true;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            let timeout = if ours.is_empty() { Duration::from_secs(1) } else { WITNESS_DELAY / 4 };
            let mut sources = [self.received.as_fd(), self.witnessed.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = poll(
                &mut sources[..1 + usize::from(witness_lives)],
                Timespec::try_from(timeout).ok().as_ref(),
            );
            theirs.retain(|(_, seen)| seen.elapsed() < WITNESS_DELAY * 2);
            if !sources[0].revents().is_empty() {
                ours.extend(
                    self.next_received()
                        .filter(|&signal| signal != SIGCHLD)
                        .map(|signal| (signal, Instant::now())),
                );
            }
            if !sources[1].revents().is_empty() {
                let mut report = [0];
                witness_lives = (&self.witnessed).read_exact(&mut report).is_ok();
                theirs.push((report[0].into(), Instant::now()));
            }
            // SAFETY: these only read. A group from outside our pid namespace is 0, which rustix
            // takes for impossible.
            let is_in_our_group = unsafe { libc::getpgid(program.as_raw_pid()) == libc::getpgrp() };
            ours.retain(|&(signal, seen)| {
                if is_in_our_group
                    && theirs.extract_if(.., |(other, _)| *other == signal).next().is_some()
                {
                    return false;
                }
                let is_due = seen.elapsed() >= WITNESS_DELAY;
                if let Some(signal) = Signal::from_named_raw(signal).filter(|_| is_due) {
                    let _ = rustix::process::kill_process(program, signal);
                }
                !is_due
            });
        }
    }

    /// Waits for so long. Returns whether a signal came that would have ended us.
    pub fn comes_within(&self, patience: Duration) -> bool {
        let mut source = [PollFd::new(&self.received, PollFlags::IN)];
        let _ = poll(&mut source, Timespec::try_from(patience).ok().as_ref());
        std::iter::from_fn(|| self.next_received()).any(|signal| signal != SIGCHLD)
    }

    fn next_received(&self) -> Option<c_int> {
        let mut info = [0; size_of::<signalfd_siginfo>()];
        (&self.received).read_exact(&mut info).ok()?;
        let signal = c_int::from_ne_bytes(*info.first_chunk()?);
        self.were_asked_to_end.fetch_or([libc::SIGINT, libc::SIGTERM].contains(&signal), Relaxed);
        Some(signal)
    }

    pub fn were_asked_to_end(&self) -> bool {
        self.were_asked_to_end.load(Relaxed)
    }
}

impl Drop for Signals {
    /// From here on, Ctrl-C ends us.
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.witness, Signal::KILL);
        let _ = rustix::process::waitpid(Some(self.witness), WaitOptions::empty());
        let forwarded = set_of(FORWARDED);
        // SAFETY: the set and the time are valid. This discards what came while we sealed.
        while unsafe { libc::sigtimedwait(&forwarded, ptr::null_mut(), &mem::zeroed()) } > 0 {}
        change_mask(libc::SIG_UNBLOCK, &forwarded);
    }
}

fn witness(signals: &sigset_t, reports: c_int, other_end: c_int) -> ! {
    // SAFETY: plain system calls on valid arguments.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        // So that `pkill longpole` is a signal to us alone.
        libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr());
        for descriptor in [0, 1, 2, other_end] {
            libc::close(descriptor);
        }
        // Each report, of a timeout too, fails once our parent is gone.
        let minute = libc::timespec { tv_sec: 60, tv_nsec: 0 };
        while libc::write(
            reports,
            [libc::sigtimedwait(signals, ptr::null_mut(), &minute) as u8].as_ptr().cast(),
            1,
        ) == 1
        {}
        libc::_exit(0)
    }
}

/// For a program whose parent takes us for it: killing us must kill it.
pub fn share_our_fate(command: &mut Command) {
    // SAFETY: the closure makes one system call.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
}

/// Ends this process in the way that the program ended.
pub fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // The program's core dump is the one that matters.
        let _ = rustix::process::setrlimit(
            Resource::Core,
            Rlimit { current: Some(0), maximum: Some(0) },
        );
        let _ =
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        // SAFETY: the default action is always valid.
        unsafe { libc::signal(signal, SIG_DFL) };
        change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
        // SAFETY: this only sends the signal.
        unsafe { libc::raise(signal) };
    }
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}
