//! The gauges of the GPUs that the program uses. A driver may be slow to answer, so each GPU is
//! read by a thread of its own, which nobody waits for.

use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use foldhash::HashSet;
use longpole_trace::{Agent, AgentId, Counter, Domain, ProcessId};

use super::{amd, nvidia};
use crate::clock;
use crate::decode::Output;

const NAMES: [&str; 6] = [
    "GPU load (%)",
    "GPU memory in use (bytes)",
    "GPU power (W)",
    "GPU clock (MHz)",
    "GPU memory clock (MHz)",
    "GPU temperature (C)",
];

/// In the order and the units of [`NAMES`]. `None` where the GPU does not tell.
pub type Gauges = [Option<f64>; NAMES.len()];
type Reading = Result<(ProcessId, AgentId, i64, Gauges), String>;

pub struct Gpus {
    interval: Duration,
    watched: HashSet<AgentId>,
    channel: (Sender<Reading>, Receiver<Reading>),
}

impl Gpus {
    pub fn every(interval: Duration) -> Self {
        Self { interval, watched: HashSet::default(), channel: mpsc::channel() }
    }

    pub fn write_readings(&mut self, out: &mut Output) {
        let catalog = &out.index.catalog;
        for (process, id) in
            catalog.lanes.rows().iter().filter_map(|lane| Some((lane.process, lane.agent?)))
        {
            if self.watched.insert(id) {
                let (agent, readings, interval) =
                    (catalog.agents[id].clone(), self.channel.0.clone(), self.interval);
                let _ = std::thread::Builder::new().spawn(move || {
                    let outcome = watch(&agent, interval, |gauges| {
                        readings.send(Ok((process, id, clock::now_ns(), gauges))).is_ok()
                    });
                    outcome.map_err(|cause| {
                        readings.send(Err(format!(
                            "the gauges of {} were not read: {cause}",
                            agent.label()
                        )))
                    })
                });
            }
        }
        for reading in self.channel.1.try_iter() {
            let Ok((process, agent, time_ns, gauges)) =
                reading.map_err(|warning| out.writer.state.health.warn(warning))
            else {
                continue;
            };
            for (name, value) in
                NAMES.into_iter().zip(gauges).filter_map(|(name, value)| Some((name, value?)))
            {
                let name = out.index.name(Domain::Counter, b"", name.as_bytes());
                out.writer.add_row(&Counter { name, process, agent: Some(agent), time_ns, value });
            }
        }
    }
}

/// Goes on for as long as `tell` returns true.
fn watch(agent: &Agent, interval: Duration, tell: impl Fn(Gauges) -> bool) -> Result<(), String> {
    let read: Box<dyn Fn() -> Gauges> = match agent.property("drm_render_minor") {
        Some(minor) => Box::new(amd::open(&minor.to_string())?),
        None => Box::new(nvidia::open(agent.uuid.as_deref().ok_or("its UUID is not known")?)?),
    };
    while tell(read()) {
        std::thread::sleep(interval);
    }
    Ok(())
}
