//! Physical memory from `cuMemCreate`. It lives until it has neither a handle nor a mapping.

use std::collections::BTreeMap;

use longpole_spool::gpu::{MemoryChange, Place};

use super::{Block, Changes};

/// Handles are aligned, so this many blocks can share one and still differ in their addresses.
const NAMESAKES: u64 = 8;

struct Physical {
    block: Block,
    handles: u32,
    mappings: u32,
}

pub struct Mapped {
    /// By the blocks' addresses. That is the handle, or just above it if CUDA has reused the handle
    /// of a block that is still mapped.
    blocks: BTreeMap<u64, Physical>,
    /// For each mapping's start, its end and its block.
    mappings: BTreeMap<u64, (u64, u64)>,
}

impl Mapped {
    pub const fn new() -> Self {
        Self { blocks: BTreeMap::new(), mappings: BTreeMap::new() }
    }

    pub fn create(&mut self, handle: u64, bytes: u64, place: Place) -> Changes {
        let address = namesakes(handle).find(|address| !self.blocks.contains_key(address));
        let block = Block { address: address.unwrap_or(handle), bytes, place };
        self.blocks.insert(block.address, Physical { block, handles: 1, mappings: 0 });
        vec![(MemoryChange::VirtualAllocate, block)]
    }

    /// `None` for memory that another process has made, which counts there.
    fn named(&mut self, handle: u64) -> Option<&mut Physical> {
        self.blocks.range_mut(namesakes(handle)).map(|(_, it)| it).find(|it| it.handles > 0)
    }

    pub fn release(&mut self, handle: u64) -> Changes {
        let Some(physical) = self.named(handle) else { return Vec::new() };
        physical.handles -= 1;
        let address = physical.block.address;
        self.free_if_unused(address).into_iter().collect()
    }

    pub fn retain(&mut self, address: u64) {
        let mapping = self.mappings.range(..=address).next_back().map(|(_, mapping)| mapping);
        let block = mapping.filter(|(end, _)| address < *end).map(|(_, block)| block);
        if let Some(physical) = block.and_then(|block| self.blocks.get_mut(block)) {
            physical.handles += 1;
        }
    }

    pub fn map(&mut self, start: u64, bytes: u64, handle: u64) {
        if let Some(physical) = self.named(handle) {
            physical.mappings += 1;
            let block = physical.block.address;
            self.mappings.insert(start, (start.saturating_add(bytes), block));
        }
    }

    /// The range may cover many mappings.
    pub fn unmap(&mut self, start: u64, bytes: u64) -> Changes {
        let range = start..start.saturating_add(bytes);
        let ended: Vec<_> = self.mappings.extract_if(range, |_, _| true).collect();
        let leave = |(_, (_, block))| {
            let physical = self.blocks.get_mut(&block)?;
            physical.mappings = physical.mappings.saturating_sub(1);
            self.free_if_unused(block)
        };
        ended.into_iter().filter_map(leave).collect()
    }

    fn free_if_unused(&mut self, address: u64) -> Option<(MemoryChange, Block)> {
        self.blocks.get(&address).filter(|it| it.handles == 0 && it.mappings == 0)?;
        Some((MemoryChange::VirtualFree, self.blocks.remove(&address)?.block))
    }
}

fn namesakes(handle: u64) -> std::ops::Range<u64> {
    handle..handle.saturating_add(NAMESAKES)
}
