//! HIP's calls, from either collector: their spans, their steps, and the stream that their work goes to.

use std::cell::Cell;

use longpole_spool::feature;
use longpole_spool::gpu::{
    Api, DEFAULT_STREAM_OF, GpuWork, Interval, NO_STREAM, Parameter, StreamFlag,
};

pub use super::declarations::Layout;
use super::streams::{self, Stream};
use super::{declarations, topology};
use crate::gpu::roles::{Ordering, Role};
use crate::gpu::syncs::{self, PER_THREAD_STREAM};
use crate::gpu::{api, gate, recent};
use crate::{clock, session, thread};

const RUNTIME_CALLS: u32 = feature::KEY_CALLS | feature::ALL_RUNTIME_CALLS;
/// In both kinds of a launch's configuration.
const CONFIGURED_STREAM: usize = 4;

/// A thread's. All zeroes is a new thread's.
pub struct State {
    /// As HIP numbers them.
    device: Cell<u32>,
    origin: Cell<u64>,
}

/// What a piece of work is told of the call that caused it.
#[derive(Clone, Copy)]
pub struct Origin(pub u64);

impl Origin {
    const UNKNOWN_STREAM: u32 = 0;
    const NOT_COLLECTED: u32 = u32::MAX;

    /// Of the calling thread's open call. Zero if it is in none.
    pub fn current() -> Self {
        Self(thread::current().hip.origin.get())
    }

    /// Likewise, but work that no call of HIP causes gets that correlation id.
    pub fn current_or(correlation: u32) -> Self {
        match Self::current() {
            Self(0) if gate::is_open(clock::now()) => Self(correlation.into()),
            Self(0) => Self(u64::from(Self::NOT_COLLECTED) << 32),
            open => open,
        }
    }

    /// `None` if it was not the time to collect.
    pub fn correlation(self) -> Option<u32> {
        ((self.0 >> 32) as u32 != Self::NOT_COLLECTED).then_some(self.0 as u32)
    }

    /// `None` if it was not the time to collect.
    pub fn work(self, interval: Interval, device: u32, queue: u64) -> Option<GpuWork> {
        let correlation = self.0 as u32;
        let stream = match (self.0 >> 32) as u32 {
            Self::NOT_COLLECTED => return None,
            _ if self.0 == 0 && !gate::is_open(clock::now()) => return None,
            Self::UNKNOWN_STREAM => NO_STREAM,
            DEFAULT_STREAM_OF.. => DEFAULT_STREAM_OF | device,
            stream => stream,
        };
        let launched = recent::find(correlation).map_or(0, |call| call.start);
        Some(GpuWork { interval, launched, correlation, device, stream, queue: Some(queue) })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    SetDevice,
    CreateStream,
}

/// Where a call's work goes.
#[derive(Clone, Copy)]
enum Target {
    Unknown,
    DefaultStream,
    /// The stream is the argument at that offset, or in the configuration that it points to.
    Argument(u32),
    Configured(u32),
}

pub struct Function {
    api: api::Function,
    pub role: Role,
    is_written: bool,
    /// `None` if the function is not known. Then its arguments are not recorded.
    pub parameters: Option<Vec<Parameter>>,
    target: Target,
    effect: Option<Effect>,
    /// An event that is recorded behind the launched kernel.
    stop_event: Option<u32>,
}

impl Function {
    pub fn new(name: &str, layout: Layout) -> Self {
        let is_compilers = name.starts_with("__hip");
        let has_arguments = session::records(match is_compilers {
            true => feature::HIP_COMPILER_CALLS,
            false => feature::ALL_RUNTIME_CALLS,
        });
        let role = Role::of(name, has_arguments);
        let parameters = declarations::parameters(name, layout, has_arguments);
        let find = |is_it: fn(&Parameter) -> bool| {
            Some(parameters.iter().flatten().find(|it| is_it(it))?.offset)
        };
        let stream = find(|it| it.declared_type == "hipStream_t").map(Target::Argument);
        let target = stream.or(find(|it| it.name == "config" && it.declared_type.ends_with('*'))
            .map(Target::Configured));
        let is_blocking =
            (name.contains("Memcpy") || name.contains("Memset")) && !name.contains("Async");
        let recorded = parameters.clone().filter(|_| has_arguments).unwrap_or_default();
        Self {
            api: api::Function::new(Api::Hip, name.as_bytes(), recorded),
            role,
            is_written: has_arguments || role.is_key && session::records(RUNTIME_CALLS),
            target: match target.filter(|_| role.is_key) {
                Some(target) => target,
                None if is_blocking => Target::DefaultStream,
                None => Target::Unknown,
            },
            effect: match name {
                "hipSetDevice" => Some(Effect::SetDevice),
                _ if name.contains("StreamCreate") && parameters.is_some() => {
                    Some(Effect::CreateStream)
                }
                _ => None,
            },
            stop_event: find(|it| it.name == "stopEvent"),
            parameters,
        }
    }

    /// Whether its calls must be passed on to [`Call`]. The others are most of what a framework makes.
    pub fn is_wanted(&self) -> bool {
        self.role.is_span
            || self.role.ordering.is_some()
            || self.effect.is_some()
            || self.name() == b"hipDeviceReset"
    }

    pub fn name(&self) -> &[u8] {
        &self.api.name
    }
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub function: &'a Function,
    arguments: *const u8,
    pub correlation: u32,
}

impl<'a> Call<'a> {
    /// # Safety
    /// `arguments` must be those of a call of that function that is under way, in its layout.
    pub unsafe fn new(function: &'a Function, arguments: *const u8, correlation: u32) -> Self {
        Self { function, arguments, correlation }
    }

    fn at<T>(&self, offset: u32) -> T {
        // SAFETY: offsets come from the function's parameters.
        unsafe { self.arguments.add(offset as usize).cast::<T>().read_unaligned() }
    }

    /// The argument at that position. `T` is a number or an array of them, and may reach into the next arguments.
    pub fn argument<T: Default>(&self, position: usize) -> T {
        let parameter = self.function.parameters.as_ref().and_then(|all| all.get(position));
        parameter.map(|it| self.at(it.offset)).unwrap_or_default()
    }

    /// # Safety
    /// That argument must be null, or point to a `T`.
    pub unsafe fn pointee<T: Default + Copy>(&self, position: usize) -> T {
        // SAFETY: passed on to the caller.
        unsafe { (self.argument::<usize>(position) as *const T).as_ref() }
            .copied()
            .unwrap_or_default()
    }

    /// The handle of the stream that its work goes to.
    pub fn target(&self) -> Option<usize> {
        let handle = match self.function.target {
            Target::Unknown => return None,
            Target::DefaultStream => 0,
            Target::Argument(offset) => self.at(offset),
            Target::Configured(offset) => {
                // SAFETY: the argument is null or points to a configuration.
                unsafe { self.at::<*const [usize; CONFIGURED_STREAM + 1]>(offset).as_ref() }?
                    [CONFIGURED_STREAM]
            }
        };
        Some(if handle == 0 && self.function.role.per_thread { PER_THREAD_STREAM } else { handle })
    }

    pub fn enter(&self) {
        let (thread, function, time) = (thread::current(), self.function, clock::now());
        let (caller, is_outermost) = (&thread.gpu, thread.gpu.open_calls.get() == 0);
        caller.open_calls.set(caller.open_calls.get() + 1);
        if is_outermost {
            thread.enclosing_waits.set(thread.enclosing_waits.get() + 1);
            caller.start.set(time);
            caller.is_collected.set(gate::is_open(time));
            let stream = match caller.is_collected.get() {
                true => self.target().and_then(stream).map_or(Origin::UNKNOWN_STREAM, |it| it.id),
                false => Origin::NOT_COLLECTED,
            };
            thread.hip.origin.set(u64::from(stream) << 32 | u64::from(self.correlation));
            if function.role.is_key {
                recent::remember(self.correlation, true, time);
            }
            syncs::enter(self, caller);
            if function.role.ordering == Some(Ordering::DestroyStream) {
                streams::destroy(self.at(0));
            }
        }
        if function.is_written && caller.is_collected.get() {
            // SAFETY: the arguments are in the function's layout.
            unsafe { function.api.enter(time, self.correlation, self.arguments) };
        }
    }

    /// `result` is recorded, and `outcome` is what the call is taken to have returned.
    pub fn exit(&self, result: Option<i32>, outcome: i32) {
        let (thread, function, time) = (thread::current(), self.function, clock::now());
        let caller = &thread.gpu;
        let Some(outer_calls) = caller.open_calls.get().checked_sub(1) else { return };
        caller.open_calls.set(outer_calls);
        if function.is_written && caller.is_collected.get() {
            function.api.exit(time, self.correlation, result);
        }
        if outer_calls > 0 {
            return;
        }
        recent::remember(self.correlation, false, time);
        if outcome == 0 {
            self.take_effect();
        }
        if session::records(RUNTIME_CALLS)
            && function.role.ordering.is_some() | function.stop_event.is_some()
            && device().is_some()
        {
            syncs::exit(self, caller, outcome, time);
            if let Some(event @ 1..) = function.stop_event.map(|offset| self.at(offset)) {
                caller.start.set(time);
                syncs::exit(&StopEvent { call: *self, event }, caller, outcome, time);
            }
        }
        thread.hip.origin.set(0);
        thread.enclosing_waits.set(thread.enclosing_waits.get().saturating_sub(1));
    }

    fn take_effect(&self) {
        const NON_BLOCKING: u32 = 1;
        match self.function.effect {
            Some(Effect::SetDevice) if topology::node_of(self.argument(0)).is_some() => {
                thread::current().hip.device.set(self.argument(0));
            }
            Some(Effect::CreateStream) => {
                let has_flags =
                    self.function.parameters.iter().flatten().any(|it| it.name == "flags");
                let is_free = has_flags && self.argument::<u32>(1) & NON_BLOCKING != 0;
                let flag = if is_free { StreamFlag::NonBlocking } else { StreamFlag::Blocking };
                // SAFETY: the first argument is where the new stream has gone.
                if let (handle @ 1.., Some(device)) = (unsafe { self.pointee(0) }, device()) {
                    streams::create(handle, device, flag);
                }
            }
            _ => {}
        }
    }
}

/// HIP's number of the calling thread's current GPU.
pub fn ordinal() -> u32 {
    thread::current().hip.device.get()
}

/// The node of the calling thread's current GPU.
pub fn device() -> Option<u32> {
    topology::node_of(ordinal())
}

pub(super) fn stream(handle: usize) -> Option<Stream> {
    Some(streams::find(handle, device()?))
}

impl syncs::Call for Call<'_> {
    const API: Api = Api::Hip;

    fn role(&self) -> Role {
        self.function.role
    }

    fn name(&self) -> &[u8] {
        self.function.name()
    }

    fn handle(&self, position: usize) -> usize {
        self.at(position as u32 * 8)
    }

    fn id_of_stream(&self, handle: usize) -> u32 {
        stream(handle).map_or(0, |stream| stream.id)
    }

    fn id_of_context(&self, _: usize) -> u32 {
        device().map_or(0, topology::context_of)
    }
}

/// The end of a launch that records an event, as RCCL's do.
struct StopEvent<'a> {
    call: Call<'a>,
    event: usize,
}

impl syncs::Call for StopEvent<'_> {
    const API: Api = Api::Hip;

    fn role(&self) -> Role {
        Role { ordering: Some(Ordering::RecordEvent), ..self.call.role() }
    }

    fn name(&self) -> &[u8] {
        self.call.function.name()
    }

    fn handle(&self, position: usize) -> usize {
        if position == 0 { self.event } else { self.call.target().unwrap_or(0) }
    }

    fn id_of_stream(&self, handle: usize) -> u32 {
        self.call.id_of_stream(handle)
    }

    fn id_of_context(&self, context: usize) -> u32 {
        self.call.id_of_context(context)
    }
}
