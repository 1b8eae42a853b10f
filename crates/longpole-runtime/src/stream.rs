//! Appends records to the chunks of one thread.
//!
//! A signal handler may write to the same stream between any two instructions. So room is claimed
//! by a single `cmpxchg`, which needs no lock prefix, and chunks change only with signals blocked.

use std::arch::asm;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use longpole_spool::event::{EVENT_BYTES, PIECE, Piece, Tag};
use longpole_spool::feature;
use longpole_spool::layout::{ChunkHeader, Size};
use longpole_spool::message::Message;
use longpole_spool::waits::Entry;
use longpole_spool::wire::{Sink, Wire};

use crate::process::{self, FORK_LOCAL};
use crate::session::{self, Session};
use crate::{clock, sys, thread};

/// How long a thread waits for a silent recorder before it drops records.
const PATIENCE: Duration = Duration::from_secs(2);
/// How many small chunks a thread fills before it counts as busy.
const SMALL_CHUNKS_FIRST: u32 = 8;
/// How many calls are dropped between two looks for a free chunk.
const CALLS_TO_SKIP: isize = 1024;

/// All zeroes is a stream that has not begun. The entry stub knows the first three fields.
#[repr(C)]
#[derive(Default)]
pub struct Stream {
    pub cursor: AtomicUsize,
    pub end: AtomicUsize,
    /// If positive, this many calls are dropped unseen. If negative, recording is over.
    pub skip: Cell<isize>,
    chunk: Cell<Option<&'static ChunkHeader>>,
    /// The address of the session that the chunk belongs to.
    session: Cell<usize>,
    id: Cell<u32>,
    sequence: Cell<u32>,
    /// Set when a wait was in vain, so that the next attempts do not wait.
    starved: Cell<bool>,
    /// Set if the stream is not a thread's own. Its writers must take turns.
    pub shared: Cell<bool>,
    open_call: Cell<Entry>,
}

impl Stream {
    pub fn shared() -> Self {
        Self { shared: true.into(), ..Self::default() }
    }

    pub fn write_event(&self, time: u64, tag: Tag) {
        if let Some(event) = self.reserve(EVENT_BYTES) {
            event[0].store(time, Relaxed);
            event[1].store(tag.0, Release);
        }
    }

    /// Returns false, and counts it, if there was no room.
    #[inline]
    pub fn write(&self, message: &Message) -> bool {
        let remaining = message.encoded_length();
        let mut sink = Pieces { stream: self, remaining, words: None, room: 0, at: 0, first: true };
        message.encode(&mut sink);
        sink.remaining == 0
    }

    /// A quicker [`Self::write`] for a message of up to 32 bytes, which calls nothing in libc.
    #[inline(always)]
    pub fn write_short(&self, message: &Message) {
        let mut short = Short::default();
        message.encode(&mut short);
        let words = short.bytes.as_chunks().0;
        self.write_piece(Tag(PIECE), short.length, |at| {
            u64::from_le_bytes(words[at % words.len()])
        });
    }

    /// `values` must leave room in a piece for the time.
    #[inline(always)]
    pub fn write_call(&self, tag: Tag, time: u64, values: &[u8]) {
        let (whole, rest) = values.as_chunks();
        let last = rest.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte));
        let value = |at: usize| whole.get(at).map_or(last, |bytes| u64::from_le_bytes(*bytes));
        self.write_piece(tag, 8 + values.len(), |at| if at == 0 { time } else { value(at - 1) });
    }

    #[inline(always)]
    fn write_piece(&self, tag: Tag, length: usize, word_at: impl Fn(usize) -> u64) {
        let piece = Piece { length, first: true, last: true };
        if let Some(words) = self.reserve(piece.stored_bytes()) {
            words[0].store(piece.head(), Release);
            for (at, word) in words[2..].iter().enumerate() {
                word.store(word_at(at), Relaxed);
            }
            words[1].store(tag.0, Release);
            // A locked instruction usually follows, and would wait for a store that missed the cache.
            // SAFETY: a prefetch never faults.
            unsafe {
                asm!("prefetchw [{} + 256]", in(reg) words.as_ptr(), options(nostack, readonly))
            };
        }
    }

    /// Tells the recorder which call the thread is in. Returns the one that it was in before.
    #[inline]
    pub fn show_open_call(&self, entry: Entry) -> Entry {
        let before = self.open_call.replace(entry);
        // After a fork that no handler has seen, the chunk is still the parent's.
        if let Some(header) = self.chunk.get().filter(|_| FORK_LOCAL.end_mask.load(Relaxed) != 0) {
            header.set_open_call(entry);
        }
        before
    }

    #[inline(always)]
    fn reserve(&self, bytes: usize) -> Option<&'static [AtomicU64]> {
        loop {
            let start = self.cursor.load(Acquire);
            if start + bytes > self.end.load(Acquire) & FORK_LOCAL.end_mask.load(Relaxed) {
                self.make_room(bytes).then_some(())?;
                continue;
            }
            let found: usize;
            // SAFETY: the cursor is ours. The claimed bytes lie in the spool, which stays mapped.
            unsafe {
                asm!("cmpxchg [{}], {}", in(reg) self.cursor.as_ptr(), in(reg) start + bytes,
                    inout("rax") start => found, options(nostack));
                if found == start {
                    return Some(std::slice::from_raw_parts(start as *const AtomicU64, bytes / 8));
                }
            }
        }
    }

    #[cold]
    fn make_room(&self, bytes: usize) -> bool {
        let made = self.try_make_room(bytes);
        if let (Room::None, Some(session)) = (made, session::current()) {
            session.spool.header().dropped.fetch_add(1, Relaxed);
        }
        made == Room::Made
    }

    pub fn try_make_room(&self, bytes: usize) -> Room {
        let Some(session) = session::current() else { return Room::Unwanted };
        if self.skip.get() < 0 {
            return Room::Unwanted;
        }
        let Some(_inside) = thread::enter_runtime() else { return Room::Unwanted };
        let address = std::ptr::from_ref(session).addr();
        if self.session.replace(address) != address {
            self.forget();
            self.starved.set(false);
        }
        let forked = process::notice_fork(session);
        // A signal handler may have done the work already.
        if self.cursor.load(Relaxed) + bytes <= self.end.load(Relaxed) {
            return Room::Made;
        }
        self.close_chunk(0);
        let Some((size, index)) = self.take_chunk(session) else {
            let stopped = session.has_stopped();
            self.skip.set(if stopped { -1 } else { CALLS_TO_SKIP });
            return if stopped { Room::Unwanted } else { Room::None };
        };
        let begins = self.id.get() == 0;
        self.open_chunk(session, size, index);
        if begins && !self.shared.get() {
            thread::announce();
        }
        if let Some(message) = forked {
            self.write(&message);
            crate::functions::write_probe_cost();
        }
        Room::Made
    }

    fn take_chunk(&self, session: &Session) -> Option<(Size, u32)> {
        let header = session.spool.header();
        let take = |size| {
            let (index, position) = session.spool.take(size)?;
            if position == session.spool.ring(size).wake_at.load(Relaxed) {
                session.wake_recorder();
            }
            Some((size, index))
        };
        let attempt = || {
            if self.sequence.get() < SMALL_CHUNKS_FIRST {
                return take(Size::Small);
            }
            let held = || header.large_chunks_held.load(Relaxed) != 0 || session::is_crowded();
            // Traced functions would use up the small chunks at once. Anything else gets by on
            // them while the recorder makes more large ones.
            let small_will_do =
                || held() || !(crate::functions::are_traced() || session::records(feature::PYTHON));
            take(Size::Large).or_else(|| small_will_do().then(|| take(Size::Small))?)
        };
        if session.has_stopped() {
            return None;
        }
        let mut taken = attempt();
        if taken.is_none() && !self.starved.get() {
            let began = clock::now();
            taken = session.wait_for(&header.refills, PATIENCE, attempt);
            header.stalled_ticks.fetch_add(clock::now().saturating_sub(began), Relaxed);
        }
        self.starved.set(taken.is_none());
        taken
    }

    fn open_chunk(&self, session: &'static Session, size: Size, index: u32) {
        let chunk = session.spool.chunk(size, index);
        if size == Size::Large {
            map_pages_once(chunk.header, index);
        }
        if self.id.get() == 0 {
            self.id.set(session.spool.header().next_stream.fetch_add(1, Relaxed) + 1);
        }
        let header = chunk.header;
        let sequence = self.sequence.replace(self.sequence.get() + 1);
        if sequence == 0 {
            header.pid.store(FORK_LOCAL.pid.load(Relaxed), Relaxed);
            header.foreign_pid.store(FORK_LOCAL.foreign_pid.load(Relaxed).into(), Relaxed);
            header.tid.store(if self.shared.get() { 0 } else { sys::tid() }, Relaxed);
        }
        header.set_open_call(self.open_call.get());
        header.sequence.store(sequence, Relaxed);
        header.image.store(FORK_LOCAL.image.load(Relaxed), Relaxed);
        header.stream.store(self.id.get(), Release);
        self.chunk.set(Some(header));
        self.skip.set(0);
        self.cursor.store(chunk.words.as_ptr() as usize, Release);
        self.end.store(chunk.words.as_ptr_range().end as usize, Release);
    }

    fn close_chunk(&self, flags: u32) {
        self.end.store(0, Release);
        if let Some(header) = self.chunk.take() {
            let used = self.cursor.load(Relaxed) - std::ptr::from_ref(header) as usize;
            header.closed.store(used as u32 | flags, Release);
        }
    }

    /// Hands the last chunk over. Signals must be blocked.
    pub fn finish(&self) {
        self.close_chunk(ChunkHeader::ENDS_STREAM);
        self.forget();
    }

    /// Begins anew without touching the chunk, which after a `fork` is the parent's.
    pub fn forget(&self) {
        self.end.store(0, Release);
        self.chunk.set(None);
        self.id.set(0);
        self.sequence.set(0);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Room {
    Made,
    /// The spool is full: a loss.
    None,
    /// Nothing is being recorded, or the runtime itself made the call.
    Unwanted,
}

/// One system call for a chunk is much cheaper than a fault for each of its pages.
fn map_pages_once(chunk: &ChunkHeader, index: u32) {
    if !FORK_LOCAL
        .mapped_chunks
        .get(index as usize)
        .is_none_or(|done: &AtomicBool| done.swap(true, Relaxed))
    {
        let address = std::ptr::from_ref(chunk) as usize;
        // SAFETY: the chunk is ours, and the advice changes no byte of it.
        unsafe { sys::advise(address, Size::Large.chunk_bytes(), sys::MADV_POPULATE_WRITE) };
    }
}

#[derive(Default)]
struct Short {
    bytes: [u8; 32],
    length: usize,
}

impl Sink for Short {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.bytes[self.length..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
    }
}

/// Cuts a message into pieces as it is encoded.
struct Pieces<'a> {
    stream: &'a Stream,
    /// Bytes of the message still to come. Stays above zero if a piece found no room.
    remaining: usize,
    words: Option<&'static [AtomicU64]>,
    /// Bytes that the open piece still takes, and where they go.
    room: usize,
    at: usize,
    first: bool,
}

impl Pieces<'_> {
    #[inline]
    fn open_piece(&mut self) -> bool {
        if !self.first && self.words.is_none() {
            return false;
        }
        let length = self.remaining.min(Piece::MAX_LENGTH);
        let piece = Piece { length, first: self.first, last: length == self.remaining };
        self.first = false;
        self.words = self.stream.reserve(piece.stored_bytes());
        let Some(words) = self.words else { return false };
        words[0].store(piece.head(), Release);
        (self.room, self.at) = (length, words.as_ptr() as usize + EVENT_BYTES);
        true
    }

    #[inline]
    fn fill(&mut self, bytes: &[u8]) {
        // SAFETY: callers pass at most `room` bytes, which the open piece has at `at`.
        unsafe { (self.at as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.at += bytes.len();
        self.room -= bytes.len();
        self.remaining -= bytes.len();
        if let (0, Some(words)) = (self.room, self.words) {
            words[1].store(PIECE, Release);
        }
    }

    fn put_across_pieces(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && (self.room > 0 || self.open_piece()) {
            let (now, later) = bytes.split_at(bytes.len().min(self.room));
            self.fill(now);
            bytes = later;
        }
    }
}

impl Sink for Pieces<'_> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        if bytes.len() < self.room { self.fill(bytes) } else { self.put_across_pieces(bytes) }
    }
}
