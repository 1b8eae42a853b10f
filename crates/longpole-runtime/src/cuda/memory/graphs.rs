//! The allocation and free nodes of graphs, which take effect with each launch.

use std::collections::{BTreeMap, BTreeSet};

use longpole_spool::gpu::MemoryChange;

use super::{Block, Changes};
use crate::cuda::driver::MemoryNode;

pub struct Graphs {
    /// Of the executable graphs that have any.
    nodes: BTreeMap<usize, Vec<MemoryNode>>,
    /// A block may outlive its graph, and be freed by another graph or by a call.
    live: BTreeMap<u64, Block>,
    used: BTreeSet<u64>,
}

impl Graphs {
    pub const fn new() -> Self {
        Self { nodes: BTreeMap::new(), live: BTreeMap::new(), used: BTreeSet::new() }
    }

    pub fn describe(&mut self, executable: usize, nodes: Vec<MemoryNode>) {
        self.nodes.remove(&executable);
        for node in nodes {
            let (MemoryNode::Allocate { address, .. } | MemoryNode::Free { address }) = node;
            self.used.insert(address);
            self.nodes.entry(executable).or_default().push(node);
        }
    }

    pub fn changes_memory(&self, executable: usize) -> bool {
        self.nodes.contains_key(&executable)
    }

    pub fn holds(&self, address: u64) -> bool {
        self.live.contains_key(&address)
    }

    pub fn has_used(&self, address: u64) -> bool {
        self.used.contains(&address)
    }

    pub fn free(&mut self, address: u64) -> Option<(MemoryChange, Block)> {
        Some((MemoryChange::Free, self.live.remove(&address)?))
    }

    pub fn launch(&mut self, executable: usize) -> Changes {
        let nodes = self.nodes.get(&executable).cloned().unwrap_or_default();
        // A graph whose last blocks are still live can be launched only if it frees them first.
        let free_again = |node: &MemoryNode| match *node {
            MemoryNode::Allocate { address, .. } => self.free(address),
            MemoryNode::Free { .. } => None,
        };
        let mut changes: Changes = nodes.iter().filter_map(free_again).collect();
        changes.extend(nodes.into_iter().filter_map(|node| match node {
            MemoryNode::Allocate { address, bytes, place } => {
                let block = Block { address, bytes, place };
                self.live.insert(address, block);
                Some((MemoryChange::Allocate, block))
            }
            MemoryNode::Free { address } => self.free(address),
        }));
        changes
    }
}
