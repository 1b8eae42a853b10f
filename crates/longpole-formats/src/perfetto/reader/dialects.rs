//! What the categories and annotations of ROCm's tools, and our own, mean.

use longpole_trace::AgentKind::{Cpu, Gpu};
use longpole_trace::{
    AgentKind, Argument, Detail, Domain, MEMORY_SET, Name, Span, Value, copy_name, text,
};

use super::places::{AgentName, numbers_in};
use super::sequence::Label;
use super::survey::Dialect;
use crate::perfetto::notes::{ARGUMENT_PREFIX, OWN_ANNOTATIONS};
use crate::rocprofv3;

pub fn name(dialect: Dialect, category: &[u8], label: &Label) -> Name {
    let Label { text, raw, scope } = label.clone();
    let (domain, text) = match (dialect, category) {
        (Dialect::Ours, _) => {
            let domain = rocprofv3::domain_of_category(category).unwrap_or(Domain::Other);
            return Name { raw, scope, ..Name::plain(domain, &text) };
        }
        (_, b"device_hip" | b"rocm_hip_stream") | (Dialect::Rocm, b"device") => mixed_work(&text),
        _ => (domain(dialect, category), &text[..]),
    };
    match domain {
        // ROCm's tools leave the ending of a kernel's descriptor on, in this format alone.
        Domain::Kernel => {
            let bare = text.strip_suffix(b" [clone .kd]").or(text.strip_suffix(b".kd"));
            Name::plain(domain, bare.unwrap_or(text))
        }
        Domain::Other => Name {
            scope: (!category.is_empty()).then(|| text::from_bytes(category)),
            ..Name::plain(domain, text)
        },
        _ => Name::plain(domain, text),
    }
}

fn domain(dialect: Dialect, category: &[u8]) -> Domain {
    match (category.strip_prefix(b"rocm_").unwrap_or(category), dialect) {
        (b"hip", _) => Domain::HipApi,
        (b"hsa", _) => Domain::HsaApi,
        (b"rccl", _) => Domain::RcclApi,
        (b"mpi", _) => Domain::MpiApi,
        (b"roctx", _) | (b"user" | b"kokkos", Dialect::Rocm) => Domain::Marker,
        (b"pthread" | b"numa", Dialect::Rocm) => Domain::OsRuntime,
        (bare, _) => rocprofv3::domain_of_category(bare).unwrap_or(Domain::Other),
    }
}

/// For the categories in which only a name tells a kernel from a copy.
fn mixed_work(name: &[u8]) -> (Domain, &[u8]) {
    let copy =
        |source, destination| (Domain::MemoryCopy, copy_name(source, destination).as_bytes());
    match name {
        b"CopyHostToDevice" | b"CopyHostToDevice2D" => copy(Cpu, Gpu),
        b"CopyDeviceToHost" | b"CopyDeviceToHost2D" => copy(Gpu, Cpu),
        b"CopyDeviceToDevice" | b"CopyDeviceToDevice2D" => copy(Gpu, Gpu),
        b"FillBuffer" => (Domain::MemorySet, MEMORY_SET.as_bytes()),
        b"Marker" | b"InternalMarker" | b"Barrier" => (Domain::Synchronization, name),
        _ if name.starts_with(b"MEMORY_COPY_") => (Domain::MemoryCopy, name),
        // The oldest tools have HIP's calls there too.
        [b'h', b'i', b'p', b'A'..=b'Z', ..] if name.iter().all(u8::is_ascii_alphanumeric) => {
            (Domain::HipApi, name)
        }
        _ => (Domain::Kernel, name),
    }
}

pub fn runs_on_gpu(domain: Domain) -> bool {
    use Domain::{GpuMarker, Kernel, MemoryCopy, MemorySet, Synchronization};
    matches!(domain, Kernel | MemoryCopy | MemorySet | GpuMarker | Synchronization)
}

pub fn unsigned(value: &Value) -> Option<u64> {
    match value {
        Value::Uint(number) => Some(*number),
        Value::Int(number) => (*number).try_into().ok(),
        _ => None,
    }
}

/// What a slice's annotations say.
#[derive(Default)]
pub struct Facts {
    /// Without its agents and its arguments.
    pub detail: Detail,
    pub flags: u16,
    pub agent: Option<AgentName>,
    pub source_agent: Option<AgentName>,
    pub agent_kind: Option<AgentKind>,
    /// The annotation `queue`, which does not always count as [`Detail::queue`] does.
    queue: Option<u64>,
    grid: Option<[u64; 3]>,
    workgroup: Option<[u64; 3]>,
}

/// Whether the value went into the slot, which happens only once.
fn fill<T>(slot: &mut Option<T>, value: Option<T>) -> bool {
    let fits = slot.is_none() && value.is_some();
    if fits {
        *slot = value;
    }
    fits
}

/// From a product, `(8,8,1)`, `8 x 8 x 1` or `64 (x=8, y=8, z=1)`.
fn shape(value: &Value) -> Option<[u64; 3]> {
    let Value::Text(text) = value else { return Some([unsigned(value)?, 1, 1]) };
    match numbers_in(text).take(5).collect::<Vec<_>>()[..] {
        [x, y, z] | [_, x, y, z] => Some([x, y, z]),
        _ => None,
    }
}

impl Facts {
    /// Leaves only the arguments and the hardware counters in `annotations`.
    pub fn take(dialect: Dialect, domain: Domain, annotations: &mut Vec<Argument>) -> Self {
        let mut facts = Self::default();
        match dialect {
            Dialect::Ours => facts.take_ours(annotations),
            Dialect::Unknown if domain == Domain::Other => {}
            _ => facts.take_rocm(domain, annotations),
        }
        let detail = &mut facts.detail;
        if let Some(sizes) = facts.grid {
            [detail.grid_x, detail.grid_y, detail.grid_z] = sizes.map(Some);
        }
        if let Some(sizes) = facts.workgroup {
            [detail.workgroup_x, detail.workgroup_y, detail.workgroup_z] =
                sizes.map(|size| size.try_into().ok());
        }
        facts
    }

    fn take_ours(&mut self, annotations: &mut Vec<Argument>) {
        annotations.retain_mut(|Argument { name, value, .. }| {
            if let Some(bare) = name.strip_prefix(ARGUMENT_PREFIX) {
                *name = bare.into();
                return true;
            }
            match &**name {
                "unfinished" => self.flags |= Span::UNFINISHED,
                "unnested" => self.flags |= Span::UNNESTED,
                "grid_shape" => self.grid = shape(value),
                "threads_per_block" => self.workgroup = shape(value),
                _ if !OWN_ANNOTATIONS.contains(&&**name) => return true,
                _ => _ = self.take_common(name, value) || self.take_of_work(name, value),
            }
            false
        });
    }

    fn take_rocm(&mut self, domain: Domain, annotations: &mut Vec<Argument>) {
        let is_work = runs_on_gpu(domain)
            || matches!(domain, Domain::MemoryAllocation | Domain::ScratchMemory);
        // rocprofv3 counts a kernel's queue from 0 in the releases that spell its stream so.
        let queue_offset = annotations.iter().any(|argument| &*argument.name == "stream_ID");
        annotations.retain_mut(|Argument { name, value, .. }| {
            if self.take_common(name, value) || (is_work && self.take_of_work(name, value)) {
                return false;
            }
            // These tools print arguments, and pass on the text.
            if let Value::Text(text) = value {
                *value = Value::from_text(text);
            }
            true
        });
        let queue = self.queue.and_then(|queue| queue.checked_add(queue_offset.into()));
        self.detail.queue = self.detail.queue.or(queue);
    }

    fn take_common(&mut self, name: &str, value: &Value) -> bool {
        let (detail, number) = (&mut self.detail, unsigned(value));
        match (name, value) {
            ("delta_ns" | "kind" | "operation", _) => number.is_some(),
            ("corr_id", _) => fill(&mut detail.correlation, number),
            ("ancestor_id", _) => number == Some(0) || fill(&mut detail.parent_correlation, number),
            ("tid", _) => fill(&mut detail.thread, number),
            ("stream_ID" | "stream_id", _) => fill(&mut detail.stream, number),
            ("retval" | "return", Value::Int(result)) => fill(&mut detail.result, Some(*result)),
            _ => false,
        }
    }

    /// A call may have arguments with these names.
    fn take_of_work(&mut self, name: &str, value: &Value) -> bool {
        let (detail, number) = (&mut self.detail, unsigned(value));
        let small = number.and_then(|number| u32::try_from(number).ok());
        match (name, value) {
            ("agent" | "dst_agent" | "node_id", _) => fill(&mut self.agent, AgentName::of(value)),
            ("src_agent", _) => fill(&mut self.source_agent, AgentName::of(value)),
            ("device", _) => fill(&mut self.agent, small.map(|index| AgentName::Index(Gpu, index))),
            ("agent_type", Value::Text(kind)) => {
                fill(&mut self.agent_kind, Some(if kind == "CPU" { Cpu } else { Gpu }))
            }
            ("queue", _) => fill(&mut self.queue, number),
            ("queue_id", _) => fill(&mut detail.queue, number),
            ("dispatch_id", _) => fill(&mut detail.dispatch, number),
            ("kernel_id", _) => fill(&mut detail.kernel_id, number),
            ("copy_bytes" | "bytes" | "allocation_size", _) => fill(&mut detail.bytes, number),
            ("address", Value::Pointer(address)) => fill(&mut detail.address, Some(*address)),
            ("src_address", Value::Pointer(address)) => {
                fill(&mut detail.source_address, Some(*address))
            }
            ("alloc_flags", _) => fill(&mut detail.scratch_flags, small),
            ("Scratch_Size" | "private_segment_size", _) => fill(&mut detail.scratch_bytes, small),
            ("LDS_Block_Size" | "group_segment_size", _) => fill(&mut detail.shared_bytes, small),
            ("VGPR_Count", _) => fill(&mut detail.registers, small),
            ("Accum_VGPR_Count", _) => fill(&mut detail.accum_registers, small),
            ("SGPR_Count", _) => fill(&mut detail.scalar_registers, small),
            ("grid_size", _) => fill(&mut self.grid, shape(value)),
            ("workgroup_size", _) => fill(&mut self.workgroup, shape(value)),
            _ => false,
        }
    }
}
