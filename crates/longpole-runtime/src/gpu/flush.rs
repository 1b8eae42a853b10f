//! Gets GPU records out of a vendor's library before the process can lose them: on a timer, and at its end.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::Duration;

use crate::{sys, thread};

const PERIOD: Duration = Duration::from_millis(200);
/// The longest that a process's end is put off.
const DEADLINE: Duration = Duration::from_millis(500);
/// Work that is still running at exit is waited for in this many steps.
const EXIT_STEPS: u32 = 50;

#[derive(Clone, Copy)]
pub struct Source {
    /// Reads the finished records. Returns whether no work is left unfinished.
    pub round: fn() -> bool,
    /// At exit, counts the rest as lost.
    pub last: fn(),
}

/// One for each vendor.
static SOURCES: [OnceLock<Source>; 2] = [const { OnceLock::new() }; 2];
/// The process that has the flushing thread. Its forked children do not.
static OWNER: AtomicU32 = AtomicU32::new(0);
static REQUESTED: AtomicU32 = AtomicU32::new(0);
static SERVED: AtomicU32 = AtomicU32::new(0);
/// Set at exit, after which the library may be torn down.
static FINISHING: AtomicU32 = AtomicU32::new(0);

/// glibc's `struct sigaction`.
#[repr(C)]
#[derive(Default)]
struct SignalAction {
    handler: usize,
    mask: [u64; 16],
    flags: c_int,
    restorer: usize,
}

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
    fn sigaction(
        signal: c_int,
        new: Option<&SignalAction>,
        old: Option<&mut SignalAction>,
    ) -> c_int;
}

/// To be called once the library is initialised, so that our exit handler runs before its own.
pub fn start(source: Source) {
    SOURCES.iter().any(|slot| slot.set(source).is_ok());
    atexit(on_exit);
    if OWNER.swap(sys::pid(), Relaxed) == sys::pid() {
        return;
    }
    if !thread::spawn_hidden(flush_periodically) {
        thread::warn("no thread could be started to flush GPU records, so a crash would lose them");
    }
    const SIGINT: c_int = 2;
    const SIGTERM: c_int = 15;
    for signal in [SIGINT, SIGTERM] {
        if handler_of(signal) == 0 && !super::options().leaves_signals_alone {
            set_handler(signal, on_fatal_signal as *const () as usize);
        }
    }
}

fn sources() -> impl Iterator<Item = &'static Source> {
    SOURCES.iter().filter_map(OnceLock::get)
}

fn flush() -> bool {
    sources().filter(|source| !(source.round)()).count() == 0
}

extern "C" fn flush_periodically(_: usize) -> usize {
    loop {
        sys::wait_timed_out(&REQUESTED, SERVED.load(Relaxed), PERIOD);
        let request = REQUESTED.load(Acquire);
        let finishing = FINISHING.load(Acquire) != 0;
        if !finishing {
            flush();
        }
        SERVED.store(request, Release);
        sys::wake_all(&SERVED);
    }
}

/// Has the flushing thread do a round, and waits for it. Safe in a signal handler, where calling
/// the library could deadlock.
pub fn soon() {
    const STEP: Duration = Duration::from_millis(10);
    if OWNER.load(Relaxed) != sys::pid() {
        return;
    }
    let request = REQUESTED.fetch_add(1, AcqRel) + 1;
    sys::wake_all(&REQUESTED);
    for _ in 0..DEADLINE.div_duration_f32(STEP) as u32 {
        let served = SERVED.load(Acquire);
        if served >= request {
            break;
        }
        sys::wait_timed_out(&SERVED, served, STEP);
    }
}

extern "C" fn on_exit() {
    super::with_waits_hidden(flush_all_that_is_left);
}

fn flush_all_that_is_left() {
    if OWNER.load(Relaxed) != sys::pid() {
        return;
    }
    FINISHING.store(1, Release);
    // Lets a round that is under way end.
    soon();
    OWNER.store(0, Relaxed);
    for _ in 0..EXIT_STEPS {
        if flush() {
            break;
        }
        sys::wait_timed_out(&FINISHING, 1, DEADLINE / EXIT_STEPS);
    }
    sources().for_each(|source| (source.last)());
}

fn handler_of(signal: c_int) -> usize {
    let mut action = SignalAction::default();
    // SAFETY: this only reads the disposition.
    unsafe { sigaction(signal, None, Some(&mut action)) };
    action.handler
}

fn set_handler(signal: c_int, handler: usize) {
    // SAFETY: callers pass the default action, or `on_fatal_signal`.
    unsafe { sigaction(signal, Some(&SignalAction { handler, ..SignalAction::default() }), None) };
}

/// Stands in for the default action, so that Ctrl-C loses no GPU work.
extern "C" fn on_fatal_signal(signal: c_int) {
    // Otherwise the program's own handler has called us as "the previous one", and means to live.
    if handler_of(signal) == on_fatal_signal as *const () as usize {
        soon();
        set_handler(signal, 0);
        sys::signal_this_thread(signal);
    }
}
