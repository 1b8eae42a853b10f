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
        let product = |sizes: [u64; 3]| sizes.into_iter().try_fold(1, u64::checked_mul);
        // The times are missing or zero where they were not taken.
        let times = fields.start.zip(fields.end).filter(|&(start, end)| 0 < start && start <= end);
        let detail = &fields.detail;
        let mut row = DispatchCounter {
            kernel,
            process: self.process,
            agent: self.tables.gpu(fields.agent, self.builder),
            start_ns: times.map(|(start, _)| start.cast_signed()),
            end_ns: times.map(|(_, end)| end.cast_signed()),
            grid_size: detail.grid().and_then(product),
            workgroup_size: detail.workgroup().and_then(product),
            correlation: detail.correlation,
            dispatch: detail.dispatch,
            kernel_id: detail.kernel_id,
            queue: detail.queue,
            thread: detail.thread,
            shared_bytes: detail.shared_bytes,
            scratch_bytes: detail.scratch_bytes,
            registers: detail.registers,
            accum_registers: detail.accum_registers,
            scalar_registers: detail.scalar_registers,
            ..DispatchCounter::default()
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
        };
        self.builder.event(&sample);
        Ok(())
    }
}
