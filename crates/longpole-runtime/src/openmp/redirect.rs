//! Points the symbols of newly loaded OpenMP runtimes at our wrappers.

use std::ffi::CStr;

use longpole_spool::feature;

use super::{gomp, locks, ompt};
use crate::dynamic::Dynamic;
use crate::loader::Module;
use crate::redirection::{self, Change};
use crate::{session, thread, thunks};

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
    for module in new_modules {
        if redirect_symbols(module).is_none() {
            let name = String::from_utf8_lossy(module.name());
            thread::warn(&format!(
                "OpenMP's waits in {name} were not recorded: it cannot be hooked"
            ));
        }
    }
}

fn redirect_symbols(module: &Module) -> Option<()> {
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
            let thunk = thunks::thunk(function.address, hook.wrapper, partner)?;
            changes.push(Change { function, thunk });
        }
    }
    // SAFETY: each thunk behaves as its function, and the loader's lock keeps other threads out.
    unsafe { redirection::apply(module, changes) }
}
