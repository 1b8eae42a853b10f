//! rocprofv3 says what a location is only in its name, such as
//! `Thread 7, Compute on GPU Agent-2, Queue 0`. Each process is defined with all of its host's
//! agents and then its locations, and only that order tells which belong together.

use foldhash::HashMap;
use longpole_trace::{AgentId, AgentKind, Builder, Detail, Process, ProcessId};

use super::definitions::Definitions;
use super::pairing::Order;
use super::places::Place;
use crate::otf2::codes::location_group;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Calls,
    Kernels,
    Copies,
    Memory,
}

#[derive(Clone, Copy)]
struct NamedAgent {
    kind: AgentKind,
    number: u32,
    /// As `--agent-index type-relative` has it.
    counts_within_kind: bool,
}

struct Described {
    thread: Option<u64>,
    purpose: Purpose,
    agent: Option<NamedAgent>,
    queue: Option<u64>,
}

fn describe(name: &str) -> Described {
    let mut parts = name.split(", ");
    let number = |part: Option<&str>, prefix| part?.strip_prefix(prefix)?.parse().ok();
    let (thread, activity) = (number(parts.next(), "Thread "), parts.next().unwrap_or(""));
    let purpose = match activity.split(' ').next() {
        Some("Compute") => Purpose::Kernels,
        Some("Copy") => Purpose::Copies,
        Some("Memory") => Purpose::Memory,
        _ => Purpose::Calls,
    };
    Described {
        thread,
        purpose,
        agent: named_agent(activity),
        queue: number(parts.next(), "Queue "),
    }
}

/// From a text that ends in `GPU Agent-2`, `GPU GPU-0` or, before ROCm 7, `GPU 2`.
fn named_agent(activity: &str) -> Option<NamedAgent> {
    let mut words = activity.rsplit(' ');
    let (label, kind) = (words.next()?, words.next()?);
    Some(NamedAgent {
        kind: AgentKind::named(kind)?,
        number: label.rsplit('-').next()?.parse().ok()?,
        counts_within_kind: label.starts_with(kind),
    })
}

pub fn find(definitions: &Definitions, file_name: &str, builder: &mut Builder) -> Vec<Place> {
    let locations = definitions.locations.iter();
    let described: Vec<_> =
        locations.map(|location| (location, describe(&definitions.text(location.name)))).collect();
    let named = described.iter().filter_map(|(location, it)| Some((location.group, it.agent?)));
    let agents = add_agents(definitions, &named.collect(), builder);

    let (mut processes, mut gpus) = (HashMap::default(), HashMap::<_, Vec<_>>::default());
    let mut owners = Vec::new();
    for (location, it) in &described {
        let owner = location.latest_process.unwrap_or(location.group);
        let process = *processes.entry(owner).or_insert_with(|| {
            let group = &definitions.groups[owner];
            let (host, command) = (definitions.host(group.node), definitions.text(group.name));
            builder.catalog.processes.push(Process { host, command, ..Process::default() })
        });
        let agent = it.agent.map(|named| {
            agents.get(&location.group).copied().unwrap_or_else(|| {
                let host = builder.catalog.processes[process].host.clone();
                builder.agent(&host, named.kind, named.number)
            })
        });
        // The runtime allocates on every GPU, whether the program uses it or not.
        if it.purpose != Purpose::Memory && it.agent.is_some_and(|it| it.kind == AgentKind::Gpu) {
            gpus.entry(process).or_default().extend(agent);
        }
        owners.push((process, agent));
    }
    let sole_gpus: HashMap<_, _> = (gpus.into_iter())
        .filter(|(_, gpus)| gpus.iter().all(|gpu| *gpu == gpus[0]))
        .filter_map(|(process, gpus)| Some((process, *gpus.first()?)))
        .collect();
    if let (1, Some(&(process, _))) = (processes.len(), owners.first()) {
        let threads = described.iter().filter_map(|(_, it)| it.thread);
        describe_sole_process(definitions, file_name, threads, process, builder);
    }

    let places = described.iter().zip(owners).map(|((location, it), (process, agent))| {
        let launched = Detail { thread: it.thread, ..Detail::default() };
        let (lane, detail, order) = match (it.purpose, agent) {
            (Purpose::Kernels, Some(agent)) => {
                let lane = builder.work_lane(process, agent, None, it.queue);
                (lane, Some(launched), Order::SortedWork)
            }
            (Purpose::Copies, Some(agent)) => {
                // The source of a copy to the host is not given, but there may be only one.
                let gpu = sole_gpus.get(&process).copied().unwrap_or(agent);
                let lane = builder.work_lane(process, gpu, None, None);
                (lane, Some(Detail { agent: Some(agent), ..launched }), Order::SortedWork)
            }
            _ => {
                let detail = agent.map(|agent| Detail { agent: Some(agent), ..Detail::default() });
                (builder.thread(process, it.thread.unwrap_or(0)), detail, Order::SortedCalls)
            }
        };
        Place { detail: detail.map(Box::new), order, ..Place::new(location, process, Some(lane)) }
    });
    places.collect()
}

/// Both maps go by the positions of the agents' groups.
fn add_agents(
    definitions: &Definitions,
    named: &HashMap<usize, NamedAgent>,
    builder: &mut Builder,
) -> HashMap<usize, AgentId> {
    let groups: Vec<_> = definitions.groups.iter().enumerate().collect();
    let mut agents = HashMap::default();
    for of_process in groups.split(|(_, group)| group.kind != location_group::ACCELERATOR) {
        let numbered = || (0u32..).zip(of_process);
        let numbers_are_positions = numbered().all(|(number, (position, _))| {
            named.get(position).is_none_or(|it| it.counts_within_kind || it.number == number)
        });
        let mut counts = [0; AgentKind::ALL.len()];
        for (number, &(position, group)) in numbered() {
            let (name, named) = (definitions.text(group.name), named.get(&position));
            let is_architecture = name.starts_with("gfx");
            let likely_kind = if is_architecture { AgentKind::Gpu } else { AgentKind::Cpu };
            let kind = named.map_or(likely_kind, |named| named.kind);
            let index = named.filter(|named| named.counts_within_kind).map(|named| named.number);
            let id = builder.agent(
                &definitions.host(group.node),
                kind,
                index.unwrap_or(counts[kind as usize]),
            );
            counts[kind as usize] += 1;
            let agent = builder.catalog.agents.edit(id);
            agent.logical_node = (named.filter(|named| !named.counts_within_kind))
                .map(|named| named.number)
                .or(agent.logical_node)
                .or(numbers_are_positions.then_some(number));
            *if is_architecture { &mut agent.architecture } else { &mut agent.name } =
                Some(name).filter(|name| !name.is_empty());
            agents.insert(position, id);
        }
    }
    agents
}

/// The archive lasts as long as its process, and by default is named after the pid.
fn describe_sole_process(
    definitions: &Definitions,
    file_name: &str,
    mut threads: impl Iterator<Item = u64>,
    process: ProcessId,
    builder: &mut Builder,
) {
    let (process, clock) = (builder.catalog.processes.edit(process), &definitions.clock);
    let pid = file_name.split('_').next().and_then(|number| number.parse::<u32>().ok());
    process.pid = pid.filter(|&pid| threads.any(|thread| thread == u64::from(pid))).unwrap_or(0);
    process.start_ns = clock.to_ns(clock.start);
    process.end_ns = clock.start.checked_add(clock.length).map(|end| clock.to_ns(end));
}
