//! Protobuf's encoding.

use std::iter;

use longpole_trace::varint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    /// A varint, or the bits of a number of fixed size.
    Number(u64),
    Bytes(&'a [u8]),
}

impl Field<'_> {
    /// Adds the values of a repeated field of varints, packed or not.
    pub fn add_varints(self, values: &mut Vec<u64>) {
        match self {
            Self::Number(number) => values.push(number),
            Self::Bytes(mut packed) => values.extend(iter::from_fn(|| varint::take(&mut packed))),
        }
    }

    /// Likewise for numbers of 64 bits.
    pub fn add_fixed(self, values: &mut Vec<u64>) {
        match self {
            Self::Number(bits) => values.push(bits),
            Self::Bytes(packed) => {
                values.extend(packed.as_chunks().0.iter().copied().map(u64::from_le_bytes))
            }
        }
    }
}

#[inline]
pub fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, Field<'a>)> {
    let key = u32::try_from(varint::take(bytes)?).ok().filter(|key| key >> 3 != 0)?;
    let value = match key & 7 {
        0 => Field::Number(varint::take(bytes)?),
        1 => Field::Number(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
        2 => {
            let length = usize::try_from(varint::take(bytes)?).ok()?;
            Field::Bytes(bytes.split_off(..length)?)
        }
        5 => Field::Number(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?).into()),
        _ => return None,
    };
    Some((key >> 3, value))
}

/// A message's fields. If it is damaged, the last item is `None`.
#[inline]
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Option<(u32, Field<'_>)>> {
    iter::from_fn(move || {
        let field = (!message.is_empty()).then(|| take_field(&mut message))?;
        if field.is_none() {
            message = &[];
        }
        Some(field)
    })
}

pub fn number_in(message: &[u8], wanted: u32) -> Option<u64> {
    fields(message).flatten().find_map(|field| match field {
        (id, Field::Number(number)) if id == wanted => Some(number),
        _ => None,
    })
}

pub fn all_bytes_in(message: &[u8], wanted: u32) -> impl Iterator<Item = &[u8]> {
    fields(message).flatten().filter_map(move |field| match field {
        (id, Field::Bytes(bytes)) if id == wanted => Some(bytes),
        _ => None,
    })
}

pub fn bytes_in(message: &[u8], wanted: u32) -> Option<&[u8]> {
    all_bytes_in(message, wanted).next()
}

#[derive(Default)]
pub struct Encoder {
    pub bytes: Vec<u8>,
}

impl Encoder {
    #[inline]
    fn varint(&mut self, number: u64) {
        varint::put(&mut self.bytes, number);
    }

    #[inline]
    fn key(&mut self, field: u32, wire_type: u32) {
        self.varint((field << 3 | wire_type).into());
    }

    #[inline]
    pub fn uint(&mut self, field: u32, number: u64) {
        self.key(field, 0);
        self.varint(number);
    }

    pub fn fixed(&mut self, field: u32, bits: u64) {
        self.key(field, 1);
        self.bytes.extend(bits.to_le_bytes());
    }

    pub fn raw(&mut self, field: u32, bytes: &[u8]) {
        self.key(field, 2);
        self.varint(bytes.len() as u64);
        self.bytes.extend(bytes);
    }

    /// Perfetto's queries end a text at its first NUL, so that is spelled out.
    pub fn text(&mut self, field: u32, text: &str) {
        match text.contains('\0') {
            true => self.raw(field, text.replace('\0', r"\x00").as_bytes()),
            false => self.raw(field, text.as_bytes()),
        }
    }

    /// Leaves one byte for the length, which nearly always is enough.
    #[inline]
    pub fn message(&mut self, field: u32, contents: impl FnOnce(&mut Self)) {
        self.key(field, 2);
        let at = self.bytes.len();
        self.bytes.push(0);
        contents(self);
        match self.bytes.len() - at - 1 {
            length @ ..0x80 => self.bytes[at] = length as u8,
            length => {
                let mut prefix = Self::default();
                prefix.varint(length as u64);
                self.bytes.splice(at..=at, prefix.bytes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_examples_of_the_protobuf_manual() {
        let mut encoder = Encoder::default();
        encoder.message(3, |inner| inner.uint(1, 150));
        encoder.text(2, "testing");
        assert_eq!(encoder.bytes, b"\x1a\x03\x08\x96\x01\x12\x07testing");
        let expected = [(3, Field::Bytes(b"\x08\x96\x01")), (2, Field::Bytes(b"testing"))];
        assert_eq!(fields(&encoder.bytes).collect::<Vec<_>>(), expected.map(Some));
        assert_eq!(number_in(b"\x08\x96\x01", 1), Some(150));
    }

    #[test]
    fn a_long_message_gets_a_longer_length() {
        let mut encoder = Encoder::default();
        encoder.message(1, |inner| inner.bytes.extend([b'x'; 300]));
        assert_eq!((&encoder.bytes[..4], encoder.bytes.len()), (&b"\x0a\xac\x02x"[..], 303));
    }
}
