//! Who called whom, from nested spans or from sampled stacks.

mod from_samples;
mod from_spans;
mod views;

use foldhash::HashMap;
use longpole_trace::{LaneId, NameId, Statistics};

pub use views::{Row, Shape, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    Lane(LaneId),
    Name(NameId),
    /// A sampled frame that has no name, or a sample that has no stack.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Costs {
    /// Of single calls, or pieces of GPU work. Samples have none.
    pub durations: Statistics,
    /// Those on the CPU in which it was the innermost.
    pub samples: u64,
    /// A thread's time.
    pub self_ns: u64,
    pub inclusive_ns: u64,
    /// The part of `inclusive_ns` for which samples found the thread off the CPU.
    pub off_cpu_ns: u64,
    /// A GPU's time, for the work itself and for all that launched it.
    pub gpu_self_ns: u64,
    pub gpu_ns: u64,
}

impl Costs {
    fn absorb_own(&mut self, other: &Self) {
        self.durations.absorb(&other.durations);
        self.samples = self.samples.saturating_add(other.samples);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
        self.gpu_self_ns = self.gpu_self_ns.saturating_add(other.gpu_self_ns);
    }

    fn absorb_inclusive(&mut self, other: &Self) {
        self.inclusive_ns = self.inclusive_ns.saturating_add(other.inclusive_ns);
        self.off_cpu_ns = self.off_cpu_ns.saturating_add(other.off_cpu_ns);
        self.gpu_ns = self.gpu_ns.saturating_add(other.gpu_ns);
    }
}

struct Node {
    /// It comes earlier. A root has none, and its frame is its lane.
    parent: Option<usize>,
    frame: Frame,
    lane: LaneId,
    costs: Costs,
}

/// A tree for each lane, with a node for each path of calls.
#[derive(Default)]
pub struct CallTree {
    nodes: Vec<Node>,
    /// By [`key`], while the tree is built.
    places: HashMap<u128, usize>,
}

/// One number, since it is hashed for every call.
#[inline]
fn key(parent: Option<usize>, frame: Frame) -> u128 {
    let (kind, id) = match frame {
        Frame::Lane(lane) => (0, lane.0),
        Frame::Name(name) => (1, name.0),
        Frame::Unknown => (2, 0),
    };
    (parent.unwrap_or(usize::MAX) as u128) << 64 | kind << 32 | u128::from(id)
}

impl CallTree {
    #[inline]
    fn node(&mut self, parent: Option<usize>, frame: Frame, lane: LaneId) -> usize {
        let key = key(parent, frame);
        self.places.get(&key).copied().unwrap_or_else(|| {
            self.places.insert(key, self.nodes.len());
            self.nodes.push(Node { parent, frame, lane, costs: Costs::default() });
            self.nodes.len() - 1
        })
    }

    /// Of other lanes.
    fn append(&mut self, nodes: Vec<Node>) {
        let offset = self.nodes.len();
        let moved = |node: Node| Node { parent: node.parent.map(|parent| parent + offset), ..node };
        self.nodes.extend(nodes.into_iter().map(moved));
    }

    /// With no caller, it is outermost on its lane.
    fn callee(&mut self, caller: Option<usize>, frame: Frame, lane: LaneId) -> usize {
        let caller = caller.unwrap_or_else(|| self.node(None, Frame::Lane(lane), lane));
        self.node(Some(caller), frame, self.nodes[caller].lane)
    }

    /// `add` gets each caller and one of its callees, once that is complete.
    fn add_up(&mut self, add: impl Fn(&mut Node, &Costs)) {
        for place in (0..self.nodes.len()).rev() {
            let Node { parent, costs, .. } = self.nodes[place];
            parent.inspect(|&parent| add(&mut self.nodes[parent], &costs));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Of all lanes.
    pub fn total(&self) -> Costs {
        let mut total = Costs::default();
        let roots = self.nodes.iter().filter(|node| node.parent.is_none());
        roots.for_each(|root| total.absorb_inclusive(&root.costs));
        total
    }
}
