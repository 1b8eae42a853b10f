//! Divides the code into regions by its unwind tables, which stripping leaves, and its symbols.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, LittleEndian, RegisterRule, UnwindContext,
    UnwindSection, X86_64,
};
use iced_x86::Register;

use crate::Error;
use crate::elf::{Elf, narrow};

const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";

/// How the stack looks at a region's first instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beginning {
    /// The return address is on top, as after a call.
    Called,
    /// There is a frame already.
    Framed,
    /// There is no caller.
    Outermost,
    /// The region is known only by its symbol.
    Unknown,
}

/// From `from` on, the return address is at `base + offset`.
#[derive(Clone, Copy)]
pub struct ReturnAddressPlace {
    pub from: u32,
    pub base: Register,
    pub offset: i64,
}

/// A function, or a part of one.
pub struct Region<'data> {
    pub start: u32,
    pub end: u32,
    pub symbol: &'data [u8],
    pub beginning: Beginning,
    pub has_handlers: bool,
    pub return_address: Vec<ReturnAddressPlace>,
}

impl Region<'_> {
    pub fn range(&self) -> Range<u32> {
        self.start..self.end
    }
}

/// In address order, and not overlapping.
pub fn find<'data>(elf: &Elf<'data>) -> Result<Vec<Region<'data>>, Error> {
    let mut regions = from_unwind_tables(elf)?;
    put_in_order(&mut regions);
    let described = regions.len();
    for symbol in &elf.symbols {
        match containing(&regions[..described], symbol.address) {
            Some(index) if regions[index].start == symbol.address => {
                regions[index].symbol = symbol.name
            }
            None if symbol.size > 0 => {
                let start = symbol.address;
                let next = regions[..described].partition_point(|region| region.start < start);
                let limit = regions[..described].get(next).map_or(u32::MAX, |region| region.start);
                regions.push(Region {
                    start,
                    end: limit.min(start + elf.code_in(start..start + symbol.size).len() as u32),
                    symbol: symbol.name,
                    beginning: Beginning::Unknown,
                    has_handlers: false,
                    return_address: Vec::new(),
                });
            }
            _ => {}
        }
    }
    put_in_order(&mut regions);
    if let Some(index) = containing(&regions, elf.entry_point) {
        regions[index].beginning = Beginning::Outermost;
    }
    Ok(regions)
}

fn put_in_order(regions: &mut Vec<Region>) {
    regions.sort_by_key(|region| region.start);
    regions.dedup_by(|later, earlier| later.start < earlier.end);
}

pub fn containing(regions: &[Region], address: u32) -> Option<usize> {
    let index = regions.partition_point(|region| region.start <= address).checked_sub(1)?;
    (address < regions[index].end).then_some(index)
}

fn from_unwind_tables<'data>(elf: &Elf<'data>) -> Result<Vec<Region<'data>>, Error> {
    let Some(section) = elf.eh_frame else { return Ok(Vec::new()) };
    let tables = EhFrame::new(section.bytes, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address.into());
    let mut context = Box::new(UnwindContext::new());
    let mut regions = Vec::new();
    let mut entries = tables.entries(&bases);
    while let Some(entry) = entries.next()? {
        let CieOrFde::Fde(partial) = entry else { continue };
        let Ok(entry) = partial.parse(EhFrame::cie_from_offset) else { continue };
        let (Some(start), Some(end)) =
            (narrow(entry.initial_address()), narrow(entry.end_address()))
        else {
            continue;
        };
        if end <= start || elf.code_in(start..end).len() != (end - start) as usize {
            continue;
        }
        // Assembly often states its unusual frame only after the `endbr64` that its macros add.
        let first_real =
            u64::from(start) + if elf.code_in(start..end).starts_with(ENDBR64) { 4 } else { 0 };
        let mut beginning = None;
        let mut return_address = Vec::new();
        let mut rows = entry.rows(&tables, &bases, &mut context).ok();
        while let Some(row) = rows.as_mut().and_then(|rows| rows.next_row().ok()?) {
            if row.start_address() == row.end_address() {
                continue;
            }
            let rule = row.register(X86_64::RA);
            let (base, offset) = match (row.cfa(), &rule) {
                (
                    &CfaRule::RegisterAndOffset { register, offset },
                    Some(RegisterRule::Offset(-8)),
                ) => match register {
                    X86_64::RSP => (Register::RSP, offset.wrapping_sub(8)),
                    X86_64::RBP => (Register::RBP, offset.wrapping_sub(8)),
                    _ => (Register::None, 0),
                },
                _ => (Register::None, 0),
            };
            let here = match (base, offset, rule) {
                _ if entry.is_signal_trampoline() => Beginning::Outermost,
                (_, _, None | Some(RegisterRule::Undefined)) => Beginning::Outermost,
                (Register::RSP, 0, _) => Beginning::Called,
                _ => Beginning::Framed,
            };
            if row.start_address() <= first_real || here == Beginning::Outermost {
                beginning =
                    beginning.filter(|&earlier| earlier != Beginning::Called).or(Some(here));
            }
            return_address.push(ReturnAddressPlace {
                from: row.start_address() as u32,
                base,
                offset,
            });
        }
        let beginning = beginning.unwrap_or(Beginning::Unknown);
        regions.push(Region {
            start,
            end,
            symbol: &[],
            beginning,
            has_handlers: entry.lsda().is_some(),
            return_address,
        });
    }
    Ok(regions)
}
