//! Turns a thread's OpenMP messages into steps, and its waits into spans.

use longpole_spool::message::Message;
use longpole_spool::openmp::{Ending, Waiting};
use longpole_trace::{Action, Domain, LaneId, NameId, ProcessId, Span, Spans, SyncStep};
use serde::{Deserialize, Serialize};

use super::Output;

/// A wait for an event that is shorter than this was only a look for the next task.
const BRIEF_NS: i64 = 1000;
/// The barrier at a region's end, which a cancelled thread comes to without passing the others.
const LAST_ROUND: u64 = u32::MAX as u64;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Open {
    lane: LaneId,
    name: NameId,
    start_ns: i64,
    /// A lock's address, or else a region's number.
    object: u64,
    is_idle: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct OpenMp {
    open: Option<Open>,
    has_worked: bool,
    names: [Option<NameId>; NAMES.len()],
}

/// In the order of [`Waiting`].
const NAMES: [&str; 8] = [
    "omp barrier",
    "omp join",
    "omp idle",
    "omp taskwait",
    "omp taskgroup",
    "omp ordered",
    "omp critical",
    "omp lock",
];

/// It is no address, and differs between the programs that one process runs.
fn region_object(region: u64, out: &Output) -> u64 {
    1 << 62 | u64::from(out.image & 0xfff_ffff) << 33 | (region & u64::from(u32::MAX)) << 1
}

/// Signalled by the region's tasks, ordered blocks and cancellations.
fn events_object(region: u64, out: &Output) -> u64 {
    region_object(region, out) | 1
}

fn add_wait(
    span: Span,
    (action, object, request): (Action, u64, Option<u64>),
    process: ProcessId,
    out: &mut Output,
) {
    let step = SyncStep::new(action, span.lane, (span.start_ns, span.end_ns), object);
    out.writer.add_row(&SyncStep { name: Some(span.name), request, ..step });
    out.writer.spans(process).push(span);
}

impl OpenMp {
    fn name(&mut self, what: Waiting, out: &mut Output) -> NameId {
        let look_up = || out.index.name(Domain::OpenMp, b"", NAMES[what as usize].as_bytes());
        *self.names[what as usize].get_or_insert_with(look_up)
    }

    pub fn apply(
        &mut self,
        message: Message,
        time_ns: i64,
        (process, lane): (ProcessId, LaneId),
        out: &mut Output,
    ) {
        let (action, object) = match message {
            Message::OpenMpWait { what, object, .. } => {
                let (name, is_idle) = (self.name(what, out), what == Waiting::Idle);
                self.open = Some(Open { lane, name, start_ns: time_ns, object, is_idle });
                return;
            }
            Message::OpenMpResume { ending, .. } => {
                return self.resume(ending, time_ns, (process, lane), out);
            }
            Message::OpenMpFork { region, .. } => {
                (Action::Signal, region_object(region.into(), out))
            }
            Message::OpenMpEvent { region, .. } => {
                (Action::Signal, events_object(region.into(), out))
            }
            Message::OpenMpUnlock { lock, .. } => (Action::Unlock, lock),
            _ => return,
        };
        out.writer.add_row(&SyncStep::new(action, lane, (time_ns, time_ns), object));
    }

    fn resume(
        &mut self,
        ending: Ending,
        end_ns: i64,
        (process, lane): (ProcessId, LaneId),
        out: &mut Output,
    ) {
        let is_new_worker = matches!(ending, Ending::Region { .. })
            && !std::mem::replace(&mut self.has_worked, true);
        let open = match self.open.take() {
            Some(open) => open,
            None if is_new_worker => {
                let start_ns = out.index.catalog.lanes[lane].start_ns.unwrap_or(end_ns);
                Open {
                    lane,
                    name: self.name(Waiting::Idle, out),
                    start_ns,
                    object: 0,
                    is_idle: true,
                }
            }
            // Its start was dropped, or is in the parent of a forked process.
            None => return,
        };
        let region = region_object(open.object, out);
        let (action, object, request, name) = match ending {
            Ending::Nothing => return,
            Ending::Event if end_ns - open.start_ns < BRIEF_NS => return,
            Ending::Event => (Action::Wait, events_object(open.object, out), None, open.name),
            Ending::Acquired => (Action::Lock, open.object, None, open.name),
            Ending::Barrier { round } => {
                (Action::Barrier, region, Some(round.into()), self.name(Waiting::Barrier, out))
            }
            Ending::Join => {
                (Action::Barrier, region, Some(LAST_ROUND), self.name(Waiting::Join, out))
            }
            Ending::Region { region } => {
                open.arrive(out);
                (
                    Action::Wait,
                    region_object(region.into(), out),
                    None,
                    self.name(Waiting::Idle, out),
                )
            }
        };
        add_wait(Open { name, ..open }.span(end_ns), (action, object, request), process, out);
    }

    /// A worker that ends while it is idle was told to, by a thread that may now be joining it.
    pub fn end_thread(&mut self, end_ns: i64, process: ProcessId, out: &mut Output) {
        if let Some(open) = self.open.take_if(|open| open.is_idle) {
            open.arrive(out);
            add_wait(open.span(end_ns), (Action::Wait, events_object(0, out), None), process, out);
        }
        self.finish(end_ns, process, out);
    }

    /// Nothing more will be heard of the thread.
    pub fn finish(&mut self, end_ns: i64, process: ProcessId, out: &mut Output) {
        let Some(open) = self.open.take() else { return };
        if open.is_idle {
            open.arrive(out);
        }
        let span = open.span(end_ns).flagged(Span::UNFINISHED);
        add_wait(span, (Action::Timeout, 0, None), process, out);
    }

    pub fn emit_unfinished(&self, end_ns: i64, out: &mut Spans) {
        if let Some(open) = self.open {
            out.push(open.span(end_ns).flagged(Span::UNFINISHED));
        }
    }
}

impl Open {
    fn span(self, end_ns: i64) -> Span {
        Span::new(self.lane, self.name, self.start_ns, end_ns.max(self.start_ns))
    }

    /// Only when a worker's idling is over do we know that no task of the region came after it.
    fn arrive(self, out: &mut Output) {
        if self.object != 0 {
            let (times, region) = ((self.start_ns, self.start_ns), region_object(self.object, out));
            let step = SyncStep::new(Action::Arrive, self.lane, times, region);
            out.writer.add_row(&SyncStep { request: Some(LAST_ROUND), ..step });
        }
    }
}
