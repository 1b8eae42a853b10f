//! Cuts the binding edges into pieces, each wholly inside or outside every window and every wait.

use longpole_trace::LaneId;

use super::graph::{Graph, Tie, Window};

/// Part of the time that led up to a node.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub node: u32,
    pub start_ns: i64,
    pub end_ns: i64,
    /// Its node lies in the same window.
    pub is_replayed: bool,
}

impl Piece {
    pub fn length_ns(&self) -> i64 {
        self.end_ns - self.start_ns
    }

    pub fn is_on_path(&self, graph: &Graph) -> bool {
        self.is_replayed && graph.is_on_path(self.node as usize)
    }

    /// Whether it is the thread's own time, which its spans and samples explain.
    pub fn is_of_thread(&self, graph: &Graph) -> bool {
        let node = self.node as usize;
        graph.binding(node).tie == Tie::Own && graph.nodes[node].role.is_of_thread()
    }

    pub fn lane(&self, graph: &Graph) -> Option<LaneId> {
        let node = self.node as usize;
        graph.nodes[node].lane.or(graph.nodes[graph.parent(node)].lane)
    }
}

/// By node and time, and only those in a window. `cuts` are sorted nodes and times.
pub fn cut(graph: &Graph, windows: &[Window], cuts: &[(u32, i64)]) -> Vec<Piece> {
    let mut pieces = Vec::with_capacity(graph.nodes.len() + cuts.len());
    let mut cuts = cuts.iter().peekable();
    for node in graph.own_nodes() {
        let (from_ns, to_ns) = (graph.time_ns(graph.parent(node)), graph.time_ns(node));
        let first = windows.partition_point(|window| window.end_ns <= from_ns);
        for window in windows[first..].iter().take_while(|window| window.start_ns < to_ns) {
            let (mut start_ns, last_ns) = (from_ns.max(window.start_ns), to_ns.min(window.end_ns));
            while start_ns < last_ns {
                while cuts.next_if(|&&cut| cut <= (node as u32, start_ns)).is_some() {}
                let cut = cuts.peek().filter(|&&&(cut_node, _)| cut_node == node as u32);
                let end_ns = cut.map_or(last_ns, |&&(_, time_ns)| time_ns.min(last_ns));
                pieces.push(Piece {
                    node: node as u32,
                    start_ns,
                    end_ns,
                    is_replayed: to_ns <= window.end_ns,
                });
                start_ns = end_ns;
            }
        }
    }
    pieces
}
