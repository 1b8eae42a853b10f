//! CUDA runtime and driver calls.

use std::sync::OnceLock;

use longpole_spool::feature;
use longpole_spool::gpu::Api;

use super::counters::Launcher;
use super::cupti::{self, Cupti, SUCCESS};
use super::memory::{self, Effect};
use super::records::{CallbackData, DOMAIN_DRIVER, DOMAIN_RUNTIME, SITE_ENTER};
use super::{arguments, pc_sampling};
use crate::gpu::api::Function;
use crate::gpu::roles::Role;
use crate::gpu::syncs::{self, Call as _, LEGACY_STREAM, PER_THREAD_STREAM};
use crate::gpu::{self, gate, recent};
use crate::{clock, session, sys, thread};

/// Above the highest callback id of any release.
const CALLBACK_IDS: u32 = 2048;

/// What every call reads comes first.
#[derive(Default)]
#[repr(C, align(64))]
struct Callback {
    role: Role,
    has_status: bool,
    is_written: bool,
    /// Inside another call, it would only count the same time twice.
    is_left_out_inside: bool,
    has_effect: bool,
    function: OnceLock<Function>,
    /// With its suffixes, as in `cudaMalloc_v3020`.
    name: &'static str,
    memory: Option<Effect>,
    launcher: Option<Launcher>,
    /// It ends a selected region, or with `false` begins one.
    pauses: Option<bool>,
}

/// By callback id: the runtime's, then the driver's.
static CALLBACKS: OnceLock<[Vec<Callback>; 2]> = OnceLock::new();

pub fn enable(cupti: &Cupti, subscriber: usize) {
    // All of these need to know which streams are being captured.
    const ORDERED: u32 =
        feature::ANY_CALLS | feature::ALLOCATIONS | feature::PC_SAMPLES | feature::COUNTERS;
    let domains =
        [(DOMAIN_RUNTIME, feature::ALL_RUNTIME_CALLS), (DOMAIN_DRIVER, feature::ALL_DRIVER_CALLS)];
    let callbacks = CALLBACKS.get_or_init(|| {
        domains.map(|(domain, everything)| {
            let callback = |id| Some(Callback::new(name(cupti, domain, id)?, everything));
            (0..CALLBACK_IDS).map(|id| callback(id).unwrap_or_default()).collect()
        })
    });
    for ((domain, _), callbacks) in domains.into_iter().zip(callbacks) {
        for (id, Callback { role, has_effect, .. }) in (0..).zip(callbacks) {
            let orders = role.ordering.is_some() && session::records(ORDERED);
            if role.is_span || orders || *has_effect {
                // Retired ids are refused, and are never called either.
                (cupti.enable_callback)(1, subscriber, domain, id);
            }
        }
    }
}

fn name(cupti: &Cupti, domain: u32, id: u32) -> Option<&'static str> {
    let mut name = std::ptr::null();
    (id != 0 && (cupti.callback_name)(domain, id, &mut name) == SUCCESS).then_some(())?;
    // SAFETY: the name is a static C string.
    str::from_utf8(unsafe { sys::c_bytes(name) }).ok()
}

impl Callback {
    fn new(name: &'static str, everything: u32) -> Self {
        const WITHOUT_STATUS: [&str; 7] = [
            "cudaGetErrorName",
            "cudaGetErrorString",
            "cudaCreateChannelDesc",
            "__cudaRegister",
            "__cudaUnregister",
            "__cudaInitModule",
            "__cudaGetProcAddress",
        ];
        let pauses = match name.split('_').next() {
            Some("cudaProfilerStart" | "cuProfilerStart") => Some(false),
            Some("cudaProfilerStop" | "cuProfilerStop") => Some(true),
            _ => None,
        };
        let role = Role::of(name, session::records(everything));
        let memory = Effect::of(name).filter(|_| session::records(feature::ALLOCATIONS));
        let launcher = Launcher::of(name);
        let pauses = pauses.filter(|_| gpu::options().selected_regions);
        Self {
            name,
            role,
            has_status: !WITHOUT_STATUS.iter().any(|start| name.starts_with(start)),
            is_written: role.is_span && session::records(feature::ANY_CALLS),
            is_left_out_inside: everything == feature::ALL_DRIVER_CALLS
                && !session::records(everything),
            has_effect: memory.is_some()
                || launcher.is_some()
                || pauses.is_some()
                || role.is_key && pc_sampling::wanted().is_some(),
            memory,
            launcher,
            pauses,
            function: OnceLock::new(),
        }
    }

    #[inline(always)]
    fn write(&self, data: &CallbackData, time: u64) {
        let function = self.function.get().unwrap_or_else(|| self.describe(data));
        match data.site == SITE_ENTER {
            // SAFETY: CUPTI passes the parameters as the struct that its header declares.
            true => unsafe { function.enter(time, data.correlation, data.parameters.cast()) },
            false => function.exit(time, data.correlation, self.has_status.then(|| data.result())),
        }
    }

    #[cold]
    fn describe(&self, data: &CallbackData) -> &Function {
        (self.function)
            .get_or_init(|| Function::new(Api::Cuda, data.name(), arguments::parameters(self.name)))
    }

    /// All that only a few functions need. `outer_calls` and `was_open` do not count a call that begins.
    #[inline(never)]
    fn take_effect(&self, data: &CallbackData, outer_calls: u32, was_open: u32) {
        let (call, entering) = (Call { role: self.role, data }, data.site == SITE_ENTER);
        // A selected region includes the calls that begin and end it. A start is heeded on exit too,
        // since it may be the call during which CUDA loads us.
        if let Some(pauses) = self.pauses.filter(|&pauses| !(pauses && entering)) {
            gate::pause(pauses);
            pc_sampling::follow_gate();
        } else if entering && self.role.is_key {
            pc_sampling::follow_gate();
        }
        self.launcher.inspect(|launcher| launcher.follow(data));
        match self.memory.filter(|effect| outer_calls == 0 || effect.is_drivers_alone()) {
            Some(effect) if entering => memory::enter(effect, &call),
            Some(effect) if was_open > 0 && data.result() == 0 => {
                memory::exit(effect, &call, thread::current().gpu.start.get())
            }
            _ => {}
        }
    }

    /// For a thread's outermost call.
    #[inline(never)]
    fn synchronise(&self, data: &CallbackData, time: u64) {
        let (call, caller) = (Call { role: self.role, data }, &thread::current().gpu);
        match self.role.ordering {
            _ if data.site == SITE_ENTER => syncs::enter(&call, caller),
            Some(_) if session::records(feature::ANY_CALLS) => {
                syncs::exit(&call, caller, data.result(), time)
            }
            // Only for what it does to captures.
            Some(ordering) if data.result() == 0 => _ = call.outcome(ordering),
            _ => {}
        }
    }
}

pub struct Call<'a> {
    role: Role,
    data: &'a CallbackData,
}

impl Call<'_> {
    pub fn correlation(&self) -> u32 {
        self.data.correlation
    }
}

impl syncs::Call for Call<'_> {
    const API: Api = Api::Cuda;

    fn role(&self) -> Role {
        self.role
    }

    fn name(&self) -> &[u8] {
        self.data.name()
    }

    fn handle(&self, position: usize) -> usize {
        if self.data.parameters.is_null() {
            return 0;
        }
        // SAFETY: the call's `Ordering` or `Effect` says which words its parameters begin with.
        unsafe { self.data.parameters.add(position).read() }
    }

    fn id_of_stream(&self, stream: usize) -> u32 {
        let (context, stream, per_thread) = match stream {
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

    fn id_of_context(&self, context: usize) -> u32 {
        let (handle, mut id) = (if context == 0 { self.data.context } else { context }, 0);
        // SAFETY: CUDA has just accepted the handle.
        cupti::get().map(|cupti| unsafe { (cupti.context_id)(handle, &mut id) });
        id
    }
}

#[inline(always)]
pub fn on_call(domain: u32, id: u32, data: &CallbackData) {
    let thread = thread::current();
    let (caller, entering) = (&thread.gpu, data.site == SITE_ENTER);
    let callbacks = CALLBACKS.get().map(|all| &all[usize::from(domain == DOMAIN_DRIVER)]);
    let callback = callbacks.and_then(|all| all.get(id as usize));
    let Some(callback) = callback.filter(|_| !caller.is_ours.get()) else { return };
    let (role, was_open) = (callback.role, caller.open_calls.get());
    let outer_calls = if entering { was_open } else { was_open.saturating_sub(1) };
    caller.open_calls.set(outer_calls + u32::from(entering));
    if callback.has_effect {
        callback.take_effect(data, outer_calls, was_open);
    }
    if outer_calls > 0 && callback.is_left_out_inside {
        return;
    }
    let time = clock::now();
    if entering && was_open == 0 {
        caller.start.set(time);
        caller.is_collected.set(gate::is_open(time));
    }
    if outer_calls == 0 && role.is_key {
        recent::remember(data.correlation, entering, time);
    }
    if callback.is_written && caller.is_collected.get() {
        callback.write(data, time);
    }
    // The call during which CUDA loaded us has an exit and no entry.
    if was_open == u32::from(!entering) {
        let enclosing = &thread.enclosing_waits;
        enclosing.set(enclosing.get() + u32::from(entering));
        if role.ordering.is_some() || role.is_key && entering {
            callback.synchronise(data, time);
        }
        enclosing.set(enclosing.get().saturating_sub(u32::from(!entering)));
    }
}
