//! System calls made directly: libc's wrappers would set `errno`, and may themselves be traced.

use std::arch::asm;
use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use longpole_spool::layout::PAGE_BYTES;

pub const READ: usize = 1;
pub const WRITE: usize = 2;
pub const EXECUTE: usize = 4;

pub const MAP_SHARED: usize = 0x1;
pub const MAP_PRIVATE: usize = 0x2;
const MAP_ANONYMOUS: usize = 0x20;
const MAP_FIXED_NOREPLACE: usize = 0x10_0000;

pub const MADV_DONTDUMP: usize = 16;
pub const MADV_WIPEONFORK: usize = 18;
pub const MADV_POPULATE_WRITE: usize = 23;
pub const THREAD_CPU_CLOCK: usize = 3;

const EPERM: i32 = 1;
pub const ENOENT: i32 = 2;
const EWOULDBLOCK: i32 = 11;
pub const EINVAL: i32 = 22;
const ETIMEDOUT: i32 = 110;

/// A value, or an `errno`.
pub type Outcome<T = usize> = Result<T, i32>;

/// # Safety
/// The arguments must suit the call.
pub unsafe fn syscall<const N: usize>(number: usize, given: [usize; N]) -> Outcome {
    if !crate::seccomp::permits(number) {
        return Err(EPERM);
    }
    let argument = |index: usize| given.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: the kernel's calling convention; the caller vouches for the effects.
    unsafe {
        asm!("syscall", inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            out("rcx") _, out("r11") _, options(nostack));
    }
    if (-4095..0).contains(&result) { Err(-result as i32) } else { Ok(result as usize) }
}

/// A confined process gets an id that nothing has, and that does not stand for "none" either.
fn identity(number: usize) -> u32 {
    // SAFETY: these calls take no arguments and change nothing.
    unsafe { syscall(number, []) }.map_or(u32::MAX, |id| id as u32)
}

pub fn pid() -> u32 {
    identity(39)
}

pub fn parent_pid() -> u32 {
    identity(110)
}

pub fn tid() -> u32 {
    identity(186)
}

pub fn yield_cpu() {
    identity(24);
}

pub fn exit_process(status: i32) -> ! {
    loop {
        // SAFETY: `exit_group` does not return.
        let _ = unsafe { syscall(231, [status as usize]) };
    }
}

/// Runs the program that is the first of `arguments`, or returns the `errno`.
///
/// # Safety
/// Both must be arrays of C strings that end with a null.
pub unsafe fn execute(arguments: &[*const c_char], variables: &[*const c_char]) -> i32 {
    let program = arguments.first().map_or(0, |&path| path as usize);
    // SAFETY: passed on to the caller.
    unsafe { syscall(59, [program, arguments.as_ptr() as usize, variables.as_ptr() as usize]) }
        .err()
        .unwrap_or(0)
}

pub fn signal_this_thread(signal: i32) {
    // SAFETY: `tgkill` touches no memory.
    let _ = unsafe { syscall(234, [pid() as usize, tid() as usize, signal as usize]) };
}

fn clock_ns(clock: usize) -> u64 {
    let mut time = [0u64; 2];
    // SAFETY: `clock_gettime` fills in the two words.
    let _ = unsafe { syscall(228, [clock, time.as_mut_ptr() as usize]) };
    time[0] * 1_000_000_000 + time[1]
}

pub fn boot_time_ns() -> u64 {
    clock_ns(crate::clock::BOOTTIME)
}

pub fn thread_cpu_ns() -> u64 {
    clock_ns(THREAD_CPU_CLOCK)
}

/// How often the calling thread has given up its processor to wait.
pub fn thread_blockings() -> u64 {
    const RUSAGE_THREAD: usize = 1;
    const VOLUNTARY_SWITCHES: usize = 16;
    let mut usage = [0u64; 18];
    // SAFETY: `struct rusage` is 18 words long.
    let _ = unsafe { syscall(98, [RUSAGE_THREAD, usage.as_mut_ptr() as usize]) };
    usage[VOLUNTARY_SWITCHES]
}

#[derive(Clone, Copy)]
pub struct ThreadUsage {
    pub cpu_ns: u64,
    pub blockings: u64,
}

pub fn thread_usage() -> ThreadUsage {
    ThreadUsage { cpu_ns: thread_cpu_ns(), blockings: thread_blockings() }
}

/// The calling thread's name, padded with NULs.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: `prctl(PR_GET_NAME)` writes at most 16 bytes.
    let _ = unsafe { syscall(157, [16, name.as_mut_ptr() as usize]) };
    name
}

pub fn name_thread(name: &CStr) {
    // SAFETY: `prctl(PR_SET_NAME)` only reads the name.
    let _ = unsafe { syscall(157, [15, name.as_ptr() as usize]) };
}

pub fn write_to_stderr(text: &[u8]) {
    // SAFETY: `write` only reads the slice.
    let _ = unsafe { syscall(1, [2, text.as_ptr() as usize, text.len()]) };
}

pub struct Status {
    pub inode: u64,
    pub links: u64,
}

pub fn status(path: &CStr) -> Outcome<Status> {
    let mut stat = [0u64; 18];
    // SAFETY: `struct stat` is 18 words long.
    unsafe { syscall(4, [path.as_ptr() as usize, stat.as_mut_ptr() as usize]) }?;
    Ok(Status { inode: stat[1], links: stat[2] })
}

pub fn position_of(descriptor: i32) -> Outcome {
    const SEEK_CUR: usize = 1;
    // SAFETY: this `lseek` changes nothing.
    unsafe { syscall(8, [descriptor as usize, 0, SEEK_CUR]) }
}

pub struct Node {
    pub mode: u16,
    pub inode: u64,
    /// Of the device that a special file stands for.
    pub major: u32,
}

/// Unlike `fstat`, which is the last resort, this has a network file system flush and ask nothing.
pub fn node_of(descriptor: i32) -> Outcome<Node> {
    const EMPTY_PATH_DONT_SYNC: usize = 0x5000;
    const TYPE_AND_INODE: usize = 0x101;
    let mut words = [0u64; 32];
    let (file, path, out) =
        (descriptor as usize, c"".as_ptr() as usize, words.as_mut_ptr() as usize);
    // SAFETY: `struct statx` is 32 words long, and `struct stat` 18.
    unsafe {
        if syscall(332, [file, path, EMPTY_PATH_DONT_SYNC, TYPE_AND_INODE, out]).is_ok() {
            return Ok(Node {
                mode: (words[3] >> 32) as u16,
                inode: words[4],
                major: words[16] as u32,
            });
        }
        syscall(5, [file, out])?;
    }
    Ok(Node { mode: words[3] as u16, inode: words[1], major: words[5] as u32 >> 8 })
}

pub fn read_link(path: &CStr) -> Outcome<Vec<u8>> {
    let mut target = vec![0; PAGE_BYTES];
    // SAFETY: `readlink` writes at most the given length.
    let length =
        unsafe { syscall(89, [path.as_ptr() as usize, target.as_mut_ptr() as usize, PAGE_BYTES]) }?;
    target.truncate(length);
    Ok(target)
}

/// The first megabyte of a file.
pub fn read_file(path: &CStr) -> Outcome<Vec<u8>> {
    let (file, mut text, mut piece) = (File::open(path, false)?, Vec::new(), [0; 4096]);
    while text.len() < 1 << 20
        && let length @ 1.. = file.read_at(&mut piece, text.len())?
    {
        text.extend_from_slice(&piece[..length]);
    }
    Ok(text)
}

/// A descriptor that is closed again before the program could notice it.
pub struct File(usize);

impl File {
    pub fn open(path: &CStr, writable: bool) -> Outcome<Self> {
        const O_RDWR: usize = 2;
        const O_CLOEXEC: usize = 0x8_0000;
        let flags = O_CLOEXEC | if writable { O_RDWR } else { 0 };
        // SAFETY: `open` only reads the path.
        unsafe { syscall(2, [path.as_ptr() as usize, flags]) }.map(Self)
    }

    pub fn length(&self) -> Outcome {
        const SEEK_END: usize = 2;
        // SAFETY: `lseek` touches no memory.
        unsafe { syscall(8, [self.0, 0, SEEK_END]) }
    }

    pub fn read_at(&self, buffer: &mut [u8], position: usize) -> Outcome {
        // SAFETY: `pread` writes at most the given length.
        unsafe { syscall(17, [self.0, buffer.as_mut_ptr() as usize, buffer.len(), position]) }
    }

    /// The file's absolute path, with links resolved.
    pub fn path(&self) -> Outcome<Vec<u8>> {
        let link = format!("/proc/self/fd/{}\0", self.0);
        read_link(CStr::from_bytes_with_nul(link.as_bytes()).map_err(|_| ENOENT)?)
    }

    pub fn is_locked(&self) -> bool {
        const LOCK_SH_NB: usize = 1 | 4;
        // SAFETY: `flock` touches no memory. Closing the file gives up a lock that we get.
        unsafe { syscall(73, [self.0, LOCK_SH_NB]) == Err(EWOULDBLOCK) }
    }

    pub fn map(&self, protection: usize, flags: usize) -> Outcome<Mapping> {
        Mapping::new(0, self.length()?, protection, flags, self.0)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { syscall(3, [self.0]) };
    }
}

/// Memory that is unmapped when dropped.
pub struct Mapping {
    pub address: usize,
    pub length: usize,
}

impl Mapping {
    fn new(
        at: usize,
        length: usize,
        protection: usize,
        flags: usize,
        file: usize,
    ) -> Outcome<Self> {
        // SAFETY: no caller passes `MAP_FIXED`, so nothing is replaced.
        let address = unsafe { syscall(9, [at, length, protection, flags, file, 0]) }?;
        Ok(Self { address, length })
    }

    pub fn anonymous(length: usize) -> Outcome<Self> {
        Self::new(0, length, READ | WRITE, MAP_PRIVATE | MAP_ANONYMOUS, usize::MAX)
    }

    /// For memory of which little will be touched.
    pub fn unreserved(length: usize) -> Outcome<Self> {
        const MAP_NORESERVE: usize = 0x4000;
        Self::new(0, length, READ | WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, usize::MAX)
    }

    /// Old kernels take the address as a hint only.
    pub fn anonymous_at(address: usize, length: usize) -> Outcome<Self> {
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
        Self::new(address, length, READ | WRITE, flags, usize::MAX)
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: all of our mappings are readable.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, self.length) }
    }

    /// For anonymous memory that has not been made executable yet.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: such memory is writable, and ours alone.
        unsafe { std::slice::from_raw_parts_mut(self.address as *mut u8, self.length) }
    }

    pub fn make_executable(&self) -> Outcome {
        // SAFETY: the memory is ours.
        unsafe { protect(self.address, self.length, READ | EXECUTE) }
    }

    /// Keeps the memory for good.
    pub fn leak(self) -> usize {
        std::mem::ManuallyDrop::new(self).address
    }

    /// Puts this memory in place of what is at `target`, in one step.
    ///
    /// # Safety
    /// Whoever uses the target must be content with the new bytes.
    pub unsafe fn move_to(self, target: usize) -> Outcome {
        const MAYMOVE_FIXED: usize = 1 | 2;
        // SAFETY: the source is ours, and the caller vouches for the target.
        unsafe { syscall(25, [self.address, self.length, self.length, MAYMOVE_FIXED, target]) }?;
        Ok(self.leak())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and borrows of it have ended.
        let _ = unsafe { syscall(11, [self.address, self.length]) };
    }
}

/// Sets the protection of all pages that the range touches.
///
/// # Safety
/// No access that is still needed may be taken away.
pub unsafe fn protect(address: usize, length: usize, protection: usize) -> Outcome {
    let start = address & !(PAGE_BYTES - 1);
    // SAFETY: passed on to the caller.
    unsafe { syscall(10, [start, address + length - start, protection]) }
}

/// Whether the word at that address can be read.
pub fn is_readable(address: usize) -> bool {
    const NO_SUCH_CHANGE: usize = 99;
    // SAFETY: `rt_sigprocmask` reads the mask before it refuses the change, and does nothing else.
    unsafe { syscall(14, [NO_SUCH_CHANGE, address, 0, 8]) == Err(EINVAL) }
}

/// A hint; kernels that do not know it refuse it.
///
/// # Safety
/// The range must be ours, and fit for the advice.
pub unsafe fn advise(address: usize, length: usize, advice: usize) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { syscall(28, [address, length, advice]) };
}

/// Sleeps while `word` is `expected`. Returns true if the time ran out.
pub fn wait_timed_out(word: &AtomicU32, expected: u32, timeout: Duration) -> bool {
    let time = [timeout.as_secs(), timeout.subsec_nanos().into()];
    // SAFETY: `FUTEX_WAIT` only reads the word and the time.
    let result = unsafe {
        syscall(202, [word.as_ptr() as usize, 0, expected as usize, time.as_ptr() as usize])
    };
    result == Err(ETIMEDOUT)
}

pub fn sleep(time: Duration) {
    wait_timed_out(&AtomicU32::new(0), 0, time);
}

pub fn wake_all(word: &AtomicU32) {
    // SAFETY: `FUTEX_WAKE` touches no memory.
    let _ = unsafe { syscall(202, [word.as_ptr() as usize, 1, i32::MAX as usize]) };
}

/// SIGILL, SIGTRAP, SIGBUS, SIGFPE, SIGSEGV and SIGSYS.
pub const FAULT_SIGNALS: u64 = 1 << 3 | 1 << 4 | 1 << 6 | 1 << 7 | 1 << 10 | 1 << 30;

/// Holds back signals from this thread until dropped. Faults still reach their handlers.
pub struct SignalsBlocked(u64);

impl SignalsBlocked {
    pub fn new() -> Self {
        const SIG_BLOCK: usize = 0;
        Self(Self::change(SIG_BLOCK, !FAULT_SIGNALS))
    }

    fn change(how: usize, mask: u64) -> u64 {
        let mut old = 0u64;
        // SAFETY: `rt_sigprocmask` reads one word and writes one.
        let _ = unsafe { syscall(14, [how, &raw const mask as usize, &raw mut old as usize, 8]) };
        old
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        const SIG_SETMASK: usize = 2;
        Self::change(SIG_SETMASK, self.0);
    }
}

/// # Safety
/// `text` must be null, or a C string that lasts for `'a`.
pub unsafe fn c_bytes<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: passed on to the caller.
    if text.is_null() { &[] } else { unsafe { CStr::from_ptr(text) }.to_bytes() }
}

/// Empty if there is a NUL in it.
pub fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes).unwrap_or_default()
}

unsafe extern "C" {
    pub safe static __libc_stack_end: usize;
    pub safe fn getauxval(key: usize) -> usize;
    pub safe fn pthread_self() -> usize;
    pub fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
}
