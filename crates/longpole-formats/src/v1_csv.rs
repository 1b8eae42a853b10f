use longpole_trace::Builder;

use crate::input::Input;
use crate::{Error, Format};

pub fn recognise(_: &Input) -> bool {
    false
}

pub fn read(input: &Input, _: &mut Builder) -> Result<Format, Error> {
    Err(Error::input(&input.path, "its format cannot be read yet", "Convert it"))
}
