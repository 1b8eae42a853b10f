//! What our own files say beyond Perfetto's fields, so that they read back as they were.

use longpole_trace::{Agent, AgentKind, Argument, LaneKind, Process};
use serde::{Deserialize, Serialize};

/// The gauge of an agent's scratch memory, from a file that has no scratch records.
pub const SCRATCH_HELD: &str = "scratch bytes held";

/// Goes before the name of an argument that could be taken for one of [`OWN_ANNOTATIONS`].
pub const ARGUMENT_PREFIX: &str = "arg_";

/// Every annotation that we write for something other than an argument or a hardware counter.
#[rustfmt::skip]
pub const OWN_ANNOTATIONS: [&str; 36] = [
    "begin_ns", "end_ns", "delta_ns", "tid", "kind", "operation", "corr_id", "ancestor_id",
    "stream_ID", "retval", "src_agent", "dst_agent", "copy_bytes", "agent", "agent_type", "queue",
    "kernel_id", "Scratch_Size", "LDS_Block_Size", "VGPR_Count", "Accum_VGPR_Count", "SGPR_Count",
    "workgroup_size", "grid_size", "grid_shape", "blocks", "threads_per_block", "queue_id",
    "dispatch_id", "bytes", "address", "src_address", "alloc_flags", "domain", "unfinished",
    "unnested",
];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileNote {
    Start(Vec<AgentNote>),
    /// Tells a whole file from one that was cut between two packets.
    End,
}

#[derive(Serialize, Deserialize)]
pub struct AgentNote {
    /// The N of `Agent N`, by which the rest of the file refers to it.
    pub number: u32,
    #[serde(with = "AgentFields")]
    pub agent: Agent,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Agent")]
struct AgentFields {
    host: String,
    kind: AgentKind,
    index: u32,
    name: Option<String>,
    uuid: Option<String>,
    node: Option<u32>,
    logical_node: Option<u32>,
    architecture: Option<String>,
    properties: Option<Vec<Argument>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Process")]
struct ProcessFields {
    host: String,
    pid: u32,
    parent_pid: Option<u32>,
    rank: Option<u32>,
    command: String,
    start_ns: i64,
    end_ns: Option<i64>,
    exit_code: Option<u32>,
    signal: Option<u32>,
    cut_short: bool,
    #[serde(skip)]
    last_event_ns: Option<i64>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TrackNote {
    Process(#[serde(with = "ProcessFields")] Process),
    /// The tracks of one lane have the same `id`.
    Lane {
        id: u32,
        kind: LaneKind,
        number: u64,
        agent: Option<u32>,
        name: Option<String>,
    },
    Gauge {
        name: String,
        agent: Option<u32>,
    },
    /// A track that follows from the rest of the file.
    Derived,
}
