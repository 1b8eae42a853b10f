//! The SDK's functions that we call.

use std::ffi::{CStr, c_char, c_int};
use std::fmt;
use std::path::{Path, PathBuf};

use super::abi::{
    CountedDispatch, CounterInfo, CounterValue, DimensionInfo, Header, SUCCESS, SamplingOffer,
    Status,
};
use super::{Agent, REMEDY};
use crate::handle::{Handle, text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Release {
    /// Of ROCm 6.4.
    Zero6,
    /// Of ROCm 7 and later.
    One,
}

#[derive(Debug)]
pub enum OpenError {
    Load { path: PathBuf, cause: String },
    Version { path: PathBuf, version: [u32; 3] },
    Lacks { path: PathBuf, symbol: &'static CStr },
}

impl fmt::Display for OpenError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Load { path, cause } => write!(out, "{} does not load ({cause})", path.display()),
            Self::Version { path, version: [major, minor, patch] } => write!(
                out,
                "{} is rocprofiler-sdk {major}.{minor}.{patch}, and longpole knows only 0.6 and 1.x",
                path.display()
            ),
            Self::Lacks { path, symbol } => write!(out, "{} lacks {symbol:?}", path.display()),
        }?;
        write!(out, ". {REMEDY}")
    }
}

impl std::error::Error for OpenError {}

/// A status other than success, by its name: the numbers have moved between releases.
#[derive(Debug)]
pub struct Refusal(String);

impl Refusal {
    pub fn is(&self, ending: &str) -> bool {
        self.0.ends_with(ending)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}

macro_rules! functions {
    (
        needed { $($field:ident = $symbol:literal: $type:ty;)* }
        optional { $($maybe:ident = $($maybe_symbol:literal)|+: $maybe_type:ty;)* }
    ) => {
        pub struct Sdk {
            pub path: PathBuf,
            pub handle: Handle,
            pub version: [u32; 3],
            pub release: Release,
            $(pub $field: $type,)*
            $(pub $maybe: Option<$maybe_type>,)*
        }

        fn resolve(path: &Path, handle: Handle, version: [u32; 3], release: Release) -> Result<Sdk, &'static CStr> {
            // SAFETY: each type is that of the declaration in the SDK's headers.
            unsafe {
                Ok(Sdk {
                    path: path.into(),
                    handle,
                    version,
                    release,
                    $($field: handle.function($symbol).ok_or($symbol)?,)*
                    $($maybe: [$($maybe_symbol),+].into_iter().find_map(|name| handle.function(name)),)*
                })
            }
        }
    };
}

type VisitKind = extern "C" fn(u32, &mut Vec<u32>) -> c_int;
type VisitOperation = extern "C" fn(u32, i32, &mut Vec<i32>) -> c_int;
type Kinds = extern "C" fn(VisitKind, &mut Vec<u32>) -> Status;
type KindName = extern "C" fn(u32, &mut *const c_char, &mut u64) -> Status;
type Operations = extern "C" fn(u32, VisitOperation, &mut Vec<i32>) -> Status;
type OperationName = extern "C" fn(u32, i32, &mut *const c_char, &mut u64) -> Status;
type VisitAgents = unsafe extern "C" fn(u32, *const *const u64, usize, &mut Vec<Agent>) -> Status;
type VisitAll<T> = unsafe extern "C" fn(u64, *const T, usize, &mut Vec<T>) -> Status;
type VisitOffers =
    unsafe extern "C" fn(*const SamplingOffer, usize, &mut Vec<SamplingOffer>) -> Status;
type OnBuffer = unsafe extern "C" fn(u64, u64, *const *const Header, usize, usize, dropped: u64);
type OnRequest = extern "C" fn(thread: u64, u64, u32, i32, internal: u64, &mut u64, usize) -> c_int;
type OnDispatch = extern "C" fn(CountedDispatch, config: &mut u64, user_data: &mut u64, usize);
type OnCounts = unsafe extern "C" fn(CountedDispatch, *const CounterValue, usize, u64, usize);
type OnThread = extern "C" fn(c_int, usize);

functions! {
    needed {
        status_name = c"rocprofiler_get_status_name": extern "C" fn(Status) -> *const c_char;
        agents = c"rocprofiler_query_available_agents":
            extern "C" fn(u32, VisitAgents, usize, &mut Vec<Agent>) -> Status;
        callback_kinds = c"rocprofiler_iterate_callback_tracing_kinds": Kinds;
        callback_kind_name = c"rocprofiler_query_callback_tracing_kind_name": KindName;
        callback_operations = c"rocprofiler_iterate_callback_tracing_kind_operations": Operations;
        callback_operation_name = c"rocprofiler_query_callback_tracing_kind_operation_name": OperationName;
        buffer_kinds = c"rocprofiler_iterate_buffer_tracing_kinds": Kinds;
        buffer_kind_name = c"rocprofiler_query_buffer_tracing_kind_name": KindName;
        buffer_operations = c"rocprofiler_iterate_buffer_tracing_kind_operations": Operations;
        buffer_operation_name = c"rocprofiler_query_buffer_tracing_kind_operation_name": OperationName;
        create_context = c"rocprofiler_create_context": extern "C" fn(&mut u64) -> Status;
        start_context = c"rocprofiler_start_context": extern "C" fn(u64) -> Status;
        create_buffer = c"rocprofiler_create_buffer":
            extern "C" fn(u64, usize, usize, u32, OnBuffer, usize, &mut u64) -> Status;
        flush_buffer = c"rocprofiler_flush_buffer": extern "C" fn(u64) -> Status;
        trace_into_buffer = c"rocprofiler_configure_buffer_tracing_service":
            extern "C" fn(u64, u32, Option<&i32>, usize, u64) -> Status;
        trace_by_callback = c"rocprofiler_configure_callback_tracing_service":
            unsafe extern "C" fn(u64, u32, *const i32, usize, *const (), *const ()) -> Status;
        ask_for_correlations = c"rocprofiler_configure_external_correlation_id_request_service":
            unsafe extern "C" fn(u64, *const u32, usize, OnRequest, usize) -> Status;
        at_new_thread = c"rocprofiler_at_internal_thread_create":
            extern "C" fn(OnThread, OnThread, c_int, usize) -> Status;
    }
    // All of these are experimental in 1.x, so tracing does not depend on them.
    optional {
        counters = c"rocprofiler_iterate_agent_supported_counters":
            extern "C" fn(u64, VisitAll<u64>, &mut Vec<u64>) -> Status;
        counter_info = c"rocprofiler_query_counter_info": extern "C" fn(u64, u32, &mut [CounterInfo; 2]) -> Status;
        dimensions = c"rocprofiler_iterate_counter_dimensions":
            extern "C" fn(u64, VisitAll<DimensionInfo>, &mut Vec<DimensionInfo>) -> Status;
        counter_of_instance = c"rocprofiler_query_record_counter_id": extern "C" fn(u64, &mut u64) -> Status;
        position_of_instance = c"rocprofiler_query_record_dimension_position":
            extern "C" fn(u64, u64, &mut usize) -> Status;
        define_counters = c"rocprofiler_load_counter_definition": unsafe extern "C" fn(*const u8, usize, u32) -> Status;
        create_counter_config = c"rocprofiler_create_counter_config" | c"rocprofiler_create_profile_config":
            unsafe extern "C" fn(u64, *const u64, usize, &mut u64) -> Status;
        count_dispatches = c"rocprofiler_configure_callback_dispatch_counting_service":
            extern "C" fn(u64, OnDispatch, usize, OnCounts, usize) -> Status;
        sampling_offers = c"rocprofiler_query_pc_sampling_agent_configurations":
            extern "C" fn(u64, VisitOffers, &mut Vec<SamplingOffer>) -> Status;
        sample_pcs = c"rocprofiler_configure_pc_sampling_service":
            extern "C" fn(u64, u64, u32, u32, u64, u64, c_int) -> Status;
        instruction_type_name = c"rocprofiler_get_pc_sampling_instruction_type_name":
            extern "C" fn(u32) -> *const c_char;
        stall_reason_name = c"rocprofiler_get_pc_sampling_instruction_not_issued_reason_name":
            extern "C" fn(u32) -> *const c_char;
    }
}

impl Sdk {
    /// Loads it, without starting it.
    pub fn open(path: &Path) -> Result<Self, OpenError> {
        type GetVersion = extern "C" fn(&mut u32, &mut u32, &mut u32) -> Status;
        const GET_VERSION: &CStr = c"rocprofiler_get_version";
        let lacks = |symbol| OpenError::Lacks { path: path.into(), symbol };
        let handle = Handle::open(path, false)
            .map_err(|cause| OpenError::Load { path: path.into(), cause })?;
        // SAFETY: that is the function's type.
        let get_version = unsafe { handle.function::<GetVersion>(GET_VERSION) };
        let mut version = [0; 3];
        let [major, minor, patch] = &mut version;
        get_version.ok_or_else(|| lacks(GET_VERSION))?(major, minor, patch);
        let release = match version {
            [0, 6, _] => Release::Zero6,
            [1, ..] => Release::One,
            _ => return Err(OpenError::Version { path: path.into(), version }),
        };
        resolve(path, handle, version, release).map_err(lacks)
    }

    /// `None` stands for the status of a function that this SDK lacks.
    pub fn check(&self, status: impl Into<Option<Status>>) -> Result<(), Refusal> {
        match status.into() {
            Some(SUCCESS) => Ok(()),
            // SAFETY: the name is null or a C string.
            Some(status) => Err(Refusal(match unsafe { text((self.status_name)(status)) } {
                name if name.is_empty() => format!("status {status}"),
                name => name,
            })),
            None => Err(Refusal("this rocprofiler-sdk lacks the function".into())),
        }
    }
}
