//! OTF2, the format of Score-P and Vampir. An archive is an anchor `NAME.otf2`, the definitions
//! `NAME.def`, and a folder `NAME` with the events and the local definitions of each location.

mod anchor;
mod chunks;
mod codes;
mod extensions;
mod fields;
mod read;
mod write;

pub use anchor::recognise;
pub use read::{anchor_beside, read};
pub use write::write;
