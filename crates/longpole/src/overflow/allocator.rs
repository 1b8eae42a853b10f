//! Chooses between the heap and the arena for each block.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::Thread;

use super::arena::{Arena, Contents};

/// Smaller blocks cost nothing here. Nothing that this module calls allocates a larger one.
const LARGE: usize = 1 << 16;
/// Such a block is mostly filled once and read in order, so it is the first to go to the file.
/// Filling it takes longer than trimming the heap.
const HUGE: usize = 32 << 20;

/// The bytes of the large blocks on the heap.
static HELD: AtomicUsize = AtomicUsize::new(0);
static LIMIT: OnceLock<(usize, Thread)> = OnceLock::new();
static ARENA: OnceLock<Option<Arena>> = OnceLock::new();
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// `watcher` is woken when a block does not fit.
pub fn limit(bound: usize, watcher: Thread) {
    let _ = LIMIT.set((bound, watcher));
}

pub fn arena() -> Option<&'static Arena> {
    ARENA.get()?.as_ref()
}

pub fn has_failed_to_overflow() -> bool {
    HAS_FAILED.load(Relaxed)
}

/// glibc keeps freed blocks for each thread, which on many cores comes to hundreds of megabytes.
fn trim_heap() {
    unsafe extern "C" {
        safe fn malloc_trim(kept_bytes: usize) -> std::ffi::c_int;
    }
    malloc_trim(0);
}

fn counted(size: usize) -> usize {
    if size < LARGE { 0 } else { size }
}

/// A block in the arena, if the heap has no room for `growth` more bytes.
fn overflow(layout: Layout, growth: usize, contents: Contents) -> Option<*mut u8> {
    let (bound, watcher) = LIMIT.get()?;
    // The rest is for small blocks and the file's pages, which matter more once the file is large.
    let is_file_large = arena().is_some_and(|arena| arena.bytes_in_use() / 2 > *bound);
    let limit = match (layout.size() >= HUGE, is_file_large) {
        (true, true) => bound / 8,
        (true, false) => bound / 3,
        (false, _) => bound / 2,
    };
    if growth == 0 || HELD.load(Relaxed).saturating_add(growth) <= limit {
        return None;
    }
    if growth >= HUGE {
        trim_heap();
    }
    let arena = ARENA.get_or_init(|| super::folders().into_iter().find_map(Arena::new));
    let block = arena.as_ref().and_then(|arena| arena.take(layout, contents));
    HAS_FAILED.fetch_or(block.is_none(), Relaxed);
    watcher.unpark();
    block
}

/// Counts a block that the heap has just given in the place of one of `old_size`.
fn count(block: *mut u8, old_size: usize, size: usize) -> *mut u8 {
    if !block.is_null() {
        HELD.fetch_add(counted(size).wrapping_sub(counted(old_size)), Relaxed);
    }
    block
}

/// Rust's own last words give no remedy.
#[inline]
fn advise_if_null(block: *mut u8) -> *mut u8 {
    const ADVICE: &str = "longpole: out of memory. Raise `ulimit -v` and `ulimit -d`, and set LONGPOLE_MEMORY below what there is\n";
    if block.is_null() {
        let _ = std::io::stderr().write_all(ADVICE.as_bytes());
    }
    block
}

/// `on_heap` makes the same block there.
#[inline]
fn new_block(layout: Layout, contents: Contents, on_heap: impl FnOnce() -> *mut u8) -> *mut u8 {
    match layout.size() {
        ..LARGE => on_heap(),
        size => overflow(layout, size, contents).unwrap_or_else(|| count(on_heap(), 0, size)),
    }
}

fn arena_of(block: *mut u8) -> Option<&'static Arena> {
    arena().filter(|arena| arena.holds(block))
}

pub struct Allocator;

impl Allocator {
    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[inline(never)]
    unsafe fn resize_large(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that the size suits the alignment.
        let new = unsafe { Layout::from_size_align_unchecked(size, old.align()) };
        let growth = counted(size).saturating_sub(counted(old.size()));
        let moved = match arena_of(block) {
            // SAFETY: the caller promises that it has the old size.
            Some(arena) if size >= LARGE && unsafe { arena.resize(block, old.size(), size) } => {
                return block;
            }
            // SAFETY: the caller promises that the size is not zero.
            Some(_) => new_block(new, Contents::Any, || unsafe { System.alloc(new) }),
            None => match overflow(new, growth, Contents::Any) {
                Some(moved) => moved,
                None => {
                    // SAFETY: a block that is not the arena's is the heap's.
                    let resized = unsafe { System.realloc(block, old, size) };
                    return count(resized, old.size(), size);
                }
            },
        };
        if !moved.is_null() {
            // SAFETY: both blocks are live, apart, and at least this long.
            unsafe {
                moved.copy_from_nonoverlapping(block, size.min(old.size()));
                self.dealloc(block, old);
            }
        }
        moved
    }
}

// SAFETY: each block comes from the heap or from the arena, and its address tells which it goes back to.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        advise_if_null(new_block(layout, Contents::Any, || unsafe { System.alloc(layout) }))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        advise_if_null(new_block(layout, Contents::Zeros, || unsafe {
            System.alloc_zeroed(layout)
        }))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if layout.size() >= LARGE {
            if let Some(arena) = arena_of(block) {
                // SAFETY: the caller is done with the block.
                return unsafe { arena.give_back(block, layout.size()) };
            }
            HELD.fetch_sub(layout.size(), Relaxed);
        }
        // SAFETY: a block that is not the arena's is the heap's.
        unsafe { System.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are passed on, and every small block is the heap's.
        advise_if_null(unsafe {
            match old.size().max(size) {
                ..LARGE => System.realloc(block, old, size),
                _ => self.resize_large(block, old, size),
            }
        })
    }
}
