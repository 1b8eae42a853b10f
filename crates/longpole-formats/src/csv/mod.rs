use longpole_trace::Builder;

use crate::input::Input;
use crate::{Error, Export, Output};

pub fn recognise(_: &Input) -> bool {
    false
}

pub fn read(inputs: &[Input], _: &mut Builder) -> Result<(), Error> {
    Err(Error::input(&inputs[0].path, "its format cannot be read yet", "Convert it"))
}

pub fn write(_: &Export, _: &Output) -> Result<(), Error> {
    Err(std::io::Error::other("this format cannot be written yet").into())
}

/// Groups files by the process that wrote them. A group with no file of records is left out.
pub fn sets(inputs: Vec<Input>) -> Vec<Vec<Input>> {
    inputs.into_iter().map(|input| vec![input]).collect()
}
