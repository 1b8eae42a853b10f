use longpole_trace::{AgentId, Domain, LaneId};

use crate::export::Record;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    Calls,
    Kernels { queue: u64 },
    Copies,
    Memory,
    OtherGpuWork(Domain),
}

/// What rocprofv3 has one location for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Site {
    pub lane: LaneId,
    pub thread: u64,
    pub purpose: Purpose,
    pub agent: Option<AgentId>,
}

impl Site {
    #[inline]
    pub fn of(record: &Record) -> Self {
        let (lane, detail) = (record.lane, record.detail);
        let (purpose, agent) = match record.name.domain {
            Domain::MemoryAllocation if record.name.is_free() => (Purpose::Memory, None),
            Domain::MemoryAllocation => (Purpose::Memory, detail.agent),
            _ if !lane.kind.on_gpu() => (Purpose::Calls, None),
            Domain::Kernel => (Purpose::Kernels { queue: record.queue }, lane.agent),
            Domain::MemoryCopy => (Purpose::Copies, detail.agent.or(lane.agent)),
            other => (Purpose::OtherGpuWork(other), lane.agent),
        };
        Self { lane: record.span.lane, thread: record.thread, purpose, agent }
    }
}
