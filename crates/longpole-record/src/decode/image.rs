//! One run of a program in a process: from `exec` or `fork` to the next `exec` or the end.

use longpole_trace::{ProbeCost, ProcessId, Spans};
use serde::{Deserialize, Serialize};

use super::Output;
use super::api_calls::Functions;
use super::calls::Parked;
use super::gpu::Gpus;
use super::ranges::FreeRanges;

/// The last that an image said of its future.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    #[default]
    Running,
    Exiting,
    Executing,
}

/// What we saw of an image's end.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    /// Another image has begun in its process.
    Replaced,
    Vanished,
    /// It was our own child.
    Reaped {
        time_ns: i64,
        exit_code: Option<u32>,
        signal: Option<u32>,
    },
    StillRunning,
    /// We have detached from it.
    Left {
        time_ns: i64,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Image {
    pub process: ProcessId,
    pub pid: u32,
    /// Its pid means nothing in our namespace, so we cannot tell whether it lives.
    pub foreign: bool,
    pub forked: bool,
    pub intent: Intent,
    pub fate: Option<Fate>,
    pub last_event_ns: i64,
    pub seen_alive_ns: i64,
    /// What tracing adds inside a call, and outside it.
    pub probe_ns: Option<(f64, f64)>,
    pub parked: Parked,
    pub free_ranges: FreeRanges,
    pub gpus: Gpus,
    pub api_functions: Functions,
    pub unmatched_ends: u64,
    pub if_cut_short: Option<String>,
}

impl Image {
    /// When the calls that are still open ended, as far as we know.
    pub fn end_ns(&self) -> i64 {
        let observed = match (self.fate, self.intent) {
            (Some(Fate::Replaced), _) | (_, Intent::Exiting | Intent::Executing) => 0,
            (Some(Fate::Reaped { time_ns, .. } | Fate::Left { time_ns }), _) => time_ns,
            _ => self.seen_alive_ns,
        };
        self.last_event_ns.max(observed)
    }

    pub fn emit_unfinished(&self, out: &mut Spans) {
        self.parked.emit_unfinished(out);
        self.free_ranges.emit_unfinished(self.end_ns(), out);
    }

    /// Its streams must have been read to their ends.
    pub fn finish(&mut self, fate: Fate, out: &mut Output) {
        self.gpus.streams.finish(self.intent == Intent::Running, out);
        self.emit_unfinished(out.writer.spans(self.process));
        self.report_oddities(fate, out);
        if let Some((inside_ns, outside_ns)) = self.probe_ns.filter(|_| fate != Fate::Replaced) {
            out.writer.add_row(&ProbeCost { process: self.process, inside_ns, outside_ns });
        }
        let process = out.index.catalog.processes.edit(self.process);
        match fate {
            Fate::Replaced | Fate::Left { .. } => {}
            Fate::Vanished => {
                (process.end_ns, process.cut_short) =
                    (Some(self.end_ns()), self.intent == Intent::Running)
            }
            Fate::Reaped { time_ns, exit_code, signal } => {
                process.end_ns = Some(if self.intent == Intent::Exiting {
                    self.end_ns()
                } else {
                    time_ns.max(self.end_ns())
                });
                (process.exit_code, process.signal, process.cut_short) =
                    (exit_code, signal, signal.is_some());
            }
            Fate::StillRunning => process.cut_short = true,
        }
    }

    fn report_oddities(&self, fate: Fate, out: &mut Output) {
        let (pid, health) = (self.pid, &mut out.writer.state.health);
        let program =
            out.index.catalog.processes[self.process].command.split(' ').next().unwrap_or_default();
        // A forked child may end the ranges that its parent began.
        let unmatched =
            if self.forked { 0 } else { self.unmatched_ends + self.free_ranges.unmatched_stops() };
        if unmatched > 0 {
            health.invalid += unmatched;
            health.warn(format!("process {pid} ended ranges that it had not begun: {unmatched}"));
        }
        if let Some(warning) = self.if_cut_short.clone().filter(|_| self.intent == Intent::Running)
        {
            health.warn(warning);
        }
        if let (count @ 1.., most_ns) = self.gpus.moved {
            health.warn(format!(
                "the GPU's clock put {count} operations of process {pid} before their launch, by up to {most_ns} ns; they were moved to it"
            ));
        }
        match (fate, self.intent) {
            (Fate::Replaced, _) => {}
            (_, Intent::Executing) => health.warn(format!(
                "{program} turned into a program that could not be traced: it is static, setuid or 32-bit, or was killed as it began"
            )),
            (Fate::StillRunning, _) => {
                health.warn(format!("process {pid} ({program}) was still running when the recording ended; the rest of its run is missing"));
            }
            _ => {}
        }
    }
}
