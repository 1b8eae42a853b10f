//! Turns a thread's MPI calls into spans and steps.

use std::sync::{Arc, LazyLock};

use longpole_spool::message::Message;
use longpole_spool::mpi::{self, Part};
use longpole_trace::{
    Action, Argument, Detail, Domain, LaneId, NameId, ProcessId, Span, Spans, SyncStep, Value,
};
use serde::{Deserialize, Serialize};

use super::Output;

#[derive(Serialize, Deserialize)]
struct OpenCall {
    lane: LaneId,
    name: NameId,
    start_ns: i64,
    detail: Detail,
    /// How many messages `detail` describes.
    messages: u32,
    /// For a loop of polls, when the latest that we know of ended, and how many there were by then.
    polled: Option<(i64, u64)>,
}

/// Calls within an MPI call are not recorded, so a thread has at most one open.
#[derive(Default, Serialize, Deserialize)]
pub struct MpiCalls {
    open: Option<OpenCall>,
    /// The open call's, still without their end.
    steps: Vec<SyncStep>,
    latest_start_ns: i64,
}

impl MpiCalls {
    pub fn apply(
        &mut self,
        message: Message,
        time_ns: i64,
        (process, lane): (ProcessId, LaneId),
        out: &mut Output,
    ) {
        match message {
            Message::MpiEnter { name, follows_loss, .. } => {
                // A loss, or a switch of fibers, has taken its end.
                self.abandon(if follows_loss { 0 } else { time_ns }, process, out);
                if follows_loss {
                    let times = (self.latest_start_ns.min(time_ns), time_ns);
                    out.writer.add_row(&SyncStep::new(Action::Lost, lane, times, 0));
                }
                let (name, detail) = (out.index.name(Domain::MpiApi, b"", name), Detail::default());
                self.open = Some(OpenCall {
                    lane,
                    name,
                    start_ns: time_ns,
                    detail,
                    messages: 0,
                    polled: None,
                });
                self.latest_start_ns = time_ns;
            }
            Message::MpiPart { part } => {
                if part.action == mpi::Action::Rank {
                    out.index.catalog.processes.edit(process).rank = part.peer;
                }
                if let Some(call) = &mut self.open {
                    call.describe(&part);
                    self.steps.push(call.step(&part));
                }
            }
            Message::MpiPolled { calls, .. } => {
                if let Some(call) = &mut self.open {
                    call.polled = Some((time_ns, calls));
                }
            }
            Message::MpiLeave { result: None, .. } => self.cut_off(time_ns, process, out),
            Message::MpiLeave { result: Some(result), calls, .. } => {
                if let Some(call) = &mut self.open {
                    call.set_outcome(result, calls);
                }
                self.close(time_ns, 0, process, out);
            }
            _ => {}
        }
    }

    /// Ends the open call, whose return was not seen.
    pub fn abandon(&mut self, end_ns: i64, process: ProcessId, out: &mut Output) {
        if let Some(call) = self.open.as_mut().filter(|_| self.steps.is_empty())
            && let Some((polled_ns, calls)) = call.polled
        {
            call.set_outcome(0, calls);
            self.steps.push(call.step(&Part { action: mpi::Action::Test, ..Part::default() }));
            return self.close(polled_ns, 0, process, out);
        }
        self.cut_off(end_ns, process, out);
    }

    fn cut_off(&mut self, end_ns: i64, process: ProcessId, out: &mut Output) {
        if let Some(call) = self.open.as_ref().filter(|_| self.steps.is_empty()) {
            self.steps.push(call.step(&Part::default()));
        }
        self.close(end_ns, Span::UNFINISHED, process, out);
    }

    fn close(&mut self, end_ns: i64, flags: u16, process: ProcessId, out: &mut Output) {
        let Some(call) = self.open.take() else { return };
        let span = call.span(end_ns).flagged(flags);
        out.writer.spans(process).push_with(span, Some(call.detail));
        for step in self.steps.drain(..) {
            out.writer.add_row(&SyncStep { end_ns: span.end_ns, ..step });
        }
    }

    pub fn emit_unfinished(&self, end_ns: i64, out: &mut Spans) {
        if let Some(call) = &self.open {
            let end_ns = call.polled.map_or(end_ns, |(polled_ns, _)| polled_ns);
            out.push(call.span(end_ns).flagged(Span::UNFINISHED));
        }
    }
}

impl OpenCall {
    fn span(&self, end_ns: i64) -> Span {
        Span::new(self.lane, self.name, self.start_ns, end_ns.max(self.start_ns))
    }

    fn set_outcome(&mut self, result: i32, calls: u64) {
        self.detail.result = Some(result.into());
        if calls > 1 {
            self.add_argument("calls".into(), calls);
        }
    }

    fn step(&self, part: &Part) -> SyncStep {
        let times = (self.start_ns, self.start_ns);
        SyncStep {
            name: Some(self.name),
            request: part.request,
            peer: part.peer,
            tag: part.tag.map(u64::cast_signed),
            bytes: sum([part.sent_bytes, part.received_bytes]),
            members: part.members,
            ..SyncStep::new(action(part.action), self.lane, times, part.object)
        }
    }

    /// A call's second message has `peer.2`, `tag.2` and so on, as from an OTF2 file.
    fn describe(&mut self, part: &Part) {
        static NAMES: LazyLock<[Arc<str>; 5]> = LazyLock::new(|| {
            ["peer", "root", "tag", "sent_bytes", "received_bytes"].map(Arc::from)
        });
        let peer = part.peer.map(u64::from);
        let (peer, root, tag) = match part.action {
            mpi::Action::Rank | mpi::Action::CollectFrom => return,
            mpi::Action::Scan => (None, None, None),
            _ if part.members.is_some() => (None, peer, None),
            _ => (peer, None, part.tag),
        };
        let values = [peer, root, tag, part.sent_bytes, part.received_bytes];
        self.messages = self.messages.saturating_add((values != [None; 5]).into());
        for (name, value) in NAMES.iter().zip(values) {
            match (value, self.messages) {
                (None, _) => {}
                (Some(value), 1) => self.add_argument(name.clone(), value),
                (Some(value), nth) => self.add_argument(format!("{name}.{nth}").into(), value),
            }
        }
        self.detail.bytes = sum([self.detail.bytes, part.sent_bytes, part.received_bytes]);
    }

    fn add_argument(&mut self, name: Arc<str>, value: u64) {
        let argument = Argument { name, declared_type: None, value: Value::Uint(value) };
        self.detail.arguments.get_or_insert_default().push(argument);
    }
}

fn sum<const N: usize>(bytes: [Option<u64>; N]) -> Option<u64> {
    bytes.into_iter().flatten().reduce(u64::saturating_add)
}

fn action(recorded: mpi::Action) -> Action {
    match recorded {
        mpi::Action::Rank => Action::Rank,
        mpi::Action::Send => Action::Send,
        mpi::Action::SynchronousSend => Action::SynchronousSend,
        mpi::Action::BufferedSend => Action::BufferedSend,
        mpi::Action::Receive => Action::Receive,
        mpi::Action::Probe => Action::Probe,
        mpi::Action::Complete => Action::Complete,
        mpi::Action::Cancel => Action::Cancel,
        mpi::Action::Test => Action::Test,
        mpi::Action::Collective => Action::Collective,
        mpi::Action::Contribute => Action::Contribute,
        mpi::Action::Collect => Action::Collect,
        mpi::Action::Attend => Action::Attend,
        mpi::Action::Meet => Action::Meet,
        mpi::Action::Scan => Action::Scan,
        mpi::Action::CollectFrom => Action::CollectFrom,
    }
}
