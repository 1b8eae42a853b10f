//! The process's shared mappings. One reading of `/proc/self/maps` answers for all their pages.
//!
//! `sem_post` may be called by a signal handler, so this takes no lock, no heap and little stack.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use longpole_spool::layout::PAGE_BYTES;
use longpole_spool::waits::SHARED;

use crate::sys::File;

/// Linux allows no more by default. Only the rows in use take memory.
const MOST_MAPPINGS: usize = 1 << 16;

/// A [`Mapping`]'s fields and its seal, by address. While threads rewrite them they may be torn or
/// out of order, which only makes a search fail.
static ROWS: [[AtomicU64; 5]; MOST_MAPPINGS] =
    [const { [const { AtomicU64::new(0) }; 5] }; MOST_MAPPINGS];
static ROW_COUNT: AtomicUsize = AtomicUsize::new(0);

pub fn mix(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0, |mixed: u64, word| {
        let product = u128::from(mixed ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    })
}

/// Places are counted in pages.
#[derive(Clone, Copy)]
struct Mapping {
    first: u64,
    end: u64,
    file: u64,
    offset: u64,
}

impl Mapping {
    /// `None` unless this line of `maps` is of shared memory.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let number = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let page_of = |digits| Some(number(digits)? / PAGE_BYTES as u64);
        let mut range = fields.next()?.split(|&byte| byte == b'-');
        fields.next().filter(|permissions| permissions.ends_with(b"s"))?;
        let (first, end) = (page_of(range.next()?)?, page_of(range.next()?)?);
        let offset = page_of(fields.next()?)?;
        let device_and_inode = [fields.next()?, b" ", fields.next()?];
        let file = mix(device_and_inode.into_iter().flatten().map(|&byte| byte.into()));
        Some(Self { first, end, file, offset })
    }

    fn identity(self, page: u64) -> Option<u64> {
        let in_file =
            (self.first..self.end).contains(&page).then(|| self.offset + page - self.first)?;
        Some(SHARED | mix([self.file, in_file]) & !(PAGE_BYTES as u64 - 1))
    }

    fn seal(self, era: u64) -> u64 {
        mix([era, self.first, self.end, self.file, self.offset])
    }
}

/// The page's identity, if a reading in this era found it shared.
pub fn recall(page: u64, era: u64) -> Option<u64> {
    let rows = ROWS.get(..ROW_COUNT.load(Relaxed))?;
    let row = rows.get(rows.partition_point(|[_, end, ..]| end.load(Relaxed) <= page))?;
    let [first, end, file, offset, seal] = row.each_ref().map(|word| word.load(Relaxed));
    let mapping = Mapping { first, end, file, offset };
    (mapping.seal(era) == seal).then(|| mapping.identity(page))?
}

/// Reads all mappings anew. Returns the page's identity, if it is shared.
pub fn read(page: u64, era: u64) -> Option<u64> {
    let (mut found, mut count) = (None, 0);
    for_each_line(|line| {
        let Some(mapping) = Mapping::parse(line) else { return };
        found = found.or(mapping.identity(page));
        if let Some(row) = ROWS.get(count) {
            let words =
                [mapping.first, mapping.end, mapping.file, mapping.offset, mapping.seal(era)];
            row.iter().zip(words).for_each(|(place, word)| place.store(word, Relaxed));
            count += 1;
        }
    });
    ROW_COUNT.store(count, Relaxed);
    found
}

/// Paths are cut off.
fn for_each_line(mut visit: impl FnMut(&[u8])) {
    let Ok(file) = File::open(c"/proc/self/maps", false) else { return };
    let (mut buffer, mut position) = ([0; 1024], 0);
    let (mut line, mut length) = ([0; 96], 0);
    while let Ok(count @ 1..) = file.read_at(&mut buffer, position) {
        position += count;
        for &byte in buffer.iter().take(count) {
            if byte == b'\n' {
                visit(&line[..length]);
                length = 0;
            } else if let Some(place) = line.get_mut(length) {
                *place = byte;
                length += 1;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_page_is_the_same_wherever_it_is_mapped() {
        let identity_in = |line: &[u8], page| Mapping::parse(line)?.identity(page);
        let here = b"7f0000000000-7f0000004000 rw-s 00000000 00:1a 77     /dev/shm/a";
        let there = b"5000-7000 rw-s 00002000 00:1a 77     /dev/shm/a (deleted)";
        let other_file = b"5000-7000 rw-s 00002000 00:1a 78     /dev/shm/b";
        let fourth_page = identity_in(here, 0x7_f000_0003);
        assert_eq!(fourth_page.map(|identity| identity & SHARED), Some(SHARED));
        assert_eq!(identity_in(there, 6), fourth_page);
        assert_ne!(identity_in(there, 5), fourth_page);
        assert_ne!(identity_in(other_file, 6), fourth_page);
        assert_eq!(identity_in(there, 7), None);
        assert_eq!(identity_in(b"5000-7000 rw-p 00002000 00:1a 77 /a", 6), None);
    }
}
