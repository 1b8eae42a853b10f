//! The source lines of sampled instructions, from copies of the modules that have any.

use std::collections::BTreeMap;
use std::ffi::c_char;
use std::sync::{Arc, Mutex};

use super::api::Pc;
use crate::cuda::cupti::{Cupti, SUCCESS};
use crate::{lock, sys};

#[repr(C)]
pub struct Checksum {
    size: usize,
    cubin_bytes: usize,
    cubin: *const u8,
    checksum: u64,
}

#[repr(C)]
pub struct Correlation {
    size: usize,
    cubin: *const u8,
    function: *const c_char,
    cubin_bytes: usize,
    line: u32,
    offset: u64,
    file: *mut c_char,
    folder: *mut c_char,
}

unsafe extern "C" {
    fn free(block: *mut c_char);
}

/// By their checksums. They are kept, since samples may come after a module has been unloaded.
static CUBINS: Mutex<BTreeMap<u64, Arc<[u8]>>> = Mutex::new(BTreeMap::new());

pub fn keep(cupti: &Cupti, cubin: &[u8]) {
    const SECTION: &[u8] = b".debug_line";
    if !cubin.windows(SECTION.len()).any(|name| name == SECTION) {
        return;
    }
    let (size, cubin_bytes) = (size_of::<Checksum>(), cubin.len());
    let mut request = Checksum { size, cubin_bytes, cubin: cubin.as_ptr(), checksum: 0 };
    // SAFETY: the request gives the cubin's true size.
    if unsafe { (cupti.cubin_checksum)(&mut request) } == SUCCESS {
        lock(&CUBINS).entry(request.checksum).or_insert_with(|| cubin.into());
    }
}

/// `FILE:LINE`.
pub fn source(cupti: &Cupti, pc: &Pc) -> Option<Vec<u8>> {
    let cubin = lock(&CUBINS).get(&pc.cubin).cloned()?;
    let mut request = Correlation {
        size: size_of::<Correlation>(),
        cubin: cubin.as_ptr(),
        function: pc.function,
        cubin_bytes: cubin.len(),
        line: 0,
        offset: pc.offset,
        file: std::ptr::null_mut(),
        folder: std::ptr::null_mut(),
    };
    // SAFETY: the function's name is CUPTI's own. The two names that it returns are ours to free.
    let [folder, file] = unsafe {
        ((cupti.source_line)(&mut request) == SUCCESS).then_some(())?;
        [request.folder, request.file].map(|name| {
            let copy = sys::c_bytes(name).to_vec();
            free(name);
            copy
        })
    };
    let is_whole = folder.is_empty() || file.starts_with(b"/");
    let folder = if is_whole { Vec::new() } else { [&folder[..], b"/"].concat() };
    (!file.is_empty() && request.line != 0)
        .then(|| [folder, file, format!(":{}", request.line).into()].concat())
}
