//! A stream that is no thread's, so that a device's description and a kernel's name come before their uses.

use std::collections::HashMap;

use longpole_spool::message::Message;

use crate::stream::Stream;

pub struct WorkStream {
    stream: Stream,
    kernel_names: HashMap<Box<[u8]>, u32>,
}

impl WorkStream {
    pub fn new() -> Self {
        Self { stream: Stream::shared(), kernel_names: HashMap::new() }
    }

    pub fn write(&self, message: &Message) {
        self.stream.write(message);
    }

    pub fn warn(&self, text: &str) {
        self.write(&Message::Warning { text: text.as_bytes() });
    }

    /// `None` if there was no room for the name, which has then been counted as the loss.
    pub fn name_id(&mut self, symbol: &[u8]) -> Option<u32> {
        if let Some(&id) = self.kernel_names.get(symbol) {
            return Some(id);
        }
        let id = self.kernel_names.len() as u32;
        self.stream.write(&Message::KernelName { id, symbol }).then(|| {
            self.kernel_names.insert(symbol.into(), id);
            id
        })
    }
}
