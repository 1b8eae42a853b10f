//! Writes a thread's calls. A loop that does nothing but poll becomes two calls: its first poll,
//! and all the rest.

use std::cell::Cell;
use std::ffi::c_int;

use longpole_spool::message::Message;
use longpole_spool::mpi::{Action, Part};

use crate::{clock, sys, thread};

/// More than this between two polls is work, or an interruption.
const IDLE_MICROSECONDS: u64 = 2;
/// After this many polls in a row, a gap may be an interruption.
const POLLS_OF_A_LOOP: u64 = 16;
/// Interruptions take no more than this of a loop's time, and of the processor's each.
const INTERRUPTED_SHARE: u64 = 16;
const LONGEST_INTERRUPTION_MICROSECONDS: u64 = 1000;
/// How often a loop notes its progress and its use of the processor. A shorter gap is not
/// looked into.
const USAGE_MICROSECONDS: u64 = 200;

fn ticks(microseconds: u64) -> u64 {
    clock::rough_ticks(microseconds * 1000)
}

/// All zeroes is a new thread's state.
pub struct Writer {
    /// A record found no room, so the rest of its call is left out too.
    has_lost: Cell<bool>,
    /// How many polls in a row have found nothing.
    polls: Cell<u64>,
    polling_since: Cell<u64>,
    latest_poll_end: Cell<u64>,
    interrupted_ticks: Cell<u64>,
    usage: Cell<sys::ThreadUsage>,
    usage_time: Cell<u64>,
}

impl Writer {
    #[inline]
    pub fn enter(&self, name: &str, is_poll: bool) {
        let time = clock::now();
        if self.polls.get() > 0 && !(is_poll && self.loop_goes_on(time)) {
            self.end_loop();
        }
        if self.polls.get() < 2 {
            let follows_loss = self.has_lost.replace(false);
            self.write(&Message::MpiEnter { time, name: name.as_bytes(), follows_loss });
        }
    }

    pub fn part(&self, part: Part) {
        self.write(&Message::MpiPart { part });
    }

    pub fn leave(&self, time: u64, result: Option<c_int>) {
        self.write(&Message::MpiLeave { time, result, calls: self.polls.replace(0).max(1) });
    }

    #[inline]
    pub fn poll_in_vain(&self, mut time: u64) {
        let earlier = self.polls.get();
        if earlier == 0 {
            self.leave_in_vain(time);
            self.polling_since.set(time);
            self.interrupted_ticks.set(0);
            self.usage_time.set(0);
            time = clock::now();
        } else if earlier == 1 {
            self.write(&Message::MpiPolled { time, calls: earlier });
            time = clock::now();
        } else if earlier + 1 >= POLLS_OF_A_LOOP
            && time.saturating_sub(self.usage_time.get()) > ticks(USAGE_MICROSECONDS)
        {
            self.write(&Message::MpiPolled { time, calls: earlier });
            self.usage.set(sys::thread_usage());
            time = clock::now();
            self.usage_time.set(time);
        }
        self.polls.set(earlier + 1);
        self.latest_poll_end.set(time);
    }

    fn leave_in_vain(&self, time: u64) {
        self.part(Part { action: Action::Test, ..Part::default() });
        self.leave(time, Some(0));
    }

    pub fn end_loop(&self) {
        self.polls.update(|polls| polls.saturating_sub(1));
        if self.polls.get() > 0 {
            self.leave_in_vain(self.latest_poll_end.get());
        }
    }

    #[inline]
    fn loop_goes_on(&self, time: u64) -> bool {
        let gap = time.saturating_sub(self.latest_poll_end.get());
        gap <= ticks(IDLE_MICROSECONDS)
            || (self.polls.get() >= POLLS_OF_A_LOOP && self.was_interrupted(time, gap))
    }

    /// Time in which the thread could have run, but had no processor, is no work of its own.
    #[cold]
    fn was_interrupted(&self, time: u64, gap: u64) -> bool {
        let mut busy = gap;
        if gap > ticks(USAGE_MICROSECONDS) {
            let (before, now) = (self.usage.get(), sys::thread_usage());
            if now.blockings == before.blockings {
                busy = gap.min(ticks(now.cpu_ns.saturating_sub(before.cpu_ns) / 1000));
            }
        }
        self.interrupted_ticks.update(|total| total + busy);
        busy <= ticks(LONGEST_INTERRUPTION_MICROSECONDS)
            && self.interrupted_ticks.get()
                <= time.saturating_sub(self.polling_since.get()) / INTERRUPTED_SHARE
    }

    #[inline]
    fn write(&self, message: &Message) {
        if !self.has_lost.get() {
            self.has_lost.set(!thread::current().stream.write(message));
        }
    }
}
