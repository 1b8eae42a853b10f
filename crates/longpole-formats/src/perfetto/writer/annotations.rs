//! A slice's annotations, under rocprofv3's names where it has them.

use longpole_trace::{AgentId, Argument, Domain, LaneKind, Span, Value};

use super::packets::AnnotationIds;
use crate::export::Record;
use crate::perfetto::notes::{ARGUMENT_PREFIX, OWN_ANNOTATIONS};
use crate::perfetto::proto::{annotation, event};
use crate::perfetto::wire::Encoder;
use crate::{Export, rocprofv3};

/// ROCm 7's numbers for kinds of records.
const KINDS: [(&str, u64); 17] = [
    ("HSA_CORE_API", 1),
    ("HSA_AMD_EXT_API", 2),
    ("HSA_IMAGE_EXT_API", 3),
    ("HSA_FINALIZE_EXT_API", 4),
    ("MARKER_CORE_API", 7),
    ("MARKER_CONTROL_API", 8),
    ("MARKER_NAME_API", 9),
    ("MEMORY_COPY", 10),
    ("KERNEL_DISPATCH", 11),
    ("SCRATCH_MEMORY", 12),
    ("RCCL_API", 14),
    ("MEMORY_ALLOCATION", 16),
    ("ROCJPEG_API", 19),
    ("HIP_RUNTIME_API_EXT", 21),
    ("HIP_COMPILER_API_EXT", 22),
    ("ROCDECODE_API_EXT", 23),
    ("MARKER_CORE_RANGE_API", 32),
];

/// Its number among the operations of its kind. Those of calls differ between releases.
fn operation(domain: Domain, name: &str) -> Option<u64> {
    let operations: &[_] = match domain {
        Domain::MemoryCopy => {
            &["HOST_TO_HOST", "HOST_TO_DEVICE", "DEVICE_TO_HOST", "DEVICE_TO_DEVICE"]
        }
        Domain::MemoryAllocation => &["ALLOCATE", "VMEM_ALLOCATE", "FREE", "VMEM_FREE"],
        Domain::ScratchMemory => &["ALLOC", "FREE", "ASYNC_RECLAIM"],
        _ => return None,
    };
    let bare = name.strip_prefix(domain.as_str())?.strip_prefix('_')?;
    operations.iter().position(|&operation| operation == bare).map(|index| index as u64 + 1)
}

/// Encodes into `out`, but for those whose names have no id, which it adds to `unknown`.
pub struct Annotations<'a> {
    pub export: &'a Export<'a>,
    pub ids: &'a AnnotationIds,
    pub unknown: &'a mut Vec<String>,
    pub out: &'a mut Encoder,
}

impl Annotations<'_> {
    pub fn add(&mut self, name: &str, value: &Value) {
        let Some(&id) = self.ids.get(name) else { return self.unknown.push(name.into()) };
        self.out.message(event::ANNOTATION, |out| {
            out.uint(annotation::NAME_ID, id);
            match value {
                Value::Int(number) => out.uint(annotation::INT, number.cast_unsigned()),
                Value::Uint(number) => out.uint(annotation::UINT, *number),
                Value::Float(number) => out.fixed(annotation::DOUBLE, number.to_bits()),
                Value::Bool(truth) => out.uint(annotation::BOOL, (*truth).into()),
                Value::Pointer(address) => out.uint(annotation::POINTER, *address),
                Value::Text(text) => out.text(annotation::STRING, text),
            }
        });
    }

    fn own(&mut self, name: &str, value: Option<Value>) {
        debug_assert!(OWN_ANNOTATIONS.contains(&name));
        value.iter().for_each(|value| self.add(name, value));
    }

    fn number(&mut self, name: &str, number: Option<impl Into<u64>>) {
        self.own(name, number.map(|number| Value::Uint(number.into())));
    }

    fn agent(&mut self, name: &str, agent: Option<AgentId>) {
        let number = agent.map(|agent| self.export.agent_number(agent));
        self.own(name, number.map(|number| Value::Text(format!("Agent-{number}"))));
    }

    pub fn add_all(&mut self, record: &Record) {
        let Record { span, detail, name, lane, .. } = *record;
        if name.domain == Domain::Function {
            self.number("corr_id", detail.correlation);
        } else {
            self.add_common(record);
        }
        let (is_copy, is_kernel) =
            (name.domain == Domain::MemoryCopy, name.domain == Domain::Kernel);
        self.agent("src_agent", detail.source_agent);
        let agent = if is_kernel { lane.agent } else { detail.agent };
        self.agent(if is_copy { "dst_agent" } else { "agent" }, agent);
        let kind =
            agent.filter(|_| !is_copy).map(|agent| self.export.trace.catalog.agents[agent].kind);
        self.own("agent_type", kind.map(|kind| Value::Text(kind.as_str().into())));
        self.number(if is_copy { "copy_bytes" } else { "bytes" }, detail.bytes);
        self.own("address", detail.address.map(Value::Pointer));
        self.own("src_address", detail.source_address.map(Value::Pointer));
        self.number("alloc_flags", detail.scratch_flags);
        self.number("queue_id", detail.queue);
        self.add_launch(record);
        self.number(
            "stream_ID",
            (lane.kind == LaneKind::Stream).then_some(lane.number).or(detail.stream),
        );
        self.own("retval", detail.result.map(Value::Int));
        let scope =
            name.scope.as_ref().filter(|_| matches!(name.domain, Domain::Marker | Domain::Other));
        self.own("domain", scope.cloned().map(Value::Text));
        for (name, flag) in [("unfinished", Span::UNFINISHED), ("unnested", Span::UNNESTED)] {
            self.own(name, (span.flags & flag != 0).then_some(Value::Bool(true)));
        }
        for Argument { name, value, .. } in detail.arguments.iter().flatten() {
            match name.starts_with(ARGUMENT_PREFIX)
                || name.is_empty()
                || OWN_ANNOTATIONS.contains(&&**name)
            {
                true => self.add(&format!("{ARGUMENT_PREFIX}{name}"), value),
                false => self.add(name, value),
            }
        }
    }

    /// What rocprofv3 gives every slice.
    fn add_common(&mut self, record: &Record) {
        let Record { span, detail, name, lane, .. } = *record;
        let times = [
            ("begin_ns", span.start_ns),
            ("end_ns", span.end_ns),
            ("delta_ns", span.duration_ns()),
        ];
        times.into_iter().for_each(|(name, ns)| self.number(name, Some(ns.cast_unsigned())));
        self.number("tid", Some(record.thread));
        let kind = rocprofv3::kind(name, span);
        self.number(
            "kind",
            KINDS.iter().find(|(known, _)| *known == kind).map(|&(_, number)| number),
        );
        self.number("operation", operation(name.domain, &name.name));
        self.number("corr_id", Some(record.correlation));
        self.number(
            "ancestor_id",
            detail.parent_correlation.or((!lane.kind.on_gpu()).then_some(0)),
        );
    }

    fn add_launch(&mut self, record: &Record) {
        let detail = record.detail;
        if record.name.domain == Domain::Kernel {
            self.number("queue", Some(record.queue.saturating_sub(1)));
            self.number("kernel_id", Some(record.kernel_id));
        }
        self.number("dispatch_id", detail.dispatch);
        self.number("Scratch_Size", detail.scratch_bytes);
        self.number("LDS_Block_Size", detail.shared_bytes);
        self.number("VGPR_Count", detail.registers);
        self.number("Accum_VGPR_Count", detail.accum_registers);
        self.number("SGPR_Count", detail.scalar_registers);
        let product = |sizes: [u64; 3]| sizes.into_iter().fold(1, u64::saturating_mul);
        self.number("workgroup_size", detail.workgroup().map(product));
        self.number("grid_size", detail.grid().map(product));
        let blocks = (detail.grid().zip(detail.workgroup()))
            .map(|(grid, group)| [0, 1, 2].map(|axis| grid[axis].div_ceil(group[axis].max(1))));
        let shapes = [
            ("grid_shape", detail.grid()),
            ("blocks", blocks),
            ("threads_per_block", detail.workgroup()),
        ];
        for (name, sizes) in shapes {
            self.own(name, sizes.map(|[x, y, z]| Value::Text(format!("{x} x {y} x {z}"))));
        }
    }
}
