//! The `exec` and `posix_spawn` families: the new program must be traced too.

use std::ffi::{c_char, c_int, c_void};

use longpole_spool::message::Message;
use longpole_spool::waits::Call;

use crate::environment::{self, Strings};
use crate::next::Next;
use crate::{clock, process, session, thread, waits};

pub static EXECVE: Next = Next::new(c"execve");
pub static EXECVPE: Next = Next::new(c"execvpe");
pub static FEXECVE: Next = Next::new(c"fexecve");
pub static POSIX_SPAWN: Next = Next::new(c"posix_spawn");
pub static POSIX_SPAWNP: Next = Next::new(c"posix_spawnp");

unsafe extern "C" {
    static environ: *const *const c_char;
}

pub fn find_originals() {
    for original in [&EXECVE, &EXECVPE, &FEXECVE, &POSIX_SPAWN, &POSIX_SPAWNP] {
        original.address();
    }
}

pub fn own_environment() -> Strings {
    // SAFETY: libc keeps the array valid, as it must for its own `execv`.
    unsafe { Strings::new(environ) }
}

fn with_environment(given: Strings, start: impl FnOnce(Strings) -> c_int) -> c_int {
    match session::current() {
        Some(session) if !session.has_stopped() => environment::with_our_variables(given, start),
        _ => start(given),
    }
}

/// # Safety
/// `original` must be one of the three `exec` functions above, and `program` its first argument.
pub unsafe fn execute(
    original: &Next,
    program: usize,
    arguments: Strings,
    variables: Strings,
) -> c_int {
    type Exec = unsafe extern "C" fn(usize, Strings, Strings) -> c_int;
    process::before_leaving(|time| Message::Executing { time, failed: false });
    // SAFETY: passed on to the caller.
    let result = with_environment(variables, |whole| unsafe {
        original.function::<Exec>()(program, arguments, whole)
    });
    if process::is_own_image() {
        thread::write(&Message::Executing { time: clock::now(), failed: true });
    }
    result
}

/// # Safety
/// `original` must be one of the two spawn functions above, and the rest its arguments.
pub unsafe fn spawn(
    original: &Next,
    leading: [*mut c_void; 4],
    arguments: Strings,
    variables: Strings,
) -> c_int {
    type Any = *mut c_void;
    type Spawn = unsafe extern "C" fn(Any, Any, Any, Any, Strings, Strings) -> c_int;
    let [pid, program, actions, attributes] = leading;
    let mut own_pid: c_int = 0;
    let pid = if pid.is_null() { (&raw mut own_pid).cast() } else { pid };
    let searches = std::ptr::eq(original, &POSIX_SPAWNP);
    let mut error = 0;
    // SAFETY: passed on to the caller. The pid is filled in unless there is an error.
    let spawn = || unsafe {
        error = with_environment(variables, |whole| {
            original.function::<Spawn>()(pid, program, actions, attributes, arguments, whole)
        });
        if error == 0 { *pid.cast() } else { 0 }
    };
    waits::processes::make_child(
        if searches { Call::posix_spawnp } else { Call::posix_spawn },
        spawn,
    );
    error
}
