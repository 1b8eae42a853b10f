//! The symbols of libc that we stand in front of. Each has the contract of its namesake.
#![allow(clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

use std::arch::naked_asm;

use longpole_spool::waits::Call;

use super::original::{self, Invocation, ORIGINALS};
use super::{conditions, futexes, io, mutexes, other_locks, polls, processes, semaphores, threads};
use crate::exports::export;
use crate::seccomp;

/// For each handler, the calls that go to it.
macro_rules! route {
    ($($handler:path { $($name:ident($($argument:ident),*))* })*) => {$($(
        export! {
            fn $name($($argument: usize),*) -> isize {
                $handler(Invocation::new(Call::$name, [$($argument),*]))
            }
        }
    )*)*};
}

#[inline(always)]
fn pass_on<const N: usize>(invocation: Invocation<N>) -> isize {
    invocation.forward()
}

route! {
    threads::create_c11 { thrd_create(handle, routine, argument) }
    threads::join {
        pthread_join(handle, result)
        pthread_tryjoin_np(handle, result)
        pthread_timedjoin_np(handle, result, deadline)
        pthread_clockjoin_np(handle, result, clock, deadline)
        thrd_join(handle, result)
    }

    processes::fork { fork() }
    processes::popen { popen(command, mode) }
    processes::wait_for_shell { system(command) pclose(file) }
    processes::wait {
        wait(status)
        waitpid(pid, status, options)
        wait3(status, options, usage)
        wait4(pid, status, options, usage)
    }
    processes::waitid { waitid(kind, id, information, options) }

    mutexes::lock {
        pthread_mutex_lock(mutex)
        pthread_mutex_timedlock(mutex, deadline)
        pthread_mutex_clocklock(mutex, clock, deadline)
        mtx_lock(mutex)
        mtx_timedlock(mutex, deadline)
    }
    mutexes::unlock { pthread_mutex_unlock(mutex) mtx_unlock(mutex) }
    other_locks::lock_to_read {
        pthread_rwlock_rdlock(lock)
        pthread_rwlock_timedrdlock(lock, deadline)
        pthread_rwlock_clockrdlock(lock, clock, deadline)
    }
    other_locks::lock_to_write {
        pthread_rwlock_wrlock(lock)
        pthread_rwlock_timedwrlock(lock, deadline)
        pthread_rwlock_clockwrlock(lock, clock, deadline)
    }
    other_locks::unlock { pthread_rwlock_unlock(lock) }
    other_locks::spin_lock { pthread_spin_lock(lock) }
    other_locks::spin_unlock { pthread_spin_unlock(lock) }

    // Our symbols also take the place of the versions for an older layout. With these two, all
    // calls on such a condition go to the current ones.
    pass_on { pthread_cond_init(condition, attributes) pthread_cond_destroy(condition) }
    conditions::wait {
        pthread_cond_wait(condition, mutex)
        pthread_cond_timedwait(condition, mutex, deadline)
        pthread_cond_clockwait(condition, mutex, clock, deadline)
        cnd_wait(condition, mutex)
        cnd_timedwait(condition, mutex, deadline)
    }
    conditions::signal {
        pthread_cond_signal(condition)
        pthread_cond_broadcast(condition)
        cnd_signal(condition)
        cnd_broadcast(condition)
    }
    semaphores::wait {
        sem_wait(semaphore)
        sem_timedwait(semaphore, deadline)
        sem_clockwait(semaphore, clock, deadline)
    }
    semaphores::post { sem_post(semaphore) }
    semaphores::close { sem_close(semaphore) }
    semaphores::wait_at_barrier { pthread_barrier_wait(barrier) }

    polls::sleep {
        sleep(seconds)
        usleep(microseconds)
        nanosleep(time, left)
        clock_nanosleep(clock, flags, time, left)
        thrd_sleep(time, left)
    }
    polls::wait_for_signal {
        pause()
        sigsuspend(mask)
        sigwait(set, signal)
        sigwaitinfo(set, information)
        sigtimedwait(set, information, timeout)
    }
    polls::poll { poll(list, count, timeout) __poll_chk(list, count, timeout, room) }
    polls::ppoll {
        ppoll(list, count, timeout, mask)
        __ppoll_chk(list, count, timeout, mask, room)
    }
    polls::select {
        select(count, reading, writing, failing, timeout)
        pselect(count, reading, writing, failing, timeout, mask)
    }
    polls::epoll {
        epoll_wait(file, events, count, timeout)
        epoll_pwait(file, events, count, timeout, mask)
        epoll_pwait2(file, events, count, timeout, mask)
    }

    io::read {
        read(file, buffer, length)
        __read_chk(file, buffer, length, room)
        readv(file, parts, count)
        eventfd_read(file, value)
        recv(socket, buffer, length, flags)
        __recv_chk(socket, buffer, length, room, flags)
        recvfrom(socket, buffer, length, flags, peer, peer_length)
        __recvfrom_chk(socket, buffer, length, room, flags, peer, peer_length)
        recvmsg(socket, message, flags)
        recvmmsg(socket, messages, count, flags, timeout)
        splice(from, from_offset, to, to_offset, length, flags)
    }
    io::write {
        write(file, buffer, length)
        writev(file, parts, count)
        eventfd_write(file, value)
        send(socket, buffer, length, flags)
        sendto(socket, buffer, length, flags, peer, peer_length)
        sendmsg(socket, message, flags)
        sendmmsg(socket, messages, count, flags)
        sendfile(to, from, offset, length)
        sendfile64(to, from, offset, length)
        connect(socket, peer, peer_length)
    }
    io::close { close(file) shutdown(socket, how) }
    io::wait_for_peer {
        accept(socket, peer, peer_length)
        accept4(socket, peer, peer_length, flags)
        flock(file, operation)
        lockf(file, operation, length)
        lockf64(file, operation, length)
        semop(set, operations, count)
        semtimedop(set, operations, count, timeout)
        msgrcv(queue, message, length, kind, flags)
    }
    io::use_file {
        pread(file, buffer, length, offset)
        pread64(file, buffer, length, offset)
        __pread_chk(file, buffer, length, offset, room)
        __pread64_chk(file, buffer, length, offset, room)
        preadv(file, parts, count, offset)
        preadv64(file, parts, count, offset)
        preadv2(file, parts, count, offset, flags)
        preadv64v2(file, parts, count, offset, flags)
        pwrite(file, buffer, length, offset)
        pwrite64(file, buffer, length, offset)
        pwritev(file, parts, count, offset)
        pwritev64(file, parts, count, offset)
        pwritev2(file, parts, count, offset, flags)
        pwritev64v2(file, parts, count, offset, flags)
        copy_file_range(from, from_offset, to, to_offset, length, flags)
        fsync(file)
        fdatasync(file)
        syncfs(file)
        msync(address, length, flags)
    }
}

/// The child returns first and overwrites the stack, so the return address is kept elsewhere.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vfork() {
    naked_asm!(
        ".cfi_startproc",
        "mov rdi, [rsp]",
        "push rdi",
        ".cfi_adjust_cfa_offset 8",
        "call {before}",
        "pop rdi",
        ".cfi_adjust_cfa_offset -8",
        "test rdx, rdx",
        "jnz 2f",
        "jmp rax",
        "2: pop rdi",
        ".cfi_undefined rip",
        "call rax",
        "push rax",
        "push rax",
        "mov edi, eax",
        "call {after}",
        "mov [rsp + 8], rax",
        "pop rax",
        "ret",
        ".cfi_endproc",
        before = sym processes::before_vfork,
        after = sym processes::after_vfork,
    )
}

/// Jumps on, since some system calls return twice, on another stack, or not at all.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn syscall() {
    naked_asm!(
        ".cfi_startproc",
        "cmp edi, {FUTEX}",
        "je 3f",
        "cmp edi, {PRCTL}",
        "je {confine}",
        "cmp edi, {SECCOMP}",
        "je {confine}",
        "2: mov r11, [rip + {originals} + {offset}]",
        "test r11, r11",
        "jz 4f",
        "jmp r11",
        // The locks of our own `std` come this way too.
        ".hidden __ehdr_start, _etext",
        "3: lea r11, [rip + __ehdr_start]",
        "cmp [rsp], r11",
        "jb {futex}",
        "lea r11, [rip + _etext]",
        "cmp [rsp], r11",
        "jae {futex}",
        "jmp 2b",
        // Our constructor has not run yet.
        "4:",
        ".irp register, rax, rdi, rsi, rdx, rcx, r8, r9",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "call {find}",
        "mov r11, rax",
        ".irp register, r9, r8, rcx, rdx, rsi, rdi, rax",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "jmp r11",
        ".cfi_endproc",
        FUTEX = const 202,
        PRCTL = const seccomp::SYS_PRCTL,
        SECCOMP = const seccomp::SYS_SECCOMP,
        confine = sym confine,
        originals = sym ORIGINALS,
        offset = const Call::syscall as usize * 8,
        futex = sym futex,
        find = sym find_syscall,
    )
}

extern "C" fn find_syscall() -> usize {
    original::address(Call::syscall)
}

unsafe extern "C" fn confine(
    number: u32,
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
) -> isize {
    seccomp::notice(number as usize, [a, b, c]);
    unsafe { Invocation::new(Call::syscall, [number as usize, a, b, c, d, e]) }.forward()
}

unsafe extern "C" fn futex(
    number: usize,
    word: usize,
    operation: usize,
    value: usize,
    timeout: usize,
    second_word: usize,
    second_value: usize,
) -> isize {
    let arguments = [number, word, operation, value, timeout, second_word, second_value];
    futexes::futex(unsafe { Invocation::new(Call::syscall, arguments) })
}
