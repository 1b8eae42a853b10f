//! Takes the patches out of the functions that the recorder has muted, while they run.
//!
//! Each change is one store within an aligned 16 bytes, which a processor fetches as a whole. It
//! replaces one instruction, so no thread is inside it. This runs in the entry stub, and so in
//! signal handlers: it neither waits nor allocates.

use std::arch::asm;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use longpole_spool::feature;

use crate::{loader, session, sys, thread};

const FETCH_BYTES: usize = 16;
const HOP: u8 = 0xeb;

/// Bytes to be replaced. It is ordered by the first field.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    function: u32,
    base: usize,
    address: usize,
    length: usize,
    patched: [u8; 8],
    muted: [u8; 8],
}

static SITES: Mutex<BTreeSet<Site>> = Mutex::new(BTreeSet::new());
/// How many of the recorder's numbers have been acted on.
static DONE: AtomicU32 = AtomicU32::new(0);

/// `edit` is an address with its new and old bytes, and `probe` the code in a thunk that records.
pub fn add(function: u32, base: usize, edit: (usize, &[u8], &[u8]), probe: &[u8]) {
    let Some(mut sites) = session::records(feature::MUTING).then(|| SITES.lock().ok()).flatten()
    else {
        return;
    };
    let over_the_probe = [HOP, probe.len().wrapping_sub(2) as u8];
    let (address, patched, muted) = match edit.0 % FETCH_BYTES + edit.1.len() <= FETCH_BYTES {
        true => edit,
        false => (probe.as_ptr().addr(), probe, &over_the_probe[..]),
    };
    let word = |bytes: &[u8]| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    let (length, patched, muted) = (muted.len().min(8), word(patched), word(muted));
    sites.insert(Site { function, base, address, length, patched, muted });
    DONE.store(0, Relaxed);
}

pub fn forget_module(base: usize) {
    let _ = SITES.lock().map(|mut sites| sites.retain(|site| site.base != base));
}

/// For a new recorder. Returns whether any code may have been changed.
pub fn forget_muted() -> bool {
    let _ = SITES.lock().map(|mut sites| sites.clear());
    DONE.swap(0, Relaxed) != 0
}

pub fn catch_up() -> Option<()> {
    let session = session::current()?;
    let muted = session.spool.header().muted.load(Acquire);
    (muted != DONE.load(Relaxed) && !session.has_stopped()).then_some(())?;
    let (_inside, sites) = (thread::enter_runtime()?, SITES.try_lock().ok()?);
    loader::is_settled().then_some(())?;
    let first = DONE.swap(muted, Relaxed);
    let list = session.open_muted().ok()?;
    for place in first..muted {
        let mut number = [0; 4];
        list.read_at(&mut number, place as usize * 4).ok().filter(|&read| read == 4)?;
        let function = u32::from_le_bytes(number);
        let own = sites.range(Site { function, ..Site::default() }..);
        own.take_while(|site| site.function == function).for_each(|site| _ = site.mute());
    }
    Some(())
}

impl Site {
    fn mute(&self) -> Option<()> {
        let start = self.address.min((self.address | (FETCH_BYTES - 1)) - 7);
        let ours = self.address - start..self.address - start + self.length;
        // Its library may have been unloaded unseen.
        sys::is_readable(start).then_some(())?;
        // SAFETY: that was just checked.
        let mut word = unsafe { (start as *const [u8; 8]).read_volatile() };
        (word[ours.clone()] == self.patched[..self.length]).then_some(())?;
        word[ours].copy_from_slice(&self.muted[..self.length]);
        // SAFETY: the patch is there, so this is code, and it works with either bytes.
        unsafe {
            sys::protect(start, 8, sys::READ | sys::WRITE | sys::EXECUTE).ok()?;
            asm!("mov [{}], {}", in(reg) start, in(reg) u64::from_le_bytes(word), options(nostack));
            sys::protect(start, 8, sys::READ | sys::EXECUTE).ok().map(drop)
        }
    }
}
