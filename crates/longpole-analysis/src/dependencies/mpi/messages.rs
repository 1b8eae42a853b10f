//! Pairs sends with receives. MPI keeps the order of messages that have the same envelope.

use foldhash::{HashMap, HashSet};
use longpole_trace::Action;

use super::is_send;
use super::jobs::Rank;
use super::operations::Operation;
use super::senders::Senders;
use crate::dependencies::{Dependencies, LinkKind};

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
            if is_send(operation.action) { (own, peer) } else { (peer, own) };
        let (job, communicator) = (operation.rank.job, operation.communicator);
        Some(Self { job, communicator, source, destination, tag: operation.tag? })
    }
}

type Operations<'a> = [&'a Operation<'a>];

pub struct Messages {
    /// By each rank's job and number, whether it lost records. Its messages are then paired at the end.
    are_lossy: HashMap<(u32, u32), bool>,
    pub senders: Senders,
}

impl Messages {
    pub fn new(ranks: &[Option<Rank>]) -> Self {
        let is_lossy = |rank: &Rank| ((rank.job, rank.number), rank.loss.is_some());
        Self {
            are_lossy: ranks.iter().flatten().map(is_lossy).collect(),
            senders: Senders::default(),
        }
    }

    /// Links those whose both sides have come and ended, or all if these are the last.
    pub fn link(&mut self, operations: &[Operation], is_last: bool, found: &mut Dependencies) {
        let mut linker = Linker { found, senders: &mut self.senders };
        let (mut channels, mut ordered) = (HashMap::default(), Vec::new());
        // For each rank that lost records, the first receive that may have taken any message.
        let mut unsure_since = HashMap::default();
        // A receive whose message is not known yet holds back the later ones of its communicator.
        let mut undecided = HashSet::default();
        for operation in operations {
            let (is_send, rank) =
                (is_send(operation.action), (operation.rank.job, operation.rank.number));
            let is_receive = matches!(operation.action, Action::Receive | Action::Probe);
            if !is_send && (!is_receive || undecided.contains(&(rank, operation.communicator))) {
                continue;
            }
            if let Some(envelope) = Envelope::of(operation) {
                let next = channels.len();
                ordered.push((*channels.entry(envelope).or_insert(next), operation));
            } else if operation.rank.loss.is_some() && is_receive {
                unsure_since.entry(rank).or_insert(operation.start_ns);
            } else if is_last || !operation.is_open() {
                linker.unmatched(operation);
            } else if is_receive {
                undecided.insert((rank, operation.communicator));
            }
        }
        ordered.sort_by_key(|&(channel, _)| channel);
        let mut channel = Channel::default();
        for operations in ordered.chunk_by(|a, b| a.0 == b.0) {
            channel.fill(operations.iter().map(|&(_, operation)| operation));
            let Operation { rank, peer, .. } = operations[0].1;
            match peer.and_then(|peer| self.are_lossy.get(&(rank.job, peer))) {
                _ if is_last => {}
                Some(&is_lossy) => channel.keep_settled(is_lossy || rank.loss.is_some()),
                // The other side is not in the trace.
                None => {
                    let ended = operations.iter().filter(|(_, operation)| !operation.is_open());
                    ended.for_each(|(_, operation)| linker.unmatched(operation));
                    continue;
                }
            }
            let unsure_since = channel.receives.first().and_then(|receive| {
                unsure_since.get(&(receive.rank.job, receive.rank.number)).copied()
            });
            linker.match_channel(&channel, unsure_since.unwrap_or(i64::MAX));
        }
    }
}

/// The operations with one envelope, in order.
#[derive(Default)]
struct Channel<'a> {
    sends: Vec<&'a Operation<'a>>,
    receives: Vec<&'a Operation<'a>>,
    /// Each with the number of receives before it.
    probes: Vec<(usize, &'a Operation<'a>)>,
}

impl<'a> Channel<'a> {
    fn fill(&mut self, operations: impl Iterator<Item = &'a Operation<'a>>) {
        self.truncate(0);
        for operation in operations {
            match operation.action {
                Action::Receive => self.receives.push(operation),
                Action::Probe => self.probes.push((self.receives.len(), operation)),
                _ => self.sends.push(operation),
            }
        }
    }

    /// Leaves the messages that nothing which is still to come can change.
    fn keep_settled(&mut self, is_lossy: bool) {
        let pairs = self.sends.iter().zip(&self.receives).filter(|_| !is_lossy);
        self.truncate(
            pairs.take_while(|(send, receive)| !send.is_open() && !receive.is_open()).count(),
        );
    }

    fn truncate(&mut self, messages: usize) {
        self.sends.truncate(messages);
        self.receives.truncate(messages);
        self.probes.retain(|&(message, _)| message < messages);
    }
}

/// How many of one rank's operations came before its first loss of records, and how many are
/// known to be its last.
fn around_loss(operations: &Operations, unsure_since_ns: i64) -> (usize, usize) {
    let Some(rank) = operations.first().map(|operation| operation.rank) else { return (0, 0) };
    let (start_ns, end_ns) = rank.loss.unwrap_or((i64::MAX, i64::MIN));
    let before = |time_ns| operations.partition_point(|each| each.start_ns < time_ns);
    let last = if rank.cut_short { 0 } else { operations.len() - before(end_ns) };
    (before(start_ns.min(unsure_since_ns)), last)
}

struct Linker<'a> {
    found: &'a mut Dependencies,
    senders: &'a mut Senders,
}

impl Linker<'_> {
    fn match_channel(
        &mut self,
        Channel { sends, receives, probes }: &Channel,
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
                    self.senders.add(send, receive, self.found);
                    send.is_done.set(true);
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
        receive.is_done.set(true);
        if let Some(call) = &receive.ending {
            call.link(LinkKind::Message, send.entry(), self.found);
        }
    }

    fn unmatched(&mut self, operation: &Operation) {
        operation.is_done.set(true);
        let (action, call) = (operation.action, operation.ending.as_deref());
        if let Some(call) = call.filter(|_| action != Action::BufferedSend) {
            call.waits(self.found);
        }
        if is_send(action) {
            self.found.count_problem("MPI messages whose receive is not in the trace", 1);
        } else if action == Action::Receive && call.is_some() {
            self.found.count_problem("MPI messages whose send is not in the trace", 1);
        }
    }
}
