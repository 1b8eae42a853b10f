//! The threads of AMD's libraries. They idle inside the driver, where we cannot see it, until they are
//! joined at exit. So their ends are no steps: the whole run would seem to have waited for them.

use std::ops::Range;
use std::sync::OnceLock;

use crate::loader::Module;
use crate::sys;

const LIBRARIES: [&[u8]; 3] = [b"libhsa-runtime64", b"libamdhip64", b"librocprofiler-sdk.so"];

static CODE: [OnceLock<Range<usize>>; LIBRARIES.len()] =
    [const { OnceLock::new() }; LIBRARIES.len()];

pub fn note_library(module: &Module) {
    let place = LIBRARIES.iter().position(|name| module.file_name().starts_with(name));
    let code = || module.loaded().find(|(_, protection)| protection & sys::EXECUTE != 0);
    if let Some(place) = place
        && let Some((range, _)) = code()
    {
        CODE[place].get_or_init(|| range);
    }
}

pub fn start_at(routine: usize) -> bool {
    CODE.iter().filter_map(OnceLock::get).any(|code| code.contains(&routine))
}
