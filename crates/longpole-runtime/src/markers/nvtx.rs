//! NVTX. Each module that uses it loads us through `NVTX_INJECTION64_PATH`, and we fill in its
//! table of functions. Their pointer arguments are null, or valid as NVTX's headers describe.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_void};
use std::sync::Mutex;

use longpole_spool::feature;
use longpole_spool::message::{Marker, Message, Payload};

use super::NVTX_DEFAULT_DOMAIN;
use crate::{lock, session, sys};

/// `nvtxEventAttributes_t`.
#[repr(C)]
struct Attributes {
    _version: u16,
    size: u16,
    category: u32,
    _color: [u32; 2],
    payload_type: i32,
    _reserved: i32,
    payload: u64,
    message_type: i32,
    message: *const c_void,
}

/// A registered string, or a domain's name. Handles point to these, so they are never freed.
struct Registered {
    /// As a domain.
    number: u32,
    text: &'static [u8],
}

type Handle = Option<&'static Registered>;

type Registry = Mutex<BTreeMap<&'static [u8], &'static Registered>>;
static DOMAINS: Registry = Mutex::new(BTreeMap::new());
static STRINGS: Registry = Mutex::new(BTreeMap::new());

fn register(registry: &Registry, text: &[u8]) -> Handle {
    let mut known = lock(registry);
    if !known.contains_key(text) {
        let number = NVTX_DEFAULT_DOMAIN + 1 + known.len() as u32;
        let text = &*text.to_vec().leak();
        known.insert(text, Box::leak(Box::new(Registered { number, text })));
    }
    known.get(text).copied()
}

/// A C string of `char` or of `wchar_t`.
trait Text: Copy {
    /// # Safety
    /// The string must be null or terminated.
    unsafe fn bytes<'a>(self) -> Cow<'a, [u8]>;
}

type Narrow = *const c_char;
type Wide = *const u32;

impl Text for Narrow {
    unsafe fn bytes<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: passed on to the caller.
        unsafe { sys::c_bytes(self) }.into()
    }
}

impl Text for Wide {
    unsafe fn bytes<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: reading stops at the terminating zero.
        let units = (0..).map(|index| if self.is_null() { 0 } else { unsafe { *self.add(index) } });
        let characters = units
            .take_while(|&unit| unit != 0)
            .map(|unit| char::from_u32(unit).unwrap_or('\u{fffd}'));
        characters.collect::<String>().into_bytes().into()
    }
}

/// The ways in which NVTX describes an event: a string, or a struct of attributes.
trait Description: Copy {
    /// # Safety
    /// It must be what the program passed to NVTX.
    unsafe fn with_marker<R>(self, blank: Marker, then: impl FnOnce(Marker) -> R) -> R;
}

impl<T: Text> Description for T {
    unsafe fn with_marker<R>(self, blank: Marker, then: impl FnOnce(Marker) -> R) -> R {
        // SAFETY: passed on to the caller.
        then(Marker { text: &unsafe { self.bytes() }, ..blank })
    }
}

type Extended = *const Attributes;

impl Description for Extended {
    unsafe fn with_marker<R>(self, blank: Marker, then: impl FnOnce(Marker) -> R) -> R {
        // SAFETY: the struct states its size, and the type of its message.
        unsafe {
            if self.is_null() || usize::from((*self).size) < size_of::<Attributes>() {
                return then(blank);
            }
            let Attributes { category, message, message_type, .. } = *self;
            let text = match message_type {
                1 => (message as Narrow).bytes(),
                2 => (message as Wide).bytes(),
                3 => message
                    .cast::<Registered>()
                    .as_ref()
                    .map_or(&[][..], |string| string.text)
                    .into(),
                _ => Cow::default(),
            };
            then(Marker { text: &text, category, payload: (*self).payload(), ..blank })
        }
    }
}

impl Attributes {
    fn payload(&self) -> Payload {
        let (bits, low) = (self.payload, self.payload as u32);
        match self.payload_type {
            1 => Payload::Unsigned { value: bits },
            2 => Payload::Signed { bits },
            3 => Payload::Float { bits },
            4 => Payload::Unsigned { value: low.into() },
            5 => Payload::Signed { bits: i64::from(low as i32) as u64 },
            6 => Payload::Float { bits: f64::from(f32::from_bits(low)).to_bits() },
            _ => Payload::None,
        }
    }
}

fn blank_marker(domain: Handle) -> Marker<'static> {
    let (domain, domain_name) =
        domain.map_or((NVTX_DEFAULT_DOMAIN, &[][..]), |named| (named.number, named.text));
    Marker { domain, domain_name, ..Marker::default() }
}

/// Defines an event's function for a given domain, and its twin for the default domain.
macro_rules! event_functions {
    ($($in_domain:ident, $plain:ident => $action:path, $result:ty;)*) => {$(
        unsafe extern "C" fn $in_domain<D: Description>(domain: Handle, event: D) -> $result {
            // SAFETY: NVTX passes on the program's argument.
            unsafe { event.with_marker(blank_marker(domain), $action) }
        }

        unsafe extern "C" fn $plain<D: Description>(event: D) -> $result {
            // SAFETY: as above.
            unsafe { $in_domain(None, event) }
        }
    )*};
}

event_functions! {
    mark_in, mark => super::mark, ();
    start_in, start => super::start, u64;
    push_in, push => super::push, c_int;
}

extern "C" fn pop_in(domain: Handle) -> c_int {
    super::pop(blank_marker(domain).domain)
}

extern "C" fn pop() -> c_int {
    pop_in(None)
}

extern "C" fn stop_in(_: Handle, id: u64) {
    super::stop(id);
}

unsafe extern "C" fn name_thread<T: Text>(tid: u32, name: T) {
    // SAFETY: NVTX passes on the program's argument.
    let name = unsafe { name.bytes() };
    super::record(|_| Message::ThreadName { tid, name: &name, chosen_by_marker: true });
}

unsafe extern "C" fn register_string<T: Text>(_: Handle, text: T) -> Handle {
    // SAFETY: NVTX passes on the program's argument.
    register(&STRINGS, &unsafe { text.bytes() })
}

unsafe extern "C" fn create_domain<T: Text>(name: T) -> Handle {
    // SAFETY: NVTX passes on the program's argument.
    register(&DOMAINS, &unsafe { name.bytes() })
}

/// `NvtxExportTableCallbacks`.
#[repr(C)]
pub struct Callbacks {
    _size: usize,
    function_table:
        extern "C" fn(module: u32, table: &mut *const *mut *const (), size: &mut u32) -> c_int,
}

pub type GetExportTable = extern "C" fn(id: u32) -> Option<&'static Callbacks>;

/// Returns whether we took the module's calls.
pub fn inject(export_table: GetExportTable) -> bool {
    const CALLBACKS_TABLE: u32 = 1;
    const CORE: u32 = 1;
    const CORE2: u32 = 5;
    let Some(callbacks) =
        export_table(CALLBACKS_TABLE).filter(|_| session::records(feature::MARKERS))
    else {
        return false;
    };
    let fill = |module, functions: &[(u32, *const ())]| {
        let (mut table, mut size) = (std::ptr::null(), 0);
        if (callbacks.function_table)(module, &mut table, &mut size) == 0 {
            return;
        }
        for &(id, function) in functions.iter().filter(|&&(id, _)| id < size) {
            // SAFETY: the table has `size` entries, each null or the address of a function pointer.
            if let Some(pointer) = unsafe { (*table.add(id as usize)).as_mut() } {
                *pointer = function;
            }
        }
    };
    fill(
        CORE,
        &[
            (1, mark::<Extended> as _),
            (2, mark::<Narrow> as _),
            (3, mark::<Wide> as _),
            (4, start::<Extended> as _),
            (5, start::<Narrow> as _),
            (6, start::<Wide> as _),
            (7, super::stop as _),
            (8, push::<Extended> as _),
            (9, push::<Narrow> as _),
            (10, push::<Wide> as _),
            (11, pop as _),
            (14, name_thread::<Narrow> as _),
            (15, name_thread::<Wide> as _),
        ],
    );
    fill(
        CORE2,
        &[
            (1, mark_in::<Extended> as _),
            (2, start_in::<Extended> as _),
            (3, stop_in as _),
            (4, push_in::<Extended> as _),
            (5, pop_in as _),
            (10, register_string::<Narrow> as _),
            (11, register_string::<Wide> as _),
            (12, create_domain::<Narrow> as _),
            (13, create_domain::<Wide> as _),
        ],
    );
    true
}
