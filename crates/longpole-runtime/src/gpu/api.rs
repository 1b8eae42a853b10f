//! Writes the calls of any vendor's API.

use std::cell::Cell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::gpu::{Api, Parameter};
use longpole_spool::message::Message;

use crate::process::FORK_LOCAL;
use crate::thread;

/// Made when it is first called, so that ids are few.
pub struct Function {
    id: u32,
    pub api: Api,
    pub name: Box<[u8]>,
    /// Those whose arguments are recorded.
    parameters: Vec<Parameter>,
    value_bytes: usize,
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
    #[inline]
    pub unsafe fn enter(&self, time: u64, correlation: u32, arguments: *const u8) {
        let values = match arguments.is_null() {
            true => &[],
            // SAFETY: passed on to the caller.
            false => unsafe { std::slice::from_raw_parts(arguments, self.value_bytes) },
        };
        if !self.is_announced() {
            return;
        }
        let stream = &thread::current().stream;
        let message = |values| Message::CallEnter { time, correlation, function: self.id, values };
        // Most calls have one argument or none, and a length that is known makes for a few moves.
        match values.len() {
            0 => stream.write_short(&message(&[])),
            4 => stream.write_short(&message(&values[..4])),
            8 => stream.write_short(&message(&values[..8])),
            _ => _ = stream.write(&message(values)),
        }
    }

    #[inline]
    pub fn exit(&self, time: u64, correlation: u32, result: Option<i32>) {
        let message = Message::CallExit { time, correlation, api: self.api, result };
        thread::current().stream.write_short(&message);
    }

    #[inline]
    fn is_announced(&self) -> bool {
        let Announced { image, functions } = &thread::current().gpu.announced;
        let current = FORK_LOCAL.image.load(Relaxed);
        if image.replace(current) != current {
            functions.iter().for_each(|word| word.set(0));
        }
        // A function beyond these is described with each call.
        let (word, bit) = (functions.get(self.id as usize / 64), 1 << (self.id % 64));
        let is_known = word.is_some_and(|word| word.get() & bit != 0) || self.announce();
        word.inspect(|word| word.set(word.get() | if is_known { bit } else { 0 }));
        is_known
    }

    #[cold]
    fn announce(&self) -> bool {
        let Self { id, api, name, parameters, .. } = self;
        let parameters = parameters.clone();
        thread::current().stream.write(&Message::ApiFunction {
            id: *id,
            api: *api,
            name,
            parameters,
        })
    }
}
