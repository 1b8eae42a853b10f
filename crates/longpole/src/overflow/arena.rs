//! Blocks of memory in a nameless, sparse file, which goes when the process does.

use std::alloc::Layout;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{FallocateFlags, fallocate, fstatfs, fstatvfs};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap};
use rustix::process::{Resource, getrlimit};

/// Of addresses. Only the blocks that are in use take room on the disk.
const MOST_BYTES: u64 = 1 << 43;
/// The kernel maps a file in pieces of up to this size.
const HUGE_PAGE: usize = 2 << 20;
/// Free slots of at most a huge page keep their room up to this total, since buffers come and go often.
const MOST_KEPT_BYTES: usize = 64 << 20;
/// For the command's own output, and for everyone else.
const SPARED_BYTES: u64 = 1 << 30;
const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const TMPFS: u64 = 0x0102_1994;
const RAMFS: u64 = 0x8584_58f6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Any,
    Zeros,
}

pub struct Arena {
    folder: PathBuf,
    file: File,
    address: usize,
    length: usize,
    slots: Mutex<Slots>,
    /// Outside the lock, which is held while the disk finds room.
    bytes_in_use: AtomicUsize,
}

/// The sets hold the sizes and offsets of free ones.
#[derive(Default)]
struct Slots {
    end: usize,
    /// These are holes in the file, and so read as zeros.
    empty: BTreeSet<(usize, usize)>,
    kept: BTreeSet<(usize, usize)>,
    kept_bytes: usize,
}

fn take_one(free: &mut BTreeSet<(usize, usize)>, slot: usize) -> Option<usize> {
    let found = *free.range((slot, 0)..=(slot, usize::MAX)).next()?;
    free.take(&found).map(|(_, offset)| offset)
}

/// The addresses that a block gets. A large one gets up to 16 times its size, so that it can grow with no copy.
fn slot(size: usize) -> Option<usize> {
    let least = size.checked_next_power_of_two()?;
    let doublings = (least / HUGE_PAGE).checked_ilog2().unwrap_or(0);
    least.checked_mul(1 << (doublings.next_multiple_of(4) - doublings))
}

/// What a block takes on the disk.
fn room(size: usize) -> usize {
    size.next_power_of_two().min(size.next_multiple_of(HUGE_PAGE))
}

impl Arena {
    /// `None` if the folder cannot hold one, or is itself in memory.
    pub fn new(folder: PathBuf) -> Option<Self> {
        let file = tempfile::tempfile_in(&folder).ok()?;
        if matches!(fstatfs(&file).ok()?.f_type as u64, TMPFS | RAMFS) {
            return None;
        }
        // Going past that limit would kill the process.
        let length =
            getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX).min(MOST_BYTES) as usize;
        // SAFETY: the kernel chooses unused addresses, and nothing else can open the file.
        let start =
            unsafe { mmap(std::ptr::null_mut(), length, ACCESS, MapFlags::SHARED, &file, 0) };
        let address = start.ok()?.expose_provenance();
        let (slots, bytes_in_use) = Default::default();
        let arena = Self { folder, file, address, length, slots, bytes_in_use };
        // Some network file systems can do neither.
        (arena.reserve(0, 1) && arena.release(0, HUGE_PAGE)).then_some(arena)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn holds(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.address) < self.length
    }

    pub fn bytes_in_use(&self) -> usize {
        self.bytes_in_use.load(SeqCst)
    }

    pub fn take(&self, layout: Layout, contents: Contents) -> Option<*mut u8> {
        let size = Some(layout.size()).filter(|_| layout.align() <= rustix::param::page_size())?;
        let (slot, mut slots) = (slot(size)?, self.slots());
        let kept = take_one(&mut slots.kept, slot);
        slots.kept_bytes -= kept.map_or(0, |_| slot);
        let offset = kept.or_else(|| {
            let offset = take_one(&mut slots.empty, slot).or_else(|| {
                let offset = slots.end.next_multiple_of(slot.min(HUGE_PAGE));
                slots.end = offset.checked_add(slot).filter(|&end| end <= self.length)?;
                Some(offset)
            })?;
            let has_room = self.reserve(offset, room(size));
            slots.empty.extend((!has_room).then_some((slot, offset)));
            has_room.then_some(offset)
        })?;
        drop(slots);
        self.bytes_in_use.fetch_add(size, SeqCst);
        let block: *mut u8 = std::ptr::with_exposed_provenance_mut(self.address + offset);
        if kept.is_some() && contents == Contents::Zeros {
            // SAFETY: the slot is mapped, has its room, and is now this caller's alone.
            unsafe { block.write_bytes(0, size) };
        }
        Some(block)
    }

    /// Returns whether the block now has that size, where it is.
    ///
    /// # Safety
    /// The block is this arena's, and has the old size.
    pub unsafe fn resize(&self, block: *mut u8, old_size: usize, size: usize) -> bool {
        if slot(size) != slot(old_size) {
            return false;
        }
        let (offset, had, needs) = (block.addr() - self.address, room(old_size), room(size));
        let is_resized = match needs.cmp(&had) {
            Ordering::Less => self.release(offset + needs, had - needs),
            Ordering::Equal => true,
            Ordering::Greater => self.reserve(offset + had, needs - had),
        };
        if is_resized {
            self.bytes_in_use.fetch_add(size.wrapping_sub(old_size), SeqCst);
        }
        is_resized
    }

    /// # Safety
    /// The block is this arena's, has that size, and is not used again.
    pub unsafe fn give_back(&self, block: *mut u8, size: usize) {
        let (slot, offset) = (slot(size).unwrap_or(size), block.addr() - self.address);
        self.bytes_in_use.fetch_sub(size, SeqCst);
        let mut slots = self.slots();
        if slot <= HUGE_PAGE && slots.kept_bytes < MOST_KEPT_BYTES {
            slots.kept_bytes += slot;
            slots.kept.insert((slot, offset));
            return;
        }
        drop(slots);
        if self.release(offset, room(size)) {
            self.slots().empty.insert((slot, offset));
        }
    }

    /// Leaves the pages to the kernel's cache, which writes them out if it needs the memory.
    pub fn unmap_pages(&self) {
        let start = std::ptr::with_exposed_provenance_mut(self.address);
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // Unlike `madvise`, this holds up the threads that touch the file meanwhile, so many cannot outrun one.
        // SAFETY: it replaces the mapping with its like in one step, and the contents stay in the file.
        if unsafe { mmap(start, self.length, ACCESS, flags, &self.file, 0) }.is_err() {
            // SAFETY: the pages of a shared mapping keep their contents.
            let _ = unsafe { madvise(start, self.length, Advice::LinuxDontNeed) };
        }
    }

    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Without it, a full disk would end the process with SIGBUS.
    fn reserve(&self, offset: usize, bytes: usize) -> bool {
        let free =
            fstatvfs(&self.file).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        if free.saturating_sub(SPARED_BYTES) < bytes as u64 || offset + bytes > self.length {
            return false;
        }
        let outcome = fallocate(&self.file, FallocateFlags::empty(), offset as u64, bytes as u64);
        // A quota may stop it half way.
        outcome.inspect_err(|_| _ = self.release(offset, bytes)).is_ok()
    }

    fn release(&self, offset: usize, bytes: usize) -> bool {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&self.file, flags, offset as u64, bytes as u64).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn bytes<'a>((block, size, _): (*mut u8, usize, u8)) -> &'a mut [u8] {
        // SAFETY: the test passes only live blocks, one at a time.
        unsafe { std::slice::from_raw_parts_mut(block, size) }
    }

    #[test]
    fn a_folder_in_memory_is_refused() {
        assert!(Arena::new("/dev/shm".into()).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn blocks_keep_their_contents(steps in prop::collection::vec((0..5, 16..23u32, 0..1usize << 22), 1..40)) {
            let arena = super::super::folders().into_iter().find_map(Arena::new).unwrap();
            let mut live = Vec::new();
            for ((action, magnitude, number), mark) in steps.into_iter().zip(1u8..) {
                let (size, at) = ((1 << magnitude) + number % (1 << magnitude), number % live.len().max(1));
                match action {
                    0 if !live.is_empty() => {
                        let (block, size, _) = live.swap_remove(at);
                        // SAFETY: it has just left the list.
                        unsafe { arena.give_back(block, size) };
                    }
                    1 if !live.is_empty() => {
                        let (block, old_size, mark) = live[at];
                        let size = old_size / 2 + number % (2 * old_size);
                        // SAFETY: it is in the list with that size.
                        if unsafe { arena.resize(block, old_size, size) } {
                            live[at].1 = size;
                            bytes(live[at])[old_size.min(size)..].fill(mark);
                        }
                    }
                    2 => arena.unmap_pages(),
                    _ => {
                        let contents = if action == 3 { Contents::Zeros } else { Contents::Any };
                        let new = (arena.take(Layout::array::<u8>(size).unwrap(), contents).unwrap(), size, mark);
                        prop_assert!(contents == Contents::Any || *bytes(new) == *vec![0; size]);
                        bytes(new).fill(mark);
                        live.push(new);
                    }
                }
            }
            prop_assert_eq!(arena.bytes_in_use(), live.iter().map(|block| block.1).sum::<usize>());
            for block in live {
                prop_assert!(arena.holds(block.0) && *bytes(block) == *vec![block.2; block.1]);
            }
        }
    }
}
