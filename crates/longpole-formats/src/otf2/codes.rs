//! The numbers that the format gives to things.

/// In place of a 32-bit id.
pub const UNDEFINED: u32 = u32::MAX;

pub mod event {
    pub const TIMESTAMP: u8 = 5;
    pub const ATTRIBUTES: u8 = 6;
    pub const ENTER: u8 = 12;
    pub const LEAVE: u8 = 13;
    pub const SEND: u8 = 14;
    pub const ISEND: u8 = 15;
    pub const ISEND_COMPLETE: u8 = 16;
    pub const IRECV_REQUEST: u8 = 17;
    pub const RECV: u8 = 18;
    pub const IRECV: u8 = 19;
    pub const REQUEST_TEST: u8 = 20;
    pub const REQUEST_CANCELLED: u8 = 21;
    pub const COLLECTIVE_END: u8 = 23;
    pub const OMP_FORK: u8 = 24;
    pub const OMP_TASK_CREATE: u8 = 28;
    pub const OMP_TASK_COMPLETE: u8 = 30;
    pub const METRIC: u8 = 31;
    pub const PARAMETER_STRING: u8 = 32;
    pub const PARAMETER_INT: u8 = 33;
    pub const PARAMETER_UINT: u8 = 34;
    pub const RMA_PUT: u8 = 46;
    pub const RMA_GET: u8 = 47;
    pub const RMA_COMPLETE_BLOCKING: u8 = 49;
    pub const RMA_COMPLETE_NON_BLOCKING: u8 = 50;
    pub const THREAD_BEGIN: u8 = 63;
    pub const CONTEXT_ENTER: u8 = 66;
    pub const CONTEXT_LEAVE: u8 = 67;
    pub const CONTEXT_SAMPLE: u8 = 68;
    pub const PROGRAM_BEGIN: u8 = 83;
    pub const PROGRAM_END: u8 = 84;
    pub const ICOLLECTIVE_REQUEST: u8 = 85;
    pub const ICOLLECTIVE_COMPLETE: u8 = 86;
    pub const PROBE: u8 = 89;
    pub const MRECV: u8 = 90;
    pub const IMRECV_REQUEST: u8 = 91;
    pub const IMRECV: u8 = 92;

    /// Such a record has no length.
    pub fn is_one_integer(kind: u8) -> bool {
        matches!(
            kind,
            ENTER
                | LEAVE
                | ISEND_COMPLETE
                | IRECV_REQUEST
                | REQUEST_TEST
                | REQUEST_CANCELLED
                | OMP_FORK
                | OMP_TASK_CREATE..=OMP_TASK_COMPLETE
        )
    }
}

pub mod definition {
    pub const CLOCK: u8 = 5;
    pub const STRING: u8 = 10;
    pub const ATTRIBUTE: u8 = 11;
    pub const NODE: u8 = 12;
    pub const LOCATION_GROUP: u8 = 13;
    pub const LOCATION: u8 = 14;
    pub const REGION: u8 = 15;
    pub const GROUP: u8 = 18;
    pub const METRIC_MEMBER: u8 = 19;
    pub const METRIC_CLASS: u8 = 20;
    pub const METRIC_INSTANCE: u8 = 21;
    pub const COMMUNICATOR: u8 = 22;
    pub const PARAMETER: u8 = 23;
    pub const RMA_WINDOW: u8 = 24;
    pub const NODE_PROPERTY: u8 = 26;
    pub const NODE_DOMAIN: u8 = 27;
    pub const LOCATION_GROUP_PROPERTY: u8 = 28;
    pub const LOCATION_PROPERTY: u8 = 29;
    pub const CALLING_CONTEXT: u8 = 34;
    pub const INTER_COMMUNICATOR: u8 = 43;
}

pub mod local_definition {
    pub const MAPPING: u8 = 5;
    pub const CLOCK_OFFSET: u8 = 6;
}

/// The types of values. Those from `STRING` on are ids of definitions.
pub mod types {
    pub const UINT8: u8 = 1;
    pub const UINT16: u8 = 2;
    pub const UINT32: u8 = 3;
    pub const UINT64: u8 = 4;
    pub const INT8: u8 = 5;
    pub const INT16: u8 = 6;
    pub const INT32: u8 = 7;
    pub const INT64: u8 = 8;
    pub const FLOAT: u8 = 9;
    pub const DOUBLE: u8 = 10;
    pub const STRING: u8 = 11;
    pub const ATTRIBUTE: u8 = 12;
    pub const REGION: u8 = 14;
    pub const METRIC: u8 = 16;
    pub const COMMUNICATOR: u8 = 17;
    pub const PARAMETER: u8 = 18;
    pub const RMA_WINDOW: u8 = 19;
    pub const CALLING_CONTEXT: u8 = 21;
}

pub mod node_domain {
    pub const SHARED_MEMORY: u8 = 1;
}

pub mod location_group {
    pub const UNKNOWN: u8 = 0;
    pub const PROCESS: u8 = 1;
    pub const ACCELERATOR: u8 = 2;
}

pub mod location {
    pub const THREAD: u8 = 1;
    pub const ACCELERATOR_STREAM: u8 = 2;
    pub const METRIC: u8 = 3;
}

pub mod group {
    /// A paradigm's locations, by rank.
    pub const RANKS: u8 = 4;
    pub const SELF: u8 = 6;
    /// A flag: events give ranks among all of the paradigm's locations.
    pub const GLOBAL_MEMBERS: u32 = 1;
}

pub mod role {
    pub const FUNCTION: u8 = 1;
    pub const BARRIER: u8 = 15;
    pub const DATA_TRANSFER: u8 = 30;
    pub const ARTIFICIAL: u8 = 31;
    pub const ALLOCATE: u8 = 35;
    pub const DEALLOCATE: u8 = 36;
}

pub mod paradigm {
    pub const USER: u8 = 1;
    pub const COMPILER: u8 = 2;
    pub const OPENMP: u8 = 3;
    pub const MPI: u8 = 4;
    pub const CUDA: u8 = 5;
    pub const MEASUREMENT_SYSTEM: u8 = 6;
    pub const SAMPLING: u8 = 21;
    pub const NONE: u8 = 22;
    pub const HIP: u8 = 23;

    pub fn name(paradigm: u8) -> Option<&'static str> {
        const NAMES: &str = "unknown user compiler openmp mpi cuda measurement_system pthread \
            hmpp ompss hardware gaspi upc shmem winthread qtthread acethread tbbthread openacc \
            opencl mtapi sampling none hip kokkos openmp_target";
        NAMES.split(' ').nth(paradigm.into())
    }
}

pub mod metric {
    pub const OTHER_SOURCE: u8 = 0;
    /// A value holds until the next.
    pub const ABSOLUTE_NEXT: u8 = 0x31;
    pub const BINARY: u8 = 0;
    pub const ASYNCHRONOUS: u8 = 2;
    pub const ABSTRACT_RECORDER: u8 = 1;
    pub const NODE_SCOPE: u8 = 2;
}

pub fn collective_name(operation: u8) -> &'static str {
    const NAMES: &str = "barrier bcast gather gatherv scatter scatterv allgather allgatherv \
        alltoall alltoallv alltoallw allreduce reduce reduce_scatter scan exscan \
        reduce_scatter_block create_handle destroy_handle allocate deallocate \
        create_handle_and_allocate destroy_handle_and_deallocate";
    NAMES.split(' ').nth(operation.into()).unwrap_or("unknown")
}
