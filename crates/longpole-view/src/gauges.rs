//! The memory that each agent held, and the readings of counters, as curves.

use std::collections::BTreeMap;

use longpole_trace::{BYTES_HELD, Counter, Error, ProcessId, Trace};
use serde_json::{Value, json};

use crate::Screen;

struct Gauge {
    title: String,
    /// `None` for one of the whole host.
    process: Option<ProcessId>,
    /// Each value holds from its time on.
    points: Vec<(i64, f64)>,
}

pub struct Gauges(Vec<Gauge>);

impl Gauges {
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let (catalog, origin_ns) = (&trace.catalog, trace.bounds().unwrap_or_default().0);
        let mut all = Vec::new();
        let curves = longpole_analysis::memory_curves(trace)?;
        let has_hosts = curves.iter().any(|curve| curve.host != curves[0].host);
        for curve in curves {
            let Some(agent) = curve.agent else { continue };
            let host = if has_hosts { format!("{} ", curve.host) } else { String::new() };
            let points = curve
                .points
                .iter()
                .map(|&(time_ns, bytes)| (time_ns.saturating_sub(origin_ns), bytes as f64));
            all.push(Gauge {
                title: format!("{host}{} memory (bytes)", catalog.agents[agent].label()),
                process: None,
                points: points.collect(),
            });
        }
        let mut readings = BTreeMap::<_, Vec<_>>::new();
        trace.visit_rows(|it: Counter| {
            let points = readings.entry((it.process, it.agent, it.name)).or_default();
            points.extend(
                it.value.is_finite().then_some((it.time_ns.saturating_sub(origin_ns), it.value)),
            );
            Ok::<(), Error>(())
        })?;
        for ((process, agent, name), mut points) in
            readings.into_iter().filter(|it| catalog.names[it.0.2].name != BYTES_HELD)
        {
            points.sort_by_key(|point| point.0);
            let agent = agent.map(|agent| catalog.agents[agent].label() + ": ").unwrap_or_default();
            all.push(Gauge {
                title: agent + &catalog.names[name].name,
                process: Some(process),
                points,
            });
        }
        Ok(Self(all))
    }

    pub fn list(&self) -> Value {
        let describe = |(id, Gauge { title, process, points }): (usize, &Gauge)| {
            let values = || points.iter().map(|point| point.1);
            json!({"id": id, "title": title, "process": process, "least": values().fold(0.0, f64::min), "most": values().fold(0.0, f64::max)})
        };
        self.0.iter().enumerate().map(describe).collect()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// By id. Each point is a time, the highest value in its column, and the last.
    pub fn curves(&self, screen: Screen, ids: impl Iterator<Item = usize>) -> Value {
        let curve = |id: usize| {
            let (points, shift) = (&self.0.get(id)?.points, screen.shift());
            let first = points.partition_point(|point| point.0 < screen.from).saturating_sub(1);
            let seen = points.get(first..points.partition_point(|point| point.0 <= screen.to))?;
            let column = |some: &[(i64, f64)]| {
                json!([
                    some[0].0,
                    some.iter().map(|it| it.1).fold(f64::MIN, f64::max),
                    some[some.len() - 1].1
                ])
            };
            Some((
                id.to_string(),
                Value::from_iter(seen.chunk_by(|a, b| a.0 >> shift == b.0 >> shift).map(column)),
            ))
        };
        ids.filter_map(curve).collect()
    }
}
