//! MPI calls, of Open MPI and of the libraries with MPICH's ABI.
//!
//! We export no MPI symbol, so a program that has no MPI, or a serial stand-in, finds none.
//! Instead a real library's own symbols are pointed at us when it is loaded.
//!
//! A call's arguments are looked at only after the library has accepted them, and we never
//! communicate, so ranks that are not traced notice nothing.

mod binding;
mod call;
mod collectives;
mod communicators;
mod completion;
mod functions;
mod job;
mod library;
mod messages;
mod requests;
mod table;
mod writer;

use std::cell::Cell;
use std::ffi::c_int;

pub use binding::adopt_library;
use call::{Arguments, Call};
use functions::Shape;
use longpole_spool::mpi::Part;

use crate::{clock, thread};

/// All zeroes is a new thread's state.
pub struct ThreadState {
    /// Where the open call's frame is, or zero.
    frame: Cell<usize>,
    writer: writer::Writer,
    scratch: completion::Scratch,
}

/// A call this close below an open one is made by it. Any other is on another fiber's stack.
const DEEPEST_CALL_BYTES: usize = 1 << 20;

/// Where every redirected function leads. Unwinding may pass through, so nothing on the way to
/// the library has a destructor.
extern "C" fn intercept(function: usize, arguments: &Arguments) -> c_int {
    let library = library::current();
    let (thread, function) = (thread::current(), &library.functions[function]);
    let state = &thread.mpi;
    let mut call = Call::new(library, function, arguments, &state.writer);
    if function.shape == Shape::FreeCommunicator {
        communicators::forget(&call);
    }
    let is_followed = job::is_running() || matches!(function.shape, Shape::Init | Shape::Session);
    let frame = std::ptr::from_ref(arguments) as usize;
    let is_nested = (1..DEEPEST_CALL_BYTES).contains(&state.frame.get().wrapping_sub(frame));
    if is_nested || !is_followed {
        return call.pass_on();
    }
    if state.frame.replace(frame) == 0 {
        thread.enclosing_waits.update(|depth| depth + 1);
    }
    state.writer.enter(&function.name, function.shape.is_poll());
    follow(&mut call, &state.scratch);
    call.leave();
    close(thread);
    call.result
}

fn close(thread: &thread::Thread) {
    if thread.mpi.frame.replace(0) != 0 {
        thread.enclosing_waits.update(|depth| depth.saturating_sub(1));
    }
}

/// For a thread that makes no more calls.
pub fn end_polls() {
    let state = &thread::current().mpi;
    if state.frame.get() == 0 {
        state.writer.end_loop();
    }
}

/// Control is about to go to code with that stack pointer, as an error handler may have it do.
pub fn abandon_call_below(stack_pointer: usize) {
    let thread = thread::current();
    if (1..stack_pointer).contains(&thread.mpi.frame.get()) {
        close(thread);
        thread.mpi.writer.leave(clock::now(), None);
    }
}

/// The thunks' personality routine, for exceptions and cancelled threads.
extern "C" fn on_unwinding(_version: c_int, actions: c_int) -> c_int {
    const CLEANUP_PHASE: c_int = 2;
    const CONTINUE_UNWINDING: c_int = 8;
    if actions & CLEANUP_PHASE != 0 {
        abandon_call_below(usize::MAX);
    }
    CONTINUE_UNWINDING
}

fn follow(call: &mut Call, scratch: &completion::Scratch) {
    match call.function.shape {
        Shape::Init => job::begin(call),
        Shape::Finalize => job::end(call),
        Shape::Session => job::refuse_session(call),
        Shape::Send(action, form) => messages::send(call, action, form),
        Shape::Receive(form) => messages::receive(call, form),
        Shape::Exchange { replaces, form } => messages::exchange(call, replaces, form),
        Shape::Probe { polls, takes } => messages::probe(call, polls, takes),
        Shape::ReceiveProbed(form) => messages::receive_probed(call, form),
        Shape::Start { all } => requests::start(call, all),
        Shape::Cancel => requests::cancel(call),
        Shape::FreeRequest => requests::free(call),
        Shape::Complete { which, polls } => completion::complete(call, which, polls, scratch),
        Shape::Collective(kind, form) => collectives::collective(call, kind, form),
        Shape::MakeCommunicator { origin, made } => communicators::make(call, origin, made),
        Shape::FreeCommunicator => drop(call.run()),
        Shape::Wait => {
            call.run();
            call.record(Part::default());
        }
    }
}
