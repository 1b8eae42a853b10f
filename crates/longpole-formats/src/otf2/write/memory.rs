//! The bytes held on each agent and each host, as metrics.
//!
//! rocprofv3's reader accepts a metric event only straight after an Enter or a Leave of the same
//! location. So each change is recorded by the allocation or the free that made it, and what a
//! process gives back by ending shows only with the next change.

use foldhash::HashMap;
use longpole_trace::MemoryCurve;

use super::definitions::Definitions;
use super::locations::Location;
use super::system::System;
use super::ticks;
use crate::Export;
use crate::otf2::chunks::ChunkWriter;
use crate::otf2::codes::{definition, event, metric, types};
use crate::otf2::fields::Encoder;

struct Gauge<'a> {
    curve: &'a MemoryCurve,
    class: u32,
    node: u32,
    /// For each point.
    is_written: Vec<bool>,
}

pub struct Gauges<'a> {
    gauges: Vec<Gauge<'a>>,
    /// The positions of the current host's.
    chosen: Vec<usize>,
    /// The metric of each gauge and origin of a location that records it, until that is defined.
    recorders: HashMap<(usize, usize), u32>,
    /// Classes and their instances share one range of ids.
    next_metric: u32,
    encoded: Encoder,
}

impl<'a> Gauges<'a> {
    pub fn new(export: &Export<'a>, system: &System, definitions: &mut Definitions) -> Self {
        let curves = export.memory.iter().filter(|curve| !curve.points.is_empty());
        let gauges = curves.map(|curve| {
            let (holder, node) = match curve.agent {
                Some(agent) => (system.agent_label(Some(agent)), system.agent_node(agent)),
                None => ("all agents".into(), system.host_node(&curve.host)),
            };
            let [name, description, unit] =
                [&format!("Bytes held on {holder}"), "", "B"].map(|text| definitions.string(text));
            let member = definitions.numbered(definition::METRIC_MEMBER, |out| {
                let exponent = 0;
                out.id(name).id(description).byte(metric::OTHER_SOURCE).byte(metric::ABSOLUTE_NEXT);
                out.byte(types::UINT64).byte(metric::BINARY).long(exponent).id(unit)
            });
            let class = definitions.numbered(definition::METRIC_CLASS, |out| {
                out.byte(1).id(member).byte(metric::ASYNCHRONOUS).byte(metric::ABSTRACT_RECORDER)
            });
            Gauge { curve, class, node, is_written: vec![false; curve.points.len()] }
        });
        let gauges: Vec<_> = gauges.collect();
        Self {
            next_metric: gauges.len() as u32,
            gauges,
            chosen: Vec::new(),
            recorders: HashMap::default(),
            encoded: Encoder::default(),
        }
    }

    pub fn choose_host(&mut self, host: &str) {
        let positions = 0..self.gauges.len();
        self.chosen = positions.filter(|&at| self.gauges[at].curve.host == host).collect();
    }

    /// Writes the changes at that time, unless another location has.
    pub fn write_changes(&mut self, time_ns: i64, origin: usize, file: &mut ChunkWriter) {
        for &position in &self.chosen {
            let Gauge { curve, is_written, .. } = &mut self.gauges[position];
            let first = curve.points.partition_point(|point| point.0 < time_ns);
            for (&(point_ns, bytes), is_written) in
                curve.points[first..].iter().zip(&mut is_written[first..])
            {
                if point_ns != time_ns || std::mem::replace(is_written, true) {
                    break;
                }
                let metric = *self.recorders.entry((position, origin)).or_insert_with(|| {
                    self.next_metric += 1;
                    self.next_metric - 1
                });
                let record = self.encoded.clear().record(event::METRIC, |out| {
                    out.id(metric).byte(1).byte(types::UINT64).long(bytes)
                });
                file.event(ticks(time_ns), record.bytes());
            }
        }
    }

    /// The process's `locations` must have been defined.
    pub fn define_recorders(&mut self, locations: &[Location], definitions: &mut Definitions) {
        let mut recorders: Vec<_> = self.recorders.drain().collect();
        recorders.sort_unstable_by_key(|&(_, metric)| metric);
        for ((position, origin), id) in recorders {
            let location = locations[locations.partition_point(|other| other.origin < origin)].id;
            let Gauge { class, node, .. } = self.gauges[position];
            definitions.add(definition::METRIC_INSTANCE, |out| {
                out.id(id).id(class).long(location).byte(metric::NODE_SCOPE).long(node.into())
            });
        }
    }
}
