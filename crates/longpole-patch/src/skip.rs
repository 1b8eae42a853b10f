use std::fmt;

use serde::{Deserialize, Serialize};

/// Why a region of code is not traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Skip {
    Fragment,
    NeverCalled,
    NoUnwindInfo,
    ManagedRuntime,
    ReadsReturnAddress,
    JumpsToCallerSensitive,
    PrivateConvention,
    TooShort,
    JumpIntoEntry,
    EarlyCall,
    Unmovable,
    /// The rest are of loops.
    JumpTable,
    NoRoomBeforeLoop,
    NoRoomAfterLoop,
}

impl Skip {
    /// False for code that only looks like a function in the unwind tables.
    pub fn is_function(self) -> bool {
        !matches!(self, Self::Fragment | Self::NeverCalled)
    }
}

impl fmt::Display for Skip {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Fragment => "not a function: a part of another one",
            Self::NeverCalled => "not a function: a thread's or signal's entry",
            Self::NoUnwindInfo => {
                "has no unwind information, so may be assembly with its own conventions"
            }
            Self::ManagedRuntime => {
                "its language's runtime looks up return addresses (Go, OCaml, Haskell, V8)"
            }
            Self::ReadsReturnAddress => "reads its own return address",
            Self::JumpsToCallerSensitive => {
                "ends by jumping to a function that looks at its caller"
            }
            Self::PrivateConvention => "passes values in the flags or below the stack pointer",
            Self::TooShort => "too short for a jump, with no padding nearby",
            Self::JumpIntoEntry => "a jump lands in its first bytes",
            Self::EarlyCall => "a call returns into its first bytes",
            Self::Unmovable => "begins with an instruction that cannot be moved",
            Self::JumpTable => "a loop in a function whose jumps are not all known",
            Self::NoRoomBeforeLoop => "a loop with no room for a probe on each way in",
            Self::NoRoomAfterLoop => "a loop with no room for a probe on each way out",
        })
    }
}
