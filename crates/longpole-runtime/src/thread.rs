//! Each thread's state, and the records of its beginning and end.

use std::arch::{asm, global_asm, naked_asm};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::event::EVENT_BYTES;
use longpole_spool::message::Message;
use longpole_spool::sampling::HIDDEN_THREAD_NAME;
use longpole_spool::waits::Call;

use crate::next::Next;
use crate::stream::Stream;
use crate::sys::{self, SignalsBlocked};
use crate::{clock, markers, mpi, process, sampling, seccomp, session, waits};

/// All zeroes is a new thread's state.
#[repr(C)]
pub struct Thread {
    /// First, where the entry stub expects it.
    pub stream: Stream,
    pub open_ranges: [Cell<i32>; markers::COUNTED_DOMAINS],
    /// For each of those domains, a bit for each level whose range began outside the time to collect.
    pub skipped_ranges: [Cell<u64>; markers::COUNTED_DOMAINS],
    pub gpu: crate::gpu::Caller,
    pub hip: crate::rocm::hip::State,
    /// Above zero inside a recorded call of MPI, OpenMP or a GPU's API, which is the wait that
    /// counts: its own locks, sleeps and polls are left out.
    pub enclosing_waits: Cell<u32>,
    pub openmp: crate::openmp::State,
    /// Zero until the thread's stream has begun.
    pub tid: Cell<u32>,
    inside_runtime: Cell<bool>,
    destructor_rounds: Cell<u8>,
    has_ended: Cell<bool>,
    /// See [`crate::rocm::helpers`].
    pub is_drivers_helper: Cell<bool>,
    pub waits: waits::State,
    pub sampling: sampling::ThreadState,
    pub mpi: crate::mpi::ThreadState,
    pub python: crate::python::ThreadState,
}

impl Thread {
    /// False for the runtime's own threads and calls, and once the thread has ended.
    #[inline]
    pub fn is_the_programs(&self) -> bool {
        self.tid.get() != 0 && !self.inside_runtime.get() && !self.has_ended.get()
    }
}

// Rust's `thread_local!` would go through `__tls_get_addr`, which may allocate.
global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".p2align 4",
    ".globl longpole_thread",
    ".hidden longpole_thread",
    "longpole_thread: .zero {bytes}",
    ".popsection",
    bytes = const size_of::<Thread>(),
);

/// The reference cannot leave the thread, since `Thread` is not `Sync`.
#[inline]
pub fn current() -> &'static Thread {
    let address: usize;
    // SAFETY: this is the initial-exec way to the block defined above, and zeroes are valid there.
    unsafe {
        asm!("mov {0}, fs:[0]", "add {0}, [rip + longpole_thread@gottpoff]", out(reg) address,
            options(nostack, readonly));
        &*(address as *const Thread)
    }
}

/// Of any thread's state.
pub fn distance_below_thread_pointer() -> usize {
    let offset: usize;
    // SAFETY: the loader has put the offset there.
    unsafe {
        asm!("mov {}, [rip + longpole_thread@gottpoff]", out(reg) offset, options(nostack, readonly))
    };
    offset.wrapping_neg()
}

/// Writes to the calling thread's stream.
#[inline]
pub fn write(message: &Message) {
    current().stream.write(message);
}

pub fn warn(text: &str) {
    write(&Message::Warning { text: text.as_bytes() });
}

/// While this lives, no signal handler runs, and traced calls that need the runtime's help are
/// left out: they are the runtime's own calls into a traced libc.
pub struct InsideRuntime {
    _signals: SignalsBlocked,
}

pub fn enter_runtime() -> Option<InsideRuntime> {
    if current().inside_runtime.get() || seccomp::is_confined() {
        return None;
    }
    let inside = InsideRuntime { _signals: SignalsBlocked::new() };
    current().inside_runtime.set(true);
    Some(inside)
}

impl Drop for InsideRuntime {
    fn drop(&mut self) {
        current().inside_runtime.set(false);
    }
}

const NO_KEY: u32 = u32::MAX;
static END_KEY: AtomicU32 = AtomicU32::new(NO_KEY);
static PTHREAD_CREATE: Next = Next::new(c"pthread_create");
/// glibc calls a thread's destructors at most this many times.
const DESTRUCTOR_ROUNDS: u8 = 4;

unsafe extern "C" {
    safe fn pthread_key_create(key: &mut u32, destructor: extern "C" fn(usize)) -> c_int;
    safe fn pthread_setspecific(key: u32, value: usize) -> c_int;
}

pub fn prepare() {
    let mut key = NO_KEY;
    // Setting a later key would allocate. The recorder finds ended threads without one too.
    if pthread_key_create(&mut key, on_thread_end) == 0 && key < 32 {
        END_KEY.store(key, Relaxed);
    }
}

fn arm_destructor() {
    // An invalid key is refused, and harms nothing.
    pthread_setspecific(END_KEY.load(Relaxed), 1);
}

/// The top of this thread's own stack, given an address in it.
pub fn stack_top(inside: usize) -> usize {
    // glibc puts the thread-local block at the top of each stack but the first.
    let block = std::ptr::from_ref(current()) as usize;
    if inside > block { sys::__libc_stack_end } else { block }
}

/// Called when the thread's stream gets its first chunk.
pub fn announce() {
    let thread = current();
    let stack_top = stack_top(&raw const thread as usize);
    thread.tid.set(sys::tid());
    let again = thread.destructor_rounds.get() >= DESTRUCTOR_ROUNDS;
    write(&Message::ThreadStart { time: clock::now(), stack_top: stack_top as u64, again });
    arm_destructor();
}

pub fn write_name() {
    if seccomp::is_confined() {
        return;
    }
    let name = sys::thread_name();
    let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
    write(&Message::ThreadName { tid: sys::tid(), name, chosen_by_marker: false });
}

extern "C" fn on_thread_end(_: usize) {
    let thread = current();
    thread.destructor_rounds.set(thread.destructor_rounds.get() + 1);
    // The program's own destructors may be traced, so ours waits for the last round.
    if thread.destructor_rounds.get() < DESTRUCTOR_ROUNDS {
        return arm_destructor();
    }
    sampling::stop_timer();
    write_name();
    mpi::end_polls();
    waits::threads::end();
    thread.python.release();
    thread.has_ended.set(true);
    write(&Message::ThreadEnd { time: clock::now() });
    if let Some(_inside) = enter_runtime() {
        thread.stream.finish();
    }
}

/// A thread's start routine and its argument. Returned in `rax` and `rdx`.
#[repr(C)]
struct Start {
    routine: usize,
    argument: usize,
}

/// What a new thread gets from its maker.
struct Order {
    start: Start,
    call: Call,
    /// `None` for CUPTI's and rocprofiler-sdk's threads, which work for us, and like our own get no lane.
    token: Option<u64>,
    stack_bytes: usize,
}

type Create = unsafe extern "C" fn(*mut usize, *const c_void, usize, usize) -> c_int;

/// `pthread_create`, so that a thread is known even if it records nothing.
///
/// # Safety
/// As for `pthread_create`.
pub unsafe fn create(
    handle: *mut usize,
    attributes: *const c_void,
    routine: usize,
    argument: usize,
) -> c_int {
    // SAFETY: that is the function's type, and it gets a routine with its argument.
    unsafe {
        create_with(Call::pthread_create, attributes, routine, argument, |routine, argument| {
            PTHREAD_CREATE.function::<Create>()(handle, attributes, routine, argument)
        })
    }
}

/// `create` takes a start routine and its argument, and returns zero if it has made a thread.
///
/// # Safety
/// `attributes` must be null, or fit for `pthread_create`.
pub unsafe fn create_with(
    call: Call,
    attributes: *const c_void,
    routine: usize,
    argument: usize,
    create: impl FnOnce(usize, usize) -> c_int,
) -> c_int {
    process::start_early();
    if session::current().is_none() || seccomp::is_confined() {
        return create(routine, argument);
    }
    let is_helper = crate::cuda::is_in_cupti(routine) || current().gpu.starts_helpers.get();
    let token = (!is_helper).then(waits::threads::new_token);
    // SAFETY: passed on to the caller.
    let stack_bytes = unsafe { sampling::size_of_new_stack(attributes) };
    let start = Start { routine, argument };
    let order = Box::into_raw(Box::new(Order { start, call, token, stack_bytes }));
    let begin = begin_thread as *const () as usize;
    let error = match token {
        Some(token) => waits::threads::spawn(call, token, || create(begin, order as usize)),
        None => create(begin, order as usize),
    };
    if error != 0 {
        // SAFETY: the box would have been the new thread's, and there is none.
        drop(unsafe { Box::from_raw(order) });
    }
    error
}

/// Jumps to the start routine, so that no frame of ours is in the way of `pthread_exit`.
#[unsafe(naked)]
unsafe extern "C" fn begin_thread(order: *mut Order) {
    naked_asm!(
        ".cfi_startproc",
        "push rax",
        ".cfi_adjust_cfa_offset 8",
        "call {register}",
        "pop rdi",
        ".cfi_adjust_cfa_offset -8",
        "mov rdi, rdx",
        "jmp rax",
        ".cfi_endproc",
        register = sym register_thread,
    )
}

extern "C" fn register_thread(order: Box<Order>) -> Start {
    let Some(token) = order.token else {
        sys::name_thread(HIDDEN_THREAD_NAME);
        return order.start;
    };
    current().is_drivers_helper.set(crate::rocm::helpers::start_at(order.start.routine));
    sampling::note_new_stack(order.stack_bytes);
    current().stream.try_make_room(EVENT_BYTES);
    waits::threads::begin(order.call, token);
    sampling::start_timer();
    order.start
}

/// Starts a thread of the runtime's own, which gets none of the program's signals and no lane.
pub fn spawn_hidden(routine: extern "C" fn(usize) -> usize) -> bool {
    extern "C" fn begin(routine: extern "C" fn(usize) -> usize) -> usize {
        sys::name_thread(HIDDEN_THREAD_NAME);
        routine(0)
    }
    let _inherited = SignalsBlocked::new();
    let begin = begin as *const () as usize;
    let mut handle = 0;
    // SAFETY: that is the function's type, and `begin` is a start routine that takes `routine`.
    unsafe {
        PTHREAD_CREATE.function::<Create>()(&mut handle, std::ptr::null(), begin, routine as usize)
            == 0
    }
}
