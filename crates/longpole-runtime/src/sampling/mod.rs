//! The stacks that the recorder cannot get from perf events. It unwinds them; we only copy.

mod stack;
mod timer;
mod waits;

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::message::Message;
use longpole_spool::sampling::Mode;

pub use stack::{note_first_stack, note_new_stack, size_of_new_stack};
pub use timer::{start_timer, stop_all_timers, stop_timer};
pub use waits::after_wait;

use crate::stream::{Room, Stream};
use crate::{clock, session, thread};

/// All zeroes is a new thread's state.
#[derive(Default)]
pub struct ThreadState {
    /// The kernel's id of its timer, plus one.
    timer: Cell<u32>,
    /// The thread that made the timer.
    tid: Cell<u32>,
    /// The timer's samples. In the thread's own stream, one would leave the record that it has
    /// interrupted so far behind that the recorder would give up on it.
    samples: Stream,
    /// Its CPU time at the last sample.
    sampled_ns: Cell<u64>,
    /// How often it had blocked at the end of its last long wait.
    blocks: Cell<u64>,
    /// Two addresses between which all is its own stack. Zeroes if we did not see it begin.
    stack: Cell<(usize, usize)>,
}

fn mode() -> Mode {
    let number =
        session::current().map(|session| session.spool.header().sampling.mode.load(Relaxed));
    Mode::from_number(number.unwrap_or(0))
}

/// A note that finds no room is no lost record: the figures are whole without it.
fn has_room_for_a_note() -> bool {
    const NOTE_BYTES: usize = 64;
    thread::current().stream.try_make_room(NOTE_BYTES) == Room::Made
}

/// Tells the unwinder what a return slot stands for, since a copy of a stack does not show it.
pub fn note_return_slot(slot: usize, return_address: usize) {
    if mode() != Mode::Off && has_room_for_a_note() {
        let _inside = thread::enter_runtime();
        let (slot, return_address) = (slot as u64, return_address as u64);
        thread::write(&Message::ReturnSlot { time: clock::now(), slot, return_address });
    }
}
