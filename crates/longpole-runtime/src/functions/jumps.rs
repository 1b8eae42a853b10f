//! `longjmp` skips the exits of the frames that it leaves, so we record where it goes.

use std::arch::asm;

use longpole_spool::event::{JUMP, Tag};

use crate::next::Next;
use crate::{clock, thread, waits};

pub static JUMPS: [Next; 4] = [
    Next::new(c"longjmp"),
    Next::new(c"_longjmp"),
    Next::new(c"siglongjmp"),
    Next::new(c"__longjmp_chk"),
];

pub fn find_jumps() {
    for jump in &JUMPS {
        jump.address();
    }
}

/// Returns the address of the function that does the jump.
pub extern "C" fn before_jump(buffer: &[u64; 8], original: &Next) -> usize {
    waits::abandon_open_call();
    let guard: u64;
    // SAFETY: glibc keeps the thread's pointer guard there.
    unsafe { asm!("mov {}, fs:[0x30]", out(reg) guard, options(nostack, readonly)) };
    // glibc scrambles the saved stack pointer like this.
    let stack_pointer = buffer[6].rotate_right(17) ^ guard;
    crate::mpi::abandon_call_below(stack_pointer as usize);
    if super::are_traced() {
        thread::current().stream.write_event(clock::now(), Tag::new(JUMP, 0, stack_pointer));
    }
    original.address()
}
