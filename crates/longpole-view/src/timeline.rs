//! A trace as lanes and tracks.

use longpole_trace::{Domain, Id, LaneId, NameId, Span, Trace};
use serde::Serialize;
use serde_json::{Value, json};

use crate::index::{Index, SAMPLES};

pub struct Timeline<'a> {
    pub(crate) trace: &'a Trace,
    pub(crate) index: Index,
    pub(crate) origin_ns: i64,
    pub(crate) domains: Vec<Domain>,
    /// For each lane, by domain.
    tracks: Vec<[u32; Domain::ALL.len()]>,
}

/// Where a span is drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub start: i64,
    pub track: u32,
    pub depth: u16,
    pub end: i64,
}

impl<'a> Timeline<'a> {
    pub fn new(trace: &'a Trace, index: Index) -> Self {
        let mut tracks = vec![[u32::MAX; Domain::ALL.len()]; trace.catalog.lanes.rows().len()];
        for (track, number) in index.tracks.iter().zip(0..) {
            tracks[track.lane.index()][track.domain as usize] = number;
        }
        let domains = trace.catalog.names.rows().iter().map(|name| name.domain).collect();
        Self { trace, index, origin_ns: trace.bounds().unwrap_or_default().0, domains, tracks }
    }

    #[inline]
    pub(crate) fn track(&self, lane: LaneId, name: NameId) -> u32 {
        self.tracks[lane.index()][self.domains[name.index()] as usize]
    }

    pub(crate) fn sample_track(&self, lane: LaneId) -> u32 {
        self.tracks[lane.index()][SAMPLES as usize]
    }

    pub(crate) fn place(&self, span: &Span) -> Place {
        let [start, end] = [span.start_ns, span.end_ns].map(|it| it.saturating_sub(self.origin_ns));
        Place { start, end, track: self.track(span.lane, span.name), depth: span.depth }
    }

    pub(crate) fn absolute(&self, time: i64) -> i64 {
        time.saturating_add(self.origin_ns)
    }

    pub fn track_count(&self) -> u32 {
        self.index.tracks.len() as u32
    }

    /// The processes by rank, each with its lanes, each with its tracks.
    pub fn layout(&self) -> Value {
        let catalog = &self.trace.catalog;
        let mut tracks = vec![Vec::new(); catalog.lanes.rows().len()];
        for (id, track) in self.index.tracks.iter().enumerate() {
            let domain = if track.domain == SAMPLES { "SAMPLES" } else { track.domain.as_str() };
            tracks[track.lane.index()]
                .push(json!({"id": id, "domain": domain, "depths": track.depths}));
        }
        let mut order = Vec::from_iter(catalog.lanes.iter().zip(tracks));
        order.sort_by_key(|((_, lane), _)| (lane.kind.on_gpu(), lane.agent, lane.number));
        let mut lanes = vec![Vec::new(); catalog.processes.rows().len()];
        for ((id, lane), tracks) in order {
            lanes[lane.process.index()]
                .push(json!({"id": id, "label": catalog.lane_label(id), "tracks": tracks}));
        }
        let mut processes = Vec::from_iter(catalog.processes.iter().zip(lanes));
        processes.sort_by_key(|((_, process), _)| (process.rank.is_none(), process.rank));
        let process = |((id, it), lanes): ((_, &longpole_trace::Process), _)| json!({"id": id, "rank": it.rank, "pid": it.pid, "host": it.host, "command": it.command, "lanes": lanes});
        processes.into_iter().map(process).collect()
    }
}
