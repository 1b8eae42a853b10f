//! Pairs sends with receives. MPI keeps the order of messages that have the same envelope.

use foldhash::HashMap;
use longpole_trace::Action;

use super::is_send;
use super::operations::{Call, Operation};
use crate::dependencies::{Dependencies, LinkKind, Point};

/// No library holds back a send of at most this size until its receiver turns up.
const ALWAYS_EAGER_BYTES: u64 = 256;
/// Nor does one usually up to this size, so a call that also ended other operations is more
/// likely to have waited for those.
const USUALLY_EAGER_BYTES: u64 = 4000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Envelope {
    job: u32,
    communicator: u64,
    source: u32,
    destination: u32,
    tag: i64,
}

impl Envelope {
    fn of(operation: &Operation) -> Option<Self> {
        let (own, peer) = (operation.rank.number, operation.peer?);
        let (source, destination) =
            if is_send(operation.post.action) { (own, peer) } else { (peer, own) };
        let (job, communicator) = (operation.rank.job, operation.post.object);
        Some(Self { job, communicator, source, destination, tag: operation.tag? })
    }
}

type Operations<'a> = [&'a Operation<'a>];

pub fn link(operations: &[Operation], calls: &[Call], found: &mut Dependencies) {
    let mut linker = Linker { calls, found, pairs: Vec::new() };
    let mut channels = HashMap::default();
    let mut ordered = Vec::new();
    // For each rank that lost records, the first receive that may have taken any message.
    let mut unsure_since = HashMap::default();
    for operation in operations {
        let action = operation.post.action;
        if !is_send(action) && !matches!(action, Action::Receive | Action::Probe) {
            continue;
        }
        if let Some(envelope) = Envelope::of(operation) {
            let next = channels.len();
            ordered.push((*channels.entry(envelope).or_insert(next), operation));
        } else if operation.rank.loss.is_some() && !is_send(action) {
            let rank = (operation.rank.job, operation.rank.number);
            unsure_since.entry(rank).or_insert(operation.post.start_ns);
        } else {
            linker.unmatched(operation);
        }
    }
    ordered.sort_by_key(|&(channel, _)| channel);
    let (mut sends, mut receives, mut probes) = (Vec::new(), Vec::new(), Vec::new());
    for channel in ordered.chunk_by(|a, b| a.0 == b.0) {
        for &(_, operation) in channel {
            match operation.post.action {
                Action::Receive => receives.push(operation),
                Action::Probe => probes.push((receives.len(), operation)),
                _ => sends.push(operation),
            }
        }
        let unsure_since = receives.first().and_then(|receive| {
            unsure_since.get(&(receive.rank.job, receive.rank.number)).copied()
        });
        linker.match_channel(&sends, &receives, &probes, unsure_since.unwrap_or(i64::MAX));
        sends.clear();
        receives.clear();
        probes.clear();
    }
    linker.hold_back_senders();
}

/// How many of one rank's operations came before its first loss of records, and how many are
/// known to be its last.
fn around_loss(operations: &Operations, unsure_since_ns: i64) -> (usize, usize) {
    let Some(rank) = operations.first().map(|operation| operation.rank) else { return (0, 0) };
    let (start_ns, end_ns) = rank.loss.unwrap_or((i64::MAX, i64::MIN));
    let before = |time_ns| operations.partition_point(|each| each.post.start_ns < time_ns);
    let last = if rank.cut_short { 0 } else { operations.len() - before(end_ns) };
    (before(start_ns.min(unsure_since_ns)), last)
}

struct Linker<'a, 'b> {
    calls: &'a [Call],
    found: &'b mut Dependencies,
    /// Each send with its receive.
    pairs: Vec<(&'a Operation<'a>, &'a Operation<'a>)>,
}

impl<'a> Linker<'a, '_> {
    /// Each probe comes with the number of receives before it.
    fn match_channel(
        &mut self,
        sends: &Operations<'a>,
        receives: &Operations<'a>,
        probes: &[(usize, &Operation)],
        unsure_since_ns: i64,
    ) {
        // A job that ends well receives all that it sends, so after a loss we count from the end.
        let (sent, received) =
            (around_loss(sends, i64::MAX), around_loss(receives, unsure_since_ns));
        let first = sent.0.min(received.0);
        let last = sent.1.min(received.1).min(sends.len().min(receives.len()) - first);
        let send_of = |receive: usize| match receives.len() - receive {
            _ if receive < first => Some(sends[receive]),
            from_end @ 1.. if from_end <= last => Some(sends[sends.len() - from_end]),
            _ => None,
        };
        for (index, &receive) in receives.iter().enumerate() {
            match send_of(index) {
                Some(send) => {
                    self.deliver(send, receive);
                    self.pairs.push((send, receive));
                }
                None => self.unmatched(receive),
            }
        }
        for &(index, probe) in probes {
            let never_received =
                sends.get(index).filter(|_| index < sent.0 && probe.rank.loss.is_none());
            match send_of(index).or(never_received.copied()) {
                Some(send) => self.deliver(send, probe),
                None => self.unmatched(probe),
            }
        }
        sends[first..sends.len() - last].iter().for_each(|send| self.unmatched(send));
    }

    fn deliver(&mut self, send: &Operation, receive: &Operation) {
        if let Some(call) = receive.ending(self.calls) {
            self.found.link(LinkKind::Message, send.entry(), call.waits());
        }
    }

    fn unmatched(&mut self, operation: &Operation) {
        let (action, call) = (operation.post.action, operation.ending(self.calls));
        if let Some(call) = call.filter(|_| action != Action::BufferedSend) {
            call.waits();
        }
        if is_send(action) {
            self.found.count_problem("MPI messages whose receive is not in the trace", 1);
        } else if action == Action::Receive && call.is_some() {
            self.found.count_problem("MPI messages whose send is not in the trace", 1);
        }
    }

    /// Links each send that had to wait to what its receiver did.
    fn hold_back_senders(&mut self) {
        let route = |send: &Operation| (send.rank.job, send.rank.number, send.peer);
        let mut largest_eager = HashMap::<_, u64>::default();
        for (send, receive) in &self.pairs {
            let call = send.ending(self.calls).filter(|_| send.post.action == Action::Send);
            if call.is_some_and(|call| call.wait.end_ns < receive.post.start_ns) {
                let largest = largest_eager.entry(route(send)).or_default();
                *largest = send.post.bytes.unwrap_or(0).max(*largest);
            }
        }
        for (send, receive) in &self.pairs {
            let Some(call) = send.ending(self.calls) else { continue };
            if send.post.action == Action::SynchronousSend {
                self.found.link(LinkKind::Message, receive.entry(), call.waits());
            } else {
                let eager =
                    if call.operations > 1 { USUALLY_EAGER_BYTES } else { ALWAYS_EAGER_BYTES };
                let eager = largest_eager.get(&route(send)).map_or(eager, |&seen| seen.max(eager));
                if send.post.action == Action::BufferedSend || send.post.bytes <= Some(eager) {
                    continue;
                }
                if call.holds(receive.post.start_ns) {
                    let how = "from a large send that returned only after its receive was posted";
                    self.found.infer(LinkKind::Message, receive.entry(), call.waits(), how);
                }
            }
            // Most libraries move a message only while its receiver is inside one of their calls.
            let receiving = receive.ending(self.calls).map(|call| call.wait);
            if let Some(wait) = receiving
                .filter(|wait| wait.start_ns > receive.post.start_ns && call.holds(wait.start_ns))
            {
                let how = "from a send that returned only after its receiver began to wait";
                let from = Point::Moment(wait.lane, wait.start_ns);
                self.found.infer(LinkKind::Message, from, call.waits(), how);
            }
        }
    }
}
