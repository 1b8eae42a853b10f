//! The leading fields of CUPTI's structs, which are the same in every release of CUDA 12 and 13.

use std::ffi::c_char;

pub const KIND_MEMCPY: u32 = 1;
pub const KIND_MEMSET: u32 = 2;
/// Makes kernels run one at a time.
pub const KIND_SERIAL_KERNEL: u32 = 3;
pub const KIND_DEVICE: u32 = 8;
pub const KIND_CONTEXT: u32 = 9;
pub const KIND_CONCURRENT_KERNEL: u32 = 10;
pub const KIND_PEER_MEMCPY: u32 = 22;
pub const KIND_STREAM: u32 = 37;
pub const KIND_MEMORY: u32 = 49;

pub const MEMORY_PAGEABLE: u32 = 1;
pub const MEMORY_PINNED: u32 = 2;
pub const MEMORY_DEVICE_STATIC: u32 = 6;
pub const MEMORY_MANAGED_STATIC: u32 = 7;
pub const OPERATION_RELEASE: u32 = 2;

pub const STREAM_BLOCKING: u32 = 1;
pub const STREAM_NON_BLOCKING: u32 = 2;
pub const STREAM_NULL: u32 = 3;

pub const DOMAIN_DRIVER: u32 = 1;
pub const DOMAIN_RUNTIME: u32 = 2;
pub const DOMAIN_RESOURCE: u32 = 3;
pub const DOMAIN_STATE: u32 = 6;
pub const SITE_ENTER: u32 = 0;

#[repr(C)]
pub struct CallbackData {
    pub site: u32,
    function_name: *const c_char,
    pub parameters: *const usize,
    result: *const i32,
    symbol: *const c_char,
    /// The thread's current one.
    pub context: usize,
    _context_id: u32,
    _correlation_data: usize,
    pub correlation: u32,
}

impl CallbackData {
    pub fn name(&self) -> &[u8] {
        // SAFETY: CUPTI passes a static C string.
        unsafe { crate::sys::c_bytes(self.function_name) }
    }

    /// The kernel's. Only a launch has one.
    pub fn symbol(&self) -> &[u8] {
        // SAFETY: it is null or a C string.
        unsafe { crate::sys::c_bytes(self.symbol) }
    }

    /// Has a meaning only on exit, and only if the function returns a status.
    pub fn result(&self) -> i32 {
        // SAFETY: this is null or points to the call's result, which has at least 32 bits.
        unsafe { self.result.as_ref() }.copied().unwrap_or(0)
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Context {
    _kind: u32,
    pub id: u32,
    pub device: u32,
    _api: u16,
    pub default_stream: u16,
}

/// A [`Context`] from CUDA 12.4 on.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NestedContext {
    _context: Context,
    pub parent: u32,
    pub is_green: u8,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CudaStream {
    _kind: u32,
    pub context: u32,
    pub id: u32,
    _priority: u32,
    pub flag: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Kernel {
    _kind: u32,
    _cache_configuration: u16,
    pub registers: u16,
    _global_cache: [u32; 2],
    pub start: u64,
    pub end: u64,
    _completed: u64,
    pub device: u32,
    _context: u32,
    pub stream: u32,
    pub blocks: [u32; 3],
    pub threads_per_block: [u32; 3],
    pub static_shared_bytes: u32,
    pub dynamic_shared_bytes: u32,
    pub local_bytes: u32,
    _local_bytes_total: u32,
    pub correlation: u32,
    _grid: i64,
    pub name: *const c_char,
}

/// What copies and memsets begin with.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Transfer {
    _kind: u32,
    /// Of a copy.
    pub direction: u8,
    _memory_kinds_and_flags: [u8; 3],
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
    pub device: u32,
    _context: u32,
    pub stream: u32,
    /// The correlation id, except in a [`PeerCopy`], where it is the source device.
    pub correlation: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PeerCopy {
    pub transfer: Transfer,
    _source_context: u32,
    pub destination_device: u32,
    _destination_context: u32,
    pub correlation: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Memory {
    _kind: u32,
    pub operation: u32,
    pub memory_kind: u32,
    pub correlation: u32,
    pub address: u64,
    pub bytes: u64,
    pub time: u64,
    _program_counter: u64,
    _pid: u32,
    pub device: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Device {
    _kind_and_limits: [u32; 28],
    pub id: u32,
    _ecc: u32,
    pub uuid: [u8; 16],
    pub name: *const c_char,
}
