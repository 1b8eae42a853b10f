//! Hardware counters for each dispatch.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::gpu::{CountedLaunch, CounterValues};
use longpole_spool::gpu_options::{ALL_ZERO, EACH_INSTANCE};
use longpole_spool::message::Message;
use longpole_spool::rocprofiler::abi::{self, CountedDispatch, CounterValue};
use longpole_spool::rocprofiler::{Agent, Dimension, Refusal, Sdk};

use super::{COLLECTOR, Collector, code_objects, work};
use crate::gpu::choice::Choice;
use crate::rocm::hip::Origin;
use crate::rocm::with_work_stream;
use crate::{gpu, lock, sys, thread};

/// The SDK's handle for "no counters".
const NO_CONFIG: u64 = 0;

static CHOICE: Mutex<Choice> = Mutex::new(Choice::new());
/// For each GPU, one for each group.
static CONFIGS: Mutex<BTreeMap<u64, Vec<u64>>> = Mutex::new(BTreeMap::new());
/// The names and dimensions of the chosen counters, by their ids.
static COUNTERS: Mutex<BTreeMap<u64, (String, Vec<Dimension>)>> = Mutex::new(BTreeMap::new());
static HAS_ZEROES: AtomicBool = AtomicBool::new(false);
static HAS_COUNTS: AtomicBool = AtomicBool::new(false);

const ACCESS: &str = "Check that you are in the render and video groups, that a container has CAP_PERFMON, and that no other profiler is on the GPU";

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
        *config =
            gpu::with_waits_hidden(|| config_for(collector, &dispatch.launch)).unwrap_or(NO_CONFIG);
    }
}

fn config_for(collector: &Collector, launch: &abi::Launch) -> Option<u64> {
    let (agent, symbol) =
        (collector.agent(launch.agent)?, || code_objects::symbol_of(launch.kernel));
    let turn = lock(&CHOICE).turn(agent.id, launch.kernel, symbol, &code_objects::shape(launch))?;
    // The SDK can make a configuration only once HSA has started.
    let mut all = lock(&CONFIGS);
    let configs = all.entry(agent.id).or_insert_with(|| configs(&collector.sdk, agent));
    configs.get(turn.checked_rem(configs.len())?).copied()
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
        let find = |name: &String| {
            offered.iter().find(|counter| counter.name == name.trim_end_matches(EACH_INSTANCE))
        };
        for name in group.iter().filter(|name| find(name).is_none()) {
            thread::warn(&format!(
                "{architecture} has no counter {name}. `longpole trace --list-avail` shows those that it has"
            ));
        }
        let chosen: Vec<_> = group.iter().filter_map(|name| Some((name, find(name)?))).collect();
        let (ids, mut config) =
            (chosen.iter().map(|(_, counter)| counter.id).collect::<Vec<_>>(), NO_CONFIG);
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
        for (name, counter) in chosen {
            let mut dimensions = sdk.list_dimensions(counter);
            // From the outermost, so that an L2 channel's number runs within its die's.
            dimensions.sort_by_key(|dimension| dimension.id);
            lock(&COUNTERS).insert(counter.id, (name.clone(), dimensions));
        }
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
    lock(&CHOICE).warn_if_none_was_chosen();
    if HAS_ZEROES.load(Relaxed) && !HAS_COUNTS.load(Relaxed) {
        thread::warn(&format!(
            "{ALL_ZERO}, which may mean that the driver denied them. {ACCESS}. A Radeon GPU must be at a stable clock: `amd-smi set --perf-level stable_std`"
        ));
    }
}
