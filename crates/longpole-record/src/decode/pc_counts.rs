//! NVIDIA's PC samples, which come as counts for each instruction.

use std::sync::Arc;

use longpole_spool::message::Message;
use longpole_trace::{Domain, PcSample, ProcessId, SamplingMethod, text};

use super::Output;

pub fn apply(message: Message, process: ProcessId, out: &mut Output) {
    match message {
        Message::PcCounts { time, function, offset, source, counts } => {
            let shared = |bytes| Arc::from(text::from_bytes(bytes));
            let place = PcSample {
                process,
                method: SamplingMethod::Stochastic,
                time_ns: out.clock.ns(time),
                kernel: (!function.is_empty())
                    .then(|| out.index.name(Domain::Kernel, b"", function)),
                instruction: Some(format!("+{offset:#x}").into()),
                source: source.map(shared),
                dispatch: None,
                correlation: None,
                exec_mask: None,
                issued: None,
                instruction_type: None,
                stall_reason: None,
                wave_count: None,
                count: None,
            };
            for (reason, count) in counts {
                out.writer.add_row(&PcSample {
                    issued: Some(reason.is_empty()),
                    stall_reason: (!reason.is_empty()).then(|| shared(reason)),
                    count: Some(count),
                    ..place.clone()
                });
            }
        }
        Message::PcSamplesDropped { count } => {
            let health = &mut out.writer.state.health;
            health.count_dropped(count);
            health.warn(
                "the GPU dropped PC samples, since it took them faster than it could store them. \
                 Use a longer --pc-sampling-interval"
                    .into(),
            );
        }
        _ => {}
    }
}
