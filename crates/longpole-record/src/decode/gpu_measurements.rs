//! The counters and PC samples that come with a dispatch.

use std::sync::Arc;

use foldhash::HashMap;
use longpole_spool::gpu::{CountedLaunch, CounterValues};
use longpole_spool::gpu_options::EACH_INSTANCE;
use longpole_spool::message::Message;
use longpole_trace::{
    AgentId, Detail, DispatchCounter, Domain, NameId, PcSample, ProcessId, SamplingMethod, text,
};
use longpole_unwind::Lines;
use serde::{Deserialize, Serialize};

use super::Output;
use super::gpu::{launch_detail, times};

pub fn add_counts(
    counted: CountedLaunch,
    counters: &[CounterValues],
    (process, agent, kernel): (ProcessId, AgentId, NameId),
    out: &mut Output,
) {
    let (start_ns, end_ns) = counted.interval.map(|interval| times(interval, out)).unzip();
    let detail = Detail {
        correlation: (counted.correlation != 0).then_some(counted.correlation.into()),
        queue: Some(counted.queue),
        ..launch_detail(counted.launch)
    };
    let launch = DispatchCounter {
        kernel,
        process,
        agent: Some(agent),
        start_ns,
        end_ns,
        thread: Some(counted.tid.into()),
        ..DispatchCounter::of_launch(&detail)
    };
    let mut add = |name: &[u8], value| {
        let name = out.index.name(Domain::Counter, b"", name);
        out.writer.add_row(&DispatchCounter { name, value, ..launch.clone() });
    };
    for CounterValues { name, values, .. } in counters {
        let (bare, values) = (
            name.strip_suffix(EACH_INSTANCE.as_bytes()),
            values.iter().map(|&bits| f64::from_bits(bits)),
        );
        add(bare.unwrap_or(name), values.clone().sum());
        for (bare, (instance, value)) in bare.into_iter().cycle().zip(values.enumerate()) {
            add(&[bare, format!("[{instance}]").as_bytes()].concat(), value);
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Site {
    instruction: Option<Arc<str>>,
    source: Option<Arc<str>>,
    instruction_type: Option<Arc<str>>,
    stall_reason: Option<Arc<str>>,
}

/// Those of one image.
#[derive(Default, Serialize, Deserialize)]
pub struct Sites {
    /// Too large for every checkpoint. After a recovery, new sites have no source.
    #[serde(skip)]
    lines: HashMap<u64, Lines>,
    sites: HashMap<u32, Site>,
}

impl Sites {
    /// Returns false for a message that makes no sense.
    pub fn apply(&mut self, message: Message, process: ProcessId, out: &mut Output) -> bool {
        match message {
            Message::CodeObject { id, image } => drop(self.lines.insert(id, Lines::of(image))),
            Message::PcSite {
                id,
                code_object,
                offset,
                instruction,
                instruction_type,
                stall_reason,
            } => {
                let [instruction, instruction_type, stall_reason] =
                    [instruction, instruction_type, stall_reason]
                        .map(|bytes| (!bytes.is_empty()).then(|| text::from_bytes(bytes).into()));
                let source = self
                    .lines
                    .get(&code_object)
                    .and_then(|lines| lines.find(offset))
                    .map(Arc::from);
                self.sites.insert(id, Site { instruction, source, instruction_type, stall_reason });
            }
            Message::PcSample { site, time_ns, dispatch, correlation, exec_mask, wave } => {
                let Some(site) = self.sites.get(&site).cloned() else { return false };
                let (issued, wave_count) = wave.unzip();
                out.writer.add_row(&PcSample {
                    process,
                    method: if wave.is_some() {
                        SamplingMethod::Stochastic
                    } else {
                        SamplingMethod::HostTrap
                    },
                    time_ns: crate::clock::bounded(time_ns),
                    dispatch: (dispatch != 0).then_some(dispatch),
                    correlation: (correlation != 0).then_some(correlation.into()),
                    exec_mask: Some(exec_mask),
                    instruction: site.instruction,
                    source: site.source,
                    issued,
                    instruction_type: site.instruction_type,
                    stall_reason: site.stall_reason,
                    wave_count,
                    kernel: None,
                    count: None,
                });
            }
            _ => return false,
        }
        true
    }
}
