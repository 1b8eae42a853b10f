//! Works out from a collective's arguments what this rank gave and what it needed.
//!
//! A rank that gets no bytes from another may return before that one enters. Arguments that the
//! standard calls insignificant may hold anything, and are not looked at.

use longpole_spool::mpi::{Action, Part};

use super::call::Call;
use super::communicators::{self, Communicator, Ranks};
use super::functions::{Amounts, Collective, Form};
use super::requests;
use super::table::mix;

/// A rank that needs more others than this, but not all, has its links inferred from the times.
const MOST_NAMED_SOURCES: usize = 64;

/// The positions of the arguments that describe a buffer, after its address.
#[derive(Clone, Copy)]
struct Buffer {
    amounts: Amounts,
    count: usize,
    datatype: usize,
}

impl Buffer {
    fn at(address: usize, amounts: Amounts) -> Self {
        let datatype = address + if amounts == Amounts::Equal { 2 } else { 3 };
        Self { amounts, count: address + 1, datatype }
    }

    fn count(self, call: &Call, block: usize) -> u64 {
        match self.amounts {
            Amounts::Equal => call.count(self.count),
            _ => call.count_in(self.count, block),
        }
    }

    fn block(self, call: &Call, block: usize) -> u64 {
        let datatype = match self.amounts {
            Amounts::CountsAndTypes => call.handle_in(self.datatype, block),
            _ => call.handle(self.datatype),
        };
        call.library.bytes(self.count(call, block), datatype)
    }

    fn total(self, call: &Call, blocks: usize) -> u64 {
        let sum = |each: &dyn Fn(usize) -> u64| (0..blocks).map(each).fold(0, u64::saturating_add);
        let count = match self.amounts {
            Amounts::Equal => call.count(self.count).saturating_mul(blocks as u64),
            Amounts::Counts => sum(&|block| self.count(call, block)),
            Amounts::CountsAndTypes => return sum(&|block| self.block(call, block)),
        };
        call.library.bytes(count, call.handle(self.datatype))
    }
}

/// The position of the communicator, which comes last.
fn communicator_position(kind: Collective) -> usize {
    let more = |amounts| usize::from(amounts != Amounts::Equal);
    match kind {
        Collective::Barrier => 0,
        Collective::Broadcast => 4,
        Collective::AllReduce | Collective::ReduceScatter(_) | Collective::Scan { .. } => 5,
        Collective::Reduce => 6,
        Collective::AllGather { amounts, .. } => 6 + more(amounts),
        Collective::AllToAll { amounts, .. } => 6 + 2 * more(amounts),
        Collective::Gather(amounts) | Collective::Scatter(amounts) => 7 + more(amounts),
    }
}

fn role(gives: bool, needs: bool) -> Action {
    match (gives, needs) {
        (true, true) => Action::Collective,
        (true, false) => Action::Contribute,
        (false, true) => Action::Collect,
        (false, false) => Action::Attend,
    }
}

struct Share {
    action: Action,
    sent: u64,
    received: u64,
    peer: Option<u32>,
    /// Where it needs only some ranks: the buffer that says which, and whose its blocks are.
    sources: Option<(Buffer, Option<&'static Ranks>)>,
}

impl Share {
    fn of(sent: u64, received: u64) -> Self {
        Self { action: role(sent > 0, received > 0), sent, received, peer: None, sources: None }
    }
}

pub fn collective(call: &mut Call, kind: Collective, form: Form) {
    let position = communicator_position(kind);
    let (handle, communicator) = (call.handle(position), Communicator::of(call.handle(position)));
    if !call.run() {
        return;
    }
    let request = position + if form == Form::Persistent { 2 } else { 1 };
    if communicator.id == 0 {
        return requests::begin(
            call,
            communicators::next_round(0, Action::Attend),
            None,
            form,
            request,
        );
    }
    let mut share = share(call, kind, &communicator, position);
    if form == Form::Persistent && share.sources.take().is_some() {
        share.action = Action::Meet;
    }
    let mut part = Part { peer: share.peer, ..communicators::next_round(handle, share.action) };
    if kind != Collective::Barrier {
        (part.sent_bytes, part.received_bytes) = (Some(share.sent), Some(share.received));
    }
    // Ranks may start their persistent collectives in any order, so each counts its own rounds.
    if form == Form::Persistent {
        (part.object, part.tag) = (mix(!part.object, part.tag.unwrap_or(0)), Some(0));
    }
    requests::begin(call, part, None, form, request);
    let Some((buffer, owners)) = share.sources else { return };
    for block in 0..owners.unwrap_or(communicator.peers()).list.len() {
        let rank = owners.map_or(block as i32, |owners| owners.list[block]);
        let peer = communicator.peers().at(rank).filter(|_| rank != communicator.rank as i32);
        if peer.is_some() && buffer.block(call, block) > 0 {
            let (action, object, tag) = (Action::CollectFrom, part.object, part.tag);
            call.record(Part { action, object, tag, peer, ..Part::default() });
        }
    }
}

fn share(call: &Call, kind: Collective, communicator: &Communicator, position: usize) -> Share {
    let (own, peers) = (communicator.rank as usize, communicator.peers().list.len());
    let share = match kind {
        Collective::Broadcast
        | Collective::Reduce
        | Collective::Gather(_)
        | Collective::Scatter(_) => {
            return rooted(call, kind, communicator, call.int(position - 1));
        }
        Collective::Barrier => Share { action: Action::Collective, ..Share::of(0, 0) },
        Collective::AllReduce => {
            let bytes = call.bytes(2);
            Share::of(bytes, bytes)
        }
        Collective::ReduceScatter(amounts) => {
            let buffer = Buffer { amounts, count: 2, datatype: 3 };
            Share::of(buffer.total(call, communicator.size as usize), buffer.block(call, own))
        }
        Collective::Scan { exclusive } => {
            let bytes = call.bytes(2);
            let received = if exclusive && own == 0 { 0 } else { bytes };
            let action = if bytes > 0 { Action::Scan } else { Action::Attend };
            Share {
                action,
                peer: communicator.peers().at(own as i32 - 1),
                ..Share::of(bytes, received)
            }
        }
        Collective::AllGather { amounts, neighbours: true } => {
            among_neighbours(call, position, None, Buffer::at(3, amounts))
        }
        Collective::AllToAll { amounts, neighbours: true } => {
            let from = Buffer::at(0, amounts);
            among_neighbours(call, position, Some(from), Buffer::at(from.datatype + 1, amounts))
        }
        Collective::AllGather { amounts, .. } => {
            let into = Buffer::at(3, amounts);
            let sent = if call.is_in_place(0) { into.block(call, own) } else { call.bytes(1) };
            Share::of(sent, into.total(call, peers))
        }
        Collective::AllToAll { amounts, .. } => all_to_all(call, amounts, own, peers),
    };
    // Each side of an intercommunicator needs only the other.
    let meets = communicator.is_inter && share.action != Action::Attend;
    if meets { Share { action: Action::Meet, sources: None, ..share } } else { share }
}

fn rooted(call: &Call, kind: Collective, communicator: &Communicator, root: i32) -> Share {
    let (own, peers) = (communicator.rank as usize, communicator.peers());
    let is_root = root == if communicator.is_inter { call.constants.root } else { own as i32 };
    // An intercommunicator's root has no block, and the rest of its group has no part.
    let has_block = root >= 0;
    // Bytes in the root's buffer, and in this rank's block.
    let (whole, block) = match kind {
        Collective::Gather(amounts) | Collective::Scatter(amounts) => {
            let whole =
                Buffer::at(if kind == Collective::Gather(amounts) { 3 } else { 0 }, amounts);
            let address = if kind == Collective::Gather(amounts) { 0 } else { whole.datatype + 1 };
            let block = match has_block {
                true if is_root && call.is_in_place(address) => whole.block(call, own),
                true => call.bytes(address + 1),
                false => 0,
            };
            (if is_root { whole.total(call, peers.list.len()) } else { 0 }, block)
        }
        _ if !is_root && !has_block => (0, 0),
        Collective::Broadcast if is_root => (call.bytes(1), 0),
        Collective::Broadcast => (0, call.bytes(1)),
        _ => {
            let bytes = call.bytes(2);
            (if is_root { bytes } else { 0 }, if has_block { bytes } else { 0 })
        }
    };
    let spreads = matches!(kind, Collective::Broadcast | Collective::Scatter(_));
    let (sent, received) = if spreads { (whole, block) } else { (block, whole) };
    let action = role(sent > 0 && is_root == spreads, received > 0 && is_root != spreads);
    Share { action, sent, received, peer: peers.at(root), sources: None }
}

fn all_to_all(call: &Call, amounts: Amounts, own: usize, peers: usize) -> Share {
    let from = Buffer::at(0, amounts);
    let into = Buffer::at(from.datatype + 1, amounts);
    let received = into.total(call, peers);
    let sent = if call.is_in_place(0) { received } else { from.total(call, peers) };
    let share = Share::of(sent, received);
    if amounts == Amounts::Equal || received == 0 {
        return share;
    }
    let sources = (0..peers).filter(|&rank| rank != own && into.count(call, rank) > 0).count();
    match sources {
        _ if sources + 1 == peers => share,
        ..=MOST_NAMED_SOURCES => {
            Share { action: role(sent > 0, false), sources: Some((into, None)), ..share }
        }
        _ => Share { action: Action::Meet, ..share },
    }
}

/// With no buffer to send from, all neighbours get the same block.
fn among_neighbours(call: &Call, position: usize, from: Option<Buffer>, into: Buffer) -> Share {
    let [sources, destinations] = communicators::neighbours(call.library, call.handle(position));
    let total = |buffer: Buffer, owners: &Ranks| {
        let present = (0..owners.list.len()).filter(|&block| owners.list[block] >= 0);
        present.map(|block| buffer.block(call, block)).fold(0, u64::saturating_add)
    };
    let sent = match from {
        Some(from) => total(from, destinations),
        None if destinations.list.is_empty() => 0,
        None => call.bytes(1),
    };
    let share = Share::of(sent, total(into, sources));
    Share { action: Action::Attend, sources: Some((into, Some(sources))), ..share }
}
