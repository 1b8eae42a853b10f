//! Makes nodes and edges of the dependencies, as the trace's times have them.

use std::cmp::Reverse;

use longpole_trace::LaneId;
use rayon::prelude::*;

use super::graph::{Edge, Node, Role, Tie};
use super::near::Bookmarks;
use crate::dependencies::{Dependencies, Link, LinkKind, Point, Wait};

/// A window as it is asked for.
pub struct Stretch {
    pub start_ns: i64,
    pub end_ns: i64,
    /// The moments that it cannot end before.
    pub ends: Vec<(LaneId, i64)>,
    /// Nor before any GPU work has.
    pub outlasts_work: bool,
}

/// The origin, each thread's moments in order, each work's start and end, the hubs, the finishes.
pub struct Draft {
    pub nodes: Vec<Node>,
    /// With their targets, and no weights yet.
    pub edges: Vec<(u32, Edge)>,
    pub inferences: Vec<&'static str>,
}

/// Those that no other encloses, by lane and time.
struct OuterWaits(Vec<Wait>, Bookmarks);

impl OuterWaits {
    fn new(waits: &[Wait], lanes: usize) -> Self {
        let mut waits: Vec<_> =
            waits.iter().filter(|wait| wait.start_ns < wait.end_ns).copied().collect();
        waits.par_sort_by_key(|wait| (wait.lane, wait.start_ns, Reverse(wait.end_ns)));
        waits.dedup_by(|inner, outer| inner.lane == outer.lane && inner.start_ns < outer.end_ns);
        Self(waits, Bookmarks::new(lanes))
    }

    fn around(&self, lane: LaneId, time_ns: i64) -> Option<&Wait> {
        let next = self
            .1
            .partition_point(lane, &self.0, |wait| (wait.lane, wait.end_ns) <= (lane, time_ns));
        self.0.get(next).filter(|wait| wait.lane == lane && wait.start_ns < time_ns)
    }

    /// What a thread does while it waits, it could have done as the wait began.
    fn as_cause(&self, (lane, time_ns): (LaneId, i64)) -> (LaneId, i64) {
        (lane, self.around(lane, time_ns).map_or(time_ns, |wait| wait.start_ns))
    }

    fn place(&self, link: &Link) -> Option<Link> {
        if let Point::Moment(lane, time_ns) = link.to
            && self.around(lane, time_ns).is_some()
        {
            return None;
        }
        let Point::Moment(lane, time_ns) = link.from else { return Some(*link) };
        Some(Link { from: Point::Moment(lane, self.as_cause((lane, time_ns)).1), ..*link })
    }
}

impl Draft {
    /// No node lies outside `bounds`.
    pub fn new(
        mut found: Dependencies,
        stretches: &[Stretch],
        bounds: (i64, i64),
        lanes: usize,
    ) -> Self {
        let (waits, bookmarks) = (OuterWaits::new(&found.waits, lanes), Bookmarks::new(lanes));
        let mut links = std::mem::take(&mut found.links);
        links.retain_mut(|link| waits.place(link).map(|placed| *link = placed).is_some());
        let moments = moments(&found, &waits, &links, stretches, lanes);
        let first_work = 1 + moments.len() as u32;
        let first_hub = first_work + 2 * found.work.len() as u32;
        let node_of = |point| match point {
            Point::Moment(lane, time_ns) => {
                1 + bookmarks.partition_point(lane, &moments, |&known| known < (lane, time_ns))
                    as u32
            }
            Point::Start(work) => first_work + 2 * work.0,
            Point::End(work) => first_work + 2 * work.0 + 1,
            Point::Hub(hub) => first_hub + hub.0,
        };
        let node = |lane, time_ns: i64, role| Node {
            time_ns: time_ns.clamp(bounds.0, bounds.1),
            lane,
            role,
            character: 0,
        };

        let mut draft = Self {
            nodes: vec![node(None, bounds.0, Role::Origin)],
            edges: Vec::with_capacity(moments.len() + found.work.len() + links.len()),
            inferences: Vec::new(),
        };
        for &(lane, time_ns) in &moments {
            draft.add_node(node(Some(lane), time_ns, Role::Moment));
        }
        for wait in &waits.0 {
            draft.nodes[node_of(Point::Moment(wait.lane, wait.end_ns)) as usize].role =
                Role::Return(wait.call);
            draft.nodes[node_of(Point::Moment(wait.lane, wait.start_ns)) as usize].character |=
                1 << 31;
        }
        for work in &found.work {
            draft.add_node(node(
                Some(work.lane),
                work.start_ns,
                Role::Start(work.name, work.slow_call),
            ));
            draft.add_node(node(
                Some(work.lane),
                work.end_ns.max(work.start_ns),
                Role::End(work.name),
            ));
        }
        (0..found.hubs).for_each(|_| draft.add_node(node(None, bounds.0, Role::Hub)));
        links.iter().for_each(|link| draft.add_link(node_of(link.from), node_of(link.to), link));

        for stretch in stretches {
            let finish = draft.nodes.len() as u32;
            draft.add_node(node(None, stretch.end_ns, Role::Finish));
            let moments = stretch.ends.iter().map(|&end| waits.as_cause(end));
            let moments = moments.map(|(lane, time_ns)| node_of(Point::Moment(lane, time_ns)));
            let work = (first_work + 1..first_hub).step_by(2).filter(|_| stretch.outlasts_work);
            // What follows in its stream ends later.
            let is_last = |&end: &u32| {
                draft.nodes[end as usize].character & 1 << LinkKind::StreamOrder as u32 == 0
            };
            let ends: Vec<_> = moments.chain(work.filter(is_last)).collect();
            ends.into_iter().for_each(|end| draft.add_edge(end, finish, Tie::Frame, 0));
        }
        draft
    }

    fn add_node(&mut self, node: Node) {
        let index = self.nodes.len() as u32;
        let follows = |previous: &Node| match node.role {
            Role::Moment => previous.lane == node.lane,
            role => matches!(role, Role::End(_)),
        };
        if self.nodes.last().is_some_and(follows) {
            self.add_edge(index - 1, index, Tie::Own, 0);
        }
        self.nodes.push(node);
    }

    fn add_link(&mut self, from: u32, to: u32, link: &Link) {
        if from == to {
            return;
        }
        let inference = link.inferred.map_or(0, |how| {
            let known = self.inferences.iter().position(|&known| known == how);
            1 + known.unwrap_or_else(|| {
                self.inferences.push(how);
                self.inferences.len() - 1
            })
        });
        self.nodes[from as usize].character |= 1 << link.kind as u32;
        self.nodes[to as usize].character |= 1 << (15 + link.kind as u32);
        self.add_edge(from, to, Tie::Link(link.kind), inference as u8);
    }

    fn add_edge(&mut self, from: u32, to: u32, tie: Tie, inference: u8) {
        self.edges.push((to, Edge { from, tie, inference, weight_ns: 0 }));
    }
}

/// Every moment on a thread that needs a node, in order.
fn moments(
    found: &Dependencies,
    waits: &OuterWaits,
    links: &[Link],
    stretches: &[Stretch],
    lanes: usize,
) -> Vec<(LaneId, i64)> {
    let linked =
        links.iter().flat_map(|link| [link.from, link.to]).filter_map(|point| match point {
            Point::Moment(lane, time_ns) => Some((lane, time_ns)),
            _ => None,
        });
    let of_waits =
        waits.0.iter().flat_map(|wait| [(wait.lane, wait.start_ns), (wait.lane, wait.end_ns)]);
    let of_lives =
        found.lives.iter().flat_map(|life| [(life.lane, life.start_ns), (life.lane, life.end_ns)]);
    let ends = stretches.iter().flat_map(|stretch| &stretch.ends).copied();
    let others = of_lives.chain(ends).map(|moment| waits.as_cause(moment));
    // Each lane's come in a few sorted runs, which a stable sort only has to merge.
    let mut times = vec![Vec::new(); lanes];
    of_waits
        .chain(linked)
        .chain(others)
        .for_each(|(lane, time_ns)| times[lane.0 as usize].push(time_ns));
    times.par_iter_mut().for_each(|times| {
        times.sort();
        times.dedup();
    });
    let mut moments = Vec::with_capacity(times.iter().map(Vec::len).sum());
    for (times, lane) in times.into_iter().zip(0..) {
        moments.extend(times.into_iter().map(|time_ns| (LaneId(lane), time_ns)));
    }
    moments
}
