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
//! A loop's probe is a thunk too, with this among its displaced instructions:
//!
//! ```text
//! lea   rsp, [rsp - 128]   ; over the red zone
//! push  tag
//! call  [thunks + 8]       ; the runtime's loop stub
//! lea   rsp, [rsp + 136]
//! ```
//!
//! Addresses are those of the ELF file. The thunks are encoded as if they were at address 0.

use crate::wire::wire_struct;

/// The thunks begin with room for the addresses of the entry stub and the loop stub.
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
        /// So many bytes from `address` on must not be running while the edit is made.
        pub moved_bytes: u32,
        /// `None` for the jump that a hop leads to.
        pub probe: Option<Probe>,
    }
}

wire_struct! {
    /// The code in a thunk that records.
    #[derive(Copy)]
    pub struct Probe {
        /// For a loop, that of the function which it is in.
        pub function: u32,
        /// Even, so that one store can make it a jump over the rest.
        pub offset: u32,
        pub bytes: u32,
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

/// The owner of the ELF note in an instrumented copy.
pub const NOTE_OWNER: &[u8; 8] = b"longpole";
/// The runtime's function that joins a recording in a process that is running already. It takes
/// the spool's folder, and whether the recorder is to make the edits.
pub const JOIN_SYMBOL: &str = "longpole_join";
/// The runtime's variable with the address and the length of the latest [`Joined`].
pub const JOINED_SYMBOL: &str = "longpole_joined";

wire_struct! {
    /// What the runtime leaves to a recorder that can stop all threads.
    pub struct Joined<'a> {
        /// Empty on success.
        pub failure: &'a [u8],
        /// How far below its thread pointer each thread has a word that must be zeroed.
        pub stale_words: Vec<u64>,
        /// Code that makes the system call in the registers, and adds its count to an earlier one.
        /// On the stack are that count, `rsi`, `rdx` and where to go on, and then the red zone.
        pub resume_transfer: u64,
        pub edits: Vec<LiveEdit<'a>>,
    }
}

wire_struct! {
    /// An [`Edit`] at its place in a process.
    pub struct LiveEdit<'a> {
        pub address: u64,
        pub old: &'a [u8],
        pub new: &'a [u8],
        pub moved_bytes: u32,
        pub is_landing: bool,
    }
}
