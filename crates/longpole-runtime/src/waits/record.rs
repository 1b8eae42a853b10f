//! Times calls, and writes what they amounted to.
//!
//! A call in progress is only shown in the header of the thread's chunk, where the recorder finds
//! it if it never returns. So one that turns out to be short costs no room in the spool.

use longpole_spool::message::Message;
use longpole_spool::waits::{Call, Entry, Step};

use super::original::Invocation;
use crate::{clock, sampling, thread};

/// A thread that went to sleep takes longer than this to come back.
pub const SHORTEST_SLEEP_NS: u64 = 2_000;
/// A system call that had no need to wait is nearly always quicker than this.
pub const SHORTEST_BLOCK_NS: u64 = 20_000;

/// Whether what this thread does to others is recorded. The runtime's own threads have no id.
#[inline]
pub fn wants_steps() -> bool {
    let thread = thread::current();
    super::is_on() && thread.is_the_programs() && thread.waits.vfork.caller.get() == 0
}

/// Whether its waiting is recorded too.
#[inline]
pub fn wants_waits() -> bool {
    let thread = thread::current();
    wants_steps() && thread.enclosing_waits.get() == 0
}

fn write(entry: Entry, end: u64) {
    thread::current().stream.write_short(&Message::LibcCall { entry, end });
}

/// Records a step that takes no time.
pub fn instant(call: Call, step: Step, object: u64, time: u64) {
    write(Entry { call, step, has_span: false, start: time, object }, time);
}

/// A call that has returned.
#[derive(Clone, Copy)]
pub struct Timed {
    pub result: isize,
    pub call: Call,
    pub start: u64,
    pub end: u64,
}

/// Makes the call. `if_cut_off` is what it amounts to if it does not return.
#[inline]
pub fn time(if_cut_off: Entry, make: impl FnOnce() -> isize) -> Timed {
    let stream = &thread::current().stream;
    // It is not empty in a signal handler.
    let outer = stream.show_open_call(if_cut_off);
    let result = make();
    let end = clock::now();
    stream.show_open_call(outer);
    Timed { result, call: if_cut_off.call, start: if_cut_off.start, end }
}

/// The entry of a wait that begins now.
#[inline]
pub fn waiting(call: Call) -> Entry {
    Entry { call, step: Step::None, has_span: true, start: clock::now(), object: 0 }
}

/// The entry of a call that begins now, and may set off another thread before it returns.
pub fn causing(call: Call, step: Step, object: u64) -> Entry {
    Entry { step, object, has_span: false, ..waiting(call) }
}

#[inline]
pub fn time_wait<const N: usize>(invocation: Invocation<N>) -> Timed {
    time(waiting(invocation.call()), || invocation.forward())
}

impl Timed {
    pub fn since(call: Call, start: u64) -> Self {
        Self { result: 0, call, start, end: clock::now() }
    }

    pub fn int(&self) -> i32 {
        self.result as i32
    }

    #[inline]
    pub fn lasted(&self, nanoseconds: u64) -> bool {
        self.end.saturating_sub(self.start) >= clock::rough_ticks(nanoseconds)
    }

    pub fn write(&self, step: Step, object: u64, has_span: bool) {
        write(Entry { call: self.call, step, has_span, start: self.start, object }, self.end);
        if has_span {
            sampling::after_wait(self.start, self.end, self.call as u32);
        }
    }

    pub fn write_wait(&self, step: Step, object: u64) {
        self.write(step, object, true);
    }

    pub fn write_step(&self, step: Step, object: u64) {
        self.write(step, object, false);
    }
}

/// Ends a call that the thread has left by `longjmp` or cancellation.
pub fn abandon_open_call() {
    if wants_steps() {
        let entry = thread::current().stream.show_open_call(Entry::default());
        if entry.summary() != 0 {
            let step = if entry.step == Step::None { Step::Timeout } else { entry.step };
            write(Entry { step, ..entry }, clock::now());
        }
    }
}
