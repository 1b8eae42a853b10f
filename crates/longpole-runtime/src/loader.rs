//! Follows the modules that the dynamic loader loads and unloads.
//!
//! The loader calls an empty function after each change, for debuggers to break on, and before any
//! new constructor runs. We put a jump there. Wrapping `dlopen` instead would change whose
//! `RUNPATH` applies, and `LD_AUDIT` would load a second libc.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::feature;
use longpole_spool::layout::PAGE_BYTES;
use longpole_spool::message::Message;
use longpole_spool::plan::NOTE_OWNER;

use crate::dynamic::{Definition, Dynamic};
use crate::sys::{self, Mapping};
use crate::{clock, functions, markers, seccomp, session, thread};

pub const PT_LOAD: u32 = 1;
pub const PT_DYNAMIC: u32 = 2;
const PT_NOTE: u32 = 4;
const PT_GNU_RELRO: u32 = 0x6474_e552;

#[repr(C)]
pub struct Segment {
    pub kind: u32,
    flags: u32,
    _offset: usize,
    pub address: usize,
    _physical_address: usize,
    _file_bytes: usize,
    memory_bytes: usize,
    _alignment: usize,
}

impl Segment {
    pub fn protection(&self) -> usize {
        [(4, sys::READ), (2, sys::WRITE), (1, sys::EXECUTE)]
            .into_iter()
            .filter_map(|(flag, protection)| (self.flags & flag != 0).then_some(protection))
            .sum()
    }
}

/// The start of `struct dl_phdr_info`. Its pointers are valid while the module is loaded.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Module {
    /// What the loader added to the file's addresses.
    pub base: usize,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

impl Module {
    /// Empty for the executable.
    pub fn name(&self) -> &[u8] {
        // SAFETY: the loader keeps the name with the module.
        unsafe { sys::c_bytes(self.name) }
    }

    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.name()))
    }

    pub fn file_name(&self) -> &[u8] {
        self.name().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// The file's absolute path. `None` if it has none, or is gone.
    pub fn resolved_path(&self) -> Option<Vec<u8>> {
        if self.name().is_empty() {
            return sys::read_link(c"/proc/self/exe").ok();
        }
        sys::File::open(&CString::new(self.name()).ok()?, false).ok()?.path().ok()
    }

    /// The first version of a dynamic symbol. Needs no relocation to have happened.
    pub fn symbol(&self, name: &CStr) -> Option<Definition> {
        Dynamic::of(self)?.definitions(name).first().copied()
    }

    pub fn segments(&self) -> &[Segment] {
        // SAFETY: the loader keeps the program headers with the module.
        unsafe { std::slice::from_raw_parts(self.segments, self.segment_count.into()) }
    }

    /// Each loaded segment's addresses and protection.
    pub fn loaded(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.segments().iter().filter(|segment| segment.kind == PT_LOAD).map(|segment| {
            let start = self.base.wrapping_add(segment.address);
            (start..start + segment.memory_bytes, segment.protection())
        })
    }

    /// Whether `longpole instrument` made this file. Its note is the last segment.
    fn is_instrumented(&self) -> bool {
        let note = self.segments().last().filter(|segment| segment.kind == PT_NOTE);
        note.map(|note| self.base.wrapping_add(note.address) + 12).is_some_and(|owner| {
            // SAFETY: the bytes are in the module.
            self.contains(owner)
                && self.contains(owner + 7)
                && unsafe { &*(owner as *const [u8; 8]) } == NOTE_OWNER
        })
    }

    /// False for the loader, the vDSO and ourselves.
    pub fn is_the_programs(&self) -> bool {
        let foreign_code = [hook_address(), clock::vdso_address(), on_change as *const () as usize];
        !foreign_code.iter().any(|&address| self.contains(address))
    }

    pub fn announce(&self, time: u64) {
        let executable = self.name().is_empty().then(|| self.resolved_path()).flatten();
        let path = executable.as_deref().unwrap_or(self.name());
        thread::write(&Message::ModuleLoaded { time, base: self.base as u64, path });
    }

    pub fn contains(&self, address: usize) -> bool {
        self.loaded().any(|(range, _)| range.contains(&address))
    }

    /// Overwrites read-only memory of this module.
    ///
    /// # Safety
    /// The module must keep working with the new bytes, and no other thread may be using them.
    pub unsafe fn overwrite(&self, address: usize, bytes: &[u8]) -> Option<()> {
        let (_, protection) = self.loaded().find(|(range, _)| range.contains(&address))?;
        // SAFETY: access is only added, then restored. The caller vouches for the bytes.
        unsafe {
            sys::protect(address, bytes.len(), protection | sys::WRITE).ok()?;
            (address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            sys::protect(address, bytes.len(), protection).ok().map(drop)
        }
    }

    /// Likewise, for data that the loader may have sealed once it was relocated.
    ///
    /// # Safety
    /// As for [`Self::overwrite`].
    pub unsafe fn overwrite_relocated(&self, address: usize, bytes: &[u8]) -> Option<()> {
        let seals = |segment: &Segment| {
            let start = self.base + segment.address;
            let end = (start + segment.memory_bytes) & !(PAGE_BYTES - 1);
            segment.kind == PT_GNU_RELRO && start <= address && address + bytes.len() <= end
        };
        // SAFETY: passed on to the caller. Only what was sealed is sealed again.
        unsafe {
            self.overwrite(address, bytes)?;
            if self.segments().iter().any(seals) {
                sys::protect(address, bytes.len(), sys::READ).ok()?;
            }
        }
        Some(())
    }
}

/// The start of `struct r_debug`.
#[repr(C)]
struct DebugInterface {
    _version: c_int,
    _modules: usize,
    breakpoint: usize,
    state: AtomicI32,
}

#[expect(improper_ctypes, reason = "libc only passes the list on")]
unsafe extern "C" {
    safe static _r_debug: DebugInterface;
    safe fn dl_iterate_phdr(
        visit: extern "C" fn(&Module, usize, &mut Vec<Module>) -> c_int,
        list: &mut Vec<Module>,
    ) -> c_int;
}

pub fn modules() -> Vec<Module> {
    extern "C" fn collect(module: &Module, _: usize, list: &mut Vec<Module>) -> c_int {
        list.push(*module);
        0
    }
    let mut list = Vec::new();
    dl_iterate_phdr(collect, &mut list);
    list
}

pub fn module_at(address: usize) -> Option<Module> {
    modules().into_iter().find(|module| module.contains(address))
}

/// The first whose file's name begins so.
pub fn module_named(start: &[u8]) -> Option<Module> {
    modules().into_iter().find(|module| module.file_name().starts_with(start))
}

/// The loaded modules by base address, each with its thunks if it is patched.
static KNOWN: Mutex<BTreeMap<usize, Option<Mapping>>> = Mutex::new(BTreeMap::new());

/// False while modules are being loaded or unloaded.
pub fn is_settled() -> bool {
    _r_debug.state.load(Relaxed) == 0
}

pub fn follow(moment: Moment) {
    update(moment);
    if install_hook().is_none() && session::records(feature::LATE_MODULES) {
        thread::warn(
            "libraries loaded by dlopen were not traced: the loader's debugger hook is taken or \
             of an unknown shape. Run without a debugger, or load them with LD_PRELOAD",
        );
    }
}

pub extern "C" fn on_change() {
    if !seccomp::is_confined() {
        update(Moment::Later);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    StartUp,
    Later,
}

fn update(moment: Moment) {
    // The loader's lock already keeps other threads out; ours is only held after a badly timed fork.
    let Ok(mut known) = KNOWN.try_lock() else { return };
    let mut modules = modules();
    let time = clock::now();
    if moment == Moment::Later {
        modules.sort_unstable_by_key(|module| module.base);
    }
    known.retain(|&base, _| {
        let stays = modules.binary_search_by_key(&base, |module| module.base).is_ok();
        if !stays {
            thread::write(&Message::ModuleUnloaded { time, base: base as u64 });
            functions::forget_module(base);
        }
        stays
    });
    modules.retain(|module| !known.contains_key(&module.base));
    for module in &modules {
        known.insert(module.base, None);
        module.announce(time);
        markers::roctx::redirect(module);
        crate::mpi::adopt_library(module);
        crate::cuda::adopt_library(module);
        crate::rocm::adopt_library(module, moment);
        crate::python::adopt_library(module, moment);
    }
    crate::openmp::redirect(&modules);
    let wanted = if moment == Moment::StartUp { feature::FUNCTIONS } else { feature::LATE_MODULES };
    modules.retain(|it| it.is_instrumented() || (session::records(wanted) && it.is_the_programs()));
    for (base, thunks) in functions::patch(&modules, moment) {
        known.insert(base, Some(thunks));
    }
}

fn hook_address() -> usize {
    _r_debug.breakpoint
}

fn install_hook() -> Option<()> {
    let hook = hook_address();
    let loader = module_at(hook)?;
    // SAFETY: the address is in the loader's code, which is readable and goes on after it.
    let code = unsafe { *(hook as *const [u8; 16]) };
    let at = hook + jump_offset(&code).filter(|_| hook.is_multiple_of(16))?;
    let distance = i32::try_from(functions::loader_stub().wrapping_sub(at + 5) as isize).ok()?;
    let [a, b, c, d] = distance.to_le_bytes();
    // SAFETY: the jump replaces a `ret` and its padding, and our stub keeps all registers.
    unsafe { loader.overwrite(at, &[0xe9, a, b, c, d]) }
}

/// Where a jump fits, if `code` is an empty function followed by padding.
fn jump_offset(code: &[u8; 16]) -> Option<usize> {
    let body = code.strip_prefix(b"\xf3\x0f\x1e\xfa").unwrap_or(code);
    let padding = body.strip_prefix(b"\xc3").or_else(|| body.strip_prefix(b"\xf3\xc3"))?;
    let is_padding =
        padding.iter().all(|byte| b"\x00\x0f\x1f\x2e\x40\x44\x66\x80\x84\x90\xcc".contains(byte));
    is_padding.then_some(code.len() - body.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_debuggers_breakpoint_is_left_alone() {
        let mut code = *b"\xf3\x0f\x1e\xfa\xc3\x66\x66\x2e\x0f\x1f\x84\x00\x00\x00\x00\x00";
        assert_eq!(jump_offset(&code), Some(4));
        code[0] = 0xcc;
        assert_eq!(jump_offset(&code), None);
    }

    #[test]
    fn symbols_are_found_where_dlsym_finds_them() {
        let libc = module_named(b"libc.so.6").unwrap();
        let getpid = libc.symbol(c"getpid").unwrap();
        // SAFETY: the address is in libc's symbol table, and the name is a C string.
        let (value, loaders) = unsafe {
            (
                *(getpid.value_address as *const usize),
                sys::dlsym(std::ptr::null_mut(), c"getpid".as_ptr()),
            )
        };
        assert_eq!([getpid.address, libc.base + value], [loaders as usize; 2]);
        assert!(libc.symbol(c"no_such_function").is_none());
    }
}
