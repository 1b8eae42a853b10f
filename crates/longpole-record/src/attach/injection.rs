//! Has one of a process's threads load the runtime, and join the recording.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use libc::user_regs_struct;
use longpole_patch::symbol_address;
use longpole_spool::plan::{JOIN_SYMBOL, JOINED_SYMBOL, Joined};
use longpole_spool::wire::Wire;

use super::process::{Memory, Process};
use super::ptrace::{Borrowed, Thread, has_cut_transfer};
use crate::procfs::{is_running, path_of};

const SEARCH: Duration = Duration::from_secs(10);

/// Where the functions are that it takes.
pub struct Addresses {
    pub dlopen: u64,
    pub flags: u64,
    errno_location: u64,
    dlerror: Option<u64>,
    /// These two are in the runtime.
    pub join: u64,
    joined: u64,
}

impl Addresses {
    pub fn find(process: &Process, runtime: &[u8]) -> Result<Self, String> {
        const FROM_DLOPEN: u64 = 1 << 31;
        let ((libc, base), now) = (process.libc()?, libc::RTLD_NOW as u64);
        let in_libc = |name| Some(base + symbol_address(&libc, name)?);
        let all = || {
            // Before 2.34, `dlopen` is in a library that may not be loaded.
            let (dlopen, flags) = in_libc("dlopen")
                .zip(Some(now))
                .or(in_libc("__libc_dlopen_mode").zip(Some(now | FROM_DLOPEN)))?;
            Some(Self {
                dlopen,
                flags,
                errno_location: in_libc("__errno_location")?,
                dlerror: in_libc("dlerror"),
                join: symbol_address(runtime, JOIN_SYMBOL)?,
                joined: symbol_address(runtime, JOINED_SYMBOL)?,
            })
        };
        all().ok_or("its libc has no dlopen".into())
    }

    /// The encoded [`longpole_spool::plan::Joined`] of a runtime that begins at `base`.
    pub fn read_joined(&self, memory: &Memory, base: u64) -> io::Result<Vec<u8>> {
        const MOST_BYTES: u64 = 1 << 30;
        let (address, length) =
            (memory.word(base + self.joined)?, memory.word(base + self.joined + 8)?);
        memory.read(address, length.min(MOST_BYTES) as usize)
    }

    /// Returns what the runtime leaves to us. The other threads run on meanwhile.
    pub fn join(
        &self,
        process: &Process,
        runtime: &Path,
        spool_folder: &Path,
    ) -> io::Result<Vec<u8>> {
        let memory = process.memory()?;
        let (thread, registers) = find_thread(process)?;
        let mut thread = Borrowed::new(thread, registers, &memory)?;
        let errno = thread.call(self.errno_location, [0, 0])?;
        let its_errno = memory.read(errno, 4)?;
        let [runtime, folder] =
            [runtime, spool_folder].map(|path| thread.push_text(path.as_os_str().as_bytes()));
        let handle = thread.call(self.dlopen, [runtime?, self.flags])?;
        let outcome = match handle {
            0 => Err(io::Error::other(format!(
                "it cannot load the runtime: {}",
                self.why_not(&mut thread, &memory).unwrap_or_default()
            ))),
            // A handle begins with its library's base.
            _ => memory.word(handle).and_then(|base| {
                thread.call(base + self.join, [folder?, 1])?;
                let joined = self.read_joined(&memory, base)?;
                Joined::decode(&mut &joined[..])
                    .map(|it| thread.resume_transfer(it.resume_transfer))
                    .transpose()?;
                Ok(joined)
            }),
        };
        memory.write(errno, &its_errno).and(outcome)
    }

    fn why_not(&self, thread: &mut Borrowed, memory: &Memory) -> Option<String> {
        let text = thread.call(self.dlerror?, [0, 0]).ok()?;
        let bytes = (text..text + 1000)
            .map_while(|at| memory.read(at, 1).ok()?.pop().filter(|&byte| byte != 0));
        Some(String::from_utf8_lossy(&Vec::from_iter(bytes)).into())
    }
}

/// Stops a thread at a point where it holds none of the locks that `dlopen` takes.
fn find_thread(process: &Process) -> io::Result<(Thread, user_regs_struct)> {
    let program = path_of(process.pid, "exe");
    let has_own_malloc =
        fs::read(&program).is_ok_and(|file| symbol_address(&file, "malloc").is_some());
    let allocator = fs::read_link(program).ok().filter(|_| has_own_malloc);
    let began = Instant::now();
    while began.elapsed() < SEARCH && is_running(process.pid) {
        let process = Process::read(process.pid)?;
        for tid in process.threads() {
            let stopped = Thread::stop(process.pid, tid)?;
            let is_fit = |(thread, registers): &(Thread, _)| {
                !thread.has_signal() && is_at_rest(&process, registers, allocator.as_deref())
            };
            if let Some(found) = stopped.filter(is_fit) {
                return Ok(found);
            }
        }
        std::thread::sleep(Duration::from_micros(300));
    }
    Err(io::Error::other(
        "none of its threads left libc and its allocator, or began to wait. Try again, or start it under longpole",
    ))
}

fn is_at_rest(process: &Process, registers: &user_regs_struct, allocator: Option<&Path>) -> bool {
    const STACK_NEEDED: u64 = 48 << 10;
    const SYSTEM: [&str; 5] = ["libc.so", "libc-2.", "libpthread", "libdl", "ld-"];
    // glibc puts a thread's own data at the top of its stack. A fiber's stack may be small.
    let has_room = process.holding(registers.rsp).is_some_and(|stack| {
        stack.path == Path::new("[stack]")
            || (stack.range.contains(&registers.fs_base)
                && registers.rsp - stack.range.start > STACK_NEEDED)
    });
    let was_waiting =
        (registers.orig_rax as i64) >= 0 && (-516..=-512).contains(&(registers.rax as i64));
    // That is how glibc waits for a lock, which may be one of `malloc`'s.
    let wants_a_lock = registers.orig_rax == libc::SYS_futex as u64
        && registers.rsi & 0x7f == 0
        && registers.rdx as u32 == 2;
    let is_in_own_code = process.holding(registers.rip).is_some_and(|code| {
        !(SYSTEM.iter().any(|start| code.name().starts_with(start))
            || code.name().contains("malloc")
            || allocator == Some(&code.path)
            || crate::Cache::is_runtime(&code.path))
    });
    has_room && (is_in_own_code || has_cut_transfer(registers) || (was_waiting && !wants_a_lock))
}
