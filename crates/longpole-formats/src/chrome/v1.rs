//! The dialect of rocprof v1. An event's `pid` is the section of the viewer that it is drawn in, and
//! its times are cut to microseconds. The true ones are among its `args`.

use longpole_trace::{Detail, Domain, MEMORY_SET, ProcessId, Span};

use super::event::{Event, Key};
use super::sink::{Sink, Slice};
use crate::v1_text::{parse_arguments, without_number};

const MARKERS: u64 = 0;
const COPIES: u64 = 1;
const HIP: u64 = 2;
const HSA: u64 = 3;
const FIRST_GPU: u64 = 6;
const FIRST_GPU_OF_BARRIERS: u64 = FIRST_GPU + 512;

#[derive(Default)]
pub struct V1 {
    pub is_seen: bool,
    /// A kernel is there twice if both HSA's queues and HIP's operations were traced. rocprof's
    /// statistics are then of the latter, so the former are held back.
    queued_kernels: Vec<(Event, (i64, i64))>,
    has_hip_kernels: bool,
}

impl V1 {
    pub fn claims(&mut self, event: &Event) -> bool {
        self.is_seen = self.is_seen || (event.category.is_empty() && exact_times(event).is_some());
        self.is_seen && event.category.is_empty()
    }

    pub fn slice(&mut self, sink: &mut Sink, slice: Slice) {
        if slice.event.args.get("KernelName").is_some() {
            self.queued_kernels.push((slice.event.clone(), slice.times));
        } else {
            self.has_hip_kernels |= add(sink, slice) == Domain::Kernel;
        }
    }

    pub fn finish(&self, sink: &mut Sink) {
        for (event, times) in self.queued_kernels.iter().filter(|_| !self.has_hip_kernels) {
            add(sink, Slice { event, times: *times, flags: 0 });
        }
    }
}

fn exact_times(event: &Event) -> Option<(i64, i64)> {
    event.args.number("BeginNs").zip(event.args.number("EndNs"))
}

fn add(sink: &mut Sink, mut slice: Slice) -> Domain {
    let event = slice.event;
    if let Some(times) = exact_times(event) {
        // This clock starts with the machine, so a zero was not measured.
        sink.builder.clock_is_relative = false;
        slice.times = times;
    }
    let section = sink.labels.number(event.pid).unwrap_or(MARKERS);
    // Early versions have the section here too.
    let process = match event.args.number::<u32>("pid").filter(|&pid| u64::from(pid) != section) {
        Some(pid) => sink.process(Key::Number(pid.into())),
        None => sink.current_process(),
    };
    let domain = match section {
        COPIES | FIRST_GPU.. => return on_gpu(sink, slice, process, section),
        MARKERS => Domain::Marker,
        HIP => Domain::HipApi,
        HSA => Domain::HsaApi,
        _ => Domain::Other,
    };
    on_thread(sink, slice, process, domain);
    domain
}

fn on_thread(sink: &mut Sink, mut slice: Slice, process: ProcessId, domain: Domain) {
    let (event, mut detail) = (slice.event, Detail::default());
    // A mark is drawn one nanosecond long.
    if domain == Domain::Marker && slice.times.1.checked_sub(slice.times.0) == Some(1) {
        slice.times.1 = slice.times.0;
    }
    // Start/stop ranges are drawn in row 0.
    if domain == Domain::Marker && event.tid == Key::Number(0) {
        slice.flags |= Span::UNNESTED;
    }
    let call = event.args.text("args").unwrap_or_default();
    let arguments;
    (arguments, detail.result) = parse_arguments(&call, sink.builder);
    arguments
        .into_iter()
        .for_each(|argument| sink.keep_value(argument.name.as_bytes(), argument.value));
    let lane = sink.thread(process, event.args.number("tid").map_or(event.tid, Key::Number));
    let name = sink.name(domain, &event.name, b"");
    sink.add(lane, name, slice, &mut detail);
}

fn on_gpu(sink: &mut Sink, slice: Slice, process: ProcessId, section: u64) -> Domain {
    let (event, mut detail) = (slice.event, Detail::default());
    let first = if section < FIRST_GPU_OF_BARRIERS { FIRST_GPU } else { FIRST_GPU_OF_BARRIERS };
    let mut gpu = section.saturating_sub(first).try_into().unwrap_or(0);
    let mut stream = None;
    for arg in event.args.iter() {
        match arg.key {
            b"gpu-id" | b"dev-id" => gpu = arg.number().unwrap_or(gpu),
            b"stream-id" => stream = arg.number(),
            b"queue-id" => detail.queue = arg.number(),
            b"tid" => detail.thread = arg.number().filter(|&tid| tid != 0),
            // Only the products of the three sizes are known.
            b"grd" => {
                (detail.grid_x, detail.grid_y, detail.grid_z) = (arg.number(), Some(1), Some(1))
            }
            b"wgr" => {
                (detail.workgroup_x, detail.workgroup_y, detail.workgroup_z) =
                    (arg.number(), Some(1), Some(1))
            }
            b"lds" => detail.shared_bytes = arg.number(),
            b"scr" => detail.scratch_bytes = arg.number(),
            b"vgpr" | b"arch_vgpr" => detail.registers = arg.number(),
            b"accum_vgpr" => detail.accum_registers = arg.number(),
            b"sgpr" => detail.scalar_registers = arg.number(),
            b"Name" | b"KernelName" | b"pid" | b"BeginNs" | b"EndNs" | b"DurationNs" => {}
            _ if arg.text.is_empty() => {}
            _ => sink.keep(arg.unquoted()),
        }
    }
    let name = match section {
        COPIES if event.name.starts_with(b"Fill") => {
            sink.name(Domain::MemorySet, MEMORY_SET.as_bytes(), b"")
        }
        COPIES => sink.copy_name(process, without_number(&event.name), [gpu; 2], &mut detail),
        _ if event.name.ends_with(b"<barrier packet>") || section >= FIRST_GPU_OF_BARRIERS => {
            sink.name(Domain::Synchronization, &event.name, b"")
        }
        _ => sink.name(Domain::Kernel, without_number(&event.name), b""),
    };
    let lane = sink.gpu_lane(process, gpu, stream, detail.queue);
    sink.add(lane, name, slice, &mut detail);
    sink.builder.catalog.names[name].domain
}
