//! Python's calls and PyTorch's operators are `ENTER` and `EXIT` events too.
//!
//! Each thread numbers their names from 0, in its own stream. A position counts down from
//! [`OUTERMOST`], and each of the two kinds has its own stack.

use crate::event::{NATIVE_FUNCTION_BITS, Tag};

/// In a tag's function.
pub const INTERPRETED: u32 = 1 << NATIVE_FUNCTION_BITS;
pub const OPERATOR: u32 = INTERPRETED >> 1;
pub const MOST_NAMES: u32 = OPERATOR;
pub const OUTERMOST: u64 = 1 << 30;

pub const fn tag(kind: u64, name: u32, depth: usize) -> Tag {
    Tag::new(kind, INTERPRETED | name, (OUTERMOST - depth as u64) << 3)
}
