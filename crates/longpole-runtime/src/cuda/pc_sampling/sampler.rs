//! The sampling of one context.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::message::Message;

use super::api::{self, Buffer, Settings, succeeded};
use super::{HAS_SAMPLES, lines};
use crate::cuda::cupti::{Cupti, SUCCESS, Status};
use crate::stream::Stream;
use crate::{clock, sys};

/// CUPTI discards the instructions that do not fit into its own buffer at the end.
const CUPTIS_INSTRUCTIONS: usize = 1 << 14;
const INSTRUCTIONS_AT_ONCE: usize = 1 << 12;

pub struct Sampler {
    context: usize,
    /// Only if it was set up to start and stop.
    is_started: bool,
    /// CUPTI fills this one when a module is replaced, and when sampling ends.
    cuptis: Buffer,
    ours: Buffer,
    _all_reasons: Vec<u32>,
    output: Output,
}

struct Output {
    stream: Stream,
    /// The ones that count. An empty name stands for an instruction that was issued.
    reasons: BTreeMap<u32, String>,
    /// By module, function and offset.
    sources: HashMap<(u64, u32, u64), Option<Vec<u8>>>,
    warnings: Vec<String>,
}

/// CUPTI also lists totals, and for each reason the part of its samples at which no other warp issued.
fn reason_of(counter: &str) -> Option<String> {
    let reason = counter.strip_prefix("smsp__pcsamp_warps_issue_stalled_")?;
    let name = if reason == "selected" { String::new() } else { reason.to_ascii_uppercase() };
    (!reason.ends_with("_not_issued")).then_some(name)
}

impl Sampler {
    pub fn enable(
        cupti: &Cupti,
        context: usize,
        period: u32,
        starts_and_stops: bool,
    ) -> Result<Self, Status> {
        succeeded(api::command(cupti.enable_sampling, context))?;
        let disable = |_: &Status| _ = api::command(cupti.disable_sampling, context);
        let counters = api::reasons(cupti, context).inspect_err(disable)?;
        let mut all_reasons: Vec<_> = counters.keys().copied().collect();
        let mut cuptis = Buffer::new(cupti, CUPTIS_INSTRUCTIONS, counters.len());
        let settings =
            Settings { period, starts_and_stops, reasons: &mut all_reasons, buffer: &mut cuptis };
        // SAFETY: the buffer is dropped only after sampling has been disabled.
        unsafe { api::configure(cupti, context, settings) }.inspect_err(disable)?;
        let reasons = counters.iter().filter_map(|(&index, name)| Some((index, reason_of(name)?)));
        let output = Output {
            stream: Stream::shared(),
            reasons: reasons.collect(),
            sources: HashMap::new(),
            warnings: Vec::new(),
        };
        let ours = Buffer::new(cupti, INSTRUCTIONS_AT_ONCE, counters.len());
        Ok(Self { context, is_started: false, cuptis, ours, _all_reasons: all_reasons, output })
    }

    pub fn switch(&mut self, cupti: &Cupti, is_on: bool) {
        if std::mem::replace(&mut self.is_started, is_on) == is_on {
            return;
        }
        let function = if is_on { cupti.start_sampling } else { cupti.stop_sampling };
        self.output.check(cupti, api::command(function, self.context));
        if !is_on {
            self.drain(cupti);
        }
    }

    pub fn has_samples_waiting(&self) -> bool {
        self.cuptis.data().count > 0
    }

    pub fn drain(&mut self, cupti: &Cupti) {
        const OUT_OF_MEMORY: Status = 8;
        // A GPU that stays busy must not keep us here.
        const MOST_ROUNDS: usize = 64;
        for _ in 0..MOST_ROUNDS {
            let status = self.ours.fill(cupti, self.context);
            let (ours, cuptis) = (self.ours.data(), self.cuptis.data());
            if status == OUT_OF_MEMORY || ours.hardware_buffer_is_full != 0 {
                self.output.warn(
                    "PC samples were lost, since the GPU's buffer for them was full. Use a longer \
                     --pc-sampling-interval",
                );
            } else {
                self.output.check(cupti, status);
            }
            self.output.write(cupti, &self.ours);
            if ours.count == 0 || ours.remaining + cuptis.remaining + cuptis.count == 0 {
                break;
            }
        }
    }

    pub fn finish(mut self, cupti: &Cupti) {
        self.switch(cupti, false);
        self.drain(cupti);
        let status = api::command(cupti.disable_sampling, self.context);
        self.output.check(cupti, status);
        if status != SUCCESS {
            // CUPTI may still write to its buffer.
            return std::mem::forget(self);
        }
        if self.has_samples_waiting() {
            self.output.write(cupti, &self.cuptis);
        }
        if self.cuptis.data().remaining > 0 {
            self.output.warn("CUPTI had no room for some of the last PC samples, and lost them");
        }
    }
}

impl Output {
    fn warn(&mut self, text: &str) {
        if !self.warnings.iter().any(|given| given == text) {
            self.stream.write(&Message::Warning { text: text.as_bytes() });
            self.warnings.push(text.into());
        }
    }

    fn check(&mut self, cupti: &Cupti, status: Status) {
        if let Err(problem) = cupti.check("collecting them", status) {
            self.warn(&format!("PC samples may be missing: {problem}"));
        }
    }

    fn write(&mut self, cupti: &Cupti, buffer: &Buffer) {
        let (time, mut lacks_lines) = (clock::now(), false);
        for (pc, stalls) in buffer.pcs() {
            let counts = stalls.iter().filter(|stall| stall.samples > 0).filter_map(|stall| {
                Some((self.reasons.get(&stall.reason)?.as_bytes(), stall.samples))
            });
            let source = (self.sources.entry((pc.cubin, pc.function_index, pc.offset)))
                .or_insert_with(|| lines::source(cupti, pc));
            lacks_lines |= source.is_none();
            HAS_SAMPLES.store(true, Relaxed);
            self.stream.write(&Message::PcCounts {
                time,
                // SAFETY: the name is null or CUPTI's, and we never free it.
                function: unsafe { sys::c_bytes(pc.function) },
                offset: pc.offset,
                source: source.as_deref(),
                counts: counts.collect(),
            });
        }
        if lacks_lines {
            self.warn("some PC samples have no source line. Compile their kernels with -lineinfo");
        }
        if let count @ 1.. = buffer.data().dropped_samples {
            self.stream.write(&Message::PcSamplesDropped { count });
        }
    }
}
