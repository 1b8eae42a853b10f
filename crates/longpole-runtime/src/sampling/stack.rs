//! Finds the part of the calling thread's stack that is safe to copy.

use longpole_spool::layout::PAGE_BYTES;
use longpole_spool::sampling::{Memory, REGISTERS, STACK_POINTER, StackCopy};

use crate::{sys, thread};

/// The registers by their DWARF numbers, and at most `most_bytes` of the stack that they point to.
///
/// # Safety
/// The stack pointer must be that of a frame of this thread which outlasts the result.
pub unsafe fn copy(registers: &[u64; REGISTERS], most_bytes: usize) -> StackCopy<'_> {
    const LARGEST_STACK: usize = 64 << 20;
    let start = registers[STACK_POINTER] as usize;
    let mut end = start.saturating_add(PAGE_BYTES - start % PAGE_BYTES);
    // Nothing says where a fiber's stack ends, and what follows it may be unmapped at any moment.
    let top = thread::stack_top(start);
    let limit = match top.checked_sub(start) {
        Some(depth @ ..LARGEST_STACK) => start + depth.min(most_bytes),
        _ => end,
    };
    while end < limit && is_readable(end) {
        end += PAGE_BYTES;
    }
    // Code that uses the stack pointer for other things has nothing there.
    let words = if start.is_multiple_of(8) && is_readable(start) {
        (end.min(limit) - start) / 8
    } else {
        0
    };
    // SAFETY: the words were just found readable, and the caller vouches that they stay so.
    let memory = unsafe { Memory::live(start, words) };
    // SAFETY: any words are valid bytes.
    let registers = unsafe { std::slice::from_raw_parts(registers.as_ptr().cast(), REGISTERS * 8) };
    StackCopy { registers, memory }
}

fn is_readable(address: usize) -> bool {
    const EINVAL: i32 = 22;
    const NO_SUCH_CHANGE: usize = 99;
    // SAFETY: `rt_sigprocmask` reads the mask before it refuses the change, and does nothing else.
    unsafe { sys::syscall(14, [NO_SUCH_CHANGE, address, 0, 8]) == Err(EINVAL) }
}
