//! The kernel's perf events: one for each CPU, which all descendants inherit, with its buffer.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use longpole_spool::layout::PAGE_BYTES;
use memmap2::{MmapOptions, MmapRaw};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, CpuSet, capabilities, sched_getaffinity, sched_setaffinity};

/// The registers in a sample: all but the flags and the segments.
const REGISTER_MASK: u64 = 0xff_01ff;
const MOST_STACK_BYTES: usize = 32 << 10;
const SMALLEST_BUFFER: usize = 16 << 10;
const LARGEST_BUFFER: usize = 2 << 20;
/// Clearing more than this would make the start slow.
const ALL_BUFFERS: usize = 32 << 20;

/// The start of `struct perf_event_attr`.
#[repr(C)]
#[derive(Default)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    period: u64,
    sample_fields: u64,
    _read_format: u64,
    flags: u64,
    wakeup_bytes: u32,
    _breakpoint: u32,
    _more_config: [u64; 3],
    user_registers: u64,
    user_stack_bytes: u32,
    clock: i32,
}

mod flag {
    pub const DISABLED: u64 = 1 << 0;
    pub const INHERIT: u64 = 1 << 1;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HYPERVISOR: u64 = 1 << 6;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub const TASK: u64 = 1 << 13;
    pub const WATERMARK: u64 = 1 << 14;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_KERNEL_CALLCHAIN: u64 = 1 << 21;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCK: u64 = 1 << 25;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
}

/// The event is off in the calling thread and its threads, and comes on in a child that executes.
const OF_PROGRAMS: u64 = {
    use flag::*;
    (DISABLED | INHERIT | ENABLE_ON_EXEC)
        | (MMAP | MMAP2 | COMM | COMM_EXEC | TASK | CONTEXT_SWITCH)
};

fn kernel_flag(sees_kernel: bool) -> u64 {
    if sees_kernel { 0 } else { flag::EXCLUDE_KERNEL }
}

fn open_event(cpu: i32, period_ns: u32, buffer: usize, flags: u64) -> io::Result<OwnedFd> {
    use flag::*;
    const SOFTWARE: u32 = 1;
    const CPU_CLOCK: u64 = 0;
    const THREAD_TIME_REGISTERS_STACK: u64 = 1 << 1 | 1 << 2 | 1 << 12 | 1 << 13;
    const CLOSE_ON_EXEC: libc::c_ulong = 8;
    let attributes = Attributes {
        kind: SOFTWARE,
        size: size_of::<Attributes>() as u32,
        config: CPU_CLOCK,
        period: period_ns.into(),
        sample_fields: THREAD_TIME_REGISTERS_STACK,
        flags: flags
            | (WATERMARK | SAMPLE_ID_ALL | USE_CLOCK)
            | (EXCLUDE_HYPERVISOR | EXCLUDE_KERNEL_CALLCHAIN),
        wakeup_bytes: buffer as u32 / 2,
        user_registers: REGISTER_MASK,
        user_stack_bytes: stack_bytes(buffer, period_ns) as u32,
        clock: libc::CLOCK_BOOTTIME,
        ..Attributes::default()
    };
    // SAFETY: the attributes are as long as they say, and a descriptor that comes back is new.
    unsafe {
        match libc::syscall(libc::SYS_perf_event_open, &attributes, 0, cpu, -1, CLOSE_ON_EXEC) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor as i32)),
        }
    }
}

/// A buffer should hold an eighth of a second's samples. Waking up costs far more than a sample, so
/// we do when it is half full, and then may not get a CPU at once.
fn samples_to_hold(period_ns: u32) -> usize {
    (125_000_000 / period_ns.max(1) as usize).max(8)
}

fn stack_bytes(buffer: usize, period_ns: u32) -> usize {
    (buffer / samples_to_hold(period_ns)).clamp(4 << 10, MOST_STACK_BYTES) / 8 * 8
}

#[derive(Debug)]
pub enum PerfAccess {
    Whole,
    /// Samples that fall in the kernel are withheld.
    UserOnly,
    Denied(io::Error),
}

pub fn perf_access() -> PerfAccess {
    let attempt = |sees_kernel| {
        open_event(-1, 1_000_000_000, SMALLEST_BUFFER, OF_PROGRAMS | kernel_flag(sees_kernel))
    };
    match attempt(true) {
        Ok(_) => PerfAccess::Whole,
        Err(_) => attempt(false).map_or_else(PerfAccess::Denied, |_| PerfAccess::UserOnly),
    }
}

pub struct Cpu {
    number: usize,
    /// The program starts with it in its affinity.
    is_likely: bool,
}

/// Those to which a program could move itself. This changes the calling thread's affinity.
pub fn usable_cpus() -> Vec<Cpu> {
    let given = sched_getaffinity(None).unwrap_or_default();
    let mut all = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|number| all.set(number));
    let usable =
        sched_setaffinity(None, &all).and_then(|()| sched_getaffinity(None)).unwrap_or(given);
    let numbers = (0..CpuSet::MAX_CPU).filter(|&number| usable.is_set(number));
    numbers.map(|number| Cpu { number, is_likely: given.is_set(number) }).collect()
}

pub enum Failure {
    Denied,
    /// Of descriptors or locked memory.
    Scarce(io::Error),
}

pub struct Perf {
    pub buffers: Vec<Buffer>,
    pub sees_kernel: bool,
}

impl Perf {
    /// With `sharers`, the recorders on this host, the buffers leave the program its locked memory.
    pub fn open(cpus: &[Cpu], period_ns: u32, sharers: Option<usize>) -> Result<Self, Failure> {
        let sees_kernel = match perf_access() {
            PerfAccess::Denied(_) => return Err(Failure::Denied),
            access => matches!(access, PerfAccess::Whole),
        };
        let likely = cpus.iter().filter(|cpu| cpu.is_likely).count();
        if likely == 0 {
            return Err(Failure::Scarce(io::Error::other("the CPUs cannot be listed")));
        }
        let wanted =
            (samples_to_hold(period_ns) * MOST_STACK_BYTES).next_power_of_two().min(LARGEST_BUFFER);
        let mut bytes = wanted.min(1 << (ALL_BUFFERS / likely).ilog2());
        let size_on = |cpu: &Cpu, bytes: usize| {
            if cpu.is_likely { bytes } else { (bytes / 16).max(SMALLEST_BUFFER) }
        };
        if let Some((sharers, allowed)) = sharers.zip(spare_locked_bytes(sees_kernel)) {
            let total =
                |bytes| cpus.iter().map(|cpu| PAGE_BYTES + size_on(cpu, bytes)).sum::<usize>();
            while bytes > SMALLEST_BUFFER && total(bytes) > allowed / sharers.max(1) {
                bytes /= 2;
            }
            if total(bytes) > allowed {
                let cause = "they would take over half of the memory that may be locked";
                return Err(Failure::Scarce(io::Error::other(cause)));
            }
        }
        let flags = OF_PROGRAMS | kernel_flag(sees_kernel);
        // The user's other recorders share the limit on locked memory, so only trying tells.
        loop {
            let open =
                |cpu: &Cpu| Buffer::open(cpu.number as i32, period_ns, size_on(cpu, bytes), flags);
            match cpus.iter().map(open).collect() {
                Ok(buffers) => return Ok(Self { buffers, sees_kernel }),
                Err(cause) if bytes <= SMALLEST_BUFFER => return Err(Failure::Scarce(cause)),
                Err(_) => bytes /= 2,
            }
        }
    }

    /// For all threads that have inherited the events. That includes our own.
    pub fn turn(&self, on: bool) {
        const ENABLE: libc::Ioctl = 0x2400;
        const DISABLE: libc::Ioctl = 0x2401;
        for buffer in &self.buffers {
            // SAFETY: neither request touches memory.
            unsafe { libc::ioctl(buffer.event.as_raw_fd(), if on { ENABLE } else { DISABLE }, 0) };
        }
    }
}

/// Half of the limit that the buffers share with io_uring and `MSG_ZEROCOPY`, if one applies.
fn spare_locked_bytes(sees_kernel: bool) -> Option<usize> {
    // The root of a user namespace has the capability in vain, and is kept out of the kernel too.
    let is_exempt = sees_kernel
        && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt).map(|limit| limit as usize / 2)
}

/// A page of positions, then a ring that the kernel fills with records.
pub struct Buffer {
    event: OwnedFd,
    map: MmapRaw,
    /// For a record that wraps around.
    joined: Vec<u8>,
    sample_bytes: usize,
    /// The kernel tells of a loss only with the next record that fits.
    pub may_have_overflowed: bool,
}

impl Buffer {
    fn open(cpu: i32, period_ns: u32, bytes: usize, flags: u64) -> io::Result<Self> {
        /// Of a sample and the notice of a loss before it, all but the stack.
        const FIELD_BYTES: usize = 256;
        let event = open_event(cpu, period_ns, bytes, flags)?;
        let map = MmapOptions::new().len(PAGE_BYTES + bytes).map_raw(&event)?;
        let sample_bytes = stack_bytes(bytes, period_ns) + FIELD_BYTES;
        Ok(Self { event, map, joined: Vec::new(), sample_bytes, may_have_overflowed: false })
    }

    /// Gets only samples, from now on.
    pub fn of_this_thread(period_ns: u32) -> io::Result<Self> {
        Self::open(-1, period_ns, 8 * SMALLEST_BUFFER, flag::EXCLUDE_KERNEL)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }

    /// Hands over each new record, with its header, and frees its room.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) {
        const POSITIONS_OFFSET: usize = 1024;
        let (base, size) = (self.map.as_ptr(), self.map.len() - PAGE_BYTES);
        // SAFETY: `data_head` and `data_tail` lie there, in the mapped first page.
        let [head, tail] = unsafe { &*base.add(POSITIONS_OFFSET).cast::<[AtomicU64; 2]>() };
        let (first, end) = (tail.load(Acquire) as usize, head.load(Acquire) as usize);
        let unread = |position: usize, length: usize| {
            let offset = position % size;
            // SAFETY: this stays inside the ring, and the kernel leaves it alone until the tail moves.
            unsafe {
                std::slice::from_raw_parts(base.add(PAGE_BYTES + offset), length.min(size - offset))
            }
        };
        let mut position = first;
        while position < end {
            let &[.., low, high] = unread(position, 8) else { break };
            let length = usize::from(u16::from_le_bytes([low, high]));
            if length < 8 || length > end - position {
                break;
            }
            let record = unread(position, length);
            if record.len() == length {
                visit(record);
            } else {
                self.joined.clear();
                self.joined.extend(record);
                self.joined.extend(unread(0, length - record.len()));
                visit(&self.joined);
            }
            position += length;
        }
        tail.store(end as u64, SeqCst);
        if end > first {
            // It may have filled up while we read.
            self.may_have_overflowed =
                head.load(SeqCst) as usize - first + self.sample_bytes > size;
        }
    }
}
