//! Hardware counters for each dispatch.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use longpole_spool::gpu::{CountedLaunch, CounterValues};
use longpole_spool::message::Message;
use longpole_spool::rocprofiler::abi::{self, CountedDispatch, CounterValue};
use longpole_spool::rocprofiler::{Agent, Dimension, Refusal, Sdk};

use super::{COLLECTOR, Collector, code_objects, work};
use crate::rocm::hip::Origin;
use crate::rocm::with_work_stream;
use crate::{gpu, session, sys, thread};

/// The SDK's handle for "no counters".
const NO_CONFIG: u64 = 0;

struct Gpu {
    /// One for each group.
    configs: Vec<u64>,
    counted: u64,
}

struct Kernel {
    is_chosen: bool,
    launches: u64,
}

struct Choice {
    gpus: BTreeMap<u64, Gpu>,
    kernels: BTreeMap<u64, Kernel>,
}

static CHOICE: Mutex<Choice> =
    Mutex::new(Choice { gpus: BTreeMap::new(), kernels: BTreeMap::new() });
/// The names and dimensions of the chosen counters, by their ids.
static COUNTERS: Mutex<BTreeMap<u64, (String, Vec<Dimension>)>> = Mutex::new(BTreeMap::new());
static HAS_ZEROES: AtomicBool = AtomicBool::new(false);
static HAS_COUNTS: AtomicBool = AtomicBool::new(false);

const ACCESS: &str = "Check that you are in the render and video groups, that a container has CAP_PERFMON, and that no other profiler is on the GPU";

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Must come before the SDK first reads its own definitions.
pub fn define_extra(sdk: &Sdk) {
    let yaml = &gpu::options().extra_counters;
    // SAFETY: the text has that length.
    let define = |define: unsafe extern "C" fn(_, _, _) -> _| unsafe {
        define(yaml.as_ptr(), yaml.len(), abi::APPEND_DEFINITION)
    };
    if !yaml.is_empty()
        && let Err(refusal) = sdk.check(sdk.define_counters.map(define))
    {
        thread::warn(&format!("rocprofiler-sdk refused the file of --extra-counters ({refusal})"));
    }
}

pub fn start(collector: &Collector) {
    let sdk = &collector.sdk;
    let started = collector.new_context().and_then(|context| {
        sdk.check(sdk.count_dispatches.map(|count| count(context, on_dispatch, 0, on_counts, 0)))?;
        collector.start_context(context)
    });
    if let Err(refusal) = started {
        thread::warn(&format!("no counters were collected ({refusal}). {}", remedy(&refusal)));
    }
}

fn remedy(refusal: &Refusal) -> &'static str {
    match () {
        _ if refusal.is("EXCEEDS_HW_LIMIT") => {
            "They do not fit into one pass: split them into several groups, with one `pmc:` line for each in a file for -i"
        }
        _ if refusal.is("CONFLICT") => {
            "Leave out PC sampling, and switch off the program's own profiler"
        }
        _ if refusal.is("PERMISSION_DENIED") || refusal.is("OUT_OF_RESOURCES") => ACCESS,
        _ => "`longpole trace --list-avail` shows what this GPU has",
    }
}

/// On the thread that launches. The counts get the `user_data` back.
extern "C" fn on_dispatch(
    dispatch: CountedDispatch,
    config: &mut u64,
    user_data: &mut u64,
    _: usize,
) {
    let is_collected = Origin(dispatch.correlation.external).correlation().is_some();
    if let Some(collector) = COLLECTOR.get().filter(|_| is_collected) {
        *user_data = sys::tid().into();
        *config = gpu::with_waits_hidden(|| lock(&CHOICE).config(collector, &dispatch.launch))
            .unwrap_or(NO_CONFIG);
    }
}

impl Choice {
    fn config(&mut self, collector: &Collector, launch: &abi::Launch) -> Option<u64> {
        let options = gpu::options();
        let kernel = self.kernels.entry(launch.kernel).or_insert_with(|| Kernel {
            is_chosen: !options.has_kernel_filter || ask_recorder(launch.kernel),
            launches: 0,
        });
        kernel.launches += 1;
        let mut ranges = options.iterations.iter().map(|range| range.first..=range.last);
        if !kernel.is_chosen
            || !options.iterations.is_empty()
                && !ranges.any(|range| range.contains(&kernel.launches))
        {
            return None;
        }
        let agent = collector.agent(launch.agent)?;
        // The SDK can make a configuration only once HSA has started.
        let gpu = self
            .gpus
            .entry(agent.id)
            .or_insert_with(|| Gpu { configs: configs(&collector.sdk, agent), counted: 0 });
        let turn = gpu.counted / u64::from(options.group_interval.max(1));
        gpu.counted += 1;
        gpu.configs.get((turn as usize).checked_rem(gpu.configs.len())?).copied()
    }
}

/// The recorder has the demangler and the regular expressions.
fn ask_recorder(kernel: u64) -> bool {
    const PATIENCE: Duration = Duration::from_secs(10);
    let symbol = &code_objects::symbol_of(kernel);
    let answer = session::ask(PATIENCE, |request| Message::KernelQuestion { request, symbol });
    if answer.is_none() {
        thread::warn(
            "the recorder did not say in time whether a kernel passes the filters, so it got no counters",
        );
    }
    answer.is_some_and(|file| file.length().is_ok_and(|length| length > 0))
}

fn configs(sdk: &Sdk, agent: &Agent) -> Vec<u64> {
    let architecture = &agent.architecture;
    let offered = match sdk.list_counters(agent) {
        Ok(offered) => offered,
        Err(refusal) => {
            thread::warn(&format!(
                "no counters were collected: this rocprofiler-sdk has none for {architecture} ({refusal}). Use a newer ROCm"
            ));
            return Vec::new();
        }
    };
    let config = |group: &Vec<String>| {
        let find = |name: &String| offered.iter().find(|counter| counter.name == *name);
        for name in group.iter().filter(|name| find(name).is_none()) {
            thread::warn(&format!(
                "{architecture} has no counter {name}. `longpole trace --list-avail` shows those that it has"
            ));
        }
        let chosen: Vec<_> = group.iter().filter_map(find).collect();
        let (ids, mut config) =
            (chosen.iter().map(|counter| counter.id).collect::<Vec<_>>(), NO_CONFIG);
        ids.first()?;
        // SAFETY: the list has that many ids.
        let status = sdk
            .create_counter_config
            .map(|create| unsafe { create(agent.id, ids.as_ptr(), ids.len(), &mut config) });
        if let Err(refusal) = sdk.check(status) {
            let names = group.join(" ");
            thread::warn(&format!(
                "the counters {names} were not collected on {architecture} ({refusal}). {}",
                remedy(&refusal)
            ));
            return None;
        }
        lock(&COUNTERS)
            .extend(chosen.iter().map(|it| (it.id, (it.name.clone(), sdk.list_dimensions(it)))));
        Some(config)
    };
    gpu::options().counter_groups.iter().filter_map(config).collect()
}

unsafe extern "C" fn on_counts(
    dispatch: CountedDispatch,
    records: *const CounterValue,
    count: usize,
    tid: u64,
    _: usize,
) {
    let Some(collector) = COLLECTOR.get() else { return };
    // SAFETY: the SDK passes that many records.
    let records: Vec<_> = (0..count).map(|index| unsafe { records.add(index).read() }).collect();
    let has_counts = records.iter().any(|record| record.value != 0.0);
    (if has_counts { &HAS_COUNTS } else { &HAS_ZEROES }).store(true, Relaxed);
    with_work_stream(|out| {
        let known = lock(&COUNTERS);
        let counters = by_counter(&collector.sdk, &known, &records);
        let (Some(counters), Some(agent)) = (counters, collector.agent(dispatch.launch.agent))
        else {
            return out.write(&Message::Dropped { count: 1 });
        };
        let Some((name, launch)) = code_objects::describe(&dispatch.launch, out) else { return };
        let counted = CountedLaunch {
            interval: work::interval(dispatch.start, dispatch.end).ok(),
            correlation: dispatch.correlation.external as u32,
            tid: tid as u32,
            device: agent.node,
            queue: dispatch.launch.queue,
            name,
            launch,
        };
        out.write(&Message::Counts { counted, counters });
    });
}

/// `None` if a record is of no counter that we chose.
fn by_counter<'a>(
    sdk: &Sdk,
    known: &'a BTreeMap<u64, (String, Vec<Dimension>)>,
    records: &[CounterValue],
) -> Option<Vec<CounterValues<'a>>> {
    let mut instances = BTreeMap::<u64, Vec<(usize, u64)>>::new();
    for record in records {
        let mut id = 0;
        sdk.counter_of_instance?(record.instance, &mut id);
        let place = known.get(&id)?.1.iter().fold(0usize, |outer, dimension| {
            let mut position = 0;
            sdk.position_of_instance
                .map(|query| query(record.instance, dimension.id, &mut position));
            outer.wrapping_mul(dimension.instances).wrapping_add(position)
        });
        instances.entry(id).or_default().push((place, record.value.to_bits()));
    }
    let values = |(id, mut values): (u64, Vec<(usize, u64)>)| {
        let (name, dimensions) = known.get(&id)?;
        values.sort_by_key(|value| value.0);
        Some(CounterValues {
            name: name.as_bytes(),
            dimensions: dimensions
                .iter()
                .map(|it| (it.name.as_bytes(), it.instances as u32))
                .collect(),
            values: values.into_iter().map(|value| value.1).collect(),
        })
    };
    instances.into_iter().map(values).collect()
}

pub fn finish() {
    let choice = lock(&CHOICE);
    if !choice.kernels.is_empty() && choice.gpus.is_empty() {
        thread::warn(
            "a process got no counters, since none of its launches passed --kernel-include-regex, --kernel-exclude-regex and --kernel-iteration-range",
        );
    }
    if HAS_ZEROES.load(Relaxed) && !HAS_COUNTS.load(Relaxed) {
        thread::warn(&format!(
            "every counter read 0, which may mean that the driver denied them. {ACCESS}. A Radeon GPU must be at a stable clock: `amd-smi set --perf-level stable_std`"
        ));
    }
}
