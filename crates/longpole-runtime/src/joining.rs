//! Joins a recording in a process that is running already: because `longpole instrument -p` has
//! attached, or because `dlopen` is loading an instrumented library.
//!
//! We were not preloaded then, so nothing is interposed, and only functions are recorded.

use std::arch::naked_asm;
use std::collections::BTreeMap;
use std::mem::offset_of;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use longpole_spool::SPOOL_FILE;
use longpole_spool::plan::Joined;
use longpole_spool::wire::Wire;

use crate::loader::{self, Module, Moment};
use crate::stream::Stream;
use crate::sys::{self, File};
use crate::{clock, environment, functions, process, session, thread};

/// See [`longpole_spool::plan::JOINED_SYMBOL`].
#[cfg_attr(longpole_injected, unsafe(export_name = "longpole_joined"))]
pub static JOINED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
/// The process that a recorder in the background works for.
static AWAITING_PID: AtomicU32 = AtomicU32::new(0);

/// What outlasts one attachment.
struct Kept {
    thunks: BTreeMap<Vec<u8>, &'static [u8]>,
    joined: Vec<u8>,
}

pub fn join(folder: &[u8], is_attached: bool) {
    static KEPT: Mutex<Kept> = Mutex::new(Kept { thunks: BTreeMap::new(), joined: Vec::new() });
    let Ok(mut kept) = KEPT.try_lock() else { return };
    let failure = connect(folder).err().unwrap_or_default();
    if !is_attached {
        if failure.is_empty() {
            AWAITING_PID.store(sys::pid(), Relaxed);
            loader::follow(Moment::Later);
        }
        return;
    }
    let mut modules = if failure.is_empty() { loader::modules() } else { Vec::new() };
    modules.iter().for_each(|module| module.announce(clock::now()));
    modules.retain(Module::is_the_programs);
    if failure.is_empty() && functions::forget_muted() {
        kept.thunks.clear();
    }
    let edits = functions::plan_edits(&modules, &mut kept.thunks);
    let stream = thread::distance_below_thread_pointer();
    let joined = Joined {
        failure: failure.as_bytes(),
        stale_words: [offset_of!(Stream, end), offset_of!(Stream, skip)]
            .map(|at| (stream - at) as u64)
            .into(),
        resume_transfer: (resume_transfer as *const ()).addr() as u64,
        edits: edits.iter().map(|edit| edit.live()).collect(),
    };
    kept.joined = joined.to_bytes();
    JOINED[0].store(kept.joined.as_ptr().addr(), Relaxed);
    JOINED[1].store(kept.joined.len(), Relaxed);
}

/// See [`Joined::resume_transfer`].
#[unsafe(naked)]
unsafe extern "C" fn resume_transfer() {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 160",
        ".cfi_offset rip, -136",
        "syscall",
        "xor edx, edx",
        "test rax, rax",
        "cmovs rax, rdx",
        "add rax, [rsp]",
        "mov rsi, [rsp + 8]",
        "mov rdx, [rsp + 16]",
        "add rsp, 24",
        ".cfi_def_cfa_offset 136",
        "ret 128",
        ".cfi_endproc",
    )
}

fn connect(folder: &[u8]) -> Result<(), &'static str> {
    if let Some(earlier) = session::current() {
        if !earlier.has_stopped() && !earlier.recorder_has_died() {
            return Err("it is being recorded already");
        }
        earlier.retire();
    }
    let session = session::connect(folder).map_err(|_| "it cannot open longpole's spool")?;
    clock::configure(session.spool.settings());
    let stream = &thread::current().stream;
    stream.forget();
    stream.skip.set(0);
    let [arguments, variables] = [c"/proc/self/cmdline", c"/proc/self/environ"]
        .map(|path| sys::read_file(path).unwrap_or_default());
    let variable = |name: &str| {
        variables.split(|&byte| byte == 0).find_map(|entry| environment::value_of(entry, name))
    };
    process::begin(
        session,
        clock::now(),
        arguments.strip_suffix(&[0]).unwrap_or(&arguments),
        variable,
    );
    Ok(())
}

/// When dropped, waits for a recorder in the background, so that the recording is whole once the
/// program has ended.
pub struct Farewell(File);

impl Farewell {
    /// The recorder may remove the file as soon as it hears of our end.
    pub fn prepare() -> Option<Self> {
        let pid = AWAITING_PID.load(Relaxed);
        (pid != 0 && pid == sys::pid()).then_some(())?;
        session::current()?.open(SPOOL_FILE).ok().map(Self)
    }
}

impl Drop for Farewell {
    fn drop(&mut self) {
        const STEP: Duration = Duration::from_millis(5);
        const MOST_STEPS: usize = 12_000;
        session::current().inspect(|session| session.wake_recorder());
        for _ in (0..MOST_STEPS).take_while(|_| self.0.is_locked()) {
            sys::sleep(STEP);
        }
    }
}
