//! From the innermost frame outwards.

use crate::{FileId, Files, Registers, Snapshot, Space};

const MOST_FRAMES: usize = 512;
const PROGRAM_COUNTER: u16 = Registers::PROGRAM_COUNTER;
const STACK_POINTER: u16 = Registers::STACK_POINTER;
const FRAME_POINTER: u16 = Registers::FRAME_POINTER;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// `None` for generated code.
    pub file: Option<FileId>,
    /// Where it begins in its file, if that is known.
    pub address: Option<u64>,
}

struct Walk<'a> {
    space: &'a Space,
    files: &'a mut Files,
    memory: &'a Snapshot,
    functions: Vec<Function>,
    /// The program counter is that of the next instruction to run, and no return address.
    was_interrupted: bool,
}

impl Space {
    /// The innermost function comes first. The list ends where the copy of the stack does.
    pub fn unwind(&self, snapshot: &Snapshot, files: &mut Files) -> Vec<Function> {
        let mut walk = Walk {
            space: self,
            files,
            memory: snapshot,
            functions: Vec::new(),
            was_interrupted: true,
        };
        let mut frame = snapshot.registers;
        for _ in 0..MOST_FRAMES {
            match walk.visit(frame) {
                Some(caller) if caller.get(STACK_POINTER) >= frame.get(STACK_POINTER) => {
                    frame = caller
                }
                _ => break,
            }
        }
        walk.functions
    }
}

impl Walk<'_> {
    /// Notes a frame's function, and returns its caller's registers.
    fn visit(&mut self, mut frame: Registers) -> Option<Registers> {
        let counter = frame.get(PROGRAM_COUNTER).filter(|&counter| counter != 0)?;
        let stack_pointer = frame.get(STACK_POINTER)?;
        let was_interrupted = std::mem::take(&mut self.was_interrupted);
        if let Some(return_address) = self.space.behind_slot(counter) {
            // From here on, a slot has pushed the return address.
            const AFTER_PUSH: u64 = 10;
            let pushed = if counter % Space::SLOT_BYTES >= AFTER_PUSH { 8 } else { 0 };
            return Some(returned(frame, return_address, stack_pointer.checked_add(pushed)?));
        }
        // A call may be the last instruction of its function.
        let instruction = counter - u64::from(!was_interrupted);
        let Some((file, address)) = self.space.locate(instruction, self.files) else {
            return self.leave_generated_code(frame, was_interrupted);
        };
        let is_hidden = self.files.is_hidden(file);
        let Some((binary, address)) = self.files.binary(file).zip(address) else {
            self.functions
                .extend((!is_hidden).then_some(Function { file: Some(file), address: None }));
            return self.follow_frame_pointer(frame);
        };
        let (place, _) = binary.place(address);
        let function = Function { file: Some(file), address: place.function };
        let Some(rule) = &place.rule else {
            if place.is_linkage {
                let return_address = self.memory.word_at(stack_pointer)?;
                return Some(returned(frame, return_address, stack_pointer.checked_add(8)?));
            }
            self.functions.extend((!is_hidden).then_some(function));
            return self.follow_frame_pointer(frame);
        };
        self.was_interrupted = rule.is_signal_frame;
        if !(is_hidden || place.is_linkage || rule.is_signal_frame) {
            self.functions.push(function);
        }
        if rule.needs_frame_pointer() && frame.get(FRAME_POINTER).is_none() {
            frame.set(FRAME_POINTER, self.search_frame_pointer(function, stack_pointer));
        }
        let (place, tables) = self.files.binary(file)?.place(address);
        tables.step(place.rule.as_ref()?, &frame, self.memory)
    }

    fn leave_generated_code(
        &mut self,
        frame: Registers,
        was_interrupted: bool,
    ) -> Option<Registers> {
        // A thunk holds only a function's first instructions, so its return address is near.
        const THUNK_WORDS: usize = 8;
        let mut top = self.memory.words_from(frame.get(STACK_POINTER)?).take(THUNK_WORDS);
        if was_interrupted
            && let Some((at, word)) = top.find(|&(_, word)| self.space.ends_traced_call(word))
        {
            return Some(returned(frame, word, at.checked_add(8)?));
        }
        let unknown = Function { file: None, address: None };
        if self.functions.last() != Some(&unknown) {
            self.functions.push(unknown);
        }
        self.follow_frame_pointer(frame)
    }

    /// For code without unwind tables, such as Go's and most that is generated.
    fn follow_frame_pointer(&self, mut frame: Registers) -> Option<Registers> {
        let base =
            frame.get(FRAME_POINTER).filter(|&base| Some(base) >= frame.get(STACK_POINTER))?;
        frame.set(FRAME_POINTER, self.memory.word_at(base));
        Some(returned(frame, self.memory.word_at(base.checked_add(8)?)?, base.checked_add(16)?))
    }

    /// Of a blocked thread, the kernel tells only the stack pointer and the program counter. A
    /// frame then ends at the first word that returns from a call of its very function.
    fn search_frame_pointer(&mut self, function: Function, stack_pointer: u64) -> Option<u64> {
        let (file, start) = function.file.zip(function.address)?;
        let (at, _) = self.memory.words_from(stack_pointer).find(|&(_, word)| {
            let word = self.space.behind_slot(word).unwrap_or(word);
            matches!(self.space.locate(word, self.files), Some((holder, Some(address)))
                if holder == file
                    && self.files.binary(file).and_then(|code| code.callee_before(address)) == Some(start))
        })?;
        at.checked_sub(8)
    }
}

fn returned(mut frame: Registers, program_counter: u64, stack_pointer: u64) -> Registers {
    frame.set(PROGRAM_COUNTER, Some(program_counter));
    frame.set(STACK_POINTER, Some(stack_pointer));
    frame
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;
    use proptest::test_runner::{RngSeed, TestRunner};

    use super::*;

    #[test]
    fn any_stack_is_walked_to_an_end() {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let libc = maps.split_whitespace().find(|word| word.ends_with("/libc.so.6")).unwrap();
        let (mut files, mut space) = (Files::default(), Space::default());
        space.load(0, files.add(Path::new(libc), 0, Path::new("/")));
        space.add_return_slot(0x4000_0000, 0x4000_0004);
        let files = std::cell::RefCell::new(files);
        let word = || {
            let near = |base: u64| (0..512u64).prop_map(move |offset| base.wrapping_add(offset));
            prop_oneof![
                0x2_0000..0x18_0000u64,
                near(0x4000_0000),
                near(u64::MAX - 255),
                any::<u64>()
            ]
        };
        let cases = (prop::array::uniform17(word()), prop::collection::vec(word(), 0..64));
        let config =
            ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() };
        let outcome = TestRunner::new(config).run(&cases, |(values, words)| {
            let stack = words.iter().flat_map(|word| word.to_le_bytes()).collect();
            let snapshot = Snapshot { registers: Registers::all(values), stack };
            prop_assert!(space.unwind(&snapshot, &mut files.borrow_mut()).len() <= MOST_FRAMES);
            Ok(())
        });
        outcome.unwrap();
    }
}
