//! CUDA runtime and driver calls.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use longpole_spool::feature;
use longpole_spool::message::Message;

use super::cupti::{Cupti, SUCCESS};
use super::polls::Polls;
use super::records::{CallbackData, DOMAIN_DRIVER, DOMAIN_RUNTIME, SITE_ENTER};
use super::roles::Role;
use super::syncs;
use crate::{clock, session, sys, thread};

/// Above the highest callback id of any release.
const CALLBACK_IDS: usize = 2048;

/// By callback id: the runtime's, then the driver's.
static ROLES: OnceLock<[Vec<Role>; 2]> = OnceLock::new();

/// A thread's calls. All zeroes is a new thread's.
pub struct Caller {
    open_calls: Cell<u32>,
    /// Of the outermost call.
    pub start: Cell<u64>,
    pub polls: Polls,
}

pub fn subscribe(cupti: &Cupti) -> Result<(), String> {
    let mut subscriber = 0;
    cupti.check("subscribing to CUPTI", (cupti.subscribe)(&mut subscriber, on_call, 0))?;
    let domains =
        [(DOMAIN_RUNTIME, feature::ALL_RUNTIME_CALLS), (DOMAIN_DRIVER, feature::ALL_DRIVER_CALLS)];
    let roles = ROLES.get_or_init(|| {
        domains.map(|(domain, everything)| {
            (0..CALLBACK_IDS as u32).map(|id| role(cupti, domain, id, everything)).collect()
        })
    });
    for ((domain, _), roles) in domains.into_iter().zip(roles) {
        for (id, role) in (0..).zip(roles) {
            if role.is_span || role.ordering.is_some() && session::records(feature::ANY_CALLS) {
                // Retired ids are refused, and are never called either.
                (cupti.enable_callback)(1, subscriber, domain, id);
            }
        }
    }
    Ok(())
}

fn role(cupti: &Cupti, domain: u32, id: u32, everything: u32) -> Role {
    let mut name = std::ptr::null();
    if id == 0 || (cupti.callback_name)(domain, id, &mut name) != SUCCESS {
        return Role::default();
    }
    // SAFETY: the name is a static C string.
    Role::of(&String::from_utf8_lossy(unsafe { sys::c_bytes(name) }), session::records(everything))
}

extern "C" fn on_call(_: usize, domain: u32, id: u32, data: &CallbackData) {
    let thread = thread::current();
    let entering = data.site == SITE_ENTER;
    let was_open = thread.cuda.open_calls.get();
    let outer_calls = if entering { was_open } else { was_open.saturating_sub(1) };
    thread.cuda.open_calls.set(outer_calls + u32::from(entering));
    // A runtime call does its work through a driver call, which would count the same time twice.
    if outer_calls > 0 && domain == DOMAIN_DRIVER && !session::records(feature::ALL_DRIVER_CALLS) {
        return;
    }
    let roles = ROLES.get().map(|roles| &roles[usize::from(domain == DOMAIN_DRIVER)]);
    let Some(&role) = roles.and_then(|roles| roles.get(id as usize)) else { return };
    let time = clock::now();
    if outer_calls == 0 && role.is_span {
        remember(data.correlation, entering, time);
    }
    let records_calls = session::records(feature::ANY_CALLS);
    if role.is_span && records_calls {
        write_span_edge(data, entering, time);
    }
    // The call during which CUDA loaded us has an exit and no entry.
    let enclosing = &thread.enclosing_waits;
    match (entering, was_open) {
        (true, 0) => {
            enclosing.set(enclosing.get() + 1);
            thread.cuda.start.set(time);
            syncs::enter(role, data, &thread.cuda);
        }
        (false, 1) => {
            if records_calls {
                syncs::exit(role, data, &thread.cuda, time);
            }
            enclosing.set(enclosing.get().saturating_sub(1));
        }
        _ => {}
    }
}

fn write_span_edge(data: &CallbackData, entering: bool, time: u64) {
    let correlation = data.correlation;
    if entering {
        thread::write(&Message::CudaCallEnter { time, correlation, name: data.name() });
    } else {
        thread::write(&Message::CudaCallExit { time, correlation, result: data.result() });
    }
}

/// A recent call, kept until the records of its work arrive.
struct Recent {
    correlation: AtomicU32,
    tid: AtomicU32,
    start: AtomicU64,
    end: AtomicU64,
}

/// More calls than a stream can queue and a buffer can hold.
const RECENT_CALLS: usize = 1 << 15;

static RECENT: [Recent; RECENT_CALLS] = [const {
    Recent {
        correlation: AtomicU32::new(0),
        tid: AtomicU32::new(0),
        start: AtomicU64::new(0),
        end: AtomicU64::new(0),
    }
}; RECENT_CALLS];

fn remember(correlation: u32, entering: bool, time: u64) {
    let call = &RECENT[correlation as usize % RECENT_CALLS];
    if entering {
        call.correlation.store(0, Release);
        call.tid.store(thread::current().tid.get(), Release);
        call.start.store(time, Release);
        call.end.store(0, Release);
        call.correlation.store(correlation, Release);
    } else if call.correlation.load(Relaxed) == correlation {
        call.end.store(time, Release);
    }
}

pub struct Call {
    pub tid: u32,
    pub start: u64,
    /// Zero while the call lasts.
    pub end: u64,
}

pub fn find(correlation: u32) -> Option<Call> {
    let recent = &RECENT[correlation as usize % RECENT_CALLS];
    let is_ours = || correlation != 0 && recent.correlation.load(Acquire) == correlation;
    let call = is_ours().then(|| Call {
        tid: recent.tid.load(Acquire),
        start: recent.start.load(Acquire),
        end: recent.end.load(Acquire),
    });
    // A newer call may have taken the place meanwhile.
    call.filter(|_| is_ours())
}
