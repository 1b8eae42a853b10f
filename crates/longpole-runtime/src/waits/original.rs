//! The definitions that our exported symbols hide, and calls on their way to them.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use longpole_spool::waits::Call;

use crate::loader::{self, Module};
use crate::{next, thread};

pub const EINTR: c_int = 4;
pub const EAGAIN: c_int = 11;
const ENOSYS: c_int = 38;
pub const ETIMEDOUT: c_int = 110;

/// By [`Call`]. Zero until it is found.
pub static ORIGINALS: [AtomicUsize; Call::ALL.len()] =
    [const { AtomicUsize::new(0) }; Call::ALL.len()];

static IS_REPLACED: [AtomicBool; Call::ALL.len()] =
    [const { AtomicBool::new(false) }; Call::ALL.len()];

unsafe extern "C" {
    safe fn __errno_location() -> *mut c_int;
}

pub fn errno() -> c_int {
    // SAFETY: libc returns the address of this thread's variable.
    unsafe { *__errno_location() }
}

pub fn set_errno(code: c_int) {
    // SAFETY: as above.
    unsafe { *__errno_location() = code };
}

/// libc, and libpthread where that is apart.
pub fn c_libraries() -> Vec<Module> {
    let mut modules = loader::modules();
    modules.retain(|module| matches!(module.file_name(), b"libc.so.6" | b"libpthread.so.0"));
    modules
}

/// `dlsym` takes the loader's lock, so it is not safe where most of these calls are made.
pub fn find_originals() {
    let libraries = c_libraries();
    for &call in Call::ALL {
        // A failure of `dlsym` would allocate, and leave a message for `dlerror`.
        if libraries.is_empty() || address_in(&libraries, call).is_some() {
            let next = address(call);
            let is_libcs = libraries.iter().any(|library| library.contains(next));
            IS_REPLACED[call as usize].store(!is_libcs, Relaxed);
        }
    }
}

/// Whether another library stands between us and libc: a sanitizer, or its own C11 threads.
pub fn is_replaced(call: Call) -> bool {
    IS_REPLACED[call as usize].load(Relaxed)
}

fn address_in(libraries: &[Module], call: Call) -> Option<usize> {
    libraries.iter().find_map(|module| Some(module.symbol(call.symbol())?.address))
}

#[inline(always)]
pub fn address(call: Call) -> usize {
    match ORIGINALS[call as usize].load(Relaxed) {
        0 => find(call),
        address => address,
    }
}

#[cold]
#[inline(never)]
fn find(call: Call) -> usize {
    extern "C" fn missing() -> isize {
        set_errno(ENOSYS);
        -1
    }
    let missing = missing as *const () as usize;
    let finding = &thread::current().waits.finding_original;
    // Older `dlsym`s call the program's `malloc`, which may take a lock.
    if finding.replace(true) {
        return address_in(&c_libraries(), call).unwrap_or(missing);
    }
    let address =
        Some(next::look_up(call.symbol())).filter(|&address| address != 0).unwrap_or(missing);
    finding.set(false);
    ORIGINALS[call as usize].store(address, Relaxed);
    address
}

/// A call that the program is making. Every argument and result is an integer or a pointer, and
/// one that is narrower than a word has noise in its upper half.
#[derive(Clone, Copy)]
pub struct Invocation<const N: usize> {
    call: Call,
    arguments: [usize; N],
}

impl<const N: usize> Invocation<N> {
    /// # Safety
    /// The arguments must be fit for the call.
    #[inline(always)]
    pub unsafe fn new(call: Call, arguments: [usize; N]) -> Self {
        Self { call, arguments }
    }

    #[inline(always)]
    pub fn call(&self) -> Call {
        self.call
    }

    #[inline(always)]
    pub fn argument(&self, index: usize) -> usize {
        self.arguments.get(index).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn int(&self, index: usize) -> c_int {
        self.argument(index) as c_int
    }

    /// Has the original write its answer elsewhere.
    ///
    /// # Safety
    /// The call must take a pointer to a `T` there, and be made while `place` lives.
    pub unsafe fn with_output<T>(mut self, index: usize, place: *mut T) -> Self {
        self.arguments[index] = place as usize;
        self
    }

    /// Makes the call.
    #[inline(always)]
    pub fn forward(&self) -> isize {
        type Six = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> isize;
        type Seven = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize) -> isize;
        type One = unsafe extern "C" fn(usize) -> isize;
        let (original, at) = (address(self.call), |index| self.argument(index));
        // SAFETY: `new` was promised fit arguments, and a function ignores those beyond its own.
        unsafe {
            match N {
                0..=1 => std::mem::transmute::<usize, One>(original)(at(0)),
                2..=6 => {
                    let function = std::mem::transmute::<usize, Six>(original);
                    function(at(0), at(1), at(2), at(3), at(4), at(5))
                }
                _ => {
                    let function = std::mem::transmute::<usize, Seven>(original);
                    function(at(0), at(1), at(2), at(3), at(4), at(5), at(6))
                }
            }
        }
    }

    /// The lock, condition, semaphore or barrier that an argument points to.
    #[inline(always)]
    pub fn object(&self, index: usize) -> Object {
        Object(self.argument(index))
    }

    /// Whether a timed call with the arguments (object, [clock,] deadline) would be accepted.
    /// Those that are not must fail even if they need not wait.
    pub fn has_valid_deadline(&self) -> bool {
        const LAST_CLOCK: u32 = 1;
        let nanoseconds = || self.object(N - 1).peek::<u64>(8);
        N == 1
            || ((N == 2 || self.argument(1) as u32 <= LAST_CLOCK)
                && self.argument(N - 1) != 0
                && nanoseconds() < 1_000_000_000)
    }
}

/// Memory that the original call is about to read, or has just written.
#[derive(Clone, Copy)]
pub struct Object(usize);

impl Object {
    #[inline(always)]
    pub fn address(self) -> usize {
        self.0
    }

    /// Reads a field of glibc's, which other threads may be changing. Unless the caller holds the
    /// object, it may be freed as soon as the original has been called.
    #[inline(always)]
    pub fn peek<T: Copy>(self, offset: usize) -> T {
        // SAFETY: only an `Invocation` makes these, of pointers that libc reads through as well.
        unsafe { (self.0.wrapping_add(offset) as *const T).read_volatile() }
    }

    /// Makes another call that takes just this object.
    ///
    /// # Safety
    /// It must be of the kind that the call takes.
    #[inline(always)]
    pub unsafe fn pass_to(self, call: Call) -> c_int {
        // SAFETY: passed on to the caller.
        unsafe { Invocation::new(call, [self.0]) }.forward() as c_int
    }
}
