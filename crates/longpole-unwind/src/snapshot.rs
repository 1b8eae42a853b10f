/// The general registers and the program counter, by their DWARF numbers. Any may be unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    values: [u64; Self::COUNT],
    known: u32,
}

impl Registers {
    pub const COUNT: usize = 17;
    pub const FRAME_POINTER: u16 = 6;
    pub const STACK_POINTER: u16 = 7;
    pub const PROGRAM_COUNTER: u16 = 16;

    pub fn all(values: [u64; Self::COUNT]) -> Self {
        Self { values, known: u32::MAX }
    }

    pub fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 != 0)
    }

    pub fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(place) = self.values.get_mut(usize::from(number)) {
            *place = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
        }
    }
}

/// A thread at one moment.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub registers: Registers,
    /// From the stack pointer upwards. It may end anywhere.
    pub stack: Vec<u8>,
}

impl Snapshot {
    pub(crate) fn word_at(&self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.registers.get(Registers::STACK_POINTER)?)?;
        self.stack.get(offset as usize..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    /// The addresses and values of the words from `address` to the end of the copy.
    pub(crate) fn words_from(&self, address: u64) -> impl Iterator<Item = (u64, u64)> {
        (address..=u64::MAX).step_by(8).map_while(|at| Some((at, self.word_at(at)?)))
    }
}
