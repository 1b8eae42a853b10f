//! Decodes all code once, to learn what each region does and what leads to each address.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register, RflagsBits,
};
use rayon::prelude::*;

use crate::elf::{Elf, bytes_from, narrow};
use crate::regions::{self, Region};

/// How an address can be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Via {
    Call,
    /// A call followed by an instruction that reads the flags; `from` is that instruction.
    CallForFlags,
    Jump,
    ConditionalJump,
    /// An entry of a table of offsets, as `switch` uses; `from` is the function.
    JumpTable,
    /// The address is a value in code, or has a symbol.
    Pointer,
    /// A word of data equals the address, perhaps by chance.
    Data,
}

impl Via {
    pub fn is_direct_jump(self) -> bool {
        matches!(self, Self::Jump | Self::ConditionalJump)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub to: u32,
    pub via: Via,
    pub from: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Behaviour {
    pub reads_return_address: bool,
    pub jumps_to_caller_sensitive: bool,
    /// It relies on flags or a red zone that its jumper set up.
    pub inherits_state: bool,
    pub has_indirect_jump: bool,
    /// Not through the GOT.
    pub has_indirect_call: bool,
    /// Control can run off its end.
    pub falls_through: bool,
}

pub struct Scan {
    /// One for each region.
    pub behaviours: Vec<Behaviour>,
    /// Sorted.
    pub references: Vec<Reference>,
}

pub fn decode(code: &[u8], address: u32) -> Decoder<'_> {
    Decoder::with_ip(64, code, address.into(), DecoderOptions::NONE)
}

/// Whether control never goes on to the next instruction.
pub fn ends_flow(instruction: &Instruction) -> bool {
    use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
    matches!(instruction.flow_control(), Return | UnconditionalBranch | IndirectBranch | Exception)
        || matches!(instruction.mnemonic(), Mnemonic::Int3 | Mnemonic::Hlt)
}

pub fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// The code that no region covers: padding, or assembly that nothing describes.
pub fn gaps(elf: &Elf, regions: &[Region]) -> Vec<Range<u32>> {
    let mut gaps = Vec::new();
    for Range { mut start, end } in elf.code.iter().map(|section| section.range()) {
        let first = regions.partition_point(|region| region.start < start);
        for region in regions[first..].iter().take_while(|region| region.start < end) {
            gaps.push(start..region.start);
            start = region.end;
        }
        gaps.push(start..end);
    }
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

impl Scan {
    pub fn new(elf: &Elf, regions: &[Region]) -> Self {
        let (behaviours, found): (Vec<_>, Vec<_>) = regions
            .par_iter()
            .map(|region| Scanner::run(elf, region.range(), Some(region)))
            .unzip();
        let mut references = found.concat();
        references
            .extend(gaps(elf, regions).into_iter().flat_map(|gap| Scanner::run(elf, gap, None).1));
        references.extend(elf.symbols.iter().map(|symbol| Reference {
            to: symbol.address,
            via: Via::Pointer,
            from: 0,
        }));
        let words = elf.data.iter().flat_map(|section| {
            let aligned = section
                .bytes
                .get(section.address.wrapping_neg() as usize % 8..)
                .unwrap_or_default();
            aligned.as_chunks().0.iter().filter_map(|&word| narrow(u64::from_le_bytes(word)))
        });
        let pointers = words
            .chain(elf.relocated_pointers.iter().copied())
            .filter(|&to| elf.code_from(to).is_some());
        references.extend(pointers.map(|to| Reference { to, via: Via::Data, from: 0 }));
        references.par_sort_unstable();
        references.dedup();
        Self { behaviours, references }
    }

    pub fn references_to(&self, range: Range<u32>) -> &[Reference] {
        let first = self.references.partition_point(|reference| reference.to < range.start);
        let count = self.references[first..].partition_point(|reference| reference.to < range.end);
        &self.references[first..first + count]
    }

    /// Each direct jump from one region to another, with the indices of both.
    pub fn jumps_between<'a>(
        &'a self,
        regions: &'a [Region],
    ) -> impl Iterator<Item = (usize, usize, Reference)> + 'a {
        self.references.iter().filter(|reference| reference.via.is_direct_jump()).filter_map(
            |&reference| {
                let to = regions::containing(regions, reference.to)?;
                if regions[to].range().contains(&reference.from) {
                    return None;
                }
                Some((regions::containing(regions, reference.from)?, to, reference))
            },
        )
    }
}

const STATUS_FLAGS: u32 =
    RflagsBits::CF | RflagsBits::ZF | RflagsBits::SF | RflagsBits::OF | RflagsBits::PF;

/// The status flags on which the instruction's effect depends. Saving them all does not count.
fn flags_needed(instruction: &Instruction) -> u32 {
    let read = instruction.rflags_read() & STATUS_FLAGS;
    if read.count_ones() > 3 { 0 } else { read }
}

struct Scanner<'a> {
    elf: &'a Elf<'a>,
    behaviour: Behaviour,
    references: Vec<Reference>,
    /// Data whose address the code takes.
    possible_tables: Vec<u32>,
    /// The flags that nothing has set since the region's start, while its first block lasts.
    inherited_flags: u32,
    reads_red_zone: bool,
    writes_red_zone: bool,
    after_call_to: Option<u32>,
}

impl<'a> Scanner<'a> {
    fn run(
        elf: &'a Elf<'a>,
        range: Range<u32>,
        region: Option<&Region>,
    ) -> (Behaviour, Vec<Reference>) {
        let mut scanner = Self {
            elf,
            behaviour: Behaviour::default(),
            references: Vec::new(),
            possible_tables: Vec::new(),
            inherited_flags: STATUS_FLAGS,
            reads_red_zone: false,
            writes_red_zone: false,
            after_call_to: None,
        };
        let mut places = region.map_or(&[][..], |region| &region.return_address).iter().peekable();
        let mut return_address = (Register::RSP, 0);
        let described = places.peek().is_some();
        for instruction in decode(elf.code_in(range.clone()), range.start) {
            while let Some(place) = places.next_if(|place| place.from <= instruction.ip32()) {
                return_address = (place.base, place.offset);
            }
            scanner.note_stack_use(&instruction, return_address);
            scanner.note_flags(&instruction);
            scanner.note_references(&instruction);
            if !described
                && (instruction.is_stack_instruction()
                    || instruction.op0_register() == Register::RSP)
            {
                return_address = (Register::None, 0);
            }
            if instruction.mnemonic() != Mnemonic::Nop {
                scanner.behaviour.falls_through = !ends_flow(&instruction);
            }
        }
        scanner.behaviour.inherits_state |= scanner.reads_red_zone && !scanner.writes_red_zone;
        if scanner.behaviour.has_indirect_jump {
            scanner.read_jump_tables(range);
        }
        (scanner.behaviour, scanner.references)
    }

    fn note_stack_use(&mut self, instruction: &Instruction, return_address: (Register, i64)) {
        let mnemonic = instruction.mnemonic();
        self.behaviour.reads_return_address |=
            mnemonic == Mnemonic::Pop && return_address == (Register::RSP, 0);
        let (base, offset) =
            (instruction.memory_base(), instruction.memory_displacement64() as i64);
        if !matches!(base, Register::RSP | Register::RBP) {
            return;
        }
        // `or` and `add` with zero are stack probes and memory fences.
        let uses_value =
            !matches!(mnemonic, Mnemonic::Lea | Mnemonic::Nop | Mnemonic::Or | Mnemonic::Add);
        let is_exact = instruction.memory_index() == Register::None;
        self.behaviour.reads_return_address |=
            uses_value && is_exact && (base, offset) == return_address;
        if base == Register::RSP && offset < 0 && is_exact {
            let may_write = mnemonic == Mnemonic::Lea || instruction.op0_kind() == OpKind::Memory;
            self.writes_red_zone |= may_write;
            self.reads_red_zone |= !may_write;
        }
    }

    fn note_flags(&mut self, instruction: &Instruction) {
        if let Some(to) = self.after_call_to.take().filter(|_| flags_needed(instruction) != 0) {
            self.references.push(Reference {
                to,
                via: Via::CallForFlags,
                from: instruction.ip32(),
            });
        }
        if self.inherited_flags != 0 {
            self.behaviour.inherits_state |= flags_needed(instruction) & self.inherited_flags != 0;
            self.inherited_flags &= !instruction.rflags_modified();
            if instruction.flow_control() != FlowControl::Next {
                self.inherited_flags = 0;
            }
        }
    }

    fn note_references(&mut self, instruction: &Instruction) {
        let memory = instruction
            .is_ip_rel_memory_operand()
            .then(|| narrow(instruction.ip_rel_memory_address()))
            .flatten();
        let (target, via) = match instruction.flow_control() {
            FlowControl::Call => (instruction.near_branch_target(), Via::Call),
            FlowControl::UnconditionalBranch => (instruction.near_branch_target(), Via::Jump),
            FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend => {
                (instruction.near_branch_target(), Via::ConditionalJump)
            }
            FlowControl::IndirectBranch => {
                self.behaviour.has_indirect_jump |= memory.is_none();
                self.behaviour.jumps_to_caller_sensitive |= self.is_caller_sensitive_entry(memory);
                return;
            }
            FlowControl::IndirectCall => {
                self.behaviour.has_indirect_call |=
                    memory.is_none_or(|address| !self.elf.is_in_offset_table(address));
                return;
            }
            _ if instruction.mnemonic() == Mnemonic::Lea => {
                self.possible_tables.extend(memory);
                (memory.unwrap_or(0).into(), Via::Pointer)
            }
            _ if instruction.mnemonic() == Mnemonic::Mov && !self.elf.is_position_independent => {
                (instruction.try_immediate(1).unwrap_or(0), Via::Pointer)
            }
            _ => return,
        };
        let Some(to) = narrow(target).filter(|&to| to != 0) else { return };
        if self.elf.code_from(to).is_some() {
            self.references.push(Reference { to, via, from: instruction.ip32() });
            self.after_call_to = (via == Via::Call).then_some(to);
        } else if via.is_direct_jump() {
            self.behaviour.jumps_to_caller_sensitive |=
                self.is_caller_sensitive_entry(self.linkage_entry(to));
        }
    }

    /// The GOT entry through which the PLT stub at `address` jumps.
    fn linkage_entry(&self, address: u32) -> Option<u32> {
        let stub = decode(bytes_from(&self.elf.linkage, address)?, address).into_iter();
        let jump = stub
            .take(3)
            .find(|instruction| instruction.flow_control() == FlowControl::IndirectBranch)?;
        narrow(jump.ip_rel_memory_address())
    }

    fn is_caller_sensitive_entry(&self, entry: Option<u32>) -> bool {
        entry.is_some_and(|entry| self.elf.caller_sensitive_entries.contains(&entry))
    }

    /// Position-independent code keeps a `switch`'s targets as offsets from the table's start.
    fn read_jump_tables(&mut self, range: Range<u32>) {
        const MOST_ENTRIES: usize = 1 << 14;
        self.possible_tables.sort_unstable();
        self.possible_tables.dedup();
        for (index, &table) in self.possible_tables.iter().enumerate() {
            let bytes = bytes_from(&self.elf.data, table)
                .or_else(|| self.elf.code_from(table))
                .unwrap_or_default();
            let room = self
                .possible_tables
                .get(index + 1)
                .map_or(MOST_ENTRIES, |next| (next - table) as usize / 4);
            let entries = bytes.as_chunks().0.iter().take(room.min(MOST_ENTRIES));
            let targets = entries.map(|&entry| table.wrapping_add(u32::from_le_bytes(entry)));
            let own = targets
                .take_while(|&to| self.elf.code_from(to).is_some())
                .filter(|to| range.contains(to));
            self.references.extend(own.map(|to| Reference {
                to,
                via: Via::JumpTable,
                from: range.start,
            }));
        }
    }
}
