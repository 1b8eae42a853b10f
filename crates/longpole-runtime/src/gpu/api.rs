//! Writes the calls of any vendor's API.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::event::{CALL_ENTER, CALL_EXIT, Piece, Tag};
use longpole_spool::gpu::{Api, Parameter};
use longpole_spool::message::Message;

use crate::process::FORK_LOCAL;
use crate::{python, thread};

/// Made when it is first called, so that ids are few.
#[repr(C)]
pub struct Function {
    id: u32,
    pub api: Api,
    value_bytes: usize,
    pub name: Box<[u8]>,
    /// Those whose arguments are recorded.
    parameters: Vec<Parameter>,
}

/// The functions that a thread has described in its own stream, since streams are read in any order.
pub struct Announced {
    image: Cell<u32>,
    functions: [Cell<u64>; 8],
}

impl Function {
    pub fn new(api: Api, name: &[u8], parameters: Vec<Parameter>) -> Self {
        static IDS: AtomicU32 = AtomicU32::new(0);
        let end = |it: &Parameter| it.offset as usize + it.kind.size_and_alignment().0;
        let value_bytes = parameters.iter().map(end).max().unwrap_or(0);
        Self { id: IDS.fetch_add(1, Relaxed), api, name: name.into(), parameters, value_bytes }
    }

    /// # Safety
    /// `arguments` must be null, or point to the call's arguments as the parameters lay them out.
    #[inline(always)]
    pub unsafe fn enter(&self, time: u64, correlation: u32, arguments: *const u8) {
        python::enter_line(time);
        let values = match arguments.is_null() {
            true => &[],
            // SAFETY: passed on to the caller.
            false => unsafe { std::slice::from_raw_parts(arguments, self.value_bytes) },
        };
        if !self.is_announced() {
            return;
        }
        let (stream, tag) =
            (&thread::current().stream, Tag::of_call(CALL_ENTER, self.id, correlation));
        // Most calls have one argument or none, and a length that is known makes for a few moves.
        match values.len() {
            0 => stream.write_call(tag, time, &[]),
            8 => stream.write_call(tag, time, &values[..8]),
            _ => self.enter_with(time, tag, values),
        }
    }

    #[inline(never)]
    fn enter_with(&self, time: u64, tag: Tag, values: &[u8]) {
        let stream = &thread::current().stream;
        if 8 + values.len() <= Piece::MAX_LENGTH {
            return stream.write_call(tag, time, values);
        }
        stream.write(&Message::CallEnter {
            time,
            correlation: tag.correlation(),
            function: self.id,
            values,
        });
    }

    #[inline(always)]
    pub fn exit(&self, time: u64, correlation: u32, result: Option<i32>) {
        let (stream, tag) =
            (&thread::current().stream, Tag::of_call(CALL_EXIT, self.id, correlation));
        match result {
            Some(result) => stream.write_call(tag, time, &result.to_le_bytes()),
            None => stream.write_call(tag, time, &[]),
        }
        python::leave_line();
    }

    #[inline(always)]
    fn is_announced(&self) -> bool {
        let Announced { image, functions } = &thread::current().gpu.announced;
        let word = functions.get(self.id as usize / 64);
        let is_known = word.is_some_and(|word| word.get() >> (self.id % 64) & 1 != 0);
        is_known && image.get() == FORK_LOCAL.image.load(Relaxed) || self.announce()
    }

    #[cold]
    fn announce(&self) -> bool {
        let Announced { image, functions } = &thread::current().gpu.announced;
        let current = FORK_LOCAL.image.load(Relaxed);
        if image.replace(current) != current {
            functions.iter().for_each(|word| word.set(0));
        }
        let Self { id, api, name, parameters, .. } = self;
        let message =
            Message::ApiFunction { id: *id, api: *api, name, parameters: parameters.clone() };
        let is_written = thread::current().stream.write(&message);
        // A function beyond these is described with each call.
        let word = functions.get(self.id as usize / 64);
        word.inspect(|word| word.set(word.get() | u64::from(is_written) << (self.id % 64)));
        is_written
    }
}
