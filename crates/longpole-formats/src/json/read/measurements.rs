//! The records that are no spans: hardware counters and PC samples.

use std::sync::Arc;

use longpole_trace::{DispatchCounter, Domain, PcSample, SamplingMethod};

use super::Loss;
use super::fields::Fields;
use super::records::{NO_TIMES, Records};

const NO_COUNTER: Loss = "have no value, or refer to a counter that the file does not name,";

impl Records<'_> {
    pub fn counters(&mut self, fields: &mut Fields) -> Result<(), Loss> {
        let kernel = self.kernel(fields)?;
        // The times are missing or zero where they were not taken.
        let times = fields.start.zip(fields.end).filter(|&(start, end)| 0 < start && start <= end);
        let mut row = DispatchCounter {
            kernel,
            process: self.process,
            agent: self.tables.gpu(fields.agent, self.builder),
            start_ns: times.map(|(start, _)| start.cast_signed()),
            end_ns: times.map(|(_, end)| end.cast_signed()),
            ..DispatchCounter::of_launch(&fields.detail)
        };
        fields.counters.sort_by_key(|&(counter, _)| counter);
        for parts in fields.counters.chunk_by(|a, b| a.0 == b.0) {
            let Some(name) = parts[0].0.and_then(|id| self.tables.counters.get(&id)) else {
                self.losses.add(NO_COUNTER);
                continue;
            };
            row.name = self.builder.name(Domain::Counter, name);
            row.value = parts.iter().map(|(_, value)| value).sum();
            self.builder.event(&row);
        }
        Ok(())
    }

    pub fn sample(&mut self, method: SamplingMethod, fields: &mut Fields) -> Result<(), Loss> {
        let text = |texts: &[Option<Arc<str>>]| texts.get(fields.instruction? as usize)?.clone();
        let sample = PcSample {
            process: self.process,
            method,
            time_ns: fields.time.ok_or(NO_TIMES)?.cast_signed(),
            dispatch: fields.detail.dispatch,
            correlation: fields.detail.correlation,
            exec_mask: fields.exec_mask,
            instruction: text(&self.tables.instructions),
            source: text(&self.tables.comments),
            issued: fields.issued,
            instruction_type: fields.instruction_type.take(),
            stall_reason: fields.stall_reason.take(),
            wave_count: fields.wave_count,
            kernel: None,
            count: None,
        };
        self.builder.event(&sample);
        Ok(())
    }
}
