//! The dependency graph, its path and its slack.

use std::ops::Range;

use longpole_trace::{LaneId, NameId};
use rayon::prelude::*;

use crate::dependencies::LinkKind;
use crate::parallel;

/// The first node, on which everything hangs that has no known cause.
pub const ORIGIN: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Origin,
    Moment,
    /// The end of a wait.
    Return(Option<NameId>),
    /// With [`crate::dependencies::Work::slow_call`].
    Start(NameId, Option<NameId>),
    End(NameId),
    Hub,
    /// The end of a window.
    Finish,
}

#[derive(Clone, Copy, Debug)]
pub struct Node {
    pub time_ns: i64,
    pub lane: Option<LaneId>,
    pub role: Role,
    /// Equal for moments at which the same kinds of link begin and end.
    pub character: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tie {
    /// From a thread's previous moment, or from the start of GPU work to its end.
    Own,
    Link(LinkKind),
    /// From the origin, or to a finish.
    Frame,
}

#[derive(Clone, Copy, Debug)]
pub struct Edge {
    pub from: u32,
    pub tie: Tie,
    /// One more than the index of how it was inferred, or zero.
    pub inference: u8,
    /// The least time from its source to its target.
    pub weight_ns: i64,
}

/// A stretch that is analysed on its own.
#[derive(Clone, Debug)]
pub struct Window {
    pub start_ns: i64,
    pub end_ns: i64,
    /// Those after its start. The last is its finish.
    pub nodes: Range<usize>,
}

/// Nodes are in time order, and every edge leads to a later node.
pub struct Graph {
    pub nodes: Vec<Node>,
    /// By target, each node's binding edge first. Only the origin has none.
    pub edges: Vec<Edge>,
    pub first_edges: Vec<u32>,
    /// In order, and apart.
    pub windows: Vec<Window>,
    pub on_path: Vec<bool>,
    pub inferences: Vec<&'static str>,
}

impl Graph {
    pub fn edges_to(&self, node: usize) -> Range<usize> {
        self.first_edges[node] as usize..self.first_edges[node + 1] as usize
    }

    /// Lets `edit` change each node's edges, on all cores. It gets the nodes, the node and its edges.
    pub fn edit_edges(&mut self, edit: impl Fn(&[Node], usize, &mut [Edge]) + Sync) {
        fn take<'a>(
            edges: &mut &'a mut [Edge],
            starts: &[u32],
            nodes: Range<usize>,
        ) -> &'a mut [Edge] {
            edges
                .split_off_mut(..(starts[nodes.end] - starts[nodes.start]) as usize)
                .unwrap_or_default()
        }
        let (nodes, starts, mut rest) = (&self.nodes, &self.first_edges, &mut self.edges[..]);
        let blocks = parallel::blocks(0..nodes.len()).into_iter();
        let blocks = blocks.map(|block| (block.clone(), take(&mut rest, starts, block)));
        Vec::from_iter(blocks).into_par_iter().for_each(|(block, mut rest)| {
            block.for_each(|node| edit(nodes, node, take(&mut rest, starts, node..node + 1)))
        });
    }

    pub fn binding(&self, node: usize) -> &Edge {
        &self.edges[self.first_edges[node] as usize]
    }

    pub fn parent(&self, node: usize) -> usize {
        if node == ORIGIN { ORIGIN } else { self.binding(node).from as usize }
    }

    pub fn time_ns(&self, node: usize) -> i64 {
        self.nodes[node].time_ns
    }

    /// When the node began to wait for another lane, if it did.
    pub fn waiting_since(&self, node: usize) -> Option<i64> {
        let own = self.edges[self.edges_to(node)].iter().skip(1).find(|edge| edge.tie == Tie::Own);
        own.map(|edge| self.time_ns(edge.from as usize))
    }

    /// Follows binding edges back from each finish.
    pub fn mark_path(&mut self) {
        let mut on_path = vec![false; self.nodes.len()];
        for window in &self.windows {
            let mut node = window.nodes.end - 1;
            while node >= window.nodes.start {
                (on_path[node], node) = (true, self.parent(node));
            }
        }
        self.on_path = on_path;
    }

    /// A wait for something unseen is taken to hold nothing back unless it did. Else every helper
    /// thread that idles until the end would cancel every gain.
    pub fn gives_way(&self, node: usize) -> bool {
        matches!(self.nodes[node].role, Role::Return(_))
            && self.edges_to(node).len() == 1
            && !self.on_path[node]
    }

    /// For each node in a window, how much later it could be without delaying the finish.
    pub fn slack(&self) -> Vec<i64> {
        // Until a node has had its turn, this holds the latest time that it may have.
        let mut slack = vec![0; self.nodes.len()];
        for window in &self.windows {
            slack[window.nodes.clone()].fill(window.end_ns);
            for node in window.nodes.clone().rev() {
                let (limit_ns, gives_way) = (slack[node], self.gives_way(node));
                slack[node] = limit_ns - self.time_ns(node);
                for edge in &self.edges[self.edges_to(node)] {
                    let source = edge.from as usize;
                    if source >= window.nodes.start {
                        let weight_ns = if gives_way { 0 } else { edge.weight_ns };
                        slack[source] = slack[source].min(limit_ns - weight_ns);
                    }
                }
            }
        }
        slack
    }
}
