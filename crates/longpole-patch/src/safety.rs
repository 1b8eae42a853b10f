//! Decides which regions are functions that behave the same when called from a stub.

use std::collections::HashSet;

use crate::Skip;
use crate::elf::Elf;
use crate::regions::{Beginning, Region};
use crate::scan::{Scan, Via};

/// For each region, why it must be left alone.
pub fn judge(elf: &Elf, regions: &[Region], scan: &Scan) -> Vec<Option<Skip>> {
    let jumps: Vec<_> = scan.jumps_between(regions).collect();
    let entering: HashSet<_> = jumps
        .iter()
        .filter(|(_, to, jump)| jump.to == regions[*to].start)
        .map(|&(from, to, _)| (from, to))
        .collect();
    let leads_to = |index: usize, ways: &[Via]| {
        let start = regions[index].start;
        scan.references_to(start..start + 1).iter().any(|reference| ways.contains(&reference.via))
    };

    // A cold part of a function with no frame begins like a function. Without a name, the jumps
    // tell: it is entered by a conditional jump, or goes back into the middle of its owner.
    let mut is_unnamed_fragment = vec![false; regions.len()];
    for &(from, to, jump) in &jumps {
        if jump.to == regions[to].start {
            is_unnamed_fragment[to] |= jump.via == Via::ConditionalJump;
        } else if regions[to].beginning == Beginning::Called {
            is_unnamed_fragment[from] |= entering.contains(&(to, from))
                || scan.behaviours[to].has_indirect_jump
                || !leads_to(from, &[Via::Pointer, Via::Data]);
        }
    }

    // Where most code has unwind tables, the rest was not made by the same compiler.
    let undescribed =
        regions.iter().filter(|region| region.beginning == Beginning::Unknown).count();
    let built_without_tables =
        undescribed >= regions.len() - undescribed - count_outermost(regions);

    let verdict = |(index, region): (usize, &Region)| {
        let behaviour = scan.behaviours[index];
        let is_fragment = match region.symbol {
            [] => is_unnamed_fragment[index] && !leads_to(index, &[Via::Call]),
            name => [&b".cold"[..], b".__part."]
                .iter()
                .any(|mark| name.windows(mark.len()).any(|part| part == *mark)),
        };
        Some(match region.beginning {
            Beginning::Outermost => Skip::NeverCalled,
            Beginning::Framed => Skip::Fragment,
            _ if is_fragment => Skip::Fragment,
            _ if elf.has_managed_runtime => Skip::ManagedRuntime,
            Beginning::Unknown if elf.has_go_code => Skip::ManagedRuntime,
            Beginning::Unknown if !built_without_tables => Skip::NoUnwindInfo,
            _ if behaviour.reads_return_address => Skip::ReadsReturnAddress,
            _ if behaviour.jumps_to_caller_sensitive => Skip::JumpsToCallerSensitive,
            _ if behaviour.inherits_state || returns_flags(region, scan) => Skip::PrivateConvention,
            _ => return None,
        })
    };
    let mut verdicts: Vec<_> = regions.iter().enumerate().map(verdict).collect();

    // A function that is jumped to sees the return address of the one that jumped.
    let mut jumpers = vec![Vec::new(); regions.len()];
    entering.iter().for_each(|&(from, to)| jumpers[to].push(from));
    let looks_at_caller = |index: &usize| {
        let behaviour = scan.behaviours[*index];
        behaviour.jumps_to_caller_sensitive
            || (behaviour.reads_return_address && regions[*index].beginning == Beginning::Called)
    };
    let mut pending: Vec<_> = (0..regions.len()).filter(looks_at_caller).collect();
    while let Some(index) = pending.pop() {
        for jumper in std::mem::take(&mut jumpers[index]) {
            verdicts[jumper].get_or_insert(Skip::JumpsToCallerSensitive);
            pending.push(jumper);
        }
    }
    verdicts
}

fn count_outermost(regions: &[Region]) -> usize {
    regions.iter().filter(|region| region.beginning == Beginning::Outermost).count()
}

/// Whether a caller reads the flags straight after the call. After a call that never returns, the
/// next instruction belongs to whoever jumps there.
fn returns_flags(region: &Region, scan: &Scan) -> bool {
    let references = scan.references_to(region.start..region.start + 1);
    let mut readers = references.iter().filter(|reference| reference.via == Via::CallForFlags);
    readers.any(|reader| scan.references_to(reader.from..reader.from + 1).is_empty())
}
