//! The spool file: a header, then two pools of chunks, each with a ring of its free chunks.
//!
//! A thread takes a chunk from a ring and fills it alone. Taking it is all the announcement there
//! is: the recorder sees the ring's head move and watches the chunks that left. Only the recorder
//! puts chunks back, zeroed. Threads start on small chunks, so that tens of thousands can hold
//! one each, and busy threads move on to large ones.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crate::event::{EVENT_BYTES, Piece};
use crate::waits::Entry;

pub const MAGIC: u64 = u64::from_le_bytes(*b"lpspool1");
pub const PAGE_BYTES: usize = 4096;

/// Fixed by the recorder before the program starts.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub magic: u64,
    /// Bits from [`crate::feature`].
    pub features: u32,
    /// Ticks are TSC cycles if set, else nanoseconds of `CLOCK_BOOTTIME`.
    pub use_tsc: u32,
    /// Where `clock_gettime` is in the vDSO, or 0.
    pub vdso_clock_offset: u64,
    /// The inode of the recorder's pid namespace.
    pub pid_namespace: u64,
    /// The most chunks that each pool can hold. Powers of two.
    pub capacity: [u32; 2],
}

#[repr(C)]
pub struct Header {
    pub settings: Settings,
    rings: [Ring; 2],
    pub next_image: AtomicU32,
    pub next_stream: AtomicU32,
    /// Set when the recording has ended. Programs that outlive it run on untraced.
    pub stopped: AtomicU32,
    /// Set while idle threads hold most large chunks, so that waiting for one is pointless.
    pub large_chunks_held: AtomicU32,
    /// Futex on which the recorder sleeps.
    pub recorder_wakeups: AtomicU32,
    /// Futex that advances whenever chunks are freed.
    pub refills: AtomicU32,
    /// Futex that advances whenever a reply file appears.
    pub replies: AtomicU32,
    /// How many numbers [`crate::MUTED_FILE`] has.
    pub muted: AtomicU32,
    /// Calls and messages for which there was no room.
    pub dropped: AtomicU64,
    /// How long threads have waited for chunks, added up.
    pub stalled_ticks: AtomicU64,
    pub sampling: crate::sampling::Request,
}

/// Positions in a pool's ring of free chunks. They only grow.
#[repr(C, align(64))]
pub struct Ring {
    pub head: AtomicU64,
    pub tail: AtomicU64,
    /// Whoever takes the chunk at this position wakes the recorder.
    pub wake_at: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Small,
    Large,
}

impl Size {
    pub const ALL: [Self; 2] = [Self::Small, Self::Large];

    pub const fn chunk_bytes(self) -> usize {
        match self {
            Self::Small => 512,
            Self::Large => 32 << 10,
        }
    }
}

/// The start of each chunk. A stream is the chunks of one thread, in `sequence` order.
#[repr(C)]
pub struct ChunkHeader {
    /// Stored after the other fields, and never zero.
    pub stream: AtomicU32,
    pub sequence: AtomicU32,
    /// Counts the runs of a program: `fork` and `exec` each begin a new image.
    pub image: AtomicU32,
    pub pid: AtomicU32,
    /// Zero for a stream that is no thread's.
    pub tid: AtomicU32,
    /// Set if `pid` is from another pid namespace than the recorder's.
    pub foreign_pid: AtomicU32,
    /// Zero while the chunk is open. Then its used bytes, with [`Self::ENDS_STREAM`] on the last.
    pub closed: AtomicU32,
    /// The call of libc that the thread is in, if this is its latest chunk.
    open_call: AtomicU32,
    open_call_start: AtomicU64,
    open_call_object: AtomicU64,
}

impl ChunkHeader {
    pub const BYTES: usize = size_of::<Self>();
    pub const ENDS_STREAM: u32 = 1 << 31;

    #[inline]
    pub fn set_open_call(&self, entry: Entry) {
        if entry.summary() != 0 {
            self.open_call_start.store(entry.start, Relaxed);
            self.open_call_object.store(entry.object, Relaxed);
        }
        self.open_call.store(entry.summary(), Release);
    }

    pub fn open_call(&self) -> Option<Entry> {
        Entry::from_summary(
            self.open_call.load(Acquire),
            self.open_call_start.load(Relaxed),
            self.open_call_object.load(Relaxed),
        )
    }
}

const _: () = {
    assert!(size_of::<Header>() <= PAGE_BYTES);
    assert!(ChunkHeader::BYTES.is_multiple_of(EVENT_BYTES));
    assert!(ChunkHeader::BYTES + EVENT_BYTES + Piece::MAX_LENGTH <= Size::Small.chunk_bytes());
};

impl Settings {
    fn ring_offset(&self, size: Size) -> usize {
        let before = &self.capacity[..size as usize];
        PAGE_BYTES + before.iter().map(|&chunks| chunks as usize * 4).sum::<usize>()
    }

    /// The bytes before the first chunk.
    pub fn control_bytes(&self) -> usize {
        (self.ring_offset(Size::Large) + self.capacity[1] as usize * 4).next_multiple_of(PAGE_BYTES)
    }

    pub fn chunk_offset(&self, size: Size, index: u32) -> usize {
        let pool = match size {
            Size::Large => self.control_bytes(),
            Size::Small => self.chunk_offset(Size::Large, self.capacity[1]),
        };
        pool + index as usize * size.chunk_bytes()
    }

    pub fn file_bytes(&self) -> usize {
        self.chunk_offset(Size::Small, self.capacity[0])
    }
}

/// A mapped spool file.
#[derive(Clone, Copy)]
pub struct Spool<'map> {
    header: &'map Header,
    base: *mut u8,
    /// A private copy, so that a program that scribbles on the header cannot misdirect us.
    settings: Settings,
}

// SAFETY: everything reachable through a `Spool` is atomic or constant.
unsafe impl Send for Spool<'_> {}
// SAFETY: as above.
unsafe impl Sync for Spool<'_> {}

impl<'map> Spool<'map> {
    /// Returns `None` unless the mapping holds a whole spool of this layout.
    ///
    /// # Safety
    /// `base` must be aligned to a page, and valid for `length` bytes of reads and writes during
    /// `'map`.
    pub unsafe fn new(base: *mut u8, length: usize) -> Option<Self> {
        if length < PAGE_BYTES {
            return None;
        }
        // SAFETY: the first page is mapped, and any bits are a valid `Header`.
        let header = unsafe { &*base.cast::<Header>() };
        let settings = header.settings;
        let whole = settings.magic == MAGIC
            && settings.capacity.iter().all(|chunks| chunks.is_power_of_two())
            && settings.file_bytes() <= length;
        whole.then_some(Self { header, base, settings })
    }

    pub fn header(&self) -> &'map Header {
        self.header
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn ring(&self, size: Size) -> &'map Ring {
        &self.header.rings[size as usize]
    }

    fn wrap(&self, size: Size, position: u64) -> u32 {
        position as u32 & (self.settings.capacity[size as usize] - 1)
    }

    fn ring_entry(&self, size: Size, position: u64) -> &'map AtomicU32 {
        let offset = self.settings.ring_offset(size) + self.wrap(size, position) as usize * 4;
        // SAFETY: the wrapped position is inside the ring, which `new` found to be mapped.
        unsafe { &*self.base.add(offset).cast() }
    }

    /// The chunk that was offered at `position`. The entry lasts until that chunk is freed again.
    pub fn offered_at(&self, size: Size, position: u64) -> u32 {
        self.wrap(size, self.ring_entry(size, position).load(Relaxed).into())
    }

    pub fn chunk(&self, size: Size, index: u32) -> Chunk<'map> {
        let offset = self.settings.chunk_offset(size, self.wrap(size, index.into()));
        let words = (size.chunk_bytes() - ChunkHeader::BYTES) / 8;
        // SAFETY: the wrapped index is inside the pool, which `new` found to be mapped. Chunks are
        // aligned, and any bits are valid atomics.
        unsafe {
            let start = self.base.add(offset);
            Chunk {
                header: &*start.cast(),
                words: std::slice::from_raw_parts(start.add(ChunkHeader::BYTES).cast(), words),
            }
        }
    }

    /// Takes a free chunk. Returns its index and its position in the ring.
    pub fn take(&self, size: Size) -> Option<(u32, u64)> {
        let ring = self.ring(size);
        let mut position = ring.head.load(Acquire);
        while position < ring.tail.load(Acquire) {
            let index = self.offered_at(size, position);
            match ring.head.compare_exchange_weak(position, position + 1, AcqRel, Acquire) {
                Ok(_) => return Some((index, position)),
                Err(moved) => position = moved,
            }
        }
        None
    }

    /// Zeroes a chunk that no thread owns and puts it in the ring. For the recorder alone.
    pub fn offer(&self, size: Size, index: u32) {
        let index = self.wrap(size, index.into());
        let offset = self.settings.chunk_offset(size, index);
        // SAFETY: the chunk is mapped, and nobody else uses it until the tail moves below.
        unsafe { self.base.add(offset).write_bytes(0, size.chunk_bytes()) };
        let ring = self.ring(size);
        let tail = ring.tail.load(Relaxed);
        self.ring_entry(size, tail).store(index, Relaxed);
        ring.tail.store(tail + 1, Release);
    }
}

#[derive(Clone, Copy)]
pub struct Chunk<'map> {
    pub header: &'map ChunkHeader,
    /// The events.
    pub words: &'map [AtomicU64],
}

#[cfg(test)]
mod tests {
    use super::*;

    #[repr(C, align(4096))]
    #[derive(Clone)]
    struct Page([u8; PAGE_BYTES]);

    fn pages(settings: Settings) -> Vec<Page> {
        let mut pages = vec![Page([0; PAGE_BYTES]); settings.file_bytes().div_ceil(PAGE_BYTES)];
        // SAFETY: the first page is aligned and large enough.
        unsafe { pages.as_mut_ptr().cast::<Settings>().write(settings) };
        pages
    }

    #[test]
    fn racing_threads_never_get_the_same_chunk() {
        let settings = Settings { magic: MAGIC, capacity: [4096, 2], ..Settings::default() };
        let mut pages = pages(settings);
        // SAFETY: `pages` outlives the spool.
        let spool =
            unsafe { Spool::new(pages.as_mut_ptr().cast(), settings.file_bytes()) }.unwrap();
        let mut taken: Vec<u32> = std::thread::scope(|scope| {
            let take = || {
                (0..1024)
                    .map(|_| {
                        loop {
                            if let Some((index, _)) = spool.take(Size::Small) {
                                break index;
                            }
                            std::thread::yield_now();
                        }
                    })
                    .collect::<Vec<_>>()
            };
            let threads: Vec<_> = (0..4).map(|_| scope.spawn(take)).collect();
            (0..4096).for_each(|index| spool.offer(Size::Small, index));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        taken.sort_unstable();
        assert_eq!(taken, (0..4096).collect::<Vec<_>>());
        assert_eq!(spool.take(Size::Small), None);
    }

    #[test]
    fn a_cut_file_is_refused() {
        let settings = Settings { magic: MAGIC, capacity: [8, 2], ..Settings::default() };
        let mut pages = pages(settings);
        // SAFETY: `pages` outlives the call.
        let spool = unsafe { Spool::new(pages.as_mut_ptr().cast(), settings.file_bytes() - 1) };
        assert!(spool.is_none());
    }
}
