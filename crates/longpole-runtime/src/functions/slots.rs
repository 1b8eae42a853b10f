//! Return slots: how a traced call comes back through us with no per-call state.
//!
//! Each call site gets 16 bytes of code, made on first use and never changed:
//!
//! ```text
//! call [rsp - 16]     ; the function's body, in the place of the caller's return address
//! push [return]       ; the site's return address, from a table at a fixed distance
//! jmp  longpole_exit
//! ```
//!
//! One unwind entry covers all slots, and finds the return address from the program counter. So
//! exceptions, `longjmp`, fibers (even ones that copy stacks or change threads) and `fork` leave
//! nothing to clean up. Calls and returns stay paired, which keeps return prediction working.

use std::arch::global_asm;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::sys::Mapping;
use crate::{sampling, thread};

const SLOT_BYTES: usize = 16;
/// The code of all slots, then their return addresses at the same stride, then the index.
pub const CODE_BYTES: usize = SLOT_BYTES << 19;
pub const INDEX_OFFSET: usize = 2 * CODE_BYTES;
/// The index is probed linearly from `return address / 4`, so that its locality follows the code's.
pub const INDEX_ENTRIES: usize = 1 << 21;
const BLOCK_BYTES: usize = 16 << 10;

// The unwind entry, in DWARF expressions:
// - The frame address is one word above the caller's stack pointer, since libgcc tells frames
//   apart by it and the callee's is the stack pointer itself. So `rsp` needs a rule of its own.
// - After the `push` (offset 10 in a slot), the stack pointer is a word lower.
// - There is no personality routine, because LLVM's unwinder would mistake a slot for its caller.
global_asm!(
    ".pushsection .bss.longpole_slots, \"aw\", @nobits",
    ".p2align 12",
    ".globl longpole_slots",
    ".hidden longpole_slots",
    "longpole_slots:",
    ".cfi_startproc simple",
    // cfa = rsp + 8 + (rip % 16 >= 10) * 8
    ".cfi_escape 0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3a, 0x2a, 0x33, 0x24, 0x22",
    // rsp = cfa - 8
    ".cfi_escape 0x16, 7, 2, 0x38, 0x1c",
    // the return address is stored at (rip & -16) + CODE_BYTES
    ".cfi_escape 0x10, 16, 10, 0x80, 0, 0x09, 0xf0, 0x1a, 0x31, 0x08, {code_bits}, 0x24, 0x22",
    ".zero {code_bytes}",
    ".cfi_endproc",
    ".zero {table_bytes}",
    ".popsection",
    code_bits = const CODE_BYTES.ilog2(),
    code_bytes = const CODE_BYTES,
    table_bytes = const CODE_BYTES + INDEX_ENTRIES * 4,
);

unsafe extern "C" {
    static longpole_slots: u8;
    fn longpole_exit();
}

/// Slot 0 stays unused, so that an empty index entry matches no return address.
static NEXT_OFFSET: AtomicUsize = AtomicUsize::new(SLOT_BYTES);
static BLOCK_READY: [AtomicBool; CODE_BYTES / BLOCK_BYTES] =
    [const { AtomicBool::new(false) }; CODE_BYTES / BLOCK_BYTES];

fn region() -> usize {
    &raw const longpole_slots as usize
}

/// Gives a call site its slot. Returns a [`crate::stream::Room`] as the entry stub expects it.
///
/// Two threads may race to add the same site. Both slots work, and the first is used from then on.
pub extern "C" fn add(return_address: usize) -> crate::stream::Room {
    use crate::stream::Room;
    let Some(inside) = thread::enter_runtime() else { return Room::Unwanted };
    let offset = NEXT_OFFSET.fetch_add(SLOT_BYTES, Relaxed);
    if offset >= CODE_BYTES || fill_block(offset / BLOCK_BYTES).is_none() {
        return Room::None;
    }
    // SAFETY: both tables are inside the region, and are only ever used as atomics.
    let (stored, index) = unsafe {
        let index = (region() + INDEX_OFFSET) as *const [AtomicU32; INDEX_ENTRIES];
        (&*((region() + CODE_BYTES + offset) as *const AtomicUsize), &*index)
    };
    stored.store(return_address, Relaxed);
    let mut probe = return_address >> 2;
    while index[probe % INDEX_ENTRIES].compare_exchange(0, offset as u32, AcqRel, Relaxed).is_err()
    {
        probe += 1;
    }
    drop(inside);
    sampling::note_return_slot(region() + offset, return_address);
    Room::Made
}

/// Swaps in a whole block of slot code, so that no page is ever writable and executable at once.
fn fill_block(block: usize) -> Option<()> {
    if BLOCK_READY[block].load(Acquire) {
        return Some(());
    }
    let target = region() + block * BLOCK_BYTES;
    let mut code = Mapping::anonymous(BLOCK_BYTES).ok()?;
    for (index, slot) in code.bytes_mut().chunks_exact_mut(SLOT_BYTES).enumerate() {
        let to_exit =
            (longpole_exit as *const () as usize).wrapping_sub(target + index * SLOT_BYTES + 15);
        slot[..6].copy_from_slice(&[0xff, 0x54, 0x24, 0xf0, 0xff, 0x35]);
        slot[6..10].copy_from_slice(&(CODE_BYTES as u32 - 10).to_le_bytes());
        slot[10] = 0xe9;
        slot[11..15].copy_from_slice(&(to_exit as u32).to_le_bytes());
        slot[15] = 0xcc;
    }
    code.make_executable().ok()?;
    // SAFETY: the block is either unused, or was given the same bytes by a racing thread.
    unsafe { code.move_to(target) }.ok()?;
    BLOCK_READY[block].store(true, Release);
    Some(())
}
