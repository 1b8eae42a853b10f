//! The collector on HIP's tracer hook, which is in no public header and gives no return values.

mod flush;
mod graphs;
mod memory;
mod work;

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Once, OnceLock};

use longpole_spool::feature;

use super::hip::{Call, Function, Layout};
use super::{declarations, topology};
use crate::dynamic::Dynamic;
use crate::gpu::roles::Ordering;
use crate::loader::{Module, Moment};
use crate::{session, sys, thread};
use memory::Block;
use work::Ticket;

const DOMAIN_WORK: u32 = 2;
const DOMAIN_CALLS: u32 = 3;
const WANTED: c_int = 0;
const UNWANTED: c_int = -1;
/// Above the highest id of any release.
const CALL_IDS: usize = 1024;
/// In what the hook gets for a call, the arguments follow its correlation id and its phase.
const ARGUMENTS: usize = 16;

type Callback = Option<extern "C" fn(domain: u32, operation: u32, data: usize) -> c_int>;
type Phase = extern "C" fn(operation: u32, data: usize);

struct Hip {
    register: extern "C" fn(Callback),
    call_name: extern "C" fn(u32) -> *const c_char,
    event_query: extern "C" fn(usize) -> c_int,
    stream_query: extern "C" fn(usize) -> c_int,
    stream_synchronize: extern "C" fn(usize) -> c_int,
    set_device: extern "C" fn(u32) -> c_int,
    /// Behind room for the largest call's arguments come two words of ours, and at this offset the two functions to call.
    phases: usize,
}

struct Known {
    function: Function,
    memory: Option<memory::Effect>,
    shape: work::Shape,
    launches_graph: bool,
}

static HIP: OnceLock<Hip> = OnceLock::new();
static FUNCTIONS: OnceLock<Box<[OnceLock<Known>]>> = OnceLock::new();
static CORRELATIONS: AtomicU32 = AtomicU32::new(1);
/// The library's own initialiser, while ours stands in for it.
static INITIALISER: AtomicUsize = AtomicUsize::new(0);

pub fn adopt(module: &Module, moment: Moment) {
    if !module.file_name().starts_with(b"libamdhip64") {
        return;
    }
    declarations::note_library(module.path());
    if let Err(problem) = try_adopt(module, moment) {
        let path = String::from_utf8_lossy(module.name());
        thread::warn(&format!(
            "HIP's work is recorded only if rocprofiler-sdk attaches, since {path} {problem}"
        ));
    }
}

fn try_adopt(module: &Module, moment: Moment) -> Result<(), &'static str> {
    const TOO_OLD: &str = "has no tracer hook. Use ROCm 5.7 or later";
    let dynamic = Dynamic::of(module).ok_or(TOO_OLD)?;
    let find = |name| dynamic.functions(name).first().copied().ok_or(TOO_OLD);
    let register = find(c"hipRegisterTracerCallback")?;
    let path = String::from_utf8_lossy(&module.resolved_path().unwrap_or_default()).into_owned();
    let phases = match dynamic.soname().map(CStr::to_bytes) {
        Some(b"libamdhip64.so.6" | b"libamdhip64.so.7") => 1536,
        _ if path.contains("libamdhip64.so.5.7.") => 856,
        _ => {
            return Err(
                "is not of ROCm 5.7, 6 or 7. Use one of those, or install that release's rocprofiler-sdk",
            );
        }
    };
    // SAFETY: those are the functions' types.
    #[expect(clippy::missing_transmute_annotations, reason = "the fields give the types")]
    let hip = unsafe {
        Hip {
            register: std::mem::transmute(register.address),
            call_name: std::mem::transmute(find(c"hipApiName")?.address),
            event_query: std::mem::transmute(find(c"hipEventQuery")?.address),
            stream_query: std::mem::transmute(find(c"hipStreamQuery")?.address),
            stream_synchronize: std::mem::transmute(find(c"hipStreamSynchronize")?.address),
            set_device: std::mem::transmute(find(c"hipSetDevice")?.address),
            phases,
        }
    };
    HIP.set(hip).map_err(|_| "is a second copy of HIP in the process. Load only one")?;
    let replace = |place: usize, ours: usize| {
        // SAFETY: our function has the same type, and the loader's lock keeps readers out.
        unsafe { module.overwrite(place, &ours.wrapping_sub(module.base).to_le_bytes()) }
            .ok_or("cannot be changed in memory")
    };
    replace(register.value_address, register_another as *const () as usize)?;
    graphs::guard(module, &dynamic).ok_or("cannot be changed in memory")?;
    if moment == Moment::StartUp {
        register_another(None);
        return Ok(());
    }
    // It cannot be called before it is relocated.
    let (place, initialiser) =
        dynamic.initialiser().ok_or("has no initialiser. Load it with LD_PRELOAD")?;
    INITIALISER.store(initialiser, Relaxed);
    replace(place, initialise as *const () as usize)
}

extern "C" fn initialise(count: c_int, arguments: usize, variables: usize) {
    type Initialiser = extern "C" fn(c_int, usize, usize);
    // SAFETY: the loader would have called it so.
    let own = unsafe { std::mem::transmute::<usize, Initialiser>(INITIALISER.load(Relaxed)) };
    own(count, arguments, variables);
    register_another(None);
}

/// The hook serves one tracer. The program's own gets it, and we get it back afterwards.
extern "C" fn register_another(theirs: Callback) {
    if theirs.is_some() && !super::sdk::is_attached() {
        thread::warn(
            "another tracer, such as roctracer or torch.profiler, took HIP's hook, so HIP's work is missing from then on. Run without it",
        );
    }
    HIP.get().inspect(|hip| (hip.register)(theirs.or(Some(on_event))));
}

extern "C" fn on_event(domain: u32, operation: u32, data: usize) -> c_int {
    let is_wanted = match domain {
        // With any tracer at all, HIP 7.2 may read a graph's names after it has freed them.
        _ if super::sdk::is_attached() => {
            HIP.get().inspect(|hip| (hip.register)(None));
            false
        }
        DOMAIN_CALLS => offer_call(operation, data),
        // SAFETY: in this domain, it is a record or a small number.
        DOMAIN_WORK => unsafe { work::offer(operation, data) },
        _ => false,
    };
    if is_wanted { WANTED } else { UNWANTED }
}

fn call_name(operation: u32) -> &'static [u8] {
    // SAFETY: the name is a static C string.
    HIP.get().map_or(&[], |hip| unsafe { sys::c_bytes((hip.call_name)(operation)) })
}

fn known(operation: u32) -> Option<&'static Known> {
    let all = FUNCTIONS.get_or_init(|| (0..CALL_IDS).map(|_| OnceLock::new()).collect());
    Some(all.get(operation as usize)?.get_or_init(|| {
        let name = String::from_utf8_lossy(call_name(operation));
        let function = Function::new(&name, Layout::WithCopies);
        Known {
            memory: memory::Effect::of(&name),
            shape: work::Shape::of(&function),
            launches_graph: name.starts_with("hipGraphLaunch"),
            function,
        }
    }))
}

fn offer_call(operation: u32, data: usize) -> bool {
    static STARTED: Once = Once::new();
    // The end of a call within another would make HIP forget the outer one's correlation id.
    if thread::current().gpu.open_calls.get() > 0 {
        return false;
    }
    STARTED.call_once(start);
    let Some(known) = known(operation).filter(|known| known.function.is_wanted()) else {
        return false;
    };
    let ticket = if known.function.role.is_key { work::new_ticket() } else { 0 };
    // SAFETY: these are the places that HIP reads next.
    unsafe {
        (data as *mut [u32; 2]).write([CORRELATIONS.fetch_add(1, Relaxed), ticket]);
        phases(data).write([on_entry, on_exit]);
    }
    true
}

fn start() {
    topology::announce(|_| Vec::new());
    super::sdk::explain_absence();
    let beyond_us = [
        (
            feature::ALL_DRIVER_CALLS
                | feature::HSA_AMD_CALLS
                | feature::HSA_IMAGE_CALLS
                | feature::HSA_FINALIZER_CALLS,
            "HSA calls",
        ),
        (
            feature::COLLECTIVE_CALLS | feature::DECODE_CALLS | feature::JPEG_CALLS,
            "calls of RCCL, rocDecode and rocJPEG",
        ),
        (feature::SCRATCH, "scratch memory"),
        (feature::COUNTERS, "counters"),
        (feature::PC_SAMPLES, "PC samples"),
    ];
    let missing: Vec<_> =
        beyond_us.iter().filter(|it| session::records(it.0)).map(|it| it.1).collect();
    if !missing.is_empty() {
        thread::warn(&format!(
            "HIP was recorded through its tracer hook, which does not show {}. They take rocprofiler-sdk and AMD's own build of ROCm 6.4 or later; see `longpole doctor`",
            missing.join("; ")
        ));
    }
}

/// # Safety
/// `data` must be what [`offer_call`] filled in for a call that is under way.
unsafe fn call_in(operation: u32, data: usize) -> Option<(&'static Known, Call<'static>)> {
    let known = known(operation)?;
    // SAFETY: passed on to the caller.
    Some((known, unsafe {
        Call::new(&known.function, (data + ARGUMENTS) as _, *(data as *const u32))
    }))
}

fn phases(data: usize) -> *mut [Phase; 2] {
    (data + HIP.get().map_or(0, |hip| hip.phases)) as _
}

fn freed_block(data: usize) -> *mut Option<Block> {
    const _: () = assert!(size_of::<Option<Block>>() <= 16);
    phases(data).wrapping_byte_sub(16).cast()
}

extern "C" fn on_entry(operation: u32, data: usize) {
    // SAFETY: HIP passes back what it offered.
    let Some((known, call)) = (unsafe { call_in(operation, data) }) else { return };
    flush::enter(&call);
    call.enter();
    // SAFETY: HIP leaves that room to us until the call's end.
    unsafe { freed_block(data).write(known.memory.and_then(|effect| effect.enter(&call))) };
    if known.function.role.is_key {
        // SAFETY: `offer_call` has put the ticket there.
        let number = unsafe { *(data as *const u32).add(1) };
        known.shape.remember(&call, number);
        if known.launches_graph && session::records(feature::KERNELS) {
            graphs::note_launch(call.argument(0), Ticket { correlation: call.correlation, number });
        }
    }
}

extern "C" fn on_exit(operation: u32, data: usize) {
    // SAFETY: HIP passes back what it offered.
    let Some(((known, call), hip)) = unsafe { call_in(operation, data) }.zip(HIP.get()) else {
        return;
    };
    // Only asking again tells whether a poll has succeeded.
    let outcome = match call.function.role.ordering {
        Some(Ordering::EventQuery) => (hip.event_query)(call.argument(0)),
        Some(Ordering::StreamQuery) => (hip.stream_query)(call.argument(0)),
        _ => 0,
    };
    // SAFETY: `on_entry` has written it.
    known.memory.inspect(|effect| effect.exit(&call, unsafe { freed_block(data).read() }));
    call.exit(None, outcome);
    flush::exit(&call);
}

/// Records `work` as a call of that function, whose arguments are handles. HIP's calls inside are not seen.
fn with_own_call(name: &str, arguments: &[usize], work: impl FnOnce() -> c_int) -> c_int {
    let is_it = |&id: &u32| call_name(id) == name.as_bytes();
    let Some(known) = (0..CALL_IDS as u32).find(is_it).and_then(known) else { return work() };
    let correlation = CORRELATIONS.fetch_add(1, Relaxed);
    // SAFETY: handles are laid out as words.
    let call = unsafe { Call::new(&known.function, arguments.as_ptr().cast(), correlation) };
    call.enter();
    let outcome = work();
    call.exit(None, outcome);
    outcome
}
