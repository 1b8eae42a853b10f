//! The numbers of the fields that we use.

pub mod trace {
    pub const PACKET: u32 = 1;
}

pub mod packet {
    pub const FTRACE_EVENTS: u32 = 1;
    pub const UID: u32 = 3;
    pub const CLOCK_SNAPSHOT: u32 = 6;
    pub const TIMESTAMP: u32 = 8;
    pub const SEQUENCE_ID: u32 = 10;
    pub const TRACK_EVENT: u32 = 11;
    pub const INTERNED_DATA: u32 = 12;
    pub const SEQUENCE_FLAGS: u32 = 13;
    pub const TRACE_STATS: u32 = 35;
    pub const OLD_STATE_CLEARED: u32 = 41;
    pub const COMPRESSED_PACKETS: u32 = 50;
    pub const GPU_RENDER_STAGE: u32 = 53;
    pub const CLOCK_ID: u32 = 58;
    pub const DEFAULTS: u32 = 59;
    pub const TRACK_DESCRIPTOR: u32 = 60;
    pub const PERF_SAMPLE: u32 = 66;
    pub const ZSTD_PACKETS: u32 = 133;

    pub const INCREMENTAL_STATE_CLEARED: u64 = 1;
}

pub mod stats {
    pub const BUFFER: u32 = 1;
    /// Chunks overwritten, chunks discarded, and packets that a writer lost.
    pub const LOSSES: [u32; 3] = [3, 18, 19];
}

pub mod clock {
    pub const CLOCKS: u32 = 1;
    pub const PRIMARY: u32 = 2;

    pub const ID: u32 = 1;
    pub const TIMESTAMP: u32 = 2;
    pub const IS_INCREMENTAL: u32 = 3;
    pub const UNIT_NS: u32 = 4;

    pub const BOOTTIME: u64 = 6;
    pub const OF_ONE_SEQUENCE: std::ops::Range<u64> = 64..128;
}

pub mod interned {
    pub const CATEGORIES: u32 = 1;
    pub const NAMES: u32 = 2;
    pub const ANNOTATION_NAMES: u32 = 3;
    pub const ANNOTATION_TEXTS: u32 = 29;

    pub const ID: u32 = 1;
    pub const TEXT: u32 = 2;
}

pub mod track {
    pub const UUID: u32 = 1;
    pub const NAME: u32 = 2;
    pub const PROCESS: u32 = 3;
    pub const THREAD: u32 = 4;
    pub const PARENT: u32 = 5;
    pub const COUNTER: u32 = 8;
    pub const STATIC_NAME: u32 = 10;
    pub const ATRACE_NAME: u32 = 13;

    pub const PID: u32 = 1;
    pub const TID: u32 = 2;
    pub const COMMAND_LINE: u32 = 2;
    pub const THREAD_NAME: u32 = 5;
    pub const PROCESS_NAME: u32 = 6;
    pub const PROCESS_LABEL: u32 = 8;
}

pub mod counter {
    pub const UNIT: u32 = 3;
    pub const MULTIPLIER: u32 = 4;
    pub const IS_INCREMENTAL: u32 = 5;

    pub const BYTES: u64 = 3;
}

pub mod event {
    pub const CATEGORY_ID: u32 = 3;
    pub const ANNOTATION: u32 = 4;
    pub const LEGACY: u32 = 6;
    pub const TYPE: u32 = 9;
    pub const NAME_ID: u32 = 10;
    pub const TRACK: u32 = 11;
    pub const EXTRA_VALUES: u32 = 12;
    pub const TIMESTAMP_US: u32 = 16;
    pub const CATEGORY: u32 = 22;
    pub const NAME: u32 = 23;
    pub const VALUE: u32 = 30;
    pub const EXTRA_TRACKS: u32 = 31;
    pub const OLD_FLOW: u32 = 36;
    pub const DOUBLE_VALUE: u32 = 44;
    pub const EXTRA_DOUBLE_TRACKS: u32 = 45;
    pub const EXTRA_DOUBLE_VALUES: u32 = 46;
    pub const FLOW: u32 = 47;
    pub const LAST_OF_FLOW: u32 = 48;

    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
    pub const INSTANT: u64 = 3;
    pub const COUNTER: u64 = 4;
}

/// An event in the terms of Chrome's JSON format.
pub mod legacy {
    pub const NAME_ID: u32 = 1;
    pub const PHASE: u32 = 2;
    pub const DURATION_US: u32 = 3;
    /// Unscoped, local and global.
    pub const IDS: [u32; 3] = [6, 10, 11];
}

pub mod annotation {
    pub const NAME_ID: u32 = 1;
    pub const BOOL: u32 = 2;
    pub const UINT: u32 = 3;
    pub const INT: u32 = 4;
    pub const DOUBLE: u32 = 5;
    pub const STRING: u32 = 6;
    pub const POINTER: u32 = 7;
    pub const JSON: u32 = 9;
    pub const NAME: u32 = 10;
    pub const ENTRY: u32 = 11;
    pub const ELEMENT: u32 = 12;
    pub const STRING_ID: u32 = 17;
}

/// Ours. They are far above Perfetto's own, and its tools skip them.
pub mod private {
    /// In a packet or a track descriptor: one of [`crate::perfetto::notes`], as JSON.
    pub const NOTE: u32 = 9000;
    /// In an interned name: the parts of a [`longpole_trace::Name`] that its text does not give.
    pub const EXACT_NAME: u32 = 9001;
    pub const RAW_NAME: u32 = 9002;
    pub const SCOPE: u32 = 9003;
}
