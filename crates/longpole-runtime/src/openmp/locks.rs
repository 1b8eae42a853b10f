//! Locks, critical sections and ordered blocks, in either runtime.
//!
//! OMPT would tell of a release only after the next holder may have begun, and never whether a
//! lock was contended. Each wrapper has the contract of the functions that it stands for.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use longpole_spool::message::Message;
use longpole_spool::openmp::{Ending, Waiting};

use super::redirect::Hook;
use super::state::{self, write};
use crate::thunks::{Wrapped, spread};
use crate::{clock, thread};

type Word = usize;

/// Which argument names a critical section. Without a name it is known by its partner function.
const UNNAMED: usize = usize::MAX;

pub const HOOKS: &[Hook] = &[
    Hook::new(&[c"omp_set_lock"], set_lock as _).with(c"omp_test_lock"),
    Hook::new(&[c"omp_set_lock_"], set_lock as _).with(c"omp_test_lock_"),
    Hook::new(&[c"omp_set_nest_lock"], set_lock as _).with(c"omp_test_nest_lock"),
    Hook::new(&[c"omp_set_nest_lock_"], set_lock as _).with(c"omp_test_nest_lock_"),
    Hook::new(
        &[c"omp_unset_lock", c"omp_unset_lock_", c"omp_unset_nest_lock", c"omp_unset_nest_lock_"],
        unset_lock as _,
    ),
    Hook::new(&[c"GOMP_critical_start"], enter::<UNNAMED> as _).with(c"GOMP_critical_start"),
    Hook::new(&[c"GOMP_critical_end"], leave::<UNNAMED> as _).with(c"GOMP_critical_start"),
    Hook::new(&[c"GOMP_atomic_start"], enter::<UNNAMED> as _).with(c"GOMP_atomic_start"),
    Hook::new(&[c"GOMP_atomic_end"], leave::<UNNAMED> as _).with(c"GOMP_atomic_start"),
    Hook::new(&[c"GOMP_critical_name_start"], enter::<0> as _),
    Hook::new(&[c"GOMP_critical_name_end"], leave::<0> as _),
    Hook::new(&[c"__kmpc_critical", c"__kmpc_critical_with_hint"], enter::<2> as _),
    Hook::new(&[c"__kmpc_end_critical"], leave::<2> as _),
    Hook::new(&[c"GOMP_ordered_start", c"__kmpc_ordered"], begin_ordered as _),
    Hook::new(&[c"GOMP_ordered_end", c"__kmpc_end_ordered"], end_ordered as _),
];

/// Makes the call. Returns false, with nothing done, inside another wrapper's call: libomp's GOMP
/// functions call its own.
#[inline(always)]
fn outermost(call: impl FnOnce()) -> bool {
    let (thread, state) = (thread::current(), state::current());
    if state.in_lock_call.replace(true) {
        return false;
    }
    thread.enclosing_waits.set(thread.enclosing_waits.get() + 1);
    call();
    thread.enclosing_waits.set(thread.enclosing_waits.get().saturating_sub(1));
    state.in_lock_call.set(false);
    true
}

fn write_wait(time: u64, what: Waiting, object: Word) {
    write(&Message::OpenMpWait { time, what, object: object as u64 });
}

fn write_resume(ending: Ending) {
    write(&Message::OpenMpResume { time: clock::now(), ending });
}

/// The time is from before the release, and the writing delays no waiter.
fn release(lock: Word, is_wanted: bool, call: impl FnOnce()) {
    let time = is_wanted.then(|| clock::now());
    call();
    if let Some(time) = time {
        write(&Message::OpenMpUnlock { time, lock: lock as u64 });
    }
}

/// How many threads wait for the locks that share a place here. It is only read while none does.
fn waiters(lock: Word) -> &'static AtomicU32 {
    static WAITERS: [AtomicU32; 1024] = [const { AtomicU32::new(0) }; 1024];
    &WAITERS[spread(lock, WAITERS.len())]
}

unsafe extern "C" fn set_lock(lock: Word, wrapped: Wrapped) {
    let set = || unsafe { _ = wrapped.original().call([lock]) };
    let set_and_record = || {
        if unsafe { wrapped.partner().call([lock]) } as u32 == 0 {
            waiters(lock).fetch_add(1, Relaxed);
            write_wait(clock::now(), Waiting::Lock, lock);
            set();
            waiters(lock).fetch_sub(1, Relaxed);
            write_resume(Ending::Acquired);
        }
    };
    if !outermost(set_and_record) {
        set();
    }
}

unsafe extern "C" fn unset_lock(lock: Word, wrapped: Wrapped) {
    let unset = || unsafe { _ = wrapped.original().call([lock]) };
    if !outermost(|| release(lock, waiters(lock).load(Relaxed) != 0, unset)) {
        unset();
    }
}

/// A critical section cannot be tried, so we count who is in it or wants to be.
#[repr(align(64))]
struct Section {
    name: AtomicUsize,
    users: AtomicU32,
    entries: AtomicU32,
}

/// Sections beyond the table's size share a place, and then seem contended more often.
fn section(name: Word) -> &'static Section {
    const COUNT: usize = 256;
    const MOST_PROBES: usize = 8;
    static SECTIONS: [Section; COUNT] = [const {
        Section { name: AtomicUsize::new(0), users: AtomicU32::new(0), entries: AtomicU32::new(0) }
    }; COUNT];
    let first = spread(name, COUNT);
    let is_ours = |section: &&Section| match section.name.load(Relaxed) {
        0 => section.name.compare_exchange(0, name, Relaxed, Relaxed).err().unwrap_or(name) == name,
        taken => taken == name,
    };
    let mut places = (first..first + MOST_PROBES).map(|index| &SECTIONS[index % COUNT]);
    places.find(is_ours).unwrap_or(&SECTIONS[first])
}

unsafe extern "C" fn enter<const NAME: usize>(
    a: Word,
    b: Word,
    c: Word,
    d: Word,
    wrapped: Wrapped,
) {
    let name = [a, b, c].get(NAME).copied().unwrap_or(wrapped.partner().0);
    let enter = || unsafe { _ = wrapped.original().call([a, b, c, d]) };
    let enter_and_record = || {
        let (section, start) = (section(name), clock::now());
        let is_taken = section.users.fetch_add(1, Relaxed) != 0;
        let entries = section.entries.load(Relaxed);
        if is_taken {
            write_wait(start, Waiting::Critical, name);
        }
        enter();
        let entries_now = section.entries.load(Relaxed);
        section.entries.store(entries_now.wrapping_add(1), Relaxed);
        let was_overtaken = !is_taken && entries_now != entries;
        if was_overtaken {
            write_wait(start, Waiting::Critical, name);
        }
        if is_taken || was_overtaken {
            write_resume(Ending::Acquired);
        }
    };
    if !outermost(enter_and_record) {
        enter();
    }
}

unsafe extern "C" fn leave<const NAME: usize>(a: Word, b: Word, c: Word, wrapped: Wrapped) {
    let name = [a, b, c].get(NAME).copied().unwrap_or(wrapped.partner().0);
    let leave = || unsafe { _ = wrapped.original().call([a, b, c]) };
    if !outermost(|| release(name, section(name).users.fetch_sub(1, Relaxed) > 1, leave)) {
        leave();
    }
}

unsafe extern "C" fn begin_ordered(a: Word, b: Word, wrapped: Wrapped) {
    let region = state::current().task().region();
    let begin = || unsafe { _ = wrapped.original().call([a, b]) };
    let begin_and_record = || {
        write_wait(clock::now(), Waiting::Ordered, region as Word);
        begin();
        write_resume(Ending::Event);
    };
    if region == 0 || !outermost(begin_and_record) {
        begin();
    }
}

unsafe extern "C" fn end_ordered(a: Word, b: Word, wrapped: Wrapped) {
    let end = || unsafe { _ = wrapped.original().call([a, b]) };
    let signal_and_end = || {
        state::current().signal();
        end();
    };
    if !outermost(signal_and_end) {
        end();
    }
}
