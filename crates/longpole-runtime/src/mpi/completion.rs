//! `MPI_Wait`, `MPI_Test` and their kin.

use std::cell::Cell;

use longpole_spool::mpi::{Action, Part};

use super::call::Call;
use super::functions::Which;
use super::library::{Status, StatusRoom};
use super::requests::{REQUESTS, Ticket};
use crate::sys::Mapping;

/// The room for up to this many requests is on the stack.
const FEW: usize = 8;

/// A thread's room for more. It is kept, since such a call comes again.
pub struct Scratch {
    address: Cell<usize>,
    requests: Cell<usize>,
}

impl Scratch {
    const BYTES_PER_REQUEST: usize = size_of::<Ticket>() + size_of::<StatusRoom>();

    /// The room must be given up before the thread asks again.
    fn room(&self, requests: usize) -> Option<(*mut Ticket, *mut StatusRoom)> {
        if requests > self.requests.get() {
            let larger = requests.next_power_of_two();
            let new = Mapping::anonymous(larger * Self::BYTES_PER_REQUEST).ok()?.leak();
            let length = self.requests.replace(larger) * Self::BYTES_PER_REQUEST;
            let address = self.address.replace(new);
            drop((length > 0).then(|| Mapping { address, length }));
        }
        let statuses = self.address.get() + self.requests.get() * size_of::<Ticket>();
        Some((self.address.get() as *mut Ticket, statuses as *mut StatusRoom))
    }
}

pub fn complete(call: &mut Call, which: Which, polls: bool, scratch: &Scratch) {
    let is_one = matches!(which, Which::One | Which::OneKept);
    let count = if is_one { 1 } else { call.int(0).max(0) as usize };
    if count <= FEW {
        let (mut tickets, mut statuses) = ([Ticket::default(); FEW], [StatusRoom::default(); FEW]);
        follow(call, which, polls, &mut tickets[..count], statuses.as_mut_ptr());
    } else if let Some((tickets, statuses)) = scratch.room(count) {
        // SAFETY: the room holds zeroes or earlier tickets, and nested calls do not come here.
        let tickets = unsafe { std::slice::from_raw_parts_mut(tickets, count) };
        follow(call, which, polls, tickets, statuses);
    } else {
        call.run();
    }
    if !polls && !call.has_parts() {
        call.record(Part::default());
    }
}

fn follow(
    call: &mut Call,
    which: Which,
    polls: bool,
    tickets: &mut [Ticket],
    room: *mut StatusRoom,
) {
    // The positions of what follows the requests, which for a test includes a flag.
    let (flag, statuses) = match which {
        Which::One | Which::OneKept => (polls.then_some(1), 1 + usize::from(polls)),
        Which::All => (polls.then_some(2), 2 + usize::from(polls)),
        Which::Any => (polls.then_some(3), 3 + usize::from(polls)),
        Which::Some => (None, 4),
    };
    for (index, ticket) in tickets.iter_mut().enumerate() {
        let handle = match which {
            Which::OneKept => call.handle(0),
            Which::One => call.handle_in(0, 0),
            _ => call.handle_in(1, index),
        };
        *ticket = Ticket::of(&REQUESTS, handle);
    }
    let mut has_statuses = call.arguments[statuses] != call.constants.status_ignore;
    if !has_statuses && tickets.iter().any(Ticket::has_status) {
        (call.arguments[statuses], has_statuses) = (room as usize, true);
    }
    let library = call.library;
    let errors_in_statuses = !call.run()
        && has_statuses
        && library.error_class(call.result) == call.constants.error_in_status;
    if !(errors_in_statuses || library.has_received(call.result))
        || flag.is_some_and(|flag| call.int_in(flag, 0) == 0)
    {
        return;
    }
    let ended = match which {
        Which::All => tickets.len(),
        Which::Some => call.int_in(2, 0).max(0) as usize,
        _ => 1,
    };
    for nth in 0..ended {
        let index = match which {
            Which::Any => call.int_in(2, 0) as usize,
            Which::Some => call.int_in(3, nth) as usize,
            _ => nth,
        };
        let Some(ticket) = tickets.get(index).filter(|ticket| ticket.number != 0) else { continue };
        if errors_in_statuses && !library.has_received(call.status(statuses, nth).error) {
            continue;
        }
        let status = (has_statuses && ticket.has_status()).then(|| call.status(statuses, nth));
        ticket.retire();
        call.record(ending(ticket, status));
    }
}

pub fn ending(ticket: &Ticket, status: Option<Status>) -> Part {
    let part = Part { action: Action::Complete, request: Some(ticket.number), ..Part::default() };
    match (status, ticket.senders) {
        (Some(status), _) if status.cancelled => Part { action: Action::Cancel, ..part },
        (Some(status), Some(senders)) => Part {
            peer: senders.at(status.source),
            tag: u64::try_from(status.tag).ok(),
            received_bytes: Some(status.bytes),
            ..part
        },
        _ => part,
    }
}
