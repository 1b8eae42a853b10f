//! The attributes and properties in which rocprofv3 and longpole say what OTF2 has no field for.

use longpole_trace::Detail;

pub const CREATOR: &str = "longpole";

/// rocprofv3's one attribute, and its description.
pub const CATEGORY: &str = "category";
pub const CATEGORY_DESCRIPTION: &str = "tracing category";
/// The class of a host in the system tree.
pub const HOST_CLASS: &str = "node";

/// An agent is given by the N of `Agent-N`.
pub const AGENT: &str = "agent";
pub const SOURCE_AGENT: &str = "source_agent";
pub const RESULT: &str = "result";
pub const FLAGS: &str = "span_flags";
/// Starts the name of an argument, which could else be that of another attribute.
pub const ARGUMENT_PREFIX: &str = "arg.";
/// An argument's description is one of these, and then its declared type if it has one.
pub const PLAIN_ARGUMENT: &str = "argument ";
pub const POINTER_ARGUMENT: &str = "pointer argument ";

/// Of an agent's node in the system tree, whose class is the agent's kind.
pub mod agent_property {
    pub const NUMBER: &str = "number";
    pub const INDEX: &str = "index";
    pub const NAME: &str = "name";
    pub const UUID: &str = "uuid";
    pub const NODE: &str = "node";
    pub const LOGICAL_NODE: &str = "logical_node";
    pub const ARCHITECTURE: &str = "architecture";
}

/// Of a location group.
pub mod process_property {
    pub const PID: &str = "pid";
    pub const PARENT_PID: &str = "parent_pid";
    pub const RANK: &str = "rank";
    pub const COMMAND: &str = "command";
    pub const START: &str = "start_ns";
    pub const END: &str = "end_ns";
    pub const EXIT_CODE: &str = "exit_code";
    pub const SIGNAL: &str = "signal";
    pub const CUT_SHORT: &str = "cut_short";
}

/// Of a location. Those that one lane was spread over have the same id.
pub mod lane_property {
    pub const ID: &str = "lane";
    pub const KIND: &str = "lane_kind";
    pub const NUMBER: &str = "lane_number";
    pub const AGENT: &str = "lane_agent";
    pub const NAME: &str = "lane_name";
}

pub struct NumericDetail {
    pub name: &'static str,
    pub get: fn(&Detail) -> Option<u64>,
    pub set: fn(&mut Detail, u64),
}

macro_rules! numeric_details {
    ($($field:ident: $name:literal,)*) => {
        &[$(NumericDetail {
            name: $name,
            get: |detail| detail.$field.map(Into::into),
            set: |detail, number| detail.$field = number.try_into().ok(),
        }),*]
    };
}

pub const NUMERIC_DETAILS: &[NumericDetail] = numeric_details! {
    correlation: "correlation_id",
    parent_correlation: "parent_correlation_id",
    bytes: "size",
    address: "address",
    source_address: "source_address",
    grid_x: "grid_size_x",
    grid_y: "grid_size_y",
    grid_z: "grid_size_z",
    workgroup_x: "workgroup_size_x",
    workgroup_y: "workgroup_size_y",
    workgroup_z: "workgroup_size_z",
    registers: "vgpr_count",
    accum_registers: "accum_vgpr_count",
    scalar_registers: "sgpr_count",
    shared_bytes: "lds_block_size",
    scratch_bytes: "scratch_size",
    scratch_flags: "scratch_flags",
    thread: "thread_id",
    queue: "queue_id",
    stream: "stream_id",
    dispatch: "dispatch_id",
    kernel_id: "kernel_id",
};
