//! Events, stream waits and synchronisations, from the parameters of their calls.
//!
//! CUPTI's activity records for these would cost work on the GPU, come late, and miss polls.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::gpu::{Api, GpuSync};
use longpole_spool::message::Message;

use super::roles::{Ordering, Role};
use super::{Caller, captures};
use crate::thread;

/// These have the same values in CUDA and HIP.
pub const LEGACY_STREAM: usize = 1;
pub const PER_THREAD_STREAM: usize = 2;
pub const NOT_READY: i32 = 600;

/// Handles whose latest record no longer counts, mostly because the event was destroyed and
/// another may get its handle. One that is pushed out is only forgotten.
static VOID_EVENTS: [AtomicUsize; 1 << 12] = [const { AtomicUsize::new(0) }; 1 << 12];

fn void_slot(event: usize) -> &'static AtomicUsize {
    let hash = event.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    &VOID_EVENTS[hash >> (usize::BITS - VOID_EVENTS.len().ilog2())]
}

fn void(event: usize) {
    void_slot(event).store(event, Relaxed);
}

/// What a wait for the event waits for. No record has an odd object, since handles are aligned.
fn awaited(event: usize) -> u64 {
    (event | usize::from(void_slot(event).load(Relaxed) == event)) as u64
}

pub trait Call {
    const API: Api;

    fn role(&self) -> Role;
    fn name(&self) -> &[u8];
    /// One of the handles that the call's [`Ordering`] says its parameters begin with.
    fn handle(&self, position: usize) -> usize;
    /// The call must have succeeded, here and below.
    fn id_of_stream(&self, stream: usize) -> u32;
    /// Null is the current context.
    fn id_of_context(&self, context: usize) -> u32;

    /// Never null, which means either of the default streams.
    fn stream(&self, position: usize) -> usize {
        match self.handle(position) {
            0 if self.role().per_thread => PER_THREAD_STREAM,
            0 => LEGACY_STREAM,
            stream => stream,
        }
    }

    /// Tells the threads' default streams apart, with no need for the handle to be valid.
    fn stream_key(&self, position: usize) -> usize {
        match self.stream(position) {
            PER_THREAD_STREAM => std::ptr::from_ref(thread::current()) as usize,
            stream => stream,
        }
    }

    fn stream_id(&self, position: usize) -> u32 {
        self.id_of_stream(self.stream(position))
    }

    /// What a call that succeeded has done, if it is a step.
    fn outcome(&self, ordering: Ordering) -> Option<GpuSync> {
        match ordering {
            Ordering::RecordEvent => {
                let event = self.handle(0);
                if captures::takes_record(event, self.stream_key(1)) {
                    void(event);
                    return None;
                }
                let _ = void_slot(event).compare_exchange(event, 0, Relaxed, Relaxed);
                Some(GpuSync::RecordEvent { event: event as u64, stream: self.stream_id(1) })
            }
            Ordering::StreamWait => {
                let event = self.handle(1);
                (!captures::takes_wait(event, self.stream_key(0))).then(|| GpuSync::StreamWait {
                    event: awaited(event),
                    stream: self.stream_id(0),
                })
            }
            Ordering::EventSync | Ordering::EventQuery => {
                Some(GpuSync::Event { event: awaited(self.handle(0)) })
            }
            Ordering::StreamSync | Ordering::StreamQuery => {
                Some(GpuSync::Stream { stream: self.stream_id(0) })
            }
            Ordering::HostFunction => (!captures::takes(self.stream_key(0)))
                .then(|| GpuSync::HostFunction { stream: self.stream_id(0) }),
            Ordering::CurrentContextSync => {
                Some(GpuSync::Context { context: self.id_of_context(0) })
            }
            Ordering::ContextSync => {
                Some(GpuSync::Context { context: self.id_of_context(self.handle(0)) })
            }
            Ordering::RecordInContext => {
                void(self.handle(1));
                None
            }
            Ordering::BeginCapture => {
                captures::begin(self.stream_key(0));
                None
            }
            Ordering::EndCapture | Ordering::DestroyEvent | Ordering::DestroyStream => None,
        }
    }
}

/// Handles are given up here, since by the call's exit another thread may have been given them.
#[inline]
pub fn enter(call: &impl Call, caller: &Caller) {
    let role = call.role();
    match role.ordering {
        Some(Ordering::DestroyEvent) => {
            void(call.handle(0));
            captures::forget(call.handle(0));
        }
        Some(Ordering::DestroyStream) => captures::forget(call.stream_key(0)),
        // Even a capture that fails is over.
        Some(Ordering::EndCapture) => captures::end(call.stream_key(0)),
        Some(Ordering::RecordEvent) => caller.polls.interrupt(),
        _ if role.is_key => caller.polls.interrupt(),
        _ => {}
    }
}

#[inline]
pub fn exit(call: &impl Call, caller: &Caller, result: i32, end: u64) {
    if let Some(ordering) = call.role().ordering {
        write_step(call, ordering, caller, result, end);
    }
}

fn write_step<C: Call>(call: &C, ordering: Ordering, caller: &Caller, result: i32, end: u64) {
    let polled = match ordering {
        Ordering::EventQuery => Some(call.handle(0)),
        Ordering::StreamQuery => Some(call.stream(0)),
        _ => None,
    };
    let start = match (result, polled) {
        (0, None) => Some(caller.start.get()),
        (0, Some(object)) => caller.polls.succeed(object, end),
        (NOT_READY, Some(object)) => {
            return caller.polls.fail(object, caller.start.get(), end);
        }
        _ => None,
    };
    if let Some(start) = start
        && let Some(sync) = call.outcome(ordering)
        && caller.is_collected.get()
    {
        thread::write(&Message::GpuStep { start, end, sync, api: C::API, name: call.name() });
    }
}
