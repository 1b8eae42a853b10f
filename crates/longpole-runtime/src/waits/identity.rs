//! Names an object in shared memory alike in all processes: by its file, and its place there.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::layout::PAGE_BYTES;
use longpole_spool::waits::SHARED;

use crate::clock;
use crate::sys::File;

/// Nothing tells us when memory is unmapped, so what is known of a page is dropped this often.
const LIFETIME_NS: u64 = 1_000_000_000;
const PRIVATE: u64 = 0;

/// A page's identity, and that mixed with its key, so that a torn entry matches no key.
static PAGES: [[AtomicU64; 2]; 1024] = [const { [const { AtomicU64::new(0) }; 2] }; 1024];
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

fn mix(words: [u64; 3]) -> u64 {
    words.into_iter().fold(0, |mixed: u64, word| {
        let product = u128::from(mixed ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    })
}

#[inline(never)]
fn page_identity(page: u64) -> u64 {
    let period = clock::now() >> clock::rough_ticks(LIFETIME_NS).ilog2();
    let key = mix([page, period, GENERATION.load(Relaxed)]);
    let [identity, check] = &PAGES[mix([page, 0, 0]) as usize % PAGES.len()];
    let known = identity.load(Relaxed);
    if check.load(Relaxed) == known ^ key {
        return known;
    }
    let found = if is_anonymous(page) { PRIVATE } else { search_maps(page).unwrap_or(PRIVATE) };
    identity.store(found, Relaxed);
    check.store(found ^ key, Relaxed);
    found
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

/// Uses little stack and no heap, since `sem_post` may be called by a signal handler.
fn search_maps(page: u64) -> Option<u64> {
    let file = File::open(c"/proc/self/maps", false).ok()?;
    let (mut buffer, mut position) = ([0; 1024], 0);
    // Paths are cut off.
    let (mut line, mut length) = ([0; 96], 0);
    loop {
        let count = file.read_at(&mut buffer, position).ok().filter(|&count| count > 0)?;
        position += count;
        for &byte in buffer.iter().take(count) {
            if byte == b'\n' {
                if let Some(identity) = identity_in(&line[..length], page) {
                    return Some(identity);
                }
                length = 0;
            } else if let Some(place) = line.get_mut(length) {
                *place = byte;
                length += 1;
            }
        }
    }
}

/// `None` unless this line of `maps` holds the page.
fn identity_in(line: &[u8], page: u64) -> Option<u64> {
    let mut fields = line.split(|&byte| byte == b' ');
    let number = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let page_of = |digits| Some(number(digits)? / PAGE_BYTES as u64);
    let mut range = fields.next()?.split(|&byte| byte == b'-');
    let (first, end) = (page_of(range.next()?)?, page_of(range.next()?)?);
    if !(first..end).contains(&page) {
        return None;
    }
    if fields.next()?.last() != Some(&b's') {
        return Some(PRIVATE);
    }
    let page_in_file = page_of(fields.next()?)? + page - first;
    let hash = |text: &[u8]| text.iter().fold(0, |hash, &byte| mix([hash, byte.into(), 0]));
    let (device, inode) = (hash(fields.next()?), hash(fields.next()?));
    Some(SHARED | mix([device, inode, page_in_file]) & !(PAGE_BYTES as u64 - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_page_is_the_same_wherever_it_is_mapped() {
        let here = b"7f0000000000-7f0000004000 rw-s 00000000 00:1a 77     /dev/shm/a";
        let there = b"5000-7000 rw-s 00002000 00:1a 77     /dev/shm/a (deleted)";
        let other_file = b"5000-7000 rw-s 00002000 00:1a 78     /dev/shm/b";
        let fourth_page = identity_in(here, 0x7_f000_0003);
        assert_eq!(fourth_page.map(|identity| identity & SHARED), Some(SHARED));
        assert_eq!(identity_in(there, 6), fourth_page);
        assert_ne!(identity_in(there, 5), fourth_page);
        assert_ne!(identity_in(other_file, 6), fourth_page);
        assert_eq!(identity_in(there, 7), None);
        assert_eq!(identity_in(b"5000-7000 rw-p 00002000 00:1a 77 /a", 6), Some(PRIVATE));
    }
}
