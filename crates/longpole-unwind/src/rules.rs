//! A file's unwind tables, and the step from a frame to its caller that they describe.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, Encoding, EndianSlice,
    EvaluationResult, Format, LittleEndian, Location, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, Value,
};

use crate::{Registers, Snapshot};

/// How to find the caller's registers from one instruction.
pub struct Rule {
    frame_address: CfaRule<usize>,
    registers: Vec<(u16, RegisterRule<usize>)>,
    /// The caller was interrupted, so its program counter is no return address.
    pub is_signal_frame: bool,
}

impl Rule {
    pub fn needs_frame_pointer(&self) -> bool {
        matches!(self.frame_address, CfaRule::RegisterAndOffset { register, offset: 16 }
            if register.0 == Registers::FRAME_POINTER)
    }
}

#[derive(Default)]
pub struct Tables {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// Each function's code, and the offset of its entry. In address order.
    index: Vec<(Range<u64>, usize)>,
    context: Box<UnwindContext<usize>>,
}

impl Tables {
    pub fn new(eh_frame: &[u8], address: u64) -> Self {
        let section = EhFrame::new(eh_frame, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut index = Vec::new();
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                && entry.len() > 0
            {
                index.push((entry.initial_address()..entry.end_address(), entry.offset()));
            }
        }
        index.sort_unstable_by_key(|(code, _)| code.start);
        Self { bytes: eh_frame.to_vec(), bases, index, context: Box::default() }
    }

    fn entry_for(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let after = self.index.partition_point(|(code, _)| code.start <= address);
        self.index[..after].last().filter(|(code, _)| code.contains(&address))
    }

    /// Where the function that holds `address` begins.
    pub fn start_of(&self, address: u64) -> Option<u64> {
        self.entry_for(address).map(|(code, _)| code.start)
    }

    pub fn rule_at(&mut self, address: u64) -> Option<Rule> {
        let offset = EhFrameOffset(self.entry_for(address)?.1);
        let section = EhFrame::new(&self.bytes, LittleEndian);
        let entry = section.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset).ok()?;
        let row = entry
            .unwind_info_for_address(&section, &self.bases, &mut self.context, address)
            .ok()?;
        Some(Rule {
            frame_address: row.cfa().clone(),
            registers: row.registers().map(|(register, rule)| (register.0, rule.clone())).collect(),
            is_signal_frame: entry.is_signal_trampoline(),
        })
    }

    /// The caller's registers. The outermost frame's caller has no program counter.
    pub fn step(&self, rule: &Rule, frame: &Registers, memory: &Snapshot) -> Option<Registers> {
        let evaluate = |expression, first| self.evaluate(expression, first, frame, memory);
        let frame_address = match &rule.frame_address {
            CfaRule::RegisterAndOffset { register, offset } => {
                frame.get(register.0)?.wrapping_add_signed(*offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let stack_pointer = frame.get(Registers::STACK_POINTER)?;
        let mut caller = *frame;
        caller.set(Registers::STACK_POINTER, Some(frame_address));
        caller.set(Registers::PROGRAM_COUNTER, None);
        for &(number, ref place) in &rule.registers {
            // In an epilogue, the tables still name the place of a register that has been popped.
            let saved_at = |address: u64| match address < stack_pointer {
                true if number != Registers::PROGRAM_COUNTER => frame.get(number),
                _ => memory.word_at(address),
            };
            let value = match place {
                RegisterRule::SameValue => frame.get(number),
                RegisterRule::Offset(by) => saved_at(frame_address.wrapping_add_signed(*by)),
                RegisterRule::ValOffset(by) => Some(frame_address.wrapping_add_signed(*by)),
                RegisterRule::Register(other) => frame.get(other.0),
                RegisterRule::Expression(at) => {
                    evaluate(at, Some(frame_address)).and_then(saved_at)
                }
                RegisterRule::ValExpression(value) => evaluate(value, Some(frame_address)),
                _ => None,
            };
            caller.set(number, value);
        }
        Some(caller)
    }

    fn evaluate(
        &self,
        expression: &UnwindExpression<usize>,
        first_value: Option<u64>,
        frame: &Registers,
        memory: &Snapshot,
    ) -> Option<u64> {
        const MOST_STEPS: u32 = 100;
        let code = self.bytes.get(expression.offset..)?.get(..expression.length)?;
        let mut evaluation = gimli::Evaluation::new(
            EndianSlice::new(code, LittleEndian),
            Encoding { address_size: 8, format: Format::Dwarf32, version: 4 },
        );
        evaluation.set_max_iterations(MOST_STEPS);
        if let Some(value) = first_value {
            evaluation.set_initial_value(value);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(memory.word_at(address)?))
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(frame.get(register.0)?))
                }
                _ => return None,
            };
        }
        match evaluation.as_result().first()?.location {
            Location::Address { address } => Some(address),
            _ => None,
        }
    }
}
