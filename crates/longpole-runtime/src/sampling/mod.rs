//! The stacks that the recorder cannot get from perf events. It unwinds them; we only copy.

mod stack;
mod timer;
mod waits;

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::message::Message;
use longpole_spool::sampling::Mode;

pub use timer::{start_timer, stop_timer};
pub use waits::after_wait;

use crate::stream::Room;
use crate::{session, thread};

/// All zeroes is a new thread's state.
#[derive(Default)]
pub struct ThreadState {
    /// The kernel's id of its timer, plus one.
    timer: Cell<u32>,
    /// Its CPU time at the last sample.
    sampled_ns: Cell<u64>,
    /// How often it had blocked at the end of its last long wait.
    blocks: Cell<u64>,
}

fn mode() -> Mode {
    let number =
        session::current().map(|session| session.spool.header().sampling.mode.load(Relaxed));
    Mode::from_number(number.unwrap_or(0))
}

/// Tells the unwinder what a return slot stands for, since a copy of a stack does not show it.
pub fn note_return_slot(slot: usize, return_address: usize) {
    const MESSAGE_ROOM: usize = 48;
    let stream = &thread::current().stream;
    if mode() != Mode::Off && stream.try_make_room(MESSAGE_ROOM) == Room::Made {
        let _inside = thread::enter_runtime();
        let (slot, return_address) = (slot as u64, return_address as u64);
        stream.write(&Message::ReturnSlot { time: crate::clock::now(), slot, return_address });
    }
}
