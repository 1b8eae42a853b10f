//! The text of a GPU's instructions, from comgr, which HIP and the SDK both depend on.

use std::ffi::{CString, c_char};

use longpole_spool::handle::Handle;
use longpole_spool::rocprofiler::Sdk;
use longpole_spool::rocprofiler::abi::{SUCCESS, Status};

use crate::loader::PT_LOAD;
use crate::sys;

/// One instruction's work.
struct Job<'a> {
    address: u64,
    /// From `address` on.
    code: &'a [u8],
    text: Vec<u8>,
}

type Read = unsafe extern "C" fn(from: u64, to: *mut u8, size: u64, &mut Job) -> u64;
type OnText = unsafe extern "C" fn(*const c_char, &mut Job);
type OnTarget = extern "C" fn(u64, &mut Job);

#[derive(Clone, Copy)]
pub struct Comgr {
    create: unsafe extern "C" fn(*const c_char, Read, OnText, OnTarget, &mut u64) -> Status,
    disassemble: unsafe extern "C" fn(u64, u64, &mut Job, &mut u64) -> Status,
}

#[derive(Clone, Copy)]
pub struct Disassembler {
    comgr: Comgr,
    handle: u64,
}

impl Comgr {
    pub fn find(sdk: &Sdk) -> Option<Self> {
        let names = ["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"];
        let beside = names
            .into_iter()
            .filter_map(|name| Handle::open(&sdk.path.with_file_name(name), false).ok());
        // SAFETY: those are the functions' types.
        std::iter::once(sdk.handle).chain(beside).find_map(|library| unsafe {
            Some(Self {
                create: library.function(c"amd_comgr_create_disassembly_info")?,
                disassemble: library.function(c"amd_comgr_disassemble_instruction")?,
            })
        })
    }

    pub fn disassembler(self, architecture: &str) -> Option<Disassembler> {
        unsafe extern "C" fn read(from: u64, to: *mut u8, size: u64, job: &mut Job) -> u64 {
            let code = job.code.get(from.wrapping_sub(job.address) as usize..).unwrap_or_default();
            let length = code.len().min(size as usize);
            // SAFETY: comgr has room for `size` bytes there.
            unsafe { to.copy_from_nonoverlapping(code.as_ptr(), length) };
            length as u64
        }
        unsafe extern "C" fn on_text(text: *const c_char, job: &mut Job) {
            // SAFETY: comgr passes a C string.
            job.text = unsafe { sys::c_bytes(text) }.trim_ascii().into();
        }
        extern "C" fn on_target(_: u64, _: &mut Job) {}
        let (target, mut handle) =
            (CString::new(format!("amdgcn-amd-amdhsa--{architecture}")).ok()?, 0);
        // SAFETY: the target is a C string.
        let status =
            unsafe { (self.create)(target.as_ptr(), read, on_text, on_target, &mut handle) };
        (status == SUCCESS).then_some(Disassembler { comgr: self, handle })
    }
}

impl Disassembler {
    /// `image` is a code object's ELF file, and `address` one of that file's own.
    pub fn instruction(self, image: &[u8], address: u64) -> Option<Vec<u8>> {
        let mut job = Job { address, code: loaded_from(image, address)?, text: Vec::new() };
        // SAFETY: the callbacks take such a job.
        let status = unsafe { (self.comgr.disassemble)(self.handle, address, &mut job, &mut 0) };
        (status == SUCCESS).then_some(job.text)
    }
}

/// The bytes from that address to the end of its segment.
fn loaded_from(image: &[u8], address: u64) -> Option<&[u8]> {
    const SEGMENT_BYTES: usize = 56;
    let word = |bytes: &[u8], at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let (first, count) = (word(image, 32)?, word(image, 56)? as u16);
    let segments = image.get(first as usize..)?.chunks_exact(SEGMENT_BYTES).take(count.into());
    segments.filter(|segment| word(segment, 0).map(|it| it as u32) == Some(PT_LOAD)).find_map(
        |segment| {
            let bytes =
                image.get(word(segment, 8)? as usize..)?.get(..word(segment, 32)? as usize)?;
            bytes
                .get(address.checked_sub(word(segment, 16)?)? as usize..)
                .filter(|rest| !rest.is_empty())
        },
    )
}
