//! A tool for Kokkos, whose kernels, regions, sections and fences become ROCTx's ranges.

use std::ffi::{CString, c_char};
use std::sync::Mutex;

use super::roctx;
use crate::{lock, sys};

struct Section {
    name: CString,
    /// While it runs.
    range: Option<u64>,
}

/// By id. Those that have been destroyed leave their place to the next.
static SECTIONS: Mutex<Vec<Option<Section>>> = Mutex::new(Vec::new());

/// Kokkos would otherwise wait for the GPU around each kernel, as soon as any tool is loaded.
pub fn wants_fences() -> bool {
    let is_off = |value: &str| ["", "0", "n", "no", "f", "false", "off"].contains(&value);
    std::env::var("KOKKOS_TOOLS_GLOBALFENCES").is_ok_and(|value| !is_off(&value.to_lowercase()))
}

/// # Safety
/// `name` must be null or a C string.
pub unsafe fn create_section(name: *const c_char) -> u32 {
    // SAFETY: passed on to the caller.
    let name = sys::c_string(unsafe { sys::c_bytes(name) });
    let mut sections = lock(&SECTIONS);
    let id = sections.iter().position(Option::is_none).unwrap_or_else(|| {
        sections.push(None);
        sections.len() - 1
    });
    sections[id] = Some(Section { name, range: None });
    id as u32
}

pub fn start_section(id: u32) {
    if let Some(Some(Section { name, range: range @ None })) = lock(&SECTIONS).get_mut(id as usize)
    {
        // SAFETY: the name is a C string.
        *range = Some(unsafe { roctx::start(name.as_ptr()) });
    }
}

pub fn stop_section(id: u32) {
    let range =
        lock(&SECTIONS).get_mut(id as usize).and_then(|section| section.as_mut()?.range.take());
    range.into_iter().for_each(|range| roctx::stop(range));
}

pub fn destroy_section(id: u32) {
    stop_section(id);
    lock(&SECTIONS).get_mut(id as usize).map(Option::take);
}
