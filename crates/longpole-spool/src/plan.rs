//! A patch plan: all that the runtime needs to trace one ELF file, with no decoding left to do.
//!
//! Each function's entry is overwritten with a jump to its *thunk*:
//!
//! ```text
//! push  tag             ; the function's number, as in an event's tag
//! call  [thunks]        ; the runtime's entry stub, which records and picks a target
//! jmp   [rsp - 32]      ; to that target, which leads to the body
//! body: the instructions that the jump displaced, then a jump to the rest
//! ```
//!
//! Addresses are those of the ELF file. The thunks are encoded as if they were at address 0.

use crate::wire::wire_struct;

/// The thunks begin with room for the entry stub's address.
pub const STUB_POINTER_BYTES: usize = 16;
/// A thunk's last instruction before the body: `jmp [rsp - 32]`.
pub const THUNK_JUMP: [u8; 4] = [0xff, 0x64, 0x24, 0xe0];

wire_struct! {
    pub struct Plan<'a> {
        pub thunks: &'a [u8],
        /// Offsets in `thunks` of 32-bit displacements that point into the file.
        pub displacements: Vec<u32>,
        /// Offsets in `thunks` of the 32-bit tags.
        pub tags: Vec<u32>,
        pub edits: Vec<Edit<'a>>,
    }
}

wire_struct! {
    /// A change to the file's code.
    pub struct Edit<'a> {
        pub address: u32,
        /// Checked first, in case the file on disk is not the one that was loaded.
        pub old: &'a [u8],
        pub new: &'a [u8],
        /// Set if `new` ends with a 32-bit displacement that points into the thunks.
        pub targets_thunk: bool,
    }
}

wire_struct! {
    /// The recorder's answer for one module that it wants patched.
    pub struct Reply<'a> {
        /// The module's place in the request.
        pub index: u32,
        /// The recorder's number for it.
        pub module: u32,
        /// To be added to the function numbers in the plan.
        pub first_function: u32,
        pub plan_path: &'a [u8],
    }
}
