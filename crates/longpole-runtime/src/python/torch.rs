//! PyTorch's operators, through the callbacks of `at::RecordFunction` that its own profiler uses.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use longpole_spool::message::Marker;

use super::stacks;
use crate::dynamic::Dynamic;
use crate::loader::Module;
use crate::{markers, sys, thread};

const ADD_CALLBACK: &CStr = c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE";
const NAME: &CStr = c"_ZNK2at14RecordFunction4nameEv";
/// Of `at::RecordScope`: operators, backward nodes and TorchScript functions.
const OPERATOR_SCOPES: &[usize] = &[0, 1, 2];
/// `record_function`, and what c10d reports of its collectives.
const USER_SCOPES: &[usize] = &[7];
/// Keeps a range's id apart from those that ROCTx and NVTX get.
const RANGE_ID: u64 = 1 << 61;

/// It returns a `unique_ptr`, and so gets the place for that first.
type Start = extern "C" fn(&mut usize, usize) -> &mut usize;

/// `at::RecordFunctionCallback`. The flags of the scopes are followed by those that ask for more
/// than a name, which stay off, so the number of scopes does not matter.
#[repr(C)]
struct Callback {
    start: Start,
    end: extern "C" fn(usize, usize),
    probability: f64,
    flags: [bool; 40],
}

/// Set from when the library is loaded until it is hooked.
static PENDING: AtomicUsize = AtomicUsize::new(0);
static NAME_OF: AtomicUsize = AtomicUsize::new(0);

pub fn notice(module: &Module) {
    if !module.file_name().starts_with(b"libtorch_cpu") {
        return;
    }
    let address = |name| Some(Dynamic::of(module)?.functions(name).first()?.address);
    let Some((add, name)) = address(ADD_CALLBACK).zip(address(NAME)) else {
        return thread::warn("PyTorch's operators were not recorded: that takes PyTorch 2");
    };
    NAME_OF.store(name, Relaxed);
    PENDING.store(add, Release);
}

/// To be called from Python code: its import holds the GIL until the library is initialised.
#[inline]
pub fn hook_if_loaded() {
    if PENDING.load(Relaxed) != 0 {
        hook();
    }
}

#[cold]
fn hook() {
    // Without a GIL another thread may still be in `dlopen`. This waits for the loader's lock.
    crate::environment::own_path();
    type Add = Option<extern "C" fn(Callback) -> u64>;
    // SAFETY: the address is null, or that of a function of this type.
    let Some(add) = (unsafe { std::mem::transmute::<usize, Add>(PENDING.swap(0, Acquire)) }) else {
        return;
    };
    let flags = |scopes: &[usize]| std::array::from_fn(|scope| scopes.contains(&scope));
    add(Callback {
        start: start_operator,
        end: end_operator,
        probability: 1.0,
        flags: flags(OPERATOR_SCOPES),
    });
    add(Callback {
        start: start_range,
        end: end_range,
        probability: 1.0,
        flags: flags(USER_SCOPES),
    });
}

/// # Safety
/// `record` must be a `RecordFunction` that outlives the result.
unsafe fn name_of<'a>(record: usize) -> &'a [u8] {
    // SAFETY: passed on to the caller. The function was found before any callback was added.
    unsafe {
        let name = std::mem::transmute::<usize, extern "C" fn(usize) -> *const c_char>(
            NAME_OF.load(Relaxed),
        );
        sys::c_bytes(name(record))
    }
}

extern "C" fn start_operator(context: &mut usize, record: usize) -> &mut usize {
    // SAFETY: PyTorch passes the record that has begun.
    stacks::with(|stacks| stacks.enter_operator(record, unsafe { name_of(record) }));
    *context = 0;
    context
}

extern "C" fn end_operator(record: usize, _context: usize) {
    stacks::with(|stacks| stacks.leave_operator(record));
}

/// One that an operator begins may end on any thread, when its collective has.
extern "C" fn start_range(context: &mut usize, record: usize) -> &mut usize {
    // SAFETY: as above.
    let text = unsafe { name_of(record) };
    let marker = Marker { domain: markers::PYTORCH_DOMAIN, text, ..Marker::default() };
    stacks::with(|stacks| match stacks.is_in_operator() {
        true => markers::start_known(RANGE_ID | record as u64, marker),
        false => {
            stacks.pushed_ranges.push(record);
            markers::push(marker);
        }
    });
    *context = 0;
    context
}

extern "C" fn end_range(record: usize, _context: usize) {
    stacks::with(|stacks| match stacks.pushed_ranges.iter().rposition(|&open| open == record) {
        Some(place) => {
            stacks.pushed_ranges.remove(place);
            markers::pop(markers::PYTORCH_DOMAIN);
        }
        None => markers::stop(RANGE_ID | record as u64),
    });
}
