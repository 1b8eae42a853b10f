//! Makes us a client of the SDK that goes with the program's ROCm.
//!
//! Each ROCm library gives its table of functions to rocprofiler-register, which aborts the program
//! if it sees a sign of a tool and cannot load the SDK. So we give no sign. We stand in front of
//! that call, and start the SDK ourselves if there is one.

use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use longpole_spool::feature;
use longpole_spool::handle::Handle;
use longpole_spool::rocprofiler::abi::{Configure, Status, Tool};
use longpole_spool::rocprofiler::{self, LIBRARY_VARIABLE, PC_SAMPLING_VARIABLE, REMEDY, Sdk};

use super::{COLLECTOR, Collector, buffers, counters, forks};
use crate::dynamic::Dynamic;
use crate::gpu::with_waits_hidden;
use crate::loader::{self, Module, module_at};
use crate::redirection::{self, Change};
use crate::{session, sys, thread};

const REGISTER: &CStr = c"rocprofiler_register_library_api_table";
const FORCE: &CStr = c"rocprofiler_force_configure";
const CHOICE_VARIABLE: &str = "LONGPOLE_AMD_COLLECTOR";
/// Has rocprofiler-register pass tables on. Children must not inherit it: their ROCm may lack an SDK.
const FORCE_LOAD_VARIABLE: &str = "ROCPROFILER_REGISTER_FORCE_LOAD";
const NO_TOOLS: c_int = 1;

type Register = unsafe extern "C" fn(*const c_char, usize, u32, usize, u64, usize) -> c_int;
type Force = extern "C" fn(Configure) -> Status;

/// The libraries' own functions, for which ours stand in.
static THEIR_REGISTER: AtomicUsize = AtomicUsize::new(0);
static THEIR_FORCE: AtomicUsize = AtomicUsize::new(0);
static HAS_TRIED: AtomicBool = AtomicBool::new(false);
static IS_TRACING: AtomicBool = AtomicBool::new(false);
static HAS_HIP: AtomicBool = AtomicBool::new(false);
/// Set if rocprofiler-register would abort on the file that the user has named.
static CHOICE_IS_BROKEN: AtomicBool = AtomicBool::new(false);
/// A client that started the SDK before us. Only one can, so it shares our place.
static GUEST: OnceLock<Configure> = OnceLock::new();
static GUESTS_TOOL: OnceLock<Tool> = OnceLock::new();

/// Whether HIP's calls and work come through the SDK.
pub fn is_attached() -> bool {
    HAS_HIP.load(Relaxed)
}

pub fn adopt(module: &Module) {
    stand_in(module, REGISTER, register as *const () as usize, &THEIR_REGISTER);
    stand_in(module, FORCE, force_for_another as *const () as usize, &THEIR_FORCE);
}

fn stand_in(module: &Module, name: &CStr, thunk: usize, theirs: &AtomicUsize) {
    let Some(function) = Dynamic::of(module).and_then(|it| it.functions(name).pop()) else {
        return;
    };
    // Of two copies, we keep to the first for as long as it is loaded.
    if module_at(theirs.load(Relaxed)).is_none_or(|first| first.base == module.base) {
        theirs.store(function.address, Release);
        // SAFETY: the thunk has the function's type, and the loader's lock is held.
        if unsafe { redirection::apply(module, vec![Change { function, thunk }]) }.is_none() {
            thread::warn(
                "rocprofiler-sdk was not used: the system forbids changing a library in memory",
            );
        }
    }
}

unsafe extern "C" fn register(
    name: *const c_char,
    import: usize,
    version: u32,
    tables: usize,
    count: u64,
    id: usize,
) -> c_int {
    if !HAS_TRIED.swap(true, Relaxed) {
        with_waits_hidden(attach);
    }
    if CHOICE_IS_BROKEN.load(Relaxed) {
        return NO_TOOLS;
    }
    // SAFETY: that is the function's type, and these are its caller's arguments.
    let (name, pass_on) = unsafe {
        let theirs = std::mem::transmute::<usize, Register>(THEIR_REGISTER.load(Acquire));
        (sys::c_bytes(name), move || theirs(name, import, version, tables, count, id))
    };
    let Some(collector) = COLLECTOR.get().filter(|_| IS_TRACING.load(Acquire)) else {
        return pass_on();
    };
    let status = with_variable(FORCE_LOAD_VARIABLE, pass_on);
    match (status, name) {
        (0, b"hip") => HAS_HIP.store(true, Relaxed),
        (0, b"hsa") if forks::note_device() => {
            collector.announce_agents();
            buffers::flush_from_now_on();
        }
        (0, _) => {}
        (_, name) => thread::warn(&format!(
            "rocprofiler-register did not give the {} library to rocprofiler-sdk (error {status}), so its calls may be missing. Unset ROCPROFILER_REGISTER_ENABLED if it is set, and use the libraries of one ROCm",
            String::from_utf8_lossy(name)
        )),
    }
    status
}

/// Sets the variable for the time of `work`, unless it is set.
fn with_variable<T>(name: &str, work: impl FnOnce() -> T) -> T {
    if std::env::var_os(name).is_some() {
        return work();
    }
    // SAFETY: the SDK and rocprofiler-register change the environment at these moments too.
    unsafe {
        std::env::set_var(name, "1");
        let result = work();
        std::env::remove_var(name);
        result
    }
}

fn choice() -> Option<String> {
    std::env::var(CHOICE_VARIABLE).ok()
}

/// For a process in which no SDK attaches.
pub fn explain_absence() {
    match choice().as_deref() {
        None | Some("" | "hook") => {}
        Some("sdk") => thread::warn(&format!(
            "{CHOICE_VARIABLE} is sdk, but the program's ROCm has no librocprofiler-sdk that attaches. {REMEDY}"
        )),
        Some(other) => thread::warn(&format!(
            "{CHOICE_VARIABLE} is '{other}', which means nothing. Set it to sdk or hook"
        )),
    }
}

fn attach() {
    let is_wanted = choice().as_deref() != Some("hook");
    let (loaded, chosen) = (module_at(THEIR_FORCE.load(Acquire)), rocprofiler::chosen_file());
    if !is_wanted && chosen.is_none() {
        return;
    }
    let Some(path) = loaded.map(|it| it.path().to_owned()).or(chosen.clone()).or_else(beside_rocm)
    else {
        return explain_absence();
    };
    if let Some(chosen) = chosen
        .as_ref()
        .filter(|it| it.is_absolute() && it.canonicalize().ok() != path.canonicalize().ok())
    {
        let (chosen, path) = (chosen.display(), path.display());
        thread::warn(&format!("{chosen} was not used, since the program has loaded {path} itself"));
    }
    match Sdk::open(&path) {
        Ok(sdk) if is_wanted => drop(with_variable(FORCE_LOAD_VARIABLE, || start(sdk))),
        Ok(_) => {}
        Err(problem) => {
            let has_nothing = module_at(THEIR_FORCE.load(Acquire)).is_none();
            CHOICE_IS_BROKEN.store(chosen.is_some() && has_nothing, Relaxed);
            let source =
                chosen.map(|_| format!(", as {LIBRARY_VARIABLE} names it,")).unwrap_or_default();
            thread::warn(&format!("rocprofiler-sdk{source} was not used: {problem}"));
        }
    }
}

/// Another ROCm's SDK would bring a second HSA runtime with it, so we look nowhere else.
fn beside_rocm() -> Option<PathBuf> {
    let neighbours =
        [module_at(THEIR_REGISTER.load(Acquire)), loader::module_named(b"libamdhip64")];
    let paths = neighbours.iter().flatten().map(Module::path);
    let mut paths = paths.flat_map(|path| [path.canonicalize().unwrap_or_default(), path.into()]);
    paths.find_map(|path| rocprofiler::file_in(path.parent().filter(|it| *it != Path::new(""))?))
}

/// Returns the SDK's answer.
fn start(sdk: Sdk) -> Option<Status> {
    let library = module_at(THEIR_FORCE.load(Acquire))?;
    // That is where rocprofiler-register looks for it.
    Handle::open(&sdk.path, true).ok()?;
    forks::guard_exit_handlers(&library);
    let agents = sdk.list_agents().unwrap_or_default();
    let Collector { sdk, .. } = COLLECTOR.get_or_init(|| Collector { sdk, agents });
    let force = || their_force()(configure);
    let status = match session::records(feature::PC_SAMPLES) {
        true => with_variable(PC_SAMPLING_VARIABLE, force),
        false => force(),
    };
    if let Err(refusal) = sdk.check(status) {
        thread::warn(&format!(
            "rocprofiler-sdk was not used: another profiler, such as rocprofv3, had started it ({refusal}). Run without that one"
        ));
    } else if has_company() {
        thread::warn(
            "the process has another client of rocprofiler-sdk, such as PyTorch's or JAX's profiler or rocprofv3. While that one records, its cost is in these times, and counters and PC samples may be refused. Leave it switched off",
        );
    }
    Some(status)
}

fn has_company() -> bool {
    // SAFETY: the name is a C string.
    let exported = unsafe { sys::dlsym(std::ptr::null_mut(), c"rocprofiler_configure".as_ptr()) };
    let listed = std::env::var_os("ROCP_TOOL_LIBRARIES").is_some_and(|list| !list.is_empty());
    GUEST.get().is_some() || !exported.is_null() || listed
}

fn their_force() -> Force {
    // SAFETY: that is the function's type, and callers have seen it loaded.
    unsafe { std::mem::transmute::<usize, Force>(THEIR_FORCE.load(Acquire)) }
}

extern "C" fn force_for_another(theirs: Configure) -> Status {
    if choice().as_deref() != Some("hook") && !HAS_TRIED.swap(true, Relaxed) {
        GUEST.get_or_init(|| theirs);
        let path =
            module_at(THEIR_FORCE.load(Acquire)).map(|it| it.path().to_owned()).unwrap_or_default();
        match Sdk::open(&path).map(start) {
            Ok(Some(status)) => return status,
            Ok(None) => {}
            Err(problem) => thread::warn(&format!("rocprofiler-sdk was not used: {problem}")),
        }
    }
    let status = their_force()(theirs);
    if status != 0 && IS_TRACING.load(Acquire) {
        thread::warn(&format!(
            "the program's own profiler could not start rocprofiler-sdk, since longpole had. To use both, set {CHOICE_VARIABLE}=hook"
        ));
    }
    status
}

unsafe extern "C" fn configure(
    version: u32,
    text: *const c_char,
    priority: u32,
    client: *mut (),
) -> Option<&'static Tool> {
    static TOOL: Tool = Tool {
        size: size_of::<Tool>(),
        initialize: Some(initialize),
        finalize: Some(finalize),
        data: 0,
    };
    counters::define_extra(&COLLECTOR.get()?.sdk);
    // SAFETY: the guest gets what the SDK would have given it.
    let ask = |guest: &Configure| unsafe { guest(version, text, priority, client) };
    if let Some(tool) = GUEST.get().and_then(ask) {
        GUESTS_TOOL.get_or_init(|| *tool);
    }
    Some(&TOOL)
}

unsafe extern "C" fn initialize(finalizer: usize, _: usize) -> c_int {
    IS_TRACING.store(COLLECTOR.get().is_some_and(Collector::start), Release);
    if let Some(&Tool { initialize: Some(theirs), data, .. }) = GUESTS_TOOL.get() {
        // SAFETY: as above.
        unsafe { theirs(finalizer, data) };
    }
    0
}

unsafe extern "C" fn finalize(_: usize) {
    if let Some(&Tool { finalize: Some(theirs), data, .. }) = GUESTS_TOOL.get() {
        // SAFETY: as above.
        unsafe { theirs(data) };
    }
    with_waits_hidden(super::finish);
}
