//! The dependency graph of one slab of time, its path and its slack.

use std::ops::Range;

use longpole_trace::{LaneId, NameId};

use crate::dependencies::LinkKind;

/// The first node, on which everything hangs that has no known cause.
pub const ORIGIN: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Origin,
    /// Stands for a node of an earlier slab.
    Ghost,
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

impl Role {
    pub fn is_of_thread(self) -> bool {
        matches!(self, Self::Moment | Self::Return(_))
    }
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
    /// From the origin, or towards a finish.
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

impl Edge {
    pub const FROM_ORIGIN: Self =
        Self { from: ORIGIN as u32, tie: Tie::Frame, inference: 0, weight_ns: 0 };
}

/// The name under which a slab hands a node on, and the next that asks for that name gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Crossing(pub u64);

impl Crossing {
    pub fn link(number: u64) -> Self {
        Self(number << 3)
    }

    pub fn start_of_work(number: u64) -> Self {
        Self(number << 3 | 1)
    }

    pub fn last_moment(lane: LaneId) -> Self {
        Self(u64::from(lane.0) << 3 | 2)
    }

    /// A moment that a finish cannot come before.
    pub fn end(number: usize) -> Self {
        Self((number as u64) << 3 | 3)
    }

    pub fn all_work(slab: usize) -> Self {
        Self((slab as u64) << 3 | 4)
    }
}

/// A stretch that is analysed on its own. It has the nodes after its start, up to its end.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub start_ns: i64,
    pub end_ns: i64,
    /// Its slab and its node.
    pub finish: (usize, usize),
}

/// What later slabs need of a node.
#[derive(Clone, Copy)]
pub struct Demand {
    pub is_on_path: bool,
    /// The latest time that it may have without delaying the finish.
    pub latest_ns: i64,
}

impl Default for Demand {
    fn default() -> Self {
        Self { is_on_path: false, latest_ns: i64::MAX }
    }
}

/// The origin and the ghosts come first, and then the slab's own nodes in time order. Every edge
/// leads to a later node.
#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub first_own: usize,
    /// By target, each node's binding edge first. Only the origin has none.
    pub edges: Vec<Edge>,
    pub first_edges: Vec<u32>,
    /// The ghosts, and the nodes that later slabs have ghosts of.
    pub entries: Vec<(Crossing, u32)>,
    pub exits: Vec<(Crossing, u32)>,
    /// Each with the own nodes that it has. They are in order, and apart.
    pub windows: Vec<(Window, Range<usize>)>,
    /// Those of the windows that end here.
    pub finishes: Vec<usize>,
    pub demands: Vec<Demand>,
}

impl Graph {
    pub fn own_nodes(&self) -> Range<usize> {
        self.first_own..self.nodes.len()
    }

    /// Each with its window.
    pub fn nodes_in_windows(&self) -> impl DoubleEndedIterator<Item = (usize, &Window)> {
        self.windows.iter().flat_map(|(window, nodes)| nodes.clone().map(move |at| (at, window)))
    }

    pub fn edge_range(&self, node: usize) -> Range<usize> {
        self.first_edges[node] as usize..self.first_edges[node + 1] as usize
    }

    pub fn edges_to(&self, node: usize) -> &[Edge] {
        &self.edges[self.edge_range(node)]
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

    pub fn is_on_path(&self, node: usize) -> bool {
        self.demands[node].is_on_path
    }

    /// For a node in a window, how much later it could be without delaying the finish.
    pub fn slack_ns(&self, node: usize) -> i64 {
        self.demands[node].latest_ns - self.time_ns(node)
    }

    /// When the node began to wait for another lane, if it did.
    pub fn waiting_since(&self, node: usize) -> Option<i64> {
        let own = self.edges_to(node).iter().skip(1).find(|edge| edge.tie == Tie::Own);
        own.map(|edge| self.time_ns(edge.from as usize))
    }

    /// A wait for something unseen is taken to hold nothing back unless it did. Else every helper
    /// thread that idles until the end would cancel every gain.
    pub fn gives_way(&self, node: usize) -> bool {
        matches!(self.nodes[node].role, Role::Return(_))
            && self.edge_range(node).len() == 1
            && !self.is_on_path(node)
    }

    /// `all` are the run's, and this is its slab number `slab`.
    pub fn find_windows(&mut self, all: &[Window], slab: usize) {
        let own = &self.nodes[self.own_nodes()];
        let after = |time_ns| self.first_own + own.partition_point(|node| node.time_ns <= time_ns);
        let (first_ns, last_ns) = own
            .first()
            .zip(own.last())
            .map_or((i64::MAX, i64::MIN), |(a, b)| (a.time_ns, b.time_ns));
        let near = all[all.partition_point(|window| window.end_ns < first_ns)..].iter();
        let near = near.take_while(|window| window.start_ns < last_ns);
        self.windows = near.map(|it| (*it, after(it.start_ns)..after(it.end_ns))).collect();
        let finishes = self.windows.iter().map(|(window, _)| window.finish);
        self.finishes = finishes.filter(|it| it.0 == slab).map(|(_, node)| node).collect();
    }

    /// Follows the path and the slack back from the finishes, and from the demands on the exits.
    pub fn follow(&mut self, of_exits: impl IntoIterator<Item = Demand>) {
        self.demands.clear();
        self.demands.resize(self.nodes.len(), Demand::default());
        for (&(_, node), demand) in self.exits.iter().zip(of_exits) {
            self.demands[node as usize].add(demand);
        }
        self.finishes.iter().for_each(|&finish| self.demands[finish].is_on_path = true);
        for at in (0..self.windows.len()).rev() {
            let (window, nodes) = self.windows[at].clone();
            for node in nodes.rev() {
                self.demands[node].add(Demand { is_on_path: false, latest_ns: window.end_ns });
                let (mut demand, gives_way) = (self.demands[node], self.gives_way(node));
                for edge in &self.edges[self.edge_range(node)] {
                    let source = edge.from as usize;
                    let latest_ns = demand.latest_ns - if gives_way { 0 } else { edge.weight_ns };
                    if self.nodes[source].time_ns > window.start_ns {
                        self.demands[source].add(Demand { latest_ns, ..demand });
                    }
                    demand.is_on_path = false;
                }
            }
        }
    }
}

impl Demand {
    fn add(&mut self, other: Self) {
        self.is_on_path |= other.is_on_path;
        self.latest_ns = self.latest_ns.min(other.latest_ns);
    }
}
