//! The SDK's structs, each as far as we read it. Where the releases differ, the parameter `A` is
//! [`Ancestor`] in 1.x and `()` in 0.6.

use std::ffi::{c_char, c_int};

pub type Status = u32;
pub const SUCCESS: Status = 0;

/// The enclosing call's id, which 1.0 added to the correlation ids of what happens on the host.
pub type Ancestor = u64;

// The numbers that the SDK has no names for at run time.
pub const PHASE_ENTER: u32 = 1;
pub const PHASE_EXIT: u32 = 2;
pub const CATEGORY_TRACING: u32 = 1;
pub const CATEGORY_PC_SAMPLING: u32 = 2;
pub const POLICY_LOSSLESS: u32 = 2;
pub const AGENT_GPU: u32 = 2;
pub const AGENT_VERSION_0: u32 = 1;
pub const COUNTER_VERSION_0: u32 = 1;
pub const APPEND_DEFINITION: u32 = 2;
pub const METHOD_STOCHASTIC: u32 = 1;
pub const METHOD_HOST_TRAP: u32 = 2;
pub const UNIT_INSTRUCTIONS: u32 = 1;
pub const UNIT_CYCLES: u32 = 2;
pub const UNIT_TIME: u32 = 3;
pub const INTERVAL_IS_POWER_OF_2: u64 = 1;
pub const SAMPLE_INVALID: u32 = 1;
pub const SAMPLE_HOST_TRAP: u32 = 2;
pub const SAMPLE_STOCHASTIC: u32 = 3;
pub const SAMPLE_HOST_TRAP_IN_0_6: u32 = 1;
pub const REQUEST_COPY: u32 = 10;
pub const REQUEST_DISPATCH: u32 = 11;
pub const REQUEST_SCRATCH: u32 = 12;
pub const REQUEST_ALLOCATION: u32 = 15;
pub const THREADS_OF_THE_SDK: c_int = 1;

/// A call's payload is its size, its arguments, and its result, which takes this many bytes.
pub const RESULT_BYTES: usize = 8;
pub const HIP_RESULT_BYTES: usize = 24;

macro_rules! records {
    ($($(#[$meta:meta])* $name:ident $(<$parameter:ident>)? { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name $(<$parameter>)? { $(pub $field: $type),* }
    )*};
}

pub type Configure =
    unsafe extern "C" fn(u32, *const c_char, u32, client: *mut ()) -> Option<&'static Tool>;

records! {
    Tool {
        size: usize,
        initialize: Option<unsafe extern "C" fn(finalizer: usize, data: usize) -> c_int>,
        finalize: Option<unsafe extern "C" fn(data: usize)>,
        data: usize,
    }
    Correlation<A> { internal: u64, external: u64, ancestor: A }
    Callback<A> {
        context: u64,
        thread: u64,
        correlation: Correlation<A>,
        kind: u32,
        operation: i32,
        phase: u32,
        payload: *const u64,
    }
    Header { category: u32, kind: u32, payload: *const u64 }
    AgentInfo {
        size: u64,
        id: u64,
        kind: u32,
        properties: [u32; 57],
        name: *const c_char,
        vendor: *const c_char,
        product: *const c_char,
        model: *const c_char,
        node: u32,
        logical_nodes: [i32; 2],
        visibility: u32,
    }
    CodeObject {
        size: u64,
        id: u64,
        agent: u64,
        hsa_agent: u64,
        uri: *const c_char,
        placement: [u64; 3],
        storage: u32,
        memory: u64,
        memory_bytes: u64,
    }
    Symbol {
        size: u64,
        kernel: u64,
        code_object: u64,
        name: *const c_char,
        descriptor: u64,
        segments: [u32; 4],
        scalar_registers: u32,
        registers: u32,
        accum_registers: u32,
    }
    Launch {
        size: u64,
        agent: u64,
        queue: u64,
        kernel: u64,
        dispatch: u64,
        scratch_bytes: u32,
        shared_bytes: u32,
        workgroup: [u32; 3],
        grid: [u32; 3],
        reserved: [u8; 56],
    }
    Dispatch {
        size: u64,
        kind: u32,
        operation: i32,
        correlation: Correlation<()>,
        thread: u64,
        start: u64,
        end: u64,
        launch: Launch,
    }
    Transfer {
        size: u64,
        kind: u32,
        operation: i32,
        correlation: Correlation<()>,
        thread: u64,
        start: u64,
        end: u64,
        destination: u64,
        source: u64,
        bytes: u64,
    }
    /// Since 1.0.
    AddressedTransfer { transfer: Transfer, destination: u64, source: u64 }
    Allocation<A> {
        size: u64,
        kind: u32,
        operation: i32,
        correlation: Correlation<A>,
        thread: u64,
        start: u64,
        end: u64,
        agent: u64,
        address: u64,
        bytes: u64,
    }
    Scratch<A> {
        size: u64,
        kind: u32,
        operation: i32,
        correlation: Correlation<A>,
        agent: u64,
        queue: u64,
        thread: u64,
        start: u64,
        end: u64,
        flags: u32,
    }
    /// Since a late state of 1.0.
    SizedScratch { scratch: Scratch<Ancestor>, bytes: u64 }
    CounterInfo {
        id: u64,
        name: *const c_char,
        description: *const c_char,
        block: *const c_char,
        expression: *const c_char,
        flags: u8,
    }
    DimensionInfo { name: *const c_char, instances: usize, id: u64 }
    CountedDispatch { size: u64, correlation: Correlation<()>, start: u64, end: u64, launch: Launch }
    CounterValue { instance: u64, value: f64, dispatch: u64, user_data: u64, agent: u64 }
    SamplingOffer { size: u64, method: u32, unit: u32, least: u64, most: u64, flags: u64 }
    HostTrapSample {
        size: u64,
        hardware: u64,
        code_object: u64,
        offset: u64,
        exec_mask: u64,
        time: u64,
        dispatch: u64,
        correlation: Correlation<()>,
    }
    StochasticSample {
        size: u64,
        flags: u8,
        wave: u8,
        issue: u8,
        hardware: u64,
        code_object: u64,
        offset: u64,
        exec_mask: u64,
        workgroup: [u32; 3],
        waves: u32,
        time: u64,
        dispatch: u64,
        correlation: Correlation<()>,
        snapshot: u32,
    }
}

impl StochasticSample {
    pub fn is_issued(&self) -> bool {
        self.issue & 1 != 0
    }

    pub fn instruction_type(&self) -> u32 {
        u32::from(self.issue >> 1 & 0x1f)
    }

    pub fn stall_reason(&self) -> u32 {
        self.snapshot & 0xf
    }
}

/// `None` if the record is smaller than a `T`. Later releases may append to a record.
///
/// # Safety
/// `payload` must be null, or point to a record that begins with its size, and with a `T` if it fits.
pub unsafe fn read<T: Copy>(payload: *const u64) -> Option<T> {
    // SAFETY: passed on to the caller.
    unsafe {
        let fits = !payload.is_null() && payload.read_unaligned() >= size_of::<T>() as u64;
        fits.then(|| payload.cast::<T>().read_unaligned())
    }
}
