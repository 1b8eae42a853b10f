//! Hardware counters for each launch. Counting starts as the driver's launch is entered, and the
//! kernel has run when that returns. So kernels run one at a time, and are not traced.

mod session;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use longpole_spool::cupti_metrics::Failure;
use longpole_spool::feature;
use longpole_spool::gpu::{CountedLaunch, CounterValues, Geometry, Interval, Launch};
use longpole_spool::message::Message;

use super::records::{CallbackData, SITE_ENTER};
use super::{as_our_own, cupti, driver};
use crate::gpu::choice::Choice;
use crate::gpu::work::WorkStream;
use crate::gpu::{captures, gate};
use crate::{clock, lock, sys, thread};
use session::Session;

/// The driver's functions that launch.
#[derive(Clone, Copy)]
pub enum Launcher {
    /// Its parameters are a function and then a [`Shape`].
    Plain,
    /// Its parameters are the address of a [`Shape`] and then a function.
    Configured,
    Graph,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Shape {
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
}

struct Counter {
    stream: WorkStream,
    choice: Choice,
    /// By context. `None` where counting has failed.
    sessions: BTreeMap<usize, Option<Session>>,
    /// What is known of each function's code.
    functions: HashMap<usize, Launch>,
    /// The launch that is being counted.
    open: Option<CountedLaunch>,
    launches: u64,
}

static COUNTER: LazyLock<Mutex<Counter>> = LazyLock::new(|| {
    let (sessions, functions) = Default::default();
    let (stream, choice) = (WorkStream::new(), Choice::new());
    Mutex::new(Counter { stream, choice, sessions, functions, open: None, launches: 0 })
});
/// Held from a launch's entry to its exit, since CUPTI would count another thread's kernel too.
static IS_TAKEN: AtomicU32 = AtomicU32::new(0);

pub fn are_wanted() -> bool {
    crate::session::records(feature::COUNTERS)
}

impl Launcher {
    pub fn of(callback: &str) -> Option<Self> {
        match callback.trim_end_matches("_ptsz") {
            _ if !are_wanted() => None,
            "cuLaunchKernel" | "cuLaunchCooperativeKernel" => Some(Self::Plain),
            "cuLaunchKernelEx" => Some(Self::Configured),
            "cuGraphLaunch" => Some(Self::Graph),
            _ => None,
        }
    }

    pub fn follow(self, data: &CallbackData) {
        let has_turn = &thread::current().gpu.has_turn;
        if data.site == SITE_ENTER && !has_turn.replace(true) {
            while IS_TAKEN.swap(1, Acquire) == 1 {
                sys::wait_timed_out(&IS_TAKEN, 1, Duration::from_millis(100));
            }
            as_our_own(|| lock(&COUNTER).begin(self, data));
        } else if data.site != SITE_ENTER && has_turn.replace(false) {
            as_our_own(|| lock(&COUNTER).end(data));
            IS_TAKEN.store(0, Release);
            sys::wake_all(&IS_TAKEN);
        }
    }

    /// The function, and how it is launched.
    fn read(self, data: &CallbackData) -> Option<(usize, Shape)> {
        // SAFETY: CUPTI passes the parameters as its header declares them.
        unsafe {
            let [first, second] = *data.parameters.cast::<[usize; 2]>().as_ref()?;
            match self {
                Self::Plain => Some((first, *data.parameters.add(1).cast())),
                Self::Configured => Some((second, *(first as *const Shape).as_ref()?)),
                Self::Graph => None,
            }
        }
    }
}

impl Counter {
    fn begin(&mut self, launcher: Launcher, data: &CallbackData) -> Option<()> {
        // Counting waits for the GPU, which would spoil a capture.
        (gate::is_open(clock::now()) && !captures::is_any_under_way()).then_some(())?;
        if matches!(launcher, Launcher::Graph) {
            self.stream.warn("the kernels of CUDA graphs got no counters. Launch them without a graph to count them");
        }
        let ((function, shape), device) = (launcher.read(data)?, driver::current_device()?);
        let name = self.stream.name_id(data.symbol())?;
        self.launches += 1;
        let code = *self
            .functions
            .entry(function)
            .or_insert_with(|| driver::describe_function(function, device));
        let launch = Launch {
            geometry: Some(Geometry::of_workgroups(shape.blocks, shape.threads)),
            shared_bytes: code.shared_bytes.map(|bytes| bytes.saturating_add(shape.shared_bytes)),
            dispatch: Some(self.launches),
            ..code
        };
        let turn =
            self.choice.turn(device.into(), name.into(), || data.symbol().into(), &launch)?;
        let session = self.sessions.entry(data.context).or_insert_with(|| {
            let (uuid, name) = driver::describe_device(device);
            self.stream.write(&Message::Gpu { device, uuid: &uuid, name: &name });
            Session::new(data.context, device).map_err(warn).ok()
        });
        if let Err(failure) = session.as_mut()?.start(turn) {
            *session = None;
            warn(failure);
            return None;
        }
        let (now, correlation) = (sys::boot_time_ns(), data.correlation);
        let interval = Some(Interval::of_boot_ns(now, now));
        self.open = Some(CountedLaunch {
            interval,
            correlation,
            tid: sys::tid(),
            device,
            queue: 0,
            name,
            launch,
        });
        Some(())
    }

    fn end(&mut self, data: &CallbackData) -> Option<()> {
        let mut counted = self.open.take()?;
        let session = self.sessions.get_mut(&data.context)?.as_mut()?;
        let values = session.stop().map_err(warn).unwrap_or_default();
        match values.first() {
            Some(&(_, duration)) => {
                counted.interval.iter_mut().for_each(|interval| interval.end += duration as u64);
                let one = |&(name, value): &(_, f64)| CounterValues {
                    name,
                    dimensions: Vec::new(),
                    values: vec![value.to_bits()],
                };
                self.stream.write(&Message::Counts {
                    counted,
                    counters: values.iter().map(one).collect(),
                });
            }
            // A launch that fails runs nothing.
            None if data.result() != 0 => {}
            None => self.stream.write(&Message::Dropped { count: 1 }),
        }
        Some(())
    }
}

fn warn(Failure(function, status): Failure) {
    const OTHERWISE: &str = "Counters take a GPU of compute capability 7.0 or later that no other profiler is using, DCGM included";
    let function = function.to_string_lossy();
    let problem = match status.zip(cupti::get()) {
        Some((status, cupti)) => cupti.failure(&function, status, OTHERWISE),
        None => format!("this CUPTI has no {function}. Use that of CUDA 12.6 or later"),
    };
    thread::warn(&format!("counters were not collected: {problem}"));
}

pub fn on_end_of_context(context: usize) {
    let mut counter = lock(&COUNTER);
    counter.sessions.remove(&context);
    counter.functions.clear();
}

pub fn finish() {
    if let Ok(counter) = COUNTER.try_lock() {
        counter.choice.warn_if_none_was_chosen();
    }
}
