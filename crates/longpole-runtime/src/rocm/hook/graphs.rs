//! Puts off the destruction of graphs that have been launched.
//!
//! With any tracer on its hook, HIP 7.2 reads a graph's kernel names just after a launch has let go of
//! the graph. If the program has destroyed it by then, they are freed, and the program may abort.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard};

use super::with_own_call;
use super::work::Ticket;
use crate::dynamic::Dynamic;
use crate::loader::Module;
use crate::lock;
use crate::redirection::{self, Change};
use crate::thunks::{self, Wrapped};

struct Graphs {
    /// By their handles.
    last_launches: BTreeMap<usize, Ticket>,
    /// Destroyed, as far as the program knows.
    doomed: Vec<(usize, Ticket)>,
}

fn graphs() -> MutexGuard<'static, Graphs> {
    static GRAPHS: Mutex<Graphs> =
        Mutex::new(Graphs { last_launches: BTreeMap::new(), doomed: Vec::new() });
    lock(&GRAPHS)
}

pub fn guard(hip: &Module, symbols: &Dynamic) -> Option<()> {
    let changes = symbols.functions(c"hipGraphExecDestroy").into_iter().map(|function| {
        Some(Change { function, thunk: thunks::thunk(function.address, destroy as *const (), 0)? })
    });
    // SAFETY: each thunk stands for its function, and the loader's lock keeps other threads out.
    unsafe { redirection::apply(hip, changes.collect::<Option<_>>()?) }
}

pub fn note_launch(graph: usize, launch: Ticket) {
    graphs().last_launches.insert(graph, launch);
}

extern "C" fn destroy(graph: usize, _: usize, _: usize, _: usize, wrapped: Wrapped) -> c_int {
    // SAFETY: each handle is one that the program has given to this function, and is used once.
    let really_destroy = |graph| unsafe { wrapped.original().call([graph]) } as c_int;
    let mut all = graphs();
    let is_in_use = |launch: &Ticket| !launch.was_reported_a_while_ago();
    let launch = all.last_launches.remove(&graph).filter(is_in_use);
    let ripe: Vec<_> = all.doomed.extract_if(.., |(_, launch)| !is_in_use(launch)).collect();
    all.doomed.extend(launch.map(|launch| (graph, launch)));
    drop(all);
    if launch.is_none() && ripe.is_empty() {
        return really_destroy(graph);
    }
    with_own_call("hipGraphExecDestroy", &[graph], || {
        ripe.into_iter().for_each(|(graph, _)| _ = really_destroy(graph));
        if launch.is_none() { really_destroy(graph) } else { 0 }
    })
}
