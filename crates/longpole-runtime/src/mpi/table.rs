//! A map that takes no lock. Nothing is ever removed: libraries reuse their handles.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::sys::Mapping;

const LEVELS: usize = 8;
const FIRST_LEVEL_BITS: usize = 8;
/// Each level is eight times as large as the one before, and is mapped when a key overflows into it.
const GROWTH_BITS: usize = 3;
const PROBES: usize = 4;

/// # Safety
/// All zeroes must be a value of the type.
pub unsafe trait Zeroed {}

// SAFETY: it is a number.
unsafe impl Zeroed for AtomicU64 {}

struct Slot<T> {
    key: AtomicU64,
    value: T,
}

pub struct Table<T> {
    levels: [AtomicUsize; LEVELS],
    values: PhantomData<T>,
}

/// A hash of the two that depends on their order.
pub const fn mix(a: u64, b: u64) -> u64 {
    let product = (a ^ 0x9e37_79b9_7f4a_7c15) as u128 * 0xd6e8_feb8_6659_fd93;
    let product = ((product >> 64) as u64 ^ product as u64 ^ b) as u128 * 0xa076_1d64_78bd_642f;
    (product >> 64) as u64 ^ product as u64
}

impl<T: Zeroed> Table<T> {
    pub const fn new() -> Self {
        Self { levels: [const { AtomicUsize::new(0) }; LEVELS], values: PhantomData }
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&T> {
        self.find(key, false)
    }

    /// `None` if memory has run out.
    #[inline]
    pub fn get_or_add(&self, key: u64) -> Option<&T> {
        self.find(key, true)
    }

    #[inline]
    fn find(&self, key: u64, adds: bool) -> Option<&T> {
        let hash = (key != 0).then_some(key.wrapping_mul(0x9e37_79b9_7f4a_7c15))?;
        for (number, level) in self.levels.iter().enumerate() {
            let bits = FIRST_LEVEL_BITS + number * GROWTH_BITS;
            let slots = match level.load(Acquire) {
                0 if adds => Self::map(level, (1 << bits) + PROBES)?,
                0 => return None,
                slots => slots,
            };
            let first = (slots as *const Slot<T>).wrapping_add((hash >> (64 - bits)) as usize);
            // SAFETY: the level has that many slots, is never unmapped, and began as zeroes.
            for slot in unsafe { std::slice::from_raw_parts(first, PROBES) } {
                let found = match slot.key.load(Acquire) {
                    0 if adds => {
                        slot.key.compare_exchange(0, key, AcqRel, Acquire).err().unwrap_or(key)
                    }
                    0 => return None,
                    found => found,
                };
                if found == key {
                    return Some(&slot.value);
                }
            }
        }
        None
    }

    #[cold]
    fn map(level: &AtomicUsize, slots: usize) -> Option<usize> {
        let mapping = Mapping::anonymous(slots * size_of::<Slot<T>>()).ok()?;
        let raced = level.compare_exchange(0, mapping.address, AcqRel, Acquire).err();
        Some(raced.unwrap_or_else(|| mapping.leak()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn threads_that_add_the_same_keys_get_the_same_values() {
        let (table, keys) = (Table::<AtomicU64>::new(), (1..20_000).map(|n| n * 768));
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for key in keys.clone() {
                        table.get_or_add(key).unwrap().fetch_add(key, Relaxed);
                    }
                });
            }
        });
        assert!(keys.into_iter().all(|key| table.get(key).unwrap().load(Relaxed) == 3 * key));
        assert!(table.get(1).is_none() && table.get(0).is_none());
    }
}
