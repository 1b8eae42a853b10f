//! The constructor, and every symbol that the injected library exports.
//!
//! Each function has the contract of its namesake in libc or a vendor's library.
#![allow(non_snake_case, clippy::missing_safety_doc, clippy::undocumented_unsafe_blocks)]

use std::arch::{global_asm, naked_asm};
use std::ffi::{c_char, c_int, c_void};

use crate::environment::Strings;
use crate::exec::{self, EXECVE, EXECVPE, FEXECVE, POSIX_SPAWN, POSIX_SPAWNP};
use crate::markers::{kokkos, nvtx, roctx};
use crate::{cuda, functions, heap, process, seccomp, sys, thread};

#[global_allocator]
static HEAP: heap::Heap = heap::Heap;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(c_int, Strings, Strings) = {
    extern "C" fn construct(_: c_int, arguments: Strings, variables: Strings) {
        process::start(arguments, variables);
    }
    construct
};

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = process::before_exit;

// `std` refers to the unwinder although we never unwind. Linking it would load the system's
// libgcc_s before a newer one that the program brings, so these private stand-ins end the need.
global_asm!(
    ".irp name, Backtrace, GetIP, GetIPInfo, GetCFA, FindEnclosingFunction, GetDataRelBase, \
     GetTextRelBase, GetLanguageSpecificData, GetRegionStart, SetGR, SetIP, Resume",
    ".globl _Unwind_\\name",
    ".hidden _Unwind_\\name",
    "_Unwind_\\name:",
    ".endr",
    "xor eax, eax",
    "ret",
);

/// Defines exported functions whose bodies may use their arguments' C contracts.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            unsafe { $body }
        }
    )*};
}
pub(crate) use export;

type Any = *mut c_void;

export! {
    fn _exit(status: c_int) -> ! {
        process::before_exit();
        sys::exit_process(status)
    }
    fn _Exit(status: c_int) -> ! { _exit(status) }
    fn pthread_create(handle: *mut usize, attributes: Any, routine: usize, argument: usize) -> c_int {
        thread::create(handle, attributes, routine, argument)
    }
    fn prctl(option: usize, a: usize, b: usize, c: usize, d: usize) -> c_int {
        seccomp::prctl([option, a, b, c, d])
    }

    fn execve(path: usize, arguments: Strings, variables: Strings) -> c_int {
        exec::execute(&EXECVE, path, arguments, variables)
    }
    fn execvpe(file: usize, arguments: Strings, variables: Strings) -> c_int {
        exec::execute(&EXECVPE, file, arguments, variables)
    }
    fn fexecve(descriptor: c_int, arguments: Strings, variables: Strings) -> c_int {
        exec::execute(&FEXECVE, descriptor as usize, arguments, variables)
    }
    fn execv(path: usize, arguments: Strings) -> c_int { execute_path(path, arguments) }
    fn execvp(file: usize, arguments: Strings) -> c_int { execute_file(file, arguments) }
    fn posix_spawn(pid: Any, path: Any, actions: Any, attributes: Any, arguments: Strings, variables: Strings) -> c_int {
        exec::spawn(&POSIX_SPAWN, [pid, path, actions, attributes], arguments, variables)
    }
    fn posix_spawnp(pid: Any, file: Any, actions: Any, attributes: Any, arguments: Strings, variables: Strings) -> c_int {
        exec::spawn(&POSIX_SPAWNP, [pid, file, actions, attributes], arguments, variables)
    }

    fn roctxMarkA(text: *const c_char) { roctx::mark(text) }
    fn roctxRangePushA(text: *const c_char) -> c_int { roctx::push(text) }
    fn roctxRangePop() -> c_int { roctx::pop() }
    fn roctxRangeStartA(text: *const c_char) -> u64 { roctx::start(text) }
    fn roctxRangeStop(id: u64) { roctx::stop(id) }
    fn roctxNameOsThread(name: *const c_char) -> c_int { roctx::name_thread(name) }
    fn roctxProfilerPause(thread: u64) -> c_int { roctx::pause(thread) }
    fn roctxProfilerResume(thread: u64) -> c_int { roctx::resume(thread) }
    fn roctxGetThreadId(id: Option<&mut u64>) -> c_int { roctx::thread_id(id) }

    fn kokkosp_request_tool_settings(_count: u32, requires_fences: *mut bool) {
        *requires_fences = kokkos::wants_fences();
    }
    fn kokkosp_init_library() { roctx::mark(c"Kokkos::Initialization Complete".as_ptr()) }
    fn kokkosp_finalize_library() { roctx::mark(c"Kokkos::Finalization Complete".as_ptr()) }
    fn kokkosp_begin_parallel_for(name: *const c_char) { roctx::push(name); }
    fn kokkosp_begin_parallel_reduce(name: *const c_char) { roctx::push(name); }
    fn kokkosp_begin_parallel_scan(name: *const c_char) { roctx::push(name); }
    fn kokkosp_push_profile_region(name: *const c_char) { roctx::push(name); }
    fn kokkosp_end_parallel_for() { roctx::pop(); }
    fn kokkosp_end_parallel_reduce() { roctx::pop(); }
    fn kokkosp_end_parallel_scan() { roctx::pop(); }
    fn kokkosp_pop_profile_region() { roctx::pop(); }
    fn kokkosp_begin_fence(name: *const c_char, _device: u32, id: *mut u64) { *id = roctx::start(name) }
    fn kokkosp_end_fence(id: u64) { roctx::stop(id) }
    fn kokkosp_profile_event(name: *const c_char) { roctx::mark(name) }
    fn kokkosp_create_profile_section(name: *const c_char, id: *mut u32) { *id = kokkos::create_section(name) }
    fn kokkosp_start_profile_section(id: u32) { kokkos::start_section(id) }
    fn kokkosp_stop_profile_section(id: u32) { kokkos::stop_section(id) }
    fn kokkosp_destroy_profile_section(id: u32) { kokkos::destroy_section(id) }

    fn longpole_join(folder: *const c_char, is_attached: bool) {
        crate::joining::join(sys::c_bytes(folder), is_attached);
    }

    fn InitializeInjectionNvtx2(export_table: nvtx::GetExportTable) -> c_int {
        nvtx::inject(export_table).into()
    }
    fn InitializeInjection() -> c_int {
        cuda::start();
        1
    }
}

unsafe extern "C" fn execute_path(path: usize, arguments: Strings) -> c_int {
    unsafe { exec::execute(&EXECVE, path, arguments, exec::own_environment()) }
}

unsafe extern "C" fn execute_file(file: usize, arguments: Strings) -> c_int {
    unsafe { exec::execute(&EXECVPE, file, arguments, exec::own_environment()) }
}

unsafe extern "C" fn execute_with_environment(path: usize, arguments: Strings) -> c_int {
    unsafe { exec::execute(&EXECVE, path, arguments, arguments.following()) }
}

/// The variadic `exec` functions. Pushing the register arguments in place of the return address
/// joins them to those on the stack, which makes the array that the other functions take.
macro_rules! export_listed_exec {
    ($($name:ident => $with_array:ident),*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            naked_asm!(
                "pop rax",
                "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp",
                "push rax",
                "call {with_array}",
                "pop rcx",
                "add rsp, 40",
                "push rcx",
                "ret",
                with_array = sym $with_array,
            )
        }
    )*};
}
export_listed_exec!(execl => execute_path, execlp => execute_file, execle => execute_with_environment);

/// The `longjmp` family. The original is jumped to, so that it sees its real caller's stack.
macro_rules! export_jump {
    ($($name:ident => $index:literal),*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "sub rsp, 24",
                ".cfi_adjust_cfa_offset 24",
                "mov [rsp], rdi",
                "mov [rsp + 8], rsi",
                "lea rsi, [rip + {jumps} + {offset}]",
                "call {before_jump}",
                "mov rdi, [rsp]",
                "mov rsi, [rsp + 8]",
                "add rsp, 24",
                ".cfi_adjust_cfa_offset -24",
                "jmp rax",
                ".cfi_endproc",
                jumps = sym functions::JUMPS,
                offset = const $index * size_of::<crate::next::Next>(),
                before_jump = sym functions::before_jump,
            )
        }
    )*};
}
export_jump!(longjmp => 0, _longjmp => 1, siglongjmp => 2, __longjmp_chk => 3);
