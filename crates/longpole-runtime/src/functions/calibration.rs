//! Measures what tracing adds to a call, by tracing a function of our own into a private buffer.

use std::arch::global_asm;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::message::Message;

use crate::sys::SignalsBlocked;
use crate::{clock, thread};

const CALLS: usize = 32;
/// The median of short batches is blind to the few that are cold or preempted.
const BATCHES: usize = 15;
/// An entry and an exit.
const WORDS_PER_CALL: usize = 4;

// A function as a patch plan leaves it: the entry, the thunk, then the rest.
global_asm!(
    ".pushsection .data.rel.ro, \"aw\"",
    ".p2align 3",
    ".Lprobe_stub_pointer: .quad longpole_enter",
    ".popsection",
    ".text",
    ".p2align 6",
    ".globl longpole_probed, longpole_unprobed",
    ".hidden longpole_probed, longpole_unprobed",
    "longpole_probed:",
    "jmp 2f",
    "longpole_unprobed:",
    "ret",
    ".p2align 6",
    "2: push 0",
    "call [rip + .Lprobe_stub_pointer]",
    "jmp [rsp - 32]",
    "jmp longpole_unprobed",
);

unsafe extern "C" {
    safe fn longpole_probed();
    safe fn longpole_unprobed();
}

static COST: OnceLock<Message> = OnceLock::new();

pub fn calibrate() {
    if let Some(cost) = measure() {
        COST.get_or_init(|| cost);
    }
    write_probe_cost();
}

/// A forked child repeats what its parent measured.
pub fn write_probe_cost() {
    COST.get().map(thread::write);
}

fn measure() -> Option<Message<'static>> {
    let _signals = SignalsBlocked::new();
    // The first call makes its return slot, which may write a message into the buffer.
    measure_batch();
    let (mut inside, mut outside) = ([0; BATCHES], [0; BATCHES]);
    for batch in 0..BATCHES {
        (inside[batch], outside[batch]) = measure_batch()?;
    }
    let median = |mut ticks: [u64; BATCHES]| *ticks.select_nth_unstable(BATCHES / 2).1;
    Some(Message::ProbeCost {
        calls: CALLS as u32,
        inside_ticks: median(inside),
        outside_ticks: median(outside),
    })
}

fn measure_batch() -> Option<(u64, u64)> {
    let events = [const { AtomicU64::new(0) }; CALLS * WORDS_PER_CALL];
    let stream = &thread::current().stream;
    let buffer = events.as_ptr_range();
    // As if recording were over, so that a full buffer leaves the stream's chunk alone.
    let skip = stream.skip.replace(-1);
    let cursor = stream.cursor.swap(buffer.start as usize, Relaxed);
    let end = stream.end.swap(buffer.end as usize, Relaxed);
    let traced = time_calls(|| longpole_probed());
    let is_complete = stream.cursor.swap(cursor, Relaxed) == buffer.end as usize;
    stream.end.store(end, Relaxed);
    stream.skip.set(skip);

    let added = traced.saturating_sub(time_calls(|| longpole_unprobed()));
    let duration = |[entry, _, exit, _]: &[AtomicU64; WORDS_PER_CALL]| {
        exit.load(Relaxed).saturating_sub(entry.load(Relaxed))
    };
    let inside = events.as_chunks().0.iter().map(duration).sum::<u64>().min(added);
    is_complete.then_some((inside, added - inside))
}

/// All calls come from one site, so they need one return slot.
#[inline(never)]
fn time_calls(call: impl Fn()) -> u64 {
    let start = clock::now();
    for _ in 0..std::hint::black_box(CALLS) {
        call();
    }
    clock::now().saturating_sub(start)
}
