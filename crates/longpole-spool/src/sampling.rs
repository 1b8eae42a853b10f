//! What the runtime adds to sampled call stacks, and how the recorder asks for it.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU32;

use crate::wire::{Sink, Wire, wire_struct};

/// A [`StackCopy`] has this many, in the order of their DWARF numbers.
pub const REGISTERS: usize = 17;
pub const STACK_POINTER: usize = 7;
pub const PROGRAM_COUNTER: usize = 16;

/// The name of the runtime's own threads, by which the recorder knows not to sample them.
pub const HIDDEN_THREAD_NAME: &std::ffi::CStr = c"longpole-hidden";

/// Set before the program starts.
#[repr(C)]
pub struct Request {
    /// A [`Mode`].
    pub mode: AtomicU32,
    pub period_ns: AtomicU32,
    /// Shorter waits get no stack. Zero if none does.
    pub shortest_wait_ticks: AtomicU32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Off,
    Perf,
    /// The perf events cannot see into the kernel, so a timer tells who was there.
    PerfAndTimer,
    Timer,
}

impl Mode {
    pub fn from_number(number: u32) -> Self {
        let all = [Self::Off, Self::Perf, Self::PerfAndTimer, Self::Timer];
        all.get(number as usize).copied().unwrap_or(Self::Off)
    }

    pub fn has_timer(self) -> bool {
        matches!(self, Self::PerfAndTimer | Self::Timer)
    }
}

wire_struct! {
    /// The default is no stack at all.
    pub struct StackCopy<'a> {
        pub registers: &'a [u8],
        /// From the stack pointer upwards.
        pub memory: Memory<'a>,
    }
}

/// Words that may belong to the program. They are read one by one, since the `memcpy` of a
/// sanitizer would object to the gaps between its variables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory<'a> {
    address: usize,
    words: usize,
    borrowed: PhantomData<&'a [u8]>,
}

impl Memory<'_> {
    /// # Safety
    /// The words must stay readable while the result is used.
    pub unsafe fn live(address: usize, words: usize) -> Self {
        Self { address, words, borrowed: PhantomData }
    }

    fn word(&self, index: usize) -> [u8; 8] {
        #[repr(C, packed)]
        struct Unaligned(u64);
        // SAFETY: callers stay below `words`, which both constructors know to be readable.
        unsafe { (self.address as *const Unaligned).add(index).read_volatile() }.0.to_ne_bytes()
    }

    pub fn to_vec(self) -> Vec<u8> {
        (0..self.words).map(|index| self.word(index)).collect::<Vec<_>>().into_flattened()
    }
}

impl<'a> Wire<'a> for Memory<'a> {
    fn encode(&self, sink: &mut impl Sink) {
        const BLOCK_WORDS: usize = 16;
        (self.words as u32 * 8).encode(sink);
        let mut block = [[0; 8]; BLOCK_WORDS];
        for first in (0..self.words).step_by(BLOCK_WORDS) {
            let block = &mut block[..BLOCK_WORDS.min(self.words - first)];
            block.iter_mut().zip(first..).for_each(|(word, index)| *word = self.word(index));
            sink.put(block.as_flattened());
        }
    }

    fn decode(input: &mut &'a [u8]) -> Option<Self> {
        let bytes = <&[u8]>::decode(input)?;
        Some(Self {
            address: bytes.as_ptr() as usize,
            words: bytes.len() / 8,
            borrowed: PhantomData,
        })
    }
}
