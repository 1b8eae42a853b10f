//! Parquet's `DELTA_BINARY_PACKED` encoding.
//!
//! The `parquet` crate takes 6 ns to encode a value, and a span has seven. That alone is more than a
//! traced call costs, so the recorder would hold the program up. Its decoder would be most of a report's time.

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
            put_varint(&mut bytes, number);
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
        put_varint(&mut self.bytes, zigzag(least));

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

/// Adds the `count` values of a page to `values`. `None` if it is not such a page.
pub fn decode(mut page: &[u8], count: usize, values: &mut Vec<i64>) -> Option<()> {
    let [block, miniblocks, stated, first] = [(); 4].map(|()| take_varint(&mut page));
    let miniblocks = usize::try_from(miniblocks?).ok()?;
    let runs = usize::try_from(block?).ok()?.checked_div(miniblocks)? / MINIBLOCK;
    (stated? == count as u64 && count > 0 && runs > 0).then_some(())?;
    let (mut previous, end) = (unzigzag(first?), values.len() + count);
    values.push(previous);
    let mut run = [0; MINIBLOCK];
    while values.len() < end {
        let least = unzigzag(take_varint(&mut page)?);
        for &width in page.split_off(..miniblocks)? {
            let (width, bytes) = (usize::from(width), usize::from(width) * MINIBLOCK / 8);
            for _ in 0..runs.min(end.saturating_sub(values.len()).div_ceil(MINIBLOCK)) {
                match page.get(..bytes + SPILL) {
                    Some(packed) => unpack(packed, width, &mut run),
                    None => unpack(&[page, &[0; SPILL]].concat(), width, &mut run),
                }?;
                page.split_off(..bytes)?;
                for value in &mut run {
                    previous = previous.wrapping_add(value.wrapping_add(least));
                    *value = previous;
                }
                values.extend_from_slice(&run);
            }
        }
    }
    values.truncate(end);
    Some(())
}

#[inline(always)]
fn unpack(packed: &[u8], width: usize, run: &mut [i64; MINIBLOCK]) -> Option<()> {
    macro_rules! by_width {
        ($($narrow:literal)*) => {
            match width {
                0 => run.fill(0),
                $($narrow => unpack_bits(packed, $narrow, run)?,)*
                ..=64 => unpack_bits(packed, width, run)?,
                _ => return None,
            }
        };
    }
    by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
    Some(())
}

/// With a constant width, every place and shift is a constant.
#[inline(always)]
fn unpack_bits(packed: &[u8], width: usize, run: &mut [i64; MINIBLOCK]) -> Option<()> {
    let (packed, mask) = (packed.get(..width * MINIBLOCK / 8 + SPILL)?, u64::MAX >> (64 - width));
    for (index, value) in run.iter_mut().enumerate() {
        let word = u128::from_le_bytes(*packed[index * width / 8..].first_chunk()?);
        *value = ((word >> (index * width % 8)) as u64 & mask) as i64;
    }
    Some(())
}

fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

pub fn put_varint(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}
