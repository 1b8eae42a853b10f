//! Has the interpreter tell us of its calls.
//!
//! An audit hook can be added before the interpreter exists, and so needs no change to its
//! environment or its paths. As the program's code is about to run, that hook installs the others:
//! `sys.monitoring`'s from 3.12 on, and before that each thread's profile function.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

use longpole_spool::message::Message;

use super::api::{API, Api, Object};
use super::stacks::{self, Code};
use super::{IS_HOOKED, torch};
use crate::dynamic::Dynamic;
use crate::loader::{Module, Moment};
use crate::{clock, sys, thread};

/// Tools 3 and 4 are the two that Python assigns to nobody.
const MONITOR: &CStr = c"
monitoring.use_tool_id(tool := 3 if monitoring.get_tool(4) else 4, 'longpole')
events, chosen = monitoring.events, 0
for event, hook in (
    (events.PY_START, begin), (events.PY_RESUME, begin), (events.PY_THROW, begin),
    (events.PY_RETURN, end), (events.PY_YIELD, end), (events.PY_UNWIND, end),
):
    monitoring.register_callback(tool, event, hook)
    chosen |= event
monitoring.set_events(tool, chosen)
";

/// Of the word in each code object in which we keep its [`Code`].
static EXTRA_INDEX: AtomicIsize = AtomicIsize::new(-1);
static USES_PROFILE_FUNCTION: AtomicBool = AtomicBool::new(false);

pub fn adopt_interpreter(module: &Module, moment: Moment) {
    let Some(library) = Dynamic::of(module).filter(|it| it.defines(c"Py_IsInitialized")) else {
        return;
    };
    match Api::find(&library) {
        _ if API.get().is_some() => {}
        None => {
            thread::warn("Python's functions were not recorded: that takes CPython 3.9 or later")
        }
        Some(_) if moment == Moment::Later => thread::warn(
            "Python's functions were not recorded: the program loads libpython by dlopen. Load it with LD_PRELOAD",
        ),
        // SAFETY: this one function may be called before the interpreter is made.
        Some(api) => _ = unsafe { (API.get_or_init(|| api).add_audit_hook)(on_audit, 0) },
    }
}

extern "C" fn on_audit(event: *const c_char, _arguments: Object, _: usize) -> c_int {
    let Some(api) = API.get() else { return 0 };
    if IS_HOOKED.load(Relaxed) && !USES_PROFILE_FUNCTION.load(Relaxed) {
        return 0;
    }
    // SAFETY: an audit hook gets a C string, and holds the GIL once the interpreter is made.
    unsafe {
        match (IS_HOOKED.load(Relaxed), sys::c_bytes(event)) {
            (true, b"sys.setprofile") => give_way(api),
            (false, event) if event.starts_with(b"cpython.run_") || event == b"exec" => {
                let is_outermost = (api.is_initialized)() != 0 && (api.current_frame)().is_null();
                if is_outermost {
                    install(api);
                }
            }
            _ => {}
        }
    }
    0
}

/// # Safety
/// The GIL must be held, here and below.
unsafe fn install(api: &Api) {
    const FILE_INPUT: c_int = 257;
    IS_HOOKED.store(true, Relaxed);
    thread::write(&Message::PythonStarted);
    // SAFETY: passed on to the caller. The new objects are kept for good.
    unsafe {
        EXTRA_INDEX.store((api.request_extra)(0), Relaxed);
        let monitoring = (api.of_sys)(c"monitoring".as_ptr());
        if monitoring.is_null() {
            (api.set_profile)(on_profile, null_mut());
            return USES_PROFILE_FUNCTION.store(true, Relaxed);
        }
        let names = (api.new_dict)();
        let values = [
            (c"monitoring", monitoring),
            (c"begin", api.wrap(on_begin)),
            (c"end", api.wrap(on_end)),
        ];
        values.iter().for_each(|(name, value)| _ = (api.set_item)(names, name.as_ptr(), *value));
        if api.using((api.run)(MONITOR.as_ptr(), FILE_INPUT, names, names, 0), Some).is_none() {
            thread::warn(
                "Python's functions were not recorded: other tools hold sys.monitoring's ids 3 and 4",
            );
        }
    }
}

/// `threading` gives each new thread the profile function that it holds.
unsafe fn follow_threads(api: &Api) -> Option<()> {
    const HOOK: *const c_char = c"_profile_hook".as_ptr();
    // SAFETY: passed on to the caller. Both look-ups return borrowed references, or null.
    unsafe {
        let modules = Some((api.of_sys)(c"modules".as_ptr())).filter(|it| !it.is_null())?;
        let threading =
            Some((api.get_item)(modules, c"threading".as_ptr())).filter(|it| !it.is_null())?;
        api.using((api.get_attribute)(threading, HOOK), |hook| {
            (hook.addr() == api.none).then_some(())
        })?;
        api.using(api.wrap(on_new_thread), |ours| {
            Some(_ = (api.set_attribute)(threading, HOOK, ours))
        })
    }
}

unsafe fn give_way(api: &Api) {
    let frames = stacks::with(|stacks| stacks.leave_all(clock::now())).unwrap_or_default();
    if !frames.is_empty() {
        thread::warn(
            "the program set a profile function of its own, and that thread's Python functions were not \
             recorded from then on. Turn its profiler off, or use Python 3.12 or later",
        );
    }
    // SAFETY: passed on to the caller. The references are those that `begin` took.
    frames.into_iter().for_each(|frame| unsafe { (api.release)(frame) });
}

/// Runs a hook's work, and returns a new reference to `None`.
fn answer(work: impl FnOnce(&Api)) -> Object {
    API.get().map_or(null_mut(), |api| {
        work(api);
        // SAFETY: hooks hold the GIL.
        unsafe { (api.keep)(api.none as Object) };
        api.none as Object
    })
}

extern "C" fn on_new_thread(_: Object, _: *const Object, _: isize) -> Object {
    // SAFETY: a profile function holds the GIL.
    answer(|api| unsafe {
        (api.set_profile)(on_profile, null_mut());
        begin(api, (api.current_frame)());
    })
}

extern "C" fn on_profile(_: Object, frame: Object, event: c_int, _: Object) -> c_int {
    const CALL: c_int = 0;
    const RETURN: c_int = 3;
    // SAFETY: a profile function holds the GIL, and gets a frame.
    unsafe {
        match (event, API.get()) {
            (CALL, Some(api)) => begin(api, frame),
            (RETURN, Some(api)) => end(api, frame),
            _ => {}
        }
    }
    0
}

extern "C" fn on_begin(_: Object, _: *const Object, _: isize) -> Object {
    // SAFETY: a monitor holds the GIL.
    answer(|api| unsafe { begin(api, (api.current_frame)()) })
}

extern "C" fn on_end(_: Object, _: *const Object, _: isize) -> Object {
    // SAFETY: as above.
    answer(|api| unsafe { end(api, (api.current_frame)()) })
}

#[inline]
unsafe fn begin(api: &Api, frame: Object) {
    torch::hook_if_loaded();
    if frame.is_null() {
        return;
    }
    // SAFETY: passed on to the caller. The frame is kept, so that its line can be read at any time.
    unsafe {
        api.using((api.code_of)(frame), |object| {
            let code = code_of(api, object)?;
            let describe = || {
                let name =
                    api.text(object, c"co_qualname").or_else(|| api.text(object, c"co_name"));
                Some((
                    name?,
                    api.text(object, c"co_filename")?,
                    api.number(object, c"co_firstlineno")?,
                ))
            };
            stacks::with(|stacks| stacks.enter_function(frame, code, describe))??;
            (api.keep)(frame);
            Some(())
        });
    }
}

#[inline]
unsafe fn end(api: &Api, frame: Object) {
    let time = clock::now();
    // More than one is left only where greenlets have switched.
    while let Some(left) = stacks::with(|stacks| stacks.leave_toward(frame, time)).flatten() {
        // SAFETY: passed on to the caller. The reference is the one that `begin` took.
        unsafe { (api.release)(left) };
        if left == frame {
            break;
        }
    }
}

#[inline]
unsafe fn code_of(api: &Api, object: Object) -> Option<Code> {
    static CODES: AtomicUsize = AtomicUsize::new(0);
    let (index, mut word) = (Some(EXTRA_INDEX.load(Relaxed)).filter(|&index| index >= 0)?, 0);
    // SAFETY: passed on to the caller.
    unsafe {
        if (api.get_extra)(object, index, &mut word) == 0 && word == 0 {
            let file = api.text(object, c"co_filename")?;
            if file.ends_with(b"threading.py") && USES_PROFILE_FUNCTION.load(Relaxed) {
                follow_threads(api);
            }
            let is_installed =
                file.split(|&byte| byte == b'/').any(|part| part.ends_with(b"-packages"));
            word = (CODES.fetch_add(1, Relaxed) + 1) << 1 | usize::from(is_installed);
            if (api.set_extra)(object, index, word) != 0 {
                (api.clear_error)();
                return None;
            }
        }
    }
    Some(Code { number: word >> 1, is_installed: word & 1 != 0 })
}
