//! Keeps track of the spool's chunks: which were taken, by whom, and which can be offered again.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use longpole_spool::event::{EVENT_BYTES, Piece};
use longpole_spool::layout::{Chunk, ChunkHeader, Size, Spool};
use longpole_spool::waits::Entry;
use serde::{Deserialize, Serialize};

use crate::spool_file::{self, FIRST_CHUNKS, SpoolFile};

/// A chunk with an unfinished event is kept from reuse until this many more have one.
const QUARANTINE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkId {
    large: bool,
    index: u32,
}

impl ChunkId {
    fn size(self) -> Size {
        if self.large { Size::Large } else { Size::Small }
    }

    fn in_spool<'map>(self, spool: &Spool<'map>) -> Chunk<'map> {
        spool.chunk(self.size(), self.index)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Pool {
    allocated: u32,
    /// The ring position up to which we know what was taken.
    seen: u64,
    /// Read to the end, and to be offered again after the next commit.
    #[serde(skip)]
    finished: Vec<u32>,
    /// Taken, and neither finished nor quarantined.
    held: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Chunks {
    pools: [Pool; 2],
    /// Taken by a thread that has not yet said who it is.
    unclaimed: Vec<ChunkId>,
    quarantine: VecDeque<ChunkId>,
}

impl Chunks {
    /// Offers the first chunks. A busy program gets all large ones at once.
    pub fn new(file: &SpoolFile, spool: &Spool, expect_busy: bool) -> Self {
        let mut chunks = Self::default();
        for size in Size::ALL {
            chunks.offer_new(spool, size, FIRST_CHUNKS[size as usize]);
        }
        while expect_busy && chunks.grow(file, spool, Size::Large) {}
        chunks
    }

    fn offer_new(&mut self, spool: &Spool, size: Size, count: u32) {
        let pool = &mut self.pools[size as usize];
        (pool.allocated..pool.allocated + count).for_each(|index| spool.offer(size, index));
        pool.allocated += count;
    }

    fn grow(&mut self, file: &SpoolFile, spool: &Spool, size: Size) -> bool {
        let allocated = self.pools[size as usize].allocated;
        let most = ((4 << 20) / size.chunk_bytes()) as u32;
        let count = allocated.min(most).min(spool.settings().capacity[size as usize] - allocated);
        let grown = count > 0
            && file.grow(
                spool.settings().chunk_offset(size, allocated),
                count as usize * size.chunk_bytes(),
            );
        if grown {
            self.offer_new(spool, size, count);
            spool_file::signal(&spool.header().refills);
        }
        grown
    }

    /// Calls `claim` with each chunk that has got an owner since the last time.
    ///
    /// The small pool goes first, and every process begins with a small chunk. So when a process
    /// is seen, so is all that was written before it began.
    pub fn collect(&mut self, spool: &Spool, mut claim: impl FnMut(ChunkId, &ChunkHeader)) {
        for (size, pool) in Size::ALL.into_iter().zip(&mut self.pools) {
            let ring = spool.ring(size);
            let head = ring
                .head
                .load(Acquire)
                .min(pool.seen + u64::from(spool.settings().capacity[size as usize]));
            let taken = (pool.seen..head).map(|position| ChunkId {
                large: size == Size::Large,
                index: spool.offered_at(size, position),
            });
            self.unclaimed.extend(taken);
            pool.held += head.saturating_sub(pool.seen) as u32;
            pool.seen = pool.seen.max(head);
            ring.wake_at.store(pool.seen + u64::from(pool.allocated / 16), Relaxed);
        }
        self.unclaimed.retain(|&id| {
            let header = id.in_spool(spool).header;
            let has_owner = header.stream.load(Acquire) != 0;
            if has_owner {
                claim(id, header);
            }
            !has_owner
        });
    }

    fn finish(&mut self, mut id: ChunkId, may_be_written: bool) {
        let held = &mut self.pools[id.size() as usize].held;
        *held = held.saturating_sub(1);
        if may_be_written {
            self.quarantine.push_back(id);
            let crowded = self.quarantine.len()
                > QUARANTINE.min(self.pools[Size::Large as usize].allocated as usize / 8);
            let Some(oldest) = self.quarantine.pop_front_if(|_| crowded) else { return };
            id = oldest;
        }
        self.pools[id.size() as usize].finished.push(id.index);
    }

    /// Whether so many chunks wait for a commit that one is due.
    pub fn want_commit(&self, spool: &Spool) -> bool {
        Size::ALL.into_iter().zip(&self.pools).any(|(size, pool)| {
            let finished = pool.finished.len() as u64;
            finished > 0
                && finished * 2 >= spool.ring(size).tail.load(Relaxed).saturating_sub(pool.seen)
        })
    }

    /// Whether threads that sit on their chunks leave too few small ones.
    pub fn are_scarce(&self) -> bool {
        let small = &self.pools[Size::Small as usize];
        small.held > small.allocated / 2
    }

    /// Adds memory where it is needed, and tells the threads whether to wait for large chunks.
    pub fn balance(&mut self, file: &SpoolFile, spool: &Spool) {
        // A burst of new threads can use up the small chunks without holding them.
        const MOST_FOR_BURSTS: u32 = 1 << 15;
        let ring = spool.ring(Size::Small);
        let ran_out = ring.head.load(Relaxed) == ring.tail.load(Relaxed);
        if self.are_scarce()
            || (ran_out && self.pools[Size::Small as usize].allocated < MOST_FOR_BURSTS)
        {
            self.grow(file, spool, Size::Small);
        }
        // Where two threads have become busy, the rest of their team is about to.
        const LEAST_ONCE_BUSY: u32 = 128;
        let is_short = |large: &Pool| {
            let in_use = large.held + large.finished.len() as u32;
            in_use > large.allocated / 4 || (in_use > 1 && large.allocated < LEAST_ONCE_BUSY)
        };
        while is_short(&self.pools[Size::Large as usize]) && self.grow(file, spool, Size::Large) {}
        let large = &self.pools[Size::Large as usize];
        let is_held = large.held + self.quarantine.len() as u32 > large.allocated / 4 * 3;
        spool.header().large_chunks_held.store(is_held.into(), Relaxed);
    }

    /// To be called only when what the finished chunks held is safe on disk.
    pub fn offer_finished(&mut self, spool: &Spool) {
        for (size, pool) in Size::ALL.into_iter().zip(&mut self.pools) {
            pool.finished.drain(..).for_each(|index| spool.offer(size, index));
        }
        spool_file::signal(&spool.header().refills);
    }
}

/// Whether a stream can still be written to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Alive,
    Gone,
}

/// The reading position in one stream.
#[derive(Default, Serialize, Deserialize)]
pub struct Cursor {
    /// By sequence number.
    chunks: BTreeMap<u32, ChunkId>,
    sequence: u32,
    /// In words.
    offset: usize,
    passed_a_hole: bool,
}

#[derive(Default)]
pub struct Progress {
    pub read_anything: bool,
    pub ended: bool,
    /// Events that a signal handler interrupted and did not come back to in time.
    pub holes: u64,
}

impl Cursor {
    pub fn add(&mut self, id: ChunkId, header: &ChunkHeader) {
        self.chunks.insert(header.sequence.load(Relaxed), id);
    }

    /// The call of libc that the stream's thread is in.
    pub fn open_call(&self, spool: &Spool) -> Option<Entry> {
        self.chunks.last_key_value()?.1.in_spool(spool).header.open_call()
    }

    /// Hands the unread words to `read`, which returns how many it used: it stops at an event that
    /// is not written yet.
    pub fn advance(
        &mut self,
        spool: &Spool,
        chunks: &mut Chunks,
        writer: Writer,
        mut read: impl FnMut(&[AtomicU64]) -> usize,
    ) -> Progress {
        let mut progress = Progress::default();
        while let Some((&sequence, &id)) = self.chunks.first_key_value() {
            if sequence != self.sequence && writer == Writer::Alive {
                break;
            }
            let chunk = id.in_spool(spool);
            let closed = chunk.header.closed.load(Acquire);
            let used = ((closed & !ChunkHeader::ENDS_STREAM) as usize)
                .saturating_sub(ChunkHeader::BYTES)
                / 8;
            let words =
                if closed == 0 { chunk.words } else { chunk.words.get(..used).unwrap_or_default() };
            let is_last = closed & ChunkHeader::ENDS_STREAM != 0;
            loop {
                let unread = words.get(self.offset..).unwrap_or_default();
                let count = if unread.get(1).is_some_and(|tag| tag.load(Acquire) != 0) {
                    read(unread)
                } else {
                    0
                };
                progress.read_anything |= count > 0;
                self.offset += count;
                let Some(hole) = words.get(self.offset) else { break };
                // A hole is nearly always filled a moment later. One that the thread has left two
                // chunks behind belongs to code that a signal handler has jumped out of.
                if writer == Writer::Alive && (closed == 0 || (self.chunks.len() < 3 && !is_last)) {
                    return progress;
                }
                self.offset += Piece::from_head(hole.load(Acquire))
                    .map_or(EVENT_BYTES, Piece::stored_bytes)
                    / 8;
                self.passed_a_hole |= writer == Writer::Alive;
                progress.holes += u64::from(closed != 0);
            }
            if closed == 0 && writer == Writer::Alive {
                break;
            }
            self.chunks.pop_first();
            chunks.finish(id, std::mem::take(&mut self.passed_a_hole) && !is_last);
            (self.sequence, self.offset) = (sequence.wrapping_add(1), 0);
            progress.ended = is_last;
        }
        progress.ended |= writer == Writer::Gone;
        progress
    }
}
