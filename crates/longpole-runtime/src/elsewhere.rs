//! A process on another host finds no spool, and starts again under a recorder of its own.
//!
//! That recorder takes the process's place, so the launcher waits for its part to be sealed. One
//! in the background would be killed with the rest of the job step, before it had finished.

use std::ffi::{CString, c_char};

use longpole_spool::launcher::{INVITATION_VARIABLE, RECORDER_VARIABLE, boot_tag};
use longpole_spool::{INJECTION_VARIABLES, SPOOL_VARIABLE};

use crate::environment::{self, PRELOAD, Strings};
use crate::sys::{self, c_string};

/// Returns only if the process is to run untraced.
pub fn start_recorder(arguments: Strings, variables: Strings) {
    let Some((invitation, recorder)) = variables
        .value(INVITATION_VARIABLE)
        .filter(|path| !path.is_empty())
        .zip(variables.value(RECORDER_VARIABLE))
    else {
        return;
    };
    let exists = |path: &[u8]| sys::status(&c_string(path)).is_ok();
    let recording = invitation.rsplitn(2, |&byte| byte == b'/').last().unwrap_or_default();
    let program = sys::read_link(c"/proc/self/exe").ok().filter(|path| exists(path));
    let problem = match program {
        // A program has outlived its recording, which has since been moved or removed.
        _ if !exists(recording) && spool_was_here(variables) => return,
        _ if !exists(recording) => format!("{} is not there", String::from_utf8_lossy(recording)),
        // The recording has ended, and this program was started by one that outlived it.
        _ if !exists(invitation) => return,
        Some(program) if is_about_to_begin(arguments, variables) => {
            let command = [recorder, b"join", invitation, environment::own_path(), b"--", &program];
            let code = execute(command.into_iter().chain(arguments.iter()), variables);
            format!("cannot run {} (errno {code})", String::from_utf8_lossy(recorder))
        }
        _ => "it cannot be started again under a recorder".into(),
    };
    let pid = sys::pid();
    let text = format!("longpole: process {pid} on another host runs untraced: {problem}\n");
    sys::write_to_stderr(text.as_bytes());
}

fn spool_was_here(variables: Strings) -> bool {
    let tag = boot_tag(|path| sys::read_file(path).unwrap_or_default());
    variables.value(SPOOL_VARIABLE).is_some_and(|folder| folder.ends_with(tag.as_bytes()))
}

/// False if a running program has loaded us, as CUDA does, or if the loader was run by name and
/// has taken arguments for itself.
pub fn is_about_to_begin(arguments: Strings, variables: Strings) -> bool {
    const AT_BASE: usize = 7;
    // What the kernel passed lies above the arguments, and what `setenv` made lies below.
    let is_inherited = |list: &[u8]| list.as_ptr() as usize > arguments.address();
    sys::getauxval(AT_BASE) != 0
        && variables.value(PRELOAD).is_some_and(|list| {
            is_inherited(list) && environment::holds(list, environment::own_path())
        })
}

/// Leaves our library out, since the recorder brings its own copy. Returns the `errno`.
fn execute<'a>(command: impl Iterator<Item = &'a [u8]>, variables: Strings) -> i32 {
    let library = environment::own_path();
    let is_ours = |entry: &[u8]| {
        let value = |name| environment::value_of(entry, name);
        value(PRELOAD).or(value(SPOOL_VARIABLE)).is_some()
            || INJECTION_VARIABLES.into_iter().any(|name| value(name) == Some(library))
    };
    let mut kept: Vec<_> = variables.iter().filter(|entry| !is_ours(entry)).map(c_string).collect();
    let preloaded = environment::items(variables.value(PRELOAD).unwrap_or_default());
    let others: Vec<_> = preloaded.filter(|&path| path != library).collect();
    if !others.is_empty() {
        kept.push(c_string(&[PRELOAD.as_bytes(), b"=", &others.join(&b':')].concat()));
    }
    let command: Vec<_> = command.map(c_string).collect();
    let array = |texts: &[CString]| -> Vec<*const c_char> {
        texts.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect()
    };
    // SAFETY: both arrays are of C strings, and end with a null.
    unsafe { sys::execute(&array(&command), &array(&kept)) }
}
