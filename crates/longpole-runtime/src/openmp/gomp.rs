//! GCC's libgomp, which tells a tool nothing. So its entry points are wrapped.
//!
//! Each wrapper has the contract of the functions that it stands for. It passes on as many
//! arguments as the longest of them takes.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::openmp::{Ending, Waiting};

use super::redirect::Hook;
use super::state::{self, State, Task};
use crate::thread;
use crate::thunks::{self, Function, Wrapped};

type Word = usize;

const TEAM_SIZE: &std::ffi::CStr = c"omp_get_num_threads";

pub const HOOKS: &[Hook] = &[
    Hook::new(
        &[
            c"GOMP_parallel",
            c"GOMP_parallel_sections",
            c"GOMP_parallel_loop_static",
            c"GOMP_parallel_loop_dynamic",
            c"GOMP_parallel_loop_guided",
            c"GOMP_parallel_loop_runtime",
            c"GOMP_parallel_loop_nonmonotonic_dynamic",
            c"GOMP_parallel_loop_nonmonotonic_guided",
            c"GOMP_parallel_loop_nonmonotonic_runtime",
            c"GOMP_parallel_loop_maybe_nonmonotonic_runtime",
        ],
        parallel::<false> as _,
    )
    .with(TEAM_SIZE),
    Hook::new(&[c"GOMP_parallel_reductions"], parallel::<true> as _).with(TEAM_SIZE),
    Hook::new(
        &[
            c"GOMP_parallel_start",
            c"GOMP_parallel_sections_start",
            c"GOMP_parallel_loop_static_start",
            c"GOMP_parallel_loop_dynamic_start",
            c"GOMP_parallel_loop_guided_start",
            c"GOMP_parallel_loop_runtime_start",
        ],
        parallel_start as _,
    )
    .with(TEAM_SIZE),
    Hook::new(&[c"GOMP_parallel_end"], parallel_end as _),
    Hook::new(
        &[c"GOMP_barrier", c"GOMP_loop_end", c"GOMP_sections_end", c"GOMP_single_copy_end"],
        barrier as _,
    ),
    Hook::new(
        &[c"GOMP_barrier_cancel", c"GOMP_loop_end_cancel", c"GOMP_sections_end_cancel"],
        cancellable_barrier as _,
    ),
    Hook::new(&[c"GOMP_single_copy_start"], single_copy_start as _),
    Hook::new(&[c"GOMP_workshare_task_reduction_unregister"], end_task_reduction as _),
    Hook::new(&[c"GOMP_cancel"], cancel as _),
    Hook::new(
        &[
            c"omp_pause_resource",
            c"omp_pause_resource_",
            c"omp_pause_resource_all",
            c"omp_pause_resource_all_",
        ],
        pause as _,
    ),
    Hook::new(&[c"GOMP_task"], task as _),
    Hook::new(&[c"GOMP_taskloop", c"GOMP_taskloop_ull"], taskloop as _),
    Hook::new(&[c"GOMP_taskwait", c"GOMP_taskwait_depend"], taskwait as _),
    Hook::new(&[c"GOMP_taskgroup_end"], taskgroup_end as _),
];

/// What libgomp is given in the place of a region's data. It has a cache line to itself.
#[repr(C, align(64))]
struct Region {
    /// `GOMP_parallel_reductions` looks for them in the data's first word.
    reductions: Word,
    body: Function,
    data: Word,
    number: u32,
    master: &'static State,
    team_size: Function,
    outer: Task,
}

impl Region {
    fn fork(body: Word, data: Word, wrapped: Wrapped) -> Self {
        let master = state::current();
        let (body, team_size, outer) = (Function(body), wrapped.partner(), master.task());
        master.regions_led.set(master.regions_led.get() + 1);
        Self { reductions: 0, body, data, number: master.fork(), master, team_size, outer }
    }

    fn lead(&self) {
        self.master.lead(self.number, unsafe { self.team_size.call([]) } as u32);
    }

    fn join(&self) {
        self.master.switch(self.outer, Ending::Join);
        self.master.regions_led.set(self.master.regions_led.get() - 1);
    }
}

unsafe extern "C" fn run_body(region: &Region) {
    let state = state::current();
    let is_master = std::ptr::eq(state, region.master);
    if is_master {
        region.lead();
    } else {
        state.follow(region.number);
    }
    unsafe { region.body.call([region.data]) };
    state.wait(if is_master { Waiting::Join } else { Waiting::Idle });
}

#[rustfmt::skip]
unsafe extern "C" fn parallel<const REDUCES: bool>(
    body: Word, data: Word, c: Word, d: Word, e: Word, f: Word, g: Word, h: Word, wrapped: Wrapped,
) -> Word {
    let reductions = if REDUCES { unsafe { *(data as *const Word) } } else { 0 };
    let region = Region { reductions, ..Region::fork(body, data, wrapped) };
    let (body, data) = (run_body as *const () as Word, &raw const region as Word);
    let result = unsafe { wrapped.original().call([body, data, c, d, e, f, g, h]) };
    region.join();
    result
}

/// A region of code from before GCC 4.9, whose master calls the body itself and then ends it.
struct Started {
    region: Region,
    depth: u32,
    previous: Word,
}

#[rustfmt::skip]
unsafe extern "C" fn parallel_start(
    body: Word, data: Word, c: Word, d: Word, e: Word, f: Word, g: Word, wrapped: Wrapped,
) {
    let state = state::current();
    let started = Box::into_raw(Box::new(Started {
        region: Region::fork(body, data, wrapped),
        depth: state.regions_led.get(),
        previous: state.started_region.get(),
    }));
    state.started_region.set(started as Word);
    let region = unsafe { &(*started).region };
    let (body, data) = (run_body as *const () as Word, std::ptr::from_ref(region) as Word);
    unsafe { wrapped.original().call([body, data, c, d, e, f, g]) };
    region.lead();
}

unsafe extern "C" fn parallel_end(wrapped: Wrapped) {
    let state = state::current();
    let started = state.started_region.get() as *mut Started;
    // Some builds of libgomp end the other kinds of region through this symbol too.
    if unsafe { started.as_ref() }.is_none_or(|started| started.depth != state.regions_led.get()) {
        unsafe { wrapped.original().call([]) };
        return;
    }
    state.wait(Waiting::Join);
    unsafe { wrapped.original().call([]) };
    let started = unsafe { Box::from_raw(started) };
    started.region.join();
    state.started_region.set(started.previous);
}

/// `fell_short` tells from the call's result why it did not pass the barrier, if it did not.
unsafe fn call_barrier(
    argument: Word,
    wrapped: Wrapped,
    fell_short: impl Fn(Word) -> Option<Ending>,
) -> Word {
    let state = state::current();
    let (round, waits) = (state.task().round(), state.wait(Waiting::Barrier));
    let result = unsafe { wrapped.original().call([argument]) };
    match fell_short(result) {
        _ if !waits => {}
        _ if state.task().round() != round => state.resume(Ending::Nothing),
        Some(ending) => state.resume(ending),
        None => state.pass_barrier(),
    }
    result
}

fn is_true(c_bool: Word) -> bool {
    c_bool as u8 != 0
}

unsafe extern "C" fn barrier(argument: Word, wrapped: Wrapped) -> Word {
    unsafe { call_barrier(argument, wrapped, |_| None) }
}

unsafe extern "C" fn cancellable_barrier(wrapped: Wrapped) -> Word {
    unsafe { call_barrier(0, wrapped, |cancelled| is_true(cancelled).then_some(Ending::Event)) }
}

/// The thread that gets null runs the block, and meets the others in `GOMP_single_copy_end`.
unsafe extern "C" fn single_copy_start(wrapped: Wrapped) -> Word {
    unsafe { call_barrier(0, wrapped, |copy| (copy == 0).then_some(Ending::Nothing)) }
}

unsafe extern "C" fn end_task_reduction(cancelled: Word, wrapped: Wrapped) -> Word {
    unsafe { call_barrier(cancelled, wrapped, |_| is_true(cancelled).then_some(Ending::Nothing)) }
}

unsafe extern "C" fn cancel(construct: Word, condition: Word, wrapped: Wrapped) -> Word {
    if is_true(condition) {
        state::current().signal();
    }
    unsafe { wrapped.original().call([construct, condition]) }
}

unsafe extern "C" fn pause(kind: Word, device: Word, wrapped: Wrapped) -> Word {
    state::signal_stop();
    unsafe { wrapped.original().call([kind, device]) }
}

unsafe extern "C" fn run_task(data: Word, wrapped: Wrapped) {
    let state = state::current();
    state.catch_up_with_tasks();
    let interrupted = state.task();
    state.switch(interrupted.running(), Ending::Event);
    unsafe { wrapped.original().call([data]) };
    // Otherwise the task was run as it was made, and nobody can be waiting for it.
    if interrupted.waiting().is_some() {
        state.signal_task();
    }
    state.switch(interrupted, Ending::Nothing);
}

/// A task's data is libgomp's to copy and to write into, so only its function is replaced.
fn announce_task(body: Word) -> Word {
    static WARNED: AtomicBool = AtomicBool::new(false);
    let state = state::current();
    if state.task().region() == 0 {
        return body;
    }
    state.note_place_of_task();
    state.signal_task();
    thunks::thunk(body, run_task as _, 0).unwrap_or_else(|| {
        if !WARNED.swap(true, Relaxed) {
            thread::warn("some OpenMP tasks count as waiting: there are too many task constructs");
        }
        body
    })
}

#[rustfmt::skip]
unsafe extern "C" fn task(
    body: Word, b: Word, c: Word, d: Word, e: Word, may_defer: Word, g: Word, h: Word, i: Word,
    j: Word, wrapped: Wrapped,
) {
    let body = if is_true(may_defer) { announce_task(body) } else { body };
    unsafe { wrapped.original().call([body, b, c, d, e, may_defer, g, h, i, j]) };
}

#[rustfmt::skip]
unsafe extern "C" fn taskloop(
    body: Word, b: Word, c: Word, d: Word, e: Word, flags: Word, g: Word, h: Word, i: Word,
    j: Word, k: Word, wrapped: Wrapped,
) {
    const NO_GROUP: Word = 1 << 11;
    let arguments = [announce_task(body), b, c, d, e, flags, g, h, i, j, k];
    if flags & NO_GROUP == 0 {
        unsafe { call_waiting(Waiting::Taskgroup, wrapped, arguments) };
    } else {
        unsafe { wrapped.original().call(arguments) };
    }
}

unsafe extern "C" fn taskwait(dependences: Word, wrapped: Wrapped) {
    unsafe { call_waiting(Waiting::Taskwait, wrapped, [dependences]) };
}

unsafe extern "C" fn taskgroup_end(wrapped: Wrapped) {
    unsafe { call_waiting(Waiting::Taskgroup, wrapped, []) };
}

unsafe fn call_waiting<const N: usize>(what: Waiting, wrapped: Wrapped, arguments: [Word; N]) {
    let state = state::current();
    let waits = state.wait(what);
    unsafe { wrapped.original().call(arguments) };
    if waits {
        state.resume(Ending::Event);
    }
}
