//! The CUPTI functions that we call.

use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use longpole_spool::cupti::REMEDY;

use super::discovery::Library;
use super::records::CallbackData;
use crate::loader::{self, Module};
use crate::sys;

pub type Status = u32;
pub const SUCCESS: Status = 0;
const MULTIPLE_SUBSCRIBERS: Status = 39;

pub type Callback = extern "C" fn(user: usize, domain: u32, id: u32, data: &CallbackData);
pub type BufferRequested =
    extern "C" fn(buffer: &mut usize, size: &mut usize, most_records: &mut usize);
pub type BufferCompleted =
    extern "C" fn(context: usize, stream: u32, buffer: usize, size: usize, valid: usize);

macro_rules! functions {
    ($($field:ident = $symbol:literal: $type:ty;)*) => {
        pub struct Cupti {
            $(pub $field: $type,)*
        }

        fn resolve(library: &Library) -> Result<Cupti, &'static CStr> {
            // SAFETY: each type is that of the declaration in CUPTI's headers.
            unsafe {
                Ok(Cupti {$(
                    $field: std::mem::transmute::<*mut c_void, Option<$type>>(
                        sys::dlsym(library.0, $symbol.as_ptr()),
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
}

static CUPTI: OnceLock<Cupti> = OnceLock::new();

pub fn get() -> Option<&'static Cupti> {
    CUPTI.get()
}

static CODE: OnceLock<Range<usize>> = OnceLock::new();

pub fn is_in_cupti(address: usize) -> bool {
    CODE.get().is_some_and(|code| code.contains(&address))
}

pub fn initialise(library: Library) -> Result<&'static Cupti, String> {
    let cupti =
        resolve(&library).map_err(|symbol| format!("this CUPTI lacks {symbol:?}. {REMEDY}"))?;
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
    Ok(CUPTI.get_or_init(|| cupti))
}

impl Cupti {
    pub fn knows_green_contexts(&self) -> bool {
        const CUDA_12_4: u32 = 22;
        let mut version = 0;
        (self.version)(&mut version);
        version >= CUDA_12_4
    }

    pub fn check(&self, step: &str, status: Status) -> Result<(), String> {
        if status == SUCCESS {
            return Ok(());
        }
        let mut text = std::ptr::null();
        (self.status_text)(status, &mut text);
        // SAFETY: the text is null or a static C string.
        let text = String::from_utf8_lossy(unsafe { sys::c_bytes(text) });
        let remedy = match status {
            MULTIPLE_SUBSCRIBERS => {
                "Another profiler is using CUPTI in this process; run without it"
            }
            _ => "Check with `longpole doctor` that CUPTI and the driver go together",
        };
        Err(format!("{step} failed with {text} ({status}). {remedy}"))
    }
}
