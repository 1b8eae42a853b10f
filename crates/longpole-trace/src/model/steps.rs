//! What threads did to wait for each other, for other ranks and for GPUs.

use serde::{Deserialize, Serialize};

use super::{AgentId, LaneId, NameId};
use crate::store::schema::{named_enum, table};

named_enum! {
    /// Each says what a step's `object` is, and which of its optional fields it fills.
    pub enum Action {
        /// Made a thread. The object is a token, which no other thread of the process has.
        Spawn = "spawn",
        /// A thread's first moment, with the token of its `Spawn`.
        Begin = "begin",
        /// A thread's last moment, with its handle. Handles are reused.
        End = "end",
        /// Waited for the thread with that handle, or found that it had ended.
        Join = "join",
        /// Made the process with that pid.
        Fork = "fork",
        /// This thread ended its process.
        Exit = "exit",
        /// Waited for the process with that pid, or found that it had ended.
        Reap = "reap",

        /// Waited for a lock that was held.
        Lock = "lock",
        /// Released a lock that somebody may be waiting for.
        Unlock = "unlock",
        /// Waited for a condition, a semaphore or a futex.
        Wait = "wait",
        /// Woke those that wait for the object.
        Signal = "signal",
        /// Waited until all had arrived. `request` numbers the rounds, if they are known.
        Barrier = "barrier",
        /// Arrived at round `request` of a barrier, and did not wait.
        Arrive = "arrive",
        /// Waited for something that did not come.
        Timeout = "timeout",
        Sleep = "sleep",
        /// Waited for descriptors or signals. The object names the one pipe, or is 0.
        Poll = "poll",
        /// Did what may end a `Poll`. The object is as there.
        Write = "write",

        /// The process is rank `peer` of an MPI job with `members` ranks. The object tells jobs apart.
        Rank = "rank",
        /// Here and below the object is a communicator, the same in all of its ranks, or 0 if it
        /// is not known. With a `request`, unique in its process, the operation is only begun.
        Send = "send",
        /// Cannot end before its receive is posted.
        SynchronousSend = "synchronous_send",
        /// Never waits for its receive.
        BufferedSend = "buffered_send",
        /// One that is only begun has no `peer` or `tag` where it takes any.
        Receive = "receive",
        /// Found the message that the next receive takes.
        Probe = "probe",
        /// Ended the operation with the same `request`, and says what a receive got. With no
        /// request, it waited for something that is not followed.
        Complete = "complete",
        /// Found that the operation with the same `request` was cancelled.
        Cancel = "cancel",
        /// Polled for requests or messages, and found none.
        Test = "test",
        /// Records of the thread's MPI calls are missing between the two times.
        Lost = "lost",
        /// A part in a collective of `members` ranks. `tag` numbers a communicator's collectives;
        /// without it, their order does. This rank both contributes and collects.
        Collective = "collective",
        /// Gave what the ranks that collect need.
        Contribute = "contribute",
        /// Needed all ranks that contribute.
        Collect = "collect",
        /// Neither contributed nor collected.
        Attend = "attend",
        /// Contributed, and may have waited for any rank: only the times tell.
        Meet = "meet",
        /// Needed `peer`, the rank before it in the communicator, and all before that one.
        Scan = "scan",
        /// Goes with the part before it in the same call, which also needed `peer`.
        CollectFrom = "collect_from",

        /// Put the event that is the object into `stream`. An event may be recorded again.
        RecordEvent = "record_event",
        /// Made later work in `stream` wait for the event's latest record.
        StreamWait = "stream_wait",
        /// Waited for the event's latest record, or found that it was reached.
        EventSync = "event_sync",
        /// Waited for the work in `stream`, or found that it was done.
        StreamSync = "stream_sync",
        /// Waited for the process's work on `agent`, or on any GPU if that is not known. An object
        /// other than 0 narrows that to the streams with that `Lane::context`.
        DeviceSync = "device_sync",
        /// Put a function into `stream`, which a thread of the driver's runs when its turn comes.
        HostFunction = "host_function",
    }
}

table! {
    "sync_steps":
    /// One thread's part in a synchronisation. A call may take several, all with its times.
    pub struct SyncStep {
        pub action: Action,
        pub lane: LaneId,
        /// The call, and when it began and returned. What it set off may have begun at its start.
        pub name: Option<NameId>,
        pub start_ns: i64,
        pub end_ns: i64,
        pub object: u64,
        pub request: Option<u64>,
        /// The other side, or a collective's root, by its rank among all processes.
        pub peer: Option<u32>,
        pub tag: Option<i64>,
        pub bytes: Option<u64>,
        pub members: Option<u32>,
        pub stream: Option<LaneId>,
        pub agent: Option<AgentId>,
    }
}

impl SyncStep {
    /// Set in the object of a lock, wait, barrier or pipe that all of a host's processes share.
    pub const SHARED: u64 = 1 << 63;

    pub fn new(action: Action, lane: LaneId, (start_ns, end_ns): (i64, i64), object: u64) -> Self {
        let (name, request, peer, tag, bytes, stream, agent) = Default::default();
        Self {
            action,
            lane,
            name,
            start_ns,
            end_ns,
            object,
            request,
            peer,
            tag,
            bytes,
            members: None,
            stream,
            agent,
        }
    }
}

table! {
    "probe_costs":
    /// What recording one traced function call added to a process, as measured in it.
    pub struct ProbeCost {
        pub process: super::ProcessId,
        /// To the call's own duration, and to its caller's.
        pub inside_ns: f64,
        pub outside_ns: f64,
    }
}
