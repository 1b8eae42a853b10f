//! LLVM's libomp and Intel's libiomp5, through OpenMP's interface for tools.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicU64;

use longpole_spool::openmp::{Ending, Waiting};

use super::redirect::{self, Hook};
use super::state::{self, Task};
use crate::dynamic::Dynamic;
use crate::thunks::{self, Wrapped};
use crate::{exec, loader, thread};

/// Every definition is wrapped, so we hear of it whichever the runtime calls.
pub const TOOL_HOOKS: &[Hook] = &[Hook::new(&[c"ompt_start_tool"], start_tool as _)];

pub const HOOKS: &[Hook] =
    &[Hook::new(&[c"omp_pause_resource", c"omp_pause_resource_all"], pause as _)];

/// The words that the runtime keeps for a tool. They begin as zero.
type RegionData<'a> = Option<&'a Cell<u64>>;
type TaskData<'a> = Option<&'a Cell<Task>>;

type SetCallback = extern "C" fn(c_int, *const ()) -> c_int;
type Lookup = extern "C" fn(*const c_char) -> Option<SetCallback>;

const BEGIN: c_int = 1;

/// `ompt_start_tool_result_t`.
#[repr(C)]
struct Tool {
    initialize: extern "C" fn(Lookup) -> c_int,
    finalize: extern "C" fn(),
    data: AtomicU64,
}

static TOOL: Tool = Tool { initialize, finalize, data: AtomicU64::new(0) };

/// A runtime takes one tool, so we are that only if nobody else wants to be.
unsafe extern "C" fn start_tool(version: usize, runtime: usize, wrapped: Wrapped) -> usize {
    let state = state::current();
    // A definition may ask the next one.
    let is_nested = state.asking_tool.replace(true);
    // SAFETY: these are the arguments that we were given.
    let other = unsafe { wrapped.original().call([version, runtime]) };
    state.asking_tool.set(is_nested);
    if is_nested {
        other
    } else if other != 0 || is_tool_still_to_come() {
        step_aside();
        other
    } else {
        &raw const TOOL as usize
    }
}

fn any_module_defines(name: &CStr) -> bool {
    loader::modules().iter().filter_map(Dynamic::of).any(|symbols| symbols.defines(name))
}

/// The runtime goes on to a list of libraries, and then to ThreadSanitizer's tool.
fn is_tool_still_to_come() -> bool {
    let libraries = exec::own_environment().value("OMP_TOOL_LIBRARIES");
    libraries.is_some_and(|list| !list.is_empty()) || any_module_defines(c"__tsan_init")
}

/// The other tool is to see the program's own calls and return addresses.
fn step_aside() {
    thread::warn(
        "OpenMP's waits were not recorded: the program has an OMPT tool of its own, and the \
         runtime takes only one",
    );
    let mut runtimes = loader::modules();
    runtimes
        .retain(|module| Dynamic::of(module).is_some_and(|symbols| redirect::is_llvm(&symbols)));
    thunks::bypass(|function| runtimes.iter().any(|module| module.contains(function)));
}

unsafe extern "C" fn pause(kind: usize, device: usize, wrapped: Wrapped) -> usize {
    const HARD: c_int = 2;
    // SAFETY: these are the arguments that we were given.
    let error = unsafe { wrapped.original().call([kind, device]) };
    if (kind as c_int, error as c_int) == (HARD, 0) {
        thread::warn(
            "OpenMP's waits after omp_pause_hard were not recorded: it ends the runtime's tool",
        );
    }
    error
}

extern "C" fn initialize(lookup: Lookup) -> c_int {
    let Some(set_callback) = lookup(c"ompt_set_callback".as_ptr()) else { return 0 };
    let callbacks: [(c_int, *const ()); 10] = [
        (1, on_thread_begin as _),
        (2, on_thread_end as _),
        (3, on_parallel_begin as _),
        (4, on_parallel_end as _),
        (5, on_task_create as _),
        (6, on_task_schedule as _),
        (7, on_implicit_task as _),
        (11, on_control_tool as _),
        (16, on_wait as _),
        (30, on_cancel as _),
    ];
    for (event, callback) in callbacks {
        set_callback(event, callback);
    }
    1
}

extern "C" fn finalize() {
    state::current().set_in_library(false);
}

extern "C" fn on_thread_begin(kind: c_int) {
    const WORKER: c_int = 2;
    state::current().set_in_library(kind == WORKER);
}

/// A worker is in the library already. Any other thread may go on to wake and join the workers.
extern "C" fn on_thread_end() {
    let state = state::current();
    if !state.set_in_library(true) {
        state::signal_stop();
    }
}

/// `omp_control_tool` is to answer as it does with no tool.
extern "C" fn on_control_tool() -> c_int {
    -2
}

extern "C" fn on_parallel_begin(
    outer: TaskData,
    _frame: usize,
    region: RegionData,
    _wanted_size: u32,
    _flags: c_int,
    site: usize,
) {
    let state = state::current();
    outer.inspect(|outer| outer.set(state.task()));
    region.inspect(|region| region.set(state.fork().into()));
    state.fork_site.set(site);
    state.set_in_library(true);
}

extern "C" fn on_parallel_end(_: RegionData, outer: TaskData) {
    state::current().switch(outer.map(Cell::get).unwrap_or_default(), Ending::Join);
}

/// A worker's end is reported only at its next region, so ends are of no use.
extern "C" fn on_implicit_task(
    endpoint: c_int,
    region: RegionData,
    _: TaskData,
    team_size: u32,
    index: u32,
) {
    match (region.map_or(0, Cell::get) as u32, index) {
        _ if endpoint != BEGIN => {}
        (0, _) => {}
        (region, 0) => state::current().lead(region, team_size),
        (region, _) => state::current().follow(region),
    }
}

extern "C" fn on_wait(kind: c_int, endpoint: c_int, region: RegionData, _: TaskData, site: usize) {
    const ANY_IMPLICIT_BARRIER: c_int = 2;
    const TASKWAIT: c_int = 5;
    const TASKGROUP: c_int = 6;
    const END_OF_REGION: c_int = 9;
    const END_OF_TEAMS: c_int = 10;
    let state = state::current();
    let task = state.task();
    let (last_barrier, last_site) =
        if task.is_worker() { (Waiting::Idle, 0) } else { (Waiting::Join, state.fork_site.get()) };
    let what = match kind {
        TASKWAIT => Waiting::Taskwait,
        TASKGROUP => Waiting::Taskgroup,
        END_OF_REGION | END_OF_TEAMS => last_barrier,
        // Older runtimes say which barrier it was only at its end. The guess just names the wait.
        ANY_IMPLICIT_BARRIER if site == last_site => last_barrier,
        _ => Waiting::Barrier,
    };
    if endpoint == BEGIN {
        state.wait(what);
    } else if task.waiting().is_none() {
    } else if what.is_for_tasks() {
        state.resume(Ending::Event);
    } else if region.is_some() && kind < END_OF_REGION {
        state.pass_barrier();
    } else if !task.is_worker() {
        state.resume(Ending::Join);
        state.set_in_library(true);
    }
}

extern "C" fn on_task_create(_: TaskData, _frame: usize, _: TaskData, flags: c_int) {
    const UNDEFERRED: c_int = 0x0800_0000;
    if flags & UNDEFERRED == 0 {
        state::current().signal_task();
    }
}

extern "C" fn on_task_schedule(prior: TaskData, status: c_int, next: TaskData) {
    const YIELD: c_int = 2;
    const SWITCH: c_int = 7;
    let state = state::current();
    let (Some(prior), Some(next)) = (prior, next) else {
        // A detached task's event was fulfilled.
        return state.signal_task();
    };
    let task = state.task();
    let has_begun = |data: &Cell<Task>| data.get() != Task::default();
    if matches!(status, YIELD | SWITCH) {
        prior.set(task);
    } else if !has_begun(prior) {
        // It was cancelled before it ran, so the thread never left its current task.
        return;
    } else if next.get().waiting().is_some() {
        state.signal_task();
    }
    if !has_begun(next) {
        next.set(task.running());
    }
    state.switch(next.get(), Ending::Event);
}

extern "C" fn on_cancel(_: TaskData, flags: c_int) {
    const ACTIVATED: c_int = 0x10;
    if flags & ACTIVATED != 0 {
        state::current().signal();
    }
}
