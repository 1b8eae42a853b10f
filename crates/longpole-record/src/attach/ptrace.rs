//! Stops another process's threads, and has one of them call functions.

use std::io;
use std::time::{Duration, Instant};

use libc::{c_int, c_uint, user_regs_struct};

use super::process::{Memory, Process};

const STOP_PATIENCE: Duration = Duration::from_secs(10);
const CALL_PATIENCE: Duration = Duration::from_secs(120);
/// What a system call returns inside the kernel in order to be made again, unless a handler runs.
const RESTART_UNLESS_HANDLED: i64 = -514;
const XSTATE: usize = 0x202;

fn request(request: c_uint, tid: i32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: each caller passes numbers, or the address of a value of the request's type.
    match unsafe { libc::ptrace(request, tid, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn address_of<T>(value: &mut T) -> usize {
    std::ptr::from_mut(value).expose_provenance()
}

const RED_ZONE: u64 = 128;

/// Whether stopping the thread has ended a system call that would have moved all of its bytes.
pub fn has_cut_transfer(registers: &user_regs_struct) -> bool {
    let flags = registers.r10 as c_int;
    let is_whole = match registers.orig_rax as i64 {
        libc::SYS_write | libc::SYS_sendto => true,
        libc::SYS_recvfrom => flags & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL,
        _ => false,
    };
    is_whole && (1..registers.rdx as i64).contains(&(registers.rax as i64))
}

/// The registers with which it moves the rest; see [`longpole_spool::plan::Joined`].
fn resuming(old: user_regs_struct, memory: &Memory, code: u64) -> io::Result<user_regs_struct> {
    let saved = [old.rax, old.rsi, old.rdx, old.rip].map(u64::to_le_bytes);
    let rsp = old.rsp - RED_ZONE - size_of_val(&saved) as u64;
    memory.write(rsp, saved.as_flattened())?;
    let (rsi, rdx) = (old.rsi + old.rax, old.rdx - old.rax);
    Ok(user_regs_struct { rip: code, rsp, rsi, rdx, rax: old.orig_rax, orig_rax: u64::MAX, ..old })
}

/// A thread that we trace. It goes on when this is dropped.
pub struct Thread {
    pub tid: i32,
    /// It was about to get this signal.
    signal: c_int,
}

impl Drop for Thread {
    fn drop(&mut self) {
        let _ = request(libc::PTRACE_DETACH, self.tid, 0, self.signal as usize);
    }
}

impl Thread {
    /// Asks it to stop. `None` if it has ended.
    fn interrupt(pid: u32, tid: i32) -> io::Result<Option<Self>> {
        let is_alive = || {
            let status = crate::procfs::text_of(format!("/proc/{pid}/task/{tid}/status"));
            status.split_once("\nState:\t").is_some_and(|(_, state)| !state.starts_with(['Z', 'X']))
        };
        match request(libc::PTRACE_SEIZE, tid, 0, 0) {
            Err(cause) => is_alive().then_some(cause).map_or(Ok(None), Err),
            Ok(()) => {
                let _ = request(libc::PTRACE_INTERRUPT, tid, 0, 0);
                Ok(Some(Self { tid, signal: 0 }))
            }
        }
    }

    /// Returns false if it has ended.
    fn wait(&mut self, patience: Duration) -> io::Result<bool> {
        let (began, mut status) = (Instant::now(), 0);
        loop {
            // SAFETY: it only writes the status.
            match unsafe { libc::waitpid(self.tid, &mut status, libc::__WALL | libc::WNOHANG) } {
                0 if began.elapsed() > patience => return Err(io::ErrorKind::TimedOut.into()),
                0 => std::thread::sleep((began.elapsed() / 8).min(Duration::from_millis(5))),
                -1 => return Ok(false),
                _ => {
                    self.signal = if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
                    return Ok(libc::WIFSTOPPED(status));
                }
            }
        }
    }

    /// `None` if it has ended.
    fn stopped(mut self) -> io::Result<Option<(Self, user_regs_struct)>> {
        if !self.wait(STOP_PATIENCE)? {
            return Ok(None);
        }
        let Ok(mut registers) = self.registers() else { return Ok(None) };
        // Calls such as `epoll_wait` fail when stopped, which a program with no handlers may not expect.
        if (registers.orig_rax as i64) >= 0
            && registers.rax as i64 == -i64::from(libc::EINTR)
            && registers.orig_rax != libc::SYS_close as u64
        {
            registers.rax = RESTART_UNLESS_HANDLED as u64;
            self.set_registers(registers)?;
        }
        Ok(Some((self, registers)))
    }

    pub fn stop(pid: u32, tid: i32) -> io::Result<Option<(Self, user_regs_struct)>> {
        Self::interrupt(pid, tid)?.map_or(Ok(None), Self::stopped)
    }

    pub fn stop_all(process: &Process) -> io::Result<Vec<(Self, user_regs_struct)>> {
        let (mut all, mut seen) = (Vec::new(), std::collections::HashSet::new());
        loop {
            let new = Vec::from_iter(process.threads().into_iter().filter(|&tid| seen.insert(tid)));
            if new.is_empty() {
                return Ok(all);
            }
            // Each is waited for even after a failure, since only a stopped thread can be let go.
            let asked =
                Vec::from_iter(new.into_iter().map(|tid| Self::interrupt(process.pid, tid)));
            let stopped =
                asked.into_iter().rev().map(|thread| thread?.map_or(Ok(None), Self::stopped));
            for thread in Vec::from_iter(stopped) {
                all.extend(thread?);
            }
        }
    }

    pub fn has_signal(&self) -> bool {
        self.signal != 0
    }

    pub fn resume_transfer(
        &self,
        registers: user_regs_struct,
        memory: &Memory,
        code: u64,
    ) -> io::Result<()> {
        match has_cut_transfer(&registers) && !self.has_signal() {
            true => self.set_registers(resuming(registers, memory, code)?),
            false => Ok(()),
        }
    }

    fn registers(&self) -> io::Result<user_regs_struct> {
        // SAFETY: they are all integers.
        let mut registers = unsafe { std::mem::zeroed() };
        request(libc::PTRACE_GETREGS, self.tid, 0, address_of::<user_regs_struct>(&mut registers))
            .map(|()| registers)
    }

    fn set_registers(&self, mut registers: user_regs_struct) -> io::Result<()> {
        request(libc::PTRACE_SETREGS, self.tid, 0, address_of(&mut registers))
    }

    fn transfer_vectors(&self, direction: c_uint, state: &mut Vec<u8>) -> io::Result<()> {
        let mut place = libc::iovec { iov_base: state.as_mut_ptr().cast(), iov_len: state.len() };
        request(direction, self.tid, XSTATE, address_of(&mut place))?;
        state.truncate(place.iov_len);
        Ok(())
    }
}

/// A thread that works for us. When this is dropped, it is as it was.
pub struct Borrowed<'a> {
    thread: Thread,
    memory: &'a Memory,
    registers: user_regs_struct,
    vectors: Vec<u8>,
    mask: u64,
    /// What lies above is in use.
    stack: u64,
}

impl<'a> Borrowed<'a> {
    pub fn new(
        thread: Thread,
        registers: user_regs_struct,
        memory: &'a Memory,
    ) -> io::Result<Self> {
        let (mut vectors, mut mask) = (vec![0; 1 << 16], 0);
        thread.transfer_vectors(libc::PTRACE_GETREGSET, &mut vectors)?;
        request(libc::PTRACE_GETSIGMASK, thread.tid, 8, address_of::<u64>(&mut mask))?;
        // The fault that ends each call would reset a handler whose signal is blocked.
        request(
            libc::PTRACE_SETSIGMASK,
            thread.tid,
            8,
            address_of(&mut !(1u64 << (libc::SIGSEGV - 1))),
        )?;
        Ok(Self { thread, memory, registers, vectors, mask, stack: registers.rsp - RED_ZONE })
    }

    /// To be called after the last call.
    pub fn resume_transfer(&mut self, code: u64) -> io::Result<()> {
        if has_cut_transfer(&self.registers) {
            self.registers = resuming(self.registers, self.memory, code)?;
        }
        Ok(())
    }

    /// Puts a C string on its stack.
    pub fn push_text(&mut self, text: &[u8]) -> io::Result<u64> {
        self.stack -= text.len() as u64 + 1;
        self.memory.write(self.stack, &[text, &[0]].concat()).map(|()| self.stack)
    }

    /// The function returns to address 0, whose fault tells us.
    pub fn call(&mut self, function: u64, [rdi, rsi]: [u64; 2]) -> io::Result<u64> {
        const DIRECTION_FLAG: u64 = 1 << 10;
        let (tid, rsp, eflags) =
            (self.thread.tid, (self.stack & !15) - 8, self.registers.eflags & !DIRECTION_FLAG);
        self.memory.write(rsp, &[0; 8])?;
        let entry = user_regs_struct {
            rip: function,
            rdi,
            rsi,
            rsp,
            eflags,
            rax: 0,
            orig_rax: u64::MAX,
            ..self.registers
        };
        self.thread.set_registers(entry)?;
        loop {
            request(libc::PTRACE_CONT, tid, 0, std::mem::take(&mut self.thread.signal) as usize)?;
            let is_alive = self.thread.wait(CALL_PATIENCE).inspect_err(|_| {
                let _ =
                    (request(libc::PTRACE_INTERRUPT, tid, 0, 0), self.thread.wait(STOP_PATIENCE));
            })?;
            let registers =
                is_alive.then(|| self.thread.registers()).ok_or(io::Error::other("it ended"))??;
            if [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL].contains(&self.thread.signal) {
                self.thread.signal = 0;
                return (registers.rip == 0)
                    .then_some(registers.rax)
                    .ok_or(io::Error::other("loading the runtime faulted"));
            }
        }
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        let _ = self.thread.set_registers(self.registers);
        let _ = self.thread.transfer_vectors(libc::PTRACE_SETREGSET, &mut self.vectors);
        let _ = request(libc::PTRACE_SETSIGMASK, self.thread.tid, 8, address_of(&mut self.mask));
    }
}
