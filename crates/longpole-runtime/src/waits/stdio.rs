//! stdio reads and writes without passing any symbol, but through tables of functions that libc
//! exports. We put our own functions there.

use longpole_spool::waits::Call;

use super::io;
use super::original::{self, Invocation};

/// The place of `read` in a table, in words. `write` follows it.
const READ_ENTRY: usize = 14;
/// `FILE`'s `_fileno`.
const DESCRIPTOR: usize = 112;

pub fn redirect() {
    let theirs = [Call::_IO_file_read, Call::_IO_file_write].map(original::address);
    let ours = [read, write].map(|function| (function as usize).to_ne_bytes());
    for libc in original::c_libraries() {
        for table in [c"_IO_file_jumps", c"_IO_wfile_jumps"] {
            let Some(table) = libc.symbol(table) else { continue };
            // SAFETY: the symbol is a table of 21 words. Two are replaced if they are what we
            // expect, by functions of the same type, and there is no other thread yet.
            unsafe {
                let entries = table.address + READ_ENTRY * 8;
                if *(entries as *const [usize; 2]) == theirs {
                    libc.overwrite_relocated(entries, ours.as_flattened());
                }
            }
        }
    }
}

unsafe extern "C" fn read(file: usize, buffer: usize, length: usize) -> isize {
    // SAFETY: these are the arguments that libc meant for the original.
    let invocation = unsafe { Invocation::new(Call::_IO_file_read, [file, buffer, length]) };
    io::read_from(invocation.object(0).peek(DESCRIPTOR), invocation)
}

unsafe extern "C" fn write(file: usize, buffer: usize, length: usize) -> isize {
    // SAFETY: as above.
    let invocation = unsafe { Invocation::new(Call::_IO_file_write, [file, buffer, length]) };
    io::write_to(invocation.object(0).peek(DESCRIPTOR), invocation)
}
