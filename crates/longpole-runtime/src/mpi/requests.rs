//! Gives each non-blocking operation a number of its own, since handles are reused at once.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use longpole_spool::mpi::Part;

use super::call::Call;
use super::communicators::{Ranks, SharedRanks};
use super::functions::Form;
use super::library::Handle;
use super::table::{Table, Zeroed};

/// Libraries give one handle to all operations that end at once, so threads may race here.
pub struct Request {
    /// Of the operation that is under way, or zero.
    number: AtomicU64,
    /// Set for a receive.
    senders: SharedRanks,
    may_be_cancelled: AtomicBool,
    is_persistent: AtomicBool,
    /// What starting it does. Means nothing unless it is persistent.
    plan: Cell<std::mem::MaybeUninit<Part>>,
}

// SAFETY: zeroes are numbers, false and null.
unsafe impl Zeroed for Request {}
// SAFETY: a persistent request has a handle of its own, which one thread uses at a time.
unsafe impl Sync for Request {}

pub static REQUESTS: Table<Request> = Table::new();
/// The messages that `MPI_Mprobe` has taken. Their handles may equal those of requests.
pub static MESSAGES: Table<Request> = Table::new();

/// What a handle meant before the call that may free it. All zeroes is a handle that meant nothing.
#[derive(Clone, Copy, Default)]
pub struct Ticket {
    pub number: u64,
    pub senders: Option<&'static Ranks>,
    request: Option<&'static Request>,
}

impl Ticket {
    #[inline]
    pub fn of(table: &'static Table<Request>, handle: Handle) -> Self {
        let Some(request) = table.get(handle as u64) else { return Self::default() };
        match request.number.load(Relaxed) {
            0 => Self::default(),
            number => Self { number, senders: request.senders.get(), request: Some(request) },
        }
    }

    pub fn new(senders: Option<&'static Ranks>) -> Self {
        static LATEST: AtomicU64 = AtomicU64::new(0);
        Self { number: LATEST.fetch_add(1, Relaxed) + 1, senders, request: None }
    }

    pub fn file(self, table: &'static Table<Request>, handle: Handle) -> Option<&'static Request> {
        let request = table.get_or_add(handle as u64)?;
        request.number.store(self.number, Relaxed);
        request.senders.set(self.senders);
        request.may_be_cancelled.store(false, Relaxed);
        request.is_persistent.store(false, Relaxed);
        Some(request)
    }

    /// Other operations leave their status undefined.
    pub fn has_status(&self) -> bool {
        self.senders.is_some()
            || self.request.is_some_and(|request| request.may_be_cancelled.load(Relaxed))
    }

    /// Unless another thread has been given the handle meanwhile.
    pub fn retire(&self) {
        if let Some(request) = self.request {
            let _ = request.number.compare_exchange(self.number, 0, Relaxed, Relaxed);
        }
    }
}

/// Records an operation, or keeps it for `MPI_Start`. `position` is that of its request.
pub fn begin(
    call: &mut Call,
    part: Part,
    senders: Option<&'static Ranks>,
    form: Form,
    position: usize,
) {
    match form {
        Form::Blocking => call.record(part),
        Form::NonBlocking => {
            let ticket = Ticket::new(senders);
            ticket.file(&REQUESTS, call.handle_in(position, 0));
            call.record(Part { request: Some(ticket.number), ..part });
        }
        Form::Persistent => {
            let inactive = Ticket { senders, ..Ticket::default() };
            if let Some(request) = inactive.file(&REQUESTS, call.handle_in(position, 0)) {
                request.plan.set(std::mem::MaybeUninit::new(part));
                request.is_persistent.store(true, Relaxed);
            }
        }
    }
}

/// For an operation with `MPI_PROC_NULL`.
pub fn begin_nothing(call: &Call, form: Form, position: usize) {
    if form != Form::Blocking {
        Ticket::default().file(&REQUESTS, call.handle_in(position, 0));
    }
}

pub fn start(call: &mut Call, all: bool) {
    if !call.run() {
        return;
    }
    let (count, position) = if all { (call.int(0).max(0) as usize, 1) } else { (1, 0) };
    for index in 0..count {
        let request = REQUESTS.get(call.handle_in(position, index) as u64);
        let Some(request) = request.filter(|request| request.is_persistent.load(Relaxed)) else {
            continue;
        };
        // SAFETY: a request is marked as persistent only after it is given a plan.
        let part = unsafe { request.plan.get().assume_init() };
        if part.members.is_some() {
            let next_round = Part { tag: part.tag.map(|round| round + 1), ..part };
            request.plan.set(std::mem::MaybeUninit::new(next_round));
        }
        let number = Ticket::new(None).number;
        request.number.store(number, Relaxed);
        request.may_be_cancelled.store(false, Relaxed);
        call.record(Part { request: Some(number), ..part });
    }
}

pub fn cancel(call: &mut Call) {
    if let Some(request) = REQUESTS.get(call.handle_in(0, 0) as u64) {
        request.may_be_cancelled.store(true, Relaxed);
    }
    call.run();
}

/// The operation goes on, and its end will not be seen.
pub fn free(call: &mut Call) {
    let handle = call.handle_in(0, 0);
    let cancelled = REQUESTS.get(handle as u64).and_then(|request| {
        request.is_persistent.store(false, Relaxed);
        let number = request.number.swap(0, Relaxed);
        (number != 0 && request.may_be_cancelled.load(Relaxed)).then_some(number)
    });
    // A program that does not ask whether cancelling worked knows that no message is coming.
    if call.run() && cancelled.is_some() {
        let action = longpole_spool::mpi::Action::Cancel;
        call.record(Part { action, request: cancelled, ..Part::default() });
    }
}
