//! One recording for all the ranks of a launch.
//!
//! With a `longpole trace` for each rank, `identity` tells which launch that is and `place` joins
//! its recording. With one around the launcher, `invitation` lets processes on other hosts join.

mod identity;
mod invitation;
mod labels;
mod lineage;
mod place;

pub use identity::{Launch, own_rank};
pub use invitation::{Invitation, invited_to};
pub use labels::{is_launcher, unlabel_launchers};
pub use place::{Company, Place, Turn};
