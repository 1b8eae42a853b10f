//! Points the symbols of newly loaded OpenMP runtimes at our wrappers.

use std::ffi::CStr;

use longpole_spool::feature;
use longpole_spool::layout::PAGE_BYTES;

use super::{gomp, locks, ompt, thunks};
use crate::dynamic::Dynamic;
use crate::loader::{self, Module};
use crate::{session, sys, thread};

/// Functions that share a wrapper.
pub struct Hook {
    pub names: &'static [&'static CStr],
    pub wrapper: *const (),
    /// The function that the wrapper gets as [`thunks::Wrapped::partner`].
    pub partner: Option<&'static CStr>,
}

impl Hook {
    pub const fn new(names: &'static [&'static CStr], wrapper: *const ()) -> Self {
        Self { names, wrapper, partner: None }
    }

    pub const fn with(self, partner: &'static CStr) -> Self {
        Self { partner: Some(partner), ..self }
    }
}

struct Change {
    value_address: usize,
    original: usize,
    thunk: usize,
}

/// A runtime is known by its symbols, since packages rename its file.
pub fn is_llvm(symbols: &Dynamic) -> bool {
    symbols.defines(c"__kmpc_fork_call") && symbols.defines(c"omp_get_num_threads")
}

fn hooks_for(symbols: &Dynamic) -> &'static [&'static [Hook]] {
    if is_llvm(symbols) {
        // OMPT also tells of the regions that begin through this runtime's GOMP functions.
        &[ompt::TOOL_HOOKS, ompt::HOOKS, locks::HOOKS]
    } else if symbols.defines(c"GOMP_barrier") && symbols.defines(c"omp_get_num_threads") {
        &[gomp::HOOKS, locks::HOOKS]
    } else {
        &[ompt::TOOL_HOOKS]
    }
}

pub fn redirect(new_modules: &[Module]) {
    if !session::records(feature::WAITS) {
        return;
    }
    let mut changes = Vec::new();
    for module in new_modules {
        if redirect_symbols(module, &mut changes).is_none() {
            let name = String::from_utf8_lossy(module.name());
            thread::warn(&format!(
                "OpenMP's waits in {name} were not recorded: it cannot be hooked"
            ));
        }
    }
    if !changes.is_empty() {
        changes.sort_by_key(|change| change.original);
        loader::modules().iter().for_each(|module| rebind(module, &changes));
    }
}

fn redirect_symbols(module: &Module, done: &mut Vec<Change>) -> Option<()> {
    let Some(symbols) = Dynamic::of(module) else { return Some(()) };
    // All are looked up before any is changed, so that partners are the originals.
    let mut changes = Vec::new();
    for hook in hooks_for(&symbols).iter().copied().flatten() {
        let partners = hook.partner.map(|name| symbols.functions(name));
        for function in hook.names.iter().flat_map(|name| symbols.functions(name)) {
            // Old versions of the lock functions have locks of another layout.
            let partner = partners.as_ref().map_or(Some(0), |partners| {
                let best = partners.iter().max_by_key(|other| other.version == function.version);
                best.map(|partner| partner.address)
            });
            let Some(partner) = partner else { continue };
            changes.push(Change {
                value_address: function.value_address,
                original: function.address,
                thunk: thunks::thunk(function.address, hook.wrapper, partner)?,
            });
        }
    }
    for change in changes {
        let value = change.thunk.wrapping_sub(module.base);
        // SAFETY: the thunk behaves as the function does, and the loader's lock keeps readers out.
        unsafe { module.overwrite(change.value_address, &value.to_le_bytes()) }?;
        done.push(change);
    }
    Some(())
}

/// Mends the references that the loader had bound before we saw the runtime.
fn rebind(module: &Module, changes: &[Change]) {
    let Some(symbols) = Dynamic::of(module) else { return };
    let writable: Vec<_> =
        module.loaded().filter(|(_, protection)| protection & sys::WRITE != 0).collect();
    let sealed = module.read_only_after_relocation();
    let sealed = sealed.start & !(PAGE_BYTES - 1)..sealed.end & !(PAGE_BYTES - 1);
    let is_word = |address: &usize| {
        address.is_multiple_of(8) && writable.iter().any(|(range, _)| range.contains(address))
    };
    for address in symbols.bindings().filter(is_word) {
        // SAFETY: the word is in the module's data.
        let bound = unsafe { (address as *const usize).read_volatile() };
        let Ok(index) = changes.binary_search_by_key(&bound, |change| change.original) else {
            continue;
        };
        // SAFETY: the thunk behaves as the function does. A bound word shows that the module is
        // relocated, so a sealed page goes back to being read-only.
        unsafe {
            let is_sealed = sealed.contains(&address);
            if !is_sealed || sys::protect(address, 8, sys::READ | sys::WRITE).is_ok() {
                (address as *mut usize).write_volatile(changes[index].thunk);
            }
            if is_sealed {
                let _ = sys::protect(address, 8, sys::READ);
            }
        }
    }
}
