//! The fields of a record. Most integers are a count of bytes and then that many bytes.

use longpole_trace::Value;

use super::codes::{UNDEFINED, types};

pub const LITTLE_ENDIAN: u8 = 0x42;
const BIG_ENDIAN: u8 = 0x23;
/// In place of an integer's count of bytes: every bit is set.
const ALL_ONES: u8 = 0xff;
/// In place of a record's length: the length follows in eight bytes.
const LONG_RECORD: u8 = 0xff;

/// The value of an attribute or a property.
#[derive(Clone, Copy)]
pub struct Typed {
    pub kind: u8,
    /// Widened to 64 bits.
    pub bits: u64,
}

impl Typed {
    pub fn uint(bits: u64) -> Self {
        Self { kind: types::UINT64, bits }
    }

    pub fn string(id: u32) -> Self {
        Self { kind: types::STRING, bits: id.into() }
    }

    pub fn as_string(self) -> Option<u32> {
        (self.kind == types::STRING).then_some(self.bits as u32)
    }

    pub fn as_number(self) -> Option<Value> {
        match self.kind {
            types::UINT8..=types::UINT64 => Some(Value::Uint(self.bits)),
            types::INT8..=types::INT64 => Some(Value::Int(self.bits as i64)),
            types::FLOAT | types::DOUBLE => Some(Value::float(f64::from_bits(self.bits))),
            _ => None,
        }
    }
}

/// Each function gives `None` if the bytes run out or make no sense.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    bytes: &'a [u8],
    is_big_endian: bool,
}

impl<'a> Fields<'a> {
    pub fn new(byte_order: u8, bytes: &'a [u8]) -> Option<Self> {
        matches!(byte_order, LITTLE_ENDIAN | BIG_ENDIAN)
            .then_some(Self { bytes, is_big_endian: byte_order == BIG_ENDIAN })
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn is_padding(&self) -> bool {
        self.bytes.iter().all(|&byte| byte == 0)
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Option<Self> {
        Some(Self { bytes: self.bytes.split_off(..count)?, ..*self })
    }

    /// A record's length, and then its fields.
    #[inline]
    pub fn take_record(&mut self) -> Option<Self> {
        let length = match self.byte()? {
            LONG_RECORD => self.fixed(8)?,
            length => length.into(),
        };
        self.take(length.try_into().ok()?)
    }

    #[inline]
    pub fn take_integer(&mut self) -> Option<Self> {
        match *self.bytes.first()? {
            ALL_ONES => self.take(1),
            count @ 0..=8 => self.take(1 + usize::from(count)),
            _ => None,
        }
    }

    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    #[inline]
    pub fn fixed(&mut self, count: usize) -> Option<u64> {
        let bytes = self.take(count)?.bytes.iter();
        let shift_in = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        Some(match self.is_big_endian {
            true => bytes.fold(0, shift_in),
            false => bytes.rfold(0, shift_in),
        })
    }

    #[inline]
    pub fn long(&mut self) -> Option<u64> {
        match self.byte()? {
            ALL_ONES => Some(u64::MAX),
            count @ 0..=8 => self.fixed(count.into()),
            _ => None,
        }
    }

    /// Or any other integer of 32 bits.
    #[inline]
    pub fn id(&mut self) -> Option<u32> {
        match self.long()? {
            u64::MAX => Some(UNDEFINED),
            id => id.try_into().ok(),
        }
    }

    pub fn text(&mut self) -> Option<&'a [u8]> {
        let text = self.take(memchr::memchr(0, self.bytes)?)?;
        self.byte().map(|_| text.bytes)
    }

    pub fn typed(&mut self) -> Option<Typed> {
        let kind = self.byte()?;
        let bits = match kind {
            types::UINT8 => self.fixed(1)?,
            types::UINT16 => self.fixed(2)?,
            types::UINT32 | types::STRING => self.id()?.into(),
            types::INT8 => self.fixed(1)? as i8 as u64,
            types::INT16 => self.fixed(2)? as i16 as u64,
            types::INT32 => self.id()? as i32 as u64,
            types::FLOAT => f64::from(f32::from_bits(self.fixed(4)? as u32)).to_bits(),
            types::DOUBLE => self.fixed(8)?,
            _ => self.long()?,
        };
        Some(Typed { kind, bits })
    }
}

/// Writes fields, little-endian.
#[derive(Default)]
pub struct Encoder(Vec<u8>);

impl Encoder {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn clear(&mut self) -> &mut Self {
        self.0.clear();
        self
    }

    #[inline]
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    #[inline]
    pub fn fixed(&mut self, number: u64) -> &mut Self {
        self.raw(&number.to_le_bytes())
    }

    #[inline]
    pub fn long(&mut self, number: u64) -> &mut Self {
        let unused = number.leading_zeros() as usize / 8;
        self.byte(8 - unused as u8).fixed(number);
        self.0.truncate(self.0.len() - unused);
        self
    }

    #[inline]
    pub fn id(&mut self, id: u32) -> &mut Self {
        if id == UNDEFINED { self.byte(ALL_ONES) } else { self.long(id.into()) }
    }

    pub fn text(&mut self, text: &str) -> &mut Self {
        self.raw(text.as_bytes()).byte(0)
    }

    /// For strings, single bytes, and the types of 64 bits.
    #[inline]
    pub fn typed(&mut self, Typed { kind, bits }: Typed) -> &mut Self {
        match kind {
            types::UINT8 => self.byte(kind).byte(bits as u8),
            types::DOUBLE => self.byte(kind).fixed(bits),
            _ => self.byte(kind).long(bits),
        }
    }

    #[inline]
    pub fn record(&mut self, kind: u8, fields: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let start = self.byte(kind).byte(LONG_RECORD).0.len();
        let length = fields(self).0.len() - start;
        if length < LONG_RECORD.into() {
            self.0[start - 1] = length as u8;
        } else {
            self.0.splice(start..start, (length as u64).to_le_bytes());
        }
        self
    }
}
