//! One call of the program's: its arguments by position, and passing it on.

use std::ffi::c_int;

use longpole_spool::mpi::Part;

use super::library::{Constants, Function, Handle, Library, Status, StatusRoom};
use super::writer::Writer;
use crate::clock;

pub type Arguments = [usize; 12];

pub struct Call<'a> {
    pub library: &'static Library,
    pub constants: &'static Constants,
    pub function: &'static Function,
    pub arguments: Arguments,
    pub result: c_int,
    writer: &'a Writer,
    end: u64,
    has_parts: bool,
}

impl<'a> Call<'a> {
    pub fn new(
        library: &'static Library,
        function: &'static Function,
        &arguments: &Arguments,
        writer: &'a Writer,
    ) -> Self {
        let constants = library.abi.constants();
        Self {
            library,
            constants,
            function,
            arguments,
            result: 0,
            writer,
            end: 0,
            has_parts: false,
        }
    }

    #[inline]
    pub fn pass_on(&self) -> c_int {
        type W = usize;
        type Original = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W) -> c_int;
        let [a, b, c, d, e, f, g, h, i, j, k, l] = self.arguments;
        // SAFETY: these are the program's arguments, and words that the function ignores.
        unsafe {
            let original = std::mem::transmute::<usize, Original>(self.function.original);
            original(a, b, c, d, e, f, g, h, i, j, k, l)
        }
    }

    /// Returns whether it succeeded.
    #[inline]
    pub fn run(&mut self) -> bool {
        self.result = self.pass_on();
        self.end = clock::now();
        self.result == 0
    }

    /// Runs it with a status at that position even if the program wants none, and returns that
    /// status unless the call failed to receive.
    pub fn run_for_status(&mut self, position: usize) -> Option<Status> {
        let mut room = StatusRoom::default();
        if self.arguments[position] == self.constants.status_ignore {
            self.arguments[position] = &raw mut room as usize;
        }
        self.run();
        self.library.has_received(self.result).then(|| self.status(position, 0))
    }

    pub fn record(&mut self, part: Part) {
        self.has_parts = true;
        self.writer.part(part);
    }

    pub fn has_parts(&self) -> bool {
        self.has_parts
    }

    pub fn leave(&self) {
        if self.function.shape.is_poll() && self.result == 0 && !self.has_parts {
            self.writer.poll_in_vain(self.end);
        } else {
            self.writer.leave(self.end, Some(self.result));
        }
    }

    pub fn int(&self, position: usize) -> i32 {
        self.arguments[position] as i32
    }

    pub fn count(&self, position: usize) -> u64 {
        let wide = self.arguments[position] as i64;
        (if self.function.has_large_counts { wide } else { self.int(position).into() }).max(0)
            as u64
    }

    pub fn handle(&self, position: usize) -> Handle {
        self.arguments[position] & usize::MAX >> (64 - 8 * self.constants.handle_bytes)
    }

    /// Of a count and the datatype after it.
    pub fn bytes(&self, position: usize) -> u64 {
        self.library.bytes(self.count(position), self.handle(position + 1))
    }

    pub fn is_in_place(&self, position: usize) -> bool {
        self.arguments[position] == self.constants.in_place
    }

    /// Zero for a null pointer, which the library is left to complain of.
    fn element<T: Copy + Default>(&self, position: usize, index: usize) -> T {
        let array = self.arguments[position] as *const T;
        // SAFETY: callers name only what the standard has the function read or write.
        if array.is_null() { T::default() } else { unsafe { array.add(index).read_unaligned() } }
    }

    pub fn int_in(&self, position: usize, index: usize) -> i32 {
        self.element(position, index)
    }

    pub fn count_in(&self, position: usize, index: usize) -> u64 {
        match self.function.has_large_counts {
            true => self.element::<i64>(position, index).max(0) as u64,
            false => self.int_in(position, index).max(0) as u64,
        }
    }

    pub fn handle_in(&self, position: usize, index: usize) -> Handle {
        match self.constants.handle_bytes {
            4 => self.element::<u32>(position, index) as Handle,
            _ => self.element(position, index),
        }
    }

    pub fn status(&self, position: usize, index: usize) -> Status {
        let address = self.arguments[position] + index * self.constants.status_bytes;
        // SAFETY: callers name only statuses that the library has been given to fill in.
        unsafe { self.library.abi.status(address) }
    }
}
