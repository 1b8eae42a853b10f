//! Parquet's `DELTA_BINARY_PACKED` encoding.
//!
//! The `parquet` crate takes 6 ns a value, and a span has seven. That alone is more than a traced
//! call costs, so the recorder would hold the program up.

pub const BLOCK: usize = 128;
const MINIBLOCK: usize = 32;

/// Encodes one page.
pub struct Encoder {
    bytes: Vec<u8>,
    previous: i64,
}

impl Encoder {
    /// Begins a page of `count` values with the first of them.
    pub fn new(count: usize, first: i64) -> Self {
        let mut bytes = Vec::with_capacity(count * 2 + 32);
        for number in [BLOCK as u64, (BLOCK / MINIBLOCK) as u64, count as u64, zigzag(first)] {
            put_varint(&mut bytes, number);
        }
        Self { bytes, previous: first }
    }

    /// Adds the next [`BLOCK`] values, or fewer if they are the last.
    #[inline]
    pub fn add_block<T>(&mut self, rows: &[T], value_of: impl Fn(&T) -> i64) {
        let mut deltas = [0; BLOCK];
        let (mut least, mut previous) = (i64::MAX, self.previous);
        for (delta, row) in deltas.iter_mut().zip(rows) {
            let value = value_of(row);
            *delta = value.wrapping_sub(previous);
            least = least.min(*delta);
            previous = value;
        }
        self.previous = previous;
        deltas[rows.len()..].fill(least);
        self.pack_block(&mut deltas, least);
    }

    fn pack_block(&mut self, deltas: &mut [i64; BLOCK], least: i64) {
        put_varint(&mut self.bytes, zigzag(least));
        let widths = self.bytes.len();
        self.bytes.extend([0; BLOCK / MINIBLOCK]);
        for (index, miniblock) in deltas.as_chunks_mut::<MINIBLOCK>().0.iter_mut().enumerate() {
            let mut used_bits = 0;
            for delta in miniblock.iter_mut() {
                *delta = delta.wrapping_sub(least);
                used_bits |= *delta;
            }
            let width = (i64::BITS - used_bits.leading_zeros()) as usize;
            self.bytes[widths + index] = width as u8;
            match width {
                0 => {}
                1..=8 => self.pack::<8>(miniblock, width),
                9..=16 => self.pack::<4>(miniblock, width),
                17..=32 => self.pack::<2>(miniblock, width),
                _ => self.pack::<1>(miniblock, width),
            }
        }
    }

    /// Joins `JOINED` values into a word at a time, which keeps the serial part short.
    #[inline]
    fn pack<const JOINED: usize>(&mut self, miniblock: &[i64; MINIBLOCK], width: usize) {
        let mut packed = [0u64; MINIBLOCK + 1];
        for (index, group) in miniblock.as_chunks::<JOINED>().0.iter().enumerate() {
            let word = group
                .iter()
                .enumerate()
                .fold(0, |word, (place, &value)| word | (value as u64) << (place * width));
            let bit = index * JOINED * width;
            let spread = u128::from(word) << (bit % 64);
            packed[bit / 64] |= spread as u64;
            packed[bit / 64 + 1] = (spread >> 64) as u64;
        }
        let end = self.bytes.len() + MINIBLOCK * width / 8;
        self.bytes.extend(packed[..MINIBLOCK / JOINED].iter().flat_map(|word| word.to_le_bytes()));
        self.bytes.truncate(end);
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }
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
