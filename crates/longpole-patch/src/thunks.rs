//! Writes the thunks, and the edits that lead to them.
//!
//! Instructions are copied byte for byte, and only their displacements change. So an address that
//! moved code computes, its own function's included, stays what it was.

use iced_x86::Instruction;
use longpole_spool::event::{KIND_BITS, NATIVE_FUNCTION_BITS};
use longpole_spool::plan::{Edit, Plan, Probe, STUB_POINTER_BYTES, THUNK_JUMP};
use longpole_spool::wire::Wire;

use crate::Error;
use crate::elf::{Elf, narrow};
use crate::entry::{self, Entry, HOP_BYTES, JUMP_BYTES};
use crate::loops::{Place, Window};
use crate::scan;

const JUMP: u8 = 0xe9;
const HOP: u8 = 0xeb;
const NOP: u8 = 0x90;
const TRAP: u8 = 0xcc;

pub struct Thunks<'a> {
    elf: &'a Elf<'a>,
    code: Vec<u8>,
    displacements: Vec<u32>,
    tags: Vec<u32>,
    edits: Vec<Change>,
    highest_number: u32,
}

/// An [`Edit`] that owns its jump or hop.
struct Change {
    address: u32,
    new: Vec<u8>,
    moved_bytes: u32,
    probe: Option<Probe>,
}

fn jump(from: u32, thunk: u32) -> Vec<u8> {
    [&[JUMP], &thunk.wrapping_sub(from + JUMP_BYTES).to_le_bytes()[..]].concat()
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
        let thunk = self.begin();
        self.call_stub(number, 0);
        self.code.extend(THUNK_JUMP);
        let probe = Some(Probe { function: number, offset: thunk, bytes: self.offset() - thunk });
        self.move_body(entry);

        let new = match entry.landing {
            None => jump(entry.at, thunk),
            Some(address) => {
                let new = jump(address, thunk);
                self.edits.push(Change { address, new, moved_bytes: 0, probe: None });
                vec![HOP, address.wrapping_sub(entry.at + HOP_BYTES) as u8]
            }
        };
        let moved_bytes = entry.end() - entry.at;
        self.edits.push(Change { address: entry.at, new, moved_bytes, probe });
    }

    /// `function` is the number of the function that the loop is in.
    pub fn add_loop_probe(&mut self, number: u32, function: u32, window: &Window) {
        let Some((last, others)) = window.moved.split_last() else { return };
        let (thunk, range) = (self.begin(), window.range());
        let mut probe = (window.place == Place::Before).then(|| self.loop_probe(number, function));
        others.iter().for_each(|instruction| self.move_one(instruction));
        match long_jump_opcode(last).filter(|_| window.place == Place::Taken) {
            Some(opcode) => {
                self.code.extend(opcode);
                self.code.extend(JUMP_BYTES.to_le_bytes());
                self.refer(&[JUMP], range.end);
                probe = Some(self.loop_probe(number, function));
                self.refer(&[JUMP], last.near_branch_target() as u32);
            }
            None => {
                self.move_one(last);
                probe.get_or_insert_with(|| self.loop_probe(number, function));
                self.refer(&[JUMP], range.end);
            }
        }
        let (address, moved_bytes) = (range.start, range.end - range.start);
        self.edits.push(Change { address, new: jump(address, thunk), moved_bytes, probe });
    }

    fn begin(&mut self) -> u32 {
        self.code.resize(self.code.len().next_multiple_of(16), TRAP);
        self.offset()
    }

    fn call_stub(&mut self, number: u32, pointer: u32) {
        self.highest_number = self.highest_number.max(number);
        self.code.push(0x68); // push imm32
        self.tags.push(self.offset());
        self.code.extend((number << KIND_BITS).to_le_bytes());
        self.code.extend([0xff, 0x15]); // call [rip + the stub pointer]
        self.code.extend(pointer.wrapping_sub(self.offset() + 4).to_le_bytes());
    }

    fn loop_probe(&mut self, number: u32, function: u32) -> Probe {
        self.code.resize(self.code.len().next_multiple_of(2), NOP);
        let offset = self.offset();
        self.code.extend([0x48, 0x8d, 0x64, 0x24, 0x80]); // lea rsp, [rsp - 128]
        self.call_stub(number, 8);
        self.code.extend([0x48, 0x8d, 0xa4, 0x24, 136, 0, 0, 0]); // lea rsp, [rsp + 136]
        Probe { function, offset, bytes: self.offset() - offset }
    }

    pub fn finish(self) -> Result<Vec<u8>, Error> {
        if narrow(self.code.len() as u64).is_none()
            || self.highest_number >> NATIVE_FUNCTION_BITS != 0
        {
            return Err(Error::TooLarge);
        }
        let edits = self.edits.iter().map(|Change { address, new, moved_bytes, probe }| Edit {
            address: *address,
            old: self.elf.code_in(*address..address + new.len() as u32),
            new,
            targets_thunk: new[0] == JUMP,
            moved_bytes: *moved_bytes,
            probe: *probe,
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
            let target = if target == entry.function { entry.at } else { target };
            let inner = entry.moved.iter().position(|other| other.ip32() == target);
            match long_jump_opcode(instruction).zip(inner) {
                Some((opcode, index)) => {
                    self.code.extend(opcode);
                    inner_jumps.push((self.offset(), index));
                    self.code.extend([0; 4]);
                }
                None => self.move_one(instruction),
            }
        }
        for (field, index) in inner_jumps {
            self.set_field(field, new_offsets[index].wrapping_sub(field + 4));
        }
        if let Some(last) = entry.moved.last().filter(|last| !entry::is_call(last)) {
            self.refer(&[JUMP], last.next_ip32());
        }
    }

    fn move_one(&mut self, instruction: &Instruction) {
        match long_jump_opcode(instruction) {
            Some(opcode) => self.refer(&opcode, instruction.near_branch_target() as u32),
            None if entry::is_call(instruction) => self.imitate_call(instruction),
            None => self.copy(instruction),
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
