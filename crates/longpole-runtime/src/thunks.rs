//! Stand-ins for functions. Each leads to a wrapper, and tells it which function it stands for.
//!
//! That is passed in `xmm0`, which none of the wrapped functions uses, so all arguments stay put.

use std::arch::global_asm;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const COUNT: usize = 2048;
const THUNK_BYTES: usize = 16;

#[repr(C)]
struct Entry {
    wrapper: AtomicUsize,
    original: AtomicUsize,
    partner: AtomicUsize,
}

static ENTRIES: [Entry; COUNT] = [const {
    Entry {
        wrapper: AtomicUsize::new(0),
        original: AtomicUsize::new(0),
        partner: AtomicUsize::new(0),
    }
}; COUNT];

global_asm!(
    ".text",
    ".p2align 4",
    ".globl longpole_thunks",
    ".hidden longpole_thunks",
    ".type longpole_thunks, @function",
    "longpole_thunks:",
    ".cfi_startproc",
    ".set .Lthunk_entry, 0",
    ".rept {count}",
    "lea r11, [rip + {entries} + .Lthunk_entry]",
    "movq xmm0, r11",
    "jmp [r11]",
    ".p2align 4",
    ".set .Lthunk_entry, .Lthunk_entry + {entry_bytes}",
    ".endr",
    ".cfi_endproc",
    ".size longpole_thunks, . - longpole_thunks",
    count = const COUNT,
    entry_bytes = const size_of::<Entry>(),
    entries = sym ENTRIES,
);

unsafe extern "C" {
    fn longpole_thunks();
}

/// A wrapper's last argument. Only a thunk makes one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Wrapped(f64);

impl Wrapped {
    fn entry(self) -> &'static Entry {
        // SAFETY: a thunk passes the address of its entry.
        unsafe { &*(self.0.to_bits() as *const Entry) }
    }

    pub fn original(self) -> Function {
        Function(self.entry().original.load(Relaxed))
    }

    /// What else the wrapper needs, such as another function of the same library.
    pub fn partner(self) -> Function {
        Function(self.entry().partner.load(Relaxed))
    }
}

/// A function whose arguments and result are integers or pointers.
#[derive(Clone, Copy)]
pub struct Function(pub usize);

impl Function {
    /// Arguments beyond those that the function takes do no harm.
    ///
    /// # Safety
    /// The arguments must suit the function.
    #[inline(always)]
    pub unsafe fn call<const N: usize>(self, given: [usize; N]) -> usize {
        type W = usize;
        let [a, b, c, d, e, f, g, h, i, j, k] =
            std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        // SAFETY: passed on to the caller.
        unsafe {
            if N <= 3 {
                std::mem::transmute::<W, extern "C" fn(W, W, W) -> W>(self.0)(a, b, c)
            } else {
                type Long = extern "C" fn(W, W, W, W, W, W, W, W, W, W, W) -> W;
                std::mem::transmute::<W, Long>(self.0)(a, b, c, d, e, f, g, h, i, j, k)
            }
        }
    }
}

/// A place in a table of `length` for an address.
pub fn spread(address: usize, length: usize) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % length
}

/// The address of the thunk that leads to `wrapper` in the place of `original`, if one is left.
pub fn thunk(original: usize, wrapper: *const (), partner: usize) -> Option<usize> {
    const MOST_PROBES: usize = 64;
    let is_ours = |&index: &usize| {
        let entry = &ENTRIES[index];
        if entry.original.load(Relaxed) == 0
            && entry.original.compare_exchange(0, original, AcqRel, Relaxed).is_ok()
        {
            entry.partner.store(partner, Relaxed);
            entry.wrapper.store(wrapper as usize, Release);
        }
        entry.wrapper.load(Acquire) == wrapper as usize
            && entry.original.load(Relaxed) == original
            && entry.partner.load(Relaxed) == partner
    };
    let first = spread(original, COUNT);
    let index = (first..first + MOST_PROBES).map(|index| index % COUNT).find(is_ours)?;
    Some(longpole_thunks as *const () as usize + index * THUNK_BYTES)
}

/// Makes the thunks of the chosen functions jump straight to them.
pub fn bypass(is_chosen: impl Fn(usize) -> bool) {
    for entry in &ENTRIES {
        let original = entry.original.load(Relaxed);
        if original != 0 && is_chosen(original) {
            entry.wrapper.store(original, Release);
        }
    }
}

/// The function that `address` stands for if it is a thunk, and otherwise `address`.
pub fn original(address: usize) -> usize {
    let index = address.wrapping_sub(longpole_thunks as *const () as usize) / THUNK_BYTES;
    ENTRIES.get(index).map_or(address, |entry| entry.original.load(Relaxed))
}
