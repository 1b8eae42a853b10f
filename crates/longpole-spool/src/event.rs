//! The two-word events that fill a chunk.
//!
//! The first word is a time in clock ticks. The second is a [`Tag`], stored last and never zero,
//! so a zero there means "not written yet".

pub const EVENT_BYTES: usize = 16;

pub const KIND_BITS: u32 = 3;
const FUNCTION_BITS: u32 = 25;
/// Higher numbers are no functions of a patch plan; see [`crate::python`].
pub const NATIVE_FUNCTION_BITS: u32 = 24;
/// Where the stack position starts in a tag.
pub const STACK_SHIFT: u32 = KIND_BITS + FUNCTION_BITS;

/// A function was called.
pub const ENTER: u64 = 1;
/// A traced function jumped to another. One `EXIT` ends both.
pub const TAIL_ENTER: u64 = 2;
pub const EXIT: u64 = 3;
/// No frame lies below this stack position: after a `longjmp`, or with a number at a loop's probe.
pub const JUMP: u64 = 4;
/// A [`Piece`] of a message follows.
pub const PIECE: u64 = 5;
/// A call of a GPU's API, as one piece: its time, then its arguments. The tag has its correlation id.
pub const CALL_ENTER: u64 = 6;
/// Likewise, with its result if it has one.
pub const CALL_EXIT: u64 = 7;

/// An event's kind, function and stack position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u64);

impl Tag {
    pub const fn new(kind: u64, function: u32, stack_pointer: u64) -> Self {
        Self(stack_position(stack_pointer) << STACK_SHIFT | (function as u64) << KIND_BITS | kind)
    }

    pub const fn of_call(kind: u64, function: u32, correlation: u32) -> Self {
        Self((correlation as u64) << STACK_SHIFT | (function as u64) << KIND_BITS | kind)
    }

    pub const fn correlation(self) -> u32 {
        self.stack_position() as u32
    }

    pub const fn heads_piece(self) -> bool {
        self.kind() >= PIECE
    }

    /// The tag of the exit that belongs to this entry.
    pub const fn exit(self) -> Self {
        Self(self.stack_position() << STACK_SHIFT | EXIT)
    }

    pub const fn kind(self) -> u64 {
        self.0 & ((1 << KIND_BITS) - 1)
    }

    pub const fn function(self) -> u32 {
        (self.0 >> KIND_BITS) as u32 & ((1 << FUNCTION_BITS) - 1)
    }

    pub const fn stack_position(self) -> u64 {
        self.0 >> STACK_SHIFT
    }
}

/// A stack pointer in words, modulo 512 GiB: enough to order the frames of one stack.
pub const fn stack_position(stack_pointer: u64) -> u64 {
    (stack_pointer >> 3) & (u64::MAX >> STACK_SHIFT)
}

/// Part of a message: a two-word head, then the bytes, padded to whole events.
///
/// The head's first word is stored before the bytes, so that a reader can step over a piece
/// whose writer never finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub length: usize,
    pub first: bool,
    pub last: bool,
}

impl Piece {
    /// Fits the smallest chunk.
    pub const MAX_LENGTH: usize = 448;
    /// No clock reaches this bit.
    const MARK: u64 = 1 << 63;
    const FIRST: u64 = 1 << 32;
    const LAST: u64 = 1 << 33;

    pub const fn head(self) -> u64 {
        Self::MARK
            | (self.first as u64 * Self::FIRST)
            | (self.last as u64 * Self::LAST)
            | self.length as u64
    }

    pub fn from_head(word: u64) -> Option<Self> {
        let length = word as u32 as usize;
        (word & Self::MARK != 0 && length <= Self::MAX_LENGTH).then_some(Self {
            length,
            first: word & Self::FIRST != 0,
            last: word & Self::LAST != 0,
        })
    }

    /// The room that the piece takes in a chunk.
    pub const fn stored_bytes(self) -> usize {
        EVENT_BYTES + self.length.next_multiple_of(EVENT_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_keeps_its_fields_apart() {
        let tag = Tag::new(TAIL_ENTER, (1 << FUNCTION_BITS) - 1, 0x7ffc_1234_5678);
        assert_eq!(tag.kind(), TAIL_ENTER);
        assert_eq!(tag.function(), 0x1ff_ffff);
        assert_eq!(tag.stack_position(), 0x7c_1234_5678 / 8);
    }

    #[test]
    fn a_time_is_not_a_piece() {
        assert_eq!(Piece::from_head(400), None);
        let piece = Piece { length: 17, first: true, last: false };
        assert_eq!(Piece::from_head(piece.head()), Some(piece));
        assert_eq!(piece.stored_bytes(), 48);
    }
}
