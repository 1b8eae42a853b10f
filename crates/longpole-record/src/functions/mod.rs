//! Choosing functions, planning their patches, and muting those that cost too much.

mod analysis;
pub mod budget;
pub mod modules;
pub mod planner;
mod selection;

pub use analysis::{Listed, list_functions};
pub use selection::{Labels, Pattern, Selection};
