//! Points a library's functions at ours.
//!
//! Changing its symbol table catches all that the loader binds later, `dlsym` included, in any
//! scope. What it has bound already is found through each module's relocations.

use crate::dynamic::{Definition, Dynamic};
use crate::loader::{self, Module};
use crate::sys;

pub struct Change {
    pub function: Definition,
    pub thunk: usize,
}

/// # Safety
/// Each function must be the library's, and its thunk must behave as it does. No other thread may
/// be loading modules.
pub unsafe fn apply(library: &Module, mut changes: Vec<Change>) -> Option<()> {
    let places = changes.iter().map(|change| change.function.value_address);
    let Some((first, last)) = places.clone().min().zip(places.max()) else { return Some(()) };
    let (_, protection) = library.loaded().find(|(range, _)| range.contains(&first))?;
    // SAFETY: the words are in the symbol table, and access is only added, then restored.
    unsafe {
        sys::protect(first, last + 8 - first, protection | sys::WRITE).ok()?;
        for Change { function, thunk } in &changes {
            (function.value_address as *mut usize).write(thunk.wrapping_sub(library.base));
        }
        sys::protect(first, last + 8 - first, protection).ok()?;
    }
    changes.sort_by_key(|change| change.function.address);
    loader::modules().iter().try_for_each(|module| rebind(module, &changes))
}

/// `changes` are sorted by the function's address.
fn rebind(module: &Module, changes: &[Change]) -> Option<()> {
    let functions = changes.first()?.function.address..=changes.last()?.function.address;
    for place in Dynamic::of(module).iter().flat_map(Dynamic::bindings) {
        // SAFETY: a relocation names a word of its module.
        let bound = unsafe { (place as *const usize).read_unaligned() };
        if functions.contains(&bound)
            && let Ok(at) = changes.binary_search_by_key(&bound, |change| change.function.address)
        {
            // SAFETY: the thunk stands for the function, and a bound word shows that the module
            // is relocated.
            unsafe { module.overwrite_relocated(place, &changes[at].thunk.to_le_bytes()) }?;
        }
    }
    Some(())
}
