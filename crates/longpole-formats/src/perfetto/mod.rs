//! Perfetto's protobuf format: track descriptors, and slices as begin and end events.

mod proto;
mod writer;

pub use writer::write;

use longpole_trace::Builder;

use crate::input::Input;
use crate::{Error, Format};

pub fn recognise(_: &Input) -> bool {
    false
}

pub fn read(input: &Input, _: &mut Builder) -> Result<Format, Error> {
    Err(Error::input(&input.path, "its format cannot be read yet", "Convert it"))
}
