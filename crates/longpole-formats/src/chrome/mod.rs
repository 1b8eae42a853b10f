//! Chrome's trace event format, which PyTorch, rocprof v1 and many other tools write.

mod document;
mod event;
mod events;
mod kineto;
mod native;
mod pairs;
mod reader;
mod sink;
mod text;
mod v1;
mod writer;

pub use document::{read, recognise};
pub use writer::write;
