//! Sends, receives and probes.

use longpole_spool::mpi::{Action, Part};

use super::call::Call;
use super::communicators::Communicator;
use super::completion;
use super::functions::Form;
use super::library::Status;
use super::requests::{self, MESSAGES, REQUESTS, Ticket};

/// `None` for `MPI_PROC_NULL`. Both libraries' wildcards are negative.
fn envelope(
    call: &Call,
    action: Action,
    to: &Communicator,
    (rank, tag): (i32, i32),
) -> Option<Part> {
    let (peer, tag) = (to.peers().at(rank), u64::try_from(tag).ok());
    (rank != call.constants.proc_null).then_some(Part {
        action,
        object: to.id,
        peer,
        tag,
        ..Part::default()
    })
}

/// From the rank at `position`, and the tag after it.
fn addressed(call: &Call, action: Action, to: &Communicator, position: usize) -> Option<Part> {
    envelope(call, action, to, (call.int(position), call.int(position + 1)))
}

/// Every call that sends has its buffer, count, datatype, destination and tag first.
fn sent(call: &Call, action: Action, to: &Communicator) -> Option<Part> {
    addressed(call, action, to, 3).map(|part| Part { sent_bytes: Some(call.bytes(1)), ..part })
}

fn record_received(call: &mut Call, from: &Communicator, status: &Status) {
    if let Some(part) = envelope(call, Action::Receive, from, (status.source, status.tag)) {
        call.record(Part { received_bytes: Some(status.bytes), ..part });
    }
}

pub fn send(call: &mut Call, action: Action, form: Form) {
    let communicator = Communicator::of(call.handle(5));
    if call.run() {
        match sent(call, action, &communicator) {
            Some(part) => requests::begin(call, part, None, form, 6),
            None => requests::begin_nothing(call, form, 6),
        }
    }
}

pub fn receive(call: &mut Call, form: Form) {
    let communicator = Communicator::of(call.handle(5));
    if form == Form::Blocking {
        if let Some(status) = call.run_for_status(6) {
            record_received(call, &communicator, &status);
        }
    } else if call.run() {
        match addressed(call, Action::Receive, &communicator, 3) {
            Some(part) => requests::begin(call, part, Some(communicator.peers()), form, 6),
            None => requests::begin_nothing(call, form, 6),
        }
    }
}

pub fn exchange(call: &mut Call, replaces: bool, form: Form) {
    let source = if replaces { 5 } else { 8 };
    let (communicator, last) = (Communicator::of(call.handle(source + 2)), source + 3);
    if form == Form::Blocking {
        let Some(status) = call.run_for_status(last) else { return };
        if let Some(part) = sent(call, Action::Send, &communicator) {
            call.record(part);
        }
        return record_received(call, &communicator, &status);
    }
    if !call.run() {
        return;
    }
    // The request stands for the receive, and MPICH leaves its status undefined.
    if let Some(part) = sent(call, Action::Send, &communicator) {
        call.record(Part { request: Some(Ticket::new(None).number), ..part });
    }
    match addressed(call, Action::Receive, &communicator, source) {
        Some(part) => requests::begin(call, part, None, form, last),
        None => requests::begin_nothing(call, form, last),
    }
}

pub fn probe(call: &mut Call, polls: bool, takes: bool) {
    let (communicator, message) = (Communicator::of(call.handle(2)), 3 + usize::from(polls));
    let status = call.run_for_status(message + usize::from(takes));
    let Some(status) = status.filter(|_| !polls || call.int_in(3, 0) != 0) else { return };
    let found = envelope(call, Action::Probe, &communicator, (status.source, status.tag));
    let Some(part) = found else { return };
    call.record(part);
    if takes {
        let ticket = Ticket::new(Some(communicator.peers()));
        ticket.file(&MESSAGES, call.handle_in(message, 0));
        call.record(Part { action: Action::Receive, request: Some(ticket.number), ..part });
    }
}

pub fn receive_probed(call: &mut Call, form: Form) {
    let ticket = Ticket::of(&MESSAGES, call.handle_in(3, 0));
    if form != Form::Blocking {
        if call.run() {
            ticket.retire();
            ticket.file(&REQUESTS, call.handle_in(4, 0));
        }
    } else if let Some(status) = call.run_for_status(4).filter(|_| ticket.number != 0) {
        ticket.retire();
        call.record(completion::ending(&ticket, Some(status)));
    }
}
