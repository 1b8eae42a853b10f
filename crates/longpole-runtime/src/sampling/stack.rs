//! Finds the part of the calling thread's stack that is safe to copy.

use std::ffi::{c_int, c_void};

use longpole_spool::layout::PAGE_BYTES;
use longpole_spool::sampling::{Memory, REGISTERS, STACK_POINTER, StackCopy};

use crate::{sys, thread};

unsafe extern "C" {
    safe fn pthread_attr_init(attributes: &mut [usize; 7]) -> c_int;
    fn pthread_attr_getstacksize(attributes: *const c_void, bytes: &mut usize) -> c_int;
}

/// For the process's first thread.
pub fn note_first_stack() {
    /// The kernel keeps mappings at least twice as far from its top.
    const RESERVED_BYTES: usize = 64 << 20;
    let top = sys::__libc_stack_end;
    thread::current().sampling.stack.set((top.saturating_sub(RESERVED_BYTES), top));
}

/// Asking the thread itself, by `pthread_getattr_np`, would call the program's `malloc`.
///
/// # Safety
/// `attributes` must be null, or fit for `pthread_create`.
pub unsafe fn size_of_new_stack(attributes: *const c_void) -> usize {
    let (mut defaults, mut bytes) = ([0; 7], 0);
    pthread_attr_init(&mut defaults);
    let attributes = if attributes.is_null() { defaults.as_ptr().cast() } else { attributes };
    // SAFETY: passed on to the caller.
    unsafe { pthread_attr_getstacksize(attributes, &mut bytes) };
    bytes
}

/// For a new thread, with the answer of [`size_of_new_stack`].
pub fn note_new_stack(bytes: usize) {
    // A thread's handle is an address in the last page of its stack.
    let bottom = (sys::pthread_self() + PAGE_BYTES).saturating_sub(bytes);
    thread::current().sampling.stack.set((bottom, thread::stack_top(&raw const bottom as usize)));
}

/// The registers by their DWARF numbers, and at most `most_bytes` of the stack that they point to.
///
/// # Safety
/// The stack pointer must be that of a frame of this thread which outlasts the result.
pub unsafe fn copy(registers: &[u64; REGISTERS], most_bytes: usize) -> StackCopy<'_> {
    let start = registers[STACK_POINTER] as usize;
    let mut end = start.saturating_add(PAGE_BYTES - start % PAGE_BYTES);
    // Nothing says where a fiber's stack ends, and what follows it may be unmapped at any moment.
    let (bottom, top) = thread::current().sampling.stack.get();
    let is_own = (bottom..top).contains(&start);
    let limit = if is_own { top.min(start + most_bytes) } else { end };
    while end < limit && sys::is_readable(end) {
        end += PAGE_BYTES;
    }
    // Code that uses the stack pointer for other things has nothing there.
    let words = if start.is_multiple_of(8) && sys::is_readable(start) {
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
