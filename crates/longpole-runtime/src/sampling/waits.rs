//! Says where a thread waited. An ordinary user's perf events tell only when it did.

use std::arch::asm;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use longpole_spool::layout::Size;
use longpole_spool::message::Message;
use longpole_spool::sampling::{Mode, REGISTERS, StackCopy};

use super::stack;
use crate::session::{self, Session};
use crate::{sys, thread};

const STACK_BYTES: usize = 8 << 10;
/// A process copies one stack in this many shortest waits, which makes 500 a second.
const COPY_COST: u64 = 40;
/// How many copies it may make in a burst.
const BURST: u64 = 64;
/// A wait may overdraw that by this many times its own length, so the long ones come first.
const CREDIT: u64 = 20;

/// When the copies made so far are paid for.
static PAID_UNTIL: AtomicU64 = AtomicU64::new(0);
/// The latest sites that have had a copy.
static SEEN_SITES: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

/// To be called when a call that may have blocked has returned. `call` tells the kinds apart.
#[inline]
pub fn after_wait(start: u64, end: u64, call: u32) {
    if let Some(session) = session::current() {
        let shortest = session.spool.header().sampling.shortest_wait_ticks.load(Relaxed).into();
        if shortest != 0 && end.saturating_sub(start) >= shortest {
            note(session, (start, end), call, shortest);
        }
    }
}

#[inline(never)]
fn note(session: &Session, (start, time): (u64, u64), call: u32, shortest: u64) {
    // With no records of context switches, a long call that only computed would pass for a block.
    if super::mode() == Mode::Timer && !has_blocked_lately() {
        return;
    }
    if !super::has_room_for_a_note() {
        return;
    }
    let mut registers = [0; REGISTERS];
    // SAFETY: this stores the callee-saved registers and the program counter at their numbers.
    unsafe {
        asm!("mov [rdi + 24], rbx", "mov [rdi + 48], rbp", "mov [rdi + 56], rsp",
            "mov [rdi + 96], r12", "mov [rdi + 104], r13", "mov [rdi + 112], r14",
            "mov [rdi + 120], r15", "lea rax, [rip]", "mov [rdi + 128], rax",
            in("rdi") registers.as_mut_ptr(), out("rax") _, options(nostack));
    }
    // Waits at one depth of the stack are likely to have one chain of callers.
    let here = registers.as_ptr() as usize;
    let depth = thread::stack_top(here).wrapping_sub(here) as u64;
    let site = depth << 16 ^ u64::from(call);
    let stack = if has_room_for_a_stack(session) && may_copy(site, time, time - start, shortest) {
        // SAFETY: the stack pointer is this function's.
        unsafe { stack::copy(&registers, STACK_BYTES) }
    } else {
        StackCopy::default()
    };
    thread::write(&Message::LongWait { time, start, site, stack });
}

/// A stack is not worth waiting for the recorder.
fn has_room_for_a_stack(session: &Session) -> bool {
    const SPARE_CHUNKS: u64 = 3;
    let ring = session.spool.ring(Size::Large);
    ring.tail.load(Relaxed) >= ring.head.load(Relaxed) + SPARE_CHUNKS
}

fn may_copy(site: u64, now: u64, waited: u64, shortest: u64) -> bool {
    let seen = &SEEN_SITES[(site.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize];
    let burst = if seen.load(Relaxed) == site { BURST } else { 4 * BURST };
    let cost = COPY_COST * shortest;
    let limit = now.saturating_add(burst * cost).saturating_add(waited.saturating_mul(CREDIT));
    let pay = |paid_until: u64| (paid_until < limit).then(|| paid_until.max(now) + cost);
    let is_paid = PAID_UNTIL.fetch_update(Relaxed, Relaxed, pay).is_ok();
    if is_paid {
        seen.store(site, Relaxed);
    }
    is_paid
}

fn has_blocked_lately() -> bool {
    let blocks = sys::thread_blockings();
    // Sandboxes that stand in for the kernel do not count.
    thread::current().sampling.blocks.replace(blocks) != blocks || blocks == 0
}
