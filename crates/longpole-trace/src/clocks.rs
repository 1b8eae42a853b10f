//! Puts the times of processes with different clocks on one. Stored times are never changed: they
//! are shifted as they are loaded.

use serde::{Deserialize, Serialize};

use crate::store::Row;
use crate::store::schema::Owner;
use crate::{Id, ProcessId, Span, Trace};

/// What a recorder knows of its clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostClock {
    pub boot_id: Option<String>,
    /// What a time namespace adds to the kernel's clock.
    pub namespace_offset_ns: i64,
    /// `CLOCK_BOOTTIME` and `CLOCK_REALTIME` at one moment.
    pub boot_ns: i64,
    pub wall_ns: i64,
}

impl HostClock {
    /// Of the kernel that we run on.
    pub fn own_boot_id() -> Option<String> {
        Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().into())
    }
}

/// Adds `offset_ns` at `origin_ns`, and `drift` more for each nanosecond after it. It keeps times
/// in their order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shift {
    pub origin_ns: i64,
    pub offset_ns: i64,
    /// Far below 1.
    pub drift: f64,
}

/// Leaves room to subtract any two times.
const FURTHEST_NS: i64 = (1 << 62) - 1;

impl Shift {
    pub fn at(&self, time_ns: i64) -> i64 {
        let drifted_ns = (time_ns.saturating_sub(self.origin_ns) as f64 * self.drift) as i64;
        time_ns
            .saturating_add(self.offset_ns)
            .saturating_add(drifted_ns)
            .clamp(-FURTHEST_NS, FURTHEST_NS)
    }

    pub fn is_none(&self) -> bool {
        self.offset_ns == 0 && self.drift == 0.0
    }

    #[inline]
    pub(crate) fn apply(&self, span: &mut Span) {
        let moved =
            [span.start_ns, span.end_ns].map(|time_ns| time_ns.saturating_add(self.offset_ns));
        if self.drift == 0.0 && -FURTHEST_NS <= moved[0] && moved[1] <= FURTHEST_NS {
            [span.start_ns, span.end_ns] = moved;
            return;
        }
        let nested_ns = span.duration_ns() - span.self_ns;
        (span.start_ns, span.end_ns) = (self.at(span.start_ns), self.at(span.end_ns));
        if span.self_ns != 0 {
            let nested_ns = nested_ns.saturating_add(
                (nested_ns as f64 * self.drift + 0.5f64.copysign(self.drift)) as i64,
            );
            span.self_ns = span.duration_ns().saturating_sub(nested_ns).max(0);
        }
    }
}

/// How a clock was set against the reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ClockMethod {
    Reference,
    Unchanged,
    WallClock,
    /// From effects, which cannot come before their causes.
    Causality,
}

/// One of a trace's clocks, as it was found to be. The trace's times have this taken out.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Clock {
    pub host: String,
    pub ranks: Vec<u32>,
    /// How far it was ahead of the reference when the trace began, and how much faster it ran.
    pub offset_ns: i64,
    pub drift_ppm: f64,
    /// The most that any of its times may still be off, if that is known.
    pub error_ns: Option<u64>,
    pub method: ClockMethod,
}

/// Of one process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timing {
    pub stated: Option<HostClock>,
    pub shifts: Vec<Shift>,
}

impl Trace {
    pub fn host_clock(&self, process: ProcessId) -> Option<&HostClock> {
        self.timings.get(process.index())?.stated.as_ref()
    }

    pub(crate) fn timing(&mut self, process: ProcessId) -> &mut Timing {
        self.timings.resize(self.timings.len().max(process.index() + 1), Timing::default());
        &mut self.timings[process.index()]
    }

    /// Shifts all the times of each process.
    pub fn shift(&mut self, shift_of: impl Fn(ProcessId) -> Shift) {
        let shift_of = |process| Some(shift_of(process)).filter(|shift| !shift.is_none());
        for index in 0..self.catalog.processes.rows.len() {
            let process = ProcessId::from_index(index);
            let Some(shift) = shift_of(process) else { continue };
            self.timing(process).shifts.push(shift);
            let row = &mut self.catalog.processes.rows[index];
            // An imported process with no times at all has none to shift.
            if (row.start_ns, row.end_ns.or(row.last_event_ns).unwrap_or(0)) != (0, 0) {
                row.shift(&shift);
            }
        }
        for lane in &mut self.catalog.lanes.rows {
            shift_of(lane.process).iter().for_each(|shift| lane.shift(shift));
        }
        for batch in &mut self.batches {
            let Some(shift) = shift_of(batch.process) else { continue };
            (batch.start_ns, batch.end_ns) = (shift.at(batch.start_ns), shift.at(batch.end_ns));
            batch.shifts.push(shift);
        }
    }

    /// For a row that has the trace's ids.
    pub(crate) fn shift_row(&self, row: &mut impl Row) {
        let process = match row.owner() {
            Some(Owner::Process(process)) => process,
            Some(Owner::Lane(lane)) => self.catalog.lanes[lane].process,
            None => return,
        };
        let shifts = self.timings.get(process.index()).map(|timing| &timing.shifts);
        shifts.into_iter().flatten().for_each(|shift| row.shift(shift));
    }
}
