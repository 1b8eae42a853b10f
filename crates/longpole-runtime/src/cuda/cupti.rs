//! The CUPTI functions that we call.

use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

use longpole_spool::cupti::REMEDY;
use longpole_spool::handle::Handle;

use super::pc_sampling::api::{Attributes, Data, Function, Reasons};
use super::pc_sampling::lines::{Checksum, Correlation};
use crate::loader::{self, Module};
use crate::{sys, thunks};

pub type Status = u32;
pub const SUCCESS: Status = 0;
pub const MULTIPLE_SUBSCRIBERS: Status = 39;
pub const ASK_DOCTOR: &str = "Check with `longpole doctor` that CUPTI and the driver go together";

pub type Callback = extern "C" fn(user: usize, domain: u32, id: u32, data: *const c_void);
type BufferRequested =
    extern "C" fn(buffer: &mut usize, size: &mut usize, most_records: &mut usize);
type BufferCompleted =
    extern "C" fn(context: usize, stream: u32, buffer: usize, size: usize, valid: usize);

macro_rules! functions {
    ($($field:ident = $symbol:literal: $type:ty;)*) => {
        pub struct Cupti {
            $(pub $field: $type,)*
        }

        fn resolve(library: Handle) -> Result<Cupti, &'static CStr> {
            // SAFETY: each type is that of the declaration in CUPTI's headers. Some of the
            // symbols lead to thunks, which keep other profilers out.
            unsafe {
                Ok(Cupti {$(
                    $field: std::mem::transmute::<usize, Option<$type>>(
                        thunks::original(library.address($symbol)),
                    ).ok_or($symbol)?,
                )*})
            }
        }
    };
}

functions! {
    version = c"cuptiGetVersion": extern "C" fn(&mut u32) -> Status;
    status_text = c"cuptiGetResultString": extern "C" fn(Status, &mut *const c_char) -> Status;
    subscribe = c"cuptiSubscribe": extern "C" fn(&mut usize, Callback, usize) -> Status;
    callback_name = c"cuptiGetCallbackName": extern "C" fn(u32, u32, &mut *const c_char) -> Status;
    enable_callback = c"cuptiEnableCallback": extern "C" fn(u32, usize, u32, u32) -> Status;
    context_id = c"cuptiGetContextId": unsafe extern "C" fn(usize, &mut u32) -> Status;
    stream_id = c"cuptiGetStreamIdEx": unsafe extern "C" fn(usize, usize, u8, &mut u32) -> Status;
    set_timestamp_callback = c"cuptiActivityRegisterTimestampCallback": extern "C" fn(extern "C" fn() -> u64) -> Status;
    set_attribute = c"cuptiActivitySetAttribute": extern "C" fn(u32, &mut usize, &mut u8) -> Status;
    set_buffer_callbacks = c"cuptiActivityRegisterCallbacks": extern "C" fn(BufferRequested, BufferCompleted) -> Status;
    enable_activity = c"cuptiActivityEnable": extern "C" fn(u32) -> Status;
    flush_all = c"cuptiActivityFlushAll": extern "C" fn(u32) -> Status;
    dropped_records = c"cuptiActivityGetNumDroppedRecords": extern "C" fn(usize, u32, &mut usize) -> Status;
    next_record = c"cuptiActivityGetNextRecord": unsafe extern "C" fn(usize, usize, &mut usize) -> Status;
    enable_sampling = c"cuptiPCSamplingEnable": Function<()>;
    disable_sampling = c"cuptiPCSamplingDisable": Function<()>;
    start_sampling = c"cuptiPCSamplingStart": Function<()>;
    stop_sampling = c"cuptiPCSamplingStop": Function<()>;
    count_stall_reasons = c"cuptiPCSamplingGetNumStallReasons": Function<*mut usize>;
    stall_reasons = c"cuptiPCSamplingGetStallReasons": Function<Reasons>;
    configure_sampling = c"cuptiPCSamplingSetConfigurationAttribute": Function<Attributes>;
    take_samples = c"cuptiPCSamplingGetData": Function<*mut Data>;
    cubin_checksum = c"cuptiGetCubinCrc": unsafe extern "C" fn(&mut Checksum) -> Status;
    source_line = c"cuptiGetSassToSourceCorrelation": unsafe extern "C" fn(&mut Correlation) -> Status;
}

static CUPTI: OnceLock<Cupti> = OnceLock::new();

pub fn get() -> Option<&'static Cupti> {
    CUPTI.get()
}

static LIBRARY: OnceLock<Handle> = OnceLock::new();

/// For functions that older releases lack. Zero if there is none.
pub fn find(name: &CStr) -> usize {
    LIBRARY.get().map_or(0, |library| library.address(name))
}

static CODE: OnceLock<Range<usize>> = OnceLock::new();

pub fn is_in_cupti(address: usize) -> bool {
    CODE.get().is_some_and(|code| code.contains(&address))
}

/// As the loader knows it.
pub fn path() -> PathBuf {
    let module = CODE.get().and_then(|code| loader::module_at(code.start));
    module.map(|module| module.path().into()).unwrap_or_default()
}

pub fn initialise(library: Handle) -> Result<&'static Cupti, String> {
    let cupti =
        resolve(library).map_err(|symbol| format!("this CUPTI lacks {symbol:?}. {REMEDY}"))?;
    let mut version = 0;
    (cupti.version)(&mut version);
    // CUDA 12 counted from 18; since 13 the number spells the release.
    if !matches!(version, 18..=99 | 130_000..=139_999) {
        return Err(format!("CUPTI version {version} is unknown. {REMEDY}"));
    }
    let modules = loader::modules();
    let mut segments = modules.iter().flat_map(Module::loaded).map(|(range, _)| range);
    if let Some(code) = segments.find(|range| range.contains(&(cupti.subscribe as usize))) {
        CODE.get_or_init(|| code);
    }
    LIBRARY.get_or_init(|| library);
    Ok(CUPTI.get_or_init(|| cupti))
}

impl Cupti {
    fn is_at_least(&self, wanted: u32) -> bool {
        let mut version = 0;
        (self.version)(&mut version);
        version >= wanted
    }

    /// That release added fields to contexts and to PC samples.
    pub fn is_at_least_12_4(&self) -> bool {
        self.is_at_least(22)
    }

    /// It came with an update of 12.8, which has no number of its own.
    pub fn samples_concurrent_kernels(&self) -> bool {
        const CUDA_12_9: u32 = 27;
        self.is_at_least(CUDA_12_9)
    }

    pub fn check(&self, step: &str, status: Status) -> Result<(), String> {
        if status == SUCCESS { Ok(()) } else { Err(self.failure(step, status, ASK_DOCTOR)) }
    }

    /// `otherwise` is the remedy for a status that has none of its own.
    pub fn failure(&self, step: &str, status: Status, otherwise: &'static str) -> String {
        let mut text = std::ptr::null();
        (self.status_text)(status, &mut text);
        // SAFETY: the text is null or a static C string.
        let text = String::from_utf8_lossy(unsafe { sys::c_bytes(text) });
        format!("{step} failed with {text} ({status}). {}", remedy(status).unwrap_or(otherwise))
    }
}

pub fn remedy(status: Status) -> Option<&'static str> {
    const NO_PRIVILEGES: Status = 35;
    const NO_PRIVILEGES_IN_GUEST: Status = 40;
    Some(match status {
        MULTIPLE_SUBSCRIBERS => "Another profiler is using CUPTI in this process; run without it",
        NO_PRIVILEGES => {
            "The driver denies access to the GPU's counters (ERR_NVGPUCTRPERM). Run as root or with \
             CAP_SYS_ADMIN, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0"
        }
        NO_PRIVILEGES_IN_GUEST => {
            "The hypervisor denies access to the GPU's counters; have profiling enabled for this \
             virtual GPU"
        }
        _ => return None,
    })
}
