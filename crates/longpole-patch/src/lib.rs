//! Plans how to trace the functions of an ELF file. Runs outside the traced program.
//!
//! The steps, a module each: find the regions of code, scan them for what they do and where they
//! jump, decide which are functions that are safe to trace, find room for a jump at each entry,
//! and move the displaced instructions into thunks. When in doubt a function is skipped, with its
//! reason. The result's format is in [`longpole_spool::plan`].

mod elf;
mod entry;
mod flow;
mod loops;
mod names;
mod program;
mod regions;
mod rewrite;
mod safety;
mod scan;
mod skip;
mod thunks;

use serde::{Deserialize, Serialize};

use flow::Flow;
use loops::Loops;

pub use elf::{build_id, symbol_address};
pub use names::{AliasRank, debug_file};
pub use program::{ProgramKind, is_library, program_kind};
pub use rewrite::{Embedded, Rewritten, embedded_selection, rewrite};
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
    #[error("{0}")]
    NotRewritable(&'static str),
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
    pub bytes: u32,
    /// For the caller to fill in: a name to go by in the place of the symbol.
    pub label: Option<String>,
    pub wish: Wish,
    /// `None` if the plan patches it.
    pub skipped: Option<Skip>,
    /// Set if this is no function, but stands for probes in one.
    pub probe: Option<LoopProbe>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoopProbe {
    /// The function's number.
    pub owner: u32,
    /// Which of its loops begins here, from 1. `None` where any of them ends.
    pub begins: Option<u32>,
}

/// A region of code that the user may want traced.
pub struct Candidate<'a> {
    pub address: u32,
    pub symbol: &'a [u8],
    pub bytes: u32,
    pub calls_pointers: bool,
    pub has_loop: &'a dyn Fn() -> bool,
}

pub struct Planned {
    /// All but the ignored ones. A function's number in the plan is its place here.
    pub functions: Vec<Function>,
    /// An encoded [`longpole_spool::plan::Plan`].
    pub plan: Vec<u8>,
}

/// `debug_file` is a separate file of symbols, if there is one.
pub fn plan(
    file: &[u8],
    debug_file: Option<&[u8]>,
    times_loops: bool,
    wish: impl Fn(&Candidate) -> Wish + Sync,
) -> Result<Planned, Error> {
    use rayon::prelude::*;

    let elf = elf::Elf::parse(file, debug_file)?;
    let regions = regions::find(&elf)?;
    let scan = scan::Scan::new(&elf, &regions);
    let verdicts = safety::judge(&elf, &regions, &scan);

    let wish_for = |(region, behaviour): (&regions::Region, &scan::Behaviour)| {
        wish(&Candidate {
            address: region.start,
            symbol: region.symbol,
            bytes: region.end - region.start,
            calls_pointers: behaviour.has_indirect_call,
            has_loop: &|| !Flow::of(&elf, region).loops.is_empty(),
        })
    };
    let wishes: Vec<_> = regions.par_iter().zip(&scan.behaviours).map(wish_for).collect();
    let wanted: Vec<_> =
        (0..regions.len()).filter(|&index| wishes[index] != Wish::Ignore).collect();
    let mut functions: Vec<_> = wanted
        .iter()
        .map(|&index| Function {
            address: regions[index].start,
            symbol: regions[index].symbol.to_vec(),
            bytes: regions[index].end - regions[index].start,
            label: None,
            wish: wishes[index],
            skipped: verdicts[index],
            probe: None,
        })
        .collect();

    let mut finder = entry::Finder::new(&elf, &regions, &scan);
    let mut thunks = thunks::Thunks::new(&elf);
    // Plain patches go first, since they need the padding right behind them; the rest can use any.
    for attempts in [entry::PLAIN, entry::FALLBACKS] {
        for (number, &index) in wanted.iter().enumerate() {
            let pending = verdicts[index].is_none()
                && (attempts == entry::PLAIN || functions[number].skipped.is_some());
            let Some(found) = pending.then(|| finder.find(index, attempts)) else { continue };
            functions[number].skipped = found.as_ref().err().copied();
            let Ok(entry) = found else { continue };
            thunks.add(number as u32, &entry);
            if times_loops && wishes[index] == Wish::Trace {
                let flow = Flow::of(&elf, &regions[index]);
                let loops = Loops::find(flow, &entry, (&regions, index), &verdicts, &scan);
                add_loops(&loops, number as u32, &mut functions, &mut thunks);
            }
        }
    }
    Ok(Planned { functions, plan: thunks.finish()? })
}

fn add_loops(
    found: &Loops,
    owner: u32,
    functions: &mut Vec<Function>,
    thunks: &mut thunks::Thunks,
) {
    let mut add = |address, begins, windows: Result<&[loops::Window], Skip>| {
        let (number, probe) = (functions.len() as u32, Some(LoopProbe { owner, begins }));
        let function = functions[owner as usize].clone();
        functions.push(Function { address, skipped: windows.err(), probe, ..function });
        windows.into_iter().flatten().for_each(|it| thunks.add_loop_probe(number, owner, it));
    };
    for (each, ordinal) in found.loops.iter().zip(1..) {
        add(each.address, Some(ordinal), each.starts.as_deref().map_err(|&skip| skip));
    }
    if let Some(first) = found.ends.first() {
        add(first.range().start, None, Ok(&found.ends));
    }
}
