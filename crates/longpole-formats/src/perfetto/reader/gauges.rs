//! Makes gauges of counter tracks, but for those that only repeat what the slices say.

use longpole_trace::{AgentKind, BYTES_HELD, Counter, Domain};

use super::places::AgentName;
use super::slices::Slices;
use super::survey::{Dialect, Track};
use crate::perfetto::notes::{SCRATCH_HELD, TrackNote};

pub enum Meaning<'a> {
    /// The bytes that an agent has allocated, or holds as scratch memory.
    Held(Domain, &'a str),
    CopiesInFlight,
    /// The name of a hardware counter.
    Hardware(&'a str),
    Derived,
    Gauge(&'a str, Option<u32>),
}

impl<'a> Meaning<'a> {
    pub fn of(track: &'a Track) -> Self {
        let name = &track.name;
        let is_agent = |text: &str| {
            ["Agent [", "AGENT [", "GPU [", "CPU ["].iter().any(|start| text.starts_with(start))
        };
        let agent_after = |start| name.strip_prefix(start).filter(|agent| is_agent(agent));
        if let Some(TrackNote::Gauge { name, agent }) = &track.note {
            Self::Gauge(name, *agent)
        } else if let Some(TrackNote::Derived) = track.note {
            Self::Derived
        } else if let Some(agent) = agent_after("ALLOCATE BYTES on ") {
            Self::Held(Domain::MemoryAllocation, agent)
        } else if let Some(agent) = agent_after("SCRATCH MEMORY on ") {
            Self::Held(Domain::ScratchMemory, agent)
        } else if agent_after("COPY BYTES to ").is_some() {
            Self::CopiesInFlight
        } else if let Some((_, counter)) = name.split_once("] PMC ").filter(|_| is_agent(name)) {
            Self::Hardware(counter)
        } else {
            Self::Gauge(if name.is_empty() { "(unnamed)" } else { name }, None)
        }
    }
}

/// `points` are a track's times and values. All slices must have been added.
pub fn add(slices: &mut Slices, track: usize, mut points: Vec<(i64, f64)>) {
    let described = &slices.places.tracks.all[track];
    let meaning = Meaning::of(described);
    let (name, agent, repeated_domain) = match meaning {
        Meaning::Derived => return,
        Meaning::Hardware(name) if slices.hardware_counters.get(name) == Some(&true) => return,
        Meaning::Hardware(_) => (&*described.name, None, None),
        Meaning::CopiesInFlight => (&*described.name, None, Some(Domain::MemoryCopy)),
        Meaning::Held(domain, agent) => {
            let name = if domain == Domain::ScratchMemory { SCRATCH_HELD } else { BYTES_HELD };
            (name, AgentName::parse(agent), Some(domain))
        }
        Meaning::Gauge(name, agent) => (name, agent.map(AgentName::Number), None),
    };
    let is_padded = slices.dialect != Dialect::Ours && !matches!(meaning, Meaning::Gauge(..));
    let kind = if described.name.ends_with("(CPU)") { AgentKind::Cpu } else { AgentKind::Gpu };
    let (name, multiplier) = (name.to_string(), described.multiplier.unwrap_or(1) as f64);

    let Slices { builder, places, annotated, .. } = slices;
    let process = places.place(track, builder).process;
    if repeated_domain.is_some_and(|domain| annotated.contains(&(process, domain))) {
        return;
    }
    points.sort_by_key(|&(time_ns, _)| time_ns);
    let mut points = &points[..];
    // rocprofv3 adds a zero before the first event and after the last, whatever is held by then.
    if let ([(_, 0.0), rest @ ..], true) = (points, is_padded) {
        points = if let [rest @ .., (_, 0.0)] = rest { rest } else { rest };
    }
    let name = builder.name(Domain::Counter, name.as_bytes());
    let agent = agent.map(|agent| places.agent(agent, kind, builder));
    for &(time_ns, value) in points {
        builder.event(&Counter { name, process, agent, time_ns, value: value * multiplier });
    }
}
