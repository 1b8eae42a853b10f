//! Bounds on an input, far above real use. `docs/limits.md` lists them for users.

use std::io;

/// A text, a number or a row, which is held whole.
pub const LONGEST_ITEM_BYTES: usize = 64 << 20;
/// Of those that a file mentions and does not list. Else each damaged row could add one.
pub(crate) const MOST_AGENTS: usize = 1024;
/// Deflate reaches about 150 on long names that repeat, and 1,000 on nothing but padding.
pub(crate) const MOST_EXPANSION: u64 = 200;
/// Up to this size, any expansion is harmless.
pub(crate) const HARMLESS_BYTES: u64 = 32 << 20;

#[derive(Debug, thiserror::Error)]
#[error("it unpacks to more than {MOST_EXPANSION} times its size")]
pub(crate) struct Bomb;

impl Bomb {
    pub fn is_behind(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}
