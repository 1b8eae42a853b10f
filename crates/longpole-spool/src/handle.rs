//! Opens a vendor's library at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> usize;
    fn dlsym(handle: usize, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *const c_char;
}

/// A library that stays loaded.
#[derive(Clone, Copy)]
pub struct Handle(usize);

impl Handle {
    /// With `is_global`, every later lookup in the process sees its symbols.
    pub fn open(path: &Path, is_global: bool) -> Result<Self, String> {
        const RTLD_LAZY: c_int = 1;
        const RTLD_GLOBAL: c_int = 0x100;
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the path is a C string, and so is the loader's error text.
        unsafe {
            match dlopen(path.as_ptr(), RTLD_LAZY | if is_global { RTLD_GLOBAL } else { 0 }) {
                0 => Err(text(dlerror())),
                handle => Ok(Self(handle)),
            }
        }
    }

    /// Zero if there is no such symbol.
    pub fn address(self, name: &CStr) -> usize {
        // SAFETY: the handle is open, and the name is a C string.
        unsafe { dlsym(self.0, name.as_ptr()) as usize }
    }

    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub unsafe fn function<F: Copy>(self, name: &CStr) -> Option<F> {
        let address = self.address(name);
        // SAFETY: passed on to the caller.
        (address != 0).then(|| unsafe { std::mem::transmute_copy(&address) })
    }
}

/// # Safety
/// `text` must be null or a C string.
pub(crate) unsafe fn text(text: *const c_char) -> String {
    // SAFETY: passed on to the caller.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into()
}
