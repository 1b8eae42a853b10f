//! The runtime's own allocator. The program's `malloc` may be traced, counted, or not ready yet.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use longpole_spool::layout::PAGE_BYTES;

use crate::process::FORK_LOCAL;
use crate::sys::{self, Mapping};

const SMALLEST: usize = 16;
const CLASSES: usize = (PAGE_BYTES / SMALLEST).ilog2() as usize + 1;

/// Lists of free blocks, one per power of two. A forked child starts with empty ones, because
/// another thread may have been in the middle of changing them.
pub struct FreeLists {
    locked: AtomicBool,
    first: [AtomicUsize; CLASSES],
}

impl FreeLists {
    pub const fn new() -> Self {
        Self { locked: AtomicBool::new(false), first: [const { AtomicUsize::new(0) }; CLASSES] }
    }

    pub fn forget(&self) {
        self.first.iter().for_each(|first| first.store(0, Relaxed));
        self.locked.store(false, Release);
    }

    fn with_list<T>(&self, block_bytes: usize, change: impl FnOnce(&AtomicUsize) -> T) -> T {
        while self.locked.swap(true, Acquire) {
            sys::yield_cpu();
        }
        let result = change(&self.first[(block_bytes / SMALLEST).ilog2() as usize]);
        self.locked.store(false, Release);
        result
    }
}

/// # Safety
/// `block` must be free, aligned and at least a word long.
unsafe fn push(list: &AtomicUsize, block: usize) {
    // SAFETY: passed on to the caller.
    unsafe { (block as *mut usize).write(list.swap(block, Relaxed)) };
}

fn block_bytes(layout: Layout) -> usize {
    layout.size().max(layout.align()).max(SMALLEST).next_power_of_two()
}

pub struct Heap;

// SAFETY: small blocks are aligned to their size, and large ones to a page, which is the most
// that the runtime asks for.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let bytes = block_bytes(layout);
        if bytes > PAGE_BYTES {
            return Mapping::anonymous(layout.size()).map_or(0, Mapping::leak) as *mut u8;
        }
        FORK_LOCAL.free_lists.with_list(bytes, |list| {
            if list.load(Relaxed) == 0 {
                let Ok(page) = Mapping::anonymous(PAGE_BYTES).map(Mapping::leak) else { return 0 };
                // SAFETY: the page is new.
                (page..page + PAGE_BYTES)
                    .step_by(bytes)
                    .for_each(|block| unsafe { push(list, block) });
            }
            // SAFETY: a free block begins with the address of the next.
            list.swap(unsafe { *(list.load(Relaxed) as *const usize) }, Relaxed)
        }) as *mut u8
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let bytes = block_bytes(layout);
        if bytes > PAGE_BYTES {
            drop(Mapping { address: block as usize, length: layout.size() });
        } else {
            // SAFETY: the caller has finished with the block.
            FORK_LOCAL.free_lists.with_list(bytes, |list| unsafe { push(list, block as usize) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_do_not_overlap() {
        let layouts = (0..600).map(|n| Layout::from_size_align(1 + n * 17, 1 << (n % 7)).unwrap());
        // SAFETY: each block is used within its size, and freed once.
        unsafe {
            let blocks: Vec<_> = layouts.map(|layout| (Heap.alloc(layout), layout)).collect();
            for (n, &(block, layout)) in blocks.iter().enumerate() {
                assert!((block as usize).is_multiple_of(layout.align()));
                block.write_bytes(n as u8, layout.size());
            }
            for (n, &(block, layout)) in blocks.iter().enumerate() {
                let bytes = std::slice::from_raw_parts(block, layout.size());
                assert!(bytes.iter().all(|&byte| byte == n as u8));
                Heap.dealloc(block, layout);
            }
        }
    }
}
