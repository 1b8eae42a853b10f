//! Finds the definitions that our exported symbols hide.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sys::dlsym;

unsafe extern "C" {
    fn dlvsym(handle: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void;
}

/// For the functions whose first version behaves otherwise.
fn current_version(name: &CStr) -> Option<&'static CStr> {
    match name.to_bytes() {
        b"posix_spawn" | b"posix_spawnp" => Some(c"GLIBC_2.15"),
        b"pthread_cond_clockwait" => None,
        name => name.starts_with(b"pthread_cond_").then_some(c"GLIBC_2.3.2"),
    }
}

/// Zero if there is none. Not safe in a signal handler or after `vfork`.
pub fn look_up(name: &CStr) -> usize {
    const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
    // SAFETY: the names are C strings.
    unsafe {
        let next = dlsym(RTLD_NEXT, name.as_ptr());
        let of_version = |version: &CStr| dlvsym(RTLD_NEXT, name.as_ptr(), version.as_ptr());
        // Up to glibc 2.35 `dlsym` finds the first version, and `dlvsym` alone would pass over a
        // sanitizer's wrapper.
        match current_version(name) {
            Some(version) if next == of_version(c"GLIBC_2.2.5") => of_version(version) as usize,
            _ => next as usize,
        }
    }
}

/// One such definition.
pub struct Next {
    name: &'static CStr,
    address: AtomicUsize,
}

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0) }
    }

    /// The first call looks it up, so start-up makes it.
    pub fn address(&self) -> usize {
        if self.address.load(Relaxed) == 0 {
            self.address.store(look_up(self.name), Relaxed);
        }
        self.address.load(Relaxed)
    }

    /// # Safety
    /// `F` must be the type of a pointer to this function.
    pub unsafe fn function<F: Copy>(&self) -> F {
        // SAFETY: passed on to the caller. These are all libc's functions, so they exist.
        unsafe { std::mem::transmute_copy(&self.address()) }
    }
}
