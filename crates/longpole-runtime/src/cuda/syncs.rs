//! Events, stream waits and synchronisations, from the parameters of their calls.
//!
//! CUPTI's activity records for these would cost work on the GPU, come late, and miss polls.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::message::{GpuSync, Message};

use super::calls::Caller;
use super::records::CallbackData;
use super::roles::{Ordering, Role};
use super::{captures, cupti};
use crate::thread;

const LEGACY_STREAM: usize = 1;
const PER_THREAD_STREAM: usize = 2;
/// In the runtime and in the driver.
const NOT_READY: i32 = 600;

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

struct Call<'a> {
    role: Role,
    data: &'a CallbackData,
}

impl Call<'_> {
    fn handle(&self, position: usize) -> usize {
        if self.data.parameters.is_null() {
            return 0;
        }
        // SAFETY: the call's `Ordering` says which handles its parameters begin with.
        unsafe { self.data.parameters.add(position).read() }
    }

    /// Never null, which means either of the default streams.
    fn stream(&self, position: usize) -> usize {
        match self.handle(position) {
            0 if self.role.per_thread => PER_THREAD_STREAM,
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

    /// The call must have succeeded.
    fn stream_id(&self, position: usize) -> u32 {
        let (context, stream, per_thread) = match self.stream(position) {
            LEGACY_STREAM => (self.data.context, 0, false),
            PER_THREAD_STREAM => (self.data.context, 0, true),
            // It may belong to another context than the current one.
            stream => (0, stream, false),
        };
        let mut id = 0;
        // SAFETY: CUDA has just accepted the handles.
        cupti::get()
            .map(|cupti| unsafe { (cupti.stream_id)(context, stream, per_thread.into(), &mut id) });
        id
    }

    /// The call must have succeeded. Null is the current context.
    fn context_sync(&self, context: usize) -> GpuSync {
        let (handle, mut id) = (if context == 0 { self.data.context } else { context }, 0);
        // SAFETY: CUDA has just accepted the handle.
        cupti::get().map(|cupti| unsafe { (cupti.context_id)(handle, &mut id) });
        GpuSync::Context { context: id }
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
            Ordering::CurrentContextSync => Some(self.context_sync(0)),
            Ordering::ContextSync => Some(self.context_sync(self.handle(0))),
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
pub fn enter(role: Role, data: &CallbackData, caller: &Caller) {
    let call = Call { role, data };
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
pub fn exit(role: Role, data: &CallbackData, caller: &Caller, end: u64) {
    if let Some(ordering) = role.ordering {
        write_step(&Call { role, data }, ordering, caller, end);
    }
}

fn write_step(call: &Call, ordering: Ordering, caller: &Caller, end: u64) {
    let polled = match ordering {
        Ordering::EventQuery => Some(call.handle(0)),
        Ordering::StreamQuery => Some(call.stream(0)),
        _ => None,
    };
    let start = match (call.data.result(), polled) {
        (0, None) => Some(caller.start.get()),
        (0, Some(object)) => caller.polls.succeed(object, end),
        (NOT_READY, Some(object)) => {
            return caller.polls.fail(object, caller.start.get(), end);
        }
        _ => None,
    };
    if let Some(start) = start
        && let Some(sync) = call.outcome(ordering)
    {
        thread::write(&Message::CudaSync { start, end, sync, name: call.data.name() });
    }
}
