//! The life of a process: start-up, `fork` and exit.

use std::arch::asm;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use longpole_spool::event::EVENT_BYTES;
use longpole_spool::layout::PAGE_BYTES;
use longpole_spool::message::Message;
use longpole_spool::{SPOOL_VARIABLE, feature};

use crate::dynamic::Dynamic;
use crate::environment::{self, Strings};
use crate::heap::FreeLists;
use crate::session::{self, Session};
use crate::{clock, exec, functions, gpu, loader, mpi, sampling, seccomp, sys, thread, waits};

/// A page that the kernel zeroes in a forked child, even if no fork handler runs.
#[repr(C, align(4096))]
pub struct ForkLocal {
    /// Masks each stream's end. Zero makes all chunks look full, which leads to [`notice_fork`]
    /// before the child can write into its parent's chunk.
    pub end_mask: AtomicUsize,
    pub image: AtomicU32,
    pub pid: AtomicU32,
    pub foreign_pid: AtomicBool,
    /// How many threads are waiting for the recorder.
    pub waiters: AtomicU32,
    pub free_lists: FreeLists,
    /// Which large chunks are in this process's page tables.
    pub mapped_chunks: [AtomicBool; 2048],
}

const _: () = assert!(size_of::<ForkLocal>() == PAGE_BYTES);

pub static FORK_LOCAL: ForkLocal = ForkLocal {
    end_mask: AtomicUsize::new(0),
    image: AtomicU32::new(0),
    pid: AtomicU32::new(0),
    foreign_pid: AtomicBool::new(false),
    waiters: AtomicU32::new(0),
    free_lists: FreeLists::new(),
    mapped_chunks: [const { AtomicBool::new(false) }; 2048],
};

/// In a forked child, the parent's pid until the child has begun its own image. The parent may
/// be gone by then, so `getppid` would not do.
static LATEST_PID: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    safe fn pthread_atfork(
        prepare: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
    ) -> c_int;
}

static HAS_STARTED: AtomicBool = AtomicBool::new(false);

/// Only one library can ask to be initialised first, and before glibc 2.34 libpthread does. Then
/// other constructors precede ours, and we must start before one of them makes a thread.
pub fn start_early() {
    if HAS_STARTED.load(Relaxed) {
        return;
    }
    let find = |module: &loader::Module| Dynamic::of(module)?.definitions(c"_dl_argv").pop();
    if let Some(found) = loader::modules().iter().find_map(find) {
        // SAFETY: the loader keeps there the arguments that it gives to constructors.
        let (arguments, variables) = unsafe {
            let arguments = *(found.address as *const Strings);
            (arguments, arguments.adjoining())
        };
        start(arguments, variables);
    }
}

/// Runs before all other constructors, libc's included, so `getenv` does not work yet.
pub fn start(arguments: Strings, variables: Strings) {
    if HAS_STARTED.swap(true, Relaxed) {
        return;
    }
    start_thread_sanitizer();
    waits::find_originals();
    exec::find_originals();
    functions::find_jumps();
    seccomp::PRCTL.address();
    // SAFETY: the page holds nothing that a child needs.
    unsafe { sys::advise(&raw const FORK_LOCAL as usize, PAGE_BYTES, sys::MADV_WIPEONFORK) };
    let Some(folder) = variables.value(SPOOL_VARIABLE) else { return };
    let session = match session::connect(folder) {
        Ok(session) => session,
        Err(sys::ENOENT) => return crate::elsewhere::start_recorder(arguments, variables),
        Err(code) => {
            let folder = String::from_utf8_lossy(folder);
            let pid = sys::pid();
            let text = format!(
                "longpole: process {pid} runs untraced: cannot use {folder} (errno {code})\n"
            );
            return sys::write_to_stderr(text.as_bytes());
        }
    };
    clock::configure(session.spool.settings());
    let time = clock::now();
    environment::remember(variables);
    crate::forwarding::yield_to_users_list(arguments, variables);
    sampling::note_first_stack();
    begin(session, time, &arguments.iter().collect::<Vec<_>>().join(&0), |name| {
        variables.value(name)
    });
    waits::start();
    gpu::prepare(session);
    if session::records(feature::FUNCTIONS) {
        functions::prepare(session);
    }
    loader::follow(loader::Moment::StartUp);
    sampling::start_timer();
}

/// Tells a new recorder of this process. `arguments` are separated by NUL.
pub fn begin<'a>(
    session: &Session,
    time: u64,
    arguments: &[u8],
    variable: impl Fn(&str) -> Option<&'a [u8]>,
) {
    if LATEST_PID.load(Relaxed) == 0 {
        thread::prepare();
        pthread_atfork(None, None, Some(on_fork_child));
    }
    begin_image(session);
    let rank = longpole_spool::launcher::rank(variable).unwrap_or_default().1;
    thread::write(&Message::ProgramStart { time, parent_pid: sys::parent_pid(), rank, arguments });
}

/// Linked statically, it starts just after us, and until then its wrappers of libc crash.
fn start_thread_sanitizer() {
    let address: usize;
    // SAFETY: the loader has put that function's address there, or null.
    let initialise = unsafe {
        asm!(".weak __tsan_init", "mov {}, [rip + __tsan_init@GOTPCREL]", out(reg) address,
            options(nostack, readonly));
        std::mem::transmute::<usize, Option<extern "C" fn()>>(address)
    };
    if let Some(initialise) = initialise {
        initialise();
    }
}

fn begin_image(session: &Session) {
    let image = session.spool.header().next_image.fetch_add(1, Relaxed) + 1;
    let namespace = sys::status(c"/proc/self/ns/pid").map(|status| status.inode);
    // Without /proc, a process that is its namespace's first or a child of it is the likely stranger.
    let foreign = namespace
        .map_or(sys::parent_pid() <= 1, |inode| inode != session.spool.settings().pid_namespace);
    LATEST_PID.store(sys::pid(), Relaxed);
    FORK_LOCAL.image.store(image, Relaxed);
    FORK_LOCAL.pid.store(LATEST_PID.load(Relaxed), Relaxed);
    FORK_LOCAL.foreign_pid.store(foreign, Relaxed);
    FORK_LOCAL.end_mask.store(usize::MAX, Release);
}

/// In a child that has not done so yet, begins an image and returns the message that says so.
pub fn notice_fork(session: &Session) -> Option<Message<'static>> {
    if FORK_LOCAL.end_mask.load(Relaxed) != 0 {
        return None;
    }
    let parent_pid = LATEST_PID.load(Relaxed);
    thread::current().stream.forget();
    begin_image(session);
    Some(Message::Forked { time: clock::now(), parent_pid })
}

extern "C" fn on_fork_child() {
    // Still the parent's pid: this kernel cannot wipe pages.
    if !is_own_image() {
        FORK_LOCAL.free_lists.forget();
        FORK_LOCAL.end_mask.store(0, Relaxed);
    }
    thread::current().stream.try_make_room(EVENT_BYTES);
    sampling::start_timer();
}

/// False in the child of a `vfork`, which runs in its parent's memory. A confined process cannot
/// ask.
pub fn is_own_image() -> bool {
    seccomp::is_confined()
        || FORK_LOCAL.end_mask.load(Relaxed) == 0
        || FORK_LOCAL.pid.load(Relaxed) == sys::pid()
}

/// Saves what is still buffered, then writes the image's last message.
pub fn before_leaving(last: impl FnOnce(u64) -> Message<'static>) {
    if session::current().is_some() && is_own_image() {
        gpu::flush::soon();
        thread::write_name();
        mpi::end_polls();
        thread::write(&last(clock::now()));
    }
}

pub extern "C" fn before_exit() {
    let _recorder = crate::joining::Farewell::prepare();
    before_leaving(|time| {
        sampling::stop_timer();
        waits::processes::exit(time);
        Message::Exiting { time }
    });
}
