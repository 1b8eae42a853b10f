use longpole_trace::Builder;

use crate::input::Input;
use crate::{Error, Export, Format, Output};

pub fn recognise(_: &Input) -> bool {
    false
}

pub fn read(input: &Input, _: &mut Builder) -> Result<Format, Error> {
    Err(Error::input(&input.path, "its format cannot be read yet", "Convert it"))
}

pub fn write_rocpd(_: &Export, _: &Output) -> Result<(), Error> {
    Err(std::io::Error::other("this format cannot be written yet").into())
}
