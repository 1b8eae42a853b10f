//! Protobuf encoding, and the numbers of the fields that we use.

pub mod trace {
    pub const PACKET: u32 = 1;
}

pub mod packet {
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const TRACK_DESCRIPTOR: u32 = 60;

    pub const INCREMENTAL_STATE_CLEARED: u64 = 1;
}

pub mod interned {
    pub const CATEGORIES: u32 = 1;
    pub const NAMES: u32 = 2;
    pub const ANNOTATION_NAMES: u32 = 3;

    pub const ID: u32 = 1;
    pub const TEXT: u32 = 2;
}

pub mod track {
    pub const UUID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;

    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const THREAD_NAME: u32 = 5;
    pub const PROCESS_NAME: u32 = 6;
}

pub mod event {
    pub const CATEGORY_ID: u32 = 3;
    pub const ANNOTATION: u32 = 4;
    pub const TYPE: u32 = 9;
    pub const NAME_ID: u32 = 10;
    pub const TRACK: u32 = 11;
    pub const FLOW: u32 = 47;

    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
    pub const INSTANT: u64 = 3;
}

pub mod annotation {
    pub const NAME_ID: u32 = 1;
    pub const BOOL: u32 = 2;
    pub const UINT: u32 = 3;
    pub const INT: u32 = 4;
    pub const DOUBLE: u32 = 5;
    pub const STRING: u32 = 6;
    pub const POINTER: u32 = 7;
}

#[derive(Default)]
pub struct Encoder {
    pub bytes: Vec<u8>,
}

impl Encoder {
    #[inline]
    fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.push(number as u8);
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

    pub fn text(&mut self, field: u32, text: &str) {
        self.message(field, |encoder| encoder.bytes.extend(text.as_bytes()));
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
    }

    #[test]
    fn a_long_message_gets_a_longer_length() {
        let mut encoder = Encoder::default();
        encoder.text(1, &"x".repeat(300));
        assert_eq!((&encoder.bytes[..4], encoder.bytes.len()), (&b"\x0a\xac\x02x"[..], 303));
    }
}
