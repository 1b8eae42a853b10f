//! Plans how to trace the functions of an ELF file. Runs outside the traced program.
//!
//! The steps, a module each: find the regions of code, scan them for what they do and where they
//! jump, decide which are functions that are safe to trace, find room for a jump at each entry,
//! and move the displaced instructions into thunks. When in doubt a function is skipped, with its
//! reason. The result's format is in [`longpole_spool::plan`].

mod elf;
mod entry;
mod names;
mod program;
mod regions;
mod safety;
mod scan;
mod skip;
mod thunks;

use serde::{Deserialize, Serialize};

pub use elf::{build_id, symbol_address};
pub use names::{AliasRank, debug_file};
pub use program::{ProgramKind, program_kind};
pub use skip::Skip;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a valid ELF file: {0}")]
    Elf(#[from] object::Error),
    #[error("its unwind tables are damaged: {0}")]
    Unwind(#[from] gimli::Error),
    #[error("it is not x86-64 code")]
    Architecture,
    #[error("it has no section headers; use a copy that was not shrunk with sstrip or a packer")]
    NoSections,
    #[error("its code is relocated at load; rebuild it with -fPIC")]
    TextRelocations,
    #[error("its code reaches beyond 2 GB")]
    TooLarge,
}

/// What the user wants done with a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wish {
    Trace,
    /// Patch it, but only to learn where the stack stands when it runs.
    Watch,
    Ignore,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    pub address: u32,
    /// Empty if the file is stripped.
    pub symbol: Vec<u8>,
    pub wish: Wish,
    /// `None` if the plan patches it.
    pub skipped: Option<Skip>,
}

pub struct Planned {
    /// All but the ignored ones. A function's number in the plan is its place here.
    pub functions: Vec<Function>,
    /// An encoded [`longpole_spool::plan::Plan`].
    pub plan: Vec<u8>,
}

/// `debug_file` is a separate file of symbols, if there is one. `wish` gets each function's
/// address and symbol.
pub fn plan(
    file: &[u8],
    debug_file: Option<&[u8]>,
    wish: impl Fn(u32, &[u8]) -> Wish + Sync,
) -> Result<Planned, Error> {
    use rayon::prelude::*;

    let elf = elf::Elf::parse(file, debug_file)?;
    let regions = regions::find(&elf)?;
    let scan = scan::Scan::new(&elf, &regions);
    let verdicts = safety::judge(&elf, &regions, &scan);

    let wishes: Vec<_> =
        regions.par_iter().map(|region| wish(region.start, region.symbol)).collect();
    let wanted: Vec<_> =
        (0..regions.len()).filter(|&index| wishes[index] != Wish::Ignore).collect();
    let mut functions: Vec<_> = wanted
        .iter()
        .map(|&index| Function {
            address: regions[index].start,
            symbol: regions[index].symbol.to_vec(),
            wish: wishes[index],
            skipped: verdicts[index],
        })
        .collect();

    let mut finder = entry::Finder::new(&elf, &regions, &scan);
    let mut thunks = thunks::Thunks::new(&elf);
    // Plain patches go first, since they need the padding right behind them; the rest can use any.
    for attempts in [entry::PLAIN, entry::FALLBACKS] {
        for (number, (function, &index)) in functions.iter_mut().zip(&wanted).enumerate() {
            let pending = verdicts[index].is_none()
                && (attempts == entry::PLAIN || function.skipped.is_some());
            if pending {
                let found = finder.find(index, attempts);
                function.skipped = found.map(|entry| thunks.add(number as u32, &entry)).err();
            }
        }
    }
    Ok(Planned { functions, plan: thunks.finish()? })
}
