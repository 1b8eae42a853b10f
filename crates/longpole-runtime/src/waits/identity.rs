//! Names an object in shared memory alike in all processes: by its file, and its place there.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::layout::PAGE_BYTES;

use super::mappings::{self, mix};
use crate::clock;
use crate::sys::File;

/// Nothing tells us when memory is unmapped, so what is known of a page is dropped this often.
const LIFETIME_NS: u64 = 1_000_000_000;
const PRIVATE: u64 = 0;

/// The keys of pages that were found not to be shared.
static PRIVATE_PAGES: [[AtomicU64; 2]; 1024] = [const { [const { AtomicU64::new(0) }; 2] }; 1024];
static GENERATION: AtomicU64 = AtomicU64::new(1);

/// An object that only says it may be shared is often in private memory, and then is its address.
#[inline]
pub fn of(address: usize, may_be_shared: bool) -> u64 {
    if !may_be_shared {
        return address as u64;
    }
    match page_identity((address / PAGE_BYTES) as u64) {
        PRIVATE => address as u64,
        page => page | (address % PAGE_BYTES) as u64,
    }
}

pub fn forget_all() {
    GENERATION.fetch_add(1, Relaxed);
}

#[inline(never)]
fn page_identity(page: u64) -> u64 {
    let period = clock::now() >> clock::rough_ticks(LIFETIME_NS).ilog2();
    let era = mix([period, GENERATION.load(Relaxed)]);
    if let Some(identity) = mappings::recall(page, era) {
        return identity;
    }
    let key = mix([page, era]);
    let [newer, older] = &PRIVATE_PAGES[key as usize % PRIVATE_PAGES.len()];
    if newer.load(Relaxed) == key || older.load(Relaxed) == key {
        return PRIVATE;
    }
    let found = if is_anonymous(page) { None } else { mappings::read(page, era) };
    found.unwrap_or_else(|| {
        older.store(newer.swap(key, Relaxed), Relaxed);
        PRIVATE
    })
}

/// Far quicker than reading the list of mappings.
fn is_anonymous(page: u64) -> bool {
    const PRESENT: u64 = 1 << 63;
    const FILE_OR_SHARED: u64 = 1 << 61;
    let mut flags = [0; 8];
    let _ = File::open(c"/proc/self/pagemap", false)
        .and_then(|file| file.read_at(&mut flags, page as usize * 8));
    u64::from_le_bytes(flags) & (PRESENT | FILE_OR_SHARED) == PRESENT
}
