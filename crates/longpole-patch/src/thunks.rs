//! Writes the thunks, and the edits that lead to them.
//!
//! Instructions are copied byte for byte, and only their displacements change. So an address that
//! moved code computes, its own function's included, stays what it was.

use iced_x86::Instruction;
use longpole_spool::event::{FUNCTION_BITS, KIND_BITS};
use longpole_spool::plan::{Edit, Plan, STUB_POINTER_BYTES, THUNK_JUMP};
use longpole_spool::wire::Wire;

use crate::Error;
use crate::elf::{Elf, narrow};
use crate::entry::{self, Entry, HOP_BYTES, JUMP_BYTES};
use crate::scan;

const JUMP: u8 = 0xe9;
const HOP: u8 = 0xeb;
const TRAP: u8 = 0xcc;

pub struct Thunks<'a> {
    elf: &'a Elf<'a>,
    code: Vec<u8>,
    displacements: Vec<u32>,
    tags: Vec<u32>,
    /// Each address, and the jump or hop that goes there.
    edits: Vec<(u32, Vec<u8>)>,
    highest_number: u32,
}

impl<'a> Thunks<'a> {
    pub fn new(elf: &'a Elf<'a>) -> Self {
        let code = vec![0; STUB_POINTER_BYTES];
        Self {
            elf,
            code,
            displacements: Vec::new(),
            tags: Vec::new(),
            edits: Vec::new(),
            highest_number: 0,
        }
    }

    pub fn add(&mut self, number: u32, entry: &Entry) {
        self.highest_number = self.highest_number.max(number);
        self.code.resize(self.code.len().next_multiple_of(16), TRAP);
        let thunk = self.offset();
        self.code.push(0x68); // push imm32
        self.tags.push(self.offset());
        self.code.extend((number << KIND_BITS).to_le_bytes());
        self.code.extend([0xff, 0x15]); // call [rip + the stub pointer]
        self.code.extend((self.offset() + 4).wrapping_neg().to_le_bytes());
        self.code.extend(THUNK_JUMP);
        self.move_body(entry);

        let jump_at = entry.landing.unwrap_or(entry.at);
        let distance = thunk.wrapping_sub(jump_at + JUMP_BYTES);
        self.edits.push((jump_at, [&[JUMP], &distance.to_le_bytes()[..]].concat()));
        if entry.landing.is_some() {
            self.edits
                .push((entry.at, vec![HOP, jump_at.wrapping_sub(entry.at + HOP_BYTES) as u8]));
        }
    }

    pub fn finish(self) -> Result<Vec<u8>, Error> {
        if narrow(self.code.len() as u64).is_none() || self.highest_number >> FUNCTION_BITS != 0 {
            return Err(Error::TooLarge);
        }
        let edits = self.edits.iter().map(|(address, new)| Edit {
            address: *address,
            old: self.elf.code_in(*address..address + new.len() as u32),
            new,
            targets_thunk: new[0] == JUMP,
        });
        Ok(Plan {
            thunks: &self.code,
            displacements: self.displacements,
            tags: self.tags,
            edits: edits.collect(),
        }
        .to_bytes())
    }

    fn offset(&self) -> u32 {
        self.code.len() as u32
    }

    fn set_field(&mut self, offset: u32, value: u32) {
        self.code[offset as usize..][..4].copy_from_slice(&value.to_le_bytes());
    }

    /// Appends an instruction that ends with a displacement to `target` in the file.
    fn refer(&mut self, opcode: &[u8], target: u32) {
        self.code.extend(opcode);
        self.displacements.push(self.offset());
        self.code.extend(target.wrapping_sub(self.offset() + 4).to_le_bytes());
    }

    fn move_body(&mut self, entry: &Entry) {
        let mut new_offsets = Vec::new();
        // Each jump within the moved code: its field, and the index of its target.
        let mut inner_jumps = Vec::new();
        for instruction in &entry.moved {
            new_offsets.push(self.offset());
            let target = instruction.near_branch_target() as u32;
            if entry::is_call(instruction) {
                self.imitate_call(instruction);
            } else if let Some(opcode) = long_jump_opcode(instruction) {
                let inner_target = if target == entry.function { entry.at } else { target };
                if let Some(index) =
                    entry.moved.iter().position(|other| other.ip32() == inner_target)
                {
                    self.code.extend(opcode);
                    inner_jumps.push((self.offset(), index));
                    self.code.extend([0; 4]);
                } else {
                    self.refer(&opcode, target);
                }
            } else {
                self.copy(instruction);
            }
        }
        for (field, index) in inner_jumps {
            self.set_field(field, new_offsets[index].wrapping_sub(field + 4));
        }
        if let Some(last) = entry.moved.last().filter(|last| !entry::is_call(last)) {
            self.refer(&[JUMP], last.next_ip32());
        }
    }

    fn copy(&mut self, instruction: &Instruction) {
        let bytes = self.elf.code_in(instruction.ip32()..instruction.next_ip32());
        let start = self.offset();
        self.code.extend(bytes);
        if instruction.is_ip_rel_memory_operand() {
            let mut decoder = scan::decode(bytes, instruction.ip32());
            let decoded = decoder.decode();
            let field = start + decoder.get_constant_offsets(&decoded).displacement_offset() as u32;
            self.set_field(
                field,
                (instruction.ip_rel_memory_address() as u32).wrapping_sub(self.offset()),
            );
            self.displacements.push(field);
        }
    }

    /// Pushes the original return address and jumps, so that the callee unwinds into the function
    /// and not into a thunk.
    fn imitate_call(&mut self, call: &Instruction) {
        self.code.extend([0x50, 0x50]); // push rax; push rax
        self.refer(&[0x48, 0x8d, 0x05], call.next_ip32()); // lea rax, [rip + the return address]
        self.code.extend([0x48, 0x89, 0x44, 0x24, 0x08, 0x58]); // mov [rsp + 8], rax; pop rax
        if call.is_call_near() {
            return self.refer(&[JUMP], call.near_branch_target() as u32);
        }
        // An indirect call is `ff /2` after its prefixes, and the same jump is `ff /4`.
        let start = self.code.len();
        self.copy(call);
        if let Some(mode) = self.code[start..].iter_mut().skip_while(|byte| **byte != 0xff).nth(1) {
            *mode ^= (2 ^ 4) << 3;
        }
    }
}

fn long_jump_opcode(instruction: &Instruction) -> Option<Vec<u8>> {
    if instruction.is_jcc_short_or_near() {
        // iced counts conditions from 1, in the order of their encoding.
        Some(vec![0x0f, 0x80 + (instruction.condition_code() as u8 - 1)])
    } else {
        instruction.is_jmp_short_or_near().then(|| vec![JUMP])
    }
}
