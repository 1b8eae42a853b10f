//! roctracer's words for work on a GPU, which rpd and rocprof v1 both store.

use longpole_trace::{AgentId, AgentKind, Builder, Detail, Domain, MEMORY_SET, NameId, copy_name};

/// From where, and to where.
pub type Direction = (AgentKind, AgentKind);

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Kernel,
    Copy(Option<Direction>),
    Fill,
    Barrier,
}

impl Operation {
    pub fn of(kind: &[u8]) -> Self {
        use AgentKind::{Cpu, Gpu};
        let kind = String::from_utf8_lossy(kind);
        let copy = ["Copy", "Memcpy", "hcMemcpy"].iter().find_map(|start| kind.strip_prefix(start));
        match (&*kind, copy) {
            (_, Some("HostToHost")) => Self::Copy(Some((Cpu, Cpu))),
            (_, Some("HostToDevice" | "HostToDevice2D")) => Self::Copy(Some((Cpu, Gpu))),
            (_, Some("DeviceToHost" | "DeviceToHost2D")) => Self::Copy(Some((Gpu, Cpu))),
            (_, Some("DeviceToDevice" | "DeviceToDevice2D")) => Self::Copy(Some((Gpu, Gpu))),
            (_, Some("" | "Image" | "ImageToBuffer" | "BufferToImage")) => Self::Copy(None),
            ("FillBuffer" | "FillImage" | "Memset", _) => Self::Fill,
            (
                "Marker" | "InternalMarker" | "hcCommandMarker" | "Barrier" | "<barrier packet>",
                _,
            ) => Self::Barrier,
            _ => Self::Kernel,
        }
    }

    /// Names the operation, and gives a copy its agents. `label` is what the tool calls it.
    pub fn describe(
        self,
        label: &[u8],
        gpu: AgentId,
        detail: &mut Detail,
        builder: &mut Builder,
    ) -> NameId {
        match self {
            Self::Kernel => builder.name(Domain::Kernel, label),
            Self::Copy(Some((source, destination))) => {
                let mut agent = |kind| match kind {
                    AgentKind::Cpu => Some(builder.agent("", kind, 0)),
                    AgentKind::Gpu => Some(gpu),
                };
                (detail.source_agent, detail.agent) = (agent(source), agent(destination));
                builder.name(Domain::MemoryCopy, copy_name(source, destination).as_bytes())
            }
            Self::Copy(None) => builder.name(Domain::MemoryCopy, label),
            Self::Fill => builder.name(Domain::MemorySet, MEMORY_SET.as_bytes()),
            Self::Barrier => builder.name(Domain::Synchronization, label),
        }
    }
}

/// Of a `hipMemcpyKind` or a `cudaMemcpyKind`.
pub fn direction(kind: i64) -> Option<Direction> {
    use AgentKind::{Cpu, Gpu};
    [(Cpu, Cpu), (Cpu, Gpu), (Gpu, Cpu), (Gpu, Gpu)].get(usize::try_from(kind).ok()?).copied()
}
