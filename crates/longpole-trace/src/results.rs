//! What the analyses find and the writers of other formats show.

use std::sync::Arc;

use crate::{AgentId, Domain, LaneId, Statistics};

pub struct DomainSummary<'trace> {
    pub domain: Domain,
    pub all: Statistics,
    /// The time in which at least one of its spans was under way, on any lane.
    pub busy_ns: u64,
    /// By total time, largest first. Equal names from different scopes are one row.
    pub rows: Vec<(&'trace str, Statistics)>,
}

/// The bytes held at every moment, across processes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryCurve {
    pub host: String,
    /// `None` for the total of the host's agents.
    pub agent: Option<AgentId>,
    /// Each change's time and the bytes held after it, in order. Times may repeat.
    pub points: Vec<(i64, u64)>,
}

/// A stretch of the critical path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathSegment {
    pub lane: LaneId,
    pub start_ns: i64,
    pub end_ns: i64,
    pub name: Arc<str>,
    pub class: &'static str,
}
