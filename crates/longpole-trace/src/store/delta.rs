//! Parquet's `DELTA_BINARY_PACKED` encoding.
//!
//! The `parquet` crate takes 6 ns to encode a value, and a span has seven. That alone is more than a
//! traced call costs, so the recorder would hold the program up. Its decoder would be most of a report's time.

use crate::varint::{self, unzigzag, zigzag};

pub const BLOCK: usize = 128;
const MINIBLOCK: usize = 32;
const MINIBLOCKS: usize = BLOCK / MINIBLOCK;
/// How far past its end the packing of a miniblock may write.
const SPILL: usize = 16;

/// Encodes one page.
pub struct Encoder {
    bytes: Vec<u8>,
    previous: i64,
    /// The widths and the packed values of one block.
    block: [u8; MINIBLOCKS + BLOCK * 8 + SPILL],
}

impl Encoder {
    /// Begins a page of `count` values with the first of them.
    pub fn new(count: usize, first: i64) -> Self {
        let mut bytes = Vec::with_capacity(count * 2 + 32);
        for number in [BLOCK as u64, MINIBLOCKS as u64, count as u64, zigzag(first)] {
            varint::put(&mut bytes, number);
        }
        Self { bytes, previous: first, block: [0; _] }
    }

    /// Adds the next `count` values, which is [`BLOCK`] unless they are the last.
    #[inline(always)]
    pub fn add_block(&mut self, values: &[i64; BLOCK], count: usize) {
        let mut deltas = [values[0].wrapping_sub(self.previous); BLOCK];
        for index in 1..BLOCK {
            deltas[index] = values[index].wrapping_sub(values[index - 1]);
        }
        self.previous = values[count - 1];
        let least = deltas[..count].iter().copied().fold(i64::MAX, i64::min);
        deltas[count..].fill(least);
        varint::put(&mut self.bytes, zigzag(least));

        let mut at = MINIBLOCKS;
        for (index, miniblock) in deltas.as_chunks_mut::<MINIBLOCK>().0.iter_mut().enumerate() {
            let mut used_bits = 0;
            for delta in miniblock.iter_mut() {
                *delta = delta.wrapping_sub(least);
                used_bits |= *delta;
            }
            let width = (i64::BITS - used_bits.leading_zeros()) as usize;
            self.block[index] = width as u8;
            pack(miniblock, width, &mut self.block[at..]);
            at += MINIBLOCK * width / 8;
        }
        self.bytes.extend_from_slice(&self.block[..at]);
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }
}

#[inline(always)]
fn pack(miniblock: &[i64; MINIBLOCK], width: usize, out: &mut [u8]) {
    macro_rules! by_width {
        ($($narrow:literal)*) => {
            match width {
                0 => {}
                $($narrow => pack_narrow::<$narrow>(miniblock, out),)*
                _ => pack_wide(miniblock, width, out),
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
}

/// Eight values make `WIDTH` whole bytes, and every shift is a constant.
#[inline(always)]
fn pack_narrow<const WIDTH: usize>(miniblock: &[i64; MINIBLOCK], out: &mut [u8]) {
    let out = &mut out[..3 * WIDTH + SPILL];
    let join =
        |four: &[i64]| (0..4).fold(0, |word, place| word | (four[place] as u64) << (place * WIDTH));
    for (index, eight) in miniblock.as_chunks::<8>().0.iter().enumerate() {
        let word = u128::from(join(&eight[..4])) | u128::from(join(&eight[4..])) << (4 * WIDTH);
        out[index * WIDTH..][..16].copy_from_slice(&word.to_le_bytes());
    }
}

fn pack_wide(miniblock: &[i64; MINIBLOCK], width: usize, out: &mut [u8]) {
    let mut carried = 0;
    for (index, &value) in miniblock.iter().enumerate() {
        let (start, end) = (index * width, (index + 1) * width);
        let word = carried | u128::from(value as u64) << (start % 8);
        out[start / 8..][..16].copy_from_slice(&word.to_le_bytes());
        carried = word >> ((end / 8 - start / 8) * 8);
    }
}

/// Decodes a page that [`Encoder`] made. Its methods give `None` for any other.
pub struct Decoder<'a> {
    page: &'a [u8],
    /// The last value so far, which at the start is the page's first.
    pub previous: i64,
}

impl<'a> Decoder<'a> {
    pub fn new(mut page: &'a [u8], count: usize) -> Option<Self> {
        let [block, miniblocks, stated, first] = [(); 4].map(|()| varint::take(&mut page));
        ([block?, miniblocks?, stated?] == [BLOCK as u64, MINIBLOCKS as u64, count as u64])
            .then_some(Self { page, previous: unzigzag(first?) })
    }

    /// After the page's last value, the rest of the block means nothing.
    #[inline]
    pub fn next_block(&mut self, values: &mut [i64; BLOCK]) -> Option<()> {
        let least = unzigzag(varint::take(&mut self.page)?);
        let widths = self.page.split_off(..MINIBLOCKS)?;
        for (&width, miniblock) in widths.iter().zip(values.as_chunks_mut().0) {
            let (width, padded) = (usize::from(width), &mut Vec::new());
            let packed = self.page.get(..width * MINIBLOCK / 8 + SPILL).unwrap_or_else(|| {
                *padded = [self.page, &[0; SPILL]].concat();
                padded
            });
            self.page.split_off(..width * MINIBLOCK / 8)?;
            macro_rules! by_width {
                ($($narrow:literal)*) => {
                    match width {
                        0 if least == 0 => miniblock.fill(self.previous),
                        $($narrow => unpack(packed, $narrow, least, self.previous, miniblock)?,)*
                        ..=64 => unpack(packed, width, least, self.previous, miniblock)?,
                        _ => return None,
                    }
                };
            }
            by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20);
            self.previous = miniblock[MINIBLOCK - 1];
        }
        Some(())
    }
}

/// Eight values make `width` whole bytes. With a constant width, every shift is a constant.
#[inline(always)]
fn unpack(
    packed: &[u8],
    width: usize,
    least: i64,
    mut previous: i64,
    values: &mut [i64; MINIBLOCK],
) -> Option<()> {
    let mask = ((1u128 << width) - 1) as u64;
    for (index, eight) in values.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let packed = packed.get(index * width..)?.get(..width + SPILL)?;
        for (place, value) in eight.iter_mut().enumerate() {
            let (bytes, shift) = (&packed[place * width / 8..], place * width % 8);
            let word = match width {
                ..=56 => u64::from_le_bytes(*bytes.first_chunk()?) >> shift,
                _ => (u128::from_le_bytes(*bytes.first_chunk()?) >> shift) as u64,
            };
            previous = previous.wrapping_add(((word & mask) as i64).wrapping_add(least));
            *value = previous;
        }
    }
    Some(())
}
