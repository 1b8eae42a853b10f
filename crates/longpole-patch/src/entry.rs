//! Finds room for a jump at a function's entry, and the instructions that must make way for it.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Register};

use crate::Skip;
use crate::elf::Elf;
use crate::regions::{self, Region};
use crate::scan::{self, Reference, Scan, Via};

pub const JUMP_BYTES: u32 = 5;
pub const HOP_BYTES: u32 = 2;
/// Moved code has no unwind information, so we keep it short.
const MOST_MOVED_BYTES: u32 = 512;

/// What may be moved into the thunk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moving {
    Plain,
    /// A call becomes a push and a jump, which costs a mispredicted return.
    Call,
    /// All of a loop that comes back to the first bytes.
    Loop,
}

/// The width of the jump at the entry, and what may move for it. Cheapest at run time first.
pub type Attempts = &'static [(u32, Moving)];
pub const PLAIN: Attempts = &[(JUMP_BYTES, Moving::Plain)];
pub const FALLBACKS: Attempts = &[
    (HOP_BYTES, Moving::Plain),
    (HOP_BYTES, Moving::Call),
    (HOP_BYTES, Moving::Loop),
    (JUMP_BYTES, Moving::Call),
    (JUMP_BYTES, Moving::Loop),
];

pub struct Entry {
    pub function: u32,
    /// Where the patch goes: after any `endbr64`.
    pub at: u32,
    /// If set, the patch is a two-byte hop to this padding, and the jump to the thunk is there.
    pub landing: Option<u32>,
    pub moved: Vec<Instruction>,
}

impl Entry {
    /// Of the moved code, or of the patch if that reaches into padding.
    pub fn end(&self) -> u32 {
        let width = if self.landing.is_some() { HOP_BYTES } else { JUMP_BYTES };
        self.moved.last().map_or(0, Instruction::next_ip32).max(self.at + width)
    }
}

pub struct Finder<'a> {
    elf: &'a Elf<'a>,
    regions: &'a [Region<'a>],
    scan: &'a Scan,
    /// Padding that nothing runs and no patch uses yet, in address order.
    free_padding: Vec<Range<u32>>,
}

impl<'a> Finder<'a> {
    pub fn new(elf: &'a Elf<'a>, regions: &'a [Region<'a>], scan: &'a Scan) -> Self {
        let mut free_padding = scan::gaps(elf, regions);
        for gap in &mut free_padding {
            let before = regions::containing(regions, gap.start.wrapping_sub(1));
            let is_dead = before.is_some_and(|index| !scan.behaviours[index].falls_through);
            let padding = scan::decode(elf.code_in(gap.clone()), gap.start)
                .into_iter()
                .take_while(scan::is_padding);
            let reached =
                scan.references_to(gap.clone()).iter().find(|reference| reference.via != Via::Data);
            let end = padding.last().filter(|_| is_dead).map_or(gap.start, |last| last.next_ip32());
            gap.end = reached.map_or(end, |reference| reference.to.min(end));
        }
        Self { elf, regions, scan, free_padding }
    }

    pub fn find(&mut self, index: usize, attempts: Attempts) -> Result<Entry, Skip> {
        let mut outcome = Err(Skip::TooShort);
        for &(width, moving) in attempts {
            outcome = outcome.or_else(|_| self.attempt(index, width, moving));
        }
        outcome
    }

    fn attempt(&mut self, index: usize, width: u32, moving: Moving) -> Result<Entry, Skip> {
        let region = &self.regions[index];
        let first = scan::decode(self.elf.code_in(region.range()), region.start).decode();
        let at = if first.code() == Code::Endbr64 { first.next_ip32() } else { region.start };
        let patch_end = at + width;
        let borrowed = (patch_end > region.end)
            .then(|| self.padding_behind(region.end, patch_end))
            .transpose()?;

        let end = self.end_of_move(index, at, patch_end, moving)?;
        let moved = self.movable(region, at..end, patch_end, moving)?;

        if let Some(padding) = borrowed.filter(|_| width == JUMP_BYTES) {
            self.free_padding[padding].start = patch_end;
        }
        let landing =
            (width == HOP_BYTES).then(|| self.claim_landing(patch_end, borrowed)).transpose()?;
        Ok(Entry { function: region.start, at, landing, moved })
    }

    /// The free padding that starts at `start` and reaches `end`.
    fn padding_behind(&self, start: u32, end: u32) -> Result<usize, Skip> {
        let index = self.free_padding.partition_point(|padding| padding.start < start);
        let fits = self
            .free_padding
            .get(index)
            .is_some_and(|padding| padding.start == start && padding.end >= end);
        if fits { Ok(index) } else { Err(Skip::TooShort) }
    }

    /// Takes room for a jump from the end of padding that a hop ending at `from` can reach.
    fn claim_landing(&mut self, from: u32, borrowed: Option<usize>) -> Result<u32, Skip> {
        let reach = from.saturating_sub(128)..from + 128;
        let first = self.free_padding.partition_point(|padding| padding.end < reach.start);
        let mut nearby =
            self.free_padding[first..].iter_mut().take_while(|padding| padding.start < reach.end);
        let fits = |padding: &&mut Range<u32>| {
            padding.len() >= JUMP_BYTES as usize && reach.contains(&(padding.end - JUMP_BYTES))
        };
        // A hop that itself needs padding gains nothing over a jump.
        let padding = nearby.find(fits).filter(|_| borrowed.is_none()).ok_or(Skip::TooShort)?;
        padding.end -= JUMP_BYTES;
        Ok(padding.end)
    }

    /// How far code must move so that nothing left behind jumps into the patch.
    fn end_of_move(
        &self,
        index: usize,
        at: u32,
        patch_end: u32,
        moving: Moving,
    ) -> Result<u32, Skip> {
        let region = &self.regions[index];
        let has_indirect_jump = self.scan.behaviours[index].has_indirect_jump;
        // Arriving at the start is a call, unless it is the function's own loop.
        let disturbs = |reference: &&Reference| match reference.via {
            Via::Data if !has_indirect_jump => false,
            Via::JumpTable => true,
            via if reference.to == region.start || reference.to == at => {
                via.is_direct_jump() && region.range().contains(&reference.from)
            }
            _ => true,
        };
        let mut end = patch_end;
        let mut checked = region.start;
        // Once a loop moves, its old copy must be dead, so all jumps into it move too.
        while checked < end {
            let arrivals = self.scan.references_to(checked..end);
            checked = end;
            for arrival in arrivals.iter().filter(disturbs) {
                let is_own =
                    arrival.via.is_direct_jump() && (at..region.end).contains(&arrival.from);
                if moving != Moving::Loop
                    || !is_own
                    || region.has_handlers
                    || arrival.from - at > MOST_MOVED_BYTES
                {
                    return Err(Skip::JumpIntoEntry);
                }
                end = end.max(arrival.from + 1);
            }
        }
        Ok(end)
    }

    /// The instructions that start in `range`, if a thunk can run them.
    fn movable(
        &self,
        region: &Region,
        range: Range<u32>,
        patch_end: u32,
        moving: Moving,
    ) -> Result<Vec<Instruction>, Skip> {
        let code = self.elf.code_in(range.start..region.end);
        let moved: Vec<_> = scan::decode(code, range.start)
            .into_iter()
            .take_while(|next| next.ip32() < range.end)
            .collect();
        let mut is_reached = true;
        for instruction in &moved {
            let address = instruction.ip32();
            is_reached |= moved.iter().any(|jump| jump.near_branch_target() == address.into());
            if !is_reached && !scan::is_padding(instruction) {
                // Something that we cannot see must lead here.
                return Err(Skip::JumpIntoEntry);
            }
            is_reached &= !scan::ends_flow(instruction);
            check_movable(instruction, &moved)?;
            if is_call(instruction)
                && (moving != Moving::Call || instruction.next_ip32() < patch_end)
            {
                return Err(if range.end > patch_end {
                    Skip::JumpIntoEntry
                } else {
                    Skip::EarlyCall
                });
            }
        }
        if moved.is_empty() { Err(Skip::TooShort) } else { Ok(moved) }
    }
}

pub fn is_call(instruction: &Instruction) -> bool {
    instruction.is_call_near() || instruction.is_call_near_indirect()
}

pub fn check_movable(instruction: &Instruction, moved: &[Instruction]) -> Result<(), Skip> {
    let target = instruction.near_branch_target();
    let splits_an_instruction =
        moved.iter().any(|other| other.ip() < target && target < other.next_ip());
    let can_move = match instruction.flow_control() {
        _ if instruction.is_invalid()
            || splits_an_instruction
            || instruction.memory_base() == Register::EIP =>
        {
            false
        }
        // `loop` and `jrcxz` have no long form.
        FlowControl::ConditionalBranch => instruction.is_jcc_short_or_near(),
        FlowControl::UnconditionalBranch => instruction.is_jmp_short_or_near(),
        // A system call may be restarted, or inspected by a signal handler, at its address.
        FlowControl::Call => instruction.is_call_near(),
        // The pushed return address would shift an operand on the stack.
        FlowControl::IndirectCall => {
            instruction.is_call_near_indirect() && instruction.memory_base() != Register::RSP
        }
        FlowControl::XbeginXabortXend => false,
        _ => true,
    };
    if can_move { Ok(()) } else { Err(Skip::Unmovable) }
}
