//! Turns a copy of a thread's registers and stack into the functions that it was in. Runs outside
//! the program, and needs no frame pointers.
//!
//! A [`Space`] says which file is where in a process. A file is read when a frame first lies in
//! it, and what it says of each address is worked out once.

mod binary;
mod function_lines;
mod lines;
mod rules;
mod signatures;
mod snapshot;
mod space;
mod symbols;
mod walk;

pub use function_lines::FunctionLines;
pub use lines::Lines;
pub use signatures::{Signature, signatures};
pub use snapshot::{Registers, Snapshot};
pub use space::{FileId, Files, Space};
pub use walk::Function;
