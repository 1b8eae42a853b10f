//! What one pass over a trace leaves for the next, as numbers of a byte or two each.

use std::sync::{Mutex, PoisonError};

use bytes::{Bytes, BytesMut};
use longpole_trace::varint::{self, unzigzag, zigzag};

/// An allocator that pages takes blocks of this size before those that are being worked on.
const LARGEST_BLOCK: usize = 64 << 20;

#[derive(Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    #[inline]
    pub fn number(&mut self, number: impl Into<u64>) {
        varint::put(&mut self.0, number.into());
    }

    #[inline]
    pub fn count(&mut self, count: usize) {
        self.number(count as u64);
    }

    #[inline]
    pub fn signed(&mut self, number: i64) {
        self.number(zigzag(number));
    }

    /// Writes how far `value` is from `last`, which it then becomes.
    #[inline]
    pub fn step(&mut self, last: &mut i64, value: impl Into<i64>) {
        let value = value.into();
        self.signed(value.wrapping_sub(std::mem::replace(last, value)));
    }

    #[inline]
    pub fn optional(&mut self, number: Option<u32>) {
        self.number(number.map_or(0, |number| u64::from(number) + 1));
    }

    /// Moves what has been written to `scratch`.
    pub fn put_aside(&mut self, scratch: &Scratch) -> Bytes {
        let mut room = scratch.room(self.0.len());
        room.extend_from_slice(&self.0);
        self.0.clear();
        room.freeze()
    }
}

/// Each method reads what that of [`Writer`] wrote.
pub struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn number(&mut self) -> u64 {
        match *self.0 {
            [low @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                low.into()
            }
            [low, high @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                u64::from(low & 0x7f) | u64::from(high) << 7
            }
            _ => varint::take(&mut self.0).unwrap_or(0),
        }
    }

    #[inline(always)]
    pub fn id(&mut self) -> u32 {
        self.number() as u32
    }

    #[inline(always)]
    pub fn count(&mut self) -> usize {
        self.number() as usize
    }

    #[inline(always)]
    pub fn signed(&mut self) -> i64 {
        unzigzag(self.number())
    }

    #[inline(always)]
    pub fn step(&mut self, last: &mut i64) -> i64 {
        *last = last.wrapping_add(self.signed());
        *last
    }

    #[inline(always)]
    pub fn optional(&mut self) -> Option<u32> {
        self.number().checked_sub(1).map(|number| number as u32)
    }
}

/// Keeps many tapes in few blocks. A block is freed with the last of its tapes.
#[derive(Default)]
pub struct Scratch(Mutex<(BytesMut, usize)>);

impl Scratch {
    fn room(&self, length: usize) -> BytesMut {
        let (block, total) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *total += length;
        if block.capacity() < length {
            *block = BytesMut::with_capacity(length.max(LARGEST_BLOCK.min(*total)));
        }
        let rest = block.split_off(length);
        std::mem::replace(block, rest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn tapes_give_back_what_was_written(tapes in prop::collection::vec(prop::collection::vec((any::<i64>(), 0..64u32, any::<Option<u32>>()), 0..40), 1..9)) {
            let (scratch, mut out) = (Scratch::default(), Writer::default());
            let write = |rows: &Vec<(i64, u32, Option<u32>)>| {
                let mut last = 0;
                for &(number, shift, id) in rows {
                    out.step(&mut last, number >> shift);
                    out.number(number as u64 >> shift);
                    out.optional(id);
                }
                out.put_aside(&scratch)
            };
            for (bytes, rows) in Vec::from_iter(tapes.iter().map(write)).iter().zip(&tapes) {
                let (mut from, mut last) = (Reader(bytes), 0);
                for &(number, shift, id) in rows {
                    prop_assert_eq!((from.step(&mut last), from.number(), from.optional()), (number >> shift, number as u64 >> shift, id));
                }
                prop_assert!(from.is_empty());
            }
        }
    }
}
