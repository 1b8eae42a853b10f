//! The connection to the recorder: the mapped spool, and waiting for its other side.

use std::ffi::CString;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::time::Duration;

use longpole_spool::layout::{Header, Spool};
use longpole_spool::message::Message;
use longpole_spool::{MUTED_FILE, SPOOL_FILE, reply_file};

use crate::process::FORK_LOCAL;
use crate::sys::{self, File, Mapping, Outcome};

/// None is ever freed. A process has a further one for each recorder that attaches.
static SESSION: AtomicPtr<Session> = AtomicPtr::new(std::ptr::null_mut());

pub struct Session {
    pub spool: Spool<'static>,
    folder: Vec<u8>,
    spool_path: CString,
    muted_path: CString,
}

/// `None` in a process that runs untraced.
pub fn current() -> Option<&'static Session> {
    // SAFETY: it is null, or was leaked in `connect`.
    unsafe { SESSION.load(Acquire).as_ref() }
}

/// Whether any of these [`longpole_spool::feature`] bits is being recorded.
pub fn records(features: u32) -> bool {
    current().is_some_and(|session| session.spool.settings().features & features != 0)
}

/// Writes a request with a new number, and waits for the recorder's reply.
pub fn ask<'a>(patience: Duration, request: impl FnOnce(u32) -> Message<'a>) -> Option<File> {
    static REQUESTS: AtomicU32 = AtomicU32::new(0);
    let (session, number) = (current()?, REQUESTS.fetch_add(1, Relaxed));
    let is_sent = crate::thread::current().stream.write(&request(number));
    let reply = is_sent.then(|| reply_file(FORK_LOCAL.image.load(Relaxed), number))?;
    session.wait_for(&session.spool.header().replies, patience, || session.open(&reply).ok())
}

pub fn connect(folder: &[u8]) -> Outcome<&'static Session> {
    let spool_path = path_in(folder, SPOOL_FILE);
    let mapping = File::open(&spool_path, true)?.map(sys::READ | sys::WRITE, sys::MAP_SHARED)?;
    // SAFETY: the mapping is kept for good below, and the advice only keeps it out of core dumps.
    let spool = unsafe {
        sys::advise(mapping.address, mapping.length, sys::MADV_DONTDUMP);
        Spool::new(mapping.address as *mut u8, mapping.length).ok_or(sys::EINVAL)?
    };
    mapping.leak();
    let muted_path = path_in(folder, MUTED_FILE);
    let session =
        Box::leak(Box::new(Session { spool, folder: folder.to_vec(), spool_path, muted_path }));
    SESSION.store(session, Release);
    Ok(session)
}

fn path_in(folder: &[u8], name: &str) -> CString {
    CString::new([folder, b"/", name.as_bytes()].concat()).unwrap_or_default()
}

impl Session {
    pub fn open(&self, name: &str) -> Outcome<File> {
        File::open(&path_in(&self.folder, name), false)
    }

    /// Unlike [`Self::open`], this allocates nothing.
    pub fn open_muted(&self) -> Outcome<File> {
        File::open(&self.muted_path, false)
    }

    /// Gives back an ended spool's memory. Its addresses stay valid, for threads that still use them.
    pub fn retire(&self) -> Option<()> {
        let mut blank = Mapping::unreserved(self.spool.settings().file_bytes()).ok()?;
        blank.bytes_mut()[offset_of!(Header, stopped)] = 1;
        // SAFETY: zeroes are a spool with no free chunk.
        unsafe { blank.move_to(std::ptr::from_ref(self.spool.header()).addr()) }.ok().map(drop)
    }

    pub fn has_stopped(&self) -> bool {
        self.spool.header().stopped.load(Acquire) != 0
    }

    pub fn wake_recorder(&self) {
        let wakeups = &self.spool.header().recorder_wakeups;
        wakeups.fetch_add(1, Release);
        sys::wake_all(wakeups);
    }

    pub fn recorder_has_died(&self) -> bool {
        File::open(&self.spool_path, false).is_ok_and(|file| !file.is_locked())
    }

    /// Tries `attempt` each time that the recorder advances `signal`, until it succeeds or the
    /// recorder is gone or has been silent for `patience`.
    pub fn wait_for<T>(
        &self,
        signal: &AtomicU32,
        patience: Duration,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        const STEP: Duration = Duration::from_millis(50);
        const LONGEST_STEP: Duration = Duration::from_secs(1);
        let _waiter = Waiter::new();
        // Counted in steps, so that time spent stopped by Ctrl-Z does not use it up.
        let mut waited = Duration::ZERO;
        while waited < patience && !self.has_stopped() {
            let seen = signal.load(Acquire);
            if let Some(result) = attempt() {
                return Some(result);
            }
            self.wake_recorder();
            // Thousands of threads that look often would leave the recorder no processor.
            let step = (STEP * (1 + Waiter::count() / CROWD)).min(LONGEST_STEP);
            if sys::wait_timed_out(signal, seen, step) {
                waited += step;
                if self.recorder_has_died() {
                    break;
                }
            }
        }
        None
    }
}

/// This many waiting threads are a crowd.
const CROWD: u32 = 64;

/// Whether so many of this process's threads wait that each must make do with less.
pub fn is_crowded() -> bool {
    Waiter::count() >= CROWD
}

/// Counts a thread while it waits for the recorder.
struct Waiter;

impl Waiter {
    fn new() -> Self {
        FORK_LOCAL.waiters.fetch_add(1, Relaxed);
        Self
    }

    fn count() -> u32 {
        FORK_LOCAL.waiters.load(Relaxed)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        // The count is zero in the child of a signal handler that has forked meanwhile.
        let _ = FORK_LOCAL.waiters.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    }
}
