//! Turns the calls in which a thread waited, or woke others, into steps and spans.

use longpole_spool::waits::{self, Entry, Step};
use longpole_trace::{Action, LaneId, NameId, ProcessId, Span, Spans, SyncStep};
use serde::{Deserialize, Serialize};

use super::Output;

const _: () = assert!(waits::SHARED == SyncStep::SHARED);

/// The call that the thread was in when we last looked.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct OpenCall {
    /// As in the spool.
    summary: u32,
    start: u64,
    object: u64,
    name: NameId,
    start_ns: i64,
}

impl OpenCall {
    fn entry(&self) -> Option<Entry> {
        Entry::from_summary(self.summary, self.start, self.object)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Waits {
    open: Option<OpenCall>,
    last_end_ns: i64,
}

impl Waits {
    /// Returns whether it differs from the last one.
    pub fn set_open(&mut self, entry: Option<Entry>, out: &mut Output) -> bool {
        if self.open.and_then(|open| open.entry()) == entry {
            return false;
        }
        self.open = entry.map(|entry| OpenCall {
            summary: entry.summary(),
            start: entry.start,
            object: entry.object,
            name: out.index.libc_call(entry.call),
            start_ns: out.clock.ns(entry.start),
        });
        true
    }

    pub fn add(
        &mut self,
        entry: Entry,
        end_ns: i64,
        (process, lane): (ProcessId, LaneId),
        out: &mut Output,
    ) {
        self.open.take_if(|open| open.start == entry.start);
        let (name, start_ns) =
            (out.index.libc_call(entry.call), out.clock.ns(entry.start).min(end_ns));
        add_step(entry, lane, name, (start_ns, end_ns), out);
        if entry.has_span {
            out.writer.spans(process).push(self.span(lane, name, start_ns, end_ns));
            self.last_end_ns = end_ns;
        }
    }

    fn span(&self, lane: LaneId, name: NameId, start_ns: i64, end_ns: i64) -> Span {
        // A signal handler has waited inside this call.
        let flags = if start_ns < self.last_end_ns { Span::UNNESTED } else { 0 };
        Span::new(lane, name, start_ns, end_ns.max(start_ns)).flagged(flags)
    }

    pub fn emit_unfinished(&self, lane: LaneId, end_ns: i64, out: &mut Spans) {
        if let Some(open) = self.open
            && open.entry().is_some_and(|entry| entry.has_span)
        {
            out.push(self.span(lane, open.name, open.start_ns, end_ns).flagged(Span::UNFINISHED));
        }
    }

    /// A call that never returned may still have woken somebody, who then ended the process.
    pub fn finish(&self, lane: LaneId, out: &mut Output) {
        if let Some(open) = self.open
            && let Some(entry) = open.entry()
        {
            add_step(entry, lane, open.name, (open.start_ns, open.start_ns), out);
        }
    }
}

fn add_step(entry: Entry, lane: LaneId, name: NameId, times: (i64, i64), out: &mut Output) {
    let action = match entry.step {
        Step::None => return,
        Step::Spawn => Action::Spawn,
        Step::Begin => Action::Begin,
        Step::End => Action::End,
        Step::Join => Action::Join,
        Step::Fork => Action::Fork,
        Step::Exit => Action::Exit,
        Step::Reap => Action::Reap,
        Step::Lock => Action::Lock,
        Step::Unlock => Action::Unlock,
        Step::Wait => Action::Wait,
        Step::Signal => Action::Signal,
        Step::Barrier => Action::Barrier,
        Step::Timeout => Action::Timeout,
        Step::Sleep => Action::Sleep,
        Step::Poll => Action::Poll,
        Step::Write => Action::Write,
    };
    if let (Action::Fork, Ok(pid @ 1..)) = (action, i32::try_from(entry.object)) {
        out.note_child(pid.cast_unsigned());
    }
    let step = SyncStep::new(action, lane, times, entry.object);
    out.writer.add_row(&SyncStep { name: Some(name), ..step });
}
