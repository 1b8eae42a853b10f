//! The tables beside the spans. Each is read only when asked for, with [`crate::Trace::rows`].

use serde::{Deserialize, Serialize};

use super::{AgentId, LaneId, NameId, ProcessId, StackId};
use crate::store::schema::{named_enum, table};

named_enum! {
    pub enum EdgeKind {
        Spawn = "spawn",
        Join = "join",
        Lock = "lock",
        Signal = "signal",
        Collective = "collective",
        Message = "message",
        Launch = "launch",
        DeviceDependency = "device_dependency",
        DeviceSync = "device_sync",
    }
}

table! {
    "edges":
    /// One moment could not come before another. Order within a lane, and launches that
    /// `correlation` already shows, need no row.
    pub struct Edge {
        pub kind: EdgeKind,
        pub from_lane: LaneId,
        pub from_ns: i64,
        pub to_lane: LaneId,
        pub to_ns: i64,
        /// Deduced from times, not observed.
        pub inferred: bool,
    }
}

table! {
    "counters":
    /// A reading of a gauge, or with `correlation` a hardware counter's value for one dispatch.
    pub struct Counter {
        pub name: NameId,
        pub process: ProcessId,
        pub agent: Option<AgentId>,
        pub correlation: Option<u64>,
        pub time_ns: i64,
        pub value: f64,
    }
}

table! {
    "samples":
    /// Where a thread or a kernel was at one moment.
    pub struct Sample {
        pub lane: LaneId,
        pub time_ns: i64,
        /// The time that the sample stands for.
        pub weight_ns: Option<i64>,
        pub stack: Option<StackId>,
        pub correlation: Option<u64>,
        /// Why it was not running: a stall reason, or a scheduler state.
        pub stall: Option<String>,
    }
}

table! {
    "mappings":
    /// A file was loaded into a process, or with no `path` the one at `base` was unloaded.
    pub struct Mapping {
        pub process: ProcessId,
        pub time_ns: i64,
        pub base: u64,
        pub path: Option<String>,
    }
}

table! {
    "modules":
    /// A file whose functions were traced.
    pub struct Module {
        pub path: String,
        pub build_id: Option<String>,
        /// How many the user's filters chose.
        pub functions: u32,
        pub patched: u32,
    }
}

table! {
    "skipped_functions":
    pub struct SkippedFunction {
        pub module: String,
        pub name: String,
        /// In the file.
        pub address: u64,
        pub reason: String,
    }
}
