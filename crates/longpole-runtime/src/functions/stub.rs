//! Binds the assembly in `stub.s` to the rest of the runtime.

use std::arch::global_asm;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use longpole_spool::event::{self, EVENT_BYTES};
use longpole_spool::plan::THUNK_JUMP;

use super::slots;
use crate::process::{FORK_LOCAL, ForkLocal};
use crate::session::Session;
use crate::stream::{Room, Stream};
use crate::{clock, loader, thread};

static HAS_XSAVE: AtomicBool = AtomicBool::new(false);
/// The address of the spool's count of dropped records.
static DROPPED: AtomicUsize = AtomicUsize::new(0);

global_asm!(
    include_str!("stub.s"),
    cursor = const offset_of!(Stream, cursor),
    end = const offset_of!(Stream, end),
    skip = const offset_of!(Stream, skip),
    end_mask = const offset_of!(ForkLocal, end_mask),
    stack_shift = const event::STACK_SHIFT,
    enter = const event::ENTER,
    tail_enter = const event::TAIL_ENTER,
    exit = const event::EXIT,
    jump = const event::JUMP,
    room_none = const Room::None as u8,
    thunk_jump_bytes = const THUNK_JUMP.len(),
    slot_code_bytes = const slots::CODE_BYTES,
    index_offset = const slots::INDEX_OFFSET,
    index_mask = const slots::INDEX_ENTRIES - 1,
    boottime = const clock::BOOTTIME,
    fork_local = sym FORK_LOCAL,
    use_tsc = sym clock::USE_TSC,
    vdso_clock = sym clock::VDSO_CLOCK,
    has_xsave = sym HAS_XSAVE,
    dropped = sym DROPPED,
    make_room = sym make_room,
    add_slot = sym slots::add,
    on_loader_change = sym loader::on_change,
);

unsafe extern "C" {
    fn longpole_enter();
    fn longpole_loop();
    fn longpole_loader_hook();
}

extern "C" fn make_room() -> Room {
    super::muting::catch_up();
    thread::current().stream.try_make_room(EVENT_BYTES)
}

fn detect_xsave() {
    const OSXSAVE: u32 = 1 << 27;
    HAS_XSAVE.store(std::arch::x86_64::__cpuid(1).ecx & OSXSAVE != 0, Relaxed);
}

/// Points the stubs at the spool, and measures their cost, once for each recorder.
pub fn prepare(session: &Session) {
    let dropped = session.spool.header().dropped.as_ptr() as usize;
    if DROPPED.swap(dropped, Relaxed) != dropped {
        detect_xsave();
        super::calibration::calibrate();
    }
}

pub fn are_traced() -> bool {
    DROPPED.load(Relaxed) != 0
}

/// What a module's thunks begin with.
pub fn stub_pointers() -> [[u8; 8]; 2] {
    [longpole_enter as *const (), longpole_loop as *const ()].map(|it| it.addr().to_le_bytes())
}

/// Calls [`loader::on_change`] with all registers kept.
pub fn loader_stub() -> usize {
    detect_xsave();
    longpole_loader_hook as *const () as usize
}
