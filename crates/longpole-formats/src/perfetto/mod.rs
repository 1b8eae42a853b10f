//! Perfetto's protobuf format: track descriptors, and slices as begin and end events.

mod notes;
mod proto;
mod reader;
mod wire;
mod writer;

pub use reader::{read, recognise};
pub use writer::write;
